"""Equal points as one site, so that tied rows are never paired off one by one."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnquery._arrays import Floats, Ints, renumber, scattered
from nnquery._matching.axes import Axes, Points

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_CACHED = 1 << 14
# Merging costs a sort, which does not pay if the average point equals fewer others than this.
_FEW_EQUALS = 0.1
# With few searches it takes more: sorting a point costs about this share of settling one tie.
_SORT_OVER_TIE, _MANY_EQUALS = 0.25, 2.0
# A sample is large enough to hold so many equal pairs at the rate in question.
_EXPECTED_PAIRS = 20


def find_sites(
    points: Points, axes: Axes, *, surely: bool = False, searches: float = math.inf
) -> tuple[Points, Ints | None]:
    """The sites, and each point's site; None if every point is its own.

    Different points never share a site. Equal ones may fall into several, which then tie: often
    if few are equal, or if few `searches` will meet them, but hardly ever if `surely`.
    """
    arrays = list(points.arrays())
    if points.size < 2:
        return points, None
    if all(axis.is_whole for axis in axes.numbers) and (grid := _on_grid(arrays, points.size)):
        site_of, sites = grid[0], points.with_arrays(grid[1])
        return (points, None) if sites.size == points.size else (sites, site_of)
    few = min(max(_FEW_EQUALS, _SORT_OVER_TIE * points.size / max(searches, 1)), _MANY_EQUALS)
    if not surely and _have_fewer_equals(arrays, points.size, few):
        return points, None
    site_of, examples = _by_hash(arrays, points.size)
    return (points, None) if len(examples) == points.size else (points.take(examples), site_of)


def _have_fewer_equals(arrays: list[Floats | Ints], size: int, few: float) -> bool:
    """Judged from scattered rows, if those are far fewer than all. Only speed rests on it."""
    count = math.isqrt(int(2 * _EXPECTED_PAIRS * size / few))
    if 4 * count > size:
        return False
    rows = scattered(size, count)
    hashes = np.sort(hashes_of([array[rows] for array in arrays], len(rows)))
    runs = np.diff(np.flatnonzero(hashes[1:] != hashes[:-1]), prepend=-1, append=len(rows) - 1)
    return bool((runs * (runs - 1)).sum() * size < few * len(rows) ** 2)


def _on_grid(arrays: list[Floats | Ints], size: int) -> tuple[Ints, list[Floats | Ints]] | None:
    """Each point's site, and the sites' arrays, if whole-numbered points lie on a small grid."""
    room, bounds = 4 * size + 1024, []
    # Most grids that are too large show it in a few rows.
    for step in (size // 64 + 1, 1):
        bounds = [(part.min(), part.max()) for part in (array[::step] for array in arrays)]
        widths = [int(most - least) + 1 for least, most in bounds]
        if not arrays or math.prod(widths) > room:
            return None
    codes, scratch = np.empty(size, dtype=np.int64), np.empty(min(size, _CACHED))
    for start in range(0, size, _CACHED):
        parts = [array[start : start + _CACHED] for array in arrays]
        piece = np.subtract(parts[0], bounds[0][0], out=scratch[: len(parts[0])])
        for part, (least, _), width in zip(parts[1:], bounds[1:], widths[1:], strict=True):
            piece *= width
            piece += part - least if least else part
        codes[start : start + _CACHED] = piece
    present, site_of = renumber(codes, math.prod(widths))
    columns = []
    for (least, _), width in zip(bounds[::-1], widths[::-1], strict=True):
        present, place = np.divmod(present, width)
        columns.append(place + least)
    return site_of, columns[::-1]


def _by_hash(arrays: list[Floats | Ints], size: int) -> tuple[Ints, Ints]:
    """Sites from one sort of integers that hold a hash above a row number."""
    keys = hashes_of(arrays, size)
    rows_mask = np.uint64((1 << size.bit_length()) - 1)
    keys &= ~rows_mask
    keys |= np.arange(size, dtype=np.uint64)
    keys.sort()
    rows = (keys & rows_mask).view(np.int64)
    keys |= rows_mask
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    first = np.empty(size, dtype=np.int64)
    first[rows] = np.repeat(rows[starts], np.diff(starts, append=size))
    # Sites keep the order of their first rows, so that these reads mostly run forwards.
    own = np.arange(size)
    repeats = np.flatnonzero(first != own)
    for array in arrays:
        unequal = repeats[array[repeats] != array[first[repeats]]]
        first[unequal] = unequal
    examples = np.flatnonzero(first == own)
    own[examples] = np.arange(len(examples))
    return own[first], examples


def hashes_of(arrays: Sequence[Floats | Ints], size: int) -> NDArray[np.uint64]:
    """A hash of each point, whose top bits are the best mixed."""
    hashes, shifted = np.zeros(size, dtype=np.uint64), np.empty(_CACHED, dtype=np.uint64)
    for start in range(0, size, _CACHED):
        piece = hashes[start : start + _CACHED]
        for array in arrays:
            piece ^= (array[start : start + _CACHED] + 0).view(np.uint64)  # -0.0 becomes 0.0
            # A product only carries bits upwards, and whole floats differ in their top bits alone.
            piece ^= np.right_shift(piece, np.uint64(32), out=shifted[: len(piece)])
            piece *= _MIXER
    return hashes
