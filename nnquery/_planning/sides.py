"""Which side a row-wise expression is on: own, borrowed, or both."""

from dataclasses import dataclass

from nnquery._planning.algebra import Algebra
from nnquery._planning.options import Options
from nnquery._planning.query import Term


@dataclass(frozen=True)
class Sides:
    """Tells the sides of terms, for one match.

    Attributes:
        several: whether the match has several missing columns, so that a row may borrow one of
            them and have another.
    """

    algebra: Algebra
    options: Options
    several: bool

    def missing(self, term: Term) -> frozenset[str]:
        """The missing columns whose values it reads."""
        return term.reads.intersection(self.options.columns)

    def own(self, term: Term) -> frozenset[str]:
        """The other columns that it reads."""
        return term.reads.difference(self.options.columns)

    def is_own(self, term: Term) -> bool:
        """Whether it varies by row, and is known in every row."""
        return bool(term.reads or term.tests) and not self.missing(term)

    def is_mixed(self, term: Term) -> bool:
        """Whether a row may have some of the values that it reads, and borrow others."""
        missing = self.missing(term)
        return bool(missing and self.own(term)) or (self.several and len(missing) > 1)

    def is_null(self, term: Term) -> bool:
        """Whether it is null in every row, as far as its form shows."""
        if term.column is not None:
            return False
        if self.algebra.shape(term) == "null":
            return True
        arithmetic = self.algebra.arithmetic(term)
        return arithmetic is not None and any(map(self.is_null, arithmetic.operands))

    def nullable(self, term: Term) -> list[Term]:
        """Terms of which one is null just where it is, taken from as deep inside it as can be."""
        algebra = self.algebra
        if term.column is not None:
            is_filled = self.missing(term) and term.column not in self.options.asked_where
            return [] if is_filled else [term]
        if self.is_own(term):
            return [term]
        if arithmetic := algebra.arithmetic(term):
            found = [inner for operand in arithmetic.operands for inner in self.nullable(operand)]
            if arithmetic.operator == "divide":
                # An engine may give null for a division by 0.
                factors = map(algebra.number, self._factors(arithmetic.operands[-1]))
                found += (algebra.quotient(algebra.constant(1.0), each) for each in factors)
            return list(dict.fromkeys(found))
        if algebra.shape(term) == "coalesce":
            return [term] * all(map(self.nullable, algebra.operands(term)))
        return [term]

    def _factors(self, divisor: Term) -> list[Term]:
        """Terms that are not mixed, of which one is 0 wherever a product or a quotient is."""
        if not self.is_mixed(divisor):
            return [divisor] if divisor.reads else []
        arithmetic = self.algebra.arithmetic(divisor)
        if arithmetic is None or arithmetic.operator in ("add", "subtract"):
            return []
        operands = arithmetic.operands[: 1 if arithmetic.operator == "divide" else None]
        return [factor for operand in operands for factor in self._factors(operand)]
