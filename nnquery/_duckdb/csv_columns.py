"""What each column of a CSV file holds.

The reader's own marks for missing values apply to every column, so it is given none, and a column
of numbers that holds one arrives as text and is converted here. (Its `force_not_null`, which should
exempt a column, picks the wrong ones when a query reads only some.)

Numbers left as text would be matched as levels, and give a plausible wrong answer. So a column
that cannot be read for certain raises an error, but only in a query that uses it.
"""

from dataclasses import dataclass
from typing import Any

import duckdb

from nnquery._duckdb.csv_options import ReaderOptions
from nnquery._duckdb.quoting import identifier, literal

_LIKE_NUMBER = r"[-+\x{2212}(]?\p{Sc}? ?[-+]?\d[\d.,'\p{Zs}]*(?:[eE][-+]?\d+)? ?[%\p{Sc})]?"
_LIKE_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    r"|\d\d?[- ]\pL{3,9}[- ]\d\d(?:\d\d)?|\pL{3,9} \d\d?, \d{4})(?:[ T]\d\d?:.*)?"
)
_DAY_OR_MONTH_FIRST = r"(?:0?[1-9]|1[012])[-/.](?:0?[1-9]|1[012])[-/.]\d\d(?:\d\d)?(?: .*)?"
_DECIMALS_OR_THOUSANDS = r"-?(?:[1-9]\d{0,2}\.\d{3}|\d{1,3})"
# Postcodes and long identifiers. Shorter padded numbers are more often months and hours.
_CODE = r"0\d{2,}|\d{19,}"

_Facts = dict[str, Any]


@dataclass(frozen=True)
class Column:
    """The type that the reader gives a column, and the SQL that makes its value from that."""

    name: str
    read_as: str
    value: str


@dataclass(frozen=True)
class CsvColumns:
    """Checks the types that DuckDB's sniffer chose against the text of the cells."""

    connection: duckdb.DuckDBPyConnection
    path: str
    options: ReaderOptions

    def read(self, types: dict[str, str], rows: str) -> list[Column]:
        """Every column, from the sniffed types and the clause that keeps the rows of data."""
        cells = ", ".join(f"{self._cell(name)} AS {identifier(name)}" for name in types)
        questions = ", ".join(self._questions(*column) for column in types.items())
        text = f"SELECT {cells} FROM {self.options.call(self.path, all_varchar=True)} {rows}"
        [facts] = self.connection.execute(f"SELECT count(*), {questions} FROM ({text})").fetchall()
        return [
            self._column(name, type_name, answers)
            for (name, type_name), answers in zip(types.items(), facts[1:], strict=True)
        ]

    def _questions(self, name: str, type_name: str) -> str:
        """The aggregates over a column's text that could show its type to be wrong."""
        cell = identifier(name)

        def matches(pattern: str) -> str:
            return f"regexp_full_match({cell}, {literal(pattern)})"

        def fails(conversion: str) -> str:
            return f"any_value({cell}) FILTER ({conversion} IS NULL)"

        asked = {}
        if type_name in ("DOUBLE", "VARCHAR"):
            asked["three_decimals"] = f"bool_and({matches(_DECIMALS_OR_THOUSANDS)})"
            asked["example"] = f"any_value({cell}) FILTER (contains({cell}, '.'))"
        if type_name.startswith(("DATE", "TIMESTAMP")):
            asked["either_order"] = f"bool_and({matches(_DAY_OR_MONTH_FIRST)})"
            asked["example"] = f"any_value({cell})"
        if type_name == "VARCHAR":
            number = self._plain_number(cell)
            asked |= {
                "filled": f"count({cell})",
                "whole": f"bool_and(regexp_full_match({number}, '[-+]?[0-9]+'))",
                "codes": f"bool_or({matches(_CODE)})",
                "booleans": f"bool_and(lower({cell}) IN ('true', 'false'))",
                "clock_times": f"bool_and({matches(r'([01]?[0-9]|2[0-3])(:[0-5][0-9]){1,2}')})",
                "with_time": f"bool_or(contains({cell}, ':'))",
                "with_zone": f"bool_or({matches(r'.*:[0-9.]+ ?(Z|UTC|[-+][0-9:]+)')})",
                "like_numbers": f"count(*) FILTER ({matches(_LIKE_NUMBER)})",
                "like_dates": f"count(*) FILTER ({matches(_LIKE_DATE)})",
                "not_number": fails(f"TRY_CAST({number} AS DOUBLE)"),
                "not_date": fails(f"TRY_CAST({self._plain_date(cell)} AS TIMESTAMP)"),
            }
        pairs = ", ".join(f"{key}: {aggregate}" for key, aggregate in asked.items())
        return f"{{{pairs}}}" if asked else "NULL"

    def _column(self, name: str, type_name: str, facts: _Facts) -> Column:
        if name.lower() in map(str.lower, self.options.text):
            return self._text(name)
        if type_name == "VARCHAR":
            return self._from_text(name, facts)
        if type_name == "DOUBLE":
            number = Column(name, type_name, f"nullif({identifier(name)}, 'NaN')")
            return self._unless_thousands(number, facts)
        if facts and facts["either_order"] and self.options.date_format is None:
            return self._refused(
                name,
                type_name,
                f"has dates such as {facts['example']!r}, in which the day or the month may come "
                "first. Say which with the flag --date-format, such as '%d/%m/%Y'.",
            )
        return Column(name, type_name, identifier(name))

    def _from_text(self, name: str, facts: _Facts) -> Column:
        """A column that the reader left as text, perhaps only for its marks or its spaces."""
        cell = self._cell(name)

        def converted(text: str, type_name: str) -> Column:
            return Column(name, "VARCHAR", f"CAST({text} AS {type_name})")

        if facts["not_number"] is None:
            if facts["codes"]:
                return converted(cell, "VARCHAR")
            number = converted(self._plain_number(cell), "BIGINT" if facts["whole"] else "DOUBLE")
            return self._unless_thousands(number, facts)
        if facts["booleans"]:
            return converted(cell, "BOOLEAN")
        if facts["clock_times"]:
            return converted(cell, "TIME")
        if facts["not_date"] is None:
            with_time = "TIMESTAMPTZ" if facts["with_zone"] else "TIMESTAMP"
            return converted(self._plain_date(cell), with_time if facts["with_time"] else "DATE")
        if 2 * facts["like_dates"] > facts["filled"]:
            return self._refused(
                name,
                "DATE",
                f"looks like dates, but {facts['not_date'][:60]!r} cannot be read as one. Correct "
                "it, or use the flag --date-format (such as '%d %b %Y'), --missing (if it means "
                "missing) or --text (if the column is text).",
            )
        if 2 * facts["like_numbers"] > facts["filled"] and not facts["codes"]:
            return self._refused(
                name,
                "DOUBLE",
                f"looks like numbers, but {facts['not_number'][:60]!r} cannot be read as one. "
                "Correct it, or use the flag --decimal or --thousands (for their marks), "
                "--missing (if it means missing), --first-row 2 (for a row of units) or --text "
                "(if the column is text).",
            )
        return self._text(name)

    def _unless_thousands(self, column: Column, facts: _Facts) -> Column:
        """Refuse 1.234 between semicolons: spreadsheets that write those mean 1234."""
        told = self.options.decimal is not None or self.options.thousands is not None
        if told or not facts["three_decimals"] or facts["example"] is None:
            return column
        [(first_file,)] = self.connection.execute("FROM glob(?) LIMIT 1", [self.path]).fetchall()
        sniff = self.options.call(first_file, "sniff_csv")
        if self.connection.execute(f"SELECT Delimiter FROM {sniff}").fetchall() != [(";",)]:
            return column
        return self._refused(
            column.name,
            "DOUBLE",
            f"has numbers such as {facts['example']!r}, whose point may mark decimals or "
            "thousands. Say which with the flag --decimal '.', or --decimal ',' --thousands '.'.",
        )

    def _text(self, name: str) -> Column:
        # An accent can be stored in two ways, which would otherwise be two levels.
        cell = self._cell(name, ("", *self.options.missing))
        return Column(name, "VARCHAR", f"nfc_normalize({cell})")

    def _refused(self, name: str, type_name: str, reason: str) -> Column:
        message = f"Column {name!r} of {self.path!r} {reason}"
        return Column(name, "VARCHAR", f"CAST(error({literal(message)}) AS {type_name})")

    def _cell(self, name: str, marks: tuple[str, ...] | None = None) -> str:
        """A cell's trimmed text, or null if that is one of the marks."""
        listed = ", ".join(map(literal, marks or self.options.marks))
        trimmed = f"trim({identifier(name)})"
        return f"CASE WHEN {trimmed} NOT IN ({listed}) THEN {trimmed} END"

    def _plain_number(self, cell: str) -> str:
        """A cell without its thousands marks, and with a point for its decimal mark."""
        if self.options.thousands == " ":
            cell = rf"regexp_replace({cell}, '\p{{Zs}}', '', 'g')"
        elif self.options.thousands is not None:
            cell = f"replace({cell}, {literal(self.options.thousands)}, '')"
        if self.options.decimal == ",":
            # Swapped, so that a point that is left makes the cell fail to convert.
            cell = f"translate({cell}, ',.', '.,')"
        return cell

    def _plain_date(self, cell: str) -> str:
        """Something that casts to the cell's date, or null."""
        if self.options.date_format is not None:
            return f"try_strptime({cell}, {literal(self.options.date_format)})"
        # A bare cast would take 01-02-03 for a date in the year 1.
        return f"CASE WHEN regexp_matches({cell}, '^[0-9]{{4}}[-/]') THEN {cell} END"
