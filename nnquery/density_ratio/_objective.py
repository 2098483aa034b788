"""The self-normalised KLIEP objective, and its derivatives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nnquery._arrays import Floats
from nnquery._newton import NoMaximumError
from nnquery._thresholds import FLAT_VARIANCE
from nnquery.density_ratio._blocks import blocks, map_blocks

# A large fit may hold its features in single precision.
Features = NDArray[np.floating]


@dataclass(frozen=True)
class Solution:
    """The ratio `exp(features @ theta - normaliser)`, and the denominator's weights times it."""

    theta: Floats
    normaliser: float
    tilted: Floats


def moments(features: Features, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean and covariance."""
    runs = blocks(*features.shape)
    mean = np.sum([np.dot(weights[block], features[block]) for block in runs], axis=0)
    return mean, _covariance(features, weights, mean)


def _covariance(features: Features, weights: Floats, mean: Floats) -> Floats:
    covariance = np.zeros((len(mean), len(mean)))
    for block in blocks(*features.shape):
        spread = features[block].astype(np.float64)
        spread -= mean
        spread *= np.sqrt(weights[block, None])
        covariance += spread.T @ spread
    return covariance


def varying_directions(mean: Floats, covariance: Floats, target: Floats) -> Floats:
    """A basis, one vector a column, for the directions in which the features vary.

    Raises:
        NoMaximumError: If `target` differs from `mean` in one of the other directions.
    """
    size = np.sqrt(np.diag(covariance) + mean**2 + target**2)
    size[size == 0] = 1
    variances, directions = np.linalg.eigh(covariance / np.outer(size, size))
    directions = directions / size[:, None]
    flat = variances < FLAT_VARIANCE * max(variances[-1], 1)
    if np.any(np.abs((target - mean) @ directions[:, flat]) > 1e-5):
        raise NoMaximumError
    basis: Floats = directions[:, ~flat] / np.sqrt(variances[~flat])
    return basis


class Objective:
    """The function of theta that `_solver.fit_coefficients` maximises."""

    def __init__(self, target: Floats, features: Features, weights: Floats, ridge: float) -> None:
        self._target, self._features, self._weights, self._ridge = target, features, weights, ridge
        self._point: Floats | None = None

    def solution(self, point: Floats) -> Solution:
        self._move_to(point)
        return Solution(point, self._normaliser, self._tilted)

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
        everyone = np.empty(len(self._weights))

        def tilt_block(block: slice) -> tuple[float, slice, Floats]:
            # A trial step may overflow. The line search then sees NaN, and shortens it.
            with np.errstate(over="ignore", invalid="ignore"):
                features = self._features[block].astype(self._precision(), copy=False)
                scores = np.dot(features, point.astype(features.dtype))
                top = scores.max()
                scores -= top
                tilted = np.multiply(np.exp(scores), self._weights[block], out=everyone[block])
                return float(top), block, np.dot(tilted.astype(features.dtype), features)

        tops, parts, sums = zip(*map_blocks(tilt_block, *self._features.shape), strict=True)
        factors = np.exp(np.array(tops) - max(tops))
        total = factors @ [everyone[block].sum() for block in parts]
        for factor, block in zip(factors / total, parts, strict=True):
            everyone[block] *= factor
        self._point, self._tilted = point, everyone
        self._mean: Floats = factors @ np.array(sums) / total
        self._normaliser = float(max(tops) + np.log(total))

    def _precision(self) -> DTypeLike:
        return np.float64

    def _covariance(self) -> Floats:
        return _covariance(self._features, self._tilted, self._mean)
