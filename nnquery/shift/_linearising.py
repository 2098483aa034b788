"""Linearised values of the scores that are no mean over rows, from which their intervals come.

A row's value is the score, plus the score's derivative by the row's share of the weight. So the
weighted mean of the values is the score, and has the same error to first order.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from nnquery._arrays import Floats, sum_by
from nnquery._planning.options import Target
from nnquery.shift._losses import AVERAGED
from nnquery.shift._ranking import average_precision, roc_auc
from nnquery.shift._scoring import Metric

_STEP = 1e-6
# Each pair of a label and a prediction costs two calls of the metric.
_MOST_PAIRS = 400


class RowValues(NamedTuple):
    """A value for each row, and output, whose weighted mean is a score.

    Attributes:
        least: with `most`, the score's range, inside which its limits are kept.
        is_mean: whether the values are the rows' own scores, whatever the weights.
    """

    values: Floats
    least: float
    most: float
    is_mean: bool = False

    def limits(self, score: Floats, half_width: Floats, target: Target) -> Floats:
        """An interval that is symmetric in the log, or the logit, of the distance to the bounds.

        The score of some given rows often reaches a bound, so for those no logit draws a limit in.
        """
        steps = np.array([-half_width, half_width])
        plain = np.clip(score + steps, self.least, self.most)
        above, below = score - self.least, self.most - score
        with np.errstate(all="ignore"):
            if np.isinf(self.least):
                found = self.most - below * np.exp(-steps / below)
            elif np.isinf(self.most):
                found = self.least + above * np.exp(steps / above)
            else:
                odds = above / below * np.exp(steps / above + steps / below)
                found = self.most - (above + below) / (1 + odds)
                if target == "table":
                    found = np.where(steps < 0, np.minimum(found, plain), np.maximum(found, plain))
        return np.where(np.isfinite(found) & (above > 0) & (below > 0), found, plain)


def linearised(metric: Metric, weights: Floats) -> RowValues | None:
    """The values under some weights, or None if the metric is not one of those known here."""
    if metric.function not in _KNOWN or isinstance(metric.predicted, list):
        return None
    formula, *bounds = _KNOWN[metric.function]
    with np.errstate(all="ignore"):
        values = formula(metric, weights / weights.sum())
    if values is None:
        return None
    least, most = sorted(metric.sign * bound for bound in bounds)
    return RowValues(metric.sign * values, least, most)


def _from_ranks(function: Callable[..., tuple[float, Floats]]) -> Callable[..., Floats]:
    def formula(metric: Metric, shares: Floats) -> Floats:
        score, slopes = function(metric.truth, metric.predicted, shares, metric.options)
        return score + slopes

    return formula


def _columns(metric: Metric) -> tuple[Floats, Floats]:
    """The labels and the predictions of a regression, with a column for each output."""
    truth = np.asarray(metric.truth, dtype=np.float64).reshape(len(metric.predicted), -1)
    return truth, metric.predicted.reshape(truth.shape)


def _root_mean_square(metric: Metric, shares: Floats) -> Floats:
    truth, predicted = _columns(metric)
    if metric.function is metrics.root_mean_squared_log_error:
        truth, predicted = np.log1p(truth), np.log1p(predicted)
    squares = (truth - predicted) ** 2
    root = np.sqrt(shares @ squares)
    return metric.over_outputs((root + squares / root) / 2)


def _explained(metric: Metric, shares: Floats) -> Floats:
    truth, predicted = _columns(metric)
    errors = truth - predicted
    if metric.function is metrics.explained_variance_score:
        errors = errors - shares @ errors
    squares, spreads = errors**2, (truth - shares @ truth) ** 2
    variance = shares @ spreads
    left = shares @ squares / variance
    return metric.over_outputs(1 - left - (squares - left * spreads) / variance)


def _from_confusion(metric: Metric, shares: Floats) -> Floats | None:
    """Differentiate by each cell of the confusion matrix."""
    first, cell = metric.distinct_pairs
    if len(first) > _MOST_PAIRS:
        return None
    totals = sum_by(cell, shares, len(first))

    def score(moved: int, step: float) -> Any:
        amounts = totals + step * (np.arange(len(first)) == moved)
        return metric.sign * np.asarray(metric.quiet(first[amounts > 0], amounts[amounts > 0]))

    centre, slopes = score(0, 0), []
    for moved in range(len(first)):
        near, far = score(moved, _STEP), score(moved, 2 * _STEP)
        # The score jumps if a cell brings in a class that the target lacks. Such rows have no
        # weight, and serve only as their neighbours' measure of noise.
        is_smooth = near.shape == centre.shape and np.allclose(far - near, near - centre, 0.1, 1e-9)
        slopes.append((near - centre) / _STEP if is_smooth else np.zeros_like(centre))
    # Cells with one slope must have one value, whatever the order in which their terms were added.
    found = np.array(slopes).round(6)
    return np.asarray((centre + found - totals @ found)[cell])


_RATES = (metrics.balanced_accuracy_score, *AVERAGED)
OF_CONFUSION = (*_RATES, metrics.matthews_corrcoef, metrics.cohen_kappa_score)
# Each metric's formula, and its range.
_KNOWN: dict[Any, tuple[Callable[[Metric, Floats], Floats | None], float, float]] = {
    metrics.root_mean_squared_error: (_root_mean_square, 0, np.inf),
    metrics.root_mean_squared_log_error: (_root_mean_square, 0, np.inf),
    metrics.r2_score: (_explained, -np.inf, 1),
    metrics.explained_variance_score: (_explained, -np.inf, 1),
    metrics.roc_auc_score: (_from_ranks(roc_auc), 0, 1),
    metrics.average_precision_score: (_from_ranks(average_precision), 0, 1),
    metrics.matthews_corrcoef: (_from_confusion, -1, 1),
    metrics.cohen_kappa_score: (_from_confusion, -1, 1),
    **dict.fromkeys(_RATES, (_from_confusion, 0, 1)),
}
