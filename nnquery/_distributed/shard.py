"""What a worker does with a shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from nnquery._arrays import Ints
from nnquery._correction.basis import Basis
from nnquery._distinct import Distinct
from nnquery._distributed.dealing import Rows
from nnquery._distributed.outline import Outline, outline_of
from nnquery._distributed.packing import unpack
from nnquery._distributed.table import ClusterTable
from nnquery._execution.groups import Grouping, Groups
from nnquery._execution.lending import Lent
from nnquery._execution.linking import Block, Blocks, Tally, blocks_of, borrowings_of, tally_batch
from nnquery._execution.survey import Survey, donors_of
from nnquery._execution.weighted import WeightedTable, reach
from nnquery._inference.influence import Influence
from nnquery._inference.linearised import Linearised
from nnquery._matching.metric import Metric
from nnquery._matching.support import Support
from nnquery._planning.plan import Match, Plan
from nnquery._remembering import Remembering
from nnquery._table.batches import Batch

# For each block, what describes the donors of all the shards.
Descriptions = Sequence[tuple[Support, Basis | None]]
# About how many times the donors' rows a shard takes, with its index and its flows.
_GROWTH = 4


@dataclass(frozen=True)
class Indexed:
    """A shard's donors, ready to be searched. All else in the survey is of the whole table."""

    plan: Plan
    survey: Survey
    blocks: Blocks

    def described(self, descriptions: Descriptions) -> Blocks:
        """The blocks, which then judge recipients against all the donors."""
        return [
            (match, replace(block, support=support, basis=basis))
            for (match, block), (support, basis) in zip(self.blocks, descriptions, strict=True)
        ]

    def __sizeof__(self) -> int:
        return _GROWTH * int(self.survey.donors.estimated_size())


class Shard(Remembering):
    """A shard whose recipients are matched. It stands in for the run in a task."""

    def __init__(
        self,
        descriptions: Descriptions,
        keys: Distinct | None,
        donors: Indexed,
        tallies: Sequence[Tally],
    ) -> None:
        super().__init__()
        self.plan, self.survey, self.tallies = donors.plan, donors.survey, tallies
        self._blocks, self._size = donors.described(descriptions), donors.__sizeof__()
        self.borrowings = borrowings_of(self.plan, self.survey, self._blocks, tallies)
        self.lent = lent_under(keys, self.plan, self.survey)

    def block(self, position: int) -> Block:
        """One of the blocks of all the matches."""
        return self._blocks[position][1]

    def table(self, match: Match, groups: Groups) -> WeightedTable:
        """The shard's part of a match's weighted table."""
        return WeightedTable(self.borrowings[match], [], self.survey.cells, self.lent, groups)

    def __sizeof__(self) -> int:
        return self._size


def call(packed: bytes, shard: Shard, rows: Rows | None = None) -> Any:
    """Run a task of the hollow run on a shard, or on one of its batches."""
    task = unpack(packed, lambda find: find(shard))
    return task() if rows is None else task(Batch(shard.plan, rows.frame))


def itself(shard: Shard) -> Shard:
    """The counterpart of the hollow run."""
    return shard


def linearised(
    table: WeightedTable, grouping: Grouping, influences: Sequence[Influence], _: Shard
) -> Linearised:
    """The counterpart of a hollow `Linearised`, given that of its table."""
    return Linearised(table, grouping, influences)


def donors_in(plan: Plan, rows: Rows) -> Rows:
    """The donors of one batch."""
    return Rows(donors_of(Batch(plan, rows.frame)))


def indexed(
    plan: Plan, whole: Survey, metrics: Mapping[tuple[str, ...], Metric], *donors: Rows
) -> Indexed:
    """Index a shard's donors, on the scales of the whole table."""
    own = replace(whole, donors=pl.concat([part.frame for part in donors], rechunk=True))
    return Indexed(plan, own, blocks_of(plan, own, metrics.__getitem__, ClusterTable.threads))


def outlines(donors: Indexed) -> list[Outline]:
    """The outline of each block's donors."""
    return [outline_of(block.matcher) for _, block in donors.blocks]


def tallied(descriptions: Descriptions, donors: Indexed, rows: Rows) -> list[Tally]:
    """Match one batch."""
    batch = Batch(donors.plan, rows.frame)
    return tally_batch(donors.described(descriptions), donors.survey.cells, batch)


def borrowed_keys(donors: Indexed) -> list[pl.Series]:
    """The values of the borrowed keys that the shard's donors have."""
    return Lent(donors.plan, donors.survey.donors, donors.survey.cells).keys.columns


def lent_under(keys: Distinct | None, plan: Plan, survey: Survey) -> Lent:
    """What some donors lend, with their borrowed keys numbered as among those of all the shards."""
    lent = Lent(plan, survey.donors, survey.cells)
    if keys is not None and lent.key_of is not None:
        lent.key_of = keys.find(lent.keys.columns, lent.keys.size)[lent.key_of]
        lent.keys = keys
    return lent


def digest(shard: Shard) -> tuple[list[Tally], list[Ints]]:
    """The tallies without their flows; and for each match, the cells in which donors count."""
    no_cells = np.zeros(shard.survey.cells.size, dtype=np.bool_)
    return (
        [replace(tally, flows=tally.flows.within(no_cells)) for tally in shard.tallies],
        [np.unique(borrowing.own_cells) for borrowing in shard.borrowings.values()],
    )


def reached(shard: Any, match: Match) -> list[tuple[Ints, Ints | None]]:
    """The pairs of a cell and a borrowed key that a match gives weight to, each once."""
    width = max(shard.lent.keys.size, 1)
    pairs = []
    for cells, keys in reach(shard.lent, shard.borrowings[match]):
        cell, key = np.divmod(np.unique(cells * width + (0 if keys is None else keys)), width)
        pairs.append((cell, None if keys is None else key))
    return pairs
