"""A borrowed output's linearised value `z`, for any cell, donor and result row."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints, examples_of, offsets_of, sum_rows_by
from nnquery._correction.regression import Correction, Projection, Regressors
from nnquery._distinct import Distinct
from nnquery._execution.blocks import Block
from nnquery._execution.groups import Grouping
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import WeightedTable, Weighting
from nnquery._inference.influence import Influence, by_aggregate, read_own
from nnquery._planning.plan import Plan


class Linearisation:
    """Names a sum of influences in one grouping set, so that each shard can evaluate it."""

    def __init__(
        self, weighting: Weighting, grouping: Grouping, influences: Sequence[Influence]
    ) -> None:
        self.weighting, self.grouping, self.influences = weighting, grouping, influences
        self._last: Linearised | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last": None}

    def on(self, shard: Shard) -> "Linearised":
        """Its values at one shard's donors."""
        last = self._last
        if last is None or last.table.shard is not shard:
            last = self._last = Linearised(self.weighting.on(shard), self.grouping, self.influences)
        return last


def is_filtered(plan: Plan, grouping: Grouping) -> bool:
    """Whether a borrowed filter or key of the query decides where a recipient counts."""
    return bool(plan.conditions) or bool(grouping.borrowed_of_key.any())


def uncertain_terms(plan: Plan, grouping: Grouping, influences: Sequence[Influence]) -> list[int]:
    """The influences that depend on which donor a recipient has."""
    filtered = is_filtered(plan, grouping)
    borrowed = ((n, each) for n, each in enumerate(influences) if not each.part.is_own)
    return [n for n, each in borrowed if filtered or not each.is_plain_count]


class Component(NamedTuple):
    """Borrowed terms with one own factor `f`: `z` is the sum, over components, of `f` times these.

    Attributes:
        factor: its position among the plan's; None stands for 1.
        uncertain: those of the terms that depend on which donor a recipient has.
        selected: the classes that any of those counts.
    """

    factor: int | None
    terms: list[int]
    uncertain: list[int]
    selected: Bools


class Linearised:
    """The sum of some influences, its *terms*, in one grouping set.

    Cells that it cannot tell apart are one *class*. A class counts to every result row with its own
    keys, so the rows are visited in *layers*, each of which gives a class at most one row, or -1.

    Attributes:
        selected: for each term, the classes that pass its own filters.
        cells: the cells that any borrowed term counts.
        own_keys: each class's code for them.
        variant: the copy of the donors' rows that each class borrows from.
        is_split: whether a borrowed key splits a class among result rows.
        aggregates: for each aggregate, the terms that count its rows.
    """

    def __init__(
        self, table: WeightedTable, grouping: Grouping, influences: Sequence[Influence]
    ) -> None:
        self.table, self.grouping, self.influences = table, grouping, influences
        cells, values, self.plan = table.cells, table.values, table.shard.plan
        selected = [cells.selected_by([influence.part]) for influence in influences]
        self.own_terms = [n for n, each in enumerate(influences) if each.part.is_own]
        self.cells = cells.selected_by(i.part for i in influences if not i.part.is_own)
        is_complete = cells.patterns.is_complete(cells.pattern, table.match.columns)
        variant = np.where(is_complete, values.variant_if_complete, values.variant_of_cell)
        columns = grouping.own_of_cell, cells.pattern, variant, *selected
        classes = Distinct(list(map(pl.Series, columns)), cells.size)
        self.class_of_cell, self.classes = classes.codes, classes.size
        self.complete = table.shard.complete_rows(table.match)
        example = examples_of(self.class_of_cell, self.classes)
        self.own_keys = grouping.own_of_cell[example]
        self.variant = variant[example]
        self.selected = [passes[example] for passes in selected]
        self.is_split = values.key_of is not None and bool(grouping.borrowed_of_key.any())
        self.uncertain = uncertain_terms(self.plan, grouping, influences)
        self.aggregates = by_aggregate(influences)
        # For each block, the last layer, classes and donors whose contrasts were kept, and those.
        self.kept_contrasts: dict[Block, tuple[Ints, Ints, Ints, Floats]] = {}
        self._readings: dict[int, tuple[Bools, list[Floats]]] = {}
        self._projections: dict[tuple[Regressors, int], Projection] = {}

    @cached_property
    def components(self) -> list[Component]:
        """The borrowed terms, by their own factors."""
        found: dict[int | None, list[int]] = {}
        for term, influence in enumerate(self.influences):
            if not (part := influence.part).is_own:
                factor = None if part.factor is None else self.plan.factors.index(part.factor)
                found.setdefault(factor, []).append(term)
        components, none = [], np.zeros(self.classes, dtype=np.bool_)
        for factor, terms in found.items():
            uncertain = [term for term in terms if term in self.uncertain]
            selected = np.logical_or.reduce([none, *(self.selected[term] for term in uncertain)])
            components.append(Component(factor, terms, uncertain, selected))
        return components

    @property
    def depth(self) -> int:
        """The most result rows that share their own keys."""
        return int(np.bincount(self.grouping.own).max(initial=0))

    def layers(self, pieces: Ints | None = None) -> Iterator[Ints]:
        """The row of each class, layer by layer. Classes in different `pieces` come separately."""
        own = self.grouping.own
        counts = np.bincount(own, minlength=self.own_keys.max(initial=0) + 1)
        by_own, starts = np.append(np.argsort(own, kind="stable"), -1), offsets_of(counts)
        is_read = np.logical_or.reduce(self.selected)
        for rank in range(self.depth):
            has_row = is_read & (rank < counts[self.own_keys])
            layer = by_own[np.where(has_row, starts[self.own_keys] + rank, -1)]
            if pieces is None:
                yield layer
            else:
                yield from (np.where(pieces == p, layer, -1) for p in np.unique(pieces[has_row]))

    def by_class(self, amounts: Floats) -> Floats:
        """The totals of a row of amounts for each cell."""
        return sum_rows_by(self.class_of_cell, amounts, self.classes)

    def read(self, term: int, variant: int, donors: Ints) -> tuple[Bools, list[Floats]]:
        """Which of some donors pass a term's borrowed filters, and their values."""
        rows, (counts, values) = variant * self.table.values.donors + donors, self._reading(term)
        return counts[rows], [each[rows] for each in values]

    def values(self, term: int, classes: Ints, donors: Ints) -> list[Floats]:
        """A term's values at the shard's donors, for each class."""
        rows = self._rows(term, classes, donors)
        return [each[rows] for each in self._reading(term)[1]]

    def counts(self, terms: Sequence[int], layer: Ints, classes: Ints, donors: Ints) -> Bools:
        """Whether any of some terms counts each of the shard's donors, for each class."""
        counted, key_of = np.zeros(len(classes), dtype=np.bool_), self.table.values.key_of
        for term in terms:
            rows = self._rows(term, classes, donors)
            counts = self.selected[term][classes] & self._reading(term)[0][rows]
            if self.is_split and key_of is not None:
                keys = self.grouping.borrowed_of_key[key_of[rows]]
                counts &= keys == self.grouping.borrowed[layer[classes]]
            counted |= counts
        return counted

    @np.errstate(all="ignore")
    def at(self, terms: Sequence[int], layer: Ints, classes: Ints, donors: Ints) -> Floats:
        """The sum of some terms, without their factors, at the shard's donors, for each class."""
        total = np.zeros(len(classes))
        for term in terms:
            z = self.influences[term].at(layer[classes], self.values(term, classes, donors))
            total += np.where(self.counts([term], layer, classes, donors), z, 0)
        return total

    @np.errstate(all="ignore")
    def projected(self, layer: Ints, block: Block, correction: Regressors) -> Floats:
        """By component and class, the total of `z` times a correction's weighted basis."""
        label_of_key = self.grouping.borrowed_of_key
        totals = np.zeros((len(self.components), self.classes, correction.width))
        for total, component in zip(totals, self.components, strict=True):
            for term in component.uncertain:
                if (correction, term) not in self._projections:
                    self._projections[correction, term] = self.table.projection(
                        block, correction, *self._reading(term), label_of_key
                    )
                classes = np.flatnonzero((layer >= 0) & self.selected[term])
                variants, rows = self.variant[classes], layer[classes]
                labels = variants * len(label_of_key) + self.grouping.borrowed[rows]
                projection = self._projections[correction, term]
                total[classes] += self.influences[term].project(projection, labels, rows)
        return totals

    @np.errstate(all="ignore")
    def slopes(self, layer: Ints, block: Block, correction: Correction) -> Floats:
        """By component and class, the regression `beta` of `z` on a correction's basis."""
        return self.projected(layer, block, correction) @ correction.inverse

    @np.errstate(all="ignore")
    def moved_by(self, block: Block, correction: Correction) -> Floats:
        """How far a correction moves each result row."""
        gaps = [correction.imbalance.gaps_under(each.factor) for each in self.components]
        by_class = np.array([self.by_class(each[:, : correction.width]) for each in gaps])
        total = np.zeros(self.grouping.size + 1)
        for layer in self.layers():
            np.add.at(total, layer, (by_class * self.slopes(layer, block, correction)).sum((0, 2)))
        return total[:-1]

    def _reading(self, term: int) -> tuple[Bools, list[Floats]]:
        if term not in self._readings:
            influence = self.influences[term]
            if influence.part.is_own:
                counts, values = read_own(self.plan, influence.part, self.table.shard.donors)
            else:
                counts, values = self.table.values.read(influence.part)
            self._readings[term] = counts, influence.read(values)
        return self._readings[term]

    def _rows(self, term: int, classes: Ints, donors: Ints) -> Ints:
        if self.table.values.variants == 1 or self.influences[term].part.is_own:
            return donors
        return np.asarray(self.variant[classes] * self.table.values.donors + donors)
