"""Each covariate as a grid, on which any function of it is a short table of values.

A number's grid is its knots, between which functions are straight. Text has a point for each
common level and one for all others. The last point stands for a gap.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnquery._arrays import Bools, Floats, Ints

# Floats are numbers, with NaN in their gaps. Integers are the codes of levels.
Column = Floats | Ints
# The code of a null level.
NULL = 0

# A level gets a flag, or as an outcome a score, only if so many rows have it.
LEAST_ROWS_OF_LEVEL = 5
# With a greater share of distinct values, too few rows have one value to show its effect.
MOST_DISTINCT = 0.8


class Places(NamedTuple):
    """Rows on a grid: the point at or below each, and how far it lies towards the next."""

    point: Ints
    fraction: Floats | None


@dataclass(frozen=True)
class Grid:
    """The points of one covariate.

    Attributes:
        shares: the share of the rows that lie nearest to each point, and then of the others.
        is_complete: whether every value that was seen is a point.
        repeats: whether values recur often enough to have effects of their own.
        may_cross: whether their combinations with other covariates' values may, too.
        is_exact: whether a recipient's donors always have its value.
    """

    points: Column
    shares: Floats
    is_complete: bool
    repeats: bool = False
    may_cross: bool = True
    is_exact: bool = False

    @property
    def is_text(self) -> bool:
        """Whether its points are levels."""
        return self.points.dtype.kind != "f"

    def locate(self, column: Column) -> Places:
        """Where some values lie. Beyond the outer knots, functions are flat."""
        points, size = self.points, len(self.points)
        if not size:
            return Places(np.zeros(len(column), dtype=np.int64), None)
        if self.is_text:
            return Places(position_in(points, column), None)
        values = np.clip(column, points[0], points[-1])
        # Counting the knots below is several times quicker than a binary search among so few.
        below = np.zeros(len(values), dtype=np.uint8)
        for knot in points[1:]:
            below += (values >= knot).view(np.uint8)
        point = below.astype(np.int64)
        fraction = np.asarray(values - points.take(point, mode="wrap"), dtype=np.float64)
        fraction /= np.append(points[1:] - points[:-1], np.inf).take(point, mode="wrap")
        if (gaps := np.isnan(values)).any():
            point[gaps], fraction[gaps] = size, 0
        return Places(point, fraction if fraction.any() else None)

    def counts(self, column: Column) -> Ints:
        """How many of some values lie nearest to each point, and then how many others there are."""
        point, fraction = self.locate(column)
        nearest = point if fraction is None else point + (fraction > 0.5)
        return np.bincount(nearest, minlength=len(self.points) + 1)

    def along(self, column: Column) -> Floats:
        """How far some numbers lie from the first knot to the last. Gaps stay NaN."""
        least, most = self.points[0], self.points[-1]
        values: Floats = np.clip(column, least, most)
        values -= least
        values /= most - least
        return values

    def steps(self) -> Floats:
        """Tables that part the rows: a rise from each knot to the next, or each level's flag."""
        size = len(self.points)
        if self.is_text:
            return np.eye(size, size + 1)
        return self._with_gap(np.triu(np.ones((max(size - 1, 0), size)), 1))

    def gap(self) -> Floats:
        """The flag of a number's gaps, if it has any."""
        flags = np.eye(1, len(self.shares), len(self.points))
        return flags[: int(not self.is_text and 0 < self.shares[-1] < 1)]

    def trends(self) -> Floats:
        """Standardised tables of a number, and with knots enough, of its rank and that squared."""
        if self.is_text or len(self.points) < 2:
            return np.zeros((0, len(self.shares)))
        shares = self.shares[:-1] / self.shares[:-1].sum()
        rank = np.cumsum(shares) - shares / 2 - 0.5
        line = self.along(self.points)
        tables = self._with_gap(np.array([line, rank, rank**2][: 3 if len(rank) > 3 else 1]))
        return self.standardised(tables)

    def standardised(self, tables: Floats) -> Floats:
        """The functions with a mean of about 0, and a variance of about 1."""
        centred = tables - (tables * self.shares).sum(axis=-1, keepdims=True)
        return np.asarray(centred / np.maximum(self.deviation(centred), 1e-100)[..., None])

    def deviation(self, tables: Floats) -> Floats:
        """About the standard deviation of each function."""
        centred = tables - (tables * self.shares).sum(axis=-1, keepdims=True)
        return np.asarray(np.sqrt((centred**2 * self.shares).sum(axis=-1)))

    def _with_gap(self, tables: Floats) -> Floats:
        """A gap takes each function's mean, and its own flag does the rest."""
        shares = self.shares[:-1]
        means = (tables * shares).sum(axis=1) / max(shares.sum(), 1e-100)
        return np.column_stack([tables, means])


def gaps_in(column: Column) -> Bools:
    """Where a column has no value."""
    return np.asarray(np.isnan(column) if column.dtype.kind == "f" else column == NULL)


def position_in(values: Column, wanted: Column) -> Ints:
    """Where each of `wanted` is among some sorted values, or their number if it is not there."""
    position = np.searchsorted(values, wanted)
    found = values.take(position, mode="clip") == wanted
    return np.where(found, position, len(values))


def grid_of(column: Column, pieces: int, levels: int) -> Grid:
    """A grid of at most so many straight pieces, or so many levels."""
    is_text = column.dtype.kind != "f"
    values: Any
    values, counts = np.unique(column if is_text else column[~np.isnan(column)], return_counts=True)
    if is_text:
        common = np.argsort(-counts, kind="stable")[:levels]
        points = values[np.sort(common[counts[common] >= LEAST_ROWS_OF_LEVEL])]
    else:
        points = values if len(values) <= 2 else _knots(values, counts, pieces)
    shares = Grid(points, np.zeros(0), False).counts(column) / len(column)
    repeats = len(values) < MOST_DISTINCT * len(column)
    return Grid(points, shares, len(points) == len(values), repeats)


def _knots(values: Floats, counts: Ints, pieces: int) -> Floats:
    """Quantiles, closer together in the tails. A value that many rows share counts for less."""
    mass = np.minimum(counts, max(counts.sum() / pieces, 1))
    ranks = (np.cumsum(mass) - mass / 2) / mass.sum()
    even = np.linspace(0, 1, pieces + 1)
    wanted = np.clip((even + (1 - np.cos(np.pi * even)) / 2) / 2, 0.005, 0.995)
    knots = values[np.searchsorted((ranks[1:] + ranks[:-1]) / 2, wanted)]
    # A straight line follows a tail for a while, but not out to a placeholder or a slip of the pen.
    reach = (knots[-1] - knots[0]) / 2
    knots[0], knots[-1] = max(values[0], knots[0] - reach), min(values[-1], knots[-1] + reach)
    return np.unique(knots)
