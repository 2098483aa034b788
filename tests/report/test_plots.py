"""What each chart holds, and that Vega draws it."""

import datetime as dt
import json
import sys
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import vl_convert
from polars.io.plugins import register_io_source

import nnquery
from nnquery import _extras
from tests.report.tables import T, mixed, shifted

y = pl.col("y")
RESULT = pl.DataFrame(
    {
        "g": ["a", "b", "c"],
        "mean": [1.0, 5.0, 3.0],
        "mean_se": [0.5, 1.0, None],
        "mean_low": [0.0, 3.0, None],
        "mean_high": [2.0, 7.0, None],
    }
)


def drawn(chart):
    """The marks of the data, as Vega lays them out, by their kind."""
    marks = {}

    def visit(node):
        if node.get("role") == "mark":
            marks.setdefault(node["marktype"], []).extend(node["items"])
        for item in node.get("items", ()):
            visit(item)

    visit(vl_convert.vegalite_to_scenegraph(chart.to_dict())["scenegraph"])
    return marks


def test_balance_has_a_dot_for_each_covariate_and_stage():
    report = mixed().nnw.missing("y", on=["x", "kind"], debias=True).diagnose()
    chart = report.plot.balance()
    dots = chart.layer[1].data.filter(covariate="x")
    assert dots["stage"].to_list() == ["before matching", "after matching", "after debias"]
    assert tuple(dots["difference"]) == report.balance.select("^smd_.*$").row(0)
    assert len(drawn(chart)["symbol"]) == 4 * 3


def test_an_infinite_difference_is_drawn():
    table = pl.DataFrame({"x": [0, 0, 1], "y": [1, 2, None]})
    report = table.nnw.missing("y", on="x").diagnose()
    assert report.balance["smd_after"].to_list() == [np.inf]
    assert len(drawn(report.plot.balance())["symbol"]) == 2


def test_distances_count_every_recipient_and_show_a_lone_one():
    chart = T.nnw.missing("y", on="x", scale="none").diagnose().plot.distances()
    assert chart.data["recipients"].to_list() == [2, 1, 1]
    assert chart.data["to"][-1] == 1
    assert all(bar["height"] > 5 for bar in drawn(chart)["rect"])


def test_few_outcomes_are_pairs_of_bars():
    chart = T.nnw.missing("y", on="x").diagnose().plot.outcome()
    assert chart.data.filter(rows="borrowed")["value", "share"].rows() == [
        ("10", 0.25),
        ("20", 0.5),
        ("50", 0.25),
    ]
    assert chart.data.filter(rows="observed")["share"].to_list() == pytest.approx([1 / 3] * 3)
    assert len(drawn(chart)["rect"]) == 6


def test_histograms_hold_all_the_weight_despite_an_outlier():
    table = shifted(3000, 1000, 0.5)
    table = pl.concat([table, table.head(1).with_columns(y=pl.lit(1e9))])
    query = table.nnw.missing("y", on="x0")
    chart = query.diagnose().plot.outcome()
    observed, borrowed = (layer.data.head(-1) for layer in chart.layer)
    assert (observed["share"].sum(), borrowed["share"].sum()) == pytest.approx((1, 1))
    assert observed["share"].max() < 0.1
    below = query.select((y < borrowed["from"][20]).mean()).item()
    assert borrowed["share"][:20].sum() == pytest.approx(below)
    assert "end bins" in str(chart.title.subtitle)


def test_an_outcome_counts_only_the_recipients_that_lack_it():
    table = pl.DataFrame({"x": [0, 0, 0, 0], "u": [1, 9, 8, None], "v": [10, 90, None, 5]})
    plot = table.nnw.missing(["u", "v"], on="x").diagnose().plot
    assert plot.outcome("v").data.filter(rows="borrowed")["share"].to_list() == [0, 1]
    assert plot.outcome("u").data.filter(rows="borrowed")["share"].to_list() == [1, 0]
    assert len(plot.outcome().vconcat) == 2
    with pytest.raises(nnquery.InputError, match="no value of 'x'"):
        plot.outcome("x")


@pytest.mark.parametrize("lazy", [False, True])
def test_weights_can_be_drawn_against_any_column(lazy):
    table = T.reverse().with_columns(other=pl.int_range(7) * 10)
    plot = (table.lazy() if lazy else table).nnw.missing("y", on="x").diagnose().plot
    chart = plot.weights("other", "y")
    assert sorted(chart.data["x", "y", "weight"].rows()) == [(40, 50, 1), (50, 20, 2), (60, 10, 1)]
    small, _, large = sorted(circle["size"] for circle in drawn(chart)["symbol"])
    assert large / small == pytest.approx(2, rel=0.02)
    with pytest.raises(nnquery.InputError, match="no column 'absent'"):
        plot.weights("absent", "y")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "convert",
    [
        lambda n: dt.date(2020, 1, 1) + dt.timedelta(n),
        lambda n: dt.datetime(2020, 1, 1, tzinfo=dt.UTC) + dt.timedelta(hours=n),
        lambda n: dt.timedelta(seconds=n),
        lambda n: dt.time(0, n),
        lambda n: Decimal(n) / 4,
        lambda n: n % 2 == 0,
        lambda n: f"level {n}",
        lambda n: np.inf if n == 0 else float(n),
    ],
)
def test_outcomes_of_any_type_under_awkward_names(convert):
    x, name = "a.b[0]:Q", "^it's <y>$"
    table = pl.DataFrame({x: [*range(40), 3, 9], name: [*map(convert, range(40)), None, None]})
    report = table.nnw.missing(name, on=x).diagnose()
    assert name in str(report)
    assert len(drawn(report.plot.weights(x, name))["symbol"]) >= 39
    marks = drawn(report.plot.outcome())
    assert (
        len({item["x"] + item.get("width", 0) for item in marks.get("line") or marks["rect"]}) > 1
    )


def test_large_tables_give_small_charts():
    table = shifted(40_000, 40_000, 0.5).with_columns(
        label=pl.format("n{}", pl.int_range(pl.len()) % 3000)
    )
    report = table.nnw.missing("y", on="x0", exact="label").diagnose()
    plot = report.plot
    weights = plot.weights("label", "y")
    for chart in (plot.balance(), plot.distances(), plot.outcome(), weights):
        assert len(json.dumps(chart.to_dict())) < 700_000
    assert set(report.donors["row"].head(200)) <= set(weights.data["row"])
    assert "1,000 heaviest" in str(weights.title.subtitle)
    assert weights.data["x"].n_unique() == 30


def test_there_is_nothing_to_plot_without_a_match():
    with pytest.raises(nnquery.InputError, match="nothing to plot"):
        _ = T.head(3).nnw.missing("y", on="x").diagnose().plot


def test_plots_name_their_extra(monkeypatch):

    monkeypatch.delitem(sys.modules, "nnquery._diagnostics.plots", raising=False)
    monkeypatch.setattr(_extras, "find_spec", lambda name: None)
    report = T.nnw.missing("y", on="x").diagnose()
    with pytest.raises(ImportError, match=r"\[plot\]"):
        _ = report.plot


@pytest.mark.parametrize("table", [RESULT, RESULT.lazy(), RESULT.to_pandas(), RESULT.to_arrow()])
def test_intervals_are_bars_and_an_estimate_without_one_is_hollow(table):
    marks = drawn(nnquery.plot_intervals(table))
    first, second = (abs(rule["x2"] - rule["x"]) for rule in marks["rule"])
    assert second / first == pytest.approx(2)
    assert [dot.get("fill", "transparent") != "transparent" for dot in marks["symbol"]] == [
        True,
        True,
        False,
    ]


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_a_querys_keys_and_outputs_are_found():
    people = mixed()
    query = people.nnw.missing("y", on="x").with_intervals()
    chart = nnquery.plot_intervals(query.group_by("kind", "s").agg(y.mean(), total=y.sum()))
    assert len(chart.vconcat) == 2
    dots = drawn(chart.vconcat[0])["symbol"]
    assert (len({dot["y"] for dot in dots}), len({dot["fill"] for dot in dots})) == (6, 2)
    assert len(drawn(nnquery.plot_intervals(query.select(y.mean())))["rule"]) == 1
    relation = nnquery.sql(
        """SELECT kind, avg(y) AS m, nnw_low(avg(y)) AS m_low, nnw_high(avg(y)) AS m_high
        FROM nnw_missing('people', 'y', ['x']) GROUP BY kind"""
    )
    assert len(drawn(nnquery.plot_intervals(relation))["rule"]) == 3


def test_many_groups_are_thinned_and_the_chart_says_so():
    key = pl.int_range(100_000, eager=True)
    result = pl.DataFrame({"key": key, "m": -key, "m_low": -key - 1, "m_high": 1 - key})
    line = nnquery.plot_intervals(result)
    assert len(drawn(line)["area"]) == 2_000
    assert "2,000 of 100,000" in str(line.title.subtitle)
    dots = nnquery.plot_intervals(result.cast({"key": pl.String}))
    assert dots.layer[0].data["key"].gather([0, -1]).to_list() == ["99999", "0"]
    assert len(drawn(dots)["rule"]) == 60


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (T, {}, "with_intervals"),
        (RESULT, {"value": "meen"}, "Did you mean 'mean'"),
        (RESULT, {"by": "h"}, "`by` cannot be 'h'"),
        (RESULT, {"color": "h"}, "`color` cannot be 'h'"),
        (RESULT.drop("g"), {}, "drawn over each other"),
        (pl.concat([RESULT] * 7).with_row_index(), {"color": "index"}, "21 values"),
        (RESULT.cast(pl.String), {}, "not a number"),
    ],
)
def test_a_result_that_cannot_be_drawn(table, options, message):
    with pytest.raises(nnquery.InputError, match=message):
        nnquery.plot_intervals(table, **options)


def test_a_column_is_not_read_again_from_rows_in_another_order():
    table = pl.DataFrame({"x": [1, 2, 3, 2], "z": [7, 8, 9, 0], "y": [10, 20, 30, None]})
    draws = [table]
    lazy = register_io_source(
        lambda columns, *_: iter([draws[-1].select(columns or pl.all())]), schema=table.schema
    )
    report = nnquery.missing(lazy, "y", on="x").diagnose()
    assert report.plot.weights("x", "z").to_dict()
    draws.append(table.reverse())
    with pytest.raises(nnquery.InputError, match="another order"):
        report.plot.weights("x", "z")


def test_names_and_values_cannot_end_the_script_of_a_saved_chart():
    odd = "</SCRIPT><!--<script>"
    y_name, x_name, g_name = (letter + odd for letter in "yxg")
    table = mixed().select(
        pl.col("x").alias(x_name),
        (pl.col("kind") + odd).alias(g_name),
        pl.when(y.is_not_nan()).then(pl.col("kind") + odd).alias(y_name),
    )
    plot = table.nnw.missing(y_name, on=[x_name, g_name]).diagnose().plot
    result = RESULT.with_columns(pl.col("g") + odd, h=pl.lit(odd)).rename(lambda n: odd + n)
    intervals = nnquery.plot_intervals(result)
    charts = [plot.balance(), plot.outcome(), plot.weights(x_name, g_name), intervals]
    plain = nnquery.plot_intervals(RESULT).to_html().lower()
    for chart in [*charts, charts[0] | intervals]:
        page = chart.to_html().lower()
        for mark in ("</script", "<script", "<!--"):
            assert page.count(mark) == plain.count(mark)
    assert "a&lt;/SCRIPT&gt;" in vl_convert.vegalite_to_svg(intervals.to_dict()).replace(
        "\u2060", ""
    )
