"""The score that a fitted model will have on unlabelled rows."""

from dataclasses import dataclass
from typing import Any, Unpack, overload

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import indexable

from nnquery._arrays import Floats
from nnquery._errors import InputError
from nnquery._findings.shift import UndefinedScore
from nnquery._planning.options import Intervals, Target, read_intervals
from nnquery.shift._losses import row_scores
from nnquery.shift._pairing import MatchOptions, Pairing, effective_size
from nnquery.shift._scoring import (
    Metric,
    Opaque,
    Scorer,
    Scoring,
    SeveralScorings,
    bind,
    is_several,
    metric_of,
    read_scorers,
)
from nnquery.shift._tables import Features


@dataclass(frozen=True)
class ScoreEstimate:
    """A score on the target rows. As in scikit-learn, higher is better, so a loss is negated.

    Scores are floats, or arrays if the scorer gives one for each output or class.

    Attributes:
        value: the estimate.
        unweighted: the plain score on the labelled rows.
        effective_sample_size: the number of equally weighted rows that would be as precise.
        se: the standard error. It and the bounds are None unless the score is a mean over rows.
        low: the interval's lower bound.
        high: its upper bound.
    """

    value: Any
    unweighted: Any
    effective_sample_size: float
    se: Any = None
    low: Any = None
    high: Any = None


class Validation:
    """Labelled rows, matched to the target."""

    def __init__(self, X: Any, y: Any, target: Features, options: MatchOptions) -> None:
        source = Features(X, "X_valid")
        try:
            self._X, self._y = indexable(X, y)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"X_valid and y_valid must be in memory, and equally long. {error}"
            ) from error
        self.pairing = Pairing(source, target, options)
        self._counts = self.pairing.counts(is_kept=True)
        self.pairing.judge_size(self._counts)
        self.pairing.judge_crowding()

    def value(self, model: Any, name: str, scorer: Scorer | None) -> Any:
        """The estimated score alone."""
        return self._weighted(name, bind(scorer, model, self._X, self._y))

    def estimate(
        self, model: Any, name: str, scorer: Scorer | None, intervals: Intervals
    ) -> ScoreEstimate:
        """The estimated score, with all that describes it."""
        score = bind(scorer, model, self._X, self._y)
        value = self._weighted(name, score)
        unweighted = _number(score(np.arange(len(self._counts)), None))
        metric = score
        if scorer is None and is_classifier(model):
            # A classifier's own score is nearly always its accuracy, and `row_scores` checks.
            metric = metric_of(get_scorer("accuracy"), model, self._X, self._y)
        values = row_scores(metric, score, self._counts) if isinstance(metric, Metric) else None
        interval = [] if values is None else self._interval(name, values, intervals)
        return ScoreEstimate(value, unweighted, effective_size(self._counts), *interval)

    def _weighted(self, name: str, score: Metric | Opaque) -> Any:
        # Rows of weight 0 go, or a macro average would count classes that the target lacks. The
        # counts are not rescaled, so a score that is a total is the target's total.
        rows = np.flatnonzero(self._counts)
        value = _number(score(rows, self._counts[rows]))
        if np.isnan(value).any():
            self.pairing.findings.add(UndefinedScore(name))
        return value

    def _interval(self, name: str, values: Floats, intervals: Intervals) -> list[Any]:
        outputs = values.reshape(len(values), -1).T
        found = np.array([self.pairing.interval(name, output, intervals) for output in outputs])
        if np.isnan(found).all():
            return []
        return [_number(part.reshape(values.shape[1:])) for part in found.T]


def _number(score: Any) -> Any:
    return float(score) if np.ndim(score) == 0 else np.asarray(score, dtype=np.float64)


@overload
def estimate_score(
    model: Any,
    X_valid: Any,
    y_valid: Any,
    X_target: Any,
    *,
    scoring: Scoring = None,
    level: float = 0.95,
    target: Target | None = None,
    **options: Unpack[MatchOptions],
) -> ScoreEstimate: ...
@overload
def estimate_score(
    model: Any,
    X_valid: Any,
    y_valid: Any,
    X_target: Any,
    *,
    scoring: SeveralScorings,
    level: float = 0.95,
    target: Target | None = None,
    **options: Unpack[MatchOptions],
) -> dict[str, ScoreEstimate]: ...
def estimate_score(
    model: Any,
    X_valid: Any,
    y_valid: Any,
    X_target: Any,
    *,
    scoring: Scoring | SeveralScorings = None,
    level: float = 0.95,
    target: Target | None = None,
    **options: Unpack[MatchOptions],
) -> ScoreEstimate | dict[str, ScoreEstimate]:
    """Estimate the score that a fitted model will have on target rows, whose labels are unknown.

    Each target row borrows the label and prediction of its nearest labelled row. Poor overlap
    gives a `MatchWarning`, and a doubtful interval a `ReliabilityWarning`.

    Args:
        model: a fitted estimator or pipeline.
        X_valid: labelled rows that the model was not fitted on, in the form that it takes.
        y_valid: their labels, with one output or several.
        X_target: the unlabelled rows. They need only the matched columns.
        scoring: the name of a scikit-learn score, or a scorer, that takes `sample_weight`. The
            default is the model's `score`. A list or dict of them gives a dict of estimates.
        level: the interval's confidence level.
        target: what the interval covers: the score on this `"table"` of target rows, or on the
            `"population"` that they were drawn from, which is the default if there is a `weight`.
        **options: those of `weights`.

    Raises:
        InputError: if a table or an option cannot be used, or the score takes no weights.

    Examples:
        >>> from sklearn.dummy import DummyRegressor
        >>> x = np.linspace(0, 1, 201)[:, None]
        >>> zero = DummyRegressor(strategy="constant", constant=0).fit(x, x[:, 0])
        >>> found = estimate_score(zero, x, x[:, 0], x[100:], scoring="neg_mean_absolute_error")
        >>> round(found.value, 2), round(found.unweighted, 2)
        (-0.75, -0.5)
    """
    scorers = read_scorers(scoring)
    validation = Validation(X_valid, y_valid, Features(X_target, "X_target"), options)
    intervals = read_intervals(validation.pairing.options, level, target)
    estimates = {n: validation.estimate(model, n, s, intervals) for n, s in scorers.items()}
    validation.pairing.warn()
    return estimates if is_several(scoring) else next(iter(estimates.values()))
