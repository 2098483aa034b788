"""A borrowed output's linearised value, for any cell, donor and result row."""

from collections.abc import Iterator, Sequence

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, offsets_of, renumber, sum_rows_by
from nnquery._correction.regression import Correction, Projection
from nnquery._execution.blocks import Block
from nnquery._execution.groups import Grouping
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import WeightedTable, Weighting
from nnquery._inference.influence import Influence
from nnquery._planning.plan import Plan


class Linearisation:
    """Names a sum of influences in one grouping set, so that each shard can evaluate it."""

    def __init__(
        self, weighting: Weighting, grouping: Grouping, influences: Sequence[Influence]
    ) -> None:
        self.weighting, self.grouping, self.influences = weighting, grouping, influences
        self._last: Linearised | None = None

    def on(self, shard: Shard) -> "Linearised":
        """Its values at one shard's donors."""
        if self._last is None or self._last.table.shard is not shard:
            self._last = Linearised(self.weighting.on(shard), self.grouping, self.influences)
        return self._last


def uncertain_terms(plan: Plan, grouping: Grouping, influences: Sequence[Influence]) -> list[int]:
    """The influences that depend on which donor a recipient has."""
    is_filtered = bool(plan.conditions) or bool(grouping.borrowed_of_key.any())
    return [n for n, each in enumerate(influences) if is_filtered or not each.is_plain_count]


class Linearised:
    """The sum of some influences, in one grouping set.

    Cells that it cannot tell apart are one *kind*. A kind counts to every result row with its own
    keys, so the rows are visited in *layers*, each of which gives a kind at most one row, or -1.

    Attributes:
        selected: for each influence, the kinds that pass its own filters.
        variant: the copy of the donors' rows that each kind borrows from.
        is_split: whether a borrowed key splits a kind among result rows.
        uncertain: the influences that depend on which donor a recipient has.
    """

    def __init__(
        self, table: WeightedTable, grouping: Grouping, influences: Sequence[Influence]
    ) -> None:
        self.table, self.grouping, self.influences = table, grouping, influences
        cells, lent = table.cells, table.values
        selected = [cells.selected_by([influence.part]) for influence in influences]
        self.cells = np.logical_or.reduce(selected)
        self.kind_of_cell, self.kinds = _classes(
            [grouping.own_of_cell, cells.pattern, lent.variant_of_cell, *selected]
        )
        self.complete = table.shard.complete_rows(table.match)
        self._example = np.zeros(self.kinds, dtype=np.int64)
        self._example[self.kind_of_cell] = np.arange(cells.size)
        self.own = grouping.own_of_cell[self._example]
        self.variant = lent.variant_of_cell[self._example]
        self.selected = [passes[self._example] for passes in selected]
        self.is_split = lent.key_of is not None and bool(grouping.borrowed_of_key.any())
        readings = [lent.read(influence.part) for influence in influences]
        self._counts = [counts for counts, _ in readings]
        self._values = [i.read(values) for i, (_, values) in zip(influences, readings, strict=True)]
        self.uncertain = uncertain_terms(table.shard.plan, grouping, influences)
        self._projections: dict[tuple[Correction, int], Projection] = {}

    @property
    def depth(self) -> int:
        """The most result rows that share their own keys."""
        return int(np.bincount(self.grouping.own).max(initial=0))

    def layers(self, pieces: Ints | None = None) -> Iterator[Ints]:
        """The row of each kind, layer by layer. Kinds in different `pieces` come separately."""
        own = self.grouping.own
        counts = np.bincount(own, minlength=self.own.max(initial=0) + 1)
        by_own, starts = np.append(np.argsort(own, kind="stable"), -1), offsets_of(counts)
        is_read = np.logical_or.reduce(self.selected)
        for rank in range(self.depth):
            has_row = is_read & (rank < counts[self.own])
            layer = by_own[np.where(has_row, starts[self.own] + rank, -1)]
            if pieces is None:
                yield layer
            else:
                yield from (np.where(pieces == p, layer, -1) for p in np.unique(pieces[has_row]))

    def by_kind(self, amounts: Floats) -> Floats:
        """The totals of a row of amounts for each cell."""
        return sum_rows_by(self.kind_of_cell, amounts, self.kinds)

    def read(self, term: int, variant: int, donors: Ints) -> tuple[Bools, list[Floats]]:
        """Which of some donors pass an influence's borrowed filters, and their values."""
        rows = variant * self.table.values.donors + donors
        return self._counts[term][rows], [values[rows] for values in self._values[term]]

    def counts(self, term: int, layer: Ints, kinds: Ints, donors: Ints) -> Bools:
        """Whether an influence's aggregate counts each of the survey's donors for each kind."""
        lent = self.table.values
        rows = lent.rows(self._example[kinds], donors) if lent.variants > 1 else donors
        counts = self.selected[term][kinds] & self._counts[term][rows]
        if self.is_split and lent.key_of is not None:
            keys = self.grouping.borrowed_of_key[lent.key_of[rows]]
            counts &= keys == self.grouping.borrowed[layer[kinds]]
        return counts

    def at(
        self, layer: Ints, kinds: Ints, donors: Ints, terms: Sequence[int] | None = None
    ) -> Floats:
        """The linearised value, or some of its terms, of the survey's donors for each kind."""
        lent, total = self.table.values, np.zeros(len(kinds))
        rows = lent.rows(self._example[kinds], donors) if lent.variants > 1 else donors
        for term in range(len(self.influences)) if terms is None else terms:
            with np.errstate(all="ignore"):
                values = self.influences[term].at(
                    layer[kinds], [v[rows] for v in self._values[term]]
                )
            total += np.where(self.counts(term, layer, kinds, donors), values, 0)
        return total

    def slopes(self, layer: Ints, block: Block, correction: Correction) -> Floats:
        """For each kind, the regression of its linearised value on a correction's basis."""
        label_of_key = self.grouping.borrowed_of_key
        totals = np.zeros((self.kinds, correction.width))
        for term in self.uncertain:
            if (correction, term) not in self._projections:
                self._projections[correction, term] = self.table.projection(
                    block, correction, self._counts[term], self._values[term], label_of_key
                )
            kinds = np.flatnonzero((layer >= 0) & self.selected[term])
            variants, rows = self.variant[kinds], layer[kinds]
            labels = variants * len(label_of_key) + self.grouping.borrowed[rows]
            with np.errstate(all="ignore"):
                projection = self._projections[correction, term]
                totals[kinds] += self.influences[term].project(projection, labels, rows)
        return totals @ correction.inverse


def _classes(columns: Sequence[Ints | Bools]) -> tuple[Ints, int]:
    """A dense code for each distinct row of some columns, and the number of codes."""
    codes, size = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column in columns:
        values, ranks = np.unique(column, return_inverse=True)
        present, codes = renumber(codes * len(values) + ranks, size * len(values))
        size = len(present)
    return codes, size
