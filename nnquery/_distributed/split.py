"""A run whose donors are split among the workers.

A recipient's donors, and a donor's neighbours, are in its own stratum. So each shard can be matched
alone, given what was learnt from the whole table: the scales, the cells and the donors' outline.
Every aggregate and variance is then a sum over the shards.

This process holds a *hollow* run: one that has the totals for each cell, but no donor. When a task
goes to a shard, the hollow objects in it are swapped for the shard's own.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl

from nnquery._aggregates.summary import Summary
from nnquery._arrays import Bools, Ints
from nnquery._correction.basis import Basis
from nnquery._distinct import Distinct
from nnquery._distributed import shard as on_worker
from nnquery._distributed.dealing import deal, survey_strata
from nnquery._distributed.jobs import Cluster, Future, Job, Sum
from nnquery._distributed.outline import merged
from nnquery._distributed.shard import Shard
from nnquery._distributed.table import ClusterTable, RemoteBatches
from nnquery._execution.groups import Groups
from nnquery._execution.lending import Lent
from nnquery._execution.linking import Block, Blocks, Borrowing, blocks_of, borrowings_of
from nnquery._execution.run import Run
from nnquery._execution.scaling import Scaling
from nnquery._execution.survey import Survey
from nnquery._execution.weighted import WeightedTable
from nnquery._inference.linearised import Linearised
from nnquery._matching.support import Support
from nnquery._planning.plan import Match, Plan, PlannedCall
from nnquery._table.batches import Batch, Batches, add_each
from nnquery._table.interface import Table

T = TypeVar("T")


class SplitRun(Run):
    """The hollow run."""

    def __init__(self, plan: Plan, table: ClusterTable) -> None:
        self._cluster = table.cluster
        self._keys: Distinct | None = None
        super().__init__(plan, table)

    def _match(self, table: Table) -> tuple[Batches, Survey, dict[Match, Borrowing]]:
        plan, cluster = self.plan, self._cluster
        partitions = cast(ClusterTable, table).batches(plan)
        found, strata = survey_strata(plan, partitions)
        scaling = Scaling(plan, partitions, found.profiles)
        hollow = blocks_of(plan, found, scaling.metric, table.threads)
        self._rows = deal(plan, partitions, strata, cluster)

        extract = cluster.job("donors", partial(on_worker.donors_in, plan))
        index = cluster.job("preparing", partial(on_worker.indexed, plan, found, scaling.metrics))
        indexed = [index(*(extract(rows) for rows, _ in own)) for own in self._rows]
        hollow = self._described(hollow, indexed)
        tallies = self._tallies(hollow, indexed)

        self._keys = self._borrowed_keys(indexed)
        assemble = cluster.job("shard", partial(Shard, _descriptions(hollow), self._keys))
        self._shards = list(map(assemble, indexed, tallies))
        totals, own_cells = zip(*self._each(on_worker.digest, self._shards), strict=True)
        borrowings = borrowings_of(plan, found, hollow, reduce(add_each, totals))
        for match, cells in zip(plan.matches, zip(*own_cells, strict=True), strict=True):
            borrowings[match] = replace(borrowings[match], own_cells=reduce(np.union1d, cells))
        return _ShardBatches(cluster, self._started), found, borrowings

    @cached_property
    def lent(self) -> Lent:
        return on_worker.lent_under(self._keys, self.plan, self.survey)

    @cached_property
    def groups(self) -> Groups:
        def reach(borrowing: Borrowing) -> list[tuple[Ints, Ints | None]]:
            return self.over_donors(partial(on_worker.reached, self, borrowing.match))

        return Groups(self.plan, self.cells, self.lent, self.borrowings.values(), reach)

    def weighted_table(self, match: Match, cells: Bools) -> WeightedTable:
        return _SplitTable(self, match)

    def over_donors(self, task: Callable[[], T], add: Callable[[T, T], T] = operator.add) -> T:
        job = self._job("summing", task)
        tasks = ((job(shard), 0) for shard in self._shards)
        return cast(T, self._cluster.total("summing", tasks, self._cluster.job("adding", add)))

    def _described(self, hollow: Blocks, indexed: Sequence[Future]) -> Blocks:
        """The blocks, with the support and the basis of all the shards' donors."""
        outlines = zip(*self._each(on_worker.outlines, indexed), strict=True)
        blocks = []
        for (match, block), parts in zip(hollow, outlines, strict=True):
            donors = block.matcher.metric.axes, *merged(parts)
            basis = None if block.basis is None else Basis(*donors, extended=False)
            blocks.append((match, replace(block, support=Support(*donors), basis=basis)))
        return blocks

    def _tallies(self, hollow: Blocks, indexed: Sequence[Future]) -> list[Future]:
        """Match the recipients. Each shard's tallies stay on the workers."""
        cluster = self._cluster
        match = cluster.job("matching", partial(on_worker.tallied, _descriptions(hollow)))
        add = cluster.job("adding", add_each)
        sums = [Sum(add) for _ in indexed]
        cluster.follow(
            "matching",
            (
                (total.including(match(donors, rows)), count)
                for total, donors, own in zip(sums, indexed, self._rows, strict=True)
                for rows, count in own
            ),
        )
        return [total.whole() for total in sums]

    def _borrowed_keys(self, indexed: Sequence[Future]) -> Distinct | None:
        if not self.plan.borrowed_keys:
            return None
        parts = zip(*self._each(on_worker.borrowed_keys, indexed), strict=True)
        columns = [pl.concat(column) for column in parts]
        keys = Distinct(columns, len(columns[0]))
        keys.take_codes()
        return keys

    def _each(self, function: Callable[[Any], T], shards: Sequence[Future]) -> list[T]:
        cluster = self._cluster
        return cluster.gather([cluster.start(function.__name__, function, s) for s in shards])

    def _started(self, task: Callable[[Batch], object], name: str) -> Iterator[tuple[Future, int]]:
        job = self._job(name, task)
        for shard, own in zip(self._shards, self._rows, strict=True):
            yield from ((job(shard, rows), count) for rows, count in own)

    def _job(self, name: str, task: Callable[..., object]) -> Job:
        packed = self._cluster.packer.pack(task, self._counterpart)
        return self._cluster.job(name, partial(on_worker.call, packed))

    def _counterpart(self, part: object) -> Callable[[Shard], object] | None:
        """For a hollow object, how a shard finds its own."""
        if part is self:
            return on_worker.itself
        if isinstance(part, Block):
            blocks = [block for each in self.borrowings.values() for block, _ in each.blocks]
            return partial(Shard.block, position=blocks.index(part))
        if isinstance(part, WeightedTable):
            return partial(Shard.table, match=part.borrowing.match, groups=part.groups)
        if isinstance(part, Linearised):
            return partial(on_worker.linearised, part.table, part.grouping, part.influences)
        # Sent as they are, these would give sums over no donors.
        assert not isinstance(part, Borrowing | Lent | Survey)
        return None


class _SplitTable(WeightedTable):
    """A hollow table, whose summaries come from the shards."""

    def __init__(self, run: SplitRun, match: Match) -> None:
        super().__init__(run.borrowings[match], [], run.cells, run.lent, run.groups)
        self._run = run

    def summarise(self, call: PlannedCall, nested: Mapping[PlannedCall, pl.Series]) -> Summary:
        return self._run.over_donors(partial(WeightedTable.summarise, self, call, nested))


class _ShardBatches(RemoteBatches):
    """The shards' rows, which are on the workers. They hold every row that the query covers."""

    def __init__(
        self, cluster: Cluster, start: Callable[..., Iterator[tuple[Future, int]]]
    ) -> None:
        super().__init__(cluster)
        self._start = start

    def started(self, task: Callable[[Batch], object], name: str) -> Iterator[tuple[Future, int]]:
        return self._start(task, name)


def _descriptions(blocks: Blocks) -> on_worker.Descriptions:
    return [(block.support, block.basis) for _, block in blocks]
