"""The SQL that reads a CSV file: one call to DuckDB's reader, and each column tidied."""

import re

import duckdb

from nnquery._duckdb.files.csv_columns import CsvColumns
from nnquery._duckdb.files.csv_options import ReaderOptions
from nnquery._duckdb.files.csv_rows import chosen_rows
from nnquery._errors import InputError

_UNEVEN = (
    "Its lines differ in their number of fields (a line of spaces has one), their quotes or their "
    "line ends."
)


def csv_source(connection: duckdb.DuckDBPyConnection, path: str, options: ReaderOptions) -> str:
    """A subquery that reads the file."""
    try:
        # The default sample would take a column for whole numbers, and round a later 1.5.
        sniffed = options.call(path, nullstr=options.marks, sample_size=-1, files_to_sniff=-1)
        described = connection.execute(f"DESCRIBE FROM {sniffed}").fetchall()
        types = {name: type_name for name, type_name, *_ in described}
        # When no separator fits every line, the reader makes one column of them.
        if len(types) == 1 and options.separator is None and re.search("[,;\t`]", *types):
            raise _unreadable(path, _UNEVEN)
        reader = options.call(path, all_varchar=True)
        rows = f"{reader} {chosen_rows(connection, path, options, list(types))}"
        return f"(SELECT {CsvColumns(connection, path, options).read(types, rows)} FROM {rows})"
    except duckdb.InvalidInputException as error:
        report = str(error)
        if "Invalid unicode" in report or "encoding" in report.splitlines()[0]:
            raise InputError(
                f"{path!r} is not in the encoding that it was read with. Save it as UTF-8, or "
                "name its encoding with the flag --encoding: utf-8, utf-16 or latin-1."
            ) from error
        raise _unreadable(path, _UNEVEN if "when sniffing" in report else _cause(error)) from error


def _cause(error: duckdb.Error) -> str:
    """DuckDB's report without its advice, which names its options and not our flags."""
    report = str(error).removeprefix("Invalid Input Error: ")
    lines = re.split(r"\n\n|Possible (?:fixes|Solution)", report)[0].strip().splitlines()
    return "; ".join(line[:200].rstrip(".") for line in lines) + "."


def _unreadable(path: str, cause: str) -> InputError:
    return InputError(
        f"{path!r} cannot be read as a table. {cause} Correct the file, or use the flag "
        "--separator, --skip (for lines above the header) or --lenient (for short lines and mixed "
        "line ends)."
    )
