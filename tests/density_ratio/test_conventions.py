"""scikit-learn's conventions, the kinds of table, and the optional dependency."""

import doctest
import importlib
import pickle
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nnquery import InputError
from nnquery.density_ratio import (
    KLIEP,
    BayesClassifier,
    NaiveBayesKLIEP,
    NeymanPearsonClassifier,
    learn_missingness,
)


def exceptions(estimator):
    if isinstance(estimator, KLIEP | NaiveBayesKLIEP):
        return {
            "check_fit_score_takes_y": "The second argument is named denominator, not y.",
            "check_n_features_in_after_fitting": "It passes score's second argument as y=.",
        }
    if isinstance(estimator, NeymanPearsonClassifier):
        return {"check_classifiers_train": "It wants 83% accuracy, which alpha=0.4 gives up."}
    return {}


@pytest.mark.sweep
# The checks' tables are tiny and often separable, which needs a ridge and a lax alpha and delta.
@parametrize_with_checks(
    [
        KLIEP(ridge=0.1),
        KLIEP("rbf", ridge=0.1, width=1.0),
        NaiveBayesKLIEP(ridge=0.1),
        BayesClassifier(KLIEP(ridge=0.1)),
        NeymanPearsonClassifier(KLIEP(ridge=0.1), alpha=0.4, delta=0.6),
    ],
    expected_failed_checks=exceptions,
)
@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def labelled():
    """Two classes that differ in spread alone."""
    y = np.repeat([0, 1], 300)
    return np.random.default_rng(0).normal(10, 3 - 1.5 * y[:, None], (600, 2)), y


def high_values(z):
    return 0.5 * (z[:, 0] > 10)


def hidden(X, y):
    absent = (y == 1) & (np.random.default_rng(1).uniform(size=len(y)) < high_values(X))
    return np.where(absent[:, None], np.nan, X)


def test_a_pipeline_takes_one_table_and_labels(labelled):
    X, y = labelled
    pipeline = make_pipeline(StandardScaler(), KLIEP("quadratic")).fit(X, y)
    assert_allclose(pipeline.predict(X), KLIEP("quadratic").fit(X[y == 1], X[y == 0]).predict(X))


def test_a_pipeline_that_would_transform_one_sample_only_is_refused(labelled):
    X, y = labelled
    pipeline = make_pipeline(StandardScaler(), KLIEP(ridge=1))
    with pytest.raises(InputError, match="transforms only its first argument"):
        pipeline.fit(X[y == 1], X[y == 0])
    with pytest.raises(InputError, match="transforms only its first argument"):
        pipeline.fit(X, y).score(X[y == 1], X[y == 0])


def test_labels_in_a_table_of_one_column_are_not_taken_for_a_sample(labelled):
    X, y = labelled
    with pytest.raises(InputError, match="looks like labels"):
        KLIEP().fit(X[:, :1], y[:, None])
    binary = KLIEP().fit([[0], [1], [1], [1]], [[0], [0], [1], [1]])
    assert_allclose(binary.predict([0, 1]), [0.5, 1.5])


def test_arrow_tables_are_matched_by_their_names(labelled):
    X, y = labelled
    first, second = (pl.DataFrame(X[y == label], ["a", "b"]).to_arrow() for label in (1, 0))
    assert_allclose(KLIEP().fit(first, second).coef_, KLIEP().fit(X, y).coef_)
    with pytest.raises(InputError, match="same order"):
        KLIEP().fit(first, second.select(["b", "a"]))


def test_arrow_times_are_refused():
    table = pl.select(t=pl.int_range(50).cast(pl.Date)).to_arrow()
    with pytest.raises(InputError, match="must be numeric, unlike 't'"):
        KLIEP().fit(table, table)


def test_a_series_named_as_the_only_column_is_a_sample():
    first, second = pl.Series("k", [0, 1, 2, 0, 2] * 4), pl.Series("k", [0, 2, 2, 2] * 5)
    assert_allclose(KLIEP().fit(first.to_frame(), second).coef_, KLIEP().fit(first, second).coef_)


def test_weights_of_another_length_are_refused(labelled):
    with pytest.raises(InputError, match="sample_weight"):
        BayesClassifier(KLIEP()).fit(*labelled).score(*labelled, sample_weight=[1, 2])


def test_a_function_written_for_one_row_is_told_what_it_gets(labelled):
    with pytest.raises(ValueError, match="all the observed rows at once"):
        KLIEP().fit(hidden(*labelled), labelled[1], lambda z: 0.5 if z[0] > 10 else 0)


def test_a_classifier_fits_in_a_pipeline(labelled):
    model = BayesClassifier(KLIEP("quadratic"))
    expected = clone(model).fit(*labelled).predict_proba(labelled[0])
    pipeline = make_pipeline(StandardScaler(), model).fit(*labelled)
    assert_allclose(pipeline.predict_proba(labelled[0]), expected)


def test_a_search_routes_the_missingness_to_fit_and_score(labelled):
    with sklearn.config_context(enable_metadata_routing=True):
        model = KLIEP().set_fit_request(numerator_missing=True)
        model.set_score_request(numerator_missing=True)
        search = GridSearchCV(model, {"features": ["linear", "quadratic"]}, cv=StratifiedKFold(3))
        search.fit(hidden(*labelled), labelled[1], numerator_missing=high_values)
    assert search.best_params_ == {"features": "quadratic"}


def test_a_search_over_a_classifier_with_missing_rows(labelled):
    model = BayesClassifier(KLIEP(), missing={1: high_values})
    search = GridSearchCV(model, {"ratio__features": ["linear", "quadratic"]}, cv=3)
    search.fit(hidden(*labelled), labelled[1])
    assert search.best_params_ == {"ratio__features": "quadratic"}


def test_a_fold_of_one_label_is_not_taken_for_a_sample(labelled):
    X, y = labelled
    with pytest.raises(InputError, match="StratifiedKFold"):
        cross_val_score(KLIEP(), X[:, :1], y, cv=5, error_score="raise")


def test_a_learned_function_survives_cloning_and_pickling(labelled):
    X, y = labelled
    observed = hidden(X, y)
    function = learn_missingness(observed[y == 1], X[np.isnan(observed[:, 0])][:30])
    model = BayesClassifier(KLIEP("rbf", centers=10, width=1), missing={1: function})
    expected = model.fit(observed, y).predict_proba(X)
    assert_array_equal(clone(model).fit(observed, y).predict_proba(X), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)


def test_a_failed_fit_leaves_no_earlier_model_behind():
    model = KLIEP().fit([0, 1, 1], [0, 1])
    with pytest.raises(InputError):
        model.fit([5], [0, 1])
    with pytest.raises(NotFittedError):
        model.predict([0])


FORMS = {
    "list": list,
    "array": lambda v: np.array(v, dtype=float),
    "column": lambda v: np.array(v, dtype=np.float32)[:, None],
    "masked": lambda v: np.ma.masked_equal([-9 if x is None else x for x in v], -9),
    "polars": lambda v: pl.DataFrame({"z": v}),
    "polars NaN": lambda v: pl.DataFrame({"z": np.array(v, dtype=float)}),
    "polars decimal": lambda v: pl.DataFrame({"z": v}).cast(pl.Decimal(5, 2)),
    "polars boolean": lambda v: pl.DataFrame({"z": v}).cast(pl.Boolean),
    "polars series": lambda v: pl.Series(f"any name {len(v)}", v),
    "pandas": lambda v: pd.DataFrame({"z": v}),
    "pandas nullable": lambda v: pd.DataFrame({"z": v}, dtype="Int64"),
    "pandas arrow": lambda v: pd.DataFrame({"z": v}, dtype="double[pyarrow]"),
    "pandas series": lambda v: pd.Series(v, dtype="Int64", name=f"any name {len(v)}"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_kind_of_table_gives_the_same_ratio(form):
    model = KLIEP().fit(form([0, 1, None, None]), form([0, 1]), lambda z: 2 / 3 * z)
    assert_allclose(model.predict(form([1, 0, 1])), [1.5, 0.5, 1.5])


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_column_names_are_recorded_and_checked(frame):
    table = frame({"a": [0, 1, 0, 2], "b": [0, 0, 1, 3]})
    model = KLIEP().fit(table, table)
    assert list(model.feature_names_in_) == ["a", "b"]
    with pytest.raises(InputError, match="same order"):
        model.predict(table[["b", "a"]])
    with pytest.raises(InputError, match="3 features"), pytest.warns(UserWarning, match="names"):
        model.predict(np.zeros((1, 3)))
    with pytest.raises(InputError, match=r"(?s)the denominator.*same order"):
        KLIEP().fit(table, table[["b", "a"]])
    with pytest.raises(InputError, match="Only one of the two samples has column names"):
        KLIEP().fit(table.to_numpy(), table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pl.DataFrame({"z": ["1", "NA"]}), "numeric, unlike 'z'"),
        (pl.DataFrame({"z": [date(2020, 1, 1), None]}), "numeric, unlike 'z'"),
        (pd.DataFrame({"z": pd.to_datetime(["2020-01-01", None])}), "numeric, unlike 'z'"),
        (pd.DataFrame({"z": [1, 2]}, dtype="category"), "numeric, unlike 'z'"),
        (pl.LazyFrame({"z": [1, 2]}), "collect"),
        ([0, np.inf], "infinity"),
        ([0, 1e200], "too large"),
        ([], "0 sample"),
    ],
)
def test_unusable_tables_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        KLIEP().fit(table, table)


def test_without_scikit_learn_the_import_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None; import nnquery; import nnquery.density_ratio"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr.splitlines()[-1].startswith("ImportError")
    assert 'pip install ".[shift]"' in run.stderr


@pytest.mark.parametrize("item", [KLIEP, NaiveBayesKLIEP, BayesClassifier, learn_missingness])
def test_docstring_examples(item):
    results = doctest.testmod(importlib.import_module(item.__module__))
    assert results.attempted
    assert not results.failed
