"""Cross-validation and searches, against folds that are matched by brute force."""

import pickle

import numpy as np
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from nnquery import InputError, MatchWarning, shift
from tests.shift.tables import brute_weights, curved, nearest, shifted

X, _ = shifted(600)
# As long as X, which is when scikit-learn cuts an argument of `fit` into folds.
_, TARGET = shifted(800, seed=5)
Y = curved(X)
MSE = "neg_mean_squared_error"


def by_hand(folds, adapt=False):
    scores = []
    for train, test in folds:
        weights = brute_weights(X[train], TARGET) if adapt else None
        model = LinearRegression().fit(X[train], Y[train], weights)
        donors = test[nearest(X[test], TARGET)[:, 0]]
        scores.append(-np.mean((model.predict(X[donors]) - Y[donors]) ** 2))
    return scores


@pytest.mark.parametrize("form", [np.array, pl.DataFrame, lambda Z: pl.DataFrame(Z).to_pandas()])
def test_each_fold_is_matched_afresh(form):
    found = shift.cross_val_score(LinearRegression(), form(X), Y, form(TARGET), cv=3, scoring=MSE)
    assert_allclose(found, by_hand(KFold(3).split(X)))


def test_groups_reach_the_splitter():
    groups, cv = np.arange(len(X)) % 6, GroupKFold(3)
    found = shift.cross_val_score(
        LinearRegression(), X, Y, TARGET, cv=cv, scoring=MSE, groups=groups
    )
    assert_allclose(found, by_hand(cv.split(X, groups=groups)))


@pytest.mark.parametrize("routing", [False, True])
def test_an_adapter_is_fitted_to_the_whole_target(routing):
    adapter = shift.ShiftAdapter(LinearRegression())
    expected = by_hand(KFold(3).split(X), adapt=True)
    with sklearn.config_context(enable_metadata_routing=routing):
        assert_allclose(shift.cross_val_score(adapter, X, Y, TARGET, cv=3, scoring=MSE), expected)
        scorer = shift.make_scorer(TARGET, scoring=MSE)
        search = GridSearchCV(adapter, {"blend": [0, 1]}, scoring=scorer, cv=3)
        search.fit(X, Y, X_target=pl.LazyFrame(TARGET))
    means = [np.mean(expected), np.mean(by_hand(KFold(3).split(X)))]
    assert_allclose(search.cv_results_["mean_test_score"], means)
    assert search.best_params_ == {"blend": 0}


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_a_search_chooses_for_the_target_and_pickles():
    model, grid = DummyRegressor(strategy="constant"), {"constant": [0.0, 0.4]}
    assert GridSearchCV(model, grid, scoring=MSE).fit(X, X[:, 0]).best_params_ == {"constant": 0}
    scorer = shift.make_scorer(TARGET, scoring={"mse": MSE, "fit": "r2"}, k=2)
    search = GridSearchCV(model, grid, scoring=scorer, refit="mse", cv=3).fit(X, X[:, 0])
    assert search.best_params_ == {"constant": 0.4}
    restored = pickle.loads(pickle.dumps(search))
    expected = shift.estimate_score(search, X, X[:, 0], TARGET, scoring="r2", k=2).value
    assert restored.scorer_(restored, X, X[:, 0])["fit"] == expected


def test_a_search_fitted_with_weights_takes_the_scorer_among_others():
    scoring = {"target": shift.make_scorer(TARGET, scoring=MSE), "source": MSE}
    search = GridSearchCV(LinearRegression(), {}, scoring=scoring, refit="target", cv=2)
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        search.fit(X, Y, sample_weight=np.ones(len(X)))
    expected = shift.cross_val_score(LinearRegression(), X, Y, TARGET, cv=2, scoring=MSE)
    assert_allclose(search.best_score_, expected.mean())


def test_mistakes_are_errors_and_not_nan_scores():
    with pytest.raises(InputError, match="no option 'kk'"):
        shift.make_scorer(TARGET, kk=1)
    with pytest.raises(InputError, match="whole number"):
        shift.make_scorer(TARGET, k=0)
    with pytest.raises(InputError, match="takes no `sample_weight`"):
        shift.make_scorer(TARGET, scoring="neg_max_error")
    with pytest.raises(InputError, match="2 columns and X_target has 1"):
        shift.cross_val_score(LinearRegression(), X, Y, TARGET[:, :1])
    with pytest.raises(InputError, match="takes one score"):
        shift.cross_val_score(LinearRegression(), X, Y, TARGET, scoring=["r2", MSE])


def test_folds_with_the_same_fault_warn_once():
    with pytest.warns(MatchWarning, match="overlap is poor") as caught:
        shift.cross_val_score(LinearRegression(), X, Y, TARGET / 100, scoring=MSE)
    assert len(caught) == 1
