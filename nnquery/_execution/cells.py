"""Cells: the covered rows, classed by all that decides where they count."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Ints, sum_by
from nnquery._distinct import Distinct
from nnquery._planning.plan import Alternative, Field, Operand, Part, Plan, Presence
from nnquery._table.batches import ROW, Batch, cell_columns, weights_of
from nnquery._table.columns import is_true
from nnquery._table.patterns import Patterns
from nnquery._table.rereading import refuse_changed

_ROWS, _WEIGHT, _FIRST = "rows", "weight", "first"


def count_cells(batch: Batch) -> pl.DataFrame:
    """A batch's cells, with the number of rows in each, their weight, and the first of them."""
    cells, weights = batch.cells, weights_of(batch.plan.options, batch.covered)
    first = np.zeros(cells.size, dtype=np.int64)
    if batch.plan.query.keep_order:
        first += batch.scanned
        np.minimum.at(first, cells.codes, batch.covered[ROW].cast(pl.Int64).to_numpy())
    rows = sum_by(cells.codes, None, cells.size)
    weight = rows if weights is None else sum_by(cells.codes, weights, cells.size)
    counts = pl.Series(_ROWS, rows), pl.Series(_WEIGHT, weight), pl.Series(_FIRST, first)
    return pl.DataFrame([*cells.columns, *counts])


def moved_by(counts: pl.DataFrame, offset: int) -> pl.DataFrame:
    """The counts of a batch that starts at row `offset` of the table."""
    return counts.with_columns(pl.col(_FIRST) + offset)


class Cells:
    """The cells of the whole table, in sorted order.

    Attributes:
        pattern: which missing columns each cell's rows lack.
        rows: how many rows it has, with their total survey `weight`.
        first: the number of its first row, if the query keeps order.
    """

    def __init__(self, plan: Plan, batches: Sequence[pl.DataFrame]) -> None:
        self._plan, self.patterns = plan, Patterns(plan)
        self._passing: dict[Field, Bools] = {}
        counts = pl.concat(batches)
        self._distinct = Distinct(cell_columns(plan, counts), counts.height)
        codes, self.size = self._distinct.take_codes(), self._distinct.size
        self._frame = pl.DataFrame(self._distinct.columns)
        self.pattern = self._distinct.columns[0].cast(pl.Int64).to_numpy()
        self.rows = sum_by(codes, counts[_ROWS].to_numpy(), self.size)
        self.weight = sum_by(codes, counts[_WEIGHT].to_numpy(), self.size)
        self.first = np.full(self.size, np.iinfo(np.int64).max)
        np.minimum.at(self.first, codes, counts[_FIRST].to_numpy())

    def counts(self) -> pl.DataFrame:
        """These cells, in a form that can be merged with more."""
        counts = {_ROWS: self.rows, _WEIGHT: self.weight, _FIRST: self.first}
        return self._frame.hstack(pl.DataFrame(counts))

    def column(self, field: Field) -> pl.Series:
        """Each cell's value of an own key or of an aggregate's own filter."""
        return self._frame[self._plan.names[field]]

    @cached_property
    def own_keys(self) -> Distinct:
        """The combinations of the keys that borrow nothing, with each cell's."""
        return Distinct(list(map(self.column, self._plan.own_keys)), self.size)

    def selected_by(self, parts: Iterable[Part | Alternative]) -> Bools:
        """The cells that pass the own filters of any of some parts of aggregates."""
        selected = np.zeros(self.size, dtype=np.bool_)
        for part in parts:
            passes = np.ones(self.size, dtype=np.bool_)
            if part.presence != Presence():
                passes = self.patterns.has_presence(self.pattern, part.presence)
            for selector in part.selectors:
                if selector not in self._passing:
                    self._passing[selector] = is_true(self.column(selector))
                passes &= self._passing[selector]
            selected |= passes
        return selected

    def alternative_of(self, field: Field, *, if_complete: bool = False) -> Ints:
        """The position of each cell's alternative for a borrowed condition or key.

        Args:
            if_complete: that which it would have, had it nothing to borrow.
        """
        choice = np.zeros(self.size, dtype=np.int64)
        # A row that is read for itself gets its known values anyway, and needs no variant for them.
        borrows = ~self.patterns.is_complete(self.pattern, self._plan.missing_columns)
        borrows &= not if_complete
        for position, each in reversed(list(enumerate(self._plan.alternatives[field]))):
            choice[self.selected_by([each]) & (borrows | (not each.presence.has))] = position
        return choice

    def may_pass(self, conditions: Iterable[Operand]) -> Bools:
        """The cells whose known values fail none of some borrowed conditions."""
        passes, alternatives = np.ones(self.size, dtype=np.bool_), self._plan.alternatives
        for condition in conditions:
            if isinstance(condition, Field) and condition in alternatives:
                chosen = self.alternative_of(condition)
                for position, each in enumerate(alternatives[condition]):
                    if each.is_own:
                        passes &= (chosen != position) | is_true(self.column(each.field))
        return passes

    def read_by(self, parts: Iterable[Part]) -> Bools:
        """The cells whose donors some borrowed parts read."""
        read = np.zeros(self.size, dtype=np.bool_)
        for part in parts:
            read |= self.selected_by([part]) & self.may_pass(part.conditions)
        return read & self.may_pass(self._plan.conditions)

    def of(self, batch: Batch) -> Ints:
        """The cell of each of a batch's covered rows."""

        def look_up() -> Ints:
            cells = self._find(batch.cells.columns, batch.cells.size)
            same = np.array_equal(cells, np.arange(len(cells)))
            return batch.cells.codes if same else cells[batch.cells.codes]

        return batch.remember(Cells, look_up)

    def of_rows(self, covered: pl.DataFrame) -> Ints:
        """The cell of each of some covered rows."""
        return self._find(cell_columns(self._plan, covered), covered.height)

    def _find(self, columns: Sequence[pl.Series], height: int) -> Ints:
        cells = self._distinct.find(columns, height)
        if cells.min(initial=0) < 0:
            refuse_changed()  # The pass cannot go on to its end, where that would be found.
        return cells
