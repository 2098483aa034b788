"""A scan of every point, for queries that each lack some coordinates, which then do not count.

With `m` marking what a query has, one product gives `sum(m (p^2 - 2 p q))` for any pair. So one
index serves every pattern of gaps, where a tree would serve only its own.
"""

import numpy as np

from nnquery._arrays import Floats, Ints, offsets_of, stratum_codes
from nnquery._search.batches import in_batches
from nnquery._search.candidates import (
    Collector,
    least_candidates,
    reach_of,
    stratum_sizes,
)
from nnquery._search.interface import ALL, Candidates
from nnquery._search.ordering import sample_of

# OpenBLAS starts no threads of its own for a product of up to so many multiplications.
_PRODUCT_WORK = 1 << 18
_QUERIES, _SCORES = 32, 1 << 22
_NO_POINT = 1e300


class ScanIndex:
    """Each stratum's points in tiles. A query's gaps are NaN. It gives up on no query."""

    def __init__(self, points: Floats, strata: Ints | None, threads: int) -> None:
        self._threads, self._sizes = threads, stratum_sizes(strata, len(points))
        self._starts = offsets_of(self._sizes)
        self._rows = np.argsort(stratum_codes(strata, len(points)), kind="stable")
        self._centre = np.median(sample_of(points), axis=0)
        # A score is then never above the squared distance less |q|^2 (1 - allowance).
        self._allowance = (4 * points.shape[1] + 16) * float(np.finfo(np.float64).eps)
        self._tiles = [self._tiled(points[own]) for own in np.split(self._rows, self._starts[1:-1])]

    def _tiled(self, points: Floats) -> Floats:
        size, width = len(points), 2 * points.shape[1] + 1
        tile = max(min(size, _PRODUCT_WORK // (_QUERIES * width) // 8 * 8), 8)
        factors = np.zeros((-(-size // tile) * tile, width))
        centred = points - self._centre
        factors[:size, :-1] = np.hstack([centred**2 * (1 - self._allowance), centred])
        factors[size:, -1] = _NO_POINT
        return np.ascontiguousarray(factors.reshape(-1, tile, width).transpose(0, 2, 1))

    def search(
        self, queries: Floats, strata: Ints | None, k: int, slack: Floats, most: int = ALL
    ) -> Candidates:
        """See `Index.search`."""
        found = Collector(len(queries), least_candidates(self._sizes, strata, k))
        codes = stratum_codes(strata, len(queries))
        order = np.argsort(codes, kind="stable")
        step = min(_QUERIES, -(-_SCORES // int(self._sizes.max())))

        def work(start: int, stop: int) -> int:
            rows = order[start : min(stop, start + step)]
            stratum = codes[rows[0]]
            rows = rows[codes[rows] == stratum]
            query, place = self._near(stratum, queries[rows], k, slack[rows])
            found.add(rows, np.bincount(query), self._rows[self._starts[stratum] + place])
            return start + len(rows)

        in_batches(work, len(queries), self._threads, first=step, most=64 * step)
        return found.finish()

    def _near(self, stratum: int, queries: Floats, k: int, slack: Floats) -> tuple[Ints, Ints]:
        """Pairs of a query and a place in the stratum, in order of query."""
        tiles, size = self._tiles[stratum], self._sizes[stratum]
        has = ~np.isnan(queries)
        centred = np.where(has, queries - self._centre, 0)
        scores = np.hstack([has, -2 * centred, np.ones((len(has), 1))]) @ tiles
        # The best at each position of a tile are so many different points, and bound the k-th.
        best, k = scores.min(axis=0), min(k, size)
        ranked = best if 4 * k <= best.shape[1] else np.hstack(list(scores))
        own = np.einsum("ij,ij->i", centred, centred)
        kth = np.partition(ranked, k - 1, axis=1)[:, k - 1] + own * (1 + 8 * self._allowance)
        reach = reach_of(np.sqrt(np.maximum(kth, 0) * (1 + 8 * self._allowance)), slack)
        bound = reach**2 - own * (1 - self._allowance)
        query, position = np.nonzero(best <= bound[:, None])
        hit, tile = np.nonzero((scores[:, query, position] <= bound[query]).T)
        return query[hit], tile * best.shape[1] + position[hit]
