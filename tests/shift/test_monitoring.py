"""Scores matched on the model's prediction or on a learned distance, and by period or segment."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from nnquery import InputError, MatchWarning, ReliabilityWarning, shift
from tests.shift.monitored import LABELS, MAE, MODEL, NAMES, NEW, TARGET, VALID, X, with_labels
from tests.shift.tables import classes_of, curved, nearest, shifted

MONTHS = NEW.with_columns(month=pl.int_range(pl.len()) % 3)


@pytest.mark.parametrize(
    ("model", "y", "predict"),
    [
        (LogisticRegression(), LABELS, lambda model, X: model.predict_proba(X)[:, 1:]),
        (LogisticRegression(), classes_of(X, list("cab")), LogisticRegression.predict_proba),
        (LinearSVC(), LABELS, lambda model, X: model.decision_function(X)[:, None]),
        (LinearRegression(), curved(X), lambda model, X: model.predict(X)[:, None]),
    ],
    ids=["binary", "classes", "margin", "regression"],
)
def test_rows_borrow_from_the_ten_nearest_in_prediction(model, y, predict):
    model.fit(X, y)
    donors = nearest(predict(model, X), predict(model, TARGET), k=10).ravel()
    found = shift.estimate_score(model, X, y, TARGET, on="prediction")
    assert found.value == pytest.approx(model.score(X[donors], y[donors]))
    assert shift.make_scorer(TARGET, on="prediction")(model, X, y) == found.value


def test_the_prediction_can_join_other_columns():
    found = shift.estimate_score(MODEL, VALID, LABELS, MONTHS, on=["prediction", "b"])
    source, target = (np.c_[MODEL.predict_proba(t)[:, 1], t["b"]] for t in (VALID, NEW))
    donors = nearest(source, target)[:, 0]
    assert found.value == pytest.approx(MODEL.score(VALID[donors], LABELS[donors]))


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize(
    ("star", "names", "scale"),
    [
        ("*", NAMES, "standard"),
        (["*", "prediction"], [*NAMES, "prediction"], "standard"),
        ("*", None, "learned"),
    ],
)
def test_a_star_takes_every_column(star, names, scale):
    found, expected = (
        shift.estimate_score(MODEL, VALID, LABELS, MONTHS, on=on, scale=scale)
        for on in (star, names)
    )
    assert found == expected


def test_a_column_named_prediction_is_that_column():
    valid, new = (table.rename({"b": "prediction"}) for table in (VALID, NEW))
    model = LogisticRegression().fit(valid, LABELS)
    found = shift.estimate_score(model, valid, LABELS, new, on="prediction")
    assert found == shift.estimate_score(MODEL, VALID, LABELS, NEW, on="b")


@pytest.mark.parametrize(
    "options", [{"on": "a"}, {"on": "prediction"}, {"on": ["a", "b"], "debias": True}], ids=str
)
def test_a_period_has_the_figures_that_it_would_have_alone(options):
    def monitor(target):
        scores = ["roc_auc", "accuracy"]
        return shift.estimate_score(
            MODEL, VALID, LABELS, target, scoring=scores, by="month", **options
        )

    found = monitor(MONTHS.with_columns(pl.col("b") * (1 - 0.3 * pl.col("month"))))
    assert found.columns[:5] == ["month", "rows", "effective_sample_size", "roc_auc", "roc_auc_se"]
    assert found.select("month", "rows").rows() == [(0, 150), (1, 150), (2, 150)]
    assert found.row(0) == pytest.approx(monitor(MONTHS.filter(month=0)).row(0))


def test_a_period_is_scored_as_a_target_of_its_own():
    found = shift.estimate_score(MODEL, VALID, LABELS, MONTHS, scoring="f1", by="month", on="a")
    for month, *figures in found.drop("rows", "effective_sample_size").rows():
        part = MONTHS.filter(month=month)
        alone = shift.estimate_score(MODEL, VALID, LABELS, part, scoring="f1", on="a")
        assert figures == pytest.approx([alone.value, alone.se, alone.low, alone.high])


@pytest.mark.parametrize(
    ("by", "name"),
    [
        (MONTHS["month"], "month"),
        (MONTHS["month"].to_list(), "group"),
        (pd.Series(MONTHS["month"].to_numpy()), "group"),
    ],
    ids=["polars", "list", "pandas"],
)
def test_periods_can_be_given_as_labels(by, name):
    found = shift.estimate_score(MODEL, VALID, LABELS, NEW, by=by, on="a")
    expected = shift.estimate_score(MODEL, VALID, LABELS, MONTHS, by="month", on="a")
    assert found.equals(expected.rename({"month": name}))


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_rows_borrow_within_their_segment():
    """The model is right in one segment and wrong in the other, at the same predictions."""
    valid, new = (t.with_columns(s=pl.int_range(pl.len()) % 2) for t in (VALID, NEW))
    model = LogisticRegression().fit(valid, LABELS)
    y = model.predict(valid) ^ valid["s"].to_numpy()
    found = shift.estimate_score(
        model, valid, y, new, by="s", on="prediction", scoring="neg_log_loss"
    )
    assert found["neg_log_loss"][0] > -0.5 > -1 > found["neg_log_loss"][1]


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("key", ["s", "^s.*$"])
def test_rows_borrow_within_a_segment_that_is_also_one_of_many_features(key):
    random = np.random.default_rng(0)
    valid, new = (pd.DataFrame(random.normal(size=(600, 20))).add_prefix("x") for _ in range(2))
    valid[key] = new[key] = np.arange(600) % 4 * 1.0
    model = LogisticRegression().fit(valid, valid["x0"] > 0)
    y = model.predict(valid) ^ (valid[key] == 1)
    found = shift.estimate_score(model, valid, y, new, by=key)
    assert found["score"].to_list() == [1, 0, 1, 1]


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning", "ignore::nnquery.MatchWarning")
def test_a_rare_number_borrows_from_near_ones_and_says_so():
    valid, new = (with_labels(table, age=np.arange(30)) for table in (VALID, NEW))
    with pytest.warns(MatchWarning, match="Too few rows of X_valid have that 'age'"):
        by_column = shift.estimate_score(MODEL, valid, LABELS, new, by="age")["score"]
    by_label = shift.estimate_score(MODEL, valid, LABELS, new, by=new["age"].to_numpy())["score"]
    assert by_column.equals(by_label)


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_a_match_on_the_key_alone_gives_each_segment_its_plain_score():
    valid, new = (with_labels(table, s=[0, 1]) for table in (VALID, NEW))
    model = LogisticRegression().fit(valid, LABELS)
    found = shift.estimate_score(model, valid, LABELS, new, by="s", on="s")
    hits = model.predict(valid) == LABELS
    assert found["score"].to_list() == pytest.approx([hits[::2].mean(), hits[1::2].mean()])


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning", "ignore::nnquery.MatchWarning")
@pytest.mark.parametrize("options", [{"on": "prediction"}, {"scale": "learned"}], ids=str)
@pytest.mark.parametrize("new", [2.0, None, np.nan])
def test_a_segment_that_has_no_labels_leaves_the_others_as_they_were(options, new):
    valid, target = (t.with_columns(s=pl.int_range(pl.len()) % 2 * 1.0) for t in (VALID, NEW))
    model = make_pipeline(make_column_transformer(("passthrough", NAMES)), LogisticRegression())
    y = model.fit(valid, LABELS).predict(valid) ^ (valid["s"].to_numpy() == 1)
    more = pl.concat([target, NEW.head(50).with_columns(s=pl.lit(new, pl.Float64))])
    before, after = (
        shift.estimate_score(model, valid, y, rows, by="s", **options) for rows in (target, more)
    )
    assert before["score"].to_list() == pytest.approx([1, 0], abs=1e-6)
    assert after.filter(pl.col("s") < 2).equals(before)
    assert after.filter(rows=50)["score"].is_not_null().item()


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_a_pair_of_keys_that_has_no_labels_borrows_within_the_first_and_says_so():
    row = pl.int_range(pl.len())
    valid, target = VALID.with_columns(s=row % 2, t=row % 2), NEW.with_columns(s=row % 2, t=1)
    model = make_pipeline(make_column_transformer(("passthrough", NAMES)), LogisticRegression())
    y = model.fit(valid, LABELS).predict(valid) ^ valid["s"].to_numpy()
    with pytest.warns(MatchWarning, match=r"\(s = 0, t = 1\): No row .* that 't' with that 's'"):
        found = shift.estimate_score(model, valid, y, target, by=["s", "t"], on="prediction")
    assert found.select("s", "t", "score").rows() == [(0, 1, 1), (1, 1, 0)]


def test_a_warning_names_its_groups_once():
    far = MONTHS.with_columns(pl.col("a") + 9 * (pl.col("month") > 0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        shift.estimate_score(MODEL, VALID, LABELS, far, by="month", on="a")
    (warning,) = (each.message for each in caught if each.category is MatchWarning)
    (finding,) = (each for each in warning.findings if each.kind == "extrapolation")
    assert finding.figures["groups"].rows == ((1,), (2,))
    assert "For 2 groups (month = 1; month = 2)" in str(warning)
    assert not any("diagnose" in str(each.message) for each in caught)


def test_a_score_of_five_rows_is_doubted_unless_it_is_a_mean():
    y = X.sum(axis=1) + np.random.default_rng(0).normal(size=len(X))
    scored = LinearRegression().fit(X, y), X, y, TARGET
    by = np.arange(len(TARGET)) < 5
    with pytest.warns(ReliabilityWarning) as caught:
        shift.estimate_score(*scored, by=by, scoring=["r2", MAE], scale="learned", k=20)
    (finding,) = (f for each in caught for f in each.message.findings if f.kind == "few_rows")
    assert finding.figures["groups"].rows == ((True,),)
    assert "`r2` is doubtful: it is no plain mean, and on so few rows (5)" in str(finding)


def test_rows_that_tie_in_a_prediction_are_no_copies():
    X, target = shifted(3_000, columns=1, by=0)
    X, y = X.round(1), X[:, 0] + 0.2 * np.random.default_rng(0).normal(size=len(X)) > 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = LogisticRegression().fit(X, y)
        shift.estimate_score(model, X, y, target, on="prediction", scoring="neg_log_loss")
    assert "copies" not in str([each.message for each in caught])


def test_a_period_with_no_match_is_null_and_the_others_stay():
    far = MONTHS.with_columns(pl.col("a") + 99 * (pl.col("month") == 0))
    options = {"on": "a", "max_distance": 1, "unmatched": "drop"}
    with pytest.warns(MatchWarning, match=r"\(month = 0\): No row has"):
        found = shift.estimate_score(MODEL, VALID, LABELS, far, by="month", **options)
    assert found["score"].is_null().to_list() == [True, False, False]


def wide(rows, by, seed):
    """The model's error grows with the first of 15 columns, on which its prediction does not."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 15)) + by * (np.arange(15) == 0)
    return X, X[:, 1] + np.exp(X[:, 0] / 2) * random.normal(size=rows)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning", "ignore::nnquery.MatchWarning")
@pytest.mark.parametrize("scoring", [MAE, "neg_root_mean_squared_error"])
def test_a_learned_distance_finds_the_column_that_drives_the_loss(scoring):
    model, (valid, y), (new, hidden) = (
        LinearRegression().fit(*wide(2000, 0, 0)),
        *(wide(3000, by, seed) for by, seed in ((0, 1), (0.8, 2))),
    )
    truth = metrics.get_scorer(scoring)(model, new, hidden)
    found, plain = (
        shift.estimate_score(model, valid, y, new, scoring=scoring, scale=scale)
        for scale in ("learned", "standard")
    )
    assert abs(found.value - truth) < 3 * found.se
    assert abs(found.value - truth) < abs(plain.value - truth) / 2
    halves = shift.estimate_score(
        model, valid, y, new, scoring=scoring, scale="learned", by=new[:, 0] > 0.8
    )
    assert halves[f"{scoring}_low"][0] > truth > halves[f"{scoring}_high"][1]


@pytest.mark.parametrize("scoring", ["neg_root_mean_squared_error", "r2", "average_precision"])
def test_a_learned_score_is_right_where_the_prediction_hides_a_great_change(scoring):
    """The target is far less noisy than the labelled rows, at the same predictions."""
    random, is_ranked = np.random.default_rng(0), scoring == "average_precision"

    def draw(mean, spread):
        X = random.normal([0, mean], [1, spread], (3000, 2))
        y = X[:, 0] + np.exp((1.5 if is_ranked else 1) * X[:, 1]) * random.normal(size=len(X))
        return X, (y > 0.5) * 1 if is_ranked else y

    model = (LogisticRegression() if is_ranked else LinearRegression()).fit(*draw(0, 1))
    (valid, y), (new, hidden) = draw(0, 1), draw(-1, 0.4)
    found = shift.estimate_score(model, valid, y, new, scoring=scoring, scale="learned")
    truth = metrics.get_scorer(scoring)(model, new, hidden)
    assert found.value == pytest.approx(truth, abs=0.025)
    assert abs(found.value - truth) < 3 * found.se


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("scoring", ["roc_auc", "f1", "neg_root_mean_squared_error"])
def test_intervals_of_scores_that_are_no_mean_cover(scoring):
    model, covered = LogisticRegression().fit(X[:, :1], LABELS), 0
    for seed in range(80):
        valid, new = shifted(600, columns=1, seed=seed)
        random = np.random.default_rng([seed, 1])
        y, hidden = ((random.random(len(Z)) < expit(Z[:, 0])) * 1 for Z in (valid, new))
        found = shift.estimate_score(model, valid, y, new, scoring=scoring, on="prediction")
        covered += found.low <= metrics.get_scorer(scoring)(model, new, hidden) <= found.high
    assert 71 <= covered <= 79


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning", "ignore::nnquery.MatchWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("by", [1.5, 3, 6])
def test_debias_keeps_scores_in_their_range_under_a_strong_shift(by):
    valid, new = shifted(columns=3, by=by)
    y = classes_of(valid * [0.3, 1, 1], [0, 1])
    model = LogisticRegression().fit(valid, y)
    scores = ["recall", "accuracy", "roc_auc"]
    for found in shift.estimate_score(model, valid, y, new, scoring=scores, debias=True).values():
        figures = np.array([found.low, found.value, found.high], dtype=float)
        assert not ((figures < 0) | (figures > 1)).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "moth"}, "no column 'moth'. Did you mean 'month'"),
        ({"by": np.arange(7)}, "has 7 labels, and X_target has 450 rows"),
        ({"by": pl.col("month")}, "not an expression"),
        ({"by": []}, "at least one column"),
        ({"by": "month", "scoring": {"rows": "accuracy"}}, "Give that score another name"),
        ({"by": "a", "X_target": NEW.with_columns(pl.struct("a"))}, "Split it into columns"),
        ({"on": "prediction", "X_target": NEW.drop("c")}, "no column 'c', which the model needs"),
        ({"scale": "learned", "scoring": "neg_median_absolute_error"}, "not known for"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        shift.estimate_score(MODEL, VALID, LABELS, **{"X_target": MONTHS, **options})


def test_weights_alone_have_no_loss_to_learn_from():
    with pytest.raises(InputError, match="serves `estimate_score`"):
        shift.weights(X, TARGET, scale="learned")


@pytest.mark.parametrize(
    ("ours", "theirs", "new"),
    [
        (["a", "b"], ["b", "c"], "1 group .*'c'"),
        ([0, 1], ["0", "1"], "2 groups"),
        ([1, 2], [3], "1 group"),
    ],
)
def test_a_segment_that_no_labelled_row_is_in_is_warned_of(ours, theirs, new):
    valid, target = with_labels(VALID, shop=ours), with_labels(NEW, shop=theirs)
    with pytest.warns(MatchWarning, match=f"{new}.* borrowed from other segments"):
        shift.estimate_score(MODEL, valid, LABELS, target, by="shop", on="prediction")


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_labels_from_pandas_may_be_several_but_not_in_another_order():
    target = with_labels(NEW, shop=["a", "b"], till=[1, 1, 2]).to_pandas()[::-1]
    scored = partial(shift.estimate_score, MODEL, VALID, LABELS, target, on="prediction")
    for shop in (target.shop, "shop"):
        assert scored(by=[shop, target.till]).equals(scored(by=["shop", "till"]))
    with pytest.raises(InputError, match="index of X_target in another order"):
        scored(by=target.shop.sort_index())


@pytest.mark.filterwarnings("ignore")
def test_the_auc_of_twenty_rows_is_covered_though_it_is_often_perfect():
    random = np.random.default_rng(0)
    x = random.normal(size=(3_200, 1))
    y = random.logistic(size=3_200) < 4 * x[:, 0] - 2
    model, period = LogisticRegression().fit(x[:2_000], y[:2_000]), np.arange(1_200) // 20
    found = shift.estimate_score(
        model, x[:2_000], y[:2_000], x[2_000:], scoring="roc_auc", by=period, on="prediction"
    )
    parts = zip(y[2_000:].reshape(-1, 20), x[2_000:].reshape(-1, 20), strict=True)
    truth = pl.Series([metrics.roc_auc_score(*each) for each in parts])
    assert truth.is_between(found["roc_auc_low"], found["roc_auc_high"]).mean() > 0.9


def test_a_class_that_is_never_predicted_is_not_told_of_at_every_step_of_a_derivative():
    labels = np.where(np.arange(600) % 40 == 0, 2, LABELS)
    model = LogisticRegression().fit(VALID, labels)
    with pytest.warns(UndefinedMetricWarning) as caught:
        shift.estimate_score(model, VALID, labels, NEW, scoring="precision_macro", on="prediction")
    assert len(caught) < 5


def test_labels_that_keep_the_name_of_their_column_are_not_that_column():
    found, expected = (
        shift.estimate_score(MODEL, VALID, LABELS, NEW, by=by, on="prediction")
        for by in (NEW["a"].sign(), NEW["a"].sign().to_numpy())
    )
    assert found.rows() == expected.rows()


def test_a_star_leaves_out_an_identifier():
    valid, target = VALID.with_row_index("id"), NEW.with_row_index("id", offset=9_000)
    expected = shift.weights(VALID, NEW)
    assert shift.weights(valid, target, on="*") == pytest.approx(expected)


@pytest.mark.parametrize("in_target", [False, True])
def test_a_weight_is_not_handed_to_a_model_that_was_fitted_without_it(in_target):
    valid, target = with_labels(VALID, w=[2.0]), with_labels(NEW, w=[2.0]) if in_target else NEW
    found = shift.estimate_score(MODEL, valid, LABELS, target, on="prediction", weight="w")
    assert found.value == pytest.approx(
        shift.estimate_score(MODEL, VALID, LABELS, NEW, on="prediction").value
    )


def test_the_users_own_scorer_gets_every_column():
    def cost(model, X, y, sample_weight=None):
        return np.average(X["cost"], weights=sample_weight)

    valid = with_labels(VALID, cost=[3.0])
    assert shift.estimate_score(MODEL, valid, LABELS, NEW, scoring=cost, on=NAMES).value == 3
