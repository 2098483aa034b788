"""Which rows of a CSV file are data. A title, a total or an empty row would change the answer."""

import re
from typing import NamedTuple

from nnquery._duckdb.files.csv_endings import Cells, Rows, check_endings
from nnquery._duckdb.files.reading import Reader
from nnquery._duckdb.quoting import literal
from nnquery._errors import InputError
from nnquery._findings import report
from nnquery._findings.files import EmptyRows

UNEVEN = (
    "Its lines differ in their number of fields (a line of spaces has one), their quotes or their "
    "line ends."
)
# In parallel, the reader cannot both pad lines and allow a line end inside quotes.
PADDED = {"null_padding": True, "parallel": False}


def unreadable(name: str, cause: str) -> InputError:
    """The error for a file that is no table."""
    return InputError(
        f"{name!r} cannot be read as a table. {cause} Correct the file, or use the flag "
        "--separator, --skip (for lines above the header), --last-row (for notes below the table) "
        "or --lenient (for short lines and mixed line ends)."
    )


class Layout(NamedTuple):
    """What the sniffer finds of one file."""

    skipped: int
    separator: str
    names: list[str]

    @classmethod
    def of(cls, file: Reader, given: dict[str, object]) -> "Layout":
        """Under some of the reader's options."""
        sniff = file.call("sniff_csv", force_match=False, **given)
        query = f"SELECT SkipRows, Delimiter, [c.name FOR c IN Columns] FROM {sniff}"
        return cls(*file.connection.execute(query).fetchall()[0])


def refuse_lost_cells(file: Reader, given: dict[str, object], layout: Layout) -> None:
    """Refuse a file of which the reader would drop rows or cells without a word."""
    is_strict, (skipped, separator, names) = given.get("strict_mode", True), layout
    options = given | PADDED | {"sep": separator, "header": False, "strict_mode": False}
    options |= {"auto_detect": False}
    options |= {"columns": dict.fromkeys(map(str, range(len(names) + 1)), "VARCHAR")}
    if skipped and file.options.skip is None:
        _refuse_skipped_rows(file, file.call("read_csv", **options | {"skip": 0}), skipped, names)
    if not is_strict:
        # The reader then cuts a line that is longer than those in its sample.
        text, last = file.call("read_csv", **options | {"skip": skipped + 1}), file.options.last_row
        extra = f'SELECT row_number() OVER () AS row, "{len(names)}" AS extra FROM {text}'
        query = f"FROM ({extra} LIMIT {'ALL' if last is None else last}) WHERE trim(extra) <> ''"
        for row, _ in file.connection.execute(f"{query} LIMIT 1").fetchall():
            raise unreadable(file.paths[0], f"Row {row:,} has more fields than the header.")


def _refuse_skipped_rows(file: Reader, text: str, skipped: int, names: list[str]) -> None:
    """The sniffer skips a title; but also all the rows above a line that has more fields."""
    rows = file.connection.execute(f"FROM {text} LIMIT {skipped + 2}").fetchall()
    *above, _, below = ([cell for cell in row if cell] for row in [*rows, (), ()][: skipped + 2])
    # In a title a space follows the comma, as it does in few tables.
    prose = ("#",) if any(cell.startswith(" ") for cell in below) else ("#", " ")
    lines = [line for line in above if line[1:] and not any(c.startswith(prose) for c in line)]
    # R writes no heading for its row names.
    if skipped == len(lines) == 1 and len(lines[0]) == len(names) - 1:
        raise InputError(
            f"The first line of {file.paths[0]!r} has one field fewer than the next. If it is the "
            "header, name the first column too (in R, write with `row.names = FALSE`). If it is a "
            "title, use the flag --skip 1."
        )
    if len(lines) > 1 and (2 * len(lines[0]) > len(names) or set(lines[0]) <= set(names)):
        cause = f"Line {skipped + 1:,} of {file.paths[0]!r} has more fields than those above it."
        raise unreadable(file.name, cause)


def chosen_rows(table: Cells, files: list[Cells]) -> tuple[list[str], str]:
    """The columns of data, and the clause that keeps its rows. A set also gives its `files`."""
    file, options, names = table.reader.name, table.reader.options, table.names
    unnamed = [i for i, name in enumerate(names) if i and re.fullmatch(rf"column0*{i}", name)]
    limit = "" if options.last_row is None else f"LIMIT {options.last_row}"
    rows = Rows.of(table._replace(text=f"{table.text} {limit}"), unnamed)
    count, widths = rows.size, rows.widths
    if names == ["column0"] and not count:
        raise InputError(f"{file!r} is empty: it has no header and no rows.")
    if rows.cells_unnamed and options.skip is None:
        raise InputError(
            f"Column {unnamed[0] + 1} of {file!r} has values but no name, so the line that starts "
            f"with {names[0][:60]!r} may be a title and not the header. Give the number of lines "
            "above the header with the flag --skip (0 if there are none), or delete them."
        )
    named = [i for i in range(len(names)) if i not in unnamed]
    # When no separator fits every line, the reader makes one column of them.
    is_unsplit = len(named) == 1 and not options.separator and re.search("[,;\t|`]", names[0])
    is_uneven = names[1:] and (len(widths) > 1 or any(width <= named[-1] for width in widths))
    if is_unsplit or (is_uneven and not options.lenient):
        raise unreadable(file, UNEVEN)
    # A long note adds columns that are not the table's.
    names = names[: max([named[-1] + 1, *widths])]
    last = count if limit else rows.last
    if not limit:
        check_endings(table._replace(names=names), rows, files)
    empty = [row for row in rows.empty if options.first_row <= row <= last]
    if empty and not options.skip_empty_rows:
        report(EmptyRows(file, len(empty), empty[0]))
    # With LIMIT, DuckDB would cast the cells of the rows that are left out.
    row = "row_number() OVER ()"
    clause = f"QUALIFY {row} BETWEEN {options.first_row} AND {last}"
    if empty and options.skip_empty_rows:
        return names, f"{clause} AND {row} NOT IN (SELECT unnest({literal(empty)}))"
    return names, clause if limit or options.first_row > 1 or last < count else ""
