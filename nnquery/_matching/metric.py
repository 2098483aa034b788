"""Distances: rounded coordinates for the kernels, and a careful measure for deciding ties."""

from abc import ABC, abstractmethod

import numpy as np

from nnquery import _limits
from nnquery._arrays import Floats, Ints
from nnquery._matching.axes import Axes, Points
from nnquery._matching.columns import tick_size

_EPSILON = float(np.finfo(np.float64).eps)
# Each covariate searched by agreement doubles the searches, so only the widest are.
_FEW_LEVELS, _MANY_LEVELS, _CHEAP_AGREEMENTS = 4, 32, 4
# Directions with less than this share of the largest variance are collinearity, not spread.
_RANK_CUTOFF = 1e-10


class Metric(ABC):
    """A distance between points.

    Attributes:
        factors: the most that one tick of each numeric axis adds to a distance.
        tolerance: squared distances that differ by this share or less are tied.
        penalties: for each level axis that has no coordinates, by its position, the squared
            distance between two of its levels.
    """

    axes: Axes
    factors: list[float]
    tolerance: float
    penalties: dict[int, float]
    dimensions: int

    @abstractmethod
    def coordinates(self, points: Points) -> Floats:
        """A matrix in which the distance, penalties aside, is Euclidean."""

    @abstractmethod
    def measure(
        self, left: Points, left_rows: Ints, right: Points, right_rows: Ints
    ) -> tuple[Floats, Floats]:
        """Squared distances between pairs, and by how much two of them may differ and be tied."""

    def slack(self, points: Points) -> Floats:
        """How far rounding may have moved each point's coordinates, or a tie with it."""
        slack, part = np.zeros(points.size), np.empty(points.size)
        for values, factor in zip(points.numbers, self.factors, strict=True):
            slack += np.multiply(np.abs(values, out=part), 16 * _EPSILON * factor, out=part)
        return slack

    def _difference(
        self, axis: int, left: Points, left_rows: Ints, right: Points, right_rows: Ints
    ) -> tuple[Floats, Floats | float]:
        """A difference in the column's own units, and a bound on the rounding of its inputs."""
        ours, theirs = left.numbers[axis][left_rows], right.numbers[axis][right_rows]
        difference = ours - theirs
        our_residues, their_residues = left.residues[axis], right.residues[axis]
        if our_residues is not None and their_residues is not None:
            difference += our_residues[left_rows] - their_residues[right_rows]
        if self.axes.numbers[axis].is_exact:
            return difference, 0.0
        return difference, _EPSILON * (np.abs(ours) + np.abs(theirs)) * (difference != 0)


class ScaledMetric(Metric):
    """Each axis on its own scale: its standard deviation, or the column's units."""

    def __init__(self, axes: Axes, *, standardise: bool) -> None:
        self.axes = axes
        units = [1.0 if a.marks_gaps else tick_size(a.profile.dtype) for a in axes.numbers]
        self.factors = [1 / axis.deviation for axis in axes.numbers] if standardise else units
        self._steps = [2 / axis.variance if standardise else 1.0 for axis in axes.levels]
        sizes = [len(axis.values) for axis in axes.levels]
        widest = sorted(range(len(sizes)), key=lambda position: -sizes[position])
        self.penalties = {
            position: self._steps[position]
            for rank, position in enumerate(widest)
            if sizes[position] > (_FEW_LEVELS if rank < _CHEAP_AGREEMENTS else _MANY_LEVELS)
        }
        _limits.check_limit(
            len(self.penalties),
            _limits.MANY_LEVEL_COVARIATES,
            f"text covariates with over {_MANY_LEVELS} levels",
            "Move some to `exact`, or merge their levels.",
        )
        self._corners = {
            position: _simplex(size) * self._steps[position] ** 0.5
            for position, size in enumerate(sizes)
            if position not in self.penalties
        }
        self.dimensions = len(axes.numbers) + sum(c.shape[1] for c in self._corners.values())
        alone = len(axes.numbers) == 1 and axes.numbers[0].is_exact and not axes.levels
        # Across axes, a tie also rests on their scales, which are rounded.
        self.tolerance = 4 * _EPSILON if alone else 1e-12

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
            difference, rounding = self._difference(axis, left, left_rows, right, right_rows)
            difference *= factor
            squared += difference**2
            doubt += np.abs(difference) * rounding * (4 * factor)
        for ours, theirs, step in zip(left.levels, right.levels, self._steps, strict=True):
            squared += (ours[left_rows] != theirs[right_rows]) * step
        return squared, doubt + self.tolerance * squared


class MahalanobisMetric(Metric):
    """Distance after whitening. `covariance` is that of `axes.standardised`."""

    def __init__(self, axes: Axes, covariance: Floats) -> None:
        self.axes = axes
        self.penalties = {}
        self.tolerance = 1e-10
        whitening = whiten(covariance)
        self.dimensions = whitening.shape[1]
        self._directions = [whitening[i] / axis.deviation for i, axis in enumerate(axes.numbers)]
        self.factors = [float(np.linalg.norm(direction)) for direction in self._directions]
        ends = np.cumsum([len(axes.numbers), *(len(axis.values) for axis in axes.levels)])
        self._corners = np.split(whitening, ends)[1:-1]

    def coordinates(self, points: Points) -> Floats:
        matrix = np.zeros((self.dimensions, points.size))
        if points.numbers:
            matrix += np.array(self._directions).T @ np.array(points.numbers)
        for corners, codes in zip(self._corners, points.levels, strict=True):
            matrix += corners.T[:, codes]
        return matrix.T

    def slack(self, points: Points) -> Floats:
        corners = sum(float(np.abs(corners).sum(axis=1).max()) for corners in self._corners)
        return np.asarray(
            (super().slack(points) + 16 * _EPSILON * corners) * max(self.dimensions, 1) ** 0.5
        )

    def measure(
        self, left: Points, left_rows: Ints, right: Points, right_rows: Ints
    ) -> tuple[Floats, Floats]:
        moved, doubt = np.zeros((len(left_rows), self.dimensions)), np.zeros(len(left_rows))
        for axis, direction in enumerate(self._directions):
            difference, rounding = self._difference(axis, left, left_rows, right, right_rows)
            moved += np.outer(difference, direction)
            doubt += rounding * self.factors[axis]
        for ours, theirs, corners in zip(left.levels, right.levels, self._corners, strict=True):
            moved += corners[ours[left_rows]] - corners[theirs[right_rows]]
        squared = np.einsum("ij,ij->i", moved, moved)
        return squared, 4 * np.sqrt(squared) * doubt + self.tolerance * squared


def whiten(covariance: Floats) -> Floats:
    """A matrix `T` for which `T @ T.T` acts as the pseudo-inverse, whatever the columns' units."""
    deviations = np.sqrt(np.maximum(np.diag(covariance), 0))
    deviations[deviations == 0] = 1
    variances, directions = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    kept = variances > _RANK_CUTOFF * variances.max(initial=0)
    whitening: Floats = directions[:, kept] / np.sqrt(variances[kept]) / deviations[:, None]
    return whitening


def _simplex(corners: int) -> Floats:
    """Points that are all 1 apart, in one dimension fewer than their number."""
    row, column = np.indices((corners, corners - 1))
    helmert = (row <= column) - (row == column + 1) * (column + 1.0)
    simplex: Floats = helmert / np.sqrt(2 * (column + 1.0) * (column + 2))
    return simplex
