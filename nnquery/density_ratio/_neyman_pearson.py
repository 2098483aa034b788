"""The classifier that bounds one class's error rate, with a stated confidence."""

import math

import numpy as np
from scipy.stats import binom
from sklearn.utils import check_random_state

from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError, counted
from nnquery._thresholds import TIED_SCORES
from nnquery.density_ratio._classifier import ClassMissingness, RatioClassifier
from nnquery.density_ratio._input import blaming, check_fraction
from nnquery.density_ratio._ratio import Ratio


class NeymanPearsonClassifier(RatioClassifier):
    """Misclassifies at most `alpha` of the null class, with probability at least `1 - delta`.

    Part of the null class is held out from the ratio's fit, and the threshold is an order
    statistic of its scores. If that class has a missingness function, the held-out rows are first
    thinned at random into an exact sample of the class. The guarantee then assumes that the
    function is right. It does not assume that the ratio is. With `"complete_cases"` for the null
    class, it holds only if that class's rows go missing completely at random.

    Args:
        ratio: An unfitted `KLIEP` or `NaiveBayesKLIEP`; by default `KLIEP()`.
        alpha: The largest acceptable type I error.
        delta: The largest acceptable probability, over training sets, of exceeding `alpha`.
        missing: A dict from a class's label to its missingness, in the form that the ratio's
            `fit` takes; or `"complete_cases"` for both classes.
        max_missing: A bound, over all values, on the probability that a row of the null class
            is incomplete. Needed when that class has a missingness function.
        null_class: The label whose errors are bounded; by default the smaller one.
        calibration: The share of the null class to hold out.
        random_state: Seeds the split and the thinning.

    Attributes:
        classes_: The two labels, sorted.
        ratio_: The fitted ratio of the second class's density to the first's.
        threshold_: The cut on the log ratio.
        calibration_rows_: How many rows set the threshold, after thinning.
    """

    def __init__(
        self,
        ratio: Ratio | None = None,
        *,
        alpha: float = 0.05,
        delta: float = 0.05,
        missing: ClassMissingness = None,
        max_missing: float | None = None,
        null_class: object = None,
        calibration: float = 0.5,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.ratio = ratio
        self.alpha = alpha
        self.delta = delta
        self.missing = missing
        self.max_missing = max_missing
        self.null_class = null_class
        self.calibration = calibration
        self.random_state = random_state

    def _fit_threshold(self, values: Floats, codes: Ints) -> float:
        for name in ("alpha", "delta", "calibration"):
            check_fraction(getattr(self, name), name)
        with blaming("random_state"):
            random = check_random_state(self.random_state)
        null = self._null_code()
        members = np.flatnonzero(codes == null)
        weights = self._complete_row_weights(values[members], null)
        survival = self._survival(weights, null)
        size = min(int(self.calibration * len(members) + 1e-9), len(members) - 1)
        held = random.permutation(len(members))[:size]
        # A row is complete with probability 1 / weight, so all get this far with one probability.
        kept = members[held[random.uniform(size=size) < survival * weights[held]]]
        rank = threshold_rank(len(kept), self.alpha, self.delta)
        if rank > len(kept):
            share = survival if survival < 1 else max(float(np.mean(weights > 0)), 1e-9)
            raise InputError(self._too_few_rows(len(kept), null, share))
        training = np.ones(len(values), dtype=np.bool_)
        training[members[held]] = False
        self._fit_ratio(values[training], codes[training])
        self.calibration_rows_ = len(kept)
        away_from_null = -1 if null else 1
        cut = np.sort(away_from_null * self.ratio_._log_ratio(values[kept]))[rank - 1]
        return float(away_from_null * (cut + TIED_SCORES * (1 + abs(cut))))

    def _null_code(self) -> int:
        labels: list[object] = self.classes_.tolist()
        if self.null_class is None:
            return 0
        if self.null_class not in labels:
            raise InputError(f"null_class must be one of {labels}, not {self.null_class!r}.")
        return labels.index(self.null_class)

    def _survival(self, weights: Floats, null: int) -> float:
        """The probability that a held-out row is complete and is kept by thinning."""
        largest_seen = 1 - 1 / max(weights.max(), 1)
        if self.max_missing is None:
            if largest_seen == 0:
                return 1.0
            raise InputError(
                f"Class {self.classes_[null]} has a missingness function, so give max_missing: a "
                "bound below 1, over all values, on the probability that one of its rows is "
                f"incomplete. The largest among its observed rows is {largest_seen:.6g}."
            )
        if self.max_missing != 0:
            check_fraction(self.max_missing, "max_missing")
        if largest_seen > self.max_missing + 1e-12:
            raise InputError(
                f"max_missing={self.max_missing} is not a bound: a row of class "
                f"{self.classes_[null]} has probability {largest_seen:.6g} of being incomplete. "
                "Raise max_missing."
            )
        return 1 - self.max_missing

    def _too_few_rows(self, rows: int, null: int, share: float) -> str:
        needed = rows_needed(self.alpha, self.delta)
        in_all = math.ceil(needed / (self.calibration * share) - 1e-9)
        return (
            f"alpha={self.alpha} and delta={self.delta} need at least "
            f"{counted(needed, 'calibration row')}, and class {self.classes_[null]} gives {rows:,}"
            f"{' after missing rows and thinning' if share < 1 else ''}. At calibration="
            f"{self.calibration}, that takes {'on average ' if share < 1 else ''}{in_all:,} rows "
            "of the class. Add rows, or raise alpha, delta or calibration."
        )


def threshold_rank(rows: int, alpha: float, delta: float) -> int:
    """The least k for which the k-th smallest score is a valid threshold; `rows + 1` if none."""
    # The k-th is too low when k or more scores fall below the class's 1 - alpha quantile.
    chance_too_low = binom.sf(np.arange(rows), rows, 1 - alpha)
    return 1 + int(np.sum(chance_too_low > delta * (1 + 1e-12)))


def rows_needed(alpha: float, delta: float) -> int:
    """The fewest rows whose largest score is a valid threshold: (1 - alpha)^rows <= delta."""
    return max(math.ceil(math.log(delta * (1 + 1e-12)) / math.log1p(-alpha)), 1)
