"""How each type of column is read for matching."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats
from nnquery._errors import InputError, counted

# Up to here, a float holds every whole number.
WHOLE_FLOATS = 2**53
_SECONDS = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_MISSING_MARKS = ["", ".", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"]
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_COMMA_NUMBER = r"^[+-]?[\d.]*(,\d+)+(\.\d+)?(e[+-]?\d+)?$"


def is_text(dtype: pl.DataType) -> bool:
    """Whether a column's values are levels."""
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def check_measurable(name: str, dtype: pl.DataType) -> None:
    """Refuse a covariate whose type has no distance."""
    if not (is_text(dtype) or dtype.is_numeric() or dtype.is_temporal()) and dtype not in (
        pl.Boolean,
        pl.Null,
    ):
        raise InputError(
            f"{name!r} has type {dtype}, on which there is no distance. Match on numbers, dates, "
            "booleans or text: split it into such columns, or move it to `exact`."
        )


def is_absent(series: pl.Series) -> Bools:
    """Where a value is null or NaN."""
    absent = series.is_nan().fill_null(True) if series.dtype.is_float() else series.is_null()
    return absent.to_numpy()


def is_true(series: pl.Series) -> Bools:
    """Where a condition holds. Null does not."""
    return series.cast(pl.Boolean).fill_null(False).to_numpy()


def nan_as_null(series: pl.Series) -> pl.Series:
    """The column with one spelling of a missing value."""
    return series.fill_nan(None) if series.dtype.is_float() else series


def ticks(series: pl.Series) -> pl.Series:
    """A numeric column that is not of floats, as the integers that it is stored in."""
    if series.dtype.is_integer():  # Even an idle `to_physical` runs a query.
        return series
    return series.cast(pl.UInt8) if series.dtype in (pl.Boolean, pl.Null) else series.to_physical()


def tick_size(dtype: pl.DataType) -> float:
    """One tick in the units of `scale="none"`: days for dates, seconds for other times."""
    if isinstance(dtype, pl.Decimal):
        return 10.0**-dtype.scale
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return _SECONDS[dtype.time_unit]
    return _SECONDS["ns"] if dtype == pl.Time else 1.0


def offsets_from(series: pl.Series, origin: int, magnitude: float) -> tuple[Floats, Floats | None]:
    """A numeric column less `origin`, with NaN in its gaps, and what rounding took from that.

    `magnitude` bounds the column's absolute values.
    """
    if series.dtype.is_float():
        # The shortest decimal is what was typed: widened, 0.2 would not be midway from 0.1 to 0.3.
        typed = series if series.dtype == pl.Float64 else series.cast(pl.String).cast(pl.Float64)
        return typed.to_numpy(), None
    if magnitude < WHOLE_FLOATS / 2:
        stored = ticks(series)
        stored = stored.cast(pl.Int64) if stored.dtype in (pl.Int128, pl.UInt128) else stored
        if stored.has_nulls():
            stored = stored.cast(pl.Float64)
        return np.subtract(stored.to_numpy(), origin, dtype=np.float64), None
    exact = ticks(series).cast(pl.Int128) - pl.Series([origin], dtype=pl.Int128)
    rounded = exact.cast(pl.Float64)
    residue = (exact - rounded.cast(pl.Int128)).cast(pl.Float64).fill_null(0)
    return rounded.to_numpy(), residue.to_numpy()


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


def checked_weights(name: str, series: pl.Series) -> Floats:
    """Survey weights as floats, or an error."""
    if not (series.dtype.is_numeric() or series.dtype == pl.Boolean or series.is_empty()):
        raise InputError(f"The weight {name!r} has type {series.dtype}. Cast it to a number.")
    weights = series.cast(pl.Float64).to_numpy()
    if bad := len(weights) - int(np.count_nonzero((weights >= 0) & (weights < np.inf))):
        raise InputError(
            f"The weight {name!r} is null, negative or infinite in {counted(bad, 'row')}. Mend "
            "those weights, or set them to 0 to leave the rows out."
        )
    return weights
