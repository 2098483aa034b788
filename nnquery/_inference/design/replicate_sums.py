"""A sum of influences under each of one design's replicates, and the rank of their weights."""

from copy import copy

import numpy as np
import polars as pl
from scipy.sparse import coo_array

from nnquery import _thresholds
from nnquery._arrays import Floats, Ints, Members, sum_by
from nnquery._planning.design import replicates_of
from nnquery._table.batches import weights_of
from nnquery._table.samples import Samples, replicate_weights

# Up to so many result rows, a dense product beats a sparse one.
_FEW_ROWS, _CACHED_ROWS = 40, 2_048


class ReplicateSums:
    """Sums that add over shards and batches, for the design at position `sample`."""

    def __init__(self, samples: Samples, sample: int, size: int, *, with_rank: bool) -> None:
        self._samples, self.sample, self._size = samples, sample, size
        self._design = samples.designs[sample]
        count = len(replicates_of(self._design))
        self._deviations = np.zeros((size, count))
        # Result rows, positions and `u / a`. A table in one batch has its weights read just once.
        self._waiting: list[tuple[Ints, Ints, Floats]] = []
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
        if len(samples.designs) > 1:
            kept = np.flatnonzero(samples.sample[samples.stratum[unit]] == self.sample)
            positions, rows, u = positions[kept], rows[kept], u[kept]
            counted = None if counted is None else counted[kept]
        a = weights_of(samples.plan.options, frame)
        self._deviations -= sum_by(rows, u, self._size)[:, None]
        ratios = u if a is None else u / a[positions]
        frame, positions = samples.locate(frame, positions)
        self._waiting.append((rows, positions, ratios))
        if samples.whole is None:
            self._settle(frame)
        if counted is not None and self._products.size:
            self._add_products(frame, positions[counted > 0], rows[counted > 0])

    def deviations(self) -> Floats:
        """By result row and replicate, the sum of `(a_r / a - 1) u`."""
        if self._samples.whole is not None and self._waiting:
            self._settle(self._samples.whole)
        return self._deviations

    def ranks(self) -> Floats:
        """For each result row, the rank of its rows' replicate weights, or failing that a bound."""
        if not self._products.size:
            return np.full(self._size, float(self._deviations.shape[1]))
        largest = np.diagonal(self._products, axis1=1, axis2=2).max(axis=1, keepdims=True)
        roots = np.linalg.eigvalsh(self._products)
        return np.asarray((roots > _thresholds.RANK_TOLERANCE**2 * largest).sum(axis=1), np.float64)

    def _settle(self, frame: pl.DataFrame) -> None:
        rows, positions, ratios = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting = []
        columns, size = list(replicate_weights(self._design, frame)), self._size
        if size > _FEW_ROWS or 4 * len(rows) < frame.height:
            loads = coo_array((ratios, (rows, positions)), shape=(size, frame.height))
            self._deviations += np.transpose([loads @ weights for weights in columns])
            return
        pieces = Members(positions // _CACHED_ROWS, -(-frame.height // _CACHED_ROWS))
        for piece in np.flatnonzero(pieces.sizes):
            start, own = piece * _CACHED_ROWS, pieces.of(np.array([piece]))[1]
            weights = np.array([each[start : start + _CACHED_ROWS] for each in columns])
            codes = (positions[own] - start) * size + rows[own]
            dense = sum_by(codes, ratios[own], weights.shape[1] * size).reshape(-1, size)
            if np.isnan(totals := weights @ dense).any():
                # A row outside the design need have no weight.
                totals = np.nan_to_num(weights) @ dense
            self._deviations += totals.T

    def _add_products(self, frame: pl.DataFrame, positions: Ints, rows: Ints) -> None:
        """Add the products of the weights of each result row's rows, or of enough of them."""
        if len(rows) > _thresholds.RANKED_ROWS:
            sizes = sum_by(rows, None, self._size)
            least = _thresholds.RANKED_ROWS_PER_REPLICATE * self._deviations.shape[1]
            chances = np.maximum(_thresholds.RANKED_ROWS / len(rows), least / np.maximum(sizes, 1))
            kept = np.random.default_rng(0).random(len(rows)) < chances[rows]
            positions, rows = positions[kept], rows[kept]
        weights = np.array([each[positions] for each in replicate_weights(self._design, frame)])
        members = Members(rows, self._size)
        for row in np.flatnonzero(members.sizes):
            own = weights[:, members.of(np.array([row]))[1]]
            self._products[row] += own @ own.T
