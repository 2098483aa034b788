"""The rule for who is a candidate, and the gathering of batches into one answer."""

import threading
from typing import NamedTuple

import numpy as np

from nnquery import _limits
from nnquery._arrays import Bools, Floats, Ints, offsets_of
from nnquery._search.interface import RELATIVE_SLACK, Candidates

# A little over the contract, to cover the rounding of the distances themselves.
STRETCH = 1 + 1.01 * RELATIVE_SLACK
# Shorter distances lose their precision when squared, so they all count as tied.
UNDERFLOW = 1e-150


def reach_of(kth_distance: Floats, slack: Floats) -> Floats:
    """The distance within which a point is a candidate."""
    return kth_distance * STRETCH + (slack + UNDERFLOW)


class Pairs(NamedTuple):
    """Queries, points and the distances between them, in any order."""

    queries: Ints
    points: Ints
    distances: Floats

    def without(self, queries: Bools) -> "Pairs":
        """The pairs of all the other queries."""
        kept = ~queries[self.queries]
        return Pairs(self.queries[kept], self.points[kept], self.distances[kept])


def nearest_pairs(parts: list[Pairs], k: int, slack: Floats) -> tuple[Pairs, Floats]:
    """The pairs that are candidates, ordered by query, and each query's reach.

    A query with fewer than `k` pairs keeps them all, and has an infinite reach.
    """
    queries, points, distances = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    kth = np.full(len(slack), np.inf)
    if k == 1:
        order = np.argsort(queries, kind="stable")
        np.minimum.at(kth, queries, distances)
    else:
        order = np.lexsort((distances, queries))
        counts = np.bincount(queries, minlength=len(slack))
        full = counts >= k
        kth[full] = distances[order[offsets_of(counts)[:-1][full] + k - 1]]
    reach = reach_of(kth, slack)
    order = order[(distances <= reach[queries])[order]]
    return Pairs(queries[order], points[order], distances[order]), reach


def check_links(links: int) -> None:
    """Refuse to store more candidates than the limit."""
    _limits.check_limit(
        links,
        _limits.LINKS,
        "or more links between recipients and donors",
        "Lower k, or match on covariates that leave fewer donors tied.",
        bytes_each=48,
    )


class Collector:
    """Takes each query's candidates once, from any thread and in any order.

    Most queries have exactly `width` candidates. Those go straight to their place in the answer.
    """

    def __init__(self, queries: int, width: int) -> None:
        check_links(queries * width)
        self.width = width
        self.table = np.empty((queries, width), dtype=np.int64)
        self._ragged: list[tuple[Ints, Ints, Ints]] = []
        self._links = queries * width
        self._lock = threading.Lock()

    def add(self, queries: Ints, counts: Ints, points: Ints) -> None:
        """Record a run of `points` for each query, in place of its row of the table."""
        if (counts == self.width).all():
            self.table[queries] = points.reshape(-1, self.width)
            return
        with self._lock:
            self.check_room(len(queries), len(points))
            self._links += len(points) - len(queries) * self.width
            self._ragged.append((queries, counts, points))

    def check_room(self, queries: int, candidates: int) -> None:
        """Refuse if so many candidates, for so many further queries, would pass the limit."""
        check_links(self._links + candidates - queries * self.width)

    def finish(self) -> Candidates:
        """The answer, in the order of the queries."""
        size, width = self.table.shape
        if not self._ragged:
            return Candidates(np.arange(0, size * width + 1, width), self.table.reshape(-1))
        lengths = np.full(size, width)
        regular = np.ones(size, dtype=np.bool_)
        for queries, counts, _ in self._ragged:
            lengths[queries] = counts
            regular[queries] = False
        offsets = offsets_of(lengths)
        found = np.empty(offsets[-1], dtype=np.int64)
        found[np.repeat(regular, lengths)] = self.table[regular].reshape(-1)
        while self._ragged:
            queries, counts, points = self._ragged.pop()
            shifts = np.repeat(offsets[queries] - offsets_of(counts)[:-1], counts)
            found[shifts + np.arange(len(points))] = points
        return Candidates(offsets, found)


def least_candidates(sizes: Ints, strata: Ints | None, k: int) -> int:
    """How many candidates every query has at least, given the sizes of the strata.

    Raises:
        LimitError: if even without ties the queries have too many.
    """
    if k == 1 or strata is None or len(strata) == 0:
        return min(k, int(sizes[0]))
    needed = np.minimum(sizes, k)[strata]
    check_links(int(needed.sum()))
    return int(needed.min())


def stratum_sizes(strata: Ints | None, points: int) -> Ints:
    """The number of points in each stratum."""
    return np.array([points]) if strata is None else np.bincount(strata)
