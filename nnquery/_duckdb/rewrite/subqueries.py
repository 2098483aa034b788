"""Finds what a subquery reads of the weighted row around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nnquery._duckdb import names, syntax
from nnquery._duckdb.rewrite.namespace import alias_of, tables_of
from nnquery._duckdb.session import Scope
from nnquery._duckdb.syntax import Node, fold

# Set, while a subquery is read, on what it takes from outside: the name that it wrote.
_IS_OUTER = "is_outer"


def resolve_subquery(subquery: Node, lookup: names.Lookup, table: Node, scope: Scope) -> Node:
    """A subquery whose references to the row of `table` are its operands, under `syntax.OUTER`."""
    outer: list[Node] = []
    written: list[Node] = []

    def lifted(node: Node) -> Node | None:
        # A null test leaves whole, since on a missing column it asks about the row.
        is_test = "class" in node and names.null_test(node) is not None
        if _IS_OUTER not in node and not is_test:
            return None
        name = syntax.column(*node[_IS_OUTER]) if node.get(_IS_OUTER) else syntax.null()
        written.append(syntax.aliased(name, str(len(outer))))
        outer.append(syntax.aliased(syntax.rebuilt(node, _unmarked), ""))
        return syntax.aliased(syntax.outer_reference(len(outer) - 1), node["alias"])

    levels = [_Level(scope, [], table)]
    query = syntax.rebuilt(_query(subquery["subquery"]["node"], levels, lookup), lifted)
    resolved = {**subquery, "subquery": {**subquery["subquery"], "node": query}}
    if not outer:
        return resolved
    # DuckDB now refuses any name that is left over, and so was not counted as read.
    row = syntax.derived_table(syntax.select(written, table)) | {"alias": syntax.OUTER}
    probe = syntax.select([syntax.subquery(query) | {"subquery_type": "EXISTS"}], row)
    # Grouped, so that an aggregate of the row gets as far as our own refusal.
    keys = list(map(syntax.outer_reference, range(len(outer))))
    scope.relation(probe | {"group_expressions": keys, "group_sets": [list(range(len(keys)))]})
    return {**resolved, syntax.OUTER: outer}


def columns_beside(query: Node, table: Node, scope: Scope) -> list[str]:
    """The names of the columns of a query that may read the row of `table`."""
    return _bound(query, [_Level(scope, [], table)])


@dataclass(frozen=True)
class _Level:
    """A WITH clause and a FROM clause around a name, and the select aliases that it may mean."""

    scope: Scope
    ctes: list[Node]
    table: Node | None = None
    around: Sequence["_Level"] = ()
    aliases: frozenset[str] = frozenset()

    def has(self, parts: list[str]) -> bool:
        if self.table is None or self.table["type"] == "EMPTY":
            return fold(parts[0]) in self.aliases
        tables = {fold(alias_of(table)) for table in tables_of(self.table)}
        is_qualified = (
            len(parts) > 1
            and fold(parts[0]) in tables
            and fold(parts[1]) in {*self._columns, "rowid"}
        )
        return is_qualified or fold(parts[0]) in self.aliases or fold(parts[0]) in self._columns

    @cached_property
    def _columns(self) -> set[str]:
        return set(map(fold, _bound(syntax.select([syntax.star()], self.table), self.around)))


def _bound(query: Node, levels: Sequence[_Level]) -> list[str]:
    """The columns of a query that stands inside all of some levels."""
    for level in reversed(levels):
        inner = syntax.derived_table(query) | {"alias": "__nnw_inner"}
        beside = level.table is not None and level.table["type"] != "EMPTY"
        table = level.scope.session.table("a, b") | {"left": level.table, "right": inner}
        query = syntax.select([syntax.star("__nnw_inner")], table if beside else inner)
        query["cte_map"] = {"map": level.ctes}
    return levels[0].scope.relation(query).columns


def _query(node: Node, around: list[_Level], lookup: names.Lookup) -> Node:
    """A query with its outer names looked up, and marked. The first level is the weighted row's."""
    scope, ctes = around[0].scope, node["cte_map"]["map"]
    defined = [
        _inside(cte, [*around, _Level(scope, ctes[:position])], lookup)
        for position, cte in enumerate(ctes)
    ]
    around = [*around, _Level(scope, ctes)]
    if node["type"] != "SELECT_NODE":
        if node["type"] == "RECURSIVE_CTE_NODE":
            return node
        parts = _inside({**node, "cte_map": [], "modifiers": []}, around, lookup)
        return {**parts, "cte_map": {"map": defined}, "modifiers": node["modifiers"]}
    table = node["from_table"]
    inner = [*around, _Level(scope, [], table, around)]
    items, aliases = [], frozenset[str]()
    for item in node["select_list"]:
        found = _inside(item, [*inner, _Level(scope, [], aliases=aliases)], lookup)
        if item["class"] == "COLUMN_REF" and found != item:
            found = syntax.aliased(found, item["alias"] or item["column_names"][-1])
        items.append(found)
        aliases |= {fold(item["alias"])}
    rest = {**node, "cte_map": [], "select_list": [], "from_table": []}
    rest = _inside(rest, [*inner, _Level(scope, [], aliases=aliases)], lookup)
    table = _table(table, around, lookup)
    return {**rest, "cte_map": {"map": defined}, "select_list": items, "from_table": table}


def _table(table: Node, around: list[_Level], lookup: names.Lookup) -> Node:
    def after(seen: Node) -> list[_Level]:
        return [*around, _Level(around[0].scope, [], seen, around)]

    if table["type"] == "PIVOT":
        return {**table, "source": _table(table["source"], around, lookup)}
    if table["type"] != "JOIN":
        return dict(_inside(table, around, lookup))
    right = _Level(around[0].scope, [], table["right"], after(table["left"]))
    return {
        **table,
        "left": _table(table["left"], around, lookup),
        "right": _table(table["right"], after(table["left"]), lookup),
        "condition": _inside(table["condition"], [*after(table["left"]), right], lookup),
    }


def _inside(tree: Any, levels: list[_Level], lookup: names.Lookup) -> Any:
    """A part of a query, in which names are first sought among the inner levels."""

    def find(parts: list[str]) -> tuple[Node, list[str]] | None:
        found = None if any(level.has(parts) for level in levels[1:]) else lookup(parts)
        if found is None:
            return None
        value, fields = found
        # The alias of a select item is not resolved further, and is no column of the table.
        is_alias = value.get("column_names", [names.SOURCE])[0] != names.SOURCE
        return {**value, _IS_OUTER: [] if is_alias else parts[: len(parts) - len(fields)]}, fields

    def nested(subquery: Node) -> Node:
        return {**subquery, "subquery": _inside(subquery["subquery"], levels, lookup)}

    def change(node: Node) -> Node | None:
        if node.get("cte_map"):
            return _query(node, levels, lookup)
        return names.resolve(node, find, subquery=nested) if "class" in node else None

    return syntax.rebuilt(tree, change)


def _unmarked(node: Node) -> Node | None:
    return {k: v for k, v in node.items() if k != _IS_OUTER} if _IS_OUTER in node else None
