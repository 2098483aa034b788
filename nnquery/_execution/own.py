"""Aggregates of the real rows, batch by batch."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from nnquery._aggregates.families import summarise
from nnquery._aggregates.summary import Sample, Summary
from nnquery._arrays import Bools, Floats, Ints
from nnquery._execution.cells import Cells
from nnquery._execution.donor_values import read_part
from nnquery._execution.linking import dropped_rows
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.streamed_quantiles import StreamedDistribution, is_too_long
from nnquery._execution.weighted import Weighting
from nnquery._planning.plan import Part, PlannedCall, PlannedMatch
from nnquery._table.batches import Batch, keep_rows, weights_of

T = TypeVar("T")
Nested = Mapping[PlannedCall, pl.Series]


@dataclass(frozen=True)
class RealRows:
    """The covered rows of one batch, with their cells, groups and survey weights."""

    batch: Batch
    frame: pl.DataFrame
    cells: Cells
    cell: Ints
    group: Ints
    weights: Floats | None

    def read(self, part: Part, nested: Nested) -> tuple[Bools, list[pl.Series]]:
        """Which of the rows a part of an aggregate counts, and its arguments in those."""
        frame, group, names = self.frame, self.group, self.batch.plan.names
        selected = np.ones(len(group), dtype=np.bool_)
        if not (cells := self.cells.selected_by([part])).all():
            selected = cells[self.cell]
            frame, group = keep_rows(frame, selected), group[selected]
        counts, values = read_part(
            part,
            frame.height,
            lambda field: frame[names[field]],
            nested=lambda inner: nested[inner].gather(group),
        )
        if counts.all():
            return selected, values
        selected[selected] = counts
        return selected, [series.filter(counts) for series in values]

    def sample(self, part: Part, nested: Nested) -> Sample:
        """The rows that a part counts, in their groups."""
        counts, values = self.read(part, nested)
        rows = slice(None) if counts.all() else counts
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.group[rows], values, weights, None)


class OwnRows:
    """Runs passes over the real rows that one match's outputs count, or else the own outputs'."""

    def __init__(self, run: Run, match: PlannedMatch | None) -> None:
        self._run, self._match = run, match
        self._group_of_cell = run.groups.find(np.arange(run.cells.size))
        drops = run.plan.options.unmatched == "drop"
        self._dropping = [
            each
            for each, coverage in run.coverage.items()
            if drops and match in (None, each) and coverage.unmatched.any()
        ]

    @classmethod
    def beside(cls, run: Run, weighting: Weighting | None) -> "OwnRows":
        """Those of an output with some weighting, or with none if it borrows nothing."""
        return cls(run, None if weighting is None else weighting.match)

    def total(
        self,
        task: Callable[[RealRows], T],
        add: Callable[[T, T], T] = operator.add,
        label: str = "summing",
    ) -> T:
        """The sum of a task's results over the batches."""
        on_batch = partial(_on_batch, task, self._run.cells, self._group_of_cell, self._dropping)
        if self._dropping:
            return self._run.runner.over_batches(on_batch, add)
        return self._run.runner.batches.total(partial(on_batch, None), add, label)

    def summarise(self, calls: Sequence[PlannedCall]) -> dict[Part, Summary]:
        """The summaries of the own parts, with one pass for each level of nesting."""
        run, summaries = self._run, dict[Part, Summary]()
        parts = {part: call for call in calls for part in call.parts if part.is_own}
        for part in parts:
            if not (part.arguments or part.conditions or self._dropping):
                summaries[part] = self._count(part)
        is_exact = self._match is None and run.plan.options.weight is None
        while waiting := [part for part in parts if part not in summaries]:
            ready = [p for p in waiting if all(c.parts[0] in summaries for c in parts[p].inner)]
            nested = {c: summaries[c.parts[0]].value() for p in ready for c in parts[p].inner}
            sharing = _sharing(parts, ready)
            ready = list(dict.fromkeys(sharing.values()))
            # Only a whole aggregate can be left to further passes.
            is_whole = [len(parts[part].parts) == 1 for part in ready]
            task = partial(_summarise, ready, nested, run.groups.size, is_exact)
            totals = self.total(task, partial(_add_while_short, is_whole))
            for part, total in zip(ready, totals, strict=True):
                sampler = partial(RealRows.sample, part=part, nested=nested)
                summaries[part] = total or StreamedDistribution.read(
                    part.call, run.groups.size, self.total, sampler
                )
            summaries |= {p: replace(summaries[one], call=p.call) for p, one in sharing.items()}
        return summaries

    def _count(self, part: Part) -> Summary:
        """A count of rows, which the cells hold already."""
        cells = self._run.cells
        chosen = cells.selected_by([part]) & (self._group_of_cell >= 0)
        sample = Sample(self._group_of_cell[chosen], [], cells.weight[chosen], cells.rows[chosen])
        return summarise(part.call, sample, self._run.groups.size)


def _on_batch(
    task: Callable[[RealRows], T],
    cells: Cells,
    group_of_cell: Ints,
    dropping: Sequence[PlannedMatch],
    shard: Shard | None,
    batch: Batch,
) -> T:
    frame, cell = batch.covered, cells.of(batch)
    if shard is not None:
        linked = (pair for match in dropping for pair in shard.linked(match))
        blocks = [block for block, totals in linked if totals.outcome.unmatched.any()]
        kept = ~dropped_rows(blocks, cells, batch)
        frame, cell = keep_rows(frame, kept), cell[kept]
    if (group_of_cell < 0).any():  # a group of dropped recipients alone is not in the result
        kept = group_of_cell[cell] >= 0
        frame, cell = keep_rows(frame, kept), cell[kept]
    weights = weights_of(batch.plan.options, frame)
    return task(RealRows(batch, frame, cells, cell, group_of_cell[cell], weights))


def _summarise(
    parts: Sequence[Part], nested: Nested, groups: int, is_exact: bool, rows: RealRows
) -> list[Summary | None]:
    return [summarise(p.call, rows.sample(p, nested), groups, exact=is_exact) for p in parts]


def _sharing(parts: Mapping[Part, PlannedCall], ready: Sequence[Part]) -> dict[Part, Part]:
    """For each part, the first with the same summary. A value's quantiles all have one."""
    first: dict[Hashable, Part] = {}

    def summary_of(part: Part) -> Hashable:
        if part.call.function != "quantile" or len(parts[part].parts) > 1:
            return part
        return part.arguments, part.selectors, part.conditions, part.presence

    return {part: first.setdefault(summary_of(part), part) for part in ready}


def _add_while_short(
    may_wait: Sequence[bool], ours: list[Summary | None], theirs: list[Summary | None]
) -> list[Summary | None]:
    """Add summaries. A quantile's that would grow with the table is given up, and becomes None."""

    def sums() -> Iterator[Summary | None]:
        for waits, a, b in zip(may_wait, ours, theirs, strict=True):
            total = None if a is None or b is None else a + b
            yield None if total is None or (waits and is_too_long(total)) else total

    return list(sums())
