"""Distances: rounded coordinates for the kernels, and careful measures for deciding ties.

A squared distance is a sum, in which one large part hides all the small ones. So it only rules
pairs out. Those that it leaves in doubt are compared with each other, coordinate by coordinate.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from nnquery import _limits
from nnquery._arrays import Floats, Ints
from nnquery._matching.axes import Axes, Points
from nnquery._matching.columns import tick_size
from nnquery._thresholds import RANK_CUTOFF, TIE, WHITENED_TIE

_EPSILON = float(np.finfo(np.float64).eps)
# Each covariate searched by agreement doubles the searches, so only the widest are.
_FEW_LEVELS, MANY_LEVELS, _CHEAP_AGREEMENTS = 4, 32, 4
FEWER_LEVELS = 'Move text covariates with many levels to `exact`, or use scale="standard".'


class Between(NamedTuple):
    """A metric's `measure` and `compare`, as functions of the rows of some queries and sites."""

    measure: Callable[[Ints, Ints], tuple[Floats, Floats]]
    compare: Callable[[Ints, Ints, Ints], tuple[Floats, Floats]]


class Metric(ABC):
    """A distance between points.

    Attributes:
        factors: the most that one tick of each numeric axis adds to a distance.
        penalties: for each level axis that has no coordinates, by its position, the squared
            distance between two of its levels.
        has_gaps: whether a query may lack some axes.
    """

    axes: Axes
    factors: list[float]
    penalties: dict[int, float]
    dimensions: int
    has_gaps = False

    @abstractmethod
    def coordinates(self, points: Points) -> Floats:
        """A matrix in which the distance, penalties aside, is Euclidean."""

    @abstractmethod
    def measure(
        self, left: Points, left_rows: Ints, right: Points, right_rows: Ints
    ) -> tuple[Floats, Floats]:
        """Squared distances between pairs, and by how much two may differ and still be in doubt."""

    @abstractmethod
    def compare(self, queries: Points, sites: Points, rivals: Points) -> tuple[Floats, Floats]:
        """Row by row: the site's squared distance less its rival's, and the most that is a tie."""

    def floor(self, queries: Points, nearest: Points, low: Points, high: Points) -> Floats | float:
        """The least squared distance to a box, less that to the query clipped to it, `nearest`."""
        return 0.0

    def between(self, queries: Points, sites: Points) -> Between:
        """Distances from these queries to these sites."""
        return Between(
            lambda query, site: self.measure(queries, query, sites, site),
            lambda query, site, rival: self.compare(
                queries.take(query), sites.take(site), sites.take(rival)
            ),
        )

    def slack(self, points: Points) -> Floats:
        """How far rounding may have moved each point's coordinates, or a tie with it."""
        slack, part = np.zeros(points.size), np.empty(points.size)
        for values, factor in zip(points.numbers, self.factors, strict=True):
            slack += np.multiply(np.abs(values, out=part), 16 * _EPSILON * factor, out=part)
        return slack


def difference(
    axis: int,
    left: Points,
    right: Points,
    left_rows: Ints | slice = slice(None),
    right_rows: Ints | slice = slice(None),
) -> Floats:
    """Left less right on one numeric axis, in the column's own units."""
    gap = left.numbers[axis][left_rows] - right.numbers[axis][right_rows]
    ours, theirs = left.residues[axis], right.residues[axis]
    if ours is not None and theirs is not None:
        gap += ours[left_rows] - theirs[right_rows]
    return gap


class ScaledMetric(Metric):
    """Each axis on its own scale: its standard deviation, or the column's units."""

    def __init__(self, axes: Axes, *, standardise: bool) -> None:
        self.axes = axes
        units = [1.0 if a.marks_gaps else tick_size(a.profile.dtype) for a in axes.numbers]
        self.factors = [1 / axis.deviation for axis in axes.numbers] if standardise else units
        self._steps = [2 / axis.variance if standardise else 1.0 for axis in axes.levels]
        sizes = [len(axis.values) for axis in axes.levels]
        widest = sorted(range(len(sizes)), key=lambda position: -sizes[position])
        cheap = 0 if self.has_gaps else _CHEAP_AGREEMENTS
        self.penalties = {
            position: self._steps[position]
            for rank, position in enumerate(widest)
            if sizes[position] > (_FEW_LEVELS if rank < cheap else MANY_LEVELS)
        }
        _limits.check_limit(
            len(self.penalties),
            _limits.MANY_LEVEL_COVARIATES,
            f"text covariates with over {MANY_LEVELS} levels",
            "Move some to `exact`, or merge their levels.",
        )
        # Each level is a corner of a regular simplex, so that all are one step apart.
        self._corners = {
            position: helmert(size).T * (self._steps[position] / 2) ** 0.5
            for position, size in enumerate(sizes)
            if position not in self.penalties
        }
        self.dimensions = len(axes.numbers) + sum(c.shape[1] for c in self._corners.values())

    def coordinates(self, points: Points) -> Floats:
        matrix = np.empty((points.size, self.dimensions), order="F")
        for position, factor in enumerate(self.factors):
            np.multiply(points.numbers[position], factor, out=matrix[:, position])
        start = len(self.factors)
        for position, corners in self._corners.items():
            matrix[:, start : start + corners.shape[1]] = corners[points.levels[position]]
            start += corners.shape[1]
        return matrix

    def measure(
        self, left: Points, left_rows: Ints, right: Points, right_rows: Ints
    ) -> tuple[Floats, Floats]:
        squared, doubt = np.zeros(len(left_rows)), np.zeros(len(left_rows))
        for axis, factor in enumerate(self.factors):
            gap = difference(axis, left, right, left_rows, right_rows)
            if not self.axes.numbers[axis].is_exact:
                size = 2 * np.abs(left.numbers[axis][left_rows]) + np.abs(gap)
                doubt += np.abs(gap * factor) * size * (4 * _EPSILON * factor)
            gap *= factor
            squared += gap * gap
        for ours, theirs, step in zip(left.levels, right.levels, self._steps, strict=True):
            squared += (ours[left_rows] != theirs[right_rows]) * step
        return squared, doubt + TIE * squared

    def compare(self, queries: Points, sites: Points, rivals: Points) -> tuple[Floats, Floats]:
        excess, doubt = np.zeros(queries.size), np.zeros(queries.size)
        for axis, factor in enumerate(self.factors):
            # a^2 - b^2 = (a - b)(a + b), and a - b does not depend on how far off the query is.
            apart = difference(axis, sites, rivals) * factor
            a, b = difference(axis, sites, queries), difference(axis, rivals, queries)
            part, span = apart * ((a + b) * factor), (np.abs(a) + np.abs(b)) * factor
            if not self.axes.numbers[axis].is_exact:
                size = (np.abs(sites.numbers[axis]) + np.abs(rivals.numbers[axis])) * factor
                error = span * (TIE * np.minimum(size, span) + _EPSILON * size)
                error += np.abs(apart) * np.abs(queries.numbers[axis] * (2 * _EPSILON * factor))
            elif queries.residues[axis] is not None:
                error = np.abs(apart) * span * _EPSILON
            else:
                error = np.zeros(queries.size)
            # A coordinate that ties takes no part, so its doubt cannot hide what the others say.
            decides = np.abs(part) > error
            excess += part * decides
            doubt += (error + TIE * np.abs(part)) * decides
        levels = zip(queries.levels, sites.levels, rivals.levels, self._steps, strict=True)
        for wanted, ours, theirs, step in levels:
            part = (ours != wanted) * step - (theirs != wanted) * step
            excess += part
            doubt += TIE * np.abs(part)
        return excess, doubt


class MahalanobisMetric(Metric):
    """Distance after whitening. `covariance` is that of `axes.standardised`."""

    def __init__(self, axes: Axes, covariance: Floats) -> None:
        self.axes = axes
        self.penalties = {}
        whitening = whiten(covariance)
        self.dimensions = whitening.shape[1]
        self._directions = [whitening[i] / axis.deviation for i, axis in enumerate(axes.numbers)]
        self.factors = [float(np.linalg.norm(direction)) for direction in self._directions]
        ends = np.cumsum([len(axes.numbers), *(len(axis.values) for axis in axes.levels)])
        self._corners = np.split(whitening, ends)[1:-1]
        self._widths = [2 * float(np.linalg.norm(c, axis=1).max()) for c in self._corners]

    def coordinates(self, points: Points) -> Floats:
        size = self.dimensions * points.size
        _limits.check_memory(size, 16, "whitened coordinates", FEWER_LEVELS)
        matrix = np.zeros((self.dimensions, points.size))
        if points.numbers:
            matrix += np.array(self._directions).T @ np.array(points.numbers)
        for corners, codes in zip(self._corners, points.levels, strict=True):
            matrix += corners.T[:, codes]
        return matrix.T

    def slack(self, points: Points) -> Floats:
        slack = super().slack(points) + 16 * _EPSILON * sum(self._widths)
        return np.asarray(slack * max(self.dimensions, 1) ** 0.5)

    def measure(
        self, left: Points, left_rows: Ints, right: Points, right_rows: Ints
    ) -> tuple[Floats, Floats]:
        _, length, rounding = self._moved(left.take(left_rows), right.take(right_rows))
        return length**2, 4 * length * rounding + WHITENED_TIE * length**2

    def compare(self, queries: Points, sites: Points, rivals: Points) -> tuple[Floats, Floats]:
        apart, length, rounding = self._moved(sites, rivals)
        a, a_length, a_rounding = self._moved(sites, queries)
        b, b_length, b_rounding = self._moved(rivals, queries)
        doubt = (a_length + b_length) * (WHITENED_TIE * length + 2 * rounding)
        return np.einsum("ij,ij->i", apart, a + b), doubt + length * (a_rounding + b_rounding)

    def floor(self, queries: Points, nearest: Points, low: Points, high: Points) -> Floats:
        # Whitening skews the box, so any of its points may be the nearest.
        width = np.zeros(queries.size)
        for axis, factor in enumerate(self.factors):
            width += difference(axis, high, low) * factor
        for least, most, level_width in zip(low.levels, high.levels, self._widths, strict=True):
            width += (least != most) * level_width
        return -2 * (1 + WHITENED_TIE) * self._moved(nearest, queries)[1] * width

    def _moved(self, left: Points, right: Points) -> tuple[Floats, Floats, Floats]:
        """Left less right after whitening, its length, and a bound on its inputs' rounding."""
        moved, rounding = np.zeros((left.size, self.dimensions)), np.zeros(left.size)
        for axis, direction in enumerate(self._directions):
            moved += np.outer(difference(axis, left, right), direction)
            if not self.axes.numbers[axis].is_exact:
                ours, theirs = left.numbers[axis], right.numbers[axis]
                size = (np.abs(ours) + np.abs(theirs)) * (ours != theirs)
                rounding += size * (_EPSILON * self.factors[axis])
        for own, other, corners in zip(left.levels, right.levels, self._corners, strict=True):
            moved += corners[own] - corners[other]
        return moved, np.sqrt(np.einsum("ij,ij->i", moved, moved)), rounding


def whiten(covariance: Floats) -> Floats:
    """A matrix `T` for which `T @ T.T` acts as the pseudo-inverse, whatever the columns' units."""
    deviations = np.sqrt(np.maximum(np.diag(covariance), 0))
    deviations[deviations == 0] = 1
    variances, directions = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    kept = variances > RANK_CUTOFF * variances.max(initial=0)
    whitening: Floats = directions[:, kept] / np.sqrt(variances[kept]) / deviations[:, None]
    return whitening
