"""scikit-learn's estimator checks, the docstrings, and the optional dependency."""

import doctest
import importlib
import subprocess
import sys

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from nnquery import shift


class OntoItself(shift.ShiftAdapter):
    """The checks give no target, so this runs them through the matcher too."""

    def fit(self, X, y=None):
        return super().fit(X, y, X_target=X)


def exceptions(estimator):
    if not isinstance(estimator, OntoItself):
        return {}
    wording = "The matcher refuses it first, with an InputError in its own words."
    return {
        "check_complex_data": wording,
        "check_dtype_object": wording,
        "check_estimators_empty_data_messages": wording,
    }


@pytest.mark.sweep
@parametrize_with_checks(
    [shift.ShiftAdapter(Ridge()), shift.ShiftAdapter(LogisticRegression()), OntoItself(Ridge())],
    expected_failed_checks=exceptions,
)
@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
def test_feature_names():
    check_dataframe_column_names_consistency("ShiftAdapter", OntoItself(Ridge()))


def test_without_scikit_learn_the_import_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None; import nnquery.shift"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr.splitlines()[-1].startswith("ImportError")
    assert 'pip install ".[shift]"' in run.stderr


@pytest.mark.parametrize("item", [shift.weights, shift.estimate_score, shift.ShiftAdapter])
def test_docstring_examples(item):
    results = doctest.testmod(importlib.import_module(item.__module__))
    assert results.attempted
    assert not results.failed
