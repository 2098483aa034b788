"""Where a plan's donors are held, and where the tasks on them and on its batches run."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import polars as pl

from nnquery._execution.first_pass import FirstPass, joined
from nnquery._execution.linking import link_batch
from nnquery._execution.shard import Shard
from nnquery._planning.options import Dividing
from nnquery._planning.plan import Plan
from nnquery._table.batches import Batch, Batches, add_each

T = TypeVar("T")


class Runner(ABC):
    """Holds shards of donors. `read`, `index`, `update` and `link` make them, in that order.

    A task may run in another process. So it must pickle, and give all that it finds as its result.
    Results are added in order, but in any brackets.

    Attributes:
        batches: the table's. Once the donors are indexed, they may hold only the covered rows.
        threads: how many one search may use.
    """

    def __init__(self, plan: Plan, batches: Batches, threads: int) -> None:
        self.plan, self.batches, self.threads = plan, batches, threads

    def divide_by(self, dividing: tuple[Dividing, ...]) -> None:
        """Give the rows' patterns bits for some covariates' gaps. A first pass must follow."""
        query = replace(self.plan.query, options=replace(self.plan.options, dividing=dividing))
        self.plan = replace(self.plan, query=query)
        self.batches.replan(self.plan)

    @abstractmethod
    def read(self, task: Callable[[Batch], FirstPass]) -> FirstPass:
        """Make the first pass. The donors stay with the runner."""

    @abstractmethod
    def index(self, build: Callable[[pl.DataFrame], Shard]) -> None:
        """Make a shard of each set of donors."""

    @abstractmethod
    def update(self, change: Callable[[Shard], Shard]) -> None:
        """Put a changed shard in the place of each."""

    @abstractmethod
    def link(self) -> None:
        """Make the second pass, which gives each shard its totals."""

    @abstractmethod
    def over_shards(self, task: Callable[[Shard], T], add: Callable[[T, T], T] = operator.add) -> T:
        """The sum of a task's results for each shard."""

    @abstractmethod
    def over_batches(
        self, task: Callable[[Shard, Batch], T], add: Callable[[T, T], T] = operator.add
    ) -> T:
        """The sum of a task's results for each batch, with the shard that holds its donors."""


class LocalRunner(Runner):
    """All the donors as one `shard`, in this process. The batches may be read anywhere."""

    shard: Shard
    donors: pl.DataFrame

    def read(self, task: Callable[[Batch], FirstPass]) -> FirstPass:
        found: FirstPass = self.batches.total(task, partial(joined, self.plan), "reading")
        self.donors = found.all_donors()
        found.donors.clear()
        return found

    def index(self, build: Callable[[pl.DataFrame], Shard]) -> None:
        self.shard = build(self.donors)

    def update(self, change: Callable[[Shard], Shard]) -> None:
        self.shard = change(self.shard)

    def link(self) -> None:
        if (shard := self.shard).blocks:
            # The blocks alone are sent: a worker has no use here for the donors' rows.
            task = partial(link_batch, shard.blocks, shard.cells)
            self.shard = shard.with_totals(self.batches.total(task, add_each, "matching"))

    def over_shards(self, task: Callable[[Shard], T], add: Callable[[T, T], T] = operator.add) -> T:
        return task(self.shard)

    def over_batches(
        self, task: Callable[[Shard, Batch], T], add: Callable[[T, T], T] = operator.add
    ) -> T:
        return self.batches.total(partial(task, self.shard), add)
