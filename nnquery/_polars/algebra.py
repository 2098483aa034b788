"""Polars expressions, taken apart and put together for the planner."""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from nnquery._errors import InputError
from nnquery._planning.algebra import Arithmetic, Operator, Shape
from nnquery._planning.query import Term
from nnquery._polars import compat
from nnquery._polars.nodes import Node
from nnquery._polars.scope import Scope
from nnquery._polars.spellings import is_present
from nnquery._polars.terms import make_term, recipient_test

_Build = Callable[..., pl.Expr]

# Each shape's spellings: how many operands it has, if that is fixed, and how it is built.
_SHAPES: tuple[tuple[Shape, int | None, _Build], ...] = (
    ("case", 3, lambda then, otherwise, when: pl.when(when).then(then).otherwise(otherwise)),
    ("and", 2, operator.and_),
    ("and", None, pl.all_horizontal),
    ("or", 2, operator.or_),
    ("or", None, pl.any_horizontal),
    ("not", 1, operator.invert),
    ("coalesce", 2, pl.Expr.fill_null),
    ("coalesce", None, pl.coalesce),
    ("null test", 1, pl.Expr.is_null),
    ("null test", 1, pl.Expr.is_not_null),
)
_BINARY: dict[Operator, _Build] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_NANOSECONDS = {
    "days": 86_400 * 10**9,
    "hours": 3_600 * 10**9,
    "minutes": 60 * 10**9,
    "seconds": 10**9,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
_TIME_UNITS = {"ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class ExprAlgebra:
    """The planner's `Algebra`, for expressions of one table's own columns.

    Attributes:
        nullable: the missing columns that do not apply to every row.
    """

    scope: Scope
    missing: Collection[str]
    nullable: Collection[str] = ()

    def shape(self, term: Term) -> Shape:
        node: Node = term.native
        if node.is_constant:
            return "null" if pl.select(node.expr).to_series().to_list() == [None] else "other"
        # NaN counts as missing, so a borrowed value is no more NaN than it is null.
        tested = node.operand_of(pl.Expr.is_nan) or node.operand_of(pl.Expr.is_not_nan)
        if tested and tested.unnamed.column in self.missing:
            return "null test"
        return self._spelling(node)[0]

    def operands(self, term: Term) -> Sequence[Term]:
        node: Node = term.native
        return [self._term(node.children[position]) for position in self._positions(node)]

    def with_operands(self, term: Term, operands: Sequence[Term]) -> Term:
        node: Node = term.native
        children = [child.expr for child in node.children]
        for position, operand in zip(self._positions(node), operands, strict=True):
            old, new = node.children[position], operand.native
            if old.unnamed != new:
                children[position] = new.expr if new.name == old.name else new.expr.alias(old.name)
        # Building it anew spares copying any Python function in it.
        build = self._spelling(node)[1]
        built = Node(build(*children) if build else node.with_children(children))
        # A test of an expression's value does not become one of the row by losing the expression.
        if operands and (test := recipient_test(built, self.missing)):
            present = is_present(compat.column(test[0]))
            return self._term(~present if test[1] else present)
        return self._term(built)

    def arithmetic(self, term: Term) -> Arithmetic | None:
        node: Node = term.native
        if node.is_constant or not node.operands:
            return None
        if not _is_quantity(dtype := self._dtype(node)):
            return self._binary(node) if dtype == pl.Datetime else None
        if len(node.operands) == 1 and (unary := self._unary(node, node.operands[0].unnamed)):
            return unary
        return self._binary(node) or self._horizontal_sum(node) or self._horizontal_mean(node)

    def number(self, term: Term) -> Term:
        node: Node = term.native
        if self._dtype(node) == pl.Float64 and not node.is_constant:
            return term
        return replace(self._term(node.expr.cast(pl.Float64)), text=term.text)

    def zero_like(self, term: Term) -> Term:
        return self._term(pl.lit(0).cast(self._dtype(term.native)))

    def cast_like(self, term: Term, model: Term) -> Term:
        node: Node = term.native
        dtype = self._dtype(model.native)
        # A bare literal would take its type from whatever it is next combined with.
        if self._dtype(node) == dtype and not node.is_constant:
            return term
        return replace(self._term(node.expr.cast(dtype)), text=term.text)

    def constant(self, value: float | bool | None) -> Term:
        is_boolean = value is None or isinstance(value, bool)
        return self._term(pl.lit(value, pl.Boolean if is_boolean else pl.Float64))

    def product(self, left: Term, right: Term) -> Term:
        return self._term(left.native.expr * right.native.expr)

    def quotient(self, left: Term, right: Term) -> Term:
        return self._term(left.native.expr / right.native.expr)

    def is_true(self, condition: Term, *, negated: bool = False) -> Term:
        truth = self.cast_like(condition, self.constant(True)).native.expr
        term = self._term(truth.ne_missing(True) if negated else truth.eq_missing(True))
        return replace(term, text=f"not {condition.text}" if negated else condition.text)

    def has_value(self, term: Term) -> Term:
        return replace(self._term(is_present(term.native.expr)), text=f"{term.text} has a value")

    def is_recipient(self, column: str) -> Term:
        return self._term(compat.column(column).is_null())

    def equals(self, term: Term, level: str | bool) -> Term:
        return self._term(term.native.expr == pl.lit(level))

    def _term(self, part: Node | pl.Expr) -> Term:
        return make_term((part if isinstance(part, Node) else Node(part)).unnamed, self.missing)

    def _dtype(self, node: Node) -> pl.DataType:
        return self.scope.dtype(node.expr)

    def _spelling(self, node: Node) -> tuple[Shape, _Build | None]:
        operands = [operand.expr for operand in node.operands]
        for shape, count, build in _SHAPES if operands else ():
            if count in (None, len(operands)) and node.matches(build(*operands)):
                # On integers these are bitwise, or test for zero.
                is_logic = shape in ("and", "or", "not")
                dtypes = map(self._dtype, node.operands) if is_logic else ()
                return shape if all(d in (pl.Boolean, pl.Null) for d in dtypes) else "other", build
        return "other", None

    def _positions(self, node: Node) -> list[int]:
        """Which of a node's children are its operands for the planner, in the planner's order."""
        if node.is_constant or recipient_test(node, self.missing):
            return []
        if self._spelling(node)[0] == "case":
            return [2, 0, 1]
        stand_alone = [self._stands_alone(child) for child in node.children]
        pairs = zip(node.children, stand_alone, strict=True)
        if any(child.columns and not alone for child, alone in pairs):
            return []
        return [position for position, alone in enumerate(stand_alone) if alone]

    def _stands_alone(self, node: Node) -> bool:
        """False of a Series of levels, and of `pl.field`, which mean something only in place."""
        if node.has_stratum and not node.has_lookup:  # Taken out, a key would lose its mark.
            return False
        try:
            self._dtype(node)
            return self.scope.is_row_wise(node.expr)
        except InputError:
            return False

    def _unary(self, node: Node, operand: Node) -> Arithmetic | None:
        given, dtype, inner = self._dtype(operand), self._dtype(node), node.operands[0].expr
        if not _is_quantity(given):
            return None
        if node.matches(-inner):
            return Arithmetic("negate", (self._term(operand),))
        for strict in (True, False):
            if node.matches(inner.cast(dtype, strict=strict)) and _keeps(given, dtype, strict):
                return Arithmetic("same", (self._in_ticks(operand, _tick(dtype)),))
        for unit, length in _NANOSECONDS.items() if given == pl.Duration else ():
            total = getattr(inner.dt, f"total_{unit}")
            is_whole = self._resolution(operand) % length == 0
            if node.matches(total(fractional=True)) or (is_whole and node.matches(total())):
                return Arithmetic("same", (self._in_ticks(operand, length),))
        return None

    def _binary(self, node: Node) -> Arithmetic | None:
        if len(node.operands) != 2:
            return None
        left, right = node.operands
        for name, build in _BINARY.items():
            if node.matches(build(left.expr, right.expr)):
                # A ratio of durations has no unit, so either's will do.
                tick = _tick(self._dtype(node)) or _tick(self._dtype(left))
                first, second = (self._in_ticks(each, tick) for each in (left, right))
                if self._dtype(node) == pl.Duration and name in ("multiply", "divide"):
                    first, second = self._finite(first), self._finite(second, name == "divide")
                return Arithmetic(name, (first, second))
        if node.matches(left.expr.pow(2)):
            return Arithmetic("multiply", (self._term(left), self._term(left)))
        return None

    def _finite(self, factor: Term, divides: bool = False) -> Term:
        """A factor of a duration, which is null where it would be infinite or NaN."""
        node: Node = factor.native
        is_plain_divisor = divides and len(factor.reads) == 1
        if not factor.reads or (factor.reads.intersection(self.missing) and not is_plain_divisor):
            return factor
        if not self._dtype(node).is_numeric():
            return factor
        number = node.expr.cast(pl.Float64)
        is_usable = (1 / number if divides else number).is_finite()
        return replace(self._term(pl.when(is_usable).then(number)), text=factor.text)

    def _horizontal_sum(self, node: Node) -> Arithmetic | None:
        operands = [operand.expr for operand in node.operands]
        if self._dtype(node) == pl.Duration:
            return None
        for skips_nulls in (True, False):
            if node.matches(pl.sum_horizontal(operands, ignore_nulls=skips_nulls)):
                numbers = [self.number(self._term(each)).native.expr for each in operands]
                *rest, last = [each.fill_null(0.0) if skips_nulls else each for each in numbers]
                if not rest:
                    return Arithmetic("same", (self._term(last),))
                others = sum(rest[1:], rest[0])
                return Arithmetic("add", (self._term(others), self._term(last)))
        return None

    def _horizontal_mean(self, node: Node) -> Arithmetic | None:
        """A sum over the number of values, if no borrowed value decides that number."""
        operands = [operand.expr for operand in node.operands]
        for skips_nulls in (True, False) if self._dtype(node).is_float() else ():
            if not node.matches(pl.mean_horizontal(operands, ignore_nulls=skips_nulls)):
                continue
            terms = list(map(self._term, node.operands))
            gappy = [term for term in terms if skips_nulls and not self._is_filled(term)]
            if len(gappy) == len(terms) or any(t.reads.intersection(self.missing) for t in gappy):
                return None
            count = pl.lit(len(terms) - len(gappy), pl.Float64)
            count = sum((is_present(term.native.expr).cast(pl.Float64) for term in gappy), count)
            numbers = (self.number(term).native.expr for term in terms)
            total = pl.sum_horizontal(numbers, ignore_nulls=skips_nulls)
            return Arithmetic("divide", (self._term(total), self._term(count)))
        return None

    def _is_filled(self, term: Term) -> bool:
        """Whether it is a missing column that is never null, or arithmetic on just such."""
        if term.column is not None:
            return term.column in self.missing and term.column not in self.nullable
        if not term.reads and not term.tests:
            return self.shape(term) != "null"
        # A float's division by 0 is not null.
        found = self.arithmetic(term)
        if found is None or (
            found.operator == "divide" and not self._dtype(term.native).is_float()
        ):
            return False
        return all(map(self._is_filled, found.operands))

    def _in_ticks(self, node: Node, tick: int | None) -> Term:
        """An operand, counted in units of so many nanoseconds if it is a time."""
        dtype = self._dtype(node)
        own = _tick(dtype)
        if own is None or tick is None or (own == tick and dtype == pl.Duration):
            return self._term(node)
        ticks = (node.expr if dtype == pl.Duration else node.expr.to_physical()).cast(pl.Float64)
        if own != tick:
            ticks = ticks * (own / tick) if own > tick else ticks / (tick / own)
        return self._term(ticks)

    def _resolution(self, duration: Node) -> int:
        """A number of nanoseconds that divides every value of a duration."""
        dtypes = [self._dtype(operand) for operand in duration.operands]
        if dtypes == [pl.Date, pl.Date] and self._binary(duration):
            return _NANOSECONDS["days"]
        return _tick(self._dtype(duration)) or 1


def _is_quantity(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Duration)


def _tick(dtype: pl.DataType) -> int | None:
    """The nanoseconds in one unit of a temporal type."""
    if isinstance(dtype, pl.Duration | pl.Datetime):
        return _TIME_UNITS[dtype.time_unit]
    return _NANOSECONDS["days"] if dtype == pl.Date else 1 if dtype == pl.Time else None


def _keeps(given: pl.DataType, dtype: pl.DataType, strict: bool) -> bool:
    """Whether a cast keeps every value, but for a float's rounding. A strict one may fail."""
    if given == dtype or dtype in (pl.Float32, pl.Float64):
        return True
    if given == dtype.base_type() == pl.Duration:
        return (_tick(given) or 1) >= (_tick(dtype) or 1)
    is_whole = given.is_integer() or given in (pl.Boolean, pl.Duration)
    return is_whole and dtype != pl.Boolean and (strict or given == pl.Boolean)
