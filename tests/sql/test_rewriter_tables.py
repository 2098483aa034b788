"""Where the rows come from, what is left behind, and the statements around a SELECT."""

import gc
import warnings

import duckdb
import polars as pl
import pytest

import nnquery
from nnquery._duckdb.files import ReaderOptions
from nnquery._duckdb.rewrite.statement import run_statement
from nnquery._table import batches

# The three donors have weights 1, 2 and 1.
T = pl.DataFrame({"x": [0.0, 1, 5, 0.1, 0.9, 1.2, 4], "y": [10.0, 20, 50, None, None, None, None]})
SOURCE = "nnw_missing('t', 'y', ['x'])"
MEAN = "SELECT avg(y) FROM nnw_missing(?, 'y', ['x'])"


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        connection.from_arrow(T.to_arrow()).create("t")
        yield connection


def rows(query, con, params=None):
    return nnquery.sql(query, con, params).fetchall()


@pytest.mark.parametrize(
    ("setup", "name"),
    [
        ("CREATE VIEW v AS FROM t", "V"),
        ("CREATE TEMP TABLE v AS FROM t", "v"),
        ("CREATE SCHEMA s; CREATE TABLE s.v AS FROM t", "s.v"),
        ('CREATE SCHEMA "a b"; CREATE TABLE "a b"."c.d" AS FROM t', 'memory."a b"."c.d"'),
        ('CREATE TABLE "a.b" AS FROM t', "a.b"),
        ('CREATE TABLE "order" AS FROM t', "order"),
        ('CREATE TABLE "it\'s; ""x"" -- y" AS FROM t', 'it\'s; "x" -- y'),
    ],
)
def test_a_table_by_its_name(con, setup, name):
    con.execute(setup)
    assert rows(MEAN, con, [name]) == [(25.0,)]


@pytest.mark.parametrize(
    "query",
    [
        "WITH c AS (FROM t) SELECT avg(y) FROM nnw_missing('c', 'y', ['x'])",
        f"WITH t AS (SELECT x, y / 2 AS y FROM t) SELECT 2 * avg(y) FROM {SOURCE}",
        "WITH c(a, b) AS (FROM t) FROM (SELECT avg(b) FROM nnw_missing('C', 'B', ['A']))",
        "WITH c AS (FROM t JOIN range(1) ON true) SELECT avg(y) FROM nnw_missing('c', 'y', ['x'])",
        "SELECT avg(y) FROM nnw_missing((FROM t), 'y', ['x'])",
        "SELECT avg(y) FROM NNW_Missing(t, y, x, K => 1, max_distance := 9.5)",
        "SELECT avg(y) FROM \"nnw_missing\" /* the rows */ ('t', ['y'], 'x')",
        "CREATE TEMP VIEW v AS FROM t; SELECT avg(y) FROM nnw_missing('v', 'y', ['x']);",
        f"""WITH m AS (SELECT max(y) AS top FROM {SOURCE}), c AS (SELECT x, y / top AS y FROM t, m)
            SELECT 50 * avg(y) FROM nnw_missing('c', 'y', ['x'])""",
    ],
)  # fmt: skip
def test_ways_to_give_the_table(con, query):
    assert rows(query, con) == [(pytest.approx(25),)]


@pytest.mark.parametrize(
    "convert",
    [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas],
)
def test_a_data_frame_in_the_callers_scope(convert):
    query = convert(T)  # noqa: F841  (named like a variable of our own)
    assert nnquery.sql(MEAN, params=["query"]).fetchall() == [(25.0,)]
    assert nnquery.sql("SELECT count(*) FROM query").fetchall() == [(7,)]


def test_a_global_frame_and_a_relation(con):
    relation = con.sql("FROM t")  # noqa: F841
    assert nnquery.sql(MEAN, params=["T"]).fetchall() == [(25.0,)]
    assert nnquery.sql(MEAN, con, ["relation"]).fetchall() == [(25.0,)]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file(con, tmp_path, kind):
    path = tmp_path / f"it's here.{kind}"
    getattr(T, f"write_{kind}")(path)
    assert rows(MEAN, con, [str(path)]) == [(25.0,)]


def test_the_readers_options_hold_for_every_file_of_a_statement(con, tmp_path):
    path = tmp_path / "people.csv"
    T.write_csv(path, null_value="NA")
    query = f"""WITH c AS (SELECT people.* FROM '{path}')
        SELECT avg(y) FROM nnw_missing('c', 'y', ['x'])
        UNION ALL SELECT sum(y) FROM '{path}' ORDER BY 1"""
    result = run_statement(query, con, None, namespace={}, reader_options=ReaderOptions())
    assert result.fetchall() == [(25.0,), (80.0,)]


def test_a_null_test_of_the_missing_column_is_about_the_row(con):
    query = """SELECT count(*) FILTER (y ISNULL), count(*) FILTER (y IS DISTINCT FROM NULL),
        sum(CASE WHEN y IS NULL THEN 0.9 * y ELSE y END), count(y), wavg(y, 2)
        FROM nnw_all_rows('t', 'y', ['x'])"""
    assert rows(query, con) == [pytest.approx((4, 3, 170, 7, 180 / 7))]


def test_an_own_factor_and_an_own_sum_are_the_rows_by_alias_or_not(con):
    """0.1 * 10 + 0.9 * 20 + 1.2 * 20 + 4 * 50 is 243."""
    query = f"SELECT sum(y * x) AS a, sum(x) AS b, a / b, sum(y * x) / sum(x) FROM {SOURCE}"
    assert rows(query, con) == [pytest.approx((243, 6.2, 243 / 6.2, 243 / 6.2))]


def test_a_transaction_sees_its_own_rows_and_stays_open(con):
    con.begin()
    con.execute("INSERT INTO t VALUES (6, NULL)")
    assert rows(f"SELECT geomean(y) > 0, avg(y) FROM {SOURCE}", con) == [(True, 30.0)]
    con.rollback()
    assert rows(MEAN, con, ["t"]) == [(25.0,)]


def test_a_read_only_database_gains_nothing(tmp_path):
    path = str(tmp_path / "data.duckdb")
    with duckdb.connect(path) as writer:
        writer.from_arrow(T.to_arrow()).create("t")
    catalog = """SELECT table_name FROM duckdb_tables() UNION ALL SELECT view_name FROM
        duckdb_views() UNION ALL SELECT function_name FROM duckdb_functions() ORDER BY 1"""
    with duckdb.connect(path, read_only=True) as reader:
        before = reader.sql(catalog).fetchall()
        assert rows(MEAN, reader, ["t"]) == [(25.0,)]
        assert rows("SELECT sum(nnw_weight) FROM nnw_weights('t', 'y', ['x'])", reader) == [(4.0,)]
        assert reader.sql(catalog).fetchall() == before


def test_the_relation_keeps_its_results_and_composes(con):
    result = nnquery.sql(f"SELECT y, count(*) AS n FROM {SOURCE} WHERE x < ? GROUP BY y", con, [9])
    con.execute("DROP TABLE t")
    gc.collect()
    assert result.fetchall() == result.fetchall() == [(10.0, 1.0), (20.0, 2.0), (50.0, 1.0)]
    assert result.filter("n > 1").pl().to_dicts() == [{"y": 20.0, "n": 2.0}]
    result.create("saved")
    assert con.sql("SELECT sum(n) FROM saved").fetchall() == [(4.0,)]


def test_a_statement_with_no_source_passes_through(con):
    nnquery.sql("CREATE TABLE nnw_missing AS SELECT ? AS y", con, [3])
    assert rows("SELECT first(y), 'nnw_onto(' FROM nnw_missing", con) == [(3, "nnw_onto(")]
    assert rows("EXPLAIN SELECT 1", con) == con.sql("EXPLAIN SELECT 1").fetchall()


def test_a_statement_warns_once_and_at_the_callers_line(con):
    con.execute("UPDATE t SET x = x + 100 WHERE y IS NULL")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = nnquery.sql(f"SELECT avg(y) FROM {SOURCE} UNION SELECT max(y) FROM {SOURCE}", con)
        assert result.fetchall() == [(50.0,)]
    assert [(w.category, w.filename) for w in caught] == [(nnquery.MatchWarning, __file__)]


def test_explain_shows_the_plan_and_the_sql_and_reads_nothing(con):
    con.execute("CREATE VIEW v AS SELECT x, error('read')::DOUBLE AS y, 'a' AS g FROM t")
    query = """-- why
        EXPLAIN SELECT g, avg(y) FROM nnw_missing('v', 'y', ['x']) GROUP BY g HAVING count(*) > ?"""
    shown = dict(rows(query, con, [1]))
    assert "g: own, a stratum" in shown["nnquery_plan"]
    assert "avg(y): borrowed" in shown["nnquery_plan"]
    assert "count(*): own" in shown["nnquery_plan"]
    assert "WHERE" in shown["rewritten_sql"]
    assert "GROUP BY" not in shown["rewritten_sql"]
    assert len(rows("EXPLAIN FROM nnw_weights('v', 'y', ['x'])", con)) == 2


def test_weights_are_an_ordinary_table(con):
    con.execute("INSERT INTO t VALUES (-9, 1); ALTER TABLE t ADD tags INT[] DEFAULT [1]")
    assert rows("FROM nnw_weights('t', 'y', ['x'])", con) == [
        (0, 10, [1], 1),
        (1, 20, [1], 2),
        (5, 50, [1], 1),
        (-9, 1, [1], 0),
    ]
    query = """SELECT sum(w.nnw_weight) FROM nnw_weights('t', 'y', ['x'], rows := 'all') w
        JOIN t USING (x)"""
    assert rows(query, con) == [(8.0,)]
    assert rows("SELECT nnw_avg(y, nnw_weight) FROM nnw_weights(t, y, [x])", con) == [(25.0,)]


def test_weights_stay_with_their_rows_when_the_order_is_free(con):
    con.execute("""
        SET preserve_insertion_order = false;
        CREATE VIEW v AS SELECT range AS x, CASE WHEN x % 3 < 2 THEN x % 3 END AS y
        FROM range(300001) ORDER BY random()""")
    query = "SELECT DISTINCT y, nnw_weight FROM nnw_weights('v', 'y', ['x']) WHERE x > 0 ORDER BY y"
    con.execute("CREATE VIEW w AS SELECT x + 0.1 * (y IS NULL)::INT AS x, y FROM v")
    assert rows(query.replace("'v'", "'w'"), con) == [(0, 1.0), (1, 0.0)]


def test_weights_do_not_replace_a_column_of_that_name(con):
    con.execute("ALTER TABLE t ADD NNW_WEIGHT INT DEFAULT 7")
    assert rows(f"SELECT avg(y), sum(nnw_weight) FROM {SOURCE}", con) == [(25.0, 28)]
    with pytest.raises(nnquery.InputError, match="already has a column"):
        rows("FROM nnw_weights('t', 'y', ['x'])", con)


@pytest.mark.parametrize("outcome", ["", ", NULL::VARCHAR AS y", ", 'NaN'::DOUBLE AS \"Y\""])
def test_onto_borrows_a_column_that_is_absent_or_empty(con, outcome):
    query = f"""
        WITH d AS (SELECT *, [1] AS note FROM t),
            r AS (SELECT x AS "X", 'a' AS note, 1 + (x < 0.5)::INT AS w {outcome} FROM t WHERE t.y IS NULL)
        SELECT sum(y), count(*) FROM nnw_onto('d', 'r', ['x'], weight := 'w')"""  # noqa: E501
    assert rows(query, con) == [(110.0, 5.0)]


def test_a_table_of_many_batches_is_read_for_its_needed_columns_only(con, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_VALUES", 100_000)
    con.execute("""CREATE VIEW v AS SELECT x, y, error('read') AS unused FROM (
        FROM t WHERE y IS NOT NULL UNION ALL SELECT x, y FROM t, range(150000) WHERE y IS NULL)""")
    result = rows("SELECT avg(y), count(*) FROM nnw_missing('v', 'y', ['x'])", con)
    assert result == [(25.0, 600_000)]


def test_a_table_that_changes_between_readings_is_refused(con, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_VALUES", 1_000)
    con.execute("""CREATE SEQUENCE s;
        CREATE VIEW v AS SELECT range % 7 AS x, CASE WHEN range < 99 THEN 1 END AS y
        FROM range(50000) WHERE range < 99 OR nextval('s') ** 0.5 % 2 < 1""")
    with pytest.raises(nnquery.InputError, match="changed between two readings"):
        rows(MEAN, con, ["v"])


def test_an_error_midway_leaves_the_connection_usable(con):
    con.execute("""CREATE VIEW v AS SELECT range AS x,
        CASE WHEN range = 2500000 THEN error('bad row') WHEN range < 9 THEN 1 END AS y
        FROM range(3000000)""")
    with pytest.raises(duckdb.Error, match="bad row"):
        rows(MEAN, con, ["v"])
    assert rows(MEAN, con, ["t"]) == [(25.0,)]
