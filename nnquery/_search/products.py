"""Blocked matrix products, for so many coordinates that a tree would visit many of the points.

Each tile of points is multiplied with the queries that may reach it. One float32 product gives a
score for each pair, `(1 - e) |p|^2 - 2 p.q`. The allowance `e` covers every rounding, so the score
plus `(1 - e) |q|^2` is never above the squared distance. Scores only rule points out: each point
that they leave is measured in float64.
"""

from collections.abc import Iterator

import numpy as np

from nnquery._arrays import Floats, Ints, offsets_of, split_by, stratum_codes
from nnquery._search.batches import in_batches
from nnquery._search.candidates import (
    Collector,
    Pairs,
    least_candidates,
    nearest_pairs,
    reach_of,
    stratum_sizes,
)
from nnquery._search.interface import ALL, Candidates
from nnquery._search.ordering import sample_of, spatial_order
from nnquery._search.tiles import Gaps, Singles, cut_into_tiles

# OpenBLAS starts no threads of its own for a product of up to so many multiplications.
_PRODUCT_WORK = 1 << 18
_TILE = 256
_GROUP = 32
_SCORES_AT_ONCE = 1 << 17
_MEASURED_AT_ONCE = 1 << 16
# A batch of queries stays within these numbers of floors, multiplications and tied pairs.
_BATCH_QUERIES = 1024
_BATCH_FLOORS = 1 << 21
_BATCH_WORK = 1 << 33
_BATCH_PAIRS = 1 << 19
# Near tiles go first, up to each of these shares of the squared reach, which shrinks meanwhile.
_ROUNDS = (0.2, 1.0)
# With this share of the tiles in reach, few would drop out, and one round is quicker.
_NEARLY_ALL = 0.9

# Scaled points are at most 1. A query beyond this is measured against them all.
_LARGEST_QUERY = 1e15
# Covers whatever underflows in float32.
_SMALLEST_SCORE = 1e-30
_LARGEST_SCORE = 1e37
_NO_POINT = 1e38


class ProductIndex:
    """Each stratum's points, ready to be multiplied. Strata are meant to be few and large."""

    def __init__(self, points: Floats, strata: Ints | None, threads: int) -> None:
        self._threads = threads
        self._sizes = stratum_sizes(strata, len(points))
        rows = np.arange(len(points)) if strata is None else np.argsort(strata, kind="stable")
        self._strata = {
            stratum: _Stratum(points, own)
            for stratum, own in enumerate(np.split(rows, offsets_of(self._sizes)[1:-1]))
            if len(own)
        }

    def search(
        self, queries: Floats, strata: Ints | None, k: int, slack: Floats, most: int = ALL
    ) -> Candidates:
        """See `Index.search`."""
        found = Collector(len(queries), least_candidates(self._sizes, strata, k))
        order = spatial_order(queries, strata, self._threads)
        codes = stratum_codes(strata, len(queries))

        def answer(rows: Ints) -> None:
            stratum = self._strata[int(codes[rows[0]])]
            pairs = _Batch(stratum, queries[rows], k, slack[rows], most).candidates()
            if pairs is None:
                for half in np.array_split(rows, 2):
                    answer(half)
            else:
                counts = np.bincount(pairs.queries, minlength=len(rows))
                found.add(rows, counts, stratum.rows.take(pairs.points))

        def work(start: int, stop: int) -> None:
            rows = order[start:stop]
            for same in split_by(rows, codes[rows]):
                answer(same)

        largest = self._strata[int(self._sizes.argmax())]
        longest = min(
            _BATCH_QUERIES,
            _BATCH_FLOORS // len(largest.rows),
            _BATCH_WORK // largest.factors.size,
            _BATCH_PAIRS // (16 * k),
        )
        batches = self._threads * -(-len(queries) // (self._threads * max(1, longest)))
        length = -(-len(queries) // batches)
        in_batches(work, len(queries), self._threads, first=length, most=length)
        return found.finish()


class _Stratum:
    """Tiles of points. A point's place is its position in `rows`, read tile by tile."""

    def __init__(self, points: Floats, rows: Ints) -> None:
        self.points, self.size, dimensions = points, len(rows), points.shape[1]
        products = _PRODUCT_WORK // (dimensions + 1)
        tile = min(self.size, _TILE, max(32, products // _GROUP // 16 * 16))
        self.group = min(_GROUP, max(1, products // tile))
        self.rows = cut_into_tiles(points, rows, tile)
        self.centre = np.median(points[sample_of(rows)], axis=0)
        extent = max(np.abs(points[:, a][rows] - self.centre[a]).max() for a in range(dimensions))
        self.scale = 1 / max(float(extent), 1e-100)
        self.gaps = Gaps(points, self.rows, self.scale)
        # With u = 2^-24, rounding the inputs moves a score by at most 3u (|p|^2 + |q|^2), and
        # summing d + 1 terms in any order by 2 (d + 1) u times the same.
        self.shrink = 1 - (2 * dimensions + 16) * 2.0**-24 * (1 + dimensions * 2.0**-22)
        self.factors = np.empty((len(self.rows), dimensions + 1, tile), dtype=np.float32)
        squares = np.zeros(self.rows.shape)
        for axis in range(dimensions):
            scaled = (points[:, axis][self.rows] - self.centre[axis]) * self.scale
            self.factors[:, axis] = scaled
            squares += scaled * scaled
        squares.reshape(-1)[self.size :] = _NO_POINT
        self.factors[:, -1] = squares * self.shrink


class _Batch:
    """The search for a few queries in one stratum."""

    def __init__(
        self, stratum: _Stratum, queries: Floats, k: int, slack: Floats, most: int
    ) -> None:
        self._stratum, self._queries, self._k, self._slack = stratum, queries, k, slack
        self._most = most
        scaled = (queries - stratum.centre) * stratum.scale
        distant = np.abs(scaled).max(axis=1) > _LARGEST_QUERY
        scaled[distant] = 0
        self._offsets = np.einsum("ij,ij->i", scaled, scaled) * stratum.shrink
        self._offsets[distant] = -np.inf
        # One more query, which no score satisfies, fills up the groups.
        self._factors = np.ones((len(queries) + 1, queries.shape[1] + 1), dtype=np.float32)
        self._factors[:-1, :-1] = -2 * scaled
        self._score_bounds = np.full(len(queries) + 1, -np.inf, dtype=np.float32)
        self._squared_reach = np.empty(len(queries), dtype=np.float32)
        nothing = np.empty(0, dtype=np.int64)
        self._pairs = Pairs(nothing, nothing, np.empty(0))
        self._reach = np.full(len(queries), np.inf)

    def candidates(self) -> Pairs | None:
        """Pairs of query and place, or None if the batch has too many ties to hold at once."""
        floors = self._stratum.gaps.floors(self._queries)
        self._narrow(self._first_reach(floors.argmin(axis=1)))
        in_reach = np.count_nonzero(floors <= self._squared_reach[:, None]) / floors.size
        for share in _ROUNDS if in_reach < _NEARLY_ALL else _ROUNDS[-1:]:
            due = np.flatnonzero(floors <= (self._squared_reach * share)[:, None])
            floors.reshape(-1)[due] = np.inf
            hits, waiting = [], 0
            for queries, tiles, scores in self._scores(*np.divmod(due, floors.shape[1])):
                hits.append(self._hits(queries, tiles, scores))
                waiting += len(hits[-1][0])
                if waiting > len(self._pairs.points) + 4 * self._k * len(self._queries):
                    self._keep(hits)
                    hits, waiting = [], 0
                    if len(self._pairs.points) > _BATCH_PAIRS and len(self._queries) > 1:
                        return None
            self._keep(hits)
        return self._pairs

    def _first_reach(self, homes: Ints) -> Floats:
        """A reach that holds k points, from the tile nearest to each query and those after it."""
        count, tile = len(homes), self._stratum.rows.shape[1]
        span = -(-2 * self._k // tile)
        whole_tiles = self._stratum.size // tile
        if span > whole_tiles:
            return self._reach
        firsts = np.minimum(homes, whole_tiles - span)
        window = np.empty((count + 1, span, tile), dtype=np.float32)
        for step in range(span):
            for queries, _, scores in self._scores(np.arange(count), firsts + step):
                window[queries, step] = scores
        scores = window[:-1].reshape(count, -1)
        if self._k == 1:
            best = scores.argmin(axis=1)[:, None]
        else:
            best = np.argpartition(scores, self._k - 1, axis=1)[:, : self._k]
        places = (best + (firsts * tile)[:, None]).reshape(-1)
        distances = self._measure(np.repeat(np.arange(count), self._k), places)
        return reach_of(distances.reshape(count, -1).max(axis=1), self._slack)

    def _scores(self, queries: Ints, tiles: Ints) -> Iterator[tuple[Ints, Ints, Singles]]:
        """The same pairs of query and tile, a block at a time, with a line of scores for each."""
        factors, group = self._stratum.factors, self._stratum.group
        tile = factors.shape[2]
        counts = np.bincount(tiles, minlength=len(factors))
        groups = -(-counts // group)
        shifts = offsets_of(groups)[:-1] * group - offsets_of(counts)[:-1]
        order = np.argsort(tiles.astype(np.min_scalar_type(len(factors))), kind="stable")
        members = np.full(groups.sum() * group, len(self._queries))
        members[np.arange(len(order)) + np.repeat(shifts, counts)] = queries.take(order)
        owners = np.repeat(np.arange(len(factors)), groups)
        step = max(1, _SCORES_AT_ONCE // (group * max(tile, factors.shape[1])))
        room = np.empty((min(step, len(owners)), group, tile), dtype=np.float32)
        start, ends = 0, groups.cumsum()
        while start < len(owners):
            # A tile with many groups gets blocks of its own, which spares copying it for each.
            same = min(step, int(ends[owners[start]]) - start)
            is_shared = 2 * same >= step
            own = owners[start : start + (same if is_shared else step)]
            asking = members[start * group :][: len(own) * group]
            left = self._factors.take(asking, axis=0).reshape(len(own), group, -1)
            right = factors[own[0]] if is_shared else factors.take(own, axis=0)
            scores = np.matmul(left, right, out=room[: len(own)])
            yield asking, own.repeat(group), scores.reshape(-1, tile)
            start += len(own)

    def _hits(self, queries: Ints, tiles: Ints, scores: Singles) -> tuple[Ints, Ints]:
        """The queries and places that a block of scores does not rule out."""
        bounds, tile = self._score_bounds.take(queries), scores.shape[1]
        # Along short lines, NumPy finds the position of the least faster than its value.
        least = scores.take(scores.argmin(axis=1) + np.arange(0, scores.size, tile))
        lines = np.flatnonzero(least <= bounds)
        near = scores.take(lines, axis=0) <= bounds.take(lines)[:, None]
        which, positions = np.divmod(np.flatnonzero(near), tile)
        lines = lines.take(which)
        return queries.take(lines), tiles.take(lines) * tile + positions

    def _keep(self, hits: list[tuple[Ints, Ints]]) -> None:
        if hits:
            queries, places = (np.concatenate(arrays) for arrays in zip(*hits, strict=True))
            fresh = Pairs(queries, places, self._measure(queries, places))
            self._pairs, reach = nearest_pairs([self._pairs, fresh], self._k, self._slack)
            too_many = np.bincount(self._pairs.queries, minlength=len(reach)) > self._most
            if too_many.any():
                self._offsets[too_many], reach[too_many] = np.inf, 0  # No score is then a hit.
                self._pairs = self._pairs.without(too_many)
            self._narrow(reach)

    def _narrow(self, reach: Floats) -> None:
        np.minimum(self._reach, reach, out=self._reach)
        squares = np.minimum(self._reach * self._stratum.scale, 1e18) ** 2 + _SMALLEST_SCORE
        self._squared_reach[:] = squares
        bounds = np.minimum(squares - self._offsets, _LARGEST_SCORE).astype(np.float32)
        np.nextafter(bounds, np.inf, out=self._score_bounds[:-1])

    def _measure(self, queries: Ints, places: Ints) -> Floats:
        rows, distances = self._stratum.rows.take(places), np.empty(len(places))
        step = max(1, _MEASURED_AT_ONCE // self._queries.shape[1])
        for start in range(0, len(places), step):
            part = slice(start, start + step)
            differences = self._stratum.points[rows[part]] - self._queries[queries[part]]
            np.einsum("ij,ij->i", differences, differences, out=distances[part])
        return np.sqrt(distances)
