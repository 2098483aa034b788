"""What a rare class does to a classifier's score, beyond what the score's derivative shows."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn import metrics

from nnquery._arrays import Floats, effective_rows, sum_by
from nnquery._thresholds import FEW_OF_A_CLASS
from nnquery.shift._linearising import OF_CONFUSION
from nnquery.shift._scoring import Metric

_OF_RANKS = (metrics.roc_auc_score, metrics.average_precision_score)
# Only the rarest sorts of hit and miss are tried, as each costs a call of the metric.
_MOST_TRIED = 30


def unseen_moves(metric: Metric, weights: Floats, level: float) -> tuple[Any, Any]:
    """How far down and up one class's hits, misses or false alarms could yet move a score.

    A cell of the confusion matrix with no row adds nothing to the variance, though by Wilson's
    interval it could hold z² rows. The more rows it has, the more of that the variance shows.
    """
    if metric.function not in OF_CONFUSION or not _has_one_label(metric):
        return 0.0, 0.0
    used, cell = metric.distinct_pairs
    totals = sum_by(cell, weights, len(used))
    used, totals = used[totals > 0], totals[totals > 0]
    pairs = [np.asarray(each).ravel()[used] for each in (metric.truth, metric.predicted)]
    labels, codes = np.unique(pairs, return_inverse=True)
    truth, predicted = codes.reshape(2, -1)
    matrix, row = np.zeros((len(labels),) * 2), weights.sum() / effective_rows(weights)
    matrix[truth, predicted] = totals / row
    cells = []
    for own, hits in enumerate(np.diag(matrix) if len(labels) > 1 else ()):
        other = int(np.where(np.arange(len(labels)) == own, -1, matrix.sum(axis=1)).argmax())
        misses, alarms = matrix[own].sum() - hits, matrix[:, own].sum() - hits
        cells += [(hits, own, own), (misses, own, other), (alarms, other, own)]

    def score(label: int, prediction: int, added: float) -> Any:
        more = labels[np.append(truth, label)], labels[np.append(predicted, prediction)]
        grown = replace(metric.quiet, truth=more[0], predicted=more[1])
        return np.asarray(grown(np.arange(len(truth) + 1), np.append(totals, added * row)))

    centre, unseen = score(truth[0], predicted[0], 0), ndtri((1 + level) / 2) ** 2
    moves = [
        (score(label, prediction, unseen) - centre) / np.sqrt(1 + rows)
        for rows, label, prediction in sorted(cells)[:_MOST_TRIED]
    ]
    return np.nanmin([0 * centre, *moves], axis=0), np.nanmax([0 * centre, *moves], axis=0)


def rare_class(metric: Metric, classes: np.ndarray, weights: Floats) -> tuple[Any, float] | None:
    """The rarest class and its effective rows, if they are too few for a mean over classes."""
    is_ranking = metric.function in _OF_RANKS
    is_balanced = is_ranking or metric.function is metrics.balanced_accuracy_score
    average = metric.options.get("average", "macro" if is_balanced else "binary")
    is_known = is_ranking or metric.function in OF_CONFUSION
    if not is_known or average != "macro" or not _has_one_label(metric):
        return None
    truth, sizes = np.asarray(metric.truth).ravel(), []
    for label in np.asarray(metric.options.get("labels", classes)).tolist():
        # A class that the source has, but not near the target, is one that the target lacks.
        if not len(own := weights[truth == label]) or (is_ranking and own.any()):
            sizes.append((effective_rows(own), label))
    size, label = min(sizes, default=(np.inf, None))
    return (label, size) if size < FEW_OF_A_CLASS else None


def _has_one_label(metric: Metric) -> bool:
    return np.size(metric.truth) == len(metric.predicted)
