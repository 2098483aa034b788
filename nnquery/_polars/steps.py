"""The steps of a query, and their translation for the planner."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from nnquery._errors import InputError
from nnquery._planning.options import Intervals
from nnquery._planning.plan import Plan
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Output, Query
from nnquery._polars.algebra import ExprAlgebra
from nnquery._polars.nodes import Node
from nnquery._polars.reader import Reader, Reading
from nnquery._polars.scope import Scope
from nnquery._polars.sources import Source
from nnquery._polars.terms import make_term

INTERVAL_SUFFIXES = ("_se", "_low", "_high")


@dataclass(frozen=True)
class Steps:
    """All that a user has asked for so far.

    Attributes:
        filters: written in terms of the table's own columns, since later steps change the scope.
        keys: each key's name and expression, in `scope`.
        outputs: the same for each output.
    """

    source: Source
    scope: Scope
    filters: tuple[Node, ...] = ()
    intervals: Intervals | None = None
    keys: tuple[tuple[str, Node], ...] = ()
    keep_order: bool = False
    outputs: tuple[tuple[str, Node], ...] = ()

    def filter(self, predicates: Sequence[pl.Expr]) -> "Steps":
        """With more filters."""
        filters = list(self.filters)
        for predicate in predicates:
            for _, node in self.scope.expand_row_wise([predicate], "filter"):
                self.scope.check_condition(node)
                filters += self.scope.inline(node).conjuncts()
        return replace(self, filters=tuple(filters))

    def with_columns(self, exprs: Sequence[pl.Expr]) -> "Steps":
        """With more columns."""
        return replace(self, scope=self.scope.with_columns(exprs))

    def group_by(self, exprs: Sequence[pl.Expr], keep_order: bool) -> "Steps":
        """With group keys."""
        keys = self.scope.expand_row_wise(exprs, "group_by")
        if not keys:
            raise InputError("`group_by` needs at least one key. For no groups, use `select`.")
        return replace(self, keys=tuple(keys), keep_order=keep_order)

    def aggregate(self, exprs: Sequence[pl.Expr]) -> "Steps":
        """With outputs."""
        outputs = self.scope.expand(exprs, [node.expr.alias(name) for name, node in self.keys])
        names = {name for name, _ in (*self.keys, *outputs)}
        for name, _ in outputs if self.intervals else ():
            if taken := names.intersection(name + suffix for suffix in INTERVAL_SUFFIXES):
                raise InputError(
                    f"The interval of {name!r} needs the name {min(taken)!r}, which another column "
                    "of the result has. Give that one another `alias`."
                )
        return replace(self, outputs=tuple(outputs))

    @property
    def columns(self) -> frozenset[str]:
        """The table's columns that the filters, keys and outputs read."""
        defined = self.scope.definitions
        read: list[Collection[str]] = [node.columns for node in self.filters]
        for _, node in (*self.keys, *self.outputs):
            read += [defined[name].columns if name in defined else {name} for name in node.columns]
        return frozenset().union(*read)

    def settled(self) -> "Steps":
        """With every column that is read known to be missing or not. This may read the data."""
        if self.source.is_settled(self.columns):
            return self
        return replace(self, source=self.source.settle(self.columns))

    def read_outputs(self) -> list[Reading]:
        """Each output's aggregates and formula."""
        reader = Reader(self.scope, self.source.options.columns)
        return [reader.output(name, node) for name, node in self.outputs]

    def plan(self, readings: Sequence[Reading]) -> Plan:
        """The plan for the outputs that are not constants."""
        options = self.source.options
        wants_interval = self.intervals is not None
        outputs = [
            Output(each.name, each.calls, None if each.is_plain else each.formula, wants_interval)
            for each in readings
            if each.calls
        ]
        keys = [self.scope.inline(node) for _, node in self.keys]
        return make_plan(
            Query(
                options,
                filters=tuple(make_term(node, options.columns) for node in self.filters),
                keys=tuple(make_term(node, options.columns) for node in keys),
                outputs=tuple(outputs),
                intervals=self.intervals,
                keep_order=self.keep_order,
                algebra=ExprAlgebra(Scope(self.source.schema), options.columns),
            )
        )
