"""The naive Bayes form of M-KLIEP, for rows that are partly missing."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nnquery._arrays import Floats
from nnquery.density_ratio._input import Names, names_of, read_table
from nnquery.density_ratio._kliep import KLIEP
from nnquery.density_ratio._missingness import ColumnMissingness, Sample, by_column, row_weights
from nnquery.density_ratio._ratio import Ratio


class NaiveBayesKLIEP(Ratio):
    """The product of one `KLIEP` ratio for each column, fitted wherever that column is present.

    It assumes that the columns are independent within each sample, and that each goes missing
    according to its own value alone. The options are those of `KLIEP`, and apply to each column.

    Attributes:
        estimators_: The fitted `KLIEP` of each column.

    Examples:
        >>> numerator = [[0, 1], [1, None], [1, 0], [1, None]]
        >>> denominator = [[0, 0], [1, 1]]
        >>> model = NaiveBayesKLIEP().fit(numerator, denominator, {1: lambda z: 2 / 3 * z})
        >>> model.predict([[1, 1]]).round(3)
        array([2.25])
    """

    def fit(
        self,
        numerator: Any,
        denominator: Any,
        numerator_missing: ColumnMissingness = None,
        denominator_missing: ColumnMissingness = None,
    ) -> Self:
        """Fit each column's ratio.

        Args:
            numerator: As for `KLIEP.fit`, but any single value may be NaN or null.
            denominator: The other sample, with the same columns; or labels, as for `KLIEP.fit`.
            numerator_missing: A list with a function for each column, or a dict from names or
                positions to functions. Each is given its column's observed values, as an array
                of one column. `"complete_cases"`, for one column or all, ignores missing values.
            denominator_missing: The same for the denominator.
        """
        self.__dict__.pop("estimators_", None)
        above, below = self._read_samples(numerator, denominator, reset=True)
        return self._fit_values(above, below, numerator_missing, denominator_missing)

    def _fit_values(
        self, above: Floats, below: Floats, numerator_missing: Any, denominator_missing: Any
    ) -> Self:
        options = self.get_params(deep=False)
        centers = None
        if self.features == "rbf" and not np.isscalar(self.centers):
            centers = read_table(self, self.centers, "centers", reset=False, flat=True)
        estimators = []
        pairs = self._pairs(above, below, numerator_missing, denominator_missing)
        for position, pair in enumerate(pairs):
            if centers is not None:
                options["centers"] = centers[:, [position]]
            estimator = KLIEP(**options)
            estimator.n_features_in_ = 1
            estimators.append(estimator._fit(*pair, f" in {_column(position, names_of(self))}"))
        self.estimators_ = estimators
        return self

    def score(
        self,
        numerator: Any,
        denominator: Any,
        numerator_missing: ColumnMissingness = None,
        denominator_missing: ColumnMissingness = None,
    ) -> float:
        """The sum over the columns of `KLIEP.score`, on samples given as for `fit`."""
        check_is_fitted(self)
        above, below = self._read_samples(numerator, denominator, reset=False)
        pairs = self._pairs(above, below, numerator_missing, denominator_missing)
        return sum(model._score(*pair) for model, pair in zip(self.estimators_, pairs, strict=True))

    def _pairs(
        self, above: Floats, below: Floats, above_missing: Any, below_missing: Any
    ) -> Iterator[tuple[Sample, Sample]]:
        """The two samples of each column."""
        for numerator, denominator in zip(
            _weighted_columns(above, above_missing, "the numerator", names_of(self)),
            _weighted_columns(below, below_missing, "the denominator", names_of(self)),
            strict=True,
        ):
            yield Sample.of(*numerator), Sample.of(*denominator)

    def _log_ratio(self, values: Floats) -> Floats:
        total = np.zeros(len(values))
        for position, estimator in enumerate(self.estimators_):
            total += estimator._log_ratio(values[:, [position]])
        return total

    def _complete_row_weights(
        self, values: Floats, missing: Any, what: str, names: Names
    ) -> Floats:
        product = np.ones(len(values))
        for _, weights in _weighted_columns(values, missing, what, names):
            product *= weights
        return product

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimators_")


def _weighted_columns(
    values: Floats, missing: Any, what: str, names: Names
) -> Iterator[tuple[Floats, Floats]]:
    for position, function in enumerate(by_column(missing, values.shape[1], what, names)):
        column, name = values[:, [position]], None if names is None else [names[position]]
        yield column, row_weights(column, function, f"{_column(position, names)} of {what}", name)


def _column(position: int, names: Names) -> str:
    return f"column {position if names is None else repr(names[position])}"
