"""Panels, which people leave for good, wave by wave."""

import warnings

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.learning.tables import learned

ON = ["x", "wave_1"]


def panel(rows, waves, seed, *, by_last=0.0, by_first=0.0, log_odds=-2.3):
    """The table with its gaps and without. The odds of leaving rise with earlier answers."""
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    answers, has_left = [0.5 * x + random.normal(size=rows)], [np.zeros(rows, dtype=bool)]
    for _ in range(waves - 1):
        odds = log_odds + by_last * answers[-1] + by_first * (x + answers[0])
        has_left.append(has_left[-1] | (random.logistic(size=rows) < odds))
        answers.append(0.7 * answers[-1] + 0.2 * x + 0.7 * random.normal(size=rows))
    names = [f"wave_{number + 1}" for number in range(waves)]
    full = pl.DataFrame({"x": x, **dict(zip(names, answers, strict=True))})
    gaps = zip(names, has_left, strict=True)
    return full.with_columns(pl.when(~pl.Series(gone)).then(name) for name, gone in gaps), full


def mean_error(draws, output, rows=None, **options):
    """In standard errors, over some draws, among the `rows` that lack the last wave."""
    errors = []
    for table, full in draws:
        chosen = pl.col(table.columns[-1]).is_null() if rows is None else rows
        query = learned(table, table.columns[2:], ON, **options).filter(chosen)
        with warnings.catch_warnings(action="ignore"):
            found = query.with_intervals().select(m=output)
        truth = full.filter(table.select(chosen).to_series()).select(output).item()
        errors.append((found["m"].item() - truth) / found["m_se"].item())
    return np.mean(errors)


@pytest.mark.parametrize(
    "output",
    [
        pl.col("wave_5").mean(),
        pl.col("wave_5").median(),
        (pl.col("wave_5") - pl.col("wave_2")).mean(),
    ],
    ids=["mean", "median", "change"],
)
def test_leaving_because_of_the_last_answer_gives_no_bias(output):
    draws = [panel(5_000, 5, seed, by_last=1) for seed in range(5)]
    assert abs(mean_error(draws, output)) < 1


def test_those_who_left_first_are_right_though_a_filter_drops_the_others():
    draws = [panel(8_000, 3, seed, by_last=1, log_odds=-1.3) for seed in range(5)]
    output, first = pl.col("wave_3").mean(), pl.col("wave_2").is_null()
    assert abs(mean_error(draws, output, first)) < 1
    # One donor cannot share by weight, so this is the bias that the weights remove.
    assert mean_error(draws, output, first, k=1) < -2


def test_donors_stand_for_the_others_in_a_table_too_large_to_learn_from_whole():
    draws = [panel(40_000, 3, seed, by_last=1, log_odds=-1.3) for seed in range(2)]
    assert abs(mean_error(draws, pl.col("wave_3").mean())) < 1.5


@pytest.mark.parametrize("waves", [7, 16])
def test_a_long_panel_is_right_and_quiet(waves):
    table, full = panel(4_000, waves, 0, by_first=0.3, log_odds=-3)
    last = pl.col(table.columns[-1])
    found = learned(table, table.columns[2:], ON).with_intervals().select(m=last.mean())
    truth = full.filter(table[:, -1].is_null()).select(last.mean()).item()
    assert found["m_low"].item() < truth < found["m_high"].item()


def test_the_order_of_rows_and_a_kept_match_change_nothing():
    table, _ = panel(1_500, 4, 0, by_last=1, log_odds=-1.5)
    output, waves = pl.col("wave_4").mean(), table.columns[2:]
    expected = learned(table, waves, ON).select(output).item()
    assert learned(table.reverse(), waves, ON).select(output).item() == pytest.approx(expected)
    kept = nnquery.fit(table, waves, on=ON, scale="learned")
    assert kept.missing().select(output).item() == pytest.approx(expected)


def test_a_condition_under_which_all_waves_apply_changes_nothing():
    table, _ = panel(1_500, 4, 0, by_last=1, log_odds=-1.5)
    output, waves = pl.col("wave_4").mean(), table.columns[2:]
    limited = learned(table.with_columns(is_in=True), waves, ON, applies="is_in")
    assert limited.select(output).item() == pytest.approx(
        learned(table, waves, ON).select(output).item()
    )
