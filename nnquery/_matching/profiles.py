"""What scaling needs to know of a column, gathered batch by batch."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import polars as pl

from nnquery._arrays import Floats, sum_by
from nnquery._distinct import factorize
from nnquery._errors import InputError, counted
from nnquery._matching.columns import WHOLE_FLOATS, check_measurable, is_text, offsets_from, ticks

# Squares of numbers outside these sizes overflow or vanish.
_LARGEST, _SMALLEST = 1e140, 1e-140


@dataclass(frozen=True)
class NumberProfile:
    """A numeric column, in ticks. All but the gap counts describe the rows that have a value.

    The mean is a fraction, since a float cannot hold a mean of nanosecond timestamps.
    """

    dtype: pl.DataType
    gaps: int = 0
    gap_weight: float = 0.0
    rows: int = 0
    weight: float = 0.0
    mean: Fraction = Fraction(0)
    squares: float = 0.0
    least: float = np.inf
    most: float = -np.inf
    whole: bool = True
    infinite: int = 0

    @property
    def origin(self) -> int:
        """What is subtracted from integers before they become floats."""
        return 0 if self.dtype.is_float() or not self.rows else int(self.least)

    @property
    def magnitude(self) -> float:
        """The largest absolute value."""
        return max(-self.least, self.most, 0)

    def __add__(self, other: "NumberProfile") -> "NumberProfile":
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        step = other.mean - self.mean
        return NumberProfile(
            self.dtype,
            self.gaps + other.gaps,
            self.gap_weight + other.gap_weight,
            self.rows + other.rows,
            weight,
            self.mean + step * Fraction(share),
            self.squares + other.squares + float(step) ** 2 * self.weight * share,
            min(self.least, other.least),
            max(self.most, other.most),
            self.whole and other.whole,
            self.infinite + other.infinite,
        )

    def check(self, name: str) -> None:
        """Refuse values between which no distance can be computed."""
        if self.infinite:
            raise InputError(
                f"The covariate {name!r} is infinite in {counted(self.infinite, 'row')}, so "
                "distances to them do not exist. Set those values to null, or drop the rows."
            )
        if self.magnitude > _LARGEST or 0 < self.most - self.least < _SMALLEST:
            raise InputError(
                f"The covariate {name!r} runs from {self.least:g} to {self.most:g}, where squared "
                "distances cannot be computed. Rescale it, or set placeholder values to null."
            )


@dataclass(frozen=True)
class LevelProfile:
    """A text column: its sorted levels, null among them, and the rows and weight of each."""

    values: pl.Series
    rows: Floats
    weights: Floats

    def __add__(self, other: "LevelProfile") -> "LevelProfile":
        values, codes = factorize(pl.concat([self.values, other.values]))
        rows = sum_by(codes, np.concatenate([self.rows, other.rows]), len(values))
        weights = sum_by(codes, np.concatenate([self.weights, other.weights]), len(values))
        return LevelProfile(values, rows, weights)

    def without_null(self) -> "LevelProfile":
        """The profile of the rows that have a value."""
        kept = self.values.is_not_null().to_numpy()
        return LevelProfile(self.values.drop_nulls(), self.rows[kept], self.weights[kept])


Profile = NumberProfile | LevelProfile


def profile_of(name: str, series: pl.Series, weights: Floats | None) -> Profile:
    """Describe one batch of a covariate."""
    check_measurable(name, series.dtype)
    if not is_text(series.dtype):
        return _number_profile(series, weights)
    values, codes = factorize(series)
    rows = sum_by(codes, None, len(values))
    return LevelProfile(
        values, rows, rows if weights is None else sum_by(codes, weights, len(rows))
    )


def _number_profile(series: pl.Series, weights: Floats | None) -> NumberProfile:
    profile = NumberProfile(series.dtype)
    is_float = series.dtype.is_float()
    if not is_float and series.null_count() < len(series):
        stored = ticks(series)
        profile = replace(profile, rows=1, least=stored.min(), most=stored.max())  # type: ignore[arg-type]
    origin = profile.origin
    values, _ = offsets_from(series, origin, profile.magnitude)
    if len(values) and np.isnan(values.min()):
        absent = np.isnan(values)
        gaps = int(np.count_nonzero(absent))
        gap_weight = float(gaps if weights is None else weights[absent].sum())
        profile = replace(profile, gaps=gaps, gap_weight=gap_weight)
        values, weights = values[~absent], None if weights is None else weights[~absent]
    if not len(values):
        return profile
    if is_float:
        profile = replace(profile, least=float(values.min()), most=float(values.max()))
        if profile.magnitude > _LARGEST:
            return replace(profile, infinite=int(np.count_nonzero(np.isinf(values))))
        whole = all((part == np.rint(part)).all() for part in (values[:64], values))
        profile = replace(profile, whole=whole and profile.magnitude < WHOLE_FLOATS)
    weight = float(len(values) if weights is None else weights.sum())
    mean = float(values.sum() if weights is None else np.einsum("i,i", values, weights)) / weight
    centred = values - mean
    # The mean of values far from 0 is off by more than their spread allows, so take it twice.
    weighted = centred if weights is None else centred * weights
    drift = float(weighted.sum()) / weight
    squares = float(np.einsum("i,i", centred, weighted)) - weight * drift**2
    return replace(
        profile,
        rows=len(values),
        weight=weight,
        mean=origin + Fraction(mean) + Fraction(drift),
        squares=max(squares, 0.0),
    )
