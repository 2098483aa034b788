"""The progress bar, and Ctrl-C."""

import io
import os
import signal
import subprocess
import sys
import threading
import time

import duckdb
import polars as pl
import pytest

import nnquery
from tests.engines.comparing import ignore_match_warnings
from tests.scale import clusters
from tests.scale.tables import people, x, y

PEOPLE = people()
pytestmark = ignore_match_warnings
needs_signals = pytest.mark.usefixtures("interrupts")


@pytest.fixture
def interrupts():
    """A shell's background job ignores SIGINT, and so would its children."""
    if sys.platform == "win32":
        pytest.skip("sends SIGINT")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def every_run_is_long(monkeypatch, small_batches):
    monkeypatch.setattr("nnquery._progress.QUIET_SECONDS", 0)
    monkeypatch.setattr("nnquery._progress._PULSE_SECONDS", 0)


def shown(screen, run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", screen)
        run()
    return screen.getvalue()


def eager(**options):
    return PEOPLE.nnw.missing("y", on="x", **options).select(y.mean())


def lazy():
    return PEOPLE.lazy().nnw.missing("y", on="x").select(y.mean()).collect()


def sql():
    query = "SELECT avg(y) FROM nnw_missing('PEOPLE', 'y', ['x'])"
    return nnquery.sql(query, duckdb.connect()).fetchall()


def weights():
    return PEOPLE.nnw.weights("y", on="x")


@pytest.mark.parametrize("screen", [Terminal, Notebook])
@pytest.mark.parametrize("run", [eager, lazy, sql, weights])
def test_a_long_run_shows_a_bar_and_then_clears_it(run, screen, every_run_is_long):
    text = shown(screen(), run)
    assert "nnquery: reading" in text
    assert "nnquery: matching" in text
    assert "/1.20k" in text
    assert "\n" not in text
    assert text.rstrip("\r").rpartition("\r")[2].isspace()


def test_a_cluster_shows_its_progress(client, every_run_is_long):
    text = shown(Terminal(), lambda: eager(client=client, exact="shop"))
    assert all(f"nnquery: {step}" in text for step in ("reading", "shuffling", "matching"))


def test_a_short_run_shows_nothing(small_batches, monkeypatch):
    monkeypatch.setattr("nnquery._progress._PULSE_SECONDS", 0)
    monkeypatch.setattr("nnquery._progress.QUIET_SECONDS", 600)
    assert shown(Terminal(), eager) == ""


def test_a_pipe_gets_no_bar(every_run_is_long):
    assert shown(io.StringIO(), eager) == ""


def test_the_bar_can_be_turned_off(every_run_is_long):
    with nnquery.configure(progress=False):
        assert shown(Terminal(), eager) == ""


# Each job takes many minutes, so a test ends only if the interrupt stops it.
_SETUP = """
import os, signal, sys, threading, time, traceback
import duckdb, numpy as np, polars as pl, nnquery

nnquery.configure(kernel="tree")
on = [f"x{i}" for i in range(20)]
table = pl.DataFrame(np.random.default_rng(0).normal(size=(400_000, 20)), schema=on)
table = table.with_columns(y=pl.when(pl.row_index() % 2 == 0).then("x0"))
connection = duckdb.connect()
connection.from_arrow(table.to_arrow()).create("people")
connection.execute('''CREATE VIEW slow AS SELECT i AS x, nullif(i % 2, 0) AS y
    FROM range(1_000_000_000_000) t(i) WHERE i < 3_000_000 OR hash(i) = 1''')
nnquery.register(connection)
mean = pl.col("y").mean()

def is_searching():
    stacks = map(traceback.extract_stack, sys._current_frames().values())
    return any("_search" in frame.filename for stack in stacks for frame in stack)

def interrupt(is_ready):
    while not is_ready():
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGINT)

def interrupted(job, is_ready=lambda: True):
    threading.Timer(1.5, interrupt, [is_ready]).start()
    try:
        try:
            job()
        except (KeyboardInterrupt, RuntimeError, duckdb.Error) as error:
            threading.Event().wait(0.05)  # Polars leaves a second interrupt pending.
            raise error
    except BaseException as error:
        assert "interrupt" in repr(error).lower(), repr(error)
    else:
        raise AssertionError("the job ended by itself")
    for thread in threading.enumerate():
        if thread.name.startswith("nnquery"):
            thread.join(5)
            assert not thread.is_alive()
    assert connection.sql("SELECT count(y) FROM people").fetchall() == [(200_000,)]
    assert table.lazy().head(9).nnw.missing("y", on="x1").select(pl.len()).collect().item() == 4
"""
_JOBS = """
interrupted(lambda: table.nnw.missing("y", on=on).select(mean))
lazy = table.lazy().nnw.missing("y", on=on).select(mean)
interrupted(lazy.collect)
interrupted(lambda: nnquery.sql(f"SELECT avg(y) FROM nnw_missing('people', 'y', {on})", connection))
interrupted(lambda: nnquery.sql("SELECT avg(y) FROM nnw_missing('slow', 'y', ['x'])", connection))
udf = connection.sql(f"SELECT sum(nnw_weight) FROM nnw_weights('people', 'y', {on})")
interrupted(udf.fetchall, is_searching)
udf = connection.sql(f"SELECT sum(nnw_weight) FROM nnw_pairs('people', 'y', {on})")
interrupted(udf.fetchall, is_searching)
interrupted(lambda: nnquery.sql(f"FROM nnw_pairs('people', 'y', {on})", connection), is_searching)
# A notebook takes the signal away from Polars before each cell.
signal.signal(signal.SIGINT, signal.default_int_handler)
interrupted(lazy.collect)
"""


@pytest.mark.slow
@needs_signals
def test_ctrl_c_stops_each_front_end_and_leaves_it_usable(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", _SETUP + _JOBS]
    subprocess.run(command, check=True, timeout=240, cwd=tmp_path, env=environment)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@needs_signals
def test_ctrl_c_stops_the_command(tmp_path):
    columns = [f"x{i}" for i in range(20)]
    values = ", ".join(f"hash(i, {number}) / 1e19 AS {name}" for number, name in enumerate(columns))
    query = f"""
        CREATE TABLE people AS SELECT {values}, nullif(i % 2, 0) AS y FROM range(1_000_000) t(i);
        COPY (SELECT 1) TO 'started.csv';
        SELECT avg(y) FROM nnw_missing('people', 'y', {columns})"""
    command = [sys.executable, "-m", "nnquery", query, "--output", "result.csv"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        try:
            while not (tmp_path / "started.csv").exists() and process.poll() is None:
                time.sleep(0.05)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30) == (None, b"")
        finally:
            process.kill()
    assert process.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["started.csv"]


@needs_signals
@pytest.mark.parametrize("exact", [None, "shop"])
def test_ctrl_c_cancels_the_tasks_on_a_cluster(exact, client, monkeypatch, tmp_path):
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 50)
    main, calls = os.getpid(), tmp_path / "calls"

    def slowly(values):
        if os.getpid() != main:
            with calls.open("a") as file:
                file.write(".")
            time.sleep(0.3)
        return values

    def interrupt():
        # Python drops an interrupt that lands in a destructor, so this one waits for a quiet spell.
        thread = threading.main_thread().ident
        while not (calls.exists() and sys._current_frames()[thread].f_code.co_name == "wait"):
            time.sleep(0.05)
        signal.pthread_kill(thread, signal.SIGINT)

    slow = x.map_batches(slowly, return_dtype=pl.Float64, is_elementwise=True)
    query = PEOPLE.nnw.missing("y", on="x", exact=exact, client=client)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt) as kept:
        query.select(y.mean(), slow.mean())
    assert clusters.becomes_idle(client), kept
    assert len(calls.read_text()) < 60  # Of 120 partitions.
    assert query.filter(x > 100).select(pl.len()).item() == 0


@pytest.mark.parametrize(
    ("exact", "kind"), [(None, "adding"), (None, "index"), ("shop", "piece"), ("shop", "shard")]
)
def test_ctrl_c_inside_dask_leaves_no_task(exact, kind, client, small_batches, monkeypatch):
    """The scheduler has the task, but its future never reaches us."""
    submit = client.submit

    def interrupted(*arguments, key, **options):
        future = submit(*arguments, key=key, **options)
        if key.startswith(f"nnquery-{kind}"):
            future.exception()  # Waits for the task.
            raise KeyboardInterrupt
        return future

    monkeypatch.setattr(client, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt) as kept:
        PEOPLE.nnw.missing("y", on="x", exact=exact, client=client).select(y.mean())
    assert clusters.becomes_idle(client), kept
