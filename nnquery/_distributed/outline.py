"""A few points that stand for a shard's donors where each covariate is judged on its own.

`Support` and `Basis` must describe all the donors. They read only each axis' range and its counts
of levels, gaps and 0/1 values; and the values themselves if the donors are very few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats, sum_by
from nnquery._matching.axes import Points
from nnquery._matching.matcher import Matcher

# An axis with up to this many sites keeps every value.
_FEW_SITES = 1_000


class Outline(NamedTuple):
    """Points, and the number of donors that each stands for."""

    points: Points
    sizes: Floats


def outline_of(matcher: Matcher) -> Outline:
    """Points with the donors' counts on each axis, though not in the donors' combinations."""
    sites, sizes = matcher.sites, matcher.pools.sizes
    margins: list[tuple[np.ndarray, Floats]] = []
    for axis, values in zip(matcher.metric.axes.numbers, sites.numbers, strict=True):
        kept = values if sites.size <= _FEW_SITES else _at_ends(values, axis.mean)
        margins.append(_running_counts(kept, sizes))
    margins += [_running_counts(codes, sizes) for codes in sites.levels]
    # Line the donors up by each axis separately, and cut wherever any axis changes its value.
    cuts = np.unique(np.concatenate([[0, sizes.sum()], *(reached for _, reached in margins)]))
    columns = [distinct[np.searchsorted(reached, cuts[1:])] for distinct, reached in margins]
    count = len(sites.numbers)
    points = Points(len(cuts) - 1, columns[:count], [None] * count, columns[count:], None)
    return Outline(points, np.diff(cuts))


def merged(outlines: Sequence[Outline]) -> Outline:
    """The outline of several shards."""
    parts = [outline.points for outline in outlines]
    numbers = [np.concatenate(axis) for axis in zip(*(p.numbers for p in parts), strict=True)]
    levels = [np.concatenate(axis) for axis in zip(*(p.levels for p in parts), strict=True)]
    sizes = np.concatenate([outline.sizes for outline in outlines])
    return Outline(Points(len(sizes), numbers, [None] * len(numbers), levels, None), sizes)


def _at_ends(values: Floats, middle: float) -> Floats:
    """Each value moved to an end of the range, on its own side of `middle`. Both ends stay."""
    least, most = values.argmin(), values.argmax()
    moved: Floats = np.where(values > middle, values[most], values[least])
    moved[[least, most]] = values[[least, most]]
    return moved


def _running_counts(values: np.ndarray, sizes: Floats) -> tuple[np.ndarray, Floats]:
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct, np.cumsum(sum_by(codes, sizes, len(distinct)))
