"""The rows of the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from nnquery._aggregates.summary import Moves, Summary
from nnquery._arrays import Bools, Ints, positions_in, renumber
from nnquery._distinct import Distinct, take
from nnquery._execution.cells import Cells
from nnquery._execution.coverage import Coverage
from nnquery._findings.groups import Keys
from nnquery._planning.plan import Plan, PlannedMatch

# Pairs of a cell and a borrowed key that the matches give weight to, under the borrowed filters.
Reached = Sequence[tuple[Ints, Ints | None]]
_MOST_COMBINATIONS = 1_000_000


@dataclass(frozen=True)
class Grouping:
    """The rows of one grouping set.

    A row's keys are in two parts, each as a code: its `own` ones and its `borrowed` ones.

    Attributes:
        row_of: the row that each group counts to, or -1.
        borrowed_of_key: the borrowed code for each of `Groups.keys`.
    """

    size: int
    row_of: Ints
    names: list[str]
    keys: list[pl.Series]
    own: Ints
    own_of_cell: Ints
    borrowed: Ints
    borrowed_of_key: Ints

    def gather(self, summary: Summary) -> Summary:
        """A summary of the groups as one of these rows."""
        groups = np.arange(len(self.row_of))
        if self.size == len(groups) and np.array_equal(self.row_of, groups):
            return summary
        counted = np.flatnonzero(self.row_of >= 0)
        return summary.regroup(Moves(counted, self.row_of[counted]), self.size)

    def named(self, rows: Bools) -> Keys:
        """Some of the rows, for a finding."""
        return Keys.of(self.names, self.keys, rows)

    def sharing_own_keys(self, cells: Bools) -> Bools:
        """The rows whose own keys are those of any of some cells."""
        return np.isin(self.own, self.own_of_cell[cells])


class Groups:
    """The combinations of all the keys that hold any weight, and the grouping sets over them.

    Attributes:
        own: each group's own keys, as a code that `own_of_cell` also gives.
        key: each group's borrowed keys, as a position in `keys`; one past them is for
            nulls, for own keys that only unmatched recipients have.
    """

    def __init__(
        self,
        plan: Plan,
        cells: Cells,
        keys: Distinct,
        coverage: Mapping[PlannedMatch, Coverage],
        reached: Reached | None,
    ) -> None:
        self._plan, self._cells, self.keys = plan, cells, keys
        self._own_positions = [i for i in range(len(plan.keys)) if i not in plan.borrowed_keys]
        own_keys = cells.own_keys
        self.own_of_cell, self.own_size = own_keys.codes, own_keys.size
        self.key_size = keys.size + 1 if plan.borrowed_keys else 1
        self._codes = shown = self._find_codes(coverage, reached)
        if reached is not None and plan.options.debias and len(plan.grouping_sets) > 1:
            # A correction gives a little weight to the other combinations, which subtotals hold.
            borrowed = np.unique(shown % self.key_size)
            if self.own_size * len(borrowed) <= _MOST_COMBINATIONS:
                self._codes = (np.arange(self.own_size)[:, None] * self.key_size + borrowed).ravel()
        self._shown = np.searchsorted(self._codes, shown)
        self.size = len(self._codes)
        self.own, self.key = np.divmod(self._codes, self.key_size)
        self._own_columns = dict(zip(self._own_positions, own_keys.columns, strict=True))
        self._borrowed_columns = {
            position: column.extend_constant(None, 1)
            for position, column in zip(sorted(plan.borrowed_keys), keys.columns, strict=True)
        }
        self.sets = [self._grouping(positions) for positions in plan.grouping_sets]

    def find(self, cells: Ints, keys: Ints | None = None) -> Ints:
        """The group of each cell, with a borrowed key if the query has any; -1 if there is none."""
        if keys is not None:
            return positions_in(self._codes, self.own_of_cell[cells] * self.key_size + keys)
        group_of_cell = positions_in(self._codes, self.own_of_cell)
        same = np.array_equal(group_of_cell, np.arange(len(group_of_cell)))
        return cells if same else group_of_cell[cells]

    def _find_codes(
        self, coverage: Mapping[PlannedMatch, Coverage], reached: Reached | None
    ) -> Ints:
        own_of_cell, width = self.own_of_cell, self.key_size
        drops = self._plan.options.unmatched == "drop"
        if reached is None:
            if not (drops and coverage and self._plan.keys):
                return np.arange(self.own_size)
            return np.unique(own_of_cell[self._surviving_cells(coverage)])
        pairs = [own_of_cell[cells] * width + (0 if k is None else k) for cells, k in reached]
        codes, _ = renumber(np.concatenate([own_of_cell[:0], *pairs]), self.own_size * width)
        if drops:
            return codes
        unmatched = own_of_cell[sum(each.unmatched for each in coverage.values()) > 0]
        return np.union1d(codes, np.setdiff1d(unmatched, codes // width) * width + width - 1)

    def _surviving_cells(self, coverage: Mapping[PlannedMatch, Coverage]) -> Bools:
        """The cells that keep a row in some output when unmatched recipients are dropped."""
        cells = self._cells
        is_read, is_served = np.zeros((2, cells.size), dtype=np.bool_)
        for match, each in coverage.items():
            is_read |= each.is_searched
            is_served |= each.borrows | cells.patterns.is_complete(cells.pattern, match.columns)
        return is_served | ~is_read

    def _grouping(self, positions: tuple[int, ...]) -> Grouping:
        def coarsened(columns: dict[int, pl.Series], size: int) -> Ints:
            return Distinct([columns[i] for i in sorted(positions) if i in columns], size).codes

        own_code = coarsened(self._own_columns, self.own_size)
        borrowed_code = coarsened(self._borrowed_columns, self.key_size)
        columns = {i: take(column, self.own) for i, column in self._own_columns.items()}
        columns |= {i: take(column, self.key) for i, column in self._borrowed_columns.items()}
        rows = Distinct([columns[i] for i in sorted(positions)], self.size)
        size, row_of = (rows.size if positions else 1), rows.codes
        shown = self._shown
        if positions and len(shown) < self.size:
            kept = np.unique(row_of[shown])
            size, row_of = len(kept), positions_in(kept, row_of)
        if self._plan.query.keep_order and positions:
            row_of = self._by_first_row(row_of, size)
        example = np.zeros(size, dtype=np.int64)
        example[row_of[shown]] = shown
        keys = [
            take(columns[i], example) if i in positions else columns[i].clear(size)
            for i in range(len(columns))
        ]
        own, borrowed = np.zeros((2, size), dtype=np.int64)
        own[row_of[shown]] = own_code[self.own[shown]]
        borrowed[row_of[shown]] = borrowed_code[self.key[shown]]
        names = [key.text for key in self._plan.keys]
        return Grouping(
            size, row_of, names, keys, own, own_code[self.own_of_cell], borrowed, borrowed_code
        )

    def _by_first_row(self, row_of: Ints, size: int) -> Ints:
        """Rows in the order in which their own keys first appear, and then by borrowed key."""
        last = np.iinfo(np.int64).max
        first_of_own, first = np.full(self.own_size, last), np.full(size, last)
        np.minimum.at(first_of_own, self.own_of_cell, self._cells.first)
        np.minimum.at(first, row_of[self._shown], first_of_own[self.own[self._shown]])
        return np.append(np.argsort(np.argsort(first, kind="stable")), -1)[row_of]
