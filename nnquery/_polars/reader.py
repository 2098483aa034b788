"""Reads an output's expression into aggregates, and the formula that combines them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import polars as pl

from nnquery._planning.query import Blend, Call, Term
from nnquery._polars import refusals, spellings
from nnquery._polars.nodes import Node
from nnquery._polars.scope import Scope
from nnquery._polars.terms import make_term

Part = TypeVar("Part", bound=Term | Call)


@dataclass(frozen=True)
class Formula:
    """A row-wise expression of some series, which it knows by position."""

    expr: pl.Expr
    inputs: tuple[str, ...]

    def __call__(self, values: Sequence[pl.Series]) -> pl.Series:
        # An output's formula is also given the group keys, first, and has no use for them.
        used = values[len(values) - len(self.inputs) :]
        frame = pl.DataFrame(dict(zip(self.inputs, used, strict=True)))
        return frame.with_columns(self.expr.alias("value")).get_column("value")


@dataclass(frozen=True)
class Reading:
    """One output.

    Attributes:
        dtypes: the type that Polars would give each call.
        is_modes: whether it lists modes, which `select` gives as rows.
    """

    name: str
    calls: tuple[Call, ...]
    dtypes: tuple[pl.DataType, ...]
    formula: Formula
    is_modes: bool

    @property
    def is_plain(self) -> bool:
        """Whether the output is nothing but its one call."""
        return self.formula.expr.meta.undo_aliases().meta.is_column()


class _Slots(Generic[Part]):
    """The terms or calls taken out of an expression, each replaced by a column of its own."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.names: dict[Part, str] = {}
        self.schema: dict[str, pl.DataType] = {}

    def take(self, part: Part, dtype: pl.DataType, original: Node) -> pl.Expr:
        name = self.names.setdefault(part, f"{self._prefix}_{len(self.names)}")
        self.schema[name] = dtype
        return pl.col(name).alias(original.name)


class Reader:
    """Reads expressions in one scope, for one set of missing columns."""

    def __init__(self, scope: Scope, missing: Collection[str]) -> None:
        self._scope = scope
        self._missing = missing

    def output(self, name: str, node: Node) -> Reading:
        """An output's aggregates and formula. A constant has no aggregates."""
        calls = _Slots[Call]("call")
        if listed := spellings.modes(node):
            expr = self._take_modes(*listed, calls)
        elif node.is_constant and not self._scope.is_row_wise(node.expr):
            raise refusals.not_aggregated(node)
        else:
            expr = self._take_parts(node, None, calls)
        formula = Formula(expr, tuple(calls.schema))
        dtypes = tuple(calls.schema.values())
        return Reading(name, tuple(calls.names), dtypes, formula, listed is not None)

    def _take_parts(self, node: Node, terms: _Slots[Term] | None, calls: _Slots[Call]) -> pl.Expr:
        """The expression around a node's aggregates and, if `terms` is given, row-wise parts."""
        if node.is_constant:
            return node.expr
        if self._scope.is_row_wise(node.expr):
            if terms is None:
                raise refusals.not_aggregated(node)
            return terms.take(self._term(node), self._scope.dtype(node.expr), node)
        if picked := spellings.picked_mode(node):
            return self._take_modes(*picked, calls)
        if equivalent := spellings.in_declared_terms(node):
            return self._take_parts(equivalent, terms, calls).alias(node.name)
        if (call := self._call(node)) and call.function != "mode":
            dtype = self._scope.dtype(node.expr)
            # Before Polars 2, the schema leaves out that several quantiles are a list.
            if isinstance(dict(call.parameters).get("quantile"), tuple) and dtype != pl.List:
                dtype = pl.List(dtype)
            return calls.take(call, dtype, node)
        if self._scope.works_across_rows(node):
            raise refusals.no_weighted_form(node)
        return node.with_children([self._take_parts(c, terms, calls) for c in node.children])

    def _take_modes(
        self, node: Node, finish: Callable[[pl.Expr], pl.Expr], calls: _Slots[Call]
    ) -> pl.Expr:
        call = self._call(node)
        assert call is not None
        return finish(calls.take(call, pl.List(self._scope.dtype(node.expr)), node))

    def _call(self, node: Node) -> Call | None:
        if (recognised := spellings.recognise(node)) is None:
            return None
        spelling, operands = recognised
        if len(operands) == 1 and not spelling.sees_nulls:
            operands = [self._with_dropped_as_null(operands[0])]
        if any(self._scope.is_scalar(each.expr) or each.is_constant for each in operands):
            raise refusals.no_rows(node)
        arguments, conditions = self._unfiltered_together(node, operands)
        if spelling.argument is not None:
            arguments = [spelling.argument(argument) for argument in arguments]
        return Call(
            spelling.function,
            node.text,
            tuple(self._operand(Node(argument)) for argument in arguments),
            tuple(part for condition in conditions for part in self._conditions(condition)),
            tuple(spelling.parameters.items()),
            spelling.when_empty,
        )

    def _with_dropped_as_null(self, node: Node) -> Node:
        """An argument without its last `drop_nulls` or `drop_nans`: nulls are skipped anyway."""
        if operand := node.unnamed.operand_of(pl.Expr.drop_nulls):
            return self._with_dropped_as_null(operand)
        if operand := node.unnamed.operand_of(pl.Expr.drop_nans):
            operand = self._with_dropped_as_null(operand)
            is_float = self._scope.dtype(operand.expr).is_float()
            return Node(operand.expr.fill_nan(None)) if is_float else operand
        return node

    def _unfiltered(self, node: Node) -> tuple[pl.Expr, list[Node]]:
        """An argument's value for every row, and the conditions on the rows that it keeps."""
        if self._scope.is_row_wise(node.expr) or node.is_constant:
            return node.expr, []
        operands = [operand.expr for operand in node.operands]
        is_filter = len(operands) == 2 and node.matches(operands[0].filter(operands[1]))
        if is_filter and self._scope.is_scalar(operands[0]):
            raise refusals.no_rows(node)
        parts, conditions = self._unfiltered_together(node, node.children)
        if is_filter:
            return parts[0], [*conditions, Node(parts[1])]
        if node.operand_of(pl.Expr.drop_nulls):
            return parts[0], [*conditions, Node(spellings.is_present(parts[0]))]
        if node.operand_of(pl.Expr.drop_nans):
            if self._scope.dtype(parts[0]).is_float():
                conditions.append(Node(parts[0].is_nan().ne_missing(True)))
            return parts[0], conditions
        return node.with_children(parts), conditions

    def _unfiltered_together(
        self, parent: Node, nodes: Sequence[Node]
    ) -> tuple[list[pl.Expr], list[Node]]:
        """`_unfiltered`, for operands whose rows must line up."""
        exprs: list[pl.Expr] = []
        kept: list[list[Node]] = []
        for node in nodes:
            if node.is_constant or self._scope.is_scalar(node.expr):
                exprs.append(node.expr)
            else:
                expr, conditions = self._unfiltered(node)
                exprs.append(expr)
                kept.append(conditions)
        if any(conditions != kept[0] for conditions in kept):
            raise refusals.misaligned(parent)
        return exprs, kept[0] if kept else []

    def _conditions(self, condition: Node) -> list[Term | Blend]:
        self._scope.check_condition(condition)
        parts: list[Term | Blend] = []
        for part in condition.conjuncts():
            if self._scope.is_row_wise(part.expr):
                inlined = self._scope.inline(part).conjuncts()
                parts += [make_term(node, self._missing) for node in inlined]
            else:
                parts.append(self._operand(part))
        return parts

    def _operand(self, node: Node) -> Term | Blend:
        if self._scope.is_row_wise(node.expr):
            return self._term(node)
        if node.is_constant:
            raise refusals.no_weighted_form(node)
        terms, calls = _Slots[Term]("term"), _Slots[Call]("call")
        expr = self._take_parts(node, terms, calls)
        evaluate = Formula(expr, (*terms.schema, *calls.schema))
        return Blend(node.text, tuple(terms.names), tuple(calls.names), evaluate)

    def _term(self, node: Node) -> Term:
        return make_term(self._scope.inline(node), self._missing)
