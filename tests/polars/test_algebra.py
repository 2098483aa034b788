"""The pieces that the planner gets of an expression have the values that Polars gives the whole."""

import datetime as dt
import operator

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_series_equal

from nnquery._planning.plan import Field
from nnquery._polars.algebra import ExprAlgebra
from nnquery._polars.nodes import Node
from nnquery._polars.scope import Scope
from nnquery._polars.table import FrameTable
from nnquery._polars.terms import make_term

x, y, n, b, day, at, span = map(pl.col, ["x", "y", "n", "b", "day", "at", "span"])
TABLE = pl.DataFrame(
    {
        "x": [1.5, -2.0, None, 4.0],
        "y": [10.0, 20.0, 30.0, 45.0],
        "n": [3, 0, 2, None],
        "b": [True, None, False, True],
        "day": [dt.date(2020, 1, d) for d in (1, 5, 9, 30)],
        "at": [dt.datetime(2021, 3, d, 7, 30) for d in (2, 3, 4, 5)],
        "span": [dt.timedelta(hours=h) for h in (1, 30, 7, 2)],
    }
).with_columns(due=day + pl.duration(days=n), coarse=span.cast(pl.Duration("ms")) * 3)
due, coarse = pl.col("due"), pl.col("coarse")
ALGEBRA = ExprAlgebra(Scope(TABLE.schema), ["y"])
OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "same": lambda values: values,
}


def term(expr):
    return make_term(Node(expr), ["y"])


def scanned(part, table=TABLE):
    fields = {"y": Field("y"), "value": Field(part)}
    frames = FrameTable(table, frozenset("y"), "marker", False).scan(fields)
    return pl.concat(frames)["value"]


@pytest.mark.parametrize(
    ("expr", "shape", "operands"),
    [
        (pl.when(b).then(y), "case", [b, y, pl.lit(None)]),
        (
            pl.when(b).then(y).when(n > 1).then(x).otherwise(0),
            "case",
            [b, y, pl.when(n > 1).then(x).otherwise(0)],
        ),
        (b & (y > 1), "and", [b, y > 1]),
        (pl.all_horizontal(b, y > 1, x > 1), "and", [b, y > 1, x > 1]),
        (b | (y > 1), "or", [b, y > 1]),
        (pl.any_horizontal(b, y > 1), "or", [b, y > 1]),
        (~b, "not", [b]),
        (n & 1, "other", [n, pl.lit(1)]),
        (~n, "other", [n]),
        (x.fill_null(y), "coalesce", [x, y]),
        (pl.coalesce(x, n, y), "coalesce", [x, n, y]),
        (pl.lit(None), "null", []),
        (pl.lit(None).cast(pl.Float64), "null", []),
        (pl.lit(1) + 2, "other", []),
        (y, "other", []),
        (y.is_null(), "null test", []),
        (x.is_null(), "null test", [x]),
        (x.alias("z") * y, "other", [x, y]),
        (pl.concat_list(x, y).list.eval(pl.element() * 2), "other", [pl.concat_list(x, y)]),
        (pl.struct(x).struct.with_fields(pl.field("x") * y), "other", []),
    ],
    ids=lambda given: "" if isinstance(given, list) else str(given),
)
def test_shapes_and_operands(expr, shape, operands):
    whole = term(expr)
    assert ALGEBRA.shape(whole) == shape
    assert list(ALGEBRA.operands(whole)) == [term(each) for each in operands]
    assert ALGEBRA.with_operands(whole, ALGEBRA.operands(whole)) == whole


@pytest.mark.parametrize(
    "build",
    [
        operator.sub,
        lambda left, right: pl.when(left > 2).then(left).otherwise(right),
        lambda left, right: pl.arctan2(left, right),
        lambda left, right: left.fill_null(right),
    ],
)
def test_equal_operands_can_be_replaced_by_different_ones(build):
    operands = ALGEBRA.operands(term(build(x, y)))
    assert_series_equal(
        scanned(ALGEBRA.with_operands(term(build(y, y)), operands)), scanned(term(build(x, y)))
    )


def test_a_new_operand_keeps_the_name_of_its_field():
    packed = ALGEBRA.with_operands(term(pl.struct(x, n)), [term(y), term(n)])
    assert scanned(packed).struct.field("x").to_list() == TABLE["y"].to_list()


@pytest.mark.parametrize(
    "expr",
    [
        *(x + y, n - y, b * y, y / n, -y, 2 * y, (y - x) ** 2),
        *(n.cast(pl.Float32), b.cast(pl.Int8), n.cast(pl.Int16), n.cast(pl.Decimal(9, 2)) * n),
        *(due - day, at - day, at - at.dt.cast_time_unit("ms").dt.truncate("1d")),
        at.dt.time() - pl.time(1),
        *(span + coarse, span * y, span / 4, span / coarse, coarse / span, -span),
        *(coarse.cast(pl.Duration("ns")), span.cast(pl.Int64)),
        *((due - day).dt.total_days(), (due - day).dt.total_hours()),
        *(span.dt.total_days(fractional=True), coarse.dt.total_microseconds()),
        *(pl.sum_horizontal(x, y, n), pl.sum_horizontal(x, b, ignore_nulls=False)),
        pl.sum_horizontal(x),
    ],
    ids=str,
)
def test_arithmetic_gives_the_number(expr):
    def value(part):
        if (found := ALGEBRA.arithmetic(part)) is None:
            return scanned(ALGEBRA.number(part))
        return OPERATORS[found.operator](*map(value, found.operands))

    assert ALGEBRA.arithmetic(term(expr)) is not None
    expected = TABLE.select(expr.to_physical() if "Decimal" not in str(expr) else expr).to_series()
    np.testing.assert_allclose(value(term(expr)), expected.cast(pl.Float64), rtol=1e-12)


@pytest.mark.parametrize(
    "expr",
    [
        *(y, y // n, y % 2, y**3, y.abs(), y > x, day + span, pl.lit(2) * 3),
        *(y.cast(pl.Int64), n.cast(pl.Int8, strict=False), n.cast(pl.Boolean)),
        *(span.dt.total_days(), span.cast(pl.Duration("ms")), y.cast(pl.String) + "a"),
    ],
    ids=str,
)
def test_what_loses_values_is_not_arithmetic(expr):
    assert ALGEBRA.arithmetic(term(expr)) is None


def test_built_terms_have_their_values_and_types():
    def values(part):
        return scanned(part).to_list()

    assert values(ALGEBRA.is_true(term(b))) == [True, False, False, True]
    assert values(ALGEBRA.is_true(term(b), negated=True)) == [False, True, True, False]
    assert values(ALGEBRA.is_true(term(pl.lit(None)))) == [False] * 4
    assert values(ALGEBRA.has_value(term(n))) == [True, True, True, False]
    assert values(ALGEBRA.zero_like(term(span))) == [dt.timedelta(0)] * 4
    assert scanned(ALGEBRA.zero_like(term(n))).dtype == pl.Int64
    assert scanned(ALGEBRA.cast_like(term(n), term(x))).dtype == pl.Float64
    inverse = ALGEBRA.quotient(ALGEBRA.constant(6), ALGEBRA.number(term(n)))
    assert values(ALGEBRA.product(inverse, term(y))) == [20, float("inf"), 90, None]


def test_built_terms_know_what_they_read_and_test():
    lacks, present = term(y.is_null()), ALGEBRA.has_value(term(y))
    assert (present.reads, present.tests) == ({"y"}, set())
    for part in (lacks, ALGEBRA.is_true(lacks, negated=True), ALGEBRA.number(lacks)):
        assert (part.reads, part.tests) == (set(), {"y"})
    assert ALGEBRA.zero_like(term(y)).reads == set()
    assert ALGEBRA.operands(term(x.alias("z") * y))[0].column == "x"
    gaps = pl.DataFrame({"y": [1.0, None, float("nan")]})
    assert scanned(lacks, gaps).to_list() == [False, True, True]
