"""The figures by which intervals are judged, for any grouping of the cells."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from nnquery._arrays import Floats, Ints, ratio, sum_by, sum_rows_by
from nnquery._correction.regression import Correction
from nnquery._execution.blocks import Block
from nnquery._execution.linking import LinkTotals
from nnquery._execution.shard import imbalance
from nnquery._inference.reliability import crowding, crowding_beyond_chance, whitening

# A perfect match would otherwise show a bias of rounding errors.
_DECIMALS = 9


class Signs(NamedTuple):
    """Figures for each group; NaN if it has no matched recipient.

    Attributes:
        effective: Kish's effective number of donors; with `debias`, of the corrected weights.
        bias: the Mahalanobis distance from the recipients' mean covariates to their donors', in
            units of the noise of a weighted mean. Both are before any correction.
        renyi: `exp` of the Renyi-2 divergence; `sure_renyi` is less what chance could add.
    """

    effective: Floats
    bias: Floats
    renyi: Floats
    sure_renyi: Floats


def effective_sizes(codes: Ints, weights: Floats, size: int) -> Floats:
    """Kish's effective number of donors, for each code."""
    return ratio(sum_by(codes, weights, size) ** 2, sum_by(codes, weights**2, size))


class CellSigns:
    """What each cell of one match adds to the signs."""

    def __init__(
        self,
        blocks: Sequence[tuple[Block, LinkTotals]],
        corrections: Mapping[Block, Correction],
        donors: int,
        cells: int,
    ) -> None:
        self._blocks = [(block, totals) for block, totals in blocks if len(totals.flows.cell)]
        self._corrections, self._donors = corrections, donors
        self._weights, self._pairs, self._expected = np.zeros((3, cells))
        self._gaps: list[Floats] = []
        for block, totals in self._blocks:
            flows = totals.flows
            pairs, expected = crowding(block, flows, flows, cells)
            self._weights += sum_by(flows.cell, flows.weight, cells)
            self._pairs += pairs
            self._expected += expected
            gaps = imbalance(block, totals, np.ones(cells, dtype=np.bool_)).gaps
            self._gaps.append(gaps[:, 1:] @ whitening(block))

    def overall(self, raw: Floats, corrected: Floats) -> Signs:
        """The signs of all the cells as one group, whose donors have these weights."""
        group = np.zeros(len(self._weights), dtype=np.int64)
        return self._signs(group, np.array([raw @ raw]), np.array([corrected @ corrected]))

    def grouped(self, group: Ints, size: int) -> Signs:
        """The signs of each group, given each cell's."""
        return self._signs(group, *self._squared_weights(group, size))

    def _signs(self, group: Ints, squares: Floats, corrected_squares: Floats) -> Signs:
        size = len(squares)
        weights, pairs, expected = (
            sum_by(group, amounts, size) for amounts in (self._weights, self._pairs, self._expected)
        )
        lengths = sum(
            (np.linalg.norm(sum_rows_by(group, gaps, size), axis=1) for gaps in self._gaps),
            np.zeros(size),
        )
        pairs = np.maximum(pairs, 0)
        figures = (
            ratio(weights**2, corrected_squares),
            ratio(lengths, np.sqrt(squares)).round(_DECIMALS),
            ratio(pairs, expected),
            crowding_beyond_chance(pairs, expected),
        )
        return Signs(*(np.where(weights > 0, figure, np.nan) for figure in figures))

    def _squared_weights(self, group: Ints, size: int) -> tuple[Floats, Floats]:
        """Each group's sum of its donors' squared weights, before the corrections and after.

        They are quadratic forms in the pools' weights and the corrections' coefficients, so donors
        are not listed for each group.
        """
        if not self._blocks:
            return np.zeros(size), np.zeros(size)
        loads, parts = [], []
        for block, totals in self._blocks:
            pools, flows = block.matcher.pools, totals.flows
            shape = size, pools.count
            loads.append(csr_array((flows.weight, (group[flows.cell], flows.pool)), shape=shape))
            pool, donor, part = pools.expand(np.arange(pools.count))
            parts.append(
                csr_array((part, (pool, block.rows_of(donor))), shape=(pools.count, self._donors))
            )
        load, members = hstack(loads, format="csr"), vstack(parts, format="csr")
        products = (load @ (members @ members.T)).multiply(load)
        squares = np.asarray(products @ np.ones(load.shape[1]))
        # A group gains the weights `spread @ basis @ coefficients` from each correction.
        tilts = [
            (
                csr_array(
                    (c.weights, (block.rows_of(c.donors), c.slots)),
                    shape=(self._donors, len(c.sites)),
                ),
                c.basis,
                sum_rows_by(group, c.coefficients, size),
            )
            for block, c in self._corrections.items()
        ]
        corrected = squares.copy()
        for spread, basis, coefficients in tilts:
            factors = np.asarray(2 * (load @ (members @ spread)) @ basis)
            for other_spread, other_basis, others in tilts:
                factors += others @ (other_basis.T @ np.asarray((other_spread.T @ spread) @ basis))
            corrected += (factors * coefficients).sum(axis=1)
        return squares, corrected
