"""An order in which neighbours in space are mostly neighbours in memory. Only speed rests on it.

Each row gets a 63-bit key: its group, then its cell on a Z-order curve, then the row's number.
Sorting such keys is several times faster than an argsort.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from nnquery._arrays import Floats, Ints
from nnquery._search.batches import for_each, in_blocks

_Array = TypeVar("_Array", Floats, Ints)

_MOST_AXES = 12
_MOST_BITS = 12
_SMALLEST_PART = 50_000
_LARGEST_PART = 1 << 23


class Curve(NamedTuple):
    """The cell of `x` on `axes[i]` is `(x - lows[i]) * scale`, and adds `codes[cell] << i`."""

    axes: Ints
    lows: Floats
    scale: float
    codes: Ints
    group_shift: int


def sample_of(points: _Array) -> _Array:
    """About a thousand of the points, evenly spread over the rows."""
    return points[:: max(1, len(points) // 1024) | 1]


def row_bits(size: int) -> int:
    """The bits that hold any number in `range(size)`."""
    return max(size - 1, 0).bit_length()


def curve_through(points: Floats, groups: Ints | None) -> Curve:
    """A curve of cubic cells over the bulk of the points. Outliers fall in its outer cells."""
    sample = np.sort(sample_of(points), axis=0)
    lows, highs = sample[len(sample) // 500], sample[-1 - len(sample) // 500]
    axes = np.argsort(highs - lows)[-_MOST_AXES:]
    used = row_bits(len(points))
    spare = 63 - used - (0 if groups is None else int(groups.max()).bit_length())
    bits = min(_MOST_BITS, used, spare // len(axes))
    codes = np.zeros(1, dtype=np.int64)
    for bit in range(bits):
        codes = np.concatenate([codes, codes | 1 << (used + bit * len(axes))])
    scale = len(codes) / max(float((highs - lows).max()), 1e-100)
    return Curve(axes, lows[axes], scale, codes, used + bits * len(axes))


def sort_keys(keys: Ints, threads: int) -> None:
    """Sort in place, in parts that the threads share and between which Ctrl-C can land."""
    parts = [keys]
    while len(parts[0]) > (_SMALLEST_PART if len(parts) < threads else _LARGEST_PART):
        for_each(lambda i: parts[i].partition(len(parts[i]) // 2), len(parts), threads)
        parts[:] = [half for part in parts for half in np.split(part, [len(part) // 2])]
    for_each(lambda i: parts[i].sort(), len(parts), threads)


def spatial_order(points: Floats, groups: Ints | None, threads: int) -> Ints:
    """The rows by group, and within a group along the curve."""
    keys = np.arange(len(points))
    if len(keys) < 2:
        return keys
    curve = curve_through(points, groups)

    def encode(start: int, stop: int) -> None:
        block = keys[start:stop]
        if groups is not None:
            block |= groups[start:stop] << curve.group_shift
        for place, (axis, low) in enumerate(zip(curve.axes, curve.lows, strict=True)):
            cells = points[start:stop, axis] - low
            cells *= curve.scale
            np.clip(cells, 0, len(curve.codes) - 1, out=cells)
            block |= curve.codes.take(cells.astype(np.int64), mode="clip") << place

    in_blocks(encode, len(keys), threads)
    sort_keys(keys, threads)
    keys &= (1 << row_bits(len(keys))) - 1
    return keys
