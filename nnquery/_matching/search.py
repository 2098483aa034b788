"""Finds the candidate sites for queries, with no coordinates for covariates of many levels.

Two levels are either equal or a fixed distance apart. So for each set of such covariates, one
search runs among the sites that agree with the query on that set, as if it were a stratum. A site
among the nearest overall is among the nearest in the search for exactly its own agreements.

Sites that differ only in the other such covariates are one *cell* of that search. A large cell is
listed site by site only at the end, if it is still in reach.
"""

import itertools
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import Bools, Floats, Ints, Members
from nnquery._distinct import Distinct
from nnquery._matching.axes import Points
from nnquery._matching.boxes import BoxTree
from nnquery._matching.metric import Metric
from nnquery._matching.shares import Pairs, measure_in_pieces, rank, union
from nnquery._matching.sites import find_sites
from nnquery._search import build_index

# A kernel that meets more candidates than these, plus so many for each of k, is probably blind to
# what tells them apart.
_CANDIDATES, _CANDIDATES_PER_NEIGHBOUR = 128, 16
_SMALL_CELL = 8


class SiteSearch:
    """The sites of one match, indexed as they are needed."""

    def __init__(self, metric: Metric, sites: Points, expected_queries: int, threads: int) -> None:
        self._metric, self._sites = metric, sites
        self._expected_queries, self._threads = expected_queries, threads
        self._indexes: dict[tuple[int, ...], _Index] = {}

    def prepare(self) -> None:
        """Build the index that every query needs."""
        self._index(tuple(self._metric.penalties))

    def candidates(self, queries: Points, k: int) -> Pairs:
        """For each query, at least its k nearest sites and all that tie with them."""
        if not self._sites.size:
            return Pairs(np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64))
        if not self._metric.penalties:
            return self._index(()).search(queries, k)
        return self._listed(*self._in_reach(queries, k))

    def _index(self, agreed: tuple[int, ...], share: float = 1) -> "_Index":
        """The index for some agreements, which about this share of the queries will ask."""
        if agreed not in self._indexes:
            queries = int(share * self._expected_queries)
            self._indexes[agreed] = _Index(
                self._metric, self._sites, agreed, queries, self._threads
            )
        return self._indexes[agreed]

    def _in_reach(self, queries: Points, k: int) -> tuple[Pairs, list["_Cells"]]:
        """Each query's candidates: some as sites, and the rest as large cells."""
        metric, penalties = self._metric, self._metric.penalties
        subsets = [
            (sum(step for axis, step in penalties.items() if axis not in agreed), agreed)
            for size in range(len(penalties) + 1)
            for agreed in itertools.combinations(penalties, size)
        ]
        reach, large = np.full(queries.size, np.inf), []
        pairs = Pairs(np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64))
        for penalty, agreed in sorted(subsets):
            rows = np.flatnonzero(reach >= penalty)
            if not len(rows):
                break
            index = self._index(agreed, len(rows) / queries.size)
            asking = _blind_to(index.ignored, queries.take(rows))
            found = index.search(asking, k)
            if index.members is not None:
                sizes = index.members.sizes[found.site]
                kept, squared, limit = _nearest(metric, asking, index.cells, found, sizes, k)
                reach[rows] = np.minimum(reach[rows], limit + penalty * (1 + 1e-9))
                kept &= squared + penalty <= reach[rows[found.query]]
                is_large = kept & (sizes > max(k, _SMALL_CELL))
                cells = Pairs(rows[found.query[is_large]], found.site[is_large])
                large.append((_Cells(index, cells), squared[is_large] + penalty))
                found = index.sites_of(found.where(kept & ~is_large))
            if len(found.query):
                found = Pairs(rows[found.query], found.site)
                pairs = union([pairs, found], self._sites.size) if len(pairs.query) else found
                ones = np.ones(len(pairs.query))
                kept, _, limit = _nearest(metric, queries, self._sites, pairs, ones, k)
                pairs, reach = pairs.where(kept), np.minimum(reach, limit)
        return pairs, [
            _Cells(index, cells.where(squared <= reach[cells.query]))
            for (index, cells), squared in large
        ]

    def _listed(self, pairs: Pairs, large: list["_Cells"]) -> Pairs:
        large = [part for part in large if len(part.pairs.query)]
        _check_links(len(pairs.query) + sum(index.count(cells) for index, cells in large))
        parts = [index.sites_of(cells) for index, cells in large]
        return union([pairs, *parts], self._sites.size) if parts else pairs


class _Index:
    """The search among the sites that agree with a query on some of the penalised axes.

    Attributes:
        ignored: the other penalised axes.
        cells: the distinct sites once those are ignored, with their `members` if any are shared.
    """

    def __init__(
        self, metric: Metric, sites: Points, agreed: tuple[int, ...], queries: int, threads: int
    ) -> None:
        self._metric, self._agreed = metric, agreed
        self.ignored = [axis for axis in metric.penalties if axis not in agreed]
        self.cells, self.members = _blind_to(self.ignored, sites), None
        if self.ignored:
            self.cells, cell_of = find_sites(self.cells, metric.axes)
            if cell_of is not None:
                self.members = Members(cell_of, self.cells.size)
        self._classes = Distinct(self._keys(self.cells), self.cells.size) if agreed else None
        self._strata = self.cells.strata if self._classes is None else self._classes.take_codes()
        if metric.dimensions:
            coordinates = metric.coordinates(self.cells)
            self._kernel = build_index(
                coordinates, self._strata, expected_queries=queries, threads=threads
            )

    def search(self, queries: Points, k: int) -> Pairs:
        """For each query, at least its k nearest cells and all that tie with them."""
        metric, strata, rows = self._metric, queries.strata, np.arange(queries.size)
        if self._classes is not None:
            strata = self._classes.find(self._keys(queries), queries.size)
        if strata is not None and strata.min(initial=0) < 0:
            rows = np.flatnonzero(strata >= 0)
            queries, strata = queries.take(rows), strata[rows]
        if not queries.size:
            return Pairs(rows, rows)
        if not metric.dimensions:
            position, cell = self._by_stratum.of(_codes(strata, queries.size))
            return Pairs(rows[position], cell)
        most = _CANDIDATES + _CANDIDATES_PER_NEIGHBOUR * k
        found = self._kernel.search(
            metric.coordinates(queries), strata, k, metric.slack(queries), most
        )
        counts = np.diff(found.offsets)
        if counts.all():
            is_single = len(found.points) == len(rows)
            return Pairs(rows if is_single else np.repeat(rows, counts), found.points)
        hard = np.flatnonzero(counts == 0)
        parts = [Pairs(np.repeat(rows, counts), found.points)]
        for part in self._boxes.search(queries.take(hard), _codes(strata, len(rows))[hard], k):
            parts.append(Pairs(rows[hard[part.query]], part.site))
            _check_links(sum(len(part.query) for part in parts))
        return union(parts, self.cells.size)

    def count(self, pairs: Pairs) -> int:
        """How many pairs `sites_of` would give."""
        return len(pairs.site) if self.members is None else self.members.sizes[pairs.site].sum()

    def sites_of(self, pairs: Pairs) -> Pairs:
        """Pairs with cells as pairs with sites."""
        if self.members is None:
            return pairs
        _check_links(self.count(pairs))
        position, site = self.members.of(pairs.site)
        return Pairs(pairs.query[position], site)

    @cached_property
    def _by_stratum(self) -> Members:
        return Members(_codes(self._strata, self.cells.size), self.cells.size)

    @cached_property
    def _boxes(self) -> BoxTree:
        return BoxTree(self._metric, self.cells, _codes(self._strata, self.cells.size))

    def _keys(self, points: Points) -> list[pl.Series]:
        arrays = [points.strata, *(points.levels[axis] for axis in self._agreed)]
        return [pl.Series(array) for array in arrays if array is not None]


class _Cells(NamedTuple):
    """Pairs of a query and a cell of some index."""

    of: _Index
    pairs: Pairs


def _nearest(
    metric: Metric, queries: Points, sites: Points, pairs: Pairs, sizes: Ints | Floats, k: int
) -> tuple[Bools, Floats, Floats]:
    """Which pairs are in the running, a floor on the squared distance of each, and a ceiling on
    that of each query's k-th site."""
    between, ceiling = metric.between(queries, sites), np.full(queries.size, np.inf)
    squared, doubt = measure_in_pieces(between.measure, *pairs)
    if not len(squared):
        return np.zeros(0, dtype=np.bool_), squared, ceiling
    _, beyond, wanted, edge = rank(pairs, squared, doubt, sizes.astype(np.float64), k, between)
    edge = edge[wanted == k]
    ceiling[pairs.query[edge]] = (squared[edge] + doubt[edge]) * (1 + 1e-9)
    return beyond <= 0, squared - doubt, ceiling


def _blind_to(axes: Collection[int], points: Points) -> Points:
    """The points with one level on each of some axes."""
    same = np.broadcast_to(np.int64(0), points.size)
    levels = [same if axis in axes else codes for axis, codes in enumerate(points.levels)]
    return replace(points, levels=levels)


def _codes(strata: Ints | None, size: int) -> Ints:
    return np.zeros(size, dtype=np.int64) if strata is None else strata


def _check_links(links: int) -> None:
    _limits.check_limit(
        links,
        _limits.LINKS,
        "links between sites",
        "Very many donors are equally far from each recipient. Move text covariates with many "
        "levels to `exact`, merge their rare levels, or add a covariate that tells donors apart.",
    )
