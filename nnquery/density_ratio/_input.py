"""Users' tables as float matrices, in which NaN marks a missing value."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from nnquery._arrays import Floats
from nnquery._errors import InputError, counted, listing

Names = list[str] | None


class _InputTypeError(InputError, TypeError):
    """Input of the wrong type, for which scikit-learn's callers expect a TypeError."""


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn scikit-learn's complaints into nnquery's errors, naming the input at fault."""
    try:
        yield
    except (TypeError, ValueError) as error:
        refusal = _InputTypeError if isinstance(error, TypeError) else InputError
        raise refusal(f"Cannot use {what}. {error}") from error


def read_table(
    estimator: BaseEstimator, table: Any, what: str, *, reset: bool, flat: bool = False
) -> Floats:
    """The table's values. Its columns are recorded on `estimator` if `reset`, else checked.

    Args:
        estimator: Where the number and names of the columns are kept.
        table: A Polars or pandas frame, or anything that NumPy reads.
        what: What to call the table in an error.
        reset: Whether this is the first table of a fit.
        flat: Whether a series or 1-D array is taken as one column.
    """
    with blaming(what):
        _refuse_non_numeric(table)
        if isinstance(table, np.ma.MaskedArray):
            table = np.ma.filled(table.astype(np.float64), np.nan)
        if flat and is_flat(table) and (reset or estimator.n_features_in_ == 1):
            table = _as_column(table, named=not reset and hasattr(estimator, "feature_names_in_"))
        values: Floats = validate_data(
            estimator, table, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
        )
    return values


def is_flat(table: Any) -> bool:
    """Whether this is a series, a 1-D array or a plain list."""
    if isinstance(table, list | tuple):
        return not table or np.ndim(table[0]) == 0
    return len(table.shape if hasattr(table, "shape") else np.asarray(table).shape) == 1


def names_of(estimator: BaseEstimator) -> Names:
    """The column names that `read_table` recorded, if the table had any."""
    return list(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None


def with_names(values: Floats, names: Names) -> pl.DataFrame | Floats:
    """The values in the form that an inner estimator needs to see the column names."""
    return values if names is None else pl.DataFrame(values, schema=names, orient="row")


def require_complete(values: Floats, what: str, remedy: str) -> None:
    """Refuse rows that have a missing value."""
    incomplete = int(np.isnan(values).any(axis=1).sum())
    if incomplete:
        raise InputError(
            f"There is NaN or null in {counted(incomplete, 'row')} of {what}. {remedy}"
        )


def check_fraction(value: Any, name: str) -> None:
    """Refuse an option that is not strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must be a number above 0 and below 1, not {value!r}.")


def _as_column(series: Any, *, named: bool) -> Any:
    """As in scikit-learn, a series' name does not count, unless a name was fitted."""
    if named and getattr(series, "name", None):
        return series.to_frame()
    if hasattr(series, "isna"):  # NumPy cannot turn pandas' NA into a float.
        series = series.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.asarray(series).reshape(-1, 1)


def _refuse_non_numeric(table: Any) -> None:
    """NumPy would turn dates into numbers, and a missing date into -9e18."""
    if isinstance(table, pl.LazyFrame):
        raise TypeError("It is a LazyFrame: call .collect() first.")
    if type(table).__module__.startswith("pyarrow"):
        table = pl.from_arrow(table.slice(0, 0))
    if isinstance(table, pl.DataFrame | pl.Series):
        schema = pl.DataFrame(table).schema
        bad = [n for n, t in schema.items() if not (t.is_numeric() or t in (pl.Boolean, pl.Null))]
    elif hasattr(table, "columns") and hasattr(table, "dtypes"):
        bad = [name for name, dtype in table.dtypes.items() if _is_time_or_level(dtype)]
    else:
        dtype = getattr(table, "dtype", None)
        bad = [str(dtype)] if _is_time_or_level(dtype) else []
    if bad:
        raise TypeError(
            f"Columns must be numeric, unlike {listing(map(repr, bad))}. "
            "Cast or encode them as numbers."
        )


def _is_time_or_level(dtype: Any) -> bool:
    return getattr(dtype, "kind", None) in ("m", "M") or str(dtype) in ("category", "str", "string")
