"""How the values of each DuckDB type travel to the core, which holds them in Polars, and back."""

import math
from functools import cache
from typing import Any, cast

import polars as pl
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from nnquery._duckdb.quoting import literal
from nnquery._errors import InputError, counted

# Starts the message of an error that a scan raises about a value.
REFUSAL = "nnquery refuses a value: "

FLOATS = frozenset({"float", "double"})
_WIDE_INTEGERS = frozenset({"hugeint", "uhugeint", "bignum"})
_INTEGERS = {
    sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}
NUMBERS = FLOATS | _WIDE_INTEGERS | _INTEGERS | {"decimal"}
LOCAL_INSTANTS = frozenset({"date", "timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"})
INSTANTS = LOCAL_INSTANTS | {"timestamp with time zone", "timestamptz_ns"}
TIMES = INSTANTS | {"time", "time_ns", "interval"}
TEXTS = frozenset({"varchar", "enum", "uuid"})
# The types whose equality and order survive the journey.
CARRIED = NUMBERS | TIMES | TEXTS | {"boolean", "blob", "null"}

MICROSECONDS_A_DAY = 86_400_000_000
END_OF_DAY = (
    "has the time 24:00:00, which Polars would read as null. Replace the column by its "
    "`epoch(...)`, or that time by 23:59:59, in a CTE."
)


def children(sql_type: DuckDBPyType) -> dict[str, Any]:
    """A type's parameters: an ENUM's values, a DECIMAL's scale, a list's child."""
    return dict(sql_type.children)


def outbound(sql: str, sql_type: DuckDBPyType, text: str) -> str:
    """The SQL that gives a value in the form in which it leaves. `text` names it in errors."""

    def refuse(reason: str) -> str:
        return f"error({literal(f'{REFUSAL}`{text}` {reason}')})"

    if sql_type.id in _WIDE_INTEGERS:
        narrow = f"TRY_CAST(CAST({sql} AS VARCHAR) AS DECIMAL(38, 0))"
        too_long = refuse("has more than 38 digits. Cast it to DOUBLE or VARCHAR in a CTE.")
        return f"CASE WHEN {sql} IS NOT NULL THEN coalesce({narrow}, {too_long}) END"
    if sql_type.id == "interval":
        months = refuse("has months, whose length varies. Replace it by its `epoch(...)` in a CTE.")
        has_months = f"datepart('year', {sql}) <> 0 OR datepart('month', {sql}) <> 0"
        return f"CASE WHEN {has_months} THEN {months} ELSE epoch_us({sql}) END"
    if sql_type.id in ("time", "time_ns"):
        is_midnight = f"{sql} = CAST('24:00:00' AS {sql_type})"
        return f"CASE WHEN {is_midnight} THEN {refuse(END_OF_DAY)} ELSE {sql} END"
    if sql_type.id == "enum":
        return f"enum_code({sql})"
    if sql_type.id in TEXTS:
        # The order of UUIDs is that of their text.
        return f"CAST({sql} AS VARCHAR)"
    if sql_type.id == "null":
        return f"CAST({sql} AS INTEGER)"
    if sql_type.id == "timestamp_s":
        # Polars has no seconds, and its own conversion would overflow at infinity.
        return f"CAST({sql} AS TIMESTAMP)"
    if sql_type.id not in CARRIED:
        # Such a column can still be the missing one, of which only the gaps are read.
        return f"CASE WHEN {sql} IS NOT NULL THEN 1 END"
    return sql


def to_frame(rows: pa.RecordBatch | pa.Table) -> pl.DataFrame:
    """Arrow's rows, in types that Polars can read."""
    schema = pa.schema(field.with_type(_readable(field.type)) for field in rows.schema)
    return pl.DataFrame(rows if schema == rows.schema else rows.cast(schema))


def _readable(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(dtype) and dtype.tz and not _is_known_zone(dtype.tz):
        return pa.timestamp(dtype.unit, "UTC")
    if pa.types.is_decimal(dtype) and dtype.bit_width < 128:  # Polars 1.44 fails on these.
        return pa.decimal128(dtype.precision, dtype.scale)
    return dtype


@cache
def _is_known_zone(zone: str) -> bool:
    """Polars lacks some of DuckDB's, such as PST."""
    try:
        pl.Series([0]).cast(pl.Datetime("us", zone)).dt.dst_offset()
    except pl.exceptions.PolarsError:
        return False
    return True


def arrived(values: pl.Series, sql_type: DuckDBPyType) -> pl.Series:
    """What `outbound` sent, in the Polars type that means the same."""
    if sql_type.id == "enum":
        levels = children(sql_type)["values"]
        return pl.Series(values.name, levels, pl.Enum(levels)).gather(values)
    if sql_type.id == "interval":
        return values.cast(pl.Duration("us"))
    if sql_type.id == "boolean" and values.dtype != pl.Boolean:
        # Under `arrow_lossless_conversion`, they are bytes.
        return values.ext.storage().cast(pl.Boolean)
    return values


def require_finite(name: str, ticks: pl.Series) -> None:
    """DuckDB holds an infinite date as the largest integer, which would pass for a real one."""
    bits = 31 if ticks.dtype == pl.Int32 else 63
    if infinite := int((ticks.abs() == 2**bits - 1).sum()):
        raise InputError(
            f"{name!r} is infinite in at least {counted(infinite, 'row')}, so no distance can be "
            "measured. Set those values to NULL, or leave the rows out."
        )


def to_arrow(values: pl.Series) -> pa.ChunkedArray:
    """A result of the core, in a form that `inbound` can cast."""
    if values.dtype in (pl.Int128, pl.UInt128):
        values = values.cast(pl.String)
    elif values.dtype.is_float():
        # 0 / 0 sets the sign bit, which DuckDB would print as -nan.
        values = values.fill_nan(math.nan)
    return cast(pa.ChunkedArray, values.to_frame().to_arrow().column(0))


def inbound(sql: str, sql_type: DuckDBPyType, *, interpolated: bool = False) -> str:
    """The SQL that casts a result of the core to the type that it has in DuckDB."""
    if sql_type.id == "null":
        return "NULL"
    if sql_type.id == "interval":
        length = f"epoch_us(CAST({sql} AS INTERVAL))"
        day = MICROSECONDS_A_DAY
        return f"to_days(CAST({length} // {day} AS INTEGER)) + to_microseconds({length} % {day})"
    if sql_type.id == "map":
        # A histogram, which comes as a list of values and their counts.
        key = inbound("each['value']", children(sql_type)["key"])
        entry = f"({key}, each['count'])"
        sql = f"map_from_entries(list_transform({sql}, lambda each: {entry}))"
    if sql_type.id == "bignum":
        sql = f"CAST({sql} AS VARCHAR)"
    if interpolated and sql_type.id == "list":
        each = inbound("each", children(sql_type)["child"], interpolated=True)
        return f"list_transform(CAST({sql} AS VARCHAR[]), lambda each: {each})"
    if interpolated and sql_type.id == "decimal":
        # DuckDB cuts a quantile off where a cast would round it. The spare digits absorb noise.
        precision, scale = (children(sql_type)[name] for name in ("precision", "scale"))
        sql = f"trunc(CAST({sql} AS DECIMAL(38, {scale + min(6, 38 - precision)})), {scale})"
    return f"CAST({sql} AS {sql_type})"
