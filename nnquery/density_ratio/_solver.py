"""The coefficients that maximise the objective."""

from contextlib import suppress

import numpy as np

from nnquery._arrays import Floats
from nnquery._newton import NoMaximumError, maximise
from nnquery.density_ratio._objective import (
    Features,
    Objective,
    Solution,
    moments,
    varying_directions,
)
from nnquery.density_ratio._sketch import fit_sketched, is_large


def fit_coefficients(
    target: Floats, features: Features, weights: Floats, ridge: float, start: Floats | None = None
) -> Solution:
    """Maximise `theta @ target - log(weights @ exp(features @ theta)) - ridge / 2 * |theta|^2`.

    Args:
        target: The numerator's weighted mean of the features.
        features: The denominator's features.
        weights: The denominator's weights, which sum to 1.
        ridge: The penalty.
        start: A guess, used when there is a penalty.

    Raises:
        NoMaximumError: If there is no penalty and `target` is not inside the features' hull.
    """
    if ridge == 0:
        return _fit_unpenalised(target, features, weights)
    if start is None:
        start = np.zeros(len(target))
    if is_large(len(features), len(target), ridge):
        # A sketch can miss a rare feature and fail to converge. The exact steps cannot.
        with suppress(NoMaximumError):
            return fit_sketched(target, features, weights, ridge, start)
    objective = Objective(target, features, weights, ridge)
    return objective.solution(maximise(objective, start))


def _fit_unpenalised(target: Floats, features: Features, weights: Floats) -> Solution:
    basis = varying_directions(*moments(features, weights), target)
    objective = Objective(target @ basis, features @ basis, weights, 0.0)
    # Inside the hull, theta @ target is at most the largest score, which bounds the objective.
    ceiling = 1e-9 - np.log(weights.min())
    found = objective.solution(maximise(objective, np.zeros(basis.shape[1]), ceiling=ceiling))
    return Solution(basis @ found.theta, found.normaliser, found.tilted)
