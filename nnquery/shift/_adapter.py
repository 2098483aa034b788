"""Fitting a model to the target's risk."""

from collections.abc import Callable
from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _num_samples, check_is_fitted

from nnquery._arrays import Floats, effective_rows, sum_by
from nnquery._errors import InputError
from nnquery._findings import report
from nnquery._findings.shift import NotAdapted
from nnquery._planning.options import Scale
from nnquery.shift._pairing import OPTIONS, Columns, Pairing
from nnquery.shift._routing import WEIGHT, weight_argument
from nnquery.shift._tables import Features

_TOKEN_WEIGHT = 1e-6


def _with_every_class(weights: Floats, y: Any) -> Floats:
    """Give a class of no weight a token one, or support vector machines mix up their labels."""
    labels, is_idle = np.asarray(y), np.zeros(len(weights), dtype=np.bool_)
    # A sparse `y` is no array, and a wrong length is for the estimator to refuse.
    for column in labels.reshape(len(weights), -1).T if labels.shape[:1] == weights.shape else ():
        classes, codes = np.unique(column.astype(str), return_inverse=True)
        is_idle |= sum_by(codes, weights, len(classes))[codes] == 0
    return np.where(is_idle, _TOKEN_WEIGHT, weights)


def _model_has(method: str) -> Callable[[Any], bool]:
    return lambda adapter: hasattr(getattr(adapter, "estimator_", adapter.estimator), method)


class ShiftAdapter(MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Fit a model with nearest-neighbour weights, so that it minimises its loss on the target.

    This helps a model that is too simple to fit everywhere. For one that is flexible enough,
    weights only add noise; choose `k` and `blend` with the scorer of `make_scorer`.

    Args:
        estimator: a model whose `fit` takes `sample_weight`, or a pipeline that ends in one. The
            earlier steps are fitted without weights, and rows are matched before any of them.
        k: the number of source rows that share each target row. More give smoother weights.
        blend: the share of the weight that is spread evenly. 1 is the ordinary fit.
        on: as for `weights`, like all those that follow.
        exact: columns on which a source row must equal the target row.
        weight: a column of survey weights. The estimator gets it too, unless a pipeline drops it.
        scale: `"standard"`, `"mahalanobis"` or `"none"`.
        max_distance: source rows further than this are not used.
        unmatched: `"raise"` or `"drop"`.
        debias: correct for the differences that remain after matching.

    Attributes:
        estimator_: the fitted clone of `estimator`.
        weights_: the weights that it was fitted with, which average 1.
        effective_sample_size_: the number of equally weighted rows that they are worth.

    Examples:
        >>> from sklearn.linear_model import LinearRegression
        >>> x = np.linspace(-1, 1, 201)[:, None]
        >>> adapted = ShiftAdapter(LinearRegression()).fit(x, abs(x[:, 0]), X_target=x[100:])
        >>> adapted.predict([[0.9]]).round(2).tolist()
        [0.9]
    """

    estimator_: Any
    # With metadata routing on, searches and pipelines pass the target here without being asked.
    __metadata_request__fit: ClassVar = {"X_target": True}

    def __init__(
        self,
        estimator: Any,
        *,
        k: int = 1,
        blend: float = 0.0,
        on: Columns | None = None,
        exact: Columns | None = None,
        weight: str | int | None = None,
        scale: Scale = "standard",
        max_distance: float | None = None,
        unmatched: Literal["raise", "drop"] = "raise",
        debias: bool = False,
    ) -> None:
        self.estimator = estimator
        self.k = k
        self.blend = blend
        self.on = on
        self.exact = exact
        self.weight = weight
        self.scale = scale
        self.max_distance = max_distance
        self.unmatched = unmatched
        self.debias = debias

    def fit(self, X: Any, y: Any = None, *, X_target: Any = None, **params: Any) -> Self:
        """Match the target to `X`, and fit a clone of the estimator with the weights.

        Args:
            X: the labelled rows.
            y: their labels.
            X_target: the unlabelled rows. Without them the fit is unweighted, with a warning.
            **params: more arguments for the estimator's `fit`, as `step__name` for a pipeline.

        Raises:
            InputError: if the estimator takes no weights, or a table or option cannot be used.
        """
        argument = weight_argument(self.estimator)
        if argument in params or WEIGHT in params:
            raise InputError(
                "The adapter sets `sample_weight` itself. For survey weights, name their column in "
                "`weight`. For costs, fit the model with their product with `shift.weights`."
            )
        if not isinstance(self.blend, Real) or not 0 <= float(self.blend) <= 1:
            raise InputError(f"`blend` must be a number from 0 to 1, not {self.blend!r}.")
        weights = None if X_target is None else self._weights(X, X_target)
        if weights is not None and y is not None and is_classifier(self.estimator):
            weights = _with_every_class(weights, y)
        # With routing on, each step of a pipeline would have to say whether it wants the weights.
        with config_context(enable_metadata_routing=False):
            self.estimator_ = clone(self.estimator).fit(X, y, **params, **{argument: weights})
        if weights is None:
            report(NotAdapted())
        self.weights_ = np.ones(_num_samples(X)) if weights is None else weights
        self.effective_sample_size_ = effective_rows(self.weights_)
        return self

    def _weights(self, X: Any, X_target: Any) -> Floats:
        options = {name: getattr(self, name) for name in OPTIONS}
        pairing = Pairing(Features(X, "X"), Features(X_target, "X_target"), options)
        counts, findings = pairing.counts()
        weights: Floats = (1 - self.blend) * counts / counts.mean() + self.blend
        pairing.warn([*findings, *pairing.judge_size(weights)])
        return weights

    @available_if(_model_has("predict"))  # type: ignore[untyped-decorator]
    def predict(self, X: Any, **params: Any) -> Any:
        """The fitted estimator's predictions."""
        return self._fitted().predict(X, **params)

    @available_if(_model_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Its probability of each class."""
        return self._fitted().predict_proba(X)

    @available_if(_model_has("predict_log_proba"))  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of those."""
        return self._fitted().predict_log_proba(X)

    @available_if(_model_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Its decision function."""
        return self._fitted().decision_function(X)

    @available_if(_model_has("score"))  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Its score on these rows. For the score on the target, use `estimate_score`."""
        weights = {} if sample_weight is None else {WEIGHT: sample_weight}
        with config_context(enable_metadata_routing=False):
            return self._fitted().score(X, y, **weights)

    @property
    def classes_(self) -> Any:
        """The fitted classifier's classes."""
        return self._fitted().classes_

    @property
    def n_features_in_(self) -> Any:
        """The number of columns of `X`."""
        return self._fitted().n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """Their names, if they had any."""
        return self._fitted().feature_names_in_

    def _fitted(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.estimator))
        tags.estimator_type, tags.non_deterministic = inner.estimator_type, inner.non_deterministic
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        return tags
