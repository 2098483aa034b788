"""Damped Newton steps for a concave function that may have no maximum."""

from typing import Protocol

import numpy as np

from nnquery._arrays import Floats

_STEPS = 200
_HALVINGS = 100
# Both are twice the gain that a step promises. Below the first, rounding would blind a line search.
_NEARLY_THERE = 1e-9
_CONVERGED = 1e-12


class NoMaximumError(Exception):
    """The function goes on rising in some direction."""


class Concave(Protocol):
    """A function of the coefficients of a linear score."""

    def value(self, point: Floats) -> float: ...

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        """The gradient, and minus the Hessian."""

    def is_escaping(self, point: Floats, step: Floats) -> bool:
        """Whether a step that gains nothing is on its way to a supremum at infinity."""


def maximise(
    function: Concave,
    start: Floats,
    *,
    ceiling: float = np.inf,
    tolerance: float = _CONVERGED,
    steps: int = _STEPS,
) -> Floats:
    """The maximiser, to within `tolerance`. A value above `ceiling` proves that there is none."""
    point, value = start, function.value(start)
    for _ in range(steps):
        gradient, curvature = function.derivatives(point)
        with np.errstate(over="ignore", invalid="ignore"):
            try:
                step = np.asarray(np.linalg.solve(curvature, gradient), dtype=np.float64)
            except np.linalg.LinAlgError:
                break
            promised = float(gradient @ step)
            if not -_CONVERGED < promised < np.inf:
                break
            if promised < tolerance:
                if function.is_escaping(point, step):
                    break
                return point + step
            point, value = _search_line(function, point, value, step, promised)
        if not value <= ceiling:
            break
    raise NoMaximumError


def _search_line(
    function: Concave, point: Floats, value: float, step: Floats, promised: float
) -> tuple[Floats, float]:
    reached = function.value(point + step)
    if promised < _NEARLY_THERE or reached >= value + promised / 4:
        return point + step, reached
    # Halving until it stops helping avoids the far side of the peak, which has no curvature.
    for _ in range(_HALVINGS):
        nearer = function.value(point + step / 2)
        if reached > value and nearer <= reached:
            return point + step, reached
        step, reached = step / 2, nearer
    raise NoMaximumError
