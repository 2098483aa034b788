"""What is borrowed: the borrowed expressions, evaluated on the donors' rows."""

import copy
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import Bools, Ints, examples_of
from nnquery._distinct import Distinct
from nnquery._execution.cells import Cells
from nnquery._planning.plan import Field, Operand, Part, Plan, PlannedCall
from nnquery._remembering import Remembering
from nnquery._table.columns import is_true

# A condition's choice in a cell whose own values settle it, in place of an alternative's position.
_HOLDS, _FAILS = -1, -2


def read_part(
    part: Part,
    height: int,
    column: Callable[[Field], pl.Series],
    passing: Callable[[Field], Bools] | None = None,
    nested: Callable[[PlannedCall], pl.Series] | None = None,
) -> tuple[Bools, list[pl.Series]]:
    """Which of some rows a part of an aggregate counts, and its arguments.

    `column` gives a field's value in each row, `passing` whether a borrowed condition holds there,
    and `nested` the value of an inner aggregate.
    """

    def read(operand: Operand) -> pl.Series:
        if isinstance(operand, Field):
            return column(operand)
        assert nested is not None
        inputs = [*map(column, operand.fields), *map(nested, operand.calls)]
        return pl.Series(operand.blend.evaluate(inputs))

    counts = np.ones(height, dtype=np.bool_)
    for each in part.conditions:
        counts &= passing(each) if passing and isinstance(each, Field) else is_true(read(each))
    values = [read(argument) for argument in part.arguments]
    if part.donors_terms:
        terms = ([read(each).cast(pl.Float64) for each in term] for term in part.donors_terms)
        values[0] = reduce(operator.add, (reduce(operator.mul, term) for term in terms))
    if not dict(part.call.parameters).get("nulls"):
        for series in values:
            if series.has_nulls():
                counts &= series.is_not_null().to_numpy()
    return counts, values


class DonorValues(Remembering):
    """The donors' rows, in a copy for each *variant*.

    A variant is one way in which a row's own values bear on what it borrows: through the recipient
    tests, and through the alternatives of borrowed conditions and keys.

    Attributes:
        variant_of_cell: which copy each cell's rows borrow from.
        variant_if_complete: one that gives the same at a cell's own rows, but reads their missing
            columns as the donors', and so shows their noise.
        passes: whether each row passes the borrowed filters.
        keys: the borrowed keys. `key_of` is each row's position in them.
    """

    def __init__(self, plan: Plan, donors: pl.DataFrame, cells: Cells) -> None:
        super().__init__()
        self._plan, self._donors, self._cells, self.donors = plan, donors, cells, donors.height
        key_fields = [plan.keys[position] for position in sorted(plan.borrowed_keys)]
        self._choices, self._key_choices, columns = self._choose(key_fields, if_complete=False)
        variants = Distinct(columns, cells.size)
        self.variant_of_cell, self.variants = variants.codes, max(variants.size, 1)
        self.variant_if_complete = variants.codes
        if plan.query.intervals and plan.alternatives and len(plan.matches) > 1:
            found = variants.find(self._choose(key_fields, if_complete=True)[-1], cells.size)
            self.variant_if_complete = np.where(found >= 0, found, variants.codes)
        self._example = examples_of(variants.codes, variants.size)
        self._absent = [cells.patterns.lacked(int(cells.pattern[cell])) for cell in self._example]
        self.height = self.variants * self.donors
        if self.variants > 1:
            _limits.check_limit(
                self.height,
                _limits.WEIGHTED_ROWS,
                "rows in the weighted table",
                "A key that some rows have and others borrow takes every donor for each of its "
                'known values. Round it, or use keys="donor".',
                bytes_each=25,
            )
        self.passes = np.ones(self.height, dtype=np.bool_)
        for condition in plan.conditions:
            self.passes &= self.passing(condition)
        keys = list(map(self._key, key_fields))
        self.keys = Distinct(keys, self.height if keys else 1)
        self.key_of = self.keys.take_codes() if keys else None

    def numbered_as(self, keys: Distinct) -> "DonorValues":
        """With its borrowed keys numbered as among those of all the shards."""
        if self.key_of is None or keys.size == self.keys.size:
            return self
        numbered = copy.copy(self)
        numbered.keys = keys
        numbered.key_of = keys.find(self.keys.columns, self.keys.size)[self.key_of]
        return numbered

    def column(self, field: Field) -> pl.Series:
        """A borrowed field's value in each row."""
        return _stacked([self._copy(field, absent) for absent in self._absent or [frozenset()]])

    def passing(self, condition: Field) -> Bools:
        """Whether a borrowed condition holds in each row."""
        if condition not in self._choices:
            return is_true(self.column(condition))
        alternatives, copies = self._plan.alternatives[condition], []
        for choice, absent in zip(
            self._choices[condition][self._example], self._absent, strict=True
        ):
            if choice < 0:
                copies.append(np.full(self.donors, choice == _HOLDS))
            else:
                copies.append(is_true(self._copy(alternatives[choice].field, absent)))
        return np.concatenate(copies or [np.zeros(self.donors, dtype=np.bool_)])

    def rows(self, cells: Ints, donors: Ints) -> Ints:
        """The row that each cell reads of each donor."""
        return donors if self.variants == 1 else self.variant_of_cell[cells] * self.donors + donors

    def read(self, part: Part) -> tuple[Bools, list[pl.Series]]:
        """Which rows a part with no aggregate inside it counts, and its arguments."""
        reading = partial(read_part, part, self.height, self.column, self.passing)
        counts, values = self.remember(part, reading)
        return counts & self.passes, values

    def _copy(self, field: Field, absent: frozenset[str]) -> pl.Series:
        return self._donors[self._plan.names[field.borrowed_for(absent)]]

    def _choose(
        self, keys: Sequence[Field], *, if_complete: bool
    ) -> tuple[dict[Field, Ints], dict[Field, tuple[pl.Series, pl.Series]], list[pl.Series]]:
        """Each cell's choice for each condition and key, and the columns that define a variant."""
        plan, patterns = self._plan, self._cells.patterns
        conditions = (field for field in plan.borrowed_conditions if field in plan.alternatives)
        choices = {field: self._condition_choice(field, if_complete) for field in conditions}
        of_keys = {f: self._key_choice(f, if_complete) for f in keys if f in plan.alternatives}
        tested = patterns.mask(plan.tested) | patterns.skips(plan.tested) if plan.tested else 0
        columns = [pl.Series(self._cells.pattern & tested), *map(pl.Series, choices.values())]
        return choices, of_keys, [*columns, *(each for pair in of_keys.values() for each in pair)]

    def _condition_choice(self, field: Field, if_complete: bool) -> Ints:
        chosen = self._cells.alternative_of(field, if_complete=if_complete)
        for position, each in enumerate(self._plan.alternatives[field]):
            if each.is_own:
                holds = is_true(self._cells.column(each.field))
                chosen = np.where(chosen == position, np.where(holds, _HOLDS, _FAILS), chosen)
            elif not each.field.tests and is_true(self._copy(each.field, frozenset())).all():
                chosen[chosen == position] = _HOLDS  # It spares a variant.
        return chosen

    def _key_choice(self, field: Field, if_complete: bool) -> tuple[pl.Series, pl.Series]:
        """Each cell's alternative, and its value if that is an own one."""
        chosen, size = self._cells.alternative_of(field, if_complete=if_complete), self._cells.size
        values = [
            self._cells.column(each.field) if each.is_own else pl.Series([None] * size)
            for each in self._plan.alternatives[field]
        ]
        return pl.Series(chosen), _stacked(values)[chosen * size + np.arange(size)]

    def _key(self, field: Field) -> pl.Series:
        if field not in self._key_choices:
            return self.column(field)
        alternatives, (chosen, values) = self._plan.alternatives[field], self._key_choices[field]
        borrowed = [self._copy(a.field, frozenset()).clear() for a in alternatives if not a.is_own]
        copies = [values.clear(0 if self._absent else self.donors), *borrowed]
        for cell, absent in zip(map(int, self._example), self._absent, strict=True):
            if (alternative := alternatives[chosen[cell]]).is_own:
                copies.append(values.new_from_index(cell, self.donors))
            else:
                copies.append(self._copy(alternative.field, absent))
        return _stacked(copies)


def _stacked(columns: Sequence[pl.Series]) -> pl.Series:
    if len(columns) == 1:
        return columns[0]
    frames = [column.to_frame("value") for column in columns]
    return pl.concat(frames, how="vertical_relaxed", rechunk=True).to_series()
