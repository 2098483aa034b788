"""Finds the recipients that have a covariate which their learned model does without.

A model serves a pattern of gaps. A few rows of it, or a kept match's new rows, may have more.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from nnquery._arrays import Floats, sum_by
from nnquery._execution.blocks import PlannedBlock
from nnquery._execution.cells import Cells
from nnquery._execution.distances import TableInHand
from nnquery._learning.grids import gaps_in
from nnquery._learning.residuals import further_explained
from nnquery._matching.learned.absent_covariates import could_bias
from nnquery._matching.learned.axes import Learned, LearnedAxes
from nnquery._matching.learned.columns import Reader
from nnquery._planning.plan import Plan
from nnquery._table.batches import Batch, keep_rows
from nnquery._thresholds import FEWEST_ABSENT


def unused_covariates(
    plan: Plan, blocks: Sequence[PlannedBlock], cells: Cells, table: TableInHand
) -> Counter[str]:
    """Those whose loss could bias a group's mean, each with the recipients that have it."""
    most = Counter[str]()
    for match in plan.matches:
        found = Counter[str]()
        for name, count in _of_match([b for b in blocks if b.match == match], cells, table):
            found[name] += count
        most |= found
    return most


def _of_match(
    blocks: Sequence[PlannedBlock], cells: Cells, table: TableInHand
) -> Iterator[tuple[str, int]]:
    for block in blocks:
        if not isinstance(axes := block.metric.axes, LearnedAxes):
            continue
        learned, bits = axes.learned, cells.patterns.gaps
        if not (names := [n for n in learned.absent if not block.pattern & bits.get(n, 0)]):
            continue
        is_matched = np.any([each.cells for each in blocks], axis=0)
        sizes = sum_by(cells.own_keys.codes, cells.rows * is_matched, 0)
        task = partial(_known, learned.covariates.reader, names, block, cells)
        for name, known in zip(names, table.batches.total(task), strict=True):
            shares = known * (known >= FEWEST_ABSENT) / np.maximum(sizes, 1)
            if could_bias(shares, sizes, 1, 1):
                further = _further(learned, name, len(names), block, cells, table)
                if could_bias(shares, sizes, further, 1):
                    yield name, int(known.sum())


def _known(
    reader: Reader, names: list[str], block: PlannedBlock, cells: Cells, batch: Batch
) -> Floats:
    """For each covariate and group, the block's recipients that have it."""
    cell, keys = cells.of(batch), cells.own_keys
    chosen = block.cells[cell]
    recipients, group = keep_rows(batch.covered, chosen), keys.codes[cell[chosen]]
    groups = (group[~gaps_in(reader.read(recipients, name))] for name in names)
    return np.array([sum_by(each, None, keys.size) for each in groups])


def _further(
    learned: Learned, name: str, tried: int, block: PlannedBlock, cells: Cells, table: TableInHand
) -> float:
    """The share of a model's errors that a covariate explains. With no model it may be all."""
    donors = table.donors_of(cells.patterns, block.match.columns, block.pattern)
    read = partial(learned.covariates.reader.read, name=name)
    shares = (
        further_explained(read(donors[each.fitted]), each.score.residuals, tried)
        for each in learned.predictions
    )
    return max(shares, default=1.0)
