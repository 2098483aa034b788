"""Splits an expression at its own conditions, so that they test the row's real values.

`CASE WHEN day = 3 THEN sales ELSE 0 END` is `sales` where `day = 3`, and 0 elsewhere. Each branch
then means what it would under that filter.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from nnquery import _limits
from nnquery._planning.algebra import Shape
from nnquery._planning.query import Term
from nnquery._planning.sides import Sides


class Condition(NamedTuple):
    """A filter.

    Attributes:
        strata: the user's own conditions that it is made from. Each is a stratum if it reads an
            unmatched column.
        fails: the condition of which it is the negation, if it is one.
    """

    term: Term
    strata: tuple[Term, ...] = ()
    fails: Term | None = None

    @classmethod
    def written(cls, term: Term) -> "Condition":
        """A filter as the user wrote it."""
        return cls(term, (term,))


class Branch(NamedTuple):
    """What an expression is where some conditions hold."""

    conditions: tuple[Condition, ...]
    term: Term


def check_branches(count: int) -> None:
    """Refuse an expression with too many branches."""
    _limits.check_limit(
        count,
        _limits.BRANCHES,
        "combinations of own conditions in one aggregate",
        "Aggregate the terms separately, or compute the own conditions as one column first.",
    )


def is_possible(conditions: Sequence[Condition]) -> bool:
    """Whether no condition is the negation of another."""
    holding = {condition.term for condition in conditions}
    return not any(condition.fails in holding for condition in conditions)


class Brancher:
    """Finds the branches of terms.

    Args:
        is_linear: whether the term is counted, summed or averaged. Own values are then factors, so
            a matched one stays whole, and borrowed conditions that choose between them are split.
        is_argument: whether it is an aggregate's. A condition on one of several missing columns is
            then split too, since some rows have that column.
    """

    def __init__(self, sides: Sides, *, is_linear: bool, is_argument: bool = False) -> None:
        self._sides, self._algebra, self._is_linear = sides, sides.algebra, is_linear
        self._splits_borrowed = is_linear or (is_argument and sides.several)
        self._matched = frozenset((*sides.options.on, *sides.options.exact))

    def branches(self, term: Term, *, is_filter: bool = False) -> list[Branch]:
        """Branches of which just one holds in each row. In a filter, null is as good as false."""
        done: list[Branch] = []
        waiting = [Branch((), term)]
        while waiting:
            branch = waiting.pop()
            cases = self._cases(branch.term, is_filter)
            done += [] if cases else [branch]
            for case in reversed(cases):
                conditions = tuple(dict.fromkeys(branch.conditions + case.conditions))
                waiting += [Branch(conditions, case.term)] * is_possible(conditions)
            check_branches(len(done) + len(waiting))
        return done

    def _cases(self, term: Term, is_filter: bool) -> list[Branch]:
        """The branches at a term's first condition, if it has any."""
        sides, algebra = self._sides, self._algebra
        is_split_by_donor = self._splits_borrowed and sides.is_mixed(term)
        is_factor = self._is_linear and sides.is_own(term) and term.reads <= self._matched
        if term.column or is_factor or not (sides.own(term) or term.tests or is_split_by_donor):
            return []
        shape, operands = algebra.shape(term), algebra.operands(term)
        own = [position for position, operand in enumerate(operands) if sides.is_own(operand)]
        if shape == "case":
            is_borrowed = sides.missing(operands[0]) and not sides.own(operands[0])
            is_fixed = not (operands[0].reads or operands[0].tests) and sides.is_mixed(term)
            if 0 in own or is_fixed or (is_split_by_donor and is_borrowed):
                return self._of_case(term, *operands)
        elif shape in ("and", "or") and own and sides.missing(term):
            cases = self._truth_values(operands[own[0]], is_filter)
            return [self._replaced(term, operands, own[0], case) for case in cases]
        elif shape == "coalesce" and sides.missing(term):
            cases = self._of_coalesce(term, operands)
            return cases or self._inside(term, shape, operands, is_filter)
        elif shape == "null test" and operands and sides.is_mixed(term):
            inside = self._inside(term, shape, operands, is_filter)
            return inside or self._of_null_test(term, operands[0])
        return self._inside(term, shape, operands, is_filter)

    def _inside(
        self, term: Term, shape: Shape, operands: Sequence[Term], is_filter: bool
    ) -> list[Branch]:
        """The branches of the first operand that has any."""
        for position, operand in enumerate(operands):
            is_condition = shape == "case" and position == 0
            in_filter = is_condition or (is_filter and shape in ("case", "and", "or"))
            if cases := self._cases(operand, in_filter):
                return [self._replaced(term, operands, position, case) for case in cases]
        return []

    def _of_case(self, term: Term, condition: Term, then: Term, otherwise: Term) -> list[Branch]:
        holds, fails = self._outcomes(condition)
        return [
            Branch(holds, self._algebra.cast_like(then, term)),
            Branch((fails,), self._algebra.cast_like(otherwise, term)),
        ]

    def _truth_values(self, condition: Term, is_filter: bool) -> list[Branch]:
        algebra = self._algebra
        holds, fails = self._outcomes(condition)
        true, false = Branch(holds, algebra.constant(True)), algebra.constant(False)
        if is_filter:
            return [true, Branch((fails,), false)]
        known = algebra.has_value(condition)
        return [
            true,
            Branch((fails, Condition(known)), false),
            Branch((fails, self._negation(known)), algebra.constant(None)),
        ]

    def _of_coalesce(self, term: Term, operands: Sequence[Term]) -> list[Branch]:
        sides, algebra = self._sides, self._algebra
        first, *others = (algebra.cast_like(operand, term) for operand in operands)
        nullable = sides.nullable(first) if others else []
        if not nullable:
            return [Branch((), first)]
        is_own = not sides.missing(first)
        if not is_own and not (self._is_linear and not any(map(sides.is_mixed, nullable))):
            return []
        # The last operand is repeated, so that the function keeps their number.
        rest = others[0]
        if len(set(others)) > 1:
            rest = algebra.with_operands(term, [*others, others[-1]])
        return self._by_presence(nullable, first, rest, is_own=is_own)

    def _of_null_test(self, term: Term, tested: Term) -> list[Branch]:
        """A sum or a product is null where one of its own or its borrowed operands is."""
        sides, algebra = self._sides, self._algebra
        nullable = sides.nullable(tested)
        if any(map(sides.is_mixed, nullable)):
            return []
        borrowed = [algebra.number(each) for each in nullable if sides.missing(each)]
        value = functools.reduce(algebra.product, borrowed) if borrowed else algebra.constant(1.0)
        if sides.is_mixed(value):
            return []
        present, absent = (
            algebra.with_operands(term, [v]) for v in (value, algebra.constant(None))
        )
        own = [each for each in nullable if not sides.missing(each)]
        return self._by_presence(own, present, absent, is_own=True)

    def _by_presence(
        self, nullable: Sequence[Term], present: Term, absent: Term, *, is_own: bool
    ) -> list[Branch]:
        """One term where all of some others have a value, and another where any has none."""
        tests = [self._algebra.has_value(each) for each in nullable]
        holding = [Condition(test, (test,) * is_own) for test in tests]
        return [
            Branch(tuple(holding), present),
            *(
                Branch((*holding[:position], self._negation(test, (test,) * is_own)), absent)
                for position, test in enumerate(tests)
            ),
        ]

    def _outcomes(self, condition: Term) -> tuple[tuple[Condition, ...], Condition]:
        """The filters under which a condition holds, and the one under which it does not."""
        conjuncts = self._conjuncts(condition) if self._sides.is_own(condition) else (condition,)
        return tuple(map(Condition.written, conjuncts)), self._negation(condition, conjuncts)

    def _negation(self, condition: Term, strata: tuple[Term, ...] = ()) -> Condition:
        return Condition(self._algebra.is_true(condition, negated=True), strata, condition)

    def _conjuncts(self, condition: Term) -> tuple[Term, ...]:
        if condition.column or self._algebra.shape(condition) != "and":
            return (condition,)
        return tuple(c for each in self._algebra.operands(condition) for c in self._conjuncts(each))

    def _replaced(
        self, term: Term, operands: Sequence[Term], position: int, case: Branch
    ) -> Branch:
        """A term with one operand's branch in its place. What a constant decides is dropped."""
        algebra, shape = self._algebra, self._algebra.shape(term)
        true, false = algebra.constant(True), algebra.constant(False)
        operands = [case.term if i == position else each for i, each in enumerate(operands)]
        if shape == "case" and operands[0] in (true, false):
            whole = algebra.cast_like(operands[1 if operands[0] == true else 2], term)
        elif (shape, case.term) in (("and", false), ("or", true)):
            whole = case.term
        elif shape in ("and", "or") and len(operands) == 2 and case.term in (true, false):
            whole = operands[1 - position]
        elif shape == "not" and case.term in (true, false):
            whole = false if case.term == true else true
        else:
            whole = algebra.with_operands(term, operands)
        return Branch(case.conditions, whole)
