"""What the values of a text column look like. The guard and the CSV reader both judge by this."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from nnquery._arrays import Floats, Ints

# Postcodes and long identifiers. Shorter padded numbers are more often months and hours.
CODE = r"0\d{2,}|\d{19,}"
ZONE = r"(?:[Zz]|[Uu][Tt][Cc]|[-+][0-9:]+|[A-Za-z]+/[-+A-Za-z0-9_/]+)"
# These name no one zone: BST is both Britain's and Bangladesh's.
SHORT_ZONE = "(?:[A-Z]{3,5}|[a-z]{2,4}t|(?:GMT|UTC)[-+][0-9:]+)"
_MARKS = [".", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"]
_BOOLEANS = {"true", "false", "yes", "no"}
_EXPONENT = r"(?:[eE][-+]?\d+)?"
# Unicode's own class of letters takes 30 ms to compile.
_LETTER = "[A-Za-z[:^ascii:]]"
_DAY = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    rf"|\d\d?[- ]{_LETTER}{{3,9}}[- ]\d\d(?:\d\d)?|{_LETTER}{{3,9}} \d\d?, \d{{4}})"
)
_FIGURE = r"[-+]?(?:\d+|\d*[.,]\d+)"
_CLOCK = r"(?:-?\d+ days?,? \+?)?\d+(?::\d\d){1,2}(?:\.\d+)?(?: ?[AaPp][Mm])?"
_DURATION = r"P(?:[\d.]+[YMWD])*T(?:[\d.]+[HMS])+|(?:\d+ ?[dhm] ?)+[\d.]+ ?[hms]"
# As logs, mail and databases write them. No reader takes these for times.
_OTHER_DAY = rf"\d\d?/{_LETTER}{{3}}/\d{{4}}|{_LETTER}{{3}} +\d\d?(?: \d{{4}})?"
_OTHER_TIME = (
    rf"(?:{_LETTER}{{3}},? )?(?:{_DAY}|{_OTHER_DAY}),?[- :]+\d\d?[:.]\d\d.*"
    r"|\d{8}T\d{6}(?:\.\d+)?Z?"
)
_FRACTION = r"[-+]?(?:\d*[.,]|\d{1,3}(?:[,' ]\d{3})+\.|\d{1,3}(?:[.' ]\d{3})+,)\d"
_AMOUNT = (
    rf"(?:[A-Z]{{3}} |[A-Z]{{1,2}}\p{{Sc}} ?){_FRACTION}{{1,3}}|\([A-Z]{{3}} {_FRACTION}+\)"
    rf"|{_FRACTION}+(?: {_LETTER}[A-Za-z/]*|[a-z][a-z/]*|-)"
)
# A value with a digit has the first of these forms that fits it. Any other is a mark or a word.
_PATTERNS = {
    "code": CODE,
    "whole": r"\d+",
    "signed": r"[-+]\d+",
    "three decimals": r"-?[1-9]\d{0,2}\.\d{3}",
    "decimal": rf"[-+]?\d+\.?\d*{_EXPONENT}",
    "bare decimal": rf"[-+]?\.\d+{_EXPONENT}",
    "comma": rf"[-+]?[\d.]*(?:,\d+)+(?:\.\d+)?{_EXPONENT}",
    "day": _DAY,
    "zoned time": rf"{_DAY}(?:T| +)\d\d?(?::[\d.]+)+ ?{ZONE}",
    "local time": rf"{_DAY}(?:T| +)\d\d?(?::[\d.]+)+ {SHORT_ZONE}",
    "time": rf"{_DAY}(?:T| +)\d\d?:.*",
    "formatted": r"[-+\x{2212}(]?\p{Sc}? ?[-+]?\d[\d.,'\p{Zs}]*(?:[eE][-+]?\d+)? ?[%\p{Sc})]?",
    "period": rf"\d{{4}}-(?:0\d|1[012])|\d{{4}}[- ]?Q[1-4]|{_CLOCK}|{_DURATION}|{_OTHER_TIME}",
    "annotated": rf"[<>≤≥~]=? ?{_FIGURE}|{_FIGURE}(?:[+*]+| [a-zµ°][A-Za-z/]*)|{_AMOUNT}",
}
# A date, a time, an amount or a number with a fraction, which no identifier is.
MEASURE = (
    rf"^\s*(?:{_DAY}(?:[ T]\d\d?:.*)?|{_PATTERNS['period']}|{_AMOUNT}"
    rf"|[-+(]?\p{{Sc}} ?-?[\d.,]+\)?|[-+]?[\d., ]+[%\p{{Sc}}]|\(?{_FRACTION}+{_EXPONENT}\)?)\s*$"
).replace(r"\d", "[0-9]")
PLAIN_NUMBERS = ("code", "whole", "signed", "three decimals", "decimal", "bare decimal")
NUMBERS = (*PLAIN_NUMBERS, "comma", "formatted", "annotated")
DATES = ("day", "zoned time", "local time", "time")
# How many different values of each form are kept.
KEPT = 33


@dataclass(frozen=True)
class _Seen:
    """The values of one form. Keeping the first in sorted order makes batches add up exactly."""

    rows: int = 0
    first: tuple[str, ...] = ()
    longest: int = 0
    shortest: float = math.inf

    @classmethod
    def of(cls, text: pl.Series, rows: Ints | Floats) -> _Seen:
        if len(text) <= KEPT:
            first = sorted(set(text.to_list()))
            lengths = [len(value) for value in first]
        else:
            first = sorted(text.unique().bottom_k(KEPT).to_list())
            lengths = text.str.len_chars().unique().to_list()
        return cls(int(rows.sum()), tuple(first), max(lengths), min(lengths))

    def __add__(self, other: _Seen) -> _Seen:
        return _Seen(
            self.rows + other.rows,
            tuple(sorted({*self.first, *other.first})[:KEPT]),
            max(self.longest, other.longest),
            min(self.shortest, other.shortest),
        )


@dataclass(frozen=True)
class TextForms:
    """How many values of a text column have each form. A method given no form covers them all."""

    _seen: dict[str, _Seen] = field(default_factory=dict)

    @classmethod
    def of(cls, series: pl.Series) -> TextForms:
        """Count one batch."""
        counts = series.rename("text").value_counts()
        return cls.of_levels(counts["text"], counts["count"].to_numpy())

    @classmethod
    def of_levels(cls, values: pl.Series, rows: Ints | Floats) -> TextForms:
        """Count a batch that has each of these values in so many rows."""
        if values.has_nulls():
            values, rows = values.drop_nulls(), rows[values.is_not_null().to_numpy()]
        text = values.cast(pl.String).str.strip_chars()
        seen: dict[str, _Seen] = {}
        for form, pattern in _patterns(has_digits=text.str.contains("[0-9]").any()):
            fits = text.str.contains(pattern).to_numpy()
            if fits.all():
                return cls(seen | {form: _Seen.of(text, rows)} if len(text) else seen)
            if fits.any():
                seen[form] = _Seen.of(text.filter(fits), rows[fits])
                text, rows = text.filter(~fits), rows[~fits]
        return cls(seen | {"word": _Seen.of(text, rows)})

    def __add__(self, other: TextForms) -> TextForms:
        ours, theirs, none = self._seen, other._seen, _Seen()
        return TextForms({f: ours.get(f, none) + theirs.get(f, none) for f in ours | theirs})

    def rows(self, *forms: str) -> int:
        """The number of values of these forms."""
        return sum(seen.rows for seen in self._of(forms))

    def values(self, *forms: str) -> list[str]:
        """The different values, form by form: all of them, if there are fewer than `KEPT`."""
        return [value for seen in self._of(forms) for value in seen.first]

    def lengths(self, *forms: str) -> tuple[float, int]:
        """The least and the greatest length."""
        seen = sum(self._of(forms), _Seen())
        return seen.shortest, seen.longest

    @property
    def are_plain_numbers(self) -> bool:
        """Whether every value can be cast to a number as it is."""
        return self.rows(*PLAIN_NUMBERS) == self.rows()

    @property
    def may_mark_thousands(self) -> bool:
        """Whether every point stands where a mark of thousands would, as in 950 and 1.200."""
        points, short = self.rows("three decimals"), self.rows("whole", "signed")
        return points > 0 and points + short == self.rows() and self.lengths("whole")[1] <= 3

    def sql_type(self, *, are_dates: bool) -> str:
        """The type that most values are written as. `are_dates` says that a reader thinks so."""
        if are_dates or 2 * self.rows(*DATES) > self.rows():
            with_time = "TIMESTAMP" if self.rows("local time", "time") else "DATE"
            return "TIMESTAMPTZ" if self.rows("zoned time") else with_time
        if self.rows() and {value.lower() for value in self.values()} <= _BOOLEANS:
            return "BOOLEAN"
        # A reader refuses the other cells of such a column, so the less usual forms do not count.
        usual = self.rows(*NUMBERS) - self.rows("bare decimal", "annotated")
        if self.rows("code") or not (self.are_plain_numbers or 2 * usual > self.rows()):
            return "VARCHAR"
        return "BIGINT" if 0 < self.rows() == self.rows("whole", "signed") else "DOUBLE"

    def _of(self, forms: tuple[str, ...]) -> Iterator[_Seen]:
        return (self._seen[form] for form in forms or sorted(self._seen) if form in self._seen)


def _patterns(*, has_digits: bool) -> Iterator[tuple[str, str]]:
    yield "blank", "^$"
    yield "mark", f"(?i-u)^(?:{'|'.join(map(re.escape, _MARKS))})$"
    for form, pattern in _PATTERNS.items() if has_digits else ():
        yield form, f"^(?:{pattern})$".replace(r"\d", "[0-9]")
