"""The compiled loop that searches the tree, which `tree_build` describes."""

import numpy as np
from numba import float64, int64

from nnquery._arrays import Floats, Ints
from nnquery._search.candidates import STRETCH, UNDERFLOW
from nnquery._search.compiled.compiling import FLOATS, INTS, compile_for, given
from nnquery._search.compiled.tree_build import (
    BOXES,
    BRANCHES,
    CHILDREN,
    COLUMNS,
    NODE,
    START,
    STOP,
)
from nnquery._search.compiled.vectors import (
    FAN,
    RUN,
    lowest_bit,
    mask_within,
    measure_boxes,
    measure_points,
    next_gap,
)

_UNBOUNDED = 1e300
# Coordinates that one uninterruptible call may read, in about a tenth of a second.
_BUDGET = 1 << 28


@compile_for(FLOATS, float64)
def _replace_largest(heap: Floats, value: float) -> None:
    place = 0
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= value:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = value


@compile_for(
    *(COLUMNS, INTS, BRANCHES, CHILDREN, BOXES, int64),
    *(given(float64, 2), given(int64), given(float64), INTS, int64, int64),
    *(int64[:, ::1], INTS, INTS),
)
def search(
    columns: Floats,
    point_rows: Ints,
    roots: Ints,
    children: Ints,
    boxes: Floats,
    height: int,
    all_queries: Floats,
    all_strata: Ints,
    all_slack: Floats,
    rows: Ints,
    k: int,
    most: int,
    table: Ints,
    counts: Ints,
    spill: Ints,
) -> tuple[int, int]:
    """Answer the queries `rows`, in `table` where they fit a row of it, and otherwise in `spill`.

    `counts` gets each query's number of candidates. Stops early when `spill` is full or time is
    up, and returns how many queries were answered and how much of `spill` they use.
    """
    # Fetching the scattered queries in one tight loop lets the cache misses overlap.
    queries = np.empty((len(rows), len(columns)))
    slack = np.empty(len(rows))
    for query in range(len(rows)):
        row = np.uint64(rows[query])
        slack[query], counts[query] = all_slack[row] + UNDERFLOW, all_strata[row]
        for axis in range(len(columns)):
            queries[query, axis] = all_queries[row, axis]

    gaps = np.empty((height, FAN), dtype=np.int64)
    # For each level of the descent: its node, and the gap to its nearest unvisited child.
    path, upcoming = np.empty(height, dtype=np.int64), np.empty(height, dtype=np.int64)
    squares, heap, spilt_squares = np.empty(RUN), np.empty(k), np.empty(len(spill))
    used, runs_left = 0, _BUDGET // (RUN * len(columns))
    for query in range(len(rows)):
        if runs_left < 0:
            return query, used
        root = counts[query]
        start, stop, node = roots[root, START], roots[root, STOP], roots[root, NODE]
        for rank in range(k):
            heap[rank] = np.inf
        bound, end, level = _UNBOUNDED, used, -1
        while True:
            if node >= 0:
                level += 1
                path[np.uint64(level)] = node
                measure_boxes(boxes, node, queries, query, gaps, level)
                upcoming[np.uint64(level)] = next_gap(gaps, level, 0)
                start = stop
            while start < stop:
                least = measure_points(columns, start, stop, queries, query, squares)
                if least <= bound:
                    if end + RUN > len(spill):
                        return query, used
                    if k == 1:
                        bound = min(bound, (np.sqrt(least) * STRETCH + slack[query]) ** 2)
                    near = mask_within(squares, bound)
                    while near:
                        lane = lowest_bit(near)
                        near &= near - 1
                        square = squares[np.uint64(lane)]
                        spill[np.uint64(end)], spilt_squares[np.uint64(end)] = start + lane, square
                        end += 1
                        if k > 1 and square < heap[0]:
                            _replace_largest(heap, square)
                    if k > 1:
                        bound = min(bound, (np.sqrt(heap[0]) * STRETCH + slack[query]) ** 2)
                    if end - used > most:
                        bound, end = -1.0, used
                start += RUN
                runs_left -= 1
            while level >= 0 and upcoming[np.uint64(level)] > np.float64(bound).view(np.int64):
                level -= 1
            if level < 0:
                break
            gap = upcoming[np.uint64(level)]
            upcoming[np.uint64(level)] = next_gap(gaps, level, gap + 1)
            parent, slot = np.uint64(path[np.uint64(level)]), np.uint64(gap & (FAN - 1))
            start, stop = children[parent, slot, START], children[parent, slot, STOP]
            node = children[parent, slot, NODE]

        kept = used
        for entry in range(used, end):
            spill[np.uint64(kept)] = point_rows[np.uint64(spill[np.uint64(entry)])]
            kept += spilt_squares[np.uint64(entry)] <= bound
        counts[query] = kept - used
        if kept - used == table.shape[1]:
            for rank in range(kept - used):
                table[np.uint64(rows[query]), rank] = spill[np.uint64(used + rank)]
        else:
            used = kept
    return len(rows), used
