"""Judges the recipients of a learned match on the covariates that matter.

Past the donors' range, or in a gap that no donor has, a prediction stays flat, so it would not show
that they are unlike the donors. Nor did the score of being a recipient see a kept match's new rows.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints
from nnquery._execution.blocks import PlannedBlock
from nnquery._execution.cells import Cells
from nnquery._execution.distances import TableInHand
from nnquery._findings import Finding
from nnquery._findings.learning import UnknownValues
from nnquery._learning.grids import gaps_in
from nnquery._matching.learned.absent_covariates import absent_covariates, leaned_on
from nnquery._matching.learned.axes import Learned, LearnedAxes
from nnquery._matching.learned.columns import Reader
from nnquery._matching.learned.thin_effects import lost_variances, thin_effects
from nnquery._matching.margins import Margins
from nnquery._matching.support import Exposure, Support
from nnquery._table.batches import PATTERN, Batch, keep_rows
from nnquery._thresholds import LEAST_IMPORTANCE, MOST_JUDGED


def unlike_rows(
    blocks: Sequence[PlannedBlock], cells: Cells, table: TableInHand
) -> Iterator[Finding]:
    """How they differ from the donors in covariates that are not in the distance themselves."""
    fitted, are_new = table.fitted, table.fitted.new_rows is not None
    for block in blocks:
        if not isinstance(axes := block.metric.axes, LearnedAxes) or table.donors is None:
            continue
        if not (are_new or axes.learned.often_absent):
            continue
        learned, total = axes.learned, table.batches.total
        patterns, pattern = cells.patterns, table.donors[PATTERN].to_numpy()
        skips = patterns.skips(block.match.columns)
        usable = patterns.is_donor(pattern, block.match.columns)
        donors = keep_rows(table.donors, usable & (pattern & skips == block.pattern & skips))
        shares = fitted.scaling.learning.importances(learned, donors)
        close = {axis.name for axis in axes.close.numbers} | {a.name for a in axes.close.levels}
        on = set(fitted.scaling.options.on if are_new else learned.often_absent) - close
        names = [name for name, share in shares.items() if share >= LEAST_IMPORTANCE and name in on]
        if are_new and learned.effects:
            sums = total(partial(_lost, learned, block, cells))
            yield from map(UnknownValues, sorted(thin_effects(learned, sums)))
        if are_new and names:
            plain = fitted.metric((), tuple(names[:MOST_JUDGED]), "standard").axes
            margins = Margins.of(plain, plain.encode(donors), np.ones(donors.height))
            support = Support(plain, margins)
            outside = list(support.findings(total(partial(_exposure, support, block, cells))))
            yield from outside
            names = [name for name in names if all(each.column != name for each in outside)]
        if names:
            count = partial(_gaps, learned.covariates.reader, names)
            ours = total(partial(_of_recipients, count, block, cells))
            gaps = zip(names, ours.tolist(), count(donors) / donors.height, strict=True)
            absent = absent_covariates(gaps, recipients := int(cells.rows[block.cells].sum()))
            yield from leaned_on(absent, recipients, learned, shares)


def _exposure(support: Support, block: PlannedBlock, cells: Cells, batch: Batch) -> Exposure:
    return support.exposure(support.axes.encode(_recipients(block, cells, batch)))


def _of_recipients(
    count: Callable[[pl.DataFrame], Ints], block: PlannedBlock, cells: Cells, batch: Batch
) -> Ints:
    return count(_recipients(block, cells, batch))


def _gaps(reader: Reader, names: Sequence[str], frame: pl.DataFrame) -> Ints:
    return np.array([gaps_in(reader.read(frame, name)).sum() for name in names])


def _lost(learned: Learned, block: PlannedBlock, cells: Cells, batch: Batch) -> Floats:
    return lost_variances(learned, learned.covariates.rows(_recipients(block, cells, batch)))


def _recipients(block: PlannedBlock, cells: Cells, batch: Batch) -> pl.DataFrame:
    return keep_rows(batch.covered, block.cells[cells.of(batch)])
