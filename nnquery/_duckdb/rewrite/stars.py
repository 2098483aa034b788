"""Expands `*` and `COLUMNS(...)` over a source. DuckDB says which columns each one means."""

from nnquery._duckdb import syntax
from nnquery._duckdb.names import spelling
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.sources import Source
from nnquery._duckdb.syntax import Node, fold


def expand_stars(node: Node, source: Source) -> list[Node]:
    """One expression for each column that the star in `node` stands for."""
    node = _unpacked(node, source)
    stars = _stars(node)
    if not stars:
        return [node]
    if not stars[0]["columns"] and stars[0] is not node:
        # `* LIKE 'a%'` picks columns by their names.
        return _columns(node, source)
    picked = _columns(stars[0], source)
    return [syntax.aliased(_filled(node, value), "") for value in picked]


def has_star(node: Node) -> bool:
    """Whether an expression may stand for several."""
    return bool(_stars(node))


def _stars(node: Node) -> list[Node]:
    if node["class"] == "STAR":
        return [node]
    if node["type"] == "OPERATOR_UNPACK":
        return []
    return [star for operand in syntax.operands(node) for star in _stars(operand)]


def _filled(node: Node, value: Node) -> Node:
    if node["class"] == "STAR":
        return value
    return syntax.mapped(node, lambda operand: _filled(operand, value))


def _unpacked(node: Node, source: Source) -> Node:
    """With each `*COLUMNS(...)` spread among the arguments, and `count(t.*)` as `count()`."""
    if node["class"] == "STAR":
        return node
    node = syntax.mapped(node, lambda operand: _unpacked(operand, source))

    def spread(operand: Node) -> list[Node]:
        if operand["type"] == "OPERATOR_UNPACK":
            return expand_stars(operand["children"][0], source)
        return [operand]

    if "children" in node:
        node["children"] = [part for child in node["children"] for part in spread(child)]
    if "arguments" in node:
        node["arguments"] = [
            {**argument, "expression": part}
            for argument in node["arguments"]
            for part in spread(argument["expression"])
            if part.get("columns", True) or syntax.function_name(node) != "count"
        ]
    return node


def _columns(star: Node, source: Source) -> list[Node]:
    blank = ", ".join(f"NULL AS {identifier(name)}" for name in source.columns)
    table = source.scope.session.table(f"(SELECT {blank}) AS {identifier(source.alias)}")
    replaced = {fold(entry["key"]): entry["value"] for entry in star.get("replace_list", ())}
    plain = {**star, "replace_list": [], "rename_list": []} if star["class"] == "STAR" else star
    picked = source.scope.relation(syntax.select([syntax.aliased(plain, "")], table)).columns
    return [
        replaced.get(fold(name), syntax.column(source.alias, spelling(name, source.columns)))
        for name in picked
    ]
