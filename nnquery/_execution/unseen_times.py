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
from nnquery._learning.grids import NULL, Column
from nnquery._matching.columns import SECONDS_A_DAY
from nnquery._matching.learned.axes import Covariates
from nnquery._matching.learned.columns import Reader
from nnquery._matching.learned.features.time_parts import LEVELS, TimePart, recurring_units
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
    rare = dict(each for name in times for each in _rare_levels(reader, name, donors))
    if not rare:
        return  # This spares a pass over the new rows.
    new = table.batches.total(partial(_of_recipients, reader, list(rare), block, cells), add_each)
    total = int(cells.rows[block.cells].sum())
    for (part, levels), counts in zip(rare.items(), new, strict=True):
        unseen = levels[counts[levels] > 0]
        if (count := int(counts[unseen].sum())) > NOTABLE_SHARE * total:
            names = tuple(LEVELS[part.unit][each] for each in unseen)
            yield Extrapolation(part.name, "levels", count, total, names)


def _rare_levels(
    reader: Reader, name: str, donors: pl.DataFrame
) -> Iterator[tuple[TimePart, Ints]]:
    """The parts of a time that have levels with hardly a donor, each with those levels."""
    seconds = reader.read(donors, name)
    for unit in filter(LEVELS.__contains__, recurring_units(seconds)):
        counts = _counts(part := TimePart(name, unit, reader.instants[name]), seconds)
        is_rare = (counts < DONORS_PER_TIME_LEVEL) & (counts * RARITY < counts.mean())
        if is_rare.any() and _shows_cycle(unit, seconds, counts):
            yield part, np.flatnonzero(is_rare)


def _shows_cycle(unit: str, seconds: Column, counts: Ints) -> bool:
    """Whether a level that donors lack is no chance, as the weekday of a few monthly dates is."""
    slots = seconds // (3_600 if unit == "hour" else SECONDS_A_DAY)
    is_dense = len(np.unique(slots)) >= TIMES_PER_TIME_LEVEL * len(counts)
    # One level alone, as the hour of a date or the weekday of a weekly series, is no cycle.
    varies = np.count_nonzero(counts) > 1
    return bool(is_dense and varies and counts.mean() >= DONORS_PER_TIME_LEVEL)


def _of_recipients(
    reader: Reader, parts: Sequence[TimePart], block: PlannedBlock, cells: Cells, batch: Batch
) -> list[Ints]:
    rows = keep_rows(batch.covered, block.cells[cells.of(batch)])
    return [_counts(part, reader.read(rows, part.column)) for part in parts]


def _counts(part: TimePart, seconds: Column) -> Ints:
    """How many of some times are at each of a part's levels."""
    codes = part.read(seconds).astype(np.int64)
    return np.bincount(codes[codes != NULL] - 1, minlength=len(LEVELS[part.unit]))
