"""Decides what each name in an expression stands for, by DuckDB's rules."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from nnquery._duckdb import syntax
from nnquery._duckdb.session import Session
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError

# Once resolved, every column of the source is qualified by this, so no other name can capture it.
SOURCE = "__nnw_source"
# The columns that we add to a table: the rows' numbers, and the donors' weights.
ROW, WEIGHT = "__nnw_row", "nnw_weight"
# Set on a null test that the user did not write, and which is therefore about the value.
TESTS_VALUE = "tests_value"
# Set on the expression behind a step's column: its name. To SQL it is no equal of that expression.
STEP_COLUMN = "step_column"

# A table is read more than once, and these would differ each time.
VOLATILE = frozenset({"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval"})
UNNESTING = frozenset({"unnest", "unlist"})

# Takes the parts of a dotted name. Gives what its first parts stand for, and the parts left over.
Lookup = Callable[[list[str]], tuple[Node, list[str]] | None]

_BUILT_IN_SCHEMAS = frozenset({"main", "system", "pg_catalog"})
_TAKES_LAMBDA = ("transform", "filter", "reduce", "apply")


class NullTest(NamedTuple):
    """`column IS NULL`, or its negation."""

    column: str
    is_null: bool


def source_column(name: str) -> Node:
    """A resolved reference to a column of the source."""
    return syntax.column(SOURCE, name)


def source_name(node: Node) -> str | None:
    """The column's name, if a resolved expression is nothing but a column of the source."""
    names = node.get("column_names", ())
    return names[1] if len(names) == 2 and names[0] == SOURCE else None


def columns_read(*nodes: Node) -> list[str]:
    """The source's columns in some resolved expressions."""
    return list(dict.fromkeys(filter(None, map(source_name, syntax.walk(*nodes)))))


def null_test(node: Node) -> NullTest | None:
    """The test, if a resolved expression asks directly whether a column is null."""
    kind = node["type"]
    if kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
        sides = node["children"]
    elif kind in ("COMPARE_NOT_DISTINCT_FROM", "COMPARE_DISTINCT_FROM") and "left" in node:
        both = (node["left"], node["right"])
        sides = [side for side in both if not syntax.is_null(side)]
    else:
        return None
    name = source_name(sides[0]) if len(sides) == 1 else None
    if name is None or node.get(TESTS_VALUE):
        return None
    return NullTest(name, kind in ("OPERATOR_IS_NULL", "COMPARE_NOT_DISTINCT_FROM"))


def display(session: Session, node: Node) -> str:
    """How messages show a resolved expression."""
    if name := source_name(node):
        return name
    text = session.print_expressions([node], as_written=True)[0].replace(f"{SOURCE}.", "")
    text = text.replace("count_star()", "count(*)")
    is_bracketed = node["class"] in ("COMPARISON", "CONJUNCTION", "BETWEEN")
    return text[1:-1] if is_bracketed and text[0] + text[-1] == "()" else text


def spelling(name: str, known: Iterable[str]) -> str:
    """A name in the case in which it is known; as given, if it is not."""
    return next((option for option in known if fold(option) == fold(name)), name)


def spelt(given: object, columns: list[str]) -> object:
    """An argument, with the names in it in the case of the table's columns."""
    if isinstance(given, list | tuple):
        return [spelt(name, columns) for name in given]
    if isinstance(given, dict):
        return {spelt(name, columns): spelt(named, columns) for name, named in given.items()}
    return spelling(given, columns) if isinstance(given, str) else given


def require_unused(columns: Iterable[str], added: Iterable[str]) -> None:
    """Refuse a table in which a column that `nnw_weights` or `nnw_pairs` adds would be hidden."""
    for name in sorted(set(map(fold, columns)).intersection(added)):
        raise InputError(
            f"The table already has a column {name!r}, which would hide the new one. "
            "Rename it or leave it out, in a CTE or a view."
        )


def resolve(
    node: Node,
    lookup: Lookup,
    unknown: Callable[[Node], Node] = dict,
    subquery: Callable[[Node], Node] = dict,
) -> Node:
    """An expression with its names looked up, and with `y.f()` spelt as `f(y)`.

    `unknown` takes each name that is not found, and `subquery` each subquery.
    """

    def find(names: list[str], lambda_names: frozenset[str]) -> Node | None:
        if fold(names[0]) in lambda_names:
            return syntax.column(*names)
        found = lookup(names)
        if found is None:
            return None
        value, fields = found
        for field in fields:
            value = syntax.operator("STRUCT_EXTRACT", value, syntax.constant(field))
        return value

    def visit(node: Node, lambda_names: frozenset[str], parent: str = "") -> Node:
        if node["class"] == "COLUMN_REF":
            return find(node["column_names"], lambda_names) or unknown(node)
        # Anywhere else, an arrow reads from JSON.
        if node["class"] == "LAMBDA" and (
            node["syntax_type"] == "LAMBDA_KEYWORD" or parent.endswith(_TAKES_LAMBDA)
        ):
            bound = [part for part in syntax.walk(node["lhs"]) if part["class"] == "COLUMN_REF"]
            lambda_names |= {fold(part["column_names"][0]) for part in bound}
        name = syntax.function_name(node) or ""
        if name == "struct_pack":
            node = {**node, "arguments": list(map(_as_field, node["arguments"]))}
        node = syntax.mapped(node, lambda operand: visit(operand, lambda_names, name))
        if node["class"] == "SUBQUERY":
            return subquery(node)
        prefix = node["qualified_name"]["path"][:-1] if name else []
        if prefix and fold(prefix[0]) not in _BUILT_IN_SCHEMAS:
            receiver = find(prefix, lambda_names)
            if receiver is not None:
                first = {"name": "", "expression": syntax.aliased(receiver, "")}
                node |= {"schema": "", "catalog": "", "qualified_name": {"path": [name]}}
                node["arguments"] = [first, *node["arguments"]]
        return node

    return syntax.aliased(visit(node, frozenset()), node["alias"])


def _as_field(argument: Node) -> Node:
    """An argument of `struct_pack`, whose field keeps the name that its column was written by."""
    written = argument["expression"].get("column_names", [""])[-1]
    return {**argument, "name": argument["name"] or written}
