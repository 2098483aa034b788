"""Linearised values: by how much a unit of weight on a row moves an aggregate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import comb
from typing import Self

import numpy as np
import polars as pl

from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.moments import Moments, Power, monomial
from nnquery._aggregates.summary import as_floats
from nnquery._arrays import Floats, Ints, ratio
from nnquery._correction.regression import Projection
from nnquery._planning.plan import Field, Part


@dataclass(frozen=True)
class Polynomial:
    """The influence on a function of moments. All arrays have a value for each result row."""

    part: Part
    coefficients: dict[Power, Floats]
    centres: Sequence[Floats]

    @classmethod
    def of(cls, part: Part, moments: Moments) -> Self:
        """Linearise an aggregate. Where it has no derivative, it has no value either."""
        gradient = {p: np.where(np.isfinite(d), d, 0) for p, d in moments.gradient().items()}
        return cls(part, gradient, moments.centres)

    @property
    def is_plain_count(self) -> bool:
        """Whether it counts every row, whichever donor that borrows from."""
        bare = all(isinstance(a, Field) and isinstance(a.source, str) for a in self.part.arguments)
        return self.part.call.function == "count" and bare and not self.part.conditions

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


Influence = Polynomial | Step
