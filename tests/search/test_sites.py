"""Equal rows become one site, wherever there are enough of them to matter."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from nnquery._distinct import factorize, look_up
from nnquery._matching import sites
from nnquery._matching.axes import Axes, number_axes
from nnquery._matching.profiles import counted_values, profile_of, profile_of_counts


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
    monkeypatch.setattr(sites, "_hashes", lambda _, size: np.zeros(size, dtype=np.uint64))
    assert sites_of(np.array([[0.5, 1], [0.5, 2], [0.5, 1], [1.5, 1]])) == 3


@pytest.mark.parametrize("known", [["b", None, ""], ["", "b"], [None]])
def test_text_is_looked_up_with_its_nulls(known):
    texts = ["", None, "b", "z", "b"]
    codes = look_up(pl.Series(texts), pl.Series(known, dtype=pl.String))
    assert codes.tolist() == [known.index(text) if text in known else -1 for text in texts]
    values, codes = factorize(pl.Series(texts))
    assert values[codes].to_list() == texts


def test_a_profile_from_counts_is_that_of_the_rows():
    years = pl.Series(np.random.default_rng(0).integers(1990, 2020, 9_000), dtype=pl.Int16)
    ours, theirs = profile_of_counts(*counted_values(years)), profile_of("year", years, None)
    assert (ours.mean, ours.squares) == pytest.approx((theirs.mean, theirs.squares), rel=1e-13)
    assert replace(ours, mean=0, squares=0) == replace(theirs, mean=0, squares=0)
