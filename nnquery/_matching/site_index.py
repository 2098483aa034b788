"""One search among the sites: those that agree with a query on some covariates of many levels."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import Ints, Members, expand_runs, offsets_of, stratum_codes
from nnquery._distinct import Distinct
from nnquery._matching.axes import Points
from nnquery._matching.boxes import BoxTree
from nnquery._matching.metric import Metric
from nnquery._matching.shares import Pairs, union
from nnquery._matching.sites import find_sites, hashes_of
from nnquery._search import build_index
from nnquery._thresholds import MANY_TIED_SITES, SAMPLED_TIED_SITES

# A kernel that meets more candidates than these, plus so many for each of k, is probably blind to
# what tells them apart.
_CANDIDATES, _CANDIDATES_PER_NEIGHBOUR = 128, 16


class SiteIndex:
    """The sites, with some of the metric's penalised axes as further strata.

    Attributes:
        ignored: the other penalised axes.
        coarse: the distinct sites once those are ignored, with their `members` if any are shared.
    """

    def __init__(
        self, metric: Metric, sites: Points, agreed: tuple[int, ...], queries: int, threads: int
    ) -> None:
        self._metric, self._sites, self._agreed = metric, sites, agreed
        self.ignored = [axis for axis in metric.penalties if axis not in agreed]
        self.coarse, self.members = ignoring(self.ignored, sites), None
        if self.ignored:
            self.coarse, coarse_of = find_sites(self.coarse, metric.axes, surely=True)
            if coarse_of is not None:
                self.members = Members(coarse_of, self.coarse.size)
        self._classes = Distinct(self._keys(self.coarse), self.coarse.size) if agreed else None
        self._strata = self.coarse.strata if self._classes is None else self._classes.take_codes()
        if metric.dimensions:
            self._kernel = build_index(
                metric.coordinates(self.coarse),
                self._strata,
                expected_queries=queries,
                threads=threads,
                has_gaps=metric.has_gaps,
            )

    def search(self, queries: Points, k: int) -> Pairs:
        """For each query, at least its k nearest coarse sites and all that tie with them."""
        metric, strata, rows = self._metric, queries.strata, np.arange(queries.size)
        if self._classes is not None:
            strata = self._classes.find(self._keys(queries), queries.size)
        if strata is not None and strata.min(initial=0) < 0:
            rows = np.flatnonzero(strata >= 0)
            queries, strata = queries.take(rows), strata[rows]
        if not queries.size:
            return Pairs(rows, rows)
        if not metric.dimensions:
            position, site = self._by_stratum.of(stratum_codes(strata, queries.size))
            return Pairs(rows[position], site)
        most = _CANDIDATES + _CANDIDATES_PER_NEIGHBOUR * k
        found = self._kernel.search(
            metric.coordinates(queries), strata, k, metric.slack(queries), most
        )
        counts = np.diff(found.offsets)
        if counts.all():
            is_single = len(found.points) == len(rows)
            return Pairs(rows if is_single else np.repeat(rows, counts), found.points)
        hard, ties = np.flatnonzero(counts == 0), 0
        parts = [Pairs(np.repeat(rows, counts), found.points)]
        for part in self._boxes.search(
            queries.take(hard), stratum_codes(strata, len(rows))[hard], k
        ):
            parts.append(Pairs(rows[hard[part.query]], part.site))
            check_ties(ties := ties + len(part.query) - k * len(np.unique(part.query)))
        return union(parts, self.coarse.size)

    def sizes(self, coarse: Ints) -> Ints:
        """The number of sites in each of some coarse ones."""
        return np.ones_like(coarse) if self.members is None else self.members.sizes[coarse]

    def sites_of(self, pairs: Pairs) -> Pairs:
        """Pairs with coarse sites as pairs with sites."""
        if self.members is None:
            return pairs
        position, site = self.members.of(pairs.site)
        return Pairs(pairs.query[position], site)

    def sample_of(self, pairs: Pairs, queries: Points, least: int) -> Pairs:
        """As `sites_of`, but of a large coarse site only a few, and no fewer than `least`.

        They follow the query in a hashed order of the levels, so they differ from query to query,
        and do not depend on the order of the rows.
        """
        count, sizes = max(least, SAMPLED_TIED_SITES), self.sizes(pairs.site)
        is_large = sizes > max(count, MANY_TIED_SITES)
        check_ties(int(np.where(is_large, count, sizes).sum()))
        whole, large = self.sites_of(pairs.where(~is_large)), pairs.where(is_large)
        if not len(large.query):
            return whole
        keys, sites, starts = self._hashed_order
        first = np.searchsorted(keys, self._hashed(large.site, queries.take(large.query)))
        start, sizes = starts[large.site], sizes[is_large]
        pair, step = expand_runs(first - start, np.full(len(first), count))
        sampled = large.query[pair], sites[start[pair] + step % sizes[pair]]
        return Pairs(*map(np.append, whole, sampled))

    @cached_property
    def _hashed_order(self) -> tuple[Ints, Ints, Ints]:
        """The sites' keys in order, those sites, and where each coarse site starts among them."""
        assert self.members is not None
        coarse, sites = self.members.of(np.arange(self.coarse.size))
        keys = self._hashed(coarse, self._sites.take(sites))
        order = np.argsort(keys)
        return keys[order], sites[order], offsets_of(self.members.sizes)

    def _hashed(self, coarse: Ints, points: Points) -> Ints:
        hashes = hashes_of([points.levels[axis] for axis in self.ignored], points.size)
        return np.asarray(coarse << 32 | (hashes >> np.uint64(32)).astype(np.int64))

    @cached_property
    def _by_stratum(self) -> Members:
        return Members(stratum_codes(self._strata, self.coarse.size), self.coarse.size)

    @cached_property
    def _boxes(self) -> BoxTree:
        return BoxTree(self._metric, self.coarse, stratum_codes(self._strata, self.coarse.size))

    def _keys(self, points: Points) -> list[pl.Series]:
        arrays = [points.strata, *(points.levels[axis] for axis in self._agreed)]
        return [pl.Series(array) for array in arrays if array is not None]


def ignoring(axes: Collection[int], points: Points) -> Points:
    """The points with one level on each of some axes."""
    same = np.broadcast_to(np.int64(0), points.size)
    levels = [same if axis in axes else codes for axis, codes in enumerate(points.levels)]
    return replace(points, levels=levels)


def check_ties(links: int) -> None:
    """Refuse to list too many equally distant sites."""
    _limits.check_limit(
        links,
        _limits.TIED_LINKS,
        "links between recipients and tied donors",
        "Very many donors are equally far from each recipient. Move text covariates with many "
        "levels to `exact`, merge their rare levels, or add a covariate that tells donors apart.",
        bytes_each=64,
    )
