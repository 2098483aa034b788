"""How each type of column is read for matching."""

import numpy as np
import polars as pl

from nnquery._arrays import Floats
from nnquery._errors import InputError
from nnquery._frames import is_text

SECONDS_A_DAY = 86_400
# Up to here, a float holds every whole number.
WHOLE_FLOATS = 2**53
_SECONDS = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def is_measurable(dtype: pl.DataType) -> bool:
    """Whether there is a distance on a type."""
    is_number = dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Null)
    return is_number or is_text(dtype) or is_period(dtype)


def is_period(dtype: pl.DataType) -> bool:
    """Those of pandas are stored as a count of months, or whatever their step is."""
    return isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.period"


def check_measurable(name: str, dtype: pl.DataType) -> None:
    """Refuse a covariate whose type has no distance."""
    if not is_measurable(dtype):
        raise InputError(
            f"{name!r} has type {dtype}, on which there is no distance. Match on numbers, dates, "
            "booleans or text: split it into such columns, or move it to `exact`."
        )


def is_whole(dtype: pl.DataType) -> bool:
    """Whether it holds only whole numbers. Some warehouses export every integer as a decimal."""
    return dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale)


def ticks(series: pl.Series) -> pl.Series:
    """A numeric column that is not of floats, as the integers that it is stored in."""
    if series.dtype.is_integer():  # Even an idle `to_physical` runs a query.
        return series
    if is_period(series.dtype):
        return series.ext.storage()
    return series.cast(pl.UInt8) if series.dtype in (pl.Boolean, pl.Null) else series.to_physical()


def tick_size(dtype: pl.DataType) -> float:
    """One tick in the units of `scale="none"`: days for dates, seconds for other times."""
    if isinstance(dtype, pl.Decimal):
        return 10.0**-dtype.scale
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return _SECONDS[dtype.time_unit]
    return _SECONDS["ns"] if dtype == pl.Time else 1.0


def offsets_from(series: pl.Series, origin: int, magnitude: float) -> tuple[Floats, Floats | None]:
    """A numeric column less `origin`, with NaN in its gaps, and what rounding took from that.

    `magnitude` bounds the column's absolute values.
    """
    if series.dtype.is_float():
        # The shortest decimal is what was typed: widened, 0.2 would not be midway from 0.1 to 0.3.
        typed = series if series.dtype == pl.Float64 else series.cast(pl.String).cast(pl.Float64)
        return typed.to_numpy(), None
    if magnitude < WHOLE_FLOATS / 2:
        stored = ticks(series)
        stored = stored.cast(pl.Int64) if stored.dtype in (pl.Int128, pl.UInt128) else stored
        if stored.has_nulls():
            stored = stored.cast(pl.Float64)
        return np.subtract(stored.to_numpy(), origin, dtype=np.float64), None
    exact = ticks(series).cast(pl.Int128) - pl.Series([origin], dtype=pl.Int128)
    rounded = exact.cast(pl.Float64)
    residue = (exact - rounded.cast(pl.Int128)).cast(pl.Float64).fill_null(0)
    return rounded.to_numpy(), residue.to_numpy()
