"""What the error of a learned model adds to each donor's influence.

With W a donor's corrected weight, h its leverage and e its left-out residual, the correction makes
an estimate the recipients' total of predictions plus the sum of W e. As a sum over outcomes, donor
j then has the weight `W / (1 - h) + a gap' H⁻¹ b`, in place of W: see `_learning/fit_error.py`.
Any other output takes that change times its slope along the score.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack

from nnquery._arrays import Bools, Floats, Ints, positions_in, renumber, sum_by
from nnquery._correction.regression import Correction
from nnquery._execution.blocks import Block
from nnquery._execution.cells import Cells
from nnquery._execution.linking import LinkTotals
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._matching.learned.axes import LearnedAxes, Prediction
from nnquery._table.batches import Batch, add_each, keep_rows, weights_of

# With more cells times coefficients, or result rows times donors, only the leverages are allowed
# for. Groups are then so small that their own noise is far the greater part.
_MOST_GRADIENTS, _MOST_WEIGHTS = 10_000_000, 200_000_000
_WEIGHTS_AT_ONCE = 2_000_000


class Change(NamedTuple):
    """For some result `rows` and some of the shard's `donors`, a matrix of unsquared influences.

    Attributes:
        before: the part of each influence that comes from the donor's residual, W e.
        added: what the error of the fit adds to it.
    """

    rows: Ints
    donors: Ints
    before: Floats
    added: Floats


def predictions_of(block: Block) -> list[tuple[int, Prediction]]:
    """A block's scores from the built-in model, each with its column in the correction's basis."""
    axes = block.metric.axes
    used = axes.learned.used if isinstance(axes, LearnedAxes) else []
    return [(n, each) for n, each in enumerate(used, 1) if each.score.fit_error is not None]


def changes(
    run: Run, block: Block, totals: LinkTotals, correction: Correction, slopes: Sequence[csr_array]
) -> Iterator[Change]:
    """The changes for one block. It reads the recipients once for all the outputs of a query.

    Args:
        slopes: for each of `predictions_of`, a matrix of result rows by cells: the slope of the
            output's linearised value along that score.
    """
    shard = run.runner.over_shards(_itself)
    gradients = shard.remember((changes, block), partial(_of_recipients, run, block, totals))
    for (_, prediction), gradient, slope in zip(
        predictions_of(block), gradients, slopes, strict=True
    ):
        key = changes, correction, prediction
        fit = shard.remember(key, partial(_Fit, shard, block, correction, prediction, gradient))
        rows = np.flatnonzero(np.diff(slope.indptr))
        reaches = gradient is not None and len(rows) * len(prediction.fitted) <= _MOST_WEIGHTS
        yield from fit.changes(rows, slope[rows], reaches=reaches)


class _Fit:
    """One score's fit, beside the weights that each cell gives to the donors."""

    def __init__(
        self,
        shard: Shard,
        block: Block,
        correction: Correction,
        prediction: Prediction,
        recipients: Floats | None,
    ) -> None:
        axes, pools, flows = block.metric.axes, block.matcher.pools, correction.imbalance.flows
        assert isinstance(axes, LearnedAxes)
        self._score, fitted = prediction.score, prediction.fitted
        self._donors, self._correction = block.rows_of(fitted), correction
        self._rows = axes.learned.covariates.rows(shard.donors[self._donors])
        self._inflation = 1 / (1 - self._score.leverages)
        cells, sites = shard.cells.size, pools.sites_of(fitted)
        ways = range(pools.count // pools.sites)
        parts = np.concatenate([pools.part_of(fitted, way) for way in ways])
        pool = np.concatenate([sites + way * pools.sites for way in ways])
        column = np.tile(np.arange(len(fitted)), len(ways))
        self._flows = csr_array((flows.weight, (flows.cell, flows.pool)), (cells, pools.count))
        self._parts = csr_array((parts, (pool, column)), (pools.count, len(fitted)))
        place = np.minimum(np.searchsorted(correction.donors, fitted), len(correction.donors) - 1)
        weights = correction.weights[place] * (correction.donors[place] == fitted)
        self._tilts = correction.basis[correction.slots[place]] * weights[:, None]
        self._gaps = None
        if recipients is not None:
            is_served = np.bincount(flows.cell, minlength=cells) > 0
            self._gaps = recipients * is_served[:, None] - self._of_donors(shard, block, fitted)

    def changes(self, rows: Ints, slopes: csr_array, *, reaches: bool) -> Iterator[Change]:
        error, residuals = self._score.fit_error, self._score.residuals
        assert error is not None
        step = max(_WEIGHTS_AT_ONCE // len(residuals), 1)
        for start in range(0, len(rows), step):
            slope = slopes[start : start + step]
            matched = slope @ self._flows @ self._parts
            if reaches and self._gaps is not None:
                used = np.arange(len(residuals))
                before = matched.toarray() + slope @ self._correction.coefficients @ self._tilts.T
                added = error.further_weights(self._rows, slope @ self._gaps)
                added -= error.weights_in_small_levels(before * self._inflation)
            else:
                used = np.unique(matched.indices)
                before, added = matched[:, used].toarray(), np.zeros(1)
            added = added + before * (self._inflation[used] - 1)
            found = before * residuals[used], added * residuals[used]
            yield Change(rows[start : start + step], self._donors[used], *found)

    def _of_donors(self, shard: Shard, block: Block, fitted: Ints) -> Floats:
        """Each cell's gradient over its donors. One serves for all of a site that are alike."""
        axes, pools, correction = block.metric.axes, block.matcher.pools, self._correction
        error, flows, sites = self._score.fit_error, correction.imbalance.flows, correction.sites
        assert isinstance(axes, LearnedAxes)
        assert error is not None
        donors, kind, slots = correction.donors, correction.slots, np.arange(len(sites))
        if len(donors) > len(sites) and self._score.effects:
            # Levels with equal effects share a site.
            rows = axes.learned.covariates.rows(shard.donors[block.rows_of(donors)])
            for effect in self._score.effects:
                width = len(effect.amounts)
                codes, kind = renumber(kind * width + effect.locate(rows), len(slots) * width)
                slots = slots[codes // width]
        examples, place = np.empty(len(slots), dtype=np.int64), np.full(int(pools.sizes.sum()), -1)
        examples[kind], place[fitted] = donors, np.arange(len(fitted))
        excess = np.append(self._inflation - 1, 0)[place[donors]]
        parts = sum_by(kind, pools.part_of(donors) * (1 + excess), len(slots))
        to_kinds = csr_array((parts, (slots, np.arange(len(slots)))), (len(sites), len(slots)))
        slot, cells = positions_in(sites, flows.pool % pools.sites), shard.cells.size
        tilts = correction.basis.T * sum_by(correction.slots, correction.weights, len(sites))
        matched = coo_array((flows.weight, (flows.cell, slot)), (cells, len(sites)))
        both = coo_array(vstack([matched, coo_array(tilts)]) @ to_kinds)
        rows = axes.learned.covariates.rows(shard.donors[block.rows_of(examples)])
        found = error.gradients(rows, both, place[examples])
        return np.asarray(found[:cells] + correction.coefficients @ found[cells:])


def _itself(shard: Shard) -> Shard:
    """A learned match has one shard, in this process."""
    return shard


def _of_recipients(run: Run, block: Block, totals: LinkTotals) -> list[Floats | None]:
    """For each prediction, each cell's gradient over its matched recipients."""
    widths = [
        each.score.fit_error.width for _, each in predictions_of(block) if each.score.fit_error
    ]
    if run.cells.size * sum(widths) > _MOST_GRADIENTS:
        return [None] * len(widths)
    task = partial(_gradients, block, run.cells, bool(totals.outcome.unmatched.any()))
    return list(run.runner.batches.total(task, add_each))


def _gradients(block: Block, cells: Cells, has_unmatched: bool, batch: Batch) -> list[Floats]:
    axes, cell = block.metric.axes, cells.of(batch)
    assert isinstance(axes, LearnedAxes)
    chosen: Bools = block.cells[cell]
    if has_unmatched:
        chosen[chosen] = ~block.links(cells, batch).is_unmatched
    recipients = keep_rows(batch.covered, chosen)
    weights, size = weights_of(batch.plan.options, recipients), recipients.height
    amounts = np.ones(size) if weights is None else weights
    loads = coo_array((amounts, (cell[chosen], np.arange(size))), (cells.size, size))
    rows = axes.learned.covariates.rows(recipients)
    errors = (each.score.fit_error for _, each in predictions_of(block))
    return [error.gradients(rows, loads) for error in errors if error]
