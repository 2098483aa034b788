"""A donor's neighbours outside its own cluster. Those inside would cancel the cluster's effect."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from nnquery._arrays import (
    Bools,
    Floats,
    Ints,
    Members,
    expand_runs,
    offsets_of,
    positions_in,
    renumber,
    stratum_codes,
    sum_by,
)
from nnquery._execution.blocks import Block
from nnquery._inference.neighbours import Neighbourhood
from nnquery._matching.shares import Pairs, divide, union
from nnquery._thresholds import DESIGN_NEIGHBOURS

_PAIRS_AT_ONCE, _CACHED_PAIRS = 400_000, 8_192
# Searches allow for so many near sites of the donor's own cluster.
_SPARE_SITES = (1, 6, 24)


class OutsideNeighbourhood(Neighbourhood):
    """Here a slot is the donors of one cluster at a site that the block uses.

    Args:
        cluster: that of each of the matcher's donors.
    """

    def __init__(self, block: Block, used_pools: Ints, cluster: Ints) -> None:
        self._block, self._pools, self._cluster = block, block.matcher.pools, cluster
        self._count = DESIGN_NEIGHBOURS
        pools, self._width = self._pools, int(cluster.max(initial=0)) + 1
        # A subsite is the donors of one cluster at any site.
        donors = np.arange(len(cluster))
        self._codes, subsite = donors * self._width + cluster, donors
        if pools.site_of is not None:
            codes = pools.site_of * self._width + cluster
            self._codes, subsite = renumber(codes, pools.sites * self._width)
        self._counts = sum_by(subsite, None, len(self._codes))
        is_used = np.zeros(pools.sites, dtype=np.bool_)
        is_used[pools.site_of_pool(used_pools)] = True
        used = np.flatnonzero(is_used[self._codes // self._width])
        self._sites, self._own = np.divmod(self._codes[used], self._width)
        self._slot_of_donor = positions_in(used, subsite)

        slot, site, share = map(np.concatenate, zip(*self._links(), strict=True))
        order = np.argsort(slot, kind="stable")  # It merges a few sorted runs.
        self._slot, self._site, self._share = slot[order], site[order], share[order]
        self._inside, self._each = np.zeros(len(order)), self._share
        if pools.site_of is not None:
            self._inside = self._own_donors(self._slot, self._site)
            self._each = self._share / (pools.sizes[self._site] - self._inside)
        self._lengths = np.bincount(self._slot, minlength=len(used))
        self._starts, self.is_lonely = offsets_of(self._lengths), self._lengths == 0
        self._scale = ~self.is_lonely / np.sqrt(1 + self._squared_shares())

    def slots(self, donors: Ints) -> Ints:
        return self._slot_of_donor[donors]

    def clusters(self, donors: Ints) -> Ints:
        return self._cluster[donors]

    def contrasts(
        self, values: Callable[[Ints, Ints], list[Floats]], classes: Ints, donors: Ints
    ) -> list[Floats]:
        """As for independent rows. But a class must come with all of a site's donors, in order."""
        if self._pools.site_of is None:
            pieces = [slice(n, n + _CACHED_PAIRS) for n in range(0, len(donors) + 1, _CACHED_PAIRS)]
            found = (self._linked(values, classes[each], donors[each]) for each in pieces)
            return list(map(np.concatenate, zip(*found, strict=True)))
        # Where a site has enough donors of other clusters, the pairs at hand are all that it needs.
        is_first, place, each, scale = (cast(Any, array)[donors] for array in self._at_home)
        run, contrasts = np.cumsum(is_first) - 1, []
        subsite, others = np.flatnonzero(is_first)[run] + place, np.flatnonzero(each == 0)
        linked = self._linked(values, classes[others], donors[others])
        for own, elsewhere in zip(values(classes, donors), linked, strict=True):
            around = sum_by(run, own, 0)[run] - sum_by(subsite, own, 0)[subsite]
            contrasts.append((own - each * around) * scale)
            contrasts[-1][others] = elsewhere
        return contrasts

    @cached_property
    def _at_home(self) -> tuple[Bools, Ints, Floats, Floats]:
        """For each donor: whether it is its site's first, and its cluster's place among the site's;
        each neighbour's share if all are at that site, or else 0; and the scale of its contrast.
        """
        site, slot = self._pools.site_of, self._slot_of_donor
        assert site is not None
        donors, first = np.arange(len(site)), np.empty(self._pools.sites, dtype=np.int64)
        first[site[::-1]] = donors[::-1]
        starts = offsets_of(np.bincount(self._sites, minlength=self._pools.sites))
        is_home = (self._lengths[self._slot] == 1) & (self._site == self._sites[self._slot])
        each = sum_by(self._slot, self._each * is_home, len(self._sites))
        return first[site] == donors, slot - starts[site], each[slot], self._scale[slot]

    def _linked(
        self, values: Callable[[Ints, Ints], list[Floats]], classes: Ints, donors: Ints
    ) -> list[Floats]:
        """Contrasts, link by link."""
        pools, slot, width = self._pools, self.slots(donors), self._width
        pair_class, slots, pair = self._distinct(classes, slot, len(self._sites))
        link_pair, link = expand_runs(self._starts[slots], self._lengths[slots])
        near_class, near_site, near = self._distinct(
            pair_class[link_pair], self._site[link], pools.sites
        )
        position, members = pools.donors_at(near_site)
        if has_own := pools.site_of is not None and self._inside.any():
            codes, subsite = renumber(
                position * width + self._cluster[members], len(near_site) * width
            )
            inside = positions_in(codes, np.asarray(near) * width + self._own[slots[link_pair]])
        found = []
        for own, others in zip(
            values(classes, donors), values(near_class[position], members), strict=True
        ):
            totals = (
                others if pools.site_of is None else sum_by(position, others, len(near_site))[near]
            )
            if has_own:
                totals = totals - sum_by(subsite, others, len(codes) + 1)[inside]
            around = sum_by(link_pair, self._each[link] * totals, len(slots))
            found.append((own - around[pair]) * self._scale[slot])
        return found

    def _own_donors(self, slots: Ints, sites: Ints) -> Floats:
        """How many of the donors at each site are of a slot's cluster."""
        if self._pools.site_of is None:
            return np.asarray((self._cluster[sites] == self._own[slots]).astype(np.float64))
        subsites = positions_in(self._codes, sites * self._width + self._own[slots])
        return np.append(self._counts, 0)[subsites]

    def _links(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Slots, sites and shares. A search widens until enough of what it finds is outside."""
        matcher, sizes, slots = self._block.matcher, self._pools.sizes, np.arange(len(self._sites))
        is_full = sizes[self._sites] - self._own_donors(slots, self._sites) >= DESIGN_NEIGHBOURS
        yield slots[is_full], self._sites[is_full], np.ones(np.count_nonzero(is_full))
        waiting = slots[~is_full & self._has_other_clusters()]
        for spare in _SPARE_SITES:
            if not len(waiting):
                return
            k, unfinished = DESIGN_NEIGHBOURS + spare, []
            for piece in np.array_split(waiting, 1 + len(waiting) * k // _PAIRS_AT_ONCE):
                queries = matcher.sites.take(self._sites[piece])
                query, site = matcher.candidates(queries, k)
                outside = sizes[site] - self._own_donors(piece[query], site)
                is_done = np.bincount(query[outside == 0], minlength=len(piece)) <= spare
                is_done |= np.bincount(query, minlength=len(piece)) < k
                kept = np.flatnonzero(is_done[query] & (outside > 0))
                between = matcher.metric.between(queries, matcher.sites)
                pairs = Pairs(query[kept], site[kept])
                shares = divide(pairs, outside[kept], None, DESIGN_NEIGHBOURS, None, between)
                yield piece[shares.query], shares.site, shares.share
                unfinished.append(piece[~is_done])
            waiting = np.concatenate(unfinished)
        if len(waiting):
            yield self._far_links(waiting)

    def _far_links(self, slots: Ints) -> tuple[Ints, Ints, Floats]:
        """For slots amid their own cluster, as where a covariate is the same throughout it.

        Any other cluster's number differs from theirs in some bit. So for each bit, they search
        among the sites that have a donor with the other value of it, as if that were a stratum.
        """
        matcher, pools, queries = (
            self._block.matcher,
            self._pools,
            self._block.matcher.sites.take(self._sites[slots]),
        )
        (site, cluster), own = np.divmod(self._codes, self._width), np.unique(self._own[slots])
        number, own_number = (positions_in(own, each) + 1 for each in (cluster, self._own[slots]))
        strata = stratum_codes(matcher.sites.strata, pools.sites)
        found = Pairs(slots[:0], slots[:0])
        for bit in range(len(own).bit_length()):
            sites, sides = np.divmod(
                renumber(2 * site + (number >> bit & 1), 2 * pools.sites)[0], 2
            )
            halves, half = renumber(2 * strata[sites] + sides, 2 * pools.sites)
            wanted = positions_in(halves, 2 * strata[self._sites[slots]] + (~own_number >> bit & 1))
            among = replace(matcher.sites.take(sites), strata=half)
            query, near = matcher.candidates(
                replace(queries, strata=wanted), DESIGN_NEIGHBOURS, among
            )
            found = union([found, Pairs(query, sites[near])], pools.sites)
            outside = pools.sizes[found.site] - self._own_donors(slots[found.query], found.site)
            between = matcher.metric.between(queries, matcher.sites)
            shares = divide(found, outside, None, DESIGN_NEIGHBOURS, None, between)
            found = Pairs(shares.query, shares.site)
        return slots[shares.query], shares.site, shares.share

    def _has_other_clusters(self) -> Bools:
        """Whether each slot's match stratum has donors in more than one cluster."""
        strata, (site, cluster) = (
            self._block.matcher.sites.strata,
            np.divmod(self._codes, self._width),
        )
        strata = stratum_codes(strata, self._pools.sites)
        example = np.zeros(strata.max() + 1, dtype=np.int64)
        example[strata[site]] = cluster
        differing = np.bincount(
            strata[site][cluster != example[strata[site]]], minlength=len(example)
        )
        return np.asarray(differing[strata[self._sites]] > 0)

    def _squared_shares(self) -> Floats:
        """For each slot, the sum over other clusters of the square of their neighbours' share."""
        slots, longest = len(self._sites), self._lengths.max(initial=0)
        if self._pools.site_of is None and longest <= 2 * DESIGN_NEIGHBOURS:
            # Comparing each link with the next few is quicker than sorting them.
            codes, share = self._slot * self._width + self._cluster[self._site], self._share
            total = sum_by(self._slot, share**2, slots)
            for lag in range(1, longest):
                same = np.flatnonzero(codes[lag:] == codes[:-lag])
                total += 2 * sum_by(self._slot[same], share[same] * share[same + lag], slots)
            return total
        site, cluster = np.divmod(self._codes, self._width)
        # A slot's only site may have very many clusters, so their squares are summed once for all.
        is_only = self._lengths[self._slot] == 1
        only, link = np.flatnonzero(is_only), np.flatnonzero(~is_only)
        squares = sum_by(site, self._counts**2, 0)[self._site[only]] - self._inside[only] ** 2
        total = sum_by(self._slot[only], self._each[only] ** 2 * squares, slots)
        subsite = self._site[link]
        if self._pools.site_of is not None:
            position, subsite = Members(site, self._pools.sites).of(subsite)
            link = link[position]
        slot, cluster = self._slot[link], cluster[subsite]
        shares = self._each[link] * self._counts[subsite] * (cluster != self._own[slot])
        codes, merged = renumber(slot * self._width + cluster, slots * self._width)
        return total + sum_by(codes // self._width, sum_by(merged, shares, 0) ** 2, slots)
