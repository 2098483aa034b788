"""What predicts a missing column: which covariates, and which columns that the match leaves out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nnquery._arrays import Floats, ratio
from nnquery._diagnostics.sample import draw_sample
from nnquery._execution.run import Run
from nnquery._learning.basis import Rows
from nnquery._learning.grids import Column, gaps_in
from nnquery._learning.model import grids_for
from nnquery._learning.residuals import Residuals, further_explained
from nnquery._learning.sampling import draw_rows, hash_rows
from nnquery._learning.scores import Score, learn_absence, learn_outcome
from nnquery._matching.columns import is_measurable
from nnquery._matching.learned.absent_covariates import is_too_absent
from nnquery._matching.learned.columns import Reader
from nnquery._matching.learned.features import Feature, lacking_features, with_features
from nnquery._matching.learned.features.time_parts import Instants
from nnquery._matching.selection import unusable
from nnquery._planning.plan import PlannedMatch, scan_name
from nnquery._table.batches import PATTERN, weights_of
from nnquery._table.interface import Table
from nnquery._thresholds import FEWEST_TO_LEARN, OMITTED_LACKING, OMITTED_SHARE

Schema = Mapping[str, pl.DataType | None]


@dataclass(frozen=True)
class Predictors:
    """What a model of one missing `column` finds in a sample.

    Attributes:
        explained: the share of its variance that the covariates predict in left-out rows.
        importances: each covariate's share of the prediction's variance, the most first.
        omitted: for each unused column that predicts both it and its absence, the share that it
            explains of what the covariates leave of each. The strongest come first. None if the
            unused columns cannot be read.
    """

    column: str
    explained: float
    importances: dict[str, float]
    omitted: dict[str, tuple[float, float]] | None


def find_predictors(
    run: Run, match: PlannedMatch, table: Table, schema: Schema, columns: Sequence[str]
) -> Iterator[Predictors]:
    """For each of some missing columns that varies among enough donors."""
    plan, options = run.plan, run.plan.options
    same = plan.donor_filters_of(match)
    # A stratum is matched on, though it be an expression; but the columns that it reads are not.
    strata = {field.text: plan.names[field] for field in match.strata if field not in same}
    covariates = *options.on, *options.informing, *options.exact, *options.sampling_covariates
    # A design's strata that no model reads are omitted like any other column.
    roles = set(options.roles) - {design.strata for design in options.designs}
    used = {*covariates, *match.columns, *strata, *roles, *options.recipient_only}
    if options.scale == "learned":
        used.update(options.columns)  # They inform each other unasked.
    others = [n for n, dtype in schema.items() if n not in used and dtype and is_measurable(dtype)]
    is_whole = True
    try:
        sampled = draw_sample(run, match, table, others)
    except Exception:
        # A query runs though a column that it never reads holds a bad value, and so must this.
        sampled, others, is_whole = draw_sample(run, match, table, []), [], False
    donors, recipients = (
        frame.with_columns(frame[old].alias(scan_name(text)) for text, old in strata.items())
        for frame in sampled
    )
    for column in columns:
        lacks = recipients[PATTERN].to_numpy() & run.cells.patterns.mask([column]) != 0
        sample = pl.concat([donors, recipients.filter(lacks)], how="vertical_relaxed")
        named = dict.fromkeys((column, *covariates, *strata, *others))
        frame = pl.DataFrame({name: sample[scan_name(name)] for name in named})
        types = {name: frame[name].dtype for name in others}
        # What a star left out for never repeating may still be a measure.
        unfit = unusable(types, lambda _: [frame], keeps_integers=True)  # noqa: B023
        names = [name for name in named if name not in unfit and is_measurable(frame[name].dtype)]
        reader = Reader.of(donors, names)
        read = {name: reader.read(sample, name) for name in names}
        unused = {name: read.pop(name) for name in others if name in read and name != column}
        if column in read and len(read) > 1:
            weights = weights_of(options, sample)
            weights = np.ones(sample.height) if weights is None else weights
            adds_features = options.scale == "learned" and options.learner is None
            instants = reader.instants if adds_features else None
            for found in _predictors(column, read, unused, weights, donors.height, instants):
                yield found if is_whole else replace(found, omitted=None)


def _predictors(
    column: str,
    read: dict[str, Column],
    unused: dict[str, Column],
    weights: Floats,
    donors: int,
    instants: Instants | None,
) -> Iterator[Predictors]:
    """The columns have the donors, then the recipients. Given `instants`, features may be added."""
    order = draw_rows(hash_rows(read.values(), len(weights)), len(weights), weights)
    outcome = read.pop(column)
    is_recipient = order >= donors
    known = order[~is_recipient & ~gaps_in(outcome)[order]]
    if len(known) < FEWEST_TO_LEARN:
        return
    importances, features = dict.fromkeys(read, 0.0), dict[str, Feature]()
    while True:
        rows = Rows(grids_for(list(read.values()), len(known)), list(read.values()))
        if not (scores := learn_outcome(rows.take(known), outcome[known], weights[known])):
            return
        fits = [Residuals(known, each.residuals) for each in scores]
        if instants is None or not (added := lacking_features(read, features, instants, fits)):
            break
        read, features = with_features(read, added), features | added
    # The levels of a text column count by their variances.
    parts = np.array([_variance(each, outcome[known], weights[known]) for each in scores])
    parts /= parts.sum()
    explained = parts * [max(each.explained, 0) for each in scores]
    shares = np.zeros(len(read))
    for part, score in zip(explained, scores, strict=True):
        shares += part * score.importances(rows.take(known)) if score.is_useful else 0
    for name, share in zip(read, ratio(shares, shares.sum()).tolist(), strict=True):
        for source in (sources := features[name].columns if name in features else (name,)):
            importances[source] += share / len(sources)
    omitted = {}
    if unused and is_recipient.sum() >= FEWEST_TO_LEARN:
        absence = learn_absence(rows.take(order), is_recipient.astype(np.float64))
        chances = 0 if absence is None else absence.model.predict(rows.take(order))
        left, tried = parts - explained + 1e-9, len(unused)
        for name, values in unused.items():
            gaps, rest = gaps_in(values), np.asarray(is_recipient - chances)
            lacking = float(gaps[donors:].mean())
            is_absent = is_too_absent(lacking, gaps[:donors].mean())
            if lacking == 1 or (is_absent and lacking > OMITTED_LACKING):
                continue
            tests = tried * len(scores)
            first, of_gaps = (
                float(left @ [further_explained(v[known], s.residuals, tests) for s in scores])
                / left.sum()
                for v in (values, gaps.astype(np.float64))
            )
            # Gaps that come with the outcome's tell of its absence, whatever the column holds.
            judged = ~gaps[order] | (of_gaps >= OMITTED_SHARE and not is_absent)
            second = further_explained(values[order[judged]], rest[judged], tried)
            if min(first, second) >= OMITTED_SHARE:
                omitted[name] = first, second
    yield Predictors(
        column,
        float(explained.sum()),
        dict(sorted(importances.items(), key=lambda pair: -pair[1])),
        dict(sorted(omitted.items(), key=lambda pair: -pair[1][0] * pair[1][1])),
    )


def _variance(score: Score, outcome: Column, weights: Floats) -> float:
    """That of having a score's level. A number has one score, so any will do."""
    if score.level is None:
        return 1.0
    share = float(np.average(outcome == score.level, weights=weights))
    return share * (1 - share)
