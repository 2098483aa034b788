"""Learns the scores of one table, from samples of its donors and its recipients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery import _progress
from nnquery._arrays import Floats
from nnquery._findings.learning import NothingLearned, RecipientsInClusters
from nnquery._learning.basis import Rows
from nnquery._learning.grids import gaps_in
from nnquery._learning.residuals import Residuals
from nnquery._learning.sampling import draw_rows, hash_rows
from nnquery._learning.scores import Absence, has_only_rare_levels, learn_absence
from nnquery._matching.columns import is_measurable
from nnquery._matching.learned.axes import Covariates, Learned
from nnquery._matching.learned.columns import Reader, RecipientSample, with_table_means
from nnquery._matching.learned.dropout import Dropout, for_few_donors
from nnquery._matching.learned.features import (
    Feature,
    LevelBands,
    MapCell,
    lacking_features,
    merged,
)
from nnquery._matching.learned.level_odds import LevelOdds, Names, count_values, values_of
from nnquery._matching.learned.predictions import Levels, predictions_of
from nnquery._matching.learned.sample import Sample
from nnquery._matching.learned.thin_effects import (
    as_thin,
    going_with_absence,
    lost_variances,
    missing_together,
    new_values,
    thin_effects,
    with_like_donors,
)
from nnquery._matching.learned.unread import unread_columns
from nnquery._matching.profiles import LevelProfile, Profile
from nnquery._planning.options import Options
from nnquery._planning.plan import scan_name
from nnquery._remembering import Remembering
from nnquery._table.batches import Batches, add_each, weights_of
from nnquery._thresholds import (
    ABSENCE_WEIGHT,
    DONORS_PER_LEVEL,
    FEWEST_TO_LEARN,
    LEVEL_ODDS_WEIGHT,
    MOST_SAMPLED_DONORS,
    SAMPLED_DONORS,
    SAMPLED_FOR_ABSENCE,
)

Donors = Callable[[], pl.DataFrame]

# Of a very wide table fewer rows are sampled, but no fewer than these.
_SAMPLED_VALUES, _LEAST_SAMPLED = 8_000_000, 8_000


class Question(NamedTuple):
    """What some recipients need learned.

    Attributes:
        columns: the missing columns that their donors have, and `asked`, those that apply to them.
        lacked: those of `columns` that they lack.
        listed: the missing columns that may inform those.
        known: the missing or dividing columns that they all have; `unknown`, others that none has.
        sampling: the further covariates that tell how their table's rows were drawn.
        is_shared: whether they are of many patterns of gaps, each too rare for models of its own.
        levels: the values of `lacked` that a query reads by level.
        features: if it is shared, the further covariates that the model of any column calls for.
    """

    columns: tuple[str, ...]
    asked: tuple[str, ...]
    lacked: tuple[str, ...]
    listed: tuple[str, ...]
    known: tuple[str, ...]
    unknown: tuple[str, ...]
    sampling: tuple[str, ...]
    is_shared: bool = False
    levels: tuple[Levels, ...] = ()
    features: tuple[Feature, ...] = ()


class Learning(Remembering):
    """The scores of one table. Each is learned once, whatever the queries."""

    def __init__(self, options: Options, batches: Batches, profiles: Mapping[str, Profile]) -> None:
        super().__init__()
        self._options, self._batches = options, batches
        self._levels = {
            name: len(profile.values)
            for name, profile in profiles.items()
            if isinstance(profile, LevelProfile)
        }

    def learned(self, question: Question, donors: Donors) -> Learned:
        """The scores for some recipients. One question must always come with the same donors."""
        return self.remember(question, partial(self.learn, question, donors))

    def learn(self, question: Question, donors: Donors) -> Learned:
        """As `learned`, but not kept."""
        if not question.is_shared:
            return self._learn(question, donors)
        first = (self._alone(question, name, donors) for name in question.asked)
        question = question._replace(features=merged(f for each in first for f in each.lacking))
        return _joined([self._alone(question, name, donors) for name in question.lacked])

    def importances(self, learned: Learned, donors: pl.DataFrame) -> dict[str, float]:
        """Each covariate's largest share of the variance of any score in use, the most first."""

        def compute() -> dict[str, float]:
            each = [learned.importances(prediction, donors) for prediction in learned.used]
            most = {name: max(one[name] for one in each) for name in (each[0] if each else ())}
            return dict(sorted(most.items(), key=lambda pair: -pair[1]))

        return self.remember(learned, compute)

    def _alone(self, question: Question, name: str, donors: Donors) -> Learned:
        alone = question._replace(lacked=(name,), known=(), unknown=(), levels=())
        return self.remember((alone,), partial(self._learn, alone, donors))

    def _learn(self, question: Question, gather: Donors) -> Learned:
        options, donors = self._options, gather()
        lacked = _measurable(donors, question.lacked)
        sampling = [name for name in question.sampling if _varies(donors[scan_name(name)])]
        names = _measurable(donors, (*options.on, *options.exact, *question.listed, *sampling))
        if donors.height < FEWEST_TO_LEARN or not lacked:
            skipped = tuple(name for name in question.columns if name not in question.asked)
            return _fallback(
                NothingLearned(question.lacked, donors.height, FEWEST_TO_LEARN, skipped)
            )
        key = question.columns, question.asked, names
        whole = sample = self.remember(key, partial(self._sample, names, question.columns, donors))
        if all(has_only_rare_levels(sample.donors[name]) for name in lacked):
            return _fallback(
                NothingLearned(lacked, donors.height, FEWEST_TO_LEARN, has_rare_levels=True)
            )
        _progress.begin("learning")
        divided = len(question.listed) > 1 or bool(question.known or question.unknown)
        if is_of_pattern := divided and not question.is_shared:
            sample = sample.of_pattern(question.known, (*question.lacked, *question.unknown))
        listed = [name for name in question.listed if name in names]
        lacks = *question.lacked, *question.unknown
        left_early = is_of_pattern and set(listed).isdisjoint(question.known)
        unread = unread_columns(sample, options.on, listed, lacks, left_early=left_early)
        if question.is_shared:
            features = {each.name: each for each in question.features}
            learned = self._shared(
                sample.with_features(features), lacked, (*names, *features), unread.columns
            )
        elif read := tuple(name for name in names if name not in unread.columns):
            learned = self._own(sample, lacked, read, donors, question.levels)
        else:
            learned = Learned(Covariates(sample.reader))
        weights = None
        if is_of_pattern:
            weights = self._dropout(question, whole, learned, donors, unread.absent)
        return replace(
            learned,
            findings=unread.findings(sample, whole, learned),
            absent=unread.absent,
            often_absent=unread.often_absent,
            donor_weights=weights,
        )

    def _dropout(
        self,
        question: Question,
        sample: Sample,
        learned: Learned,
        donors: pl.DataFrame,
        absent: Names,
    ) -> Floats | None:
        """The donors' weights, if any. A row that was never asked has not dropped out."""
        if question.asked != question.columns:
            return None
        where = self._options.asked_where
        holding = {None, *map(where.get, question.columns)}
        others = [
            name for name in (*question.known, *question.unknown) if where.get(name) in holding
        ]
        columns = tuple(n for n in sample.recipients if n in others or n in question.columns)
        is_onto = self._options.source == "onto"
        make = partial(Dropout, sample, columns, donors.height, is_onto=is_onto)
        dropout = self.remember((sample, columns), make)
        if (weights := dropout.weights(question.known, absent, donors)) is None:
            return None
        return for_few_donors(weights, [each.score for each in learned.used], self._options.k)

    def _shared(self, sample: Sample, lacked: Names, names: Names, unread: set[str]) -> Learned:
        """A model with every column in its place, so that those of all columns read one table."""
        covariates, rows = sample.pooled(names, {}, may_cross=False)
        pairs = zip(
            map(unread.isdisjoint, map(sample.reader.sources, names)), rows.columns, strict=True
        )
        rows = Rows(rows.grids, [c if is_read else np.full_like(c, c[0]) for is_read, c in pairs])
        learner = self._options.learner
        found = [p for name in lacked for p in predictions_of(name, sample, rows, learner)]
        learned = Learned(covariates, found)
        if sample.reader.features:
            return learned
        return replace(learned, lacking=tuple(self._lacking(sample, learned, rows).values()))

    def _own(
        self,
        sample: Sample,
        lacked: Names,
        read: Names,
        donors: pl.DataFrame,
        levels: Sequence[Levels],
    ) -> Learned:
        """The scores of one pattern of gaps. A first fit shows what needs another."""
        covariates, rows = sample.pooled(read, {}, may_cross=True)
        # It does without the odds of a level, which count the row itself and would give it away.
        # Nor do computed features get effects, by which an outage would lie beyond all donors.
        pairs = zip(read, rows.grids, strict=True)
        grids = [replace(g, repeats=False) if n in sample.reader.features else g for n, g in pairs]
        absence = _absence(Rows(grids, rows.columns), len(sample.positions))
        of_absence = [ABSENCE_WEIGHT * absence.of(rows)] if absence else []
        by_level = {each: donors[each.scanned][sample.positions] for each in levels}

        def fit(covariates: Covariates, rows: Rows) -> Learned:
            of_odds = covariates.odds_of(rows)
            further = [*(LEVEL_ODDS_WEIGHT * each for each in of_odds), *of_absence]
            given = sample, rows, self._options.learner, further, by_level
            found = [p for name in lacked for p in predictions_of(name, *given)]
            cause = sample.reader.shown(read[absence.strongest])[-1] if absence else ""
            return Learned(covariates, found, absence, cause)

        def too_thin(learned: Learned, rows: Rows) -> set[Names]:
            """Note the effects that recipients hardly share, and give those that must go."""
            # Such an effect would shrink the spread. One that goes with its odds must stay even so.
            recipients = rows.take(slice(len(sample.positions), None))
            thin = thin_effects(learned, lost_variances(learned, recipients)) - odds.keys()
            if not thin:
                return thin
            sizes = len(sample.positions), sample.rows_per_recipient
            clusters.update(() if clusters else thin & missing_together(learned, rows, *sizes))
            new = new_values(learned, recipients)
            return thin - with_like_donors(learned, new, recipients.size)

        learned, clusters = fit(covariates, rows), set[Names]()
        if added := self._lacking(sample, learned, rows):
            return self._own(sample.with_features(added), lacked, (*read, *added), donors, levels)
        odds, features = self._telling_odds(learned, donors), sample.reader.features
        cut = {name for name, each in features.items() if isinstance(each, MapCell | LevelBands)}
        if cells := {names for names in odds if not cut.isdisjoint(names)}:
            # A tiny cell's odds may only repeat a covariate that differs from cell to cell.
            idle = cells - going_with_absence(learned, rows, len(sample.positions))
            odds = {names: each for names, each in odds.items() if names not in idle}
        thin = too_thin(learned, rows)
        while odds or thin:
            thin = as_thin(thin, read, rows) - odds.keys()
            covariates, rows = sample.pooled(read, odds, thin, may_cross=not thin)
            learned = fit(covariates, rows)
            # Another column of the same clusters may have taken the effect over.
            if not (further := too_thin(learned, rows) - thin):
                break
            thin |= further
        shown = sorted({sample.reader.shown(*names) for names in clusters})
        return replace(learned, doubts=list(map(RecipientsInClusters, shown)))

    def _lacking(self, sample: Sample, learned: Learned, rows: Rows) -> dict[str, Feature]:
        """The further covariates that a fit calls for. A user's own model gets only the columns."""
        if self._options.learner is not None:
            return {}
        position, donors = np.arange(rows.size), len(sample.positions)
        odds = np.zeros(rows.size) if learned.absence is None else learned.absence.odds(rows)
        odds *= min(SAMPLED_FOR_ABSENCE / donors, 1)  # Its sample had no more donors than that.
        fits = [
            Residuals(np.flatnonzero(~gaps_in(sample.donors[each.column])), each.score.residuals)
            for each in learned.predictions
        ]
        fits.append(Residuals(position, (position >= donors) - odds / (1 + odds), True))
        columns = dict(zip(learned.covariates.names, rows.columns, strict=True))
        found = lacking_features(columns, sample.reader.features, sample.reader.instants, fits)
        return {
            name: with_table_means(each, sample.reader, self._batches)
            for name, each in found.items()
            if name not in sample.donors
        }

    def _telling_odds(self, learned: Learned, donors: pl.DataFrame) -> dict[Names, LevelOdds]:
        """The odds of the columns whose values tell of both an outcome and its absence."""
        covariates, reader = learned.covariates, learned.covariates.reader
        effects = [(covariates.names_of(effect), effect) for _, effect in learned.effects]
        missing = set(self._options.columns)
        coded = [names for names in dict(effects) if missing.isdisjoint(reader.sources(*names))]
        if not coded:
            return {}
        task = partial(count_values, reader, coded, tuple(p.column for p in learned.predictions))
        counts = self._batches.total(task, add_each, "counting")
        pairs = zip(coded, counts, strict=True)
        odds = {n: LevelOdds.of(rows, values_of(reader, donors, n)) for n, rows in pairs}
        return {n: odds[n] for n, effect in effects if n in odds and odds[n].go_with(effect)}

    def _sample(
        self, names: tuple[str, ...], columns: tuple[str, ...], donors: pl.DataFrame
    ) -> Sample:
        every = _measurable(donors, (*names, *columns))
        reader, weights = Reader.of(donors, every), weights_of(self._options, donors)
        reader = replace(reader, saw_both_tables=self._options.source == "onto")
        if self._options.learner is not None:
            reader = reader.with_standard_times(donors, self._options.on)
        if weights is not None and (weight := self._options.weight) in names:
            reader = replace(reader, weight_units={weight: float(weights.max())})
        hashes = hash_rows((reader.read(donors, name) for name in every), donors.height)
        levels = [count for name, count in self._levels.items() if name not in reader.dates]
        wanted = max(SAMPLED_DONORS, DONORS_PER_LEVEL * max(levels, default=0))
        most = min(wanted, MOST_SAMPLED_DONORS, max(_SAMPLED_VALUES // len(every), _LEAST_SAMPLED))
        positions = draw_rows(hashes, most, weights)
        drawn = donors[positions]
        task = partial(RecipientSample.of, reader, names, columns, SAMPLED_FOR_ABSENCE)
        recipients = self._batches.total(task, label="sampling")
        return Sample(
            reader,
            positions,
            drawn[[scan_name(name) for name in columns]],
            {name: reader.read(drawn, name) for name in every},
            # Whole weights would leave a lightly weighted domain to the other rows' model.
            np.ones(len(positions)) if weights is None else np.sqrt(weights[positions]),
            dict(zip(names, recipients.drawn(), strict=True)),
            self._options.exact,
            max(recipients.total / SAMPLED_FOR_ABSENCE, 1),
        )


def _fallback(finding: NothingLearned) -> Learned:
    return Learned(Covariates(Reader()), findings=[finding], is_fallback=True)


def _measurable(frame: pl.DataFrame, names: Sequence[str]) -> tuple[str, ...]:
    schema = frame.schema
    return tuple(name for name in dict.fromkeys(names) if is_measurable(schema[scan_name(name)]))


def _varies(column: pl.Series) -> bool:
    return bool(column.ne_missing(column.head(1)).any())


def _joined(parts: Sequence[Learned]) -> Learned:
    return replace(parts[0], predictions=[each for part in parts for each in part.predictions])


def _absence(rows: Rows, donors: int) -> Absence | None:
    """The score of being a recipient. It only parts rows, so it needs no survey weights."""
    if rows.size - donors < FEWEST_TO_LEARN:
        return None
    picked = np.append(np.arange(min(donors, SAMPLED_FOR_ABSENCE)), np.arange(donors, rows.size))
    return learn_absence(rows.take(picked), (picked >= donors).astype(np.float64))
