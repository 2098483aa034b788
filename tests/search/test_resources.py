"""Searches keep to the limit on links and to their threads, and can be stopped."""

import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest

from nnquery import LimitError, _limits
from nnquery._search import batches, products
from nnquery._search.batches import in_batches
from nnquery._settings import configure
from tests.search.reference import check, index_of


@pytest.mark.sweep
@pytest.mark.parametrize("k", [1, 1000], ids=["ties", "large k"])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_too_many_links_are_refused_before_they_are_stored(kernel, monkeypatch, dimensions, k):
    """The full answer would take 3.2 GB."""
    monkeypatch.setattr(_limits, "LINKS", 200_000)
    dimensions = 1 if kernel == "sorted" else dimensions
    index = index_of(kernel, np.ones((4000, dimensions)), threads=2)
    queries, slack = np.zeros((100_000, dimensions)), np.zeros(100_000)
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="limit is 200,000"):
            index.search(queries, None, k, slack)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 300e6


def test_the_limit_itself_is_allowed(kernel, monkeypatch):
    index = index_of(kernel, np.array([[0.0], [2.0], [9.0]]))
    asked = np.array([[1.0], [8.0], [1.0]]), None, 1, np.zeros(3)
    monkeypatch.setattr(_limits, "LINKS", 5)
    assert np.diff(index.search(*asked).offsets).tolist() == [2, 1, 2]
    monkeypatch.setattr(_limits, "LINKS", 4)
    with pytest.raises(LimitError):
        index.search(*asked)


def test_small_strata_count_only_the_links_that_they_have(kernel, monkeypatch):
    monkeypatch.setattr(_limits, "LINKS", 60)
    points, strata = np.arange(51.0)[:, None], np.array([0] * 50 + [1])
    asked = np.array([0] + [1] * 10)
    found = index_of(kernel, points, strata).search(np.zeros((11, 1)), asked, 50, np.zeros(11))
    assert np.diff(found.offsets).tolist() == [50] + [1] * 10


def test_one_query_may_tie_with_very_many_points(kernel):
    points = np.ones((150_000, 1 if kernel == "sorted" else 2))
    points[:5] = 3
    queries, slack = np.array([[0.0], [2.9], [2]]).repeat(points.shape[1], axis=1), np.zeros(3)
    found = index_of(kernel, points, threads=2).search(queries, None, 1, slack)
    assert np.diff(found.offsets).tolist() == [149_995, 5, 150_000]
    check(found, points, None, queries, None, 1, slack)


def test_products_split_a_batch_that_holds_too_many_ties(monkeypatch):
    monkeypatch.setattr(products, "_BATCH_PAIRS", 1000)
    random = np.random.default_rng(0)
    points, queries = random.integers(0, 2, (2000, 3)) * 1.0, random.normal(size=(100, 3))
    found = index_of("products", points).search(queries, None, 1, np.zeros(100))
    check(found, points, None, queries, None, 1, np.zeros(100))


@pytest.mark.parametrize(("engine", "setting", "others"), [(1, None, 0), (3, None, 2), (8, 2, 1)])
def test_a_search_keeps_to_its_threads(kernel, monkeypatch, engine, setting, others):
    pools = [0]

    class Counted(batches.ThreadPoolExecutor):
        def __init__(self, workers, **options):
            pools.append(workers)
            super().__init__(workers, **options)

    monkeypatch.setattr(batches, "ThreadPoolExecutor", Counted)
    points = np.random.default_rng(0).normal(size=(30_000, 1 if kernel == "sorted" else 2))
    with configure(threads=setting):
        index_of(kernel, points, threads=engine).search(points, None, 1, np.zeros(len(points)))
    assert max(pools) == others


@pytest.mark.parametrize("threads", [1, 4])
def test_batches_cover_each_item_once_even_when_calls_stop_short(threads):
    visits = np.zeros(10_000, dtype=np.int64)

    def work(start, stop):
        stop = min(stop, start + 37)
        visits[start:stop] += 1
        return stop

    in_batches(work, len(visits), threads, first=10, most=500)
    assert (visits == 1).all()


def test_an_error_on_another_thread_ends_the_work():
    calls = []

    def work(start, stop):
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError
        calls.append(start)
        time.sleep(0.002)

    with pytest.raises(ZeroDivisionError):
        in_batches(work, 5000, 2, first=1, most=1)
    assert len(calls) < 2500


def test_ctrl_c_stops_every_thread_inside_its_batch():
    calls = []

    def work(start, stop):
        calls.append(start)
        if start == 5:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.002)
        return start + 1

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            in_batches(work, 6000, 3, first=2000, most=2000)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(calls) < 2000
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("nnquery_")]


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_a_query_with_too_many_candidates_gets_none(kernel, dimensions, k):
    dimensions = 1 if kernel == "sorted" else dimensions
    points = np.random.default_rng(0).random((3000, dimensions))
    queries, slack = (
        np.array([[0.5], [0.4], [0.2]]).repeat(dimensions, axis=1),
        np.array([0, 9.0, 0]),
    )
    found = index_of(kernel, points).search(queries, None, k, slack, 100)
    assert np.diff(found.offsets).tolist() == [k, 0, k]
    check(found, points, None, queries, None, k, slack, rows=[0, 2])
