"""Estimates and intervals stay right when values or weights are tiny, huge or far apart."""

import math
from functools import cache

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import simulated
from tests.reference.answers import Answer
from tests.reference.expressions import columns
from tests.reference.intervals import variances
from tests.reference.questions import all_rows, missing

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]

x1, y = columns("x1 y")
PLANE = ["x1", "x2"]
FRAME = simulated(130, 2, seed=4, shift=0.3)
WEIGHTED = all_rows("y", on=PLANE, weight="w")
CORRECTED = missing("y", on=PLANE, debias=True)
# Each output, with the power of the outcome's unit that it is in.
OUTPUTS = {
    "var": (y.var_pop(), 2),
    "std": (y.std_pop(), 1),
    "corr": (y.corr(x1), 0),
    "kurtosis": (y.kurtosis(), 0),
}


def interval(engine, frame, question, output):
    return list(engine.row(frame, question.with_intervals().select(it=output)).values())


@pytest.mark.sweep
@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize(
    ("unit", "weight_unit"), [(1e-45, 1), (1e45, 1), (1, 1e-70), (1, 1e70), (1e-20, 1e-30)]
)
def test_an_interval_follows_the_units(engine, unit, weight_unit, debias):
    question = WEIGHTED.using(debias=debias).with_intervals()
    question = question.select(**{name: output for name, (output, _) in OUTPUTS.items()})
    converted = FRAME.with_columns(pl.col("y") * unit, pl.col("w") * weight_unit)
    restored = {
        name: value / unit ** OUTPUTS[name.split("_")[0]][1]
        for name, value in engine.row(converted, question).items()
    }
    assert restored == pytest.approx(engine.row(FRAME, question), rel=1e-7)


@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_the_error_of_a_real_variance_is_the_textbook_one(engine, unit):
    values, weights = FRAME["truth"].to_numpy(), FRAME["w"].to_numpy()
    squares = (values - np.average(values, weights=weights)) ** 2
    variance = np.average(squares, weights=weights)
    error = np.linalg.norm(weights * (squares - variance)) / weights.sum()
    frame = FRAME.with_columns(y=pl.col("truth") * unit, w=pl.col("w") * unit)
    found = interval(engine, frame, WEIGHTED, y.var_pop())[:2]
    assert np.divide(found, unit**2) == pytest.approx([variance, error], rel=1e-9)


def test_a_far_value_of_tiny_weight_does_not_blur_a_variance(engine):
    frame = pl.DataFrame({"x": [0, 1, 2], "y": [1.0, 3.0, 1e12], "w": [1.0, 1.0, 2e-24]})
    variance = engine.value(frame, all_rows("y", on=["x"], weight="w"), y.var_pop())
    assert variance == pytest.approx(2, rel=1e-9)


@cache
def reference_variance(output):
    return variances(Answer(FRAME, WEIGHTED.select(it=output)), "it")["population"]


@pytest.mark.parametrize("mean", [0, 1e-12, 1e-9])
def test_an_aggregate_near_zero_keeps_its_part_in_an_error(engine, mean):
    centred = FRAME.with_columns(pl.col("y") - engine.value(FRAME, WEIGHTED, y.mean()) + mean)
    for output in (y.mean() + 5, y.mean() + y.std_pop()):
        error = interval(engine, centred, WEIGHTED, output)[1]
        assert error == pytest.approx(math.sqrt(reference_variance(output)), rel=1e-6)


@pytest.mark.sweep
@pytest.mark.parametrize("far", [1e9, 1e15, math.inf])
def test_a_far_group_leaves_the_corrected_variance_of_another_alone(engine, far):
    def with_top(value):
        return FRAME.with_columns(y=pl.when(pl.col("y") > 3).then(value).otherwise("y"))

    question = CORRECTED.by(top=y > 5).select(it=y.var_pop())
    answer = Answer(with_top(10.0), question)
    row = engine.groups(with_top(far), question.with_intervals())[False,]
    assert row["it"] == pytest.approx(float(answer.table(engine.host)[False,]["it"]), rel=1e-7)
    assert row["it_se"] ** 2 == pytest.approx(variances(answer, "it", (False,))["table"], rel=1e-6)


def test_an_infinite_value_under_debias_has_no_interval_and_spares_the_median(engine):
    infinite = FRAME.with_columns(y=pl.when(pl.col("y") > 3).then(math.inf).otherwise("y"))
    question = CORRECTED.with_intervals().select(mean=y.mean(), var=y.var(), median=y.median())
    row = engine.outcome(infinite, question).groups[()]
    assert not any(math.isfinite(row[name]) for name in ("mean", "var"))
    assert row["mean_se"] is row["var_se"] is None
    expected = Answer(FRAME, CORRECTED.select(median=y.median())).table(engine.host)[()]
    assert row["median"] == pytest.approx(float(expected["median"]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_quantile_whose_variance_overflows_has_no_interval(engine):
    frame = FRAME.with_columns(pl.col("w") * 1e-170)
    with pytest.warns(nnquery.ReliabilityWarning, match="no finite"):
        assert interval(engine, frame, WEIGHTED, y.median())[1:] == [None] * 3
