"""Raking: tilts the donors' weights until they have the recipients' covariate moments.

Where no tilt does, a ridge penalty on its coefficients trades balance for even weights. A plain
regression would balance them, by extrapolation: on real tables its error was up to 40 times that
of no correction.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from nnquery._arrays import Floats
from nnquery._matching.metric import whiten
from nnquery._newton import NoMaximumError, maximise
from nnquery._thresholds import (
    LARGEST_COEFFICIENT,
    LARGEST_TILT,
    LARGEST_TILT_VARIANCE,
    RAKING_RIDGES,
    RAKING_STEPS,
)


class Raking(NamedTuple):
    """A regression on the basis whose correction of the weights equals the tilt.

    Attributes:
        weights: the regression's weights.
        inverse: the pseudo-inverse of the basis' products under them, plus any penalty.
        converged: whether the totals are met. If not, the tilt is the penalised one.
        remaining: the share of the imbalance that is left, by its length in the basis.
    """

    weights: Floats
    inverse: Floats
    converged: bool
    remaining: float


def rake(basis: Floats, weights: Floats, target: Floats) -> Raking:
    """Find weights `weights * exp(basis @ coefficients)` under which the basis totals `target`.

    The basis' first column is the constant, and the others are of about unit scale.
    """
    total = weights.sum()
    shares, wanted = weights / total, target / total
    products = _products(basis, shares)
    transform = _whitening(products)
    # What the donors do not vary in, no tilt can change.
    if np.allclose(products @ transform @ (transform.T @ wanted), wanted, atol=1e-7):
        whitened = (transform.T @ basis.T).T
        with suppress(NoMaximumError):
            dual = _Dual(whitened, shares, transform.T @ wanted, 0)
            start = np.zeros(whitened.shape[1])
            # The factors q for which exp(tilt) = 1 + q * tilt.
            factors = exprel(dual.tilt(maximise(dual, start, steps=RAKING_STEPS)))
            inverse = np.linalg.pinv(_products(whitened, shares * factors), hermitian=True)
            return Raking(weights * factors, transform @ inverse @ transform.T / total, True, 0)
    tilt, penalty = _penalised(basis, shares, wanted)
    factors = exprel(tilt)
    inverse = np.linalg.inv(_products(basis, shares * factors) + penalty)
    before, after = (np.linalg.norm(wanted - s @ basis) for s in (shares, shares * np.exp(tilt)))
    return Raking(weights * factors, inverse / total, False, float(after / (before or 1)))


def _penalised(basis: Floats, shares: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Each row's log tilt, and the matrix of the penalty that gave it."""
    for penalty in RAKING_RIDGES:
        dual = _Dual(basis, shares, target, penalty)
        with suppress(NoMaximumError):
            tilt = dual.tilt(maximise(dual, np.zeros(len(target)), steps=RAKING_STEPS))
            if shares @ np.expm1(tilt) ** 2 <= LARGEST_TILT_VARIANCE:
                return tilt, dual.penalty
    return np.zeros(len(shares)), dual.penalty


class _Dual:
    """The concave function of the coefficients that raking maximises."""

    def __init__(self, basis: Floats, shares: Floats, target: Floats, penalty: float) -> None:
        self._basis, self._shares, self._target = basis, shares, target
        # The constant goes free, so that counts stay exact.
        self.penalty: Floats = np.diag(np.where(np.arange(len(target)) > 0, penalty, 0.0))

    def tilt(self, point: Floats) -> Floats:
        """Each row's log tilt. One that runs away ends the search."""
        tilt = self._basis @ point
        if tilt.max() > LARGEST_TILT or np.abs(point).max() > LARGEST_COEFFICIENT:
            raise NoMaximumError
        return tilt

    def value(self, point: Floats) -> float:
        gain = point @ (self._target - self.penalty @ point / 2)
        return float(gain - self._shares @ np.exp(self._basis @ point))

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        tilted = self._shares * np.exp(self.tilt(point))
        gradient = self._target - tilted @ self._basis - self.penalty @ point
        return gradient, _products(self._basis, tilted) + self.penalty

    def is_escaping(self, point: Floats, step: Floats) -> bool:
        return False  # Some weights are then on their way to 0, which is a solution.


def _products(matrix: Floats, weights: Floats) -> Floats:
    scaled = matrix * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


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
