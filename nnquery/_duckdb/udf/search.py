"""The Python functions behind `nnw_weights` and `nnw_pairs`, in the order of their calls."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from nnquery._answers import bare_plan, pairs
from nnquery._answers.weights import weigh_donors
from nnquery._duckdb.compat import GARBLES_LOSSLESS_BOOLEANS
from nnquery._duckdb.names import ROW, WEIGHT, require_unused, spelt
from nnquery._duckdb.udf.functions import Functions
from nnquery._duckdb.udf.jobs import Job
from nnquery._duckdb.udf.spool import Spool
from nnquery._duckdb.values import END_OF_DAY, MICROSECONDS_A_DAY, require_finite, to_frame
from nnquery._errors import InputError
from nnquery._findings import Findings
from nnquery._matching.selection import unusable
from nnquery._planning.options import COLUMN_OPTIONS, Options, read_options
from nnquery._planning.plan import Field
from nnquery._planning.selection import with_everything

NAMING_OPTIONS = ("column", *COLUMN_OPTIONS, "applies")
# The types that hold values of several types, which Polars cannot read.
_MIXED = re.compile(r"^VARIANT|^(?!ENUM).*\bUNION\(")


def _open(calls: pa.ChunkedArray) -> pa.Array:
    _require_one(calls)
    return pa.array([Job().number], pa.int64())


def _feed(job: pa.ChunkedArray, rows: pa.ChunkedArray) -> pa.Array:
    _job(job).rows.add(pa.Table.from_struct_array(rows))
    return pa.nulls(len(rows), pa.bool_())


def _start(
    job: pa.ChunkedArray,
    lists: pa.ChunkedArray,
    fed: pa.ChunkedArray,
    schema: pa.ChunkedArray,
    macro: pa.ChunkedArray,
    call: pa.ChunkedArray,
    threads: pa.ChunkedArray,
) -> pa.ChunkedArray:
    """`lists` has the first rows, column by column. `fed` only makes DuckDB feed the rest first."""
    _require_one(job)
    found, first = _job(job), pa.Table.from_struct_array(lists)
    columns = [column.chunk(0).flatten() for column in first.columns]
    found.rows.add(pa.table(columns, first.column_names), may_write=False)
    given = (column[0].as_py() for column in (schema, macro, call, threads))
    found.start(partial(_search, found.rows, *given))
    return job


def _is_done(job: pa.ChunkedArray) -> pa.Array:
    return pa.array([_job(job).is_done()])


def _listed(job: pa.ChunkedArray) -> pa.Array:
    """The answer, as one list of rows."""
    columns, findings = _job(job).result()
    findings.warn()
    structs = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    return pa.ListArray.from_arrays([0, len(structs)], structs)


def _require_one(calls: pa.ChunkedArray) -> None:
    if len(calls) > 1:
        raise InputError(
            "nnw_weights and nnw_pairs cannot read a table that depends on an outer query's row. "
            "To match within groups, name their column in `exact`."
        )


def _job(number: pa.ChunkedArray) -> Job:
    return Job.numbered(number[0].as_py())


def _search(
    rows: Spool, types: list[list[str]], macro: str, call: str, threads: int
) -> tuple[dict[str, Any], Findings]:
    schema = [name for name, _ in types if name != ROW]
    require_unused(schema, pairs.SCHEMA if macro == "nnw_pairs" else [WEIGHT])
    given = {name: value for name, value in json.loads(call).items() if value is not None}
    del given["table"]
    given |= {option: spelt(given[option], schema) for option in given.keys() & NAMING_OPTIONS}
    mixed = {name for name, sql_type in types if _MIXED.search(sql_type)}
    given["on"] = with_everything(given.get("on"), schema, partial(_unusable, rows, mixed))
    options = read_options("weights", given.pop("column", None), given, schema)
    for name, sql_type in (each for each in types if each[0] in (*options.on, *options.exact)):
        if name in mixed:
            raise InputError(f"{name!r} holds values of any type. Cast it to one in a CTE.")
        if sql_type == "TIME WITH TIME ZONE":
            raise InputError(
                f"{name!r} is a {sql_type}, whose offset Arrow drops. Match on its `epoch(...)`, "
                "or on its text, in a CTE."
            )
    plan, table = bare_plan(options), _SpooledTable(rows, options, threads)
    if macro == "nnw_weights":
        donors = weigh_donors(plan, table)
        return {ROW: rows.numbers(donors.rows), WEIGHT: donors.weights}, donors.findings
    found, findings = pairs.find_pairs(plan, table)
    columns = {column.name: column.to_numpy() for column in found}
    # The rows need not have come in the table's order.
    return columns | {s: rows.numbers(columns[s]) for s in (pairs.RECIPIENT, pairs.DONOR)}, findings


def _unusable(rows: Spool, mixed: set[str], names: Sequence[str]) -> dict[str, str]:
    """The columns that `['*']` leaves out, each with the reason."""

    def scan(wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        for part in rows:
            yield pl.DataFrame({name: _series(name, part, is_distance=False) for name in wanted})

    schema = next(scan([name for name in names if name not in mixed])).schema
    return unusable({name: schema.get(name) for name in names}, scan)


@dataclass(frozen=True)
class _SpooledTable:
    """The core's `Table`, for a plan that reads only plain columns."""

    rows: Spool
    options: Options
    threads: int
    is_in_memory = True  # Or as good as: its columns cannot change.

    def scan(self, fields: Mapping[str, Field]) -> Iterator[pl.DataFrame]:
        options = self.options
        read = {*(field.text for field in fields.values()), *options.applies_columns}
        for part in self.rows:
            columns = {n: _series(n, part, is_distance=n in options.on) for n in sorted(read)}
            for name, condition in options.asked_where.items():
                # The core refuses a condition that is no Boolean.
                if name in columns and columns[condition].dtype == pl.Boolean:
                    masked = pl.when(pl.lit(columns[condition])).then(pl.lit(columns[name]))
                    columns[name] = pl.select(masked).to_series()
            yield pl.DataFrame({name: columns[field.text] for name, field in fields.items()})


def _series(name: str, rows: pa.Table, *, is_distance: bool) -> pl.Series:
    values = rows[name].chunk(0) if rows[name].num_chunks == 1 else rows[name].combine_chunks()
    if GARBLES_LOSSLESS_BOOLEANS and "arrow.bool8" in str(values.type):
        raise InputError(
            f"This DuckDB garbles the Booleans of {name!r} under `arrow_lossless_conversion`. "
            "Set that to false, or upgrade to DuckDB 2."
        )
    if getattr(values.type, "extension_name", None) == "arrow.bool8":
        values = values.storage.cast(pa.bool_())  # As `arrow_lossless_conversion` sends Booleans.
    if pa.types.is_interval(values.type):
        spans = values.to_pylist()
        if any(span is not None and span.months for span in spans):
            raise InputError(
                f"{name!r} has months or years, whose length varies. Use its `epoch(...)`."
            )
        lengths = [
            span and span.days * MICROSECONDS_A_DAY + span.nanoseconds // 1000 for span in spans
        ]
        return pl.Series(name, lengths, pl.Duration("us"))
    if is_distance and (pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)):
        # Before Polars has it, whose conversion of seconds would overflow.
        ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        require_finite(name, pl.Series(ticks))
    series = to_frame(pa.table({"values": values})).to_series().alias(name)
    if pa.types.is_time(values.type) and series.null_count() > values.null_count:
        raise InputError(f"`{name}` {END_OF_DAY}")
    return series


_PAIR = ", ".join(
    f"{name} {'DOUBLE' if dtype.is_float() else 'BIGINT'}" for name, dtype in pairs.SCHEMA.items()
)
SEARCH_FUNCTIONS: Functions = {
    "__nnw_open": (_open, "BIGINT"),
    "__nnw_feed": (_feed, "BOOLEAN"),
    "__nnw_start": (_start, "BIGINT"),
    "__nnw_is_done": (_is_done, "BOOLEAN"),
    "__nnw_list_weights": (_listed, f"STRUCT({ROW} BIGINT, {WEIGHT} DOUBLE)[]"),
    "__nnw_list_pairs": (_listed, f"STRUCT({_PAIR})[]"),
}
