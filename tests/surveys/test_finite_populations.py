"""Designs that take most of a population, or all of a stratum."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import t

from nnquery import Design

Y = pl.col("y")


def share(values, fraction):
    table = pl.DataFrame({"x": np.arange(len(values)), "y": values, "fraction": fraction})
    query = table.nnw.all_rows("y", on="x", design=Design(fpc="fraction"))
    return query.with_intervals().select(Y.mean()).row(0)


def test_a_take_all_stratum_gives_the_sampled_one_no_degrees_of_freedom():
    random, stratum = np.random.default_rng(0), np.repeat([0, 1], [100, 4])
    x, y, w = *random.normal(size=(2, 104)), np.where(stratum, 50, 1.0)
    table = pl.DataFrame({"stratum": stratum, "x": x, "y": y, "w": w, "fraction": 1 / w})
    query = table.nnw.all_rows(
        "y", on="x", weight="w", design=Design(strata="stratum", fpc="fraction")
    )
    mean, se, _, high = query.with_intervals().select(Y.mean()).row(0)
    assert (high - mean) / se == pytest.approx(t.ppf(0.975, 3))


def test_a_share_in_a_complete_census_is_exact():
    assert share([True] * 120 + [False] * 280, 1.0) == pytest.approx((0.3, 0, 0.3, 0.3))


def test_so_it_is_with_a_stratum_of_one_unit():
    table = pl.DataFrame({"x": range(10), "y": [True] * 3 + [False] * 7, "fraction": 1.0})
    table = table.with_columns(stratum=pl.col("x") == 0)
    query = table.nnw.all_rows("y", on="x", design=Design(strata="stratum", fpc="fraction"))
    assert query.with_intervals().select(Y.mean()).row(0) == pytest.approx((0.3, 0, 0.3, 0.3))


def test_a_share_in_a_near_census_has_limits_near_its_standard_error():
    _, se, low, high = share([True] * 120 + [False] * 280, 0.9)
    assert 1 < (high - low) / (2 * 1.96 * se) < 1.5


def test_a_census_without_events_still_allows_for_some_among_the_missing():
    # By the rule of three, 1% of the 100 recipients, which is 0.25% of all the rows.
    assert share([False, False, False, None] * 100, 1.0)[3] > 0.0025


def beside_a_take_all_stratum(y, sampled):
    w = np.append(np.ones(len(y) - sampled), np.full(sampled, 4.0))
    table = pl.DataFrame({"x": np.arange(len(y)), "y": y, "w": w, "fraction": 1 / w})
    design = Design(strata="w", fpc="fraction")
    return table.nnw.all_rows("y", on="x", weight="w", design=design).with_intervals()


def test_a_rare_event_may_lie_in_the_rows_that_were_not_sampled():
    assert beside_a_take_all_stratum([False] * 1_005, 5).select(Y.mean())["y_high"][0] > 3 / 1_020
    assert share([False] * 360, 0.9)[3] > 1 / 400


def test_one_sampled_row_takes_no_degrees_of_freedom_from_the_noise_of_borrowing():
    y = pl.Series(np.random.default_rng(1).normal(size=400)).scatter(range(1, 300, 3), None)
    query = beside_a_take_all_stratum(y.scatter(300, 0.0), 100).filter(pl.col("x") <= 300)
    mean, se, _, high = query.select(Y.mean()).row(0)
    assert (high - mean) / se < 2.1
