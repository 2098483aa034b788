"""Every kernel against brute force, and against SciPy's tree."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.search.reference import candidates_of, check, index_of

SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "grid": lambda random, size: random.integers(-3, 4, size) / 2,
    "tenths": lambda random, size: random.integers(0, 40, size) * 0.1,
    "constant": lambda random, size: np.full(size, 2.5),
    "heavy tails": lambda random, size: random.standard_cauchy(size) ** 3,
    "far from zero": lambda random, size: 1e9 + random.integers(0, 1000, size) * 2.0**-22,
    "clusters": lambda random, size: (
        random.integers(0, 2, (size[0], 1)) * 1e3 + random.normal(size=size) * 1e-6
    ),
    "uneven axes": lambda random, size: (
        random.normal(size=size) * 10.0 ** (3 * np.arange(size[1]) % 11)
    ),
    "signed zeros": lambda random, size: random.choice([-0.0, 0.0, 1.0], size),
}

seeded = settings(max_examples=120, derandomize=True, database=None, deadline=None)


def draw_strata(random, points, queries, count):
    """Strata of very unequal sizes, some numbers among which hold no point."""
    if count is None:
        return None, None
    own = (random.random(points) ** 3 * count).astype(np.int64)
    return own, random.choice(np.unique(own), queries)


@pytest.mark.sweep
@seeded
@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from(list(SHAPES)),
    size=st.sampled_from([1, 2, 7, 33, 150, 700, 3000]),
    dimensions=st.sampled_from([1, 2, 3, 5, 9, 30]),
    strata=st.sampled_from([None, None, 1, 3, 40]),
    k=st.sampled_from([1, 1, 2, 5, 40, 1000]),
    slack=st.sampled_from([0, 1e-15, 1e-3, 0.6]),
    scale=st.sampled_from([1, 1, 1e-280, 1e-140, 1e-30, 1e40, 1e160, 1e270]),
    threads=st.integers(1, 3),
    order=st.sampled_from("CF"),
    pickled=st.booleans(),
)
def test_candidates_are_those_of_brute_force(
    kernel, seed, shape, size, dimensions, strata, k, slack, scale, threads, order, pickled
):
    random = np.random.default_rng(seed)
    dimensions = 1 if kernel == "sorted" else dimensions
    points = np.array(SHAPES[shape](random, (size, dimensions)) * scale, order=order)
    queries = np.array(SHAPES[shape](random, (70, dimensions)) * scale, order=order)
    queries[:3] = points[random.integers(0, size, 3)]
    own, asked = draw_strata(random, size, len(queries), strata)
    slack = random.random(len(queries)) * slack * scale
    for array in (points, queries, slack, *([] if own is None else [own, asked])):
        array.flags.writeable = False
    index = index_of(kernel, points, own, threads)
    if pickled:
        index = pickle.loads(pickle.dumps(index))
    check(index.search(queries, asked, k, slack), points, own, queries, asked, k, slack)


@seeded
@given(data=st.data(), dimensions=st.integers(1, 3), k=st.integers(1, 3))
def test_any_finite_floats_lose_no_candidate(kernel, data, dimensions, k):
    dimensions = 1 if kernel == "sorted" else dimensions
    row = st.lists(st.floats(-1e307, 1e307), min_size=dimensions, max_size=dimensions)
    points, queries = (np.array(data.draw(st.lists(row, min_size=1, max_size=9))) for _ in "pq")
    slack = np.full(len(queries), data.draw(st.floats(0, 1e307)))
    found = index_of(kernel, points).search(queries, None, k, slack)
    check(found, points, None, queries, None, k, slack, tight=False)


def test_a_tie_in_tenths_keeps_both_sides(kernel):
    index = index_of(kernel, np.array([[0.3], [0.1], [0.9], [0.5]]))
    found = index.search(np.array([[0.2], [0.8], [0.1]]), None, 1, np.zeros(3))
    assert [sorted(candidates_of(found, query)) for query in range(3)] == [[0, 1], [2], [1]]


def test_no_queries_give_no_candidates(kernel):
    found = index_of(kernel, np.ones((3, 1))).search(np.empty((0, 1)), None, 2, np.empty(0))
    assert (found.offsets.tolist(), found.points.tolist()) == ([0], [])


def canonical(found):
    queries = np.repeat(np.arange(len(found.offsets) - 1), np.diff(found.offsets))
    return np.sort(queries << 32 | found.points)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dimensions", "strata", "k", "decimals"),
    [
        (1, None, 1, 12),
        (1, None, 3, 4),
        (1, 500, 2, 2),
        (2, None, 1, 2),
        (2, 300, 1, 12),
        (3, None, 4, 12),
        (3, 3, 2, 1),
        (7, None, 1, 0),
    ],
)
def test_large_jobs_agree_with_the_tree_on_one_thread(kernel, dimensions, strata, k, decimals):
    """Large enough for every kernel to cut its work into slabs, blocks and batches."""
    if kernel == "sorted" and dimensions > 1:
        pytest.skip("one coordinate only")
    random = np.random.default_rng(dimensions)
    points = random.normal(size=(140_000, dimensions)).round(decimals)
    count = 1500 if kernel == "products" or dimensions > 3 else 40_000
    queries = random.normal(0.5, size=(count, dimensions)).round(decimals)
    own, asked = draw_strata(random, len(points), count, strata)
    slack = np.full(count, 1e-14)
    found = index_of(kernel, points, own, threads=3).search(queries, asked, k, slack)
    check(found, points, own, queries, asked, k, slack, rows=range(8))
    expected = index_of("tree", points, own).search(queries, asked, k, slack)
    np.testing.assert_array_equal(canonical(found), canonical(expected))


def test_one_index_serves_several_threads_at_once(kernel):
    random = np.random.default_rng(0)
    dimensions = 1 if kernel == "sorted" else 3
    index = index_of(kernel, random.normal(size=(5000, dimensions)).round(2), threads=2)
    batches = list(random.normal(size=(8, 2000, dimensions)).round(2))

    def search(queries):
        return canonical(index.search(queries, None, 2, np.zeros(len(queries)))).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, batches)) == [search(queries) for queries in batches]


@pytest.mark.parametrize("k", [1, 3])
def test_products_agree_with_the_tree_where_every_query_reaches_every_tile(k):
    random = np.random.default_rng(0)
    points, queries = random.normal(size=(2000, 24)), random.normal(0.5, size=(900, 24))
    found, expected = (
        index_of(kernel, points).search(queries, None, k, np.zeros(len(queries)))
        for kernel in ("products", "tree")
    )
    np.testing.assert_array_equal(canonical(found), canonical(expected))
