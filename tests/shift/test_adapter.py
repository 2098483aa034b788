"""`ShiftAdapter`: its weights, and where they go."""

import numpy as np
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nnquery import InputError, MatchWarning, shift
from nnquery.shift import ShiftAdapter
from tests.shift.tables import brute_weights, classes_of, curved, nearest, shifted

X, TARGET = shifted()
Y = curved(X)
DONORS = nearest(X, TARGET)[:, 0]
BORROWED = LinearRegression().fit(X[DONORS], Y[DONORS]).predict(TARGET)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        scaled(LinearRegression()),
        scaled(scaled(LinearRegression())),
        TransformedTargetRegressor(),
        TransformedTargetRegressor(scaled(LinearRegression()), transformer=StandardScaler()),
        scaled(GridSearchCV(LinearRegression(), {"fit_intercept": [True, False]})),
        VotingRegressor([("line", LinearRegression()), ("other", "drop")]),
    ],
)
def test_the_fit_is_that_on_each_target_rows_donor(model, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        adapter = ShiftAdapter(model).fit(X, Y, X_target=TARGET)
    assert_allclose(adapter.predict(TARGET), BORROWED)


@pytest.mark.parametrize(("k", "blend"), [(1, 0.3), (5, 0), (5, 1)])
def test_k_and_blend(k, blend):
    weights = (1 - blend) * brute_weights(X, TARGET, k) + blend
    y = classes_of(X, ["a", "b"])
    adapter = ShiftAdapter(LogisticRegression(), k=k, blend=blend).fit(X, y, X_target=TARGET)
    assert_allclose(adapter.weights_, weights)
    assert adapter.effective_sample_size_ == pytest.approx(len(X) / np.mean(weights**2))
    expected = LogisticRegression().fit(X, y, weights)
    for method in ("predict_proba", "predict_log_proba", "decision_function"):
        assert_allclose(getattr(adapter, method)(TARGET), getattr(expected, method)(TARGET))


def test_text_is_matched_before_the_pipeline_encodes_it():
    source, target = (
        pl.DataFrame({"x": Z[:, 0], "side": np.where(Z[:, 1] > 0, "l", "r")}) for Z in (X, TARGET)
    )
    encoder = make_column_transformer((OneHotEncoder(), ["side"]), remainder="passthrough")
    adapter = ShiftAdapter(make_pipeline(encoder, LinearRegression()), exact="side")
    adapter.fit(source, Y, X_target=target)
    assert_allclose(adapter.weights_, shift.weights(source, target, exact="side"))
    assert list(adapter.feature_names_in_) == ["x", "side"]


def test_as_a_last_step_the_pipeline_must_transform_the_target_too():
    source, target = (pl.DataFrame(Z, ["a", "b"]) for Z in (X, TARGET))
    steps = [("scale", StandardScaler()), ("adapt", ShiftAdapter(LinearRegression()))]
    with pytest.warns(MatchWarning, match="earlier steps of a pipeline"):
        Pipeline(steps).fit(source, Y, adapt__X_target=target)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_target"]).fit(source, Y, X_target=target)
    assert_allclose(pipeline.predict(target), BORROWED)


def test_without_a_target_it_warns():
    with pytest.warns(MatchWarning, match="not adapted"):
        adapter = ShiftAdapter(LinearRegression()).fit(X, Y)
    assert_allclose(adapter.predict(X), LinearRegression().fit(X, Y).predict(X))


def test_few_effective_rows_warn_unless_blended():
    with pytest.warns(MatchWarning, match="effective rows"):
        ShiftAdapter(LinearRegression()).fit(X, Y, X_target=TARGET / 100)
    ShiftAdapter(LinearRegression(), blend=0.9).fit(X, Y, X_target=TARGET / 100)


@pytest.mark.filterwarnings("ignore:Since FrozenEstimator does not")
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_calibrated_model_gets_the_weights(is_frozen):
    labels = classes_of(X, [0, 1])
    inner = LogisticRegression().fit(X, labels)
    model = CalibratedClassifierCV(FrozenEstimator(inner) if is_frozen else inner, cv=2)
    actual = ShiftAdapter(model).fit(X, labels, X_target=TARGET).predict_proba(X)
    expected = model.fit(X, labels, sample_weight=brute_weights(X, TARGET)).predict_proba(X)
    assert_allclose(actual, expected, rtol=1e-6)


class Swallowing(LinearRegression):
    def fit(self, X, y, **ignored):
        return super().fit(X, y)


@pytest.mark.parametrize(
    ("adapter", "arguments", "message"),
    [
        (ShiftAdapter(KNeighborsRegressor()), {}, "KNeighborsRegressor takes no"),
        (ShiftAdapter(scaled(KNeighborsRegressor())), {}, "KNeighborsRegressor takes no"),
        (ShiftAdapter(GridSearchCV(KNeighborsRegressor(), {})), {}, "KNeighborsRegressor takes no"),
        (ShiftAdapter(CalibratedClassifierCV(KNeighborsClassifier())), {}, "Classifier takes no"),
        (ShiftAdapter(CalibratedClassifierCV(scaled(LogisticRegression()))), {}, "a pipeline"),
        (ShiftAdapter(Swallowing()), {}, "Swallowing takes no"),
        (ShiftAdapter(GridSearchCV(scaled(LinearRegression()), {})), {}, "holds a pipeline"),
        (ShiftAdapter(LinearRegression(), blend=1.5), {}, "from 0 to 1"),
        (ShiftAdapter(LinearRegression()), {"sample_weight": Y}, "sets `sample_weight` itself"),
    ],
)
def test_refusals(adapter, arguments, message):
    with pytest.raises(InputError, match=message):
        adapter.fit(X, Y, **{"X_target": TARGET, **arguments})


def test_a_correction_that_cannot_reach_the_target_warns_and_keeps_weights_positive():
    with pytest.warns(MatchWarning, match="could not balance"):
        adapter = ShiftAdapter(LinearRegression(), debias=True).fit(X, Y, X_target=TARGET + 3)
    assert adapter.weights_.min() >= 0
    assert adapter.weights_.mean() == pytest.approx(1)
