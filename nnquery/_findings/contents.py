"""What a column seems to hold that it should not."""

import re
from dataclasses import dataclass

from nnquery._errors import counted, listing
from nnquery._findings import Finding
from nnquery._findings.groups import shown_value


def _shown(value: float | str) -> str:
    return repr(value) if isinstance(value, str) else f"{value:.12g}"


def _as_text(is_covariate: bool) -> str:
    if is_covariate:
        return "They are matched as unordered levels, so near values count as far apart."
    return "They are compared and sorted as text."


def _to_null(column: str, values: tuple[float | str, ...]) -> str:
    first, read = _shown(values[0]), f"pl.col({column!r})"
    in_polars = f"{read}.replace({first}, None)"
    if day := re.match(r"'0*(\d+)-0?(\d+)-0?(\d+)", first):
        in_polars = f"pl.when({read}.dt.date() != pl.date({', '.join(day.groups())})).then({read})"
    return (
        f"set {'it' if len(values) == 1 else 'each'} to null: `{in_polars}` in Polars, `nullif` "
        f"in SQL, or `--missing={first}` in the command."
    )


@dataclass(frozen=True)
class NumbersAsText(Finding):
    """A text column holds mostly numbers. `odd` are some values that are not plain ones."""

    kind = "numbers_as_text"
    _rank = 0

    column: str
    is_covariate: bool
    example: str
    odd: tuple[str, ...]

    def __str__(self) -> str:
        odd = listing(map(repr, self.odd), most=3)
        remedy = f"Replace values such as {odd} by numbers or null, and cast" if odd else "Cast"
        return (
            f"{self.column!r} is text, but holds numbers such as {self.example!r}. "
            f"{_as_text(self.is_covariate)} {remedy} the column to a number."
            + " If they are codes, move it to `exact`."
            * self.is_covariate
        )


@dataclass(frozen=True)
class DatesAsText(Finding):
    """A text column holds mostly dates or times."""

    kind = "dates_as_text"
    _rank = 0

    column: str
    is_covariate: bool
    example: str

    def __str__(self) -> str:
        return (
            f"{self.column!r} is text, but holds dates or times such as {self.example!r}. "
            f"{_as_text(self.is_covariate)} Convert it: `str.to_date` or `str.to_datetime` in "
            "Polars, `strptime` or a cast in SQL, or `--date-format` in the command."
        )


@dataclass(frozen=True)
class BlankAnswers(Finding):
    """A missing column of text holds empty strings, which are not null."""

    kind = "blank_answers"
    _rank = 0

    column: str
    rows: int

    def __str__(self) -> str:
        return (
            f"{self.column!r} is blank text in {counted(self.rows, 'row')}. Only null is missing, "
            "so a blank counts as an answer and is borrowed as one. If it means none, set it to "
            f"null: `pl.col({self.column!r}).cast(pl.String).str.strip_chars().replace('', None)` "
            "in Polars, or `nullif(trim(...), '')` in SQL."
        )


@dataclass(frozen=True)
class MissingCodes(Finding):
    """A missing column holds values that look like codes for a missing value."""

    kind = "missing_codes"
    _rank = 0

    column: str
    values: tuple[float | str, ...]
    rows: int
    has_gaps: bool

    def __str__(self) -> str:
        opening = f"{self.column!r}" if self.has_gaps else f"No {self.column!r} is missing, but it"
        return (
            f"{opening} is {listing(map(_shown, self.values))} in {counted(self.rows, 'row')}, "
            "which counts as a real answer. If that is a code for a missing value, "
            + _to_null(self.column, self.values)
        )


@dataclass(frozen=True)
class FarValues(Finding):
    """A few far values set a covariate's scale. Its others run from `least` to `most`."""

    kind = "far_values"
    _rank = 1

    column: str
    values: tuple[float | str, ...]
    rows: int
    least: float | str
    most: float | str

    def __str__(self) -> str:
        return (
            f"{self.column!r} is {listing(map(_shown, self.values), most=3)} in "
            f"{counted(self.rows, 'row')}, and otherwise runs from {_shown(self.least)} to "
            f"{_shown(self.most)}. That sets its scale, so differences among the others count for "
            "little in the match. If it is real, match on a logarithm or a rank. If it is a "
            "placeholder, " + _to_null(self.column, self.values)
        )


@dataclass(frozen=True)
class DerivedCovariate(Finding):
    """A `column` follows the `missing` one, and has one `value` nearly wherever that is missing."""

    kind = "derived_covariate"
    _rank = 0

    column: str
    missing: str
    value: object

    def __str__(self) -> str:
        shown = shown_value(self.value)
        return (
            f"{self.column!r} looks computed from {self.missing!r}: it follows that column's "
            f"values, and is {shown} where they are missing. So every recipient borrows from "
            f"the same end or band of {self.missing!r}. Unless that is truly known of them, do not "
            f"match on {self.column!r}."
        )
