"""How many rows or clusters a coefficient of a regression rests on.

A robust error is made of residuals, and a fit passes close to the few rows that decide one of its
coefficients. So the residuals cannot show that they are few, but the predictors can: with `S` each
unit's partial leverage, their effective number is `(sum of S)² / sum of S²`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnquery._aggregates.weighted_rows import WeightedRows
from nnquery._arrays import Floats, Ints, ratio, sum_by
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.weighted import Weighting
from nnquery._findings import intervals as told
from nnquery._findings.intervals import Remark
from nnquery._inference.design.cluster_sums import WEIGHT, Request, U
from nnquery._inference.design.influences import gather
from nnquery._inference.score import Score
from nnquery._thresholds import FEW_DECIDING_UNITS, ONE_DECIDING_UNIT

# Counting clusters takes a pass. It is spared if even clusters this much larger than the mean would
# be many.
_LARGE_CLUSTER = 5


@dataclass(frozen=True)
class _Leverage(Score):
    """A row's partial leverage for each unit of its weight, but for a constant factor."""

    def at(self, rows: Ints, values: Sequence[Floats]) -> Floats:
        linear, along = self.projected(rows, values)
        return along**2 * self.model.variance(self.model.mean(linear))


@np.errstate(all="ignore")
def deciding_units(
    run: Run,
    weighting: Weighting | None,
    grouping: Grouping,
    score: Score,
    rows: WeightedRows,
    values: Sequence[Floats],
) -> tuple[Floats, list[Remark]]:
    """The most degrees of freedom that a coefficient can have, and where one unit decides it."""
    leverage = _Leverage(score.part, score.model, score.coefficients, score.directions)
    # A correction spreads weights of either sign over donors that stand for no row.
    weights = rows.headcount if run.plan.options.debias else rows.weight
    parts = weights * leverage.at(rows.group, values)
    # Donors that share one recipient are no more than that row.
    squares = ratio(parts**2, np.minimum(rows.headcount, 1))
    found = [_judged(rows.group, rows.size, (parts, squares, rows.headcount), told.OneDecidingRow)]
    if (samples := run.samples) is not None and any(design.psu for design in samples.designs):
        size = run.counts.by_pattern.total() / max(samples.is_cluster.sum(), 1)
        if (found[0].effective < FEW_DECIDING_UNITS[0] * _LARGE_CLUSTER * size).any():
            request = Request(samples, rows.size, with_variance=True, with_replicates=False)
            row, unit, sums = gather(run, weighting, grouping, [leverage], request)[0].by_unit()
            is_drawn = samples.is_cluster[unit] & (samples.F[samples.stratum[unit]] < 1)
            amounts = sums[U], is_drawn * sums[U] ** 2, 1.0 * (sums[WEIGHT] > 0)
            found.append(_judged(row, rows.size, amounts, told.OneDecidingCluster))
    return np.min([each.freedom for each in found], axis=0), [each.remark for each in found]


class _Units(NamedTuple):
    effective: Floats
    freedom: Floats
    remark: Remark


def _judged(row: Ints, size: int, amounts: Sequence[Floats], kind: type[told.NoInterval]) -> _Units:
    """From the units' result rows, and their `S`, their `S²` and how many each counts for."""
    total, squares, count = (sum_by(row, each, size) for each in amounts)
    effective, (most, share) = total**2 / squares, FEW_DECIDING_UNITS
    freedom = np.where(effective < np.minimum(most, share * count), effective - 1, np.inf)
    return _Units(effective, freedom, Remark(effective < ONE_DECIDING_UNIT, kind))
