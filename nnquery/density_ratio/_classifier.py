"""What the two classifiers share: reading labelled rows, and cutting the log ratio."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError, listing
from nnquery._findings import report
from nnquery._findings.density_ratio import NoMissingRows
from nnquery._thresholds import DROPPED_ROWS
from nnquery.density_ratio._input import blaming, names_of, read_table, require_complete, with_names
from nnquery.density_ratio._kliep import KLIEP
from nnquery.density_ratio._missingness import ColumnMissingness
from nnquery.density_ratio._ratio import Ratio

ClassMissingness = Mapping[Any, ColumnMissingness] | str | None


class RatioClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """Predicts the second class where the log of its density over the first's passes a cut."""

    ratio: Ratio | None
    missing: ClassMissingness
    ratio_: Ratio
    threshold_: float
    # Of the fitted classes. A model that an earlier release pickled has neither.
    _fitted_sizes, _had_gaps = np.ones(2), False

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the ratio and its threshold. A missing draw is a row of NaN, with its label."""
        self.__dict__.pop("threshold_", None)
        values = read_table(self, X, "X", reset=True)
        self.classes_, codes = np.unique(_read_labels(y, values), return_inverse=True)
        if len(self.classes_) != 2:
            raise InputError(
                f"Only binary classification is supported. y has {len(self.classes_):,} class(es); "
                "recode it as two."
            )
        if not (self.ratio is None or isinstance(self.ratio, Ratio)):
            raise InputError(f"ratio must be a KLIEP or a NaiveBayesKLIEP, not {self.ratio!r}.")
        self.ratio_ = KLIEP() if self.ratio is None else clone(self.ratio)
        read_table(self.ratio_, with_names(values[:1], names_of(self)), "X", reset=True)
        self.threshold_ = self._fit_threshold(values, codes)
        self._fitted_sizes, self._had_gaps = (
            self._sizes(values, codes),
            bool(np.isnan(values).any()),
        )
        return self

    def decision_function(self, X: Any) -> Floats:
        """The log ratio less `threshold_`: positive where the second class is predicted."""
        check_is_fitted(self)
        values = read_table(self, X, "X", reset=False)
        require_complete(values, "X", "Only complete rows can be classified: drop the others.")
        return self.ratio_._log_ratio(values) - self.threshold_

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each row. Rows must be complete."""
        second = self.decision_function(X) > 0
        labels: NDArray[Any] = self.classes_[second.astype(np.int64)]
        return labels

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy that there would be with nothing missing.

        Within each class, the complete rows are weighted to represent all of its rows.
        """
        check_is_fitted(self)
        values = read_table(self, X, "X", reset=False)
        labels = _read_labels(y, values)
        if not np.isin(labels, self.classes_).all():
            raise InputError(f"y has labels other than the fitted {self.classes_.tolist()}.")
        given = np.ones(len(values)) if sample_weight is None else np.asarray(sample_weight, float)
        with blaming("sample_weight"):
            check_consistent_length(values, given)
        codes = np.searchsorted(self.classes_, labels)
        draws = [self._draws(values[codes == code], code) for code in (0, 1)]
        right = total = 0.0
        for code, label in enumerate(self.classes_):
            members = codes == code
            if not given[members].any():
                continue
            rows = values[members]
            weights = given[members] * self._complete_row_weights(rows, code)
            if not weights.any():
                raise InputError(f"Class {label} has no complete row to score. Use more rows.")
            second = self.ratio_._log_ratio(rows[weights != 0]) > self.threshold_
            accuracy = np.average(second == code, weights=weights[weights != 0])
            size = given[members] @ draws[code]
            right, total = right + accuracy * size, total + size
        self._check_dropped(draws)
        return float(right / total)

    def _check_dropped(self, draws: list[Floats]) -> None:
        """Warn if rows seem dropped, unless so were the fitted ones, and the shares agree."""
        counts, sizes = np.array([(len(each), each.sum()) for each in draws]).T
        fitted, counted, implied = (
            each[1] / each.sum() for each in (self._fitted_sizes, counts, sizes)
        )
        is_unlike_fit = self._had_gaps or abs(counted - fitted) <= abs(implied - fitted)
        if (sizes > counts).any() and is_unlike_fit:
            code = int(np.argmax(sizes - counts))
            report(NoMissingRows(f"class {self.classes_[code]}", sizes[code] - counts[code]))

    def _sizes(self, values: Floats, codes: Ints) -> Floats:
        """Each class's number of draws."""
        return np.array([self._draws(values[codes == code], code).sum() for code in (0, 1)])

    @abstractmethod
    def _fit_threshold(self, values: Floats, codes: Ints) -> float:
        """Fit `ratio_`, and return the cut on its log."""

    def _fit_ratio(self, values: Floats, codes: Ints) -> None:
        first, second = values[codes == 0], values[codes == 1]
        try:
            self.ratio_._fit_values(second, first, self._missingness(1), self._missingness(0))
        except InputError as error:
            raise InputError(
                f"{error} (The numerator is class {self.classes_[1]} and the denominator is class "
                f"{self.classes_[0]}. Missingness goes in missing={{label: ...}}, and the ratio's "
                "options in ratio=KLIEP(...).)"
            ) from error

    def _complete_row_weights(self, rows: Floats, code: int) -> Floats:
        what = f"class {self.classes_[code]}"
        return self.ratio_._complete_row_weights(
            rows, self._missingness(code), what, names_of(self)
        )

    def _draws(self, rows: Floats, code: int) -> Floats:
        """The draws that each row of a class counts for: one, unless missing ones were dropped."""
        ones = np.ones(len(rows))
        weights = (
            ones
            if np.isnan(rows).any() or not len(rows)
            else self._complete_row_weights(rows, code)
        )
        return weights if weights.sum() - len(rows) > DROPPED_ROWS else ones

    def _missingness(self, code: int) -> Any:
        if self.missing is None or isinstance(self.missing, str):
            return self.missing
        labels = self.classes_.tolist()
        if not isinstance(self.missing, Mapping) or any(key not in labels for key in self.missing):
            raise InputError(
                "missing must be 'complete_cases', or a dict from a class's label to its "
                f"missingness. The labels are {listing(map(repr, labels))}."
            )
        return self.missing.get(labels[code])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "threshold_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _read_labels(y: Any, values: Floats) -> NDArray[Any]:
    with blaming("y"):
        labels: NDArray[Any] = column_or_1d(y, warn=True)
        check_array(labels, ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(values, labels)
        check_classification_targets(labels)
    return labels
