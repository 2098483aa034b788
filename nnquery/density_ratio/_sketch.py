"""Short cuts for a large fit: gradients from every row, and curvature from a sample of the rows."""

import numpy as np
from numpy.typing import DTypeLike

from nnquery._arrays import Floats
from nnquery._newton import maximise
from nnquery.density_ratio._objective import Features, Objective, Solution

_SKETCH_ROWS = 4_096
_SKETCH_ROWS_PER_FEATURE = 20
_FEWEST_FEATURES_TO_SKETCH = 32
# With less, the curvature is too uneven for a sample of rows, or for single precision.
_LEAST_RIDGE_TO_SKETCH = 1e-5
_SKETCHED_STEPS = 15
# The tolerance of the first fit, which sees the sketch alone.
_ROUGHLY = 0.005
# A step that moves the scores by less than this variance leaves the curvature much as it was.
_SHORT_STEP = 1e-3


def is_large(rows: int, features: int, ridge: float) -> bool:
    """Whether a fit is worth short cuts, whose error is then far below its sampling error."""
    return (
        features >= _FEWEST_FEATURES_TO_SKETCH
        and rows >= 4 * _sketch_rows(features)
        and ridge >= _LEAST_RIDGE_TO_SKETCH
    )


def _sketch_rows(features: int) -> int:
    return max(_SKETCH_ROWS, _SKETCH_ROWS_PER_FEATURE * features)


def fit_sketched(
    target: Floats, features: Features, weights: Floats, ridge: float, start: Floats
) -> Solution:
    """As `fit_coefficients`, but NoMaximumError means only that the short cuts failed."""
    size = _sketch_rows(len(target))
    smaller = _Sketched(target, _draw(features, weights, size), np.full(size, 1 / size), ridge)
    rough = maximise(smaller, start, tolerance=_ROUGHLY, steps=_SKETCHED_STEPS)
    objective = _Sketched(target, features, weights, ridge)
    # The objective is 0 at the origin. Below that, the rough fit has overfitted its rows.
    start = rough if objective.value(rough) > 0 else start
    # Sampling error alone moves the objective by 1 / rows for each feature that matters.
    tolerance = 0.1 / len(weights)
    return objective.solution(
        maximise(objective, start, tolerance=tolerance, steps=_SKETCHED_STEPS)
    )


def _draw(features: Features, weights: Floats, size: int) -> Features:
    """Rows in proportion to their weights, at evenly spaced quantiles."""
    return features.take(
        np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) / size), axis=0
    )


class _Sketched(Objective):
    """The same function in the features' own precision, with the curvature of a sketch."""

    _curvature: tuple[Floats, Floats] | None = None

    def solution(self, point: Floats) -> Solution:
        """The last step is so short that the slope gives its normaliser, with no further pass."""
        assert self._point is not None
        rise = float((point - self._point) @ self._mean)
        return Solution(point, self._normaliser + rise, self._tilted)

    def _precision(self) -> DTypeLike:
        return self._features.dtype

    def _covariance(self) -> Floats:
        assert self._point is not None
        if self._curvature is not None:
            step, covariance = self._point - self._curvature[0], self._curvature[1]
            if step @ covariance @ step < _SHORT_STEP:
                return covariance
        size = min(_sketch_rows(len(self._target)), len(self._weights) // 2)
        spread = _draw(self._features, self._tilted, size)
        spread -= self._mean.astype(spread.dtype)
        self._curvature = self._point, (spread.T @ spread).astype(np.float64) / size
        return self._curvature[1]
