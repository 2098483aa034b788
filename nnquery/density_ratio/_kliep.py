"""KLIEP, and M-KLIEP for samples whose rows go missing according to their own values."""

from collections.abc import Iterator
from typing import Any, Self

import polars as pl
from scipy.special import logsumexp
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nnquery._arrays import Floats, effective_rows
from nnquery._errors import InputError
from nnquery._findings import Finding, report
from nnquery._findings.density_ratio import FewEffectiveRows, StrayValues
from nnquery._newton import NoMaximumError
from nnquery._table.extremes import Extremes
from nnquery._table.placeholders import far_values
from nnquery._thresholds import FEW_EFFECTIVE_ROWS
from nnquery.density_ratio._blocks import serial_blas
from nnquery.density_ratio._features import FeatureMap, Linear, Quadratic, Radial
from nnquery.density_ratio._input import Names, blaming, names_of
from nnquery.density_ratio._missingness import Missingness, Sample, row_weights
from nnquery.density_ratio._options import candidate_maps, candidate_ridges, check_whole
from nnquery.density_ratio._ratio import Ratio
from nnquery.density_ratio._selection import cross_validate
from nnquery.density_ratio._sketch import is_large
from nnquery.density_ratio._solver import fit_coefficients


class KLIEP(Ratio):
    """The ratio of two densities, from a sample of each, as `exp(theta @ f(z) - c)`.

    Given the probability with which each value goes missing, this is M-KLIEP: each observed row
    is weighted by 1 over its probability of being observed, and each sample's weights are
    normalised by their sum.

    Args:
        features: The map f: `"linear"`, `"quadratic"`, `"rbf"`, or a function from an array of
            rows to an array with one row of features for each.
        ridge: The penalty `ridge / 2 * |theta|^2`. A list, or `"cv"`, is searched by
            cross-validation. `"auto"` is `"cv"` for `"rbf"`, and otherwise 0.
        width: For `"rbf"`, the kernel is `exp(-distance^2 / (2 * width^2))`. A list, or `"cv"`,
            is searched by cross-validation.
        centers: For `"rbf"`, the kernels' centres, or how many to draw from the samples.
        standardize: Whether `width` and `ridge` apply to columns of standard deviation 1, so
            that the result does not depend on units.
        cv: The number of folds.
        random_state: Seeds the centres and the folds.

    Attributes:
        coef_: theta, for the features of the unscaled columns. The order for `"quadratic"` is
            the columns, then their products `z_i * z_j` for `i <= j`.
        intercept_: -c.
        ridge_: The ridge that was used.
        width_: The width that was used, or None without kernels.
        centers_: The centres that were used, or None without kernels.
        cv_results_: A Polars frame of each `width` and `ridge` tried, with its held-out
            `objective` and that objective's `se`. The highest `objective - se` is chosen. None
            if there was nothing to choose.
        effective_rows_: The effective size of the denominator sample once weighted by the ratio.

    Examples:
        >>> model = KLIEP().fit([0, 1, 1, 1], [0, 0, 1, 1])
        >>> model.predict([0, 1]).round(3)
        array([0.5, 1.5])
    """

    def fit(
        self,
        numerator: Any,
        denominator: Any,
        numerator_missing: Missingness = None,
        denominator_missing: Missingness = None,
    ) -> Self:
        """Fit the ratio, so that its weighted mean over the denominator sample is 1.

        In a pipeline or a search, call `fit(X, y)` with both samples in `X`; the greater of the
        two labels in `y` marks the numerator.

        Args:
            numerator: A Polars or pandas frame or series, or an array. A row of NaN or nulls is
                a missing draw.
            denominator: The other sample, with the same columns; or labels, as above.
            numerator_missing: A function from a 2-D array of observed rows to the probability
                that each would have gone missing; or `"complete_cases"`, to ignore missing rows.
            denominator_missing: The same for the denominator.

        Raises:
            InputError: If rows are missing and there is no function, if a probability is 1 or
                outside [0, 1], or if the samples are separable and no ridge is fixed.
        """
        self.__dict__.pop("coef_", None)
        above, below = self._read_samples(numerator, denominator, reset=True)
        return self._fit_values(above, below, numerator_missing, denominator_missing)

    def _fit_values(
        self, above: Floats, below: Floats, numerator_missing: Any, denominator_missing: Any
    ) -> Self:
        return self._fit(
            self._sample(above, numerator_missing, "the numerator"),
            self._sample(below, denominator_missing, "the denominator"),
        )

    def score(
        self,
        numerator: Any,
        denominator: Any,
        numerator_missing: Missingness = None,
        denominator_missing: Missingness = None,
    ) -> float:
        """The objective on these samples, given as for `fit`. Higher is better.

        It is the numerator's mean of log r, less the log of the denominator's mean of r. A
        constant ratio scores 0, and the true one the Kullback-Leibler divergence.
        """
        check_is_fitted(self)
        above, below = self._read_samples(numerator, denominator, reset=False)
        return self._score(
            self._sample(above, numerator_missing, "the numerator"),
            self._sample(below, denominator_missing, "the denominator"),
        )

    def _sample(self, values: Floats, missing: Missingness, what: str) -> Sample:
        return Sample.of(values, row_weights(values, missing, what, names_of(self)))

    def _fit(self, numerator: Sample, denominator: Sample, where: str = "") -> Self:
        with serial_blas():
            return self._fit_features(numerator, denominator, where)

    def _fit_features(self, numerator: Sample, denominator: Sample, where: str) -> Self:
        try:
            features, ridge = self._choose(numerator, denominator)
            large = is_large(len(denominator), features.size, ridge)
            fitted = features.quicker() if large else features
            target, matrix = fitted.mean(numerator), fitted.matrix(denominator.rows)
            found = fit_coefficients(target, matrix, denominator.weights, ridge)
        except NoMaximumError:
            raise InputError(
                f"The samples are separable{where}: the numerator's mean of the features lies at "
                "or beyond the edge of the denominator's, so the ratio grows without limit. Use "
                "fewer features or more rows; make the wider sample the denominator; or fix ridge "
                "at a positive number such as 0.1, which then sets the size of the ratio."
            ) from None
        self._map, self._theta, self._normaliser = features, found.theta, found.normaliser
        self.coef_, constant = features.in_own_units(found.theta)
        self.intercept_ = constant - self._normaliser
        self.ridge_ = ridge
        self.width_ = _width_of(features)
        self.centers_ = features.centers if isinstance(features, Radial) else None
        self.effective_rows_ = effective_rows(found.tilted)
        doubts: list[Finding] = [*_few_rows(numerator.weights, found.tilted, where)]
        if isinstance(features, Linear | Quadratic):
            doubts += _stray_values(numerator, denominator, names_of(self), where)
        report(*doubts)
        return self

    def _choose(self, numerator: Sample, denominator: Sample) -> tuple[FeatureMap, float]:
        with blaming("random_state"):
            random = check_random_state(self.random_state)
        folds = check_whole(self.cv, "cv", 2)
        maps = candidate_maps(self, numerator, denominator, random)
        ridges = candidate_ridges(self)
        self.cv_results_: pl.DataFrame | None = None
        if len(maps) == len(ridges) == 1:
            return maps[0], ridges[0]
        trials = cross_validate(maps, ridges, numerator, denominator, folds, random)
        # On few rows, the highest objective often belongs to a wild ratio that was lucky.
        best = max(trials, key=lambda trial: trial.objective - trial.standard_error, default=None)
        # When even held-out rows are separated, the smallest ridge wins whatever it is.
        if best is None or (best.separates and len(ridges) > 1):
            raise NoMaximumError
        self.cv_results_ = pl.DataFrame(
            [(_width_of(t.features), t.ridge, t.objective, t.standard_error) for t in trials],
            schema=dict.fromkeys(["width", "ridge", "objective", "se"], pl.Float64),
            orient="row",
        )
        return best.features, best.ridge

    def _score(self, numerator: Sample, denominator: Sample) -> float:
        gain = float(numerator.weights @ self._log_ratio(numerator.rows))
        return gain - float(logsumexp(self._log_ratio(denominator.rows), b=denominator.weights))

    def _log_ratio(self, values: Floats) -> Floats:
        with serial_blas():
            return self._map.scores(values, self._theta) - self._normaliser

    def _complete_row_weights(
        self, values: Floats, missing: Any, what: str, names: Names
    ) -> Floats:
        return row_weights(values, missing, what, names)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")


def _width_of(features: FeatureMap) -> float | None:
    return features.width if isinstance(features, Radial) else None


def _few_rows(numerator: Floats, denominator: Floats, where: str) -> list[FewEffectiveRows]:
    """Where weighting, not the sample's size, leaves the fit resting on a few rows."""
    samples = (
        FewEffectiveRows("numerator", effective_rows(numerator), len(numerator), where),
        FewEffectiveRows("denominator", effective_rows(denominator), len(denominator), where),
    )
    return [s for s in samples if s.effective_rows < min(FEW_EFFECTIVE_ROWS, s.rows / 10)]


def _stray_values(
    numerator: Sample, denominator: Sample, names: Names, where: str
) -> Iterator[StrayValues]:
    """Features without bound let one far row set a slope, and leave the weights looking even."""
    for position, parts in enumerate(zip(numerator.rows.T, denominator.rows.T, strict=True)):
        if far := far_values(Extremes.of(parts[0]) + Extremes.of(parts[1]), only_codes=False):
            column = where or f" in column {position if names is None else names[position]!r}"
            yield StrayValues(column, far.values, far.rows, far.least, far.most)
