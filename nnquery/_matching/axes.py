"""Covariates as axes: numbers in their own units, and levels as codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints
from nnquery._distinct import look_up
from nnquery._matching.columns import offsets_from
from nnquery._matching.profiles import LevelProfile, NumberProfile
from nnquery._table.columns import is_absent


@dataclass(frozen=True)
class NumberAxis:
    """A numeric covariate, or the 0/1 mark of its gaps.

    Attributes:
        name: the user's name for the column.
        column: its name in the frames that are encoded.
        mean: like `fill` and `deviation`, in ticks from the profile's origin.
    """

    name: str
    column: str
    profile: NumberProfile
    mean: float
    deviation: float
    fill: float | None = None
    marks_gaps: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether its values are free of rounding."""
        return self.marks_gaps or self.profile.whole

    @property
    def is_whole(self) -> bool:
        """Whether its values are whole numbers. A median that fills gaps may be a half."""
        return self.is_exact and (self.fill is None or self.fill.is_integer())

    @property
    def is_binary(self) -> bool:
        """Whether it has just two values, one apart."""
        profile = self.profile
        return self.marks_gaps or (profile.whole and profile.most - profile.least == 1)

    @property
    def label(self) -> str:
        """How reports show it."""
        return f"{self.name} is absent" if self.marks_gaps else self.name

    def read(self, frame: pl.DataFrame) -> tuple[Floats, Floats | None]:
        """Its values, and what rounding took from them, if anything."""
        if self.marks_gaps:
            return is_absent(frame[self.column]).astype(np.float64), None
        profile = self.profile
        values, residues = offsets_from(frame[self.column], profile.origin, profile.magnitude)
        if self.fill is not None:
            values = np.where(np.isnan(values), self.fill, values)
        return values, residues


@dataclass(frozen=True)
class LevelAxis:
    """A text covariate. `variance` is the total over its one-hot columns.

    Attributes:
        is_of_query: whether it is a query's filter or key, by which the recipients may be chosen.
    """

    name: str
    column: str
    values: pl.Series
    variance: float
    is_of_query: bool = False

    def read(self, frame: pl.DataFrame) -> Ints:
        """Each row's level."""
        return look_up(frame[self.column], self.values)


def number_axes(
    name: str, column: str, profile: NumberProfile, median: float | None
) -> list[NumberAxis]:
    """The axes of a numeric column: none if it is constant. `median` fills its gaps, if given."""
    axes, filled = [], profile
    if median is not None:
        gaps = NumberProfile(profile.dtype, rows=profile.gaps, weight=profile.gap_weight)
        filled = profile + replace(gaps, mean=profile.origin + Fraction(median))
    correction = filled.rows / max(filled.rows - 1, 1)
    if not profile.is_constant:
        deviation = (filled.squares / filled.weight * correction) ** 0.5
        mean = float(filled.mean - profile.origin)
        axes.append(NumberAxis(name, column, profile, mean, deviation, median))
    if median is not None:
        absent, present = profile.gap_weight / filled.weight, profile.weight / filled.weight
        deviation = (absent * present * correction) ** 0.5
        axes.append(NumberAxis(name, column, profile, absent, deviation, marks_gaps=True))
    return axes


def level_axes(name: str, column: str, profile: LevelProfile) -> list[LevelAxis]:
    """The axis of a text column, unless it is constant."""
    if profile.is_constant:
        return []
    shares, rows = profile.weights / profile.weights.sum(), profile.rows.sum()
    variance = float((shares * (1 - shares)).sum() * rows / (rows - 1))
    return [LevelAxis(name, column, profile.values, variance)]


@dataclass(frozen=True)
class Points:
    """Rows as the matcher sees them: an array for each axis, and the stratum."""

    size: int
    numbers: Sequence[Floats]
    residues: Sequence[Floats | None]
    levels: Sequence[Ints]
    strata: Ints | None

    def take(self, rows: Ints) -> "Points":
        """Some of the points."""
        return Points(
            len(rows),
            [values[rows] for values in self.numbers],
            [None if values is None else values[rows] for values in self.residues],
            [codes[rows] for codes in self.levels],
            None if self.strata is None else self.strata[rows],
        )

    def arrays(self) -> Iterator[Floats | Ints]:
        """Everything that tells two points apart."""
        for array in (*self.numbers, *self.residues, *self.levels, self.strata):
            if array is not None:
                yield array

    def with_arrays(self, arrays: Sequence[Any]) -> "Points":
        """Other points of the same axes, from at least one array, in the order of `arrays`."""
        given = iter(arrays)
        return Points(
            len(arrays[0]),
            [next(given) for _ in self.numbers],
            [None if values is None else next(given) for values in self.residues],
            [next(given) for _ in self.levels],
            next(given, None),
        )


@dataclass(frozen=True)
class Axes:
    """The axes of one match."""

    numbers: tuple[NumberAxis, ...]
    levels: tuple[LevelAxis, ...]

    def encode(
        self, frame: pl.DataFrame, strata: Ints | None = None, *, of_donors: bool = False
    ) -> Points:
        """The rows of a frame as points. If `of_donors`, it is all the match's donors, in order."""
        read = [axis.read(frame) for axis in self.numbers]
        return Points(
            frame.height,
            [values for values, _ in read],
            [residues for _, residues in read],
            [axis.read(frame) for axis in self.levels],
            strata,
        )

    @property
    def shares_by_weight(self) -> bool:
        """Whether all k donors share in proportion to their survey weights, as tied ones do."""
        return False

    def lending_weights(self, survey: Floats | None) -> Floats | None:
        """Those by which all the match's donors share, given their survey weights."""
        return survey

    @property
    def width(self) -> int:
        """The number of columns of `standardised`."""
        return len(self.numbers) + sum(len(axis.values) for axis in self.levels)

    def standardised(self, points: Points) -> Floats:
        """The numbers with mean 0 and variance 1, then every level as a 0/1 column."""
        matrix = np.zeros((points.size, self.width), order="F")
        for position, (axis, values) in enumerate(zip(self.numbers, points.numbers, strict=True)):
            matrix[:, position] = (values - axis.mean) / axis.deviation
        start = len(self.numbers)
        for level, codes in zip(self.levels, points.levels, strict=True):
            matrix[np.arange(points.size), start + codes] = 1
            start += len(level.values)
        return matrix
