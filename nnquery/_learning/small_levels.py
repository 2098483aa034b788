"""A donor's effect, as the few other donors of its postcode or product would give it.

Its own outcome may be nearly all of the fitted effect. Recipients of other levels would then pick
such donors by their outcomes. Left out exactly, the only donor of a level is as a recipient whose
level has none, and so is the right one to lend to it.
"""

from dataclasses import dataclass

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, sum_by
from nnquery._learning.basis import rounded
from nnquery._learning.effects import MANY_LEVELS, Effect
from nnquery._learning.ridge import Ridge

# Among many levels, one is small if it has too few donors to fill a match. Among few, its
# recipients mostly borrow from its own donors, and only a level of one donor is small.
_FEW_ROWS = 10


@dataclass(frozen=True)
class SmallLevels:
    """One effect at the rows that it was fitted to, each left out of it if its level `is_small`.

    Attributes:
        position: each row's level. Its `amounts` and `inverse` are as in `Effect`.
        noise: the deviation of each row's noise over that of its left-out residual. The rest of
            that is its level's effect, which the level's recipients have too.
    """

    position: Ints
    is_small: Bools
    amounts: Floats
    inverse: Floats
    noise: Floats

    @property
    def is_alone(self) -> Bools:
        """Whether each row is the only one of its level."""
        return np.asarray(self.is_small & (np.bincount(self.position)[self.position] == 1))

    @classmethod
    def of(cls, fit: Ridge, effect: Effect) -> "SmallLevels":
        """Those of one of a finished fit's effects."""
        position, size = effect.locate(fit.rows), len(effect.amounts)
        is_small, amounts = in_small_levels(effect, position), effect.amounts[position]
        pull = fit.weights * fit.residuals + fit.curvature * amounts
        total, weight = (
            sum_by(position, own, size)[position] - own for own in (pull, fit.curvature)
        )
        inverse = effect.ratio / (1 + effect.ratio * weight)
        return cls(
            position,
            is_small,
            np.where(is_small, rounded(total * inverse), amounts),
            np.where(is_small, inverse, effect.inverse[position]),
            np.where(is_small, (1 + inverse * fit.curvature) ** -0.5, 1),
        )


def in_small_levels(effect: Effect, position: Ints) -> Bools:
    """Whether each fitted row, by its `position`, is in a small level."""
    fewest = _FEW_ROWS if len(effect.values) >= MANY_LEVELS else 2
    return np.asarray((np.bincount(position)[position] < fewest) & (position < len(effect.values)))
