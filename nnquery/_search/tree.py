"""SciPy's KD-tree: the general kernel, and the reference for the others.

SciPy builds a tree on one thread and cannot be interrupted, so a large set of points is cut into
slabs along one axis, with a tree for each. A query searches its own slab, then any that it reaches.

A stratum is one more coordinate. Within a stratum it differs by exactly zero, which adds no
rounding, and between strata by more than any distance that a search accepts.
"""

import numpy as np
from scipy.spatial import cKDTree

from nnquery._arrays import Floats, Ints
from nnquery._search.batches import for_each, in_batches
from nnquery._search.candidates import (
    Collector,
    Pairs,
    least_candidates,
    nearest_pairs,
    reach_of,
    stratum_sizes,
)
from nnquery._search.interface import ALL, Candidates
from nnquery._search.ordering import sample_of, spatial_order

# Both are far above any distance between coordinates of the sizes that `magnitude` lets through.
_STRATUM_GAP = 1e130
_FURTHEST = 1e120

_SMALLEST_SLAB = 30_000
_LARGEST_SLAB = 1_500_000
# Neighbours asked of SciPy in one call.
_BATCH_ENTRIES = 1 << 15


class TreeIndex:
    """KD-trees over slabs of the points."""

    def __init__(self, points: Floats, strata: Ints | None, threads: int) -> None:
        size, dimensions = points.shape
        self._threads = threads
        self._sizes = stratum_sizes(strata, size)
        # With many coordinates, most queries would cross a cut, and building is the lesser cost.
        slabs = min(threads, size // _SMALLEST_SLAB) if dimensions <= 4 else 1
        slabs = max(slabs, -(-size // _LARGEST_SLAB))
        if strata is None:
            sample = np.sort(sample_of(points), axis=0)
            self._axis = int(np.argmax(sample[-1 - len(sample) // 10] - sample[len(sample) // 10]))
            along = sample[:, self._axis]
        else:
            along = np.sort(strata[:: max(1, size // 1024)])
        # Each cut is a value that occurs, and is above the least, so no slab is empty.
        cuts = np.unique(along[np.arange(1, slabs) * len(along) // slabs])
        self._cuts = cuts[cuts > along[0]]
        self._rows, self._starts = self._arrange(points, strata)
        trees = {}

        def build(slab: int) -> None:
            rows = self._rows[self._starts[slab] : self._starts[slab + 1]]
            trees[slab] = cKDTree(
                _coordinates(points, strata, rows),
                leafsize=24 if dimensions <= 4 else 48,
                balanced_tree=False,
                compact_nodes=strata is not None,
            )

        for_each(build, len(self._cuts) + 1, threads)
        self._trees = [trees[slab] for slab in range(len(trees))]

    def search(
        self, queries: Floats, strata: Ints | None, k: int, slack: Floats, most: int = ALL
    ) -> Candidates:
        """See `Index.search`."""
        found = Collector(len(queries), least_candidates(self._sizes, strata, k))
        k = min(k, int(self._sizes.max()))
        order, starts = self._arrange(queries, strata)

        def work(start: int, stop: int) -> None:
            for slab in range(len(self._trees)):
                rows = order[max(start, starts[slab]) : min(stop, starts[slab + 1])]
                if len(rows):
                    batch = _coordinates(queries, strata, rows)
                    self._search_from(slab, batch, k, slack[rows], most, rows, found)

        longest = max(1, _BATCH_ENTRIES // ((k + 1) * max(1, queries.shape[1] - 3)))
        in_batches(work, len(queries), self._threads, first=32, most=longest)
        return found.finish()

    def _arrange(self, points: Floats, strata: Ints | None) -> tuple[Ints, Ints]:
        """The rows in spatial order, slab by slab, and where each slab starts."""
        if len(self._cuts) == 0:
            return spatial_order(points, strata, self._threads), np.array([0, len(points)])
        along = points[:, self._axis] if strata is None else strata
        slabs = np.zeros(len(points), dtype=np.int64)
        starts = [0]
        for cut in self._cuts:
            beyond = along >= cut
            slabs += beyond
            starts.append(len(points) - int(np.count_nonzero(beyond)))
        order = spatial_order(points, slabs if strata is None else strata, self._threads)
        return order, np.array([*starts, len(points)])

    def _search_from(
        self,
        home: int,
        queries: Floats,
        k: int,
        slack: Floats,
        most: int,
        rows: Ints,
        found: Collector,
    ) -> None:
        """Answer queries that lie in one slab."""
        distances, points = self._nearest(home, queries, k + 1)
        reach = reach_of(distances[:, k - 1], slack)
        settled = distances[:, k] > reach
        crossings = []
        if len(self._sizes) == 1:
            for slab, tree in enumerate(self._trees):
                if slab != home:
                    along = queries[:, self._axis]
                    gap = np.maximum(tree.mins[self._axis] - along, along - tree.maxes[self._axis])
                    crosses = gap <= reach
                    settled &= ~crosses
                    crossings.append((slab, crosses))
        if k == found.width:
            found.table[rows] = points[:, :k]
        else:
            done = np.flatnonzero(settled)
            found.add(rows[done], np.full(len(done), k), points[done, :k].reshape(-1))
        if settled.all():
            return
        # A query's last neighbour may tie, so that more may lie beyond it.
        tied = (distances[:, k] <= reach) & (distances[:, k] < np.inf)
        kept = np.flatnonzero(~settled & ~tied)
        parts = [_pairs_within(kept, points[kept], distances[kept], reach[kept])]
        given_up = np.zeros(len(rows), dtype=np.bool_)

        def widen(slab: int, pending: Ints, width: int) -> None:
            """Ask a slab for ever more neighbours, until each query's last is out of reach."""
            asked, candidates = len(pending), 0
            while len(pending):
                width = min(width, self._trees[slab].n + k, most + 1)
                unfinished = []
                for batch in np.array_split(pending, -(-len(pending) * width // _BATCH_ENTRIES)):
                    lengths, near = self._nearest(slab, queries[batch], width)
                    limit = np.minimum(reach[batch], reach_of(lengths[:, k - 1], slack[batch]))
                    done = (lengths[:, -1] > limit) | (lengths[:, -1] == np.inf)
                    parts.append(_pairs_within(batch[done], near[done], lengths[done], limit[done]))
                    unfinished.append(batch[~done])
                    candidates += len(parts[-1].points)
                    found.check_room(asked, candidates)
                pending = np.concatenate(unfinished)
                if width > most:
                    given_up[pending] = True
                    return
                width *= 4

        widen(home, np.flatnonzero(tied), 3 * k + 5)
        for slab, crosses in crossings:
            widen(slab, np.flatnonzero(crosses & ~given_up), k + 1)
        pairs = nearest_pairs(parts, k, slack)[0].without(given_up)
        counts = np.bincount(pairs.queries, minlength=len(rows))
        found.add(rows[~settled], counts[~settled], pairs.points)

    def _nearest(self, slab: int, queries: Floats, width: int) -> tuple[Floats, Ints]:
        """The nearest points of a slab, in order. An infinite distance marks that there is none."""
        distances, places = self._trees[slab].query(queries, width, distance_upper_bound=_FURTHEST)
        return np.asarray(distances), self._rows[self._starts[slab] :].take(places, mode="clip")


def _pairs_within(queries: Ints, points: Ints, distances: Floats, reach: Floats) -> Pairs:
    near = distances <= np.minimum(reach, _FURTHEST)[:, None]
    return Pairs(np.repeat(queries, near.sum(axis=1)), points[near], distances[near])


def _coordinates(points: Floats, strata: Ints | None, rows: Ints) -> Floats:
    """These rows as SciPy wants them, with the stratum as a last coordinate."""
    dimensions = points.shape[1]
    coordinates = np.empty((len(rows), dimensions + (strata is not None)))
    for axis in range(dimensions):
        coordinates[:, axis] = points[:, axis][rows]
    if strata is not None:
        # Uneven steps keep SciPy's midpoint splits from landing on a stratum.
        codes = strata[rows]
        coordinates[:, -1] = (codes + np.sqrt(codes)) * _STRATUM_GAP
    return coordinates
