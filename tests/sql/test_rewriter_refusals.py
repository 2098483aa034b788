"""Whatever could leave an aggregate unweighted is refused, with the way round."""

import duckdb
import pytest

import nnquery
from nnquery import InputError, LimitError, UnsupportedQueryError

SOURCE = "nnw_missing('t', 'y', ['x'])"


@pytest.fixture(scope="module")
def con():
    with duckdb.connect() as connection:
        connection.execute("""
            CREATE TABLE t AS FROM (VALUES
                (0, 10, 1), (1, 20, 1), (5, 50, 1),
                (0.1, NULL, 1), (0.9, NULL, 1), (1.2, NULL, 1), (4, NULL, 1)) v(x, y, q);
            CREATE TABLE texts AS SELECT x::VARCHAR AS x FROM t;
            CREATE MACRO earliest(v) AS first(v);
            CREATE MACRO wrapped(v) AS earliest(v) + 1;
            CREATE MACRO centred(v) AS v - avg(v) OVER ();
            CREATE MACRO inner_mean(v) AS (SELECT avg(v));
            CREATE MACRO scaled_mean(v, factor := 1) AS factor * avg(v);
            CREATE MACRO noise() AS random();
            CREATE MACRO gaps(v) AS count(*) FILTER (v IS NULL);
        """)
        yield connection


UNSUPPORTED = [
    ("SELECT * FROM SOURCE", "needs an aggregate"),
    ("FROM SOURCE", "needs an aggregate"),
    ("SELECT 1 FROM SOURCE", "needs an aggregate"),
    ("SELECT DISTINCT y FROM SOURCE", "needs an aggregate"),
    ("SELECT y FROM SOURCE GROUP BY y", "needs an aggregate"),
    ("SELECT count(*) FROM t WHERE x IN (SELECT x FROM SOURCE)", "needs an aggregate"),
    ("SELECT EXISTS (SELECT 1 FROM SOURCE)", "needs an aggregate"),
    ("SELECT avg(y) FROM t UNION ALL SELECT y FROM SOURCE", "needs an aggregate"),
    ("SUMMARIZE FROM SOURCE", "needs an aggregate"),
    ("SELECT x, avg(y) FROM SOURCE", "'x' is neither inside an aggregate nor in GROUP BY"),
    ("SELECT avg(y) OVER () FROM SOURCE", "window over the source's rows"),
    ("SELECT count(*) OVER () FROM SOURCE", "needs an aggregate"),
    ("SELECT count(*), avg(y) OVER () FROM SOURCE", "window over the source's rows"),
    ("SELECT avg(y - avg(y) OVER ()) FROM SOURCE", "window over the source's rows"),
    ("SELECT avg(y) FROM SOURCE QUALIFY rank() OVER (ORDER BY x) = 1", "window over the source"),
    ("SELECT avg(centred(y)) FROM SOURCE", "window over the source's rows"),
    ("SELECT count(*) FROM t, SOURCE", "up to 7 times in one group"),
    ("SELECT count(*) FROM t SEMI JOIN SOURCE USING (x)", "not the source's"),
    ("SELECT count(*) FROM t LEFT JOIN SOURCE USING (x)", "not the source's"),
    ("SELECT count(*) FROM SOURCE FULL JOIN t USING (x)", "not the source's"),
    ("SELECT count(*) FROM SOURCE POSITIONAL JOIN t", "Join in a CTE first"),
    ("SELECT count(*) FROM t ASOF JOIN SOURCE USING (x)", "Join in a CTE first"),
    ("SELECT count(*) FROM SOURCE a JOIN SOURCE b USING (x)", "Two sources"),
    ("SELECT count(*) FROM SOURCE s JOIN t USING (q) GROUP BY ROLLUP (t.x)", "every grouping set"),
    ("SELECT count(*) FROM SOURCE s LEFT JOIN t ON t.x = s.x AND s.y IS NULL", "for null"),
    ("SELECT sum(s.y * v) FROM SOURCE s JOIN (SELECT 1 AS q, 2 AS v) USING (q)", "reads 'q'"),
    ("SELECT avg(y) FROM (FROM SOURCE LIMIT 2)", "LIMIT"),
    ("SELECT avg(y) FROM (SELECT DISTINCT y FROM SOURCE)", "DISTINCT"),
    ("SELECT avg(y) FROM (FROM SOURCE) TABLESAMPLE 50%", "sample"),
    ("SELECT avg(y) FROM (SELECT y, unnest([1, 2]) FROM SOURCE)", "changes the number"),
    ("SELECT avg(y) FROM (SELECT y, generate_subscripts([1, 2], 1) FROM SOURCE)", "the number"),
    ("SELECT avg(r) FROM (SELECT rank() OVER (ORDER BY y) AS r FROM SOURCE)", "window over"),
    ("SELECT avg(y) FROM (FROM SOURCE UNION ALL FROM SOURCE)", "needs an aggregate"),
    ("WITH s AS (FROM SOURCE) FROM s", "needs an aggregate"),
    ("WITH t AS (FROM SOURCE) SELECT avg(y) FROM SOURCE", "only FROM can name"),
    ("WITH t AS (FROM SOURCE) SELECT avg(y) FROM query_table('t')", "only FROM can name"),
    ("WITH s AS (FROM SOURCE), t AS (FROM texts) SELECT avg(y) FROM s", "two meanings"),
    ("UNPIVOT SOURCE ON x, y", "UNPIVOT"),
    ("SELECT list(x) FROM SOURCE WHERE y > 10", "no borrowed filter"),
    ("SELECT list(x) FROM SOURCE GROUP BY y", "no borrowed filter"),
    ("SELECT arg_max(x, y) FROM SOURCE", "no weighted form"),
    ("SELECT list(x) FROM nnw_missing('t', 'y', ['x'], weight := 'q')", "no survey weights"),
    ("SELECT list(x) FROM nnw_missing('t', 'y', ['x'], keys := 'donor')", "no weighted form"),
    ("SELECT nnw_se(sum(y) / product(x)) FROM SOURCE", "weighted aggregates"),
    ("UPDATE t SET q = (SELECT avg(y) FROM SOURCE)", "only in a SELECT"),
    ("SELECT avg(y) FROM SOURCE USING SAMPLE 2", "sample"),
    ("SELECT avg(y) FROM SOURCE TABLESAMPLE 50%", "sample"),
    ("SELECT avg(y) FROM SOURCE WHERE random() < 0.5", "would change between two readings"),
    ("SELECT avg(y) FROM SOURCE WHERE noise() < 0.5", "would change between two readings"),
    ("SELECT nnw_avg(y, q) FROM SOURCE", "is for the table nnw_weights"),
    ("SELECT avg(y - avg(y)) FROM SOURCE", "aggregate inside an aggregate"),
    ("SELECT avg(y) FROM SOURCE WHERE y > avg(y)", "aggregate inside"),
    ("SELECT count(*) FROM SOURCE GROUP BY unnest([x, 1])", "changes the number"),
    ("SELECT first(y) FROM SOURCE", r"first.*\(y\)` has no weighted form.*nnw_weights"),
    ("SELECT count(*) FROM SOURCE ORDER BY list(y)", "no weighted form"),
    ("SELECT count(*) FROM SOURCE HAVING product(y) > 1", "no weighted form"),
    ("SELECT sem(y) FROM SOURCE", "nnw_se"),
    ("SELECT max(y, 2) FROM SOURCE", "one value"),
    ("SELECT sum(DISTINCT y) FROM SOURCE", "Group by the value"),
    ("SELECT count(DISTINCT y) FROM SOURCE", "Recipients share donors"),
    ("SELECT mode(y ORDER BY x) FROM SOURCE", "ORDER BY"),
    ("SELECT sum(y * q) FROM SOURCE", "reads 'q'"),
    ("SELECT wrapped(y) FROM SOURCE", "no weighted form"),
    ("SELECT inner_mean(y) FROM SOURCE", "needs an aggregate"),
    ("SELECT count(*), inner_mean(y) FROM SOURCE", "neither inside an aggregate"),
    ("SELECT scaled_mean(y) FROM SOURCE", "macro.*default"),
    (
        "SELECT sum(#1) FROM (SELECT sum(x) OVER (ROWS 1 PRECEDING) FROM (FROM SOURCE ORDER BY x))",
        "would not follow the ORDER BY",
    ),
    ("SELECT gaps(y) FROM SOURCE", "macro.*null test of 'y'"),
    ("SELECT nnw_se(x) FROM SOURCE GROUP BY x", "one group's weighted aggregates"),
    ("SELECT nnw_se(sum(y) / sum(sum(y)) OVER ()) FROM SOURCE GROUP BY x", "no window"),
    ("SELECT nnw_se(max(y::VARCHAR)) FROM SOURCE", "for numbers"),
    ("SELECT nnw_se(m) FROM (SELECT avg(y) AS m FROM SOURCE)", "belong in the SELECT"),
    ("SELECT nnw_se(avg(y)) FROM t", "belong in the SELECT"),
    ("SELECT quantile_cont(y, []) FROM SOURCE", "at least one level"),
    ("CREATE VIEW v AS SELECT avg(y) FROM SOURCE", "only in a SELECT"),
    ("CREATE VIEW v AS FROM nnw_weights('t', 'y', ['x'])", "only in a SELECT"),
    ("EXPLAIN ANALYZE SELECT avg(y) FROM SOURCE", "plain EXPLAIN"),
    ("WITH d AS (DELETE FROM t RETURNING *) SELECT avg(y) FROM SOURCE", "change data"),
    (
        "WITH RECURSIVE t AS (SELECT 1 AS x, 2 AS y UNION SELECT 2, avg(y) FROM SOURCE) FROM t",
        "recursive CTE",
    ),
]
BAD_INPUT = [
    ("SELECT avg(yy) FROM SOURCE", "no column 'yy'. Did you mean 'y'"),
    ("SELECT avg(y) FROM SOURCE JOIN t USING (x)", "Write nnw_missing.y or t.y"),
    ("SELECT count(*) FROM SOURCE JOIN texts USING (q)", "each side needs one column 'q'"),
    ("SELECT avg(y) FROM (SELECT x FROM SOURCE) s", "s has no column 'y'"),
    ("SELECT avgg(y) FROM SOURCE", 'Did you mean "avg"'),
    ("SELECT (SELECT avg(y) FROM SOURCE WHERE x > o.x) FROM t o", "a query around it"),
    ("SELECT sum(y * nnw_weight) FROM SOURCE", "Only nnw_weights"),
    ("SELECT avg(t.y) FROM SOURCE", "give it that alias"),
    ("SELECT avg(y) FROM SOURCE GROUP BY 1", "cannot hold the aggregate"),
    ("SELECT avg(y) FROM nnw_missing(t, y, [lower(x)])", r"not `lower\(x\)`.*CTE"),
    ("SELECT avg(y) FROM nnw_missing(t, y, [x], exact := coalesce(q, '0'))", "names of columns"),
    ("SELECT avg(y) FROM nnw_missing(t, y, [x, *])", "names of columns"),
    ("SELECT avg(y) FROM nnw_missing(read_csv('t.csv'), y, [x])", "as a subquery"),
    ("SELECT avg(y) FROM nnw_missing('t', 'y', on := ['x'])", "give it by position"),
    ("SELECT avg(y) FROM nnw_missing('t', 'y', on=['x'])", "give it by position"),
    ("SELECT avg(y) FROM SOURCE GROUP BY 4", "position from 1 to 1"),
    ("SELECT grouping(q), avg(y) FROM SOURCE GROUP BY x", "only keys"),
    ("SELECT nnw_low(avg(y), 0.9) FROM SOURCE", "go on the source"),
    ("SELECT avg(y) FROM SOURCE WHERE x > ?", r"parameters are \$1"),
    ("SELECT avg(y) FROM nnw_missing('t', 'y')", "three arguments"),
    ("SELECT avg(y) FROM nnw_missing('t', 'y', ['x'], 3)", "the rest by name"),
    ("SELECT avg(y) FROM nnw_missing('t', 'y', ['x'], k := 1, K := 2)", "twice"),
    ("SELECT avg(y) FROM nnw_missing('t', 'y', ['x'], exactt := ['q'])", "Did you mean 'exact'"),
    ("SELECT avg(y) FROM nnw_missing('t', 'y', ['x'], level := 95)", "between 0 and 1"),
    ("SELECT avg(y) FROM nnw_missing('t', 'y', [])", "nothing to match on"),
    ("SELECT avg(y) FROM nnw_missing('text', 'y', ['x'])", "Did you mean 'texts'"),
    ("SELECT avg(y) FROM nnw_missing('t WHERE x > 1', 'y', ['x'])", "no table"),
    ("SELECT avg(y) FROM nnw_missing('t; DROP TABLE t', 'y', ['x'])", "no table"),
    ("SELECT avg(y) FROM nnw_missing(NULL, 'y', ['x'])", "name of a table"),
    ("SELECT avg(y) FROM nnw_missing('absent.csv', 'y', ['x'])", "no file"),
    ("SELECT avg(y) FROM nnw_onto('t', 'texts', ['x'])", "VARCHAR in the recipients'"),
    ("FROM nnw_weights('t', 'y', ['x'], level := 0.9)", "no option 'level'"),
]


@pytest.mark.parametrize(
    ("query", "error", "message"),
    [(query, UnsupportedQueryError, message) for query, message in UNSUPPORTED]
    + [(query, InputError, message) for query, message in BAD_INPUT],
)
def test_a_refusal_names_the_cause_and_leaves_the_transaction_open(con, query, error, message):
    con.begin()
    try:
        with pytest.raises(error, match=message):
            nnquery.sql(query.replace("SOURCE", SOURCE), con)
        assert con.sql("SELECT count(*) FROM t").fetchall() == [(7,)]
    finally:
        con.rollback()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*), (SELECT sum(x)) FROM SOURCE GROUP BY x",
        "SELECT count(*), inner_mean(x) FROM SOURCE GROUP BY x",
        "SELECT repeat('*', count(y)) FROM SOURCE",
    ],
)
def test_what_cannot_run_over_the_results_is_refused(con, query):
    with pytest.raises(UnsupportedQueryError, match="cannot run over weighted results"):
        nnquery.sql(query.replace("SOURCE", SOURCE), con)


def test_duckdb_reports_its_own_errors(con):
    with pytest.raises(duckdb.ParserException):
        nnquery.sql(f"SELECT avg(y) FORM {SOURCE}", con)
    with pytest.raises(duckdb.BinderException, match="No function matches"):
        nnquery.sql(f"SELECT avg(y::VARCHAR) FROM {SOURCE}", con)


def test_a_deep_expression_is_answered_and_a_deeper_one_refused(con):
    deep = f"SELECT avg(y{' + 1' * 75}) FROM {SOURCE}"
    assert nnquery.sql(deep, con).fetchall() == [(100.0,)]
    with pytest.raises(LimitError, match="about 80 in SQL"):
        nnquery.sql(f"SELECT avg(y{' + 1' * 400}) FROM {SOURCE}", con)


def test_arguments_in_the_wrong_place(con):
    with pytest.raises(InputError, match="SQL text"):
        nnquery.sql(con, "SELECT 1")
    with pytest.raises(InputError, match="go in `params`"):
        nnquery.sql("SELECT ?", [1])
    for bare in (3, "ab"):
        with pytest.raises(InputError, match="is a list"):
            nnquery.sql(f"SELECT avg(y), ? FROM {SOURCE}", con, bare)


def test_a_connection_that_forbids_arrow_tables():
    with duckdb.connect(config={"enable_external_access": False}) as closed:
        closed.execute("CREATE TABLE t AS SELECT 1 AS x, 2 AS y")
        with pytest.raises(UnsupportedQueryError, match="enable_external_access"):
            nnquery.sql(f"SELECT avg(y) FROM {SOURCE}", closed)


def test_a_connection_that_folds_names_to_capitals_is_told_so():
    with duckdb.connect() as capitals:
        capitals.execute("SET preserve_identifier_case = 'uppercase'")
        with pytest.raises(nnquery.UnsupportedQueryError, match="RESET"):
            nnquery.sql("SELECT avg(y) FROM nnw_missing('t', 'y', ['x'])", capitals)
