"""The lowest and highest values of a numeric column, where placeholders such as -999 lie."""

from collections import Counter
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import polars as pl

# How many different values are kept at each end.
KEPT = 12
_SAMPLE = 4096


@dataclass(frozen=True)
class Extremes:
    """A column's outer values, and the moments of all of it. Batches add up.

    Attributes:
        ends: the rows that have each of the `KEPT` lowest and highest values, in order.
        squares: the sum of squares about the mean.
    """

    ends: dict[float, int] = field(default_factory=dict)
    rows: int = 0
    mean: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, numbers: pl.Series) -> "Extremes":
        """Describe one batch, which has no gaps."""
        outer = values = numbers.to_numpy()
        if not len(values):
            return cls()
        # The ends of a sample lie within the column's, so only values beyond them need sorting.
        if len(values) > _SAMPLE:
            sample = np.unique(values[:: len(values) // _SAMPLE])
            if len(sample) > 2 * KEPT:
                is_outer = (values <= sample[KEPT - 1]) | (values >= sample[-KEPT])
                outer = numbers.filter(is_outer).to_numpy()
        distinct, rows = np.unique(outer, return_counts=True)
        if len(distinct) > 2 * KEPT:
            distinct, rows = (np.delete(each, slice(KEPT, -KEPT)) for each in (distinct, rows))
        mean, variance = cast(float, numbers.mean()), cast(float, numbers.var(ddof=0))
        ends = dict(zip(distinct.tolist(), rows.tolist(), strict=True))
        return cls(ends, len(values), mean, variance * len(values))

    def __add__(self, other: "Extremes") -> "Extremes":
        ends = sorted((Counter(self.ends) + Counter(other.ends)).items())
        rows, step = self.rows + other.rows, other.mean - self.mean
        share = other.rows / max(rows, 1)
        squares = self.squares + other.squares + step * step * self.rows * share
        return Extremes(dict(ends[:KEPT] + ends[-KEPT:]), rows, self.mean + step * share, squares)

    def squares_without(self, values: list[float]) -> float:
        """The sum of squares of the other rows. Under 1e-15 of the whole, it is only rounding."""
        steps = [(value - self.mean, self.ends[value]) for value in values]
        rows = self.rows - sum(count for _, count in steps)
        total = sum(step * count for step, count in steps)
        squares = sum(step * step * count for step, count in steps)
        return max(self.squares - squares - total * total / rows, 0.0)
