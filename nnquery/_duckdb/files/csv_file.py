"""The SQL that reads a CSV file: one call to DuckDB's reader, and each column tidied."""

import contextlib
import re

import duckdb

from nnquery._duckdb.files.csv_columns import csv_columns
from nnquery._duckdb.files.csv_rows import UNEVEN, chosen_rows, unreadable
from nnquery._duckdb.files.reading import Reader, Table
from nnquery._errors import InputError

# In parallel, the reader cannot both pad lines and allow a line end inside quotes.
_PADDED = {"null_padding": True, "parallel": False}


def csv_table(reader: Reader) -> Table:
    """The rows of data, with their types."""
    options = reader.options
    # Notes below the last row need not have its fields, and their commas would mislead the sniffer.
    for separator in [options.separator] if options.separator else ",;\t|":
        if options.last_row is not None:
            with contextlib.suppress(InputError, duckdb.InvalidInputException):
                columns, rows = _table(reader, separator, is_padded=True)
                if len(columns) > 1:
                    return columns, rows
    try:
        return _table(reader, options.separator, is_padded=options.lenient)
    except duckdb.InvalidInputException as error:
        report = str(error).removeprefix("Invalid Input Error: ")
        if "Invalid unicode" in report or "encoding" in report.splitlines()[0]:
            raise InputError(
                f"{reader.name!r} is not in the encoding that it was read with. Save it as UTF-8, "
                "or name its encoding with the flag --encoding: utf-8, utf-16 or latin-1."
            ) from error
        # DuckDB's advice names its options, and not our flags.
        lines = re.split(r"\n\n|Possible (?:fixes|Solution)", report)[0].strip().splitlines()
        cause = "; ".join(line[:200].rstrip(".") for line in lines) + "."
        raise unreadable(reader.name, UNEVEN if "when sniffing" in report else cause) from error


def _table(reader: Reader, separator: str | None, *, is_padded: bool) -> Table:
    options = reader.options
    # Left to guess these, the reader may take the header for data or a row for a comment, or miss
    # quotes that first appear after its sample.
    given: dict[str, object] = {"header": True, "comment": "", "quote": '"'}
    given |= {"sep": separator, "skip": options.skip, "encoding": options.encoding}
    given |= _PADDED if is_padded else {}
    given |= {"strict_mode": False} if options.lenient else {}
    sniff = reader.first().call("sniff_csv", force_match=False, **given)
    [(found,)] = reader.connection.execute(f"SELECT Delimiter FROM {sniff}").fetchall()
    marks: dict[str, object] = {"nullstr": options.marks, "dateformat": options.date_format}
    marks |= {"decimal_separator": options.decimal, "thousands": options.thousands}
    # The default sample would take a column for whole numbers, and round a later 1.5.
    types = reader.types(
        reader.call("read_csv", **given, **marks, sample_size=-1, files_to_sniff=-1)
    )
    # An empty cell stays empty text, so that only padding is null.
    text = reader.call("read_csv", **given, all_varchar=True, nullstr="\n")
    names, clause = chosen_rows(reader, text, list(types))
    rows = f"{text} {clause}"
    return csv_columns(reader, {name: types[name] for name in names}, rows, found), rows
