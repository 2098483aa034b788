"""The one type of a column that has several: in the two tables of `onto`, or in a set of files."""

import polars as pl

from nnquery._frames import is_text
from nnquery._orders import merged_order

_UNITS = ("ms", "us", "ns")


def common_type(first: pl.DataType, second: pl.DataType) -> pl.DataType | None:
    """The type that holds the values of both with their meaning kept, if there is one."""
    if first == second or second == pl.Null:
        return first
    if first == pl.Null:
        return second
    families = {_family(first), _family(second)}
    if len(families) > 1:
        return None
    if isinstance(first, pl.Enum) and isinstance(second, pl.Enum):
        order = merged_order(dtype.categories.to_list() for dtype in (first, second))
        return pl.String() if order is None else pl.Enum(order)
    if families == {"text"}:
        return pl.String()
    if isinstance(first, pl.Datetime | pl.Duration) and isinstance(
        second, pl.Datetime | pl.Duration
    ):
        # Polars would take the coarser unit.
        return max(first, second, key=lambda dtype: _UNITS.index(dtype.time_unit))
    both = [pl.LazyFrame(schema={"value": dtype}) for dtype in (first, second)]
    try:
        return pl.concat(both, how="vertical_relaxed").collect_schema()["value"]
    except pl.exceptions.PolarsError:
        return None


def widened(values: pl.Expr, own: pl.DataType, common: pl.DataType) -> pl.Expr:
    """A column in the common type. A short float's 0.1 stays 0.1, so it equals the other's."""
    if own.is_float() and own != common:
        values = values.cast(pl.String)
    return values.cast(common)


def _family(dtype: pl.DataType) -> object:
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "number"
    if is_text(dtype):
        return "text"
    if isinstance(dtype, pl.Date | pl.Datetime):
        return ("instant", getattr(dtype, "time_zone", None))
    return dtype.base_type()
