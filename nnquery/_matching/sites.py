"""Equal points as one site, so that tied rows are never paired off one by one."""

import math

import numpy as np
from numpy.typing import NDArray

from nnquery._arrays import Floats, Ints, renumber
from nnquery._matching.axes import Points

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def find_sites(points: Points) -> tuple[Points, Ints | None]:
    """The sites, and each point's site; None if every point is its own.

    Different points never share a site. Equal ones may, rarely, fall into two, which then tie.
    """
    arrays = list(points.arrays())
    found = _on_grid(arrays, points.size)
    site_of, count = _by_hash(arrays, points.size) if found is None else found
    if site_of is None or count == points.size:
        return points, None
    example = np.empty(count, dtype=np.int64)
    example[site_of] = np.arange(points.size)
    return points.take(example), site_of


def _on_grid(arrays: list[Floats | Ints], size: int) -> tuple[Ints, int] | None:
    """Sites by arithmetic, if the points are whole numbers on a small grid."""
    if size == 0 or not all(_is_whole(array[:64]) for array in arrays):
        return None
    bounds = [(array.min(), array.max()) for array in arrays]
    widths = [int(most - least) + 1 for least, most in bounds]
    if math.prod(widths) > 4 * size + 1024:
        return None
    codes = np.zeros(size, dtype=np.int64)
    for array, (least, _), width in zip(arrays, bounds, widths, strict=True):
        steps = array.astype(np.int64, copy=False) if abs(least) < 2**62 else None
        if steps is None or not np.array_equal(steps, array):
            return None
        codes *= width
        codes += steps
        codes -= int(least)
    present, site_of = renumber(codes, math.prod(widths))
    return site_of, len(present)


def _is_whole(array: Floats | Ints) -> bool:
    return bool((array == np.rint(array)).all())


def _by_hash(arrays: list[Floats | Ints], size: int) -> tuple[Ints | None, int]:
    """Sites from one sort of integers that hold a hash above a row number."""
    if size < 2:
        return None, size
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
