"""Nothing but the data and the question decides a result."""

from functools import cache

import polars as pl
import pytest

import nnquery
from tests.engines.comparing import assert_same, ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import covariate_names, shuffled, simulated
from tests.reference.expressions import ROWS, columns
from tests.reference.questions import all_rows, missing

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]

g, x1, y = columns("g x1 y")
SMOOTH = {"rows": ROWS, "sum": y.sum(), "var": y.var(), "corr": y.corr(x1), "median": y.median()}
POINTS = SMOOTH | {"max": y.max(), "own": x1.mean(), "own median": x1.median()}
PLANE = ["x1", "x2"]
QUESTIONS = {
    "one covariate": missing("y", on=["x1"]).by("g").select(**POINTS),
    "messy": all_rows("y", on=[*PLANE, "gappy", "town"], k=3, weight="w")
    .where(x1 > -1)
    .by("g")
    .select(**POINTS),
    "mahalanobis": missing("y", on=[*PLANE, "g"], scale="mahalanobis", max_distance=0.5)
    .using(unmatched="drop")
    .by(high=y > 1)
    .select(**SMOOTH),
    "two columns": all_rows(["y", "gappy"], on=PLANE).select(corr=y.corr(*columns("gappy"))),
    "intervals": missing("y", on=PLANE, k=2).with_intervals().by("g").select(**SMOOTH),
    "debias": all_rows("y", on=PLANE, weight="w", debias=True)
    .with_intervals()
    .by(left=x1 < 0)
    .select(**SMOOTH),
}
each_question = pytest.mark.parametrize("name", QUESTIONS)

# Covariates in tenths, so that many rows tie and few of the ties are exact in binary.
FRAME = simulated(600, 3, seed=7).with_columns(
    pl.col("x1", "x2").round(1),
    gappy=pl.when(pl.col("x3") < 1).then(pl.col("x3").round(0)),
    town=pl.format("town {}", pl.int_range(pl.len()) * 7 % 40),
)


@cache
def baseline(engine, name):
    return engine.groups(FRAME, QUESTIONS[name])


@pytest.mark.sweep
@each_question
def test_row_order(engine, name):
    assert_same(engine.groups(shuffled(FRAME, 1), QUESTIONS[name]), baseline(engine, name))


@pytest.mark.sweep
@each_question
def test_batch_size(engine, name, monkeypatch):
    expected = baseline(engine, name)
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 500)
    in_chunks = pl.concat(FRAME.iter_slices(170), rechunk=False)
    assert_same(engine.groups(in_chunks, QUESTIONS[name]), expected)


@each_question
def test_units_and_labels(engine, name):
    converted = FRAME.with_columns(
        x2=(pl.col("x2") * 1.8 + 32).round(2),
        town=pl.col("town").str.reverse().cast(pl.Categorical),
    )
    assert_same(engine.groups(converted, QUESTIONS[name]), baseline(engine, name))


@each_question
def test_order_of_the_covariates(engine, name):
    question = QUESTIONS[name].using(on=QUESTIONS[name].options["on"][::-1])
    assert_same(engine.groups(FRAME, question), baseline(engine, name))


@pytest.mark.sweep
@each_question
@pytest.mark.parametrize("kernel", ["tree", "products", "compiled"])
def test_kernel(engine, name, kernel):
    if kernel == "compiled":
        pytest.importorskip("numba")
    expected = baseline(engine, name)
    with nnquery.configure(kernel=kernel):
        assert_same(engine.groups(FRAME, QUESTIONS[name]), expected)


def test_sorted_kernel(engine):
    question = QUESTIONS["one covariate"].using(k=4)
    with nnquery.configure(kernel="tree"):
        expected = engine.groups(FRAME, question)
    with nnquery.configure(kernel="sorted"):
        assert_same(engine.groups(FRAME, question), expected)


@pytest.mark.sweep
@pytest.mark.parametrize(("rows", "covariates"), [(40_000, 1), (30_000, 3), (3_000, 20)])
def test_thread_count(engine, rows, covariates):
    names = covariate_names(covariates)
    frame = simulated(rows, covariates, seed=0).with_columns(pl.col(names).round(2))
    question = missing("y", on=names)
    with nnquery.configure(threads=1):
        expected = engine.weights(frame, question)
    with nnquery.configure(threads=3):
        assert engine.weights(frame, question) == pytest.approx(expected, rel=1e-12)
