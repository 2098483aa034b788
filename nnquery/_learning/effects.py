"""An effect for each value of a covariate that has more of them than its grid has points.

Such are a postcode, a date, an occupation's numeric code, and a month crossed with a day. Each
value gets the mean residual of its rows, shrunk as a random effect is, so that thousands of them
cost one pass over the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, sum_by
from nnquery._learning.basis import Rows
from nnquery._learning.grids import MOST_DISTINCT, Column, position_in
from nnquery._learning.sampling import hash_rows

# From so many levels on, a match mixes them, and recipients often have one that no donor has.
# Such a level is small with fewer donors than these, which cannot fill a match.
MANY_LEVELS, FEW_ROWS = 200, 10
# Twice the gain in log likelihood that a covariate's effects must bring.
_LEAST_EVIDENCE = 8.0
# The variances that are tried, as multiples of that of a typical value's mean.
_VARIANCES = 2.0 ** np.arange(-7, 13)
# Under a link: the greatest variance of the effects, and how often a step may be halved.
_MOST_VARIANCE, _HALVINGS = 9.0, 12
# A number with up to so many values is left to its curve and products, as far as they can go.
_FEW_VALUES = 24
# One value stands out if so many of its rows agree, and their mean is so many standard errors off.
_AGREEING_ROWS, _STANDING_OUT = 6, 5.0

# How far a fit has come: to its first step, or to the last ones, in which the terms are all chosen.
Stage = Literal["first", "middle", "last"]
# Each row's weighted loss, if its sum of effects were this.
Loss = Callable[[Floats], Floats]


@dataclass
class Effect:
    """The effects of one covariate's values, or of the combinations of a few covariates' values.

    Attributes:
        amounts: for each of `values`, and last, 0 for any other.
        inverse: likewise, the change in an amount for each unit of its rows' weighted residual.
        excess: likewise, how much greater a new row's squared error is than a left-out row's, as a
            share of that.
        ratio: the effects' variance over the noise.
        least_error: a left-out row's squared error, as the spread of the amounts implies it. Where
            the rows of a value agree exactly, their residuals show none.
        flagged: the fitted rows' levels that have a flag in place of an effect.
    """

    columns: tuple[int, ...]
    values: Column
    amounts: Floats
    inverse: Floats
    excess: Floats
    ratio: float = 0.0
    least_error: float = 0.0
    flagged: Column | None = None

    def values_in(self, rows: Rows) -> Column:
        """Each row's value."""
        return combined([rows.columns[n] for n in self.columns])

    def locate(self, rows: Rows) -> Ints:
        """Each row's position in `amounts`."""
        return position_in(self.values, self.values_in(rows))

    def is_exact(self, rows: Rows) -> bool:
        """Whether recipients borrow only within a level, and so share every donor's pull on it."""
        return all(rows.grids[column].is_exact for column in self.columns)

    def is_flagged(self, rows: Rows) -> Bools:
        """Whether each row has a flag in place of an effect."""
        column = self.values_in(rows)
        is_gap = np.asarray(column != column)
        return is_gap if self.flagged is None else np.isin(column, self.flagged)

    def is_new(self, rows: Rows) -> Bools:
        """Whether each row has a value that no fitted row has."""
        return np.asarray((self.locate(rows) == len(self.values)) & ~self.is_flagged(rows))

    def excess_of(self, rows: Rows) -> Floats:
        """Each row's `excess`, or 0 if it has no effect."""
        return np.where(self.is_flagged(rows), 0, self.excess[self.locate(rows)])


def combined(columns: Sequence[Column]) -> Column:
    """A column with a value for each combination of some columns' values."""
    return hash_rows(columns, len(columns[0])).view(np.int64) if columns[1:] else columns[0]


class Effects:
    """The effects of all such covariates, on the rows that they are fitted to.

    Attributes:
        sums: each row's total of amounts, and `leverages` the part of its own outcome in that.
    """

    def __init__(self, rows: Rows, crossings: Sequence[tuple[int, ...]] = ()) -> None:
        self.sums, self.leverages = np.zeros((2, rows.size))
        self._rows = rows
        self._effects: list[tuple[Effect, Ints]] = []
        for number, (grid, column) in enumerate(zip(rows.grids, rows.columns, strict=True)):
            if grid.is_complete or not grid.repeats:
                continue
            values, flagged = np.unique(column[column == column]), None
            if grid.is_text:
                has_flag = np.isin(values, grid.points)
                values, flagged = values[~has_flag], values[has_flag]
            if 0 < len(values) < MOST_DISTINCT * rows.size:
                self._add((number,), values, flagged)
        for columns in crossings:
            self.cross(columns)

    def cross(self, columns: tuple[int, ...]) -> None:
        """Take in an effect for each combination of some covariates' values."""
        values = np.unique(combined([self._rows.columns[column] for column in columns]))
        self._add(columns, cast(Column, values))

    def _add(self, columns: tuple[int, ...], values: Column, flagged: Column | None = None) -> None:
        amounts, inverse, excess = np.zeros((3, len(values) + 1))
        effect = Effect(columns, values, amounts, inverse, excess, flagged=flagged)
        self._effects.append((effect, effect.locate(self._rows)))

    @property
    def found(self) -> list[Effect]:
        """Those that the data bear out."""
        return [effect for effect, _ in self._effects if effect.inverse.any()]

    def refit(
        self, pull: Floats, curvature: Floats, noise: float, loss: Loss | None, stage: Stage
    ) -> Floats:
        """Update each in turn, from the rows' weighted residuals. Gives the change in `sums`.

        Args:
            loss: if it is not quadratic. Where a value is rare it is nearly flat, and a whole
                Newton step would run away.
        """
        before, self.leverages = self.sums, np.zeros(len(pull))
        for effect, position in self._effects:
            if self._waits(effect, stage):
                continue
            size = len(effect.amounts)
            weight = sum_by(position, curvature, size)[:-1]
            total = sum_by(position, pull, size)[:-1] + weight * effect.amounts[:-1]
            # Judged against their own rows' noise, or one outlier would pass for an effect.
            own = pull + curvature * effect.amounts[position]
            squares = sum_by(position, own**2, size)[:-1]
            most = np.inf if loss is None else _MOST_VARIANCE / noise
            agrees = agreement_of(total, squares) > (0 if len(total) < 10 else 2)
            lone = _standing_out(total, weight, squares, noise) & (stage == "last" and not agrees)
            ratio = _variance_ratio(total, weight, noise, most) if agrees or lone.any() else 0.0
            inverse = ratio / (1 + ratio * weight)
            amounts = np.append(total * inverse, 0)
            if loss is not None and ratio:
                amounts = self._damped(effect, position, amounts, ratio, loss)
            change = (amounts - effect.amounts)[position]
            effect.amounts, effect.inverse, effect.ratio = amounts, np.append(inverse, 0), ratio
            self.sums, pull = self.sums + change, pull - curvature * change
            leverages = curvature * effect.inverse[position]
            self.leverages += (1 - self.leverages) * leverages
            # Under a link, a value whose rows are all 0 has a vague effect, and yet no error.
            typical = weight / np.maximum(sum_by(position, None, size)[:-1], 1)
            errors = 1 + np.append(inverse * typical, ratio * curvature.mean())
            left_out = np.mean(1 / (1 - leverages[position < size - 1]))
            effect.least_error = ratio and float(amounts[position].var() * left_out / errors[-1])
            # One holiday does not make every new day a mystery.
            if lone.any() and agreement_of(total[~lone], squares[~lone]) <= 2:
                errors[-1] = 1
            effect.excess = errors / left_out - 1
        return self.sums - before

    def strongest(self) -> tuple[Effect, Ints] | None:
        """Of those that are found, the one of greatest variance, with each row's position in it."""
        found = (
            pair for pair in self._effects if pair[0].ratio and not self._has_few_values(pair[0])
        )
        return max(found, key=lambda pair: np.float32(pair[0].ratio), default=None)

    def _waits(self, effect: Effect, stage: Stage) -> bool:
        """Whether it would now take in what the terms have yet to fit, and new rows then lack."""
        if stage == "first" and len(effect.amounts) > max(MANY_LEVELS, self._rows.size / FEW_ROWS):
            return True
        return stage != "last" and self._has_few_values(effect)

    def _has_few_values(self, effect: Effect) -> bool:
        is_number = len(effect.columns) == 1 and not self._rows.grids[effect.columns[0]].is_text
        return is_number and len(effect.values) <= _FEW_VALUES

    def _damped(
        self, effect: Effect, position: Ints, amounts: Floats, ratio: float, loss: Loss
    ) -> Floats:
        """Each amount, moved only as far towards the new one as lowers its rows' loss."""
        others = self.sums - effect.amounts[position]

        def cost(tried: Floats) -> Floats:
            losses = sum_by(position, loss(others + tried[position]), len(tried))
            return losses + tried**2 / (2 * ratio)

        allowed = cost(effect.amounts) + 1e-6
        for _ in range(_HALVINGS):
            if not (is_worse := cost(amounts) > allowed).any():
                break
            amounts = np.where(is_worse, (amounts + effect.amounts) / 2, amounts)
        return amounts


def agreement_of(total: Floats, squares: Floats) -> float:
    """The z statistic of the products of residuals of one value, from their sums and squares."""
    products = total**2 - squares
    return float(products.sum() / (np.sqrt((products**2).sum()) or 1))


def _standing_out(total: Floats, weight: Floats, squares: Floats, noise: float) -> Bools:
    """The values like a holiday. `agreement_of` is at most the root of their number."""
    least = np.maximum(_AGREEING_ROWS * squares, _STANDING_OUT**2 * noise * weight)
    return np.asarray(total**2 > least)


def _variance_ratio(total: Floats, weight: Floats, noise: float, most: float) -> float:
    """The effects' variance over the noise: 0 unless they raise the likelihood enough."""
    ratios = np.minimum(_VARIANCES[:, None] / weight.mean(), most)
    evidence = (total**2 / noise / (weight + 1 / ratios) - np.log1p(ratios * weight)).sum(axis=1)
    best = evidence.argmax()
    return float(ratios[best, 0]) if evidence[best] > _LEAST_EVIDENCE else 0.0
