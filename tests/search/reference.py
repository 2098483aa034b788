"""Brute force, and the check of an answer against it."""

import numpy as np

from nnquery._search import build_index
from nnquery._search.interface import RELATIVE_SLACK
from nnquery._settings import configure


def index_of(kernel, points, strata=None, threads=1):
    with configure(kernel=kernel):
        return build_index(points, strata, expected_queries=len(points), threads=threads)


def candidates_of(found, query):
    return found.points[found.offsets[query] : found.offsets[query + 1]]


def distances_to(points, query):
    """Distances that neither overflow nor underflow, found without squares."""
    return np.hypot.reduce(np.abs(points - query), axis=1)


def check(found, points, point_strata, queries, strata, k, slack, *, rows=None, tight=True):
    """Every point that may tie is there once, and if `tight`, hardly any other."""
    assert found.offsets.dtype == found.points.dtype == np.int64
    assert len(found.offsets) == len(queries) + 1
    assert (found.offsets[0], found.offsets[-1]) == (0, len(found.points))
    for query in range(len(queries)) if rows is None else rows:
        own = np.arange(len(points))
        if strata is not None:
            own = own[point_strata == strata[query]]
        distances = distances_to(points[own], queries[query])
        kth = np.sort(distances)[min(k, len(own)) - 1]
        needed = own[distances <= kth * (1 + RELATIVE_SLACK) + slack[query]]
        allowed = own[distances <= (kth + slack[query]) * (1 + 2 * RELATIVE_SLACK)]
        given = candidates_of(found, query).tolist()
        assert len(given) == len(set(given))
        assert set(needed.tolist()) <= set(given) <= set((allowed if tight else own).tolist())
