"""The table nnw_weights in plain DuckDB, after register."""

import gc
import threading
import time
from functools import partial

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnquery
from nnquery import _progress
from nnquery._duckdb.compat import GARBLES_LOSSLESS_BOOLEANS, HAS_PARSE_TREE
from nnquery._duckdb.udf import jobs, search

TABLE = """
    CREATE TABLE t AS FROM (VALUES
        (0, 10), (1, 20), (5, 50), (0.1, NULL), (0.9, NULL), (1.2, NULL), (4, NULL)
    ) AS rows(x, y)"""
WEIGHTS = [(10, 1), (20, 2), (50, 1)]
MEAN = "SELECT nnw_avg(y, nnw_weight) FROM nnw_weights('t', 'y', ['x'])"


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        connection.execute(TABLE)
        nnquery.register(connection)
        yield connection


def weights(con, arguments="'t', 'y', ['x']"):
    return con.sql(f"SELECT y, nnw_weight FROM nnw_weights({arguments}) ORDER BY y").fetchall()


def test_gives_the_donors_and_their_weights(con):
    assert weights(con) == WEIGHTS
    assert con.sql("FROM nnw_weights('t', 'y', ['x'])").columns == ["x", "y", "nnw_weight"]
    summary = con.sql("""
        SELECT nnw_count(nnw_weight), nnw_sum(y, nnw_weight), nnw_var(y, nnw_weight),
            nnw_median(y, nnw_weight)
        FROM nnw_weights('t', 'y', ['x'])""")
    assert summary.fetchall() == [pytest.approx((4, 100, 300, 20))]


@pytest.mark.parametrize(
    ("arguments", "want"),
    [
        ("'T', 'Y', ['X']", [1, 2, 1]),
        ("'main.t', ['y'], 'x'", [1, 2, 1]),
        ("'t', 'y', ['x'], rows := 'all'", [2, 3, 2]),
        ("'t', 'y', ['x'], k := 2, scale := 'none'", [1.5, 2, 0.5]),
    ],
)
def test_options(con, arguments, want):
    assert [weight for _, weight in weights(con, arguments)] == pytest.approx(want)


def test_exact_matching_and_survey_weights(con):
    con.execute("CREATE VIEW v AS SELECT *, x > 1.1 AS far, if(x = 0.1, 3, 1) AS w FROM t")
    got = weights(con, "'v', 'y', [], exact := ['far'], weight := 'w'")
    assert got == [(10, 2), (20, 2), (50, 2)]


def test_unmatched_recipients_raise_unless_dropped(con):
    near = "'t', 'y', ['x'], scale := 'none', max_distance := 0.5"
    with pytest.raises(duckdb.Error, match="drop"):
        weights(con, near)
    with pytest.warns(nnquery.MatchWarning):
        assert weights(con, f"{near}, unmatched := 'drop'") == [(10, 1), (20, 2), (50, 0)]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "covariate",
    [
        "(x * 10)::TINYINT",
        "(x * 10)::HUGEINT",
        "x::FLOAT",
        "DATE '2020-01-01' + (x * 10)::INT",
        "TIMESTAMP '2020-01-01' + to_hours((x * 10)::INT)",
        "TIMESTAMPTZ '2020-01-01 00:00:00+00' + to_hours((x * 10)::INT)",
        "TIME '01:00' + to_minutes((x * 10)::INT)",
        "to_hours((x * 10)::INT)",
        "to_days((x * 10)::INT)",
        "round(x / 3 + 0.3)::INT::TEXT || 'a'",
        "(round(x / 3 + 0.3)::INT::TEXT || 'a')::ENUM('0a', '1a', '2a')",
        "md5(round(x / 3 + 0.3)::TEXT)::UUID",
    ],
)
def test_types_of_covariate(con, covariate):
    con.execute(f"CREATE VIEW v AS SELECT {covariate} AS x, y FROM t")
    assert weights(con, "'v', 'y', ['x']") == WEIGHTS


@pytest.mark.parametrize(
    ("covariate", "message"),
    [
        ("to_months(x::INT)", "months or years"),
        ("DATE 'infinity'", "infinite in at least 7 rows"),
        ("'infinity'::TIMESTAMP_S", "infinite in at least 7 rows"),
        ("'-infinity'::TIMESTAMP_NS", "infinite in at least 7 rows"),
    ],
)
def test_a_time_with_no_distance_is_refused(con, covariate, message):
    con.execute(f"CREATE VIEW v AS SELECT {covariate} AS x, y FROM t")
    with pytest.raises(duckdb.Error, match=message):
        weights(con, "'v', 'y', ['x']")


def test_nan_is_missing(con):
    con.execute("CREATE VIEW v AS SELECT x, coalesce(y::DOUBLE, 'NaN') AS y FROM t")
    assert weights(con, "'v', 'y', ['x']") == WEIGHTS


def test_an_empty_table_gives_no_rows(con):
    con.execute("DELETE FROM t")
    assert weights(con) == []


def test_composes_with_views_ctes_and_joins(con):
    con.execute("CREATE TEMP VIEW weighted AS FROM nnw_weights('t', 'y', ['x'])")
    joined = con.sql("""
        WITH few AS (FROM t WHERE x < 1.1)
        SELECT a.nnw_weight, b.nnw_weight
        FROM weighted AS a JOIN nnw_weights('few', 'y', ['x']) AS b USING (y) ORDER BY y""")
    assert joined.fetchall() == [(1, 1), (2, 1)]


def test_an_outer_filter_leaves_the_donor_pool_whole(con):
    assert con.sql(f"{MEAN} WHERE x > 0.5").fetchall() == [(30,)]


def test_prepared_statements_see_new_rows(con):
    con.execute("""
        PREPARE total AS SELECT nnw_sum(y, nnw_weight) FROM nnw_weights('t', 'y', ['x'], k := $1);
        PREPARE mean AS """ + MEAN)  # fmt: skip
    assert con.execute("EXECUTE total(2)").fetchall() == [(80,)]
    assert con.execute("EXECUTE mean").fetchall() == [(25,)]
    con.execute("INSERT INTO t VALUES (6, NULL)")
    assert con.execute("EXECUTE total(1)").fetchall() == [(150,)]
    assert con.execute("EXECUTE mean").fetchall() == [(30,)]
    count = con.execute("SELECT sum(nnw_weight) FROM nnw_weights(?, ?, ?)", ["t", "y", ["x"]])
    assert count.fetchall() == [(5,)]


def test_reads_data_frames_and_files(con, tmp_path):
    frame = con.sql("FROM t").pl()
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_csv(tmp_path / "t.csv", null_value="NA")
    for name in ("frame", tmp_path / "t.parquet", tmp_path / "t.csv"):
        query = f"SELECT y, nnw_weight FROM nnw_weights('{name}', 'y', ['x']) ORDER BY y"
        assert con.sql(query).fetchall() == WEIGHTS


def test_a_connection_that_may_not_read_files_reads_none(con, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("")
    con.execute("SET enable_external_access = false")
    with pytest.raises(duckdb.PermissionException):
        weights(con, f"'{path}', 'y', ['x']")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name", ["a b", "it's", 'say "x"', "a;--b", "a.*", "w", "weight", "row", "name", "k", "É"]
)
def test_names_stay_names(con, name):
    quoted = '"' + name.replace('"', '""') + '"'
    con.execute(f"CREATE VIEW v AS SELECT x AS {quoted}, y FROM t")
    query = "SELECT y, nnw_weight FROM nnw_weights('v', 'y', [?]) ORDER BY y"
    assert con.execute(query, [name]).fetchall() == WEIGHTS
    con.execute(f"CREATE VIEW {quoted} AS FROM t")
    query = "SELECT y, nnw_weight FROM nnw_weights(?, 'y', ['x']) ORDER BY y"
    assert con.execute(query, [quoted if "." in name else name]).fetchall() == WEIGHTS


def test_a_column_called_nnw_weight_cannot_hide_the_weights(con):
    con.execute("ALTER TABLE t ADD COLUMN NNW_weight INT DEFAULT 1")
    with pytest.raises(duckdb.Error, match="already has a column 'nnw_weight'"):
        con.sql(MEAN).fetchall()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'t', 'y', ['xx']", "no column 'xx'. Did you mean 'x'"),
        ("'t', 'y', []", "nothing to match on"),
        ("'t', 'y', ['Y']", "is the missing column"),
        ("'t', 'y', ['x'], k := 0", "`k` must be"),
        ("'t', 'y', ['x'], keys := 'donor'", "does not support the supplied arguments"),
        ("NULL, 'y', ['x']", "name of a table"),
        ("'absent', 'y', ['x']", "absent"),
    ],
)
def test_bad_arguments_are_named(con, arguments, message):
    with pytest.raises(duckdb.Error, match=message):
        weights(con, arguments)


@pytest.mark.parametrize("source", ["nnw_missing", "nnw_all_rows", "nnw_onto", "nnw_diagnose"])
@pytest.mark.parametrize("options", ["", ", k := 2, exact := ['x'], level := 0.9"])
def test_a_planner_source_points_to_the_rewriter(con, source, options):
    with pytest.raises(duckdb.Error, match=r"nnquery\.sql"):
        con.sql(f"SELECT count(*) FROM {source}('t', 'y', ['x']{options})").fetchall()


def test_registering_again_or_on_a_cursor_is_harmless():
    with duckdb.connect() as con:
        con.execute(TABLE)
        with con.cursor() as cursor:
            nnquery.register(cursor)
            assert weights(cursor) == WEIGHTS
        del cursor
        gc.collect()
        nnquery.register(con)
        nnquery.register(con)
        assert weights(con) == WEIGHTS


def test_registering_keeps_a_transaction_open_and_works_after_its_rollback():
    with duckdb.connect() as con:
        con.execute(TABLE)
        con.begin()
        con.execute("INSERT INTO t VALUES (6, NULL)")
        nnquery.register(con)
        nnquery.register(con)
        assert con.sql(MEAN).fetchall() == [(30,)]
        con.rollback()
        nnquery.register(con)
        assert con.sql(MEAN).fetchall() == [(25,)]


def test_nothing_is_left_in_the_database_file(tmp_path):
    path = tmp_path / "t.duckdb"
    with duckdb.connect(path) as con:
        con.execute(TABLE)
    saved = path.read_bytes()
    for read_only in (True, False):
        with duckdb.connect(path, read_only=read_only) as con:
            nnquery.register(con)
            assert weights(con) == WEIGHTS
        assert path.read_bytes() == saved


def test_register_refuses_what_is_not_a_connection():
    with pytest.raises(nnquery.InputError, match="DuckDB connection"):
        nnquery.register("people.duckdb")


def stream_past(monkeypatch, rows):
    monkeypatch.setattr("nnquery._duckdb.udf.tables.LISTED_ROWS", rows)
    monkeypatch.setattr("nnquery._duckdb.udf.spool._ROWS_AT_ONCE", rows)
    monkeypatch.setattr("nnquery._duckdb.rewrite.table_sources.COPIED_ROWS", rows)
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 25 * rows)


def test_a_search_stops_when_its_query_is_interrupted(con, monkeypatch):
    stopped = threading.Event()

    def endless(*_):
        con.interrupt()
        try:
            for _ in range(2_000):
                time.sleep(0.01)
                _progress.pulse()
        except Exception:
            stopped.set()
            raise

    with monkeypatch.context() as patch:
        patch.setattr(search, "weigh_donors", endless)
        with pytest.raises(duckdb.InterruptException):
            weights(con)
        assert stopped.wait(15)
    assert weights(con) == WEIGHTS


def test_a_search_that_gave_up_on_a_slow_query_starts_again(monkeypatch):
    monkeypatch.setattr(jobs, "_PATIENCE", 0)
    job, runs, gave_up = jobs.Job(), [], threading.Event()
    job.rows.write = gave_up.set

    def work():
        runs.append(None)
        while len(runs) == 1:
            time.sleep(0.01)
            _progress.pulse()
        return len(runs)

    job.start(work)
    assert gave_up.wait(15)
    assert job.result() == 2
    assert job.number not in jobs._jobs


def test_weights_stay_with_their_rows_in_a_parallel_scan(con, monkeypatch):
    stream_past(monkeypatch, 40_000)
    rng = np.random.default_rng(2)
    size = 300_000
    x, y = rng.random(size), np.where(rng.random(size) < 0.3, np.nan, rng.random(size))
    con.register("frame", pl.DataFrame({"x": x, "y": y}))
    con.execute("""
        CREATE TABLE big AS FROM frame;
        CREATE VIEW halves AS FROM big WHERE x < 0.5 UNION ALL FROM big WHERE x >= 0.5;
        SET preserve_insertion_order = false; SET threads = 4""")
    donors = np.sort(x[~np.isnan(y)])
    nearest = np.searchsorted((donors[1:] + donors[:-1]) / 2, x[np.isnan(y)])
    got = con.sql("SELECT nnw_weight FROM nnw_weights('halves', 'y', ['x']) ORDER BY x").pl()
    np.testing.assert_array_equal(got["nnw_weight"], np.bincount(nearest, minlength=len(donors)))


@pytest.mark.skipif(not HAS_PARSE_TREE, reason="nnquery.sql needs DuckDB 2.0")
def test_a_view_made_through_the_rewriter_uses_the_registered_table():
    with duckdb.connect() as connection:
        nnquery.register(connection)
        script = """
            CREATE TABLE t AS FROM (VALUES (0, 10), (1, NULL)) v(x, y);
            CREATE VIEW donors AS FROM nnw_weights('t', 'y', ['x']);
            FROM donors"""
        assert nnquery.sql(script, connection).fetchall() == [(0, 10, 1.0)]


def test_times_that_polars_lacks(con):
    con.execute("SET TimeZone = 'PST'")
    con.execute("""
        CREATE VIEW v AS SELECT to_timestamp(3600 * x) AS instant, y,
            if(y = 50, TIME '24:00:00', TIME '10:00:00') AS closing FROM t""")
    assert weights(con, "'v', 'y', ['instant']") == WEIGHTS
    with pytest.raises(duckdb.Error, match="`closing` has the time 24:00:00"):
        weights(con, "'v', 'y', ['closing']")


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
@pytest.mark.parametrize("table", ["weights", "pairs"])
@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("y", {}),
        ("y", {"k": 2, "rows": "all", "weight": "w"}),
        ("y", {"applies": "asked"}),
        (["y", "z"], {"rows": "all"}),
        ("y", {"on": ["*"], "weight": "w"}),
        (["y", "z"], {"applies": "asked"}),
        (["y", "z"], {"applies": {"z": "asked"}}),
    ],
)
@pytest.mark.parametrize("streams", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_the_tables_are_those_of_polars(con, monkeypatch, streams, table, column, options):
    if streams:
        stream_past(monkeypatch, 7)
    rng = np.random.default_rng(3)
    frame = pl.DataFrame(
        {
            "x": rng.integers(0, 12, 60),
            "y": np.where(rng.random(60) < 0.3, np.nan, rng.normal(size=60)),
            "z": [None if level == "-" else str(level) for level in rng.choice(list("ab-"), 60)],
            "asked": rng.random(60) < 0.8,
            "w": rng.integers(0, 4, 60),
        }
    )
    options = dict(options)
    on = options.pop("on", ["x"])
    expected = getattr(frame.nnw, table)(column, on=on, **options)
    given = "".join(f", {name} := {value!r}" for name, value in options.items())
    query = f"FROM nnw_{table}('frame', {column!r}, {on}{given})"
    for run in [con.sql, partial(nnquery.sql, connection=con)][: 1 + HAS_PARSE_TREE]:
        assert_frame_equal(run(query).pl(), expected, check_row_order=table == "pairs")


def test_pairs_can_be_saved_in_a_view_and_refuse_a_name_that_they_add(con):
    con.execute("CREATE VIEW paired AS FROM nnw_pairs('t', 'Y', ['x'])")
    listed = con.sql("SELECT y, nnw_row, nnw_donor FROM paired").fetchall()
    assert listed == [(10, 3, 0), (20, 4, 1), (20, 5, 1), (50, 6, 2)]
    con.execute("CREATE VIEW clash AS SELECT *, 1 AS nnw_donor FROM t")
    with pytest.raises(duckdb.Error, match="already has a column 'nnw_donor'"):
        con.sql("FROM nnw_pairs('clash', 'y', ['x'])").fetchall()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM nnw_weights('calls', 'y', ['i'], exact := 't')", "offset"),
        (
            "FROM range(3) AS r(k), LATERAL (WITH others AS (FROM calls WHERE i <> k) "
            "SELECT sum(nnw_weight) FROM nnw_weights('others', 'y', ['i']))",
            "outer query",
        ),
    ],
)
def test_what_the_functions_cannot_tell_apart_is_refused(query, message):
    with duckdb.connect() as connection:
        nnquery.register(connection)
        connection.execute(
            "CREATE TABLE calls AS SELECT i, nullif(i % 3, 0) AS y, "
            "('10:00:00+0' || i)::TIMETZ AS t FROM range(8) AS r(i)"
        )
        with pytest.raises(duckdb.Error, match=message):
            connection.sql(query).fetchall()


def test_booleans_are_read_or_refused_under_lossless_conversion(con):
    con.execute(
        "SET arrow_lossless_conversion = true; CREATE TABLE b AS SELECT *, x < 9 AS b FROM t"
    )
    arguments = "'b', 'y', ['x', 'b'], applies := 'b'"
    if GARBLES_LOSSLESS_BOOLEANS:
        with pytest.raises(duckdb.Error, match="garbles the Booleans"):
            weights(con, arguments)
    else:
        assert weights(con, arguments) == WEIGHTS


def test_a_column_of_several_types_is_not_matched_on(con):
    con.execute("CREATE TABLE u AS SELECT *, 1::UNION(a INT, b TEXT) AS c FROM t")
    with pytest.raises(duckdb.Error, match="holds values of any type"):
        weights(con, "'u', 'y', ['x'], exact := ['c']")
    con.execute("CREATE TABLE v AS SELECT x, y, c, {'k': c} AS d FROM u")
    assert weights(con, "'v', 'y', ['*']") == weights(con, "'v', 'y', ['x']")
