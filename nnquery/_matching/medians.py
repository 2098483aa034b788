"""A covariate's exact median, which fills its gaps, in a table that may be read only in batches.

Sketches of the batches need one pass for a column of few values, and mostly two for any other.
The histograms of `_execution/streamed_quantiles.py`, which serve many groups, need up to five.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats
from nnquery._matching.columns import offsets_from
from nnquery._matching.profiles import NumberProfile
from nnquery._planning.plan import scan_name
from nnquery._table.batches import Batch, Batches

# What one batch may report of a column.
_BUCKETS = 2048


class _Sketch(NamedTuple):
    """The values of a range in buckets, and how many lie below the range."""

    below: int
    lows: Floats
    highs: Floats
    counts: Floats


def median_of(batches: Batches, name: str, profile: NumberProfile) -> float:
    """Measured from the column's origin. Each pass narrows the range that holds it."""
    if batches.is_single:
        return float(np.nanmedian(next(batches.map(partial(_values, name, profile)))))
    ranks = np.array([(profile.rows + 1) // 2, profile.rows // 2 + 1])
    least, most, is_exact = -np.inf, np.inf, False
    while not is_exact:
        parts = list(batches.map(partial(_sketch, name, profile, least, most), "scaling"))
        inside = ranks - sum(part.below for part in parts)
        least = _at_rank(((part.lows, part.counts) for part in parts), inside[0])
        most = _at_rank(((part.highs, part.counts) for part in parts), inside[1])
        is_exact = all(np.array_equal(part.lows, part.highs) for part in parts)
    return (least + most) / 2


def _values(name: str, profile: NumberProfile, batch: Batch) -> Floats:
    return offsets_from(batch.asked[scan_name(name)], profile.origin, profile.magnitude)[0]


def _sketch(name: str, profile: NumberProfile, least: float, most: float, batch: Batch) -> _Sketch:
    values = _values(name, profile, batch)
    below = int(np.count_nonzero(values < least))
    distinct, counts = np.unique(values[(values >= least) & (values <= most)], return_counts=True)
    if len(distinct) <= _BUCKETS:
        return _Sketch(below, distinct, distinct, counts.astype(np.float64))
    # A bucket never spans two of these equal parts of the rows, and a heavy value is on its own.
    part = np.cumsum(counts) * _BUCKETS // counts.sum()
    crosses = np.diff(part, prepend=-1) > 0
    starts = np.flatnonzero(crosses | np.append(True, crosses[:-1]))
    ends = np.append(starts[1:], len(distinct)) - 1
    totals = np.add.reduceat(counts, starts).astype(np.float64)
    return _Sketch(below, distinct[starts], distinct[ends], totals)


def _at_rank(parts: Iterable[tuple[Floats, Floats]], rank: int) -> float:
    values, counts = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(counts[order]), rank)]])
