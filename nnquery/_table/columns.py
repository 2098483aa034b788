"""Columns as the core reads them: gaps, conditions and weights."""

import math

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats
from nnquery._errors import InputError, counted

# Up to this length, a copy in NumPy is quicker than a query in Polars.
_SHORT = 1 << 15


def is_absent(series: pl.Series) -> Bools:
    """Where a value is null or NaN."""
    if series.dtype.is_float() and (len(series) < _SHORT or math.isnan(series.sum())):
        return np.asarray(np.isnan(series.to_numpy()))
    return series.is_null().to_numpy() if series.has_nulls() else np.zeros(len(series), np.bool_)


def is_true(series: pl.Series) -> Bools:
    """Where a condition holds. Null does not."""
    holds = series.cast(pl.Boolean)
    return (holds.fill_null(False) if holds.has_nulls() else holds).to_numpy()


def nan_as_null(series: pl.Series) -> pl.Series:
    """The column with one spelling of a missing value."""
    return series.fill_nan(None) if series.dtype.is_float() else series


def checked_weights(name: str, series: pl.Series, what: str = "weight") -> Floats:
    """Survey weights as floats, or an error."""
    if not (series.dtype.is_numeric() or series.dtype == pl.Boolean or series.is_empty()):
        raise InputError(f"The {what} {name!r} has type {series.dtype}. Cast it to a number.")
    weights = series.cast(pl.Float64).to_numpy()
    if bad := len(weights) - int(np.count_nonzero((weights >= 0) & (weights < np.inf))):
        raise InputError(
            f"The {what} {name!r} is null, negative or infinite in {counted(bad, 'row')}. Mend "
            "those weights, or set them to 0 to leave the rows out."
        )
    return weights


def checked_applies(name: str, series: pl.Series) -> Bools:
    """Where a question was asked, or an error."""
    if series.dtype not in (pl.Boolean, pl.Null):
        raise InputError(
            f"`applies` needs a Boolean column, and {name!r} has type {series.dtype}. Add a column "
            "that is true where the question was asked, and name that."
        )
    if series.has_nulls():
        raise InputError(
            f"`applies`: {name!r} is null in {counted(series.null_count(), 'row')}. Set it to true "
            "where the question was asked, and to false where it was not."
        )
    return is_true(series)
