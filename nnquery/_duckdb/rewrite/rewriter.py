"""Walks a statement, and replaces each source of ours by a table that DuckDB can read.

The walk goes from the inside out, so a source can read a CTE that holds another source.
"""

import re
from dataclasses import replace
from typing import Any

from nnquery._duckdb import compat, syntax
from nnquery._duckdb.files import ReaderOptions
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.aggregation import Aggregation
from nnquery._duckdb.rewrite.clauses import Clauses, Resolver
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS, Functions
from nnquery._duckdb.rewrite.models import ModelTable
from nnquery._duckdb.rewrite.namespace import alias_of, file_named
from nnquery._duckdb.rewrite.pivots import list_values, split_pivot
from nnquery._duckdb.rewrite.source_reader import SourceReader
from nnquery._duckdb.rewrite.sources import (
    MODELS,
    PLANNER_SOURCES,
    Source,
    source_called,
    tables_named,
)
from nnquery._duckdb.rewrite.stars import has_star
from nnquery._duckdb.rewrite.steps import AGGREGATE_FIRST, joined, selected
from nnquery._duckdb.rewrite.table_sources import (
    diagnosis_table,
    match_plan,
    pairs_table,
    weights_table,
)
from nnquery._duckdb.rewrite.volatile import draw_ctes
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.session import Scope, Session
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError, UnsupportedQueryError
from nnquery._findings import Findings
from nnquery._planning.plan import Plan

STRAY_INTERVAL = (
    "nnw_se, nnw_low and nnw_high belong in the SELECT that reads nnw_missing, nnw_all_rows or "
    "nnw_onto, around its aggregate: nnw_se(avg(y))."
)

_READING_NODES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE")


def has_source(tree: Any) -> bool:
    """Whether a tree calls a source of ours anywhere."""
    return any(n.get("type") == "TABLE_FUNCTION" and source_called(n) for n in syntax.dicts(tree))


def has_file(tree: Any) -> bool:
    """Whether a tree names a file as a table anywhere."""
    return any(map(file_named, syntax.dicts(tree)))


def _has_interval(tree: Any) -> bool:
    return any(fold(n.get("function_name", "")) in INTERVAL_FUNCTIONS for n in syntax.dicts(tree))


class Rewriter:
    """Rewrites one statement in place.

    Attributes:
        plans: that of each source, in the order in which they run.
        findings: what the user is to be told.
    """

    def __init__(
        self, session: Session, reader_options: ReaderOptions | None, *, is_run: bool
    ) -> None:
        """With `is_run` false, nothing is matched, and the tables of results stay empty."""
        self._session = session
        self._is_run = is_run
        self._sources = SourceReader(reader_options)
        # The reader's options hold for a plain `FROM 'people.csv'` too.
        self._reads_files = reader_options is not None
        self._functions = Functions(session)
        self.plans: list[Plan] = []
        self.findings = Findings()

    def rewrite(self, statement: Node) -> str:
        """The SQL of the statement, with no source left in it."""
        syntax.check_depth(statement)
        compat.require_known_clauses(statement)
        for node in syntax.dicts(statement):
            if "cte_map" in node and node["type"] not in _READING_NODES:
                raise UnsupportedQueryError(
                    "A statement with a source cannot also change data, since its parts may run "
                    "more than once. Make the change in a statement of its own."
                )
        self._query(statement, Scope(self._session))
        if _has_interval(statement):
            raise UnsupportedQueryError(STRAY_INTERVAL)
        return self._session.print(statement)

    def _query(self, node: Node, outer: Scope, *, in_from: bool = False) -> WeightedRows | None:
        """Rewrite a query. One that FROM can read may instead pass a source's rows on."""
        ctes = node["cte_map"]["map"]
        for position, cte in enumerate(ctes):
            body = cte["value"]
            if rows := self._query(body["query_node"], outer.inside(ctes[:position]), in_from=True):
                cte[syntax.STAGE] = rows.called(cte["key"], body["aliases"])
        scope = outer.inside(ctes)
        node["cte_map"] = {"map": [cte for cte in ctes if syntax.STAGE not in cte]}
        if node["type"] == "RECURSIVE_CTE_NODE":
            self._query(node["left"], scope)
            recursive = scope.recursive | {fold(node["cte_name"])}
            self._query(node["right"], replace(scope, recursive=recursive))
            return None
        for item in node.get("select_list", ()):
            # The column's name is its SQL as the user wrote it.
            is_rewritten = has_source(item) or has_file(item) or _has_interval(item)
            named = (scope.cte(name) or () for name in tables_named(item))
            is_rewritten |= any(syntax.STAGE in cte for cte in named)
            if is_rewritten and not item["alias"] and not has_star(item):
                item["alias"] = self._session.print_expression(item)
        rows = self._table(node["from_table"], scope) if "from_table" in node else None
        rest = [value for key, value in node.items() if key not in ("cte_map", "from_table")]
        self._descend(rest, scope)
        if rows is None:
            return None
        _require_whole(node)
        rows = rows.for_step(rest, scope)
        clauses = Resolver(rows, self._functions).read(node)
        if in_from and not clauses.aggregates:
            defined = [cte["key"] for cte in ctes]
            return selected(rows, node, clauses).reading(node["cte_map"], outer, but=defined)
        node.update(self._aggregated(node, rows, clauses))
        return None

    def _aggregated(self, select: Node, rows: WeightedRows, clauses: Clauses) -> Node:
        aggregation = Aggregation(select, rows, clauses, self._functions)
        self.plans.append(aggregation.plan)
        if self._is_run:
            self.findings.extend(aggregation.run())
        return aggregation.rewritten

    def _descend(self, tree: list[Any], scope: Scope) -> None:
        """Rewrite the queries in a part of a query."""
        pending = tree[::-1]
        while pending:
            value = pending.pop()
            if isinstance(value, list):
                pending += value[::-1]
            elif isinstance(value, dict) and "cte_map" in value:
                self._query(value, scope)
            elif isinstance(value, dict):
                pending += list(value.values())[::-1]

    def _table(self, table: Node, scope: Scope) -> WeightedRows | None:
        """Rewrite a part of FROM. If its rows are a source's, they are left for an aggregate."""
        rows, path = None, syntax.table_path(table)
        cte = scope.cte(".".join(path)) if len(path) == 1 else None
        if table["type"] == "JOIN":
            rows = self._join(table, scope)
        elif table["type"] == "PIVOT":
            self._pivot(table, scope)
        elif table["type"] == "TABLE_FUNCTION":
            rows = self._table_function(table, scope)
        elif table["type"] == "SUBQUERY":
            rows = self._query(table["subquery"]["node"], scope, in_from=True)
        elif cte is not None:
            rows = cte.get(syntax.STAGE)
        elif self._reads_files and (file := file_named(table)):
            self._replace(table, self._sources.file(file, scope), alias_of(table))
        else:
            self._descend(list(table.values()), scope)
        if rows is None:
            return None
        _require_whole(table)
        if table["type"] != "JOIN":
            rows = rows.called(alias_of(table), table["column_name_alias"])
        return rows

    def _join(self, join: Node, scope: Scope) -> WeightedRows | None:
        left, right = self._table(join["left"], scope), self._table(join["right"], scope)
        self._descend([value for key, value in join.items() if key not in ("left", "right")], scope)
        if left and right:
            raise UnsupportedQueryError(
                f"Two sources' rows cannot be joined: a pair has no weight. {AGGREGATE_FIRST}"
            )
        if (rows := left or right) is None:
            return None
        side, other = ("left", "right") if left else ("right", "left")
        rows = rows.for_step([join[other], join["condition"]], scope)
        return joined(rows, join, side, self._functions)

    def _pivot(self, pivot: Node, scope: Scope) -> None:
        rows = self._table(pivot["source"], scope)
        rest = [value for key, value in pivot.items() if key != "source"]
        self._descend(rest, scope)
        if rows is not None:
            rows = rows.for_step(rest, scope)
            select, outer = split_pivot(pivot, rows, self._functions)
            query = self._aggregated(select, rows, Resolver(rows, self._functions).read(select))
            pivot.update(outer, source=syntax.derived_table(query))
        list_values(pivot, scope)

    def _require_no_hidden_table(self, table: Node, scope: Scope) -> None:
        """A CTE of a source's rows is written out, so SQL text would find the table that it hid."""
        function = syntax.function_name(table["function"]) or ""
        text = next(map(self._session.string, syntax.arguments(table["function"])), None)

        def may_read(name: str) -> bool:
            if source_called(table):
                return fold(text or "") == fold(name)
            if function in ("query", "query_table"):
                return text is None or bool(re.search(rf"(?i)\b{re.escape(name)}\b", text))
            return bool(self._functions.macro_bodies(function))

        for name in (cte["key"] for level in scope.levels for cte in level if syntax.STAGE in cte):
            if self._hides_table(name, scope) and may_read(name):
                raise UnsupportedQueryError(
                    f"The CTE {name!r} gives a source's rows and hides a table, so it is unclear "
                    f"which {function} would read. Give the CTE another name."
                )

    def _hides_table(self, name: str, scope: Scope) -> bool:
        is_frame = hasattr(type(self._session.variables.get(name)), "columns")
        return is_frame or bool(scope.plain().cte(name)) or not self._session.lacks_table(name)

    def _table_function(self, table: Node, scope: Scope) -> WeightedRows | None:
        if source_called(table) in MODELS:
            self._model(table, scope)
            return None
        self._descend([table["function"]], scope)
        for name in tables_named(table):
            if syntax.STAGE in (scope.cte(name) or ()):
                raise UnsupportedQueryError(
                    f"{name!r} gives a source's rows, which carry weights, so only FROM can name "
                    f"it. {AGGREGATE_FIRST}"
                )
        self._require_no_hidden_table(table, scope)
        if (called := source_called(table)) is None:
            return None
        if table["with_ordinality"] != "WITHOUT_ORDINALITY":
            raise UnsupportedQueryError(
                f"{called} takes no WITH ORDINALITY. Use row_number(), in a CTE that it reads."
            )
        source = self._sources.open(table, scope)
        for rows in filter(None, (source.rows, source.recipients)):
            draw_ctes(rows.sql, scope, self._functions)
        if called in PLANNER_SOURCES:
            return WeightedRows.of(source).reading(table, scope)
        self._ordinary_table(called, table, source)
        return None

    def _model(self, table: Node, scope: Scope) -> None:
        name, (first, *rest) = source_called(table), table["function"]["arguments"] or [{}]
        given = first.get("expression", syntax.null())
        if given["class"] == "SUBQUERY":
            source = syntax.derived_table(given["subquery"]["node"])
        elif syntax.function_name(given) in PLANNER_SOURCES:
            source = self._session.table("f()") | {"function": syntax.aliased(given, "")}
        else:
            named = self._session.string(given) or ".".join(given.get("column_names", "?"))
            source = self._session.table(identifier(named))
        rows = self._table(source, scope)
        if rows is None or table["with_ordinality"] != "WITHOUT_ORDINALITY":
            raise InputError(
                f"`{name}` takes a source first, as in {name}(nnw_all_rows('table', 'column', "
                "['x']), ...), or a subquery or CTE that gives a source's rows. It takes no WITH "
                "ORDINALITY."
            )
        self._descend(rest, scope)
        rows = rows.for_step(rest, scope)
        model = ModelTable(table["function"], rows, self._functions)
        self.plans.append(model.plan)
        if self._is_run:
            self.findings.extend(model.run())
        self._replace(table, model.sql, alias_of(table))

    def _ordinary_table(self, name: str, table: Node, source: Source) -> None:
        plan = match_plan(source)
        self.plans.append(plan)
        if name == "nnw_diagnose":
            sql = diagnosis_table(source, plan)
        else:
            make_table = pairs_table if name == "nnw_pairs" else weights_table
            sql, findings = make_table(source, is_run=self._is_run)
            self.findings.extend(findings)
        self._replace(table, sql, source.alias)

    def _replace(self, table: Node, sql: str, alias: str) -> None:
        kept = {key: table[key] for key in ("sample", "column_name_alias")}
        table.clear()
        table.update(self._session.table(sql) | kept | {"alias": alias})


def _require_whole(node: Node) -> None:
    if node["sample"]:
        raise UnsupportedQueryError(
            "A sample of a source's rows would ignore their weights. Sample in a CTE first, and "
            "give that to the source."
        )
