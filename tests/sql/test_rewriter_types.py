"""Each DuckDB type gives DuckDB's own answer, or a refusal."""

import duckdb
import polars as pl
import pytest

import nnquery

# Three values of each type, in rising order.
VALUES = {
    "BOOLEAN": ["false", "true", "true"],
    "TINYINT": ["-128", "0", "127"],
    "BIGINT": ["9007199254740993", "9007199254740995", "9223372036854775807"],
    "UBIGINT": ["0", "9007199254740993", "18446744073709551615"],
    "HUGEINT": ["-1" + "0" * 30, "1" + "0" * 29 + "1", "1" + "0" * 29 + "2"],
    "UHUGEINT": ["0", "1" + "0" * 29 + "1", "1" + "0" * 29 + "2"],
    "BIGNUM": ["-5", "1" + "0" * 29 + "1", "1" + "0" * 29 + "2"],
    "FLOAT": ["-0.1", "0.1", "1e30"],
    "DECIMAL(4, 1)": ["-1.1", "0.1", "999.9"],
    "DECIMAL(38, 10)": ["0.0000000001", "12345678901234567890.1", "12345678901234567890.2"],
    "VARCHAR": ["B", "a", "é"],
    "JSON": ["1", "[]", "{}"],
    "BLOB": ["a", "b", "\\xFF"],
    "UUID": [f"{digit}0000000-0000-0000-0000-000000000000" for digit in "18f"],
    "ENUM('low', 'it''s mid', 'high')": ["low", "it''s mid", "high"],
    "DATE": ["0001-01-01", "2020-02-29", "9999-12-31"],
    "TIME": ["00:00:00", "01:02:03.000004", "23:59:59"],
    "TIME_NS": ["00:00:00", "01:02:03.000000004", "23:59:59"],
    "TIMESTAMP": ["1500-01-01", "2020-01-01 01:02:03.000004", "9000-01-01"],
    "TIMESTAMP_S": ["1900-01-01", "2020-01-01 01:02:03", "2100-01-01"],
    "TIMESTAMP_NS": ["1900-01-01", "2020-01-01 00:00:00.000000001", "2100-01-01"],
    "TIMESTAMPTZ": ["1900-01-01", "2020-01-01 01:02:03+05", "2100-01-01"],
    "INTERVAL": ["-3 days", "5 hours", "40 days 2 seconds"],
}


@pytest.fixture(scope="module")
def con():
    with duckdb.connect() as connection:
        yield connection


def make(con, sql_type, values):
    """`v` and `y` have the type. Three rows lack `y`, and `filled` has what they borrow."""
    a, b, c = (f"CAST('{value}' AS {sql_type})" for value in values)
    con.execute(f"""
        CREATE OR REPLACE TABLE whole AS FROM (VALUES
            (0, {a}, true), (10, {b}, true), (20, {c}, true),
            (1, {a}, false), (11, {b}, false), (12, {b}, false), (19, {c}, false)) r(x, v, has);
        CREATE OR REPLACE TABLE t AS SELECT x, v, CASE WHEN has THEN v END AS y FROM whole;
        CREATE OR REPLACE TABLE filled AS SELECT x, v, v AS y FROM whole WHERE NOT has""")


def check(con, query, source="nnw_missing('t', 'y', ['x'])"):
    ours, native = nnquery.sql(query.format(source), con), con.sql(query.format("filled"))
    assert ours.types == native.types
    as_text = "COLUMNS(*)::VARCHAR"
    assert ours.project(as_text).fetchall() == native.project(as_text).fetchall()


@pytest.mark.sweep
@pytest.mark.parametrize("sql_type", VALUES)
def test_a_type_keeps_its_values_and_its_order(con, sql_type):
    make(con, sql_type, VALUES[sql_type])
    check(con, "SELECT min(y), max(y), mode(y), quantile_disc(y, 0.5), min(v), max(v) FROM {}")
    check(con, "SELECT y, count(*)::INT FROM {} GROUP BY y ORDER BY y")
    check(con, "SELECT v, count(*), count(v), count(DISTINCT v) FROM {} GROUP BY v ORDER BY v")
    check(con, "SELECT min(y), max(y), mode(y), max(v) FROM {} WHERE x > 99")
    for match in ["[], exact := ['v']"] + ["['v']"] * (sql_type != "BLOB"):
        check(con, "SELECT min(y), mode(y), max(y) FROM {}", f"nnw_missing('t', 'y', {match})")


@pytest.mark.parametrize("sql_type", ["BOOLEAN", "BIGINT", "UBIGINT", "HUGEINT", "DECIMAL(38, 10)"])
def test_an_own_sum_is_exact(con, sql_type):
    make(con, sql_type, VALUES[sql_type])
    check(con, "SELECT sum(v) FROM {}")


@pytest.mark.parametrize(
    ("sql_type", "values"),
    [
        ("DATE", ["2020-01-01", "2020-01-02", "2020-01-09"]),
        ("TIMESTAMP", ["2020-01-01", "2020-01-02 01:00:00", "2020-01-09"]),
        ("TIMESTAMPTZ", ["2020-01-01", "2020-01-02 01:00:00", "2020-01-09"]),
        ("TIME", ["01:00:00", "02:00:00", "09:00:00"]),
        ("INTERVAL", ["1 hour", "2 hours", "3 days"]),
    ],
)
def test_times_are_averaged(con, sql_type, values):
    make(con, sql_type, values)
    check(con, "SELECT avg(y), median(y), avg(v), median(v) FROM {}")
    if sql_type != "INTERVAL":
        check(con, "SELECT quantile_cont(y, [0.125]) FROM {}")


def test_an_own_decimal_quantile_is_cut_off_as_duckdb_does(con):
    make(con, "DECIMAL(4, 1)", ["1.0", "1.1", "2.3"])
    check(con, "SELECT median(v), median(-v), quantile_cont(v, [0.3, 0.9, 1]) FROM {}")
    check(con, "SELECT median(v), median(-v) FROM {} WHERE x < 11.5")


def test_nan_is_the_greatest_value_and_a_gap_in_the_missing_column(con):
    make(con, "DOUBLE", ["1", "2", "3"])
    con.execute("UPDATE t SET y = 'NaN' WHERE y IS NULL")
    for table in ("t", "filled"):
        con.execute(f"UPDATE {table} SET v = 'NaN' WHERE x = 19")
    check(con, "SELECT max(v), min(v), median(v), avg(v), max(y::INT) FROM {}")
    query = "SELECT count(*) FILTER (y IS NULL) FROM nnw_all_rows('t', 'y', ['x'])"
    assert nnquery.sql(query, con).fetchall() == [(4,)]


def test_undefined_moments_are_spelt_as_in_duckdb(con):
    make(con, "DOUBLE", ["1", "1", "1"])
    moments = "corr(y, y), regr_slope(y, y), regr_intercept(y, y), regr_r2(y, y), var_samp(y)"
    check(con, f"SELECT {moments}, skewness(y), kurtosis(y), kurtosis_pop(y) FROM {{}}")


def test_a_filter_protects_the_cast_after_it(con):
    make(con, "VARCHAR", ["1", "2", "three"])
    check(con, "SELECT max(v::INT), min(v::INT) FILTER (x > 5) FROM {} WHERE v <> 'three'")
    check(con, "SELECT max(y::INT) FROM {} WHERE y <> 'three'")


@pytest.mark.parametrize(
    ("sql_type", "values", "part"),
    [
        ("INT[]", ["[1]", "[2]", "[3]"], "y[1]"),
        ("STRUCT(a INT)", ["{a: 1}", "{a: 2}", "{a: 3}"], "y.a"),
        ("BIT", ["0", "01", "11"], "bit_count(y)"),
        ("TIMETZ", ["01:00:00+01", "02:00:00+01", "03:00:00+01"], "hour(y)"),
    ],
)
def test_other_types_can_be_counted_and_taken_apart_only(con, sql_type, values, part):
    make(con, sql_type, values)
    check(con, f"SELECT avg({part}), count(y)::INT, count(v) FROM {{}}")
    for query in (
        "SELECT max(y) FROM nnw_missing('t', 'y', ['x'])",
        "SELECT count(*) FROM nnw_missing('t', 'y', ['x']) GROUP BY v",
        "SELECT count(*) FROM nnw_missing('t', 'y', ['x'], exact := ['v'])",
        "FROM nnw_weights('t', 'y', ['v'])",
    ):
        with pytest.raises(nnquery.UnsupportedQueryError, match="has the type"):
            nnquery.sql(query, con)


@pytest.mark.parametrize(
    ("sql_type", "values", "message"),
    [
        ("INTERVAL", ["1 day", "30 days", "1 month"], "` has months"),
        ("HUGEINT", ["1", "2", "1" + "0" * 38], "` has more than 38 digits"),
        ("DATE", ["2020-01-01", "2020-01-02", "infinity"], "'v' is infinite"),
        ("TIMESTAMP", ["-infinity", "2020-01-01", "2020-01-02"], "'v' is infinite"),
        ("TIMESTAMP_S", ["2020-01-01", "2020-01-02", "infinity"], "'v' is infinite"),
    ],
)
def test_values_with_no_distance_are_refused(con, sql_type, values, message):
    make(con, sql_type, values)
    with pytest.raises(nnquery.InputError, match=message):
        nnquery.sql("SELECT max(y) FROM nnw_missing('t', 'y', ['v'])", con)


@pytest.mark.parametrize("collation", ["NOCASE", "NOACCENT", "NFC", "de"])
def test_a_collation_works_in_filters_and_is_refused_where_we_compare(con, collation):
    make(con, "VARCHAR", ["a", "A", "á"])
    for table in ("t", "filled"):
        con.execute(f"ALTER TABLE {table} ALTER v TYPE VARCHAR COLLATE {collation}")
    check(con, "SELECT count(*), count(v) FROM {} WHERE v = 'a'")
    check(con, "SELECT lower(v) COLLATE C AS k, count(*) FROM {} GROUP BY k ORDER BY k")
    for query in (
        "SELECT count(*) FROM nnw_missing('t', 'y', ['x']) GROUP BY v",
        "SELECT min(v || '!') FROM nnw_missing('t', 'y', ['x'])",
        "SELECT count(*) FROM nnw_missing('t', 'y', ['v'])",
    ):
        with pytest.raises(nnquery.UnsupportedQueryError, match="has a collation"):
            nnquery.sql(query, con)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "setting",
    [
        "arrow_lossless_conversion = true",
        "arrow_output_version = '1.5'",
        "TimeZone = 'Asia/Kolkata'",
        "integer_division = true",
        "default_order = 'DESC'",
    ],
)
@pytest.mark.parametrize("sql_type", ["BOOLEAN", "DECIMAL(4, 1)", "TIMESTAMPTZ", "UUID", "BLOB"])
def test_settings_change_nothing(setting, sql_type):
    with duckdb.connect() as connection:
        connection.execute(f"SET {setting}")
        make(connection, sql_type, VALUES[sql_type])
        check(connection, "SELECT y, max(y) FROM {} WHERE x / 2 > 5 GROUP BY y ORDER BY y")
        check(connection, "SELECT percentile_cont(0.25) WITHIN GROUP (ORDER BY x) FROM {}")
        weights = nnquery.sql("SELECT x, nnw_weight FROM nnw_weights('t', 'y', ['x'])", connection)
        assert weights.fetchall() == [(0, 1), (10, 2), (20, 1)]


def test_a_default_collation_is_seen():
    with duckdb.connect() as connection:
        connection.execute("SET default_collation = 'nocase'")
        make(connection, "VARCHAR", ["a", "A", "b"])
        with pytest.raises(nnquery.UnsupportedQueryError, match="has a collation"):
            check(connection, "SELECT count(*) FROM {} GROUP BY v")


def _all_rows(values, *settings):
    """A connection with a table t(x, y), and a source over it in which nothing is missing."""
    connection = duckdb.connect()
    rows = ", ".join(f"({x}, {value})" for x, value in enumerate(values))
    connection.execute(";".join([*settings, f"CREATE TABLE t AS FROM (VALUES {rows}) v(x, y)"]))
    return connection, "nnw_all_rows('t', 'y', ['x'])"


@pytest.mark.parametrize("sql_type", ["TIME", "TIME_NS"])
def test_the_end_of_the_day_is_not_taken_for_null(sql_type):
    connection, source = _all_rows([f"'24:00:00'::{sql_type}", f"'10:00:00'::{sql_type}"])
    with pytest.raises(nnquery.InputError, match=r"`y` has the time 24:00:00.*epoch"):
        nnquery.sql(f"SELECT max(y) FROM {source}", connection)


@pytest.mark.parametrize("sql_type", ["DATE", "TIMESTAMP", "TIMESTAMP_MS", "TIMESTAMPTZ"])
@pytest.mark.parametrize("endless", ["infinity", "-infinity"])
def test_an_infinite_instant_gives_an_infinite_mean(sql_type, endless):
    values = [f"'{day}'::{sql_type}" for day in (endless, "2020-01-01", "2020-01-01")]
    connection, source = _all_rows(values, "SET TimeZone = 'UTC'")
    query = f"SELECT avg(y)::VARCHAR, median(y)::DATE::VARCHAR FROM {source}"
    assert nnquery.sql(query, connection).fetchall() == [(endless, "2020-01-01")]


def test_a_time_zone_that_polars_lacks():
    values = ["TIMESTAMPTZ '2020-01-01 10:00'", "TIMESTAMPTZ '2020-07-03'"]
    connection, source = _all_rows(values, "SET TimeZone = 'PST'")
    query = "SELECT avg(y)::VARCHAR, max(date_trunc('day', y))::VARCHAR FROM {}"
    ours = nnquery.sql(query.format(source), connection)
    assert ours.fetchall() == connection.sql(query.format("t")).fetchall()


GRADES = ["poor", "good", "excellent"]


@pytest.mark.parametrize(
    "condition", ["y >= 'good'", "'poor' < y", "y BETWEEN 'good' AND 'excellent'", "y >= ?"]
)
def test_a_frames_ordered_column_is_compared_in_its_order(condition):
    grade = pl.Series([*GRADES, None], dtype=pl.Enum(GRADES))
    grades = pl.DataFrame({"x": [1, 2, 9, 8], "y": grade})  # noqa: F841
    query = f"SELECT count(*) FROM nnw_all_rows('grades', 'y', ['x']) WHERE {condition}"
    params = ["good"] * condition.count("?")
    assert nnquery.sql(query, duckdb.connect(), params).fetchall() == [(3,)]


def test_a_parquet_files_ordered_column_is_compared_in_its_order(tmp_path):
    grade = pl.Series([*GRADES, None], dtype=pl.Enum(GRADES))
    pl.DataFrame({"x": [1, 2, 9, 8], "y": grade}).write_parquet(path := tmp_path / "g.parquet")
    query = "SELECT count(*) FROM nnw_all_rows(?, 'y', ['x']) WHERE y >= 'good'"
    assert nnquery.sql(query, duckdb.connect(), [str(path)]).fetchall() == [(3,)]


def test_a_stored_enum_is_compared_as_duckdb_does_with_a_warning():
    enum = f"CREATE TYPE grade AS ENUM {tuple(GRADES)}"
    connection, source = _all_rows([f"'{grade}'::grade" for grade in GRADES], enum)
    query = "SELECT count(*) FROM {} WHERE y > {}"
    with pytest.warns(nnquery.MatchWarning, match="by the alphabet.*'poor'::ENUM"):
        ours = nnquery.sql(query.format(source, "'poor'"), connection)
    assert ours.fetchall() == connection.sql(query.format("t", "'poor'")).fetchall() == [(0,)]
    assert nnquery.sql(query.format(source, "'poor'::grade"), connection).fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("donors", "recipients", "values", "expected"),
    [
        ("FLOAT", "DOUBLE", ("0.1", "0.3", "0.2"), 15),
        ("BIGINT", "FLOAT", ("16777217", "16777214", "16777216"), 10),
        ("DECIMAL(38, 0)", "DECIMAL(38, 10)", ("1", "3", "1.6"), 10),
    ],
)
def test_onto_stacks_two_types_in_the_finer(donors, recipients, values, expected):
    query = f"""
        WITH d(x, y) AS (VALUES ({values[0]}::{donors}, 10), ({values[1]}::{donors}, 20)),
            r(x) AS (VALUES ({values[2]}::{recipients}))
        SELECT avg(y) FROM nnw_onto('d', 'r', ['x'])"""
    assert nnquery.sql(query, duckdb.connect()).fetchall() == [(expected,)]


@pytest.mark.parametrize(
    "sql_type",
    ["DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "TIMESTAMPTZ", "TIME"],
)
def test_the_mean_of_own_times_under_a_borrowed_filter(sql_type):
    connection = duckdb.connect()
    connection.execute(f"""
        CREATE TABLE t AS SELECT day::TIMESTAMP::{sql_type} AS day, y FROM (VALUES
            ('2020-01-01 01:00', 1), ('2020-01-09 09:00', 5), ('2020-01-11 11:00', NULL)
        ) v(day, y)""")
    ours = "SELECT avg(day) FILTER (y > 3)::VARCHAR FROM nnw_all_rows('t', 'y', ['day'])"
    native = "SELECT avg(day) FILTER (y IS DISTINCT FROM 1)::VARCHAR FROM t"
    assert nnquery.sql(ours, connection).fetchall() == connection.sql(native).fetchall()


def test_instants_with_nanoseconds_and_a_zone_as_pandas_saves_them():
    times = pl.Series([0, 4_000, 1_000]).cast(pl.Datetime("ns", "Europe/Paris"))
    table = pl.DataFrame({"t": times, "y": [1.0, 5.0, None]})  # noqa: F841
    rows = "FROM nnw_missing('table', 'y', ['t']) GROUP BY t"
    assert nnquery.sql(f"SELECT epoch_ns(t), sum(y) {rows}").fetchall() == [(1_000, 1)]
    try:
        duckdb.sql("SELECT avg(NULL::TIMESTAMPTZ_NS)")
    except duckdb.BinderException:
        pytest.skip("this DuckDB has no mean of such instants")
    assert nnquery.sql(f"SELECT epoch_ns(avg(t) FILTER (y < 2)) {rows}").fetchall() == [(1_000,)]


@pytest.mark.parametrize("sql_type", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
def test_a_stratum_of_an_infinite_time_is_named(sql_type):
    rows = (
        f"(VALUES (1, 10, 'infinity'::{sql_type}), (2, NULL, '-infinity'), (3, NULL, 'infinity'))"
    )
    call = f"((FROM {rows} t(x, y, c)), 'y', ['x'], exact := ['c'])"
    with pytest.warns(nnquery.MatchWarning, match="c = 'before 0001'"):
        found = nnquery.sql(f"SELECT avg(y) FROM nnw_missing{call} GROUP BY c ORDER BY c")
    assert found.fetchall() == [(None,), (10,)]
    assert "before 0001" in str(nnquery.sql(f"FROM nnw_diagnose{call}").fetchall())


@pytest.mark.parametrize("value", ["10 / (x * y)", "10 / (x / y)"])
def test_a_row_whose_divisor_is_0_is_null_where_the_settings_say_so(value):
    con = duckdb.connect()
    con.execute("""SET ieee_floating_point_ops = false; SET error_on_division_by_zero = false;
        CREATE TABLE t AS FROM (VALUES (0, 2::DOUBLE), (0, NULL), (5, 2), (5, NULL)) v(x, y)""")
    query = f"SELECT avg({value}), count({value}) FROM "
    found = nnquery.sql(query + "nnw_all_rows('t', 'y', ['x'])", con).fetchall()
    assert found == con.sql(query + "(SELECT x, 2::DOUBLE AS y FROM t)").fetchall()
