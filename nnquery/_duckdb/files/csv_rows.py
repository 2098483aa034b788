"""Which rows of a CSV file are data. A title, a total or an empty row would change the answer."""

import re

import duckdb

from nnquery._duckdb.files.csv_options import ReaderOptions
from nnquery._duckdb.quoting import identifier, literal
from nnquery._errors import InputError, counted, warn

_TOTAL = r"(?i)\s*(grand |sub)?totals?:?\s*"


def chosen_rows(
    connection: duckdb.DuckDBPyConnection, path: str, options: ReaderOptions, names: list[str]
) -> str:
    """The clause, possibly empty, that keeps the rows of data when it follows the reader."""
    text = options.call(path, all_varchar=True)
    cells = ", ".join(f"nullif(trim({identifier(name)}), '')" for name in names)
    unnamed = [i for i, name in enumerate(names) if i and re.fullmatch(rf"column0*{i}", name)]
    [(count, last, empty, totals, in_unnamed)] = connection.execute(f"""
        SELECT count(*), coalesce(max(row) FILTER (filled), 0),
            coalesce(list(row ORDER BY row) FILTER (NOT filled), []),
            coalesce(list(row) FILTER (total), []), bool_or(in_unnamed)
        FROM (
            SELECT row_number() OVER () AS row, coalesce({cells}) IS NOT NULL AS filled,
                regexp_full_match(coalesce({cells}), {literal(_TOTAL)}) AS total,
                coalesce({"".join(f"{identifier(names[i])}, " for i in unnamed)} NULL) IS NOT NULL
                    AS in_unnamed
            FROM {text})""").fetchall()
    _check_header(path, options, names, count, unnamed[0] if in_unnamed else None)
    if options.last_row is not None:
        last = options.last_row
    elif totals == [last]:
        raise InputError(
            f"The last row of {path!r} is labelled as a total, and would be counted as data. "
            f"Delete it, or use the flag --last-row {last - 1} (or --last-row {last} to keep it)."
        )
    empty = [row for row in empty if options.first_row <= row <= last]
    if empty and not options.skip_empty_rows:
        message = (
            f"{path!r} has {counted(len(empty), 'row')} with every cell empty, first at row "
            f"{empty[0]:,}. Such a row counts as one whose values are all missing. To leave it "
            "out, delete it or use the flag --skip-empty-rows."
        )
        warn([message], UserWarning)
    elif empty:
        row = "row_number() OVER ()"
        return (
            f"QUALIFY {row} BETWEEN {options.first_row} AND {last} "
            f"AND {row} NOT IN (SELECT unnest({literal(empty)}))"
        )
    if options.first_row == 1 and last >= count:
        return ""
    return f"LIMIT {max(last - options.first_row + 1, 0)} OFFSET {options.first_row - 1}"


def _check_header(
    path: str, options: ReaderOptions, names: list[str], rows: int, unnamed: int | None
) -> None:
    if names == ["column0"] and not rows:
        raise InputError(f"{path!r} is empty: it has no header and no rows.")
    if unnamed is not None and options.skip is None:
        raise InputError(
            f"Column {unnamed + 1} of {path!r} has values but no name, so the line that starts "
            f"with {names[0][:60]!r} may be a title and not the header. Give the number of lines "
            "above the header with the flag --skip (0 if there are none), or delete them."
        )
