"""A table in partitions, which the workers read for themselves."""

import operator
import pickle
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar, cast

import polars as pl

from nnquery import _progress
from nnquery._distributed.jobs import Client, Cluster, Future
from nnquery._errors import InputError
from nnquery._planning.plan import Field, Plan
from nnquery._table.batches import Batch, Batches, batch_rows, scanned_fields
from nnquery._table.interface import Table
from nnquery._table.rereading import Fingerprint

T = TypeVar("T")
Partition = tuple[Table, int]
_FirstReading = tuple[list[Fingerprint], T]


@dataclass(frozen=True)
class ClusterTable:
    """A `Table` whose passes run on a cluster.

    Attributes:
        whole: the table as this process would read it.
        partitions: for some fields, cuts it into at least one table of at most so many rows. Gives
            each, which can be pickled, with its number of rows.
    """

    client: Client
    whole: Table
    partitions: Callable[[Collection[Field], int], Sequence[Partition]]
    # Dask runs a task on each of a worker's threads.
    threads = 1

    def scan(self, fields: Mapping[str, Field]) -> Iterable[pl.DataFrame]:
        """Read the table here."""
        return self.whole.scan(fields)

    @cached_property
    def cluster(self) -> Cluster:
        """This table's use of the client."""
        if self.client.status != "running":
            raise InputError(f"`client` is {self.client.status}. Connect a new one.")
        return Cluster(self.client)

    def batches(self, plan: Plan) -> "PartitionBatches":
        """A batch for each partition. They do not depend on the cluster, so nor does any sum."""
        partitions = self.partitions(plan.names, batch_rows(plan))
        return PartitionBatches(plan, partitions, self.cluster)


class RemoteBatches(Batches):
    """Batches that are on the workers."""

    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        super().__init__(plan)
        self._cluster = cluster

    @abstractmethod
    def started(self, task: Callable[[Batch], object], name: str) -> Iterator[tuple[Future, int]]:
        """Start a task on each batch in turn. Gives its future, and the batch's rows."""

    def map(self, task: Callable[[Batch], T], label: str = "summing") -> Iterator[T]:
        with self._cluster.cancelling():
            waiting = list(self.started(task, label))[::-1]
            _progress.begin(label, sum(rows for _, rows in waiting))
            while waiting:
                future, rows = waiting.pop()
                yield future.result()
                _progress.advance(rows)
            _progress.begin("computing")

    def total(
        self,
        task: Callable[[Batch], T],
        add: Callable[[T, T], T] = operator.add,
        label: str = "summing",
    ) -> T:
        cluster = self._cluster
        with cluster.cancelling():
            adding = cluster.job("adding", add)
            return cast(T, cluster.total(label, self.started(task, label), adding))


class PartitionBatches(RemoteBatches):
    """Batches that are read from the files in each pass."""

    def __init__(self, plan: Plan, partitions: Sequence[Partition], cluster: Cluster) -> None:
        super().__init__(plan, cluster)
        self._partitions = [(pickle.dumps(table), rows) for table, rows in partitions]
        self._first_reading: list[Fingerprint] = []

    def total(
        self,
        task: Callable[[Batch], T],
        add: Callable[[T, T], T] = operator.add,
        label: str = "summing",
    ) -> T:
        if self._first_reading:
            return super().total(task, add, label)
        cluster = self._cluster
        with cluster.cancelling():
            job = cluster.job(label, partial(_read_first, self._plan, task))
            tasks = ((job(packed), rows) for packed, rows in self._partitions)
            adding = cluster.job("adding", partial(_add_first, add))
            self._first_reading, total = cluster.total(label, tasks, adding)
            return cast(T, total)

    def started(self, task: Callable[[Batch], object], name: str) -> Iterator[tuple[Future, int]]:
        job = self._cluster.job(name, partial(_read_again, self._plan, task))
        pairs = zip(self._partitions, self._first_reading, strict=True)
        return ((job(packed, first), rows) for (packed, rows), first in pairs)


def _read(plan: Plan, packed: bytes) -> pl.DataFrame:
    table: Table = pickle.loads(packed)
    return pl.concat(table.scan(scanned_fields(plan))).rechunk()


def _read_first(plan: Plan, task: Callable[[Batch], T], packed: bytes) -> _FirstReading[T]:
    frame = _read(plan, packed)
    return [Fingerprint.of(frame)], task(Batch(plan, frame))


def _add_first(
    add: Callable[[T, T], T], ours: _FirstReading[T], theirs: _FirstReading[T]
) -> _FirstReading[T]:
    return ours[0] + theirs[0], add(ours[1], theirs[1])


def _read_again(plan: Plan, task: Callable[[Batch], T], packed: bytes, first: Fingerprint) -> T:
    frame = _read(plan, packed)
    first.require_same(Fingerprint.of(frame))
    return task(Batch(plan, frame))
