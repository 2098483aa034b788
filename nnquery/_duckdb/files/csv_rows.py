"""Which rows of a CSV file are data. A title, a total or an empty row would change the answer."""

import itertools
import re
from typing import NamedTuple

from nnquery._duckdb.files.reading import Reader, hides_file_numbers
from nnquery._duckdb.quoting import identifier, literal
from nnquery._errors import InputError
from nnquery._findings import report
from nnquery._findings.files import EmptyRows, NotesAsRows, TotalsAsRows

UNEVEN = (
    "Its lines differ in their number of fields (a line of spaces has one), their quotes or their "
    "line ends."
)
# In parallel, the reader cannot both pad lines and allow a line end inside quotes.
PADDED = {"null_padding": True, "parallel": False}
_TOTAL = r"(?i)(grand |sub)?totals?:?"
_SUMMARY = r"(?i)(average|mean|median|sum|count|min(imum)?|max(imum)?):?"
_NOTE = re.compile(r": |\w \S+ \w")
_STARTS_AS_TOTAL = rf"^{_TOTAL}\b"
_SUM = re.compile(rf"{_TOTAL}|(sum|all|overall):?")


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


class _Rows(NamedTuple):
    """What one pass finds. Rows count from 1, and a row's label is its first filled cell.

    Attributes:
        last: the last row that has a label.
        last_full: the last that has a cell past the first column.
        last_data: the last of those that is not labelled as an average or such.
        like_totals: the first and the last whose label starts with that of a total.
        last_cells: those of the row `last`.
    """

    size: int
    last: int
    last_cells: list[str | None] | None
    last_full: int | None
    last_data: int | None
    empty: list[int]
    totals: list[int]
    like_totals: list[int]
    cells_unnamed: int
    widths: list[int]

    @classmethod
    def of(cls, reader: Reader, rows: str, names: list[str], unnamed: list[int]) -> "_Rows":
        cells = [f"nullif(trim({identifier(name)}), '')" for name in names]
        like_total = f"FILTER (regexp_matches(label, {literal(_STARTS_AS_TOTAL)}))"
        [found] = reader.connection.execute(f"""
            SELECT count(*), coalesce(max(row) FILTER (label IS NOT NULL), 0),
                arg_max(cells, row) FILTER (label IS NOT NULL), max(row) FILTER (is_full),
                max(row) FILTER (is_full AND NOT regexp_full_match(label, {literal(_SUMMARY)})),
                coalesce(list(row ORDER BY row) FILTER (label IS NULL), []),
                coalesce(list(row) FILTER (regexp_full_match(label, {literal(_TOTAL)})), []),
                list_distinct([min(row) {like_total}, max(row) {like_total}]),
                count(unnamed), coalesce(list(DISTINCT width), [])
            FROM (
                SELECT row_number() OVER () AS row, coalesce({", ".join(cells)}) AS label,
                    [{", ".join(cells)}] AS cells,
                    coalesce({", ".join([*cells[1:], "NULL"])}) IS NOT NULL AS is_full,
                    coalesce({", ".join([*(cells[i] for i in unnamed), "NULL"])}) AS unnamed,
                    list_count([{", ".join(map(identifier, names))}]) AS width
                FROM {rows})""").fetchall()
        return cls(*found)


def chosen_rows(reader: Reader, text: str, names: list[str]) -> tuple[list[str], str]:
    """The columns of data, and the clause that keeps its rows when it follows the call `text`."""
    file, options = reader.name, reader.options
    unnamed = [i for i, name in enumerate(names) if i and re.fullmatch(rf"column0*{i}", name)]
    limit = "" if options.last_row is None else f"LIMIT {options.last_row}"
    rows = _Rows.of(reader, f"{text} {limit}", names, unnamed)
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
        _check_ending(reader, text, names, rows)
    empty = [row for row in rows.empty if options.first_row <= row <= last]
    if empty and not options.skip_empty_rows:
        report(EmptyRows(file, len(empty), empty[0]))
    # With LIMIT, DuckDB would cast the cells of the rows that are left out.
    row = "row_number() OVER ()"
    clause = f"QUALIFY {row} BETWEEN {options.first_row} AND {last}"
    if empty and options.skip_empty_rows:
        return names, f"{clause} AND {row} NOT IN (SELECT unnest({literal(empty)}))"
    return names, clause if limit or options.first_row > 1 or last < count else ""


def _check_ending(reader: Reader, text: str, names: list[str], rows: _Rows) -> None:
    """Refuse a row of totals, and warn of several, or of a note under the table."""
    total, last = _total_row(reader, text, names, rows), list(filter(None, rows.last_cells or ()))
    if total and len(rows.totals) > 1:
        report(TotalsAsRows(reader.name, len(rows.totals)))
    elif total:
        raise InputError(
            f"Row {total:,} of {reader.name!r} looks like a total, and would be counted as "
            f"data. Delete it; or if no data follow it, use the flag --last-row {total - 1} (or "
            f"--last-row {rows.last} to keep it)."
        )
    elif rows.totals and _ends_a_file(reader, text, names, rows.totals):
        report(TotalsAsRows(reader.name, len(rows.totals)))
    elif rows.last_full and rows.last_full < rows.last and names[2:] and _NOTE.search(last[0]):
        report(NotesAsRows(reader.name, last[0], rows.last_full))


def _tells_files_apart(reader: Reader, names: list[str]) -> bool:
    return len(reader.paths) > 1 and not hides_file_numbers(names)


def _ends_a_file(reader: Reader, text: str, names: list[str], rows: list[int]) -> bool:
    """Whether any of some rows is the last of one file in a set."""
    if not _tells_files_apart(reader, names):
        return False
    numbered = f"SELECT row_number() OVER () AS row, file_index FROM {text}"
    ends = reader.connection.execute(f"SELECT max(row) FROM ({numbered}) GROUP BY file_index")
    return any(end in rows for (end,) in ends.fetchall())


def _total_row(reader: Reader, text: str, names: list[str], rows: _Rows) -> int | None:
    """A row of totals. "Total Recall" may be a film, and "Total" among the rows a firm."""
    end, last = rows.last_data or rows.last, rows.last_cells or [""]
    if total := next((row for row in rows.totals if row >= end), None):
        return total
    # How many columns must add up over several rows, to show that a row is a total.
    needed = {row: 1 if row in rows.totals else len(names) for row in rows.like_totals}
    if (is_labelled := any(_SUM.fullmatch(cell or "") for cell in last)) or last[0] is None:
        is_lone = sum(map(bool, last)) == 1 and len(last) > 2
        needed[rows.last] = 1 if is_labelled or is_lone else 2
    # It may be the total of all the files so far, or of its own.
    parts = ["0", *["file_index"] * _tells_files_apart(reader, names)]
    for row, part in itertools.product(sorted(needed, reverse=True), parts):
        added = _rows_added_up(reader, text, names, row, part)
        # Above further data, one column that adds up may be chance.
        is_most = sum(each > 1 for each in added) > 0.5 * len(added) * (row < end)
        if (is_most and row in rows.like_totals) or sum(n > 2 for n in added) >= needed[row]:
            return row
    return None


def _rows_added_up(reader: Reader, text: str, names: list[str], row: int, part: str) -> list[int]:
    """For each of a row's numbers: of how many rows above it in its `part` it is the sum, or 0."""
    options = reader.options
    cells = (options.plain_number(identifier(name)) for name in names)
    numbers = (options.unless_code(f"TRY_CAST({cell} AS DOUBLE)", cell) for cell in cells)
    query = f"""
        SELECT if(abs(sum(value) / sum(value) FILTER (row = {row}) - 2) < 0.005,
            count(*) FILTER (value <> 0) - 1, 0)
        FROM (
            SELECT row_number() OVER () AS row, {part} AS part, [{", ".join(numbers)}] AS numbers
            FROM {text}
        ), unnest(numbers) WITH ORDINALITY AS cells(value, place)
        WHERE row <= {row} GROUP BY part, place HAVING count(value) FILTER (row = {row})"""
    return [count for (count,) in reader.connection.execute(query).fetchall()]
