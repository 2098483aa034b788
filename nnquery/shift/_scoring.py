"""A scikit-learn scorer, applied to one model's predictions under any weights.

scikit-learn has no public way to see inside a scorer. This module alone reads its private parts.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context, metrics
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.multiclass import unique_labels

from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError, suggest
from nnquery.shift._ranking import roc_auc

Scorer = Callable[..., Any]
Scoring = str | Scorer | None
SeveralScorings = list[str] | tuple[str, ...] | set[str] | Mapping[str, str | Scorer]


def is_several(scoring: object) -> bool:
    """Whether this names several scores, as `cross_validate` allows."""
    return isinstance(scoring, list | tuple | set | Mapping)


def read_scorers(scoring: Any) -> dict[str, Scorer | None]:
    """Each score's name and scorer. None means the model's own `score`."""
    if not is_several(scoring):
        return {scoring if isinstance(scoring, str) else "score": _scorer(scoring)}
    if not scoring or not all(isinstance(name, str) for name in scoring):
        raise InputError("Give several scores as a list of names, or as a dict of name to scorer.")
    given = scoring if isinstance(scoring, Mapping) else {name: name for name in scoring}
    return {name: _scorer(each) for name, each in given.items()}


def _scorer(scoring: Any) -> Scorer | None:
    if scoring is None:
        return None
    if isinstance(scoring, str) and scoring not in metrics.get_scorer_names():
        raise InputError(
            f"There is no score {scoring!r}. {suggest(scoring, metrics.get_scorer_names())}"
        )
    try:
        scorer: Scorer = metrics.check_scoring(scoring=scoring)
    except ValueError as error:
        raise InputError(str(error)) from error
    _require_weights(getattr(scorer, "_score_func", scorer), f"The score {scoring!r}")
    return scorer


def _require_weights(function: Any, what: str) -> None:
    # `**kwargs` does not count: it could swallow the weights, and the score would look weighted.
    if function is None or "sample_weight" not in signature(function).parameters:
        raise InputError(
            f"{what} takes no `sample_weight`, so it cannot describe the target. Set `scoring` to "
            "a score that does, or give your function an argument of that name."
        )


@dataclass(frozen=True)
class Metric:
    """A metric with the labels and predictions that it compares.

    Attributes:
        sign: -1 for a loss, which scorers negate so that higher is better.
    """

    function: Callable[..., Any]
    options: Mapping[str, Any]
    sign: int
    truth: Any
    predicted: Any

    def __call__(self, rows: Ints, weights: Floats | None) -> Any:
        """The score of some rows."""
        truth, whole = _safe_indexing(self.truth, rows), self.predicted
        # A classifier with several outputs gives a list, with one matrix for each.
        predicted: Any = [p[rows] for p in whole] if isinstance(whole, list) else whole[rows]
        is_paired = (
            self.function is metrics.roc_auc_score and self.options.get("multi_class") == "ovo"
        )
        if is_paired and predicted.ndim == 2 and (weights is not None or len(np.unique(truth)) < 2):
            # scikit-learn takes no weights for pairs of classes, and fails if there is no pair.
            weights = np.ones(len(rows)) if weights is None else weights
            return self.sign * roc_auc(truth, predicted, weights, self.options)[0]
        return self.sign * self.function(truth, predicted, sample_weight=weights, **self.options)

    @functools.cached_property
    def quiet(self) -> "Metric":
        """The same score, with no warning of a class that has no rows, for the many small steps."""
        warns = "zero_division" in signature(self.function).parameters
        return replace(self, options={"zero_division": 0.0, **self.options}) if warns else self

    def over_outputs(self, values: Floats) -> Floats:
        """A column for each output of a regression, averaged as the metric's options say."""
        outputs = self.options.get("multioutput", "uniform_average")
        if isinstance(outputs, str):
            return values if outputs == "raw_values" else values.mean(axis=1)
        return np.asarray(np.average(values, axis=1, weights=outputs))

    @functools.cached_property
    def distinct_pairs(self) -> tuple[Ints, Ints]:
        """A row with each pair of a label and a prediction, and the pair that each row has."""
        size = len(self.predicted)
        columns = [
            c for a in (self.truth, self.predicted) for c in np.asarray(a).reshape(size, -1).T
        ]
        codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in columns])
        return np.unique(codes, axis=0, return_index=True, return_inverse=True)[1:]


@dataclass(frozen=True)
class Opaque:
    """A scorer that makes its own predictions each time."""

    scorer: Scorer
    model: Any
    X: Any
    y: Any

    def __call__(self, rows: Ints, weights: Floats | None) -> Any:
        """The score of some rows."""
        X, y = (None if a is None else _safe_indexing(a, rows) for a in (self.X, self.y))
        # With routing on, a pipeline would refuse weights that its last step has not asked for.
        with config_context(enable_metadata_routing=False):
            return self.scorer(self.model, X, y, sample_weight=weights)


def is_opaque(scorer: Scorer | None) -> bool:
    """Whether it is the user's own function of a model and a table, of which it may read any."""
    return scorer is not None and not hasattr(scorer, "_score_func")


def bind(scorer: Scorer | None, model: Any, X: Any, y: Any) -> Metric | Opaque:
    """The score of a model as a function of the rows and their weights."""
    if scorer is None:
        _require_weights(getattr(model, "score", None), f"{type(model).__name__}.score")
        return Opaque(_own_score, model, X, y)
    if is_opaque(scorer):
        return Opaque(scorer, model, X, y)
    return metric_of(scorer, model, X, y)


def metric_of(scorer: Any, model: Any, X: Any, y: Any) -> Metric:
    """Predict once, in the way that the scorer asks for."""
    seen = []

    @functools.wraps(scorer._score_func)
    def record(truth: Any, predicted: Any, **options: Any) -> float:
        is_ragged = isinstance(predicted, list) and np.ndim(predicted[0]) == 2
        seen.append(predicted if is_ragged else np.asarray(predicted))
        return 0.0

    recorder = copy.copy(scorer)
    recorder._score_func = record
    recorder(model, X, y)
    given = {n: v for n, v in scorer._kwargs.items() if not (n == "labels" and v is None)}
    options = {**_class_options(scorer, model), **given}
    if _is_by_class(scorer) and "labels" not in options:
        # A class that the target lacks keeps its place.
        options["labels"] = unique_labels(y, seen[0])
    return Metric(scorer._score_func, options, scorer._sign, y, seen[0])


def _is_by_class(scorer: Any) -> bool:
    takes_labels = "labels" in signature(scorer._score_func).parameters
    is_unaveraged = scorer._kwargs.get("average", "") is None
    is_unaveraged |= scorer._score_func is metrics.confusion_matrix
    return bool(takes_labels and is_unaveraged and scorer._response_method == "predict")


def _class_options(scorer: Any, model: Any) -> dict[str, Any]:
    """Which class each probability is of. A metric would guess it from the labels it is given,
    and so fail, or guess wrongly, on rows that lack a class.
    """
    classes = model.classes_ if is_classifier(model) else None
    if scorer._response_method == "predict" or not isinstance(classes, np.ndarray):
        return {}
    known = {"labels": classes, **({"pos_label": classes[-1]} if len(classes) == 2 else {})}
    parameters = signature(scorer._score_func).parameters
    return {n: v for n, v in known.items() if n in parameters and parameters[n].default is None}


def _own_score(model: Any, X: Any, y: Any, sample_weight: Floats | None) -> Any:
    return model.score(X, y, sample_weight=sample_weight)
