"""The nnquery command."""

import gzip
import io
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import polars as pl
import pytest

import nnquery
from nnquery._cli.command import main

TABLE = "x,y\n0,10\n1,20\n5,50\n0.1,NA\n0.9,NA\n1.2,NA\n4,NA\n"
QUERY = "SELECT avg(y) AS mean, count(*) AS n FROM nnw_missing('t.csv', 'y', ['x'])"
ANSWER = "mean,n\n25.0,4\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command beside t.csv. Gives its status, its output and its messages."""
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(TABLE)

    def command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


def test_the_query_comes_from_an_argument_a_file_or_standard_input(run):
    saved = f"\ufeff-- Notes; é\r\n{QUERY};\r\n".encode()
    Path("q.sql").write_bytes(saved)
    for arguments in ([QUERY], ["--file", "q.sql"], ["q.sql"], [], ["-"]):
        assert run("--format", "csv", *arguments, stdin=saved) == (0, ANSWER, "")


def test_the_last_of_several_statements_is_shown(run):
    script = (
        f"CREATE TEMP TABLE t AS FROM 't.csv'; CREATE MACRO one() AS 1; {QUERY} WHERE one() = 1"
    )
    assert run(script, "--format", "csv") == (0, ANSWER, "")


def test_a_table_is_aligned_and_shows_control_characters(run):
    _, out, _ = run("FROM (VALUES ('a', 1.5), (E'b\\nc', NULL)) AS t(name, value)")
    assert out == "name  value\n----  -----\na       1.5\nb\\nc   NULL\n"


def test_a_table_is_never_cut_short(run):
    assert len(run("FROM range(12000)")[1].splitlines()) == 12_002


def test_json_is_valid_whatever_the_numbers(run):
    assert json.loads(run(QUERY, "--format", "json")[1]) == [{"mean": 25, "n": 4}]
    _, out, _ = run("SELECT ln(0) AS a, NULL::DOUBLE AS b", "--format", "json")
    assert json.loads(out) == [{"a": "-inf", "b": None}]


@pytest.mark.parametrize(
    ("name", "read"),
    [("o.CSV", pl.read_csv), ("o.json", pl.read_json), ("o.parquet", pl.read_parquet)],
)
def test_the_output_file_takes_its_format_from_its_name(run, name, read):
    assert run(QUERY, "--output", name) == (0, "", "")
    assert read(name).rows() == [(25, 4)]


FAILS_LATE = "SELECT if(i < 200000, i, error('late')) FROM range(300000) AS t(i)"


@pytest.mark.parametrize("query", ["SELEC 1", FAILS_LATE])
def test_a_failed_run_leaves_the_output_file_whole(run, query):
    Path("out.csv").write_text("precious")
    assert run(query, "-o", "out.csv")[0] == 1
    assert Path("out.csv").read_text() == "precious"
    assert sorted(os.listdir()) == ["out.csv", "t.csv"]
    assert run(query, "--format", "csv")[:2] == (1, "")


@pytest.mark.parametrize("statement", ["{}", "COPY ({}) TO 'copy.csv'"])
def test_a_failure_amid_the_writing_ends_the_command(run, statement):
    """It is repeated, since a deadlock with the threads that write is a matter of timing."""
    assert {run(statement.format(FAILS_LATE), "-o", "out.csv")[0] for _ in range(20)} == {1}


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_replacing_the_output_keeps_its_mode_and_a_link_to_it(run):
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    run(QUERY, "-o", "link.csv")
    assert Path("real.csv").read_text() == ANSWER
    assert Path("real.csv").stat().st_mode & 0o777 == 0o600


def test_an_output_is_compressed_as_its_name_says(run):
    run(QUERY, "--format", "csv", "-o", "out.csv.gz")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == ANSWER


@pytest.mark.skipif(sys.platform == "win32", reason="It has no /dev/stdout.")
def test_standard_output_by_name_is_appended_to(tmp_path):
    (log := tmp_path / "log.txt").write_text("earlier\n")
    arguments = "SELECT 1 AS a", "--format", "csv", "-o", "/dev/stdout"
    with log.open("a") as appended:
        subprocess.run([sys.executable, "-m", "nnquery", *arguments], stdout=appended, check=True)
    assert log.read_text() == "earlier\na\n1\n"


def test_reads_parquet_and_a_database(run):
    frame = pl.read_csv("t.csv", null_values="NA")
    frame.write_parquet("t.parquet")
    assert run(QUERY.replace(".csv", ".parquet"), "--format", "csv") == (0, ANSWER, "")
    with duckdb.connect("people.duckdb") as con:
        con.execute("CREATE TABLE t AS FROM 't.parquet'")
    saved = Path("people.duckdb").read_bytes()
    query = QUERY.replace(".csv", "")
    assert run(query, "--database", "people.duckdb", "--format", "csv") == (0, ANSWER, "")
    assert run("DROP TABLE t", "-d", "people.duckdb")[0] == 1
    assert run(query, "-d", "people.duckdb", "-o", "people.duckdb")[0] == 1
    assert Path("people.duckdb").read_bytes() == saved


@pytest.mark.parametrize(
    "query",
    [
        QUERY,
        "WITH c AS (SELECT t.* FROM 't.csv') " + QUERY.replace("t.csv", "c"),
        "SELECT nnw_avg(y, nnw_weight) AS mean, nnw_count(nnw_weight)::INT AS n "
        "FROM nnw_weights('t.csv', 'y', ['x'])",
    ],
)
def test_reader_flags_hold_wherever_a_file_is_named(run, query):
    text = "Größe;\n" + TABLE.replace(",", ";").replace(".", ",").replace("NA", "-9")
    Path("t.csv").write_text(text, encoding="latin-1")
    flags = ["--sep", ";", "--decimal", ",", "--missing=-9", "--skip", "1", "--encoding", "latin-1"]
    assert run(query, "--format", "csv", *flags) == (0, ANSWER, "")


def test_explain_shows_the_plan_and_not_the_result(run):
    status, out, _ = run(QUERY, "--explain")
    assert status == 0
    assert "SELECT" in out
    assert "avg(y)" in out
    assert "25.0" not in out


def test_warnings_go_to_standard_error(run):
    query = QUERY.replace("['x']", "['x'], scale := 'none', max_distance := 0.5")
    status, out, err = run(query, "--format", "csv")
    assert (status, out) == (0, "mean,n\n,4\n")
    assert err.startswith("nnquery: warning: ")
    assert "drop" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([""], "empty"),
        (["SELEC 1"], "SELEC"),
        ([QUERY.replace("t.csv", "absent.csv")], "no file 'absent.csv'"),
        ([QUERY.replace("'x'", "'xx'")], "no column 'xx'"),
        ([QUERY.replace("avg", "first")], "first"),
        (["SELECT nnw_quantile(1, 50, 1)"], "levels from 0 to 1"),
        (["--file", "absent.sql"], "absent.sql"),
        ([QUERY, "--file", "q.sql"], "not allowed"),
        ([QUERY, "--database", "absent.duckdb"], "absent.duckdb"),
        ([QUERY, "--output", "absent/out.csv"], "no directory"),
        ([QUERY, "--output", "."], "directory"),
        ([QUERY, "--format", "xml"], "xml"),
        ([QUERY, "--skip", "many"], "whole number"),
        ([QUERY, "--encoding", "klingon"], "--encoding"),
    ],
)
def test_an_error_is_one_message(run, arguments, cause):
    status, out, err = run(*arguments)
    assert status != 0
    assert out == ""
    assert err.startswith("nnquery: error: ")
    assert cause in err
    assert ".py" not in err
    assert os.listdir() == ["t.csv"]


def test_help_and_version(run):
    assert run("--version") == (0, f"nnquery {nnquery.__version__}\n", "")
    status, out, _ = run("--help")
    assert status == 0
    assert "--decimal" in out


def test_runs_as_a_module_in_an_ascii_locale(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [sys.executable, "-m", "nnquery", QUERY.replace("mean", "größe"), "--format", "csv"],
        cwd=tmp_path,
        env=os.environ | ascii_locale | {"PYTHONPATH": str(Path(nnquery.__file__).parents[1])},
        capture_output=True,
        check=True,
    )
    assert done.stdout.decode() == ANSWER.replace("mean", "größe")


def test_a_file_as_r_wrote_it_needs_no_flag(run, shared_file):
    path = shared_file("airquality.csv")
    query = f"SELECT avg(Ozone), count(*) FROM nnw_missing('{path}', 'Ozone', ['Temp', 'Wind'])"
    status, out, _ = run(query, "--format", "json")
    frame = pl.read_csv(path, null_values="NA")
    [(mean,)] = frame.nnw.missing("Ozone", on=["Temp", "Wind"]).select(pl.mean("Ozone")).rows()
    assert status == 0
    assert json.loads(out) == [{"avg(Ozone)": pytest.approx(mean), "count_star()": 37}]


def test_the_reader_flags_hold_in_create_table_or_else_warn(run):
    total = "SELECT sum(y::INT) AS total FROM u"
    flags = ("--missing", "50", "--format", "csv")
    assert run(f"CREATE TABLE u AS FROM 't.csv'; {total}", *flags) == (0, "total\n30\n", "")
    status, _, messages = run("CREATE VIEW u AS FROM 't.csv'; SELECT 1", *flags)
    assert status == 0
    assert "was read without them" in messages


def test_a_point_for_thousands_implies_a_decimal_comma(run):
    Path("u.csv").write_text("a;b\n1;1.200\n2;0,5\n")
    query = "SELECT sum(b) AS b FROM 'u.csv'"
    assert run(query, "--thousands", ".", "--format", "csv") == (0, "b\n1200.5\n", "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "result.xlsx"], "names no format"),
        (["-d", "t.csv"], "takes a DuckDB database"),
        (["--encoding", "cp1252"], "latin-1"),
        (["--decimal", ",", "--thousands", ","], "same mark"),
    ],
)
def test_a_flag_that_cannot_be_meant_is_named(run, flags, message):
    status, out, messages = run(QUERY, *flags)
    assert status != 0
    assert not out
    assert message in messages


def test_an_error_shows_none_of_the_rewritten_query(run):
    status, _, messages = run(QUERY.replace("avg(y)", "avg((y * 100)::TINYINT)"))
    assert status == 1
    assert "Conversion Error" in messages
    assert "__nnw" not in messages


def test_ctrl_c_stops_a_query_that_duckdb_is_running(run, monkeypatch):
    write = nnquery._cli.command.write_result

    def interrupted(*arguments):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        write(*arguments)

    monkeypatch.setattr(nnquery._cli.command, "write_result", interrupted)
    assert run("SELECT sum(hash(i)) FROM range(2_000_000_000) t(i)") == (130, "", "")


def test_a_dash_is_the_table_on_standard_input(run):
    query = QUERY.replace("t.csv", "-")
    assert run(query, "--format", "csv", stdin=TABLE.encode()) == (0, ANSWER, "")
    twice = f"CREATE TABLE t AS FROM '-'; {query} WHERE x IN (SELECT x FROM t)"
    coded = TABLE.replace("NA", "-9.0").encode()
    assert run(twice, "--format", "csv", "--missing=-9", stdin=coded) == (0, ANSWER, "")


@pytest.mark.parametrize("format", ["json", "ndjson", "parquet", "csv.gz", "ndjson.gz"])
def test_standard_input_in_another_format(run, format):
    run(f"COPY (FROM 't.csv') TO 't.{format}' {'(ARRAY)' * (format == 'json')}")
    table = Path(f"t.{format}").read_bytes()
    assert run(QUERY.replace("t.csv", "-"), "--format", "csv", stdin=table) == (0, ANSWER, "")


def test_a_later_failure_hides_no_warning_about_what_was_written(run):
    doubtful = QUERY.replace("['x']", "['x'], max_distance := 0")
    status, _, messages = run(f"COPY ({doubtful}) TO 'out.csv'; SELECT nothing")
    assert status == 1
    assert messages.index("warning: There is no donor") < messages.index("error: ")


@pytest.mark.parametrize("statement", ["COPY ({}) TO 'out.csv'", "CREATE TABLE r AS {}"])
def test_explain_shows_the_plan_of_a_statement_that_writes(run, statement):
    assert "borrowed, by match 1" in run(statement.format(QUERY), "--explain")[1]
    assert not Path("out.csv").exists()


def test_a_subquery_that_reads_a_file_keeps_its_name(run):
    query = "SELECT (SELECT max(y) FROM 't.csv')"
    assert (
        run(query, "--format", "csv")[1].splitlines()[0].strip('"').replace('""', '"')
        == (duckdb.sql(query).columns[0])
    )


def test_a_mean_of_text_names_the_column_and_the_flag(run):
    Path("t.csv").write_text(TABLE.replace("NA", "none"))
    assert (
        "'y' is text. If a mark such as n/a made it so, name that with --missing" in run(QUERY)[2]
    )
    assert run(QUERY, "--missing", "none", "--format", "csv") == (0, ANSWER, "")


def test_standard_input_that_is_empty_or_gives_the_query(run):
    assert "'-' is empty" in run("FROM '-'")[2]
    assert "both the query and the table" in run(stdin=b"FROM '-'")[2]


@pytest.mark.parametrize(
    ("given", "value"),
    [
        ("3", 3),
        ("-1.5", -1.5),
        ("true", True),
        ('["a", "b"]', ["a", "b"]),
        ('"3"', "3"),
        ("01234", "01234"),
        ("NaN", "NaN"),
        ("", ""),
        ("a='; DROP TABLE t; --", "a='; DROP TABLE t; --"),
    ],
)
def test_a_parameter_is_json_or_else_text(run, given, value):
    _, out, _ = run("SELECT $Value AS v", "--param", f"value={given}", "--format", "json")
    assert json.loads(out) == [{"v": value}]


def test_each_statement_gets_its_own_parameters(run):
    script = (
        "CREATE TABLE limits AS SELECT $most AS most; SELECT 1; SELECT avg(y) AS mean "
        "FROM nnw_missing($file, 'y', $on, k := $k) WHERE x < (SELECT most FROM limits)"
    )
    values = ["most=0.5", "file=t.csv", 'on=["x"]', "k=2"]
    flags = [f"--param={value}" for value in values]
    assert run(script, *flags, "--format", "csv") == (0, "mean\n15.0\n", "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--param age=VALUE"),
        (["--param", "aeg=1"], "Did you mean 'age'"),
        (["--param", "age=1", "--param", "AGE=2"], "twice"),
        (["--param", "age"], "NAME=VALUE"),
    ],
)
def test_parameters_that_do_not_fit_stop_the_script_at_once(run, flags, message):
    status, _, messages = run("COPY (SELECT 1) TO 'first.csv'; SELECT $age", *flags)
    assert status != 0
    assert message in messages
    assert os.listdir() == ["t.csv"]


def test_strict_stops_at_a_warning_and_writes_nothing(run):
    assert run(QUERY, "--strict", "--format", "csv") == (0, ANSWER, "")
    Path("t.csv").write_text(TABLE.replace("NA", "-999"))
    Path("out.csv").write_text("precious")
    status, out, messages = run(QUERY, "--strict", "-o", "out.csv")
    assert (status, out, Path("out.csv").read_text()) == (1, "", "precious")
    assert "--missing=-999" in messages
    assert run(QUERY)[0] == 0


def test_strict_stops_a_copy_before_it_writes(run):
    Path("t.csv").write_text(TABLE.replace("NA", "-999"))
    assert run(f"COPY ({QUERY}) TO 'out.csv'", "--strict")[0] == 1
    assert os.listdir() == ["t.csv"]
    assert run(f"COPY ({QUERY}) TO 'out.csv'", "--strict", "--missing=-999")[0] == 0
    assert Path("out.csv").read_text() == ANSWER


def test_numbers_as_text_are_told_unless_the_flag_asks_for_text(run):
    Path("t.csv").write_text("x,y\n.31,1\n-.08,2\n***,3\n.31,\n")
    status, _, messages = run(QUERY)
    assert status == 0
    assert "'x' is text, but holds numbers" in messages
    assert "'***'" in messages
    flags = ("--text", "X", "--strict", "--format", "csv")
    assert run(QUERY, *flags) == (0, "mean,n\n1.0,1\n", "")


def test_a_misspelt_column_of_text_is_told(run):
    Path("t.csv").write_text("postcode,y\n10115,1\n")
    status, _, messages = run("FROM 't.csv'", "--text", "postcod")
    assert status == 0
    assert "no file of the query has a column 'postcod'. Did you mean 'postcode'?" in messages


@pytest.mark.parametrize("note", ["Source: a, b, c, d", '"Source" is: a'])
@pytest.mark.parametrize("rows", [30, 3_000])
def test_any_note_may_follow_the_last_row(run, rows, note):
    Path("t.csv").write_text("k,v,w\n" + "a,2,3\n" * rows + note + "\n")
    flags = "--last-row", str(rows), "--format", "csv"
    assert run("SELECT sum(v) AS v FROM 't.csv'", *flags) == (0, f"v\n{2 * rows}\n", "")


def test_an_earlier_select_runs_and_can_stop_a_script(run):
    status, out, error = run("SELECT error('no rows') FROM 't.csv'; SELECT 1")
    assert (status, out, error) == (1, "", "nnquery: error: no rows\n")


def test_json_with_a_byte_order_mark_is_not_read_as_csv(run):
    status, out, _ = run(
        'SELECT count(*) n FROM "-"', "--format=csv", stdin=b'\xef\xbb\xbf[{"a":1},{"a":2}]'
    )
    assert (status, out) == (0, "n\n2\n")


def test_a_compressed_name_gives_its_format(run):
    assert run("SELECT 3 AS s", "-o", "sum.csv.gz") == (0, "", "")
    assert gzip.decompress(Path("sum.csv.gz").read_bytes()) == b"s\n3\n"


def test_the_first_row_cannot_follow_the_last(run):
    assert "cannot come after" in run("FROM 't.csv'", "--first-row=4", "--last-row=2")[2]
