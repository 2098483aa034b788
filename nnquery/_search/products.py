"""Blocked matrix products, for so many coordinates that a tree would visit most of the points.

One float32 product gives a score for each pair, `(1 - e) |p|^2 - 2 p.q`. The allowance `e` covers
every rounding, so the score plus `(1 - e) |q|^2` is never above the squared distance. Scores only
rule points out: each point that they leave is measured in float64.
"""

import numpy as np
from numpy.typing import NDArray

from nnquery._arrays import Floats, Ints, offsets_of
from nnquery._search.batches import in_batches
from nnquery._search.candidates import (
    Collector,
    Pairs,
    least_candidates,
    nearest_pairs,
    reach_of,
    stratum_codes,
    stratum_sizes,
)
from nnquery._search.interface import Candidates
from nnquery._search.ordering import sample_of

Scores = NDArray[np.float32]

# OpenBLAS starts no threads of its own for a product of up to so many multiplications.
_TILE_WORK = 1 << 18
_QUERIES = 64
_BLOCK_POINTS = 1 << 14
_MEASURED_AT_ONCE = 1 << 17
# Scaled points are at most 1. A query beyond this is measured against them all.
_LARGEST_QUERY = 1e15
# Covers whatever underflows in float32.
_SMALLEST_SCORE = 1e-30


class ProductIndex:
    """Each stratum's points, ready to be multiplied."""

    def __init__(self, points: Floats, strata: Ints | None, threads: int) -> None:
        size, dimensions = points.shape
        self._threads = threads
        self._points = points
        self._sizes = stratum_sizes(strata, size)
        self._starts = offsets_of(self._sizes)
        self._rows = np.arange(size) if strata is None else np.argsort(strata, kind="stable")
        self._centre = np.median(sample_of(points), axis=0)
        extent = np.maximum(points.max(axis=0) - self._centre, self._centre - points.min(axis=0))
        self._scale = 1 / max(float(extent.max()), 1e-100)
        # With u = 2^-24, rounding the inputs moves a score by at most 3u (|p|^2 + |q|^2), and
        # summing d + 1 terms in any order by 2 (d + 1) u times the same.
        self._shrink = 1 - (2 * dimensions + 16) * 2.0**-24 * (1 + dimensions * 2.0**-22)
        self._tile = int(np.clip(_TILE_WORK // (_QUERIES * (dimensions + 1)), 8, 128))
        # A stratum's last tile runs on into the next stratum, or into these spare rows.
        self._factors = np.zeros((size + self._tile, dimensions + 1), dtype=np.float32)

        def fill(start: int, stop: int) -> None:
            scaled = (points[self._rows[start:stop]] - self._centre) * self._scale
            self._factors[start:stop, :-1] = scaled
            self._factors[start:stop, -1] = np.einsum("ij,ij->i", scaled, scaled) * self._shrink

        most = max(1, _MEASURED_AT_ONCE // dimensions)
        in_batches(fill, size, threads, first=most, most=most)

    def search(self, queries: Floats, strata: Ints | None, k: int, slack: Floats) -> Candidates:
        """See `Index.search`."""
        found = Collector(len(queries), least_candidates(self._sizes, strata, k))
        codes = stratum_codes(strata, len(queries))
        order = np.argsort(codes, kind="stable")

        def work(start: int, stop: int) -> None:
            scores = np.empty(_QUERIES * min(len(self._factors), _BLOCK_POINTS), np.float32)
            batch = order[start:stop]
            for same in np.split(batch, np.flatnonzero(np.diff(codes[batch])) + 1):
                for first in range(0, len(same), _QUERIES):
                    rows = same[first : first + _QUERIES]
                    pairs = self._nearest(queries[rows], codes[rows[0]], k, slack[rows], scores)
                    found.add(rows, np.bincount(pairs.queries), self._rows[pairs.points])

        # Against very many points, even the first batch must be short enough to interrupt.
        first = int(np.clip(4e9 // self._factors.size, 1, _QUERIES))
        in_batches(work, len(queries), self._threads, first=first, most=16 * _QUERIES)
        return found.finish()

    def _nearest(self, queries: Floats, stratum: int, k: int, slack: Floats, room: Scores) -> Pairs:
        """The candidates of a few queries, as places in the order of strata."""
        count, dimensions = queries.shape
        scaled = (queries - self._centre) * self._scale
        distant = np.abs(scaled).max(axis=1) > _LARGEST_QUERY
        scaled[distant] = 0
        floor = np.einsum("ij,ij->i", scaled, scaled) * self._shrink - _SMALLEST_SCORE
        floor[distant] = -np.inf
        factors = np.ones((dimensions + 1, count), dtype=np.float32)
        factors[:-1] = -2 * scaled.T

        nothing = np.empty(0, dtype=np.int64)
        pairs, reach = Pairs(nothing, nothing, np.empty(0)), np.full(count, np.inf)
        begin, end = self._starts[stratum : stratum + 2]
        step = _BLOCK_POINTS // self._tile * self._tile
        for start in range(begin, end, step):
            size = min(step, end - start)
            tiles = -(-size // self._tile)
            scores = room[: tiles * self._tile * count].reshape(tiles, self._tile, count)
            block = self._factors[start : start + tiles * self._tile]
            np.matmul(block.reshape(tiles, self._tile, -1), factors, out=scores)
            scores.reshape(-1, count)[size:] = np.inf
            # A lane is the points at one position in every tile.
            least = scores.min(axis=0)
            if start == begin and size >= k:
                query, place = _best_scored(scores, least, k)
                distances = self._measure(queries, query, place + start)
                reach = reach_of(distances.reshape(k, count).max(axis=0), slack)
            with np.errstate(over="ignore"):
                bound = np.minimum((reach * self._scale) ** 2 - floor, np.finfo(np.float32).max)
            lane, query = np.divmod(np.flatnonzero(least <= bound), count)
            tile, hit = np.nonzero(scores[:, lane, query] <= bound[query])
            if len(hit):
                query, place = query[hit], start + tile * self._tile + lane[hit]
                fresh = Pairs(query, place, self._measure(queries, query, place))
                pairs, reach = nearest_pairs([pairs, fresh], k, slack)
        return pairs

    def _measure(self, queries: Floats, query: Ints, place: Ints) -> Floats:
        distances = np.empty(len(query))
        step = max(1, _MEASURED_AT_ONCE // queries.shape[1])
        for start in range(0, len(query), step):
            part = slice(start, start + step)
            differences = self._points[self._rows[place[part]]] - queries[query[part]]
            np.einsum("ij,ij->i", differences, differences, out=distances[part])
        return np.sqrt(distances)


def _best_scored(scores: Scores, least: Scores, k: int) -> tuple[Ints, Ints]:
    """Pairs that give each query k different points with low scores, rank by rank."""
    _, lanes, count = scores.shape
    query = np.tile(np.arange(count), k)
    if 4 * k > lanes:
        return query, np.argpartition(scores.reshape(-1, count), k - 1, axis=0)[:k].reshape(-1)
    lane = least.argmin(axis=0) if k == 1 else np.argpartition(least, k - 1, axis=0)[:k].reshape(-1)
    return query, scores[:, lane, query].argmin(axis=0) * lanes + lane
