"""What a column that a model did not read tells of its residuals."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import chdtrc

from nnquery._arrays import Floats, Ints, ratio, sum_by
from nnquery._learning.grids import Column
from nnquery._thresholds import FEATURE_OF_ABSENCE, FEATURE_OF_OUTCOME, OMITTED_CHANCE

T = TypeVar("T")

BINS = 12


class Residuals(NamedTuple):
    """Those of a fit, at some `rows`."""

    rows: Ints
    values: Floats
    is_of_absence: bool = False


def further_explained(values: Column, residuals: Floats, tried: int, bins: int = BINS) -> float:
    """The share of some residuals' variance that a column explains; 0 if chance could give it."""
    codes = _binned(values, bins)
    # A few extreme rows would hide what holds for all the others.
    residuals = np.clip(residuals, *np.quantile(residuals, [0.005, 0.995]))
    residuals = residuals - residuals.mean()
    sizes, totals, squares = (sum_by(codes, w, 0) for w in (None, residuals, residuals**2))
    # Each bin is judged by its own noise, which may differ from the others'.
    chance = chdtrc(len(sizes) - 1, ratio(totals**2, squares).sum()) if len(sizes) > 1 else 1
    if values.dtype.kind == "f":
        trend = (codes - codes.mean()) * residuals
        chance = min(chance, chdtrc(1, ratio(trend.sum() ** 2, np.asarray(trend @ trend))))
    if 2 * chance * tried > OMITTED_CHANCE:
        return 0.0
    return float(ratio(totals**2 - squares * (1 - sizes / len(codes)), sizes).sum() / squares.sum())


def tells(values: Column, fits: Sequence[Residuals], tried: int) -> bool:
    """Whether a column explains a little of both sorts of residuals; or else much of either."""
    shares = {False: 0.0, True: 0.0}
    for each in fits:
        share = further_explained(values[each.rows], each.values, tried * len(fits))
        shares[each.is_of_absence] = max(shares[each.is_of_absence], share)
    of_outcome, of_absence = shares[False], shares[True]
    is_large = of_outcome >= FEATURE_OF_OUTCOME or of_absence >= FEATURE_OF_ABSENCE
    return is_large or min(of_outcome, of_absence) > 0


def best_of(gains: Iterable[tuple[T, float]]) -> list[T]:
    """The candidate that predicts the greatest share of some residuals, if that is much."""
    enough = [pair for pair in gains if pair[1] >= FEATURE_OF_OUTCOME]
    return [max(enough, key=lambda pair: np.float32(pair[1]))[0]] if enough else []


def _binned(values: Column, bins: int) -> Ints:
    """Dense codes of a number's quantiles, or of the commonest levels. The rest share the last."""
    if values.dtype.kind == "f":
        present = values[~np.isnan(values)]
        cuts = np.quantile(present, np.arange(1, bins) / bins) if len(present) else np.zeros(0)
        # A value with a heap, such as either of a Boolean's, gets a bin of its own.
        ends = np.append(np.unique(cuts), np.inf)
        codes = np.searchsorted(ends, values) + np.searchsorted(ends, values, side="right")
    else:
        _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
        codes = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), bins)[level]
    return np.unique(codes, return_inverse=True)[1]
