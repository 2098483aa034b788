"""The steps of a query, and their translation for the planner."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Concatenate, Literal, ParamSpec

import polars as pl

from nnquery._errors import InputError, UnsupportedQueryError
from nnquery._planning.options import Intervals
from nnquery._planning.plan import Plan
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Output, Query
from nnquery._polars import compat, refusals
from nnquery._polars.algebra import ExprAlgebra
from nnquery._polars.nodes import Node
from nnquery._polars.reader import Reader, Reading
from nnquery._polars.rows import Need, Ordering, Rows
from nnquery._polars.scope import Scope
from nnquery._polars.sources import Source
from nnquery._polars.terms import make_term
from nnquery._polars.windows import Windows

INTERVAL_SUFFIXES = ("_se", "_low", "_high")

Arguments = ParamSpec("Arguments")
Named = tuple[tuple[str, Node], ...]


def recorded(
    step: "Callable[Concatenate[Steps, Arguments], Steps]",
) -> "Callable[Concatenate[Steps, Arguments], Steps]":
    """Make a step one that every layer takes, and that `Steps.settled` can take again."""

    @functools.wraps(step)
    def take(steps: "Steps", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> "Steps":
        taken = step(replace(steps, layers=()), *args, **kwargs)
        layers = tuple(step(layer, *args, **kwargs) for layer in steps.layers) or taken.layers
        return replace(taken, layers=layers, history=(*steps.history, (take, args, kwargs)))

    return take


@dataclass(frozen=True)
class Steps(Rows):
    """All that a user has asked for so far.

    Attributes:
        keys: each key's name and expression, in `scope`.
        conditions: those of `having`, read as outputs are.
        windows: the text of each value that is computed from the rows beforehand.
        finish: what reshapes the result, if anything does.
        layers: the same query for further groups, which overlap these. The results are stacked.
    """

    intervals: Intervals | None = None
    keys: Named = ()
    keep_order: bool = False
    outputs: Named = ()
    readings: tuple[Reading, ...] = ()
    conditions: tuple[Reading, ...] = ()
    windows: tuple[str, ...] = ()
    finish: Callable[[pl.DataFrame], pl.DataFrame] | None = None
    layers: tuple["Steps", ...] = ()
    history: tuple[tuple[Callable[..., "Steps"], Any, Any], ...] = ()

    @classmethod
    def of(cls, source: Source) -> "Steps":
        """None yet."""
        return cls(source, Scope(source.schema))

    @recorded
    def filter(self, predicates: Sequence[pl.Expr]) -> "Steps":
        """With more filters. A window in one sees the rows before any of them."""
        windows = Windows(self, "filter")
        nodes = [node for each in predicates for _, node in windows.row_wise([each])]
        filters = list(self.filters)
        for node in nodes:
            windows.scope.check_condition(node)
            filters += windows.scope.inline(node).conjuncts()
        return replace(windows.steps, filters=tuple(filters))

    @recorded
    def with_columns(self, exprs: Sequence[pl.Expr], *, only: bool = False) -> "Steps":
        """With more columns, or with `only` these."""
        windows = Windows(self, "select" if only else "with_columns")
        columns = windows.row_wise(exprs)
        scope = windows.scope.with_columns(columns)
        return replace(windows.steps, scope=scope.only(dict(columns)) if only else scope)

    @recorded
    def sort(
        self, by: Sequence[pl.Expr], descending: Sequence[bool], nulls_last: Sequence[bool]
    ) -> "Steps":
        """With an order, for the own expressions that depend on one."""
        windows = Windows(self, "sort")
        nodes = [node for each in by for _, node in windows.row_wise([each])]
        if borrowed := next((node for node in nodes if not windows.steps.is_own(node)), None):
            raise refusals.sorted_by_borrowed(borrowed)
        flags = [
            [*each] * len(nodes) if len(each) == 1 else each for each in (descending, nulls_last)
        ]
        if any(len(each) != len(nodes) for each in flags):
            raise InputError("`descending` and `nulls_last` take one value, or one for each key.")
        order = map(Ordering, map(windows.scope.inline, nodes), *flags)
        return replace(windows.steps.needing(Need.NOTHING, nodes), order=(*order, *self.order))

    @recorded
    def group_by(self, exprs: Sequence[pl.Expr], keep_order: bool) -> "Steps":
        """With group keys."""
        windows = Windows(self, "group_by")
        keys = tuple(windows.row_wise(exprs))
        if not keys:
            raise InputError("`group_by` needs at least one key. For no groups, use `select`.")
        steps = replace(windows.steps, keys=keys, keep_order=keep_order)
        return steps._in_sorted_order() if keep_order and self.order else steps

    @recorded
    def having(self, predicates: Sequence[pl.Expr]) -> "Steps":
        """With more conditions on the groups."""
        windows, conditions = Windows(self, "having"), list(self.conditions)
        for predicate in predicates:
            for _, node in self.scope.expand([predicate]):
                self.scope.check_condition(node)
                if not self.scope.is_scalar(node.expr):
                    raise refusals.not_of_groups(node)
                conditions.append(Reader(windows).output(node.text, node))
        return replace(windows.steps, conditions=tuple(conditions))

    @recorded
    def aggregate(self, exprs: Sequence[pl.Expr]) -> "Steps":
        """With outputs."""
        outputs = self.scope.expand(exprs, [name for name, _ in self.keys])
        names = {name for name, _ in (*self.keys, *outputs)}
        for name, _ in outputs if self.intervals else ():
            if taken := names.intersection(name + suffix for suffix in INTERVAL_SUFFIXES):
                raise InputError(
                    f"The interval of {name!r} needs the name {min(taken)!r}, which another column "
                    "of the result has. Give that one another `alias`."
                )
        windows = Windows(self, "agg")
        readings = tuple(Reader(windows).output(name, node) for name, node in outputs)
        return replace(windows.steps, outputs=tuple(outputs), readings=readings)

    def with_terms(self, exprs: Sequence[pl.Expr], step: str) -> "Steps":
        """With row-wise expressions as its outputs, for a step that aggregates them itself."""
        windows, terms = Windows(self, step), []
        for expr in exprs:
            for (name, node), (_, row_wise) in zip(
                self.scope.expand([expr]), windows.row_wise([expr]), strict=True
            ):
                # Polars would call both `age` and its square "age".
                is_named = node.column is not None or name != node.name
                terms.append((name if is_named else node.text, row_wise))
        return replace(windows.steps, outputs=tuple(terms))

    def gives_rows(self, exprs: Sequence[pl.Expr]) -> bool:
        """Whether a `select` has a value for each row, and so is a step and not the query's end."""

        def has_rows(node: Node) -> bool:
            if node.is_constant or self.scope.is_scalar(node.expr):
                return False
            if self.scope.is_row_wise(node.expr):
                return True
            return not self.scope.works_across_rows(node) and any(map(has_rows, node.children))

        def is_known(node: Node) -> bool:
            if self.is_own(node) or self.scope.is_row_wise(node.expr):
                return True
            return not self.scope.works_across_rows(node) and all(map(is_known, node.children))

        nodes = [node for _, node in self.scope.expand(exprs)]
        return any(map(has_rows, nodes)) and all(map(is_known, nodes))

    @property
    def columns(self) -> frozenset[str]:
        """The table's columns that the steps read."""
        defined = self.scope.definitions
        read: list[Collection[str]] = [node.columns for node in self.filters]
        for _, node in (*self.keys, *self.outputs):
            read += [defined[name].columns if name in defined else {name} for name in node.columns]
        calls = [call for each in self.conditions for call in each.calls]
        read += [term.reads | term.tests for call in calls for term in call.terms()]
        return self.read.union(*read)

    def settled(self) -> "Steps":
        """Ready to be planned. This may read the data.

        Every column that is read is then known to be missing or not, and joins and windows have
        their values.
        """
        source = self.source
        if self.is_live or (not self.need and source.is_settled(self.columns)):
            return self
        if not source.is_settled(self.columns):
            source = source.settle(self.columns)
        # A LazyFrame may give other rows, or another order, each time that it is read.
        is_read_again = self.need >= Need.ROWS and source.is_lazy
        if isinstance(source.frame, pl.LazyFrame) and (
            is_read_again or self.need == Need.ROWS_IN_MEMORY
        ):
            source = replace(source, frame=source.frame.collect())
        steps = replace(Steps.of(source), is_live=True, intervals=self.intervals)
        for step, args, kwargs in self.history:
            steps = step(steps, *args, **kwargs)
        return steps

    def plan(self, readings: Sequence[Reading] = ()) -> Plan:
        """The plan for some outputs, or else for all and then the conditions on the groups."""
        outputs = [
            Output(
                each.name,
                each.calls,
                None if each.is_plain else each.combine,
                self.intervals is not None and place < len(self.readings) and not each.is_native,
            )
            for place, each in enumerate(readings or (*self.readings, *self.conditions))
            if each.calls
        ]
        return make_plan(replace(self.query(), outputs=tuple(outputs)))

    def keeps_known_values(self, reading: Reading) -> bool:
        """Whether an output can be planned, and without reading the donor's whole row."""
        try:
            return self.plan([reading]).outputs[0].known_values != "donor"
        except UnsupportedQueryError:
            return False

    def query(self) -> Query:
        """The filters and the keys, with no output."""
        options = self.source.options
        return Query(
            options,
            filters=tuple(make_term(node, options.columns) for node in self.filters),
            keys=tuple(self.term(node) for _, node in self.keys),
            intervals=self.intervals,
            keep_order=self.keep_order,
            algebra=ExprAlgebra(
                self.scope.of_table(self.source.schema), options.columns, tuple(options.asked_where)
            ),
        )

    def aggregated(
        self, keys: Sequence[tuple[str, Node]], node: Node, unmatched: Literal["null", "drop"]
    ) -> pl.DataFrame:
        """An own aggregate by some keys, as `value`, under survey weights or after dropping."""
        from nnquery._polars.answers import computed

        source = replace(self.source, options=replace(self.source.options, unmatched=unmatched))
        steps = Steps(source, self.scope, self.filters, is_live=self.is_live, keys=tuple(keys))
        reading = Reader(Windows(steps, "agg")).output("value", node)
        return computed(replace(steps, readings=(reading,)), on_rows=self.is_live)[0]

    def _in_sorted_order(self) -> "Steps":
        """With the groups in the order of their first rows after a `sort`."""
        own = {name: node for name, node in self.keys if self.is_own(node)}
        if not own:
            return self
        frame, exprs = self.own_values([*own.values()])
        groups = frame.with_columns(map(pl.Expr.alias, exprs, own)).select(map(compat.column, own))
        finish = functools.partial(_ordered_like, groups.unique(maintain_order=True))
        return replace(self.needing(Need.ROWS, [*own.values()]), finish=finish)


def _ordered_like(groups: pl.DataFrame, result: pl.DataFrame) -> pl.DataFrame:
    ordered = groups.join(result, on=groups.columns, nulls_equal=True, maintain_order="left_right")
    return ordered[result.columns]
