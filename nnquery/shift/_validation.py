"""A model's scores on labelled rows, under the weights that make those resemble the target."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import get_scorer
from sklearn.utils import indexable
from sklearn.utils.validation import _num_samples

from nnquery._arrays import Floats, effective_rows
from nnquery._errors import InputError
from nnquery._findings import Finding
from nnquery._findings.groups import Keys
from nnquery._findings.reliability import FewRows
from nnquery._findings.shift import RareClass, UndefinedScore, not_yet_said
from nnquery._matching.fitted import FittedMatch
from nnquery._planning.options import Intervals
from nnquery._thresholds import ROWS_FOR_SPREAD
from nnquery.shift._classes import rare_class, unseen_moves
from nnquery.shift._linearising import RowValues, linearised
from nnquery.shift._losses import is_mean_of, range_of, row_scores
from nnquery.shift._matched import Matched, fit_source
from nnquery.shift._pairing import MatchOptions, Pairing
from nnquery.shift._scoring import Metric, Scorer, bind, is_opaque, metric_of
from nnquery.shift._tables import Features

# A learned match is fitted again if its tangent is this many standard errors from the score.
_STRAY, _MOST_TANGENTS = 0.25, 3


@dataclass(frozen=True)
class ScoreEstimate:
    """A score on the target rows. As in scikit-learn, higher is better, so a loss is negated.

    Scores are floats, or arrays if the scorer gives one for each output or class.

    Attributes:
        value: the estimate.
        unweighted: the plain score on the labelled rows.
        effective_sample_size: the number of equally weighted rows that would be as precise.
        se: the standard error. It and the bounds are None for a score that has no interval.
        low: the interval's lower bound.
        high: its upper bound.
    """

    value: Any
    unweighted: Any
    effective_sample_size: float
    se: Any = None
    low: Any = None
    high: Any = None


class Score:
    """One score of one model, as a function of the labelled rows' weights."""

    def __init__(self, name: str, scorer: Scorer | None, model: Any, X: Any, y: Any) -> None:
        self.name, self._is_own, self._bound = name, scorer is None, (model, X, y)
        self._score, self.rows = bind(scorer, model, X, y), _num_samples(X)

    def under(self, counts: Floats) -> Any:
        """The score. One that is a total is the target's total."""
        # Rows of weight 0 go, or a macro average would count classes that the target lacks.
        rows = np.flatnonzero(counts)
        weights = counts[rows] / (counts[rows].mean() if self._divides_by_rows else 1)
        return _number(self._score(rows, weights))

    @cached_property
    def _divides_by_rows(self) -> bool:
        """Whether it is a user's average, like `mean(w * loss)`, whose weights must average 1."""
        function = self._score.function if isinstance(self._score, Metric) else self._score.scorer
        if self._is_own or getattr(function, "__module__", "").startswith("sklearn."):
            return False
        rows, is_same = np.arange(self.rows), partial(np.allclose, self.unweighted, atol=0)
        is_scaled = not is_same(self._score(rows, np.full(self.rows, 2.0)))
        return is_scaled and is_same(self._score(np.tile(rows, 2), None))

    @cached_property
    def unweighted(self) -> Any:
        """The score with every row alike."""
        return _number(self._score(np.arange(self.rows), None))

    def row_values(self, counts: Floats) -> RowValues | None:
        """Values whose mean under some weights is the score, if any are known."""
        if self._metric is None:
            return None
        found = linearised(self._metric, counts) if self._means is None else self._means
        is_right = found is not None and is_mean_of(found.values, self._score, counts)
        return found if is_right else None

    def unseen_moves(self, counts: Floats, level: float) -> Any:
        """How far down and up the score could move by a sort of hit or miss that few rows show."""
        return (0.0, 0.0) if self._metric is None else unseen_moves(self._metric, counts, level)

    def class_findings(self, counts: Floats, has_interval: bool) -> list[Finding]:
        """A finding, if the score counts each class alike, and one has too few rows."""
        classes = getattr(self._bound[0], "classes_", None)
        if not isinstance(self._score, Metric) or not isinstance(classes, np.ndarray):
            return []
        rarest = rare_class(self._score, classes, counts)
        return [RareClass(self.name, *rarest)] if rarest and (has_interval or not rarest[1]) else []

    @cached_property
    def _metric(self) -> Metric | None:
        model = self._bound[0]
        if self._is_own and (is_classifier(model) or is_regressor(model)):
            # A model's own score is nearly always one of these, and `row_values` checks.
            return metric_of(get_scorer("accuracy" if is_classifier(model) else "r2"), *self._bound)
        return self._score if isinstance(self._score, Metric) else None

    @cached_property
    def _means(self) -> RowValues | None:
        assert self._metric is not None
        values = row_scores(self._metric)
        if values is None or not is_mean_of(values, self._score, None):
            return None
        return RowValues(values, *range_of(self._metric), is_mean=True)


class Validation:
    """A model and its labelled rows, paired with the target."""

    def __init__(
        self,
        model: Any,
        labelled: tuple[Any, Any],
        target: Features,
        scorers: Mapping[str, Scorer | None],
        options: MatchOptions,
        by: object = None,
    ) -> None:
        source = Features(labelled[0], "X_valid")
        try:
            X, y = indexable(*labelled)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"X_valid and y_valid must be in memory, and equally long. {error}"
            ) from error
        self.pairing = Pairing(source, target, options, model=model, by=by)
        has_others = len(source.taken_by(model)) < len(source.names)
        taken = source.in_form_of(source, model) if X is source.table or has_others else X
        self._fits: dict[Score | None, FittedMatch] = {}
        self._scores = [
            Score(name, scorer, model, X if is_opaque(scorer) else taken, y)
            for name, scorer in scorers.items()
        ]

    def within(self, segments: Sequence[str], later: Sequence[str]) -> "Validation":
        """The same scores, under `Pairing.within`."""
        other = copy(self)
        other.pairing, other._fits = self.pairing.within(segments, later), {}
        return other

    def estimates(
        self, recipients: pl.DataFrame, intervals: Intervals | None
    ) -> tuple[dict[str, ScoreEstimate], list[Finding]]:
        """Each score on some of the target's rows, and what the user must be told of them."""
        estimates, matches = {}, []
        if self.pairing.options.scale != "learned":
            matches.append(Matched(self.pairing, recipients, None, self._kept(None, None)))
        for score in self._scores:
            if self.pairing.options.scale == "learned":
                matched, value, rows = self._learned(score, recipients)
                matches.append(matched)
            else:
                (matched,), value = matches, score.under(matches[0].counts)
                rows = None if intervals is None else score.row_values(matched.counts)
            if np.isnan(value).any():
                matched.findings.append(UndefinedScore(score.name))
            else:
                matched.findings += score.class_findings(matched.counts, intervals is not None)
            has_interval, interval = rows is not None and intervals is not None, []
            matched.judge_overlap(has_interval=has_interval)
            if rows is not None and intervals is not None:
                interval = _interval(score, value, rows, matched, intervals)
                if interval and not rows.is_mean and recipients.height < ROWS_FOR_SPREAD:
                    doubt = FewRows(((score.name, Keys()),), recipients.height)
                    matched.findings += not_yet_said([doubt], matched.findings)
            size = effective_rows(matched.counts)
            estimates[score.name] = ScoreEstimate(value, score.unweighted, size, *interval)
        return estimates, [finding for matched in matches for finding in matched.findings]

    def _learned(
        self, score: Score, recipients: pl.DataFrame
    ) -> tuple[Matched, Any, RowValues | None]:
        """A match on what predicts each row's part in a score, the score, and those parts."""
        rows = score.row_values(np.ones(score.rows))
        if rows is None or rows.values.ndim > 1:
            raise InputError(
                'scale="learned" learns from each row\'s part in a single score, which is not '
                f'known for `{score.name}` on these rows. Use another score, or on="prediction".'
            )
        if rows.is_mean:
            matched = Matched(self.pairing, recipients, rows.values, self._kept(score, rows.values))
            return matched, score.under(matched.counts), rows
        # The parts depend on the weights, so they are taken under weights that are nearly right.
        # Their mean follows a tangent to the score. If it strays, they are taken again from there.
        pilot = self.pairing.pilot_counts(recipients)
        if (near := score.row_values(pilot)) is None:
            return Matched(self.pairing, recipients, rows.values), score.under(pilot), None
        for left in reversed(range(_MOST_TANGENTS)):
            matched = Matched(self.pairing, recipients, near.values)
            value = float(np.average(near.values, weights=matched.counts))
            variance = np.average((near.values - value) ** 2, weights=matched.counts)
            allowed = _STRAY * np.sqrt(variance / effective_rows(matched.counts))
            if not left or abs(value - score.under(matched.counts)) <= allowed:
                break
            if (nearer := score.row_values(matched.counts)) is None:
                break
            near = nearer
        return matched, float(np.clip(value, near.least, near.most)), near

    def _kept(self, score: Score | None, outcome: Floats | None) -> FittedMatch | None:
        """The fit that all the groups share, if there are any. A learned one serves one score."""
        if self.pairing.keys is not None and score not in self._fits:
            self._fits[score] = fit_source(self.pairing, outcome)
        return self._fits.get(score)


def _interval(
    score: Score, value: Any, rows: RowValues, matched: Matched, intervals: Intervals
) -> list[Any]:
    """The standard error and the limits, or nothing."""
    down, up = (0.0, 0.0) if rows.is_mean else score.unseen_moves(matched.counts, intervals.level)
    outputs = rows.values.reshape(len(rows.values), -1).T
    if not rows.is_mean and np.ptp(rows.values[matched.counts > 0], axis=0).max() == 0:
        if not np.any(up - down):
            return []  # A perfect score has no slope, from which to tell its error.
        found = np.zeros((len(outputs), 3))
    else:
        pairs = zip(outputs, np.broadcast_to(np.maximum(up, -down), len(outputs)), strict=True)
        found = np.array([matched.interval(score.name, v, intervals, w) for v, w in pairs], float)
    if np.isnan(found).all():
        return []
    se, low, high = (part.reshape(np.shape(value)) for part in found.T)
    if not rows.is_mean:
        low, high = rows.limits(np.asarray(value), (high - low) / 2, intervals.target)
        low, high = value - np.hypot(value - low, down), value + np.hypot(high - value, up)
    return [_number(part) for part in (se, *np.clip([low, high], rows.least, rows.most))]


def _number(score: Any) -> Any:
    return float(score) if np.ndim(score) == 0 else np.asarray(score, dtype=np.float64)
