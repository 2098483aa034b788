"""The classifier with the fewest errors, given the density ratio."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError
from nnquery.density_ratio._classifier import ClassMissingness, RatioClassifier
from nnquery.density_ratio._input import blaming
from nnquery.density_ratio._ratio import Ratio


class BayesClassifier(RatioClassifier):
    """Predicts the second class where the density ratio exceeds P(first) / P(second).

    Args:
        ratio: An unfitted `KLIEP` or `NaiveBayesKLIEP`; by default `KLIEP()`.
        missing: A dict from a class's label to its missingness, in the form that the ratio's
            `fit` takes; or `"complete_cases"` for both classes.
        priors: The two classes' probabilities, in the order of `classes_`. By default their
            shares of the rows, missing rows included. If a class's were dropped, its function tells
            how many they were.

    Attributes:
        classes_: The two labels, sorted.
        ratio_: The fitted ratio of the second class's density to the first's.
        threshold_: The cut on the log ratio.

    Examples:
        >>> model = BayesClassifier().fit([[0], [0], [2], [0], [2], [2]], list("aaabbb"))
        >>> model.predict_proba([[2]]).round(3)
        array([[0.333, 0.667]])
    """

    def __init__(
        self,
        ratio: Ratio | None = None,
        *,
        missing: ClassMissingness = None,
        priors: Sequence[float] | None = None,
    ) -> None:
        self.ratio = ratio
        self.missing = missing
        self.priors = priors

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, one column each. Rows must be complete."""
        log_odds = self.decision_function(X)
        return np.column_stack([expit(-log_odds), expit(log_odds)])

    def _fit_threshold(self, values: Floats, codes: Ints) -> float:
        if self.priors is not None:
            with blaming("priors"):
                priors = np.asarray(self.priors, dtype=np.float64)
            if priors.shape != (2,) or not (priors.min() > 0 and np.isclose(priors.sum(), 1)):
                raise InputError(
                    f"priors must be two positive numbers that sum to 1, not {self.priors!r}."
                )
        self._fit_ratio(values, codes)
        if self.priors is None:
            priors = self._sizes(values, codes)
        return float(np.log(priors[0] / priors[1]))
