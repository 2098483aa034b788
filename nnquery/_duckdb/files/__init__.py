"""Files as tables: which names are files, and the SQL that reads them."""

import os

import duckdb

from nnquery._duckdb.files.csv_file import csv_table
from nnquery._duckdb.files.reading import Reader, ReaderOptions, hides_file_numbers
from nnquery._duckdb.files.typed_files import json_table, parquet_table, unmarked
from nnquery._duckdb.quoting import identifier, literal
from nnquery._errors import InputError
from nnquery._table.paths import find_files, format_of, is_url

__all__ = ["ReaderOptions", "file_source", "is_file"]

_TABLES = {"csv": csv_table, "json": json_table, "parquet": parquet_table}


def is_file(name: str) -> bool:
    """Whether a table's name means a file, which need not exist, a folder or standard input."""
    is_folder = name.endswith("/") or ("/" in name and os.path.isdir(os.path.expanduser(name)))
    return format_of(name) is not None or is_folder or name == "-"


def file_source(
    connection: duckdb.DuckDBPyConnection, name: str, reader_options: ReaderOptions | None = None
) -> str:
    """The SQL to put after FROM, to read a file, a folder or a glob. An alias may follow it.

    A CSV file is read through here to be checked, so keep the text for the whole statement.
    """
    options = reader_options or ReaderOptions()
    path = options.standard_input() if name == "-" else name
    # Always asked, since DuckDB knows whether this connection may read files at all.
    pattern = f"{path}**" if is_url(path) and path.endswith("/") else path
    listed = connection.execute("FROM glob(?)", [pattern]).fetchall()
    files = find_files([path], lambda _: [file for (file,) in listed])
    reader = Reader(connection, name, files.paths, options)
    columns, rows = _TABLES[format_of(files.paths[0]) or "parquet"](reader)
    own = set(map(str.lower, columns))
    options.columns_seen.update(own)
    for key in (key for key in files.keys if key.name.lower() not in own):
        if hides_file_numbers(own):
            raise InputError(f"Under key=value folders, {name!r} cannot have a column file_index.")
        values = ", ".join("NULL" if value is None else literal(value) for value in key.cast(str))
        [sql_type] = connection.from_arrow(key.to_frame().to_arrow()).types
        value = f"CAST([{values}] AS {sql_type}[])[CAST(file_index AS BIGINT) + 1]"
        columns[key.name] = unmarked(reader, value, str(sql_type))
    items = ", ".join(f"{value} AS {identifier(column)}" for column, value in columns.items())
    return f"(SELECT {items} FROM {rows})"
