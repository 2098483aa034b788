"""What is kept of weighted rows so that an aggregate can be computed, merged and regrouped."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from nnquery._aggregates import AGGREGATES, Aggregate, Call
from nnquery._arrays import Bools, Floats, Ints
from nnquery._errors import UnsupportedQueryError

# The ticks of an infinite timestamp, in DuckDB and in the files that it writes.
_ENDLESS = 2**63 - 1


class Sample(NamedTuple):
    """Weighted rows in groups, with a value for each of an aggregate's arguments.

    Attributes:
        weight: None means all ones.
        headcount: the rows represented, which is the weight with no survey weights.
        donors: the donor's row that each is a reading of, if they are not real rows.
    """

    group: Ints
    values: Sequence[pl.Series]
    weight: Floats | None
    headcount: Floats | None
    donors: Ints | None = None


class Moves(NamedTuple):
    """Each `target` group receives its `source` group, times `weight` and `headcount`."""

    source: Ints
    target: Ints
    weight: Floats | None = None
    headcount: Floats | None = None


@dataclass(frozen=True)
class Summary(ABC):
    """One aggregate's state, for each of `size` groups. `dtype` is its first argument's type."""

    call: Call
    size: int
    dtype: pl.DataType

    @classmethod
    @abstractmethod
    def of(cls, call: Call, sample: Sample, size: int) -> Self:
        """Summarise rows."""

    @abstractmethod
    def regroup(self, moves: Moves, size: int) -> Self:
        """The summary of other groups, made of multiples of these."""

    @abstractmethod
    def __add__(self, other: Self) -> Self:
        """The summary of both sets of rows."""

    @abstractmethod
    def value(self) -> pl.Series:
        """The aggregate of each group."""

    @property
    def declaration(self) -> Aggregate:
        """The aggregate's entry in `AGGREGATES`."""
        return AGGREGATES[self.call.function]

    @property
    def parameters(self) -> dict[str, Any]:
        """The call's constants."""
        return dict(self.call.parameters)


def as_floats(call: Call, series: pl.Series) -> Floats:
    """An argument's values as numbers. Times are counted in their ticks."""
    dtype = series.dtype
    if dtype.is_temporal():
        ticks = series.to_physical().cast(pl.Float64).to_numpy()
        is_endless = np.abs(ticks) >= _ENDLESS if dtype == pl.Datetime else False
        return np.where(is_endless, np.copysign(np.inf, ticks), ticks)
    if not dtype.is_numeric() and dtype not in (pl.Boolean, pl.Null):
        raise UnsupportedQueryError(
            f"`{call.text}` needs numbers, but its argument has type {dtype}. Cast it, or group "
            "by it and count."
        )
    return series.cast(pl.Float64).to_numpy()


def with_nulls(values: Floats | pl.Series, null: Bools) -> pl.Series:
    """A series that is null where told."""
    series = pl.Series(values)
    if not null.any():
        return series
    # Polars cannot scatter into lists.
    return series.gather(pl.Series(np.arange(len(null))).scatter(np.flatnonzero(null), None))


def in_units_of(dtype: pl.DataType, values: pl.Series) -> pl.Series:
    """Numbers of ticks as times again. A date between two days needs a time of day."""
    if not dtype.is_temporal():
        return values
    if dtype == pl.Date:
        dtype, values = pl.Datetime("us"), values * 86_400_000_000
    values = values.fill_nan(None).round()
    if dtype != pl.Datetime:
        return values.cast(pl.Int64).cast(dtype)
    endless = values.sign().cast(pl.Int64) * _ENDLESS
    return values.cast(pl.Int64, strict=False).fill_null(endless).cast(dtype)


def by_group(frame: pl.DataFrame, size: int) -> pl.Series:
    """The `value` of each `group` in `range(size)`; null for one that the frame lacks."""
    row = np.full(size, frame.height)
    row[frame["group"].to_numpy()] = np.arange(frame.height)
    return frame["value"].extend_constant(None, 1).gather(row)


def snap_to_whole(amounts: Floats) -> Floats:
    """Sums of shares drift, so make whole again what is whole but for rounding."""
    whole = np.rint(amounts)
    return np.where(
        np.abs(amounts - whole) <= np.minimum(1e-10 * np.abs(whole), 1e-3), whole, amounts
    )
