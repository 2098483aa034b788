"""Expands `*` and `COLUMNS(...)` over a source. DuckDB says which columns each one means."""

from nnquery._duckdb import syntax
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.namespace import Named
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError, UnsupportedQueryError

# Qualifies the number of a column among those listed, and then those starred.
NUMBERED = "__nnw_column"
# Qualifies the alias of a table in `WeightedRows.optional`.
HAS_ROW = "__nnw_has_row"


def expand_stars(node: Node, rows: WeightedRows) -> list[Node]:
    """One expression for each column that the star in `node` stands for."""
    node = _unpacked(node, rows)
    stars = _stars(node)
    if not stars:
        return [node]
    if not stars[0]["columns"] and stars[0] is not node:
        # `* LIKE 'a%'` picks columns by their names.
        return _columns(node, rows)
    is_named = node["alias"] or node is stars[0]
    return [
        syntax.aliased(_filled(node, value), value["alias"] if is_named else "")
        for value in _columns(syntax.aliased(stars[0], node["alias"]), rows)
    ]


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


def _unpacked(node: Node, rows: WeightedRows) -> Node:
    """With each `*COLUMNS(...)` spread among the arguments, and `count(t.*)` as `t`'s rows."""
    if node["class"] == "STAR":
        return node
    node = syntax.mapped(node, lambda operand: _unpacked(operand, rows))

    def spread(operand: Node) -> list[Node]:
        if operand["type"] == "OPERATOR_UNPACK":
            return expand_stars(operand["children"][0], rows)
        is_whole_row = operand["class"] == "STAR" and not operand["columns"]
        return _row_flags(operand, rows) if is_whole_row and is_count else [operand]

    is_count = syntax.function_name(node) == "count"
    if "children" in node:
        node["children"] = [part for child in node["children"] for part in spread(child)]
    if "arguments" in node:
        node["arguments"] = [
            {**argument, "expression": part}
            for argument in node["arguments"]
            for part in spread(argument["expression"])
        ]
    return node


def _row_flags(star: Node, rows: WeightedRows) -> list[Node]:
    """What `count` must find not null, for a row of the star's table to be there."""
    if (table := fold(star["relation_name"])) not in rows.optional:
        return []
    if rows.optional[table] is None:
        raise UnsupportedQueryError(
            f"`count({table}.*)` cannot tell which rows these outer joins give that table. Count "
            "a column of it that is never null, such as its key."
        )
    return [syntax.column(HAS_ROW, table)]


def _columns(node: Node, rows: WeightedRows) -> list[Node]:
    """The columns that a star picks, under any aliases that it gives them."""
    namespace, star = rows.namespace, _stars(node)[0]
    offered = (
        namespace.of_table(star["relation_name"]) if star["relation_name"] else namespace.starred
    )
    if not offered:
        raise InputError(f"FROM has no table {star['relation_name']!r}. Check its alias.")
    excluded = {
        (fold(each["table"]), fold(each["column"])) for each in star["qualified_exclude_list"]
    }
    offered = [c for c in offered if (fold(c.table), fold(c.name)) not in excluded]
    blank = ", ".join(
        f"NULL AS {identifier(n)}" for n in {fold(c.name): c.name for c in offered}.values()
    )
    lists = ("replace_list", "rename_list", "qualified_exclude_list")
    plain = {**star, "relation_name": "", **{key: [] for key in lists}}
    plain = plain if star is node else _filled(node, plain)
    table = rows.scope.session.table(f"(SELECT {blank})")

    def names_under(alias: str) -> list[str]:
        return rows.scope.relation(syntax.select([syntax.aliased(plain, alias)], table)).columns

    picked = dict.fromkeys(map(fold, names_under("")), node["alias"])
    if "\\" in node["alias"]:  # DuckDB fills in the groups of a pattern.
        picked = dict(zip(picked, names_under(node["alias"]), strict=True))
    replaced = {fold(entry["key"]): entry["value"] for entry in star["replace_list"]}
    numbered = [*namespace.listed, *namespace.starred]
    renamed = {fold(entry["key"]["column"]): entry["value"] for entry in star["rename_list"]}

    def value(column: Named) -> Node:
        name, place = fold(column.name), str(numbered.index(column))
        return syntax.aliased(
            replaced.get(name, syntax.column(NUMBERED, place)),
            picked[name] or renamed.get(name, ""),
        )

    return [value(column) for column in offered if fold(column.name) in picked]
