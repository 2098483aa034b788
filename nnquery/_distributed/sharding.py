"""Shuffles a table's rows into shards, each of which has some whole strata of `exact`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, Members, sum_by
from nnquery._distinct import Distinct
from nnquery._distributed.jobs import Cluster, Future
from nnquery._distributed.table import PartitionBatches
from nnquery._execution.first_pass import FirstPass, is_kept, joined
from nnquery._planning.plan import Plan, scan_name
from nnquery._table.batches import Batch, batch_rows, is_covered, keep_rows
from nnquery._table.columns import nan_as_null

SHARD_DONORS = 1_000_000


@dataclass(frozen=True)
class Rows:
    """Scanned rows that wait on a worker. Dask places and spills them by their size."""

    frame: pl.DataFrame

    def __sizeof__(self) -> int:
        return int(self.frame.estimated_size())


class Strata(NamedTuple):
    """The strata that have donors, in order, and the number of donors in each."""

    distinct: Distinct
    donors: Floats

    @classmethod
    def of(cls, columns: list[pl.Series], donors: Floats | None) -> "Strata":
        """Total the donors of rows, each of which is one unless `donors` says."""
        distinct = Distinct(columns, len(columns[0]))
        return cls(distinct, sum_by(distinct.take_codes(), donors, distinct.size))

    def shards(self) -> Ints:
        """Each stratum's shard. Neighbours stay together, as they often are in the files."""
        before = np.cumsum(self.donors) - self.donors
        return np.unique(before // SHARD_DONORS, return_inverse=True)[1]


def count_strata(
    plan: Plan, batches: PartitionBatches, read: Callable[[Batch], FirstPass]
) -> tuple[FirstPass, Strata]:
    """The first pass, in which the donors are counted but not collected."""
    found, strata = batches.total(
        partial(_count_donors, read), partial(_add_counts, plan), "reading"
    )
    return found, strata


def shuffle(
    plan: Plan, batches: PartitionBatches, strata: Strata, cluster: Cluster
) -> list[list[tuple[Future, int]]]:
    """For each shard, at least one batch of its `Rows` and their number, in the table's order."""
    shard_of = strata.shards()
    count = int(shard_of.max(initial=0)) + 1
    task = partial(_split_batch, strata.distinct, shard_of, count)
    split = list(batches.started(task, "shuffling"))
    heights = [cluster.start("heights", _heights, pieces) for pieces, _ in split]
    cluster.follow("shuffling", zip(heights, (rows for _, rows in split), strict=True))
    shards = []
    for shard, column in enumerate(zip(*cluster.gather(heights), strict=True)):
        own = []
        for run in _runs(column, batch_rows(plan)):
            pieces = [cluster.start("piece", operator.getitem, split[i][0], shard) for i in run]
            own.append((cluster.start("rows", _stacked, *pieces), sum(column[i] for i in run)))
        shards.append(own)
    return shards


def _runs(heights: tuple[int, ...], most: int) -> list[list[int]]:
    """The positions of the pieces that have rows, in runs of at most so many rows."""
    runs: list[list[int]] = []
    room = 0
    for position, height in enumerate(heights):
        if height > room:
            runs.append([])
            room = most
        if height:
            runs[-1].append(position)
            room -= height
    return runs or [[0]]


def _exact_values(plan: Plan, frame: pl.DataFrame) -> list[pl.Series]:
    return [nan_as_null(frame[scan_name(name)]) for name in plan.options.exact]


def _count_donors(read: Callable[[Batch], FirstPass], batch: Batch) -> tuple[FirstPass, Strata]:
    part = read(batch)
    [(_, donors)] = part.donors
    strata = Strata.of(_exact_values(batch.plan, donors), None)
    return replace(part, donors=[]), strata


def _add_counts(
    plan: Plan, first: tuple[FirstPass, Strata], second: tuple[FirstPass, Strata]
) -> tuple[FirstPass, Strata]:
    ours, theirs = first[1], second[1]
    pairs = zip(ours.distinct.columns, theirs.distinct.columns, strict=True)
    strata = Strata.of([pl.concat(pair) for pair in pairs], np.append(ours.donors, theirs.donors))
    return joined(plan, first[0], second[0]), strata


def _split_batch(strata: Distinct, shard_of: Ints, count: int, batch: Batch) -> list[Rows]:
    plan = batch.plan
    is_needed = is_kept(plan, batch.frame) | is_covered(plan, batch.frame)
    frame = keep_rows(batch.frame[list(plan.names.values())], is_needed)
    # The rows of strata that have no donor go to the first shard, where they are unmatched.
    shard = np.append(shard_of, 0)[strata.find(_exact_values(plan, frame), frame.height)]
    members = Members(shard, count)
    return [Rows(frame[members[number]]) for number in range(count)]


def _heights(pieces: list[Rows]) -> list[int]:
    return [piece.frame.height for piece in pieces]


def _stacked(*pieces: Rows) -> Rows:
    return Rows(pl.concat([piece.frame for piece in pieces], rechunk=True))
