"""With k = 1 and no ties, a borrowed output is Polars' own on the table of donors' rows."""

import datetime as dt
import warnings
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import nnquery
from nnquery._aggregates import AGGREGATES
from tests.polars.tables import filled, x, y

METHODS = ["nearest", "linear", "lower", "higher", "midpoint", "equiprobable"]
gappy = pl.when(y % 3 != 0).then(y)
nan_at_zero = y / y * y

BORROWED = {
    "len": y.len(),
    "count": gappy.count(),
    "len_of_gaps": gappy.len(),
    "sum": gappy.sum(),
    "mean": y.mean(),
    "log_mean": (y + 20).log().mean(),
    "var": y.var(),
    "var_0": gappy.var(ddof=0),
    "std": gappy.std(),
    "std_2": y.std(ddof=2),
    "median": gappy.median(),
    **{f"quantile_{method}": y.quantile(0.3, method) for method in METHODS},
    "top_quantile": y.quantile(pl.lit(2) / 2),
    "min": gappy.min(),
    "max": y.max(),
    "max_skips_nan": nan_at_zero.max(),
    "nan_min": nan_at_zero.nan_min(),
    "nan_max": nan_at_zero.nan_max(),
    "nan_mean": nan_at_zero.mean(),
    "any": (gappy > 5).any(),
    "all": (gappy > 5).all(),
    "any_nonzero": y.any(),
    "all_nonzero": y.all(),
    "kleene_any": (gappy > 5).any(ignore_nulls=False),
    "kleene_all": (gappy > -5).all(ignore_nulls=False),
    "share": (y > 0).mean(),
    "mode": y.mode().min(),
    "modes": gappy.mode().sort(descending=True).implode(),
    "last_mode": y.mode().sort().last(),
    "text_max": y.cast(pl.String).max(),
    "is_empty": y.filter(y > 7).is_empty(),
    "choice": pl.when(y.len() > 3).then(y.max()).otherwise(float("inf")),
    "struct": pl.struct(y.min(), high=y.max()),
    "list": pl.concat_list(y.min(), y.max()).list.eval(pl.element() / pl.len()),
    "filtered": y.filter(y > 0, y * x < 900).mean(),
    "filtered_twice": y.filter(y > 0).filter(y.filter(y > 0) < 6).sum(),
    "filtered_first": y.filter(y > 0).sqrt().mean(),
    "drop_nulls": y.drop_nulls().len(),
    "drop_some_nulls": gappy.drop_nulls().len(),
    "drop_nans": nan_at_zero.drop_nans().mean(),
    "drop_nans_len": nan_at_zero.drop_nans().len(),
    "deviation": (y - y.mean()).abs().mean(),
    "median_deviation": (y - y.median()).abs().median(),
    "above_median": y.filter(y > y.median()).sum(),
    "nested_twice": ((y - y.min()).abs() - (y - y.max()).abs().mean()).max(),
    "nested_filter": (y.filter(y > 0) - y.filter(y > 0).mean()).abs().sum(),
    "commonest": (y > 0).value_counts().struct.field("count").max(),
    "ufunc": np.exp(np.log(y + 20.0).mean()),
    "function": pl.struct(y, x).map_elements(lambda r: r["y"] * r["x"], pl.Int64).sum(),
}
# These keep each row's own x.
KNOWN = {
    "dot": y.dot(x),
    "ratio": (y * x).sum() / (x + 1).sum(),
    "filtered_pair": (y.filter(y > 0) * x.filter(y > 0)).sum(),
}
# On a few equal rows, Polars gives NaN or 0 for these where nnquery gives null.
MOMENTS = {
    "corr": pl.corr(y, x),
    "cov": pl.cov(y, x),
    "cov_0": pl.cov(gappy, x, ddof=0),
    "skew": y.skew(),
    "unbiased_skew": y.skew(bias=False),
    "kurtosis": y.kurtosis(),
    "unbiased_kurtosis": y.kurtosis(fisher=False, bias=False),
    "variation": y.std() / y.mean(),
}
OWN = {
    "rows": pl.len(),
    "recipients": y.is_null().sum(),
    "distinct": pl.col("q").n_unique(),
    "nulls": pl.col("q").null_count(),
    "has_nulls": pl.col("q").has_nulls(),
    "total": pl.col("q").sum(),
    "count": pl.col("q").count(),
    "mean": x.mean(),
    "median": pl.col("q").median(),
    "quantile": pl.col("q").quantile(0.7),
    "least": pl.col("q").min(),
    "var": pl.col("q").var(),
    "half": pl.len() // 2,
    "filtered": x.filter(pl.col("q") > 1).sum(),
    "spread": (x - x.min()).sum(),
}


@st.composite
def tables(draw):
    """Donors at multiples of 4 and recipients at 4n + 1, so that no two donors are ever tied."""
    rows = []
    for group in range(draw(st.integers(1, 3))):
        places = draw(st.lists(st.integers(0, 30), min_size=1, max_size=7, unique=True))
        rows += [(group, 4 * place, draw(st.integers(-9, 9))) for place in places]
        places = draw(st.lists(st.integers(0, 30), min_size=1, max_size=9))
        rows += [(group, 4 * place + 1, None) for place in places]
    rows = [(*row, draw(st.none() | st.integers(0, 3))) for row in draw(st.permutations(rows))]
    schema = {"g": pl.Int8, "x": pl.Int64, "y": pl.Int64, "q": pl.Int16}
    return pl.DataFrame(rows, schema=schema, orient="row")


def regular_table(values):
    """Each value has a donor, and from one to three recipients beside it."""
    places = pl.int_range(len(values), eager=True) * 4
    donors = pl.DataFrame({"x": places, "y": values})
    copies = [place + 1 for i, place in enumerate(places) for _ in range(1 + i % 3)]
    return pl.concat([donors, pl.DataFrame({"x": copies})], how="diagonal")


def quietly(run):
    # Tiny tables are rightly warned about.
    with warnings.catch_warnings(action="ignore", category=nnquery.MatchWarning):
        return run()


def borrowed_natively(table, first):
    """One at a time: Polars 1.44 can give these together a row for each of the table's."""
    outputs = [first, *(each.alias(name) for name, each in BORROWED.items())]
    return pl.DataFrame([table.select(each).to_series() for each in outputs])


def assert_same(result, expected, check_dtypes=False):
    assert_frame_equal(result, expected, check_dtypes=check_dtypes, rel_tol=1e-9, abs_tol=1e-9)


@settings(max_examples=12, derandomize=True, deadline=None, phases=[Phase.generate])
@given(tables(), st.sampled_from(["missing", "all"]))
def test_borrowed_outputs_by_group(table, rows):
    source = table.nnw.missing if rows == "missing" else table.nnw.all_rows
    result = quietly(lambda: source("y", on="x").group_by("g").agg(**BORROWED))
    truth = filled(table, within=["g"], rows=rows)
    # One group at a time, since Polars cannot nest every aggregate inside `group_by`.
    groups = truth.sort("g").partition_by("g")
    assert_same(result, pl.concat(borrowed_natively(each, pl.first("g")) for each in groups))


@pytest.mark.slow
@settings(max_examples=8, derandomize=True, deadline=None, phases=[Phase.generate])
@given(tables())
def test_own_factors(table):
    result = quietly(lambda: table.nnw.missing("y", on="x", exact="g").select(**KNOWN))
    assert_same(result, filled(table, within=["g"], whole_row=False).select(**KNOWN))


@settings(max_examples=8, derandomize=True, deadline=None, phases=[Phase.generate])
@given(tables(), st.integers(-9, 10))
def test_borrowed_outputs_under_a_borrowed_filter(table, least):
    query = table.lazy().nnw.missing("y", on="x", exact="g").filter(y >= least)
    result = quietly(lambda: query.select(pl.len().alias("rows"), **BORROWED).collect())
    truth = filled(table, within=["g"]).filter(y >= least)
    assert_same(result, borrowed_natively(truth, pl.len().alias("rows")))


@settings(max_examples=15, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.lists(st.integers(1, 99), min_size=3, max_size=20).map(lambda rest: [1, 2, 7, *rest]))
def test_higher_moments(values):
    table = regular_table(values)
    result = quietly(lambda: table.nnw.missing("y", on="x").select(**MOMENTS))
    assert_same(result, filled(table).select(**MOMENTS), check_dtypes=True)


@settings(max_examples=15, derandomize=True, deadline=None, phases=[Phase.generate])
@given(tables())
def test_own_outputs_are_native_in_value_and_type(table):
    result = quietly(lambda: table.nnw.missing("y", on="x").group_by("g").agg(**OWN))
    expected = table.filter(y.is_null()).group_by("g").agg(**OWN).sort("g")
    assert_same(result, expected, check_dtypes=True)


def test_every_declared_aggregate_is_covered_above():
    outputs = [*BORROWED.values(), *MOMENTS.values(), *OWN.values()]
    table = regular_table([1, 2, 7]).with_columns(q=1)
    steps = table.nnw.missing("y", on="x")._steps
    read = steps.aggregate([expr.alias(str(i)) for i, expr in enumerate(outputs)]).readings
    used = {call.function for reading in read for call in reading.calls}
    assert used == {name for name, aggregate in AGGREGATES.items() if aggregate.polars}


NUMBERS = [3, 9, 4, 15, 1, 8]
ORDERED = [y.min(), y.max(), y.mode().max()]
LOCATED = [*ORDERED, y.mean(), y.median()]
RANKED = [*LOCATED, y.quantile(0.4), y.quantile(0.4, "linear")]


@pytest.mark.parametrize(
    ("values", "aggregates"),
    [
        (pl.Series(NUMBERS, dtype=pl.UInt8), [*RANKED, y.std(), y.quantile([0.1, 0.9])]),
        (pl.Series(NUMBERS, dtype=pl.Float32), [*RANKED, y.sum(), y.var()]),
        (pl.Series([Decimal(n) / 4 for n in NUMBERS]), [*RANKED, y.std()]),
        (pl.Series([n > 5 for n in NUMBERS]), [*LOCATED, y.any(), y.all()]),
        (pl.Series([dt.date(2020, 1, n) for n in NUMBERS]), RANKED),
        (pl.Series([dt.datetime(2020, 1, n, tzinfo=dt.UTC) for n in NUMBERS]), RANKED),
        (pl.Series([dt.timedelta(hours=n) for n in NUMBERS]), [*RANKED, y.sum()]),
        (pl.Series([dt.time(n) for n in NUMBERS]), RANKED),
        (pl.Series(list("bcabda")), ORDERED),
        (pl.Series(list("bcabda"), dtype=pl.Categorical), ORDERED),
        (pl.Series(list("bcabda"), dtype=pl.Enum(list("dcba"))), ORDERED),
    ],
    ids=lambda given: str(given.dtype) if isinstance(given, pl.Series) else "",
)
def test_types_are_those_of_polars(values, aggregates):
    table = regular_table(values)
    named = {f"output_{i}": expr for i, expr in enumerate(aggregates)}
    lazy = table.lazy().nnw.missing("y", on="x").select(**named)
    expected = filled(table).select(**named)
    assert lazy.collect_schema() == expected.schema
    assert_frame_equal(quietly(lazy.collect), expected)


def test_a_weighted_count_or_integer_sum_is_not_rounded():
    table = pl.DataFrame({"x": [0, 2, 1], "y": [1, 2, None]})
    result = table.nnw.missing("y", on="x").select(
        y.sum(), ones=y.filter(y == 1).len(), above=(y - y.sum()).max()
    )
    assert_frame_equal(result, pl.DataFrame({"y": 1.5, "ones": 0.5, "above": 0.5}))
