"""What the planner decides: each expression's side, the matches, and the fields to read."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from nnquery._planning.options import Options
from nnquery._planning.query import Blend, Call, Output, Query, Term


class Marker(Enum):
    """Fields that are neither a column nor an expression."""

    # For `onto`, whose two tables are scanned as one: true in the rows of the second.
    IS_RECIPIENT = "is recipient"


@dataclass(frozen=True)
class Field:
    """A value that the engine computes for every row of the table.

    Attributes:
        source: a column's name, an expression or a marker.
        guards: conditions. In a row where one is not true, the value may be anything, and
            computing it must not fail: a filter protects the casts that come after it.
        absent: None if the recipient tests in the source and the guards are about the row itself
            (null and NaN are both missing). Otherwise the row is lending its values, and each test
            is a constant: "is null" holds for these columns, and for no other.
    """

    source: str | Term | Marker
    guards: tuple[Term, ...] = ()
    absent: frozenset[str] | None = None

    @property
    def text(self) -> str:
        """How messages show it."""
        return self.source.text if isinstance(self.source, Term) else str(self.source)

    @property
    def tests(self) -> frozenset[str]:
        """The missing columns that it tests for null."""
        terms = (self.source, *self.guards)
        return frozenset().union(*(term.tests for term in terms if isinstance(term, Term)))

    def lent_to(self, absent: Iterable[str]) -> "Field":
        """This field, for a donor that stands in for a row that lacks the columns `absent`."""
        return replace(self, absent=self.tests.intersection(absent)) if self.tests else self


@dataclass(frozen=True)
class PlannedBlend:
    """A blend, with its terms as fields."""

    blend: Blend
    fields: tuple[Field, ...]
    calls: tuple["PlannedCall", ...]


Operand = Field | PlannedBlend


@dataclass(frozen=True)
class PlannedCall:
    """An aggregate. `selectors` choose among the real rows; `conditions` among those averaged."""

    call: Call
    arguments: tuple[Operand, ...]
    selectors: tuple[Field, ...]
    conditions: tuple[Operand, ...]

    @property
    def blends(self) -> list[PlannedBlend]:
        """The operands that depend on the group."""
        operands = (*self.arguments, *self.conditions)
        return [operand for operand in operands if isinstance(operand, PlannedBlend)]

    def fields(self) -> Iterator[Field]:
        """The fields that are read from the rows averaged, nested calls aside."""
        for operand in (*self.arguments, *self.conditions):
            yield from [operand] if isinstance(operand, Field) else operand.fields

    def with_nested(self) -> Iterator["PlannedCall"]:
        """This call, after every call inside it."""
        for blend in self.blends:
            for call in blend.calls:
                yield from call.with_nested()
        yield self


@dataclass(frozen=True)
class Match:
    """One search: donors have all of `columns`, and agree with the recipient on `strata`."""

    columns: tuple[str, ...]
    strata: tuple[Field, ...]


@dataclass(frozen=True, eq=False)
class PlannedOutput:
    """An output, and its match. An own output has none."""

    output: Output
    calls: tuple[PlannedCall, ...]
    match: Match | None

    def all_calls(self) -> Iterator[PlannedCall]:
        """Its calls, nested ones too."""
        for call in self.calls:
            yield from call.with_nested()


@dataclass(frozen=True)
class Plan:
    """A query whose meaning is settled.

    Attributes:
        selectors: the own filters, which choose among the real rows.
        donor_filters: those of them that are strata, and so hold for every donor used.
        conditions: the borrowed filters.
        borrowed_keys: the positions in `keys` that are evaluated on the donor's row.
    """

    query: Query
    selectors: tuple[Field, ...]
    donor_filters: tuple[Field, ...]
    conditions: tuple[Field, ...]
    keys: tuple[Field, ...]
    borrowed_keys: frozenset[int]
    outputs: tuple[PlannedOutput, ...]
    matches: tuple[Match, ...]

    @property
    def options(self) -> Options:
        """The source's options."""
        return self.query.options

    @property
    def grouping_sets(self) -> tuple[tuple[int, ...], ...]:
        """The positions of the keys in each grouping set."""
        return self.query.grouping_sets or (tuple(range(len(self.keys))),)

    def keeps_native_type(self, position: int) -> bool:
        """Whether an output is an unweighted aggregate of real rows, typed as the engine would."""
        return self.outputs[position].match is None and self.options.weight is None

    @cached_property
    def cell_fields(self) -> tuple[Field, ...]:
        """The own values that decide to which groups and aggregates a row counts."""
        keys = [key for i, key in enumerate(self.keys) if i not in self.borrowed_keys]
        calls = [call for output in self.outputs for call in output.all_calls()]
        return _once([*keys, *(field for call in calls for field in call.selectors)])

    @cached_property
    def own_fields(self) -> tuple[Field, ...]:
        """What the own outputs read from the real rows."""
        return _once(self._output_fields(borrowed=False))

    @cached_property
    def tested(self) -> tuple[str, ...]:
        """The missing columns that borrowed expressions test for null."""
        return tuple(sorted(frozenset().union(*(field.tests for field in self._borrowed))))

    @cached_property
    def lent_fields(self) -> tuple[Field, ...]:
        """What is read from the donors' rows: each borrowed field, for each result of its tests."""
        return _once(
            field.lent_to(absent)
            for field in self._borrowed
            for size in range(len(field.tests) + 1)
            for absent in itertools.combinations(sorted(field.tests), size)
        )

    @cached_property
    def missing_columns(self) -> tuple[str, ...]:
        """The missing columns that are read. `onto` may have many more, which go unused."""
        if self.options.source != "onto":
            return self.options.columns
        return tuple(dict.fromkeys(name for match in self.matches for name in match.columns))

    @cached_property
    def names(self) -> dict[Field, str]:
        """Every field to scan, and its column's name in the scan. None is a name of the user's."""
        options = self.options
        weight = [] if options.weight is None else [options.weight]
        columns = (*self.missing_columns, *options.on, *options.exact, *weight)
        fields = _once(
            [
                *([Field(Marker.IS_RECIPIENT)] if options.source == "onto" else []),
                *map(Field, columns),
                *self.selectors,
                *(stratum for match in self.matches for stratum in match.strata),
                *self.cell_fields,
                *self.own_fields,
                *self.lent_fields,
            ]
        )
        return {field: f"field_{position}" for position, field in enumerate(fields)}

    def column(self, name: str) -> str:
        """The name in the scan of one of the table's columns."""
        return self.names[Field(name)]

    @cached_property
    def _borrowed(self) -> tuple[Field, ...]:
        keys = [self.keys[position] for position in sorted(self.borrowed_keys)]
        return _once([*self.conditions, *keys, *self._output_fields(borrowed=True)])

    def _output_fields(self, *, borrowed: bool) -> Iterator[Field]:
        for output in self.outputs:
            if (output.match is not None) == borrowed:
                for call in output.all_calls():
                    yield from call.fields()


def _once(fields: Iterable[Field]) -> tuple[Field, ...]:
    return tuple(dict.fromkeys(fields))
