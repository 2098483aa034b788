"""Which of a match's recipients found donors, and what the user must be told of that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats
from nnquery._execution.blocks import PlannedBlock
from nnquery._execution.cells import Cells
from nnquery._execution.linking import RECIPIENTS, Outcome, merge_strata
from nnquery._findings import Finding
from nnquery._findings.groups import Keys
from nnquery._findings.matching import Extrapolation, GroupsWithoutDonors, SmallStrata, Unmatched
from nnquery._matching.learned.axes import LearnedAxes
from nnquery._matching.support import Support
from nnquery._planning.plan import Field, Plan
from nnquery._thresholds import FEW_DONORS, NOTABLE_SHARE


@dataclass(frozen=True)
class Coverage:
    """One match, cell by cell, over all the shards."""

    cells: Cells
    blocks: list[tuple[PlannedBlock, Support, Outcome]]

    @cached_property
    def unmatched(self) -> Floats:
        """The number of recipients without a donor."""
        return sum((outcome.unmatched for *_, outcome in self.blocks), np.zeros(self.cells.size))

    @cached_property
    def is_searched(self) -> Bools:
        """Whether donors were sought for its rows."""
        none = np.zeros(self.cells.size, dtype=np.bool_)
        return np.asarray(np.logical_or.reduce([none, *(b.cells for b, *_ in self.blocks)]))

    @property
    def borrows(self) -> Bools:
        """Whether any of its rows found donors."""
        return self.is_searched & (self.unmatched < self.cells.rows)

    def findings(self, plan: Plan) -> Iterator[Finding]:
        """What is doubtful in the match."""
        options, outcomes = plan.options, [outcome for *_, outcome in self.blocks]
        if unmatched := int(self.unmatched.sum()):
            strata = _strata(plan, [outcome.empty_strata for outcome in outcomes])
            rows = int(self.cells.rows.sum())
            yield Unmatched(unmatched, rows, strata, options.max_distance, options.unmatched)
        small = [outcome.small_strata for outcome in outcomes]
        if recipients := sum(int(part[RECIPIENTS].sum()) for part in small):
            yield SmallStrata(recipients, FEW_DONORS, _strata(plan, small))
        yield from self._of_support()
        for _, support, outcome in self.blocks:
            if isinstance(axes := support.axes, LearnedAxes) and plan.takes_rows_as_independent:
                yield from axes.learned.doubts
            levels = support.axes.levels, support.margins.levels, outcome.exposure.levels
            for axis, donors, counts in zip(*levels, strict=True):
                bare = np.flatnonzero((donors == 0) & (counts > 0))
                if len(bare) and Field(axis.name) in plan.keys and options.keys == "own":
                    values = tuple(axis.values.gather(bare))
                    yield GroupsWithoutDonors(axis.name, values, int(counts[bare].sum()))

    def _of_support(self) -> Iterator[Finding]:
        """Each block's findings. Those of extrapolation are counted over all the blocks."""
        total = sum(outcome.exposure.recipients for *_, outcome in self.blocks)
        pooled: dict[Extrapolation, list[Extrapolation]] = {}
        for _, support, outcome in self.blocks:
            found, axes = support.findings(outcome.exposure), support.axes
            for each in axes.findings(found) if isinstance(axes, LearnedAxes) else found:
                if isinstance(each, Extrapolation):
                    subject = replace(each, recipients=0, matched=total, levels=())
                    pooled.setdefault(subject, []).append(each)
                else:
                    yield each
        for subject, parts in pooled.items():
            levels = tuple(dict.fromkeys(level for part in parts for level in part.levels))
            if (count := sum(part.recipients for part in parts)) > NOTABLE_SHARE * total:
                yield replace(subject, recipients=count, levels=levels)


def _strata(plan: Plan, parts: Sequence[pl.DataFrame]) -> Keys:
    strata = merge_strata(*parts)
    if not (names := strata.columns[:-1]):
        return Keys()
    texts = {name: field.text for field, name in plan.names.items()}
    return Keys.of([texts[name] for name in names], strata[names].get_columns())
