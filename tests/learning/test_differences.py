"""Two nearly equal columns, whose difference is what tells of the value."""

import duckdb
import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery._learning.residuals import Residuals
from nnquery._matching.learned.differences import Difference, lacking_differences
from tests.learning.tables import Y, hidden, learned

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")


def trips(rows=3_000):
    random = np.random.default_rng(0)
    start, seconds = random.integers(0, 365 * 86_400, rows), random.gamma(4, 300, rows).round()
    table = pl.DataFrame({"start": start, "end": start + seconds.astype(int)})
    table = table.select(pl.from_epoch("start"), pl.from_epoch("end"))
    table = table.with_columns(y=3 + seconds / 100 + random.normal(size=rows))
    return hidden(table, seconds / 1_200 - 1.8, random)


def test_a_fare_follows_a_trips_length_in_both_engines_and_on_a_kept_match():
    table, truth = trips()
    mean, error = learned(table).with_intervals().select(Y.mean()).row(0)[:2]
    assert abs(mean - truth["y"].mean()) < 3 * error < 0.3
    statement = "SELECT avg(y) FROM nnw_missing('table', 'y', ['end', 'start'], scale := 'learned')"
    assert nnquery.sql(statement, duckdb.connect()).fetchall()[0][0] == pytest.approx(
        mean, abs=error / 2
    )
    long = truth.filter(Y > 20)
    new = table.nnw.fit("y", on="*", scale="learned").onto(long.drop("y")).select(Y.mean())
    assert new.item() == pytest.approx(long["y"].mean(), abs=0.5)


def test_the_report_credits_both_columns():
    importance = learned(trips()[0]).diagnose().importance
    assert importance["importance"].to_list() == pytest.approx([0.5, 0.5], abs=0.02)


def test_a_pair_is_found_despite_gaps_and_placeholders_and_only_if_it_tells():
    random = np.random.default_rng(1)
    a, gap, far, noise = random.normal(size=(4, 1_000))
    b = 300 * a + gap
    b[::10], b[1::100] = np.nan, 1e9
    columns, rows = {"a": 300 * a, "b": b, "far": 300 * (a + far)}, np.arange(1_000)
    assert lacking_differences(columns, [Residuals(rows, gap + far)]) == [Difference("a", "b")]
    assert not lacking_differences(columns, [Residuals(rows, noise)])
