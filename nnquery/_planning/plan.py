"""What the planner decides: each expression's side, the matches, and the fields to read."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Literal, NamedTuple

from nnquery._planning.design import Design, replicates_of
from nnquery._planning.options import Options
from nnquery._planning.query import Blend, Call, Output, Query, Term


class Marker(Enum):
    """Fields that are neither a column nor an expression, by their names in a scan."""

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
            (null and NaN are both missing). Otherwise the row is a donor, and "is null" holds for
            these columns, which its recipient lacks, and for no other.
    """

    source: str | Term | Marker
    guards: tuple[Term, ...] = ()
    absent: frozenset[str] | None = None

    @property
    def text(self) -> str:
        """How messages show it."""
        return self.source.text if isinstance(self.source, Term) else str(self.source)

    @property
    def reads(self) -> frozenset[str]:
        """The columns whose values it is computed from."""
        if isinstance(self.source, Term):
            return self.source.reads
        return frozenset([self.source] if isinstance(self.source, str) else ())

    @property
    def reads_with_guards(self) -> frozenset[str]:
        """The columns that it or its guards read."""
        return self.reads.union(*(guard.reads for guard in self.guards))

    @property
    def tests(self) -> frozenset[str]:
        """The missing columns that it tests for null."""
        terms = (self.source, *self.guards)
        return frozenset().union(*(term.tests for term in terms if isinstance(term, Term)))

    def borrowed_for(self, absent: Iterable[str]) -> "Field":
        """This field of a donor, for a recipient that lacks the columns `absent`."""
        return replace(self, absent=self.tests.intersection(absent)) if self.tests else self


def scan_name(column: str) -> str:
    """What a column of the table is called in a scan, whatever the query."""
    return f"column {column}"


class Presence(NamedTuple):
    """Chooses rows by their missing columns: those that they lack, do not lack, and were asked."""

    lacks: frozenset[str] = frozenset()
    has: frozenset[str] = frozenset()
    asked: frozenset[str] = frozenset()

    def meets(self, other: "Presence") -> bool:
        """Whether a row can be in both."""
        return not (self.has & other.lacks or self.lacks & other.has)

    def __and__(self, other: "Presence") -> "Presence":
        return Presence(self.lacks | other.lacks, self.has | other.has, self.asked | other.asked)


@dataclass(frozen=True)
class PlannedBlend:
    """A blend, with its terms as fields."""

    blend: Blend
    fields: tuple[Field, ...]
    calls: tuple["PlannedCall", ...]


Operand = Field | PlannedBlend


@dataclass(frozen=True)
class Part:
    """An aggregate over some of its rows, or over one term of its argument.

    Attributes:
        selectors: with `presence`, they choose among the real rows.
        conditions: they choose among the rows that are read.
        is_own: whether it reads the real rows. Otherwise it reads their donors'.
        factor: an own value, by which each row's weight is multiplied.
        counts_rows: false if it adds only to the total, and another part counts its rows.
        donors_terms: products of the donor's values. Their sum then stands for its first argument.
    """

    call: Call
    arguments: tuple[Operand, ...]
    selectors: tuple[Field, ...]
    conditions: tuple[Operand, ...]
    presence: Presence
    is_own: bool
    factor: Field | None = None
    counts_rows: bool = True
    donors_terms: tuple[tuple[Operand, ...], ...] = ()

    def on_donors_rows(self, *terms: "Part") -> "Part":
        """The variance, in its rows, of the sum of some terms whose own values are the donor's."""
        products = tuple((each.arguments[0], *filter(None, [each.factor])) for each in terms)
        call = replace(self.call, function="var")
        return replace(self, call=call, factor=None, donors_terms=products)

    @property
    def blends(self) -> list[PlannedBlend]:
        """The operands that depend on the group."""
        operands = (*self.arguments, *self.conditions)
        return [operand for operand in operands if isinstance(operand, PlannedBlend)]

    def values(self) -> Iterator[Field]:
        """The fields of its arguments and blends, nested calls aside."""
        yield from (argument for argument in self.arguments if isinstance(argument, Field))
        for blend in self.blends:
            yield from blend.fields


@dataclass(frozen=True)
class PlannedCall:
    """An aggregate, whose summary is the sum of its parts'. The first part counts rows.

    Attributes:
        may_cancel: whether a product of sums was multiplied out, which can lose digits.
    """

    call: Call
    parts: tuple[Part, ...]
    may_cancel: bool = False

    @property
    def inner(self) -> list["PlannedCall"]:
        """The calls directly inside it."""
        return [call for part in self.parts for blend in part.blends for call in blend.calls]

    def with_nested(self) -> Iterator["PlannedCall"]:
        """This call, after every call inside it."""
        for call in self.inner:
            yield from call.with_nested()
        yield self

    def borrowed_parts(self) -> list[Part]:
        """The parts that need donors, those of nested calls too."""
        return [part for call in self.with_nested() for part in call.parts if not part.is_own]


class Alternative(NamedTuple):
    """What a borrowed filter or key is in the rows that `selectors` and `presence` choose."""

    selectors: tuple[Field, ...]
    presence: Presence
    field: Field
    is_own: bool


@dataclass(frozen=True)
class PlannedMatch:
    """Donors have all of `columns`, and agree with the recipient on `strata`.

    Attributes:
        loose_strata: under a learned distance, those of `strata` that read only covariates, in the
            query's order. If one leaves too few donors, it and its covariates join the distance.
        close: the covariates that join a learned distance, since an output reads them.
        crossed: the covariates whose cubes, and products with flags, are balanced.
        levels: the borrowed values whose levels get learned scores. Only the donors show which.
        factors: the last of `loose_strata`, which count only if they tell what the scores do not.
    """

    columns: tuple[str, ...]
    strata: tuple[Field, ...]
    loose_strata: tuple[tuple[Field, frozenset[str]], ...] = ()
    close: frozenset[str] = frozenset()
    crossed: frozenset[str] = frozenset()
    levels: tuple[Field, ...] = ()
    factors: frozenset[Field] = frozenset()

    @property
    def search(self) -> "PlannedMatch":
        """What decides the links. Matches that differ only in what they balance share those."""
        return replace(self, crossed=frozenset())

    def firm_strata(self, kept: int) -> list[Field]:
        """The strata, with only the first so many of the loose ones."""
        dropped = {field for field, _ in self.loose_strata[kept:]}
        return [field for field in self.strata if field not in dropped]


@dataclass(frozen=True, eq=False)
class PlannedOutput:
    """An output, and its match. An own output has none.

    Attributes:
        known_values: whose values a borrowed output reads of the columns that a row has. None if
            it reads no such column.
    """

    output: Output
    calls: tuple[PlannedCall, ...]
    match: PlannedMatch | None
    known_values: Literal["own", "donor"] | None = None

    def all_calls(self) -> Iterator[PlannedCall]:
        """Its calls, nested ones too."""
        for call in self.calls:
            yield from call.with_nested()

    def only(self, position: int) -> "PlannedOutput":
        """One of its calls, with no formula."""
        call = self.calls[position]
        return replace(self, output=Output(self.output.name, (call.call,)), calls=(call,))

    def borrowed_parts(self) -> list[Part]:
        """The parts that need donors."""
        return [part for call in self.calls for part in call.borrowed_parts()]


@dataclass(frozen=True)
class Plan:
    """A query whose meaning is settled.

    Attributes:
        selectors: the own filters, which choose among the real rows.
        donor_filters: those of them that are strata, and so hold for every donor used.
        conditions: the borrowed filters.
        borrowed_keys: the positions in `keys` that are evaluated on the donor's row.
        alternatives: for each borrowed condition or key that depends on a row's own values, what
            it is in each case. The first that chooses a row holds.
    """

    query: Query
    selectors: tuple[Field, ...]
    donor_filters: tuple[Field, ...]
    conditions: tuple[Field, ...]
    keys: tuple[Field, ...]
    borrowed_keys: frozenset[int]
    outputs: tuple[PlannedOutput, ...]
    matches: tuple[PlannedMatch, ...]
    alternatives: Mapping[Field, tuple[Alternative, ...]]

    @property
    def options(self) -> Options:
        """The source's options."""
        return self.query.options

    @property
    def grouping_sets(self) -> tuple[tuple[int, ...], ...]:
        """The positions of the keys in each grouping set."""
        return self.query.grouping_sets or (tuple(range(len(self.keys))),)

    @property
    def designs(self) -> tuple[Design, ...]:
        """The survey designs, if there are intervals for them to change."""
        return self.options.designs if self.query.intervals else ()

    @property
    def takes_rows_as_independent(self) -> bool:
        """Whether there are intervals, and no clusters or replicates that tie rows together."""
        return bool(self.query.intervals) and not any(d.psu or d.method for d in self.designs)

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The designs' columns."""
        return self.options.design_columns if self.designs else ()

    @property
    def searches(self) -> list[PlannedMatch]:
        """The matches' searches, each once."""
        return list(dict.fromkeys(match.search for match in self.matches))

    def outputs_of(self, match: PlannedMatch) -> list[PlannedOutput]:
        """The outputs that share a match's `search`."""
        search = match.search
        return [each for each in self.outputs if each.match and each.match.search == search]

    def donor_filters_of(self, match: PlannedMatch) -> list[Field]:
        """The `donor_filters`, and the like ones that every aggregate of a match has."""
        parts = [part for output in self.outputs_of(match) for part in output.borrowed_parts()]
        shared = (field for field in match.strata if all(field in p.selectors for p in parts))
        restricts = parts and self.options.scale != "learned"
        return [*self.donor_filters, *(shared if restricts else ())]

    def strata_names(self, added: Iterable[Field]) -> list[str]:
        """The scan's columns of `exact`, and of some further strata."""
        exact = map(scan_name, self.options.exact)
        return list(dict.fromkeys([*exact, *map(self.names.__getitem__, added)]))

    def keeps_native_type(self, position: int) -> bool:
        """Whether an output is an unweighted aggregate of real rows, typed as the engine would."""
        return self.outputs[position].match is None and self.options.weight is None

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """The parts of every aggregate."""
        return tuple(p for o in self.outputs for call in o.all_calls() for p in call.parts)

    @cached_property
    def factors(self) -> tuple[Field, ...]:
        """The own values that multiply borrowed ones."""
        return _once(part.factor for part in self.parts if part.factor is not None)

    @cached_property
    def crossings(self) -> tuple[tuple[int, ...], ...]:
        """The products of one or two `factors` of an output, by position, that intervals need."""
        found: list[tuple[int, ...]] = []
        for output in (each for each in self.outputs if each.output.interval):
            used = {part.factor for part in output.borrowed_parts()}
            own = [n for n, factor in enumerate(self.factors) if factor in used]
            found += [*zip(own), *itertools.combinations_with_replacement(own, 2)]
        return tuple(dict.fromkeys(found))

    @cached_property
    def compared_fields(self) -> tuple[Field, ...]:
        """The own values that are read from the donors' rows too: for intervals, or for a check."""
        found: list[Field] = []
        for output in (each for each in self.outputs if each.match):
            parts = (part for call in output.calls for part in call.parts if part.is_own)
            compared = (part for part in parts if output.output.interval or not part.counts_rows)
            found += (field for part in compared for field in part.values())
        return _once(found)

    @property
    def own_keys(self) -> list[Field]:
        """The keys that borrow nothing."""
        return [key for i, key in enumerate(self.keys) if i not in self.borrowed_keys]

    @cached_property
    def cell_fields(self) -> tuple[Field, ...]:
        """The own values that decide to which groups and aggregates a row counts."""
        fields = self.own_keys
        fields += [selector for part in self.parts for selector in part.selectors]
        for alternative in itertools.chain(*self.alternatives.values()):
            fields += [*alternative.selectors, *[alternative.field] * alternative.is_own]
        return _once(fields)

    @cached_property
    def boundaries(self) -> tuple[Field, ...]:
        """The own filters and keys across which a row may borrow."""
        options = self.options
        if options.scale == "learned" and options.auto_exact:
            return ()  # Each is then a stratum, or in the distance.
        strata = {field for match in self.matches for field in match.strata}
        return _once(
            field
            for field in (*self.selectors, *self.cell_fields)
            if field.reads <= {*options.on, *options.exact} and field.reads - {*options.exact}
            if not field.tests and field not in strata
        )

    @cached_property
    def borrowed_conditions(self) -> tuple[Field, ...]:
        """The row-wise borrowed filters, of the query and of its aggregates."""
        of_parts = (c for part in self.parts for c in part.conditions if isinstance(c, Field))
        return _once([*self.conditions, *of_parts])

    @cached_property
    def tested(self) -> tuple[str, ...]:
        """The missing columns that borrowed expressions test for null."""
        return tuple(sorted(frozenset().union(*(field.tests for field in self._borrowed))))

    @cached_property
    def donor_fields(self) -> tuple[Field, ...]:
        """What is read from the donors' rows: each borrowed field, for each result of its tests."""
        return _once(
            field.borrowed_for(absent)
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
    def match_columns(self) -> tuple[str, ...]:
        """The table's columns that the match itself reads."""
        options = self.options
        weight = [] if options.weight is None else [options.weight]
        covariates = *options.on, *options.exact, *weight, *options.sampling_covariates
        return tuple(dict.fromkeys((*self.missing_columns, *covariates)))

    @cached_property
    def names(self) -> dict[Field, str]:
        """Every field to scan, and its column's name in the scan. None is a name of the user's."""
        fields = _once([*self._fields, *map(Field, self.design_columns)])

        def name(position: int, source: object) -> str:
            if isinstance(source, Marker):
                return source.value
            return scan_name(source) if isinstance(source, str) else f"field {position}"

        return {field: name(position, field.source) for position, field in enumerate(fields)}

    @cached_property
    def only_replicates(self) -> tuple[str, ...]:
        """The scan's columns of replicate weights that nothing else reads."""
        fields = _once(Field(name) for design in self.designs for name in replicates_of(design))
        return tuple(self.names[field] for field in fields if field not in self._fields)

    @cached_property
    def _fields(self) -> tuple[Field, ...]:
        return _once(
            [
                *([Field(Marker.IS_RECIPIENT)] if self.options.source == "onto" else []),
                *map(Field, (*self.match_columns, *self.options.applies_columns)),
                *self.selectors,
                # Before the strata, so that one which becomes a stratum keeps its name.
                *self.factors,
                *(stratum for match in self.matches for stratum in match.strata),
                *self.cell_fields,
                *(field for part in self.parts if part.is_own for field in part.values()),
                *self.donor_fields,
            ]
        )

    @cached_property
    def _borrowed(self) -> tuple[Field, ...]:
        fields = []
        for field in (*self.borrowed_conditions, *(self.keys[i] for i in self.borrowed_keys)):
            if field in self.alternatives:
                fields += [each.field for each in self.alternatives[field] if not each.is_own]
            else:
                fields.append(field)
        return _once([*fields, *(f for p in self.parts if not p.is_own for f in p.values())])


def _once(fields: Iterable[Field]) -> tuple[Field, ...]:
    return tuple(dict.fromkeys(fields))
