"""The guard on what a column holds, for every engine and reader.

It guesses, so it warns. It refuses only numbers that a reader took for text over a decimal comma or
a mark such as NA.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nnquery._arrays import Floats
from nnquery._errors import InputError, counted, listing
from nnquery._findings import Finding
from nnquery._findings.contents import (
    BlankAnswers,
    DatesAsText,
    FarValues,
    MissingCodes,
    NumbersAsText,
)
from nnquery._findings.groups import ticks_a_day
from nnquery._frames import is_text
from nnquery._table.extremes import Extremes
from nnquery._table.placeholders import count_near_codes, date_codes, far_values, heaped_codes
from nnquery._table.text import DATES, KEPT, NUMBERS, PLAIN_NUMBERS, TextForms
from nnquery._thresholds import FEW_LEVELS, ROWS_PER_LEVEL

# A column of `on`, whose spread sets its scale or not; or a missing column.
Role = Literal["scaled", "unscaled", "missing"]

# Marks that are also real answers.
_ANSWERS = ("none", "-")


@dataclass(frozen=True)
class Contents:
    """What one column holds, counted batch by batch. No finding depends on the batches."""

    role: Role
    dtype: pl.DataType
    has_gaps: bool
    text: TextForms = field(default_factory=TextForms)
    numbers: Extremes = field(default_factory=Extremes)
    near_codes: Counter[float] = field(default_factory=Counter)

    @classmethod
    def of(
        cls, series: pl.Series, role: Role, levels: tuple[pl.Series, Floats] | None = None
    ) -> "Contents":
        """Count one batch. `levels` are its distinct values and their rows, if already counted."""
        dtype = series.dtype
        if is_text(dtype):
            text = TextForms.of(series) if levels is None else TextForms.of_levels(*levels)
            return cls(role, dtype, series.has_nulls(), text)
        is_measured = dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)
        if role == "unscaled" or not is_measured:
            return cls(role, dtype, series.has_nulls())
        if levels is None:
            numbers = Extremes.of(_numbers(series))
        else:
            numbers = Extremes.of(levels[0].to_numpy(), levels[1])
        found = cls(role, dtype, numbers.rows < len(series), numbers=numbers)
        if role == "missing" and dtype.is_numeric() and not found.has_gaps:
            return replace(found, near_codes=count_near_codes(series))
        return found

    def __add__(self, other: "Contents") -> "Contents":
        return replace(
            self,
            has_gaps=self.has_gaps or other.has_gaps,
            text=self.text + other.text,
            numbers=self.numbers + other.numbers,
            near_codes=self.near_codes + other.near_codes,
        )

    def findings(self, name: str) -> Iterator[Finding]:
        """What is suspect in the whole column."""
        if self.text.rows():
            yield from self._not_levels(name)
            if self.role == "missing":
                yield from self._text_for_missing(name)
        elif self.role == "missing" and self.dtype.is_temporal():
            if codes := date_codes(self.numbers, ticks_a_day(self.dtype)):
                shown = tuple(self._as_typed(list(codes)))
                yield MissingCodes(name, shown, sum(codes.values()), self.has_gaps)
        elif self.role == "missing":
            yield from self._numbers_for_missing(name)
        elif far := far_values(self.numbers, only_codes=False):
            least, most, *values = self._as_typed([far.least, far.most, *far.values])
            yield FarValues(name, tuple(values), far.rows, least, most)

    def _not_levels(self, name: str) -> Iterator[Finding]:
        """Numbers and dates that are held as text."""
        text, is_covariate = self.text, self.role != "missing"
        levels = len(text.values())
        # Whoever made a short list of categories meant them as such.
        if self.dtype != pl.String and levels < KEPT:
            return
        filled = text.rows() - text.rows("blank", "mark")
        has_few_levels = levels <= FEW_LEVELS and filled >= ROWS_PER_LEVEL * levels
        times = DATES if has_few_levels else (*DATES, "period")
        if 2 * text.rows(*times) > filled:
            example = text.values(*times)[0]
            # Dates that start with the year sort rightly.
            if is_covariate or not example[:4].isdecimal():
                yield DatesAsText(name, is_covariate, example)
        elif _are_quantities(text, filled, has_few_levels):
            odd = text.values("annotated", "word", "mark", "comma", "formatted")[:3]
            yield NumbersAsText(name, is_covariate, text.values(*NUMBERS)[0], tuple(odd))

    def _text_for_missing(self, name: str) -> Iterator[Finding]:
        text = self.text
        marks = text.values("mark")
        if blanks := text.rows("blank"):
            yield BlankAnswers(name, blanks)
        elif marks and not self.has_gaps and not any(m.lower() in _ANSWERS for m in marks):
            yield MissingCodes(name, tuple(marks), text.rows("mark"), has_gaps=False)

    def _numbers_for_missing(self, name: str) -> Iterator[Finding]:
        far = far_values(self.numbers, only_codes=True)
        codes = {value: self.numbers.ends[value] for value in (far.values if far else ())}
        # Beside nulls a heap is more often real, unless it is the column's only negative value.
        heaps = heaped_codes(self.numbers, Counter() if self.has_gaps else self.near_codes)
        is_positive = all(value >= 0 for value in self.numbers.ends if value not in heaps)
        codes |= {c: n for c, n in heaps.items() if not self.has_gaps or (c < 0 and is_positive)}
        if codes:
            yield MissingCodes(name, tuple(sorted(codes)), sum(codes.values()), self.has_gaps)

    def _as_typed(self, values: list[float]) -> Sequence[float | str]:
        if not self.dtype.is_temporal():
            return values
        return pl.Series(values).cast(self.dtype).cast(pl.String).to_list()


def findings_of(contents: Mapping[str, Contents]) -> list[Finding]:
    """What is suspect in some whole columns. What is certainly wrong is an error."""
    _refuse_misread_numbers(contents)
    return [found for name, held in contents.items() for found in held.findings(name)]


def _numbers(series: pl.Series) -> NDArray[Any]:
    """The finite values, in a type that NumPy has."""
    if series.dtype.is_temporal():
        series = series.to_physical()
    elif series.dtype in (pl.Decimal, pl.Int128, pl.UInt128, pl.Float16):
        series = series.cast(pl.Float64)
    values = (series.drop_nulls() if series.has_nulls() else series).to_numpy()
    if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
        return values.compress(is_finite)
    return values


def _are_quantities(text: TextForms, filled: int, has_few_levels: bool) -> bool:
    """Whether a column is one of numbers that measure something, and not of codes or names."""
    numbers = text.rows(*NUMBERS)
    has_few_words = len(text.values("word")) <= 5
    if numbers <= filled * (0.5 if has_few_words else 0.9):
        return False
    if any(re.match(r"0\d", value) for value in text.values("whole", "decimal")):
        return False
    digits = text.rows("code", "whole")
    if numbers - digits > 0.1 * numbers or text.rows("annotated"):
        has_fractions = text.rows("three decimals", "decimal", "bare decimal") > 0
        return has_fractions or not has_few_levels
    # Digits alone are how a postcode or an identifier is rightly held.
    shortest, longest = text.lengths("whole")
    is_years = longest == 4 and "1800" <= text.values("whole")[0] <= "2100"
    is_fixed = shortest == longest >= 4 and not is_years
    has_codes = text.rows("code") or any(re.search(r"\d", word) for word in text.values("word"))
    is_short = has_few_levels or len(text.values("whole")) < 4
    return digits < text.rows() and not (is_short or is_fixed or has_codes)


def _refuse_misread_numbers(contents: Mapping[str, Contents]) -> None:
    """Refuse the columns of numbers that a reader took for text, all in one message."""
    faults = {name: fault for name, held in contents.items() if (fault := _misreading(held.text))}
    if not faults:
        return
    first, *others = faults
    message = f"{first!r} is text, but its values are numbers{faults[first]}"
    if others:
        message += f" These columns are numbers held as text too: {listing(map(repr, others), 50)}."
    raise InputError(message)


def _misreading(text: TextForms) -> str | None:
    """What kept a column from being read as numbers, and the remedy."""
    plain, commas, marks = text.rows(*PLAIN_NUMBERS), text.rows("comma"), text.rows("blank", "mark")
    if plain + commas + marks < text.rows():
        return None
    if commas:
        return (
            f", with a comma in {counted(commas, 'row')}, such as {text.values('comma')[0]!r}. If "
            "that is a decimal comma, read the file with `decimal_comma=True` in Polars, "
            "`decimal_separator = ','` in DuckDB, or `--decimal ,` in the command. If it marks "
            "thousands, remove it and cast the column."
        )
    if not (marks and plain):
        return None
    mark = text.values("blank", "mark")[0]
    return (
        f" apart from {mark!r} or the like in {counted(marks, 'row')}. Tell the reader that this "
        f"means missing: `null_values={mark!r}` in Polars, `nullstr = {mark!r}` in DuckDB, or "
        "`--missing` in the command. In a table, use `TRY_CAST`, or `cast` with `strict=False`."
    )
