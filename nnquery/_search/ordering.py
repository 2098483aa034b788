"""An order in which neighbours in space are mostly neighbours in memory. Only speed rests on it."""

import numpy as np

from nnquery._arrays import Floats, Ints
from nnquery._search.batches import in_blocks

_MOST_AXES = 12


def sample_of(points: Floats) -> Floats:
    """About a thousand of the points, evenly spread over the rows."""
    return points[:: max(1, len(points) // 1024) | 1]


def index_bits(size: int) -> int:
    """The bits that hold any number in `range(size)`."""
    return max(size - 1, 0).bit_length()


def spread_bits(bits: int, stride: int) -> Ints:
    """Each number of so many bits, with its bits moved `stride` places apart."""
    numbers = np.arange(1 << bits)
    spread = np.zeros(1 << bits, dtype=np.int64)
    for bit in range(bits):
        spread |= (numbers >> bit & 1) << (bit * stride)
    return spread


def spatial_order(points: Floats, groups: Ints | None, threads: int) -> Ints:
    """The rows by group, and within a group along a Z-order curve."""
    size = len(points)
    if size < 2:
        return np.arange(size)
    row_bits = index_bits(size)
    group_bits = 0 if groups is None else int(groups.max()).bit_length()
    sample = np.sort(sample_of(points), axis=0)
    low, high = sample[len(sample) // 200], sample[-1 - len(sample) // 200]
    axes = [axis for axis in np.argsort(low - high) if high[axis] - low[axis] > 1e-100]
    axes = axes[:_MOST_AXES]
    bits = min(10, row_bits, (63 - row_bits - group_bits) // max(1, len(axes)))
    spread = spread_bits(bits, len(axes)) << row_bits
    tables = [spread << place for place in reversed(range(len(axes)))]
    # Sorting keys that end in the row is several times faster than an argsort.
    keys = np.arange(size)

    def encode(start: int, stop: int) -> None:
        block = keys[start:stop]
        if groups is not None:
            block |= groups[start:stop].astype(np.int64) << (63 - group_bits)
        for axis, table in zip(axes, tables, strict=True):
            cells = np.clip(points[start:stop, axis], low[axis], high[axis])
            cells -= low[axis]
            cells *= len(table) / (high[axis] - low[axis])
            block |= table.take(cells.astype(np.int64), mode="clip")

    in_blocks(encode, size, threads)
    keys.sort()
    keys &= (1 << row_bits) - 1
    return keys
