"""Equal points as one site, so that tied rows are never paired off one by one."""

import math

import numpy as np
from numpy.typing import NDArray

from nnquery._arrays import Floats, Ints, renumber
from nnquery._matching.axes import Axes, Points

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_CACHED = 1 << 15


def find_sites(points: Points, axes: Axes) -> tuple[Points, Ints | None]:
    """The sites, and each point's site; None if every point is its own.

    Different points never share a site. Equal ones may, rarely, fall into two, which then tie.
    """
    arrays = list(points.arrays())
    fractional = [
        v for v, axis in zip(points.numbers, axes.numbers, strict=True) if not axis.is_whole
    ]
    if points.size < 2 or (fractional and _all_differ(fractional[0])):
        return points, None
    found = None if fractional else _on_grid(arrays, points.size)
    site_of, count = _by_hash(arrays, points.size) if found is None else found
    if site_of is None or count == points.size:
        return points, None
    example = np.empty(count, dtype=np.int64)
    example[site_of] = np.arange(points.size)
    return points.take(example), site_of


def _all_differ(values: Floats) -> bool:
    """A first look at a few values saves sorting a column that plainly has ties."""
    return all((part[1:] != part[:-1]).all() for part in map(np.sort, (values[:4096], values)))


def _on_grid(arrays: list[Floats | Ints], size: int) -> tuple[Ints, int] | None:
    """Sites by arithmetic, if whole-numbered points lie on a small grid."""
    bounds = [(array.min(), array.max()) for array in arrays]
    widths = [int(most - least) + 1 for least, most in bounds]
    if math.prod(widths) > 4 * size + 1024:
        return None
    codes = np.empty(size, dtype=np.int64)
    for start in range(0, size, _CACHED):
        piece = np.zeros(min(_CACHED, size - start))
        for array, (least, _), width in zip(arrays, bounds, widths, strict=True):
            piece *= width
            piece += array[start : start + _CACHED] - least
        codes[start : start + _CACHED] = piece
    present, site_of = renumber(codes, math.prod(widths))
    return site_of, len(present)


def _by_hash(arrays: list[Floats | Ints], size: int) -> tuple[Ints | None, int]:
    """Sites from one sort of integers that hold a hash above a row number."""
    keys = _hashes(arrays, size)
    row_bits = np.uint64(size.bit_length())
    keys >>= row_bits
    keys <<= row_bits
    keys |= np.arange(size, dtype=np.uint64)
    keys.sort()
    rows_mask = (np.uint64(1) << row_bits) - np.uint64(1)
    suspects = np.flatnonzero((keys[1:] ^ keys[:-1]) <= rows_mask)
    before, after = ((keys[suspects + step] & rows_mask).view(np.int64) for step in (0, 1))
    equal = np.logical_and.reduce([array[before] == array[after] for array in arrays])
    if not equal.any():
        return None, size
    starts_site = np.ones(size, dtype=np.bool_)
    starts_site[suspects[equal] + 1] = False
    site_of = np.empty(size, dtype=np.int64)
    site_of[(keys & rows_mask).view(np.int64)] = np.cumsum(starts_site) - 1
    return site_of, size - int(equal.sum())


def _hashes(arrays: list[Floats | Ints], size: int) -> NDArray[np.uint64]:
    hashes, shifted = np.zeros(size, dtype=np.uint64), np.empty(size, dtype=np.uint64)
    for array in arrays:
        hashes ^= (array + 0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
        # A product only carries bits upwards, and whole floats differ in their top bits alone.
        hashes ^= np.right_shift(hashes, np.uint64(32), out=shifted)
        hashes *= _MIXER
    return hashes
