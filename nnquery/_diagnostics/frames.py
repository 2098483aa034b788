"""Frames that mix the user's columns with the report's own."""

from collections.abc import Iterable, Mapping

import polars as pl
from numpy.typing import ArrayLike

from nnquery._findings.groups import are_far, python_values
from nnquery._matching.columns import is_period

# Figures are ranked to so many digits, or rounding errors would decide the order of equal ones.
RANKED_DIGITS = 10


def keyed(keys: Iterable[pl.Series], figures: Mapping[str, ArrayLike]) -> pl.DataFrame:
    """Key columns, then figures. A key whose name is taken gains an underscore."""
    columns: dict[str, object] = {}
    for key in keys:
        name = key.name
        while name in columns or name in figures:
            name += "_"
        columns[name] = key
    return pl.DataFrame({**columns, **figures})


def as_text(values: pl.Series) -> pl.Series:
    """Values of any type as labels."""
    values = values.alias("text")  # Polars would read a name like `^a$` as a pattern.
    if is_period(values.dtype):
        values = pl.Series(values.to_pandas().astype("string"))
    elif isinstance(values.dtype, pl.Extension):
        values = values.ext.storage()
    if values.dtype.is_nested() or values.dtype in (pl.Duration, pl.Binary):
        values = pl.Series([v if v is None else str(v) for v in values.to_list()])
    elif values.dtype in (pl.Date, pl.Datetime) and (is_far := are_far(values)).any():
        near = values.clone().scatter(is_far.arg_true(), None).cast(pl.String)
        values = near.scatter(is_far.arg_true(), python_values(values.filter(is_far)))
    return values.cast(pl.String).fill_null("null")
