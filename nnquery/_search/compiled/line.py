"""A sorted search for one coordinate, in which a table of cells leads straight to a query's place.

Each stratum is cut into buckets of equal width over the bulk of the values, and each bucket into
as many cells as it has points. A cell's number never falls as the value rises, which is all that
exactness needs. A bucket is small enough to be sorted inside the processor's cache.
"""

import numpy as np
from numba import float64, int64
from numpy.typing import NDArray

from nnquery._arrays import Floats, Ints, expand_runs, offsets_of, stratum_codes
from nnquery._limits import check_limit
from nnquery._search.batches import for_each, in_batches
from nnquery._search.candidates import (
    STRETCH,
    UNDERFLOW,
    Collector,
    least_candidates,
    stratum_sizes,
)
from nnquery._search.compiled.compiling import FLOATS, INTS, PLACES, compile_for, given
from nnquery._search.compiled.counting_sort import count_and_place
from nnquery._search.interface import ALL, Candidates
from nnquery._search.ordering import sample_of

Places = NDArray[np.uint32]

_BUCKET_POINTS = 4096
# A cell with more points than this is too slow to sort by insertion.
_LARGEST_INSERTION = 64
# A cell of up to so many points is searched without a branch.
_PEEK = 4
# Queries that take each step together, so that their cache misses overlap.
_BLOCK = 128
_BATCH_ENTRIES = 1 << 16


class CompiledLineIndex:
    """The points in order of stratum, then of value, and where each cell starts among them."""

    def __init__(self, points: Floats, strata: Ints | None, threads: int) -> None:
        size = len(points)
        check_limit(size, 2**32 - 1, "donors in one compiled search", "Use kernel='sorted'.")
        self._threads = threads
        self._sizes = stratum_sizes(strata, size)
        sample = np.sort(sample_of(points)[:, 0])
        low, high = sample[len(sample) // 1000], sample[-1 - len(sample) // 1000]
        margin = (high - low) / 8
        buckets = offsets_of(-(-self._sizes // _BUCKET_POINTS))
        self._grid = buckets, low - margin, 1 / max(10 * margin, 1e-100)
        self._values, self._rows = np.empty(size + _PEEK), np.empty(size, dtype=np.uint32)
        self._values[size:] = np.inf
        self._edges = np.empty(size + 2, dtype=np.uint32)
        self._edges[size:] = size
        source, codes = points[:, 0], stratum_codes(strata, size)

        def count(part: slice, counts: Ints) -> None:
            _count(source[part], codes[part], *self._grid, counts)

        def scatter(task: int) -> None:
            part, targets = parts[task], (places[task], self._values, self._rows)
            _scatter(source[part], codes[part], *self._grid, part.start, *targets)

        parts, places = count_and_place(count, size, int(buckets[-1]), threads)
        self._starts = np.append(places[0], size)
        for_each(scatter, len(parts), threads)
        in_batches(self._sort, int(buckets[-1]), threads, first=8, most=1 << 12)

    def _sort(self, first: int, last: int) -> None:
        line = self._values, self._rows, self._edges, self._starts
        for bucket in _sort_buckets(*line, *self._grid, first, last):
            run = slice(self._starts[bucket], self._starts[bucket + 1])
            order = np.argsort(self._values[run])
            self._values[run], self._rows[run] = self._values[run][order], self._rows[run][order]

    def search(
        self, queries: Floats, strata: Ints | None, k: int, slack: Floats, most: int = ALL
    ) -> Candidates:
        """See `Index.search`."""
        found = Collector(len(queries), least_candidates(self._sizes, strata, k))
        codes = stratum_codes(strata, len(queries))
        line = self._values, self._rows, self._edges, self._starts, *self._grid

        def work(start: int, stop: int) -> None:
            asked = queries[start:stop, 0], codes[start:stop], slack[start:stop], k, most
            more, firsts, counts = _search(*line, *asked, found.table[start:stop])
            if len(more):
                counts[counts > most] = 0
                found.check_room(len(more), int(counts.sum()))
                rows = self._rows.take(expand_runs(firsts, counts)[1])
                found.add(start + more, counts, rows.astype(np.int64))

        in_batches(work, len(queries), self._threads, first=8192, most=max(1, _BATCH_ENTRIES // k))
        return found.finish()


_GRID = INTS, float64, float64
_LINE = FLOATS, PLACES, PLACES, INTS
_QUERIES = given(float64), given(int64), given(float64)


@compile_for(float64, float64, float64, int64)
def _position(value: float, low: float, scale: float, buckets: int) -> float:
    """The number of a value's bucket in its stratum, and as a fraction, how far along it lies."""
    return min(max((value - low) * scale, 0.0), 1 - 1e-12) * buckets


@compile_for(float64, int64)
def _cell(position: float, cells: int) -> int:
    return min(int((position - int(position)) * cells), max(cells - 1, 0))


@compile_for(given(float64), given(int64), *_GRID, INTS)
def _count(
    source: Floats, strata: Ints, buckets: Ints, low: float, scale: float, counts: Ints
) -> None:
    for row in range(len(source)):
        first, last = buckets[np.uint64(strata[row])], buckets[np.uint64(strata[row] + 1)]
        counts[np.uint64(first + int(_position(source[row], low, scale, last - first)))] += 1


@compile_for(given(float64), given(int64), *_GRID, int64, INTS, FLOATS, PLACES)
def _scatter(
    source: Floats,
    strata: Ints,
    buckets: Ints,
    low: float,
    scale: float,
    first_row: int,
    places: Ints,
    values: Floats,
    rows: Places,
) -> None:
    for row in range(len(source)):
        first, last = buckets[np.uint64(strata[row])], buckets[np.uint64(strata[row] + 1)]
        bucket = np.uint64(first + int(_position(source[row], low, scale, last - first)))
        place = places[bucket]
        values[np.uint64(place)], rows[np.uint64(place)] = source[row], first_row + row
        places[bucket] = place + 1


@compile_for(FLOATS, PLACES)
def _sort_by_insertion(values: Floats, rows: Places) -> None:
    for place in range(1, len(values)):
        value, row = values[np.uint64(place)], rows[np.uint64(place)]
        while place > 0 and values[np.uint64(place - 1)] > value:
            values[np.uint64(place)] = values[np.uint64(place - 1)]
            rows[np.uint64(place)] = rows[np.uint64(place - 1)]
            place -= 1
        values[np.uint64(place)], rows[np.uint64(place)] = value, row


@compile_for(*_LINE, *_GRID, int64, int64)
def _sort_buckets(
    values: Floats,
    rows: Places,
    edges: Places,
    starts: Ints,
    buckets: Ints,
    low: float,
    scale: float,
    first: int,
    last: int,
) -> Ints:
    """Set the edges of these buckets' cells. Sort those with no overfull cell; return the rest."""
    largest = 0
    for bucket in range(first, last):
        largest = max(largest, starts[bucket + 1] - starts[bucket])
    cells, old_rows = np.empty(largest, dtype=np.uint32), np.empty(largest, dtype=np.uint32)
    old_values, unsorted = np.empty(largest), np.empty(last - first, dtype=np.int64)
    stratum, count = np.searchsorted(buckets, first, side="right") - 1, 0
    for bucket in range(first, last):
        while buckets[stratum + 1] <= bucket:
            stratum += 1
        start, stop = starts[bucket], starts[bucket + 1]
        own_values, own_rows, own_edges = values[start:stop], rows[start:stop], edges[start:stop]
        size, spread = stop - start, buckets[stratum + 1] - buckets[stratum]
        for item in range(size):
            old_values[item], old_rows[item], own_edges[item] = own_values[item], own_rows[item], 0
            cells[item] = _cell(_position(own_values[item], low, scale, spread), size)
        for item in range(size):
            own_edges[cells[item]] += 1
        end, fullest = start, 0
        for cell in range(size):
            fullest = max(fullest, own_edges[cell])
            end += own_edges[cell]
            own_edges[cell] = end
        # Scattering moves each cell's edge back from its end to its start.
        for item in range(size):
            place = np.uint32(own_edges[cells[item]] - 1)
            own_edges[cells[item]] = place
            values[place], rows[place] = old_values[item], old_rows[item]
        if fullest > _LARGEST_INSERTION:
            unsorted[count] = bucket
            count += 1
        else:
            _sort_by_insertion(own_values, own_rows)
    return unsorted[:count]


@compile_for(*_LINE, *_GRID, *_QUERIES, int64, int64, int64[:, ::1])
def _search(
    values: Floats,
    rows: Places,
    edges: Places,
    starts: Ints,
    buckets: Ints,
    low: float,
    scale: float,
    queries: Floats,
    strata: Ints,
    slack: Floats,
    k: int,
    most: int,
    table: Ints,
) -> tuple[Ints, Ints, Ints]:
    """Fill `table`. Return the queries that it cannot hold, and their runs of the sorted points."""
    more, count = np.empty((3, len(queries)), dtype=np.int64), 0
    places, sizes = np.empty(_BLOCK, dtype=np.int64), np.empty(_BLOCK, dtype=np.int64)
    for block in range(0, len(queries), _BLOCK):
        at, own = queries[block : block + _BLOCK], strata[block : block + _BLOCK]
        for i in range(len(at)):
            first, last = buckets[np.uint64(own[i])], buckets[np.uint64(own[i] + 1)]
            position = _position(at[i], low, scale, last - first)
            start = starts[np.uint64(first + int(position))]
            sizes[i] = starts[np.uint64(first + int(position) + 1)] - start
            places[i] = start + _cell(position, sizes[i])
        for i in range(len(at)):
            start, end = np.int64(edges[np.uint64(places[i])]), edges[np.uint64(places[i] + 1)]
            places[i], sizes[i] = start, min(sizes[i], end - start)
        for i in range(len(at)):
            place, size = places[i], sizes[i]
            while size > _PEEK:
                half = size >> 1
                place += (values[np.uint64(place + half)] < at[i]) * (size - half)
                size = half
            below = 0
            for step in range(_PEEK):
                below += (values[np.uint64(place + step)] < at[i]) & (step < size)
            places[i] = place + below
        for i in range(len(at)):
            start = starts[np.uint64(buckets[np.uint64(own[i])])]
            end = starts[np.uint64(buckets[np.uint64(own[i] + 1)])]
            left, right, distance = places[i], places[i], 0.0
            for _ in range(min(k, end - start)):
                before = at[i] - values[np.uint64(left - 1)] if left > start else np.inf
                after = values[np.uint64(right)] - at[i] if right < end else np.inf
                distance = min(before, after)
                left -= before <= after
                right += before > after
            reach = distance * STRETCH + (slack[np.uint64(block + i)] + UNDERFLOW)
            start, end = max(start, left - most), min(end, right + most)
            while left > start and at[i] - values[np.uint64(left - 1)] <= reach:
                left -= 1
            while right < end and values[np.uint64(right)] - at[i] <= reach:
                right += 1
            places[i] = left
            if right - left > table.shape[1]:
                more[0, count], more[1, count], more[2, count] = block + i, left, right - left
                count += 1
        for rank in range(table.shape[1]):
            for i in range(len(at)):
                table[np.uint64(block + i), rank] = rows[np.uint64(places[i] + rank)]
    return more[0, :count], more[1, :count].copy(), more[2, :count].copy()
