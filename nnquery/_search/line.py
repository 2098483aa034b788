"""A sorted search, for one coordinate: a query's candidates are one run of the sorted points."""

from collections.abc import Callable

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, expand_runs, offsets_of
from nnquery._search.batches import in_batches, in_blocks
from nnquery._search.candidates import Collector, least_candidates, reach_of, stratum_sizes
from nnquery._search.interface import ALL, Candidates
from nnquery._search.ordering import row_bits, sort_keys

_BATCH_ENTRIES = 1 << 15


class SortedIndex:
    """The points in order of stratum, then of value."""

    def __init__(self, points: Floats, strata: Ints | None, threads: int) -> None:
        self._threads = threads
        self._sizes = stratum_sizes(strata, len(points))
        self._starts = offsets_of(self._sizes)
        self._rows, self._values = _sort(points[:, 0], strata, threads)

    def search(
        self, queries: Floats, strata: Ints | None, k: int, slack: Floats, most: int = ALL
    ) -> Candidates:
        """See `Index.search`."""
        found = Collector(len(queries), least_candidates(self._sizes, strata, k))
        order = _rough_keys(queries[:, 0], strata, self._threads)
        order &= (1 << row_bits(len(order))) - 1

        def work(start: int, stop: int) -> None:
            rows = order[start:stop]
            codes = None if strata is None else strata.take(rows)
            firsts, counts = self._runs(queries[:, 0][rows], codes, k, slack[rows])
            if found.width == 1:
                found.table[:, 0][rows] = self._rows.take(firsts)
                tied = np.flatnonzero(counts > 1)
                rows, firsts, counts = rows[tied], firsts[tied], counts[tied]
            counts[counts > most] = 0
            found.check_room(len(rows), int(counts.sum()))
            found.add(rows, counts, self._rows.take(expand_runs(firsts, counts)[1]))

        in_batches(work, len(order), self._threads, first=4096, most=max(1, _BATCH_ENTRIES // k))
        return found.finish()

    def _runs(self, at: Floats, strata: Ints | None, k: int, slack: Floats) -> tuple[Ints, Ints]:
        """Where each query's candidates start among the sorted points, and how many they are."""

        def value(places: Ints) -> Floats:
            return self._values.take(places, mode="clip")

        if strata is None:
            start, stop = (np.broadcast_to(end, len(at)) for end in self._starts)
            # The batch is nearly sorted, so it needs only a short stretch of the points.
            low, high = np.searchsorted(self._values, [at.min(), at.max()])
            place = np.searchsorted(self._values[low:high], at) + low
        else:
            start, stop = self._starts.take(strata), self._starts.take(strata + 1)
            place = _bisect(start, stop, lambda i: value(i) < at)
        width = np.minimum(stop - start, k)
        first = _bisect(
            np.maximum(start, place - width),
            np.minimum(place, stop - width),
            lambda i: at - value(i) > value(i + width) - at,
        )
        end = first + width
        reach = reach_of(np.maximum(at - value(first), value(end - 1) - at), slack)

        left = np.flatnonzero((at - value(first - 1) <= reach) & (first > start))
        first[left] = _bisect(start[left], first[left], lambda i: at[left] - value(i) > reach[left])
        right = np.flatnonzero((value(end) - at <= reach) & (end < stop))
        end[right] = _bisect(
            end[right], stop[right], lambda i: value(i) - at[right] <= reach[right]
        )
        return first, end - first


def _bisect(low: Ints, high: Ints, too_low: Callable[[Ints], Bools]) -> Ints:
    """For each range, the first place from `low` that is not too low; `high` if all before are."""
    place = low.copy()
    for bit in reversed(range(int((high - low).max(initial=0)).bit_length())):
        probe = place + ((1 << bit) - 1)
        place += (too_low(probe) & (probe < high)) * (1 << bit)
    return place


def _rough_keys(values: Floats, strata: Ints | None, threads: int) -> Ints:
    """Sorted keys that hold the stratum, the value's leading bits, and the row."""
    keys = np.empty(len(values), dtype=np.int64)
    stratum_bits = 0 if strata is None else int(strata.max(initial=0)).bit_length()
    leading = np.uint64(2**64 - (1 << row_bits(len(values))))

    def encode(start: int, stop: int) -> None:
        bits = (values[start:stop] + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
        # Flipping all the bits of a negative float, and the sign of any other, keeps the order.
        bits ^= (bits >> 63) | np.int64(-(2**63))
        unsigned = bits.view(np.uint64)
        unsigned >>= np.uint64(stratum_bits + 1)
        unsigned &= leading
        if strata is not None:
            bits |= strata[start:stop] << (63 - stratum_bits)
        np.bitwise_or(bits, np.arange(start, stop), out=keys[start:stop])

    in_blocks(encode, len(keys), threads)
    sort_keys(keys, threads)
    return keys


def _sort(values: Floats, strata: Ints | None, threads: int) -> tuple[Ints, Floats]:
    """The rows in exact order of stratum and value, and their values."""
    rows = _rough_keys(values, strata, threads)
    values = np.ascontiguousarray(values)
    ordered = np.empty(len(values))
    bits = row_bits(len(values))
    same_as_last = np.zeros(len(values) + 1, dtype=np.bool_)

    def compare(start: int, stop: int) -> None:
        changed = rows[start + 1 : stop + 1] ^ rows[start:stop]
        np.less(changed, 1 << bits, out=same_as_last[start + 1 : stop + 1])

    def gather(start: int, stop: int) -> None:
        rows[start:stop] &= (1 << bits) - 1
        values.take(rows[start:stop], out=ordered[start:stop], mode="clip")

    in_blocks(compare, len(values) - 1, threads)
    in_blocks(gather, len(values), threads)
    # Values that share their leading bits are still in order of row.
    unsure = np.flatnonzero(same_as_last[:-1] | same_as_last[1:])
    order = np.argsort(ordered[unsure])
    if strata is not None:
        order = order[np.argsort(strata[rows[unsure[order]]], kind="stable")]
    rows[unsure], ordered[unsure] = rows[unsure[order]], ordered[unsure[order]]
    return rows, ordered
