"""Every aggregate: against the host engine where no row is split, else against the reference."""

import datetime
from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl
import pytest

from tests.engines.comparing import assert_same, ignore_match_warnings
from tests.engines.tables import BY_X, T, simulated, table
from tests.reference.answers import Answer
from tests.reference.expressions import ROWS, columns, when
from tests.reference.questions import all_rows, missing

pytestmark = ignore_match_warnings

q, x, x1, y = columns("q x x1 y")
LEVELS = (0.0, 0.1, 0.25, 0.5, 0.7, 0.9, 1.0)
ANY_WEIGHTS = {
    **{
        name: getattr(y, name)()
        for name in ("count", "sum", "mean", "median", "min", "max", "skewness", "kurtosis")
    },
    **{name: getattr(y, name)() for name in ("var", "var_pop", "std", "std_pop")},
    **{
        name: getattr(y, name)(x1)
        for name in ("cov", "cov_pop", "corr", "slope", "intercept", "r2")
    },
    **{f"quantile {level}": y.quantile(level) for level in LEVELS},
    "any": (y > 4).any(),
    "all": (y > -2).all(),
    "with nulls": when(y > 0, y).var(),
    "filtered": y.median().where(y > 1),
    "combined": y.std() / (y.abs() + 1).log().mean(),
}
WHOLE_WEIGHTS = ANY_WEIGHTS | {f"discrete {level}": y.discrete_quantile(level) for level in LEVELS}


def native_groups(engine, frame, question):
    keys = list(question.keys)
    rows = engine.native_frame(frame, question).iter_rows(named=True)
    return {tuple(row.pop(key) for key in keys): row for row in rows}


@pytest.mark.parametrize("source", [missing, all_rows])
@pytest.mark.parametrize("keys", [[], ["g"]], ids=["whole", "grouped"])
def test_a_borrowed_output_is_the_native_one_on_the_donors_rows(engine, source, keys):
    frame = simulated(120, 2, seed=3)
    donors = frame.drop_nulls("y")
    points = donors.select("x1", "x2").to_numpy()
    spread = frame.select("x1", "x2").std().to_numpy()
    in_query = frame if source is all_rows else frame.filter(pl.col("y").is_null())
    nearest = [
        (((points - (a, b)) / spread) ** 2)
        .sum(axis=1)
        .clip(min=np.where(donors["g"] == g, 0, 1e9))
        .argmin()
        for a, b, g in in_query.select("x1", "x2", "g").rows()
    ]
    question = source("y", on=["x1", "x2"], exact=["g"]).by(*keys).select(**WHOLE_WEIGHTS)
    assert_same(engine.groups(frame, question), native_groups(engine, donors[nearest], question))


@cache
def split_rows_case(source, k, weighted):
    frame = simulated(60, 2, seed=k).with_columns(pl.col("x1", "x2", "y").round(0))
    question = source("y", on=["x1", "x2"], k=k, **({"weight": "w"} if weighted else {}))
    question = question.by("g").select(**ANY_WEIGHTS)
    return frame, question, Answer(frame, question).table("sql")


@pytest.mark.sweep
@pytest.mark.parametrize("source", [missing, all_rows])
@pytest.mark.parametrize(("k", "weighted"), [(1, False), (3, False), (2, True)])
def test_split_and_weighted_rows_follow_the_reference(engine, source, k, weighted):
    frame, question, expected = split_rows_case(source, k, weighted)
    assert_same(engine.groups(frame, question), expected)


def test_with_no_recipients_all_rows_is_the_native_query(engine):
    frame = simulated(50, 1, seed=0).with_columns(y="truth")
    question = all_rows("y", on=["x1"]).by("g").select(rows=ROWS, **WHOLE_WEIGHTS)
    assert_same(engine.groups(frame, question), native_groups(engine, frame, question))


@pytest.mark.parametrize("keys", [[], ["g"]], ids=["whole", "grouped"])
@pytest.mark.parametrize("rows", [0, 30], ids=["no rows", "no recipients"])
def test_empty_input_behaves_as_in_the_host_engine(engine, keys, rows):
    frame = simulated(30, 1, seed=0).with_columns(y="truth").head(rows)
    question = missing("y", on=["x1"]).by(*keys).select(rows=ROWS, **WHOLE_WEIGHTS)
    assert_same(engine.groups(frame, question), native_groups(engine, frame.clear(), question))


def test_scaling_the_survey_weights_changes_only_counts_and_sums(engine):
    frame, question, _ = split_rows_case(all_rows, 2, True)
    expected = engine.groups(frame, question)
    for row in expected.values():
        row.update(count=10 * row["count"], sum=10 * row["sum"])
    assert_same(engine.groups(frame.with_columns(pl.col("w") * 10), question), expected)


@pytest.mark.parametrize("donors", [3, 6, 7, 9, 10, 49])
def test_shares_that_add_up_to_one_row_have_no_sample_variance(engine, donors):
    tied = table([(0, value) for value in range(donors)], [0])
    row = engine.row(tied, BY_X.select(var=y.var(), std=y.std(), median=y.median()))
    assert row == pytest.approx({"var": None, "std": None, "median": (donors - 1) / 2})


def test_a_quantile_of_less_than_one_row_is_the_mean(engine):
    tied = table([(0, 1), (0, 2), (0, 9), (0, 100)], [0])
    assert engine.value(tied, BY_X.where(y < 50), y.quantile(0.9)) == pytest.approx(4)


def test_rounding_in_the_shares_does_not_move_a_discrete_quantile(engine):
    # Each of the ten donors stands for ten tenths of a row.
    tied = table([(0, value) for value in range(1, 11)], [0] * 10)
    question = BY_X.select(**{str(n): y.discrete_quantile(n / 8) for n in range(1, 9)})
    assert list(engine.row(tied, question).values()) == [2, 3, 4, 5, 7, 8, 9, 10]


def test_a_constant_outcome_has_no_spread_and_no_correlation(engine):
    constant = table([(step, 0.1) for step in range(7)], [0.5, 1, 2.5, 3, 4.5, 6, 6])
    question = BY_X.using(k=3).select(var=y.var(), corr=y.corr(x), skewness=y.skewness())
    assert_same(engine.groups(constant, question), {(): {"var": 0, "corr": None, "skewness": None}})


def test_extremes_and_the_mode_see_only_donors_that_are_used(engine):
    frame = table([(0, -99), (5, 3), (6, 4), (7, 4), (8, 7), (20, 99)], [5, 5, 5, 6, 7, 8])
    question = BY_X.select(
        min=y.min(), max=y.max(), mode=y.mode(), any=(y > 50).any(), all=(y > 0).all()
    )
    assert engine.row(frame, question) == {"min": 3, "max": 7, "mode": 3, "any": False, "all": True}


@pytest.mark.parametrize(
    "values",
    [
        pl.Series(["ash", "elm", "oak"]),
        pl.Series([2**62 + 1, 2**62 + 2, 2**62 + 3]),
        pl.Series([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        pl.Series([Decimal("0.10"), Decimal("0.20"), Decimal("0.30")], dtype=pl.Decimal(9, 2)),
    ],
    ids=["text", "huge integers", "dates", "decimals"],
)
def test_a_value_that_is_picked_keeps_its_type(engine, values):
    frame = T.with_columns(y=values.clone().extend_constant(None, 4))
    result = engine.frame(frame, BY_X.select(min=y.min(), mode=y.mode(), max=y.max()))
    assert result.row(0) == tuple(values)
    assert result.dtypes == [values.dtype] * 3


def test_the_mean_of_a_date_or_a_decimal_is_the_native_one(engine):
    days = pl.Series([datetime.datetime(2020, 1, day) for day in (1, 2, 9)])
    for values in (days, pl.Series([1, 2, 9]).cast(pl.Decimal(9, 2))):
        frame = T.with_columns(y=values.clone().extend_constant(None, 4))
        question = BY_X.select(mean=y.mean())
        native = engine.native_frame(frame[[0, 1, 1, 2]], question)
        assert engine.frame(frame, question).item() == native.item()


def test_an_own_output_is_exact_and_keeps_its_native_type(engine):
    frame = T.with_columns(q=pl.int_range(7) + 2**53)
    question = BY_X.select(rows=ROWS, sum=q.sum(), max=q.max(), median=x.median())
    native = engine.native_frame(frame[3:], question)
    result = engine.frame(frame, question.select(**question.outputs, mean=y.mean())).drop("mean")
    assert result.schema == native.schema
    assert result.rows() == native.rows()


def test_an_infinite_outcome_reaches_only_the_groups_that_borrow_it(engine):
    frame = table([(0, 1.0), (5, float("inf")), (9, float("-inf"))], [0, 5])
    assert engine.values(frame, BY_X.by("x"), y.mean()) == {0: 1, 5: float("inf")}
    assert engine.values(frame, BY_X.by("x"), y.median()) == {0: 1, 5: float("inf")}


@pytest.mark.parametrize(("keys", "places"), [("own", [0.1, 0.9, 1.2, 4]), ("donor", [0, 1, 1, 5])])
def test_a_kernel_smoother_and_a_local_line_can_be_written_as_aggregates(engine, keys, places):
    at, outcome = np.array(places), np.array([10, 20, 20, 50])
    closeness = np.exp(-((at - 2) ** 2) / 8)
    offset = x - 2
    kernel = (offset * offset / -8).exp()
    s0, s1, s2 = kernel.sum(), (kernel * offset).sum(), (kernel * offset * offset).sum()
    t0, t1 = (kernel * y).sum(), (kernel * offset * y).sum()
    question = BY_X.select(smooth=t0 / s0, line=(s2 * t0 - s1 * t1) / (s0 * s2 - s1 * s1))
    assert engine.row(T, question.using(keys=keys)) == pytest.approx(
        {
            "smooth": np.average(outcome, weights=closeness),
            "line": np.polyfit(at - 2, outcome, 1, w=np.sqrt(closeness))[1],
        }
    )


def test_the_textbook_estimator_of_a_mean_log(engine):
    # Only the donor at 0 has x < 1, and it stands for one of the four recipients.
    question = BY_X.using(keys="donor")
    assert engine.value(T, question.where(x < 1), y.log().mean()) == pytest.approx(np.log(10))
    share = when(x < 1, y.log(), 0).sum() / ROWS
    assert engine.value(T, question, share) == pytest.approx(np.log(10) / 4)
