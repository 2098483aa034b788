"""Turns a query into a plan.

A row's own values decide which group it is in, and only what it lacks comes from its donors.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from nnquery import _limits
from nnquery._aggregates import AGGREGATES
from nnquery._errors import UnsupportedQueryError
from nnquery._planning.branches import Condition
from nnquery._planning.fields import Fields, Scope
from nnquery._planning.models import REGRESSION
from nnquery._planning.plan import (
    Field,
    Operand,
    Part,
    Plan,
    PlannedBlend,
    PlannedCall,
    PlannedMatch,
    PlannedOutput,
)
from nnquery._planning.query import Blend, Call, Output, Query, Term
from nnquery._planning.sides import Sides
from nnquery._planning.splitting import Piece, Split, Splitter, reads_known_values, whole

Splits = Mapping[Call, Split]

_RELATIONS = frozenset(["cov", "corr", "slope", "intercept", "r2", "centred_sum"])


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


class _Planner:
    def __init__(self, query: Query) -> None:
        self.query, self.options = query, query.options
        self.missing = frozenset(self.options.columns)
        everything = [*query.filters, *query.keys]
        by_output = [[*everything, *_terms(output)] for output in query.outputs] or [everything]
        self.fields = Fields(self.options, self._sides(*by_output))
        self.shared = [term for term in everything if self.fields.is_borrowed(term)]

    def plan(self) -> Plan:
        query, fields, scope = self.query, self.fields, Scope()
        selectors, conditions = fields.filters(map(Condition.written, query.filters), scope)
        # What is learned must not depend on the query, so it needs all the donors.
        restricts = self.options.scale != "learned"
        donor_filters = tuple(field for field in selectors if restricts and field in scope.strata)
        keys = tuple(fields.key(key, scope) for key in query.keys)
        borrowed_keys = frozenset(i for i, key in enumerate(query.keys) if fields.is_borrowed(key))
        outputs = tuple(self._output(output, scope) for output in query.outputs)
        matches = [output.match for output in outputs if output.match is not None]
        # With no borrowed output, a match may still decide the groups, or which rows are dropped.
        if not matches and (self.shared or not outputs or self.options.unmatched != "null"):
            matches = [self._match(self.shared, scope.strata)]
        return Plan(
            query,
            selectors,
            donor_filters,
            conditions,
            keys,
            borrowed_keys,
            outputs,
            tuple(dict.fromkeys(matches)),
            fields.alternatives,
        )

    def _sides(self, *matches: Sequence[Term]) -> Sides | None:
        """For matches that read these terms. None if nothing is to be taken apart."""
        if self.query.algebra is None or self.options.keys == "donor":
            return None
        several = any(len(self._read(terms) & self.missing) > 1 for terms in matches)
        return Sides(self.query.algebra, self.options, several and self.options.source != "onto")

    def _output(self, output: Output, query_scope: Scope) -> PlannedOutput:
        terms = _terms(output)
        calls = [call for outer in output.calls for call in outer.with_nested()]
        is_borrowed = bool(self.shared) or any(map(self.fields.is_borrowed, terms))
        is_borrowed |= self.options.keys == "donor" and not terms
        splits: Splits = {call: Split([whole(call, is_own=not is_borrowed)]) for call in calls}
        known_values: Literal["own", "donor"] | None = None
        is_model = bool(calls) and calls[0].function == REGRESSION
        if is_borrowed and is_model:
            known_values = "donor"
        elif is_borrowed and (sides := self._sides([*self.shared, *terms])):
            splits, known_values = self._split(calls, sides)
        pieces = [piece for split in splits.values() for piece in split.pieces if not piece.is_own]
        scope = query_scope.for_output([piece.filters for piece in pieces])
        planned = tuple(self._call(call, splits, scope) for call in output.calls)
        read = [
            field
            for part in (p for call in planned for p in call.borrowed_parts())
            for field in (*part.values(), *part.conditions, part.factor)
            if isinstance(field, Field)
        ]
        # A learned distance must keep an own addend close too, or a change would take in its gap.
        addends = (p for call in planned for p in call.parts if p.is_own and not p.counts_rows)
        read += [field for part in addends for field in part.values()]
        match = self._match([*self.shared, *terms], scope.strata, read) if is_borrowed else None
        if match is not None:
            match = replace(match, crossed=self._crossed(read, splits, is_model=is_model))
        return PlannedOutput(output, planned, match, known_values)

    def _crossed(
        self, values: Sequence[Field], splits: Splits, *, is_model: bool
    ) -> frozenset[str]:
        """The covariates whose further terms an output needs: a model, any output under a learned
        distance, or one that relates two values of a donor.
        """
        options = self.options
        matched = frozenset((*options.on, *options.exact))
        read = matched & self._read(self.shared).union(*(field.reads for field in values))
        if is_model or options.scale == "learned" or not read:
            return read
        pieces = (p for call in splits if call.function in _RELATIONS for p in splits[call].pieces)
        if not any(len(piece.arguments) == 2 and not piece.is_own for piece in pieces):
            return frozenset()
        if options.debias:
            return read
        # The terms now only serve to estimate a bias, and one set does for all correlations. They
        # would keep a cluster from splitting the donors by `exact`.
        return matched if self.query.intervals and not options.exact else frozenset()

    def _split(
        self, calls: Sequence[Call], sides: Sides
    ) -> tuple[Splits, Literal["own", "donor"] | None]:
        """One aggregate that needs the donor's whole row puts the whole output on it.

        Otherwise `cov(x, y) / var(x)` would mix the rows' `x` with their donors'.
        """
        splitter = Splitter(sides, is_filtered=bool(self.shared))
        splits = {}
        is_whole = any(
            reads_known_values(sides, term, is_filter=term not in self.query.keys)
            for term in self.shared
        )
        for call in () if is_whole else calls:
            if (split := splitter.keeping_known_values(call)) is None:
                is_whole = True
                break
            splits[call] = split
        if is_whole:
            return {call: splitter.on_donor_row(call) for call in calls}, "donor"
        values = [a for call in calls for a in call.arguments if isinstance(a, Term)]
        return splits, "own" if sides.several or any(map(sides.own, values)) else None

    def _call(self, call: Call, splits: Splits, scope: Scope) -> PlannedCall:
        pieces, may_cancel = splits[call]
        refusal = AGGREGATES[call.function].refusal_when_borrowed
        if refusal and not all(piece.is_own for piece in pieces):
            raise UnsupportedQueryError(f"`{call.text}` has no weighted form. {refusal}")
        parts = tuple(self._part(call, piece, splits, scope) for piece in pieces)
        return PlannedCall(call, parts, may_cancel)

    def _part(self, call: Call, piece: Piece, splits: Splits, output_scope: Scope) -> Part:
        fields, scope = self.fields, output_scope.for_part(piece.presence, is_own=piece.is_own)
        selectors, conditions = fields.filters(piece.filters, scope)
        if self.options.debias:
            # The correction reads the donors of every stratum, not only of this aggregate's.
            scope = replace(scope, shared=output_scope.shared)

        def value(term: Term) -> Field:
            if not piece.is_own:
                return fields.borrowed(term, scope, call.text)
            if not piece.counts_rows:
                fields.refuse_weight(term, call.text)
            return fields.own(term, scope)

        def operand(part: Term | Blend) -> Operand:
            if isinstance(part, Term):
                return value(part)
            nested = tuple(self._call(inner, splits, output_scope) for inner in part.calls)
            return PlannedBlend(part, tuple(map(value, part.terms)), nested)

        blends = [operand(part) for part in call.filters if isinstance(part, Blend)]
        return Part(
            call,
            tuple(map(operand, piece.arguments)),
            selectors,
            (*conditions, *blends),
            piece.presence,
            piece.is_own,
            None if piece.factor is None else fields.factor(piece.factor, scope, call.text),
            piece.counts_rows,
        )

    def _match(
        self, terms: Iterable[Term], strata: Sequence[Field], values: Sequence[Field] = ()
    ) -> PlannedMatch:
        read = self._read(terms)
        columns = tuple(name for name in self.options.columns if name in read)
        if not columns and self.options.source != "onto":
            columns = self.options.columns
        _limits.check_limit(
            len(columns), _limits.MISSING_COLUMNS, "missing columns", "Split the query."
        )
        # Sorted, so that outputs with the same strata in another order share their search.
        ordered = sorted(dict.fromkeys(strata), key=lambda field: field.text)
        if self.options.scale != "learned":
            return PlannedMatch(columns, tuple(ordered))
        on, matched = frozenset(self.options.on), {*self.options.on, *self.options.exact}
        loose = tuple((f, f.reads & on) for f in dict.fromkeys(strata) if f.reads <= matched)
        close = on & self._read(self.shared).union(*(field.reads for field in values))
        return PlannedMatch(columns, tuple(ordered), loose, close.difference(self.options.exact))

    @staticmethod
    def _read(terms: Iterable[Term]) -> frozenset[str]:
        return frozenset[str]().union(*(term.reads for term in terms))


def _terms(output: Output) -> list[Term]:
    return [term for call in output.calls for term in call.terms()]
