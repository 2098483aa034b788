"""The weighted companions, against native aggregates over repeated rows."""

import math

import duckdb
import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery._duckdb.udf.macros import COMPANIONS, define_companions
from tests.sql.shop import same

NATIVE = {
    "nnw_count(w)": "count(*)",
    "nnw_count(x, w)": "count(x)",
    "nnw_count(label, w)": "count(label)",
    "nnw_sum(x, w)": "sum(x)",
    "nnw_sum(x > 0, w)": "sum(x > 0)",
    "nnw_avg(x, w)": "avg(x)",
    "nnw_avg(x + y, w)": "avg(x + y)",
    "nnw_var(x, w)": "var_samp(x)",
    "nnw_stddev(y, w)": "stddev_samp(y)",
    "nnw_covar(x, y, w)": "covar_samp(x, y)",
    "nnw_corr(x, y, w)": "corr(x, y)",
    "nnw_median(x, w)": "median(x)",
    "nnw_quantile(x, 0, w)": "min(x)",
    "nnw_quantile(y, 0.3, w)": "quantile_cont(y, 0.3)",
    "nnw_quantile(x, 1, w)": "max(x)",
    "nnw_quantile(x, [0.1, 0.75], w)[2]": "quantile_cont(x, 0.75)",
}


@pytest.fixture(scope="module")
def con():
    rng = np.random.default_rng(1)
    size = 600
    frame = pl.DataFrame(
        {
            "g": rng.integers(0, 25, size),
            "x": np.where(rng.random(size) < 0.1, np.nan, rng.normal(size=size)),
            "y": rng.integers(0, 9, size),
            "w": rng.integers(0, 5, size),
        }
    ).fill_nan(None)
    with duckdb.connect() as connection:
        define_companions(connection)
        connection.register("frame", frame)
        connection.execute("""
            CREATE TABLE t AS SELECT * REPLACE (nullif(y, 3) AS y), nullif(y, 4)::TEXT AS label
            FROM frame;
            CREATE TABLE repeated AS FROM t, range(w)""")
        yield connection


def over(con, expression, rows):
    """An expression over rows of (x, w)."""
    return con.sql(f"SELECT {expression} FROM (VALUES {rows}) AS rows(x, w)").fetchall()[0][0]


def test_every_companion_is_compared():
    assert {call.split("(")[0] for call in NATIVE} == set(COMPANIONS)


@pytest.mark.parametrize(("weighted", "native"), NATIVE.items())
@pytest.mark.parametrize("clause", ["GROUP BY ROLLUP (g) ORDER BY g", "WHERE g < 0"])
def test_equals_the_native_aggregate_over_repeated_rows(con, weighted, native, clause):
    got = [value for (value,) in con.sql(f"SELECT {weighted} FROM t {clause}").fetchall()]
    want = [value for (value,) in con.sql(f"SELECT {native} FROM repeated {clause}").fetchall()]
    assert got == [v if v is None else pytest.approx(v, rel=1e-11, abs=1e-12) for v in want]


def test_variance_survives_a_large_offset(con):
    [(got,)] = con.sql("SELECT nnw_var(x + 1e9, w) FROM t").fetchall()
    [(want,)] = con.sql("SELECT var_samp(x) FROM repeated").fetchall()
    assert got == pytest.approx(want, rel=1e-6)


@pytest.mark.parametrize(
    ("expression", "rows", "want"),
    [
        ("nnw_median(x, w)", "(10, 0.5), (30, 0.5)", 20),
        ("nnw_var(x, w)", "(10, 0.5), (30, 0.5)", None),
        ("nnw_var(x, w)", "(1, 1/3), (2, 1/3), (3, 1/3 + 1e-15)", None),
        ("nnw_corr(x, -x, w)", "(10, 0.5), (30, 0.5)", None),
        ("nnw_quantile(x, 0.9, w)", "(10, 0.1), (30, 0.3)", 25),
        ("nnw_quantile(x, 0.25, w)", "(10, 1.5), (30, 3.5)", 20),
        ("nnw_stddev(x, w)", "(0.1, 1/3), (0.1, 7/3), (0.1, 2)", 0),
        ("nnw_avg(x, w)", "('-inf'::DOUBLE, 0), (0, 2)", 0),
        ("nnw_median(x, w)", "(1, 0), (2, NULL)", None),
        ("nnw_median(x, w)", "(1, 3), ('inf'::DOUBLE, 2)", 1),
        ("nnw_avg(x, w)", "('-inf'::DOUBLE, 1), (1, 2), (3, 1)", -math.inf),
        ("nnw_sum(x, w)", "(2000000000, 2000000000)", 4e18),
        # Debiased weights: the cumulative weight 3, 1, 5 is read as 3, 3, 5.
        ("nnw_median(x, w)", "(1, 3), (2, -2), (3, 4)", 1),
        ("nnw_var(x, w)", "(0, 4), (10, -1)", None),
    ],
)
def test_hand_worked_weights(con, expression, rows, want):
    assert over(con, expression, rows) == pytest.approx(want)


@pytest.mark.parametrize("name", ["nnw_sum", "nnw_avg", "nnw_var"])
def test_nan_is_not_hidden(con, name):
    assert math.isnan(over(con, f"{name}(x, w)", "(1, 2), ('NaN'::DOUBLE, 2)"))


def test_a_quantile_under_weights_that_are_shares_warns(con):
    query = "SELECT nnw_median(i * i, {}) FROM range(1001) AS r(i)"
    with pytest.warns(nnquery.MatchWarning, match="add up to 1 over 1,001 values"):
        con.sql(query.format("1 / 1001")).fetchall()
    assert con.sql(query.format("0.1")).fetchall()[0][0] == pytest.approx(250_000, rel=1e-3)


def test_many_groups(con):
    medians = con.sql("""
        SELECT nnw_median(i, 1) - median(i) FROM range(15000) AS t(i) GROUP BY i // 3""")
    assert medians.fetchall() == [(0,)] * 5000


@pytest.mark.parametrize("level", ["50", "-0.1", "[0.5, NULL]"])
def test_a_level_out_of_range_is_refused(con, level):
    with pytest.raises(duckdb.Error, match="levels from 0 to 1"):
        over(con, f"nnw_quantile(x, {level}, w)", "(1, 1)")


def test_columns_may_share_the_names_of_the_parameters(con):
    got = con.sql("""
        SELECT nnw_avg(weight, x), nnw_quantile(weight, 0.5, x), nnw_covar(weight, level, x)
        FROM (VALUES (10, 3, 1), (50, 1, 5)) AS rows(weight, x, level)""")
    assert got.fetchall() == [(20, 10, pytest.approx(40))]


@pytest.mark.parametrize("constant", ["0.1", "1000000000.1", "-1e15"])
def test_a_constant_has_no_spread_and_no_correlation(con, constant):
    value = f"({constant} + 0 * y)::DOUBLE"
    spreads = f"nnw_var({value}, w / 3), nnw_covar({value}, x, w / 3), nnw_covar(x, {value}, w / 3)"
    correlations = f"nnw_corr({value}, x, w / 3), nnw_corr(x, {value}, w / 3)"
    (row,) = con.sql(f"SELECT {spreads}, {correlations} FROM t").fetchall()
    assert row[:3] == (0, 0, 0)
    assert all(map(math.isnan, row[3:]))


def test_a_correlation_stays_in_its_range(con):
    query = "SELECT nnw_corr(x + 1e9, 3 * x, w / 7), nnw_corr(x, -0.1 * x, w / 7) FROM t GROUP BY g"
    for rising, falling in con.sql(query).fetchall():
        assert 1 - 1e-5 < rising <= 1
        assert -1 <= falling < -1 + 1e-9


CORE = {
    "nnw_count(nnw_weight)": pl.col("y").len(),
    "nnw_sum(y, nnw_weight)": pl.col("y").sum(),
    "nnw_avg(y, nnw_weight)": pl.col("y").mean(),
    "nnw_var(y, nnw_weight)": pl.col("y").var(),
    "nnw_stddev(y, nnw_weight)": pl.col("y").std(),
    "nnw_covar(x, y, nnw_weight)": pl.cov("x", "y"),
    "nnw_corr(x, y, nnw_weight)": pl.corr("x", "y"),
    "nnw_median(y, nnw_weight)": pl.col("y").median(),
    "nnw_quantile(y, 0.83, nnw_weight)": pl.col("y").quantile(0.83, "linear"),
}


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
@pytest.mark.parametrize("rows", ["missing", "all"])
@pytest.mark.parametrize("options", [{}, {"k": 3}, {"k": 2, "debias": True}])
def test_the_macros_agree_with_the_core(rows, options):
    """Ties and `k` split the weights. One group is constant, and one has a single recipient."""
    assert {call.split("(")[0] for call in CORE} == set(COMPANIONS)
    rng = np.random.default_rng(2)
    group, x = rng.integers(0, 4, 300), rng.integers(0, 40, 300)
    y = np.where(group == 0, 1e6 + 0.1, x + rng.gamma(2, 5, 300))
    is_missing = (rng.random(300) < 0.4) & (group != 1)
    is_missing[np.argmax(group == 1)] = True
    frame = pl.DataFrame({"g": group, "x": x, "y": np.where(is_missing, np.nan, y)}).fill_nan(None)
    source = nnquery.missing if rows == "missing" else nnquery.all_rows
    query = source(frame, "y", on="x", exact="g", keys="donor", **options)
    core = query.group_by("g").agg(expr.alias(name) for name, expr in CORE.items())
    given = "".join(f", {name} := {value}" for name, value in options.items())
    with duckdb.connect() as connection:
        nnquery.register(connection)
        macros = connection.sql(f"""
            SELECT g, {", ".join(CORE)}
            FROM nnw_weights('frame', 'y', ['x'], exact := ['g'], rows := '{rows}'{given})
            GROUP BY g ORDER BY g""").fetchall()
    assert same(macros, core.rows()), (macros, core.rows())


@pytest.mark.parametrize("name", COMPANIONS)
def test_a_random_weight_is_refused(con, name):
    values = {"nnw_covar": "i, -i", "nnw_corr": "i, -i", "nnw_quantile": "i, 0.5"}.get(name, "i")
    with pytest.raises(duckdb.Error, match="Draw random ones in a subquery"):
        con.sql(f"SELECT {name}({values}, floor(3 * random())) FROM range(100) t(i)").fetchall()
