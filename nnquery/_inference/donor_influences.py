"""Each donor's unsquared influence through its recipients: its weight `L` times `d`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nnquery import _limits
from nnquery._arrays import Bools, Floats, Ints, positions_in, renumber, sum_by, times_or_zero
from nnquery._correction.regression import Correction, paired_dots
from nnquery._execution.blocks import Block
from nnquery._inference.linearised import Linearised
from nnquery._inference.neighbours import Neighbourhood
from nnquery._matching.flows import Flows
from nnquery._thresholds import MOST_LEVERAGE

_PAIRS_AT_ONCE = 2_000_000


class LinkedBlock(NamedTuple):
    """A block from which an output borrows, with its flows from classes."""

    block: Block
    flows: Flows
    neighbourhood: Neighbourhood
    correction: Correction | None

    @property
    def corrected_pairs(self) -> int:
        """The pairs of a class and a donor whose weight the correction changes."""
        classes = int(np.count_nonzero(np.bincount(self.flows.cell)))
        return 0 if self.correction is None else classes * len(self.correction.donors)


def linked_blocks(
    linearised: Linearised, neighbours: Callable[[Block, Ints], Neighbourhood] = Neighbourhood
) -> list[LinkedBlock]:
    """The blocks from which an output borrows."""
    table, found = linearised.table, []
    for block, totals in table.blocks:
        flows = totals.flows.within(linearised.cells)
        if len(flows.cell):
            key = Neighbourhood, block, neighbours is Neighbourhood
            neighbourhood = table.shard.remember(key, partial(neighbours, block, totals.flows.pool))
            by_class = replace(flows, cell=linearised.class_of_cell[flows.cell])
            found.append(LinkedBlock(block, by_class, neighbourhood, table.corrections.get(block)))
    return found


def bounded_layers(
    linearised: Linearised, blocks: Sequence[LinkedBlock], *, everywhere: bool = False
) -> Iterator[Ints]:
    """The layers, in pieces of whole result rows and of a bounded number of pairs.

    Args:
        everywhere: as for `DonorInfluences`.
    """
    own = linearised.own_keys
    work = np.zeros(own.max(initial=0) + 1)
    for block, flows, _, correction in blocks:
        pools = block.matcher.pools
        work += sum_by(own[flows.cell], pools.sizes[pools.site_of_pool(flows.pool)], len(work))
        if everywhere and correction is not None:
            work += sum_by(own[np.unique(flows.cell)], None, len(work)) * len(correction.donors)
    _limits.check_limit(
        int(work.sum()) * linearised.depth,
        _limits.INTERVAL_PAIRS,
        "pairs of a group and a donor for the intervals",
        "Use fewer groups: round a borrowed key, or add an own key to `exact`.",
    )
    at_once = _PAIRS_AT_ONCE / max((each.neighbourhood.cost for each in blocks), default=1)
    return linearised.layers((np.cumsum(work) // at_once).astype(np.int64)[own])


def contrasts(
    linearised: Linearised, linked: LinkedBlock, layer: Ints, classes: Ints, donors: Ints
) -> Floats:
    """`d` of each component, for classes and donors. Under a correction it is of the residuals."""
    block, _, neighbourhood, correction = linked
    found = np.zeros((len(linearised.components), len(classes)))
    if not linearised.uncertain:
        return found

    def z(classes: Ints, donors: Ints) -> list[Floats]:
        rows = block.rows_of(donors)
        return [linearised.at(c.uncertain, layer, classes, rows) for c in linearised.components]

    found[:] = neighbourhood.contrasts(z, classes, donors)
    if correction is not None:
        fitted = neighbourhood.basis_contrasts[:, : correction.width]
        slots = neighbourhood.slots(donors)
        for d, beta in zip(found, linearised.slopes(layer, block, correction), strict=True):
            d -= paired_dots(fitted, slots, beta, classes)
        if block.match.crossed and linearised.plan.options.scale == "learned":
            # So wide a regression passes close to its far donors. Their residuals are as in HC3.
            found /= 1 - np.minimum(correction.leverages[donors], MOST_LEVERAGE)
    return found


class DonorInfluences:
    """One block's pairs of a class and a donor in one layer, each pair once.

    Args:
        everywhere: also pair each class with the donors that only its correction reaches.

    Attributes:
        members: each pair's donor among the matcher's; `donors` has it among the shard's.
        rows: its result row.
        matched: its sum of `a w`.
        K: its sum of `a f w`, in a row for each component; as have `L` and `d`.
    """

    def __init__(
        self, linearised: Linearised, linked: LinkedBlock, layer: Ints, *, everywhere: bool
    ) -> None:
        self.linearised, self.linked, self.layer = linearised, linked, layer
        self.everywhere, self._pools = everywhere, linked.block.matcher.pools
        self._flows = flows = linked.flows.within(layer >= 0)
        sites = self._pools.sites
        self._sharing, site = self._pools.sharing_and_site(flows.pool)
        codes = flows.cell * sites + site
        if everywhere and linked.correction is not None:
            reached = np.flatnonzero(np.bincount(flows.cell))[:, None] * sites
            codes = np.append(codes, reached + linked.correction.sites)
        codes, slot = renumber(codes, linearised.classes * sites)
        self._slot, self._slots = slot[: len(site)], len(codes)
        self._position, self.members = self._pools.donors_at(codes % sites)
        self.classes = codes[self._position] // sites
        self.rows, self.donors = layer[self.classes], linked.block.rows_of(self.members)
        self.matched = self._shared(flows.weight, 1)
        self._factors = [component.factor for component in linearised.components]
        self.K = np.array(
            [
                self.matched if f is None else self._shared(flows.factored[f], 1)
                for f in self._factors
            ]
        )
        self.L = self.K
        if linked.correction is not None:
            self.L = self.K + [self._added(factor) for factor in self._factors]
        self.d = contrasts(linearised, linked, layer, self.classes, self.members)

    @cached_property
    def t(self) -> Floats:
        """The sum of `L d`."""
        return np.asarray(times_or_zero(self.L, self.d).sum(axis=0))

    @cached_property
    def loads(self) -> list[Floats]:
        """For each aggregate, the corrected weight without factors, if it counts the pair."""
        linearised, weight = self.linearised, self.matched
        if self.linked.correction is not None:
            factors = self._factors
            weight = self.L[factors.index(None)] if None in factors else weight + self._added(None)
        borrowed = (
            [t for t in terms if t not in linearised.own_terms] for terms in linearised.aggregates
        )
        return [
            weight * linearised.counts(terms, self.layer, self.classes, self.donors)
            for terms in borrowed
        ]

    @property
    def is_lonely(self) -> Bools:
        """Whether the output needs the donor's noise, and it has no neighbour to show that."""
        neighbourhood = self.linked.neighbourhood
        is_needed = np.logical_or.reduce([each.selected for each in self.linearised.components])
        is_lonely = neighbourhood.is_lonely[neighbourhood.slots(self.members)]
        return np.asarray(is_lonely & is_needed[self.classes] & (self.matched > 0))

    def by_recipient(self, power: int) -> Floats:
        """The sum, over the pair's recipients, of `a² d²` times a power of `w`."""
        total = np.zeros(len(self.rows))
        for first, second in np.ndindex(len(self.d), len(self.d)):
            amounts = self._flows.squared(self._factors[first], self._factors[second], power)
            d, other = self.d[first], self.d[second]
            total += np.where(
                (d == 0) | (other == 0), 0, self._shared(amounts, power) * (d * other)
            )
        return total

    def _shared(self, amounts: Floats, power: int) -> Floats:
        """Amounts of the flows, times a power of each donor's part of its pool."""
        if self._pools.site_of is None:
            return sum_by(self._slot, amounts, self._slots)
        total = np.zeros(len(self.members))
        for way, part in enumerate(self._parts):
            by_site = sum_by(self._slot, np.where(self._sharing == way, amounts, 0), self._slots)
            total += by_site[self._position] * part**power
        return total

    @cached_property
    def _parts(self) -> list[Floats]:
        return [self._pools.part_of(self.members, way) for way in range(self._pools.sharings)]

    def _added(self, factor: int | None) -> Floats:
        """What the correction adds to each pair's weight."""
        correction = self.linked.correction
        assert correction is not None
        position = positions_in(correction.donors, self.members)
        coefficients = self.linearised.by_class(correction.coefficients_under(factor))
        tilts = paired_dots(
            correction.basis, correction.slots[position], coefficients, self.classes
        )
        return correction.weights[position] * tilts


def by_donor(
    pairs: Sequence[DonorInfluences], amounts: Sequence[Sequence[Floats]]
) -> tuple[Ints, Ints, list[Floats]]:
    """Some amounts of each block's pairs, totalled for each result row and donor."""
    linearised, layer = pairs[0].linearised, pairs[0].layer
    rows, donors = (
        np.concatenate([getattr(p, name) for p in pairs]) for name in ("rows", "donors")
    )
    totals = [np.concatenate(each) for each in zip(*amounts, strict=True)]
    used = layer[np.flatnonzero(np.bincount(pairs[0].classes))]
    if len(pairs) == 1 and np.bincount(used).max(initial=0) <= 1:
        return rows, donors, totals
    width = linearised.table.values.donors
    codes, merged = renumber(rows * width + donors, linearised.grouping.size * width)
    return codes // width, codes % width, [sum_by(merged, each, len(codes)) for each in totals]
