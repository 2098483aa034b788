"""The clauses of a SELECT over a source, with stars, names, aliases and macros resolved."""

from collections.abc import Callable
from dataclasses import dataclass

from nnquery._duckdb import names, syntax
from nnquery._duckdb.rewrite.functions import Functions
from nnquery._duckdb.rewrite.sources import Source
from nnquery._duckdb.rewrite.stars import expand_stars
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError, suggest

# Set on a reference to an alias: the position of the select item that has it.
ITEM = "item"

# Functions that SQL writes with no brackets, and that are parsed as columns.
_BARE_FUNCTIONS = frozenset(
    {"localtime", "localtimestamp", "session_user", "user"}
    | {f"current_{x}" for x in ("catalog", "date", "role", "schema", "time", "timestamp", "user")}
)


@dataclass(frozen=True)
class Clauses:
    """What a SELECT says. A source's column is `names.source_column`, and an alias has `ITEM`.

    Attributes:
        filters: WHERE, split at its top-level ANDs, with no aliases left.
        keys: GROUP BY, with no aliases, positions or repeats left.
        grouping_sets: positions in `keys`.
        modifiers: DISTINCT, ORDER BY and LIMIT.
    """

    items: list[Node]
    filters: list[Node]
    keys: list[Node]
    grouping_sets: tuple[tuple[int, ...], ...]
    having: Node | None
    qualify: Node | None
    modifiers: list[Node]

    def columns_read(self) -> list[str]:
        """The source's columns that any clause reads."""
        rest = syntax.operands([self.having, self.qualify, self.modifiers])
        return names.columns_read(*self.items, *self.filters, *self.keys, *rest)


def inline(node: Node, items: list[Node]) -> Node:
    """An expression with each alias replaced by the select item that it names."""
    if ITEM in node:
        return syntax.aliased(inline(items[node[ITEM]], items), "")
    return syntax.mapped(node, lambda operand: inline(operand, items))


def with_sort_keys(modifier: Node, change: Callable[[Node], list[Node]]) -> Node:
    """ORDER BY or DISTINCT ON with its expressions changed; any other modifier as it is.

    ALL, a position or a bare name is left alone. It picks a select item or a grouped column, and
    those keep their positions and names in the rewritten query.
    """

    def changed(node: Node) -> list[Node]:
        target = node["child"] if node["class"] == "COLLATE" else node
        is_all = node["class"] == "STAR" and node["expr"] is None and not node["exclude_list"]
        is_bare = len(target.get("column_names", ())) == 1
        is_position = target["class"] in ("CONSTANT", "POSITIONAL_REFERENCE")
        return [node] if is_all or is_bare or is_position else change(node)

    if modifier["type"] == "ORDER_MODIFIER":
        orders = [
            {**order, "expression": node}
            for order in modifier["orders"]
            for node in changed(order["expression"])
        ]
        return {**modifier, "orders": orders}
    if modifier["type"] == "DISTINCT_MODIFIER":
        targets = [node for target in modifier["distinct_on_targets"] for node in changed(target)]
        return {**modifier, "distinct_on_targets": targets}
    return modifier


def read_clauses(select: Node, source: Source, functions: Functions) -> Clauses:
    """Resolve every clause of a SELECT."""
    return _Reader(source, functions).read(select)


class _Reader:
    def __init__(self, source: Source, functions: Functions) -> None:
        self.source = source
        self.functions = functions
        self.columns = {fold(name): name for name in source.columns}
        self.items: list[Node] = []
        self.aliases: dict[str, int] = {}

    def read(self, select: Node) -> Clauses:
        conditions = [select[clause] for clause in ("where_clause", "having", "qualify")]
        self.functions.look_up([*select["select_list"], *filter(None, conditions)])
        for written in select["select_list"]:
            for item in self._resolved(written):
                if item["alias"]:
                    self.aliases[fold(item["alias"])] = len(self.items)
                self.items.append(item)
        where = self._condition(select["where_clause"])
        keys, grouping_sets = self._groups(select)
        return Clauses(
            self.items,
            syntax.conjuncts(where and inline(where, self.items)),
            keys,
            grouping_sets,
            self._condition(select["having"]),
            self._condition(select["qualify"]),
            [with_sort_keys(modifier, self._resolved) for modifier in select["modifiers"]],
        )

    def _groups(self, select: Node) -> tuple[list[Node], tuple[tuple[int, ...], ...]]:
        if select["aggregate_handling"] == "FORCE_AGGREGATES":
            inlined = [inline(item, self.items) for item in self.items]
            written = [item for item in inlined if self._groups_by_all(item)]
        else:
            written = [self._key(node) for node in select["group_expressions"]]
        for part in filter(self.functions.is_aggregate, syntax.walk(*written)):
            text = names.display(self.source.scope.session, part)
            raise InputError(f"GROUP BY cannot hold the aggregate `{text}`. Group by a column.")
        keys = {syntax.identity(node): syntax.aliased(node, "") for node in written}
        positions = [list(keys).index(syntax.identity(node)) for node in written]
        sets = select["group_sets"] or [range(len(written))]
        return list(keys.values()), tuple(tuple(sorted({positions[i] for i in s})) for s in sets)

    def _groups_by_all(self, item: Node) -> bool:
        parts = list(syntax.walk(item))
        if any(self.functions.is_aggregate(part) or part["class"] == "WINDOW" for part in parts):
            return False
        return bool(names.columns_read(item))

    def _key(self, node: Node) -> Node:
        if node.get("literal", {}).get("kind") != "INTEGER":
            return inline(self._resolve(node), self.items)
        position = int(node["literal"]["text"])
        if not 1 <= position <= len(self.items):
            raise InputError(f"GROUP BY {position}: give a position from 1 to {len(self.items)}.")
        return inline(self.items[position - 1], self.items)

    def _condition(self, node: Node | None) -> Node | None:
        return None if node is None else syntax.conjunction(self._resolved(node))

    def _resolved(self, node: Node) -> list[Node]:
        return [self._resolve(each) for each in expand_stars(node, self.source)]

    def _resolve(self, node: Node) -> Node:
        node = names.resolve(self._by_name(node), self._lookup, self._unknown)
        return self.functions.expand_macros(node, self.source.options.columns)

    def _by_name(self, node: Node) -> Node:
        """With `#2` as the name of the second column."""
        columns = self.source.columns
        if node["class"] == "POSITIONAL_REFERENCE" and node["index"] <= len(columns):
            name = syntax.column(self.source.alias, columns[node["index"] - 1])
            return syntax.aliased(name, node["alias"])
        return syntax.mapped(node, self._by_name)

    def _lookup(self, parts: list[str]) -> tuple[Node, list[str]] | None:
        first, second = fold(parts[0]), fold(parts[1]) if len(parts) > 1 else None
        if first == fold(self.source.alias) and second in self.columns:
            return names.source_column(self.columns[second]), parts[2:]
        if first in self.columns:
            return names.source_column(self.columns[first]), parts[1:]
        if first in self.aliases:
            return {**syntax.column(parts[0]), ITEM: self.aliases[first]}, parts[1:]
        if first == "alias" and second in self.aliases:
            return {**syntax.column(*parts[:2]), ITEM: self.aliases[second]}, parts[2:]
        return None

    def _unknown(self, node: Node) -> Node:
        parts = node["column_names"]
        if len(parts) == 1 and fold(parts[0]) in _BARE_FUNCTIONS:
            return node
        hint = suggest(parts[-1], self.source.columns)
        if fold(parts[-1]) == names.WEIGHT:
            hint = "Only nnw_weights(...) has it. Here, plain aggregates such as avg are weighted."
        elif len(parts) > 1:
            hint += (
                f" To call the source {parts[0]!r}, give it that alias. A SELECT over a source "
                "cannot read the columns of a query around it: group it by them, and join to its "
                "result."
            )
        raise InputError(f"{self.source.alias} has no column {'.'.join(parts)!r}. {hint}")
