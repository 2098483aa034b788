"""The SQL that reads a CSV file: one call to DuckDB's reader, and each column tidied."""

import duckdb

from nnquery._duckdb.csv_columns import Column, CsvColumns
from nnquery._duckdb.csv_options import ReaderOptions
from nnquery._duckdb.csv_rows import chosen_rows
from nnquery._duckdb.quoting import identifier
from nnquery._errors import InputError


def csv_source(connection: duckdb.DuckDBPyConnection, path: str, options: ReaderOptions) -> str:
    """A subquery that reads the file."""
    marks = ["", *options.missing]
    try:
        # The default sample would take a column for whole numbers, and round a later 1.5.
        sniffed = options.call(path, nullstr=marks, sample_size=-1, files_to_sniff=-1)
        described = connection.execute(f"DESCRIBE FROM {sniffed}").fetchall()
        types = {name: type_name for name, type_name, *_ in described}
        rows = chosen_rows(connection, path, options, list(types))
        columns = CsvColumns(connection, path, options).read(types, rows)
    except duckdb.InvalidInputException as error:
        raise InputError(_unreadable(path, str(error))) from error
    reader = options.call(path, nullstr=marks, types={c.name: c.read_as for c in columns})
    return f"(SELECT {', '.join(map(_selected, columns))} FROM {reader} {rows})"


def _selected(column: Column) -> str:
    return f"{column.value} AS {identifier(column.name)}"


def _unreadable(path: str, report: str) -> str:
    """DuckDB's report of a fault, with our flags in place of its advice."""
    cause = report.removeprefix("Invalid Input Error: ").split("\n\n")[0].strip()
    if "Invalid unicode" in report or "encoding" in cause.splitlines()[0]:
        return (
            f"{path!r} is not in the encoding that it was read with. Save it as UTF-8, or name "
            "its encoding with the flag --encoding: utf-8, utf-16 or latin-1."
        )
    if "sniffing" in cause:
        cause = "Its lines differ in their number of fields, their quotes or their line ends."
    return (
        f"{path!r} cannot be read as a table. {cause}\nCorrect the file, or use the flag "
        "--separator, --skip (for lines above the header) or --lenient (for mixed line ends)."
    )
