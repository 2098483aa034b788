"""A plan's matches, carried out on a table: the state that every kind of answer starts from."""

import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from nnquery import _progress, _settings
from nnquery._arrays import Bools
from nnquery._execution.correction import Correction, Imbalance
from nnquery._execution.findings import match_findings
from nnquery._execution.groups import Groups
from nnquery._execution.lending import Lent
from nnquery._execution.linking import Borrowing, link
from nnquery._execution.own import OwnRows
from nnquery._execution.survey import Survey, survey
from nnquery._execution.weighted import WeightedTable, reach
from nnquery._findings import Findings
from nnquery._planning.plan import Match, Plan
from nnquery._remembering import Remembering
from nnquery._table.batches import Batches, batches_of
from nnquery._table.interface import Table

T = TypeVar("T")

RAKING_FAILED = (
    "`debias` could not balance the covariates by raking, since the recipients lie beyond the "
    "donors that they use. It fell back on a regression, which extrapolates and can give negative "
    "weights. Match on fewer covariates, or filter to where there are donors."
)


class Run(Remembering):
    """Reads the table and links its recipients.

    Attributes:
        findings: what the user must be told; later steps add to it.
    """

    def __init__(self, plan: Plan, table: Table) -> None:
        super().__init__()
        self.plan = plan
        with _progress.watched():
            self.batches, self.survey, self.borrowings = self._match(table)
        self.cells = self.survey.cells
        self.findings = Findings(list(map(str, self.survey.findings)))
        for borrowing in self.borrowings.values():
            self.findings.match += match_findings(plan, self.cells, borrowing)

    def _match(self, table: Table) -> tuple[Batches, Survey, dict[Match, Borrowing]]:
        batches = batches_of(self.plan, table)
        found = survey(self.plan, batches)
        threads = _settings.current().threads or table.threads
        return batches, found, link(self.plan, batches, found, threads)

    @cached_property
    def lent(self) -> Lent:
        """The values that donors lend."""
        return Lent(self.plan, self.survey.donors, self.cells)

    @cached_property
    def groups(self) -> Groups:
        """The rows of the result."""
        lent = self.lent
        return Groups(self.plan, self.cells, lent, self.borrowings.values(), partial(reach, lent))

    @cached_property
    def own_rows(self) -> OwnRows:
        """The rows that own outputs count."""
        blocks = [pair for borrowing in self.borrowings.values() for pair in borrowing.blocks]
        drops = self.plan.options.unmatched == "drop"
        dropping = [block for block, tally in blocks if drops and tally.unmatched.any()]
        group_of_cell = self.groups.find(np.arange(self.cells.size))
        return OwnRows(self.cells, group_of_cell, self.groups.size, dropping)

    def over_donors(self, task: Callable[[], T], add: Callable[[T, T], T] = operator.add) -> T:
        """Compute a sum over the donors.

        Where a cluster has split them, the task runs on each shard, with that shard's run, blocks,
        weighted table and linearised values in place of those that it holds.
        """
        return task()

    def corrections(self, match: Match, cells: Bools) -> list[Correction]:
        """With `debias`, a correction for each block that has matched recipients in some cells."""

        def correct() -> list[Correction]:
            blocks = self.borrowings[match].blocks
            imbalances = (Imbalance(block, tally, cells) for block, tally in blocks)
            return [Correction(found) for found in imbalances if len(found.sites)]

        return self.remember((match, cells.tobytes()), correct) if self.plan.options.debias else []

    def weighted_table(self, match: Match, cells: Bools) -> WeightedTable:
        """A match's weights, corrected for some cells if `debias` is on."""
        corrections = self.corrections(match, cells)
        return WeightedTable(
            self.borrowings[match], corrections, self.cells, self.lent, self.groups
        )
