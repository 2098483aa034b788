"""Expressions that belong to no engine. The adapters write them as Polars and as SQL."""

import math
import operator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property


def _binary(name, swapped=False):
    def method(self, other):
        operands = (self, lift(other))
        return Call(name, operands[::-1] if swapped else operands)

    return method


def _aggregate(name):
    def method(self, *others):
        return Aggregate(name, (self, *others))

    return method


class Expression:
    operands = ()

    __add__, __radd__ = _binary("+"), _binary("+", swapped=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", swapped=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", swapped=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, ["<", "<=", ">", ">="])
    __and__, __or__, eq = map(_binary, ["and", "or", "="])
    coalesce, greatest = map(_binary, ["coalesce", "greatest"])

    count, sum, mean, median = map(_aggregate, ["count", "sum", "mean", "median"])
    min, max, any, all, mode = map(_aggregate, ["min", "max", "any", "all", "mode"])
    var, var_pop, std, std_pop = map(_aggregate, ["var", "var_pop", "std", "std_pop"])
    cov, cov_pop, corr = map(_aggregate, ["cov", "cov_pop", "corr"])
    skewness, kurtosis = map(_aggregate, ["skewness", "kurtosis"])
    slope, intercept, r2 = map(_aggregate, ["slope", "intercept", "r2"])

    def quantile(self, level):
        return Aggregate("quantile", (self,), level=level)

    def discrete_quantile(self, level):
        return Aggregate("discrete_quantile", (self,), level=level)

    def __invert__(self):
        return Call("not", (self,))

    def abs(self):
        return Call("abs", (self,))

    def log(self):
        return Call("log", (self,))

    def exp(self):
        return Call("exp", (self,))

    def is_null(self):
        return Call("is_null", (self,))

    def is_not_null(self):
        return Call("is_not_null", (self,))


@dataclass(frozen=True)
class Column(Expression):
    name: str


@dataclass(frozen=True)
class Literal(Expression):
    value: object


@dataclass(frozen=True)
class Call(Expression):
    function: str
    operands: tuple

    def __hash__(self):
        return self._hash

    @cached_property
    def _hash(self):
        return hash((self.function, self.operands))


@dataclass(frozen=True)
class Aggregate(Expression):
    function: str
    operands: tuple
    level: float | None = None
    condition: Expression | None = None

    def where(self, condition):
        return replace(self, condition=condition)


ROWS = Aggregate("rows", ())


def lift(value):
    return value if isinstance(value, Expression) else Literal(value)


def columns(names):
    return [Column(name) for name in names.split()]


def when(condition, then, otherwise=None):
    return Call("when", (condition, lift(then), lift(otherwise)))


def walk(expression):
    yield expression
    for child in _children(expression):
        yield from walk(child)


def aggregates_in(expression):
    return [node for node in walk(expression) if isinstance(node, Aggregate)]


def conjuncts(condition):
    """A condition split at its top-level ANDs."""
    if condition is None:
        return []
    if isinstance(condition, Call) and condition.function == "and":
        return [part for operand in condition.operands for part in conjuncts(operand)]
    return [condition]


def is_recipient_test(expression, missing):
    return (
        isinstance(expression, Call)
        and expression.function in ("is_null", "is_not_null")
        and isinstance(expression.operands[0], Column)
        and expression.operands[0].name in missing
    )


def columns_read(expression, missing):
    """The columns whose values are read. To test for a recipient is to read no value."""
    if is_recipient_test(expression, missing):
        return set()
    if isinstance(expression, Column):
        return {expression.name}
    return {name for child in _children(expression) for name in columns_read(child, missing)}


def evaluate(expression, row, aggregate=None):
    """The value on `row`. `aggregate` values the aggregates."""
    match expression:
        case Column(name):
            return row[name]
        case Literal(value):
            return Fraction(repr(value)) if isinstance(value, float) else value
        case Aggregate():
            return aggregate(expression)
    values = [evaluate(operand, row, aggregate) for operand in expression.operands]
    if expression.function in _NULL_AWARE:
        return _NULL_AWARE[expression.function](*values)
    return None if None in values else _NULL_PASSING[expression.function](*values)


def _children(expression):
    condition = getattr(expression, "condition", None)
    return expression.operands + (() if condition is None else (condition,))


_NULL_AWARE = {
    "is_null": lambda value: value is None,
    "is_not_null": lambda value: value is not None,
    "when": lambda condition, then, otherwise: then if condition else otherwise,
    "coalesce": lambda a, b: b if a is None else a,
    "greatest": lambda a, b: b if a is None else a if b is None else max(a, b),
    "and": lambda a, b: False if False in (a, b) else None if None in (a, b) else True,
    "or": lambda a, b: True if True in (a, b) else None if None in (a, b) else False,
}
_NULL_PASSING = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: Fraction(a) / b if b else None,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "not": operator.not_,
    "abs": abs,
    "log": math.log,
    "exp": math.exp,
}
