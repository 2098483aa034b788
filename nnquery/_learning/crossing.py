"""Finds covariates whose values tell only together, as a month and a day make a date.

No few products could follow hundreds of such combinations, so each gets an effect of its own.
"""

from itertools import combinations

import numpy as np

from nnquery._arrays import Floats, Ints, renumber, sum_by
from nnquery._learning.effects import agreement_of
from nnquery._learning.grids import MOST_DISTINCT
from nnquery._learning.ridge import Ridge

# So many covariates are tried, those with the most values: products serve for the others.
_MOST_TRIED, _MOST_CROSSED = 16, 4
_LEAST_COMBINATIONS = 40
# The z statistic that admits a crossing, and the share of the residual variance that it must save.
_LEAST_AGREEMENT, _LEAST_GAIN = 4.0, 0.02
# The gain that a further covariate must multiply that by.
_FURTHER = 1.1
# The shrinkages that are tried, in rows' worth of no effect.
_SHRINKAGES = np.array([0.3, 1, 3, 10, 30])[:, None]


def best_crossing(fit: Ridge) -> tuple[int, ...]:
    """The covariates whose combinations of values best explain the residuals, or none."""
    rows, pull = fit.rows, fit.weights * fit.residuals
    repeating = [n for n, grid in enumerate(rows.grids) if grid.repeats and grid.may_cross]
    codes = {n: np.unique(rows.columns[n], return_inverse=True)[1] for n in repeating}
    tried = sorted(codes, key=lambda number: -codes[number].max())[:_MOST_TRIED]

    def gain(columns: tuple[int, ...]) -> float:
        position = codes[columns[0]]
        for other in (codes[column] for column in columns[1:]):
            size = int(other.max()) + 1
            position = renumber(position * size + other, (int(position.max()) + 1) * size)[1]
        return left_out_gain(position, pull, fit.curvature)

    best: tuple[int, ...] = ()
    least, offered = _LEAST_GAIN, list[tuple[int, ...]](combinations(tried, 2))
    while offered and len(best) < _MOST_CROSSED:
        gains = np.array([gain(columns) for columns in offered], dtype=np.float32)
        if gains.max() <= least:
            break
        best, least = offered[gains.argmax()], _FURTHER * float(gains.max())
        offered = [(*best, number) for number in tried if number not in best]
    return best


def left_out_gain(position: Ints, pull: Floats, curvature: Floats) -> float:
    """The share of the residuals' variance that the other rows at each position predict."""
    size = int(position.max()) + 1
    if not _LEAST_COMBINATIONS <= size < MOST_DISTINCT * len(position):
        return 0.0
    total = sum_by(position, pull, size)
    if agreement_of(total, sum_by(position, pull**2, size)) < _LEAST_AGREEMENT:
        return 0.0
    others = sum_by(position, curvature, size)[position] - curvature
    effects = (total[position] - pull) / (others + _SHRINKAGES * curvature.mean())
    saved = (2 * pull - curvature * effects) * effects
    return float(saved.sum(axis=1).max() / (pull**2 / curvature).sum())
