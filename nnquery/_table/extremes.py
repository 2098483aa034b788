"""The lowest and highest values of a numeric column, where placeholders such as -999 lie."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

# How many different values are kept at each end.
KEPT = 12
_SHORT = 2048
_BLOCK = 1 << 15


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
    def of(cls, values: NDArray[Any], rows: NDArray[Any] | None = None) -> "Extremes":
        """Describe one batch of finite numbers; or its distinct ones in order, and their `rows`."""
        if not len(values):
            return cls()
        size = len(values) if rows is None else int(rows.sum())
        distinct, rows = _outer_values(values) if rows is None else (values, rows.astype(np.int64))
        mean, squares = _moments(distinct, rows) if rows.sum() == size else _moments(values)
        if len(distinct) > 2 * KEPT:
            distinct, rows = (np.append(each[:KEPT], each[-KEPT:]) for each in (distinct, rows))
        if values.dtype == np.float32:
            # The shortest decimal is what was typed: 999.9, and not 999.900024.
            distinct = distinct.astype(str).astype(float)
        ends = dict(zip(distinct.tolist(), rows.tolist(), strict=True))
        return cls(ends, size, mean, squares)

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


def _outer_values(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Different values, among which are all the lowest and highest; and their rows."""
    if len(values) > _SHORT:
        # The ends of a sample lie within the column's, so only values beyond them need sorting.
        sample = np.unique(values[:: math.isqrt(len(values) // (2 * KEPT))])
        if len(sample) > 2 * KEPT:
            low, high = sample[KEPT - 1], sample[-KEPT]
            outer = [block.compress((block <= low) | (block >= high)) for block in _blocks(values)]
            values = np.concatenate(outer)
    return np.unique(values, return_counts=True)


def _moments(values: NDArray[Any], rows: NDArray[Any] | None = None) -> tuple[float, float]:
    """The mean, and the sum of squares about it, of values that may each stand for several rows."""
    origin, total, squares = float(values[0]), 0.0, 0.0
    with np.errstate(all="ignore"):
        for block in _blocks(values) if rows is None else [values]:
            steps = np.subtract(block, origin, dtype=np.float64)
            counted = steps if rows is None else steps * rows
            total += float(counted.sum())
            squares += float(np.einsum("i,i", steps, counted))
    shift = total / (len(values) if rows is None else int(rows.sum()))
    return origin + shift, squares - total * shift


def _blocks(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Pieces that stay in the processor's cache."""
    return (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))
