"""Which summary each aggregate uses."""

import polars as pl

from nnquery._aggregates import AGGREGATES, Call
from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.moments import Moments
from nnquery._aggregates.reductions import Reduction
from nnquery._aggregates.summary import Sample, Summary
from nnquery._aggregates.weighted_rows import WeightedRows

_FAMILIES: dict[str, type[Summary]] = {
    "moments": Moments,
    "distribution": Distribution,
    "extreme": Reduction,
    "rows": WeightedRows,
}


def summarise(call: Call, sample: Sample, size: int, *, exact: bool = False) -> Summary:
    """Summarise rows. If `exact`, they are real and unweighted, and sums keep their type."""
    if exact and call.function == "sum":
        dtype = sample.values[0].dtype
        if dtype.is_integer() or dtype in (pl.Boolean, pl.Decimal, pl.Duration):
            return Reduction.of(call, sample, size)
    return _FAMILIES[AGGREGATES[call.function].family].of(call, sample, size)


def is_correctable(call: Call) -> bool:
    """Whether `debias` changes an aggregate. The others depend on which weights are positive."""
    is_moments = AGGREGATES[call.function].family == "moments"
    return is_moments or call.function in ("quantile", "histogram", "regression")
