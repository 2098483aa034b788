"""`pivot`: a `group_by` on the index and the pivoted columns, whose result is then spread out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from nnquery._errors import InputError, UnsupportedQueryError, suggest
from nnquery._polars import compat
from nnquery._polars.nodes import Node
from nnquery._polars.steps import Steps, recorded

_FUNCTIONS = ("min", "max", "first", "last", "sum", "mean", "median", "len")


@recorded
def pivoted(
    steps: Steps,
    on: Sequence[pl.Expr],
    index: Sequence[pl.Expr] | None,
    values: Sequence[pl.Expr] | None,
    function: str | pl.Expr | None,
    layout: Mapping[str, Any],
) -> Steps:
    """With the keys, the outputs and the shape of a pivot table.

    Args:
        layout: the arguments by which Polars names and orders the columns.
    """
    if index is None and values is None:
        raise InputError(
            "`pivot` needs `index` or `values`. It takes the other columns for the other."
        )
    names = [_names(steps, each or []) for each in (on, index, values)]
    given = layout["on_columns"]
    if len(names[0]) > 1 and not isinstance(given, pl.DataFrame | None):
        raise InputError("With several columns in `on`, `on_columns` must be a DataFrame of them.")
    if steps.source.is_lazy and given is None:
        raise InputError(
            "A lazy result must know its columns, so `pivot` needs `on_columns`. Give them, or "
            "collect the table first."
        )
    rest = [name for name in steps.scope.schema if not any(name in each for each in names)]
    columns, rows, cells = names[0], rest if index is None else names[1], names[2] or rest
    outputs = [_aggregate(function, compat.column(name)) for name in cells]
    # A column may be both a key and a value, as when rows are counted.
    labels = [name + "_" * (name in (*rows, *columns)) for name in cells]
    named = [*map(pl.Expr.alias, outputs, labels)]
    steps = steps.group_by([*map(compat.column, [*rows, *columns])], True).aggregate(named)
    with steps.scope.explained():
        empty = pl.DataFrame(schema=steps.scope.schema).select(named)
    return replace(steps, finish=_Spread(columns, rows, empty, layout, steps.finish))


def _names(steps: Steps, columns: Sequence[pl.Expr]) -> list[str]:
    expanded = steps.scope.expand(columns)
    if computed := [node.text for name, node in expanded if node.column != name]:
        raise InputError(
            f"`pivot` takes columns, and `{computed[0]}` is computed or renamed. Add it with "
            "`with_columns` first."
        )
    return [name for name, _ in expanded]


@dataclass(frozen=True)
class _Spread:
    """Makes the long result wide.

    Attributes:
        empty: each value's aggregate over no rows, which a cell without rows gets.
        order: puts the groups in the order of a `sort`.
    """

    on: list[str]
    index: list[str]
    empty: pl.DataFrame
    layout: Mapping[str, Any]
    order: Callable[[pl.DataFrame], pl.DataFrame] | None

    def __call__(self, long: pl.DataFrame) -> pl.DataFrame:
        long = long if self.order is None else self.order(long)
        keys, given = [*self.index, *self.on], self.layout["on_columns"]
        columns = long[self.on].unique(maintain_order=True)
        if given is not None:
            given = given if isinstance(given, pl.DataFrame) else pl.DataFrame({self.on[0]: given})
            columns = given.cast(columns.schema)
        cells = columns
        if self.index:
            cells = long[self.index].unique(maintain_order=True).join(columns, how="cross")
        absent = cells.join(long, on=keys, how="anti", nulls_equal=True)
        fills = [pl.lit(each).first().cast(long.schema[each.name]) for each in self.empty]
        whole = pl.concat([long, absent.with_columns(fills)], how="diagonal")
        layout = {**self.layout, "on_columns": None if given is None else columns}
        values = long.columns[len(keys) :]
        return whole.pivot(
            self.on, index=self.index, values=values, aggregate_function="first", **layout
        )


def _aggregate(function: str | pl.Expr | None, values: pl.Expr) -> pl.Expr:
    if isinstance(function, pl.Expr):
        return Node(function).replace(lambda part: values if part.matches(pl.element()) else None)
    if function is None:
        raise UnsupportedQueryError(
            "A query gives no filled-in rows, so `pivot` needs an `aggregate_function`, such as "
            '"mean".'
        )
    if function not in _FUNCTIONS:
        raise InputError(
            f"There is no aggregate function {function!r}. {suggest(function, _FUNCTIONS)}"
        )
    expr: pl.Expr = getattr(values, function)()
    return expr
