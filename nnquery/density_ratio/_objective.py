"""The self-normalised KLIEP objective, and the coefficients that maximise it."""

from collections.abc import Iterator

import numpy as np

from nnquery._arrays import Floats
from nnquery.density_ratio._newton import NoMaximumError, maximise

_BLOCK_CELLS = 1 << 17
# A direction with less variance than this, relative to the features' size, is rounding noise.
_FLAT = 1e-13


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that are short enough for their temporaries to stay in cache."""
    size = max(_BLOCK_CELLS // max(width, 1), 512)
    return (slice(start, start + size) for start in range(0, rows, size))


def log_mean_exp(scores: Floats, weights: Floats) -> float:
    """The log of the weighted mean of `exp(scores)`, without overflow."""
    top = scores.max()
    return float(top + np.log(weights @ np.exp(scores - top)))


def tilt(scores: Floats, weights: Floats) -> Floats:
    """Weights proportional to `weights * exp(scores)` that sum to 1."""
    tilted: Floats = weights * np.exp(scores - scores.max())
    tilted /= tilted.sum()
    return tilted


def moments(features: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean and covariance."""
    mean = weights @ features
    roots = np.sqrt(weights)[:, None]
    covariance = np.zeros((len(mean), len(mean)))
    for block in blocks(*features.shape):
        spread = features[block] - mean
        spread *= roots[block]
        covariance += spread.T @ spread
    return mean, covariance


def varying_directions(mean: Floats, covariance: Floats, target: Floats) -> Floats:
    """A basis, one vector a column, for the directions in which the features vary.

    Raises:
        NoMaximumError: If `target` differs from `mean` in one of the other directions.
    """
    size = np.sqrt(np.diag(covariance) + mean**2 + target**2)
    size[size == 0] = 1
    variances, directions = np.linalg.eigh(covariance / np.outer(size, size))
    directions = directions / size[:, None]
    flat = variances < _FLAT * max(variances[-1], 1)
    if np.any(np.abs((target - mean) @ directions[:, flat]) > 1e-5):
        raise NoMaximumError
    basis: Floats = directions[:, ~flat] / np.sqrt(variances[~flat])
    return basis


def fit_coefficients(
    target: Floats, features: Floats, weights: Floats, ridge: float, start: Floats | None = None
) -> Floats:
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
    if ridge > 0:
        objective = _Objective(target, features, weights, ridge)
        return maximise(objective, np.zeros(len(target)) if start is None else start)
    basis = varying_directions(*moments(features, weights), target)
    objective = _Objective(target @ basis, features @ basis, weights, 0.0)
    # Inside the hull, theta @ target is at most the largest score, which bounds the objective.
    ceiling = 1e-9 - np.log(weights.min())
    return basis @ maximise(objective, np.zeros(basis.shape[1]), ceiling)


class _Objective:
    def __init__(self, target: Floats, features: Floats, weights: Floats, ridge: float) -> None:
        self._target, self._features, self._weights, self._ridge = target, features, weights, ridge
        self._latest: tuple[Floats, Floats] | None = None

    def _scores(self, point: Floats) -> Floats:
        """The line search has usually just scored the point at which derivatives are wanted."""
        if self._latest is None or not np.array_equal(self._latest[0], point):
            self._latest = point, self._features @ point
        return self._latest[1]

    def value(self, point: Floats) -> float:
        gain = point @ (self._target - self._ridge / 2 * point)
        return float(gain) - log_mean_exp(self._scores(point), self._weights)

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        mean, covariance = moments(self._features, tilt(self._scores(point), self._weights))
        gradient = self._target - mean - self._ridge * point
        return gradient, covariance + self._ridge * np.eye(len(point))

    def is_escaping(self, point: Floats, step: Floats) -> bool:
        # With the target on the hull's edge, each step moves some score by 1 or more, for ever.
        return self._ridge == 0 and bool(np.ptp(self._features @ step) > 0.5)
