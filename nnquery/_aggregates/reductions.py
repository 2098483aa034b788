"""Aggregates that ignore the size of weights, and so keep their argument's exact type."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from nnquery._aggregates import Call
from nnquery._aggregates.summary import Moves, Sample, Summary, by_group


@dataclass(frozen=True)
class Reduction(Summary):
    """A minimum, a maximum, or an unweighted sum of integers, decimals or durations."""

    values: pl.Series

    @classmethod
    def of(cls, call: Call, sample: Sample, size: int) -> Self:
        values = sample.values[0]
        if call.function == "sum" and (values.dtype.is_integer() or values.dtype == pl.Boolean):
            values = values.cast(pl.Int128)
        rows = pl.DataFrame({"group": sample.group, "value": values})
        reduced = rows.drop_nulls().group_by("group").agg(_reduce(call, values.dtype))
        return cls(call, size, values.dtype, by_group(reduced, size))

    def regroup(self, moves: Moves, size: int) -> Self:
        return self.of(
            self.call, Sample(moves.target, [self.values[moves.source]], None, None), size
        )

    def __add__(self, other: Self) -> Self:
        source = np.arange(2 * self.size)
        stacked = replace(self, values=pl.concat([self.values, other.values]))
        return stacked.regroup(Moves(source, source % max(self.size, 1)), self.size)

    def value(self) -> pl.Series:
        if self.call.when_empty is None:
            return self.values
        return self.values.fill_null(pl.lit(self.call.when_empty).cast(self.values.dtype))


def _reduce(call: Call, dtype: pl.DataType) -> pl.Expr:
    value = pl.col("value")
    nans = dict(call.parameters).get("nans") if dtype.is_float() else None
    if call.function == "sum":
        return value.sum()
    if dtype.is_nested():
        return value.sort(descending=call.function == "max").first()
    if call.function == "max":
        return value.max() if nans is None else value.nan_max()
    return value.nan_min() if nans == "spread" else value.min()
