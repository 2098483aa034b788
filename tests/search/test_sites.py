"""Equal rows become one site, wherever there are enough of them to matter."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import betabinom

from nnquery._arrays import sum_by
from nnquery._distinct import factorize, look_up
from nnquery._matching import sites
from nnquery._matching.axes import Axes, number_axes
from nnquery._matching.profiles import profile_of, profile_of_counts
from nnquery._matching.support import beta_binomial_tail
from nnquery._table.counting import counted_values


def sites_of(values):
    frame = pl.DataFrame(values)
    numbers = [number_axes(c.name, c.name, profile_of(c.name, c, None), None)[0] for c in frame]
    axes = Axes(tuple(numbers), ())
    points = axes.encode(frame)
    found, site_of = sites.find_sites(points, axes)
    for ours, theirs in zip(found.numbers, points.numbers, strict=True):
        assert (theirs == (ours if site_of is None else ours[site_of])).all()
    return found.size


@pytest.mark.parametrize("unit", [1, 10**9, 0.1], ids=["grid", "wide", "fractions"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_repeats_are_merged_in_any_order(unit, is_sorted):
    values = np.random.default_rng(0).integers(150, size=(30_000, 2)) * unit
    values = values[np.lexsort(values.T)] if is_sorted else values
    assert sites_of(values) == len(np.unique(values, axis=0))


def test_one_heap_among_distinct_rows_is_merged():
    values = np.random.default_rng(0).normal(size=(100_000, 2))
    values[500:1500] = 0
    assert sites_of(values) == 99_001


def test_rows_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(sites, "hashes_of", lambda _, size: np.zeros(size, dtype=np.uint64))
    assert sites_of(np.array([[0.5, 1], [0.5, 2], [0.5, 1], [1.5, 1]])) == 3


@pytest.mark.parametrize("known", [["b", None, ""], ["", "b"], [None]])
def test_text_is_looked_up_with_its_nulls(known):
    texts = ["", None, "b", "z", "b"]
    codes = look_up(pl.Series(texts), pl.Series(known, dtype=pl.String))
    assert codes.tolist() == [known.index(text) if text in known else -1 for text in texts]
    values, codes = factorize(pl.Series(texts))
    assert values[codes].to_list() == texts


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Int64, pl.Float32, pl.Float64])
@pytest.mark.parametrize("least", [-9, 0, 19_900])
@pytest.mark.parametrize("gap", [1, None, np.nan])
def test_a_profile_from_counts_is_that_of_the_rows(dtype, least, gap):
    values = np.random.default_rng(0).integers(least, least + 30, 9_000).tolist()
    column = pl.Series(values + [gap] * 50, dtype=pl.Float64).cast(dtype, strict=False)
    if gap == 1 and least > 0:
        assert counted_values(column) is None  # Wider than it is long.
        return
    ours = profile_of_counts(*counted_values(column), len(column))
    theirs = profile_of("x", column, None)
    assert (ours.mean, ours.squares) == pytest.approx((theirs.mean, theirs.squares), rel=1e-13)
    assert replace(ours, mean=0, squares=0) == replace(theirs, mean=0, squares=0)


@pytest.mark.parametrize("odd", [2.5, -0.5, np.inf, -np.inf, 1e300])
def test_one_value_that_is_not_a_small_whole_number_stops_the_count(odd):
    assert counted_values(pl.Series([1.0, np.nan, None] * 20_000 + [odd])) is None


@pytest.mark.parametrize("case", [(3, 10, 2, 7), (40, 900, 5, 800), (10, 10, 1, 1)])
def test_the_beta_binomial_tail_is_scipys(case):
    count, *rest = case
    expected = betabinom.pmf(np.arange(count, rest[0] + 1), *rest).sum()
    assert beta_binomial_tail(*case) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("values", ["ones", "numbers", "flags", "infinite"])
@pytest.mark.parametrize("rows", [20_000, 32_769])
def test_sums_over_long_runs_of_one_code_are_those_of_a_count_row_by_row(values, rows):
    random = np.random.default_rng(0)
    codes = random.integers(9, size=40).repeat(1_000)[:rows]
    amounts = {
        "ones": None,
        "numbers": random.normal(size=rows),
        "flags": random.random(rows) < 0.5,
        "infinite": np.append([np.inf, -np.inf], np.ones(rows - 2)),
    }[values]
    expected = np.bincount(codes, amounts, minlength=12)
    assert sum_by(codes, amounts, 12) == pytest.approx(expected, nan_ok=True)
