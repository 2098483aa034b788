"""Each row's own score, for the scores that are a mean of those."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn import metrics

from nnquery._arrays import Floats
from nnquery.shift._scoring import Metric, Opaque

# Metrics of single-precision predictions are only this accurate.
_TOLERANCE = 1e-5


def row_scores(metric: Metric) -> Floats | None:
    """A value for each row, and output, of which the metric seems to be the mean; or None."""
    if isinstance(metric.predicted, list) or _is_ratio(metric):
        return None
    formula = _FORMULAS.get(metric.function)
    return _one_at_a_time(metric) if formula is None else metric.sign * formula(metric)


def is_mean_of(values: Floats, score: Metric | Opaque, weights: Floats | None) -> bool:
    """Whether a score is the weighted mean of some values, which are believed only then."""
    if not np.isfinite(values).all():
        return False
    rows = np.arange(len(values)) if weights is None else np.flatnonzero(weights)
    amounts = None if weights is None else weights[rows]
    mean, scale = (np.average(v[rows], 0, amounts) for v in (values, np.abs(values)))
    return _agree(mean, score(rows, amounts), scale)


def range_of(metric: Metric) -> tuple[float, float]:
    """The least and the most that a mean of rows' scores can be, as far as that is known."""
    if not _is_theirs(metric):
        return -np.inf, np.inf
    most = 1.0 if metric.function in (*_SHARES, *AVERAGED) else np.inf
    return (0.0, most) if metric.sign > 0 else (-most, 0.0)


def _is_theirs(metric: Metric) -> bool:
    return getattr(metric.function, "__module__", "").startswith("sklearn.")


def _is_ratio(metric: Metric) -> bool:
    """Whether it is one of scikit-learn's metrics that are no mean, though a perfect or constant
    prediction makes them look like one.
    """
    if metric.function in AVERAGED:
        return metric.options.get("average") != "samples"
    return _is_theirs(metric) and metric.function not in (*_FORMULAS, *_SHARES, *_OTHER_MEANS)


def _agree(ours: Any, theirs: Any, scale: Any) -> bool:
    is_close = np.shape(ours) == np.shape(theirs) and np.abs(ours - theirs) <= _TOLERANCE * np.abs(
        scale
    )
    return bool(np.all(is_close))


def _one_at_a_time(metric: Metric) -> Floats | None:
    """For any other metric: score each distinct pair of a label and a prediction by itself."""
    size = len(metric.predicted)
    if metric.truth is None or not _is_linear(metric, size):
        return None
    first, pair = metric.distinct_pairs
    try:
        values = [metric(np.array([row]), np.ones(1)) for row in first]
        return np.asarray(values, dtype=np.float64)[pair]
    except (ValueError, ZeroDivisionError):  # It needs more than one row.
        return None


def _is_linear(metric: Metric, size: int) -> bool:
    """Whether, of two weightings, the score of their mean is the mean of their scores.

    Each favours one end of the labels, which moves any denominator that depends on them.
    """
    rows = np.arange(size)
    labels = np.asarray(metric.truth).reshape(size, -1)[:, 0]
    rising = np.empty(size)
    rising[np.argsort(labels, kind="stable")] = (rows + 1.0) ** 2
    first, second = (w / w.mean() for w in (rising, (rising.max() + 1 - rising) ** 3))
    one, other, both = (metric(rows, w) for w in (first, second, (first + second) / 2))
    return _agree((one + other) / 2, both, np.abs(one) + np.abs(other))


def _by_output(metric: Metric) -> Floats:
    """For regression metrics, which score each output apart: every value is made an output."""
    truth = np.asarray(metric.truth, dtype=np.float64)
    options = {**metric.options, "multioutput": "raw_values"}
    flat = metric.function(truth.reshape(1, -1), metric.predicted.reshape(1, -1), **options)
    return metric.over_outputs(np.reshape(flat, (len(truth), -1)))


def _outcomes(metric: Metric) -> tuple[Floats, Floats]:
    """For each row and class: whether the row is of that class, and the probability given."""
    truth, given = np.asarray(metric.truth), metric.predicted
    if truth.ndim == 2 and truth.shape[1] > 1:
        return truth.astype(np.float64), given
    labels = np.unique(metric.options.get("labels", truth))
    if given.ndim == 2:
        return (truth.reshape(-1, 1) == labels).astype(np.float64), given
    is_positive = truth.ravel() == metric.options.get("pos_label", labels[-1])
    return np.column_stack([~is_positive, is_positive]) * 1.0, np.column_stack([1 - given, given])


def _log_loss(metric: Metric) -> Floats:
    happened, given = _outcomes(metric)
    tiny = np.finfo(given.dtype).eps
    return np.asarray(-xlogy(happened, np.clip(given, tiny, 1 - tiny)).sum(axis=1))


def _brier_loss(metric: Metric) -> Floats:
    happened, given = _outcomes(metric)
    halved = metric.options.get("scale_by_half", "auto")
    halved = given.shape[1] < 3 if halved == "auto" else halved
    return np.asarray(np.square(happened - given).sum(axis=1) / (2 if halved else 1))


def _poisson_deviance(metric: Metric) -> Floats:
    truth, mean = np.asarray(metric.truth, dtype=np.float64).ravel(), metric.predicted.ravel()
    return np.asarray(2 * (xlogy(truth, truth / mean) - truth + mean))


def _gamma_deviance(metric: Metric) -> Floats:
    ratio = np.asarray(metric.truth, dtype=np.float64).ravel() / metric.predicted.ravel()
    return np.asarray(2 * (ratio - np.log(ratio) - 1))


# Where predictions are continuous, scoring rows one at a time would be slow.
_FORMULAS: dict[Any, Callable[[Metric], Floats]] = {
    metrics.mean_squared_error: _by_output,
    metrics.mean_absolute_error: _by_output,
    metrics.mean_absolute_percentage_error: _by_output,
    metrics.mean_squared_log_error: _by_output,
    metrics.mean_pinball_loss: _by_output,
    metrics.log_loss: _log_loss,
    metrics.brier_score_loss: _brier_loss,
    metrics.mean_poisson_deviance: _poisson_deviance,
    metrics.mean_gamma_deviance: _gamma_deviance,
}
_SHARES = (
    metrics.accuracy_score,
    metrics.zero_one_loss,
    metrics.hamming_loss,
    metrics.top_k_accuracy_score,
    metrics.label_ranking_loss,
    metrics.label_ranking_average_precision_score,
    metrics.ndcg_score,
)
_OTHER_MEANS = (
    metrics.hinge_loss,
    metrics.mean_tweedie_deviance,
    metrics.coverage_error,
    metrics.dcg_score,
)
# These take an `average`, and are means over rows only with "samples".
AVERAGED = (
    metrics.f1_score,
    metrics.fbeta_score,
    metrics.jaccard_score,
    metrics.precision_score,
    metrics.recall_score,
)
