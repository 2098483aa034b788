"""The reference itself, against values that were worked by hand or computed elsewhere."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest

from tests.fixtures import MATCHING_CASES, matching_problem
from tests.reference.answers import Answer
from tests.reference.expressions import ROWS, columns
from tests.reference.intervals import variances
from tests.reference.pairs import donor_weights
from tests.reference.questions import all_rows, missing

u, v, x, y = columns("u v x y")
T = pl.DataFrame({"x": [0, 1, 5, 0.1, 0.9, 1.2, 4.0], "y": [10, 20, 50] + [None] * 4}, strict=False)
VECTORS = pl.DataFrame({"x": [0, 2, 5, 9, 1, 4, 6], "y": [1, 3, 4, 10, None, None, None]})


def only_row(table, question):
    return list(Answer(table, question).table("sql")[()].values())


def test_the_worked_table():
    question = missing("y", on=["x"])
    assert donor_weights(T, question) == ([1, 2, 1], [])
    outputs = question.select(n=ROWS, a=y.sum(), b=y.var(), c=y.var_pop(), d=y.median())
    assert only_row(T, outputs) == [4, 100, 300, 225, 20]
    sides = question.select(ratio=(y * x).sum() / x.sum(), own=x.sum())
    assert only_row(T, sides) == [243 / Fraction("6.2"), Fraction("6.2")]
    assert only_row(T, sides.using(keys="donor")) == [Fraction(290, 7), 7]
    near = question.where(x < 0.95).select(n=ROWS, mean=y.mean())
    assert only_row(T, near) == [2, 15]
    assert only_row(T, near.using(keys="donor")) == [1, 10]


def test_a_known_column_picks_the_donor():
    table = pl.DataFrame({"x": [0, 0, 0], "u": [1, 9, 8], "v": [10, 90, None]})
    question = missing(["u", "v"], on=["x"]).select(a=(v / u).mean(), b=(u * v).mean())
    assert only_row(table, question) == [Fraction(90, 8), 720]


@pytest.mark.parametrize("case", [case for case in MATCHING_CASES if case["column"] == "Ozone"])
def test_r_matching_on_air_quality(case):
    (mean,) = only_row(*matching_problem(case))
    assert float(mean) == pytest.approx(case["mean"], rel=1e-12)


@pytest.mark.parametrize(
    ("neighbours", "population", "table"), [(1, 57 / 49, 6 / 49), (2, 1.619048, 0.576531)]
)
def test_variance_vectors(neighbours, population, table):
    answer = Answer(VECTORS, all_rows("y", on=["x"]).select(mean=y.mean()))
    found = variances(answer, "mean", neighbours=neighbours)
    assert (found["population"], found["table"]) == pytest.approx((population, table), abs=1e-6)


def test_variances_when_every_row_ties():
    observed = [1, 4, 4, 7, 12]
    table = pl.DataFrame({"x": [3] * 8, "y": observed + [None] * 3})
    answer = Answer(table, all_rows("y", on=["x"]).select(mean=y.mean()))
    of_mean = np.var(observed, ddof=1) / 5
    found = variances(answer, "mean")
    assert found["population"] == pytest.approx(of_mean * (1 - 1 / 8))
    assert found["table"] == pytest.approx(of_mean * (1 - 5 / 8))


def test_raking_is_positive_and_exact_for_an_outcome_in_the_basis():
    values = np.random.default_rng(1).uniform(size=(2, 160))
    outcome = 3 + values[0] - 2 * values[1] + 4 * values[0] * values[1]
    table = pl.DataFrame({"u": values[0], "v": values[1], "y": [None] * 60 + list(outcome[60:])})
    question = missing("y", on=["u", "v"], debias=True).select(mean=y.mean())
    answer = Answer(table, question)
    assert answer.value("mean", (), "sql") == pytest.approx(outcome[:60].mean(), rel=1e-10)
    assert variances(answer, "mean")["table"] == pytest.approx(0, abs=1e-20)
    assert min(donor_weights(table, question)[0]) >= 0
