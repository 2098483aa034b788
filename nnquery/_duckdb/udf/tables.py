"""The tables `nnw_weights` and `nnw_pairs`: macros, the SQL that they expand to, and the search.

A macro hands its arguments, as JSON, to `table_sql`. DuckDB calls that while it binds the query,
and runs the SQL that it returns. That SQL gathers the matched columns of every row into one list,
hands it to `list_donors` or `list_pairs`, and joins the answer back by row number.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from nnquery._answers import bare_plan, donor_weights, pairs
from nnquery._duckdb.files import file_source, is_file
from nnquery._duckdb.listings import paired_rows, weighted_donors
from nnquery._duckdb.names import ROW, WEIGHT, require_unused, spelt
from nnquery._duckdb.quoting import identifier, literal
from nnquery._duckdb.udf.functions import Functions
from nnquery._duckdb.values import END_OF_DAY, MICROSECONDS_A_DAY, require_finite, to_frame
from nnquery._errors import InputError
from nnquery._matching.selection import unusable
from nnquery._planning.options import COLUMN_OPTIONS, WEIGHTS_OPTIONS, Options, read_options
from nnquery._planning.plan import Field
from nnquery._planning.selection import with_everything

_NAMING_OPTIONS = ("column", *COLUMN_OPTIONS, "applies")
# An option that is left out stays null, and takes its default from `read_options`.
_OPTIONAL = [name for name in WEIGHTS_OPTIONS if name != "on"]
_ARGUMENTS = ["table", "column", "on", *_OPTIONAL]


def _macro(name: str) -> str:
    return f"""
        CREATE OR REPLACE TEMP MACRO {name}(
            "table", "column", "on", {", ".join(f"{identifier(n)} := NULL" for n in _OPTIONAL)}
        ) AS TABLE FROM query(__nnw_table_sql(
            {literal(name)},
            to_json({{{", ".join(f"{literal(n)}: {identifier(n)}" for n in _ARGUMENTS)}}}),
            current_setting('enable_external_access')
                AND current_setting('disabled_filesystems') = ''
        ))"""


TABLE_MACROS = {name: _macro(name) for name in ("nnw_weights", "nnw_pairs")}


def table_sql(
    macros: pa.ChunkedArray, calls: pa.ChunkedArray, may_read_files: pa.ChunkedArray
) -> pa.Array:
    """The SQL for each call of a macro."""
    given = (column.to_pylist() for column in (macros, calls, may_read_files))
    return pa.array(list(map(_expand, *given)), pa.string())


def _expand(macro: str, call: str, may_read_files: bool) -> str:
    arguments = json.loads(call)
    names = [ROW, *(name for option in _NAMING_OPTIONS for name in _names_in(arguments[option]))]
    is_read = f"lower(name) IN ({', '.join(f'lower({literal(name)})' for name in names)})"
    if "*" in _names_in(arguments["on"]):
        is_read = "true"
    search = "__nnw_list_pairs" if macro == "nnw_pairs" else "__nnw_list_donors"
    found = f"""
        WITH __nnw_rows AS MATERIALIZED (
            SELECT row_number() OVER () - 1 AS {ROW}, *
            FROM {_source(macro, arguments["table"], may_read_files)}
        ), __nnw_found AS (
            SELECT unnest({search}(
                list(struct_pack(*COLUMNS(lambda name: {is_read}))),
                (SELECT list(column_name) FROM (DESCRIBE FROM __nnw_rows)),
                {literal(call)},
                current_setting('threads')
            ), recursive := true)
            FROM __nnw_rows
        )"""
    missing, asked = _names_in(arguments["column"]), arguments["applies"]
    if not missing and macro == "nnw_pairs":
        raise InputError(f"The second argument of {macro} names the columns with missing values.")
    if not isinstance(asked, dict):
        asked = dict.fromkeys(missing, asked)
    asked = {name: condition for name, given in asked.items() for condition in _names_in(given)}
    if macro == "nnw_weights":
        return f"{found} {weighted_donors('__nnw_rows', '__nnw_found', asked)}"
    return found + paired_rows("__nnw_rows", "__nnw_found", missing, asked)


def _source(macro: str, table: object, may_read_files: bool) -> str:
    if not isinstance(table, str):
        raise InputError(
            f"The first argument of {macro} is the name of a table, view, CTE, data frame or "
            f"file, not {table!r}."
        )
    if is_file(table) and may_read_files and "://" not in table:
        # The user's connection is busy binding this query.
        with duckdb.connect() as connection:
            return file_source(connection, table)
    is_qualified = "." in table or table.startswith('"')
    return f"query_table({literal(table)})" if is_qualified else identifier(table)


def list_donors(
    tables: pa.ChunkedArray,
    schemas: pa.ChunkedArray,
    calls: pa.ChunkedArray,
    threads: pa.ChunkedArray,
) -> pa.Array:
    """For a table, given as one list of rows, the list of its donors' numbers and weights."""
    options, table = _gathered(tables, schemas, calls, threads, [WEIGHT])
    weights, findings = donor_weights(options, table)
    findings.warn()
    kept = np.flatnonzero(~np.isnan(weights))
    return _one_list(pl.DataFrame({ROW: table.rows[ROW].gather(kept), WEIGHT: weights[kept]}))


def list_pairs(
    tables: pa.ChunkedArray,
    schemas: pa.ChunkedArray,
    calls: pa.ChunkedArray,
    threads: pa.ChunkedArray,
) -> pa.Array:
    """For a table, given as one list of rows, the list of its pairs."""
    options, table = _gathered(tables, schemas, calls, threads, pairs.SCHEMA)
    found, findings = pairs.find_pairs(bare_plan(options), table)
    findings.warn()
    # The list need not be in the table's order.
    sides = (pairs.RECIPIENT, pairs.DONOR)
    return _one_list(found.with_columns(table.rows[ROW].gather(found[s]).alias(s) for s in sides))


def _one_list(rows: pl.DataFrame) -> pa.Array:
    structs = pa.StructArray.from_arrays([column.to_numpy() for column in rows], rows.columns)
    return pa.ListArray.from_arrays([0, len(structs)], structs)


def _gathered(
    tables: pa.ChunkedArray,
    schemas: pa.ChunkedArray,
    calls: pa.ChunkedArray,
    threads: pa.ChunkedArray,
    added: Iterable[str],
) -> tuple[Options, "_GatheredRows"]:
    [schema], [call], [thread_limit] = schemas.to_pylist(), calls.to_pylist(), threads.to_pylist()
    schema.remove(ROW)
    require_unused(schema, added)
    given = {name: value for name, value in json.loads(call).items() if value is not None}
    del given["table"]
    given |= {option: spelt(given[option], schema) for option in given.keys() & _NAMING_OPTIONS}
    gathered = tables.combine_chunks().flatten()
    arrays = dict(zip((field.name for field in gathered.type), gathered.flatten(), strict=True))
    given["on"] = with_everything(given.get("on"), schema, partial(_unusable, arrays))
    options = read_options("weights", given.pop("column", None), given, schema)

    read = (ROW, *bare_plan(options).match_columns, *options.applies_columns)
    columns = {name: _series(name, arrays[name], is_distance=name in options.on) for name in read}
    for name, condition in options.asked_where.items():
        # The core refuses a condition that is no Boolean.
        if columns[condition].dtype == pl.Boolean:
            masked = pl.when(pl.lit(columns[condition])).then(pl.lit(columns[name]))
            columns[name] = pl.select(masked).to_series()
    return options, _GatheredRows(pl.DataFrame(columns), thread_limit)


def _unusable(arrays: Mapping[str, pa.Array], names: Sequence[str]) -> dict[str, str]:
    """The columns that `['*']` leaves out, each with the reason."""
    rows = pl.DataFrame({name: _series(name, arrays[name], is_distance=False) for name in names})
    return unusable(rows.schema, lambda wanted: [rows[list(wanted)]])


@dataclass(frozen=True)
class _GatheredRows:
    """The core's `Table`, for a plan that reads only plain columns."""

    rows: pl.DataFrame
    threads: int

    def scan(self, fields: Mapping[str, Field]) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame({name: self.rows[field.text] for name, field in fields.items()})


def _series(name: str, values: pa.Array, *, is_distance: bool) -> pl.Series:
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


def _names_in(given: object) -> list[str]:
    """The strings in an argument. `read_options` refuses whatever else is there."""
    if isinstance(given, dict | list):
        inner = given.values() if isinstance(given, dict) else given
        return [name for each in inner for name in _names_in(each)]
    return [given] if isinstance(given, str) else []


_PAIR = ", ".join(
    f"{name} {'DOUBLE' if dtype.is_float() else 'BIGINT'}" for name, dtype in pairs.SCHEMA.items()
)
TABLE_FUNCTIONS: Functions = {
    "__nnw_table_sql": (table_sql, "VARCHAR"),
    "__nnw_list_donors": (list_donors, f"STRUCT({ROW} BIGINT, {WEIGHT} DOUBLE)[]"),
    "__nnw_list_pairs": (list_pairs, f"STRUCT({_PAIR})[]"),
}
