"""What the planner asks of an engine, to take a term apart into own and borrowed pieces.

Every term here is row-wise, and written in the table's own columns.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from nnquery._planning.query import Term

Shape = Literal["case", "and", "or", "not", "coalesce", "null", "null test", "other"]
Operator = Literal["add", "subtract", "multiply", "divide", "negate", "same"]


class Arithmetic(NamedTuple):
    """An operation that is null where an operand is, and is otherwise exact but for rounding.

    `negate` and `same`, which is a cast that keeps every value, have one operand.
    """

    operator: Operator
    operands: tuple[Term, ...]


class Algebra(Protocol):
    """An engine's expressions, one level at a time."""

    def shape(self, term: Term) -> Shape:
        """What its outermost operation is. `null` is the null constant, of any type."""
        ...

    def operands(self, term: Term) -> Sequence[Term]:
        """The terms directly inside it; none for a column, a constant or a recipient test.

        A `case` has three: a condition, the value where that is true, and the value elsewhere,
        which holds any further conditions. What is not evaluated on the table's rows, such as the
        body of a lambda or a subquery, is not among them.
        """
        ...

    def with_operands(self, term: Term, operands: Sequence[Term]) -> Term:
        """The same operation on other operands, which have the types of those they replace."""
        ...

    def arithmetic(self, term: Term) -> Arithmetic | None:
        """Its outermost operation, if that is arithmetic and gives a number or a time.

        The operands are as `number` gives them, in such units that the result is `number(term)`.
        So the difference of two instants is one of their ticks since the epoch. An operand that is
        a number already is left as it is, so that it can be taken apart in turn.
        """
        ...

    def number(self, term: Term) -> Term:
        """A number, Boolean or duration as a 64-bit float. A duration is counted in the ticks of
        the Polars type in which the core gets it."""
        ...

    def zero_like(self, term: Term) -> Term:
        """The constant 0 of a number's or a duration's type, which reads no column."""
        ...

    def cast_like(self, term: Term, model: Term) -> Term:
        """A term in the type of another, to which the engine would itself convert it."""
        ...

    def constant(self, value: float | bool | None) -> Term:
        """A float or a Boolean. None is the Boolean null."""
        ...

    def product(self, left: Term, right: Term) -> Term:
        """The product of two floats."""
        ...

    def quotient(self, left: Term, right: Term) -> Term:
        """One float over another, as the engine divides by 0."""
        ...

    def is_true(self, condition: Term, *, negated: bool = False) -> Term:
        """Whether a condition holds, or else whether it fails or is null. Never null itself."""
        ...

    def has_value(self, term: Term) -> Term:
        """Whether a term is not null. It reads the value, and is never a recipient test."""
        ...

    def is_recipient(self, column: str) -> Term:
        """The test that a row is a recipient of a missing column."""
        ...

    def equals(self, term: Term, level: str | bool) -> Term:
        """Whether text or a Boolean is at a level."""
        ...


def is_arithmetic(algebra: Algebra | None, term: object, exact: Collection[str]) -> bool:
    """Whether a term only adds, multiplies or divides covariates, so that near rows share it."""
    if not isinstance(term, Term) or term.column or term.reads <= set(exact):
        return True
    found = None if algebra is None else algebra.arithmetic(term)
    return found is not None and all(is_arithmetic(algebra, each, exact) for each in found.operands)
