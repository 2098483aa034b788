"""Turns a query into a plan.

A row's own values decide which group it is in, and what is averaged is its donor's row.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from nnquery import _limits
from nnquery._aggregates import AGGREGATES
from nnquery._errors import UnsupportedQueryError, listing
from nnquery._planning.plan import (
    Field,
    Match,
    Operand,
    Plan,
    PlannedBlend,
    PlannedCall,
    PlannedOutput,
)
from nnquery._planning.query import Blend, Call, Output, Query, Term


def make_plan(query: Query) -> Plan:
    """Settle each expression's side and each output's match, or refuse the query."""
    plan = _Planner(query).plan()
    _limits.check_limit(
        len(plan.tested),
        _limits.TESTED_COLUMNS,
        "missing columns tested for null inside borrowed expressions",
        "Split the query.",
    )
    _limits.check_limit(
        len(plan.grouping_sets), _limits.GROUPING_SETS, "grouping sets", "Use fewer keys."
    )
    return plan


@dataclass
class _Scope:
    """The filters in force at some point of a query, and the strata that they and the keys add."""

    own: list[Term] = field(default_factory=list)
    shared: list[Term] = field(default_factory=list)  # own filters that hold for the donor too
    borrowed: list[Term] = field(default_factory=list)
    strata: list[Field] = field(default_factory=list)
    # Filters that some aggregate of the output lacks. They cannot guard a stratum, which must also
    # divide the rows that they reject.
    partial: frozenset[Term] = frozenset()

    def for_call(self) -> "_Scope":
        """A copy for one aggregate's filters. Strata are not copied: an output shares them."""
        return replace(self, own=self.own[:], shared=self.shared[:], borrowed=self.borrowed[:])


class _Planner:
    def __init__(self, query: Query) -> None:
        self.query = query
        self.options = options = query.options
        self.missing = frozenset(options.columns)
        self.matched = frozenset(options.on + options.exact)

    def plan(self) -> Plan:
        query, scope = self.query, _Scope()
        selectors, conditions = self._filters(query.filters, scope)
        donor_filters = tuple(field for field in selectors if field in scope.strata)
        keys = tuple(self._classified(key, scope) for key in query.keys)
        borrowed_keys = frozenset(i for i, key in enumerate(query.keys) if self._is_borrowed(key))
        shared = [term for term in (*query.filters, *query.keys) if self._is_borrowed(term)]
        outputs = tuple(self._output(output, scope, shared) for output in query.outputs)
        matches = [output.match for output in outputs if output.match is not None]
        # With no borrowed output, a match may still decide the groups, or which rows are dropped.
        if not matches and (shared or not outputs or self.options.unmatched != "null"):
            matches = [self._match(shared, scope.strata)]
        return Plan(
            query,
            selectors,
            donor_filters,
            conditions,
            keys,
            borrowed_keys,
            outputs,
            tuple(dict.fromkeys(matches)),
        )

    def _is_borrowed(self, term: Term) -> bool:
        if term.reads & self.missing:
            return True
        return self.options.keys == "donor" and not term.reads & self.options.recipient_only

    def _filters(
        self, terms: Iterable[Term], scope: _Scope
    ) -> tuple[tuple[Field, ...], tuple[Field, ...]]:
        """The own filters and the borrowed ones. Each joins the scope, to guard what follows."""
        selectors: list[Field] = []
        conditions: list[Field] = []
        for term in terms:
            classified = self._classified(term, scope)
            if self._is_borrowed(term):
                conditions.append(classified)
                scope.borrowed.append(term)
            else:
                selectors.append(classified)
                scope.own.append(term)
                if classified in scope.strata:
                    scope.shared.append(term)
        return tuple(selectors), tuple(conditions)

    def _classified(self, term: Term, scope: _Scope) -> Field:
        """The field of a filter or key. An own one that reads unmatched columns adds strata."""
        if self._is_borrowed(term):
            return self._lent(term, scope)
        only_recipients = term.reads & self.options.recipient_only
        unmatched = term.reads - self.matched - only_recipients
        if unmatched and self.options.auto_exact:
            if not term.tests and not only_recipients:
                guards = [guard for guard in scope.shared if guard not in scope.partial]
                scope.strata.append(_field(term, guards))
                return scope.strata[-1]
            # No donor can give the recipient's value of this expression, so match its columns.
            scope.strata.extend(Field(name) for name in sorted(unmatched))
        return _field(term, scope.own)

    def _lent(self, term: Term, scope: _Scope, within: str | None = None) -> Field:
        """The field of an expression that is evaluated on the donor's row."""
        where = term.text if within is None else within
        if absent := term.reads & self.options.recipient_only:
            raise UnsupportedQueryError(
                f"`{where}` is computed on the donor's row, and the donors' table has no "
                f"{listing(map(repr, sorted(absent)))}. Use it in a filter or key of its own, or "
                "add it to the donors' table and to `on` or `exact`."
            )
        unmatched = term.reads - self.missing - self.matched
        if self.options.weight in unmatched and self.options.keys != "donor":
            raise UnsupportedQueryError(
                f"`{where}` reads the survey weight {self.options.weight!r}, which every aggregate "
                "uses already. Leave it out: a plain sum is the weighted total, and a plain mean "
                "the weighted mean. To study the weight itself, add it to `on`."
            )
        if unmatched and self.options.keys != "donor":
            raise UnsupportedQueryError(
                f"`{where}` is computed on the donor's row, but reads "
                f"{listing(map(repr, sorted(unmatched)))}, on which donors are not matched: a "
                "donor's value of it says nothing about the recipient's. Add the column to `exact` "
                "if it has few values, or else to `on`; or compute the expression beforehand and "
                'name that as the missing column; or use keys="donor".'
            )
        return _field(term, [*scope.shared, *scope.borrowed])

    def _output(self, output: Output, query_scope: _Scope, shared: list[Term]) -> PlannedOutput:
        terms = [term for call in output.calls for term in call.terms()]
        borrowed = bool(shared) or any(map(self._is_borrowed, terms))
        if self.options.keys == "donor" and not terms:
            borrowed = True
        # An own output has no match, and so no strata to spoil.
        partial = _partial_filters(output).difference(query_scope.own) if borrowed else frozenset()
        scope = replace(query_scope, strata=query_scope.strata[:], partial=partial)
        calls = tuple(self._call(call, scope, borrowed) for call in output.calls)
        match = self._match([*shared, *terms], scope.strata) if borrowed else None
        return PlannedOutput(output, calls, match)

    def _call(self, call: Call, output_scope: _Scope, borrowed: bool) -> PlannedCall:
        refusal = AGGREGATES[call.function].refusal_when_borrowed
        if borrowed and refusal:
            raise UnsupportedQueryError(f"`{call.text}` has no weighted form. {refusal}")
        scope = output_scope.for_call()
        row_wise = [term for term in call.filters if isinstance(term, Term)]
        selectors, conditions = self._filters(row_wise, scope)
        if self.options.debias:
            # The correction reads the donors of every stratum, not only of this aggregate's.
            scope.shared = output_scope.shared

        def value(term: Term) -> Field:
            return self._lent(term, scope, call.text) if borrowed else _field(term, scope.own)

        def operand(part: Term | Blend) -> Operand:
            if isinstance(part, Term):
                return value(part)
            nested = tuple(self._call(inner, output_scope, borrowed) for inner in part.calls)
            return PlannedBlend(part, tuple(map(value, part.terms)), nested)

        blends = [operand(part) for part in call.filters if isinstance(part, Blend)]
        arguments = tuple(map(operand, call.arguments))
        return PlannedCall(call, arguments, selectors, (*conditions, *blends))

    def _match(self, terms: Iterable[Term], strata: Iterable[Field]) -> Match:
        read = frozenset[str]().union(*(term.reads for term in terms))
        columns = tuple(name for name in self.options.columns if name in read)
        if not columns and self.options.source != "onto":
            columns = self.options.columns
        _limits.check_limit(
            len(columns), _limits.MISSING_COLUMNS, "missing columns", "Split the query."
        )
        # Sorted, so that outputs with the same strata in another order share their search.
        return Match(columns, tuple(sorted(dict.fromkeys(strata), key=lambda field: field.text)))


def _partial_filters(output: Output) -> frozenset[Term]:
    """The filters that some of an output's aggregates have, and others lack."""
    filters = [
        frozenset(part for part in call.filters if isinstance(part, Term))
        for outer in output.calls
        for call in outer.with_nested()
    ]
    return frozenset(term for own in filters for term in own if any(term not in f for f in filters))


def _field(term: Term, guards: Sequence[Term]) -> Field:
    return Field(term, tuple(guards)) if term.column is None else Field(term.column)
