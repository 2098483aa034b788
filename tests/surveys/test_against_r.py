"""With nothing missing, every figure is that of R's `survey`."""

import polars as pl
import pytest

import nnquery
from tests.engines.adapters import _constant
from tests.engines.comparing import ignore_reliability_warnings
from tests.fixtures import (
    SURVEY_DESIGNS,
    SURVEY_MODELS,
    survey_design,
    survey_estimates,
    survey_regressions,
    survey_sample,
)
from tests.reference.expressions import columns
from tests.reference.questions import all_rows

pytestmark = ignore_reliability_warnings
x, y, event, group = columns("x y event group")
STATISTICS = {"mean": y.mean(), "total": y.sum(), "ratio": y.sum() / x.sum(), "share": event.mean()}
FIGURES = ["estimate", "se", "low", "high", "p_value"]


def assert_as_r(found, expected):
    for r in expected.iter_rows(named=True):
        name = r["statistic"]
        ours = [found[r["domain"]][name + part] for part in ("", "_se", "_low", "_high")]
        assert ours[:2] == pytest.approx([r["estimate"], r["se"]], rel=1e-7), r
        if r["capped"]:
            assert ours[2] < r["low"] < r["high"] < ours[3]
        else:
            assert ours[2:] == pytest.approx([r["low"], r["high"]], rel=1e-7), r


@pytest.mark.sweep
@pytest.mark.parametrize("column", ["y", "visits"], ids=["listed", "own"])
@pytest.mark.parametrize("design", SURVEY_DESIGNS)
def test_means_totals_ratios_and_shares(engine, design, column):
    question = all_rows(column, on=["x"], weight="w", design=survey_design(design))
    question = question.with_intervals().select(**STATISTICS)
    sample = survey_sample().with_columns(pl.col("event").cast(pl.Int8))
    groups = engine.groups(sample, question.by("group"))
    found = {key: row for (key,), row in groups.items()} | {"all": engine.row(sample, question)}
    assert_as_r(found, survey_estimates(design))


@pytest.mark.parametrize("design", ["both_fpc_count", "lonely_average", "strata", "jkn"])
def test_a_filter_is_a_domain(engine, design):
    question = all_rows("y", on=["x"], weight="w", design=survey_design(design))
    question = question.with_intervals().where(group.eq("c")).select(**STATISTICS)
    sample = survey_sample().with_columns(pl.col("event").cast(pl.Int8))
    assert_as_r({"c": engine.row(sample, question)}, survey_estimates(design).filter(domain="c"))


def assert_as_svyglm(found, design, domain, family):
    expected = survey_regressions(design).filter(domain=domain, family=family)
    assert found[FIGURES].to_numpy() == pytest.approx(expected[FIGURES].to_numpy(), rel=1e-5)


@pytest.mark.sweep
@pytest.mark.parametrize("design", SURVEY_DESIGNS)
def test_regressions(design):
    fields = nnquery.Design(**survey_design(design))
    query = survey_sample().nnw.all_rows("y", on="x", weight="w", design=fields)
    for family, model in SURVEY_MODELS.items():
        assert_as_svyglm(query.regress(*model, family), design, "all", family)
    grouped = query.group_by("group").regress(*SURVEY_MODELS["linear"])
    assert_as_svyglm(grouped.filter(group="a"), design, "a", "linear")


@pytest.mark.parametrize("design", ["both_fpc_fraction", "fay"])
def test_a_regression_in_sql(design):
    sample, fields = survey_sample(), _constant(survey_design(design))  # noqa: F841
    found = nnquery.sql(f"""
        FROM nnw_regress(nnw_all_rows('sample', 'event', ['x'], weight := 'w', design := {fields}),
                         'event', ['x'], family := 'logistic')""")
    assert_as_svyglm(found.pl(), design, "all", "logistic")


def test_describe_has_the_same_mean():
    design = nnquery.Design(psu="psu", strata="stratum")
    found = survey_sample().nnw.all_rows("y", on="x", weight="w", design=design).describe("y")
    expected = survey_estimates("both").filter(domain="all", statistic="mean")
    assert found[FIGURES[:4]].row(0) == pytest.approx(expected[FIGURES[:4]].row(0), rel=1e-7)
