"""The guard on what a column holds, for every engine and reader."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from nnquery._errors import InputError, counted
from nnquery._findings import Finding
from nnquery._table.columns import is_text

# A column of `on`, whose spread sets its scale or not; or a missing column.
Role = Literal["scaled", "unscaled", "missing"]

_MISSING_MARKS = ["", ".", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"]
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_COMMA_NUMBER = r"^[+-]?[\d.]*(,\d+)+(\.\d+)?(e[+-]?\d+)?$"


@dataclass(frozen=True)
class TextCensus:
    """What a text column holds, to catch numbers that a file reader took for text."""

    has_words: bool = False
    numbers: int = 0
    marks: int = 0
    commas: int = 0
    example: str | None = None

    @classmethod
    def of(cls, series: pl.Series) -> "TextCensus":
        """Count one batch. Most columns show a word in their first rows."""
        for part in (series.head(64), series):
            counts = part.drop_nulls().cast(pl.String).rename("text").value_counts()
            text = counts["text"].str.strip_chars().str.to_lowercase()
            kinds = [
                text.str.contains(_NUMBER),
                text.is_in(_MISSING_MARKS),
                text.str.contains(_COMMA_NUMBER),
            ]
            if not (kinds[0] | kinds[1] | kinds[2]).all():
                return cls(has_words=True)
        numbers, marks, commas = (int(counts["count"].filter(kind).sum()) for kind in kinds)
        odd = counts["text"].filter(kinds[2] if commas else kinds[1]).sort()
        return cls(False, numbers, marks, commas, odd[0] if len(odd) else None)

    def __add__(self, other: "TextCensus") -> "TextCensus":
        oddest = max(self, other, key=lambda census: (census.commas > 0, census.marks > 0))
        return TextCensus(
            self.has_words or other.has_words,
            self.numbers + other.numbers,
            self.marks + other.marks,
            self.commas + other.commas,
            oddest.example,
        )

    def check(self, name: str) -> None:
        """Refuse a column of numbers that was read as text."""
        if self.has_words:
            return
        if self.commas:
            raise InputError(
                f"{name!r} is text, but its values are numbers, with a comma in "
                f"{counted(self.commas, 'row')}, such as {self.example!r}. If that is a decimal "
                "comma, read the file with `decimal_comma=True` in Polars, `decimal_separator = "
                "','` in DuckDB, or `--decimal ,` in the command. If it marks thousands, remove it "
                "and cast the column."
            )
        if self.marks and self.numbers:
            raise InputError(
                f"{name!r} is text, but its values are numbers apart from {self.example!r} or the "
                f"like in {counted(self.marks, 'row')}. Tell the reader that this means missing: "
                f"`null_values={self.example!r}` in Polars, `nullstr = {self.example!r}` in "
                "DuckDB, or `--missing` in the command."
            )


@dataclass(frozen=True)
class Contents:
    """What one column holds, counted batch by batch."""

    role: Role
    text: TextCensus | None

    @classmethod
    def of(cls, series: pl.Series, role: Role) -> "Contents":
        """Count one batch."""
        return cls(role, TextCensus.of(series) if is_text(series.dtype) else None)

    def __add__(self, other: "Contents") -> "Contents":
        return Contents(self.role, self.text and other.text and self.text + other.text)

    def findings(self, name: str) -> Iterator[Finding]:
        """What is suspect in the whole column. What is certainly wrong is an error."""
        if self.text is not None:
            self.text.check(name)
        yield from ()
