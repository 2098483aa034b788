"""What may have been misread in a file."""

from dataclasses import dataclass

from nnquery._errors import counted, listing
from nnquery._findings import Finding

# Errors that SQL raises at a cell, with printf, given the column and the cell.
NOT_A_DATE = (
    "%s looks like dates, but '%s' cannot be read for certain. Correct it, or use the flag "
    "--date-format (such as '%%d/%%m/%%Y' or '%%d %%b %%Y'; %%y is a year of two digits), "
    "--missing (if it means missing) or --text (if the column is text)."
)
NOT_A_NUMBER = (
    "%s looks like numbers, but '%s' cannot be read as one. Correct it, or use the flag --decimal "
    "or --thousands (for their marks), --missing (if it means missing), --first-row 2 (for a row "
    "of units), --last-row (for notes) or --text (if the column is text)."
)
POINT_IN_DOUBT = (
    "%s has numbers such as '%s', whose point may mark decimals or thousands. Say which with the "
    "flag --decimal '.' or --thousands '.'."
)


@dataclass(frozen=True)
class EmptyRows(Finding):
    """A CSV file has rows of bare separators among its data."""

    kind = "empty_rows"
    _category = UserWarning

    file: str
    rows: int
    first: int

    def __str__(self) -> str:
        return (
            f"{self.file!r} has {counted(self.rows, 'row')} with every cell empty, first at row "
            f"{self.first:,}. Such a row counts as one whose values are all missing. To leave it "
            "out, delete it or use the flag --skip-empty-rows."
        )


@dataclass(frozen=True)
class NotesAsRows(Finding):
    """A CSV file ends with lines that look like notes. No `last_row` cuts those inside a set."""

    kind = "notes_as_rows"
    _category = UserWarning

    file: str
    note: str
    last_row: int | None

    def __str__(self) -> str:
        flag = f" or use the flag --last-row {self.last_row}" if self.last_row else ""
        return (
            f"{self.file!r} ends with {self.note[:60]!r} and no other cell, which counts as a row "
            f"whose values are missing. If it is a note, delete it{flag}."
        )


@dataclass(frozen=True)
class TotalsAsRows(Finding):
    """Several `rows` of a CSV file, or of a set, look like totals."""

    kind = "totals_as_rows"
    _category = UserWarning

    file: str
    rows: int

    def __str__(self) -> str:
        return (
            f"{self.file!r} has {self.rows:,} rows that look like totals, and they count as "
            "data. Delete them, or leave them out in a CTE."
        )


@dataclass(frozen=True)
class DatesGuessed(Finding):
    """A JSON file has dates that do not start with the year, whose layout DuckDB guessed."""

    kind = "dates_guessed"
    _category = UserWarning

    file: str
    column: str
    example: str

    def __str__(self) -> str:
        return (
            f"Column {self.column!r} of {self.file!r} has dates such as {self.example!r}, and "
            "DuckDB guessed which part is the day, the month and the year. Say which with the flag "
            "--date-format, or with `dateformat` in your own call of `read_json`."
        )


@dataclass(frozen=True)
class ZonesDiffer(Finding):
    """The times of a column end in several abbreviations of zones."""

    kind = "zones_differ"
    _category = UserWarning

    file: str
    column: str
    zones: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"The times in column {self.column!r} of {self.file!r} end in {listing(self.zones)}. "
            "Such names are not read as zones, so the times may be hours apart from what they "
            "seem. Write offsets, such as +01:00, or places, such as Europe/Paris."
        )


@dataclass(frozen=True)
class KeysDiffer(Finding):
    """Each of a set of JSON files has values under just one of two keys."""

    kind = "keys_differ"
    _category = UserWarning

    file: str
    first: str
    second: str

    def __str__(self) -> str:
        return (
            f"Some files of {self.file!r} have values of {self.first!r}, and the others of "
            f"{self.second!r}, so each counts as missing where the other is given. If they are one "
            "column, give it one key in every file, or `coalesce` them in a CTE."
        )


@dataclass(frozen=True)
class NoSuchText(Finding):
    """The flag `--text` names a column that none of the query's files has."""

    kind = "no_such_text"
    _category = UserWarning

    column: str
    hint: str

    def __str__(self) -> str:
        return f"--text: no file of the query has a column {self.column!r}. {self.hint}"


@dataclass(frozen=True)
class OrderLost(Finding):
    """The parts of an ordered categorical do not settle one order of its levels."""

    kind = "order_lost"
    _category = UserWarning

    column: str

    def __str__(self) -> str:
        return (
            f"{self.column!r} is ordered, but the parts of the table do not agree on one order of "
            "its levels, so they are compared as text. Give every part the same list of categories."
        )
