"""The self-normalised KLIEP objective, and the coefficients that maximise it."""

import numpy as np

from nnquery._arrays import Floats
from nnquery.density_ratio._blocks import blocks, map_blocks
from nnquery.density_ratio._newton import NoMaximumError, maximise

# A direction with less variance than this, relative to the features' size, is rounding noise.
_FLAT = 1e-13
# Curvature only steers the steps, so on a tall matrix a sample of rows gives the same maximum.
_SKETCH_ROWS = 4_096
# A sample can miss a rare feature. If so many steps have not converged, all rows are used.
_SKETCHED_STEPS = 12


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
    """The function of theta that `fit_coefficients` maximises."""

    def __init__(self, target: Floats, features: Floats, weights: Floats, ridge: float) -> None:
        self._target, self._features, self._weights, self._ridge = target, features, weights, ridge
        tall = len(weights) > 4 * max(_SKETCH_ROWS, 10 * len(target))
        self._sketches_left = _SKETCHED_STEPS if tall and ridge > 0 else 0
        self._point: Floats | None = None

    def value(self, point: Floats) -> float:
        self._move_to(point)
        return float(point @ (self._target - self._ridge / 2 * point)) - self._normaliser

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        self._move_to(point)
        gradient = self._target - self._mean - self._ridge * point
        return gradient, self._covariance() + self._ridge * np.eye(len(point))

    def is_escaping(self, point: Floats, step: Floats) -> bool:
        # With the target on the hull's edge, each step moves some score by 1 or more, for ever.
        return self._ridge == 0 and bool(np.ptp(self._features @ step) > 0.5)

    def _move_to(self, point: Floats) -> None:
        """Tilt the weights and average the features under them, reading each row once."""
        if self._point is not None and np.array_equal(self._point, point):
            return

        def tilt_block(block: slice) -> tuple[float, Floats, Floats]:
            # A trial step may overflow. The line search then sees NaN, and shortens it.
            with np.errstate(over="ignore", invalid="ignore"):
                scores = np.dot(self._features[block], point)
                top = scores.max()
                tilted = self._weights[block] * np.exp(scores - top)
                return top, tilted, np.dot(tilted, self._features[block])

        tops, parts, sums = zip(*map_blocks(tilt_block, *self._features.shape), strict=True)
        factors = np.exp(np.array(tops) - max(tops))
        tilted = np.concatenate([f * part for f, part in zip(factors, parts, strict=True)])
        total = tilted.sum()
        self._point, self._tilted = point, tilted / total
        self._mean: Floats = factors @ np.array(sums) / total
        self._normaliser = float(max(tops) + np.log(total))

    def _covariance(self) -> Floats:
        if not self._sketches_left:
            return moments(self._features, self._tilted)[1]
        self._sketches_left -= 1
        size = max(_SKETCH_ROWS, 10 * len(self._target))
        chosen = np.searchsorted(np.cumsum(self._tilted), (np.arange(size) + 0.5) / size)
        spread = self._features[chosen]
        spread -= self._mean
        covariance: Floats = spread.T @ spread / size
        return covariance
