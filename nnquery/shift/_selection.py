"""Choosing between models by their estimated scores on the target."""

from collections.abc import Mapping
from typing import Any, Unpack

from sklearn import model_selection

from nnquery._arrays import Floats
from nnquery._errors import InputError
from nnquery._findings.shift import subject, warn_of
from nnquery.shift._adapter import ShiftAdapter
from nnquery.shift._pairing import MatchOptions, check_options
from nnquery.shift._scoring import Scorer, Scoring, SeveralScorings, is_several, read_scorers
from nnquery.shift._tables import Features
from nnquery.shift._validation import Validation


class _TargetScorer:
    """A class, since a fitted search keeps its scorer and must pickle."""

    def __init__(self, target: Features, scoring: Any, options: MatchOptions) -> None:
        check_options(options)
        self._scorers = read_scorers(scoring)
        self._target, self._scoring, self._options = target, scoring, options
        self._said: set[object] = set()

    def __call__(self, model: Any, X: Any, y: Any = None) -> Any:
        validation = Validation(model, (X, y), self._target, self._scorers, self._options)
        pairing = validation.pairing
        estimates, findings = validation.estimates(pairing.recipients, None)
        # A search would repeat each finding for every fold and candidate, with other figures.
        found = {subject(each): each for each in (*pairing.findings, *findings)}
        warn_of((each for key, each in found.items() if key not in self._said), pairing.source_name)
        self._said |= found.keys()
        scores = {name: estimate.value for name, estimate in estimates.items()}
        return scores if is_several(self._scoring) else next(iter(scores.values()))

    def _accept_sample_weight(self) -> bool:
        """A search that is fitted with weights asks this of each scorer in a dict."""
        return False

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return (
            f"shift.make_scorer(<{self._target.rows:,} rows>, scoring={self._scoring!r}{options})"
        )


def make_scorer(
    X_target: Any, *, scoring: Scoring | SeveralScorings = None, **options: Unpack[MatchOptions]
) -> Scorer:
    """A scorer for `GridSearchCV` and its like, which estimates the score on the target.

    Each call matches the target afresh to the rows that it scores. A scorer gives each kind of
    warning once.

    Args:
        X_target: the unlabelled rows. The scorer keeps them, and so does a pickle of the search.
        scoring: as for `estimate_score`. With several scores, the scorer gives a dict.
        **options: those of `estimate_score`'s match.
    """
    return _TargetScorer(Features(X_target, "X_target"), scoring, options)


def cross_val_score(
    model: Any,
    X: Any,
    y: Any,
    X_target: Any,
    *,
    cv: Any = None,
    scoring: Scoring = None,
    groups: Any = None,
    n_jobs: int | None = None,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[MatchOptions],
) -> Floats:
    """For each fold, the estimated target score of the model fitted on the other folds.

    The whole target is matched afresh to each validation fold. A fit or a score that fails is an
    error, not a NaN.

    Args:
        model: an estimator or pipeline, which is cloned. A `ShiftAdapter` is given the target.
        X: the labelled rows.
        y: their labels.
        X_target: the unlabelled rows.
        cv: as in scikit-learn. Shuffle rows that are sorted by a covariate, so that every fold
            has some near the target.
        scoring: one score, as for `estimate_score`.
        groups: as in scikit-learn, for the splitter.
        n_jobs: the number of processes. Other processes print their warnings.
        params: more arguments for the model's `fit`.
        **options: those of `estimate_score`'s match.
    """
    if is_several(scoring):
        raise InputError(
            "`cross_val_score` takes one score. For several, give scikit-learn's `cross_validate` "
            "the scorer of `shift.make_scorer`."
        )
    target = Features(X_target, "X_target")
    adapted = {"X_target": target} if isinstance(model, ShiftAdapter) else {}
    scores: Floats = model_selection.cross_val_score(
        model,
        X,
        y,
        groups=groups,
        scoring=_TargetScorer(target, scoring, options),
        cv=cv,
        n_jobs=n_jobs,
        params={**adapted, **(params or {})},
        error_score="raise",
    )
    return scores
