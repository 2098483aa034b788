"""How files are to be read: the command's flags, and the call to DuckDB's reader."""

import glob
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import duckdb

from nnquery._duckdb.quoting import literal
from nnquery._errors import InputError
from nnquery._table.paths import is_url

# The SQL of each column, and what follows FROM.
Table = tuple[dict[str, str], str]


def unless_among(key: str, marks: str, value: str) -> str:
    """SQL for a value, or null if its key is in a list of marks.

    DuckDB would run a long `IN` as a join, which does not keep the order of the file's rows.
    """
    # `list_distinct` drops the nulls, which a null key would match.
    return f"if(list_position(list_distinct({marks}), {key}) IS NULL, {value}, NULL)"


def hides_file_numbers(names: Iterable[str]) -> bool:
    """Whether a column takes the name under which DuckDB numbers the files."""
    return "file_index" in map(str.lower, names)


def _no_standard_input() -> str:
    raise InputError("Only the command reads the table '-', from standard input.")


@dataclass(frozen=True)
class ReaderOptions:
    """The reader flags of the command, whose help describes them. None leaves it to DuckDB."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    skip: int | None = None
    encoding: str | None = None
    date_format: str | None = None
    text: tuple[str, ...] = ()
    first_row: int = 1
    last_row: int | None = None
    skip_empty_rows: bool = False
    lenient: bool = False
    # Saves standard input, and gives the file's path.
    standard_input: Callable[[], str] = field(default=_no_standard_input, compare=False)
    # Gathers the columns of the files that are read, among which those of `text` should be.
    columns_seen: set[str] = field(default_factory=set, compare=False)

    @property
    def marks(self) -> tuple[str, ...]:
        """Everything that means missing in a column of numbers. In text, NA may be Namibia."""
        return tuple(dict.fromkeys(("", "NA", "N/A", "NaN", "NULL", ".", *self.missing)))

    def plain_number(self, text: str) -> str:
        """SQL for some text without its thousands marks, and with a point for its decimal mark."""
        if self.thousands is not None:
            mark = r"\p{Zs}" if self.thousands == " " else f"[{self.thousands}]"
            # Elsewhere it stays, so that 1.5 fails to convert. India groups by two above 1,000.
            grouped = rf"^\D*[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}(\D|$)"
            bare = f"regexp_replace({text}, {literal(mark)}, '', 'g')"
            text = f"if(regexp_matches({text}, {literal(grouped)}), {bare}, {text})"
        # Swapped, so that a point that is left makes the cell fail to convert.
        return f"translate({text}, ',.', '.,')" if self.decimal == "," else text

    def unless_code(self, value: str, number: str) -> str:
        """SQL for a value, or null if its number is a code of `--missing`, however spelt."""
        codes = ", ".join(
            f"TRY_CAST({self.plain_number(mark)} AS DOUBLE), TRY_CAST({mark} AS DOUBLE)"
            for mark in map(literal, self.missing)
        )
        key = f"TRY_CAST({number} AS DOUBLE)"
        return unless_among(key, f"[{codes}]", value) if codes else value


@dataclass(frozen=True)
class Reader:
    """The files that a query calls `name`."""

    connection: duckdb.DuckDBPyConnection
    name: str
    paths: list[str]
    options: ReaderOptions

    @property
    def files(self) -> str:
        """Their paths in SQL. DuckDB would take any path for a pattern."""
        paths = [path if is_url(path) else glob.escape(path) for path in self.paths]
        return literal(paths[0] if len(paths) == 1 else paths)

    def first(self) -> "Reader":
        """The first file alone."""
        return replace(self, paths=self.paths[:1])

    def each(self) -> list["Reader"]:
        """The files, one by one."""
        return [replace(self, paths=[path]) for path in self.paths]

    def call(self, function: str, **arguments: object) -> str:
        """The call to one of DuckDB's readers."""
        given = "".join(f", {k} := {literal(v)}" for k, v in arguments.items() if v is not None)
        return f"{function}({self.files}, hive_partitioning := false{given})"

    def types(self, rows: str) -> dict[str, str]:
        """The name and type of each column of a call."""
        return {
            row[0]: row[1] for row in self.connection.execute(f"DESCRIBE FROM {rows}").fetchall()
        }
