"""Scores of a ranking under weights, each with its derivative by every row's weight."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

import numpy as np

from nnquery._arrays import Bools, Floats, ratio, sum_by

Derived = tuple[float, Floats]


def roc_auc(truth: Any, given: Floats, weights: Floats, options: Mapping[str, Any]) -> Derived:
    """The area under the ROC curve, or its mean over classes, pairs of classes or labels."""
    is_paired, is_by_size = (
        options.get("multi_class") == "ovo",
        options.get("average") == "weighted",
    )
    areas, slopes, sizes = [], np.zeros((3, len(weights))), []
    for is_positive, is_negative, scores in _contests(np.asarray(truth), given, options):
        # A pair of classes has few of the rows.
        rows = np.flatnonzero(is_positive | is_negative) if is_paired else slice(None)
        is_positive, is_negative, own = is_positive[rows], is_negative[rows], weights[rows]
        if (is_paired or is_by_size) and not (own[is_positive].any() and own[is_negative].any()):
            continue
        area, slope = _area(is_positive, is_negative, scores[rows], own)
        counted = np.zeros(len(own))
        if is_by_size:
            counted = (is_positive | (is_negative & is_paired)).astype(np.float64)
        areas.append(area)
        sizes.append(float(own @ counted) if counted.any() else 1.0)
        slopes[:, rows] += sizes[-1] * slope, counted * area, counted
    if not areas:
        return np.nan, slopes[0]
    mean = float(np.average(np.array(areas), weights=sizes))
    return mean, (slopes[0] + slopes[1] - mean * slopes[2]) / sum(sizes)


def average_precision(
    truth: Any, given: Floats, weights: Floats, options: Mapping[str, Any]
) -> Derived:
    """The positive rows' mean precision, down to each one's score. NaN if not binary."""
    if given.ndim > 1:
        return np.nan, np.zeros(len(weights))
    is_positive = np.asarray(truth).ravel() == options.get("pos_label", 1)
    distinct, rank = np.unique(-given, return_inverse=True)
    positives, everyone = (sum_by(rank, w, len(distinct)) for w in (weights * is_positive, weights))
    precision = ratio(positives.cumsum(), everyone.cumsum())
    score = float(positives @ precision / positives.sum())
    # A row also moves the precision of every positive row from its own score down.
    reach = ratio(positives, everyone.cumsum())
    gained, lost = (amounts[::-1].cumsum()[::-1][rank] for amounts in (reach, reach * precision))
    return score, (is_positive * (precision[rank] - score + gained) - lost) / positives.sum()


def _contests(
    truth: np.ndarray, given: Floats, options: Mapping[str, Any]
) -> Iterator[tuple[Bools, Bools, Floats]]:
    """The rows that should rank high, those that should rank low, and the scores that rank them."""
    if truth.ndim == 2 and truth.shape[1] > 1:
        yield from ((y == 1, y != 1, s) for y, s in zip(truth.T, given.T, strict=True))
        return
    classes = truth.ravel() == np.unique(options.get("labels", truth))[:, None]
    if given.ndim == 1:
        yield classes[-1], ~classes[-1], given
    elif options.get("multi_class") == "ovo":
        for first, second in permutations(range(len(classes)), 2):
            yield classes[first], classes[second], given[:, first]
    else:
        yield from ((y, ~y, s) for y, s in zip(classes, given.T, strict=True))


def _area(is_positive: Bools, is_negative: Bools, scores: Floats, weights: Floats) -> Derived:
    """DeLong's placements: the share of the other class that each row is ranked rightly against."""
    distinct, rank = np.unique(scores, return_inverse=True)
    positives, negatives = (
        sum_by(rank, weights * rows, len(distinct)) for rows in (is_positive, is_negative)
    )
    outranks = (negatives.cumsum() - negatives / 2) / negatives.sum()
    outranked = 1 - (positives.cumsum() - positives / 2) / positives.sum()
    area = float(positives @ outranks / positives.sum())
    slopes = is_positive * (outranks[rank] - area) / positives.sum()
    return area, slopes + is_negative * (outranked[rank] - area) / negatives.sum()
