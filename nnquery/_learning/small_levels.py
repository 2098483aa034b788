"""A donor's effect, as the few other donors of its postcode or product would give it.

Its own outcome may be nearly all of the fitted effect. Recipients of other levels would then pick
such donors by their outcomes, even by the trace that a single Newton step leaves. Left out exactly,
the only donor of a level is as a recipient whose level has none, and so can lend to it.
"""

from dataclasses import dataclass

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, Members, sum_by
from nnquery._learning.basis import rounded
from nnquery._learning.effects import FEW_ROWS, MANY_LEVELS, Effect
from nnquery._learning.ridge import Ridge

_NEWTON_STEPS = 12


@dataclass(frozen=True)
class SmallLevels:
    """One effect at the rows that it was fitted to, some of which are left out of their level.

    Attributes:
        position: each row's level. Its `amounts` and `inverse` are as in `Effect`.
        is_alone: whether it has no other row.
        noise: the deviation of each row's noise over that of its left-out residual. The rest of
            that is its level's effect, which the level's recipients have too.
    """

    position: Ints
    is_alone: Bools
    is_left_out: Bools
    amounts: Floats
    inverse: Floats
    noise: Floats

    @classmethod
    def of(cls, fit: Ridge, effect: Effect, sums: Floats) -> "SmallLevels":
        """Those of one effect of a finished fit, whose model gives those `sums`."""
        position = effect.locate(fit.rows)
        may_lend_out = (position < len(effect.values)) & (not effect.is_exact(fit.rows))
        sizes = np.where(may_lend_out, np.bincount(position)[position], np.inf)
        # Among few levels, recipients mostly borrow from the donors of their own.
        is_left_out = sizes < (FEW_ROWS if len(effect.values) >= MANY_LEVELS else 2)
        rows = np.flatnonzero(is_left_out)
        amounts, inverse = effect.amounts[position], effect.inverse[position]
        offsets, noise = sums - amounts, np.ones(len(sums))
        amounts[rows], inverse[rows] = _from_others(fit, effect, position, offsets, rows)
        curvature = fit.weights * fit.link.slope(fit.link.mean(offsets + amounts))
        noise[rows] = (1 + inverse * curvature)[rows] ** -0.5
        return cls(position, sizes == 1, is_left_out, amounts, inverse, noise)


def _from_others(
    fit: Ridge, effect: Effect, position: Ints, offsets: Floats, rows: Ints
) -> tuple[Floats, Floats]:
    """For some rows, the amount and the inverse that the rest of their level gives."""
    row, other = Members(position, len(effect.amounts)).of(position[rows])
    row, other = (each[other != rows[row]] for each in (row, other))
    link, weights, amounts = fit.link, fit.weights[other], np.zeros(len(rows))
    is_linear = link.ceiling is None
    for _ in range(1 if is_linear else _NEWTON_STEPS):
        means = link.mean(offsets[other] + amounts[row])
        pull = sum_by(row, weights * (fit.outcome[other] - means), len(rows))
        inverse = 1 / (1 / effect.ratio + sum_by(row, weights * link.slope(means), len(rows)))
        step = (pull - amounts / effect.ratio) * inverse
        amounts += step if is_linear else np.clip(step, -1, 1)
    return rounded(amounts), inverse
