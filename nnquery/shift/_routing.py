"""The argument of `fit` by which weights reach the estimator that makes the predictions."""

from typing import Any

from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from nnquery._errors import InputError

WEIGHT = "sample_weight"
_COMMITTEES = (
    ensemble.StackingClassifier,
    ensemble.StackingRegressor,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
)


def weight_argument(model: Any) -> str:
    """Such as `ridge__sample_weight`. A model that takes no weights is refused.

    A `fit` with `**kwargs` might swallow them, so it is trusted only in the known wrappers.
    """
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{weight_argument(last)}"
    if isinstance(model, TransformedTargetRegressor):
        return WEIGHT if model.regressor is None else weight_argument(model.regressor)
    if isinstance(model, GridSearchCV | RandomizedSearchCV):
        return _shared_argument(model, [model.estimator])
    if isinstance(model, _COMMITTEES):
        return _shared_argument(model, [each for _, each in model.estimators if each != "drop"])
    # Around a model that takes no weights, this one would weight the calibration alone.
    if isinstance(model, CalibratedClassifierCV) and model.estimator is not None:
        is_fitted = isinstance(model.estimator, FrozenEstimator)
        return _shared_argument(model, [] if is_fitted else [model.estimator])
    if not has_fit_parameter(model, WEIGHT):
        raise InputError(
            f"{type(model).__name__} takes no `sample_weight` in `fit`, so it cannot be adapted. "
            "Use a model that does, such as a linear model, a forest or gradient boosting."
        )
    return WEIGHT


def _shared_argument(wrapper: Any, members: list[Any]) -> str:
    """These wrappers weight their own scores and final fits only by the plain name."""
    if any(weight_argument(member) != WEIGHT for member in members):
        raise InputError(
            f"{type(wrapper).__name__} cannot use `sample_weight` throughout when it holds a "
            "pipeline. Make it the pipeline's last step, or put the adapter inside it."
        )
    return WEIGHT
