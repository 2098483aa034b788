"""Recognises Polars' spellings of the declared aggregates."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

import polars as pl

from nnquery._errors import InputError, UnsupportedQueryError
from nnquery._polars.nodes import Node

_QuantileMethod = Literal["nearest", "linear", "lower", "higher", "midpoint", "equiprobable"]
_DDOFS = range(256)  # Polars keeps it in a byte.


@dataclass(frozen=True)
class Spelling:
    """What one Polars method means.

    Attributes:
        function: its name among the declared aggregates.
        argument: what to aggregate in place of its operand, if not the operand itself.
        sees_nulls: whether rows with a null argument bear on its value.
    """

    function: str
    parameters: dict[str, Hashable] = field(default_factory=dict)
    when_empty: bool | int | None = None
    argument: Callable[[pl.Expr], pl.Expr] | None = None
    sees_nulls: bool = False


# `is_null` of the missing column asks whether the row is a recipient. These ask about the value.
def is_absent(values: pl.Expr) -> pl.Expr:
    """Whether the value that is averaged is null."""
    return values.eq_missing(None)


def is_present(values: pl.Expr) -> pl.Expr:
    """Whether the value that is averaged is not null."""
    return values.ne_missing(None)


def _truth(values: pl.Expr) -> pl.Expr:
    return values.cast(pl.Boolean)


_Method = Callable[..., pl.Expr]

_PLAIN: list[tuple[_Method, Spelling]] = [
    (pl.Expr.mean, Spelling("mean")),
    (pl.Expr.sum, Spelling("sum", when_empty=0)),
    (pl.Expr.count, Spelling("count", when_empty=0)),
    (pl.Expr.len, Spelling("count", when_empty=0, argument=is_present, sees_nulls=True)),
    (pl.Expr.median, Spelling("quantile", {"quantile": 0.5, "method": "linear"})),
    (pl.Expr.min, Spelling("min")),
    (pl.Expr.max, Spelling("max")),
    (pl.Expr.nan_min, Spelling("min", {"nans": "spread"})),
    (pl.Expr.nan_max, Spelling("max", {"nans": "spread"})),
    (pl.Expr.any, Spelling("max", when_empty=False, argument=_truth)),
    (pl.Expr.all, Spelling("min", when_empty=True, argument=_truth)),
    (pl.Expr.mode, Spelling("mode", {"pick": "all", "nulls": True}, sees_nulls=True)),
    (pl.Expr.n_unique, Spelling("count_distinct", {"nulls": True}, 0, sees_nulls=True)),
    (pl.Expr.null_count, Spelling("null_count", {}, 0, argument=is_absent, sees_nulls=True)),
]


def _kleene(decided: pl.Expr, values: pl.Expr, result: bool) -> pl.Expr:
    return pl.when(decided).then(result).when(~is_absent(values).any()).then(not result)


# Methods that are combinations of declared aggregates.
_COMPOUNDS: list[tuple[_Method, _Method]] = [
    (pl.Expr.has_nulls, lambda x: x.null_count() > 0),
    (pl.Expr.is_empty, lambda x: x.len() == 0),
    (lambda x: x.is_empty(ignore_nulls=True), lambda x: x.count() == 0),
    (lambda x: x.any(ignore_nulls=False), lambda x: _kleene(x.any(), x, True)),
    (lambda x: x.all(ignore_nulls=False), lambda x: _kleene(~x.all(), x, False)),
]

# The modes of a group are a list. These turn it into another list, or into one value.
_MODE_SORTS: list[tuple[_Method, _Method]] = [
    (
        lambda x, d=descending, n=nulls_last: x.sort(descending=d, nulls_last=n),
        lambda x, d=descending, n=nulls_last: x.list.sort(descending=d, nulls_last=n),
    )
    for descending in (False, True)
    for nulls_last in (False, True)
]
_MODE_PICKS: list[tuple[_Method, _Method]] = [
    (pl.Expr.first, lambda x: x.list.first()),
    (pl.Expr.last, lambda x: x.list.last()),
    (pl.Expr.min, lambda x: x.list.min()),
    (pl.Expr.max, lambda x: x.list.max()),
    (pl.Expr.mean, lambda x: x.list.mean()),
    (pl.Expr.len, lambda x: x.list.len()),
    (pl.Expr.implode, lambda x: x),
]


def recognise(node: Node) -> tuple[Spelling, list[Node]] | None:
    """The aggregate that a node is, and its operands. None if it is not a declared one."""
    if node.is_len:
        return Spelling("count", when_empty=0), []
    operands = [operand.expr for operand in node.operands]
    if len(operands) == 1:
        for expr, spelling in _unary(operands[0], node.text):
            if node.matches(expr):
                return spelling, node.operands
    if len(operands) == 2:
        for expr, spelling in _binary(*operands, text=node.text):
            if node.matches(expr):
                return spelling, node.operands
        for method in get_args(_QuantileMethod):
            if node.matches(operands[0].quantile(operands[1], method)):
                parameters = {"quantile": _levels(node), "method": method}
                return Spelling("quantile", parameters), node.operands[:1]
    return None


def is_filter(node: Node) -> bool:
    """Whether a node is `values.filter(condition)`."""
    operands = [operand.expr for operand in node.operands]
    return len(operands) == 2 and node.matches(operands[0].filter(operands[1]))


def is_declared(node: Node) -> bool:
    """Whether a node is an aggregate that the planner takes, or chooses the rows of one."""
    return bool(
        is_filter(node)
        or node.operand_of(pl.Expr.drop_nulls)
        or node.operand_of(pl.Expr.drop_nans)
        or recognise(node)
        or in_declared_terms(node)
        or picked_mode(node)
    )


def in_declared_terms(node: Node) -> Node | None:
    """An aggregate such as `has_nulls`, written with declared ones. None for any other node."""
    for method, meaning in _COMPOUNDS:
        if operand := node.operand_of(method):
            return Node(meaning(operand.expr))
    return None


def modes(node: Node) -> tuple[Node, _Method] | None:
    """If a node is `mode()`, sorted or not: that call, and how its list becomes the node's."""
    node = node.unnamed
    if node.operand_of(pl.Expr.mode):
        return node, lambda values: values
    return _after_modes(node, _MODE_SORTS)


def picked_mode(node: Node) -> tuple[Node, _Method] | None:
    """As `modes`, for a node that reduces them to one value, such as `mode().first()`."""
    return _after_modes(node, _MODE_PICKS)


def _after_modes(node: Node, steps: list[tuple[_Method, _Method]]) -> tuple[Node, _Method] | None:
    if len(node.operands) == 1 and (inner := modes(node.operands[0])):
        call, earlier = inner
        for method, on_list in steps:
            if node.operand_of(method):
                return call, lambda values: on_list(earlier(values))  # noqa: B023
    return None


def _unary(x: pl.Expr, text: str) -> Iterator[tuple[pl.Expr, Spelling]]:
    for method, spelling in _PLAIN:
        yield method(x), spelling
    for bias in (True, False):
        yield x.skew(bias=bias), Spelling("skewness", {"bias": bias})
        for fisher in (True, False):
            parameters: dict[str, Hashable] = {"bias": bias, "fisher": fisher}
            yield x.kurtosis(fisher=fisher, bias=bias), Spelling("kurtosis", parameters)
    # The text does not show `ddof`, but it saves trying each one on every other node.
    for ddof in _DDOFS if text.endswith((".var()", ".std()")) else ():
        yield x.var(ddof), Spelling("var", {"ddof": ddof})
        yield x.std(ddof), Spelling("std", {"ddof": ddof})


def _binary(*operands: pl.Expr, text: str) -> Iterator[tuple[pl.Expr, Spelling]]:
    x, y = operands
    yield pl.corr(x, y), Spelling("corr")
    for ddof in _DDOFS if ".covariance(" in text else ():
        yield pl.cov(x, y, ddof=ddof), Spelling("cov", {"ddof": ddof})


def _levels(quantile: Node) -> float | tuple[float, ...]:
    """The level of a `quantile` node, or its list of levels."""
    given = quantile.operands[1]
    if not given.is_constant:
        raise UnsupportedQueryError(
            f"The level of `{quantile.text}` depends on the table. Give it as a number."
        )
    values = pl.select(given.expr).to_series().to_list()
    is_list = len(values) == 1 and isinstance(values[0], list)
    levels = values[0] if is_list else values
    in_range = all(isinstance(level, int | float) and 0 <= level <= 1 for level in levels)
    if len(values) != 1 or not levels or not in_range:
        raise InputError(f"The level of `{quantile.text}` must be a number from 0 to 1.")
    return tuple(map(float, levels)) if is_list else float(levels[0])
