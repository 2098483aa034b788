"""`nnw_se`, `nnw_low` and `nnw_high`, against the Polars front end; and `nnw_diagnose`."""

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnquery
from nnquery._table import batches

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")

SOURCE = "nnw_missing('people', 'y', ['x'])"
y, g = pl.col("y"), pl.col("g")


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(1)
    x = random.uniform(0, 10, 1_000)
    outcome = np.where(random.random(x.size) < 0.3, np.nan, 5 + x + random.normal(size=x.size))
    return pl.DataFrame({"g": random.integers(1, 3, x.size), "x": x, "y": outcome}).fill_nan(None)


@pytest.fixture(scope="module")
def con(people):
    with duckdb.connect() as connection:
        connection.from_arrow(people.to_arrow()).create("people")
        yield connection


@pytest.mark.parametrize(
    ("estimate", "expression"),
    [
        ("avg(y)", y.mean()),
        ("median(y)", y.median()),
        ("variance(y)", y.var()),
        ("stddev(y) / avg(y)", y.std() / y.mean()),
        ("geomean(y)", y.log().mean().exp()),
        ("avg(y) FILTER (x > 5) - avg(y)", y.filter(pl.col("x") > 5).mean() - y.mean()),
        ("sum(x) / count(*)", pl.col("x").sum() / pl.len()),
    ],
)
@pytest.mark.parametrize(
    ("options", "keywords"),
    [("", {}), (", level := 0.8, target := 'population'", {"level": 0.8, "target": "population"})],
)
def test_intervals_equal_those_of_polars(con, people, estimate, expression, options, keywords):
    ours = nnquery.sql(
        f"""SELECT g, {estimate} AS m, nnw_se({estimate}) AS m_se, nnw_low(m) AS m_low,
            nnw_high(m) AS m_high
        FROM nnw_missing('people', 'y', ['x']{options}) GROUP BY ALL ORDER BY g""",
        con,
    )
    query = nnquery.missing(people, "y", on=["x"]).with_intervals(**keywords)
    assert_frame_equal(ours.pl(), query.group_by("g").agg(m=expression).sort("g"), rel_tol=1e-6)


def test_an_interval_scales_with_a_key_and_a_parameter(con):
    query = f"SELECT g, nnw_se(avg(y)), nnw_se(g * avg(y) * ?) FROM {SOURCE} GROUP BY g"
    found = nnquery.sql(query, con, [10]).fetchall()
    assert len(found) == 2
    for key, plain, scaled in found:
        assert plain > 0
        assert scaled == pytest.approx(key * 10 * plain, rel=1e-6)


def test_intervals_stand_in_any_clause_and_are_named_as_written(con):
    query = f"SELECT g, nnw_se(avg(y)), nnw_high(avg(y)) - nnw_low(avg(y)) FROM {SOURCE} GROUP BY g"
    result = nnquery.sql(query, con)
    assert result.columns == ["g", "nnw_se(avg(y))", "(nnw_high(avg(y)) - nnw_low(avg(y)))"]
    widest = max(result.fetchall(), key=lambda row: row[1])[0]
    query = f"""SELECT g FROM {SOURCE} GROUP BY g HAVING nnw_low(avg(y)) > 0
        ORDER BY nnw_se(avg(y)) DESC LIMIT 1"""
    assert nnquery.sql(query, con).fetchall() == [(widest,)]
    each = nnquery.sql(f"SELECT nnw_se(avg(COLUMNS('x|y'))) FROM {SOURCE}", con).pl()
    assert each["x"][0] == 0 < each["y"][0]


def test_an_aggregate_with_no_interval_gives_null_and_one_warning(con):
    query = f"SELECT nnw_se(max(y)), nnw_low(min(y)) FROM {SOURCE}"
    with pytest.warns(nnquery.ReliabilityWarning) as caught:
        assert nnquery.sql(f"{query} UNION {query}", con).fetchall() == [(None, None)]
    assert len(caught) == 1


@pytest.mark.parametrize("debias", [False, True])
def test_a_table_that_comes_in_another_order_at_each_reading(con, monkeypatch, debias):
    query = f"""SELECT g, median(x), sum(y), nnw_se(sum(y) / sum(x)), nnw_low(median(y))
        FROM nnw_all_rows(?, 'y', ['x'], debias := {debias}) GROUP BY g"""
    expected = nnquery.sql(query, con, ["people"]).pl()
    monkeypatch.setattr(batches, "BATCH_VALUES", 1_500)
    shuffled = f"WITH shuffled AS (FROM people ORDER BY random()) {query}"
    assert_frame_equal(nnquery.sql(shuffled, con, ["shuffled"]).pl(), expected, rel_tol=1e-6)


def test_the_diagnosis_is_an_ordinary_table_that_counts_the_rows(con, people):
    query = """SELECT COLUMNS(*)::VARCHAR
        FROM nnw_diagnose('people', 'y', ['x'], exact := ['g'], k := 2)"""
    cells = {cell for row in nnquery.sql(query, con).fetchall() for cell in row}
    for count in (people["y"].count(), people["y"].null_count()):
        assert cells & {str(count), str(float(count))}


@pytest.mark.parametrize("function", ["sqrt", "ln"])
def test_a_cast_that_refuses_values_far_from_the_estimate_keeps_its_error(con, function):
    value = f"{function}(avg((y > 10)::INT))"
    query = f"SELECT nnw_se({value}), nnw_se({value}::DECIMAL(18, 8)) FROM {SOURCE}"
    plain, cast = nnquery.sql(query, con).fetchall()[0]
    assert cast == pytest.approx(plain, rel=1e-3)


def test_a_formula_that_may_raise_its_own_error_has_an_interval(con):
    guarded = "CASE WHEN count(*) < 0 THEN error('none') ELSE avg(y) END"
    query = f"SELECT nnw_se(avg(y)), nnw_se({guarded}) FROM {SOURCE}"
    plain, found = nnquery.sql(query, con).fetchall()[0]
    assert found == pytest.approx(plain)
