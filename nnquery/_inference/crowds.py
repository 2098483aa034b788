"""The noise of sites with many tied donors, with no pair of a group and a donor written out.

There, a donor's contrast is its value less the site's mean. A linearised moment is a combination
of a few *features* of the donor, so a sum of its squares needs only the site's sums of products of
features, which all groups share.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._aggregates.moments import monomial
from nnquery._arrays import Bools, Floats, Ints, positions_in, ratio, renumber, sum_by
from nnquery._correction.regression import paired_dots
from nnquery._execution.blocks import Block
from nnquery._inference.influence import Polynomial
from nnquery._inference.linearised import Linearised
from nnquery._inference.noise import Lender, Noise, Reach

# With fewer pairs of a kind and a donor for each donor, or at smaller sites, little is saved.
LEAST_PAIRS_PER_DONOR, LEAST_DONORS = 4, 4


def _has_features(linearised: Linearised) -> bool:
    is_moment = all(isinstance(influence, Polynomial) for influence in linearised.influences)
    return is_moment and not linearised.is_split


def _features(
    linearised: Linearised,
    term: int,
    layer: Ints,
    donors: Ints,
    home: Ints,
    places: Sequence[tuple[Ints, Ints]],
) -> Iterator[tuple[Floats, list[Floats]]]:
    """An influence's features of some donors, each with its factors for pairs of kinds and sites.

    `home` is each donor's site. Powers are taken about its mean: raw ones cancel far from zero.
    """
    influence = linearised.influences[term]
    assert isinstance(influence, Polynomial)
    for variant in range(linearised.table.values.variants):
        reads = linearised.selected[term] & (linearised.variant == variant)
        counts, values = linearised.read(term, variant, donors)
        values = [np.where(counts, v, 0) for v in values]
        counted = sum_by(home, counts.astype(np.float64), 0)
        origins = [ratio(sum_by(home, v, 0), counted) for v in values]
        values = [v - origin[home] for v, origin in zip(values, origins, strict=True)]
        by_place = [
            (reads[kinds], influence.about(layer[kinds], [origin[sites] for origin in origins]))
            for kinds, sites in places
        ]
        for power in influence.coefficients:
            factors = [np.where(is_read, by_power[power], 0) for is_read, by_power in by_place]
            yield counts * monomial(values, power), factors


def pool_means(
    linearised: Linearised, block: Block, layer: Ints, kinds: Ints, chosen: Ints
) -> Floats:
    """The mean linearised value over the donors of some pools, each for one kind."""
    pools = block.matcher.pools
    way, sites = np.divmod(chosen, max(pools.sites, 1))
    home = pools.site_of
    if home is None or not (
        _has_features(linearised) and pools.sizes[sites].sum() > LEAST_PAIRS_PER_DONOR * len(home)
    ):
        position, donors, part = pools.expand(chosen)
        values = linearised.at(layer, kinds[position], block.rows_of(donors))
        return sum_by(position, part * values, len(chosen))
    donors, means = np.arange(len(home)), np.zeros(len(chosen))
    parts = [pools.part_of(donors, each) for each in range(pools.sharings)]
    with np.errstate(all="ignore"):
        for term in range(len(linearised.influences)):
            for feature, (factors,) in _features(
                linearised, term, layer, block.rows_of(donors), home, [(kinds, sites)]
            ):
                by_pool = np.array([sum_by(home, part * feature, pools.sites) for part in parts])
                means += _times(factors, by_pool[way, sites])
    return means


def crowded_sites(linearised: Linearised, lenders: Sequence[Lender]) -> Bools | None:
    """The sites that `Crowds` should take, if it suits the output and saves work."""
    if len(lenders) != 1 or not _has_features(linearised):
        return None
    block, flows, neighbourhood, _ = lenders[0]
    pools = block.matcher.pools
    if pools.site_of is None:
        return None
    crowded = neighbourhood.closed_sites() & (pools.sizes >= LEAST_DONORS)
    pairs = (pools.sizes * crowded)[flows.pool % pools.sites].sum()
    return crowded if pairs > LEAST_PAIRS_PER_DONOR * len(pools.site_of) else None


class _Combination(NamedTuple):
    """A value of a kind and a donor: the sum of the donor's features times the kind's factors.

    Attributes:
        factors: for each feature, one for each pair of a kind and a site; `own_factors` has one
            for each donor that stands for itself.
    """

    features: list[Floats]
    factors: list[Floats]
    own_factors: list[Floats]


class Crowds:
    """Some sites of one block, for an output whose kinds each count to one result row."""

    def __init__(self, linearised: Linearised, lender: Lender, crowded: Bools) -> None:
        block, flows, _, correction = lender
        pools, sites = block.matcher.pools, np.flatnonzero(crowded)
        self._linearised, self._sites = linearised, len(sites)
        self._row_of = next(linearised.layers())
        self._home, members = pools.donors_at(sites)
        self._sizes, self._donors = pools.sizes[sites], block.rows_of(members)

        way, site = np.divmod(flows.pool, pools.sites)
        kept = crowded[site] & (self._row_of[flows.cell] >= 0)
        codes = flows.cell[kept] * len(sites) + positions_in(sites, site[kept])
        codes, pair = renumber(codes, linearised.kinds * len(sites))
        self._kind, self._site = np.divmod(codes, len(sites))
        self._row = self._row_of[self._kind]
        # A pair's weight on a donor is a sum over the ways of sharing: its amount times the part.
        self._parts = [pools.part_of(members, each) for each in range(pools.sharings)]
        self._amounts, self._exposures, self._repeats = (
            [sum_by(pair, (a * (way == each))[kept], len(codes)) for each in range(pools.sharings)]
            for a in (flows.weight, *flows.squares[:2])
        )
        self._ways = pools.sharings
        if correction is not None:
            # Within a site, a correction is one more way of sharing.
            slots = positions_in(correction.sites, sites[self._site])
            coefficients = linearised.by_kind(correction.coefficients)
            self._amounts.append(paired_dots(correction.basis, slots, coefficients, self._kind))
            position = positions_in(correction.donors, members)
            self._parts.append(np.where(position >= 0, correction.weights[position], 0))

        # A stand is a result row with a site. Its kinds share those donors' noise.
        rows = linearised.grouping.size
        codes, self._stand = renumber(self._row * len(sites) + self._site, rows * len(sites))
        self._stand_row, self._stand_site = np.divmod(codes, len(sites))
        self._find_own_rows(codes)

    def _find_own_rows(self, stands: Ints) -> None:
        """The donors that stand for themselves in a result row that also borrows from them."""
        complete = self._linearised.complete
        own = positions_in(complete.donors, self._donors)
        member = np.flatnonzero(own >= 0)
        kind = self._linearised.kind_of_cell[complete.cells[own[member]]]
        row = self._row_of[kind]
        stand = positions_in(stands, np.maximum(row, 0) * self._sites + self._home[member])
        kept = (row >= 0) & (stand >= 0)
        self._own, self._own_kind, self._own_stand = member[kept], kind[kept], stand[kept]
        weights = complete.weights
        self._own_weight = 1.0 if weights is None else weights[own[self._own]]

    def add_to(self, noise: Noise, *, with_own_rows: bool) -> Reach:
        """Add these sites' sums."""
        rows, kinds = len(noise.donors), self._linearised.kinds
        with np.errstate(all="ignore"):
            contrast = self._contrast()
            features, factors, _ = contrast
            weight, weighted_noise, added = np.zeros((3, len(self._kind)))
            for way, part in enumerate(self._parts[: self._ways]):
                once, twice = (
                    self._products(p, features, factors, self._site) for p in (part, part**2)
                )
                noise.recipients += sum_by(self._row, self._exposures[way] * once, rows)
                noise.repeats += sum_by(self._row, self._repeats[way] * twice, rows)
                weight += self._amounts[way]
                weighted_noise += self._amounts[way] * once
            if len(self._parts) > self._ways:
                added = self._amounts[-1] ** 2 * self._by_site(self._parts[-1] ** 2)[self._site]
            _, squares, own = self._donor_totals(contrast)
            noise.donors += sum_by(self._stand_row, squares, rows)
            noise.fourths += sum_by(self._stand_row, squares**2 * self._peaks(features), rows)
            noise.own_rows += 2 * own * with_own_rows
        for term in range(len(noise.loads)):
            loads, squares, own = self._donor_totals(self._counted(term))
            noise.loads[term] += sum_by(self._stand_row, loads, rows)
            noise.load_squares[term] += sum_by(self._stand_row, squares, rows)
            noise.own_loads[term] += own * with_own_rows
        return Reach(*(sum_by(self._kind, a, kinds) for a in (weight, weighted_noise, added)))

    def _counted(self, term: int) -> _Combination:
        """Whether an influence counts the donor, with a feature for each variant."""
        linearised, found = self._linearised, _Combination([], [], [])
        for variant in range(linearised.table.values.variants):
            counts, _ = linearised.read(term, variant, self._donors)
            reads = linearised.selected[term] & (linearised.variant == variant)
            found.features.append(counts.astype(np.float64))
            found.factors.append(reads[self._kind].astype(np.float64))
            found.own_factors.append(reads[self._own_kind].astype(np.float64))
        return found

    def _contrast(self) -> _Combination:
        linearised, found = self._linearised, _Combination([], [], [])
        scale = np.sqrt(self._sizes / (self._sizes - 1))[self._home]
        places = (self._kind, self._site), (self._own_kind, self._home[self._own])
        for term in linearised.uncertain:
            for feature, factors in _features(
                linearised, term, self._row_of, self._donors, self._home, places
            ):
                feature = feature - (self._by_site(feature) / self._sizes)[self._home]
                if feature.any():
                    found.features.append(feature * scale)
                    found.factors.append(factors[0])
                    found.own_factors.append(factors[1])
        return found

    def _donor_totals(self, value: _Combination) -> tuple[Floats, Floats, Floats]:
        """A donor's total of weight times a value, over the kinds of one result row.

        Gives its sum and that of its square, for each row and site; and for each row, the sum of
        its product with the weighted value of the donor's own row.
        """
        stands = len(self._stand_row)
        features = [part * feature for part in self._parts for feature in value.features]
        factors = [
            sum_by(self._stand, amounts * factor, stands)
            for amounts in self._amounts
            for factor in value.factors
        ]
        sums, totals, own = np.zeros(stands), np.zeros(len(self._own)), np.zeros(len(self._own))
        for feature, factor in zip(features, factors, strict=True):
            sums += _times(factor, self._by_site(feature)[self._stand_site])
            totals += _times(factor[self._own_stand], feature[self._own])
        for feature, factor in zip(value.features, value.own_factors, strict=True):
            own += _times(factor, feature[self._own])
        squares = self._products(1.0, features, factors, self._stand_site)
        rows = self._linearised.grouping.size
        shared = sum_by(self._row_of[self._own_kind], totals * own * self._own_weight, rows)
        return sums, squares, shared

    def _products(
        self,
        weights: Floats | float,
        features: list[Floats],
        factors: list[Floats],
        sites: Ints,
    ) -> Floats:
        """The weighted sum, over the donors at each of some sites, of a combination's square."""
        total = np.zeros(len(sites))
        for first, feature in enumerate(features):
            for second in range(first + 1):
                sums = self._by_site(weights * feature * features[second])[sites]
                total += _times((1 + (first != second)) * factors[first] * factors[second], sums)
        return np.maximum(total, 0)

    def _peaks(self, features: list[Floats]) -> Floats:
        """For each row and site, the sum of fourth powers over the squared sum of squares.

        It is that of the most uneven feature, which for a mean is the only one.
        """
        peaks = np.zeros(self._sites)
        for feature in features:
            squares = (self._parts[0] * feature) ** 2
            peaks = np.fmax(peaks, ratio(self._by_site(squares**2), self._by_site(squares) ** 2))
        return peaks[self._stand_site]

    def _by_site(self, amounts: Floats) -> Floats:
        return sum_by(self._home, amounts, self._sites)


def _times(factors: Floats, amounts: Floats) -> Floats:
    """A product in which an infinite value that a kind does not read counts for nothing."""
    return np.where(factors == 0, 0, factors * amounts)
