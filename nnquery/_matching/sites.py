"""Equal points as one site, so that tied rows are never paired off one by one."""

import math

import numpy as np
from numpy.typing import NDArray

from nnquery._arrays import Floats, Ints, renumber
from nnquery._matching.axes import Axes, Points

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_CACHED = 1 << 14
# Merging costs a sort, which does not pay if the average point equals fewer others than this.
_FEW_EQUALS = 0.1
# A sample of this many times the root of the points expects 20 equal pairs at that rate.
_SAMPLE = 20


def find_sites(points: Points, axes: Axes, *, surely: bool = False) -> tuple[Points, Ints | None]:
    """The sites, and each point's site; None if every point is its own.

    Different points never share a site. Equal ones may fall into several, which then tie: often
    if few are equal, but hardly ever if `surely`.
    """
    arrays = list(points.arrays())
    if points.size < 2 or (not surely and _are_mostly_distinct(arrays, points.size)):
        return points, None
    found = _on_grid(arrays, points.size) if all(a.is_whole for a in axes.numbers) else None
    site_of, examples = _by_hash(arrays, points.size) if found is None else found
    return (points, None) if len(examples) == points.size else (points.take(examples), site_of)


def _are_mostly_distinct(arrays: list[Floats | Ints], size: int) -> bool:
    """Judged from scattered rows, if those are far fewer than all. Only speed rests on it."""
    count = _SAMPLE * math.isqrt(size)
    if 4 * count > size:
        return False
    # Rows at even steps would miss the repeats of a sorted table.
    rows = np.sort(np.random.default_rng(0).integers(size, size=count))
    rows = rows[np.diff(rows, prepend=-1) > 0]
    hashes = np.sort(_hashes([array[rows] for array in arrays], len(rows)))
    pairs = (np.arange(len(rows)) - np.searchsorted(hashes, hashes)).sum()
    return bool(2 * pairs * size < _FEW_EQUALS * len(rows) ** 2)


def _on_grid(arrays: list[Floats | Ints], size: int) -> tuple[Ints, Ints] | None:
    """Sites by arithmetic, if whole-numbered points lie on a small grid."""
    bounds, cells = [], 1
    for array in arrays:
        least = array.min()
        bounds.append((least, int(array.max() - least) + 1))
        if (cells := cells * bounds[-1][1]) > 4 * size + 1024:
            return None
    codes = np.empty(size, dtype=np.int64)
    for start in range(0, size, _CACHED):
        piece = np.zeros(min(_CACHED, size - start))
        for array, (least, width) in zip(arrays, bounds, strict=True):
            piece *= width
            piece += array[start : start + _CACHED] - least
        codes[start : start + _CACHED] = piece
    present, site_of = renumber(codes, cells)
    # The first rows usually hold an example of every site, if there are few.
    examples = np.full(len(present), -1)
    for rows in (min(64 * len(present), size), size):
        if examples.min() < 0:
            examples[site_of[:rows]] = np.arange(rows)
    return site_of, examples


def _by_hash(arrays: list[Floats | Ints], size: int) -> tuple[Ints, Ints]:
    """Sites from one sort of integers that hold a hash above a row number."""
    keys = _hashes(arrays, size)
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


def _hashes(arrays: list[Floats | Ints], size: int) -> NDArray[np.uint64]:
    hashes, shifted = np.zeros(size, dtype=np.uint64), np.empty(_CACHED, dtype=np.uint64)
    for start in range(0, size, _CACHED):
        piece = hashes[start : start + _CACHED]
        for array in arrays:
            piece ^= (array[start : start + _CACHED] + 0).view(np.uint64)  # -0.0 becomes 0.0
            # A product only carries bits upwards, and whole floats differ in their top bits alone.
            piece ^= np.right_shift(piece, np.uint64(32), out=shifted[: len(piece)])
            piece *= _MIXER
    return hashes
