"""Jumps that a curve would blur, and trends that differ from level to level."""

import numpy as np
import polars as pl
import pytest

from nnquery._learning.residuals import Residuals
from nnquery._matching.learned.features import Bands, merged
from nnquery._matching.learned.features.jumps import bands_between_jumps
from nnquery._matching.learned.features.keys import Keyed
from nnquery._matching.learned.features.level_bands import best_level_bands
from tests.learning.tables import Y, hidden, learned

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
ROWS = 3_000
EVERY = np.arange(ROWS)


def cuts(values, residuals):
    found = bands_between_jumps({"x": values}, {}, [Residuals(EVERY, residuals)])
    return [cut for bands in found for cut in bands.cuts]


def test_a_short_stretch_is_cut_at_both_ends():
    random = np.random.default_rng(0)
    x = random.permutation(EVERY) * 1.0
    residuals = 6 * ((x >= 1_000) & (x < 1_040)) + random.normal(size=ROWS)
    assert cuts(np.where(x > 2_500, np.nan, x), residuals) == [997.5, 1_001.5, 1_037.5, 1_041.5]
    assert cuts(x // 10, residuals) == [99.5, 103.5]


@pytest.mark.parametrize("seed", range(5))
def test_long_tails_rare_events_and_uneven_noise_are_no_jumps(seed):
    random = np.random.default_rng(seed)
    x, normal = random.normal(size=(2, ROWS))
    skewed, rare = np.exp(2 * normal), (normal > 2) * 1.0
    for residuals in (random.standard_cauchy(ROWS), skewed, rare, normal * np.exp(2 * x), 0 * x):
        assert cuts(x, residuals - residuals.mean()) == []


def test_the_days_around_christmas_in_times_of_five_years():
    random = np.random.default_rng(1)
    time = pl.from_epoch(pl.Series("time", random.integers(0, 1_825 * 86_400, ROWS)))
    is_holiday = ((time.dt.month() == 12) & (time.dt.day() >= 22)).to_numpy()
    full = time.to_frame().with_columns(y=5 * is_holiday + random.normal(size=ROWS))
    table, truth = hidden(full, 2 * is_holiday - 1.1, random)
    mean, error = learned(table).with_intervals().select(Y.mean()).row(0)[:2]
    assert abs(mean - truth["y"].mean()) < 2.5 * error < 0.13


def test_a_hundred_stores_with_their_own_slopes():
    random = np.random.default_rng(2)
    store, x = random.integers(0, 100, ROWS), random.normal(size=ROWS)
    level = random.normal(size=100)[store] * x
    full = pl.DataFrame(
        {"store": store.astype(str), "x": x, "y": 2 * level + random.normal(size=ROWS)}
    )
    table, truth = hidden(full, 0.7 * level - 0.8, random)
    # With one slope for all, the mean is 1.3 too low.
    assert learned(table).select(Y.mean()).item() == pytest.approx(truth["y"].mean(), abs=0.3)


def test_neither_a_keys_means_nor_cells_without_donors_call_for_bands():
    random = np.random.default_rng(3)
    key, x = random.integers(1, 101, ROWS), random.normal(size=ROWS)
    amounts, noise = random.normal(size=101)[key], random.normal(size=ROWS)

    columns = {"key": key, "x": x}

    def found(residuals, rows=EVERY):
        best = best_level_bands(
            columns, Keyed.of(columns, rows), [Residuals(rows, residuals[rows])]
        )
        return [bands.columns for bands in best]

    assert found(amounts + noise) == []
    assert found(amounts * x + noise) == [("key", "x")]
    # The rows that are left have cells of their own.
    assert found(amounts * x + noise, np.flatnonzero(x < 0.5)) == []


def test_a_price_list_by_tiers_keeps_the_doubt_of_where_they_start():
    covered = 0
    for random in map(np.random.default_rng, range(10)):
        x = random.uniform(0, 100, ROWS)
        y = np.array([5.0, 9, 14, 30])[np.searchsorted([11, 33, 71], x)]
        table, truth = hidden(pl.DataFrame({"x": x, "y": y}), x / 30 - 2.5, random)
        *_, low, high = learned(table).with_intervals().select(Y.mean()).row(0)
        covered += low < truth["y"].mean() < high
    assert covered >= 9


def test_a_shared_model_gets_the_cuts_of_every_column():
    found = merged(
        [Bands("t", None, (1.0, 4.0)), Bands("x", None, (0.0,)), Bands("t", None, (2.0,))]
    )
    assert [each.cuts for each in found] == [(1, 2, 4), (0,)]
