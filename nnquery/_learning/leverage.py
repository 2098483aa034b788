"""How much of a row's own outcome is in its prediction, and how much of that sets it apart.

A donor's outcome pulls its own prediction, and those of rows like it. Matching on fitted values
would thus move lucky donors to where recipients are dense. But among like rows, all of which it
pulls alike, a left-out value would set it apart by its outcome. So only the pull that its
neighbours in the match, donors or recipients, do not share is taken out. That on a small level's
effect is taken out beforehand, in `small_levels.py`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from nnquery._arrays import Floats, Ints
from nnquery._learning.basis import Rows
from nnquery._learning.effects import MANY_LEVELS, Effect
from nnquery._learning.ridge import Ridge
from nnquery._learning.small_levels import SmallLevels

# A row is compared with these of its nearest others, which stand for the ten that a match takes.
_RANKS = (2, 4, 7, 10)
_MOST_LEVERAGE, _STALE_LEVERAGE = 0.95, 3.0
_LEVERAGE_OF_SMALL_LEVELS = 0.1


def leverages(fit: Ridge) -> Floats:
    """Each row's leverage: the weight of its outcome in its own prediction."""
    return _combined(fit, _of_terms(fit), fit.effects.leverages, 1)


def has_converged(fit: Ridge) -> bool:
    """Whether the last inverse suits the final sums: no row's leverage can truly pass 1.

    Where covariates all but decide a Boolean, one step can raise a row's curvature a thousandfold.
    """
    curvature = fit.weights * fit.link.slope(fit.link.mean(fit.sums))
    return bool((curvature * _of_terms(fit)).max() < _STALE_LEVERAGE)


def has_small_levels(fit: Ridge, effect: Effect) -> bool:
    """Whether an effect has many values, in each of which a row's own outcome weighs much."""
    pull = fit.curvature * effect.inverse[effect.locate(fit.rows)]
    return len(effect.values) >= MANY_LEVELS and bool(pull.mean() >= _LEVERAGE_OF_SMALL_LEVELS)


def own_and_unshared(
    fit: Ridge, others: Rows, points: Floats, levels: Sequence[SmallLevels]
) -> tuple[Floats, Floats]:
    """Each row's leverage, with the cost of choosing terms; and what its neighbours lack of it.

    Args:
        others: rows that were not fitted, but may be neighbours.
        points: the coordinates of the fitted rows, and then of those.
        levels: for each effect, the rows whose pull on it is out already, and so is not counted.
    """
    directions = fit.inverse @ fit.matrix
    own = np.einsum("ij,ij->j", directions, fit.matrix)
    neighbours, shared = _neighbours(points, len(own)), np.zeros(len(own))
    for direction, *values in zip(directions, fit.matrix, others.matrix(fit.terms), strict=True):
        shared += direction * np.concatenate(values).take(neighbours).sum(axis=0)
    of_terms = np.clip(own - shared / len(neighbours), 0, own)
    whole, of_effects = np.zeros((2, len(own)))
    for effect, small in zip(fit.effects.found, levels, strict=True):
        position = small.position
        pull = fit.curvature * effect.inverse[position] * ~small.is_left_out
        apart = (np.append(position, effect.locate(others))[neighbours] != position).mean(axis=0)
        whole += (1 - whole) * pull
        of_effects += (1 - of_effects) * pull * apart * (not effect.is_exact(fit.rows))
    cost = fit.cost_of_choices
    return _combined(fit, own, whole, cost), _combined(fit, of_terms, of_effects, cost)


def _of_terms(fit: Ridge) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", fit.inverse @ fit.matrix, fit.matrix))


def _combined(fit: Ridge, of_terms: Floats, of_effects: Floats, cost: float) -> Floats:
    rest = np.maximum(1 - fit.curvature * of_terms, 0) ** cost * (1 - of_effects)
    return np.asarray(np.clip(1 - rest, 0, _MOST_LEVERAGE))


def _neighbours(points: Floats, rows: int) -> Ints:
    """For each of the first so many points, some of its nearest others: a row for each rank."""
    # A tree is slow among equal points. The rows come in the order of their hashes.
    parted = points + np.linspace(0, 1e-9, len(points))[:, None]
    ranks = [min(rank + 1, len(points)) for rank in _RANKS]
    return np.ascontiguousarray(
        KDTree(parted, balanced_tree=False).query(parted[:rows], ranks)[1].T
    )
