"""The compiled loops that build the tree.

`columns[axis]` holds the points in the tree's order. A branch is three numbers: the start and stop
of its points, and its node, or -1 for a leaf. `children[node]` holds up to `FAN` branches, and
`boxes[node, axis]` their least and greatest coordinates. The search prunes by these boxes alone,
so it is exact however the points were split.
"""

import numpy as np
from numba import float64, int64

from nnquery._arrays import Floats, Ints
from nnquery._search.compiled.compiling import FLOATS, INTS, compile_for, given
from nnquery._search.compiled.vectors import FAN

START, STOP, NODE = range(3)
# Its square is finite, even summed over a million axes, and beyond the search's widest bound.
_NOWHERE = 1e151
COLUMNS, BRANCHES = float64[:, ::1], int64[:, ::1]
CHILDREN, BOXES = int64[:, :, ::1], float64[:, :, :, ::1]


@compile_for(given(float64, 2), given(int64), INTS, FLOATS, float64, INTS, int64, INTS, int64)
def encode(
    points: Floats,
    strata: Ints,
    axes: Ints,
    lows: Floats,
    scale: float,
    codes: Ints,
    group_shift: int,
    keys: Ints,
    first_row: int,
) -> None:
    """Set the keys of a block of points, as `ordering` lays them out."""
    for row in range(len(keys)):
        keys[row] = (first_row + row) | strata[row] << group_shift
    last = len(codes) - 1.0
    for place in range(len(axes)):
        column, low = points[:, axes[place]], lows[place]
        for row in range(len(keys)):
            cell = min(max((column[row] - low) * scale, 0.0), last)
            keys[row] |= codes[np.uint32(cell)] << place


@compile_for(INTS, int64, INTS)
def count_digits(keys: Ints, shift: int, counts: Ints) -> None:
    """Count the keys by one digit, whose base, `len(counts)`, is a power of two."""
    for place in range(len(keys)):
        counts[np.uint64(keys[place] >> shift & (len(counts) - 1))] += 1


@compile_for(INTS, int64, INTS, INTS)
def scatter_by_digit(keys: Ints, shift: int, places: Ints, moved: Ints) -> None:
    """Move each key to the next of the places for its digit."""
    for place in range(len(keys)):
        key = keys[place]
        digit = np.uint64(key >> shift & (len(places) - 1))
        target = places[digit]
        moved[np.uint64(target)], places[digit] = key, target + 1


@compile_for(given(float64, 2), INTS, int64, COLUMNS, int64, int64)
def gather(points: Floats, keys: Ints, mask: int, columns: Floats, start: int, stop: int) -> None:
    """Copy a block of points into the order of the keys."""
    block = keys[start:stop]
    for axis in range(len(columns)):
        source, target = points[:, axis], columns[axis, start:stop]
        for place in range(len(block)):
            target[place] = source[np.uint64(block[place] & mask)]


@compile_for(COLUMNS, INTS, int64, int64, int64)
def _split(columns: Floats, keys: Ints, mask: int, start: int, stop: int) -> int:
    """Cut a range of points in two, and return where the second part starts."""
    differing = (keys[start] ^ keys[stop - 1]) & ~mask
    if differing:
        # The keys are sorted, so the cut is where their highest differing bit turns on.
        while differing & (differing - 1):
            differing &= differing - 1
        low, size = start, stop - start
        while size > 1:
            half = size >> 1
            low += 0 if keys[low + half] & differing else half
            size -= half
        return low + 1
    # The points share a cell of the curve: halve their box along its longest side.
    widest, extent, middle = 0, 0.0, 0.0
    for axis in range(len(columns)):
        least = most = columns[axis, start]
        for value in columns[axis, start:stop]:
            least, most = min(least, value), max(most, value)
        if most - least > extent:
            widest, extent, middle = axis, most - least, (least + most) / 2
    cut = start
    for place in range(start, stop):
        if columns[widest, place] < middle:
            keys[cut], keys[place] = keys[place], keys[cut]
            for axis in range(len(columns)):
                columns[axis, cut], columns[axis, place] = columns[axis, place], columns[axis, cut]
            cut += 1
    return cut if start < cut < stop else (start + stop) // 2


@compile_for(COLUMNS, INTS, int64, int64, CHILDREN, int64, int64, int64)
def branch_out(
    columns: Floats,
    keys: Ints,
    mask: int,
    leaf: int,
    children: Ints,
    node: int,
    nodes: int,
    budget: int,
) -> tuple[int, int]:
    """Split nodes from `node` on, until `budget` points are handled or `children` is full.

    A node that waits its turn has all its points in its first branch. Returns the next node to
    split, and the number of nodes.
    """
    while node < nodes and nodes + FAN <= len(children) and budget > 0:
        own = children[node]
        budget -= own[0, STOP] - own[0, START]
        for fresh in range(1, FAN):
            largest = 0
            for child in range(1, fresh):
                if own[child, STOP] - own[child, START] > own[largest, STOP] - own[largest, START]:
                    largest = child
            start, stop = own[largest, START], own[largest, STOP]
            if stop - start <= leaf:
                break
            cut = _split(columns, keys, mask, start, stop)
            own[largest, STOP], own[fresh, START], own[fresh, STOP] = cut, cut, stop
        for child in range(FAN):
            own[child, NODE] = -1
            if own[child, STOP] - own[child, START] > leaf:
                own[child, NODE] = nodes
                children[nodes, 0, START] = own[child, START]
                children[nodes, 0, STOP] = own[child, STOP]
                nodes += 1
        node += 1
    return node, nodes


@compile_for(COLUMNS, CHILDREN, BOXES)
def box_leaves(columns: Floats, children: Ints, boxes: Floats) -> None:
    """Set the boxes of these nodes' leaves. Other branches get an empty box, out of all reach."""
    for node in range(len(children)):
        for child in range(FAN):
            start = children[node, child, START]
            stop = children[node, child, STOP] if children[node, child, NODE] < 0 else start
            for axis in range(len(columns)):
                least, most = _NOWHERE, -_NOWHERE
                for place in range(start, stop):
                    value = columns[axis, np.uint64(place)]
                    least, most = min(least, value), max(most, value)
                boxes[node, axis, 0, child], boxes[node, axis, 1, child] = least, most


@compile_for(CHILDREN, BOXES)
def box_nodes(children: Ints, boxes: Floats) -> int:
    """Set the other boxes from those below them, and return the height of the tree."""
    heights = np.ones(len(children), dtype=np.int64)
    tallest = 1
    for node in range(len(children) - 1, -1, -1):
        for child in range(FAN):
            below = children[node, child, NODE]
            if below < 0:
                continue
            heights[node] = max(heights[node], heights[below] + 1)
            tallest = max(tallest, heights[node])
            for axis in range(boxes.shape[1]):
                least, most = _NOWHERE, -_NOWHERE
                for lane in range(FAN):
                    least = min(least, boxes[below, axis, 0, lane])
                    most = max(most, boxes[below, axis, 1, lane])
                boxes[node, axis, 0, child], boxes[node, axis, 1, child] = least, most
    return tallest
