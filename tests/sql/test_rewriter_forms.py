"""Each form of SQL gives what DuckDB gives on a table that was filled in by brute force."""

# ruff: noqa: E501

import duckdb
import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery._aggregates import AGGREGATES
from tests.sql.shop import same

MISSING = "nnw_missing('people', 'y', ['x'], exact := ['g', 'h'])"
ALL_ROWS = "nnw_all_rows('people', 'y', ['x'], exact := ['g', 'h'])"
ONTO = "nnw_onto('donors', 'recipients', ['x'], exact := ['g', 'h'])"
SOURCES = {
    "missing": (MISSING, "filled_missing"),
    "all_rows": (ALL_ROWS, "filled"),
    "onto": (ONTO, "filled_missing"),
}


@pytest.fixture(scope="module")
def con():
    """No distance is tied, and each recipient keeps its own x: no query below mixes x with y."""
    random = np.random.default_rng(0)
    rows = 400
    x = random.uniform(0, 10, rows)
    frame = pl.DataFrame(  # noqa: F841
        {
            "g": random.choice(["a", "b", "c"], rows),
            "h": random.integers(1, 4, rows),
            "x": x,
            "q": random.integers(0, 50, rows),
            "y": np.where(random.random(rows) < 0.4, np.nan, 1 + x + random.gamma(2, size=rows)),
        }
    ).fill_nan(None)
    with duckdb.connect() as connection:
        connection.sql("CREATE TABLE people AS FROM frame")
        connection.execute("""
            CREATE TABLE donors AS FROM people WHERE y IS NOT NULL;
            CREATE TABLE recipients AS SELECT * EXCLUDE (y) FROM people WHERE y IS NULL;
            CREATE TABLE filled_missing AS SELECT r.*, (
                SELECT arg_min(d.y, abs(d.x - r.x)) FROM donors d WHERE d.g = r.g AND d.h = r.h
            ) AS y FROM recipients r;
            CREATE TABLE filled AS FROM donors UNION ALL FROM filled_missing;
            CREATE TABLE labels AS FROM (VALUES ('a', 'first'), ('b', 'second')) v(id, label);
            CREATE MACRO spread(v) AS max(v) - min(v);
            CREATE MACRO relative_spread(v) AS spread(v) / v.avg();
            CREATE MACRO scaled_mean(v, factor := 1) AS factor * avg(v);
            CREATE MACRO typed_mean(v DOUBLE) AS avg(v / 2);
            CREATE MACRO if_small(v DOUBLE, by_what DOUBLE) AS CASE WHEN by_what < 5 THEN v END;
            CREATE MACRO twice(v) AS 2 * v;
            CREATE MACRO share(v) AS v / sum(v) OVER ();
            CREATE SCHEMA tools;
            CREATE MACRO tools.avg(v) AS sum(v) / 1000;
        """)
        yield connection


def check(con, query, params=None, source="missing"):
    call, table = SOURCES[source]
    ours = nnquery.sql(query.replace("SOURCE", call), con, params)
    native = con.sql(query.replace("SOURCE", table), params=params)
    assert ours.columns == native.columns
    got, expected = ours.fetchall(), native.fetchall()
    assert expected
    assert same(got, expected), (got, expected)


FORMS = [
    "SELECT avg(y), count(*), sum(y), count(y), count(), count(1) FROM SOURCE",
    "SELECT avg(ln(y)), stddev(y) / avg(y), round(avg(y), 2) AS r FROM SOURCE WHERE x < 6",
    "SELECT avg(y), count(*) FROM SOURCE WHERE y > 4 AND (g = 'a' OR h = 2) AND x BETWEEN 1 AND 9",
    "SELECT avg(y), count(*), sum(y), min(y), median(y) FROM SOURCE WHERE x > 99",
    "SELECT avg(y) FROM SOURCE WHERE h - 1",
    "SELECT g, avg(y) FROM SOURCE GROUP BY g ORDER BY g",
    "SELECT avg(y) FROM SOURCE GROUP BY g, h ORDER BY h DESC, g",
    "SELECT upper(g) AS u, avg(y) FROM SOURCE GROUP BY u ORDER BY u",
    "SELECT upper(g), h + 1, avg(y) FROM SOURCE GROUP BY 1, 2 ORDER BY 3 DESC",
    "SELECT g || '!', (h % 2) * 10, avg(y) FROM SOURCE GROUP BY g, h % 2 ORDER BY ALL",
    "SELECT g, 'all' AS kind, 7, round(avg(y), 2) FROM SOURCE GROUP BY ROLLUP (1, 2, 3) ORDER BY ALL",
    "SELECT g, h, 7 AS seven, avg(y) FROM SOURCE GROUP BY ALL ORDER BY ALL",
    "SELECT h AS a, a * 2 AS b, sum(y) AS s, s / 2 AS half FROM SOURCE GROUP BY ALL ORDER BY a",
    "SELECT h + 1 AS a, sum(a) FROM SOURCE WHERE a > 2 GROUP BY a ORDER BY a",
    "SELECT floor(y / 4) AS band, count(*), avg(y) FROM SOURCE GROUP BY band ORDER BY band",
    "SELECT s.g, avg(s.y) FROM SOURCE s GROUP BY g, s.g ORDER BY s.g",
    "SELECT G, AVG(\"Y\"), Sum(S.Y) FROM SOURCE AS s GROUP BY \"g\" ORDER BY G",
    "SELECT #1, avg(#5) FROM SOURCE GROUP BY 1 ORDER BY #2",
    "SELECT count(*) FROM SOURCE GROUP BY ()",
    "SELECT g, h, sum(y), grouping(g), grouping(h, g) FROM SOURCE GROUP BY ROLLUP (g, h) ORDER BY ALL",
    "SELECT g, h, avg(y), grouping_id(g, h) AS i FROM SOURCE GROUP BY CUBE (g, h) HAVING i > 0 ORDER BY ALL",
    "SELECT g, h, median(y) FROM SOURCE GROUP BY GROUPING SETS ((g), (h), (h), ()) ORDER BY ALL",
    "SELECT g, count(*) FROM SOURCE WHERE x > 99 GROUP BY ROLLUP (g)",
    "SELECT g, h FROM SOURCE GROUP BY g, h HAVING avg(y) > 7.5 AND count(*) > 3 ORDER BY ALL",
    "SELECT g, avg(y) AS y FROM SOURCE GROUP BY g HAVING y > 3 AND max(y) > y ORDER BY y",
    "SELECT upper(g) AS g, avg(y) FROM SOURCE GROUP BY g HAVING g = 'b'",
    "SELECT g FROM SOURCE GROUP BY g HAVING avg(y) < avg(q) ORDER BY g",
    "SELECT 1 FROM SOURCE HAVING sum(y) > 0",
    "SELECT -h AS h, avg(y) FROM SOURCE GROUP BY h ORDER BY h",
    "SELECT -h AS h, avg(y) FROM SOURCE GROUP BY h ORDER BY h + 0",
    "SELECT g FROM SOURCE GROUP BY g ORDER BY avg(y) DESC LIMIT 2 OFFSET 1",
    "SELECT upper(g) AS u, avg(y) FROM SOURCE GROUP BY g ORDER BY u COLLATE nocase DESC",
    "SELECT DISTINCT count(*) > 0 FROM SOURCE GROUP BY g",
    "SELECT DISTINCT ON (g) g, h, avg(y) FROM SOURCE GROUP BY g, h ORDER BY g, avg(y)",
    "SELECT avg(y) FILTER (WHERE g = 'a' AND y > 3), count(*) FILTER (x < 2), sum(y) FROM SOURCE",
    "SELECT g, avg(y) FILTER (h = 1) - avg(y) FILTER (h = 2) FROM SOURCE GROUP BY g ORDER BY g",
    "SELECT g, sum(y) / sum(sum(y)) OVER (), rank() OVER (ORDER BY avg(y)) FROM SOURCE GROUP BY g ORDER BY g",
    "SELECT h, sum(count(*)) OVER w, lag(avg(y)) OVER w FROM SOURCE GROUP BY h WINDOW w AS (ORDER BY h) ORDER BY h",
    "SELECT g, h, avg(y) AS m FROM SOURCE GROUP BY g, h QUALIFY row_number() OVER (PARTITION BY g ORDER BY m) = 1 ORDER BY g",
    "SELECT g, h, avg(y) FROM SOURCE GROUP BY g, h HAVING h > 1 QUALIFY sum(y) = max(sum(y)) OVER (PARTITION BY h) ORDER BY h",
    "FROM SOURCE SELECT g, avg(y) GROUP BY g ORDER BY g",
    "SELECT avg(COLUMNS('^[xy]$')) FROM SOURCE",
    "SELECT max(COLUMNS(*)), count(COLUMNS(* EXCLUDE (g))) FROM SOURCE",
    "SELECT COLUMNS(['g', 'h']), avg(COLUMNS('(x|y)')) AS \"mean_\\1\" FROM SOURCE GROUP BY ALL ORDER BY mean_y",
    "SELECT min(COLUMNS(lambda c: c IN ('h', 'y'))) FROM SOURCE WHERE COLUMNS(['h', 'x']) > 1",
    "SELECT sum(COLUMNS(* EXCLUDE (g) REPLACE (y * 2 AS y))) FROM SOURCE",
    "SELECT * EXCLUDE (x, q, y) RENAME (g AS team), avg(y) FROM SOURCE GROUP BY ALL ORDER BY ALL",
    "SELECT * LIKE 'g%', avg(y) FROM SOURCE GROUP BY ALL ORDER BY ALL",
    "SELECT avg(greatest(*COLUMNS(['h', 'y']))), count(s.*) FROM SOURCE s",
    "SELECT y.avg(), (y + 1).ln().sum(), s.y.max().round(1), main.avg(y) FROM SOURCE s",
    "SELECT g.upper(), avg(y) AS m, m.round(1) FROM SOURCE GROUP BY g ORDER BY g",
    "SELECT avg(list_sum(list_transform([1, 2], lambda x: x * y))) FROM SOURCE",
    "SELECT list_transform([1, 2], lambda y: y * max(h)), {'mean': avg(y), 'n': count(*)} FROM SOURCE",
    "SELECT avg(CASE WHEN y > 5 THEN y END), sum(y) / nullif(count(*), 0), avg(if(h = 1, y, 0)) FROM SOURCE",
    "SELECT quantile_cont(y, 0.3), quantile_disc(y, 0.3), quantile(y, [0.1, 0.9]), quantile_cont(y, [0.25, 1]), quantile_cont(y, -0.2) FROM SOURCE",
    "SELECT percentile_cont(0.2) WITHIN GROUP (ORDER BY y DESC), percentile_disc(0.2) WITHIN GROUP (ORDER BY y) FROM SOURCE",
    f"SELECT percentile_disc({[n / 20 for n in range(21)]}) WITHIN GROUP (ORDER BY y DESC), quantile_disc(y, -0.3) FROM SOURCE",
    "SELECT typed_mean(q), typed_mean(y), sum(if_small(y, x)) FROM SOURCE",
    "SELECT struct_pack(g, m := max(q))::VARCHAR FROM SOURCE GROUP BY g ORDER BY g",
    "SELECT min(struct_pack(way, s.h)::VARCHAR) FROM (SELECT g AS way, h FROM SOURCE) s",
    "SELECT g, quantile_disc(y, [0, -0.25, -0.5, -1]), percentile_disc(0.5) WITHIN GROUP (ORDER BY y::VARCHAR DESC) FROM SOURCE GROUP BY g ORDER BY g",
    "SELECT mode() WITHIN GROUP (ORDER BY y > 3), sum(y ORDER BY x), max(DISTINCT y), count(DISTINCT q) FROM SOURCE",
    "SELECT unnest(quantile_cont(y, [0.1, 0.5])), unnest([0.1, 0.5]) AS level FROM SOURCE",
    "SELECT median(g), sum(y > 5), count(y > 5), count(NULL), avg(y) FILTER (current_date IS NOT NULL) FROM SOURCE",
    "SELECT geomean(y), wavg(y, h), weighted_avg(y, h), spread(y), relative_spread(y + 1) FROM SOURCE",
    "SELECT g, twice(avg(twice(y))), scaled_mean(y, factor := 3), share(sum(y)), tools.avg(y) FROM SOURCE GROUP BY g ORDER BY g",
    "SELECT g, geomean(y) FROM SOURCE GROUP BY ALL ORDER BY g",
    "WITH means AS (SELECT g, avg(y) AS m FROM SOURCE GROUP BY g) SELECT label, m FROM means JOIN labels ON id = g ORDER BY 1",
    "SELECT max(m), count(*) FROM (SELECT avg(y) AS m FROM SOURCE GROUP BY g, h)",
    "SELECT * FROM (SELECT avg(y), avg(y), count(*) FROM SOURCE)",
    "SELECT avg(y), avg(y) FROM SOURCE",
    "SELECT count(*) FROM people WHERE y > (SELECT avg(y) FROM SOURCE)",
    "SELECT avg(y) FROM SOURCE WHERE g IN (SELECT id FROM labels) AND y > (SELECT avg(y) FROM people)",
    "SELECT g FROM SOURCE GROUP BY g HAVING avg(y) > (SELECT avg(y) FROM SOURCE) ORDER BY g",
    "SELECT avg(y) FROM SOURCE WHERE y > (SELECT median(y) FROM SOURCE)",
    "SELECT (SELECT label FROM labels WHERE id = g) AS label, avg(y) FROM SOURCE GROUP BY g ORDER BY g",
    "SELECT 'a', avg(y) FROM SOURCE WHERE g = 'a' UNION ALL SELECT 'b', sum(y) FROM SOURCE ORDER BY 1",
    "WITH c AS (SELECT 4 AS v) SELECT * FROM (WITH c AS (SELECT v + 1 AS v FROM c) SELECT avg(y) FROM SOURCE WHERE y > (FROM c))",
    "WITH RECURSIVE r(n) AS (SELECT min(h) FROM SOURCE UNION ALL SELECT n + 1 FROM r WHERE n < 3) FROM r ORDER BY n",
    "PIVOT (SELECT g, h, avg(y) AS m FROM SOURCE GROUP BY ALL) ON g IN ('a', 'b') USING first(m) ORDER BY h",
    "SELECT json_object('k', h)->>'k', {'k': g}.k, avg(y) FROM SOURCE GROUP BY ALL ORDER BY ALL",
    "SELECT [avg(y) + i FOR i IN [1, 2]], avg(list_sum([y * x FOR x IN [1, 2] IF x > 1])) FROM SOURCE",
    "SELECT avg(y) AS a, alias.a + 1 FROM SOURCE WHERE x > ANY (SELECT 3) ORDER BY alias.a",
    "/* é */ SELECT avg(y) -- nnw_missing(\nFROM SOURCE WHERE g <> 'nnw_missing(';",
]  # fmt: skip


@pytest.mark.sweep
@pytest.mark.parametrize("query", FORMS)
def test_a_form_gives_the_native_answer_and_names(con, query):
    check(con, query)


@pytest.mark.sweep
@pytest.mark.parametrize("source", ["all_rows", "onto"])
@pytest.mark.sweep
@pytest.mark.parametrize("query", FORMS[::4])
def test_the_other_sources_take_the_same_forms(con, query, source):
    check(con, query, source=source)


@pytest.mark.parametrize(
    ("query", "params"),
    [
        ("SELECT avg(y * ?) + ?, quantile_cont(y, ?) FROM SOURCE WHERE g = ?", [2, 0.5, 0.25, "b"]),
        ("SELECT avg(y) FILTER (x > $2) FROM SOURCE WHERE x > $1 LIMIT $2", [0.5, 3]),
        ("SELECT g FROM SOURCE WHERE y > $Low GROUP BY g HAVING avg(y) > $low ORDER BY g", {"low": 3}),
        ("WITH c AS (SELECT $v AS v) SELECT avg(y) FROM SOURCE WHERE x > (FROM c)", {"v": 2}),
        ("SELECT avg(y) FROM SOURCE WHERE g IN ? OR g = ?", [["a", "c"], "'; DROP TABLE people"]),
    ],
)  # fmt: skip
def test_parameters(con, query, params):
    check(con, query, params)


def test_the_arguments_of_a_source_can_be_parameters(con):
    query = "SELECT avg(y) FROM nnw_missing(?, ?, ?, exact := ?, k := ?)"
    ours = nnquery.sql(query, con, ["people", "y", ["x"], ["g", "h"], 1]).fetchall()
    assert same(ours, con.sql("SELECT avg(y) FROM filled_missing").fetchall())


@pytest.mark.parametrize(
    "head",
    ["CREATE TEMP TABLE saved AS", 'create or replace temp table "saved"(a, "as") /* é AS */ as\n'],
)
def test_a_result_can_be_saved_in_a_table(con, head):
    query = "WITH c AS (SELECT 1) SELECT g, avg(y) AS m FROM {} WHERE x > ? GROUP BY g"
    with con.cursor() as cursor:
        nnquery.sql(f"{head} {query.format(MISSING)};", cursor, [2])
        saved = cursor.sql("FROM saved ORDER BY 1").fetchall()
    assert same(saved, sorted(con.execute(query.format("filled_missing"), [2]).fetchall()))


def test_a_scalar_subquery_is_named_as_it_was_written(con):
    query = f"SELECT (SELECT avg(y) FROM {MISSING}) - (SELECT avg(y) FROM {ALL_ROWS})"
    result = nnquery.sql(query, con)
    native = con.sql("SELECT (SELECT avg(y) FROM filled_missing) - (SELECT avg(y) FROM filled)")
    assert same(result.fetchall(), native.fetchall())
    assert result.columns[0].startswith("((SELECT avg(y) FROM nnw_missing('people'")
    staged = f"WITH a AS (FROM {MISSING}) SELECT (SELECT sum(y) FROM a)"
    assert nnquery.sql(staged, con).columns == ["(SELECT sum(y) FROM a)"]


def test_own_outputs_keep_their_types_and_weighted_counts_are_doubles(con):
    own = "SELECT g, h, count(*), sum(q), median(q), min(g), count_if(q > 3), avg(q) FROM {} GROUP BY ALL"
    assert nnquery.sql(own.format(MISSING), con).types == con.sql(own.format("filled")).types
    borrowed = nnquery.sql(f"SELECT count(y), sum(y::INT), max(y::INT) FROM {MISSING}", con)
    assert borrowed.types == ["DOUBLE", "DOUBLE", "INTEGER"]


def test_a_macro_that_hides_a_built_in_aggregate_is_not_taken_for_it(con):
    with con.cursor() as cursor:
        cursor.execute("CREATE TEMP MACRO mean(v) AS sum(v); CREATE TEMP MACRO abs(v) AS max(v)")
        check(cursor, "SELECT mean(y), abs(y) FROM SOURCE")


def _aggregates_and_their_macros():
    return duckdb.connect().execute("""
        SELECT DISTINCT function_name FROM duckdb_functions()
        WHERE function_type = 'aggregate' OR function_name IN
            ('geomean', 'geometric_mean', 'wavg', 'weighted_avg', 'json_group_array',
             'json_group_object', 'json_group_structure')
        ORDER BY 1
    """).fetchnumpy()["function_name"].tolist()  # fmt: skip


WEIGHTED = {name for aggregate in AGGREGATES.values() for name in aggregate.sql}
WEIGHTED |= {"geomean", "geometric_mean", "wavg", "weighted_avg"}
# The mode is asked of a value with a clear winner.
ARGUMENTS = ["y > 3", "y", "y, h", "y, 0.3", "y, [3, 9]", ""]


@pytest.mark.sweep
@pytest.mark.sweep
@pytest.mark.parametrize("name", _aggregates_and_their_macros())
def test_every_aggregate_is_weighted_or_refused(con, name):
    checked = 0
    for arguments in ARGUMENTS[:1] if name == "mode" else ARGUMENTS:
        query = f'SELECT "{name}"({arguments}) FROM SOURCE'
        try:
            con.sql(query.replace("SOURCE", "filled")).fetchall()
            is_valid = True
        except duckdb.Error:
            is_valid = False
        if name in WEIGHTED and is_valid and not (name in ("min", "max") and "," in arguments):
            check(con, query)
            checked += 1
        elif is_valid or (arguments and name not in WEIGHTED):
            with pytest.raises(nnquery.UnsupportedQueryError):
                nnquery.sql(query.replace("SOURCE", MISSING), con)
            checked += 1
    assert checked
