"""How evenly the recipients draw on the donors, for any grouping of the cells."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from nnquery._arrays import Floats, Ints, effective_size, sum_by, sum_rows_by
from nnquery._correction.regression import Correction
from nnquery._execution.blocks import Block
from nnquery._execution.linking import LinkTotals
from nnquery._inference.overlap import Overlap, shared_donors


class Signs(NamedTuple):
    """Figures for each group; NaN if it has no matched recipient.

    Attributes:
        effective: Kish's effective number of donors; with `debias`, of the corrected weights.
        renyi: `exp` of the Renyi-2 divergence.
    """

    effective: Floats
    renyi: Floats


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
        self._weights, self._shared = np.zeros(cells), np.zeros((cells, 2))
        for block, totals in self._blocks:
            self._weights += sum_by(totals.flows.cell, totals.flows.weight, cells)
            self._shared += shared_donors(block, totals.flows, totals.flows, cells)

    def overall(self, weights: Floats) -> Signs:
        """The signs of all the cells as one group, whose donors have these weights."""
        group = np.zeros(len(self._weights), dtype=np.int64)
        return self._signs(group, np.array([weights @ weights]))

    def grouped(self, group: Ints, size: int) -> Signs:
        """The signs of each group, given each cell's."""
        return self._signs(group, self._squared_weights(group, size))

    def _signs(self, group: Ints, squares: Floats) -> Signs:
        weights = sum_by(group, self._weights, len(squares))
        overlap = Overlap.of(sum_rows_by(group, self._shared, len(squares)))
        figures = effective_size(weights, squares), overlap.estimate
        return Signs(*(np.where(weights > 0, figure, np.nan) for figure in figures))

    def _squared_weights(self, group: Ints, size: int) -> Floats:
        """Each group's sum of its donors' squared weights, after any corrections.

        They are quadratic forms in the pools' weights and the corrections' coefficients, so donors
        are not listed for each group.
        """
        if not self._blocks:
            return np.zeros(size)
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
        for spread, basis, coefficients in tilts:
            factors = np.asarray(2 * (load @ (members @ spread)) @ basis)
            for other_spread, other_basis, others in tilts:
                factors += others @ (other_basis.T @ np.asarray((other_spread.T @ spread) @ basis))
            squares += (factors * coefficients).sum(axis=1)
        return squares
