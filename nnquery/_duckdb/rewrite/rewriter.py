"""Walks a statement, and replaces each source of ours by a table that DuckDB can read.

The walk goes from the inside out, so a source can read a CTE that holds another source.
"""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

from nnquery._duckdb import syntax
from nnquery._duckdb.files import ReaderOptions, is_file
from nnquery._duckdb.rewrite.aggregation import Aggregation
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS, Functions
from nnquery._duckdb.rewrite.source_reader import SourceReader
from nnquery._duckdb.rewrite.sources import PLANNER_SOURCES, source_called
from nnquery._duckdb.rewrite.stars import has_star
from nnquery._duckdb.rewrite.table_sources import diagnosis_table, match_plan, weights_table
from nnquery._duckdb.session import Scope, Session
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import UnsupportedQueryError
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
    return any(map(_file_named, syntax.dicts(tree)))


def _file_named(table: Node) -> str | None:
    path = table["qualified_name"]["path"] if table.get("type") == "BASE_TABLE" else ()
    return ".".join(path) if is_file(".".join(path)) else None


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
        for node in syntax.dicts(statement):
            if "cte_map" in node and node["type"] not in _READING_NODES:
                raise UnsupportedQueryError(
                    "A statement with a source cannot also change data, since its parts may run "
                    "more than once. Make the change in a statement of its own."
                )
        self._query(statement, Scope(self._session))
        if any(
            fold(n.get("function_name", "")) in INTERVAL_FUNCTIONS for n in syntax.dicts(statement)
        ):
            raise UnsupportedQueryError(STRAY_INTERVAL)
        return self._session.print(statement)

    def _query(self, node: Node, outer: Scope) -> None:
        ctes = node["cte_map"]["map"]
        for position, cte in enumerate(ctes):
            self._query(cte["value"]["query_node"], outer.inside(ctes[:position]))
        scope = outer.inside(ctes)
        if node["type"] == "RECURSIVE_CTE_NODE":
            self._query(node["left"], scope)
            recursive = scope.recursive | {fold(node["cte_name"])}
            self._query(node["right"], replace(scope, recursive=recursive))
            return
        for item in node.get("select_list", ()):
            # The column's name is its SQL as the user wrote it.
            if not item["alias"] and has_source(item) and not has_star(item):
                item["alias"] = self._session.print_expression(item)
        table = node.get("from_table")
        is_ours = table is not None and source_called(table) in PLANNER_SOURCES
        self._descend([value for key, value in node.items() if key != "cte_map"], scope, table)
        if table is not None and is_ours:
            aggregation = Aggregation(node, self._sources.open(table, scope), self._functions)
            self.plans.append(aggregation.plan)
            if self._is_run:
                self.findings.extend(aggregation.run())
            node.update(aggregation.rewritten)

    def _descend(self, tree: list[Any], scope: Scope, allowed: Node | None = None) -> None:
        """Rewrite the queries and the tables in a part of a query. Only `allowed` is aggregated."""
        pending = tree[::-1]
        while pending:
            value = pending.pop()
            if isinstance(value, list):
                pending += value[::-1]
            elif not isinstance(value, dict):
                continue
            elif "cte_map" in value:
                self._query(value, scope)
            elif value.get("type") == "TABLE_FUNCTION" and (name := source_called(value)):
                self._descend(value["function"]["arguments"], scope)
                if name not in PLANNER_SOURCES:
                    self._ordinary_table(name, value, scope)
                elif value is not allowed:
                    raise UnsupportedQueryError(
                        f"{name} must stand alone in FROM: a join or a pivot over its rows would "
                        "ignore their weights. Join in a CTE first and give its name to the "
                        "source, or aggregate the source in a subquery and use that."
                    )
            elif self._reads_files and (path := _file_named(value)):
                if not scope.has_cte(path):
                    stem = PurePath(path).name.partition(".")[0]
                    self._replace(value, self._sources.file(path, scope), value["alias"] or stem)
            else:
                pending += list(value.values())[::-1]

    def _ordinary_table(self, name: str, table: Node, scope: Scope) -> None:
        if table["with_ordinality"] != "WITHOUT_ORDINALITY":
            raise UnsupportedQueryError(f"{name} takes no WITH ORDINALITY. Use row_number().")
        source = self._sources.open(table, scope)
        plan = match_plan(source)
        self.plans.append(plan)
        if name == "nnw_diagnose":
            sql = diagnosis_table(source, plan)
        else:
            sql, findings = weights_table(source, is_run=self._is_run)
            self.findings.extend(findings)
        self._replace(table, sql, source.alias)

    def _replace(self, table: Node, sql: str, alias: str) -> None:
        kept = {key: table[key] for key in ("sample", "column_name_alias")}
        table.clear()
        table.update(self._session.table(sql) | kept | {"alias": alias})
