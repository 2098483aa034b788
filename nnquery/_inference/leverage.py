"""How many rows or clusters a coefficient of a regression rests on.

A robust error is made of residuals, and a fit passes close to the few rows that decide one of its
coefficients. So the residuals cannot show that they are few, but the predictors can: with `S` each
unit's partial leverage, their effective number is `(sum of S)² / sum of S²`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnquery._aggregates.regression import Model
from nnquery._aggregates.weighted_rows import WeightedRows
from nnquery._arrays import Floats, Ints, ratio, sum_by
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.weighted import Weighting
from nnquery._findings import intervals as told
from nnquery._findings.intervals import Remark
from nnquery._findings.reliability import FewEvents
from nnquery._inference.design.cluster_sums import WEIGHT, Request, U
from nnquery._inference.design.influences import gather
from nnquery._inference.design.variance import replicated_se
from nnquery._inference.score import Score
from nnquery._inference.variance import Variance, is_for_population
from nnquery._thresholds import (
    DECIDING_BORROWED,
    EVENTS_PER_TERM,
    FEW_DECIDING_SHARE,
    FEW_DECIDING_UNITS,
    FITTED_CLUSTERS,
    FITTED_DESIGN_EFFECT,
    ONE_DECIDING_UNIT,
)

# Counting clusters takes a pass. It is spared if even clusters this much larger than the mean would
# be many.
_LARGE_CLUSTER = 3


@dataclass(frozen=True)
class _Leverage(Score):
    """A row's partial leverage for each unit of its weight, but for a constant factor."""

    def at(self, rows: Ints, values: Sequence[Floats]) -> Floats:
        linear, along = self.projected(rows, values)
        return along**2 * self.model.variance(self.model.mean(linear))


@np.errstate(all="ignore")
def with_deciding_units(
    run: Run,
    weighting: Weighting | None,
    grouping: Grouping,
    score: Score,
    rows: WeightedRows,
    values: Sequence[Floats],
    variance: Variance,
) -> Variance:
    """A coefficient's variance, with no more degrees of freedom than its deciding units give."""
    leverage = _Leverage(score.part, score.model, score.coefficients, score.directions)
    # A correction spreads weights of either sign over donors that stand for no row.
    weights = rows.headcount if run.plan.options.debias else rows.weight
    parts = weights * leverage.at(rows.group, values)
    # Donors that share one recipient are no more than that row.
    squares = ratio(parts**2, np.minimum(rows.headcount, 1))
    found = [_judged(rows.group, rows.size, (parts, squares, rows.headcount), told.OneDecidingRow)]
    samples, applies = run.samples, np.ones(rows.size, dtype=np.bool_)
    if not is_for_population(run):
        own = ratio(parts, rows.headcount) * (run.plan.options.source == "all_rows")
        whole, observed = (sum_by(rows.group, each, rows.size) for each in (parts, own))
        applies = variance.borrows & (observed < (1 - DECIDING_BORROWED) * whole)
    elif samples is not None and (
        units := samples.is_cluster.sum() or variance.deviations.shape[1]
    ):
        size = run.counts.by_pattern.total() / units
        if (found[0].effective < FEW_DECIDING_UNITS * _LARGE_CLUSTER * size).any():
            influences = rows.weight * score.at(rows.group, values)
            deff = variance.se**2 / sum_by(rows.group, influences**2, rows.size)
            found.append(_of_clusters(run, weighting, grouping, leverage, deff))
    most = np.where(applies, np.min([each.freedom for each in found], axis=0), np.inf)
    remarks = [*(each.remark.within(applies) for each in found), *variance.remarks]
    return replace(variance, freedom=np.fmin(variance.freedom, most), remarks=remarks)


def few_events(model: Model, rows: WeightedRows, outcome: Floats, terms: Ints) -> Remark:
    """A logistic or Poisson score rests on the events, however many other rows there are."""
    sides = [outcome > 0, *[outcome < 1] * (model.family == "logistic")]
    once = np.minimum(rows.headcount, 1)
    events = np.min([sum_by(rows.group, once * side, rows.size) for side in sides], axis=0).round()
    # Counts that are seldom 0, and fractions, have no rarer outcome.
    is_rarer = events <= sum_by(rows.group, once, rows.size).round() / 2
    return Remark(is_rarer & (events < EVENTS_PER_TERM * terms), FewEvents, (events,))


class _Units(NamedTuple):
    effective: Floats
    freedom: Floats
    remark: Remark


def _judged(row: Ints, size: int, amounts: Sequence[Floats], kind: type[told.NoInterval]) -> _Units:
    """From the units' result rows, and their `S`, their `S²` and how many each counts for."""
    total, squares, count = (sum_by(row, each, size) for each in amounts)
    effective, few = total**2 / squares, np.minimum(FEW_DECIDING_UNITS, FEW_DECIDING_SHARE * count)
    freedom = np.where(effective < few, effective - 1, np.inf)
    return _Units(effective, freedom, Remark(effective < ONE_DECIDING_UNIT, kind))


def _of_clusters(
    run: Run, weighting: Weighting | None, grouping: Grouping, leverage: _Leverage, deff: Floats
) -> _Units:
    """`deff` is the coefficient's variance, over what independent rows would give."""
    samples = run.samples
    assert samples is not None
    is_blind = not samples.is_cluster.any()
    request = Request(samples, grouping.size, with_variance=True, with_replicates=is_blind)
    clusters = gather(run, weighting, grouping, [leverage], request).clusters
    row, unit, sums = clusters.by_unit()
    if is_blind:
        # The replicates' variance of a total is about the sum of its clusters' squares.
        squares = replicated_se(run, deviations := clusters.deviations(), 0) ** 2
        amounts = sum_by(row, sums[U], grouping.size), squares, 0 * squares + deviations.shape[1]
        row = np.arange(grouping.size)
    else:
        is_drawn = samples.is_cluster[unit] & (samples.F[samples.stratum[unit]] < 1)
        amounts = sums[U], is_drawn * sums[U] ** 2, 1.0 * (sums[WEIGHT] > 0)
    found = _judged(row, grouping.size, amounts, told.OneDecidingCluster)
    # Where each of a few clusters has a term of its own, their residuals add up to nothing.
    is_fitted = (found.effective < FITTED_CLUSTERS) & (deff < FITTED_DESIGN_EFFECT)
    return found._replace(remark=Remark(found.remark.rows | is_fitted, told.OneDecidingCluster))
