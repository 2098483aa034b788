"""Linear, logistic and Poisson regression on weighted rows.

The coefficients solve the score equations, `sum of w x (y - mu) = 0`. A row's influence on them is
`B⁻¹ x (y - mu)`, where `B` is the weighted information.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.special import expit

from nnquery import _limits
from nnquery._aggregates.weighted_rows import check_values
from nnquery._arrays import Bools, Floats, Ints
from nnquery._distinct import look_up
from nnquery._errors import InputError
from nnquery._frames import is_text
from nnquery._newton import NoMaximumError, maximise
from nnquery._thresholds import COLLINEAR, ESCAPING_STEP, RANK_CUTOFF

INTERCEPT = "intercept"
Where = Callable[[], str]


@dataclass(frozen=True)
class Predictor:
    """A number, less its `centre` and over its `scale`; or text, against its first level."""

    name: str
    levels: pl.Series | None = None
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, name: str, values: pl.Series) -> Self:
        """Describe a predictor by its values in the weighted rows."""
        if is_text(values.dtype):
            return cls(name, values.unique().sort())
        if not len(numbers := _numbers(name, values)):
            return cls(name)
        return cls(name, None, float(numbers.mean()), float(numbers.std()) or 1.0)

    @property
    def terms(self) -> list[str]:
        """The names of its columns."""
        return (
            [self.name] if self.levels is None else [f"{self.name} = {v}" for v in self.levels[1:]]
        )

    def read(self, values: pl.Series) -> Floats:
        """Some rows' standardised numbers, or the positions of their levels."""
        if self.levels is None:
            return np.asarray((values.cast(pl.Float64).to_numpy() - self.centre) / self.scale)
        return np.maximum(look_up(values, self.levels), 0).astype(np.float64)

    def expanded(self, read: Floats) -> Floats:
        """A column for each of its terms."""
        if self.levels is None:
            return read[:, None]
        return np.asarray(read[:, None] == np.arange(1, len(self.levels)), np.float64)


@dataclass(frozen=True)
class Model:
    """A family and its predictors. Coefficients are of the standardised columns unless said."""

    family: str
    outcome: str
    predictors: Sequence[Predictor]

    @classmethod
    def of(cls, family: str, names: Sequence[str], values: Sequence[pl.Series]) -> Self:
        """The model of some rows' values, the outcome first, or an error if they do not suit it."""
        if INTERCEPT in names[1:]:
            raise InputError(
                f"A regression adds its own `{INTERCEPT}`. Leave out the predictor of that name, "
                "or rename it."
            )
        outcome, (low, high) = _numbers(names[0], values[0]), _RANGES[family]
        if len(odd := outcome[(outcome < low) | (outcome > high)]):
            needs = "be true or false, or from 0 to 1" if high == 1 else "not be negative"
            raise InputError(
                f"The outcome of a {family} regression must {needs}, and `{names[0]}` has the "
                f'value {odd[0]:g}. Recode it, or use family="linear".'
            )
        model = cls(family, names[0], list(map(Predictor.of, names[1:], values[1:])))
        terms = 1 + sum(1 if p.levels is None else len(p.levels[1:]) for p in model.predictors)
        _limits.check_limit(
            terms, _limits.MODEL_TERMS, "terms in a regression", "Merge rare levels of text."
        )
        check_values(terms * len(outcome))
        return model

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients."""
        return [INTERCEPT, *(term for predictor in self.predictors for term in predictor.terms)]

    @property
    def to_own_units(self) -> Floats:
        """The matrix that turns coefficients into those of the predictors as they were given."""
        pairs = [(p.centre, p.scale) for p in self.predictors for _ in p.terms]
        centres, scales = np.array([(0.0, 1.0), *pairs]).T
        matrix = np.diag(1 / scales)
        matrix[0] -= centres / scales
        return matrix

    def read(self, values: Sequence[pl.Series]) -> list[Floats]:
        """The outcome, and then one column for each predictor, however many its levels."""
        pairs = zip(self.predictors, values[1:], strict=True)
        return [values[0].cast(pl.Float64).to_numpy(), *(p.read(each) for p, each in pairs)]

    def matrix(self, columns: Sequence[Floats]) -> Floats:
        """A column for each term, from rows as `read` gives them."""
        pairs = zip(self.predictors, columns[1:], strict=True)
        return np.hstack([np.ones((len(columns[0]), 1)), *(p.expanded(each) for p, each in pairs)])

    def combined(self, coefficients: Floats, chosen: Ints, columns: Sequence[Floats]) -> Floats:
        """Each row of the `matrix`, which is not made, times its `chosen` row of coefficients."""
        total, end = np.asarray(coefficients[chosen, 0]), 1
        for predictor, column in zip(self.predictors, columns[1:], strict=True):
            if predictor.levels is None:
                total += coefficients[chosen, end] * column
                end += 1
            elif len(predictor.levels) > 1:
                levels = column.astype(np.int64)
                total += coefficients[chosen, end - 1 + levels] * (levels > 0)
                end += len(predictor.levels) - 1
        return total

    def mean(self, linear: Floats) -> Floats:
        """`mu`, from the linear predictor."""
        if self.family == "linear":
            return linear
        return np.asarray(expit(linear) if self.family == "logistic" else np.exp(linear))

    def variance(self, mean: Floats) -> Floats:
        """That of an outcome with this mean, but for a constant factor."""
        if self.family == "linear":
            return np.ones(1)
        return mean * (1 - mean) if self.family == "logistic" else mean

    def fit(self, columns: Sequence[Floats], weights: Floats, where: Where = str) -> "Fit":
        """Solve the score equations on rows as `read` gives them.

        A level that no row has gets the coefficient NaN. If that is a predictor's first level, the
        next takes its place. `where` names the rows in an error.
        """
        outcome, x = columns[0], self.matrix(columns)
        is_kept, is_rebased = self._usable_terms(x[weights != 0])
        kept = np.flatnonzero(is_kept)
        x, total = x[:, kept], weights.sum()
        self._require_independent(x, np.abs(weights), [self.terms[term] for term in kept], where)
        if (has_negative_weights := bool((weights < 0).any())) and _cancels(x, weights):
            raise InputError(self._no_solution(where(), has_negative_weights))
        likelihood = _Likelihood(self, x, outcome, weights / total)
        try:
            solution = likelihood.solution()
        except NoMaximumError:
            if has_negative_weights:
                self.fit(columns, np.abs(weights), where)  # It raises if the cause is separation.
            raise InputError(self._no_solution(where(), has_negative_weights)) from None
        coefficients, inverse = np.full(len(is_kept), np.nan), np.zeros((len(is_kept),) * 2)
        coefficients[kept] = solution
        inverse[np.ix_(kept, kept)] = np.linalg.inv(likelihood.derivatives(solution)[1]) / total
        return Fit(coefficients, inverse, is_rebased)

    def refit(
        self, x: Floats, outcome: Floats, weights: Floats, start: Floats, score: Floats
    ) -> Floats | None:
        """Solve again under other weights, whose `score` at `start` is given. None if it fails."""
        # In these units, the tolerance means the same for any outcome.
        total = np.abs(weights) @ (outcome if self.family == "poisson" else np.ones(len(outcome)))
        plain = _Likelihood(self, x, outcome, weights / total)
        gradient, curvature = plain.derivatives(start)
        roots = np.linalg.eigvalsh(curvature)
        if not roots[0] > RANK_CUTOFF * roots[-1]:
            return None
        if self.family == "linear":
            return start + np.linalg.solve(curvature, score / total)
        try:
            return maximise(replace(plain, tilt=score / total - gradient), start)
        except NoMaximumError:
            return None

    def _usable_terms(self, x: Floats) -> tuple[Bools, Bools]:
        """The terms that some rows can fit, and those that would need a first level they lack."""
        is_kept, is_rebased = np.ones(x.shape[1], np.bool_), np.zeros(x.shape[1], np.bool_)
        end = 1
        for predictor in self.predictors:
            own = slice(end, end := end + len(predictor.terms))
            if predictor.levels is not None and predictor.terms:
                is_kept[own] = x[:, own].any(axis=0)
                if x[:, own].any(axis=1).all():
                    is_kept[own.start + is_kept[own].argmax()] = False
                    is_rebased[0] = is_rebased[own] = True
        return is_kept, is_rebased

    def _require_independent(
        self, x: Floats, weights: Floats, terms: Sequence[str], where: Where
    ) -> None:
        rooted = x * np.sqrt(weights)[:, None]
        left = np.zeros(x.shape[1])
        diagonal = np.diag(np.linalg.qr(rooted, mode="r"))
        left[: len(diagonal)] = diagonal**2
        if len(collinear := np.flatnonzero(left <= COLLINEAR * (rooted**2).sum(axis=0))):
            raise InputError(
                f"The predictors are collinear{where()}: `{terms[collinear[0]]}` is constant, or "
                "is a combination of the terms before it, so its coefficient has no value. Leave "
                "it out, merge levels, or use larger groups."
            )

    def _no_solution(self, where: str, has_negative_weights: bool) -> str:
        if has_negative_weights:
            return (
                f"The regression has no solution{where}, where `debias` gives some rows negative "
                "weights. Fit such a group under a filter, which gives it a correction of its own."
            )
        extreme = "never, or always, true" if self.family == "logistic" else "always 0"
        return (
            f"The regression has no finite solution{where}, because of separation: for some values "
            f"of the predictors, `{self.outcome}` is {extreme}. Merge rare levels, leave out the "
            "predictor that decides it, or use larger groups."
        )


@dataclass(frozen=True)
class Fit:
    """Coefficients, and the inverse of the weighted information.

    Attributes:
        is_rebased: the terms that are set against another level than their names say. They serve
            to find the rest, and are not shown.
    """

    coefficients: Floats
    inverse: Floats
    is_rebased: Bools


_RANGES = {"linear": (-np.inf, np.inf), "logistic": (0, 1), "poisson": (0, np.inf)}


@dataclass(frozen=True)
class _Likelihood:
    """The mean quasi-likelihood, whose gradient is the score, plus any constant `tilt`."""

    model: Model
    x: Floats
    y: Floats
    shares: Floats
    tilt: Floats | float = 0.0

    def solution(self) -> Floats:
        start, size = np.zeros(self.x.shape[1]), self.shares @ self.y
        if self.model.family == "linear":
            gradient, curvature = self.derivatives(start)
            if np.linalg.eigvalsh(curvature)[0] <= 0:
                raise NoMaximumError
            return np.asarray(np.linalg.solve(curvature, gradient), np.float64)
        if self.model.family == "logistic":
            return maximise(self, start)
        if size <= 0:
            raise NoMaximumError
        # In units of the mean count, the tolerance means the same for any outcome.
        solution = maximise(_Likelihood(self.model, self.x, self.y / size, self.shares), start)
        solution[0] += np.log(size)
        return solution

    def value(self, point: Floats) -> float:
        linear = self.x @ point
        cumulant = np.logaddexp(0, linear) if self.model.family == "logistic" else np.exp(linear)
        return float(self.shares @ (self.y * linear - cumulant) + (self.tilt * point).sum())

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        mean = self.model.mean(self.x @ point)
        weighted = self.x.T * (self.shares * self.model.variance(mean))
        return (self.shares * (self.y - mean)) @ self.x + self.tilt, weighted @ self.x

    def is_escaping(self, point: Floats, step: Floats) -> bool:
        return bool(np.abs(self.x @ step).max() > ESCAPING_STEP)


def _cancels(x: Floats, weights: Floats) -> bool:
    """Whether weights of both signs sum to nothing along some term, as on a level a group lacks."""
    basis = np.linalg.qr(x * np.sqrt(np.abs(weights))[:, None])[0]
    roots = np.linalg.eigvalsh((basis.T * np.sign(weights)) @ basis)
    return bool(np.abs(roots).min() <= RANK_CUTOFF)


def _numbers(name: str, values: pl.Series) -> Floats:
    if not values.dtype.is_numeric() and values.dtype not in (pl.Boolean, pl.Null):
        raise InputError(
            f"`{name}` has type {values.dtype}, and a regression needs a number here. Turn it into "
            "one; for an outcome that is text, compare it with the level of interest."
        )
    numbers: Floats = values.cast(pl.Float64).to_numpy()
    if not np.isfinite(numbers).all():
        raise InputError(
            f"`{name}` is infinite or NaN in some rows of the regression. Set those values to "
            "null, which leaves the rows out, or filter them out."
        )
    return numbers
