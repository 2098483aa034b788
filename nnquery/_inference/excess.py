"""How much too high a spread may be, where it has more donors than rows.

Real values lose a row's share of their variance to their own mean. Borrowed ones lose a donor's.
"""

from collections.abc import Sequence

import numpy as np

from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import Summary
from nnquery._arrays import Floats
from nnquery._planning.plan import Plan, PlannedOutput
from nnquery._planning.query import Term

_POWER_OF_VARIANCE = {"var": 1.0, "cov": 1.0, "std": 0.5}


@np.errstate(all="ignore")
def without_excess(
    plan: Plan, output: PlannedOutput, summaries: Sequence[Summary], donors: Floats
) -> Floats | None:
    """By aggregate and result row, the factor that takes the most excess off. None if all 1."""
    factors = np.ones((len(summaries), len(donors)))
    for factor, planned, summary in zip(factors, output.calls, summaries, strict=True):
        call = planned.call
        terms = (each for each in call.arguments if isinstance(each, Term))
        # A covariance with an own value has no excess, and what it is divided by is left too.
        if call.function == "cov" and any(t.reads.isdisjoint(plan.options.columns) for t in terms):
            return None
        if call.function in _POWER_OF_VARIANCE and planned.borrowed_parts():
            assert isinstance(summary, Moments)
            kept = (1 - 1 / summary.rows) / (1 - 1 / np.fmax(donors, summary.rows))
            factor[:] = np.where(kept > 0, kept, 1) ** _POWER_OF_VARIANCE[call.function]
    return factors if (factors != 1).any() else None
