"""Donors that are split by stratum give the answer and the warnings of donors that are not.

These tests run many queries, so their tasks are done at once, in this process.
"""

import pickle
from concurrent.futures import Future
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnquery
from nnquery._distributed.jobs import Cluster
from tests.engines import strategies
from tests.engines.adapters import PolarsEngine
from tests.scale.clusters import assert_same_outcome, outcome
from tests.scale.tables import people, x, y


class InlineCluster(Cluster):
    """Each value is pickled, as if no two tasks ever ran on the same worker."""

    def _submit(self, name, function, *arguments):
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(function(*map(_value, arguments)))))
        future.release = lambda: None
        return future

    def follow(self, label, tasks):
        list(tasks)

    def gather(self, futures):
        return _value(list(futures))


def _value(argument):
    if isinstance(argument, list):
        return list(map(_value, argument))
    return argument.result() if isinstance(argument, Future) else argument


def inline_client(patch):
    patch.setattr("nnquery._distributed.table.Cluster", InlineCluster)
    patch.setattr("nnquery._distributed.check_client", lambda client: None)
    return SimpleNamespace(status="running")


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.one_of(strategies.queries(), strategies.queries_on_two_columns(), strategies.queries_onto()),
    st.sampled_from([None, "table", "population"]),
)
def test_messy_queries_with_a_shard_for_each_stratum(case, target):
    table, question = case
    question = question.using(exact=["s"])
    question = question if target is None else question.with_intervals(target=target)

    def ask(**where):
        return outcome(lambda: PolarsEngine().frame(table, question.using(**where)))

    try:
        expected = ask()
    except nnquery.UnsupportedQueryError:
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnquery._table.batches.BATCH_VALUES", 80)
        patch.setattr("nnquery._distributed.sharding.SHARD_DONORS", 1)
        assert_same_outcome(ask(client=inline_client(patch)), expected)


@pytest.mark.parametrize("options", [{}, {"exact": "half"}], ids=str)
def test_a_regression_is_judged_as_in_one_process(monkeypatch, options):
    frame = people(3_000).with_columns(half=pl.row_index() % 2, third=pl.row_index() % 3)

    def ask(**where):
        query = frame.nnw.all_rows("y", on="x", **options, **where)
        return outcome(lambda: query.group_by("third").regress("y", ["x", "half"]))

    monkeypatch.setattr("nnquery._distributed.sharding.SHARD_DONORS", 500)
    assert_same_outcome(ask(client=inline_client(monkeypatch)), ask())


def test_large_shards_are_judged_together(monkeypatch):
    """Only `a` has recipients beyond all the donors. Those of `b` are beyond their own shard's."""
    frame = people(12_000).with_columns(half=pl.row_index() % 2, lacks=y.is_null())
    frame = frame.with_columns(
        a=x + 30 * pl.col("lacks") * (pl.row_index() % 4 == 0),
        b=x + 30 * (pl.col("half") == pl.col("lacks")),
    )

    def ask(**where):
        query = frame.nnw.missing("y", on=["a", "b", "patchy", "part_time"], exact="half", **where)
        return outcome(lambda: query.with_intervals().select(y.mean()))

    monkeypatch.setattr("nnquery._distributed.sharding.SHARD_DONORS", 1_000)
    expected = ask()
    assert "range of 'a'" in expected[1][0]
    assert "range of 'b'" not in expected[1][0]
    assert_same_outcome(ask(client=inline_client(monkeypatch)), expected)
