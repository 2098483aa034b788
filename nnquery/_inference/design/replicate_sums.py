"""A sum of influences under each of one design's replicates, and the rank of their weights."""

from copy import copy

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from nnquery import _thresholds
from nnquery._arrays import Bools, Floats, Ints, Members, ratio, sum_by
from nnquery._planning.design import replicates_of
from nnquery._table.batches import weights_of
from nnquery._table.samples import Samples, replicate_weights

_FEW_ROWS, _CACHED_ROWS = 256, 8_192
# Replicates drop a cluster or halve its weight. Calibration alone moves it far less.
_VARIES = 0.25
# Up to so many clusters are told from calibration, if all of that is this faint beside the least.
_FEW_CLUSTERS, _FAINT = 8, 0.1


class ReplicateSums:
    """Sums that add over shards and batches, for the design at position `sample`."""

    def __init__(self, samples: Samples, sample: int, size: int, *, with_rank: bool) -> None:
        self._samples, self.sample, self._size = samples, sample, size
        self._design = samples.designs[sample]
        count = len(replicates_of(self._design))
        self._deviations = np.zeros((size, count))
        # Result rows, positions, `u / a`, and which are counted. They wait if the table is in one
        # batch, whose weights are then read just once.
        self._waiting: list[tuple[Ints, Ints, Floats, Bools]] = []
        count *= with_rank and size * count**2 <= _thresholds.RANKED_PRODUCTS
        self._products = np.zeros((size, count, count))

    def __add__(self, other: "ReplicateSums") -> "ReplicateSums":
        total = copy(self)
        total._deviations = self._deviations + other._deviations
        total._waiting = self._waiting + other._waiting
        total._products = self._products + other._products
        return total

    def add(
        self,
        frame: pl.DataFrame,
        unit: Ints,
        positions: Ints,
        rows: Ints,
        u: Floats,
        counted: Floats | None,
    ) -> None:
        """Add the influences of some of a frame's rows. Those `counted` are behind the result."""
        samples = self._samples
        counts = np.zeros(len(rows), dtype=np.bool_) if counted is None else counted > 0
        if len(samples.designs) > 1:
            kept = np.flatnonzero(samples.sample[samples.stratum[unit]] == self.sample)
            positions, rows, u, counts = positions[kept], rows[kept], u[kept], counts[kept]
        a = weights_of(samples.plan.options, frame)
        self._deviations -= sum_by(rows, u, self._size)[:, None]
        ratios = u if a is None else u / a[positions]
        frame, positions = samples.locate(frame, positions)
        self._waiting.append((rows, positions, ratios, counts))
        if samples.whole is None:
            self._settle(frame)

    def deviations(self) -> Floats:
        """By result row and replicate, the sum of `(a_r / a - 1) u`."""
        self._settle(self._samples.whole)
        return self._deviations

    def ranks(self) -> Floats:
        """For each result row, the rank of its rows' replicate weights, or failing that a bound."""
        self._settle(self._samples.whole)
        if not self._products.size:
            return np.full(self._size, float(self._deviations.shape[1]))
        largest = np.diagonal(self._products, axis1=1, axis2=2).max(axis=1, keepdims=True)
        roots = np.linalg.eigvalsh(self._products)[:, ::-1]
        is_clear = roots > _thresholds.RANK_TOLERANCE**2 * largest
        # Calibration adds many faint directions to those of a few clusters. The first root is of
        # the weights' common size, so how much they vary stands in for it.
        rests = np.cumsum((is_clear * roots)[:, :0:-1], axis=1)[:, ::-1]
        roots[:, 0] = roots.sum(axis=1) - self._products.sum(axis=(1, 2)) / roots.shape[1]
        is_last = (rests < _FAINT * roots[:, :-1])[:, :_FEW_CLUSTERS]
        ranks = np.where(is_last.any(axis=1), is_last.argmax(axis=1) + 1, np.inf)
        return np.asarray(np.minimum(is_clear.sum(axis=1), ranks))

    def in_one_cluster(self, ranks: Floats) -> Bools:
        """The result rows whose weights vary, but all together, as those of one cluster do."""
        if not self._products.size or self._design.psu is not None:
            return np.zeros(self._size, dtype=np.bool_)
        squares = np.diagonal(self._products, axis1=1, axis2=2)
        return np.asarray((ranks == 1) & (np.ptp(squares, axis=1) > _VARIES * squares.max(axis=1)))

    def _settle(self, frame: pl.DataFrame | None) -> None:
        if frame is None or not self._waiting:
            return
        rows, positions, ratios, counts = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, columns = [], list(replicate_weights(self._design, frame))
        # Each result row is summed stretch by stretch, so that a stretch is read from the cache.
        stretch = max(_CACHED_ROWS, _CACHED_ROWS * self._size // _FEW_ROWS)
        shape = (frame.height // stretch + 1, self._size)
        places = (
            (positions // stretch * shape[1] + rows).astype(np.int32),
            positions.astype(np.int32),
        )
        loads = csr_array((ratios, places), shape=(shape[0] * shape[1], frame.height))
        for replicate, weights in enumerate(columns):
            self._deviations[:, replicate] += (loads @ weights).reshape(shape).sum(axis=0)
        if self._products.size:
            self._add_products(columns, positions[counts], rows[counts])

    def _add_products(self, columns: list[Floats], positions: Ints, rows: Ints) -> None:
        """Add the products of the weights of each result row's rows, or of enough of them."""
        if len(rows) > _thresholds.RANKED_ROWS:
            sizes = sum_by(rows, None, self._size)
            least = _thresholds.RANKED_ROWS_PER_REPLICATE * self._deviations.shape[1]
            chances = np.maximum(_thresholds.RANKED_ROWS / len(rows), least / np.maximum(sizes, 1))
            kept = np.random.default_rng(0).random(len(rows)) < chances[rows]
            positions, rows = positions[kept], rows[kept]
        weights = np.array([each[positions] for each in columns])
        # Or light clusters would be as faint as calibration.
        weights = ratio(weights, weights.mean(axis=0))
        members = Members(rows, self._size)
        for row in np.flatnonzero(members.sizes):
            own = weights[:, members[row]]
            self._products[row] += own @ own.T
