"""Which row each part of an expression reads: the row's own, or its donor's.

A *side* is one missing column, or OWN for all the other columns together. Missing columns are
separate sides because a row may know one and lack another.
"""

from tests.reference.expressions import (
    Aggregate,
    Call,
    Column,
    Literal,
    columns_read,
    conjuncts,
    evaluate,
    is_recipient_test,
    walk,
)

OWN = object()
LINEAR = ("rows", "count", "sum", "mean")


def own_conditions(expression, missing):
    """The conditions that read no missing value, in a `when` or beside one that does."""
    return [
        part
        for node in walk(expression)
        for part in _conditions(node, missing)
        if _is_own(part, missing)
    ]


def values_read(expression, missing):
    """The columns read outside own conditions. A nested aggregate is a constant."""
    if isinstance(expression, Aggregate) or is_recipient_test(expression, missing):
        return set()
    if isinstance(expression, Column):
        return {expression.name}
    return {
        name for part in _value_parts(expression, missing) for name in values_read(part, missing)
    }


def sides(expression, missing):
    return {name if name in missing else OWN for name in values_read(expression, missing)}


def mixes_sides(aggregate, selectors, missing):
    """Whether an aggregate, under these borrowed filters and keys, needs the donor's whole row."""
    if aggregate.function in LINEAR:
        return any(len(sides(selector, missing)) > 1 for selector in selectors) or not all(
            _splits(operand, missing) for operand in aggregate.operands
        )
    parts = (*aggregate.operands, *selectors)
    return len({side for part in parts for side in sides(part, missing)}) > 1


def tied_to_borrowed(expression, missing):
    """The columns in the terms of a sum that hold a borrowed value."""
    read = values_read(expression, missing)
    if read.isdisjoint(missing):
        return set()
    parts = _value_parts(expression, missing)
    is_sum = isinstance(expression, Call) and expression.function in ("+", "-")
    if is_sum or (_is_when(expression) and len(parts) == 2):
        return {name for part in parts for name in tied_to_borrowed(part, missing)}
    return read


def for_row(expression, row, lacks, missing, borrowed):
    """The expression once a row has answered what it can: recipient tests and own conditions.

    The row lacks the columns `lacks`, and takes the columns `borrowed` from a donor.
    """
    if is_recipient_test(expression, missing):
        name = expression.operands[0].name
        return Literal(name in lacks if expression.function == "is_null" else row[name] is not None)
    if not isinstance(expression, Call):
        return expression
    operands = [for_row(part, row, lacks, missing, borrowed) for part in expression.operands]
    if not _conditions(expression, missing):
        return Call(expression.function, tuple(operands))

    def is_known(part):
        return _is_own(part, ()) and columns_read(part, ()).isdisjoint(borrowed)

    if not _is_when(expression):
        operands = [Literal(evaluate(part, row)) if is_known(part) else part for part in operands]
        decisive = Literal(expression.function == "or")
        return decisive if decisive in operands else Call(expression.function, tuple(operands))
    condition, then, otherwise = operands
    undecided = []
    for part in conjuncts(condition):
        if not is_known(part):
            undecided.append(part)
        elif not evaluate(part, row):
            return otherwise
    for part in undecided:
        then = Call("when", (part, then, otherwise))
    return then


def _splits(expression, missing):
    """Whether it is a sum of products, each factor of which reads one side."""
    if len(sides(expression, missing)) <= 1:
        return True
    if expression.function in ("+", "-", "*"):
        return all(_splits(part, missing) for part in expression.operands)
    if expression.function == "/":
        above, below = expression.operands
        return _splits(above, missing) and len(sides(below, missing)) <= 1
    if _is_when(expression):
        *conditions, then, otherwise = _value_parts(expression, missing)
        return all(len(sides(part, missing)) <= 1 for part in conditions) and all(
            _splits(branch, missing) for branch in (then, otherwise)
        )
    return False


def _conditions(expression, missing):
    if _is_when(expression):
        return conjuncts(expression.operands[0])
    is_logical = isinstance(expression, Call) and expression.function in ("and", "or")
    if is_logical and not _is_own(expression, missing):
        return [part for operand in expression.operands for part in conjuncts(operand)]
    return []


def _value_parts(expression, missing):
    conditions = _conditions(expression, missing)
    if not conditions:
        return list(expression.operands)
    branches = expression.operands[1:] if _is_when(expression) else ()
    return [*(part for part in conditions if not _is_own(part, missing)), *branches]


def _is_own(condition, missing):
    nested = any(isinstance(node, Aggregate) for node in walk(condition))
    return not nested and columns_read(condition, missing).isdisjoint(missing)


def _is_when(expression):
    return isinstance(expression, Call) and expression.function == "when"
