"""Points cut into compact tiles of one size, and a quick floor on a query's distance to each."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnquery._arrays import Floats, Ints
from nnquery._search.ordering import sample_of

Singles = NDArray[np.float32]

_BINS = 64
_MOST_AXES = 24
# The rows of a part that decide along which axis it is cut.
_SAMPLE = 128
# Covers the rounding of the floors, and of the bounds that they are compared with.
_SHRINK = 1 - 1e-4
# A floor may always be lowered, and this keeps sums of squared gaps within float32.
_WIDEST_GAP = 1e15


def cut_into_tiles(points: Floats, rows: Ints, size: int) -> Ints:
    """These rows, a tile to a line. The last tile is filled up with copies of its last row."""
    rows = rows.copy()
    parts = [rows]
    while parts:
        part = parts.pop()
        tiles = -(-len(part) // size)
        if tiles > 1:
            sample = points[part[:: max(1, len(part) // _SAMPLE)]]
            cut = tiles // 2 * size
            part[:] = part[np.argpartition(points[:, sample.var(axis=0).argmax()][part], cut)]
            parts += [part[:cut], part[cut:]]
    return np.pad(rows, (0, -len(rows) % size), mode="edge").reshape(-1, size)


class Gaps:
    """Each axis is cut into bins, and a table holds the squared gap from each bin to each tile."""

    def __init__(self, points: Floats, tiles: Ints, scale: float) -> None:
        rows = tiles.reshape(-1)
        sample = np.sort(points[sample_of(rows)], axis=0)
        self._axes = np.argsort(sample.var(axis=0))[-_MOST_AXES:]
        self._edges = sample[np.arange(1, _BINS) * len(sample) // _BINS][:, self._axes].T.copy()
        # A value that is common enough to be several edges gets a bin to itself.
        repeats = self._edges[:, :-1] == self._edges[:, 1:]
        self._edges[:, :-1][repeats] = np.nextafter(self._edges[:, :-1][repeats], -np.inf)
        table = np.empty((len(self._axes), _BINS, len(tiles)), dtype=np.float32)
        for axis, edges, squares in zip(self._axes, self._edges, table, strict=True):
            values = points[:, axis][tiles]
            below = values.min(axis=1) - np.append(edges, np.inf)[:, None]
            above = np.append(-np.inf, edges)[:, None] - values.max(axis=1)
            squares[:] = (np.maximum(below, above) * scale).clip(0, _WIDEST_GAP) ** 2 * _SHRINK
        self._table = table.reshape(-1, len(tiles))

    def floors(self, queries: Floats) -> Singles:
        """For each query and tile, at most the least squared distance between them, scaled."""
        lines = np.empty((len(queries), len(self._axes)), dtype=np.int32)
        for place, (axis, edges) in enumerate(zip(self._axes, self._edges, strict=True)):
            lines[:, place] = np.searchsorted(edges, queries[:, axis]) + place * _BINS
        starts = np.arange(0, lines.size + 1, len(self._axes), dtype=np.int32)
        ones = np.ones(lines.size, dtype=np.float32)
        chosen = csr_array((ones, lines.reshape(-1), starts), (len(queries), len(self._table)))
        return np.asarray(chosen @ self._table)
