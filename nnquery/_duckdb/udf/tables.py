"""The tables `nnw_weights` and `nnw_pairs`: macros, and the SQL that they expand to.

A macro hands its arguments, as JSON, to `table_sql`. DuckDB calls that while it binds the query,
and runs the SQL that it returns. That SQL hands the matched columns of every row to a job, waits
for it, and joins its answer back by row number.
"""

import json

import duckdb
import pyarrow as pa

from nnquery._duckdb.files import file_source, is_file
from nnquery._duckdb.listings import paired_rows, weighted_donors
from nnquery._duckdb.names import ROW
from nnquery._duckdb.quoting import identifier, literal
from nnquery._duckdb.udf.search import NAMING_OPTIONS
from nnquery._errors import InputError
from nnquery._planning.options import WEIGHTS_OPTIONS

# An option that is left out stays null, and takes its default from `read_options`.
_OPTIONAL = [name for name in WEIGHTS_OPTIONS if name != "on"]
# The first rows are handed over in one call, which is quicker. The rest come a vector at a time.
LISTED_ROWS = 1 << 20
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
    names = [ROW, *(name for option in NAMING_OPTIONS for name in _names_in(arguments[option]))]
    is_read = f"lower(name) IN ({', '.join(f'lower({literal(name)})' for name in names)})"
    if "*" in _names_in(arguments["on"]):
        is_read = "true"
    read = f"COLUMNS(lambda name: {is_read})"
    found = f"""
        WITH RECURSIVE __nnw_rows AS MATERIALIZED (
            SELECT row_number() OVER () - 1 AS {ROW}, *
            FROM {_source(macro, arguments["table"], may_read_files)}
        ), __nnw_job AS MATERIALIZED (
            SELECT __nnw_open(0)
        ), __nnw_waits(job, is_done) AS (
            SELECT __nnw_start(
                (FROM __nnw_job),
                (SELECT struct_pack(*COLUMNS(*)) FROM (
                    SELECT list({read}) FROM __nnw_rows WHERE {ROW} < {LISTED_ROWS}
                )),
                (SELECT count(__nnw_feed((FROM __nnw_job), struct_pack(*{read})))
                    FROM __nnw_rows WHERE {ROW} >= {LISTED_ROWS}),
                (SELECT list([column_name, column_type]) FROM (DESCRIBE FROM __nnw_rows)),
                {literal(macro)},
                {literal(call)},
                current_setting('threads')
            ), false
            UNION ALL SELECT job, __nnw_is_done(job) FROM __nnw_waits WHERE NOT is_done
        ), __nnw_found AS (
            SELECT unnest(__nnw_list_{macro.removeprefix("nnw_")}(job), recursive := true)
            FROM __nnw_waits WHERE is_done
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


def _names_in(given: object) -> list[str]:
    """The strings in an argument. `read_options` refuses whatever else is there."""
    if isinstance(given, dict | list):
        inner = given.values() if isinstance(given, dict) else given
        return [name for each in inner for name in _names_in(each)]
    return [given] if isinstance(given, str) else []
