"""Scores: standardised predictions of an outcome, and of its absence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnquery._arrays import Bools, Floats, times
from nnquery._learning.basis import Rows, curves, rounded
from nnquery._learning.effects import Effect
from nnquery._learning.fit_error import FitError
from nnquery._learning.grids import LEAST_ROWS_OF_LEVEL, Column
from nnquery._learning.learner import CrossFitted, cross_fit
from nnquery._learning.leverage import has_small_levels, leverages, own_and_unshared
from nnquery._learning.model import Model, fit_model
from nnquery._learning.ridge import Ridge
from nnquery._learning.small_levels import SmallLevels
from nnquery._learning.spread import Spread, learn_spread
from nnquery._thresholds import SCORED_LEVELS

_ROWS_FOR_IMPORTANCE = 2_000
# In log odds, from the least of any recipient.
_FAR_BELOW = 2.0


@dataclass(frozen=True)
class Score:
    """A prediction of one number. Its arrays are of the rows that it was fitted to.

    Attributes:
        level: for a text outcome, the code of the level whose chance it predicts.
        explained: the share of the outcome's variance that it explains in rows left out of the fit.
        fitted: each row's score, with the row left out of a small level.
        shifts: how far each row's score moves among its neighbours' if the row is left out.
        residuals: each outcome less its left-out prediction, in units of the score.
        leverages: the weight of each outcome in its own score, beyond that in its neighbours'.
    """

    model: Model | CrossFitted
    level: int | None
    mean: float
    deviation: float
    explained: float
    fitted: Floats
    shifts: Floats
    residuals: Floats
    leverages: Floats
    fit_error: FitError | None = None
    spread: Spread | None = None

    @property
    def is_useful(self) -> bool:
        """Whether it predicts better than the mean. If not, it would only part donors at random."""
        return self.explained > 0 and self.deviation > 0

    @property
    def effects(self) -> Sequence[Effect]:
        """Those of the covariates that have one for each of their many values."""
        return self.model.effects if isinstance(self.model, Model) else ()

    def of(self, rows: Rows) -> Floats:
        """The score of some rows."""
        return (self.model.predict(rows) - self.mean) / self.deviation

    def importances(self, fitted: Rows) -> Floats:
        """For each covariate, the variance that shuffling it brings, over twice the score's own."""
        rows = fitted.take(slice(_ROWS_FOR_IMPORTANCE))
        others = rows.take(np.roll(np.arange(rows.size), 1))
        changes = self.model.changes(rows, others)
        return np.array([np.mean((change / self.deviation) ** 2) / 2 for change in changes])


@dataclass(frozen=True)
class Absence:
    """The standardised log odds that a row is a recipient.

    Attributes:
        explained: the share of the variance of being one that it explains in left-out rows.
        strongest: the covariate that most sets apart the recipients that lie beyond the donors.
        is_overfit: whether many recipients that lie beyond the donors do so by their own pull.
        floor: the log odds below which all donors are as unlike the recipients. Where the two sides
            are far apart, chance differences there would send every recipient to the same few.
    """

    model: Model
    mean: float
    deviation: float
    explained: float
    strongest: int
    is_overfit: bool
    floor: float

    def of(self, rows: Rows) -> Floats:
        """The score of some rows."""
        return (np.maximum(self._log_odds(rows), self.floor) - self.mean) / self.deviation

    def odds(self, rows: Rows) -> Floats:
        """The odds of some rows, in the sample that it was fitted to."""
        return np.exp(self._log_odds(rows))

    def _log_odds(self, rows: Rows) -> Floats:
        return np.clip(self.model.sums(rows), self.model.least, self.model.most)


class Surroundings(NamedTuple):
    """Some `recipients`; and the further `coordinates` of the fitted rows and then of those."""

    recipients: Rows
    coordinates: Sequence[Floats] = ()


def learn_outcome(
    rows: Rows,
    outcome: Column,
    weights: Floats,
    learner: Any = None,
    around: Surroundings | None = None,
    most_levels: int = SCORED_LEVELS,
) -> list[Score]:
    """The scores of an outcome: one, or for text one for each level. None if it never varies."""
    score = partial(_score, rows, weights, around or Surroundings(rows.take(slice(0))), learner)
    if outcome.dtype.kind == "f":
        numbers = outcome.astype(np.float64, copy=False)
        return [score(numbers, None)] if np.ptp(outcome) else []
    codes, counts = np.unique(outcome, return_counts=True)
    common = np.argsort(-counts, kind="stable")[: most_levels if len(codes) > 2 else len(codes) - 1]
    return [
        score((outcome == code).astype(np.float64), int(code))
        for code in codes[common[counts[common] >= LEAST_ROWS_OF_LEVEL]]
    ]


def has_only_rare_levels(outcome: Column) -> bool:
    """Whether it is text, of which no level has enough rows for a score."""
    if outcome.dtype.kind == "f":
        return False
    return bool(np.unique(outcome, return_counts=True)[1].max() < LEAST_ROWS_OF_LEVEL)


def learn_absence(
    rows: Rows, is_recipient: Floats, weights: Floats | None = None
) -> Absence | None:
    """The score of being a recipient, unless the covariates tell nothing of it."""
    if not np.ptp(is_recipient):
        return None
    model, fit = fit_model(rows, is_recipient, times(np.ones(rows.size), weights), rounds=0)
    if small := {effect.columns[0] for effect in model.effects if has_small_levels(fit, effect)}:
        # Such an effect, as of rows that come in copies, would part each recipient from all donors.
        grids = [replace(g, repeats=False) if n in small else g for n, g in enumerate(rows.grids)]
        return learn_absence(Rows(grids, rows.columns), is_recipient, weights)
    left_out = fit.left_out(leverages(fit))
    explained = _explained(is_recipient, model.outcome(left_out), fit.weights)
    mean, deviation = _moments(log_odds := model.sums(rows), fit.weights)
    if explained <= 0 or not deviation:
        return None
    is_donor = is_recipient == 0
    fitted, fair = (sums > sums[is_donor].max() for sums in (fit.sums, left_out))
    strongest = _strongest(fit, fitted if fitted.any() else ~is_donor, is_donor)
    is_overfit = bool(fair.sum() < 0.75 * fitted.sum())
    floor = float(log_odds[~is_donor].min()) - _FAR_BELOW
    return Absence(model, mean, deviation, explained, strongest, is_overfit, floor)


def _strongest(fit: Ridge, rows: Bools, donors: Bools) -> int:
    """The covariate whose own curve sets some rows furthest above the donors."""
    read = ((c.column, fit.rows.read(c)) for c in curves(fit.terms, fit.coefficients))
    rises = {column: np.float32(v[rows].mean() - v[donors].mean()) for column, v in read}
    return max(rises, key=rises.__getitem__, default=0)


def _score(
    rows: Rows,
    weights: Floats,
    around: Surroundings,
    learner: Any,
    outcome: Floats,
    level: int | None,
) -> Score:
    if learner is None:
        return _modelled(rows, weights, around, outcome, level)
    model = cross_fit(learner, rows, outcome, weights)
    left_out, none = model.predict(rows), np.zeros(rows.size)
    mean, deviation = _moments(left_out, weights)
    scores, residuals = np.array([left_out - mean, outcome - left_out]) / (deviation or 1)
    explained = _explained(outcome, left_out, weights)
    return Score(model, level, mean, deviation, explained, scores, none, residuals, none)


def _modelled(
    rows: Rows, weights: Floats, around: Surroundings, outcome: Floats, level: int | None
) -> Score:
    """A score by the built-in model."""
    model, fit = fit_model(rows, outcome, weights, rounds=4 if level is None else 2)
    sums = model.sums(rows)
    if levels := [SmallLevels.of(fit, effect, sums) for effect in model.effects]:
        sums = model.sums(rows, [each.amounts for each in levels])
    fitted = model.outcome(sums)
    mean, deviation = _moments(fitted, weights)
    scores, errors = np.array([fitted - mean, outcome - fitted]) / (deviation or 1)
    coordinates = [np.append(scores, (model.predict(around.recipients) - mean) / (deviation or 1))]
    spread = None if model.link.is_binary else learn_spread(model, rows, levels, scores, errors)
    if spread is not None:
        coordinates.append(np.append(spread.fitted, spread.of(around.recipients)))
    points = np.column_stack([*coordinates, *around.coordinates])
    own, unshared = own_and_unshared(fit, around.recipients, points, levels)
    left_out_sums = fit.left_out(own, sums)
    left_out = model.outcome(left_out_sums)
    share = np.divide(unshared, own, out=np.zeros(rows.size), where=own > 0)
    moved = model.outcome(sums + share * (left_out_sums - sums)) - fitted
    shifts, residuals = np.array([moved, outcome - left_out]) / (deviation or 1)
    fit_error = FitError(model, fit.inverse, fit.weights, sums, levels)
    found = _explained(outcome, left_out, weights), scores, rounded(shifts), residuals, unshared
    return Score(model, level, mean, deviation, *found, fit_error, spread)


def _moments(values: Floats, weights: Floats) -> tuple[float, float]:
    """The mean and the standard deviation, with no square that could overflow."""
    shares = weights / weights.sum()
    mean, span = float((values * shares).sum()), float(np.ptp(values))
    return mean, span and span * float(np.sqrt((((values - mean) / span) ** 2 * shares).sum()))


def _explained(outcome: Floats, left_out: Floats, weights: Floats) -> float:
    """The squared correlation, with its sign. One wild prediction would sink a ratio of errors."""
    shares = weights / weights.sum()
    parts = [(values, *_moments(values, weights)) for values in (outcome, left_out)]
    first, second = ((values - mean) / (deviation or 1) for values, mean, deviation in parts)
    correlation = float((first * second * shares).sum())
    return correlation * abs(correlation)
