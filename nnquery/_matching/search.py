"""Finds the candidate sites for queries, with no coordinates for covariates of many levels.

Two levels are either equal or a fixed distance apart. So for each set of such covariates, one
search runs among the sites that agree with the query on that set, as if it were a stratum. A site
among the nearest overall is among the nearest in the search for exactly its own agreements.
"""

import itertools

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import Floats, Ints, Members
from nnquery._distinct import Distinct
from nnquery._matching.axes import Points
from nnquery._matching.metric import Metric
from nnquery._matching.shares import Pairs, kth_distance, measure_in_pieces
from nnquery._search import Index, build_index

_TOO_MANY_TIES = (
    "Very many donors are equally far from each recipient. Move text covariates with many levels "
    "to `exact`, merge their rare levels, or add a covariate that tells the donors apart."
)


class SiteSearch:
    """The sites of one match, indexed as they are needed."""

    def __init__(self, metric: Metric, sites: Points, expected_queries: int, threads: int) -> None:
        self._metric, self._sites = metric, sites
        self._expected_queries, self._threads = expected_queries, threads
        self._indexes: dict[tuple[int, ...], tuple[Distinct | None, Index | Members]] = {}

    def prepare(self) -> None:
        """Build the index that every query needs."""
        self._index(tuple(self._metric.penalties))

    def candidates(self, queries: Points, k: int) -> Pairs:
        """For each query, at least its k nearest sites and all that tie with them."""
        penalties = self._metric.penalties
        everyone = np.arange(queries.size)
        pairs = self._search(tuple(penalties), queries, everyone, k)
        subsets = [
            (sum(penalties.values()) - sum(penalties[axis] for axis in agreed), agreed)
            for size in range(len(penalties))
            for agreed in itertools.combinations(penalties, size)
        ]
        reach = None
        for penalty, agreed in sorted(subsets):
            if reach is None:
                pairs, reach = self._prune(pairs, queries, k)
            open_queries = np.flatnonzero(reach >= penalty)
            if not len(open_queries):
                break
            more = self._search(agreed, queries.take(open_queries), open_queries, k)
            if len(more.query):
                pairs, reach = self._union(pairs, more), None
        return pairs

    def _index(self, agreed: tuple[int, ...]) -> tuple[Distinct | None, Index | Members]:
        if agreed not in self._indexes:
            sites = self._sites
            classes = Distinct(_agreements(sites, agreed), sites.size) if agreed else None
            strata = sites.strata if classes is None else classes.take_codes()
            index: Index | Members
            if self._metric.dimensions:
                index = build_index(
                    self._metric.coordinates(sites),
                    strata,
                    expected_queries=self._expected_queries,
                    threads=self._threads,
                )
            else:
                strata = np.zeros(sites.size, dtype=np.int64) if strata is None else strata
                index = Members(strata, int(strata.max()) + 1)
            self._indexes[agreed] = classes, index
        return self._indexes[agreed]

    def _search(self, agreed: tuple[int, ...], queries: Points, numbers: Ints, k: int) -> Pairs:
        """Search among the sites that agree with each query. `numbers` name the queries."""
        if not self._sites.size:
            return Pairs(numbers[:0], numbers[:0])
        classes, index = self._index(agreed)
        strata = queries.strata
        if classes is not None:
            strata = classes.find(_agreements(queries, agreed), queries.size)
        if strata is not None and strata.min(initial=0) < 0:
            served = np.flatnonzero(strata >= 0)
            queries, numbers, strata = queries.take(served), numbers[served], strata[served]
        if not queries.size:
            return Pairs(numbers, numbers)
        if isinstance(index, Members):
            strata = np.zeros(queries.size, dtype=np.int64) if strata is None else strata
            _check_links(int(index.sizes[strata].sum()))
            position, site = index.of(strata)
            return Pairs(numbers[position], site)
        metric = self._metric
        found = index.search(metric.coordinates(queries), strata, k, metric.slack(queries))
        if len(found.points) == queries.size:
            return Pairs(numbers, found.points)
        return Pairs(np.repeat(numbers, np.diff(found.offsets)), found.points)

    def _prune(self, pairs: Pairs, queries: Points, k: int) -> tuple[Pairs, Floats]:
        """The pairs still in the running, and the squared distance that each query must beat."""
        reach = np.full(queries.size, np.inf)
        if not len(pairs.query):
            return pairs, reach
        squared, doubt = measure_in_pieces(
            lambda query, site: self._metric.measure(queries, query, self._sites, site), *pairs
        )
        run, found, edge = kth_distance(pairs.query, squared, np.ones(len(squared)), k)
        reach[pairs.query] = np.where(found == k, edge * (1 + 1e-9), np.inf)[run]
        kept = squared <= reach[pairs.query] + doubt
        return Pairs(pairs.query[kept], pairs.site[kept]), reach

    def _union(self, *parts: Pairs) -> Pairs:
        _check_links(sum(len(part.query) for part in parts))
        keys = np.sort(
            np.concatenate([part.query * self._sites.size + part.site for part in parts])
        )
        return Pairs(*np.divmod(keys[np.append(True, keys[1:] != keys[:-1])], self._sites.size))


def _agreements(points: Points, agreed: tuple[int, ...]) -> list[pl.Series]:
    arrays = [points.strata, *(points.levels[axis] for axis in agreed)]
    return [pl.Series(array) for array in arrays if array is not None]


def _check_links(links: int) -> None:
    _limits.check_limit(links, _limits.LINKS, "links between sites", _TOO_MANY_TIES)
