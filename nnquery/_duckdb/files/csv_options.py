"""How a CSV file is to be read: the command's flags, as DuckDB's reader takes them."""

from dataclasses import dataclass

from nnquery._duckdb.quoting import literal

# These mean missing everywhere but in a column of text, where NA may be Namibia.
NUMBER_MARKS = ("NA", "N/A", "NaN", "NULL", ".")
# In parallel, the reader cannot both pad lines and allow a line end inside quotes.
_LENIENT = {"strict_mode": False, "null_padding": True, "parallel": False}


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

    @property
    def marks(self) -> tuple[str, ...]:
        """Everything that means missing in a column of numbers."""
        return tuple(dict.fromkeys(("", *NUMBER_MARKS, *self.missing)))

    def call(self, path: str, function: str = "read_csv", **more: object) -> str:
        """The call to DuckDB's reader."""
        arguments = {
            # Left to guess these, the reader may take the header for data or a row for a comment,
            # or miss quotes that first appear after its sample.
            "header": True,
            "comment": "",
            "quote": '"',
            "sep": self.separator,
            "decimal_separator": self.decimal,
            "thousands": self.thousands,
            "skip": self.skip,
            "encoding": self.encoding,
            "dateformat": self.date_format,
            **(_LENIENT if self.lenient else {}),
            **more,
        }
        given = (f"{key} := {literal(v)}" for key, v in arguments.items() if v is not None)
        return f"{function}({literal(path)}, {', '.join(given)})"
