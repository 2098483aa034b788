"""A step that cannot fit in the memory of this process is refused before it starts."""

import math
import sys

import polars as pl
import pytest

import nnquery
from nnquery import _limits, _memory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked")


@on_linux
@pytest.mark.parametrize(
    ("membership", "caps", "kilobytes"),
    [
        ("0::/a/b", {"a/b/memory.max": "max"}, 9_000),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 2_048_000}, 2_000),
        ("0::/elsewhere", {"memory.max": 1_024_000}, 1_000),
        ("3:cpu:/\n2:memory:/job", {"memory/job/memory.limit_in_bytes": 3_072_000}, 3_000),
    ],
)
def test_room_is_the_least_cap_and_the_swap_less_what_is_held(
    monkeypatch, tmp_path, membership, caps, kilobytes
):
    files = caps | {
        "meminfo": "MemTotal: 9000 kB\nSwapTotal: 500 kB\nHugePages_Total: 0",
        "self/status": "Name: python\nVmSize: 900 kB\nVmData: 800 kB\nVmRSS: 100 kB",
        "self/cgroup": membership,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(_memory, "_PROC", tmp_path)
    monkeypatch.setattr(_memory, "_CGROUPS", tmp_path)
    assert _memory.room() == 1024 * (kilobytes + 500 - 100)
    (tmp_path / "meminfo").unlink()
    assert _memory.room() == math.inf


@on_linux
def test_this_machine_says_how_much_room_there_is():
    assert 1e8 < _memory.room() < math.inf


def test_a_job_within_the_limits_is_refused_only_where_it_does_not_fit(monkeypatch):
    table = pl.DataFrame({"x": range(200), "y": [1.0, None] * 100})
    query = table.nnw.missing("y", on="x", k=50)
    monkeypatch.setattr(_limits, "_LARGE_STEP", 0)
    monkeypatch.setattr(_memory, "room", lambda: 1e7)
    assert query.select(pl.mean("y")).item() == pytest.approx(1)
    monkeypatch.setattr(_memory, "room", lambda: 1e5)
    with pytest.raises(nnquery.LimitError, match=r"5,000 or more links.* has room for .*Lower k"):
        query.select(pl.mean("y"))


def test_a_lazy_table_of_too_many_recipients_is_refused_before_any_search(monkeypatch):
    table = pl.LazyFrame({"x": range(200), "y": [1.0, None] * 100})
    monkeypatch.setattr(_limits, "LISTED_PAIRS", 99)
    monkeypatch.setattr("nnquery._answers.pairs.find_pairs", None)
    with pytest.raises(nnquery.LimitError, match="100 pairs"):
        nnquery.pairs(table, "y", on="x").collect()


def homes(**options):
    """100 groups that all share 1,000 tied donors, in 500 homes."""
    row = pl.int_range(2_000, eager=True)
    table = pl.DataFrame({"x": row % 2, "row": row, "group": row % 200 // 2, "home": row // 2})
    table = table.with_columns(y=pl.when(row < 1_000).then(row), level=pl.format("{}", "group"))
    return table.nnw.missing("y", auto_exact=False, **{"on": "x", **options})


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning", "ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize(
    ("query", "room", "what"),
    [
        (homes(design={"psu": "home"}).with_intervals(), 5e6, "a group and a cluster"),
        (homes(on=["row", "level"], scale="mahalanobis"), 1e6, "whitened coordinates"),
        (homes().with_intervals(), 1e4, "200 links between groups and sites"),
        (homes().with_intervals(), 2.5e4, "200 pairs of a group and a site"),
        (homes(), 5e3, "200 rows in the weighted table"),
    ],
)
def test_what_grows_with_groups_or_levels_is_refused_too(monkeypatch, query, room, what):
    monkeypatch.setattr(_limits, "_LARGE_STEP", 0)
    monkeypatch.setattr(_limits, "check_limit", lambda *_, **__: None)
    monkeypatch.setattr(_memory, "room", lambda: room)
    with pytest.raises(nnquery.LimitError, match=what):
        query.group_by("group").agg(pl.mean("y"))


def test_quantiles_of_too_many_groups_and_tied_values_are_refused(monkeypatch):
    monkeypatch.setattr("nnquery._aggregates.pooled_quantiles.PAIRS_AT_ONCE", 0)
    monkeypatch.setattr(_limits, "QUANTILE_PAIRS", 10_000)
    with pytest.raises(nnquery.LimitError, match="pairs of a group and a tied value"):
        homes().group_by("group").agg(pl.median("y"))
