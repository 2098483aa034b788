"""The planner's `Algebra`, on DuckDB's parse trees."""

from collections.abc import Hashable, Sequence, Set

from duckdb.sqltypes import DuckDBPyType

from nnquery._duckdb import names, syntax, values
from nnquery._duckdb.rewrite.terms import Terms
from nnquery._duckdb.syntax import Node, fold
from nnquery._planning.algebra import Arithmetic, Operator, Shape
from nnquery._planning.query import Term

_SHAPES: dict[str, Shape] = {
    "CASE_EXPR": "case",
    "CONJUNCTION_AND": "and",
    "CONJUNCTION_OR": "or",
    "OPERATOR_NOT": "not",
    "OPERATOR_COALESCE": "coalesce",
    "OPERATOR_IS_NULL": "null test",
    "OPERATOR_IS_NOT_NULL": "null test",
}
# By name and number of arguments. DuckDB's `divide` is `//`, which rounds.
_OPERATORS: dict[tuple[str, int], Operator] = {
    ("+", 1): "same",
    ("+", 2): "add",
    ("add", 2): "add",
    ("-", 1): "negate",
    ("-", 2): "subtract",
    ("subtract", 2): "subtract",
    ("*", 2): "multiply",
    ("multiply", 2): "multiply",
    ("/", 2): "divide",
}
_POWERS = ("pow", "power", "^", "**")
# The units in which `date_diff` counts the boundaries between two instants, so that it adds up.
_UNITS = ("year", "quarter", "month", "day", "hour", "minute", "second")
_EPOCH = "DATE '1970-01-01'"


class DuckAlgebra:
    """Takes apart and builds the terms of one SELECT."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._expression = terms.session.expression
        # The duration that each result of `number` counts, to take that apart in its turn.
        self._durations: dict[Hashable, Term] = {}

    def shape(self, term: Term) -> Shape:
        """What its outermost operation is."""
        node = term.native
        if syntax.function_name(node) == "if":
            return "case"
        if node.get(names.TESTS_VALUE) or names.null_test(node):
            return "other"
        if syntax.function_name(node) == "isnan":
            # NaN counts as missing, so a borrowed value is no more NaN than it is null.
            is_of_column = self._terms.term(_tested(node)).column is not None
            return "null test" if is_of_column else "other"
        inner = node
        while inner["class"] == "CAST":
            inner = inner["child"]
        return "null" if syntax.is_null(inner) else _SHAPES.get(node["type"], "other")

    def operands(self, term: Term) -> Sequence[Term]:
        """The terms directly inside it. Conditions are Boolean."""
        node, shape = term.native, self.shape(term)
        if shape == "null" or self._terms.recipient_test(node) is not None:
            return []
        if shape == "case":
            condition, *branches = _case_parts(node)
            return [self._terms.condition(condition), *map(self._terms.term, branches)]
        if shape == "null test":
            return [self._terms.term(_before_casts(_tested(node)))]
        found: list[Node] = []

        def collect(operand: Node) -> Node:
            found.append(operand)
            return operand

        # `mapped` gives the order in which `with_operands` puts them back.
        syntax.mapped(node, collect)
        read = self._terms.condition if shape in ("and", "or", "not") else self._terms.term
        return [read(operand) for operand in found if operand["class"] != "LAMBDA"]

    def with_operands(self, term: Term, operands: Sequence[Term]) -> Term:
        """The same operation on other operands."""
        if not operands:
            return term
        if self.shape(term) == "case":
            when, then, other = operands
            return self._built("CASE WHEN c THEN a ELSE b END", c=when, a=then, b=other)
        given = iter(operands)
        node = syntax.mapped(
            term.native, lambda old: old if old["class"] == "LAMBDA" else next(given).native
        )
        # A test of an expression's value does not become one of the row by losing the expression.
        if self._terms.recipient_test(node) is not None:
            node[names.TESTS_VALUE] = True
        return self._terms.term(node)

    def arithmetic(self, term: Term) -> Arithmetic | None:
        """Its outermost operation, if that is arithmetic and gives a number or a duration."""
        term = self._durations.get(term.identity, term)
        node = term.native
        if node["class"] == "CAST":
            inner = self._terms.term(node["child"])
            is_kept = _keeps_values(self._type(inner), self._type(term))
            is_kept &= not node["try_cast"] or self._type(term).id == "double"
            if not is_kept or (operand := self._numeric(inner)) == term:
                return None
            return Arithmetic("same", (operand,))
        name = syntax.function_name(node)
        if name is None or any(argument["name"] for argument in node["arguments"]):
            return None
        if name in _POWERS and syntax.arguments(node)[1] == syntax.constant(2):
            base = self._numeric(self._terms.term(syntax.arguments(node)[0]))
            return Arithmetic("multiply", (base, base))
        operator = _OPERATORS.get((name, len(node["arguments"])))
        if operator is None:
            return self._of_times(name, syntax.arguments(node))
        operands = [self._terms.term(argument) for argument in syntax.arguments(node)]
        result, given = self._type(term).id, {self._type(operand).id for operand in operands}
        if operator == "subtract" and given == {"date"}:
            return self._difference(f"date_diff('day', {_EPOCH}, a)", *operands)
        if operator == "subtract" and self._are_on_one_clock(given):
            return self._difference("epoch_us(a)", *operands)
        # Under `integer_division`, `/` rounds.
        numbers = values.FLOATS if operator == "divide" else values.NUMBERS
        if result in numbers | {"interval"} and given <= values.NUMBERS | {"interval"}:
            return Arithmetic(operator, tuple(map(self._numeric, operands)))
        return None

    def number(self, term: Term) -> Term:
        """A number, a Boolean or the ticks of a time, as a DOUBLE."""
        sql_type = self._type(term)
        if sql_type.id == "double":
            return term
        if sql_type.id in values.TIMES - {"interval"}:
            return self._terms.term(self._expression(_ticks(sql_type), a=term.native), term.native)
        if sql_type.id != "interval":
            return self._terms.term(syntax.cast(term.native, "DOUBLE"), term.native)
        sql = f"CAST({values.outbound('a', sql_type, term.text)} AS DOUBLE)"
        counted = self._terms.term(self._expression(sql, a=term.native), term.native)
        self._durations[counted.identity] = term
        return counted

    def zero_like(self, term: Term) -> Term:
        """The constant 0 of a number's or a time's type."""
        sql_type = self._type(term)
        zero = "'00:00:00'" if sql_type.id in values.TIMES else "0"
        if sql_type.id in values.INSTANTS:
            zero = "'epoch'"
        return self._built(f"CAST({zero} AS {sql_type})")

    def cast_like(self, term: Term, model: Term) -> Term:
        """A term in the type of another."""
        wanted = self._type(model)
        if wanted.id == "null" or str(wanted) == str(self._type(term)):
            return term
        cast = self._expression(f"CAST(a AS {wanted})", a=term.native)
        return self._terms.term(cast, term.native)

    def constant(self, value: float | bool | None) -> Term:
        """A DOUBLE or a Boolean."""
        if value is None:
            return self._built("CAST(NULL AS BOOLEAN)")
        return self._built(str(value) if isinstance(value, bool) else f"CAST('{value}' AS DOUBLE)")

    def product(self, left: Term, right: Term) -> Term:
        """The product of two floats."""
        return self._built("a * b", a=left, b=right)

    def quotient(self, left: Term, right: Term) -> Term:
        """One float over another."""
        return self._built("a / b", a=left, b=right)

    def is_true(self, condition: Term, *, negated: bool = False) -> Term:
        """Whether a condition holds, or else whether it fails or is null."""
        return self._built("a IS NOT TRUE" if negated else "a IS TRUE", a=condition)

    def has_value(self, term: Term) -> Term:
        """Whether a term's value is not null."""
        test = syntax.operator("OPERATOR_IS_NOT_NULL", term.native)
        return self._terms.term({**test, names.TESTS_VALUE: True})

    def is_recipient(self, column: str) -> Term:
        """The test that a row is a recipient of a missing column."""
        test = syntax.operator("OPERATOR_IS_NULL", names.source_column(column))
        return self._terms.term(test)

    def equals(self, term: Term, level: str | bool) -> Term:
        """Whether text or a Boolean is at a level."""
        text = syntax.constant(str(level).lower() if isinstance(level, bool) else level)
        return self._terms.term(self._expression("CAST(a AS VARCHAR) = b", a=term.native, b=text))

    def _type(self, term: Term) -> DuckDBPyType:
        return self._terms.type_of(term.native)

    def _built(self, sql: str, **parts: Term) -> Term:
        nodes = {name: part.native for name, part in parts.items()}
        return self._terms.term(self._expression(sql, **nodes))

    def _numeric(self, term: Term) -> Term:
        return term if self._type(term).id in values.NUMBERS else self.number(term)

    def _of_times(self, function: str, arguments: list[Node]) -> Arithmetic | None:
        """`date_diff(unit, start, end)`, and the seconds of an interval."""
        unit = fold(arguments[0].get("literal", {}).get("text", "")) if arguments else ""
        if function in ("date_diff", "datediff") and unit.removesuffix("s") in _UNITS:
            start, end = map(self._terms.term, arguments[1:])
            is_local = {self._type(start).id, self._type(end).id} <= values.LOCAL_INSTANTS
            if is_local and start.native != self._expression(_EPOCH):
                return self._difference(f"date_diff('{unit}', {_EPOCH}, a)", end, start)
        if function == "epoch" or (function in ("date_part", "datepart") and unit == "epoch"):
            span = self._terms.term(arguments[-1])
            if self._type(span).id == "interval" and self.arithmetic(span) is not None:
                return Arithmetic("divide", (self.number(span), self.constant(1e6)))
        return None

    def _are_on_one_clock(self, types: Set[str]) -> bool:
        """Where clocks change, DuckDB counts 23 hours as a day, so differences do not add up."""
        if types == {"timestamp with time zone"}:
            return self._terms.session.value("current_setting('TimeZone')") in ("UTC", "Etc/UTC")
        return types <= values.LOCAL_INSTANTS

    def _difference(self, ticks: str, left: Term, right: Term) -> Arithmetic:
        counts = (self._expression(f"CAST({ticks} AS DOUBLE)", a=t.native) for t in (left, right))
        return Arithmetic(
            "subtract", tuple(map(self._terms.term, counts, (left.native, right.native)))
        )


def _tested(node: Node) -> Node:
    """The operand of `IS NULL`, `IS NOT NULL` or `isnan`."""
    operand: Node = (syntax.arguments(node) if syntax.function_name(node) else node["children"])[0]
    return operand


def _before_casts(node: Node) -> Node:
    """What is null exactly where an expression is. A staging step often casts every column."""
    is_cast = node["class"] == "CAST" and not node["try_cast"]
    return _before_casts(node["child"]) if is_cast else node


def _case_parts(node: Node) -> list[Node]:
    if node["class"] != "CASE":
        return syntax.arguments(node)
    first, *further = node["case_checks"]
    other = {**node, "case_checks": further} if further else node["else_expr"]
    return [first["when_expr"], first["then_expr"], other]


def _ticks(sql_type: DuckDBPyType) -> str:
    """The SQL that counts a date or a time `a` as Polars does."""
    if sql_type.id not in values.INSTANTS:
        return "CAST(epoch_ns(a) AS DOUBLE)"
    micros = "epoch_us(CAST(a AS TIMESTAMP))"
    counts = {
        "date": "epoch(a) / 86400",
        "timestamp_s": micros,
        "timestamp_ms": f"{micros} / 1000",
        "timestamp_ns": "epoch_ns(a)",
        "timestamptz_ns": "epoch_ns(a)",
    }
    endless = "CAST(if(CAST(a AS VARCHAR) = 'infinity', 'inf', '-inf') AS DOUBLE)"
    tested = {"timestamptz_ns": "CAST(a AS TIMESTAMPTZ)"}.get(sql_type.id, "a")
    count = counts.get(sql_type.id, "epoch_us(a)")
    return f"CASE WHEN isinf({tested}) THEN {endless} ELSE {count} END"


def _keeps_values(given: DuckDBPyType, wanted: DuckDBPyType) -> bool:
    """Whether a cast changes no value, but for a float's rounding. One that overflows fails."""

    def scale(sql_type: DuckDBPyType) -> int:
        return int(values.children(sql_type)["scale"]) if sql_type.id == "decimal" else 0

    if given.id not in values.NUMBERS | {"boolean"} or wanted.id not in values.NUMBERS:
        return given.id == wanted.id == "interval"
    if wanted.id in values.FLOATS:
        return True
    return given.id not in values.FLOATS and scale(wanted) >= scale(given)
