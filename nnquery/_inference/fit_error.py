"""What the error of a learned model adds to each donor's influence.

With W a donor's corrected weight, h its leverage and e its left-out residual, the correction makes
an estimate the recipients' total of predictions plus the sum of W e. As a sum over outcomes, donor
j then has the weight `W / (1 - h) + a gap' H⁻¹ b`, in place of W: see `_learning/fit_error.py`.
Any other output takes that change times its slope along the score. That of a spread is negative
below the mean and positive above it, so it has one for each band between the score's knots.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_diag, coo_array, csr_array, hstack, vstack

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
from nnquery._correction.regression import Correction
from nnquery._correction.score_basis import ScoreBasis
from nnquery._execution.blocks import Block
from nnquery._execution.cells import Cells
from nnquery._execution.linking import LinkTotals
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._inference.influence import Influence, Polynomial, is_of_spread
from nnquery._inference.linearised import Linearisation
from nnquery._learning.fit_error import FitError
from nnquery._matching.learned.axes import LearnedAxes, Prediction
from nnquery._planning.plan import Plan
from nnquery._planning.query import Term
from nnquery._table.batches import Batch, add_each, keep_rows, weights_of
from nnquery._thresholds import SLOPE_RIDGE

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


class Bands(NamedTuple):
    """A score from the built-in model, and the bands of it in which an output has one slope.

    Attributes:
        columns: in the correction's basis, that of the score and then those of its ramps.
    """

    prediction: Prediction
    columns: tuple[int, ...]

    @property
    def fit_error(self) -> FitError:
        """The score's model, taken as linear."""
        assert self.prediction.score.fit_error is not None
        return self.prediction.score.fit_error

    @property
    def cuts(self) -> Floats:
        """Where the bands meet, in the outcome's units."""
        score = self.prediction.score
        return score.mean + score.deviation * self.prediction.knots[: len(self.columns) - 1]


def errors_of_fit(run: Run, linearisation: Linearisation) -> Iterator[Change]:
    """What the error of a learned model adds to the donors' influences."""
    for fit, slopes in _fits(run, linearisation):
        yield from fit.changes(slopes)


def bias_beyond_donors(run: Run, linearisation: Linearisation) -> Floats:
    """How far each result row would move, were a learned model's trends not cut off."""
    moves, plan = np.zeros(linearisation.grouping.size), run.plan
    # A quantile, a share or a logarithm would not follow a far value as a mean does.
    is_unbounded = all(_follows_values(plan, each) for each in linearisation.influences)
    if is_unbounded and not (plan.conditions or plan.borrowed_keys):
        for fit, slopes in _fits(run, linearisation):
            moves += slopes @ fit.overshoot
    return moves


def _follows_values(plan: Plan, influence: Influence) -> bool:
    """Whether it is a moment of columns that are at most rescaled, or else borrows nothing."""
    part, algebra = influence.part, plan.query.algebra

    def is_linear(term: object) -> bool:
        if not isinstance(term, Term) or term.column or not term.reads:
            return isinstance(term, Term)
        found = algebra and algebra.arithmetic(term)
        if not found or (found.operator == "divide" and found.operands[-1].reads):
            return False
        return all(map(is_linear, found.operands))

    is_plain = all(map(is_linear, part.call.arguments)) and not part.conditions
    return part.is_own or (isinstance(influence, Polynomial) and is_plain)


def _fits(run: Run, linearisation: Linearisation) -> Iterator[tuple["_Fit", csr_array]]:
    """Each score's fit, and by result row and each band's cells, the output's slope along it."""
    if run.plan.options.scale != "learned":
        return
    # A learned match has one shard, in this process.
    linearised = run.runner.over_shards(linearisation.on)
    table, classes = linearised.table, linearised.class_of_cell
    is_spread = any(map(is_of_spread, linearisation.influences))
    for block, totals in table.blocks:
        if (correction := table.corrections.get(block)) is None:
            continue
        regression = correction.plain if is_spread else correction.linear
        if not (scores := _bands_of(block, regression)):
            continue
        inverse = _shrunken_inverse(regression, scores)
        fits = _of_block(run, table.shard, block, totals, correction, scores)
        flows = [totals.flows.times(each.factor) for each in linearised.components]
        weights = [sum_by(each.cell, each.weight, len(classes)) for each in (totals.flows, *flows)]
        mean_factors = ratio(np.array(weights[1:]), weights[0])[..., None]
        for layer in linearised.layers():
            beta = linearised.projected(layer, block, regression)[:, classes] @ inverse
            along = times_or_zero(mean_factors, beta).sum(axis=0)
            cells = np.flatnonzero((row := layer[classes]) >= 0)
            place, shape = (row[cells], cells), (linearisation.grouping.size, len(row))
            for bands, fit in zip(scores, fits, strict=True):
                in_bands = np.cumsum(along.take(bands.columns, axis=1)[cells].T, axis=0)
                yield fit, hstack([csr_array((each, place), shape) for each in in_bands], "csr")


def _shrunken_inverse(correction: Correction, scores: Sequence[Bands]) -> Floats:
    """A correction's inverse, with a ridge on the scores' columns.

    The donors of a few recipients hardly differ in their scores, so a plain slope is all noise.
    """
    weights, penalties = correction.weights, np.zeros(correction.width)
    for bands in scores:
        explained = bands.prediction.score.explained
        penalties[list(bands.columns)] = (1 - explained) / explained
    penalties *= SLOPE_RIDGE * (weights @ weights) / weights.sum()
    inverse = correction.inverse
    return np.asarray(np.linalg.solve(np.eye(len(inverse)) + inverse * penalties, inverse))


def _bands_of(block: Block, correction: Correction) -> tuple[Bands, ...]:
    """For each of a block's scores from the built-in model, those that a correction tells apart."""
    axes, basis = block.metric.axes, correction.imbalance.columns
    if not isinstance(axes, LearnedAxes) or not isinstance(basis, ScoreBasis):
        return ()
    return tuple(
        Bands(each, (n + 1, *(column for column in basis.ramps(n) if column < correction.width)))
        for n, each in enumerate(axes.learned.used)
        if each.score.fit_error is not None
    )


def _of_block(
    run: Run,
    shard: Shard,
    block: Block,
    totals: LinkTotals,
    correction: Correction,
    scores: tuple[Bands, ...],
) -> list["_Fit"]:
    """The fits of one block. It reads the recipients once for all the outputs of a query."""
    task = partial(_of_recipients, run, block, totals, scores)
    gradients = shard.remember((_of_recipients, block, scores), task)
    make = partial(_Fit, shard, block, correction)
    return [
        shard.remember((_Fit, correction, bands), partial(make, bands, gradient))
        for bands, gradient in zip(scores, gradients, strict=True)
    ]


class _Fit:
    """One score's fit, beside the weights that each cell gives to the donors.

    Attributes:
        overshoot: in units of the score, that of the recipients in each band's cells.
    """

    def __init__(
        self,
        shard: Shard,
        block: Block,
        correction: Correction,
        bands: Bands,
        recipients: Floats | None,
    ) -> None:
        axes, pools, flows = block.metric.axes, block.matcher.pools, correction.imbalance.flows
        assert isinstance(axes, LearnedAxes)
        self._score, fitted = bands.prediction.score, bands.prediction.fitted
        self._cuts = bands.cuts
        self._error, count = bands.fit_error, len(bands.columns)
        band = self._error.band_of(self._cuts, self._error.sums)
        self._donors, self._correction = block.rows_of(fitted), correction
        self._rows = axes.learned.covariates.rows(shard.donors[self._donors])
        self._inflation = 1 / (1 - self._score.leverages)
        cells, sites = shard.cells.size, pools.sites_of(fitted)
        ways = range(pools.count // pools.sites)
        parts = np.concatenate([pools.part_of(fitted, way) for way in ways])
        pool = np.concatenate([sites + way * pools.sites for way in ways])
        column = np.tile(np.arange(len(fitted)), len(ways))
        by_cell = csr_array((flows.weight, (flows.cell, flows.pool)), (cells, pools.count))
        self._flows = csr_array(block_diag([by_cell] * count))
        pool += band[column] * pools.count
        self._parts = csr_array((parts, (pool, column)), (count * pools.count, len(fitted)))
        place = np.minimum(np.searchsorted(correction.donors, fitted), len(correction.donors) - 1)
        weights = correction.weights[place] * (correction.donors[place] == fitted)
        tilts = correction.basis[correction.slots[place]] * weights[:, None]
        self._tilts = np.hstack([tilts * (band == n)[:, None] for n in range(count)])
        self._gaps, self.overshoot = None, np.zeros(count * cells)
        if recipients is not None:
            self._coefficients = np.kron(np.eye(count), correction.coefficients)
            is_served = np.tile(np.bincount(flows.cell, minlength=cells) > 0, count)
            self._gaps = recipients * is_served[:, None] - self._of_donors(shard, block, fitted)
            unit = self._error.model.link.unit / self._score.deviation
            self.overshoot = recipients[:, -1] * is_served * unit

    def changes(self, slopes: csr_array) -> Iterator[Change]:
        error, residuals = self._error, self._score.residuals
        rows = np.flatnonzero(np.diff(slopes.indptr))
        slopes, reaches = slopes[rows], len(rows) * len(residuals) <= _MOST_WEIGHTS
        step = max(_WEIGHTS_AT_ONCE // len(residuals), 1)
        for start in range(0, len(rows), step):
            slope = slopes[start : start + step]
            matched = slope @ self._flows @ self._parts
            if reaches and self._gaps is not None:
                used = np.arange(len(residuals))
                before = matched.toarray() + slope @ self._coefficients @ self._tilts.T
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
        error, flows, sites = self._error, correction.imbalance.flows, correction.sites
        assert isinstance(axes, LearnedAxes)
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
        slot, cells = positions_in(sites, pools.site_of_pool(flows.pool)), shard.cells.size
        tilts = correction.basis.T * sum_by(correction.slots, correction.weights, len(sites))
        matched = coo_array((flows.weight, (flows.cell, slot)), (cells, len(sites)))
        both = coo_array(vstack([matched, coo_array(tilts)]) @ to_kinds)
        rows = axes.learned.covariates.rows(shard.donors[block.rows_of(examples)])
        found = error.gradients(rows, both, self._cuts, place[examples])
        found = found.reshape(len(self._cuts) + 1, -1, error.width)
        by_band = found[:, :cells] + correction.coefficients @ found[:, cells:]
        return np.asarray(by_band.reshape(-1, error.width))


def _of_recipients(
    run: Run, block: Block, totals: LinkTotals, scores: Sequence[Bands]
) -> list[Floats | None]:
    """For each score, the gradient of each band's cells over their matched recipients."""
    widths = [len(each.columns) * each.fit_error.width for each in scores]
    if run.cells.size * sum(widths) > _MOST_GRADIENTS:
        return [None] * len(widths)
    task = partial(_gradients, block, run.cells, scores, bool(totals.outcome.unmatched.any()))
    return list(run.runner.batches.total(task, add_each))


def _gradients(
    block: Block, cells: Cells, scores: Sequence[Bands], has_unmatched: bool, batch: Batch
) -> list[Floats]:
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
    return [each.fit_error.gradients(rows, loads, each.cuts) for each in scores]
