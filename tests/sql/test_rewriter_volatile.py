"""What is random is drawn once, or refused."""

import random
import warnings

import duckdb
import polars as pl
import pytest

import nnquery
from nnquery._duckdb.rewrite.own_aggregates import OwnAggregates

SOURCE = "nnw_all_rows('t', 'y', ['x'], auto_exact := false)"
# Every value is 1, so the counts and sums agree unless they saw different rows.
AGREEING = "count(*), count(y + 0), sum(y * 1), sum(y + 0 * x), len(list(x))"


def coin(_):
    return random.random() < 0.5


def is_even(x):
    if x == 7:
        raise ValueError("a filter should have protected this")
    return x % 2 == 0


@pytest.fixture(scope="module")
def con():
    with duckdb.connect() as connection:
        connection.create_function("declared", coin, ["BIGINT"], "BOOLEAN", side_effects=True)
        connection.create_function("undeclared", coin, ["BIGINT"], "BOOLEAN")
        connection.create_function("is_even", is_even, ["BIGINT"], "BOOLEAN")
        connection.execute("""
            CREATE TABLE t AS SELECT i AS x, if(i % 3, 1, NULL) AS y FROM range(900) r(i);
            CREATE VIEW half AS FROM t WHERE random() < 0.5;
            CREATE VIEW same_half AS FROM half;
            CREATE VIEW sampled AS FROM t USING SAMPLE 50% (bernoulli);
            CREATE MACRO hidden(v) AS NOT undeclared(v);
            CREATE MACRO lucky() AS TABLE FROM t WHERE declared(x);
        """)
        yield connection


@pytest.mark.parametrize(
    "rows",
    [
        "SOURCE WHERE x IN (SELECT x FROM t WHERE random() < 0.5)",
        "SOURCE WHERE x IN (SELECT x FROM t USING SAMPLE 300)",
        "SOURCE WHERE x IN (SELECT x FROM t WHERE undeclared(x))",
        "SOURCE WHERE x < (SELECT 200 + 600 * random())",
        "SOURCE SEMI JOIN same_half USING (x)",
        "SOURCE JOIN (SELECT x FROM t TABLESAMPLE 300) USING (x)",
        "SOURCE s WHERE EXISTS (FROM drawn WHERE drawn.x = s.x)",
        "nnw_all_rows('same_half', 'y', ['x'])",
        "nnw_all_rows('sampled', 'y', ['x'])",
        "nnw_all_rows((FROM lucky()), 'y', ['x'])",
        "nnw_all_rows('relation', 'y', ['x'])",
    ],
)
def test_a_random_table_or_subquery_is_drawn_once(con, rows):
    relation = con.sql("FROM t WHERE random() < 0.5")  # noqa: F841
    query = f"WITH drawn AS (FROM half) SELECT {AGREEING} FROM {rows.replace('SOURCE', SOURCE)}"
    (counts,) = nnquery.sql(query, con).fetchall()
    assert counts == pytest.approx([counts[0]] * 5)
    assert 100 < counts[0] < 850


def test_a_random_cte_is_the_same_wherever_the_statement_reads_it(con):
    query = """WITH a AS (FROM sampled), b AS (FROM a)
        SELECT sum(x) FROM nnw_all_rows('b', 'y', ['x'])
        UNION SELECT sum(x) FROM nnw_weights('a', 'x', [], exact := ['y'], rows := 'all')
        UNION SELECT sum(x) FROM a"""
    assert len(nnquery.sql(query, con)) == 1


@pytest.mark.parametrize(
    "condition",
    [
        "declared(x)",
        "undeclared(x)",
        "hidden(x + 1)",
        "EXISTS (FROM half WHERE half.x = s.x)",
        "(SELECT random() * s.x) > 100",
    ],
)
def test_a_row_wise_draw_is_refused(con, condition):
    with pytest.raises(nnquery.UnsupportedQueryError, match="would change between two readings"):
        nnquery.sql(f"SELECT avg(y) FROM {SOURCE} s WHERE {condition}", con)


def test_a_random_join_condition_is_refused(con):
    query = f"SELECT count(*) FROM {SOURCE} s {{}} JOIN t ON t.x = s.x AND random() < 0.5"
    for how in ("INNER", "LEFT", "SEMI"):
        with pytest.raises(nnquery.UnsupportedQueryError, match="would change"):
            nnquery.sql(query.format(how), con)


def test_a_shuffled_lazy_frame_is_drawn_once(con):
    lazy = con.sql("FROM t").pl().lazy().with_columns(z=pl.col("x").shuffle())  # noqa: F841
    query = "SELECT sum(x * z) - list_sum(list(x * z)) FROM nnw_all_rows('lazy', 'y', ['x'])"
    assert nnquery.sql(query, con).fetchall() == [(0,)]


def test_a_description_reads_one_draw_of_a_random_view(con):
    query = """SELECT DISTINCT observed + borrowed
        FROM nnw_describe(nnw_all_rows('half', 'y', ['x']), [x, x + y, x - y])"""
    with warnings.catch_warnings(action="ignore", category=nnquery.ReliabilityWarning):
        assert len(nnquery.sql(query, con).fetchall()) == 1


def test_every_reading_has_the_same_now(con):
    query = f"SELECT list(DISTINCT now()) = [max(now())], count(*) FROM {SOURCE} GROUP BY now()"
    assert nnquery.sql(query, con).fetchall() == [(True, 900)]


def test_rows_that_another_connection_adds_midway_are_not_read(monkeypatch):
    con, run = duckdb.connect(), OwnAggregates.run
    con.execute("CREATE TABLE t AS FROM (VALUES (1, 5), (2, NULL)) v(x, y)")

    def after_an_insert(self):
        con.cursor().execute("INSERT INTO t VALUES (3, 7)")
        run(self)

    monkeypatch.setattr(OwnAggregates, "run", after_an_insert)
    assert nnquery.sql(f"SELECT sum(y), list(x) FROM {SOURCE}", con).fetchall() == [(10, [1, 2])]
    assert con.sql("SELECT count(*) FROM t").fetchall() == [(3,)]


def test_a_python_function_that_repeats_itself_runs(con):
    query = f"SELECT count(*) FROM {SOURCE} WHERE x <> 7 AND is_even(x)"
    assert nnquery.sql(query, con).fetchall() == [(450,)]
