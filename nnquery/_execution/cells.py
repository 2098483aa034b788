"""Cells: the covered rows, classed by all that decides where they count."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Ints, sum_by
from nnquery._distinct import Distinct
from nnquery._errors import InputError
from nnquery._planning.plan import Field, Plan, PlannedCall
from nnquery._table.batches import CHANGED, ROW, Batch, cell_columns
from nnquery._table.columns import is_true

_ROWS, _FIRST = "rows", "first"


def census_of(batch: Batch) -> pl.DataFrame:
    """A batch's cells, with the number of rows in each and the first of them."""
    cells = batch.cells
    first = np.zeros(cells.size, dtype=np.int64)
    if batch.plan.query.keep_order:
        first += batch.scanned
        np.minimum.at(first, cells.codes, batch.covered[ROW].cast(pl.Int64).to_numpy())
    return pl.DataFrame(cells.columns).with_columns(
        pl.Series(_ROWS, np.bincount(cells.codes, minlength=cells.size)), pl.Series(_FIRST, first)
    )


def moved_by(census: pl.DataFrame, offset: int) -> pl.DataFrame:
    """A census whose batch starts at row `offset` of the table."""
    return census.with_columns(pl.col(_FIRST) + offset)


class Cells:
    """The cells of the whole table, in sorted order.

    Attributes:
        pattern: which missing columns each cell's rows lack.
        rows: how many rows it has.
        first: the number of its first row, if the query keeps order.
    """

    def __init__(self, plan: Plan, censuses: Sequence[pl.DataFrame]) -> None:
        self._plan = plan
        self._passing: dict[Field, Bools] = {}
        census = pl.concat(censuses)
        self._distinct = Distinct(cell_columns(plan, census), census.height)
        codes, self.size = self._distinct.take_codes(), self._distinct.size
        self._frame = pl.DataFrame(self._distinct.columns)
        self.pattern = self._distinct.columns[0].cast(pl.Int64).to_numpy()
        self.rows = sum_by(codes, census[_ROWS].cast(pl.Float64).to_numpy(), self.size)
        self.first = np.full(self.size, np.iinfo(np.int64).max)
        np.minimum.at(self.first, codes, census[_FIRST].to_numpy())

    def census(self) -> pl.DataFrame:
        """These cells, in a form that can be merged with more."""
        return self._frame.with_columns(
            pl.Series(_ROWS, self.rows.astype(np.int64)), pl.Series(_FIRST, self.first)
        )

    def column(self, field: Field) -> pl.Series:
        """Each cell's value of an own key or of an aggregate's own filter."""
        return self._frame[self._plan.names[field]]

    def selected_by(self, calls: Iterable[PlannedCall]) -> Bools:
        """The cells that pass the own filters of any of some aggregates."""
        selected = np.zeros(self.size, dtype=np.bool_)
        for call in calls:
            passes = np.ones(self.size, dtype=np.bool_)
            for selector in call.selectors:
                if selector not in self._passing:
                    self._passing[selector] = is_true(self.column(selector))
                passes &= self._passing[selector]
            selected |= passes
        return selected

    def of(self, batch: Batch) -> Ints:
        """The cell of each of a batch's covered rows."""

        def look_up() -> Ints:
            cells = self._known(self._distinct.find(batch.cells.columns, batch.cells.size))
            same = np.array_equal(cells, np.arange(len(cells)))
            return batch.cells.codes if same else cells[batch.cells.codes]

        return batch.remember(Cells, look_up)

    def of_rows(self, covered: pl.DataFrame) -> Ints:
        """The cell of each of some covered rows."""
        return self._known(self._distinct.find(cell_columns(self._plan, covered), covered.height))

    @staticmethod
    def _known(cells: Ints) -> Ints:
        if cells.min(initial=0) < 0:
            raise InputError(CHANGED)
        return cells
