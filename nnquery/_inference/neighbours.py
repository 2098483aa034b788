"""Estimates each donor's noise by comparing it with its nearest other donors."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, expand_runs, offsets_of, renumber, sum_by
from nnquery._correction.regression import sparse_product
from nnquery._execution.blocks import Block
from nnquery._matching.learned.axes import LearnedAxes
from nnquery._thresholds import LEARNED_NEIGHBOURS, LEARNED_NEIGHBOURS_DONORS, NEIGHBOURS

_SLOTS_AT_ONCE = 1 << 16


def _usual_count(block: Block) -> int:
    is_learned = isinstance(block.metric.axes, LearnedAxes)
    if is_learned and block.matcher.stratum_sizes.sum() <= LEARNED_NEIGHBOURS_DONORS:
        return int(np.clip(block.k, NEIGHBOURS, LEARNED_NEIGHBOURS))
    return NEIGHBOURS


class Neighbourhood:
    """The `count` nearest neighbours of each donor at the sites of some pools that are `used`.

    Attributes:
        slot_of_site: each such site's position in the other arrays.
        is_lonely: whether its donor is the only one in its stratum.
    """

    def __init__(self, block: Block, used: Ints, count: int | None = None) -> None:
        count = count or _usual_count(block)
        self._block, self._pools, self._count = block, block.matcher.pools, count
        pools = self._pools
        self._sites, _ = renumber(pools.site_of_pool(used), pools.sites)
        slots = len(self._sites)
        self.slot_of_site = np.full(pools.sites, -1)
        self.slot_of_site[self._sites] = np.arange(slots)
        self._slot, self._site, self._share, _ = block.matcher.neighbours(self._sites, count)
        is_home = self._site == self._sites[self._slot]
        self._each = self._share / (pools.sizes[self._site] - is_home)
        self._each_at_home = sum_by(self._slot, self._each * is_home, slots)
        self._lengths = np.bincount(self._slot, minlength=slots)
        self._starts = offsets_of(self._lengths)
        self.is_lonely = self._lengths == 0
        self._scale = ~self.is_lonely / np.sqrt(
            1 + sum_by(self._slot, self._each * self._share, slots)
        )

    @property
    def cost(self) -> float:
        """The memory of a donor's contrast, over the usual. Ties between sites add neighbours."""
        return max(len(self._site) / max(len(self._sites), 1) / self._count, 1)

    def closed_sites(self) -> Bools:
        """Whether each site is in use, and its donors have only each other for neighbours."""
        closed = np.zeros(self._pools.sites, dtype=np.bool_)
        closed[self._sites] = (self._lengths == 1) & (self._each_at_home > 0)
        return closed

    def contrasts_of(self, values: Floats, donors: Ints) -> Floats:
        """The contrasts of one column of the shard's donors."""
        rows_of = self._block.rows_of
        return self.contrasts(lambda _, each: [values[rows_of(each)]], 0 * donors, donors)[0]

    def slots(self, donors: Ints) -> Ints:
        """The slot of each of some donors."""
        return self.slot_of_site[self._pools.sites_of(donors)]

    def clusters(self, donors: Ints) -> Ints:
        """A code for each of some donors, which is the same only if they were drawn together."""
        return donors

    def contrasts(
        self, values: Callable[[Ints, Ints], list[Floats]], classes: Ints, donors: Ints
    ) -> list[Floats]:
        """Donors' values less their neighbours', scaled so that the squares estimate variances.

        `values` takes classes and donors, and each pair is compared within its class.
        """
        pools = self._pools
        pair_class, pair_site, pair = self._distinct(classes, pools.sites_of(donors), pools.sites)
        slots = self.slot_of_site[pair_site]
        link_pair, link = expand_runs(self._starts[slots], self._lengths[slots])
        near_class, near_site, near = self._distinct(
            pair_class[link_pair], self._site[link], pools.sites
        )
        position, members = pools.donors_at(near_site)
        found, slot = [], slots[pair]
        for own, others in zip(
            values(classes, donors), values(near_class[position], members), strict=True
        ):
            totals = sum_by(position, others, len(near_site))
            around = sum_by(link_pair, self._each[link] * totals[near], len(slots))
            found.append((own * (1 + self._each_at_home[slot]) - around[pair]) * self._scale[slot])
        return found

    @cached_property
    def basis_contrasts(self) -> Floats:
        """The contrast of each column of the basis, at each slot."""
        basis, points = self._block.basis, self._block.matcher.sites
        contrasts = np.empty((len(self._sites), basis.width))
        for start in range(0, len(contrasts), _SLOTS_AT_ONCE):
            slots = slice(start, min(start + _SLOTS_AT_ONCE, len(contrasts)))
            links = slice(self._starts[slots.start], self._starts[slots.stop])
            near, column = renumber(self._site[links], self._pools.sites)
            own, others = (basis.of(points.take(sites)) for sites in (self._sites[slots], near))
            around = sparse_product(
                self._slot[links] - start, column, self._share[links], len(own), others
            )
            contrasts[slots] = (own - around) * self._scale[slots, None]
        return contrasts

    def _distinct(self, classes: Ints, sites: Ints, width: int) -> tuple[Ints, Ints, Ints | slice]:
        """Pairs of a class and a site, each once if sites hold many donors; and where each went."""
        if self._pools.site_of is None:
            return classes, sites, slice(None)
        codes, position = renumber(
            classes * width + sites, (int(classes.max(initial=0)) + 1) * width
        )
        return codes // width, codes % width, position
