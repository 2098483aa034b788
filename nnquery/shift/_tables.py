"""What scikit-learn takes as `X`, read as Polars columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from nnquery._errors import InputError, listing, suggest
from nnquery._frames import to_frame


class Features:
    """A table whose columns are converted only when they are asked for.

    It has no length, so cross-validation hands it to `fit` whole, where it would cut an array
    that happens to be as long as `X` into folds.

    Attributes:
        what: the argument's name, for messages.
        table: a Polars or pandas frame, or a dense or sparse matrix.
        labels: the table's own labels for its columns, of any type, if it has them.
        is_named: whether the table names its columns. As in scikit-learn, only strings count.
        names: those names, or else the ones that Polars would give.
    """

    def __init__(self, table: Any, what: str) -> None:
        self.what = what
        self.table: Any = table.table if isinstance(table, Features) else _opened(table, what)
        self.labels = labels = list(getattr(self.table, "columns", ()))
        self.is_named = bool(labels) and all(isinstance(label, str) for label in labels)
        self.rows, width = self.table.shape
        self.names: list[str] = labels if self.is_named else [f"column_{i}" for i in range(width)]
        if not self.rows or not width:
            raise InputError(f"{what} has no {'columns' if self.rows else 'rows'} to match.")
        if len(set(self.names)) < width:
            raise InputError(f"{what} has two columns of one name. Rename one.")

    def read(self, positions: Sequence[int], names: Sequence[str]) -> pl.DataFrame:
        """The columns at some positions, under these names."""
        return pl.DataFrame({n: self.column(p) for p, n in zip(positions, names, strict=True)})

    def in_form_of(self, source: "Features", model: Any, weight: Sequence[str] = ()) -> Any:
        """The table with just those of another's columns that a model takes, in that one's order.

        The `weight` may be the other's alone.
        """
        if not (self.is_named and source.is_named):
            return self.table
        wanted = [n for n in source.taken_by(model) if n in self.names or n not in weight]
        if absent := [name for name in wanted if name not in self.names]:
            raise InputError(
                f"{self.what} has no column {listing(map(repr, absent))}, which the model needs "
                f"for its prediction. {suggest(absent[0], self.names)}"
            )
        return self.table[wanted]

    def taken_by(self, model: Any) -> list[str]:
        """The columns that a model may read. Only scikit-learn's own surely name them all."""
        while type(model).__module__.startswith("nnquery."):  # An adapter hands its rows on.
            model = getattr(model, "estimator_", None)
        is_theirs = type(model).__module__.startswith("sklearn.")
        named = set(getattr(model, "feature_names_in_", ()) if is_theirs else ())
        taken = [name for name in self.names if name in named]
        return taken if named and len(taken) == len(named) else self.names

    def column(self, position: int) -> pl.Series:
        """The column at a position."""
        table = self.table
        if isinstance(table, pl.DataFrame):
            return table.to_series(position)
        if hasattr(table, "iloc"):
            return _eager(table.iloc[:, position].to_frame(self.names[position])).to_series()
        is_sparse = hasattr(table, "tocsc")
        values = table[:, [position]].toarray()[:, 0] if is_sparse else table[:, position]
        try:
            return _series(values)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"Column {position} of {self.what} must hold values of one type: real numbers, "
                "text, booleans or times. Convert it, or leave it out with `on`."
            ) from error


def _opened(table: Any, what: str) -> Any:
    """A Polars or pandas frame, or a dense or sparse matrix. A series is one column."""
    if hasattr(table, "to_frame"):
        is_named = isinstance(table.name, str) and table.name
        table = table.to_frame(table.name if is_named else "column_0")
    if hasattr(table, "iloc"):
        return table
    if hasattr(table, "tocsc"):
        return table.tocsc() if table.ndim == 2 else table.toarray()[:, None]
    if isinstance(table, pl.LazyFrame) or hasattr(table, "__arrow_c_stream__"):
        return _eager(table)
    # NumPy would turn the numbers of a list that also holds text into text.
    array = np.asanyarray(table, dtype=object if isinstance(table, list | tuple) else None)
    if array.dtype.names:
        return pl.DataFrame(array)
    if array.ndim not in (1, 2):
        raise InputError(
            f"{what} must be a table or a 2-D array, not this {type(table).__name__}, which has "
            f"{array.ndim} dimensions."
        )
    if isinstance(array, np.matrix):
        return np.asarray(array)
    return array if array.ndim == 2 else array[:, None]


def _eager(table: Any) -> pl.DataFrame:
    frame = to_frame(table)
    return frame.collect() if isinstance(frame, pl.LazyFrame) else frame


def _series(values: Any) -> pl.Series:
    if isinstance(values, np.ma.MaskedArray):
        return _series(values.data).scatter(np.flatnonzero(np.ma.getmaskarray(values)), None)
    if values.dtype.kind == "c":
        raise TypeError("Complex numbers have no order.")
    # Polars has only days and fractions of a second.
    unit = np.datetime_data(values.dtype)[0] if values.dtype.kind in "Mm" else None
    if unit in ("s", "m", "h"):
        values = values.astype(f"{values.dtype.kind}8[ms]")
    elif unit in ("W", "M", "Y"):
        values = values.astype(f"{values.dtype.kind}8[D]", casting="same_kind")
    if values.dtype != object:
        return pl.Series(values)
    import pyarrow as pa

    # Unlike Polars, Arrow reads NaN among strings as a gap, and refuses numbers among them.
    return pl.Series(pa.array(values, from_pandas=True))
