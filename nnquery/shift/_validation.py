"""A model's scores on labelled rows, under the weights that make those resemble the target."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import get_scorer
from sklearn.utils import indexable

from nnquery._arrays import Floats
from nnquery._errors import InputError
from nnquery._findings import Finding
from nnquery._findings.shift import UndefinedScore
from nnquery._matching.fitted import FittedMatch
from nnquery._planning.options import Intervals
from nnquery.shift._linearising import RowValues, linearised
from nnquery.shift._losses import is_mean_of, range_of, row_scores
from nnquery.shift._matched import Matched, fit_source
from nnquery.shift._pairing import MatchOptions, Pairing, effective_rows
from nnquery.shift._scoring import Metric, Scorer, bind, metric_of
from nnquery.shift._tables import Features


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
        self._score = bind(scorer, model, X, y)

    def under(self, counts: Floats) -> Any:
        """The score. Counts are not rescaled, so a score that is a total is the target's total."""
        # Rows of weight 0 go, or a macro average would count classes that the target lacks.
        rows = np.flatnonzero(counts)
        return _number(self._score(rows, counts[rows]))

    def unweighted(self, rows: int) -> Any:
        """The score with every row alike."""
        return _number(self._score(np.arange(rows), None))

    def row_values(self, counts: Floats) -> RowValues | None:
        """Values whose mean under some weights is the score, if any are known."""
        if self._metric is None:
            return None
        found = linearised(self._metric, counts) if self._means is None else self._means
        is_right = found is not None and is_mean_of(found.values, self._score, counts)
        return found if is_right else None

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
        self._rows = source.rows
        self._scores = [Score(name, scorer, model, X, y) for name, scorer in scorers.items()]

    def estimates(
        self, recipients: pl.DataFrame, intervals: Intervals | None
    ) -> tuple[dict[str, ScoreEstimate], list[Finding]]:
        """Each score on some of the target's rows, and what the user must be told of them."""
        estimates, findings = {}, []
        for scores, outcome, kept in self._matches:
            matched = Matched(self.pairing, recipients, outcome, kept)
            for score in scores:
                value = score.under(matched.counts)
                if np.isnan(value).any():
                    matched.findings.append(UndefinedScore(score.name))
                interval = [] if intervals is None else _interval(score, value, matched, intervals)
                estimates[score.name] = ScoreEstimate(
                    value, self._unweighted[score], effective_rows(matched.counts), *interval
                )
            findings += matched.findings
        return estimates, findings

    @cached_property
    def _unweighted(self) -> dict[Score, Any]:
        return {score: score.unweighted(self._rows) for score in self._scores}

    @cached_property
    def _matches(self) -> list[tuple[list[Score], Floats | None, FittedMatch | None]]:
        """The scores that share each match, what it learns from, and its fit if that is kept."""
        is_kept = self.pairing.keys is not None
        return [
            (scores, outcome, fit_source(self.pairing, outcome) if is_kept else None)
            for scores, outcome in self._outcomes()
        ]

    def _outcomes(self) -> Iterator[tuple[list[Score], Floats | None]]:
        if self.pairing.options.scale != "learned":
            yield self._scores, None
            return
        for score in self._scores:
            found = score.row_values(np.ones(self._rows))
            if found is None or found.values.ndim > 1:
                raise InputError(
                    f'scale="learned" learns from each row\'s part in a single score, which is not '
                    f"known for `{score.name}` on these rows. Use another score, or match with "
                    'on="prediction".'
                )
            yield [score], found.values


def _interval(score: Score, value: Any, matched: Matched, intervals: Intervals) -> list[Any]:
    """The standard error and the limits, or nothing."""
    if (rows := score.row_values(matched.counts)) is None:
        return []
    if not rows.is_mean and np.ptp(rows.values[matched.counts > 0], axis=0).max() == 0:
        return []  # A perfect score has no slope, from which to tell its error.
    outputs = rows.values.reshape(len(rows.values), -1).T
    found = np.array([matched.interval(score.name, each, intervals) for each in outputs], float)
    if np.isnan(found).all():
        return []
    se, low, high = (part.reshape(np.shape(value)) for part in found.T)
    if rows.is_mean:
        low, high = np.clip([low, high], rows.least, rows.most)
    else:
        low, high = rows.limits(np.asarray(value), (high - low) / 2)
    return [_number(part) for part in (se, low, high)]


def _number(score: Any) -> Any:
    return float(score) if np.ndim(score) == 0 else np.asarray(score, dtype=np.float64)
