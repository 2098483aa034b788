"""The SQL that reads a CSV file: one call to DuckDB's reader, and each column tidied."""

import contextlib
import re

import duckdb

from nnquery._duckdb.files.csv_columns import csv_columns
from nnquery._duckdb.files.csv_endings import Cells
from nnquery._duckdb.files.csv_rows import (
    PADDED,
    UNEVEN,
    Layout,
    chosen_rows,
    refuse_lost_cells,
    unreadable,
)
from nnquery._duckdb.files.reading import Reader, Table
from nnquery._errors import InputError


def csv_table(reader: Reader) -> Table:
    """The rows of data, with their types."""
    options = reader.options
    # Notes under the last row would mislead the sniffer, so each separator is tried on the rows
    # above. The comma comes last, since it also stands in numbers and names.
    separators = [options.separator] if options.separator else "\t;|,"
    try:
        for separator in separators if options.last_row is not None else ():
            # One of DuckDB's own errors may abort the transaction, and so ends the search.
            with contextlib.suppress(InputError):
                return _table(reader, separator, has_notes=True)
        return _table(reader, options.separator, has_notes=False)
    except duckdb.InvalidInputException as error:
        report = str(error).removeprefix("Invalid Input Error: ")
        if "Invalid unicode" in report or re.search("encod(ing|ed)", report.splitlines()[0]):
            raise InputError(
                f"{reader.name!r} is not in the encoding that it was read with. Save it as UTF-8, "
                "or name its encoding with the flag --encoding: utf-8, utf-16 or latin-1 (which "
                "lacks the curly quotes, dashes and euro sign of Windows-1252)."
            ) from error
        # DuckDB's advice names its options, and not our flags.
        lines = re.split(r"\n\n|Po\w+ (?:[Ff]ixes|Solution)", report)[0].strip().splitlines()
        cause = "; ".join(line[:200].rstrip(".") for line in lines) + "."
        raise unreadable(reader.name, UNEVEN if "when sniffing" in report else cause) from error


def _table(reader: Reader, separator: str | None, *, has_notes: bool) -> Table:
    options = reader.options
    # Left to guess these, the reader may take the header for data or a row for a comment, or miss
    # quotes that first appear after its sample.
    given: dict[str, object] = {"header": True, "comment": "", "quote": '"'}
    given |= {"sep": separator, "skip": options.skip, "encoding": options.encoding}
    given |= PADDED | {"strict_mode": False} if has_notes or options.lenient else {}
    layouts = [Layout.of(file, given) for file in reader.each()]
    is_one_column = len(layouts[0].names) == 1
    if has_notes and is_one_column:
        raise unreadable(reader.name, UNEVEN)
    for file, layout in zip(reader.each(), layouts, strict=True):
        refuse_lost_cells(file, given, layout)
    marks: dict[str, object] = {"nullstr": options.marks, "dateformat": options.date_format}
    marks |= {"decimal_separator": options.decimal, "thousands": options.thousands}
    # The default sample would take a column for whole numbers, and round a later 1.5. So would
    # pairing the files' columns by their places.
    marks |= {"sample_size": -1, "files_to_sniff": -1, "union_by_name": len(reader.paths) > 1}
    types = reader.types(reader.call("read_csv", **given, **marks))
    # An empty cell stays empty text, so that only padding is null. But alone it is a blank line,
    # which the reader would then skip.
    given["nullstr"] = ["", "\n"] if is_one_column else "\n"
    files = [
        Cells(file, file.call("read_csv", **given, all_varchar=True), layout.names)
        for file, layout in zip(reader.each(), layouts, strict=True)
        if len(layouts) > 1
    ]
    # Otherwise the reader skips in every file as many lines as the first one's title has.
    given["union_by_name"] = len({layout.skipped for layout in layouts}) > 1
    text = reader.call("read_csv", **given, all_varchar=True)
    first_names = reader.types(text) if files else types
    names, clause = chosen_rows(Cells(reader, text, list(first_names)), files)
    rows = f"{text} {clause}"
    has_semicolons = any(layout.separator == ";" for layout in layouts)
    return csv_columns(reader, {name: types[name] for name in names}, rows, has_semicolons), rows
