"""A logistic missingness function, learned from the true values of a few missing draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator

from nnquery._arrays import Floats
from nnquery._errors import InputError, counted
from nnquery._newton import NoMaximumError, maximise
from nnquery.density_ratio._features import Linear, Scaling
from nnquery.density_ratio._input import names_of, read_table, require_complete, with_names
from nnquery.density_ratio._missingness import Sample, missing_rows, position_of
from nnquery.density_ratio._objective import moments, varying_directions


class LogisticMissingness(BaseEstimator):  # type: ignore[misc]
    """The function `expit(intercept_ + rows @ coef_)`, as `learn_missingness` returns it."""

    coef_: Floats
    intercept_: float

    def __call__(self, rows: Any) -> Floats:
        """The probability that each row goes missing."""
        if isinstance(rows, np.ndarray) and rows.shape[1:] == self.coef_.shape:
            rows = with_names(rows, names_of(self))
        values = read_table(self, rows, "the rows of a learned function", reset=False, flat=True)
        chance: Floats = expit(self.intercept_ + values @ self.coef_)
        return chance

    def __sklearn_clone__(self) -> "LogisticMissingness":
        """As a classifier's option it is a fixed function, so a clone must not forget it."""
        return self


def learn_missingness(
    sample: Any, recovered: Any, *, columns: Sequence[str | int] | None = None
) -> LogisticMissingness:
    """Learn the probability of going missing as a logistic function of the value.

    The incomplete sample alone cannot reveal it. This fits an unpenalised logistic regression of
    "was missing" on the observed and the recovered rows, then adds log(missing / recovered) to
    the intercept. For `NaiveBayesKLIEP`, call it once for each incomplete column.

    Args:
        sample: A table or a single column, with its missing draws still in it as NaN or nulls.
        recovered: The true values of some of the missing draws, chosen at random among them.
        columns: The names or positions of the columns that missingness depends on; by default all.

    Returns:
        A function to pass as a sample's missingness. It has `coef_` and `intercept_`.

    Raises:
        InputError: If the recovered and the observed values do not overlap.

    Examples:
        >>> function = learn_missingness([0, 0, 0, 1, None, None, None, None], [0, 1])
        >>> function([0, 1]).round(3)
        array([0.4  , 0.667])
    """
    function = LogisticMissingness()
    values = read_table(function, sample, "the sample", reset=True, flat=True)
    found = read_table(function, recovered, "the recovered values", reset=False, flat=True)
    require_complete(found, "the recovered values", "Give only the ones that were recovered.")
    absent = missing_rows(values, "the sample", "Learn one function for each column.")
    if len(found) > absent.sum() or absent.all():
        raise InputError(
            f"The sample has {counted(int(absent.sum()), 'missing row')} of {len(values):,}, and "
            f"{len(found):,} were recovered. Give the sample as it was before the follow-up, with "
            "both its observed rows and its missing ones."
        )
    width = values.shape[1]
    asked = [columns] if isinstance(columns, str | int | np.integer) else columns
    asked = range(width) if asked is None else asked
    used = sorted({position_of(column, width, names_of(function)) for column in asked})
    if not used:
        raise InputError("columns is empty. Name at least one, or leave it out to use all.")
    try:
        slopes, intercept = _regress(values[~absent][:, used], found[:, used])
    except NoMaximumError:
        raise InputError(
            "The recovered values do not overlap the observed ones, so the fitted probability of "
            "going missing would reach 1 and the weights would have no bound. Recover more values, "
            "or use fewer columns. Values that always go missing cannot be made up for."
        ) from None
    function.coef_ = np.zeros(width)
    function.coef_[used] = slopes
    function.intercept_ = intercept + float(np.log(absent.sum() / len(found)))
    return function


def _regress(observed: Floats, recovered: Floats) -> tuple[Floats, float]:
    """Slopes and intercept. scikit-learn's solvers return a finite answer where there is none."""
    rows = np.vstack([observed, recovered])
    pooled = Sample.of(rows, np.ones(len(rows)))
    features = Linear(Scaling.of(pooled, standardize=True))
    scaled = features(rows)
    mean, covariance = moments(scaled, pooled.weights)
    basis = varying_directions(mean, covariance, mean)
    signed = np.column_stack([np.ones(len(rows)), scaled @ basis])
    signed[: len(observed)] *= -1
    point = maximise(_Likelihood(signed), np.zeros(signed.shape[1]))
    slopes, constant = features.in_own_units(basis @ point[1:])
    return slopes, constant + float(point[0])


class _Likelihood:
    """Of a logistic regression, in which the rows with label 0 are negated."""

    def __init__(self, signed: Floats) -> None:
        self._signed = signed

    def value(self, point: Floats) -> float:
        return float(log_expit(self._signed @ point).mean())

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        margins = self._signed @ point
        wrong = expit(-margins) / len(margins)
        return wrong @ self._signed, (self._signed.T * (wrong * expit(margins))) @ self._signed

    def is_escaping(self, point: Floats, step: Floats) -> bool:
        return bool(np.abs(self._signed @ step).max() > 0.5)
