"""The score that a fitted model will have on unlabelled rows."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, Unpack, overload

import numpy as np
import polars as pl

from nnquery._arrays import Ints, Members
from nnquery._diagnostics.frames import keyed
from nnquery._distinct import Distinct, factorize
from nnquery._errors import InputError
from nnquery._findings import Finding
from nnquery._findings.groups import Keys
from nnquery._findings.matching import Extrapolation
from nnquery._findings.shift import InGroups, NewSegment, NoScore, subject
from nnquery._planning.options import Intervals, Target, read_intervals
from nnquery._polars.steps import INTERVAL_SUFFIXES
from nnquery.shift._pairing import MatchOptions, NothingMatched
from nnquery.shift._periods import period_ranks
from nnquery.shift._scoring import Scoring, SeveralScorings, is_several, read_scorers
from nnquery.shift._segments import unnamed
from nnquery.shift._tables import Features
from nnquery.shift._validation import ScoreEstimate, Validation


@overload
def estimate_score(
    model: Any,
    X_valid: Any,
    y_valid: Any,
    X_target: Any,
    *,
    scoring: Scoring = None,
    by: None = None,
    level: float = 0.95,
    target: Target | None = None,
    **options: Unpack[MatchOptions],
) -> ScoreEstimate: ...
@overload
def estimate_score(
    model: Any,
    X_valid: Any,
    y_valid: Any,
    X_target: Any,
    *,
    scoring: SeveralScorings,
    by: None = None,
    level: float = 0.95,
    target: Target | None = None,
    **options: Unpack[MatchOptions],
) -> dict[str, ScoreEstimate]: ...
@overload
def estimate_score(
    model: Any,
    X_valid: Any,
    y_valid: Any,
    X_target: Any,
    *,
    scoring: Scoring | SeveralScorings = None,
    by: Collection[Any] | int,
    level: float = 0.95,
    target: Target | None = None,
    **options: Unpack[MatchOptions],
) -> pl.DataFrame: ...
def estimate_score(
    model: Any,
    X_valid: Any,
    y_valid: Any,
    X_target: Any,
    *,
    scoring: Scoring | SeveralScorings = None,
    by: Collection[Any] | int | None = None,
    level: float = 0.95,
    target: Target | None = None,
    **options: Unpack[MatchOptions],
) -> ScoreEstimate | dict[str, ScoreEstimate] | pl.DataFrame:
    """Estimate the score that a fitted model will have on target rows, whose labels are unknown.

    Each target row borrows the label and prediction of its nearest labelled row. Poor overlap
    gives a `MatchWarning`, and a doubtful interval a `ReliabilityWarning`.

    Args:
        model: a fitted estimator or pipeline.
        X_valid: labelled rows that the model was not fitted on, in the form that it takes.
        y_valid: their labels, with one output or several.
        X_target: the unlabelled rows. They need only the matched columns, unless the model
            must predict for them.
        scoring: the name of a scikit-learn score, or a scorer, that takes `sample_weight`. The
            default is the model's `score`. A list or dict of them gives a dict of estimates.
        by: columns of `X_target`, or a label for each of its rows, that divide it into periods or
            segments. The result is then a Polars frame with a row for each.
        level: the interval's confidence level.
        target: what the interval covers: the score on this `"table"` of target rows, or on the
            `"population"` that they were drawn from, which is the default if there is a `weight`.
        **options: those of `weights`. Here `on` may also name `"prediction"`, the model's own,
            and `scale="learned"` matches on what predicts each row's loss.

    Raises:
        InputError: if a table or an option cannot be used, or the score takes no weights.

    Examples:
        >>> from sklearn.dummy import DummyRegressor
        >>> x = np.linspace(0, 1, 201)[:, None]
        >>> zero = DummyRegressor(strategy="constant", constant=0).fit(x, x[:, 0])
        >>> found = estimate_score(zero, x, x[:, 0], x[100:], scoring="neg_mean_absolute_error")
        >>> round(found.value, 2), round(found.unweighted, 2)
        (-0.75, -0.5)
    """
    scorers, features = read_scorers(scoring), Features(X_target, "X_target")
    if by is not None and "rows" in scorers:
        raise InputError(
            'With `by`, "rows" is the count of each group. Give that score another name.'
        )
    validation = Validation(model, (X_valid, y_valid), features, scorers, options, by)
    pairing = validation.pairing
    intervals = read_intervals(pairing.options, level, target)
    if pairing.keys is not None:
        return _by_group(validation, pairing.keys, intervals)
    estimates, findings = validation.estimates(pairing.recipients, intervals)
    pairing.warn(findings)
    return estimates if is_several(scoring) else next(iter(estimates.values()))


def _by_group(validation: Validation, keys: list[pl.Series], intervals: Intervals) -> pl.DataFrame:
    """A row for each group, in the order of the keys, with columns named as a query's are."""
    pairing, names = validation.pairing, [key.name for key in keys]
    groups = Distinct(list(map(unnamed, keys)), pairing.recipients.height)
    members, rows = Members(groups.codes, groups.size), list[dict[str, Any]]()
    found: dict[object, tuple[Finding, list[int]]] = {}
    within = cache(validation.within)
    for group in range(groups.size):
        recipients = pairing.recipients[own := members[group]]
        segments, later, new = pairing.segments.of(int(own[0]))
        rows.append({"rows": recipients.height})
        try:
            estimates, findings = within(segments, later).estimates(recipients, intervals)
            rows[-1] |= _figures(estimates)
            if not any(isinstance(each, Extrapolation) for each in findings):
                findings += [NewSegment(n, pairing.source_name, new[n]) for n in new]
        except NothingMatched:
            findings = [NoScore()]
        except InputError as error:
            key = Keys.of(names, groups.columns, np.arange(groups.size) == group)
            error.add_note(f"That is in the group {key}.")
            raise
        for finding in findings:
            found.setdefault(subject(finding), (finding, []))[1].append(group)
    pairing.warn(
        InGroups(finding, Keys.of(names, groups.columns, np.isin(range(groups.size), chosen)))
        for finding, chosen in found.values()
    )
    figures = pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})
    named = (column.alias(name) for column, name in zip(groups.columns, names, strict=True))
    return keyed(named, figures.to_dict())[_in_order(names, groups.columns)]


def _in_order(names: list[str], keys: Sequence[pl.Series]) -> Ints:
    """The order of some groups, in which periods that are text follow the calendar."""
    places = []
    for name, key in zip(names, keys, strict=True):
        values, codes = factorize(key)
        ranks = (
            period_ranks(name, values, values) if key.dtype in (pl.String, pl.Categorical) else None
        )
        places += [codes] if ranks is None else [ranks[0][codes] % (len(values) + 1), codes]
    return np.lexsort(places[::-1])


def _figures(estimates: Mapping[str, ScoreEstimate]) -> dict[str, Any]:
    figures = {"effective_sample_size": min(e.effective_sample_size for e in estimates.values())}
    for name, each in estimates.items():
        values = each.value, each.se, each.low, each.high
        for suffix, value in zip(("", *INTERVAL_SUFFIXES), values, strict=True):
            figures[name + suffix] = np.asarray(value).tolist()
    return figures
