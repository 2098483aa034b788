"""A sorted search for one coordinate, in which a table of cells leads straight to a query's place.

A stratum has as many cells as points, of equal width over the bulk of the values. A cell's number
never falls as the value rises, which is all that exactness needs.
"""

import numpy as np
from numba import float64, int64

from nnquery._arrays import Floats, Ints, expand_runs, offsets_of
from nnquery._search.batches import in_batches, in_blocks
from nnquery._search.candidates import (
    STRETCH,
    UNDERFLOW,
    Collector,
    least_candidates,
    stratum_codes,
    stratum_sizes,
)
from nnquery._search.compiled.compiling import FLOATS, INTS, compile_for, given
from nnquery._search.interface import Candidates
from nnquery._search.ordering import sample_of

# A cell with more points than this is too slow to sort by insertion.
_CROWDED = 64
_BATCH_ENTRIES = 1 << 15
# Points that one uninterruptible call deals into cells.
_DEALT_AT_ONCE = 1 << 16


class CompiledLineIndex:
    """The points in order of stratum, then of value, and where each cell starts among them."""

    def __init__(self, points: Floats, strata: Ints | None, threads: int) -> None:
        size = len(points)
        self._threads = threads
        self._sizes = stratum_sizes(strata, size)
        sample = np.sort(sample_of(points)[:, 0])
        low, high = sample[len(sample) // 1000], sample[-1 - len(sample) // 1000]
        margin = (high - low) / 8
        self._grid = offsets_of(self._sizes), low - margin, 1 / max(10 * margin, 1e-100)
        codes = stratum_codes(strata, size)
        # Dealing moves each cell's entry on from its start to its end, which is the next's start.
        self._edges = np.zeros(size + 2, dtype=np.int64)
        self._values, self._rows = np.empty(size), np.empty(size, dtype=np.int64)
        blocks = [slice(at, at + _DEALT_AT_ONCE) for at in range(0, size, _DEALT_AT_ONCE)]
        for block in blocks:
            _count(_cells(points[block, 0], codes[block], *self._grid), self._edges[2:])
        np.cumsum(self._edges, out=self._edges)
        for block in blocks:
            cells = _cells(points[block, 0], codes[block], *self._grid)
            _deal(cells, points[block, 0], block.start, self._edges[1:], self._values, self._rows)
        in_blocks(self._sort_cells, size, threads)

    def _sort_cells(self, start: int, stop: int) -> None:
        edges = self._edges[start : stop + 1]
        for cell in _sort_small_cells(edges, self._values, self._rows):
            run = slice(edges[cell], edges[cell + 1])
            order = np.argsort(self._values[run])
            self._values[run], self._rows[run] = self._values[run][order], self._rows[run][order]

    def search(self, queries: Floats, strata: Ints | None, k: int, slack: Floats) -> Candidates:
        """See `Index.search`."""
        found = Collector(len(queries), least_candidates(self._sizes, strata, k))
        codes = stratum_codes(strata, len(queries))

        def work(start: int, stop: int) -> None:
            at, own = queries[start:stop, 0], codes[start:stop]
            cells = _cells(at, own, *self._grid)
            firsts, counts = _runs(
                self._values, self._edges, self._grid[0], cells, at, own, slack[start:stop], k
            )
            self._rows.take(
                firsts[:, None] + np.arange(found.width), out=found.table[start:stop], mode="clip"
            )
            more = np.flatnonzero(counts > found.width)
            if len(more):
                found.check_room(len(more), int(counts[more].sum()))
                places = expand_runs(firsts[more], counts[more])[1]
                found.add(start + more, counts[more], self._rows.take(places))

        most = max(1, _BATCH_ENTRIES // k)
        in_batches(work, len(queries), self._threads, first=4096, most=most)
        return found.finish()


@compile_for(given(float64), given(int64), INTS, float64, float64)
def _cells(values: Floats, strata: Ints, starts: Ints, low: float, scale: float) -> Ints:
    cells = np.empty(len(values), dtype=np.int64)
    for row in range(len(values)):
        stratum = np.uint64(strata[row])
        size = starts[stratum + np.uint64(1)] - starts[stratum]
        cell = min(max((values[row] - low) * scale * size, 0.0), size - 1.0)
        cells[row] = starts[stratum] + np.int64(cell)
    return cells


@compile_for(INTS, INTS)
def _count(cells: Ints, counts: Ints) -> None:
    for row in range(len(cells)):
        counts[np.uint64(cells[row])] += 1


@compile_for(INTS, given(float64), int64, INTS, FLOATS, INTS)
def _deal(
    cells: Ints, source: Floats, first: int, places: Ints, values: Floats, rows: Ints
) -> None:
    # Two short loops let more cache misses overlap than one long one.
    for row in range(len(cells)):
        cell = np.uint64(cells[row])
        cells[row] = places[cell]
        places[cell] += 1
    for row in range(len(cells)):
        values[np.uint64(cells[row])], rows[np.uint64(cells[row])] = source[row], first + row


@compile_for(INTS, FLOATS, INTS)
def _sort_small_cells(edges: Ints, values: Floats, rows: Ints) -> Ints:
    """Sort the cells that are not crowded, and return those that are."""
    crowded = np.empty(len(edges), dtype=np.int64)
    count = 0
    for cell in range(len(edges) - 1):
        start, stop = edges[cell], edges[cell + 1]
        if stop - start > _CROWDED:
            crowded[count] = cell
            count += 1
            continue
        for place in range(start + 1, stop):
            value, row = values[np.uint64(place)], rows[np.uint64(place)]
            while place > start and values[np.uint64(place - 1)] > value:
                values[np.uint64(place)] = values[np.uint64(place - 1)]
                rows[np.uint64(place)] = rows[np.uint64(place - 1)]
                place -= 1
            values[np.uint64(place)], rows[np.uint64(place)] = value, row
    return crowded[:count]


@compile_for(FLOATS, INTS, INTS, INTS, given(float64), given(int64), given(float64), int64)
def _runs(
    values: Floats,
    edges: Ints,
    starts: Ints,
    cells: Ints,
    queries: Floats,
    strata: Ints,
    slack: Floats,
    k: int,
) -> tuple[Ints, Ints]:
    """Where each query's candidates start among the sorted points, and how many they are."""
    firsts, counts = np.empty(len(cells), dtype=np.int64), np.empty(len(cells), dtype=np.int64)
    for block in range(0, len(cells), 256):
        stop = min(block + 256, len(cells))
        # Short loops first, in which the cache misses overlap.
        for query in range(block, stop):
            firsts[query] = edges[np.uint64(cells[query])]
            counts[query] = edges[np.uint64(cells[query] + 1)] - firsts[query]
        for query in range(block, stop):
            below = values[np.uint64(min(firsts[query], len(values) - 1))] < queries[query]
            step = below & (counts[query] > 0)
            firsts[query] += step
            counts[query] -= step
        for query in range(block, stop):
            at, place, size = queries[query], firsts[query], counts[query]
            while size > 0:
                half = size >> 1
                below = values[np.uint64(place + half)] < at
                place += below * (size - half)
                size = half
            start, end = starts[strata[query]], starts[strata[query] + 1]
            left, right, distance = place, place, 0.0
            for _ in range(min(k, end - start)):
                before = at - values[np.uint64(left - 1)] if left > start else np.inf
                after = values[np.uint64(right)] - at if right < end else np.inf
                distance = min(before, after)
                left -= before <= after
                right += before > after
            reach = distance * STRETCH + (slack[query] + UNDERFLOW)
            while left > start and at - values[np.uint64(left - 1)] <= reach:
                left -= 1
            while right < end and values[np.uint64(right)] - at <= reach:
                right += 1
            firsts[query], counts[query] = left, right - left
    return firsts, counts
