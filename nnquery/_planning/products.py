"""Writes an expression as a sum of products of an own value and a borrowed one."""

import itertools
from typing import NamedTuple

from nnquery import _limits
from nnquery._planning.plan import Presence
from nnquery._planning.query import Term
from nnquery._planning.sides import Sides


class Product(NamedTuple):
    """Two floats, of which None is 1, in the rows that have and lack some missing columns."""

    own: Term | None
    borrowed: Term | None
    presence: Presence = Presence()


class Expander:
    """Multiplies terms out.

    Attributes:
        may_cancel: whether it has multiplied one sum by another.
    """

    def __init__(self, sides: Sides) -> None:
        self._sides, self._algebra = sides, sides.algebra
        self.may_cancel = False

    def products(self, term: Term) -> list[Product] | None:
        """Products whose sum is the term, wherever that has a value. None if there are none."""
        sides, algebra = self._sides, self._algebra
        if not sides.is_mixed(term):
            number, missing = algebra.number(term), sides.missing(term)
            if not missing:
                return [Product(number, None)]
            if not sides.several:
                return [Product(None, number)]
            has, lacks = Presence(has=missing), Presence(lacks=missing)
            return [Product(number, None, has), Product(None, number, lacks)]
        if (arithmetic := algebra.arithmetic(term)) is None:
            return None
        sums = []
        for operand in arithmetic.operands:
            if (found := self.products(operand)) is None:
                return None
            sums.append(found)
        if arithmetic.operator in ("negate", "subtract"):
            sums[-1] = self._multiplied([Product(algebra.constant(-1.0), None)], sums[-1])
        if arithmetic.operator not in ("multiply", "divide"):
            return list(itertools.chain(*sums))
        divides = arithmetic.operator == "divide"
        if (divides and _is_sum(sums[1])) or len(sums[0]) * len(sums[1]) > _limits.BRANCHES:
            return None
        self.may_cancel |= all(map(_is_sum, sums))
        return self._multiplied(sums[0], sums[1], divides=divides)

    def _multiplied(
        self, left: list[Product], right: list[Product], *, divides: bool = False
    ) -> list[Product]:
        algebra = self._algebra

        def combined(ours: Term | None, theirs: Term | None) -> Term | None:
            if theirs is None:
                return ours
            if divides:
                return algebra.quotient(ours or algebra.constant(1.0), theirs)
            return theirs if ours is None else algebra.product(ours, theirs)

        return [
            Product(
                combined(a.own, b.own), combined(a.borrowed, b.borrowed), a.presence & b.presence
            )
            for a, b in itertools.product(left, right)
            if a.presence.meets(b.presence)
        ]


def _is_sum(products: list[Product]) -> bool:
    """Whether some row has more than one of them."""
    return any(a.presence.meets(b.presence) for a, b in itertools.combinations(products, 2))
