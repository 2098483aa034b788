"""Links recipients to their nearest donors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import (
    Floats,
    Ints,
    Members,
    examples_of,
    positions_in,
    renumber,
    split_by,
    sum_by,
)
from nnquery._distinct import Distinct
from nnquery._matching.axes import Points
from nnquery._matching.margins import Margins, fewest_of_common_level
from nnquery._matching.metric import Metric
from nnquery._matching.search import SiteSearch
from nnquery._matching.shares import Pairs, Shares, divide, measure_in_pieces
from nnquery._matching.sites import find_sites

_PAIRS_AT_ONCE = 2_000_000


class Pools:
    """The sets of donors that links point to.

    Pool `s` is site `s`, whose donors share in proportion to their survey weights. If those closer
    than the k-th `share_equally` whatever their weights, there is also pool `sites + s`: the same
    donors in equal parts.
    """

    def __init__(
        self, site_of: Ints | None, sites: int, weights: Floats | None, *, share_equally: bool
    ) -> None:
        self.site_of, self.sites, self._weights = site_of, sites, weights
        self.sharings = 2 if weights is not None and site_of is not None and share_equally else 1
        self.count = self.sharings * sites

    @cached_property
    def sizes(self) -> Floats:
        """The number of donors at each site."""
        if self.site_of is None:
            return np.broadcast_to(1.0, self.sites)
        return sum_by(self.site_of, None, self.sites)

    @cached_property
    def examples(self) -> Ints:
        """One donor of each site."""
        if self.site_of is None:
            return np.arange(self.sites)
        return examples_of(self.site_of, self.sites)

    @cached_property
    def masses(self) -> Floats | None:
        """The survey weight of each site."""
        if self._weights is None or self.site_of is None:
            return self._weights
        return sum_by(self.site_of, self._weights, self.sites)

    def sites_of(self, donors: Ints) -> Ints:
        """The site of each of some donors."""
        return donors if self.site_of is None else self.site_of[donors]

    def site_of_pool(self, pools: Ints) -> Ints:
        """The site of each of some pools."""
        return pools % max(self.sites, 1)

    def sharing_and_site(self, pools: Ints) -> tuple[Ints, Ints]:
        """How each of some pools shares a weight, and its site."""
        return np.divmod(pools, max(self.sites, 1))

    def part_of(self, donors: Ints, sharing: Ints | int = 0) -> Floats:
        """Each donor's part of its pool under one sharing: 0 by weight, 1 in equal parts."""
        sites = self.sites_of(donors)
        equal: Floats = 1 / self.sizes[sites]
        if self._weights is None or self.masses is None:
            return equal
        return np.where(sharing, equal, self._weights[donors] / self.masses[sites])

    def donors_at(self, sites: Ints) -> tuple[Ints, Ints]:
        """Pairs of a position in `sites` and a donor at the site there."""
        if self.site_of is None:
            return np.arange(len(sites)), sites
        _limits.check_limit(
            int(self.sizes[sites].sum()),
            _limits.WEIGHTED_ROWS,
            "rows in the weighted table",
            "Many groups share the same tied donors. Use fewer groups, or add the key to `exact`.",
            bytes_each=70,
        )
        return self._members.of(sites)

    def expand(self, pools: Ints) -> tuple[Ints, Ints, Floats]:
        """Triples of a position in `pools`, a donor in the pool there, and the donor's part."""
        sharing, sites = self.sharing_and_site(pools)
        position, donors = self.donors_at(sites)
        return position, donors, self.part_of(donors, sharing[position])

    def pieces(self, pools: Ints) -> list[Ints]:
        """The positions of some pools, in runs whose donors are few enough to `expand` at once."""
        run = np.cumsum(self.sizes[self.site_of_pool(pools)]) // _PAIRS_AT_ONCE
        return split_by(np.arange(len(pools)), run)

    def spread(self, pools: Ints, amounts: Floats) -> Floats:
        """What each donor gets of amounts given to pools."""
        totals = sum_by(pools, amounts, self.count)
        if self.site_of is None:
            return totals
        donors = np.arange(len(self.site_of))
        by_sharing = enumerate(totals.reshape(self.sharings, -1))
        return np.asarray(
            np.add.reduce(
                [t[self.site_of] * self.part_of(donors, sharing) for sharing, t in by_sharing]
            )
        )

    @cached_property
    def _members(self) -> Members:
        assert self.site_of is not None
        return Members(self.site_of, self.sites)


@dataclass(frozen=True)
class Links:
    """Where some recipients' weight goes.

    Attributes:
        queries: the recipients' sites.
        query_of: each recipient's site; None if each is its own.
        query: with `pool` and `share`, one link, sorted by query. An unmatched query has none.
    """

    queries: Points
    query_of: Ints | None
    query: Ints
    pool: Ints
    share: Floats

    def take(self, recipients: Ints) -> "Links":
        """The links of some of the recipients, given in ascending order."""
        query_of = recipients if self.query_of is None else self.query_of[recipients]
        kept, query_of = renumber(query_of, self.queries.size)
        query = positions_in(kept, self.query)
        used = np.flatnonzero(query >= 0)
        links = query[used], self.pool[used], self.share[used]
        return Links(self.queries.take(kept), None if self.query_of is None else query_of, *links)


class Matcher:
    """The donors of one match, ready to be searched by batch after batch of recipients."""

    def __init__(
        self,
        metric: Metric,
        donors: pl.DataFrame,
        strata: Sequence[pl.Series],
        weights: Floats | None,
        *,
        k: int,
        max_distance: float | None,
        expected_queries: int,
        threads: int,
    ) -> None:
        self.metric, self.k, self._max_distance = metric, k, max_distance
        self.strata = Distinct(strata, donors.height) if strata else None
        codes = None if self.strata is None else self.strata.take_codes()
        points = metric.axes.encode(donors, codes, of_donors=True)
        # A sample of tied sites must not depend on how equal donors were split among them.
        self.sites, site_of = find_sites(
            points, metric.axes, surely=bool(metric.penalties), searches=k * expected_queries
        )
        del points
        share_equally = k > 1 and not metric.axes.shares_by_weight
        self.pools = Pools(site_of, self.sites.size, weights, share_equally=share_equally)
        # Recipients fall into sites about as donors do, and each site is searched once.
        expected_queries = expected_queries * self.sites.size // max(donors.height, 1)
        self._search = SiteSearch(metric, self.sites, expected_queries, threads)
        self._threads = threads
        self._neighbours: dict[int, tuple[Ints, Shares]] = {}
        if self.sites.size:
            self._search.prepare()

    @cached_property
    def stratum_sizes(self) -> Floats:
        """The number of donors in each stratum."""
        if self.sites.strata is None:
            return np.array([self.pools.sizes.sum()])
        return sum_by(self.sites.strata, self.pools.sizes, 0)

    @cached_property
    def margins(self) -> Margins:
        """The donors, one covariate at a time."""
        return Margins.of(self.metric.axes, self.sites, self.pools.sizes)

    def encode(self, recipients: pl.DataFrame, strata: Sequence[pl.Series]) -> Points:
        """Recipients as points. A stratum that no donor is in has the code -1."""
        codes = None if self.strata is None else self.strata.find(strata, recipients.height)
        return self.metric.axes.encode(recipients, codes)

    def link(self, recipients: Points) -> Links:
        """Find the donors of each recipient."""
        queries, query_of = recipients, None
        if not self.metric.has_gaps:
            queries, query_of = find_sites(recipients, self.metric.axes)
        if self.metric.penalties and not self.metric.has_gaps:
            # A correction reads the common levels from the queries, so those are never merged.
            is_rare = [n < fewest_of_common_level(n, is_read=True) for n in self.margins.levels]
            queries, merged_of, pairs = self._search.merged_candidates(
                queries, self.k, self._max_distance, is_rare
            )
            if merged_of is not None:
                query_of = merged_of if query_of is None else merged_of[query_of]
        else:
            pairs = self._search.candidates(queries, self.k)
        masses = self.pools.masses
        shares = divide(
            pairs,
            self.pools.sizes[pairs.site],
            None if masses is None else masses[pairs.site],
            self.k,
            self._max_distance,
            self.metric.between(queries, self.sites),
            by_mass=self.metric.axes.shares_by_weight,
        )
        pool = shares.site
        if self.pools.sharings == 2:
            pool = pool + self.pools.sites * ~shares.at_edge
        return Links(queries, query_of, shares.query, pool, shares.share)

    def distances(self, links: Links) -> Floats:
        """The length of each link."""
        squared, _ = measure_in_pieces(
            lambda query, site: self.metric.measure(links.queries, query, self.sites, site),
            links.query,
            self.pools.site_of_pool(links.pool),
        )
        return np.sqrt(squared)

    def candidates(self, queries: Points, k: int, among: Points | None = None) -> Pairs:
        """At least each donor's k nearest sites, or nearest `among` some other points.

        They serve to judge its noise, for which a sample of very many tied ones will do.
        """
        search = self._search
        if among is not None:
            search = SiteSearch(self.metric, among, queries.size, self._threads)
        return search.sampled_candidates(queries, k)

    def neighbours(self, sites: Ints, count: int) -> Shares:
        """For a donor at each of `sites`, which ascend, its nearest other donors, ties shared."""
        # A kept match is asked again for the same sites, or for some of them.
        known, found = self._neighbours.get(count, (sites[:0], None))
        if found is None or (positions_in(known, sites) < 0).any():
            found = self._search_neighbours(sites, count)
            self._neighbours[count] = sites, found
        elif len(sites) < len(known):
            query = positions_in(sites, known)[found.query]
            found = Shares(*(array[query >= 0] for array in found._replace(query=query)))  # type: ignore[arg-type]
        return found

    def _search_neighbours(self, sites: Ints, count: int) -> Shares:
        is_full = self.pools.sizes[sites] > count
        # Such a site's donors are each other's neighbours, and nothing need be searched.
        lonely, full = np.flatnonzero(~is_full), np.flatnonzero(is_full)
        queries = self.sites.take(sites[lonely])
        query, site = self.candidates(queries, count + 1)
        others = self.pools.sizes[site] - (site == sites[lonely[query]])
        kept = others > 0
        found = divide(
            Pairs(query[kept], site[kept]),
            others[kept],
            None,
            count,
            None,
            self.metric.between(queries, self.sites),
        )
        own = (full, sites[full], np.ones(len(full)), np.ones(len(full), dtype=np.bool_))
        merged: Iterable[Any] = map(
            np.concatenate, zip(found._replace(query=lonely[found.query]), own, strict=True)
        )
        shares = Shares(*merged)
        if not len(full) or not len(lonely):
            return shares
        order = np.argsort(shares.query, kind="stable")
        return Shares(*(array[order] for array in shares))  # type: ignore[arg-type]
