"""Judges the new rows of a kept, learned match on the covariates that matter.

The score of being a recipient never saw them. And past the donors' range, or in a gap that no donor
has, a prediction stays flat, so it would not show that they are unlike the donors.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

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
from nnquery._matching.support import Support
from nnquery._table.batches import PATTERN, Batch, add_each, keep_rows
from nnquery._thresholds import LEAST_IMPORTANCE, MOST_JUDGED


def unlike_new_rows(
    blocks: Sequence[PlannedBlock], cells: Cells, table: TableInHand
) -> Iterator[Finding]:
    """How they differ from the donors in covariates that are not in the distance themselves."""
    fitted = table.fitted
    for block in blocks if fitted.new_rows is not None else ():
        if not isinstance(axes := block.metric.axes, LearnedAxes) or table.donors is None:
            continue
        if axes.learned.effects:
            sums = table.batches.total(partial(_lost, axes.learned, block, cells))
            yield from map(UnknownValues, sorted(thin_effects(axes.learned, sums)))
        patterns, pattern = cells.patterns, table.donors[PATTERN].to_numpy()
        skips = patterns.skips(block.match.columns)
        usable = patterns.is_donor(pattern, block.match.columns)
        donors = keep_rows(table.donors, usable & (pattern & skips == block.pattern & skips))
        shares = fitted.scaling.learning.importances(axes.learned, donors)
        close = {axis.name for axis in axes.close.numbers} | {a.name for a in axes.close.levels}
        on = set(fitted.scaling.options.on) - close
        names = [name for name, share in shares.items() if share >= LEAST_IMPORTANCE and name in on]
        if not names:
            continue
        plain = fitted.metric((), tuple(names[:MOST_JUDGED]), "standard").axes
        support = Support(plain, Margins.of(plain, plain.encode(donors), np.ones(donors.height)))
        reader = axes.learned.covariates.reader
        exposure, gaps = table.batches.total(
            partial(_exposure, support, reader, names, block, cells), add_each
        )
        yield from (outside := list(support.findings(exposure)))
        told = {each.column for each in outside}
        counts = zip(
            names, gaps.tolist(), _gaps(reader, names, donors) / donors.height, strict=True
        )
        absent = absent_covariates((c for c in counts if c[0] not in told), exposure.recipients)
        yield from leaned_on(absent, exposure.recipients, axes.learned, shares.copy)


def _exposure(
    support: Support,
    reader: Reader,
    names: Sequence[str],
    block: PlannedBlock,
    cells: Cells,
    batch: Batch,
) -> list[Any]:
    """Where the recipients lie, and their number of gaps in each of some covariates."""
    recipients = _recipients(block, cells, batch)
    return [support.exposure(support.axes.encode(recipients)), _gaps(reader, names, recipients)]


def _gaps(reader: Reader, names: Sequence[str], frame: pl.DataFrame) -> Ints:
    return np.array([gaps_in(reader.read(frame, name)).sum() for name in names])


def _lost(learned: Learned, block: PlannedBlock, cells: Cells, batch: Batch) -> Floats:
    return lost_variances(learned, learned.covariates.rows(_recipients(block, cells, batch)))


def _recipients(block: PlannedBlock, cells: Cells, batch: Batch) -> pl.DataFrame:
    return keep_rows(batch.covered, block.cells[cells.of(batch)])
