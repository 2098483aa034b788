"""Past a size, `debias` stops writing out each group's weight on every donor. It must agree."""

import numpy as np
import polars as pl
import pytest

from nnquery._execution import weighted
from nnquery._execution.uncertainty import donor_noise
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import simulated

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
    monkeypatch.setattr(donor_noise, "EXPLICIT_PAIRS", 0)
    compact = answer(TABLES[table], target)
    assert compact["mean"].to_list() == pytest.approx(explicit["mean"].to_list(), rel=1e-12)
    assert compact["mean_se"].to_list() == pytest.approx(explicit["mean_se"].to_list(), rel=0.02)
    moved = (compact["median"] - explicit["median"]) / explicit["median_se"]
    assert np.abs(moved.to_numpy()).max() < 0.25


def test_pairs_in_pieces_give_the_same_errors(monkeypatch):
    whole = answer(TABLE, "population")
    monkeypatch.setattr(donor_noise, "_PAIRS_AT_ONCE", 500)
    pieces = answer(TABLE, "population")
    assert pieces["mean_se"].to_list() == pytest.approx(whole["mean_se"].to_list(), rel=1e-9)
