"""The signs that an interval covers less often than it claims.

Each is judged by what it can do to the output at hand.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnquery._arrays import Floats, ratio, sum_rows_by
from nnquery._correction.regression import Correction
from nnquery._execution.blocks import Block
from nnquery._execution.run import Run
from nnquery._findings import reliability as told
from nnquery._findings.intervals import Remark
from nnquery._inference.bias import BiasSums, lack_of_fit
from nnquery._inference.boundaries import BoundarySums
from nnquery._inference.donor_influences import LinkedBlock
from nnquery._inference.fit_error import bias_beyond_donors
from nnquery._inference.group_slopes import bias_of_shared_slopes
from nnquery._inference.influence import is_of_spread
from nnquery._inference.informative_weights import bias_of_weights, evident_bias
from nnquery._inference.linearised import Linearisation, Linearised
from nnquery._inference.overlap import Overlap, shared_donors
from nnquery._inference.runs import added_by_runs
from nnquery._inference.tails import tail_doubts
from nnquery._inference.totals import observed_sums
from nnquery._inference.zeros import mostly_zero
from nnquery._planning.models import REGRESSION
from nnquery._table.batches import add_each
from nnquery._thresholds import (
    MANY_OBSERVED_ROWS,
    MOST_BIAS,
    MOST_CORRECTION,
    MOST_LEARNED_CORRECTION,
    MOST_MISFIT,
    MOST_SHIFT,
    NEGLIGIBLE_ERROR,
    POOR_OVERLAP,
    RUN_INFLATION,
)


@dataclass(frozen=True)
class Evidence:
    """What the doubts rest on. All of it is a sum over the donors.

    Attributes:
        is_raked: with `debias`, whether raking converged in every block that is borrowed from.
        moved: for each result row, the two figures of `_moves`.
        misfit: the worst of the corrections' `lack_of_fit`.
        of_slopes: for each result row, the two figures of `bias_of_shared_slopes`.
        shared: for each result row, the two counts of `shared_donors`.
        biases: unless a correction removes the bias, the sums of each block that the output reads.
        of_weights: for each result row, the two figures of `bias_of_weights`.
        at_boundaries: None if the query draws none through the covariates.
    """

    borrows: bool
    is_raked: bool
    moved: Floats | None
    misfit: float
    of_slopes: Floats
    shared: Floats
    biases: list[BiasSums]
    of_weights: Floats
    at_boundaries: BoundarySums | None

    @classmethod
    def of(cls, linearised: Linearised, blocks: Sequence[LinkedBlock]) -> "Evidence":
        """Gather it from the donors at hand."""
        linked, options = dict(linearised.table.blocks), linearised.plan.options
        shared = np.zeros((linearised.classes, 2))
        for block, flows, _, _ in blocks:
            shared += shared_donors(block, flows, linked[block].flows, linearised.classes)
        own, keys = linearised.grouping.own, linearised.own_keys
        shared = sum_rows_by(keys, shared, int(max(keys.max(initial=0), own.max(initial=0))) + 1)
        corrections = [(each.block, each.correction) for each in blocks if each.correction]
        moved, misfit = _moves(linearised, corrections) if corrections else None, 0.0
        of_slopes = np.zeros((2, linearised.grouping.size))
        if corrections and options.scale != "learned":
            of_slopes = bias_of_shared_slopes(linearised, corrections)
            misfit = max(lack_of_fit(linearised, each) for each in blocks if each.correction)
        is_biased = not options.debias or _lacks_products(linearised, corrections)
        is_biased &= bool(linearised.uncertain and linearised.grouping.size)
        biases = [
            BiasSums.of(linearised, block, totals)
            for block, totals in linked.items()
            if is_biased and (block.cells & linearised.cells).any()
        ]
        is_raked = all(correction.converged for _, correction in corrections)
        of_weights = bias_of_weights(linearised, blocks)
        steps = BoundarySums.of(linearised, blocks)
        corrected = is_raked, moved, misfit, of_slopes
        return cls(bool(blocks), *corrected, shared[own], biases, of_weights, steps)

    def __add__(self, other: "Evidence") -> "Evidence":
        """Donors are never split under a correction."""
        ours, theirs = self.at_boundaries, other.at_boundaries
        return replace(
            self,
            borrows=self.borrows or other.borrows,
            shared=self.shared + other.shared,
            biases=add_each(self.biases, other.biases),
            of_weights=self.of_weights + other.of_weights,
            at_boundaries=ours + theirs if ours and theirs else None,
        )


def _lacks_products(
    linearised: Linearised, corrections: Sequence[tuple[Block, Correction]]
) -> bool:
    """Whether the output rests on products that a correction had too few donors for."""
    is_learned = linearised.plan.options.scale == "learned"
    return bool(linearised.table.match.crossed) and any(
        each.width < (block.basis.leading if is_learned else block.basis.width)
        for block, each in corrections
    )


def _moves(linearised: Linearised, corrections: Sequence[tuple[Block, Correction]]) -> Floats:
    """How far the corrections move each result row; and their squares, where that is a doubt."""

    def moved(form: Callable[[Correction], Correction] = lambda whole: whole) -> Floats:
        return np.asarray(sum(linearised.moved_by(block, form(c)) for block, c in corrections))

    plan, is_crossed = linearised.plan, bool(linearised.table.match.crossed)
    if plan.options.scale == "learned":
        # Bends are there to move the spread. Products only give recipients back their own values.
        full = moved(lambda c: c.linear) if is_crossed else moved()
        return np.array([full, 0 * full])
    full = moved()
    if any(call.function == REGRESSION for each in plan.query.outputs for call in each.calls):
        # Products are there to move its slopes.
        return np.array([full, 0 * full])
    plain = moved(lambda c: c.plain) if is_crossed else full
    return np.array([full, plain - moved(lambda c: c.linear)])


@np.errstate(all="ignore")
def doubts(
    run: Run,
    linearisation: Linearisation,
    evidence: Evidence,
    effective: Floats,
    errors: tuple[Floats, Floats],
) -> list[Remark]:
    """Result rows on which the matching casts doubt.

    Args:
        effective: Kish's number of rows for the query's target.
        errors: the standard error for that target, and for the table.
    """
    se, table_se = errors
    bias = sum((each.bias(len(se)) for each in evidence.biases), np.zeros(len(se)))
    found = tail_doubts(run, linearisation, effective)
    of_zeros = mostly_zero(run, linearisation, effective).within(~found[0].rows)
    of_weights = evident_bias(evidence.of_weights, se)
    of_slopes = evident_bias(evidence.of_slopes * [np.ones(len(se)), table_se**2], se)
    across, beyond = np.zeros(len(se)), ratio(np.abs(bias_beyond_donors(run, linearisation)), se)
    found.append(Remark(beyond >= MOST_BIAS, told.BeyondDonors, (beyond,)))
    if evidence.borrows and evidence.at_boundaries:
        across = evident_bias(evidence.at_boundaries.bias(len(se)), se)
        found.append(Remark(across >= MOST_BIAS, told.BorrowsAcross, (across,)))
    if evidence.borrows:
        is_spread = any(map(is_of_spread, linearisation.influences))
        is_learned = run.plan.options.scale == "learned"
        found += _match_doubts(evidence, bias, of_slopes, se, is_learned, is_spread)
        figures = of_weights, run.plan.options.source == "onto"
        found.append(Remark(of_weights >= MOST_BIAS, told.InformativeWeight, figures))
        factor = np.sqrt(1 + added_by_runs(run, linearisation) * ratio(table_se, se) ** 2)
        found.append(Remark(factor >= RUN_INFLATION, told.RecipientsInRuns, (factor,)))
    if run.plan.options.source != "all_rows" or not any(r.rows.any() for r in (*found, of_zeros)):
        return [*found, of_zeros]
    # A few borrowed rows among many observed ones cannot harm the result, whatever their donors.
    rows, totals, squares = run.runner.over_shards(partial(observed_sums, linearisation))
    sampling_error = np.sqrt(np.maximum(squares - ratio(totals**2, rows), 0))
    moved = bias if evidence.moved is None else evidence.moved[0]
    biases = bias, moved, *(se * [of_weights, of_slopes, across, beyond])
    reach = np.fmax.reduce(np.abs([table_se, *biases]))
    is_negligible = (reach < NEGLIGIBLE_ERROR * sampling_error) & (rows >= MANY_OBSERVED_ROWS)
    # Donors that are all 0 show too small an error, so there their number must tell.
    of_zeros = of_zeros.within(2 * effective > NEGLIGIBLE_ERROR**2 * rows)
    return [*(each.within(~is_negligible) for each in found), of_zeros]


def _match_doubts(
    evidence: Evidence,
    bias: Floats,
    of_slopes: Floats,
    se: Floats,
    is_learned: bool,
    is_spread: bool,
) -> Iterator[Remark]:
    overlap = Overlap.of(evidence.shared)
    yield Remark(overlap.at_least >= POOR_OVERLAP, told.PoorOverlap, (overlap.estimate,))
    errors = ratio(np.abs(bias), se)
    if evidence.moved is None:
        yield Remark(errors >= MOST_BIAS, told.PossibleBias, (errors, is_learned))
        return
    moved, shifted = ratio(np.abs(evidence.moved), se)
    is_large = moved > (
        MOST_LEARNED_CORRECTION if is_learned and not is_spread else MOST_CORRECTION
    )
    yield Remark(np.full(len(se), not evidence.is_raked), told.Unbalanced)
    yield Remark(is_large, told.LargeCorrection, (moved, is_learned))
    is_unsteady, left = (shifted > MOST_SHIFT) & ~is_large, moved * evidence.misfit
    yield Remark(is_unsteady, told.UnsteadyCorrection, (shifted,))
    yield Remark(errors >= MOST_BIAS, told.PartialCorrection, (errors, is_learned))
    is_poor = (left >= MOST_MISFIT) & ~is_large & ~is_unsteady
    yield Remark(is_poor, told.PoorFit, (left,))
    # Where the regression suits no group, their own slopes part from it too.
    is_own = (of_slopes >= MOST_BIAS) & ~(is_large | is_unsteady | is_poor)
    yield Remark(is_own, told.SharedCorrection, (of_slopes,))
