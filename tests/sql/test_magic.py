"""The %%nnsql cell magic, in a real IPython shell."""

import warnings
from datetime import timedelta

import duckdb
import polars as pl
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import nnquery

PEOPLE = pl.DataFrame({"x": [0.0, 1, 5, 0.1, 0.9, 1.2, 4], "y": [10, 20, 50, *[None] * 4]})
QUERY = "SELECT avg(y) AS mean FROM nnw_missing('people', 'y', ['x'])"


@pytest.fixture
def shell(tmp_path):
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell(config=config, ipython_dir=str(tmp_path), user_ns={"people": PEOPLE})
    shell.run_line_magic("load_ext", "nnquery")
    yield shell
    shell.cleanup()


def test_a_cell_sees_the_frames_and_returns_one(shell):
    result = shell.run_cell(f"%%nnsql\n{QUERY}").result
    assert isinstance(result, pl.DataFrame)
    assert result.to_dicts() == [{"mean": 25}]


def test_a_result_can_be_kept_and_queried(shell):
    shell.run_cell_magic("nnsql", "answer", QUERY)
    assert shell.run_cell_magic("nnsql", "", "SELECT mean * 2 FROM answer").item() == 50


def test_a_connection_and_parameters(shell):
    with duckdb.connect() as con:
        con.execute("CREATE TABLE saved AS FROM PEOPLE")
        shell.push({"con": con, "values": {"most": 0.95}})
        query = QUERY.replace("people", "saved") + " WHERE x < $most"
        assert shell.run_cell_magic("nnsql", "-c con --params values", query).item() == 15


def test_braces_and_dollars_in_a_cell_stay_text(shell):
    shell.push({"a": 1})
    assert shell.run_cell_magic("nnsql", "", "SELECT '{a} $a'").item() == "{a} $a"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-c absent", "no variable 'absent'"),
        ("-c people", "not a DuckDB"),
        ("1x", "cannot name"),
        ("SELECT 1", "next line"),
    ],
)
def test_a_bad_first_line_is_named(shell, line, message):
    with pytest.raises(nnquery.InputError, match=message):
        shell.run_cell_magic("nnsql", line, QUERY)


def test_a_cell_with_no_query_is_refused(shell):
    with pytest.raises(nnquery.InputError, match="no query"):
        shell.run_cell_magic("nnsql", "", "-- later")


def test_an_interval_becomes_a_duration(shell):
    query = QUERY.replace("AS mean", "AS mean, max(to_minutes(y)) AS longest")
    result = shell.run_cell_magic("nnsql", "answer  # a comment", query)
    assert result.to_dicts() == [{"mean": 25, "longest": timedelta(minutes=50)}]


def test_a_warning_is_given_each_time_that_a_cell_runs(shell):
    query = QUERY.replace("['x']", "['x'], max_distance := 0.001")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            shell.run_cell_magic("nnsql", "", query)
    assert [(w.category, w.filename) for w in caught] == [(nnquery.MatchWarning, "%%nnsql")] * 2
