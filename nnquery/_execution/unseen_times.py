"""Finds a kept match's new rows at hours or on weekdays that hardly a donor has.

They lie within the donors' range of time, and the score of being a recipient never saw them.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from nnquery._arrays import Ints
from nnquery._execution.blocks import PlannedBlock
from nnquery._execution.cells import Cells
from nnquery._execution.distances import TableInHand
from nnquery._findings.matching import Extrapolation
from nnquery._learning.grids import NULL
from nnquery._matching.learned.axes import Covariates
from nnquery._matching.learned.columns import Reader
from nnquery._matching.learned.time_parts import LEVELS, SECONDS_A_DAY, TimePart, recurring_units
from nnquery._table.batches import Batch, add_each, keep_rows
from nnquery._thresholds import DONORS_PER_TIME_LEVEL, NOTABLE_SHARE, RARITY, TIMES_PER_TIME_LEVEL


def unseen_times(
    covariates: Covariates, block: PlannedBlock, cells: Cells, table: TableInHand
) -> Iterator[Extrapolation]:
    """Those of one block, in the times that its models read."""
    reader = covariates.reader
    if not (times := [name for name in covariates.names if name in reader.instants]):
        return
    donors = table.donors_of(cells.patterns, block.match.columns, block.pattern)
    parts = [
        TimePart(name, unit, reader.instants[name])
        for name in times
        for unit in recurring_units(reader.read(donors, name))
        if unit in LEVELS
    ]
    if not parts:
        return
    new = table.batches.total(partial(_of_recipients, reader, parts, block, cells), add_each)
    for part, ours, theirs in zip(parts, new, _counts(reader, parts, donors), strict=True):
        is_rare = (theirs < DONORS_PER_TIME_LEVEL) & (theirs * RARITY < theirs.mean())
        unseen, total = np.flatnonzero(is_rare & (ours > 0)), int(cells.rows[block.cells].sum())
        count = int(ours[unseen].sum())
        if count > NOTABLE_SHARE * total and _shows_cycle(part, reader, donors, theirs):
            levels = tuple(LEVELS[part.unit][each] for each in unseen)
            yield Extrapolation(part.name, "levels", count, total, levels)


def _shows_cycle(part: TimePart, reader: Reader, donors: pl.DataFrame, counts: Ints) -> bool:
    """Whether a level that donors lack is no chance, as the weekday of a few monthly dates is."""
    slots = reader.read(donors, part.column) // (3_600 if part.unit == "hour" else SECONDS_A_DAY)
    is_dense = len(np.unique(slots)) >= TIMES_PER_TIME_LEVEL * len(counts)
    # One level alone, as the hour of a date or the weekday of a weekly series, is no cycle.
    varies = np.count_nonzero(counts) > 1
    return bool(is_dense and varies and counts.mean() >= DONORS_PER_TIME_LEVEL)


def _of_recipients(
    reader: Reader, parts: Sequence[TimePart], block: PlannedBlock, cells: Cells, batch: Batch
) -> list[Ints]:
    return _counts(reader, parts, keep_rows(batch.covered, block.cells[cells.of(batch)]))


def _counts(reader: Reader, parts: Sequence[TimePart], frame: pl.DataFrame) -> list[Ints]:
    """For each part, the rows at each of its levels."""
    codes = (part.read(reader.read(frame, part.column)).astype(np.int64) for part in parts)
    return [
        np.bincount(each[each != NULL] - 1, minlength=len(LEVELS[part.unit]))
        for part, each in zip(parts, codes, strict=True)
    ]
