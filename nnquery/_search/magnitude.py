"""Keeps coordinates of any finite size where their squares neither overflow nor vanish."""

import math
from collections.abc import Callable

import numpy as np

from nnquery._arrays import Floats, Ints, offsets_of
from nnquery._search.interface import ALL, Candidates, Index

_LARGEST_POINT = 1e100
_SMALLEST_EXTENT = 1e-50
# From here all the points are tied, so a query that lies further out can be moved in.
_LARGEST_QUERY = 1e115
# Beyond any distance between such coordinates.
_LARGEST_SLACK = 1e119
# A tree that sees a query so many times further out than any point may visit them all.
_REMOTE = 1e5


class Rescaled:
    """An index whose kernel sees the coordinates times a power of two, which is usually 1."""

    def __init__(self, points: Floats, build: Callable[[Floats], Index]) -> None:
        largest = _largest(points)
        self._exponent, self._remote = 0, _REMOTE * largest
        if largest > _LARGEST_POINT or 0 < largest < _SMALLEST_EXTENT:
            self._exponent = math.frexp(_LARGEST_POINT)[1] - math.frexp(largest)[1] - 1
        self._kernel = build(self._rescale(points, _LARGEST_POINT, largest))

    def search(
        self, queries: Floats, strata: Ints | None, k: int, slack: Floats, most: int = ALL
    ) -> Candidates:
        """See `Index.search`."""
        if len(queries) == 0:
            return Candidates(np.zeros(1, dtype=np.int64), np.empty(0, dtype=np.int64))
        largest = _largest(queries)
        if largest > self._remote and most < ALL:
            near = np.abs(queries).max(axis=1) <= self._remote
            codes, counts = None if strata is None else strata[near], np.zeros(len(near), np.int64)
            found = self.search(queries[near], codes, k, slack[near], most)
            counts[near] = np.diff(found.offsets)
            return Candidates(offsets_of(counts), found.points)
        queries = self._rescale(queries, _LARGEST_QUERY, largest)
        slack = self._rescale(slack, _LARGEST_SLACK, float(slack.max()))
        return self._kernel.search(queries, strata, k, slack, most)

    def _rescale(self, values: Floats, limit: float, largest: float) -> Floats:
        if self._exponent == 0 and largest <= limit:
            return values
        with np.errstate(over="ignore"):
            return np.clip(np.ldexp(values, self._exponent), -limit, limit)


def _largest(values: Floats) -> float:
    return max(float(values.max()), -float(values.min()))
