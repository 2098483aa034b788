"""Raking: tilts the donors' weights until they have the recipients' covariate moments."""

from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats
from nnquery._matching.metric import whiten

_STEPS, _LARGEST_TILT, _LARGEST_COEFFICIENT = 30, 10, 1000
_CONVERGED = 1e-10


class Raking(NamedTuple):
    """A regression on the basis whose correction of the weights equals the tilt.

    Attributes:
        weights: the regression's weights. If raking failed, they are the match weights.
        inverse: the pseudo-inverse of the basis' products under them.
    """

    weights: Floats
    inverse: Floats
    converged: bool


def rake(basis: Floats, weights: Floats, target: Floats) -> Raking:
    """Find weights `weights * exp(basis @ coefficients)` under which the basis totals `target`."""
    total = weights.sum()
    shares, wanted = weights / total, target / total
    products = _products(basis, shares)
    transform = _whitening(products)
    whitened = (transform.T @ basis.T).T
    # What the donors do not vary in, no tilt can change.
    reachable = np.allclose(products @ transform @ (transform.T @ wanted), wanted, atol=1e-7)
    tilt = _solve(whitened, shares, transform.T @ wanted) if reachable else None
    if tilt is None:
        return Raking(weights, transform @ transform.T / total, False)
    factors = np.divide(np.expm1(tilt), tilt, out=np.ones(len(tilt)), where=tilt != 0)
    inverse = np.linalg.pinv(_products(whitened, shares * factors), hermitian=True)
    return Raking(weights * factors, transform @ inverse @ transform.T / total, True)


def _products(matrix: Floats, weights: Floats) -> Floats:
    return (matrix.T * weights) @ matrix


def _whitening(products: Floats) -> Floats:
    """Turns the basis into a constant and uncorrelated columns of mean 0 and variance 1."""
    means = products[0, 1:]
    covariance = products[1:, 1:] - np.outer(means, means)
    varies = np.diag(covariance) > 1e-12 * np.diag(products)[1:]
    directions = whiten(covariance * np.outer(varies, varies))
    transform = np.zeros((len(products), 1 + directions.shape[1]))
    transform[0] = 1, *(-means @ directions)
    transform[1:, 1:] = directions
    return transform


def _solve(basis: Floats, shares: Floats, target: Floats) -> Floats | None:
    """Damped Newton steps on the convex dual. Gives each row's log tilt, or None if it fails."""
    coefficients, tilt, tilted = np.zeros(basis.shape[1]), np.zeros(len(basis)), shares
    for _ in range(_STEPS):
        gradient = tilted @ basis - target
        if np.abs(gradient).max() < _CONVERGED:
            return tilt
        step = np.linalg.lstsq(_products(basis, tilted), -gradient)[0]
        change, length = basis @ step, 1.0
        while True:
            with np.errstate(over="ignore"):
                growth = tilted * np.expm1(length * change)
            # Near the solution the gain is below rounding, and the full step is right.
            if growth.sum() - length * (step @ target) <= 1e-14 or length < 1e-8:
                break
            length /= 2
        coefficients += length * step
        tilt, tilted = tilt + length * change, tilted + growth
        if tilt.max() > _LARGEST_TILT or np.abs(coefficients).max() > _LARGEST_COEFFICIENT:
            return None
    return None
