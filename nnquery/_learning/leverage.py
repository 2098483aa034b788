"""How much of a row's own outcome is in its prediction, and how much of that sets it apart.

A donor's outcome pulls its own prediction, and those of rows like it. Matching on fitted values
would thus move lucky donors to where recipients are dense. But among like rows, all of which it
pulls alike, a left-out value would set it apart by its outcome. So only the pull that its
neighbours along the prediction, donors or recipients, do not share is taken out.
"""

import numpy as np

from nnquery._arrays import Floats, Ints
from nnquery._learning.basis import Rows
from nnquery._learning.ridge import Ridge

# A row is compared with so many others, about as many as a recipient borrows from.
_NEIGHBOURS = 10
_MOST_LEVERAGE = 0.95


def leverages(fit: Ridge) -> Floats:
    """Each row's leverage: the weight of its outcome in its own prediction."""
    own = np.einsum("ij,ij->j", fit.inverse @ fit.matrix, fit.matrix)
    return _combined(fit, own, fit.effects.leverages, 1)


def own_and_unshared(fit: Ridge, others: Rows, predictions: Floats) -> tuple[Floats, Floats]:
    """Each row's leverage, with the cost of choosing terms; and what its neighbours lack of it.

    Args:
        others: rows that were not fitted, but may be neighbours.
        predictions: of the fitted rows, and then of those.
    """
    directions = fit.inverse @ fit.matrix
    own = np.einsum("ij,ij->j", directions, fit.matrix)
    # A row is among its own nearest.
    size = min(_NEIGHBOURS + 1, len(predictions))
    order, starts = _nearest_runs(predictions, size)
    starts, shared, of_effects = starts[: len(own)], np.zeros(len(own)), np.zeros(len(own))
    for direction, *values in zip(directions, fit.matrix, others.matrix(fit.terms), strict=True):
        totals = np.correlate(np.concatenate(values).take(order), np.ones(size))
        shared += direction * totals.take(starts)
    of_terms = np.clip((size * own - shared) / (size - 1), 0, own)
    for effect in fit.effects.found:
        position = effect.locate(fit.rows)
        ordered = np.append(position, effect.locate(others))[order]
        unlike = sum(ordered[starts + step] != position for step in range(size)) / (size - 1)
        of_effects += (1 - of_effects) * fit.curvature * effect.inverse[position] * unlike
    cost, whole = fit.cost_of_choices, fit.effects.leverages
    unshared = _combined(fit, of_terms, np.minimum(of_effects, whole), cost)
    return _combined(fit, own, whole, cost), unshared


def _combined(fit: Ridge, of_terms: Floats, of_effects: Floats, cost: float) -> Floats:
    rest = np.maximum(1 - fit.curvature * of_terms, 0) ** cost * (1 - of_effects)
    return np.asarray(np.clip(1 - rest, 0, _MOST_LEVERAGE))


def _nearest_runs(values: Floats, size: int) -> tuple[Ints, Ints]:
    """The values' order, and for each, the place in it where its `size` nearest start."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    starts = np.empty(len(order), dtype=np.int64)
    starts[order] = np.searchsorted(ordered[:-size] / 2 + ordered[size:] / 2, ordered)
    return order, starts
