"""What donors lend: the borrowed expressions, evaluated on their rows."""

from collections.abc import Callable

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Ints
from nnquery._distinct import Distinct
from nnquery._execution.cells import Cells
from nnquery._planning.plan import Field, Operand, Plan, PlannedCall
from nnquery._table.batches import Patterns
from nnquery._table.columns import is_true


def read_call(
    call: PlannedCall,
    height: int,
    column: Callable[[Field], pl.Series],
    nested: Callable[[PlannedCall], pl.Series] | None = None,
) -> tuple[Bools, list[pl.Series]]:
    """Which of some rows an aggregate counts, and its arguments.

    `column` gives a field's value in each row, and `nested` an inner aggregate's.
    """

    def read(operand: Operand) -> pl.Series:
        if isinstance(operand, Field):
            return column(operand)
        assert nested is not None
        inputs = [*map(column, operand.fields), *map(nested, operand.calls)]
        return pl.Series(operand.blend.evaluate(inputs))

    counts = np.ones(height, dtype=np.bool_)
    for condition in call.conditions:
        counts &= is_true(read(condition))
    values = [read(argument) for argument in call.arguments]
    if not dict(call.call.parameters).get("nulls"):
        for series in values:
            if series.has_nulls():
                counts &= series.is_not_null().to_numpy()
    return counts, values


class Lent:
    """The donors' rows, once for each way that the recipient tests of the query come out.

    Attributes:
        variant_of_cell: which copy each cell's rows borrow from.
        passes: whether each row passes the borrowed filters.
        keys: the borrowed keys. `key_of` is each row's position in them.
    """

    def __init__(self, plan: Plan, donors: pl.DataFrame, cells: Cells) -> None:
        self._plan, self._donors, self.donors = plan, donors, donors.height
        patterns, pattern_of_cell = np.unique(cells.pattern, return_inverse=True)
        lacked = [Patterns(plan).lacked(int(bits)).intersection(plan.tested) for bits in patterns]
        self._variants = list(dict.fromkeys(lacked)) or [frozenset()]
        self.variants = len(self._variants)
        variant_of_pattern = np.array(list(map(self._variants.index, lacked)), dtype=np.int64)
        self.variant_of_cell: Ints = variant_of_pattern[pattern_of_cell]
        self.height = self.variants * self.donors
        self.is_filtered = bool(plan.conditions)
        self.passes = np.ones(self.height, dtype=np.bool_)
        for condition in plan.conditions:
            self.passes &= is_true(self.column(condition))
        keys = [self.column(plan.keys[position]) for position in sorted(plan.borrowed_keys)]
        self.keys = Distinct(keys, self.height if keys else 1)
        self.key_of = self.keys.take_codes() if keys else None

    def column(self, field: Field) -> pl.Series:
        """A borrowed field's value in each row."""
        names = [self._plan.names[field.lent_to(absent)] for absent in self._variants]
        return pl.concat([self._donors[name] for name in names], rechunk=len(names) > 1)

    def rows(self, cells: Ints, donors: Ints) -> Ints:
        """The row that each donor lends to each cell."""
        return donors if self.variants == 1 else self.variant_of_cell[cells] * self.donors + donors

    def read(self, call: PlannedCall) -> tuple[Bools, list[pl.Series]]:
        """Which rows an aggregate with none inside it counts, and its arguments."""
        counts, values = read_call(call, self.height, self.column)
        return counts & self.passes, values
