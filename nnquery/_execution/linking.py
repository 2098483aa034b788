"""The second pass: links every recipient that the query keeps to its donors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, sum_by, sum_rows_by, times
from nnquery._correction.basis import Basis
from nnquery._execution.batch_links import BatchLinks, MergedRecipients
from nnquery._execution.blocks import Block
from nnquery._execution.cells import Cells
from nnquery._matching.flows import Flows
from nnquery._matching.support import Exposure
from nnquery._table.batches import Batch
from nnquery._thresholds import FEW_DONORS

RECIPIENTS = "recipients"
_BASIS_VALUES = 2_000_000


@dataclass(frozen=True)
class Outcome:
    """What became of a block's recipients.

    Attributes:
        unmatched: the number without a donor, in each cell.
        empty_strata: the strata of those, each with its number of `RECIPIENTS`.
        small_strata: likewise, the strata with few donors, if the planner added any.
    """

    unmatched: Floats
    empty_strata: pl.DataFrame
    small_strata: pl.DataFrame
    exposure: Exposure

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(
            self.unmatched + other.unmatched,
            merge_strata(self.empty_strata, other.empty_strata),
            merge_strata(self.small_strata, other.small_strata),
            self.exposure + other.exposure,
        )


@dataclass(frozen=True)
class LinkTotals:
    """Sums over the links of one block.

    Attributes:
        moments: the total of the basis over each cell's matched recipients: under their weights,
            and then under those times each own factor. Empty if nothing needs it.
    """

    flows: Flows
    moments: Floats
    outcome: Outcome

    def __add__(self, other: "LinkTotals") -> "LinkTotals":
        with np.errstate(invalid="ignore"):  # A factor may be infinite.
            moments = self.moments + other.moments
        return LinkTotals(self.flows + other.flows, moments, self.outcome + other.outcome)


def link_batch(blocks: Sequence[Block], cells: Cells, batch: Batch) -> list[LinkTotals]:
    """Match one batch, in each block."""
    return [_link(block, cells, batch) for block in blocks]


def dropped_rows(blocks: Sequence[Block], cells: Cells, batch: Batch) -> Bools:
    """Which of a batch's covered rows are unmatched in any of some blocks."""
    dropped = np.zeros(batch.covered.height, dtype=np.bool_)
    for block in blocks:
        linked = block.links(cells, batch)
        dropped[linked.chosen] |= linked.is_unmatched
    return dropped


def _link(block: Block, cells: Cells, batch: Batch) -> LinkTotals:
    linked = block.links(cells, batch)
    merged, moments = linked.merged(), np.zeros(0)
    if block.is_detailed or block.is_corrected:
        moments = _moments(block.basis, linked, merged, cells.size)
    flows = merged.flows(with_squares=block.is_detailed)
    return LinkTotals(flows, moments, _outcome(block, linked, batch, cells.size))


def _outcome(block: Block, linked: BatchLinks, batch: Batch, cells: int) -> Outcome:
    matcher, points, unmatched = block.matcher, linked.points, linked.is_unmatched
    has_few = np.zeros(len(unmatched), dtype=np.bool_)
    if block.match.strata and points.strata is not None and matcher.sites.size:
        is_small = matcher.stratum_sizes < FEW_DONORS
        has_few = is_small[points.strata] & ~unmatched if is_small.any() else has_few

    empty = [batch.covered[name].clear() for name in block.strata]
    nobody = pl.DataFrame([*empty, pl.Series(RECIPIENTS, np.ones(0))])

    def strata_of(rows: Bools) -> pl.DataFrame:
        if not rows.any():
            return nobody
        picked = np.flatnonzero(linked.chosen)[rows]
        columns = block.stratum_values(batch.covered[picked])
        return merge_strata(pl.DataFrame([*columns, pl.Series(RECIPIENTS, np.ones(len(picked)))]))

    return Outcome(
        sum_by(linked.cell[unmatched], None, cells),
        strata_of(unmatched),
        strata_of(has_few),
        block.support.exposure(
            points.take(np.flatnonzero(~unmatched)) if unmatched.any() else points
        ),
    )


@np.errstate(invalid="ignore")
def _moments(basis: Basis, linked: BatchLinks, merged: MergedRecipients, cells: int) -> Floats:
    is_served = linked.is_served[merged.query]
    weightings = [times(is_served.astype(np.float64), merged.weight)]
    weightings += [np.where(is_served, amounts, 0) for amounts in merged.factored]
    totals = np.zeros((len(weightings), cells, basis.width))
    step = _BASIS_VALUES // basis.width
    for start in range(0, len(is_served), step):
        piece = slice(start, start + step)
        matrix = basis.of(linked.links.queries.take(merged.query[piece]))
        for total, weights in zip(totals, weightings, strict=True):
            total += sum_rows_by(merged.cell[piece], matrix, cells, weights[piece])
    return totals


def merge_strata(*parts: pl.DataFrame) -> pl.DataFrame:
    """Each stratum once, those with most recipients first."""
    joined = pl.concat(parts)
    keys = joined.columns[:-1]
    if joined.is_empty():
        return joined
    if not keys:
        return joined.sum()
    return (
        joined.group_by(keys).sum().sort(RECIPIENTS, *keys, descending=[True, *[False] * len(keys)])
    )
