"""The sums over donors, of squared influences, from which a variance is made."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from nnquery._arrays import Floats, Ints, positions_in, ratio, sum_by, times, times_or_zero
from nnquery._execution.blocks import factor_values
from nnquery._inference.donor_influences import DonorInfluences, by_donor, contrasts
from nnquery._inference.linearised import Linearised


@dataclass
class DonorSums:
    """Sums for each result row.

    Attributes:
        donors: of `t²`, the donors' noise; and `fourths`, of `t⁴`.
        recipients: of `a² w d²`, the recipients' own unseen noise.
        repeats: of `(a w d)²`, which the rows' influences hold already.
        own_rows: of twice `t` times the `a d` of the donor's own row.
        lonely: of the donors that have no neighbour.
        loads: in a row for each aggregate, of the recipients' weight on the donors that it counts;
            with `load_squares`, donor by donor, and `own_loads`, times each donor's own weight.
    """

    donors: Floats
    fourths: Floats
    recipients: Floats
    repeats: Floats
    own_rows: Floats
    lonely: Floats
    loads: Floats
    load_squares: Floats
    own_loads: Floats

    @classmethod
    def zeros(cls, rows: int, aggregates: int) -> Self:
        """Nothing yet."""
        return cls(*np.zeros((6, rows)), *np.zeros((3, aggregates, rows)))

    def __add__(self, other: "DonorSums") -> "DonorSums":
        return DonorSums(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def add(self, pairs: Sequence[DonorInfluences], *, for_population: bool) -> None:
        """Add one layer. A donor's total is squared once all its classes and blocks are in it."""
        size = len(self.donors)
        rows, _, (t, *loads) = by_donor(pairs, [[each.t, *each.loads] for each in pairs])
        self.donors += sum_by(rows, squares := t**2, size)
        self.fourths += sum_by(rows, squares**2, size)
        self.loads += [sum_by(rows, load, size) for load in loads]
        self.load_squares += [sum_by(rows, load**2, size) for load in loads]
        for each in pairs:
            self.recipients += sum_by(each.rows, each.by_recipient(1), size)
            if each.linked.neighbourhood.is_lonely.any():
                self.lonely += sum_by(each.rows[each.is_lonely], None, size)
            if for_population:
                self.repeats += sum_by(each.rows, each.by_recipient(2), size)
                self.add_own_rows(each)

    def add_unpaired(self, pairs: DonorInfluences, at_tied_sites: Floats | None) -> None:
        """A correction gives other groups' donors small weights. Their noise is taken as this's.

        Args:
            at_tied_sites: for each class, the sums of `K`, `K d²` and `(L - K)²` that `pairs` lack.
        """
        linearised, correction, layer = pairs.linearised, pairs.linked.correction, pairs.layer
        assert correction is not None
        squares = sum_by(correction.slots, correction.weights**2, len(correction.sites))
        products = (correction.basis.T * squares) @ correction.basis
        coefficients = [
            linearised.by_class(correction.coefficients_under(component.factor))
            for component in linearised.components
        ]
        added, total = pairs.L - pairs.K, np.zeros(linearised.classes)
        for first, second in np.ndindex(len(added), len(added)):
            noise = pairs.matched * pairs.d[first] * pairs.d[second]
            amounts = pairs.matched, noise, added[first] * added[second]
            sums = np.array([sum_by(pairs.classes, each, len(total)) for each in amounts])
            weight, noise, paired = sums if at_tied_sites is None else sums + at_tied_sites
            everywhere = ((coefficients[first] @ products) * coefficients[second]).sum(axis=1)
            total += times_or_zero(everywhere - paired, ratio(noise, weight))
        self.donors += sum_by(layer[layer >= 0], np.maximum(total, 0)[layer >= 0], len(self.donors))

    def add_own_rows(self, pairs: DonorInfluences, *, with_noise: bool = True) -> None:
        """A donor that is read for itself too shares its noise with its recipients."""
        linearised, layer, size = pairs.linearised, pairs.layer, len(self.donors)
        complete = linearised.complete
        own = positions_in(complete.donors, pairs.donors)
        pair = np.flatnonzero(own >= 0)
        classes = linearised.class_of_cell[complete.cells[own[pair]]]
        same_row = layer[classes] == pairs.rows[pair]
        pair, classes = pair[same_row], classes[same_row]
        if not len(pair):
            return
        a = None if complete.weights is None else complete.weights[own[pair]]
        if with_noise:
            d = _own_contrasts(linearised, pairs, classes, pair, own[pair])
            self.own_rows += sum_by(layer[classes], 2 * pairs.t[pair] * times(d, a), size)
        for sums, terms, load in zip(
            self.own_loads, linearised.aggregates, pairs.loads, strict=True
        ):
            counts = linearised.counts(terms, layer, classes, pairs.donors[pair])
            sums += sum_by(layer[classes], times(load[pair] * counts, a), size)


def _own_contrasts(
    linearised: Linearised, pairs: DonorInfluences, classes: Ints, pair: Ints, own: Ints
) -> Floats:
    """The contrasts of some donors' own rows, which keep their own factors."""
    layer, members, (block, _, neighbourhood, _) = pairs.layer, pairs.members[pair], pairs.linked
    found = contrasts(linearised, pairs.linked, layer, classes, members)
    plan, shard = linearised.plan, linearised.table.shard

    def whole(terms: Sequence[int], factors: Floats | None = None) -> Floats:
        def z(classes: Ints, donors: Ints) -> list[Floats]:
            values = linearised.at(terms, layer, classes, rows := block.rows_of(donors))
            return [values if factors is None else times_or_zero(factors[rows], values)]

        return neighbourhood.contrasts(z, classes, members)[0]

    # An own factor or term that reads a missing column shares the noise of those who borrow it.
    for d, component in zip(found, linearised.components, strict=True):
        if component.factor is not None:
            field = plan.factors[component.factor]
            if field.reads.isdisjoint(plan.options.columns):
                d[:] = times_or_zero(shard.factor(field, linearised.complete)[own], d)
            else:
                d[:] = whole(component.terms, factor_values(shard.donors[plan.names[field]]))
    if known := [t for t in linearised.own_terms if linearised.influences[t].part.presence.has]:
        found[0] += whole(known)
    return np.asarray(found.sum(axis=0))
