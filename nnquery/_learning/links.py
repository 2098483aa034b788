"""How a sum of terms becomes a prediction: as it is, or along a logistic curve."""

from dataclasses import dataclass

import numpy as np

from nnquery._arrays import Floats

# Keeps a prediction off 0 and the ceiling, where its row would have no weight.
_FURTHEST = 18.0
# The ceiling of a positive outcome, over its largest value. An exponential would run away.
_HEADROOM = 1.4


@dataclass(frozen=True)
class Link:
    """The identity, or a logistic curve from 0 up to a ceiling, for `(outcome - origin) / unit`.

    Far below its ceiling the curve is an exponential, so that the covariates' effects multiply.

    Attributes:
        is_binary: whether the outcome is either 0 or the ceiling, so that its noise is known.
    """

    origin: float
    unit: float
    ceiling: float | None = None
    is_binary: bool = False

    def mean(self, sums: Floats) -> Floats:
        """The prediction."""
        if self.ceiling is None:
            return sums
        return np.asarray(self.ceiling / (1 + np.exp(-np.clip(sums, -_FURTHEST, _FURTHEST))))

    def sum_at(self, largest: float) -> float:
        """The sum that predicts the largest outcome, if the link could run away past it."""
        if self.ceiling is None or self.is_binary:
            return np.inf
        return float(np.log(largest / (self.ceiling - largest)))

    def slope(self, means: Floats) -> Floats:
        """The prediction's derivative, to which the noise is taken to be proportional."""
        return np.ones(len(means)) if self.ceiling is None else means * (1 - means / self.ceiling)

    def start(self, outcome: Floats) -> Floats:
        """Sums from which Newton's method converges."""
        if self.ceiling is None:
            return np.zeros(len(outcome))
        near = np.maximum((outcome + outcome.mean()) / 2, 1e-6)
        return np.asarray(np.log(near / np.maximum(self.ceiling - near, 1e-6)))

    def loss(self, outcome: Floats, sums: Floats) -> Floats:
        """Each row's negative quasi-likelihood."""
        if self.ceiling is None:
            return (outcome - sums) ** 2 / 2
        return np.asarray(self.ceiling * np.logaddexp(0, sums) - outcome * sums)


def links_for(outcome: Floats) -> list[Link]:
    """The links that may suit an outcome that varies."""
    least, most, mean = float(outcome.min()), float(outcome.max()), float(outcome.mean())
    if ((outcome == least) | (outcome == most)).all():
        return [Link(least, most - least, 1.0, is_binary=True)]
    deviation = float(((outcome - mean) / (most - least)).std()) * (most - least)
    links = [Link(mean, deviation)]
    if least >= 0 and deviation > mean / 5:
        links.append(Link(0.0, mean, _HEADROOM * most / mean))
    return links
