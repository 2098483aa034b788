"""Which rows of a CSV file are data. A title, a total or an empty row would change the answer."""

import re

from nnquery._duckdb.files.reading import Reader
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
_STARTS_AS_TOTAL = rf"^{_TOTAL}\b"
_SUMMARY = r"(?i)(average|mean|median|sum|count|min(imum)?|max(imum)?):?"


def unreadable(name: str, cause: str) -> InputError:
    """The error for a file that is no table."""
    return InputError(
        f"{name!r} cannot be read as a table. {cause} Correct the file, or use the flag "
        "--separator, --skip (for lines above the header), --last-row (for notes below the table) "
        "or --lenient (for short lines and mixed line ends)."
    )


def refuse_skipped_rows(file: Reader, given: dict[str, object]) -> None:
    """The sniffer skips a title; but also all the rows above a line that has more fields."""
    sniff = file.call("sniff_csv", force_match=False, **given)
    query = f"SELECT SkipRows, Delimiter, [c.name FOR c IN Columns] FROM {sniff}"
    [(skipped, separator, names)] = file.connection.execute(query).fetchall()
    if not skipped:
        return
    options = given | PADDED | {"sep": separator, "header": False, "skip": 0, "strict_mode": False}
    columns = dict.fromkeys(names, "VARCHAR")
    text = file.call("read_csv", **options, auto_detect=False, columns=columns)
    above = file.connection.execute(f"FROM {text} LIMIT {skipped}").fetchall()
    lines = [line for row in above if len(line := [cell for cell in row if cell]) > 1]
    # R writes no heading for its row names. In a title, a space would follow the comma.
    is_short = skipped == len(lines) == 1 and len(lines[0]) == len(names) - 1
    if is_short and not any(cell.startswith(" ") for cell in lines[0]):
        raise InputError(
            f"The first line of {file.paths[0]!r} has one field fewer than the next. If it is the "
            "header, name the first column too (in R, write with `row.names = FALSE`). If it is a "
            "title, use the flag --skip 1."
        )
    if len(lines) > 1 and (2 * len(lines[0]) > len(names) or set(lines[0]) <= set(names)):
        cause = f"Line {skipped + 1:,} of {file.paths[0]!r} has more fields than those above it."
        raise unreadable(file.name, cause)


def chosen_rows(reader: Reader, text: str, names: list[str]) -> tuple[list[str], str]:
    """The columns of data, and the clause that keeps its rows when it follows the call `text`."""
    file, options = reader.name, reader.options
    cells = [f"nullif(trim({identifier(name)}), '')" for name in names]
    unnamed = [i for i, name in enumerate(names) if i and re.fullmatch(rf"column0*{i}", name)]
    limit = "" if options.last_row is None else f"LIMIT {options.last_row}"
    [(count, last, last_full, end, label, empty, totals, maybe_total, in_unnamed, widths)] = (
        reader.connection.execute(f"""
        SELECT count(*), coalesce(max(row) FILTER (label IS NOT NULL), 0),
            max(row) FILTER (is_full),
            max(row) FILTER (is_full AND NOT regexp_full_match(label, {literal(_SUMMARY)})),
            arg_max(label, row),
            coalesce(list(row ORDER BY row) FILTER (label IS NULL), []),
            list(row) FILTER (regexp_full_match(label, {literal(_TOTAL)})),
            max(row) FILTER (regexp_matches(label, {literal(_STARTS_AS_TOTAL)})),
            count(unnamed), coalesce(list(DISTINCT width), [])
        FROM (
            SELECT row_number() OVER () AS row, coalesce({", ".join(cells)}) AS label,
                coalesce({", ".join([*cells[1:], "NULL"])}) IS NOT NULL AS is_full,
                coalesce({", ".join([*(cells[i] for i in unnamed), "NULL"])}) AS unnamed,
                list_count([{", ".join(map(identifier, names))}]) AS width
            FROM {text} {limit})""").fetchall()
    )
    if names == ["column0"] and not count:
        raise InputError(f"{file!r} is empty: it has no header and no rows.")
    if in_unnamed and options.skip is None:
        raise InputError(
            f"Column {unnamed[0] + 1} of {file!r} has values but no name, so the line that starts "
            f"with {names[0][:60]!r} may be a title and not the header. Give the number of lines "
            "above the header with the flag --skip (0 if there are none), or delete them."
        )
    named = [i for i in range(len(names)) if i not in unnamed]
    # When no separator fits every line, the reader makes one column of them.
    is_unsplit = len(named) == 1 and not options.separator and re.search("[,;\t|`]", names[0])
    is_uneven = len(widths) > 1 or any(width <= named[-1] for width in widths)
    if is_unsplit or (is_uneven and not options.lenient):
        raise unreadable(file, UNEVEN)
    # A long note adds columns that are not the table's.
    names = names[: max([named[-1] + 1, *widths])]
    # "Total sales" may be a total, and "Total Recall" a film.
    if not totals and end and maybe_total == end and _is_sum(reader, text, names, end):
        totals = [end]
    # Only notes and such rows as an average may follow a total.
    ends_in_total = totals and max(totals) >= (end or last)
    if limit:
        last = count
    elif ends_in_total and len(totals) == 1:
        raise InputError(
            f"Row {totals[0]:,} of {file!r} is labelled as a total, and would be counted as data. "
            f"Delete it, or use the flag --last-row {totals[0] - 1} (or --last-row {last} to keep "
            "it)."
        )
    elif ends_in_total:
        report(TotalsAsRows(file, len(totals)))
    elif last_full and last_full < last and len(names) > 2 and re.search(r": |\w \S+ \w", label):
        report(NotesAsRows(file, label, last_full))
    empty = [row for row in empty if options.first_row <= row <= last]
    if empty and not options.skip_empty_rows:
        report(EmptyRows(file, len(empty), empty[0]))
    # With LIMIT, DuckDB would cast the cells of the rows that are left out.
    row = "row_number() OVER ()"
    clause = f"QUALIFY {row} BETWEEN {options.first_row} AND {last}"
    if empty and options.skip_empty_rows:
        return names, f"{clause} AND {row} NOT IN (SELECT unnest({literal(empty)}))"
    return names, clause if limit or options.first_row > 1 or last < count else ""


def _is_sum(reader: Reader, text: str, names: list[str], row: int) -> bool:
    """Whether some column of a row is the sum of several rows above it, but for rounding."""
    numbers = (f"TRY_CAST({reader.options.plain_number(identifier(n))} AS DOUBLE)" for n in names)
    query = f"""
        SELECT count(*) FILTER (value <> 0) > 2
            AND abs(sum(value) / sum(value) FILTER (row = {row}) - 2) < 0.005
        FROM (SELECT row_number() OVER () AS row, [{", ".join(numbers)}] AS numbers FROM {text}),
            unnest(numbers) WITH ORDINALITY AS cells(value, place)
        WHERE row <= {row} GROUP BY place"""
    return (True,) in reader.connection.execute(query).fetchall()
