"""The value of each column of a CSV file. DuckDB's sniffer chooses the types.

The reader's marks for missing values apply to every column, so it gives each cell as text, and the
cast is made here. (Its `force_not_null`, which should exempt a column of text, blanks the mark, and
picks the wrong column when a query reads only some.)

Numbers or dates left as text would be matched as levels, and give a plausible wrong answer. So a
column that cannot be read for certain raises an error, but only in a query that uses it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import duckdb

from nnquery._duckdb.files.csv_options import ReaderOptions
from nnquery._duckdb.quoting import identifier, literal

_LIKE_NUMBER = r"[-+\x{2212}(]?\p{Sc}? ?[-+]?\d[\d.,'\p{Zs}]*(?:[eE][-+]?\d+)? ?[%\p{Sc})]?"
_LIKE_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    r"|\d\d?[- ]\pL{3,9}[- ]\d\d(?:\d\d)?|\pL{3,9} \d\d?, \d{4})(?:[ T]\d\d?:.*)?"
)
_ZONE = r".*:[0-9.]+ ?(?:Z|UTC|[-+][0-9:]+)"
_DECIMALS_OR_THOUSANDS = r"-?(?:[1-9]\d{0,2}\.\d{3}|\d{1,3})"
# Postcodes and long identifiers. Shorter padded numbers are more often months and hours.
_CODE = r"0\d{2,}|\d{19,}"
_DATES = ("DATE", "TIMESTAMP")

_Facts = dict[str, Any]


@dataclass(frozen=True)
class CsvColumns:
    """Checks the types that DuckDB's sniffer chose against the text of the cells."""

    connection: duckdb.DuckDBPyConnection
    path: str
    options: ReaderOptions

    def read(self, types: dict[str, str], rows: str) -> str:
        """The select list over `rows`, a table of text, from the sniffed types."""
        questions = ", ".join(self._questions(*column) for column in types.items())
        cells = ", ".join(f"{self._cell(name)} AS {identifier(name)}" for name in types)
        query = f"SELECT {questions} FROM (SELECT {cells} FROM {rows})"
        [facts] = self.connection.execute(query).fetchall()
        return ", ".join(
            f"{self._value(name, type_name, answers)} AS {identifier(name)}"
            for (name, type_name), answers in zip(types.items(), facts, strict=True)
        )

    def _questions(self, name: str, type_name: str) -> str:
        """The aggregates over a column's text that could show its type to be wrong."""
        cell = identifier(name)
        number = self._plain_number(cell)

        def matches(pattern: str) -> str:
            return f"regexp_full_match({cell}, {literal(pattern)})"

        def first_failure(text: str, target: str) -> str:
            return f"min({cell}) FILTER (TRY_CAST({text} AS {target}) IS NULL)"

        asked = {"rows": "count(*)"}
        if type_name in ("DOUBLE", "VARCHAR") and self._point_is_in_doubt:
            asked["three_decimals"] = f"bool_and({matches(_DECIMALS_OR_THOUSANDS)})"
            asked["with_point"] = f"min({cell}) FILTER (contains({cell}, '.'))"
        if type_name.startswith((*_DATES, "VARCHAR")):
            asked["not_date"] = first_failure(self._plain_date(cell), "TIMESTAMP")
            time = f"TRY_CAST({self._plain_date(cell)} AS TIMESTAMP)::TIME"
            asked["with_time"] = f"bool_or(contains({cell}, ':') OR {time} > '00:00')"
            asked["with_zone"] = f"bool_or({matches(_ZONE)})"
        if type_name == "VARCHAR":
            asked["filled"] = f"count({cell})"
            asked["not_number"] = first_failure(number, "DOUBLE")
            asked["whole"] = f"bool_and(regexp_full_match({number}, '[-+]?[0-9]+'))"
            asked["codes"] = f"bool_or({matches(_CODE)})"
            asked["like_numbers"] = f"count(*) FILTER ({matches(_LIKE_NUMBER)})"
            asked["like_dates"] = f"count(*) FILTER ({matches(_LIKE_DATE)})"
        return "{" + ", ".join(f"{key}: {aggregate}" for key, aggregate in asked.items()) + "}"

    def _value(self, name: str, type_name: str, facts: _Facts) -> str:
        cell = self._cell(name)
        if name.lower() in map(str.lower, self.options.text):
            return self._text(name)
        if type_name == "VARCHAR":
            type_name = _type_of_text(facts)
        if type_name == "VARCHAR":
            return cell if facts["not_number"] is None else self._text(name)
        if doubt := self._doubt(facts, is_date=type_name.startswith(_DATES)):
            cell = f"error({literal(f'Column {name!r} of {self.path!r} {doubt}')})"
        elif type_name.startswith(_DATES):
            cell = self._plain_date(cell)
            with_time = "TIMESTAMPTZ" if facts["with_zone"] else "TIMESTAMP"
            type_name = with_time if facts["with_time"] else "DATE"
        elif type_name.endswith(("INT", "DOUBLE")):
            cell = self._plain_number(cell)
        value = f"CAST({cell} AS {type_name})"
        return f"nullif({value}, 'NaN')" if type_name == "DOUBLE" else value

    def _doubt(self, facts: _Facts, *, is_date: bool) -> str | None:
        """Why a column of dates or numbers cannot be read for certain."""
        if is_date and facts["not_date"]:
            return (
                f"looks like dates, but {facts['not_date'][:60]!r} cannot be read for certain. "
                "Correct it, or use the flag --date-format (such as '%d/%m/%Y' or '%d %b %Y'), "
                "--missing (if it means missing) or --text (if the column is text)."
            )
        if not is_date and facts.get("not_number"):
            return (
                f"looks like numbers, but {facts['not_number'][:60]!r} cannot be read as one. "
                "Correct it, or use the flag --decimal or --thousands (for their marks), "
                "--missing (if it means missing), --first-row 2 (for a row of units) or --text "
                "(if the column is text)."
            )
        if facts.get("three_decimals") and facts["with_point"]:
            return (
                f"has numbers such as {facts['with_point']!r}, whose point may mark decimals or "
                "thousands. Say which with the flag --decimal '.' or --thousands '.'."
            )
        return None

    @cached_property
    def _point_is_in_doubt(self) -> bool:
        """Spreadsheets that write semicolons mean 1234 by 1.234."""
        if self.options.decimal is not None or self.options.thousands is not None:
            return False
        [(first_file,)] = self.connection.execute("FROM glob(?) LIMIT 1", [self.path]).fetchall()
        sniff = self.options.call(first_file, "sniff_csv")
        return self.connection.execute(f"SELECT Delimiter FROM {sniff}").fetchall() == [(";",)]

    def _text(self, name: str) -> str:
        # An accent can be stored in two ways, which would otherwise be two levels.
        return f"nfc_normalize({self._cell(name, ('', *self.options.missing))})"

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
        # Only a year that comes first is beyond doubt. The sniffer takes 13-02-24 for 2013.
        iso = f"CASE WHEN regexp_matches({cell}, '^[0-9]{{4}}[-/]') THEN {cell} END"
        if self.options.date_format is None:
            return iso
        parsed = f"try_strptime({cell}, {literal(self.options.date_format)})"
        return f"coalesce(CAST({parsed} AS VARCHAR), {iso})"


def _type_of_text(facts: _Facts) -> str:
    """The sniffer leaves a column as text for 05, for +1, or for one cell that it cannot read."""
    if facts["not_number"] is None and not facts["codes"]:
        return "BIGINT" if facts["whole"] else "DOUBLE"
    if 2 * facts["like_dates"] > facts["filled"] or facts["not_date"] is None:
        return "DATE"
    if 2 * facts["like_numbers"] > facts["filled"] and not facts["codes"]:
        return "DOUBLE"
    return "VARCHAR"
