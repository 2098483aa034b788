"""An effect for each value of a covariate that has too many for the basis.

Such are a postcode, a date, and an occupation's numeric code. Each value gets the mean residual of
its rows, shrunk as a random effect is, so that thousands of them cost one pass over the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnquery._arrays import Floats, Ints, sum_by
from nnquery._learning.basis import Rows
from nnquery._learning.grids import MOST_DISTINCT, Column, position_in

# Twice the gain in log likelihood that a covariate's effects must bring.
_LEAST_EVIDENCE = 8.0
# The variances that are tried, as multiples of that of a typical value's mean.
_VARIANCES = 2.0 ** np.arange(-7, 13)
# Under a link: the greatest variance of the effects, and how often a step may be halved.
_MOST_VARIANCE, _HALVINGS = 9.0, 12

# Each row's weighted loss, if its sum of effects were this.
Loss = Callable[[Floats], Floats]


@dataclass
class Effect:
    """The effects of one covariate.

    Attributes:
        amounts: for each of `values`, and last, 0 for any other.
        inverse: likewise, the change in an amount for each unit of its rows' weighted residual.
    """

    column: int
    values: Column
    amounts: Floats
    inverse: Floats

    def locate(self, rows: Rows) -> Ints:
        """Each row's position in `amounts`."""
        return position_in(self.values, rows.columns[self.column])


class Effects:
    """The effects of all such covariates, on the rows that they are fitted to.

    Attributes:
        sums: each row's total of amounts, and `inverse` its total of their inverses.
    """

    def __init__(self, rows: Rows) -> None:
        self.sums, self.inverse = np.zeros((2, rows.size))
        self._effects: list[tuple[Effect, Ints]] = []
        for number, (grid, column) in enumerate(zip(rows.grids, rows.columns, strict=True)):
            if grid.is_complete or not grid.repeats:
                continue
            values = np.unique(column[column == column])
            if grid.is_text:
                values = np.setdiff1d(values, grid.points)
            if 0 < len(values) < MOST_DISTINCT * rows.size and (grid.is_text or len(values) > 24):
                effect = Effect(number, values, *np.zeros((2, len(values) + 1)))
                self._effects.append((effect, effect.locate(rows)))

    @property
    def found(self) -> list[Effect]:
        """Those that the data bear out."""
        return [effect for effect, _ in self._effects if effect.inverse.any()]

    def refit(self, pull: Floats, curvature: Floats, noise: float, loss: Loss | None) -> Floats:
        """Update each in turn, from the rows' weighted residuals. Gives the change in `sums`.

        Args:
            loss: if it is not quadratic. Where a value is rare it is nearly flat, and a whole
                Newton step would run away.
        """
        before, self.inverse = self.sums, np.zeros(len(pull))
        for effect, position in self._effects:
            size = len(effect.amounts)
            weight = sum_by(position, curvature, size)[:-1]
            total = sum_by(position, pull, size)[:-1] + weight * effect.amounts[:-1]
            # Judged against their own rows' noise, or one outlier would pass for an effect.
            own = pull + curvature * effect.amounts[position]
            squares = sum_by(position, own**2, size)[:-1]
            most = np.inf if loss is None else _MOST_VARIANCE / noise
            ratio = _variance_ratio(total, weight, squares, noise, most)
            inverse = ratio / (1 + ratio * weight)
            amounts = np.append(total * inverse, 0)
            if loss is not None and ratio:
                amounts = self._damped(effect, position, amounts, ratio, loss)
            change = (amounts - effect.amounts)[position]
            effect.amounts, effect.inverse = amounts, np.append(inverse, 0)
            self.sums, pull = self.sums + change, pull - curvature * change
            self.inverse += effect.inverse[position]
        return self.sums - before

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


def _variance_ratio(
    total: Floats, weight: Floats, squares: Floats, noise: float, most: float
) -> float:
    """The effects' variance over the noise: 0 unless the rows of one value agree."""
    agreement = total**2 - squares
    spread = np.sqrt((agreement**2).sum())
    if agreement.sum() <= 2 * spread and not (len(total) < 10 and agreement.sum() > 0):
        return 0.0
    ratios = np.minimum(_VARIANCES[:, None] / weight.mean(), most)
    evidence = (total**2 / noise / (weight + 1 / ratios) - np.log1p(ratios * weight)).sum(axis=1)
    best = evidence.argmax()
    return float(ratios[best, 0]) if evidence[best] > _LEAST_EVIDENCE else 0.0
