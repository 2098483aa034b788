"""The kinds of table that users hand over, as Polars frames."""

import sys
from typing import Any, cast

import polars as pl

from nnquery._errors import InputError
from nnquery._orders import Orders, arrow_orders, ordered_columns

Frame = pl.DataFrame | pl.LazyFrame


def is_text(dtype: pl.DataType) -> bool:
    """Whether a column's values are levels. `==` would miss a Categorical of named categories."""
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def to_frame(table: object) -> Frame:
    """A Polars, pandas or Arrow table as a Polars frame. A pandas index is left out."""
    if isinstance(table, Frame):
        return table
    pandas = sys.modules.get("pandas")
    try:
        if pandas is not None and isinstance(table, pandas.DataFrame):
            return _from_pandas(table)
        if is_ordered_arrow(table):
            arrow = sys.modules["pyarrow"].table(table)
            return _with_enums(pl.DataFrame(arrow), arrow_orders(arrow.to_batches()))
        if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pl.Series):
            return pl.DataFrame(cast(Any, table))
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"Polars cannot read this {type(table).__name__}: {error}. Give each column one type "
            "and its own name, or leave out those that the query does not use."
        ) from error
    raise InputError(
        f"Expected a Polars, pandas or Arrow table, not {type(table).__name__}. For a file, use "
        "`pl.scan_parquet` or `pl.scan_csv`."
    )


def is_ordered_arrow(table: object) -> bool:
    """Whether PyArrow holds an ordered categorical of this table, stream or pandas frame."""
    arrow, pandas = sys.modules.get("pyarrow"), sys.modules.get("pandas")
    if pandas is not None and isinstance(table, pandas.DataFrame):
        return any(map(_is_ordered_in_arrow, table.dtypes))
    return (
        arrow is not None
        and isinstance(table, arrow.Table | arrow.RecordBatch | arrow.RecordBatchReader)
        and bool(ordered_columns(table.schema))
    )


def _is_ordered_in_arrow(pandas_type: object) -> bool:
    return getattr(getattr(pandas_type, "pyarrow_dtype", None), "ordered", False)


def _with_enums(frame: pl.DataFrame, orders: Orders) -> pl.DataFrame:
    columns = (frame[name].cast(pl.String).cast(pl.Enum(order)) for name, order in orders.items())
    return frame.with_columns(columns) if orders else frame


def _from_pandas(table: Any) -> pl.DataFrame:
    """A pandas frame, with the meaning of its categories kept."""
    plain = table.copy(deep=False)
    orders: Orders = {}
    for position, (name, column) in enumerate(table.items()):
        if hasattr(column, "sparse"):
            plain.isetitem(position, column.sparse.to_dense())
        elif hasattr(column, "cat"):
            # Polars would read categories that are numbers as numbers, with distances between them.
            levels = [_level(category) for category in column.cat.categories]
            if len(set(levels)) == len(levels):
                plain.isetitem(position, column.cat.rename_categories(levels))
                orders |= {str(name): levels} if column.cat.ordered else {}
        elif _is_ordered_in_arrow(column.dtype):
            arrow = sys.modules["pyarrow"].table({str(name): column})
            orders |= arrow_orders(arrow.to_batches())
    return _with_enums(pl.from_pandas(plain), orders)


def _level(category: object) -> str:
    """Its text. A gap turns pandas' whole numbers into floats, perhaps in only one table."""
    return str(int(category) if isinstance(category, float) and category.is_integer() else category)
