"""The table `nnw_weights`: a macro, the SQL that it expands to, and the search inside that.

The macro hands its arguments, as JSON, to `weights_sql`. DuckDB calls that while it binds the
query, and runs the SQL that it returns. That SQL gathers the matched columns of every row into one
list, hands it to `search`, and joins the weights back by row number.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from nnquery._answers import donor_weights
from nnquery._duckdb.files import file_source, is_file
from nnquery._duckdb.names import ROW, WEIGHT, require_no_weight, spelling
from nnquery._duckdb.quoting import identifier, literal
from nnquery._duckdb.udf.functions import Functions
from nnquery._duckdb.values import END_OF_DAY, MICROSECONDS_A_DAY, require_finite, to_frame
from nnquery._errors import InputError
from nnquery._planning.options import COLUMN_OPTIONS, WEIGHTS_OPTIONS, read_options
from nnquery._planning.plan import Field

_NAMING_OPTIONS = ("column", *COLUMN_OPTIONS)
# An option that is left out stays null, and takes its default from `read_options`.
_OPTIONAL = [name for name in WEIGHTS_OPTIONS if name != "on"]
_ARGUMENTS = ["table", "column", "on", *_OPTIONAL]

WEIGHTS_MACRO = f"""
    CREATE OR REPLACE TEMP MACRO nnw_weights(
        "table", "column", "on", {", ".join(f"{identifier(name)} := NULL" for name in _OPTIONAL)}
    ) AS TABLE FROM query(__nnw_weights_sql(
        to_json({{{", ".join(f"{literal(name)}: {identifier(name)}" for name in _ARGUMENTS)}}}),
        current_setting('enable_external_access') AND current_setting('disabled_filesystems') = ''
    ))"""


def weights_sql(calls: pa.ChunkedArray, may_read_files: pa.ChunkedArray) -> pa.Array:
    """The SQL for each call of the macro."""
    pairs = zip(calls.to_pylist(), may_read_files.to_pylist(), strict=True)
    return pa.array([_expand(call, allowed) for call, allowed in pairs], pa.string())


def _expand(call: str, may_read_files: bool) -> str:
    arguments = json.loads(call)
    names = [ROW, WEIGHT]
    for option in _NAMING_OPTIONS:
        names += (name for name in _listed(arguments[option]) if isinstance(name, str))
    is_read = f"lower(name) IN ({', '.join(f'lower({literal(name)})' for name in names)})"
    return f"""
        WITH __nnw_rows AS MATERIALIZED (
            SELECT row_number() OVER () AS {ROW}, *
            FROM {_source(arguments["table"], may_read_files)}
        ), __nnw_donors AS (
            SELECT unnest(__nnw_search(
                list(struct_pack(*COLUMNS(lambda name: {is_read}))),
                (SELECT list(column_name) FROM (DESCRIBE FROM __nnw_rows)),
                {literal(call)},
                current_setting('threads')
            ), recursive := true)
            FROM __nnw_rows
        )
        SELECT __nnw_rows.* EXCLUDE ({ROW}), __nnw_donors.weight AS {WEIGHT}
        FROM __nnw_rows JOIN __nnw_donors ON __nnw_rows.{ROW} = __nnw_donors.row"""


def _source(table: object, may_read_files: bool) -> str:
    if not isinstance(table, str):
        raise InputError(
            "The first argument of nnw_weights is the name of a table, view, CTE, data frame or "
            f"file, not {table!r}."
        )
    if is_file(table) and may_read_files and "://" not in table:
        # The user's connection is busy binding this query.
        with duckdb.connect() as connection:
            return file_source(connection, table)
    is_qualified = "." in table or table.startswith('"')
    return f"query_table({literal(table)})" if is_qualified else identifier(table)


def search(
    tables: pa.ChunkedArray,
    schemas: pa.ChunkedArray,
    calls: pa.ChunkedArray,
    threads: pa.ChunkedArray,
) -> pa.Array:
    """For a table, given as one list of rows, the list of its donors' numbers and weights."""
    [schema], [call], [thread_limit] = schemas.to_pylist(), calls.to_pylist(), threads.to_pylist()
    schema.remove(ROW)
    require_no_weight(schema)
    given = {name: value for name, value in json.loads(call).items() if value is not None}
    del given["table"]
    for option in given.keys() & _NAMING_OPTIONS:
        given[option] = [
            spelling(name, schema) if isinstance(name, str) else name
            for name in _listed(given[option])
        ]
    options = read_options("weights", given.pop("column", None), given, schema)

    gathered = tables.combine_chunks().flatten()
    rows = pl.DataFrame(
        [
            _series(field.name, values, is_distance=field.name in options.on)
            for field, values in zip(gathered.type, gathered.flatten(), strict=True)
        ]
    )
    weights, findings = donor_weights(options, _GatheredRows(rows, thread_limit))
    findings.warn()
    kept = np.flatnonzero(~np.isnan(weights))
    donors = pa.StructArray.from_arrays(
        [rows[ROW].to_numpy()[kept], weights[kept]], ["row", "weight"]
    )
    return pa.ListArray.from_arrays([0, len(donors)], donors)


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


def _listed(given: object) -> list[Any]:
    return given if isinstance(given, list) else [given]


WEIGHTS_FUNCTIONS: Functions = {
    "__nnw_weights_sql": (weights_sql, "VARCHAR"),
    "__nnw_search": (search, 'STRUCT("row" BIGINT, weight DOUBLE)[]'),
}
