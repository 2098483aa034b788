"""The difference of two nearly equal columns, such as a trip's end and start, as a covariate.

A ridge would need two huge coefficients for it, and so settles on none. Nor could it bend along it.
"""

from collections.abc import Mapping

import numpy as np

from nnquery._arrays import Floats
from nnquery._learning.grids import Column
from nnquery._matching.learned.features.pairs import Pair
from nnquery._thresholds import NEARLY_EQUAL

# So many pairs are measured, on so many rows, and so many of the nearest are tried.
_MOST_MEASURED, _ROWS, _MOST_TRIED = 2_000, 500, 20
# The share of rows on like sides of the medians, less that on unlike ones.
_AGREEING = 0.5


class Difference(Pair):
    """One number or time less another."""

    sign = "-"

    def read(self, first: Column, second: Column) -> Column:
        """Its values, in single precision, so that rounding does not part equal ones."""
        with np.errstate(over="ignore"):
            found = (first - second).astype(np.float32).astype(np.float64)
        return np.where(np.isinf(found), first - second, found)


def nearly_equal(columns: Mapping[str, Column]) -> list[Difference]:
    """Some such pairs: the nearest that link all the columns, and then the furthest of the rest."""
    # By name, so that the order of `on` does not decide a sign.
    names = sorted(name for name, column in columns.items() if column.dtype.kind == "f")
    if len(names) < 2:
        return []
    values = np.array([columns[name][:_ROWS] for name in names], dtype=np.float64)
    middles, spreads = _middles_and_spreads(values)
    # Such columns are on one side of their medians in most rows, whatever placeholders they have.
    sides = np.nan_to_num(np.sign(values - middles[:, None]))
    pairs = np.argwhere(np.triu(sides @ sides.T > _AGREEING * (np.abs(sides) @ np.abs(sides).T), 1))
    first, second = pairs[:_MOST_MEASURED].T
    least = np.minimum(spreads[first], spreads[second])
    apart = _middles_and_spreads(values[first] - values[second])[1]
    near = np.flatnonzero(apart < NEARLY_EQUAL * least)
    group, links, others = np.arange(len(names)), list[Difference](), list[Difference]()
    for pair in near[np.argsort((apart / np.where(least > 0, least, 1))[near], kind="stable")]:
        ours, theirs = group[first[pair]], group[second[pair]]
        found = Difference(names[first[pair]], names[second[pair]])
        # The pairs among one event's many stamps would otherwise crowd out its end.
        (others if ours == theirs else links).append(found)
        group[group == ours] = theirs
    return [*links, *reversed(others)][:_MOST_TRIED]


def _middles_and_spreads(values: Floats) -> tuple[Floats, Floats]:
    """Each row's median, and the range of its middle 70%, without its gaps."""
    places = ((~np.isnan(values)).sum(axis=1, keepdims=True) * [0.15, 0.5, 0.85]).astype(np.int64)
    low, middle, high = np.take_along_axis(np.sort(values), places, axis=1).T
    return middle, high - low
