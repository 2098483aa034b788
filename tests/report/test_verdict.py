"""The verdict, and how a report prints."""

import math
import warnings
from html.parser import HTMLParser

import polars as pl
import pytest

import nnquery
from tests.report.tables import T, figures, mixed, shifted

y = pl.col("y")
DESIGNS = {
    "sound": (shifted(2000, 500, 0.3), False, set()),
    "few": (shifted(500, 12, 0), False, {"few_donors"}),
    "biased": (shifted(3000, 1500, 0.7, columns=8), False, {"possible_bias"}),
    "corrected": (shifted(3000, 1500, 0.5, columns=4), True, set()),
    "thin": (shifted(3000, 1000, 2), True, {"poor_overlap"}),
    "apart": (shifted(200, 200, 9), True, {"few_donors", "poor_overlap", "unbalanced"}),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("keys", [[], ["half"]])
def test_the_verdict_gives_the_causes_that_an_interval_warns_of(design, keys):
    table, debias, expected = DESIGNS[design]
    query = table.nnw.missing("y", on=table.columns[:-1], debias=debias)
    if keys:
        table = table.with_columns(half=pl.int_range(pl.len()) % 2)
        query = table.nnw.missing("y", on=table.columns[:-2], debias=debias)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        intervals = query.with_intervals()
        intervals.group_by(keys).agg(y.mean()) if keys else intervals.select(y.mean())
    warned = {finding.kind for each in caught for finding in each.message.findings}
    report = (query.group_by(keys) if keys else query).diagnose()
    found = {finding.kind for finding in report.findings}
    assert found == warned
    assert all(concern in report.verdict for concern in report.concerns)
    assert found >= expected
    assert ("no sign of trouble" in report.verdict) == (not expected) == (not report.concerns)
    assert 'No data can prove "missing at random"' in report.verdict


@pytest.mark.parametrize(("shift", "columns"), [(0, 1), (0, 3), (1, 1), (0.7, 2)])
def test_the_renyi_estimate_is_near_the_true_figure(shift, columns):
    table = shifted(20_000, 10_000, shift, columns)
    report = table.nnw.missing("y", on=table.columns[:-1]).diagnose()
    assert figures(report)["renyi2"] == pytest.approx(math.exp(shift**2), rel=0.15)


def test_a_small_group_is_named_though_the_whole_is_sound():
    table = shifted(2000, 500, 0).with_columns(
        g=pl.when(pl.int_range(pl.len()) < 15).then(pl.lit("small")).otherwise(pl.lit("large"))
    )
    query = table.nnw.missing("y", on="x0")
    assert query.diagnose().concerns == []
    (concern,) = query.group_by("g").diagnose().concerns
    assert "in 1 group (g = 'small')" in concern
    assert "effective donors" in concern


def test_borrowed_keys_and_the_aggregates_given_are_judged():
    query = shifted(2000, 500, 0).nnw.missing("y", on="x0")
    assert query.diagnose(y.mean()).concerns == []
    (finding,) = query.diagnose(y.mean(), top=y.filter(y > 3).mean()).findings
    assert (finding.kind, finding.outputs) == ("few_donors", ("top",))
    (concern,) = query.group_by(top=y > 3).diagnose().concerns
    assert "in 1 group" in concern


def test_extrapolation_is_a_concern_and_not_a_warning():
    far = T.with_columns(pl.col("x") + 100 * y.is_null())
    concerns = far.nnw.missing("y", on="x").diagnose().concerns
    assert any("'x'" in concern and "extrapolation" in concern for concern in concerns)


def test_the_printed_report_has_each_part_within_100_columns():
    text = str(mixed().nnw.missing("y", on=["x", "age"], debias=True).group_by("s").diagnose())
    lines = text.splitlines()
    assert lines[0] == "Match for y; on x, age; within s; k = 1; debiased"
    assert {"Summary", "Balance", "Strata", "Groups", "Most-used donors"} <= set(lines)
    assert max(map(len, lines)) <= 100


def test_a_long_part_is_cut_to_its_worst_rows():
    table = pl.DataFrame({"s": [*range(500), *range(1, 501)], "y": [1] * 500 + [None] * 500})
    text = str(table.nnw.missing("y", exact="s").diagnose())
    strata = text.split("Strata: the 10 of 501 shortest of donors\n")[1].splitlines()
    assert strata[1].split()[:4] == ["500", "0", "1", "1"]
    assert len(text.splitlines()) < 80


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text.append(data)


def test_users_text_stays_text():
    name, level = "<i>kind</i> & co", '<b title="x">bold\x1b[1m\n'
    table = T.rename({"y": "<u>y"}).with_columns(
        pl.Series(name, [level, "a", "a", level, "a", "a", "<s>"])
    )
    report = table.nnw.missing("<u>y", on="x", exact=name).group_by(name).diagnose()
    page = Page(report._repr_html_())
    assert not page.tags & {"i", "b", "u", "s"}
    assert {name, level, "<u>y", "<s>"} <= set(page.text)
    assert {"table", "li"} <= page.tags
    assert "\x1b" not in str(report)


def test_a_table_with_no_donor_is_an_error():
    with pytest.raises(nnquery.InputError, match="no donor"):
        T.tail(4).nnw.missing("y", on="x").diagnose()
