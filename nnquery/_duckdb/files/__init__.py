"""Files as tables: which names are files, and the SQL that reads one."""

import re

import duckdb

from nnquery._duckdb.files.csv_file import csv_source
from nnquery._duckdb.files.csv_options import ReaderOptions
from nnquery._duckdb.quoting import literal
from nnquery._errors import InputError

__all__ = ["ReaderOptions", "file_source", "is_file"]

_FILE_NAME = re.compile(
    r"\.(?:(?P<csv>csv|tsv|txt)|(?P<json>json|jsonl|ndjson)|(?P<parquet>parquet))(?:\.gz|\.zst)?\Z",
    re.IGNORECASE,
)


def is_file(name: str) -> bool:
    """Whether a table's name ends as that of a file which we read. The file need not exist."""
    return _FILE_NAME.search(name) is not None


def file_source(
    connection: duckdb.DuckDBPyConnection, path: str, reader_options: ReaderOptions | None = None
) -> str:
    """The SQL to put after FROM, to read a file or a glob. An alias may follow it.

    A CSV file is read through once here to be checked, so keep the text for the whole statement.
    """
    if not connection.execute("FROM glob(?) LIMIT 1", [path]).fetchall():
        raise InputError(f"There is no file {path!r}. Check its name and the working directory.")
    match = _FILE_NAME.search(path)
    if match is None or match.lastgroup == "csv":
        return csv_source(connection, path, reader_options or ReaderOptions())
    return f"read_{match.lastgroup}({literal(path)})"
