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
# On a subquery: the expressions that it reads of the row around it, for which it has references.
OUTER = "__nnw_outer"
# On a subquery that was run: the query that reads its rows back.
DRAWN = "__nnw_drawn"
# On a CTE that gives a source's rows, and so is never run: those rows.
STAGE = "__nnw_stage"
_NOT_OPERANDS = ("subquery", "type_expr", DRAWN)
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


def rebuilt(tree: Any, change: Callable[[Node], Node | None]) -> Any:
    """A copy of a tree, subqueries and all. A dict for which `change` gives another is replaced."""
    if isinstance(tree, list):
        return [rebuilt(value, change) for value in tree]
    if not isinstance(tree, dict):
        return tree
    return change(tree) or {key: rebuilt(value, change) for key, value in tree.items()}


def printable(tree: Any, *, as_written: bool = False) -> Any:
    """A tree with each subquery's `OUTER` put in, and unless `as_written` its `DRAWN` too."""

    def whole(node: Node) -> Node | None:
        if OUTER not in node and DRAWN not in node:
            return None
        plain = {key: value for key, value in node.items() if key not in (OUTER, DRAWN)}
        if DRAWN in node and not as_written:
            plain["subquery"] = {**node["subquery"], "node": node[DRAWN]}
        plain, values = rebuilt([plain, node.get(OUTER)], whole)

        def value(part: Node) -> Node | None:
            first, *rest = part.get("column_names", [None])
            return aliased(values[int(rest[0])], part["alias"]) if first == OUTER else None

        return {**plain, "subquery": rebuilt(plain["subquery"], value)} if values else plain

    return rebuilt(tree, whole)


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


def table_path(table: Node) -> list[str]:
    """The parts of a table's name, if it is given by one."""
    return table["qualified_name"]["path"] if table.get("type") == "BASE_TABLE" else []


def column(*names: str) -> Node:
    """A reference to a column."""
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(names)}


def constant(value: str | int) -> Node:
    """A literal."""
    literal = {"kind": "STRING" if isinstance(value, str) else "INTEGER", "text": str(value)}
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "alias": "", "literal": literal}


def null() -> Node:
    """The literal NULL."""
    return {**constant(""), "literal": {"kind": "NULL_LITERAL", "text": ""}}


def false() -> Node:
    """The literal FALSE."""
    return {**constant(""), "literal": {"kind": "BOOLEAN", "text": "false"}}


def outer_reference(position: int) -> Node:
    """Stands in a subquery for one of its `OUTER` expressions."""
    return column(OUTER, str(position))


def star(table: str = "") -> Node:
    """All the columns, or all of one table's."""
    lists = ("exclude_list", "qualified_exclude_list", "replace_list", "rename_list")
    node = {"class": "STAR", "type": "STAR", "alias": "", "relation_name": table}
    return {**node, "columns": False, "expr": None, **{key: [] for key in lists}}


def comparison(how: str, left: Node, right: Node) -> Node:
    """A comparison, such as `EQUAL`."""
    node = {"class": "COMPARISON", "type": f"COMPARE_{how}", "alias": ""}
    return {**node, "left": left, "right": right}


def subquery(query: Node) -> Node:
    """A query in brackets, as an expression."""
    node = {"class": "SUBQUERY", "type": "SUBQUERY", "alias": "", "subquery_type": "SCALAR"}
    return {**node, "subquery": {"node": query}, "child": None, "comparison_type": "INVALID"}


def derived_table(query: Node) -> Node:
    """A query in brackets, as a table."""
    table: Node = {"type": "SUBQUERY", "alias": "", "sample": None, "column_name_alias": []}
    return {**table, "subquery": {"node": query}}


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


def counts_rows(node: Node) -> bool:
    """Whether it is a window whose frame is so many ROWS, and so depends on their order."""
    return node["class"] == "WINDOW" and any(node[e].endswith("_ROWS") for e in ("start", "end"))


def is_over_everything(window: Node) -> bool:
    """Whether it is an aggregate OVER (), which has one value for all the rows."""
    is_divided = window["partitions"] or window["orders"] or counts_rows(window)
    is_aggregate = window["type"] == "WINDOW_AGGREGATE"
    return is_aggregate and not is_divided and window["exclude_clause"] == "NO_OTHER"
