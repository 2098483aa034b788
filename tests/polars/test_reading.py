"""Expressions that are easy to misread, and the check that this Polars can be read at all."""

import random

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import nnquery
from nnquery._polars import compat
from nnquery._polars.self_check import self_check
from tests.polars.tables import SMALL, filled, x, y

QUERY = SMALL.nnw.missing("y", on="x")


@pytest.mark.parametrize("name", ["^y$", "^.*$", "*"])
def test_a_column_whose_name_looks_like_a_pattern(name):
    table = SMALL.rename({"y": name}).with_columns(y=-1)
    values = pl.nth(1)
    for frame in (table, table.lazy()):
        query = frame.nnw.missing(name, on="x")
        result = query.filter(values > 10).select((values + 1).mean() + 1).lazy().collect()
        assert result.to_dict(as_series=False) == {name: [32]}
        doubled = query.with_columns(values * 2).group_by(values).agg(pl.len())
        assert doubled.lazy().collect().rows() == [(20, 1), (40, 2), (100, 1)]
    assert table.nnw.all_rows(name, on="x").select(values.is_null().sum()).item() == 4


LEVELS = pl.Series([10, 20])


@pytest.mark.parametrize(
    "expr",
    [
        pl.len().alias("Len") + pl.len(),
        (pl.len().alias("Len") / y.max()).alias("Len"),
        pl.struct(pl.len().alias("Len"), y.max()).struct.field("Len"),
        y.is_in(LEVELS.implode()).sum(),
        y.is_in(pl.lit(LEVELS).implode()).mean(),
        y.filter(y.is_in(pl.int_range(15).implode())).sum(),
        (y - pl.lit(LEVELS).max()).sum(),
        (y.cast(pl.dtype_of("x")) // 3).sum(),
        (y / 3).cast(pl.dtype_of(pl.col("q") + 1)).max(),
        y.map_batches(lambda s: s / 4, pl.dtype_of("x"), is_elementwise=True).sum(),
        y.sum().cast(pl.dtype_of("x")) / 8,
    ],
    ids=str,
)
def test_as_in_polars(expr):
    assert_frame_equal(QUERY.select(expr), filled(SMALL).select(expr), check_dtypes=False)


def test_dtype_of_sees_the_steps_before_it():
    query = QUERY.with_columns(x.cast(pl.Int8)).with_columns((y / 3).cast(pl.dtype_of("x")))
    assert query.select(y.sum()).item() == 3 + 6 + 6 + 16


@pytest.mark.parametrize(
    "expr",
    [
        pl.all(),
        cs.integer().abs().name.suffix("_abs"),
        cs.integer() * 2 - x,
        pl.col("x", "y") * pl.col("y", "q"),
        pl.when(x > 1).then(cs.integer()).otherwise(float("inf")),
        pl.sum_horizontal(cs.integer(), x, cs.temporal()),
        pl.concat_str(pl.all(), separator="-", ignore_nulls=True),
        pl.struct(cs.integer()).struct.unnest(),
        pl.concat_list(cs.integer()).list.eval(pl.element() * 2),
        pl.coalesce(cs.integer(), x),
        cs.temporal().max(),
    ],
    ids=str,
)
def test_selectors_expand_to_what_polars_computes(expr):
    def names(each):
        return SMALL.lazy().select(each).collect_schema().names()

    for expand in (compat.expand, compat._expand):
        expanded = expand(expr, names)
        assert not any(each.meta.has_multiple_outputs() for each in expanded)
        named = [each.alias(name) for each, name in zip(expanded, names(expr), strict=True)]
        assert_frame_equal(SMALL.select(named), SMALL.select(expr))


ROW_WISE = [
    x + y,
    x.cast(pl.Int8),
    y.is_in(LEVELS.implode()),
    y.replace_strict(LEVELS, LEVELS, default=0),
    y.map_batches(abs, pl.Int64, is_elementwise=True),
    pl.concat_list(x, y).list.eval(pl.element().rank()),
]
ACROSS_ROWS = [
    (x.rank() + 1).abs(),
    pl.when(x > 1).then(y.cum_sum()),
    x - x.mean(),
    x + pl.len(),
    x.sum().over("q"),
    x.filter(y > 1),
    y.fill_null(strategy="forward"),
    y.map_batches(abs, pl.Int64),
    y.is_in(y.implode()),
    x.cast(pl.String).str.to_date(),
    pl.struct(x).struct.with_fields(pl.field("x").shift()),
]
SCALARS = [x.mean() + 1, pl.len(), y.implode(), pl.corr(x, y), pl.concat_list(x).first()]


@pytest.mark.parametrize("asks_directly", {False, compat._ASKS_DIRECTLY})
def test_what_is_row_wise_and_what_is_one_value(asks_directly, monkeypatch):
    monkeypatch.setattr(compat, "_ASKS_DIRECTLY", asks_directly)
    exprs = [*ROW_WISE, *ACROSS_ROWS, *SCALARS]
    assert [str(e) for e in exprs if compat.is_row_wise(e, SMALL.schema)] == [*map(str, ROW_WISE)]
    assert [str(e) for e in exprs if compat.is_scalar(e, SMALL.schema)] == [*map(str, SCALARS)]


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (compat, "is_row_wise", lambda *_: True),
        (compat, "operands", lambda expr: expr.meta.pop()),
        (type(x.meta), "serialize", lambda *_, **__: b"another form"),
    ],
)
def test_a_polars_that_cannot_be_read_is_refused(owner, name, broken, monkeypatch):
    monkeypatch.setattr(owner, name, broken)
    self_check.cache_clear()
    with pytest.raises(
        nnquery.UnsupportedQueryError, match=f"Polars {pl.__version__}.*pip install"
    ):
        QUERY.select(y.mean())


def batches(function):
    return x.map_batches(lambda s: pl.Series(function(len(s))), pl.Float64, is_elementwise=True)


COUNTER = iter(range(10**9))


@pytest.mark.parametrize(
    "draw",
    [
        x.map_elements(lambda _: random.random(), pl.Float64),
        x.map_elements(lambda _: next(COUNTER), pl.Int64),
        batches(np.random.default_rng(0).random),
        batches(lambda rows: np.random.default_rng(0).random(rows)),
        pl.concat_list(x, -x).list.sample(1).list.first(),
        pl.concat_list(x, -x).list.eval(pl.element().shuffle()).list.first(),
    ],
    ids=["random", "counter", "generator", "seeded by batch", "sample", "shuffle"],
)
@pytest.mark.parametrize(
    "use",
    [
        lambda draw: QUERY.filter(draw > 1e-9).select(pl.len(), y.sum()),
        lambda draw: QUERY.with_columns(r=draw).group_by(pl.col("r") > 0.5).agg(y.sum()),
        lambda draw: QUERY.select((y * draw).sum()),
    ],
    ids=["filter", "key", "argument"],
)
def test_a_volatile_expression_is_refused(draw, use):
    with pytest.raises(nnquery.UnsupportedQueryError, match="Draw it once"):
        use(draw)


def test_a_steady_function_is_not_taken_for_volatile():
    query = SMALL.rename({"q": "sample"}).nnw.missing("y", on=["x", "sample"], scale="none")
    steady = pl.col("sample").map_elements({n: n / 7 for n in range(8)}.get, pl.Float64)
    assert query.filter(steady > 0.6).select(pl.len()).item() == 3
