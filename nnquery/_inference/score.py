"""A row's influence on one coefficient of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from nnquery._aggregates.regression import Model
from nnquery._arrays import Floats, Ints
from nnquery._correction.regression import Projection
from nnquery._planning.plan import Part


@dataclass(frozen=True)
class Score:
    """`z = direction' x (y - mu)`, where the direction is the coefficient's row of `B⁻¹`.

    Attributes:
        coefficients: like `directions`, a row for each result row.
    """

    part: Part
    model: Model
    coefficients: Floats
    directions: Floats
    is_plain_count = False

    def scaled(self, factors: Floats) -> Self:
        """The influence on a multiple of the coefficient."""
        return replace(self, directions=self.directions * factors[:, None])

    def read(self, values: Sequence[pl.Series]) -> list[Floats]:
        """The outcome, and the predictors."""
        return self.model.read(values)

    def at(self, rows: Ints, values: Sequence[Floats]) -> Floats:
        """The influence of values on result rows."""
        linear, along = self.projected(rows, values)
        return np.asarray(along * (values[0] - self.model.mean(linear)))

    def projected(self, rows: Ints, values: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The linear predictor, and `direction' x`."""
        combined = self.model.combined
        return combined(self.coefficients, rows, values), combined(self.directions, rows, values)

    def project(self, projection: Projection, labels: Ints, rows: Ints) -> Floats:
        """For each result row, the total of its influence times a correction's weighted basis."""

        def at(row: int, values: Sequence[Floats]) -> Floats:
            return self.at(np.full(len(values[0]), row), values)

        pairs = list(zip(labels.tolist(), rows.tolist(), strict=True))
        totals = {pair: projection.total(pair[0], partial(at, pair[1])) for pair in set(pairs)}
        return np.array([totals[pair] for pair in pairs]).reshape(len(pairs), projection.width)
