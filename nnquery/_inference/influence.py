"""Linearised values: by how much a unit of weight on a row moves an aggregate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import comb
from typing import Self

import numpy as np
import polars as pl

from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.moments import Moments, Power, monomial
from nnquery._aggregates.summary import Summary, as_floats
from nnquery._arrays import Bools, Floats, Ints, ratio
from nnquery._correction.regression import Projection
from nnquery._execution.donor_values import read_part
from nnquery._inference.score import Score
from nnquery._planning.plan import Field, Part, Plan, PlannedCall


@dataclass(frozen=True)
class Polynomial:
    """The influence on a function of moments. All arrays have a value for each result row."""

    part: Part
    coefficients: dict[Power, Floats]
    centres: Sequence[Floats]

    @property
    def is_plain_count(self) -> bool:
        """Whether it counts every row, whichever donor that borrows from."""
        bare = all(isinstance(a, Field) and isinstance(a.source, str) for a in self.part.arguments)
        return len(self.coefficients) == 1 and bare and not self.part.conditions

    def scaled(self, factors: Floats) -> Self:
        """The influence on a multiple of the aggregate."""
        return replace(self, coefficients={p: c * factors for p, c in self.coefficients.items()})

    def read(self, values: Sequence[pl.Series]) -> list[Floats]:
        """The arguments, as far as the influence depends on them."""
        return [as_floats(self.part.call, v) for v in values] if len(self.coefficients) > 1 else []

    def at(self, rows: Ints, values: Sequence[Floats]) -> Floats:
        """The influence of values on result rows."""
        if self.centres:
            values = [v - centre[rows] for v, centre in zip(values, self.centres, strict=True)]
        total = np.zeros(len(rows))
        for power, coefficients in self.coefficients.items():
            total += coefficients[rows] * monomial(values, power)
        return total

    def about(self, rows: Ints, origins: Sequence[Floats]) -> dict[Power, Floats]:
        """The coefficients for result rows, were the powers taken about other origins."""
        steps = list(origins)
        if self.centres:
            steps = [o - centre[rows] for o, centre in zip(origins, self.centres, strict=True)]
        moved = {power: np.zeros(len(rows)) for power in self.coefficients}
        for (i, j), coefficients in self.coefficients.items():
            for a, b in product(range(i + 1), range(j + 1)):
                ways = comb(i, a) * comb(j, b)
                moved[a, b] += ways * coefficients[rows] * monomial(steps, (i - a, j - b))
        return moved

    def project(self, projection: Projection, labels: Ints, rows: Ints) -> Floats:
        """For each result row, the total of its influence times a correction's weighted basis."""
        totals = projection.powers(labels, list(self.coefficients), [c[rows] for c in self.centres])
        return np.asarray(
            np.add.reduce([c[rows, None] * totals[p] for p, c in self.coefficients.items()])
        )


@dataclass(frozen=True)
class Step:
    """The influence on the share of weight at or below a `cut`, which stands for a quantile."""

    part: Part
    factors: Floats
    cut: Floats
    share: Floats
    is_plain_count = False

    @classmethod
    def of(cls, part: Part, distribution: Distribution) -> Self:
        """Linearise the distribution at the call's quantile."""
        cut, share = distribution.cut_near(distribution.parameters["quantile"])
        return cls(part, ratio(np.ones(distribution.size), distribution.weights), cut, share)

    def scaled(self, factors: Floats) -> Self:
        """The influence on a multiple of the share."""
        return replace(self, factors=self.factors * factors)

    def read(self, values: Sequence[pl.Series]) -> list[Floats]:
        """The argument."""
        return [as_floats(self.part.call, values[0])]

    def at(self, rows: Ints, values: Sequence[Floats]) -> Floats:
        """The influence of values on result rows."""
        return ((values[0] <= self.cut[rows]) - self.share[rows]) * self.factors[rows]

    def project(self, projection: Projection, labels: Ints, rows: Ints) -> Floats:
        """For each result row, the total of its influence times a correction's weighted basis."""
        everything = projection.up_to(labels, np.full(len(rows), np.inf))
        below = projection.up_to(labels, self.cut[rows])
        return (below - self.share[rows, None] * everything) * self.factors[rows, None]


Influence = Polynomial | Step | Score


def of_moments(call: PlannedCall, summary: Summary) -> list[Polynomial]:
    """Linearise a function of sums. Where it has no derivative, it has no value either."""
    if not isinstance(summary, Moments):
        return of_sums(call, {(0, 0): np.zeros(summary.size), (1, 0): np.ones(summary.size)}, [])
    gradient = {power: np.where(np.isfinite(d), d, 0) for power, d in summary.gradient().items()}
    return of_sums(call, gradient, summary.centres)


def of_sums(
    call: PlannedCall, coefficients: dict[Power, Floats], centres: Sequence[Floats]
) -> list[Polynomial]:
    """The influence, through each part, on a linear combination of an aggregate's power sums."""
    without_rows = coefficients | {(0, 0): np.zeros_like(coefficients[0, 0])}
    return [
        Polynomial(part, coefficients if part.counts_rows else without_rows, centres)
        for part in call.parts
        if part.counts_rows or len(coefficients) > 1
    ]


def is_of_spread(influence: Influence) -> bool:
    """Whether its aggregate rests on how values spread: a higher moment, or a model with slopes."""
    if isinstance(influence, Score):
        return len(influence.model.terms) > 1
    return AGGREGATES[influence.part.call.function].order > 1


def by_aggregate(influences: Sequence[Influence]) -> list[list[int]]:
    """For each aggregate, the positions of the influences whose parts count its rows."""
    found: dict[object, list[int]] = {}
    for position, influence in enumerate(influences):
        if influence.part.counts_rows:
            found.setdefault(influence.part.call, []).append(position)
    return list(found.values())


def read_own(plan: Plan, part: Part, frame: pl.DataFrame) -> tuple[Bools, list[pl.Series]]:
    """Which real rows have the arguments of an own part, and those arguments."""
    return read_part(part, frame.height, lambda field: frame[plan.names[field]])
