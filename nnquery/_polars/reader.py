"""Reads an output's expression into aggregates, and the formula that combines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

import polars as pl

from nnquery._errors import UnsupportedQueryError
from nnquery._planning.query import Blend, Call, Term
from nnquery._polars import compat, histograms, refusals, spellings
from nnquery._polars.nodes import Node
from nnquery._polars.scope import Scope
from nnquery._polars.terms import make_term
from nnquery._polars.windows import Windows

Part = TypeVar("Part", bound=Term | Call)


@dataclass(frozen=True)
class Formula:
    """A row-wise expression of some series, which it knows by position."""

    expr: pl.Expr
    inputs: tuple[str, ...]

    def __call__(self, values: Sequence[pl.Series]) -> pl.Series:
        # An output's formula is also given the group keys, first, and seldom has a use for them.
        used = values[len(values) - len(self.inputs) :]
        frame = pl.DataFrame(dict(zip(self.inputs, used, strict=True)))
        return frame.with_columns(self.expr.alias("value")).get_column("value")


@dataclass(frozen=True)
class Reading:
    """One output.

    Attributes:
        dtypes: the type that Polars would give each call.
        is_list: whether it has several values for a group, which `select` gives as rows.
        is_native: whether Polars computed all of it beforehand, so that it has no interval.
    """

    name: str
    calls: tuple[Call, ...]
    dtypes: tuple[pl.DataType, ...]
    formula: Formula
    is_list: bool
    is_native: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether the output is nothing but its one call."""
        return not self.is_native and self.formula.expr.meta.undo_aliases().meta.is_column()

    def combine(self, values: Sequence[pl.Series]) -> pl.Series:
        """The formula, given keys and calls. A quantile of integers must not wrap or round."""
        keys, calls = values[: -len(self.calls)], values[-len(self.calls) :]
        pairs = zip(calls, self.dtypes, strict=True)
        floats = (
            v.cast(pl.Float64) if t.is_float() and v.dtype.is_numeric() else v for v, t in pairs
        )
        return self.formula([*keys, *floats])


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
    """Reads the outputs of one query. `windows` computes the own parts that the planner cannot."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows

    @property
    def _scope(self) -> Scope:
        return self._windows.scope

    def output(self, name: str, node: Node) -> Reading:
        """An output's aggregates and formula. A constant has no aggregates."""
        return self._windows.keeping_own_values(lambda: self._output(name, node))

    def _output(self, name: str, node: Node) -> Reading:
        calls = _Slots[Call]("call")
        listed = self._take_list(node, calls)
        expr = self._take_parts(node, None, calls) if listed is None else listed
        is_native = not calls.names and not node.is_constant
        if is_native:  # The planner then gives its groups, without a match.
            dtype = cast(pl.DataType, pl.get_index_type())
            calls.take(Call("count", node.text, when_empty=0), dtype, node)
        keys = [f"key_{position}" for position in range(len(self._windows.steps.keys))]
        uses_keys = not set(keys).isdisjoint(expr.meta.root_names())
        formula = Formula(expr, (*(keys if uses_keys else ()), *calls.schema))
        dtypes = tuple(calls.schema.values())
        return Reading(name, tuple(calls.names), dtypes, formula, listed is not None, is_native)

    def _take_list(self, node: Node, calls: _Slots[Call]) -> pl.Expr | None:
        """For an output that has several values for a group, their list."""
        scope, steps = self._scope, self._windows.steps
        if node.is_constant and not scope.is_row_wise(node.expr):
            raise refusals.not_aggregated(node)
        if scope.is_scalar(node.expr) or node.is_constant:
            return None
        if modes := spellings.modes(node):
            return self._take_modes(*modes, calls)
        # Beside a borrowed aggregate in `select`, a bare column is taken for a slip.
        is_own = steps.is_own(node) and bool(steps.keys or not scope.is_row_wise(node.expr))
        histogram = histograms.histogram_in(node)
        if histogram and (not is_own or self._windows.obstacle(is_output=True)):
            return self._take_histogram(node, histogram, calls)
        return self._windows.of_groups(Node(node.expr.implode())) if is_own else None

    def _take_parts(self, node: Node, terms: _Slots[Term] | None, calls: _Slots[Call]) -> pl.Expr:
        """The expression around a node's aggregates and, if `terms` is given, row-wise parts."""
        if node.is_constant:
            return node.expr
        if self._scope.is_row_wise(node.expr):
            if terms is None:
                raise refusals.not_aggregated(node)
            return terms.take(self._term(node), self._scope.dtype(node.expr), node)
        if terms is None and self._is_own_aggregate(node):
            return self._take_own(node, calls)
        return self._take_aggregates(node, terms, calls)

    def _is_own_aggregate(self, node: Node) -> bool:
        return self._windows.steps.is_own(node) and self._scope.is_scalar(node.expr)

    def _take_own(self, node: Node, calls: _Slots[Call]) -> pl.Expr:
        """An own aggregate goes to the planner if it can, where it gets weights and an interval."""
        before = dict(calls.names), dict(calls.schema)
        try:
            if self._windows.obstacle(is_output=True) or not histograms.histogram_in(node):
                return self._take_aggregates(node, None, calls)
        except UnsupportedQueryError:
            if spellings.recognise(node) and self._scope.is_scalar(node.operands[0].expr):
                raise
            calls.names, calls.schema = before
        return self._windows.of_groups(node).alias(node.name)

    def _take_aggregates(
        self, node: Node, terms: _Slots[Term] | None, calls: _Slots[Call]
    ) -> pl.Expr:
        histogram = histograms.histogram_in(node) if terms is None else None
        if histogram and self._scope.is_scalar(node.expr):
            return self._take_histogram(node, histogram, calls)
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
        children = node.children[:]
        if terms and compat.is_choice(node.expr) and self._scope.is_row_wise(children[2].expr):
            # The planner sees only row-wise terms, and must see that this one is a condition.
            children[2] = Node(pl.when(children[2].expr).then(True).otherwise(False))
        return node.with_children([self._take_parts(c, terms, calls) for c in children])

    def _take_histogram(self, node: Node, histogram: Node, calls: _Slots[Call]) -> pl.Expr:
        """A `value_counts` or a `hist`, and what a node then does with its rows."""
        values = histogram.operands[0]
        spelling = spellings.Spelling(
            "histogram", {"nulls": histograms.counts_nulls(histogram)}, sees_nulls=True
        )
        fields = {"value": self._scope.dtype(values.expr), "count": pl.Float64()}
        dtype = pl.List(pl.Struct(fields))
        weights = calls.take(self._call_of(histogram, spelling, [values]), dtype, node).cast(dtype)
        # It is null both for no rows and for unmatched ones, and only the latter is unknown.
        is_known = self._take_parts(Node(values.expr.count()), None, calls).is_not_null()
        weights = pl.when(is_known).then(weights.fill_null(pl.lit([], dtype)))
        listed = histograms.shaped(histogram, self._scope.dtype(histogram.expr))(weights)
        rest = node.replace(lambda part: pl.element() if part is histogram else None)
        is_scalar = self._scope.is_scalar(node.expr)
        return (listed.list.agg if is_scalar else listed.list.eval)(rest).alias(node.name)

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
        return self._call_of(node, spelling, operands)

    def _call_of(self, node: Node, spelling: spellings.Spelling, operands: list[Node]) -> Call:
        if not self._windows.steps.is_own(node):
            operands = [Node(self._windows.within_groups(each)) for each in operands]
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
        is_filter = spellings.is_filter(node)
        if is_filter and self._scope.is_scalar(node.operands[0].expr):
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
            is_of_group = bool(node.columns) and node.columns <= self._windows.scalars
            if node.is_constant or is_of_group or self._scope.is_scalar(node.expr):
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
                parts += [
                    make_term(node, self._windows.steps.source.options.columns) for node in inlined
                ]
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
        return self._windows.steps.term(node)
