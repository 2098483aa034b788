"""The kinds of table that users hand over, as Polars frames."""

import sys
from typing import Any, cast

import polars as pl

from nnquery._errors import InputError

Frame = pl.DataFrame | pl.LazyFrame


def to_frame(table: object) -> Frame:
    """A Polars, pandas or Arrow table as a Polars frame. A pandas index is left out."""
    if isinstance(table, Frame):
        return table
    pandas = sys.modules.get("pandas")
    try:
        if pandas is not None and isinstance(table, pandas.DataFrame):
            return pl.from_pandas(_plain(table))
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


def _plain(table: Any) -> Any:
    """A pandas frame, in a form whose meaning Polars keeps."""
    plain = table.copy(deep=False)
    for position, (_, column) in enumerate(table.items()):
        if hasattr(column, "sparse"):
            plain.isetitem(position, column.sparse.to_dense())
        elif hasattr(column, "cat"):
            # Polars would read categories that are numbers as numbers, with distances between them.
            levels = [_level(category) for category in column.cat.categories]
            if len(set(levels)) == len(levels):
                plain.isetitem(position, column.cat.rename_categories(levels))
    return plain


def _level(category: object) -> str:
    """Its text. A gap turns pandas' whole numbers into floats, perhaps in only one table."""
    return str(int(category) if isinstance(category, float) and category.is_integer() else category)
