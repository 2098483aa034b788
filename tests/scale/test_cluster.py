"""A cluster gives the answer and the warnings of one process."""

import threading

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnquery
from nnquery._matching.matcher import Matcher
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.scale import clusters
from tests.scale.clusters import assert_same_outcome, outcome, write_parts
from tests.scale.tables import CASES, people, population_intervals, with_unreadable_column, x, y

PEOPLE = people()
both_ways = pytest.mark.parametrize("exact", [None, ["shop"]], ids=["gathered", "split"])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_parts(PEOPLE, tmp_path_factory.mktemp("people"))


@both_ways
@pytest.mark.parametrize("case", CASES)
def test_the_answer_of_one_process(case, exact, client, files, request):
    function, column, options, finish = CASES[case]

    def ask(table, **where):
        query = getattr(nnquery, function)(table, column, exact=exact, **options, **where)
        return outcome(lambda: finish(query))

    expected = ask(PEOPLE)
    request.getfixturevalue("small_batches")
    assert_same_outcome(ask(files, client=client), expected)


def estimate(table, **options):
    """A query that needs every kind of pass."""
    query = nnquery.all_rows(table, "y", on=["age", "patchy"], weight="w", k=2, **options)
    return outcome(lambda: population_intervals(query))


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"debias": True}, "matching"),
        ({"exact": "shop"}, "matching"),
        ({"exact": "shop"}, "summing"),
    ],
)
def test_a_worker_that_dies_changes_no_digit(options, kind, client, files, small_batches, tmp_path):
    undisturbed = estimate(files, client=client, **options)
    with clusters.plugged_in(client, clusters.KillOnce(kind, tmp_path / "killed")):
        disturbed = estimate(files, client=client, **options)
    assert (tmp_path / "killed").exists()
    assert_frame_equal(disturbed[0], undisturbed[0], check_exact=True)
    assert_same_outcome(disturbed, estimate(PEOPLE, **options))


def test_the_index_goes_to_each_worker_once(client, files, small_batches):
    client.amm.stop()  # It drops copies that it finds idle, as it may between two passes.
    try:
        with clusters.plugged_in(client, clusters.Arrivals()):
            estimate(files, client=client)
            arrived = list(client.run(clusters.arrivals).values())
    finally:
        client.amm.start()
    assert len({key for keys in arrived for key in keys}) == 1
    assert max(map(len, arrived)) == 1


def test_split_donors_never_meet(client, files, small_batches, monkeypatch):
    here = []
    build = Matcher.__init__

    def counted(self, metric, donors, *arguments, **options):
        here.append(donors.height)
        build(self, metric, donors, *arguments, **options)

    monkeypatch.setattr(Matcher, "__init__", counted)
    with clusters.plugged_in(client, clusters.ShardSizes()):
        estimate(files, client=client, exact="shop")
        sizes = [size for own in client.run(clusters.arrivals).values() for size in own]
    assert here == []
    donors = PEOPLE.filter(y.is_not_null(), pl.col("w") > 0)
    assert sum(sizes) == donors.height
    assert max(sizes) < 150 + donors["shop"].value_counts()["count"].max() < donors.height / 2


@ignore_match_warnings
@pytest.mark.parametrize("kernel", ["tree", "products", "sorted", "compiled"])
def test_every_index_can_be_sent(kernel, client, files, small_batches):
    if kernel == "compiled":
        pytest.importorskip("numba")
    for on in (["x"], ["x", "age"])[: 1 if kernel == "sorted" else 2]:
        with nnquery.configure(kernel=kernel):
            actual = nnquery.weights(files, "y", on=on, client=client)
        assert_frame_equal(actual, PEOPLE.nnw.weights("y", on=on))


@ignore_match_warnings
@both_ways
def test_workers_read_only_the_needed_columns(exact, client, tmp_path, small_batches):
    path = with_unreadable_column(PEOPLE, "job", tmp_path / "people.parquet")
    actual = nnquery.missing(path, "y", on="x", exact=exact, client=client).select(y.mean())
    assert_frame_equal(actual, PEOPLE.nnw.missing("y", on="x", exact=exact).select(y.mean()))


@ignore_reliability_warnings
@both_ways
def test_own_quantiles_by_passes(exact, client, files, small_batches):
    def ask(table, **where):
        query = nnquery.missing(table, "y", on="age", exact=exact, **where)
        return query.select(x.median(), y.mean())

    with clusters.holding_few_values(client):
        assert_frame_equal(ask(files, client=client), ask(PEOPLE))


def test_a_report(client, files, small_batches):
    actual = nnquery.missing(files, "y", on="x", exact="sex", client=client).diagnose()
    expected = PEOPLE.nnw.missing("y", on="x", exact="sex").diagnose()
    assert_frame_equal(actual.balance, expected.balance)
    assert_frame_equal(actual.strata, expected.strata)
    assert_frame_equal(actual.matches(), expected.matches())


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"exact": "shop"}, "donors are split by shop"),
        ({}, "must fit in each: there is no `exact`"),
        ({"exact": "shop", "debias": True}, "must fit in each: `debias`"),
    ],
)
def test_explain_says_where_the_donors_are(options, told, client, files):
    assert told in nnquery.missing(files, "y", on="x", client=client, **options).explain(y.mean())


@both_ways
def test_a_fault_in_the_data_keeps_its_error_and_leaves_no_task(exact, client, small_batches):
    frame = PEOPLE.with_columns(w=pl.when(pl.row_index() == 700).then(-1).otherwise("w"))
    with pytest.raises(nnquery.InputError, match="'w' is null, negative or infinite") as kept:
        estimate(frame, client=client, exact=exact)
    assert clusters.becomes_idle(client), kept


@both_ways
def test_a_query_leaves_nothing_on_the_cluster(exact, client, files, small_batches):
    estimate(files, client=client, exact=exact)
    assert clusters.becomes_idle(client)


def test_what_cannot_go_to_a_cluster(client, files):
    with pytest.raises(nnquery.InputError, match=r"must be a dask\.distributed\.Client, not str"):
        nnquery.missing(files, "y", on="x", client="scheduler")
    with pytest.raises(nnquery.InputError, match="LazyFrame cannot be divided"):
        nnquery.missing(PEOPLE.lazy(), "y", on="x", client=client)
    lock = threading.Lock()
    locked = y.map_batches(lambda s: lock and s, return_dtype=pl.Float64, is_elementwise=True)
    with pytest.raises(nnquery.UnsupportedQueryError, match="cannot be sent to the workers"):
        nnquery.missing(files, "y", on="x", client=client).select(locked.mean())
