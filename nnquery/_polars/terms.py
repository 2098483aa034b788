"""Row-wise expressions as the planner sees them, and their recipient tests."""

from collections.abc import Callable, Collection, Iterator

import polars as pl

from nnquery._planning.query import Term
from nnquery._polars import compat, refusals
from nnquery._polars.hidden import Hidden, hidden
from nnquery._polars.nodes import Node


def make_term(node: Node, missing: Collection[str]) -> Term:
    """The term for an expression that is written in the table's own columns."""
    uses = list(_uses(node, missing))
    reads = frozenset(name for name, is_test in uses if not is_test)
    tests = frozenset(name for name, is_test in uses if is_test)
    name = None if node.column is None or hidden(node.column) else node.column
    return Term(node, name or node.text, reads, tests, node, name)


def resolve_tests(term: Term, answer: Callable[[str, bool], pl.Expr]) -> pl.Expr:
    """A term's expression. `answer` gives each recipient test, by its column and its sense."""
    node: Node = term.native
    if not term.tests:
        return node.expr

    def answered(part: Node) -> pl.Expr | None:
        test = recipient_test(part, term.tests)
        return None if test is None else answer(*test).alias(part.name)

    return node.replace(answered)


def check_donors_have(term: Term) -> None:
    """Refuse to read a window on the donors' rows, if it was computed without them."""
    for window in map(hidden, term.native.columns):
        if window and window.tests:
            raise refusals.window_on_donors(window.text)


def is_missing(name: str, schema: pl.Schema) -> pl.Expr:
    """Whether a row lacks a column's value. NaN counts as missing."""
    values = compat.column(name)
    return values.is_null() | values.is_nan() if schema[name].is_float() else values.is_null()


def _uses(node: Node, missing: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Each use of a column, and whether it is a recipient test."""
    if node.is_stratum:
        return
    if node.column is not None or (node.columns.isdisjoint(missing) and not node.has_stratum):
        for name in node.columns:
            window = hidden(name) or Hidden(name, [name], [])
            yield from ((each, False) for each in window.reads)
            yield from ((each, True) for each in window.tests)
    elif test := recipient_test(node, missing):
        yield test[0], True
    else:
        for child in node.children:
            yield from _uses(child, missing)


def recipient_test(node: Node, missing: Collection[str]) -> tuple[str, bool] | None:
    """The missing column that a node tests, and whether it is true of the rows that lack it."""
    for method, wants_null in ((pl.Expr.is_null, True), (pl.Expr.is_not_null, False)):
        if operand := node.operand_of(method):
            name = operand.unnamed.column
            if name is not None and name in missing:
                return name, wants_null
    return None
