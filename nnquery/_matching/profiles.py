"""What scaling needs to know of a column, gathered batch by batch."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import cast

import numpy as np
import polars as pl

from nnquery._arrays import Floats, sum_by
from nnquery._distinct import factorize
from nnquery._errors import InputError, counted
from nnquery._frames import is_text
from nnquery._matching.columns import WHOLE_FLOATS, check_measurable, offsets_from, ticks

# Squares of numbers outside these sizes overflow or vanish.
_LARGEST, _SMALLEST = 1e140, 1e-140
_NEAR_ZERO = 1e4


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
    def is_constant(self) -> bool:
        """Whether it has no two values."""
        return not self.least < self.most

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

    @property
    def is_constant(self) -> bool:
        """Whether it has no two levels."""
        return len(self.values) < 2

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


def profile_of_counts(values: pl.Series, rows: Floats, height: int) -> NumberProfile:
    """The profile of what `counted_values` found among so many rows, each weighing 1."""
    numbers, count = values.to_numpy(), int(rows.sum())
    least, most = numbers[[0, -1]].tolist()
    steps = np.subtract(numbers, least, dtype=np.float64)
    mean = Fraction(int((steps * rows).sum()), count)
    squares, gaps = float(((steps - float(mean)) ** 2 * rows).sum()), height - count
    return NumberProfile(
        values.dtype, gaps, gaps, count, count, int(least) + mean, squares, least, most
    )


def _number_profile(series: pl.Series, weights: Floats | None) -> NumberProfile:
    profile = _bounds(series)
    if not profile.rows or profile.magnitude > _LARGEST:
        return profile if weights is None else replace(profile, gap_weight=float(weights.sum()))
    if (
        weights is None
        and series.dtype not in (pl.Float16, pl.Float32)
        and profile.magnitude < WHOLE_FLOATS
    ):
        numbers = _stored(series)
        mean, variance = cast(float, numbers.mean()), cast(float, numbers.var(ddof=0))
        # Far from 0, this quick variance is too coarse to be the same in any row order.
        if mean**2 <= _NEAR_ZERO * variance:
            return replace(profile, mean=Fraction(mean), squares=variance * profile.rows)
    values, _ = offsets_from(series, profile.origin, profile.magnitude)
    present = ~np.isnan(values)
    weights = np.ones(len(values)) if weights is None else weights
    gap_weight, values, weights = float(weights[~present].sum()), values[present], weights[present]
    weight = float(weights.sum())
    mean = float(np.einsum("i,i", values, weights)) / weight
    centred = values - mean
    drift = float(np.einsum("i,i", centred, weights)) / weight
    squares = float(np.einsum("i,i", centred, centred * weights)) - weight * drift**2
    return replace(
        profile,
        gap_weight=gap_weight,
        weight=weight,
        mean=profile.origin + Fraction(mean) + Fraction(drift),
        squares=max(squares, 0.0),
    )


def _stored(series: pl.Series) -> pl.Series:
    if not series.dtype.is_float():
        return ticks(series)
    return series.fill_nan(None) if math.isnan(series.sum()) else series


def _bounds(series: pl.Series) -> NumberProfile:
    """All of a profile but its moments, with each row weighing 1."""
    stored = _stored(series)
    gaps = stored.null_count()
    rows = len(stored) - gaps
    profile = NumberProfile(series.dtype, gaps, gaps, rows, rows)
    if not rows:
        return profile
    profile = replace(profile, least=cast(float, stored.min()), most=cast(float, stored.max()))
    if not series.dtype.is_float():
        return profile
    if profile.magnitude > _LARGEST:
        return replace(profile, infinite=int(stored.is_infinite().sum()))
    looks_whole = all(value is None or value.is_integer() for value in stored.head(64).to_list())
    whole = looks_whole and (stored == stored.floor()).all()
    exact_up_to = WHOLE_FLOATS if series.dtype == pl.Float64 else 2**24
    return replace(profile, whole=whole and profile.magnitude < exact_up_to)
