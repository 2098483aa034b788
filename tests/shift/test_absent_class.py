"""A target that lies away from one of three classes."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC

from nnquery import shift
from tests.shift.tables import nearest

RANDOM = np.random.default_rng(0)
X, TARGET = RANDOM.uniform(0, 3, (900, 1)), RANDOM.uniform(1.5, 3, (600, 1))
Y, HIDDEN = X[:, 0].astype(int), TARGET[:, 0].astype(int)
NOISY = np.where(X[:, 0] > 1, 1 + (X[:, 0] + RANDOM.normal(0, 0.3, 900) > 2), 0)
MODEL, DONORS = LogisticRegression().fit(X, NOISY), nearest(X, TARGET)[:, 0]


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        LinearSVC(),
        CalibratedClassifierCV(LinearSVC()),
        LogisticRegression(class_weight="balanced"),
        RandomForestClassifier(10, class_weight="balanced", random_state=0),
    ],
    ids=repr,
)
def test_an_adapted_classifier_keeps_its_labels(model):
    adapted = shift.ShiftAdapter(model).fit(X, Y, X_target=TARGET)
    assert adapted.score(TARGET, HIDDEN) > 0.95
    assert adapted.classes_.tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_a_score_for_each_class_keeps_each_in_its_place():
    scoring = metrics.make_scorer(metrics.recall_score, average=None)
    found = shift.estimate_score(MODEL, X, NOISY, TARGET, scoring=scoring)
    recalls = metrics.recall_score(NOISY[DONORS], MODEL.predict(X[DONORS]), average=None)
    assert found.value == pytest.approx([0, *recalls])
    assert found.unweighted.shape == found.low.shape == (3,)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_an_area_weighted_by_class_has_an_interval():
    found = shift.estimate_score(MODEL, X, NOISY, TARGET, scoring="roc_auc_ovr_weighted")
    truth, chances = NOISY[DONORS], MODEL.predict_proba(X[DONORS])
    areas = [metrics.roc_auc_score(truth == each, chances[:, each]) for each in (1, 2)]
    assert found.value == pytest.approx(np.average(areas, weights=np.bincount(truth)[1:]))
    assert found.low < found.value < found.high
