"""Stars, aliases and names that could mean something else, against DuckDB on a filled table."""

import duckdb
import polars as pl
import pytest

import nnquery

SOURCE = "nnw_all_rows('t', 'y', ['x'], exact := ['g'])"


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        yield connection.execute("""
            CREATE TABLE t AS FROM (VALUES ('a', 10, 1), ('a', 11, NULL), ('b', 30, 5),
                ('b', 32, NULL)) v(g, x, y);
            CREATE TABLE filled AS SELECT g, x, if(g = 'a', 1, 5) AS y FROM t;
            CREATE TABLE b AS SELECT 'a' AS g, NULL::INT AS v;
            CREATE MACRO reading_t() AS TABLE FROM t;
        """)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(b.*), count(s.*), count(*) FROM @ s LEFT JOIN b USING (g)",
        "SELECT count(b.*), count(s.*) FROM b RIGHT JOIN @ s USING (g)",
        "SELECT count(b.*), sum(y) FROM @ s LEFT JOIN b ON y > 3",
        "SELECT count(b.*), count(c.*) FROM b JOIN b c USING (g) JOIN @ USING (g)",
        "SELECT count(b.*) FROM (SELECT b.* FROM @ LEFT JOIN b USING (g)) b",
        "SELECT g, sum(COLUMNS('y')) AS m FROM @ GROUP BY g HAVING m > 3",
        "SELECT sum(z) FROM (SELECT * RENAME (y AS z) FROM @ WHERE z > 3)",
        "SELECT sum(TRY(CASE WHEN x > 10 THEN y END)) FROM @",
        "SELECT count(c.*) FROM b c LEFT JOIN b USING (g) JOIN @ s ON s.g = c.g",
        "SELECT sum(y) FROM (SELECT *, g AS h FROM @) GROUP BY ROLLUP ((g, h)) ORDER BY 1",
        "WITH t AS (FROM @) SELECT sum(y) FROM t JOIN query_table('b') USING (g)",
        "WITH w AS (FROM @) SELECT sum(y), min(n) FROM w, query('SELECT 2 AS w') q(n)",
        "SELECT g, h, sum(y) FROM (SELECT *, g AS h FROM @) GROUP BY ROLLUP (g, h) ORDER BY ALL",
        "SELECT sum(y) FROM (SELECT *, g AS h FROM @) GROUP BY ROLLUP (g || 1, h || 1) ORDER BY 1",
        "SELECT sum(y) AS y, avg(z) AS z FROM (SELECT *, y AS z FROM @) GROUP BY g HAVING y > 7",
        "SELECT sum(y) AS k FROM (SELECT *, x AS k FROM @) GROUP BY x HAVING k < 3",
        "SELECT sum(n) AS n FROM (SELECT *, 1 AS n FROM @) GROUP BY g HAVING sum(y) > 1::INT",
        "SELECT sum(y) FROM (SELECT *, g IS NULL e FROM @) GROUP BY CUBE (g, e) HAVING g IS NULL",
        "SELECT -x, sum(y) FROM (SELECT *, -x AS k FROM @) GROUP BY CUBE (x, k) ORDER BY ALL",
        "SELECT c, sum(y) FROM (SELECT 'all' AS c, y FROM @ WHERE x > 99) GROUP BY ALL",
        "SELECT -sum(y) AS g, g FROM @ GROUP BY g ORDER BY g LIMIT 1",
        "SELECT g, sum(y) AS total, total FROM @ GROUP BY g ORDER BY total",
        "SELECT sum(y) FROM @ s WHERE (SELECT count(*) FROM b s WHERE s.x > 10) > 0",
        "SELECT g, sum(s.y) AS y FROM @ s GROUP BY ALL HAVING y > 6 AND count(s.y) > 1",
        "SELECT s.g AS g, sum(y) FROM @ s GROUP BY ALL HAVING s.g = 'a'",
        "SELECT g, sum(COLUMNS('x|y')) AS 's_\\0', s_y + 1 FROM @ GROUP BY g HAVING s_x > 30",
        "SELECT g, sum(COLUMNS('x|y')) AS a FROM @ GROUP BY g HAVING a < 5",
        "SELECT sum(n_y) FROM (SELECT COLUMNS('(x|y)') AS 'n_\\1' FROM @ WHERE n_x > 10)",
    ],
)
def test_as_on_the_filled_table(con, query):
    found, expected = (
        nnquery.sql(query.replace("@", SOURCE), con),
        con.sql(query.replace("@", "filled")),
    )
    assert (found.columns, found.fetchall()) == (expected.columns, expected.fetchall())


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT count(c.*) FROM @ JOIN (b LEFT JOIN b c ON false) ON true", "outer joins"),
        ("SELECT g, g AS h, sum(y) FROM @ GROUP BY ROLLUP (1, 2)", "its copy"),
        ("SELECT (SELECT sum(y) / v FROM b WHERE b.g = s.g) FROM @ s GROUP BY g", "subquer"),
        ("WITH t AS (FROM @) SELECT sum(y) FROM query('FROM ' || 't')", "hides a table"),
        ("WITH t AS (FROM @) SELECT sum(y) FROM query_table(['t'])", "hides a table"),
        ("WITH t AS (FROM @) SELECT sum(y) FROM reading_t()", "hides a table"),
    ],
)
def test_refused(con, query, reason):
    with pytest.raises(nnquery.UnsupportedQueryError, match=reason):
        nnquery.sql(query.replace("@", SOURCE), con)


def test_a_variable_does_not_reorder_the_enum_of_a_table_of_its_name(con):
    con.execute("CREATE TABLE s AS SELECT x, y, 'high'::ENUM('mid', 'high') AS grade FROM t")
    s = 3  # noqa: F841
    with pytest.warns(nnquery.MatchWarning, match="alphabet"):
        found = nnquery.sql(
            "SELECT count(*) FROM nnw_all_rows('s', 'y', ['x']) WHERE grade > 'mid'", con
        )
    assert found.fetchall() == [(0,)]


def test_an_ordered_column_of_the_recipients_alone_is_compared_in_its_order(con):
    levels = ["low", "mid", "high"]
    new = pl.DataFrame({"x": [10, 11, 12], "grade": pl.Series(levels, dtype=pl.Enum(levels))})  # noqa: F841
    query = "SELECT count(*) FROM nnw_onto('filled', 'new', ['x']) WHERE grade >= 'mid'"
    assert nnquery.sql(query, con).fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("zone", "instant", "shown"),
    [
        ("Europe/Berlin", "9999-12-31 23:59:59+00", "after 9999"),
        ("America/New_York", "0001-01-01 00:00+00", "before 0001"),
    ],
)
def test_a_stratum_is_named_whose_local_time_python_cannot_hold(con, zone, instant, shown):
    con.execute(f"""SET TimeZone = '{zone}'; CREATE TABLE u AS
        SELECT x, y, if(x = 11, '{instant}', '2024-01-01')::TIMESTAMPTZ AS seen FROM t""")
    with pytest.warns(nnquery.MatchWarning, match=shown):
        nnquery.sql("SELECT avg(y) FROM nnw_missing('u', 'y', ['x'], exact := ['seen'])", con)


def test_a_share_of_two_counts_keeps_its_limits_through_a_step(con):
    con.execute("""CREATE OR REPLACE TABLE t AS
        SELECT i AS x, i % 2 AS g, if(i % 5 = 0, NULL, i * 37 % 101) AS y FROM range(400) r(i)""")
    query = "SELECT count(*) FILTER ({}) / count(*) FILTER ({}) AS p, nnw_low(p) FROM {}"
    step = f"(SELECT g = 1 AS odd, odd AND y > 98 AS rich FROM {SOURCE})"
    direct = nnquery.sql(query.format("g = 1 AND y > 98", "g = 1", SOURCE), con).fetchall()
    assert nnquery.sql(query.format("rich", "odd", step), con).fetchall() == direct
    assert direct[0][1] > 0


@pytest.mark.parametrize("alias", ["x", "total"])
def test_group_by_all_adds_no_hidden_key_for_having(con, alias):
    with pytest.raises(nnquery.UnsupportedQueryError, match="neither inside an aggregate"):
        nnquery.sql(f"SELECT sum(y) AS {alias} FROM {SOURCE} s GROUP BY ALL HAVING s.x > 10", con)


def test_its_having_may_repeat_a_selected_key(con):
    # Worked by hand, since the oldest DuckDB would also group by `s.x`.
    query = f"SELECT s.x // 10 AS x, sum(y) FROM {SOURCE} s GROUP BY ALL HAVING s.x // 10 = 1"
    assert nnquery.sql(query, con).fetchall() == [(1, 2)]
