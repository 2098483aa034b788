"""Own outputs: aggregates of the real rows, batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from nnquery._aggregates.families import summarise
from nnquery._aggregates.summary import Sample, Summary
from nnquery._arrays import Bools, Floats, Ints
from nnquery._execution.cells import Cells
from nnquery._execution.lending import read_call
from nnquery._execution.linking import Block, dropped_rows
from nnquery._execution.streamed_quantiles import StreamedDistribution, is_too_long
from nnquery._planning.plan import PlannedCall
from nnquery._table.batches import Batch, Batches, keep_rows, weights_of


@dataclass(frozen=True)
class OwnRows:
    """Finds the real rows that own outputs count.

    Attributes:
        dropping: the blocks whose unmatched recipients are left out.
    """

    cells: Cells
    group_of_cell: Ints
    groups: int
    dropping: Sequence[Block]

    def of(self, batch: Batch) -> tuple[pl.DataFrame, Ints, Floats | None]:
        """A batch's rows, with their cells and weights."""
        frame, cell = batch.covered, self.cells.of(batch)
        if self.dropping:
            kept = ~dropped_rows(self.dropping, self.cells, batch)
            frame, cell = keep_rows(frame, kept), cell[kept]
        return frame, cell, weights_of(batch.plan, frame)

    def read(
        self,
        call: PlannedCall,
        batch: Batch,
        frame: pl.DataFrame,
        cell: Ints,
        nested: Mapping[PlannedCall, pl.Series],
    ) -> tuple[Bools, list[pl.Series]]:
        """Which of the rows an aggregate counts, and its arguments in those."""
        selected = np.ones(len(cell), dtype=np.bool_)
        if call.selectors:
            selected = self.cells.selected_by([call])[cell]
            frame, cell = keep_rows(frame, selected), cell[selected]
        counts, values = read_call(
            call,
            frame.height,
            lambda field: frame[batch.plan.names[field]],
            lambda inner: nested[inner].gather(self.group_of_cell[cell]),
        )
        if counts.all():
            return selected, values
        selected[selected] = counts
        return selected, [series.filter(counts) for series in values]

    def summarise(
        self, calls: Sequence[PlannedCall], batches: Batches
    ) -> dict[PlannedCall, Summary]:
        """Summaries for each group, with one pass for each level of nesting."""
        summaries: dict[PlannedCall, Summary] = {}
        while waiting := [call for call in dict.fromkeys(calls) if call not in summaries]:
            ready = [call for call in waiting if all(inner in summaries for inner in _inner(call))]
            nested = {inner: summaries[inner].value() for call in ready for inner in _inner(call)}
            totals = batches.total(partial(self._summarise_batch, ready, nested), _add_while_short)
            for call, total in zip(ready, totals, strict=True):
                sampler = partial(self._sample_batch, call, nested)
                summaries[call] = total or StreamedDistribution.read(
                    call.call, self.groups, batches, sampler
                )
        return summaries

    def _samples(
        self, calls: Sequence[PlannedCall], nested: Mapping[PlannedCall, pl.Series], batch: Batch
    ) -> Iterator[Sample]:
        frame, cell, weights = self.of(batch)
        group = self.group_of_cell[cell]
        for call in calls:
            counts, values = self.read(call, batch, frame, cell, nested)
            rows = slice(None) if counts.all() else counts
            yield Sample(group[rows], values, None if weights is None else weights[rows], None)

    def _sample_batch(
        self, call: PlannedCall, nested: Mapping[PlannedCall, pl.Series], batch: Batch
    ) -> Sample:
        return next(self._samples([call], nested, batch))

    def _summarise_batch(
        self, calls: Sequence[PlannedCall], nested: Mapping[PlannedCall, pl.Series], batch: Batch
    ) -> list[Summary | None]:
        return [
            summarise(call.call, sample, self.groups, exact=sample.weight is None)
            for call, sample in zip(calls, self._samples(calls, nested, batch), strict=True)
        ]


def _add_while_short(
    ours: list[Summary | None], theirs: list[Summary | None]
) -> list[Summary | None]:
    """Add summaries. A quantile's that would grow with the table is given up, and becomes None."""
    pairs = zip(ours, theirs, strict=True)
    sums = (None if a is None or b is None else a + b for a, b in pairs)
    return [None if total is None or is_too_long(total) else total for total in sums]


def _inner(call: PlannedCall) -> list[PlannedCall]:
    return [inner for blend in call.blends for inner in blend.calls]
