"""A wide tree of boxes, searched with vector instructions.

Points are sorted by stratum and along a Z-order curve, so most splits are found by a binary search
and move nothing. One call serves all the strata, and finds the ties in the same pass.
"""

from itertools import pairwise

import numpy as np

from nnquery._arrays import Floats, Ints, offsets_of, stratum_codes
from nnquery._search.batches import for_each, in_batches, in_blocks
from nnquery._search.candidates import Collector, least_candidates, stratum_sizes
from nnquery._search.compiled import tree_build, tree_search
from nnquery._search.compiled.counting_sort import count_and_place
from nnquery._search.compiled.vectors import FAN, RUN
from nnquery._search.interface import ALL, Candidates
from nnquery._search.ordering import curve_through, row_bits

# Coordinates that one uninterruptible call may split.
_SPLIT_BUDGET = 1 << 24
_BATCH_ENTRIES = 1 << 16
_DIGIT_BITS = 11
_SPILL = 1 << 16
# Queries times 2 to the number of coordinates. Below this, a second thread would start too late.
_BRIEF_SEARCH = 50_000
_LEAF = 2 * RUN


class CompiledTreeIndex:
    """A tree for each stratum, all in the same arrays, which `tree_build` describes."""

    def __init__(self, points: Floats, strata: Ints | None, threads: int) -> None:
        size, dimensions = points.shape
        self._threads = threads
        self._sizes = stratum_sizes(strata, size)
        keys, unsorted = _sorted_keys(points, strata, int(self._sizes.max()), threads)
        mask = (1 << row_bits(size)) - 1
        # The last leaf is read a whole run at a time.
        self._columns = np.empty((dimensions, size + RUN))
        self._columns[:, size:] = 0
        in_blocks(
            lambda *ends: tree_build.gather(points, keys, mask, self._columns, *ends), size, threads
        )
        self._roots, self._children = self._branch_out(keys, (1 << unsorted) - 1)
        keys &= mask
        self._rows = keys
        self._boxes = np.empty((len(self._children), dimensions, 2, FAN))

        def box(start: int, stop: int) -> None:
            tree_build.box_leaves(
                self._columns, self._children[start:stop], self._boxes[start:stop]
            )

        in_batches(box, len(self._children), threads, first=1024, most=1024)
        self._height = tree_build.box_nodes(self._children, self._boxes)

    def _branch_out(self, keys: Ints, mask: int) -> tuple[Ints, Ints]:
        """Each stratum's root branch, and the branches of every node."""
        dimensions = len(self._columns)
        starts, large = offsets_of(self._sizes), self._sizes > _LEAF
        roots = np.column_stack([starts[:-1], starts[1:], np.where(large, large.cumsum() - 1, -1)])
        done, nodes = 0, int(large.sum())
        children = np.zeros((nodes + len(keys) // (2 * _LEAF) + FAN, FAN, 3), dtype=np.int64)
        children[:nodes, 0] = roots[large]
        budget = _SPLIT_BUDGET // dimensions
        while done < nodes:
            if nodes + FAN > len(children):
                children = np.concatenate([children, np.zeros_like(children)])
            done, nodes = tree_build.branch_out(
                self._columns, keys, mask, _LEAF, children, done, nodes, budget
            )
        return roots, children[:nodes]

    def search(
        self, queries: Floats, strata: Ints | None, k: int, slack: Floats, most: int = ALL
    ) -> Candidates:
        """See `Index.search`."""
        found = Collector(len(queries), least_candidates(self._sizes, strata, k))
        if len(queries) == 0:
            return found.finish()
        k = min(k, int(self._sizes.max()))
        order, _ = _sorted_keys(queries, strata, int(self._sizes.max()) // 4, self._threads)
        mask = (1 << row_bits(len(queries))) - 1
        codes = stratum_codes(strata, len(queries))
        tree = self._columns, self._rows, self._roots, self._children, self._boxes, self._height

        def work(start: int, stop: int) -> int:
            rows = order[start:stop] & mask
            counts, done, room = np.empty_like(rows), 0, _SPILL
            while not done:
                spill = np.empty(room, dtype=np.int64)
                done, used = tree_search.search(
                    *tree, queries, codes, slack, rows, k, most, found.table, counts, spill
                )
                room *= 4
            if len(spilt := np.flatnonzero(counts[:done] != found.width)):
                found.add(rows[spilt], counts[spilt], spill[:used].copy())
            return start + done

        batch = max(1, _BATCH_ENTRIES // (queries.shape[1] + 1))
        is_brief = len(queries) << min(queries.shape[1], 20) < _BRIEF_SEARCH
        in_batches(work, len(queries), 1 if is_brief else self._threads, first=64, most=batch)
        return found.finish()


def _sorted_keys(points: Floats, strata: Ints | None, cells: int, threads: int) -> tuple[Ints, int]:
    """The keys of `ordering`, and how many of their last bits are left unsorted.

    The bits that are sorted tell apart the strata, and at least so many cells in each.
    """
    curve, codes = curve_through(points, strata), stratum_codes(strata, len(points))
    keys = np.empty(len(points), dtype=np.int64)

    def encode(start: int, stop: int) -> None:
        tree_build.encode(points[start:stop], codes[start:stop], *curve, keys[start:stop], start)

    in_blocks(encode, len(keys), threads)
    first_cell_bit = curve.group_shift - row_bits(len(curve.codes)) * len(curve.axes)
    lowest = max(first_cell_bit, curve.group_shift - row_bits(cells) - 2)
    highest = curve.group_shift + (0 if strata is None else int(strata.max()).bit_length())
    passes = -(-(highest - lowest) // _DIGIT_BITS)
    spare = np.empty_like(keys)
    for low, high in pairwise(np.linspace(lowest, highest, passes + 1).astype(int)):
        _sort_by_digit(keys, spare, int(low), int(high - low), threads)
        keys, spare = spare, keys
    return keys, lowest


def _sort_by_digit(keys: Ints, moved: Ints, shift: int, bits: int, threads: int) -> None:
    """One stable pass of a radix sort."""

    def count(part: slice, counts: Ints) -> None:
        tree_build.count_digits(keys[part], shift, counts)

    def scatter(task: int) -> None:
        tree_build.scatter_by_digit(keys[parts[task]], shift, places[task], moved)

    parts, places = count_and_place(count, len(keys), 1 << bits, threads)
    for_each(scatter, len(parts), threads)
