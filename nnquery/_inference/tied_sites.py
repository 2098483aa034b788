"""The noise of sites with many tied donors, with no pair of a group and a donor written out.

There, a donor's contrast is its value less the site's mean. A linearised moment is a combination
of a few *features* of the donor, so a sum of its squares needs only the site's sums of products of
features, which all groups share. A quantile's features count on one side of the group's own cut.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from nnquery import _limits
from nnquery._aggregates.moments import monomial
from nnquery._arrays import (
    Bools,
    Floats,
    Ints,
    positions_in,
    ratio,
    renumber,
    sum_by,
    times_or_zero,
)
from nnquery._correction.regression import paired_dots
from nnquery._execution.blocks import Block
from nnquery._inference.cut_sums import CutSums
from nnquery._inference.donor_influences import LinkedBlock
from nnquery._inference.donor_sums import DonorSums
from nnquery._inference.influence import Polynomial, Step
from nnquery._inference.linearised import Linearised

# With fewer pairs of a class and a donor for each donor, or at smaller sites, little is saved.
LEAST_PAIRS_PER_DONOR, LEAST_DONORS = 4, 4


def _has_features(linearised: Linearised) -> bool:
    is_moment = all(isinstance(influence, Polynomial) for influence in linearised.influences)
    return (is_moment or _step_of(linearised) is not None) and not linearised.is_split


def _step_of(linearised: Linearised) -> Step | None:
    """The influence, if the output is one quantile that every class reads from the same values."""
    first, is_alone = linearised.influences[0], len(linearised.influences) == 1
    is_plain = is_alone and linearised.table.values.variants == 1 and not linearised.own_terms
    return first if is_plain and isinstance(first, Step) else None


def _sides(step: Step, rows: Ints) -> Floats:
    """For some result rows, `z` at or below the cut, and above it."""
    return np.asarray(np.array([1 - step.share[rows], -step.share[rows]]) * step.factors[rows])


def _features(
    linearised: Linearised,
    term: int,
    layer: Ints,
    donors: Ints,
    home: Ints,
    places: Sequence[tuple[Ints, Ints]],
) -> Iterator[tuple[Floats, list[Floats]]]:
    """An influence's features of some donors, each with its factors for pairs of classes and sites.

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
            (reads[classes], influence.about(layer[classes], [origin[sites] for origin in origins]))
            for classes, sites in places
        ]
        for power in influence.coefficients:
            factors = [np.where(is_read, by_power[power], 0) for is_read, by_power in by_place]
            yield counts * monomial(values, power), factors


def pool_means(
    linearised: Linearised, block: Block, layer: Ints, classes: Ints, chosen: Ints
) -> Floats:
    """For each component, the mean `z` over the donors of some pools, each for one class."""
    pools, components = block.matcher.pools, linearised.components
    way, sites = pools.sharing_and_site(chosen)
    home, means = pools.site_of, np.zeros((len(components), len(chosen)))
    if home is None or not (
        _has_features(linearised) and pools.sizes[sites].sum() > LEAST_PAIRS_PER_DONOR * len(home)
    ):
        for piece in pools.pieces(chosen):
            position, donors, part = pools.expand(chosen[piece])
            where = layer, classes[piece][position], block.rows_of(donors)
            for mean, component in zip(means, components, strict=True):
                z = linearised.at(component.terms, *where)
                mean[piece] = sum_by(position, part * z, len(piece))
        return means
    donors = np.arange(len(home))
    parts = [pools.part_of(donors, each) for each in range(pools.sharings)]
    if step := _step_of(linearised):
        counts, (values,) = linearised.read(0, 0, block.rows_of(donors))
        sums, rows = CutSums(home, values, sites, step.cut[layer[classes]]), layer[classes]
        shares = np.choose(way, [sums.of(part * counts) for part in parts])
        means[0] = linearised.selected[0][classes] * (_sides(step, rows) * shares).sum(0)
        return means
    for mean, component in zip(means, components, strict=True):
        for term in component.terms:
            for feature, (factors,) in _features(
                linearised, term, layer, block.rows_of(donors), home, [(classes, sites)]
            ):
                by_pool = np.array([sum_by(home, part * feature, pools.sites) for part in parts])
                mean += times_or_zero(factors, by_pool[way, sites])
    return means


def tied_sites(linearised: Linearised, blocks: Sequence[LinkedBlock]) -> Bools | None:
    """The sites that `TiedSites` should take, if it suits the output and saves work."""
    is_plain = [each.factor for each in linearised.components] == [
        None
    ] and not linearised.own_terms
    if len(blocks) != 1 or not is_plain or not _has_features(linearised):
        return None
    block, flows, neighbourhood, _ = blocks[0]
    pools = block.matcher.pools
    if pools.site_of is None:
        return None
    tied = neighbourhood.closed_sites() & (pools.sizes >= LEAST_DONORS)
    pairs = (pools.sizes * tied)[pools.site_of_pool(flows.pool)].sum()
    return tied if pairs > LEAST_PAIRS_PER_DONOR * len(pools.site_of) else None


class _Feature(NamedTuple):
    """A value for each donor. With a `side`, it is 0 but below (0) or above (1) the row's cut."""

    values: Floats
    side: int | None = None


class _Combination(NamedTuple):
    """A value of a class and a donor: the sum of the donor's features times the class's factors.

    Attributes:
        factors: for each feature, one for each pair of a class and a site; `own_factors` has one
            for each donor that is read for itself.
    """

    features: list[_Feature]
    factors: list[Floats]
    own_factors: list[Floats]


class TiedSites:
    """Some sites of one block, for an output whose classes each count to one result row."""

    def __init__(self, linearised: Linearised, linked: LinkedBlock, tied: Bools) -> None:
        block, flows, _, correction = linked
        pools, sites = block.matcher.pools, np.flatnonzero(tied)
        self._linearised, self._sites = linearised, len(sites)
        self._row_of = next(linearised.layers())
        self._home, members = pools.donors_at(sites)
        self._sizes, self._donors = pools.sizes[sites], block.rows_of(members)

        way, site = pools.sharing_and_site(flows.pool)
        kept = tied[site] & (self._row_of[flows.cell] >= 0)
        codes = flows.cell[kept] * len(sites) + positions_in(sites, site[kept])
        codes, pair = renumber(codes, linearised.classes * len(sites))
        remedy = "Use a lower `k` or fewer groups."
        _limits.check_memory(
            len(codes), 200, "pairs of a group and a site for the intervals", remedy
        )
        self._class, self._site = np.divmod(codes, len(sites))
        self._row = self._row_of[self._class]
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
            coefficients = linearised.by_class(correction.coefficients)
            self._amounts.append(paired_dots(correction.basis, slots, coefficients, self._class))
            position = positions_in(correction.donors, members)
            self._parts.append(np.where(position >= 0, correction.weights[position], 0))

        # The classes of one result row share the noise of a site's donors, so they are joined.
        rows = linearised.grouping.size
        codes, self._joint = renumber(self._row * len(sites) + self._site, rows * len(sites))
        self._joint_row, self._joint_site = np.divmod(codes, len(sites))
        self._find_own_rows(codes)
        if step := _step_of(linearised):
            _, (values,) = linearised.read(0, 0, self._donors)
            self._cuts = CutSums(self._home, values, self._joint_site, step.cut[self._joint_row])

    def _find_own_rows(self, joints: Ints) -> None:
        """The donors that are read for themselves in a result row that also borrows from them."""
        complete = self._linearised.complete
        own = positions_in(complete.donors, self._donors)
        member = np.flatnonzero(own >= 0)
        classes = self._linearised.class_of_cell[complete.cells[own[member]]]
        row = self._row_of[classes]
        joint = positions_in(joints, np.maximum(row, 0) * self._sites + self._home[member])
        kept = (row >= 0) & (joint >= 0)
        self._own, self._own_class, self._own_joint = member[kept], classes[kept], joint[kept]
        weights = complete.weights
        self._own_weight = 1.0 if weights is None else weights[own[self._own]]

    def add_to(self, sums: DonorSums, *, for_population: bool) -> Floats:
        """Add these sites' sums. Gives each class's sums of `K`, `K d²` and `(L - K)²` here."""
        rows, step = len(sums.donors), _step_of(self._linearised)
        contrast = self._step_contrast(step) if step else self._contrast()
        features, factors, _ = contrast
        weight, weighted_noise, added = np.zeros((3, len(self._class)))
        for way, part in enumerate(self._parts[: self._ways]):
            once, twice = (
                self._products(p, features, factors, self._joint) for p in (part, part**2)
            )
            sums.recipients += sum_by(self._row, self._exposures[way] * once, rows)
            sums.repeats += sum_by(self._row, self._repeats[way] * twice, rows)
            weight += self._amounts[way]
            weighted_noise += self._amounts[way] * once
        if len(self._parts) > self._ways:
            added = self._amounts[-1] ** 2 * self._by_site(self._parts[-1] ** 2)[self._site]
        _, squares, own = self._donor_totals(contrast)
        sums.donors += sum_by(self._joint_row, squares, rows)
        sums.fourths += sum_by(self._joint_row, squares**2 * self._peaks(contrast), rows)
        sums.own_rows += 2 * own * for_population
        for position, terms in enumerate(self._linearised.aggregates):
            loads, squares, own = self._donor_totals(self._counted(terms))
            sums.loads[position] += sum_by(self._joint_row, loads, rows)
            sums.load_squares[position] += sum_by(self._joint_row, squares, rows)
            sums.own_loads[position] += own * for_population
        amounts = weight, weighted_noise, added
        return np.array([sum_by(self._class, each, self._linearised.classes) for each in amounts])

    def _counted(self, terms: Sequence[int]) -> _Combination:
        """Whether an aggregate counts the donor, with a feature for each term and variant."""
        linearised, found = self._linearised, _Combination([], [], [])
        for term, variant in product(terms, range(linearised.table.values.variants)):
            counts, _ = linearised.read(term, variant, self._donors)
            reads = linearised.selected[term] & (linearised.variant == variant)
            found.features.append(_Feature(counts.astype(np.float64)))
            found.factors.append(reads[self._class].astype(np.float64))
            found.own_factors.append(reads[self._own_class].astype(np.float64))
        return found

    def _contrast(self) -> _Combination:
        linearised, found = self._linearised, _Combination([], [], [])
        scale = np.sqrt(self._sizes / (self._sizes - 1))[self._home]
        places = (self._class, self._site), (self._own_class, self._home[self._own])
        for term in linearised.uncertain:
            for feature, factors in _features(
                linearised, term, self._row_of, self._donors, self._home, places
            ):
                feature = feature - (self._by_site(feature) / self._sizes)[self._home]
                if feature.any():
                    found.features.append(_Feature(feature * scale))
                    found.factors.append(factors[0])
                    found.own_factors.append(factors[1])
        return found

    def _step_contrast(self, step: Step) -> _Combination:
        """`z` has one value on each side of the cut, and is 0 at a donor that does not count."""
        linearised, found = self._linearised, _Combination([], [], [])
        counts, _ = linearised.read(0, 0, self._donors)
        scale = np.sqrt(self._sizes / (self._sizes - 1))[self._home]
        z, donors = _sides(step, self._joint_row), self._cuts.of(counts.astype(np.float64)).round()
        mean = (z * (donors / self._sizes[self._joint_site])).sum(axis=0)
        contrasts = [(counts, 0, z[0] - mean), (counts, 1, z[1] - mean), (~counts, None, -mean)]
        for members, side, d in contrasts:
            if members.any():
                found.features.append(_Feature(members * scale, side))
                found.factors.append(linearised.selected[0][self._class] * d[self._joint])
                found.own_factors.append(
                    linearised.selected[0][self._own_class] * d[self._own_joint]
                )
        return found

    def _donor_totals(self, value: _Combination) -> tuple[Floats, Floats, Floats]:
        """A donor's total of weight times a value, over the classes of one result row.

        Gives its sum and that of its square, for each row and site; and for each row, the sum of
        its product with the weighted value of the donor's own row.
        """
        joints = len(self._joint_row)
        features = [_Feature(part * v, side) for part in self._parts for v, side in value.features]
        factors = [
            sum_by(self._joint, amounts * factor, joints)
            for amounts in self._amounts
            for factor in value.factors
        ]
        sums, totals, own = np.zeros(joints), np.zeros(len(self._own)), np.zeros(len(self._own))
        for feature, factor in zip(features, factors, strict=True):
            sums += times_or_zero(factor, self._by_joint(*feature))
            totals += times_or_zero(factor[self._own_joint], self._at_own_rows(*feature))
        for feature, factor in zip(value.features, value.own_factors, strict=True):
            own += times_or_zero(factor, self._at_own_rows(*feature))
        squares = self._products(1.0, features, factors, np.arange(joints))
        rows = self._linearised.grouping.size
        shared = sum_by(self._row_of[self._own_class], totals * own * self._own_weight, rows)
        return sums, squares, shared

    def _products(
        self, weights: Floats | float, features: list[_Feature], factors: list[Floats], joints: Ints
    ) -> Floats:
        """The weighted sum of a combination's square, over the donors of some rows and sites."""
        total = np.zeros(len(joints))
        for first, (ours, side) in enumerate(features):
            for second, (theirs, other) in enumerate(features[: first + 1]):
                if {side, other} != {0, 1}:
                    sums = self._by_joint(weights * ours * theirs, other if side is None else side)
                    both = (1 + (first != second)) * factors[first] * factors[second]
                    total += times_or_zero(both, sums[joints])
        return np.maximum(total, 0)

    def _peaks(self, contrast: _Combination) -> Floats:
        """For each row and site, the sum of fourth powers over the squared sum of squares.

        It is that of the most uneven feature, which for a mean is the only one. No donor has two
        of a quantile's features, so their powers add up.
        """
        squares = [_Feature((self._parts[0] * v) ** 2, side) for v, side in contrast.features]
        shape = len(squares), len(self._joint_row)
        second, fourth = (
            np.reshape([self._by_joint(v**power, side) for v, side in squares], shape)
            for power in (1, 2)
        )
        if _step_of(self._linearised):
            d = np.reshape([sum_by(self._joint, f, shape[1]) for f in contrast.factors], shape)
            return ratio((d**4 * fourth).sum(axis=0), (d**2 * second).sum(axis=0) ** 2)
        return np.asarray(np.fmax.reduce(ratio(fourth, second**2), initial=0))

    def _by_joint(self, amounts: Floats, side: int | None) -> Floats:
        """A feature's total for each row and site."""
        if side is None:
            return self._by_site(amounts)[self._joint_site]
        return np.asarray(self._cuts.of(amounts)[side])

    def _at_own_rows(self, amounts: Floats, side: int | None) -> Floats:
        if side is None:
            return amounts[self._own]
        return np.asarray(
            amounts[self._own] * (self._cuts.is_below(self._own, self._own_joint) != side)
        )

    def _by_site(self, amounts: Floats) -> Floats:
        return sum_by(self._home, amounts, self._sites)
