"""Past a size, `debias` stops writing out each group's weight on every donor. It must agree."""

from unittest.mock import Mock

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

from nnquery._aggregates import pooled_quantiles
from nnquery._execution import weighted
from nnquery._inference import donor_influences, tied_sites, variance
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import simulated
from tests.reference.answers import Answer
from tests.reference.expressions import columns
from tests.reference.intervals import variances
from tests.reference.questions import all_rows

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]

y = pl.col("y")
TABLE = simulated(6_000, 3, seed=3).with_columns(band=(2 * pl.col("x1")).round().clip(-3, 3))
TABLES = {"smooth": TABLE, "tied": TABLE.with_columns(pl.col("x1", "x2", "x3").round(0))}


def answer(table, target):
    query = table.nnw.missing("y", on=["x1", "x2", "x3"], debias=True, auto_exact=False)
    grouped = query.with_intervals(target=target).group_by("band")
    return grouped.agg(mean=y.mean(), median=y.median()).sort("band")


@pytest.mark.parametrize("target", ["table", "population"])
@pytest.mark.parametrize("table", TABLES)
def test_the_compact_forms_stay_near_the_explicit_ones(monkeypatch, table, target):
    explicit = answer(TABLES[table], target)
    monkeypatch.setattr(weighted, "EXPLICIT_PAIRS", 0)
    monkeypatch.setattr(variance, "EXACT_CORRECTED_PAIRS", 0)
    compact = answer(TABLES[table], target)
    assert compact["mean"].to_list() == pytest.approx(explicit["mean"].to_list(), rel=1e-12)
    assert compact["mean_se"].to_list() == pytest.approx(explicit["mean_se"].to_list(), rel=0.02)
    moved = (compact["median"] - explicit["median"]) / explicit["median_se"]
    assert np.abs(moved.to_numpy()).max() < 0.25


def test_pairs_in_pieces_give_the_same_errors(monkeypatch):
    whole = answer(TABLE, "population")
    monkeypatch.setattr(donor_influences, "_PAIRS_AT_ONCE", 500)
    pieces = answer(TABLE, "population")
    assert pieces["mean_se"].to_list() == pytest.approx(whole["mean_se"].to_list(), rel=1e-9)


x1, x2 = pl.col("x1"), pl.col("x2")
TIED = TABLES["tied"].with_columns(y=y + 1e6)
MOMENTS = {
    "mean": y.mean(),
    "sum": y.sum(),
    "var": y.var(),
    "skew": y.skew(),
    "corr": pl.corr(y, x2),
    "count": y.filter(y > 1e6 + 1).count(),
    "difference": y.filter(x2 > 0).mean() - y.filter(x2 <= 0).mean(),
    "median": y.median(),
    "filtered_quantile": y.filter(x2 > 0).round(1).quantile(0.3),
    "what_if": pl.when(y.is_null()).then(2 * y - 1e6).otherwise(y).mean(),
}


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["table", "population"])
@pytest.mark.parametrize(
    "options", [{}, {"weight": "w", "k": 30}, {"weight": "w", "debias": True}], ids=str
)
def test_tied_sites_give_the_errors_of_their_donors_one_by_one(monkeypatch, options, target):
    def moments():
        query = TIED.nnw.all_rows("y", on=["x1", "x2", "x3"], auto_exact=False, **options)
        grouped = query.with_intervals(target=target).group_by("band", "g")
        return grouped.agg(**MOMENTS).sort("band", "g")

    monkeypatch.setattr(variance, "EXACT_CORRECTED_PAIRS", 0)
    monkeypatch.setattr(tied_sites, "LEAST_PAIRS_PER_DONOR", np.inf)
    monkeypatch.setattr(variance, "TiedSites", spy := Mock(wraps=tied_sites.TiedSites))
    one_by_one = moments()
    spy.assert_not_called()
    monkeypatch.setattr(tied_sites, "LEAST_PAIRS_PER_DONOR", 0)
    by_site = moments()
    spy.assert_called()
    # Nulls or zeros on both sides would agree too.
    assert all((by_site[f"{name}_se"] > 0).sum() >= 8 for name in MOMENTS)
    assert_frame_equal(
        by_site.select(cs.ends_with("_se")), one_by_one.select(cs.ends_with("_se")), rel_tol=1e-6
    )
    # The degrees of freedom take a site's unevenness from one feature, so they are only near.
    for name in ("mean", "sum", "var", "median"):
        widths = [(r[f"{name}_high"] - r[f"{name}_low"]).to_list() for r in (by_site, one_by_one)]
        assert widths[0] == pytest.approx(widths[1], rel=0.05)


@pytest.mark.parametrize("target", ["table", "population"])
def test_sums_by_site_give_the_errors_of_the_reference(monkeypatch, engine, target):
    outcome, covariate = columns("y x2")
    frame = TABLES["tied"].head(60)
    question = all_rows("y", on=["x2"], weight="w", auto_exact=False).by("g")
    question = question.select(mean=outcome.mean(), corr=outcome.corr(covariate))
    monkeypatch.setattr(tied_sites, "LEAST_PAIRS_PER_DONOR", 0)
    monkeypatch.setattr(variance, "TiedSites", spy := Mock(wraps=tied_sites.TiedSites))
    groups = engine.groups(frame, question.with_intervals(target=target))
    spy.assert_called()
    reference = Answer(frame, question)
    for group, name in [(("a",), "mean"), (("b",), "corr")]:
        expected = variances(reference, name, group)[target]
        assert groups[group][f"{name}_se"] ** 2 == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("source", ["missing", "all_rows"])
@pytest.mark.parametrize("options", [{}, {"weight": "w", "k": 30}], ids=str)
def test_quantiles_by_buckets_are_those_of_the_listed_values(monkeypatch, source, options):
    methods = ("nearest", "lower", "higher", "midpoint", "linear")
    outputs = {method: y.quantile(0.3, method) for method in methods} | {
        "least": y.quantile(0),
        "greatest": y.quantile(1),
        "heaped": y.clip(1e6).median(),
        "few": y.filter(y > 1e6 + 4).median(),
    }

    def quantiles():
        query = getattr(TIED.nnw, source)("y", on=["x1", "x2"], auto_exact=False, **options)
        return query.with_intervals().group_by("band", "g").agg(**outputs).sort("band", "g")

    listed = quantiles()
    monkeypatch.setattr(pooled_quantiles, "LEAST_PAIRS", 0)
    monkeypatch.setattr(pooled_quantiles, "BUCKETS_PER_GROUP", 0)
    monkeypatch.setattr(pooled_quantiles, "_at_once", lambda entries: 2 * entries.height)
    # Every third group has all its values listed.
    ways = lambda _, rows: np.where(np.arange(len(rows)) % 3, 1, np.inf)  # noqa: E731
    monkeypatch.setattr(pooled_quantiles, "work_in_buckets", ways)
    monkeypatch.setattr(pooled_quantiles.PooledDistribution, "_listed", None)
    monkeypatch.setattr(
        pooled_quantiles, "expand_runs", spy := Mock(wraps=pooled_quantiles.expand_runs)
    )
    assert_frame_equal(quantiles(), listed, rel_tol=0, abs_tol=1e-7)
    spy.assert_called()
