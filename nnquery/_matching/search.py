"""Finds the candidate sites for queries, with no coordinates for covariates of many levels.

Two levels are either equal or a fixed distance apart. So for each set of such covariates, one
search runs among the sites that agree with the query on that set, as if it were a stratum. A site
among the nearest overall is among the nearest in the search for exactly its own agreements.

Sites that differ only in the other such covariates are one coarse site of that search. A large one
is listed site by site only at the end, if it is still in reach.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, examples_of
from nnquery._matching.axes import Points
from nnquery._matching.metric import Metric
from nnquery._matching.shares import Pairs, measure_in_pieces, rank, union
from nnquery._matching.site_index import SiteIndex, check_ties, ignoring
from nnquery._matching.sites import find_sites

_FEW_SITES = 8
# Covers the rounding of a sum of squared distances.
_STRETCH = 1 + 1e-9
_NO_PAIRS = Pairs(np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64))

# Pairs of a query and a coarse site of the index beside them.
_Unlisted = list[tuple[SiteIndex, Pairs]]


class SiteSearch:
    """The sites of one match, indexed as they are needed."""

    def __init__(self, metric: Metric, sites: Points, expected_queries: int, threads: int) -> None:
        self._metric, self._sites = metric, sites
        self._expected_queries, self._threads = expected_queries, threads
        self._indexes: dict[tuple[int, ...], SiteIndex] = {}

    def prepare(self) -> None:
        """Build the index that every query needs."""
        self._index(tuple(self._metric.penalties))

    def candidates(self, queries: Points, k: int) -> Pairs:
        """For each query, at least its k nearest sites and all that tie with them."""
        if not self._sites.size:
            return _NO_PAIRS
        if not self._metric.penalties:
            return self._index(()).search(queries, k)
        return self._listed(*self._in_reach(queries, k, np.inf))

    def sampled_candidates(self, queries: Points, k: int) -> Pairs:
        """As `candidates`, but of very many sites that tie across levels, only a sample."""
        if not (self._sites.size and self._metric.penalties):
            return self.candidates(queries, k)
        pairs, unlisted = self._in_reach(queries, k, np.inf)
        samples = (index.sample_of(coarse, queries, k) for index, coarse in unlisted)
        return union([pairs, *samples], self._sites.size)

    def merged_candidates(
        self, queries: Points, k: int, furthest: float | None, is_rare: Sequence[Bools]
    ) -> tuple[Points, Ints | None, Pairs]:
        """As `candidates`, but queries that differ only in levels that go unused are one.

        If no donor of a recipient's postcode is near, it ties with all those of its age, and so
        does every such recipient of that age. They need only one set of links between them.

        Args:
            furthest: a distance beyond which no site is wanted.
            is_rare: for each level axis, the levels that nothing but the distance depends on.

        Returns:
            The distinct queries, the position of each given one among them, and their pairs.
        """
        metric = self._metric
        if not self._sites.size:
            return queries, None, _NO_PAIRS
        reach = np.inf if furthest is None else furthest**2 * _STRETCH
        pairs, unlisted = self._in_reach(queries, k, reach)
        levels = list(queries.levels)
        for axis in metric.penalties:
            is_used = ~is_rare[axis][levels[axis]]
            agrees = levels[axis][pairs.query] == self._sites.levels[axis][pairs.site]
            is_used[pairs.query[agrees]] = True
            for index, coarse in unlisted:
                is_used[coarse.query] |= axis not in index.ignored
            levels[axis] = np.where(is_used, levels[axis], -1)
        distinct, merged_of = find_sites(replace(queries, levels=levels), metric.axes, surely=True)
        if merged_of is None:
            return queries, None, self._listed(pairs, unlisted)
        examples = examples_of(merged_of, distinct.size)

        def of_examples(part: Pairs) -> Pairs:
            query, site = part.where(examples[merged_of[part.query]] == part.query)
            return Pairs(merged_of[query], site)

        unlisted = [(index, of_examples(coarse)) for index, coarse in unlisted]
        return queries.take(examples), merged_of, self._listed(of_examples(pairs), unlisted)

    def _index(self, agreed: tuple[int, ...], share: float = 1) -> SiteIndex:
        """The index for some agreements, which about this share of the queries will ask."""
        if agreed not in self._indexes:
            sizes = int(share * self._expected_queries), self._threads
            self._indexes[agreed] = SiteIndex(self._metric, self._sites, agreed, *sizes)
        return self._indexes[agreed]

    def _in_reach(self, queries: Points, k: int, furthest: float) -> tuple[Pairs, _Unlisted]:
        """Each query's candidates, within a squared distance."""
        penalties = self._metric.penalties
        subsets = [
            (sum(step for axis, step in penalties.items() if axis not in agreed), agreed)
            for size in range(len(penalties) + 1)
            for agreed in itertools.combinations(penalties, size)
        ]
        reach, pairs, large = np.full(queries.size, furthest), _NO_PAIRS, []
        floors = np.zeros(0)
        for penalty, agreed in sorted(subsets):
            rows = np.flatnonzero(reach >= penalty)
            if not len(rows):
                break
            index = self._index(agreed, len(rows) / queries.size)
            asking = ignoring(index.ignored, queries.take(rows))
            found = index.search(asking, k)
            if index.members is not None:
                sizes = index.sizes(found.site)
                kept, floor, ceiling = self._nearest(asking, index.coarse, found, sizes, k)
                reach[rows] = np.minimum(reach[rows], ceiling + penalty * _STRETCH)
                kept &= floor + penalty <= reach[rows[found.query]]
                waits = kept & (sizes > max(k, _FEW_SITES))
                coarse = Pairs(rows[found.query[waits]], found.site[waits])
                large.append((index, coarse, floor[waits] + penalty))
                found = index.sites_of(found.where(kept & ~waits))
            if len(found.query):
                found = Pairs(rows[found.query], found.site)
                pairs = union([pairs, found], self._sites.size) if len(pairs.query) else found
                ones = np.ones_like(pairs.query)
                kept, floors, ceiling = self._nearest(queries, self._sites, pairs, ones, k)
                pairs, floors, reach = pairs.where(kept), floors[kept], np.minimum(reach, ceiling)
        pairs = pairs.where(floors <= reach[pairs.query])
        return pairs, [(index, c.where(floor <= reach[c.query])) for index, c, floor in large]

    def _nearest(
        self, queries: Points, sites: Points, pairs: Pairs, sizes: Ints, k: int
    ) -> tuple[Bools, Floats, Floats]:
        """The pairs to keep, and in squares, a floor on each and a ceiling on each query's k-th."""
        between, ceiling = self._metric.between(queries, sites), np.full(queries.size, np.inf)
        squared, doubt = measure_in_pieces(between.measure, *pairs)
        if not len(squared):
            return np.zeros(0, dtype=np.bool_), squared, ceiling
        _, beyond, wanted, edge = rank(pairs, squared, doubt, sizes.astype(np.float64), k, between)
        edge = edge[wanted == k]
        ceiling[pairs.query[edge]] = (squared[edge] + doubt[edge]) * _STRETCH
        return beyond <= 0, squared - doubt, ceiling

    def _listed(self, pairs: Pairs, unlisted: _Unlisted) -> Pairs:
        check_ties(sum(int(index.sizes(coarse.site).sum()) for index, coarse in unlisted))
        return union([pairs, *(index.sites_of(c) for index, c in unlisted)], self._sites.size)
