"""How a CSV file ends. A row of totals, or a note under the table, would be counted as data."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nnquery._duckdb.files.reading import Reader
from nnquery._duckdb.quoting import identifier, literal
from nnquery._errors import InputError
from nnquery._findings import report
from nnquery._findings.files import NotesAsRows, TotalsAsRows

_TOTAL = r"(?i)(grand |sub)?totals?:?"
_SUMMARY = r"(?i)(average|mean|median|sum|count|min(imum)?|max(imum)?):?"
_NOTE = r": |\w \S+ \w"
_STARTS_AS_TOTAL = rf"^{_TOTAL}\b"
_SUM = re.compile(rf"{_TOTAL}|(sum|all|overall):?")


class Cells(NamedTuple):
    """Files as a table of text: their reader, what follows FROM, and the columns' names."""

    reader: Reader
    text: str
    names: list[str]


class Rows(NamedTuple):
    """What one pass finds. Rows count from 1, and a row's label is its first filled cell.

    Attributes:
        last: the last row that has a label.
        last_full: the last that has a cell past the first column.
        last_data: the last of those that is not labelled as an average or such.
        like_totals: the first and the last whose label starts with that of a total.
        last_cells: those of the row `last`.
        full_of_prose: how many full rows have a label that reads as a note does.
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
    full_of_prose: int

    @classmethod
    def of(cls, table: Cells, unnamed: Sequence[int] = ()) -> "Rows":
        """Read a table. `unnamed` are the places of the columns that have no heading."""
        reader, text, names = table
        cells = [f"nullif(trim({identifier(name)}), '')" for name in names]
        like_total = f"FILTER (regexp_matches(label, {literal(_STARTS_AS_TOTAL)}))"
        [found] = reader.connection.execute(f"""
            SELECT count(*), coalesce(max(row) FILTER (label IS NOT NULL), 0),
                arg_max(cells, row) FILTER (label IS NOT NULL), max(row) FILTER (is_full),
                max(row) FILTER (is_full AND NOT regexp_full_match(label, {literal(_SUMMARY)})),
                coalesce(list(row ORDER BY row) FILTER (label IS NULL), []),
                coalesce(list(row) FILTER (regexp_full_match(label, {literal(_TOTAL)})), []),
                list_distinct([min(row) {like_total}, max(row) {like_total}]),
                count(unnamed), coalesce(list(DISTINCT width), []),
                count(*) FILTER (is_full AND regexp_matches(label, {literal(_NOTE)}))
            FROM (
                SELECT row_number() OVER () AS row, coalesce({", ".join(cells)}) AS label,
                    [{", ".join(cells)}] AS cells,
                    coalesce({", ".join([*cells[1:], "NULL"])}) IS NOT NULL AS is_full,
                    coalesce({", ".join([*(cells[i] for i in unnamed), "NULL"])}) AS unnamed,
                    list_count([{", ".join(map(identifier, names))}]) AS width
                FROM {text})""").fetchall()
        return cls(*found)


def check_endings(table: Cells, rows: Rows, files: list[Cells]) -> None:
    """Refuse a row of totals, and warn of several, or of a note under the table.

    A total may be that of a whole set, so both the set and each of its `files` are checked.
    """
    totals, notes, end = [_total_row(table, rows)], [], 0
    for file in files:
        own = Rows.of(file)
        start, end = end, end + own.size
        if end >= table.reader.options.first_row:
            totals.append((total := _total_row(file, own)) and start + total)
            if file is not files[-1] and (note := _note(file, own)):
                notes.append(NotesAsRows(file.reader.paths[0], note, None))
    if note := _note(table, rows):
        notes.append(NotesAsRows(table.reader.name, note, rows.last_full))
    found = set(filter(None, totals))
    if len(found) > 1 or (found and len(rows.totals) > 1):
        report(TotalsAsRows(table.reader.name, len(found.union(rows.totals))))
    elif found:
        [total] = found
        raise InputError(
            f"Row {total:,} of {table.reader.name!r} looks like a total, and would be counted as "
            f"data. Delete it; or if no data follow it, use the flag --last-row {total - 1} (or "
            f"--last-row {rows.last} to keep it)."
        )
    elif notes:
        report(notes[0])


def _note(table: Cells, rows: Rows) -> str | None:
    """The last row's only cell, if it reads as prose and most labels do not."""
    if not rows.last_full or rows.last_full == rows.last or len(table.names) < 3:
        return None
    label = next(filter(None, rows.last_cells or ()))
    return label if re.search(_NOTE, label) and 2 * rows.full_of_prose <= rows.last_full else None


def _total_row(table: Cells, rows: Rows) -> int | None:
    """A row of totals. "Total Recall" may be a film, and "Total" among the rows a firm."""
    end, last = rows.last_data or rows.last, rows.last_cells or [""]
    if total := next((row for row in rows.totals if row >= end), None):
        return total
    # How many columns must add up over several rows, to show that a row is a total.
    needed = {row: 1 if row in rows.totals else len(table.names) for row in rows.like_totals}
    if (is_labelled := any(_SUM.fullmatch(cell or "") for cell in last)) or last[0] is None:
        is_lone = sum(map(bool, last)) == 1 and len(last) > 2
        needed[rows.last] = 1 if is_labelled or is_lone else 2
    for row in sorted(needed, reverse=True):
        added = _rows_added_up(table, row)
        # Above further data, one column that adds up may be chance.
        is_most = sum(each > 1 for each in added) > 0.5 * len(added) * (row < end)
        if (is_most and row in rows.like_totals) or sum(n > 2 for n in added) >= needed[row]:
            return row
    return None


def _rows_added_up(table: Cells, row: int) -> list[int]:
    """For each of a row's numbers: of how many rows above it it is the sum, or 0."""
    options = table.reader.options
    cells = (options.plain_number(identifier(name)) for name in table.names)
    numbers = (options.unless_code(f"TRY_CAST({cell} AS DOUBLE)", cell) for cell in cells)
    query = f"""
        SELECT if(abs(sum(value) / sum(value) FILTER (row = {row}) - 2) < 0.005,
            count(*) FILTER (value <> 0) - 1, 0)
        FROM (
            SELECT row_number() OVER () AS row, [{", ".join(numbers)}] AS numbers FROM {table.text}
        ), unnest(numbers) WITH ORDINALITY AS cells(value, place)
        WHERE row <= {row} GROUP BY place HAVING count(value) FILTER (row = {row})"""
    return [count for (count,) in table.reader.connection.execute(query).fetchall()]
