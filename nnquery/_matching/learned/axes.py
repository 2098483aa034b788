"""Scores as axes, before those of the columns that a query needs close."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, sum_by, times
from nnquery._findings import Finding
from nnquery._findings.contents import DatesAsText
from nnquery._findings.learning import AbsentCovariate, ScoreExtrapolation
from nnquery._findings.matching import Extrapolation
from nnquery._learning.basis import Rows
from nnquery._learning.effects import Effect, combined
from nnquery._learning.grids import Column, Grid, position_in
from nnquery._learning.scores import Absence, Score
from nnquery._learning.spread import Spread
from nnquery._matching.axes import Axes, NumberAxis, Points
from nnquery._matching.learned.columns import Reader
from nnquery._matching.learned.features import Deviation, Feature
from nnquery._matching.learned.level_odds import LevelOdds, Names
from nnquery._matching.profiles import NumberProfile
from nnquery._thresholds import (
    ABSENCE_PER_NOISE,
    ABSENCE_WEIGHT,
    LEAST_ABSENCE_WEIGHT,
    LEVEL_ODDS_WEIGHT,
    MILD_LOG_ODDS,
)

_PROFILE = NumberProfile(pl.Float64(), rows=1, weight=1.0, least=-1.0, most=1.0, whole=False)


@dataclass(frozen=True)
class Covariates:
    """The columns that some models read, then the `odds` of some of those; and their grids."""

    reader: Reader
    names: tuple[str, ...] = ()
    odds: Mapping[Names, LevelOdds] = field(default_factory=dict)
    grids: Sequence[Grid] = ()

    def rows(self, frame: pl.DataFrame) -> Rows:
        """A frame's rows."""
        return Rows(self.grids, self.with_odds([self.reader.read(frame, n) for n in self.names]))

    def with_odds(self, columns: list[Column]) -> list[Column]:
        """The columns of `names`, and then the odds and the size of each of `odds`."""
        read = dict(zip(self.names, columns, strict=True))
        coded = ((odds, [read[name] for name in names]) for names, odds in self.odds.items())
        return columns + [each for odds, values in coded for each in odds.read(combined(values))]

    def odds_of(self, rows: Rows) -> list[Floats]:
        """Those of some rows' columns that are odds."""
        return [np.asarray(each, np.float64) for each in rows.columns[len(self.names) :: 2]]

    @property
    def sources(self) -> list[Names]:
        """For each column of `with_odds`, those of the table that it comes from."""
        read = [*zip(self.names), *(names for names in self.odds for _ in range(2))]
        return [self.reader.sources(*names) for names in read]

    @property
    def deviations(self) -> dict[str, Deviation]:
        """Those that are a number's distance from its key's mean."""
        features = self.reader.features.items()
        return {name: each for name, each in features if isinstance(each, Deviation)}

    def names_of(self, effect: Effect) -> Names:
        """The columns whose values have an effect."""
        return tuple(self.names[column] for column in effect.columns)


@dataclass(frozen=True, eq=False)
class Prediction:
    """One score of a missing `column`, or of one level of it.

    Attributes:
        text: how messages show what it predicts.
        fitted: the donors that it was fitted to, by their positions.
        knots: where the correction may bend along it.
    """

    column: str
    text: str
    score: Score
    fitted: Ints
    knots: Floats

    @cached_property
    def _shifts(self) -> tuple[Floats, Floats]:
        distinct, position = np.unique(self.score.fitted, return_inverse=True)
        totals = sum_by(position, self.score.shifts, len(distinct))
        return distinct, np.append(totals / np.bincount(position), 0)

    def left_out(self, values: Floats) -> Floats:
        """Some values of the score, each as it would be without the donors whose own it is."""
        distinct, shifts = self._shifts
        return values + shifts[position_in(distinct, values)]


@dataclass(frozen=True, eq=False)
class Learned:
    """All that was learned for the recipients that lack the same columns.

    Attributes:
        predictions: of each column that they lack, useful or not.
        absence: with the covariate that tells most of it, `cause`.
        doubts: findings that bear only on intervals which take the rows as independent.
        absent: the covariates that it does without, since its recipients lack them.
        often_absent: the covariates that it reads, though recipients lack them far more often.
        is_fallback: whether there was too little to learn from, so that all of `on` is kept close.
        donor_weights: how many rows each donor stands for, if dropout makes that differ.
        lacking: the covariates that it calls for, if it is shared and so could not add them.
    """

    covariates: Covariates
    predictions: Sequence[Prediction] = ()
    absence: Absence | None = None
    cause: str = ""
    findings: Sequence[Finding] = ()
    doubts: Sequence[Finding] = ()
    absent: Names = ()
    often_absent: Names = ()
    is_fallback: bool = False
    donor_weights: Floats | None = None
    lacking: tuple[Feature, ...] = ()

    @cached_property
    def used(self) -> list[Prediction]:
        """The predictions that are axes."""
        return [each for each in self.predictions if each.score.is_useful]

    @property
    def absence_weight(self) -> float:
        """The odds guard against what the scores miss. If that is little, they would blur those."""
        # Poor overlap shows only in a match that follows them.
        if not self.used or self.absence is None or self.absence.deviation > MILD_LOG_ODDS:
            return ABSENCE_WEIGHT
        explained = min(each.score.explained for each in self.used)
        noise = ((1 - explained) / explained) ** 0.5
        return float(np.clip(ABSENCE_PER_NOISE * noise, LEAST_ABSENCE_WEIGHT, ABSENCE_WEIGHT))

    @property
    def effects(self) -> list[tuple[Score, Effect]]:
        """The effects of the predictions in use, each with its score."""
        return [(each.score, effect) for each in self.used for effect in each.score.effects]

    @property
    def spreads(self) -> list[tuple[Prediction, Spread]]:
        """The predictions in use whose spread is an axis too."""
        return [(each, each.score.spread) for each in self.used if each.score.spread]

    def scores(self, frame: pl.DataFrame, *, of_donors: bool) -> list[Floats]:
        """The rows' coordinates: each prediction in use, absence, spreads, and level odds."""
        scorers: list[Score | Absence | Spread] = [each.score for each in self.used]
        scorers += [*filter(None, [self.absence]), *(spread for _, spread in self.spreads)]
        if not scorers and not self.covariates.odds:
            return []
        rows, found = self.covariates.rows(frame), np.empty((len(scorers), frame.height))
        for where, piece in rows.pieces():
            for values, scorer in zip(found, scorers, strict=True):
                values[where] = scorer.of(piece)
        if of_donors:
            for position, prediction in enumerate(self.used):
                found[position, prediction.fitted] = prediction.score.fitted
            first = len(scorers) - len(self.spreads)
            for position, (prediction, spread) in enumerate(self.spreads, start=first):
                found[position, prediction.fitted] = spread.fitted
        for values, prediction in zip(found, self.used, strict=False):
            values[:] = prediction.left_out(values)
        return [*found, *self.covariates.odds_of(rows)]

    def importances(self, prediction: Prediction, donors: pl.DataFrame) -> dict[str, float]:
        """About how much of a prediction's variance each covariate brings, the most first."""
        found = prediction.score.importances(self.covariates.rows(donors[prediction.fitted[:2000]]))
        shares = dict.fromkeys(self.covariates.reader.sources(*self.covariates.names), 0.0)
        for names, share in zip(self.covariates.sources, found.tolist(), strict=True):
            for name in names:
                shares[name] += share
        return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


@dataclass(frozen=True, eq=False)
class LearnedAxes(Axes):
    """The axes of the scores, and then those of `close`."""

    learned: Learned
    close: Axes

    @classmethod
    def of(cls, learned: Learned, close: Axes) -> "LearnedAxes":
        """The axes of some scores and some columns."""
        names = [f"predicted {each.text}" for each in learned.used]
        scores = [NumberAxis(name, "", _PROFILE, 0.0, 1.0) for name in names]
        if learned.absence is not None:
            # Against all predictions together. It alone guards the levels that have none.
            weight = learned.absence_weight * max(len(names), 1) ** 0.5
            scores.append(NumberAxis("odds of absence", "", _PROFILE, 0.0, 1 / weight))
        scores += [
            NumberAxis(f"spread of {each.column}", "", _PROFILE, 0.0, 1.0)
            for each, _ in learned.spreads
        ]
        scores += [
            NumberAxis(f"odds of absence by {by}", "", _PROFILE, 0.0, 1 / LEVEL_ODDS_WEIGHT)
            for by in map(" and ".join, learned.covariates.odds)
        ]
        return cls((*scores, *close.numbers), close.levels, learned, close)

    @property
    def scores(self) -> int:
        """The number of axes that are scores."""
        return len(self.numbers) - len(self.close.numbers)

    @property
    def shares_by_weight(self) -> bool:
        """They do, since heavy and light donors of one score may still differ, as in spread."""
        return not self.learned.is_fallback

    def lending_weights(self, survey: Floats | None) -> Floats | None:
        own = self.learned.donor_weights
        return survey if own is None else times(own, survey)

    def encode(
        self, frame: pl.DataFrame, strata: Ints | None = None, *, of_donors: bool = False
    ) -> Points:
        points = self.close.encode(frame, strata)
        return replace(
            points,
            numbers=[*self.learned.scores(frame, of_donors=of_donors), *points.numbers],
            residues=[*[None] * self.scores, *points.residues],
        )

    def findings(self, extrapolations: Iterable[Extrapolation]) -> Iterator[Finding]:
        """What was found in learning, and the extrapolations, worded for scores where they are."""
        yield from (f for f in self.learned.findings if not isinstance(f, AbsentCovariate))
        yield from self._of_scores(extrapolations)

    @property
    def close_names(self) -> set[str]:
        """The covariates that are in the distance themselves."""
        return {axis.name for axis in self.close.numbers} | {a.name for a in self.close.levels}

    def _of_scores(self, extrapolations: Iterable[Extrapolation]) -> Iterator[Extrapolation]:
        used = self.learned.used
        names = [axis.name for axis in self.numbers[: self.scores]]
        told = set()
        for found in sorted(extrapolations, key=lambda each: -each.recipients):
            if found.column not in names:
                yield found
                continue
            is_absence = (position := names.index(found.column)) == len(used)
            # A level's odds count the recipient itself, so by chance many lie past the donors. And
            # a spread that no donor has is told of by its cause.
            if position >= len(used) + (self.learned.absence is not None):
                continue
            if is_absence and self.learned.absence and self.learned.absence.is_overfit:
                continue
            column = self.learned.cause if is_absence else used[position].column
            # The levels of a text outcome each have a score, and share their recipients.
            if (column, is_absence) not in told:
                told.add((column, is_absence))
                counts = found.recipients, found.matched
                yield ScoreExtrapolation(column, "range", *counts, is_absence=is_absence)


def still_standing(
    findings: Iterable[Finding], axes: Iterable[Axes], *, is_idle: bool
) -> list[Finding]:
    """The findings about a table, less those of dates as text that a model has read as dates.

    Args:
        is_idle: whether no model has been needed yet. One that is may read any covariate so.
    """
    learned = (each.learned for each in axes if isinstance(each, LearnedAxes))
    dates = {name for each in learned for name in each.covariates.reader.dates}
    return [
        f
        for f in findings
        if not (isinstance(f, DatesAsText) and (f.column in dates or (is_idle and f.is_covariate)))
    ]
