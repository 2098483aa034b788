"""DuckDB's parse tree, as `json_serialize_sql` gives it.

An expression is a dict with a "class". Expressions are never changed in place: `mapped` copies.
The tree of a subquery is not a part of the expression that holds it.
"""

import json
import string
from collections.abc import Callable, Iterator
from typing import Any

from nnquery._errors import LimitError
from nnquery._limits import EXPRESSION_DEPTH

Node = dict[str, Any]

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NOT_OPERANDS = ("subquery", "type_expr")
# `json_deserialize_sql` takes 256 levels, and the statement around a query has three.
TREE_DEPTH = 253


def fold(name: str) -> str:
    """A name as DuckDB compares it. Only ASCII letters lose their case."""
    return name.translate(_ASCII_LOWER)


def _entries(container: Node | list[Any]) -> Iterator[tuple[Any, Any]]:
    """The dicts and lists in a container, each with its key or position."""
    entries = container.items() if isinstance(container, dict) else enumerate(container)
    for key, value in entries:
        if value and isinstance(value, dict | list) and key not in _NOT_OPERANDS:
            yield key, value


def operands(node: Node | list[Any]) -> Iterator[Node]:
    """The expressions directly inside a node."""
    for _, value in _entries(node):
        if isinstance(value, dict) and "class" in value:
            yield value
        else:
            yield from operands(value)


def walk(*roots: Node) -> Iterator[Node]:
    """These expressions, and all inside them."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(list(operands(node))))


def mapped(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy of a node with each operand changed. An operand keeps its alias: it may be a name."""
    copy = dict(node)
    pending: list[Any] = [copy]
    while pending:
        container = pending.pop(0)
        for key, value in list(_entries(container)):
            if isinstance(value, dict) and "class" in value:
                container[key] = aliased(change(value), value["alias"])
            else:
                container[key] = value.copy()
                pending.append(container[key])
    return copy


def dicts(tree: Any) -> Iterator[Node]:
    """Every dict of a tree, those of subqueries too."""
    pending = [tree]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)


def check_depth(tree: Node) -> None:
    """Refuse a tree deeper than DuckDB reads back. Within that depth, recursion is safe too."""
    depth = 0
    level: list[Any] = [tree]
    while level:
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for values in inner for value in values if isinstance(value, dict | list)]
        depth += 1
    if depth > TREE_DEPTH:
        raise too_deep()


def too_deep() -> LimitError:
    """The error for a tree past that depth."""
    return LimitError(
        f"The statement nests too many calls or operators. The limit is {EXPRESSION_DEPTH} in "
        f"Polars, but about {TREE_DEPTH // 3 - 4} in SQL, where DuckDB cannot print a deeper "
        "tree. Compute a part of the expression in a view."
    )


def aliased(node: Node, alias: str) -> Node:
    """The expression under another alias. The empty one means none."""
    return node if node["alias"] == alias else {**node, "alias": alias}


def identity(node: Node) -> str:
    """Equal for equal expressions, whatever their own alias."""
    return json.dumps(aliased(node, ""), sort_keys=True)


def conjuncts(node: Node | None) -> list[Node]:
    """A condition, split at its top-level ANDs."""
    if node is None:
        return []
    if node["type"] != "CONJUNCTION_AND":
        return [node]
    return [part for child in node["children"] for part in conjuncts(child)]


def function_name(node: Node) -> str | None:
    """The name of the function that a node calls, if it is a call."""
    return fold(node["function_name"]) if node["class"] == "FUNCTION" else None


def is_null(node: Node) -> bool:
    """Whether a node is the literal NULL."""
    return bool(node.get("literal", {}).get("kind") == "NULL_LITERAL")


def arguments(call: Node) -> list[Node]:
    """A call's arguments."""
    return [argument["expression"] for argument in call["arguments"]]


def column(*names: str) -> Node:
    """A reference to a column."""
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(names)}


def constant(value: str | int) -> Node:
    """A literal."""
    literal = {"kind": "STRING" if isinstance(value, str) else "INTEGER", "text": str(value)}
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "alias": "", "literal": literal}


def operator(kind: str, *children: Node) -> Node:
    """An operator that the parser does not treat as a function."""
    return {"class": "OPERATOR", "type": kind, "alias": "", "children": list(children)}


def conjunction(parts: list[Node]) -> Node:
    """All of some conditions."""
    if len(parts) == 1:
        return parts[0]
    return {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "alias": "", "children": parts}


def cast(node: Node, type_name: str) -> Node:
    """A cast to a type that takes no parameters."""
    target = {"class": "TYPE", "type": "TYPE", "alias": "", "catalog": "", "schema": ""}
    return {
        "class": "CAST",
        "type": "OPERATOR_CAST",
        "alias": "",
        "child": aliased(node, ""),
        "try_cast": False,
        "type_expr": target
        | {"type_name": type_name, "children": [], "qualified_name": {"path": [type_name]}},
    }


def select(items: list[Node], table: Node | None = None) -> Node:
    """A SELECT with no clause but FROM."""
    return {
        "type": "SELECT_NODE",
        "modifiers": [],
        "cte_map": {"map": []},
        "select_list": items,
        "from_table": table or {"type": "EMPTY", "alias": "", "sample": None},
        "where_clause": None,
        "group_expressions": [],
        "group_sets": [],
        "aggregate_handling": "STANDARD_HANDLING",
        "having": None,
        "sample": None,
        "qualify": None,
    }
