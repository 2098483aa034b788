"""A search that compares sites coordinate by coordinate, for the queries that kernels give up on.

A kernel ranks by whole distances. When one coordinate is far from every site, as a placeholder is,
those all look alike. This KD-tree is much slower, but it prunes by the metric's own comparison.
"""

from collections.abc import Iterator

import numpy as np

from nnquery import _progress
from nnquery._arrays import Floats, Ints, expand_runs, offsets_of, sort_with_order
from nnquery._matching.axes import Points
from nnquery._matching.metric import Metric, difference
from nnquery._matching.shares import Pairs, measure_in_pieces, rank, union

_QUERIES_AT_ONCE = 4096
_NODES_AT_ONCE = 1 << 18


class BoxTree:
    """A node is a range of `_order`, known by its middle. Its children lie on either side of that.

    `_low` and `_high` hold, for each axis and node, a site with the least and the greatest value.
    """

    def __init__(self, metric: Metric, sites: Points, strata: Ints) -> None:
        self._metric, self._sites = metric, sites
        by_rank, ranks, below = _ranks(sites)
        self._starts = offsets_of(np.bincount(strata))
        self._order = np.argsort(strata)
        self._low, self._high = np.empty_like(ranks), np.empty_like(ranks)
        start, stop = self._starts[:-1], self._starts[1:]
        while (held := stop > start).any():
            start, stop = start[held], stop[held]
            node, place = expand_runs(start, stop - start)
            own, firsts = ranks[:, self._order[place]], offsets_of(stop - start)[:-1]
            low, high = (f.reduceat(own, firsts, axis=1) for f in (np.minimum, np.maximum))
            middle = (start + stop) // 2
            self._low[:, middle] = np.take_along_axis(by_rank, low, axis=1)
            self._high[:, middle] = np.take_along_axis(by_rank, high, axis=1)
            # By ranks, since an axis of any scale may be the one that decides.
            widths = np.take_along_axis(below, high, axis=1) - np.take_along_axis(
                below, low, axis=1
            )
            along = own[widths.argmax(axis=0)[node], np.arange(len(node))]
            _, order = sort_with_order(node * sites.size + along, len(start) * sites.size)
            self._order[place] = self._order[place[order]]
            start, stop = np.append(start, middle + 1), np.append(middle, stop)
            _progress.pulse()

    def search(self, queries: Points, strata: Ints, k: int) -> Iterator[Pairs]:
        """Each query's k nearest sites and all that tie with them, a few queries at a time."""
        waiting = np.array_split(np.arange(queries.size), -(-queries.size // _QUERIES_AT_ONCE))
        while waiting:
            rows = waiting.pop()
            if (pairs := self._descend(queries.take(rows), strata[rows], k)) is None:
                waiting += np.array_split(rows, min(8, len(rows)))
            else:
                yield Pairs(rows[pairs.query], pairs.site)

    def _descend(self, queries: Points, strata: Ints, k: int) -> Pairs | None:
        """Go down a level at a time. None if too many nodes stay in reach."""
        between, sites = self._metric.between(queries, self._sites), self._sites.size
        query, start, stop = np.arange(queries.size), self._starts[strata], self._starts[strata + 1]
        best = Pairs(query[:0], query[:0])
        while len(query):
            if max(len(query), len(best.query)) > _NODES_AT_ONCE and queries.size > 1:
                return None
            middle = (start + stop) // 2
            asking, low, high = queries.take(query), self._low[:, middle], self._high[:, middle]
            nearest, facing = self._clip(asking, low, high)
            offered = [best, Pairs(query, self._order[middle]), Pairs(query, facing)]
            best = union(offered, sites)
            squared, doubt = measure_in_pieces(between.measure, *best)
            _, beyond, wanted, edge = rank(best, squared, doubt, np.ones(len(doubt)), k, between)
            rivals, best = self._sites.take(best.site[edge][query]), best.where(beyond <= 0)
            excess, tie = self._metric.compare(asking, nearest, rivals)
            excess += self._metric.floor(asking, nearest, self._corner(low), self._corner(high))
            in_reach = (excess <= 2 * tie) | (wanted[query] < k)
            start, stop = np.append(start, middle + 1), np.append(middle, stop)
            kept = np.tile(in_reach, 2) & (start < stop)
            query, start, stop = np.tile(query, 2)[kept], start[kept], stop[kept]
            _progress.pulse()
        return best

    def _clip(self, queries: Points, low: Ints, high: Ints) -> tuple[Points, Ints]:
        """Each query clipped to its box, and a site on the face that it is furthest outside of.

        That site is the best guess when one coordinate outweighs all the others.
        """
        least, most = self._corner(low), self._corner(high)
        numbers: list[Floats] = []
        residues: list[Floats | None] = []
        facing, furthest = low[0], np.zeros(queries.size)
        for axis, factor in enumerate(self._metric.factors):
            under, over = difference(axis, least, queries), difference(axis, queries, most)
            outside, face = (under > 0) | (over > 0), np.where(under > 0, low[axis], high[axis])
            numbers.append(
                np.where(outside, self._sites.numbers[axis][face], queries.numbers[axis])
            )
            ours, theirs = queries.residues[axis], self._sites.residues[axis]
            residues.append(
                None if ours is None or theirs is None else np.where(outside, theirs[face], ours)
            )
            gap = np.maximum(under, over) * factor
            facing, furthest = np.where(gap > furthest, face, facing), np.maximum(gap, furthest)
        levels = list(map(np.clip, queries.levels, least.levels, most.levels))
        return Points(queries.size, numbers, residues, levels, None), facing

    def _corner(self, examples: Ints) -> Points:
        """Points that take each axis from another site."""
        sites, count = self._sites, len(self._sites.numbers)
        return Points(
            examples.shape[1],
            [values[rows] for values, rows in zip(sites.numbers, examples, strict=False)],
            [
                r if r is None else r[rows]
                for r, rows in zip(sites.residues, examples, strict=False)
            ],
            [codes[rows] for codes, rows in zip(sites.levels, examples[count:], strict=True)],
            None,
        )


def _ranks(sites: Points) -> tuple[Ints, Ints, Ints]:
    """For each axis: the site at each rank, each site's rank, and how many lie below each rank."""
    keys: list[list[Floats | Ints]] = [
        [values] if residues is None else [residues, values]
        for values, residues in zip(sites.numbers, sites.residues, strict=True)
    ]
    keys += [[codes] for codes in sites.levels]
    orders, ranks, below = np.empty((3, len(keys), sites.size), dtype=np.int64)
    for axis, key in enumerate(keys):
        order = orders[axis] = np.lexsort(key)
        ranks[axis, order] = np.arange(sites.size)
        is_new = np.append(True, np.any([np.diff(part[order]) != 0 for part in key], axis=0))
        below[axis] = np.maximum.accumulate(np.arange(sites.size) * is_new)
    return orders, ranks, below
