"""Queries that have a clear answer, which is probably not the one that their author expects."""

from collections.abc import Iterator

from nnquery._findings import Finding
from nnquery._findings.meaning import (
    CountsRecipients,
    NeverNull,
    NothingBorrowed,
    NothingToFill,
    RecipientOnlyKey,
)
from nnquery._planning.algebra import Shape
from nnquery._planning.plan import Plan
from nnquery._planning.query import Call, Term
from nnquery._planning.sides import Sides


def pitfalls(plan: Plan, *, has_recipients: bool) -> Iterator[Finding]:
    """What the user must be told of the query itself."""
    calls = [call.call for output in plan.outputs for call in output.all_calls()]
    if plan.options.source == "onto":
        yield from _of_onto(plan, calls)
    if has_recipients:
        # Where a column does not apply it is null, so these forms are of use.
        filled = frozenset(plan.options.columns).difference(plan.options.asked_where)
        for output in plan.outputs:
            yield from _counts(plan, [call.call for call in output.calls], filled)
        terms = [*plan.query.filters, *plan.query.keys, *(t for c in calls for t in c.terms())]
        tested = frozenset[str]().union(*(term.tests for term in terms))
        for term in dict.fromkeys(terms):
            for shape, name in _never_null(plan, term, filled):
                if shape == "coalesce":
                    yield NothingToFill(name, term.text)
                elif name not in tested:
                    yield NeverNull(name, term.text)


def _of_onto(plan: Plan, calls: list[Call]) -> Iterator[Finding]:
    options = plan.options
    if any(output.match is not None for output in plan.outputs):
        read = frozenset[str]().union(*(key.reads for key in plan.query.keys))
        if keys := read & options.recipient_only:
            yield RecipientOnlyKey(tuple(sorted(keys)))
        return
    arguments = [term for call in calls for term in call.arguments if isinstance(term, Term)]
    read = frozenset[str]().union(*(term.reads for term in arguments))
    matched = {*options.on, *options.exact, options.weight, *options.applies_columns}
    if shared := read - matched - options.recipient_only:
        yield NothingBorrowed(tuple(sorted(shared)))


def _counts(plan: Plan, calls: list[Call], filled: frozenset[str]) -> Iterator[Finding]:
    """Where one output compares a missing column's count with that of all the rows."""
    counts = [call for call in calls if call.function == "count"]
    of_all_rows = {call.filters for call in counts if _counts_every_row(plan, call)}
    for call in counts:
        argument, *others = call.arguments or (None,)
        if isinstance(argument, Term) and not others and call.filters in of_all_rows:
            filters = [*plan.query.filters, *call.filters, *plan.query.keys]
            is_tested = any(isinstance(term, Term) and term.tests for term in filters)
            if (name := _counted_column(plan, argument)) in filled and not is_tested:
                yield CountsRecipients(name, call.text)


def _counts_every_row(plan: Plan, call: Call) -> bool:
    """`count(1)` does, and Polars' `y.len()`, which is a count of whether `y` has a value."""
    algebra, (term, *_) = plan.query.algebra, call.arguments or (None,)
    if algebra is None or not isinstance(term, Term):
        return term is None
    if not term.reads and not term.tests:
        return algebra.shape(term) != "null"
    return any(term == algebra.has_value(each) for each in algebra.operands(term)[:1])


def _counted_column(plan: Plan, term: Term) -> str | None:
    """The column that a term is, or that a front end wrapped in a CASE to count it as a number."""
    algebra = plan.query.algebra
    if term.column or algebra is None or len(term.reads) != 1 or algebra.shape(term) != "case":
        return term.column
    condition, _, otherwise = algebra.operands(term)
    tested = [each for each in algebra.operands(condition) if each.column]
    is_wrapper = len(tested) == 1 and condition == algebra.has_value(tested[0])
    return tested[0].column if is_wrapper and algebra.shape(otherwise) == "null" else None


def _never_null(plan: Plan, term: Term, filled: frozenset[str]) -> Iterator[tuple[Shape, str]]:
    """Each `coalesce` or null test of a missing column that is only cast or rescaled, if at all."""
    algebra = plan.query.algebra
    if algebra is None or term.column or term.reads.isdisjoint(filled):
        return
    shape, operands = algebra.shape(term), algebra.operands(term)
    if len(operands) > (shape == "coalesce") and shape in ("coalesce", "null test"):
        nullable = Sides(algebra, plan.options, several=False).nullable(operands[0])
        if not any(each.reads or each.tests or algebra.shape(each) == "null" for each in nullable):
            yield from ((shape, name) for name in sorted(operands[0].reads))
    # Polars writes `fill_nan` with a null test under an OR.
    for operand in operands:
        if shape != "or" or algebra.shape(operand) != "null test":
            yield from _never_null(plan, operand, filled)
