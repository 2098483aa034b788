"""Moves the expressions that come after grouping onto the table of results.

That table has a row for each group. Each key and each aggregate is one of its columns.
"""

from dataclasses import dataclass, field
from functools import partial

from nnquery._duckdb import names, syntax
from nnquery._duckdb.rewrite.calls import CallReader, Written
from nnquery._duckdb.rewrite.clauses import ITEM, Clauses, inline, with_sort_keys
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS, Functions
from nnquery._duckdb.rewrite.own_aggregates import own_column
from nnquery._duckdb.rewrite.results import GROUPING_SET, RESULTS, key_column
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError, UnsupportedQueryError

_COMPARISONS = ("CONJUNCTION", "COMPARISON", "BETWEEN")
_TESTS = ("OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "COMPARE_IN")
# DuckDB says which bin a value is in, and which bins a histogram lists.
_BIN = "[e['key'] FOR e IN map_entries(list_aggregate([a], '{}', bins)) IF e['value'] > 0][1]"
_EVERY_BIN = """CASE WHEN counts IS NOT NULL THEN map_concat(map_from_entries([
    (__nnw_bin, CAST(0 AS DOUBLE))
    FOR __nnw_bin IN map_keys(list_aggregate(map_keys(counts), '{}', bins))
    IF list_contains(bins, __nnw_bin)]), counts) END"""
_column = partial(syntax.column, RESULTS)


@dataclass
class Draft:
    """An output: the aggregates that share a side and their strata, and what combines them."""

    number: int
    written: Node
    calls: dict[str, Written] = field(default_factory=dict)
    formula: Node | None = None
    interval: bool = False

    def column(self, part: int | str) -> str:
        """The name, in the results, of one of its calls or one part of its interval."""
        return f"__nnw_output_{self.number}_{part}"


class Grouped:
    """Rewrites a SELECT's later clauses, and collects the outputs that they need."""

    def __init__(
        self, clauses: Clauses, rows: WeightedRows, functions: Functions, reader: CallReader
    ) -> None:
        self._clauses = clauses
        self._source, self._namespace = rows.source, rows.namespace
        self._functions = functions
        self._reader = reader
        self._keys = [syntax.identity(key) for key in clauses.keys]
        self._drafts: dict[str, Draft] = {}
        self.left_to_duckdb: list[Node] = []

    @property
    def key_names(self) -> dict[str, int]:
        """The key that each bare name means, for ORDER BY and DISTINCT ON."""
        keys = enumerate(self._clauses.keys)
        return {
            fold(name): position for position, key in keys for name in self._namespace.names_of(key)
        }

    @property
    def drafts(self) -> list[Draft]:
        """The outputs found so far."""
        return list(self._drafts.values())

    def rewrite(self, select: Node) -> Node:
        """The SELECT with no grouping left. Its FROM is still to be set."""
        clauses = self._clauses
        items = [self._key(item) or self._output(item) for item in clauses.items]
        items = [syntax.aliased(inline(i, items), i["alias"]) if ITEM in i else i for i in items]
        having = qualify = None
        if clauses.having is not None:
            having = inline(self._condition(self._preferring_aliases(clauses.having)), items)
        if clauses.qualify is not None:
            qualify = self._condition(clauses.qualify)
        modifiers = [with_sort_keys(m, lambda key: [self._output(key)]) for m in clauses.modifiers]
        if not self._drafts and not self.left_to_duckdb:
            raise self._no_aggregate()
        return syntax.select(items) | {
            "cte_map": select["cte_map"],
            "where_clause": having,
            "qualify": qualify,
            "modifiers": modifiers,
        }

    def _preferring_aliases(self, node: Node) -> Node:
        """In HAVING, an alias hides a column that is neither grouped nor inside an aggregate."""
        if self._functions.is_aggregate(node) or self._key(node):
            return node
        called = self._namespace.names_of(node)
        for position, item in reversed(list(enumerate(self._clauses.items))):
            if fold(item["alias"]) in map(fold, called):
                return {**syntax.column(item["alias"]), ITEM: position}
        return syntax.mapped(node, self._preferring_aliases)

    def _condition(self, node: Node) -> Node:
        """Each side of a comparison is an output of its own, so it equals the one selected.

        A count beside that of all the rows stays one output, of which the planner may warn.
        """
        sides = {
            None if s.get("filter") else syntax.function_name(s) for s in syntax.operands(node)
        }
        is_of_counts = sides == {"count", "count_star"}
        if not is_of_counts and (node["class"] in _COMPARISONS or node["type"] in _TESTS):
            return self._key(node) or syntax.mapped(node, self._condition)
        return self._output(node)

    def _output(self, node: Node) -> Node:
        return syntax.aliased(self._moved(node, self._draft(node)), node["alias"])

    def _draft(self, node: Node) -> Draft:
        known = self._drafts.get(syntax.identity(node))
        if known is not None:
            return known
        draft = Draft(len(self._drafts), node)
        if self._has_call(node):
            self._drafts[syntax.identity(node)] = draft
            draft.formula = self._moved(node, draft)
        return draft

    def _has_call(self, node: Node) -> bool:
        if syntax.function_name(node) in INTERVAL_FUNCTIONS:
            return False
        if self._functions.is_aggregate(node):
            return not self._is_left_to_duckdb(node)
        return any(map(self._has_call, syntax.operands(node)))

    def _is_left_to_duckdb(self, node: Node) -> bool:
        if not self._functions.is_aggregate(node):
            return False
        return self._reader.is_left_to_duckdb(inline(node, self._clauses.items))

    def _aggregate(self, node: Node, draft: Draft) -> Node:
        call = syntax.aliased(inline(node, self._clauses.items), "")
        name = syntax.function_name(node)
        if self._reader.is_left_to_duckdb(call):
            if call not in self.left_to_duckdb:
                self.left_to_duckdb.append(call)
            return _column(own_column(self.left_to_duckdb.index(call)))
        if name in ("histogram", "histogram_exact") and len(call["arguments"]) == 2:
            scope, (value, bins) = self._source.scope, syntax.arguments(call)
            expression = scope.session.expression
            if any(syntax.DRAWN in part for part in syntax.walk(bins)):
                # DuckDB takes no subquery in the expressions below.
                text, sql_type = scope.constants(
                    [syntax.cast(bins, "VARCHAR"), expression("typeof(a)", a=bins)]
                )
                bins = expression(f"CAST(a AS {sql_type})", a=syntax.constant(text))
            counted = expression(f"histogram({_BIN.format(name)})", a=value, bins=bins)
            counted |= {"filter": call["filter"], "distinct": call["distinct"]}
            counts, bins = self._aggregate(counted, draft), self._moved(bins, draft)
            return expression(_EVERY_BIN.format(name), counts=counts, bins=bins)
        key = syntax.identity(call)
        if key not in draft.calls:
            draft.calls[key] = self._reader.sort_out(call)
        return _column(draft.column(list(draft.calls).index(key)))

    def _moved(self, node: Node, draft: Draft, window: Node | None = None) -> Node:
        if syntax.function_name(node) in INTERVAL_FUNCTIONS:
            return self._interval(node)
        if self._functions.is_aggregate(node):
            return self._aggregate(node, draft)
        if node["type"] == "GROUPING_FUNCTION":
            return self._grouping(node)
        # A constant that is also a key stays a constant inside an expression.
        if node["class"] != "CONSTANT" and (column := self._key(node)):
            return column
        if (name := names.source_name(node)) is not None:
            raise self._not_grouped(name, window)
        window = node if node["class"] == "WINDOW" else window
        return syntax.mapped(node, lambda operand: self._moved(operand, draft, window))

    def _key_position(self, node: Node) -> int | None:
        key = syntax.identity(inline(node, self._clauses.items)) if self._keys else None
        return self._keys.index(key) if key in self._keys else None

    def _key(self, node: Node) -> Node | None:
        position = self._key_position(node)
        if position is None:
            return None
        return syntax.aliased(_column(key_column(position)), node["alias"])

    def _interval(self, node: Node) -> Node:
        name = syntax.function_name(node) or ""
        is_plain = not (node["filter"] or node["distinct"] or node["order_bys"]["orders"])
        if len(node["arguments"]) != 1 or not is_plain:
            raise InputError(
                f"`{self._text(node)}`: {name} takes one expression and nothing else, as in "
                f"{name}(avg(y) FILTER (x > 0)). `level :=` and `target :=` go on the source."
            )
        estimate = inline(syntax.arguments(node)[0], self._clauses.items)
        is_one_group = not any(
            part["class"] in ("WINDOW", "SUBQUERY")
            or part["type"] == "GROUPING_FUNCTION"
            or syntax.function_name(part) in (*INTERVAL_FUNCTIONS, "unnest")
            or self._is_left_to_duckdb(part)
            for part in syntax.walk(estimate)
        )
        if not is_one_group or not self._has_call(estimate):
            raise UnsupportedQueryError(
                f"`{self._text(node)}`: an interval is for an expression of one group's "
                "weighted aggregates, with no window, subquery or interval in it, such as "
                f"{name}(sum(y) / count(*)). An alias stands for one only if no column has its "
                "name. To compare groups, use aggregates with FILTER."
            )
        draft = self._draft(estimate)
        draft.interval = True
        return _column(draft.column(INTERVAL_FUNCTIONS[name]))

    def _grouping(self, node: Node) -> Node:
        """GROUPING(...), looked up by the row's grouping set."""
        positions = [self._key_position(child) for child in node["children"]]
        if None in positions or not self._keys:
            raise InputError(f"`{self._text(node)}` takes only keys of the GROUP BY.")
        wanted = positions or range(len(self._keys))
        masks = [
            int("".join("0" if position in grouped else "1" for position in wanted), 2)
            for grouped in self._clauses.grouping_sets
        ]
        lookup = f"CAST({masks}[{GROUPING_SET} + 1] AS BIGINT)"
        return self._source.scope.session.expression(lookup)

    def _not_grouped(self, name: str, window: Node | None) -> UnsupportedQueryError:
        if window is not None:
            return UnsupportedQueryError(
                f"`{self._text(window)}` is a window over the source's rows, which would ignore "
                "their weights. Use GROUP BY, and put the window over its aggregates, as in "
                "sum(sum(y)) OVER (); or compute it in a CTE first, and give that to the source."
            )
        if not self._clauses.aggregates:
            return self._no_aggregate()
        return UnsupportedQueryError(
            f"{name!r} is neither inside an aggregate nor in GROUP BY. Aggregate or group it here, "
            "outside any subquery."
        )

    def _no_aggregate(self) -> UnsupportedQueryError:
        return UnsupportedQueryError(
            f"A SELECT from {self._source.alias} needs an aggregate, here or in a SELECT that has "
            "this one in FROM, with no UNION between: its rows carry weights, which would be lost. "
            "To list rows, read nnw_pairs(...) or nnw_weights(...), which show the weights."
        )

    def _text(self, node: Node) -> str:
        return names.display(self._source.scope.session, node)
