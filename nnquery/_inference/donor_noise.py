"""The variance that comes from donors' noise, which recipients that share a donor share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnquery import _limits
from nnquery._arrays import Floats, Ints, positions_in, ratio, renumber, sum_by
from nnquery._correction.regression import Correction, paired_dots
from nnquery._inference.crowds import Crowds, crowded_sites
from nnquery._inference.linearised import Linearised
from nnquery._inference.noise import Lender, Noise, Reach

_PAIRS_AT_ONCE = 2_000_000
# Up to this many pairs of a kind and a donor, a correction's reach into other groups is exact.
EXPLICIT_PAIRS = 500_000


class _Pairs(NamedTuple):
    """Kinds and donors, each pair once. With `a` a survey weight and `w` a link's share of it:

    Attributes:
        weight: the sum of `a w`, with `exposure` that of `a a w`, and `repeat` that of `a a w w`.
    """

    kind: Ints
    donor: Ints
    weight: Floats
    exposure: Floats
    repeat: Floats


def donor_noise(linearised: Linearised, lenders: Sequence[Lender], *, with_own_rows: bool) -> Noise:
    """Add up the noise of one output, a bounded number of pairs at a time."""
    noise, reach = Noise.zeros(linearised.grouping.size, len(linearised.influences)), None
    if (crowded := crowded_sites(linearised, lenders)) is not None:
        reach = Crowds(linearised, lenders[0], crowded).add_to(noise, with_own_rows=with_own_rows)
        flows = lenders[0].flows
        lenders = [lenders[0]._replace(flows=flows.where(~crowded[flows.pool % len(crowded)]))]
    work = np.zeros(linearised.own.max(initial=0) + 1)
    for block, flows, _, _ in lenders:
        pools = block.matcher.pools
        work += sum_by(linearised.own[flows.cell], pools.sizes[flows.pool % pools.sites], len(work))
    _limits.check_limit(
        int(work.sum()) * linearised.depth,
        _limits.INTERVAL_PAIRS,
        "pairs of a group and a donor for the intervals",
        "Use fewer groups: round a borrowed key, or add an own key to `exact`.",
    )
    pieces = (np.cumsum(work) // _PAIRS_AT_ONCE).astype(np.int64)[linearised.own]
    for layer in linearised.layers(pieces) if lenders else ():
        parts = [
            _Layer(linearised, layer, lender, reach).add_to(noise, with_own_rows)
            for lender in lenders
        ]
        _add_squares(noise, linearised, layer, parts)
    return noise


def _add_squares(
    noise: Noise, linearised: Linearised, layer: Ints, parts: list[tuple[Ints, Ints, list[Floats]]]
) -> None:
    """Square each donor's totals, which may come from several kinds and blocks."""
    rows = len(noise.donors)
    row, donor = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
    totals = [np.concatenate(amounts) for amounts in zip(*(part[2] for part in parts), strict=True)]
    kinds = np.unique(linearised.kind_of_cell[linearised.table.cells.pattern != 0])
    if len(parts) > 1 or np.bincount(layer[kinds][layer[kinds] >= 0]).max(initial=0) > 1:
        width = linearised.table.values.donors
        codes, merged = renumber(row * width + donor, rows * width)
        row, totals = codes // width, [sum_by(merged, amounts, len(codes)) for amounts in totals]
    squares = totals[0] ** 2
    noise.donors += sum_by(row, squares, rows)
    with np.errstate(over="ignore"):
        noise.fourths += sum_by(row, squares**2, rows)
    for term, loads in enumerate(totals[1:]):
        noise.loads[term] += sum_by(row, loads, rows)
        noise.load_squares[term] += sum_by(row, loads**2, rows)


class _Layer:
    """One block's part in one layer. `reach` is that of the sites that `Crowds` has taken."""

    def __init__(
        self, linearised: Linearised, layer: Ints, lender: Lender, reach: Reach | None
    ) -> None:
        self._linearised, self._layer, self._reach = linearised, layer, reach
        self._block, flows, self._neighbourhood, self._correction = lender
        self._pools = self._block.matcher.pools
        self._flows = flows.within(layer >= 0)
        self._is_explicit = False
        if (correction := self._correction) is not None:
            self._slopes = linearised.slopes(layer, self._block, correction)
            self._coefficients = linearised.by_kind(correction.coefficients)
            pairs = np.count_nonzero(np.bincount(flows.cell)) * len(correction.donors)
            self._is_explicit = reach is None and bool(pairs <= EXPLICIT_PAIRS)

    def add_to(self, noise: Noise, with_own_rows: bool) -> tuple[Ints, Ints, list[Floats]]:
        """Add the plain sums. Give the rows, donors and totals that are still to be squared."""
        linearised, layer, rows = self._linearised, self._layer, len(noise.donors)
        pairs = self._pairs()
        row, donor = layer[pairs.kind], self._block.rows_of(pairs.donor)
        contrast = self._contrast(pairs.kind, pairs.donor)
        noise.recipients += sum_by(row, pairs.exposure * contrast**2, rows)
        noise.repeats += sum_by(row, pairs.repeat * contrast**2, rows)
        if linearised.uncertain and self._neighbourhood.is_lonely.any():
            is_lonely = self._neighbourhood.is_lonely[self._slots(pairs.donor)]
            is_uncertain = np.logical_or.reduce(
                [linearised.selected[t] for t in linearised.uncertain]
            )
            noise.lonely += sum_by(row, pairs.weight * is_lonely * is_uncertain[pairs.kind], rows)
        weight = pairs.weight
        if self._correction is not None:
            weight = weight + self._corrections(self._correction, pairs, contrast, noise)
        terms = range(len(linearised.influences))
        loads = [weight * linearised.counts(term, layer, pairs.kind, donor) for term in terms]
        if with_own_rows:
            self._add_own_rows(noise, pairs, weight * contrast, loads)
        return row, donor, [weight * contrast, *loads]

    def _slots(self, donors: Ints) -> Ints:
        return self._neighbourhood.slot_of_site[self._pools.sites_of(donors)]

    def _pairs(self) -> _Pairs:
        flows, pools = self._flows, self._pools
        sharing, site = np.divmod(flows.pool, pools.sites)
        codes = flows.cell * pools.sites + site
        if self._is_explicit and self._correction is not None:
            reached = np.unique(flows.cell)[:, None] * pools.sites + self._correction.sites
            codes = np.append(codes, reached)
        codes, slot = renumber(codes, self._linearised.kinds * pools.sites)
        position, donor = pools.donors_at(codes % pools.sites)
        totals = np.zeros((3, len(donor)))
        for way in range(pools.sharings):
            part = pools.part_of(donor, way)
            for total, amounts, power in zip(
                totals, (flows.weight, *flows.squares[:2]), (1, 1, 2), strict=True
            ):
                by_site = sum_by(slot[: len(site)], amounts * (sharing == way), len(codes))
                total += by_site[position] * part**power
        return _Pairs(codes[position] // pools.sites, donor, *totals)

    def _contrast(self, kinds: Ints, donors: Ints) -> Floats:
        """Under a correction, it is the regression's residuals that are compared."""
        linearised = self._linearised

        def value(kinds: Ints, donors: Ints) -> Floats:
            return linearised.at(
                self._layer, kinds, self._block.rows_of(donors), linearised.uncertain
            )

        with np.errstate(invalid="ignore"):
            contrast = self._neighbourhood.contrast(value, kinds, donors)
        if self._correction is not None:
            fitted = self._neighbourhood.basis_contrasts[:, : self._correction.width]
            contrast -= paired_dots(fitted, self._slots(donors), self._slopes, kinds)
        return contrast

    def _corrections(
        self, correction: Correction, pairs: _Pairs, contrast: Floats, noise: Noise
    ) -> Floats:
        """The correction of each pair's weight."""
        position = positions_in(correction.donors, pairs.donor)
        slots = correction.slots[position]
        added = correction.weights[position] * paired_dots(
            correction.basis, slots, self._coefficients, pairs.kind
        )
        if not self._is_explicit:
            # Other groups' donors get small weights too. Take their noise to be as this group's.
            kinds, chosen = self._linearised.kinds, np.flatnonzero(self._layer >= 0)
            squares = sum_by(correction.slots, correction.weights**2, len(correction.sites))
            products = (correction.basis.T * squares) @ correction.basis
            everywhere = ((self._coefficients @ products) * self._coefficients).sum(axis=1)
            amounts = pairs.weight, pairs.weight * contrast**2, added**2
            sums = np.array([sum_by(pairs.kind, amount, kinds) for amount in amounts])
            reach = Reach(*(sums if self._reach is None else sums + self._reach))
            elsewhere = np.maximum(everywhere - reach.added, 0)
            level = ratio(reach.noise, reach.weight)
            noise.donors += sum_by(
                self._layer[chosen], (elsewhere * level)[chosen], len(noise.donors)
            )
        return added

    def _add_own_rows(
        self, noise: Noise, pairs: _Pairs, terms: Floats, loads: list[Floats]
    ) -> None:
        """A donor that stands for itself too shares its noise with its recipients."""
        linearised, layer, complete = (
            self._linearised,
            self._layer,
            self._linearised.complete,
        )
        own = positions_in(complete.donors, self._block.rows_of(pairs.donor))
        pair = np.flatnonzero(own >= 0)
        kind = linearised.kind_of_cell[complete.cells[own[pair]]]
        same_row = layer[kind] == layer[pairs.kind[pair]]
        pair, kind = pair[same_row], kind[same_row]
        weight = 1 if complete.weights is None else complete.weights[own[pair]]
        donor, rows = pairs.donor[pair], len(noise.donors)
        noise.own_rows += sum_by(
            layer[kind], 2 * terms[pair] * weight * self._contrast(kind, donor), rows
        )
        for term, load in enumerate(loads):
            counts = linearised.counts(term, layer, kind, self._block.rows_of(donor))
            noise.own_loads[term] += sum_by(layer[kind], load[pair] * weight * counts, rows)
