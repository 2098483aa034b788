"""`shift.estimate_score`, against the score of each target row's nearest labelled row."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import nnquery
from nnquery import InputError, MatchWarning, ReliabilityWarning, shift
from nnquery.shift._validation import Score
from tests.shift.tables import classes_of, curved, nearest, shifted

X, TARGET = shifted(columns=1)
DONORS = nearest(X, TARGET)[:, 0]
MSE = "neg_mean_squared_error"


def cost(truth, predicted, sample_weight=None):
    return np.average(np.where(predicted > truth, 3, 1) * abs(predicted - truth), 0, sample_weight)


def relative_error(truth, predicted, sample_weight=None):
    return cost(truth, predicted, sample_weight) / np.average(truth, 0, sample_weight)


def loss(function, **options):
    return metrics.make_scorer(function, greater_is_better=False, **options)


def fitted(task):
    two = np.column_stack([curved(X), 2 * curved(X, seed=2)])
    model, y = {
        "regression": (LinearRegression(), curved(X)),
        "outputs": (LinearRegression(), two),
        "binary": (LogisticRegression(), classes_of(X, [0, 1])),
        "words": (LogisticRegression(), classes_of(X, ["yes", "no"])),
        "classes": (LogisticRegression(), classes_of(X, ["c", "a", "b"])),
        "labels": (DecisionTreeClassifier(max_depth=2), (two > [5.5, 11]).astype(int)),
    }[task]
    return model.fit(X, y), y


MEANS = [
    *[("regression", n) for n in metrics.get_scorer_names() if n.startswith("neg_mean_")],
    ("regression", loss(metrics.mean_pinball_loss, alpha=0.9)),
    ("regression", loss(metrics.mean_tweedie_deviance, power=1.5)),
    ("regression", loss(cost)),
    ("outputs", MSE),
    ("outputs", loss(metrics.mean_absolute_error, multioutput=[0.2, 0.8])),
    ("outputs", loss(metrics.mean_absolute_error, multioutput="raw_values")),
    *[
        (task, name)
        for task in ("binary", "words", "classes")
        for name in (None, "accuracy", "neg_log_loss")
    ],
    ("binary", "neg_brier_score"),
    ("classes", "neg_brier_score"),
    ("binary", loss(metrics.brier_score_loss, response_method="predict_proba", pos_label=0)),
    ("classes", "top_k_accuracy"),
    ("labels", "accuracy"),
    ("labels", loss(metrics.hamming_loss)),
    ("labels", metrics.make_scorer(metrics.f1_score, average="samples", zero_division=1)),
]
SMOOTH = [
    *[("regression", name) for name in (None, "r2", "neg_root_mean_squared_error")],
    ("regression", "explained_variance"),
    ("regression", "neg_root_mean_squared_log_error"),
    ("outputs", "r2"),
    ("outputs", loss(metrics.root_mean_squared_error, multioutput="raw_values")),
    *[("binary", name) for name in ("roc_auc", "f1", "average_precision", "balanced_accuracy")],
    *[("words", name) for name in ("roc_auc", "matthews_corrcoef")],
    *[("classes", name) for name in ("f1_macro", "precision_weighted", "roc_auc_ovr")],
    *[("classes", f"roc_auc_{name}") for name in ("ovr_weighted", "ovo", "ovo_weighted")],
    ("classes", metrics.make_scorer(metrics.recall_score, average=None)),
    ("labels", "roc_auc"),
]
OTHERS = [
    ("regression", "neg_median_absolute_error"),
    ("regression", loss(relative_error)),
    ("regression", lambda model, X, y, sample_weight=None: model.score(X, y, sample_weight)),
    ("binary", metrics.make_scorer(metrics.accuracy_score, normalize=False)),
    (
        "binary",
        metrics.make_scorer(metrics.roc_auc_score, response_method="predict_proba", max_fpr=0.3),
    ),
]


@pytest.mark.sweep
@pytest.mark.parametrize(("task", "scoring"), MEANS + SMOOTH + OTHERS)
def test_the_value_is_the_score_of_the_borrowed_rows(task, scoring):
    model, y = fitted(task)
    scorer = metrics.check_scoring(model, scoring)
    found = shift.estimate_score(model, X, y, TARGET, scoring=scoring)
    assert_allclose(found.value, scorer(model, X[DONORS], y[DONORS]))
    assert_allclose(found.unweighted, scorer(model, X, y))
    assert found.effective_sample_size == pytest.approx(300**2 / (np.bincount(DONORS) ** 2).sum())
    if (task, scoring) in OTHERS:
        assert found.se is found.low is found.high is None
    else:
        assert np.all((found.low < found.value) & (found.value < found.high))
        assert_allclose(found.high - found.low, 4 * found.se, rtol=0.25)


@pytest.mark.sweep
@pytest.mark.parametrize(("task", "scoring"), SMOOTH)
def test_a_linearised_value_is_the_change_from_one_more_such_row(task, scoring):
    model, y = fitted(task)
    copies = np.repeat(np.arange(len(X)), counts := 20 + 30 * np.bincount(DONORS, minlength=len(X)))
    scorer = metrics.check_scoring(model, scoring)
    values = Score("score", scoring and scorer, model, X, y).row_values(counts * 1.0).values
    before = scorer(model, X[copies], y[copies])
    for row in (0, 7, 100):
        more = np.append(copies, row)
        change = (scorer(model, X[more], y[more]) - before) * len(more)
        assert_allclose(values[row] - before, change, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"k": 3}, {"debias": True}], ids=str)
@pytest.mark.parametrize("target", ["table", "population"])
def test_the_interval_is_that_of_a_query(options, target):
    model, y = fitted("regression")
    labelled = pl.DataFrame({"x": X[:, 0], "score": -((y - model.predict(X)) ** 2)})
    query = nnquery.onto(labelled, pl.DataFrame(TARGET, ["x"]), "x", **options)
    expected = query.with_intervals(0.9, target).select(pl.col("score").mean()).row(0)
    found = shift.estimate_score(
        model, X, y, TARGET, scoring=MSE, level=0.9, target=target, **options
    )
    assert_allclose([found.value, found.se, found.low, found.high], expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_intervals_cover_the_targets_true_score():
    model, _ = fitted("regression")
    covered = naive = 0
    for seed in range(100):
        valid, target = shifted(600, columns=1, seed=seed)
        errors = [
            np.random.default_rng([seed, i + 1]).normal(size=len(Z))
            for i, Z in enumerate((valid, target))
        ]
        y, hidden = (
            model.predict(Z) + e * np.exp(Z[:, 0] / 2)
            for Z, e in zip((valid, target), errors, strict=True)
        )
        truth = -metrics.mean_absolute_error(hidden, model.predict(target))
        found = shift.estimate_score(model, valid, y, target, scoring="neg_mean_absolute_error")
        covered += found.low <= truth <= found.high
        naive += abs(found.unweighted - truth) <= found.high - found.value
    assert 89 <= covered <= 99
    assert naive < covered - 10


def test_several_scores_give_a_dict():
    model, y = fitted("binary")
    found = shift.estimate_score(model, X, y, TARGET, scoring=["accuracy", "roc_auc"])
    assert found == {n: shift.estimate_score(model, X, y, TARGET, scoring=n) for n in found}
    assert list(found) == ["accuracy", "roc_auc"]


@pytest.mark.sweep
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("library", [pl, pd])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_frames_pipelines_and_metadata_routing(library, routing, scoring):
    _, y = fitted("words")
    frame, target = (library.DataFrame({"x": Z[:, 0]}) for Z in (X, TARGET))
    model = make_pipeline(StandardScaler(), LogisticRegression())
    expected = shift.estimate_score(model.fit(X, y), X, y, TARGET, scoring=scoring)
    labels = library.Series(y.tolist())
    with sklearn.config_context(enable_metadata_routing=routing):
        found = shift.estimate_score(
            model.fit(frame, labels), frame, labels, target, scoring=scoring
        )
    assert (found.value, found.se) == pytest.approx((expected.value, expected.se))


@pytest.mark.parametrize("names", [[0, 1], [1, 2], ["no", "yes"], ["a", "b", "c"]], ids=str)
@pytest.mark.parametrize("present", [0, 1])
def test_a_slice_with_one_class_is_scored_against_all_the_models_classes(names, present):
    model = LogisticRegression().fit(X, classes_of(X, names))
    y = np.full(len(X), names[present])
    given = model.predict_proba(X[DONORS])
    found = shift.estimate_score(model, X, y, TARGET, scoring=["neg_log_loss", "neg_brier_score"])
    squares = ((given - np.eye(len(names))[present]) ** 2).sum(axis=1).mean()
    assert found["neg_log_loss"].value == pytest.approx(np.log(given[:, present]).mean())
    assert found["neg_brier_score"].value == pytest.approx(-squares / (2 if len(names) == 2 else 1))
    assert all(estimate.se > 0 for estimate in found.values())


@pytest.mark.parametrize(("task", "scoring"), [("binary", "roc_auc"), ("classes", "roc_auc_ovr")])
def test_a_score_that_needs_two_classes_is_nan_with_a_warning(task, scoring):
    model, y = fitted(task)
    y[DONORS] = y[0]
    with pytest.warns((ReliabilityWarning, UndefinedMetricWarning)) as caught:
        found = shift.estimate_score(model, X, y, TARGET, scoring=scoring)
    assert "all of one class" in str(caught.pop(ReliabilityWarning).message)
    assert np.isnan(found.value)
    assert np.isfinite(found.unweighted)


def test_a_macro_average_leaves_out_classes_that_the_target_lacks():
    y = np.digitize(X[:, 0], [-1, 0.5])
    model = DecisionTreeClassifier().fit(X, y)
    assert shift.estimate_score(model, X, y, X[y > 0], scoring="f1_macro").value == 1


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (TARGET + 4, "outside the donors' range"),
        (TARGET / 100, "effective rows"),
        (TARGET / 10, "times as dense"),
    ],
)
def test_poor_overlap_warns_whatever_the_score(target, message):
    model, y = fitted("regression")
    with pytest.warns(MatchWarning, match=message) as caught:
        shift.estimate_score(model, X, y, target, scoring="r2")
    assert [warning.filename for warning in caught] == [__file__]


def test_a_biased_interval_warns():
    source, target = shifted(columns=8, by=0.3)
    model = DummyRegressor().fit(source, curved(source))
    with pytest.warns(ReliabilityWarning, match=f"`{MSE}` is doubtful.*Use `debias`"):
        shift.estimate_score(model, source, curved(source), target, scoring=MSE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scoring": "neg_max_error"}, "takes no `sample_weight`"),
        ({"scoring": lambda model, X, y, **ignored: 0}, "takes no `sample_weight`"),
        ({"scoring": loss(lambda truth, predicted, **ignored: 0)}, "takes no `sample_weight`"),
        ({"scoring": "mean_squared_error"}, "Did you mean 'neg_mean_squared_error'"),
        ({"scoring": metrics.r2_score}, "make_scorer"),
        ({"scoring": []}, "list of names"),
        ({"level": 95}, "between 0 and 1"),
        ({"y_valid": [1, 2]}, "equally long"),
        ({"model": StandardScaler()}, "StandardScaler.score takes no"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    model, y = fitted("regression")
    with pytest.raises(InputError, match=message):
        shift.estimate_score(
            **{"model": model, "X_valid": X, "y_valid": y, "X_target": TARGET, **arguments}
        )


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("reduce", [np.mean, np.sum])
def test_a_users_mean_or_total_of_weighted_losses_is_the_targets(reduce):
    def loss(truth, predicted, sample_weight=None):
        return reduce((1 if sample_weight is None else sample_weight) * abs(truth - predicted))

    y = curved(X)
    model = LinearRegression().fit(X, y)
    found = shift.estimate_score(model, X, y, TARGET, scoring=metrics.make_scorer(loss))
    assert found.value == pytest.approx(loss(y[DONORS], model.predict(X[DONORS])))
