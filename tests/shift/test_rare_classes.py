"""Scores that count a class alike, however few labelled rows it has."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

from nnquery import ReliabilityWarning, shift
from tests.shift.tables import classes_of, shifted

X, TARGET = shifted(600, by=0.1)
LABELS = classes_of(X, list("abc"))
MODEL = LogisticRegression().fit(X, LABELS)


class Never(ClassifierMixin, BaseEstimator):
    classes_ = np.array([0, 1])

    def predict(self, X):
        return np.zeros(len(X), dtype=int)


@pytest.mark.parametrize("options", [{}, {"scale": "learned", "k": 1, "debias": False}])
def test_a_recall_of_0_has_wilsons_upper_limit(options):
    """Each target row is a labelled one, so the 20 positive rows keep equal weights."""
    y, rows = np.arange(600) % 30 == 0, np.arange(600.0)[:, None]
    found = shift.estimate_score(Never(), rows, 1 * y, rows, scoring="recall", on=0, **options)
    assert (found.value, found.low) == (0, 0)
    assert found.high == pytest.approx(binomtest(0, 20).proportion_ci(method="wilson").high)


def test_a_balanced_accuracy_reaches_half_as_far():
    y, rows = np.arange(600) % 30 == 0, np.arange(600.0)[:, None]
    found = shift.estimate_score(Never(), rows, 1 * y, rows, scoring="balanced_accuracy")
    limits = (binomtest(k, n).proportion_ci(method="wilson") for k, n in [(580, 580), (0, 20)])
    assert [found.low, found.high] == pytest.approx(
        [next(limits).low / 2, (1 + next(limits).high) / 2]
    )


def test_common_classes_are_hardly_widened():
    found = shift.estimate_score(MODEL, X, LABELS, TARGET, scoring="f1_macro", on="prediction")
    assert found.high - found.low == pytest.approx(2 * 1.97 * found.se, rel=0.01)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("scoring", ["balanced_accuracy", "f1_macro", "roc_auc_ovo"])
def test_a_class_that_no_labelled_row_has_is_named(scoring):
    kept = LABELS != "c"
    with pytest.warns(ReliabilityWarning, match="class 'c' .* no labelled row"):
        shift.estimate_score(MODEL, X[kept], LABELS[kept], X[kept], scoring=scoring)


@pytest.mark.parametrize("scoring", ["accuracy", "f1_weighted", "roc_auc_ovo_weighted"])
def test_it_is_no_matter_to_a_score_that_weighs_classes_by_their_size(scoring):
    kept = LABELS != "c"
    assert shift.estimate_score(MODEL, X[kept], LABELS[kept], X[kept], scoring=scoring).value > 0


def test_an_auc_needs_five_rows_of_each_class():
    def estimate(rows):
        kept = (LABELS != "c") | (np.cumsum(LABELS == "c") <= rows)
        return shift.estimate_score(MODEL, X[kept], LABELS[kept], X[kept], scoring="roc_auc_ovr")

    assert estimate(5).se > 0
    with pytest.warns(ReliabilityWarning, match="only 4.0 effective"):
        estimate(4)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        (metrics.f1_score, {"average": "macro"}),
        (metrics.roc_auc_score, {"multi_class": "ovr", "response_method": "predict_proba"}),
    ],
)
def test_labels_of_none_mean_all_the_classes(metric, options):
    scorer = metrics.make_scorer(metric, labels=None, **options)
    found = shift.estimate_score(MODEL, X, LABELS, X, scoring=scorer)
    assert found.value == pytest.approx(scorer(MODEL, X, LABELS))


@pytest.mark.parametrize("scoring", ["roc_auc_ovo", "roc_auc_ovo_weighted"])
@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
def test_one_class_makes_no_pair(scoring):
    is_first = np.asarray(LABELS) == "a"
    with pytest.warns(ReliabilityWarning, match="is undefined"):
        found = shift.estimate_score(MODEL, X[is_first], LABELS[is_first], X, scoring=scoring)
    assert np.isnan([found.value, found.unweighted]).all()
