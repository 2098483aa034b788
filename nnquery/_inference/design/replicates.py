"""Aggregates under each replicate. The match is made once: each total moves by its influences."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nnquery._aggregates.moments import Moments, Power
from nnquery._aggregates.summary import Summary
from nnquery._arrays import Floats
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.weighted import Weighting
from nnquery._inference.design.cluster_sums import Request
from nnquery._inference.design.influences import gather
from nnquery._inference.design.variance import replicated_se, variance_of
from nnquery._inference.influence import Influence, of_moments, of_sums
from nnquery._inference.variance import Variance
from nnquery._planning.plan import PlannedCall

# A total that a replicate takes this close to 0 has lost all its rows.
_NOTHING = 1e-10


class Replication:
    """For one output. Its matrices have a row for each result row, and a column for each replicate.

    With two designs, the columns of the first come first.
    """

    def __init__(self, run: Run, weighting: Weighting | None, grouping: Grouping) -> None:
        self._where = run, weighting, grouping
        assert run.samples is not None
        self._request = Request(run.samples, grouping.size)

    def deviations(self, influences: Sequence[Influence]) -> Floats:
        """How far each replicate moves a sum of influences."""
        return gather(*self._where, influences, self._request).clusters.deviations()

    def values(
        self,
        call: PlannedCall,
        summary: Summary,
        value: Floats,
        influences: Sequence[Influence],
        linear: Floats | None = None,
    ) -> Floats:
        """An aggregate, computed again from its sums. A quantile moves as its influences say.

        Args:
            linear: the `deviations` of its influences, if they are known already.
        """
        function = call.call.function
        if not isinstance(summary, Moments) or function in ("count", "sum", "mean"):
            linear = self.deviations(influences) if linear is None else linear
            if not isinstance(summary, Moments) or function != "mean":
                return _moved(value, linear)
            with np.errstate(all="ignore"):
                weight = self._sum(call, summary, (0, 0))
                return np.asarray(value[:, None] + linear * summary.weight[:, None] / weight)
        sums = {power: self._sum(call, summary, power) for power in summary.sums}
        count = sums[0, 0].shape[1]
        every = replace(
            summary,
            size=summary.size * count,
            counts=summary.counts.repeat(count),
            centres=[centre.repeat(count) for centre in summary.centres],
            sums={power: each.ravel() for power, each in sums.items()},
        )
        return every.value().cast(pl.Float64).to_numpy().reshape(summary.size, count)

    def _sum(self, call: PlannedCall, summary: Moments, power: Power) -> Floats:
        powers = [power] if power == (0, 0) else summary.sums
        ones = {each: np.full(summary.size, float(each == power)) for each in powers}
        influences = of_sums(call, ones, summary.centres if any(power) else [])
        return _moved(summary.sums[power], self.deviations(influences))


def variance_of_moments(
    run: Run, weighting: Weighting | None, grouping: Grouping, call: PlannedCall, summary: Summary
) -> Variance:
    """The variance of one function of moments, which each replicate computes again."""
    variance = variance_of(run, weighting, grouping, influences := of_moments(call, summary))
    if not variance.deviations.size:
        return variance
    value, replication = summary.value().to_numpy(), Replication(run, weighting, grouping)
    values = replication.values(call, summary, value, influences, variance.deviations)
    return replace(variance, se=replicated_se(run, values - value[:, None], variance.unreplicated))


def _moved(totals: Floats, deviations: Floats) -> Floats:
    moved = totals[:, None] + deviations
    return np.where(np.abs(moved) <= _NOTHING * np.abs(totals[:, None]), 0, moved)
