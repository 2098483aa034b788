"""A shard: the donors of some whole strata, with what recipients have handed to them.

In one process, a single shard holds all the donors.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints
from nnquery._correction.regression import Correction, Imbalance
from nnquery._execution.blocks import Block, factor_values
from nnquery._execution.cells import Cells
from nnquery._execution.donor_values import DonorValues
from nnquery._execution.first_pass import has_complete_rows
from nnquery._execution.linking import LinkTotals
from nnquery._matching.margins import Margins
from nnquery._planning.plan import Field, Plan, PlannedMatch
from nnquery._remembering import Remembering
from nnquery._table.batches import PATTERN, is_covered, keep_rows, weights_of

# About how many times the donors' rows a shard takes, with its index and its flows.
_GROWTH = 4


class CompleteRows(NamedTuple):
    """The covered rows that need nothing of a match, and so are read for themselves.

    Attributes:
        donors: their positions among the shard's donors.
    """

    donors: Ints
    cells: Ints
    weights: Floats | None


class Shard(Remembering):
    """Donors, their blocks, and once those are linked, the `totals` of each."""

    def __init__(
        self,
        plan: Plan,
        cells: Cells,
        donors: pl.DataFrame,
        blocks: Sequence[Block],
        totals: Sequence[LinkTotals] = (),
    ) -> None:
        super().__init__()
        self.plan, self.cells, self.donors = plan, cells, donors
        self.blocks, self.totals = blocks, totals

    def __sizeof__(self) -> int:
        """Dask places and spills shards by this."""
        return _GROWTH * int(self.donors.estimated_size())

    def with_margins(self, margins: Sequence[Margins]) -> "Shard":
        """This shard, judging its recipients against the donors of all the shards."""
        blocks = [replace(b, margins=m) for b, m in zip(self.blocks, margins, strict=True)]
        return Shard(self.plan, self.cells, self.donors, blocks)

    def with_totals(self, totals: Sequence[LinkTotals]) -> "Shard":
        """This shard, linked."""
        return Shard(self.plan, self.cells, self.donors, self.blocks, totals)

    def linked(self, match: PlannedMatch) -> list[tuple[Block, LinkTotals]]:
        """One match's blocks, with their totals."""
        return [
            pair for pair in zip(self.blocks, self.totals, strict=True) if pair[0].match == match
        ]

    @cached_property
    def values(self) -> DonorValues:
        """What is borrowed from the donors."""
        return DonorValues(self.plan, self.donors, self.cells)

    def is_donor(self, match: PlannedMatch) -> Bools:
        """Which of the kept rows a match can borrow from."""
        return self.cells.patterns.is_donor(self.donors[PATTERN].to_numpy(), match.columns)

    def complete_rows(self, match: PlannedMatch) -> CompleteRows:
        """The rows that a match reads for themselves."""

        def find() -> CompleteRows:
            plan, donors = self.plan, self.donors
            if not has_complete_rows(plan):
                return CompleteRows(np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64), None)
            chosen = self.cells.patterns.is_complete(donors[PATTERN].to_numpy(), match.columns)
            chosen &= is_covered(plan, donors)
            rows = keep_rows(donors, chosen)
            cells = self.cells.of_rows(rows)
            return CompleteRows(np.flatnonzero(chosen), cells, weights_of(plan.options, rows))

        return self.remember((CompleteRows, match.columns), find)

    def factor(self, field: Field, rows: CompleteRows) -> Floats:
        """An own factor of the rows that are read for themselves."""
        if not len(rows.donors):
            return np.zeros(0)
        return np.asarray(factor_values(self.donors[self.plan.names[field]])[rows.donors])

    def corrections(self, match: PlannedMatch, cells: Bools) -> dict[Block, Correction]:
        """With `debias`, a correction for each block that has matched recipients in some cells."""

        def correct() -> dict[Block, Correction]:
            found = {block: imbalance(block, totals, cells) for block, totals in self.linked(match)}
            return {block: Correction(each) for block, each in found.items() if len(each.sites)}

        return self.remember((match, cells.tobytes()), correct) if self.plan.options.debias else {}

    def block_weights(self, match: PlannedMatch, *, corrected: bool) -> list[Floats]:
        """The weight that all the recipients of each block hand to each of its matcher's donors."""
        everyone = np.ones(self.cells.size, dtype=np.bool_)
        corrections, found = self.corrections(match, everyone) if corrected else {}, []
        for block, totals in self.linked(match):
            weights = block.matcher.pools.spread(totals.flows.pool, totals.flows.weight)
            if (correction := corrections.get(block)) is not None:
                coefficients = correction.coefficients.sum(axis=0, keepdims=True)
                weights[correction.donors] += correction.additions(coefficients)[0]
            found.append(weights)
        return found


def imbalance(block: Block, totals: LinkTotals, cells: Bools) -> Imbalance:
    """How far some cells' recipients are from their donors."""
    return Imbalance(block.matcher, block.basis, totals.flows, totals.moments, cells)
