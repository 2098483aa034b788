"""Each real row's unsquared influence `R`: its weight times the mean `z` over what it reads."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints, renumber, sum_by, times, times_or_zero
from nnquery._correction.regression import paired_dots
from nnquery._execution.batch_links import BatchLinks, MergedRecipients
from nnquery._execution.groups import Grouping
from nnquery._execution.own import RealRows
from nnquery._inference.donor_influences import LinkedBlock
from nnquery._inference.influence import Influence, by_aggregate, read_own
from nnquery._inference.linearised import Linearised, is_filtered
from nnquery._inference.tied_sites import pool_means
from nnquery._planning.plan import Plan
from nnquery._table.batches import Batch, weights_of

_RECIPIENTS_AT_ONCE = 100_000


class RowInfluences(NamedTuple):
    """Some rows of a frame, each once.

    Attributes:
        rows: the result row that each counts to.
        weights: their survey weights `a`. None is all ones.
        is_read: for each aggregate, whether it reads the row's own values.
        is_counted: the same, or whether it reads those that the row borrows.
    """

    frame: pl.DataFrame
    positions: Ints
    rows: Ints
    weights: Floats | None
    R: Floats
    is_read: list[Bools]
    is_counted: list[Bools]


def of_own_output(
    grouping: Grouping, influences: Sequence[Influence], real: RealRows
) -> RowInfluences:
    """One batch's influences on aggregates that borrow nothing."""
    rows = grouping.row_of[real.group]
    selected = [real.cells.selected_by([influence.part])[real.cell] for influence in influences]
    z, is_read = _own(real.batch.plan, influences, selected, real.frame, slice(None), rows)
    positions, R = np.arange(len(rows)), times(z, real.weights)
    return RowInfluences(real.frame, positions, rows, real.weights, R, is_read, is_read)


def of_complete_rows(linearised: Linearised, layer: Ints) -> RowInfluences:
    """The influences of the shard's rows that have nothing to borrow."""
    complete, shard = linearised.complete, linearised.table.shard
    classes = linearised.class_of_cell[complete.cells]
    chosen = np.flatnonzero(layer[classes] >= 0)
    classes, donors = classes[chosen], complete.donors[chosen]
    z, is_read = np.zeros(len(chosen)), [chosen > 0] * len(linearised.aggregates)
    if len(chosen):
        z += linearised.at(linearised.own_terms, layer, classes, donors)
        for component in linearised.components:
            value = linearised.at(component.terms, layer, classes, donors)
            if component.factor is not None:
                factor = shard.factor(linearised.plan.factors[component.factor], complete)
                value = times_or_zero(factor[chosen], value)
            z += value
        is_read = [linearised.counts(t, layer, classes, donors) for t in linearised.aggregates]
    weights = None if complete.weights is None else complete.weights[chosen]
    rows, R = layer[classes], times(z, weights)
    return RowInfluences(shard.donors, donors, rows, weights, R, is_read, is_read)


def of_recipients(
    linearised: Linearised, recipients: Sequence["Recipients"], batch: Batch
) -> Iterator[RowInfluences]:
    """The influences of a batch's rows that lack a value, layer by layer."""
    table, plan = linearised.table, linearised.plan
    cell = table.cells.of(batch)
    lacks = ~table.cells.patterns.is_complete(table.cells.pattern, table.match.columns)[cell]
    for block, totals in table.blocks if plan.options.unmatched == "drop" else ():
        if totals.outcome.unmatched.any():
            links = block.links(table.cells, batch)
            lacks[links.chosen] &= ~links.is_unmatched
    classes, weights = linearised.class_of_cell[cell], weights_of(plan.options, batch.covered)
    filtered = is_filtered(plan, linearised.grouping)
    is_unfiltered = np.array([not (filtered or i.part.conditions) for i in linearised.influences])
    for layer in linearised.layers():
        z = np.zeros(len(cell))
        for each in recipients:
            z[each.links.chosen] = each.times_factors(each.means(layer)).sum(axis=0)
        positions = np.flatnonzero(lacks & (layer >= 0)[classes])
        rows, z = layer[own_classes := classes[positions]], z[positions]
        selected = np.array(linearised.selected)[:, own_classes]
        own_z, is_read = _own(plan, linearised.influences, selected, batch.covered, positions, rows)
        # Under a borrowed filter or key, a row none of whose donors pass shows by having no `z`.
        counts = selected & (is_unfiltered[:, None] | (z != 0))
        is_counted = [
            read | counts[terms].any(axis=0)
            for read, terms in zip(is_read, linearised.aggregates, strict=True)
        ]
        a = None if weights is None else weights[positions]
        R = times(z + own_z, a)
        yield RowInfluences(batch.covered, positions, rows, a, R, is_read, is_counted)


class Recipients:
    """One batch's recipients in one block. Those of one cell and site share all that they read."""

    def __init__(self, linearised: Linearised, linked: LinkedBlock, batch: Batch) -> None:
        self._linearised, self.linked = linearised, linked
        self.links: BatchLinks = linked.block.links(linearised.table.cells, batch)
        self._merged: MergedRecipients = self.links.merged()
        self._classes = linearised.class_of_cell[self._merged.cell]

    def means(self, layer: Ints) -> Floats:
        """For each component and recipient, the mean `z` of its donors, moved by any correction."""
        linearised, merged = self._linearised, self._merged
        block, _, _, correction = self.linked
        if correction is None:
            return self.averaged(layer, partial(pool_means, linearised, block, layer))
        slopes = linearised.slopes(layer, block, correction)

        def residuals(classes: Ints, pool: Ints) -> Floats:
            slots = np.searchsorted(correction.sites, block.matcher.pools.site_of_pool(pool))
            fitted = [paired_dots(correction.basis, slots, beta, classes) for beta in slopes]
            return pool_means(linearised, block, layer, classes, pool) - fitted

        values, chosen = (
            np.zeros((len(slopes), len(merged.cell))),
            np.flatnonzero(self._reads(layer)),
        )
        for start in range(0, len(chosen), _RECIPIENTS_AT_ONCE):
            piece = chosen[start : start + _RECIPIENTS_AT_ONCE]
            basis = block.basis.of(self.links.links.queries.take(merged.query[piece]))
            beta = slopes[:, self._classes[piece]]
            values[:, piece] = np.einsum("ij,cij->ci", basis[:, : correction.width], beta)
        return self._unmerged(values) + self.averaged(layer, residuals)

    def averaged(self, layer: Ints, of_pools: Callable[[Ints, Ints], Floats]) -> Floats:
        """Each recipient's means, over its pools, of some rows of values for classes and pools."""
        merged, count = self._merged, self.linked.block.matcher.pools.count
        link = np.flatnonzero(self._reads(layer)[merged.recipient])
        recipient, share = merged.recipient[link], merged.share[link]
        codes = self._classes[recipient] * count + merged.pool[link]
        codes, pair = renumber(codes, self._linearised.classes * count)
        means = of_pools(*np.divmod(codes, count))
        sums = [sum_by(recipient, share * mean[pair], len(merged.cell)) for mean in means]
        return self._unmerged(np.array(sums))

    def _reads(self, layer: Ints) -> Bools:
        merged = self._merged
        is_read = self._linearised.cells[merged.cell] & (layer[self._classes] >= 0)
        return np.asarray(is_read & self.links.is_served[merged.query])

    def _unmerged(self, values: Floats) -> Floats:
        return values if self._merged.of_row is None else values[:, self._merged.of_row]

    def times_factors(self, values: Floats) -> Floats:
        """Multiply, in place, a row for each component by the recipients' own factors."""
        for value, component in zip(values, self._linearised.components, strict=True):
            if component.factor is not None:
                value[:] = times_or_zero(self.links.factors[component.factor], value)
        return values


def _own(
    plan: Plan,
    influences: Sequence[Influence],
    selected: Sequence[Bools] | Bools,
    frame: pl.DataFrame,
    positions: Ints | slice,
    rows: Ints,
) -> tuple[Floats, list[Bools]]:
    """The `z` of the own terms in some real rows, and whether each aggregate reads those."""
    z, counted = np.zeros(len(rows)), np.zeros((len(influences), len(rows)), dtype=np.bool_)
    for term, influence in enumerate(influences):
        if influence.part.is_own:
            counts, values = read_own(plan, influence.part, frame)
            counted[term] = selected[term] & counts[positions]
            value = influence.at(rows, [each[positions] for each in influence.read(values)])
            z += np.where(counted[term], value, 0)
    return z, [np.asarray(counted[terms].any(axis=0)) for terms in by_aggregate(influences)]
