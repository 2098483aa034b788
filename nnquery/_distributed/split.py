"""The runner whose donors are split among the workers.

A recipient's donors, and a donor's neighbours, are in its own stratum. So each shard can be matched
alone, given what was learnt from the whole table: the scales, the cells and the donors' margins.
Every aggregate and variance is then a sum over the shards, and this process never holds a donor.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar, cast

import polars as pl

from nnquery._distributed.jobs import Cluster, Future, Sum
from nnquery._distributed.sharding import Rows, count_strata, shuffle
from nnquery._distributed.table import ClusterTable, RemoteBatches
from nnquery._execution.first_pass import FirstPass, donors_of
from nnquery._execution.linking import LinkTotals, link_batch
from nnquery._execution.runner import Runner
from nnquery._execution.shard import Shard
from nnquery._planning.plan import Plan
from nnquery._table.batches import Batch, add_each

T = TypeVar("T")
# For each shard, its batches on the workers, each with its number of rows.
Shuffled = Sequence[Sequence[tuple[Future, int]]]


class DaskRunner(Runner):
    """Shards of whole strata of `exact`, which stay on the workers with their recipients."""

    def __init__(self, plan: Plan, table: ClusterTable) -> None:
        self._partitions, self._cluster = table.batches(plan), table.cluster
        super().__init__(plan, self._partitions, table.threads)

    def read(self, task: Callable[[Batch], FirstPass]) -> FirstPass:
        found, self._strata = count_strata(self.plan, self._partitions, task)
        return found

    def index(self, build: Callable[[pl.DataFrame], Shard]) -> None:
        plan, cluster = self.plan, self._cluster
        self._rows = shuffle(plan, self._partitions, self._strata, cluster)
        self.batches = _ShuffledBatches(plan, self._rows, cluster)
        extract = cluster.job("donors", partial(_donors, plan))
        index = cluster.job("preparing", partial(_built, build))
        self._shards = [index(*(extract(rows) for rows, _ in own)) for own in self._rows]

    def update(self, change: Callable[[Shard], Shard]) -> None:
        self._shards = list(map(self._cluster.job("shard", change), self._shards))

    def link(self) -> None:
        cluster = self._cluster
        match, add = (
            cluster.job("matching", partial(_on_rows, _link)),
            cluster.job("adding", add_each),
        )
        sums = [Sum(add) for _ in self._shards]
        cluster.follow(
            "matching",
            (
                (total.including(match(shard, rows)), count)
                for total, shard, own in zip(sums, self._shards, self._rows, strict=True)
                for rows, count in own
            ),
        )
        totals = [total.whole() for total in sums]
        self._shards = list(map(cluster.job("shard", Shard.with_totals), self._shards, totals))

    def over_shards(self, task: Callable[[Shard], T], add: Callable[[T, T], T] = operator.add) -> T:
        job = self._cluster.job("summing", task)
        return self._total(((job(shard), 0) for shard in self._shards), add)

    def over_batches(
        self, task: Callable[[Shard, Batch], T], add: Callable[[T, T], T] = operator.add
    ) -> T:
        job = self._cluster.job("summing", partial(_on_rows, task))
        pairs = zip(self._shards, self._rows, strict=True)
        return self._total(((job(shard, rows), n) for shard, own in pairs for rows, n in own), add)

    def _total(self, tasks: Iterator[tuple[Future, int]], add: Callable[[T, T], T]) -> T:
        return cast(T, self._cluster.total("summing", tasks, self._cluster.job("adding", add)))


class _ShuffledBatches(RemoteBatches):
    """The shards' rows, which are on the workers. They hold every row that the query covers."""

    def __init__(self, plan: Plan, rows: Shuffled, cluster: Cluster) -> None:
        super().__init__(plan, cluster)
        self._rows = rows

    def started(self, task: Callable[[Batch], object], name: str) -> Iterator[tuple[Future, int]]:
        job = self._cluster.job(name, partial(_on_batch, self._plan, task))
        return ((job(rows), count) for own in self._rows for rows, count in own)


def _donors(plan: Plan, rows: Rows) -> Rows:
    return Rows(donors_of(Batch(plan, rows.frame)))


def _built(build: Callable[[pl.DataFrame], Shard], *donors: Rows) -> Shard:
    return build(pl.concat([part.frame for part in donors], rechunk=True))


def _link(shard: Shard, batch: Batch) -> list[LinkTotals]:
    return link_batch(shard.blocks, shard.cells, batch)


def _on_batch(plan: Plan, task: Callable[[Batch], T], rows: Rows) -> T:
    return task(Batch(plan, rows.frame))


def _on_rows(task: Callable[[Shard, Batch], T], shard: Shard, rows: Rows) -> T:
    return task(shard, Batch(shard.plan, rows.frame))
