"""The clauses of a SELECT over a source, with stars, names, aliases and macros resolved."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass

from nnquery._duckdb import names, syntax
from nnquery._duckdb.rewrite.enums import in_frames_order
from nnquery._duckdb.rewrite.functions import Functions
from nnquery._duckdb.rewrite.stars import HAS_ROW, NUMBERED, expand_stars
from nnquery._duckdb.rewrite.subqueries import resolve_subquery
from nnquery._duckdb.rewrite.volatile import draw_ctes
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError, UnsupportedQueryError, suggest

# Set on a reference to an alias: the position of the select item that has it.
ITEM = "item"

# Functions that SQL writes with no brackets, and that are parsed as columns.
_BARE_FUNCTIONS = frozenset(
    {"localtime", "localtimestamp", "session_user", "user"}
    | {f"current_{x}" for x in ("catalog", "date", "role", "schema", "time", "timestamp", "user")}
)
_READING_IN_ORDER = re.compile(
    r"(first|last|nth)(_value)?|list|array_agg|string_agg|listagg|group_concat"
    r"|row_number|ntile|lag|lead"
)


@dataclass(frozen=True)
class Clauses:
    """What a SELECT says. A source's column is `names.source_column`, and an alias has `ITEM`.

    Attributes:
        filters: those of earlier steps and then WHERE, split at its ANDs, with no aliases left.
        keys: GROUP BY, with no aliases, positions or repeats left.
        grouping_sets: positions in `keys`.
        modifiers: DISTINCT, ORDER BY and LIMIT.
        aggregates: whether the SELECT groups or aggregates.
    """

    items: list[Node]
    filters: list[Node]
    keys: list[Node]
    grouping_sets: tuple[tuple[int, ...], ...]
    having: Node | None
    qualify: Node | None
    modifiers: list[Node]
    aggregates: bool

    def expressions(self) -> list[Node]:
        """Those of every clause."""
        rest = syntax.operands([self.having, self.qualify, self.modifiers])
        return [*self.items, *self.filters, *self.keys, *rest]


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


class Resolver:
    """Resolves the expressions of one SELECT, or of one join, over a source's rows."""

    def __init__(self, rows: WeightedRows, functions: Functions) -> None:
        self.rows = rows
        self.functions = functions
        self.items: list[Node] = []
        self.aliases: dict[str, int] = {}

    def read(self, select: Node) -> Clauses:
        """Resolve every clause of a SELECT."""
        conditions = [select[clause] for clause in ("where_clause", "having", "qualify")]
        self.functions.look_up([*select["select_list"], *filter(None, conditions)])
        for written in select["select_list"]:
            for item in self._resolved(written):
                if item["alias"]:
                    self.aliases[fold(item["alias"])] = len(self.items)
                self.items.append(item)
        where = self.condition(select["where_clause"])
        keys, grouping_sets = self._groups(select)
        having, qualify = self.condition(select["having"]), self.condition(select["qualify"])
        modifiers = [self._modifier(modifier) for modifier in select["modifiers"]]
        parts = syntax.walk(*self.items, *syntax.operands([qualify, modifiers]))
        return Clauses(
            self.items,
            [*self.rows.filters, *syntax.conjuncts(where and inline(where, self.items))],
            keys,
            grouping_sets,
            having,
            qualify,
            modifiers,
            bool(keys or having or select["group_sets"])
            or any(map(self.functions.is_aggregate, parts)),
        )

    def lateral(self, subquery: Node) -> Node:
        """A subquery, with what it reads of the row as its operands."""
        scope = self.rows.scope
        if scope.levels:
            sql = scope.session.print(subquery["subquery"]["node"])
            draw_ctes(sql, scope, self.functions)
        return resolve_subquery(subquery, self._lookup, self.rows.unweighted, scope)

    def _modifier(self, modifier: Node) -> Node:
        """An alias becomes a position, since every item of the rewritten SELECT will have one."""

        def by_position(key: Node) -> Node:
            name, *fields = key.get("column_names", [""])
            position = None if fields else self.aliases.get(fold(name))
            return key if position is None else syntax.constant(position + 1)

        if modifier["type"] in ("ORDER_MODIFIER", "DISTINCT_MODIFIER"):
            modifier = syntax.mapped(modifier, by_position)
        return with_sort_keys(modifier, self._resolved)

    def _groups(self, select: Node) -> tuple[list[Node], tuple[tuple[int, ...], ...]]:
        if select["aggregate_handling"] == "FORCE_AGGREGATES":
            inlined = [inline(item, self.items) for item in self.items]
            written = [item for item in inlined if self._groups_by_all(item)]
            if select["having"]:
                selected = set(map(syntax.identity, [*written, *select["select_list"]]))
                self._require_grouped(select["having"], selected)
        else:
            written = [self._key(node) for node in select["group_expressions"]]
        for part in filter(self.functions.is_aggregate, syntax.walk(*written)):
            text = names.display(self.rows.scope.session, part)
            raise InputError(f"GROUP BY cannot hold the aggregate `{text}`. Group by a column.")
        keys = {syntax.identity(node): syntax.aliased(node, "") for node in written}
        positions = [list(keys).index(syntax.identity(node)) for node in written]
        sets = select["group_sets"] or [range(len(written))]
        for first, second in itertools.combinations(range(len(written)), 2):
            if positions[first] == positions[second] and any(
                (first in s) != (second in s) for s in sets
            ):
                self._require_no_copy(written[first])
        return list(keys.values()), tuple(tuple(sorted({positions[i] for i in s})) for s in sets)

    def _require_no_copy(self, key: Node) -> None:
        """Two select items with one expression would look like one key."""
        selected = [syntax.identity(inline(item, self.items)) for item in self.items]
        if selected.count(syntax.identity(key)) > 1:
            raise UnsupportedQueryError(
                f"Grouping sets cannot tell `{names.display(self.rows.scope.session, key)}` from "
                "its copy in the same SELECT. Group by one, or copy it in an earlier step."
            )

    def _groups_by_all(self, item: Node) -> bool:
        parts = list(syntax.walk(item))
        if any(self.functions.is_aggregate(part) or part["class"] == "WINDOW" for part in parts):
            return False
        return any(names.source_name(part) or names.STEP_COLUMN in part for part in parts)

    def _require_grouped(self, having: Node, selected: set[str]) -> None:
        """GROUP BY ALL lets HAVING read `t.x` ungrouped, which an alias `x` would later hide."""
        parts = having.get("column_names", [])
        if self.functions.is_aggregate(having) or syntax.identity(having) in selected:
            return
        if parts[1:] and (found := self.rows.namespace.find(parts)):
            is_hidden = fold(parts[-1 - len(found[1])]) in self.aliases
            if is_hidden and syntax.identity(found[0]) not in selected:
                raise UnsupportedQueryError(
                    f"HAVING reads `{'.'.join(parts)}`, which is neither inside an aggregate nor "
                    "selected. List the keys in place of GROUP BY ALL, or move the test to WHERE."
                )
        for operand in syntax.operands(having):
            self._require_grouped(operand, selected)

    def _key(self, node: Node) -> Node:
        if node.get("literal", {}).get("kind") != "INTEGER":
            return inline(self._resolve(node), self.items)
        position = int(node["literal"]["text"])
        if not 1 <= position <= len(self.items):
            raise InputError(f"GROUP BY {position}: give a position from 1 to {len(self.items)}.")
        return inline(self.items[position - 1], self.items)

    def condition(self, node: Node | None) -> Node | None:
        """A condition, resolved."""
        return None if node is None else syntax.conjunction(self._resolved(node))

    def _resolved(self, node: Node) -> list[Node]:
        return [self._resolve(each) for each in expand_stars(node, self.rows)]

    def _resolve(self, node: Node) -> Node:
        node = names.resolve(self._by_name(node), self._lookup, self._unknown, self._subquery)
        node = self.functions.expand_macros(node, self.rows.source.options.columns)
        for part in syntax.walk(node) if self.rows.is_sorted else ():
            has_order = part.get("order_bys", part).get("orders") or part.get("arg_orders")
            is_named = _READING_IN_ORDER.fullmatch(fold(part.get("function_name", "")))
            if (is_named or syntax.counts_rows(part)) and not has_order:
                raise UnsupportedQueryError(
                    f"`{names.display(self.rows.scope.session, part)}` would not follow the ORDER "
                    "BY of an earlier step. Move that into it, as in list(x ORDER BY day)."
                )
        return in_frames_order(node, self.rows.source)

    def _subquery(self, node: Node) -> Node:
        """One that reads nothing of the row is run now, so that every use gets the same answer."""
        node, scope = self.lateral(node), self.rows.scope
        if syntax.OUTER in node:
            return node
        query = node["subquery"]["node"]
        if node["subquery_type"] == "EXISTS":
            query = scope.session.template("SELECT 1 LIMIT 1") | {
                "from_table": syntax.derived_table(query)
            }
        return {**node, syntax.DRAWN: scope.session.template(f"FROM {scope.drawn(query)}")}

    def _by_name(self, node: Node) -> Node:
        """With `#2` as a name of the second column."""
        width = len(self.rows.namespace.listed)
        if node["class"] == "POSITIONAL_REFERENCE" and node["index"] <= width:
            return syntax.aliased(syntax.column(NUMBERED, str(node["index"] - 1)), node["alias"])
        return syntax.mapped(node, self._by_name)

    def _lookup(self, parts: list[str]) -> tuple[Node, list[str]] | None:
        first, second = fold(parts[0]), fold(parts[1]) if len(parts) > 1 else None
        namespace = self.rows.namespace
        if first == NUMBERED:
            return (namespace.listed + namespace.starred)[int(parts[1])].value, []
        if first == HAS_ROW and (flag := self.rows.optional[parts[1]]):
            return flag, []
        if found := namespace.find(parts):
            return found
        if first in self.aliases:
            return {**syntax.column(parts[0]), ITEM: self.aliases[first]}, parts[1:]
        if first == "alias" and second in self.aliases:
            return {**syntax.column(*parts[:2]), ITEM: self.aliases[second]}, parts[2:]
        return None

    def _unknown(self, node: Node) -> Node:
        parts = node["column_names"]
        if len(parts) == 1 and fold(parts[0]) in _BARE_FUNCTIONS:
            return node
        listed = self.rows.namespace.listed
        hint = suggest(parts[-1], [column.name for column in listed])
        if fold(parts[-1]) == names.WEIGHT:
            hint = "Only nnw_weights(...) has it. Here, plain aggregates such as avg are weighted."
        elif len(parts) > 1 and not self.rows.namespace.of_table(parts[0]):
            hint = (
                f"To call a table here {parts[0]!r}, give it that alias. A SELECT over a source "
                "cannot read a query around it: group the source in a CTE, and join to that."
            )
        tables = {column.table for column in listed}
        where = tables.pop() if len(tables) == 1 else ""
        raise InputError(f"{where or 'FROM'} has no column {'.'.join(parts)!r}. {hint}")
