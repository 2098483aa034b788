"""Keeps what is random from being drawn anew each time that a part of a statement is read.

A CTE, a subquery or a joined table is drawn once, and kept. A row-wise expression is refused.
SQL is judged by its words: a false alarm only makes a table be kept in memory.
"""

import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import duckdb
import polars as pl

from nnquery._duckdb import names, syntax
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.functions import Functions
from nnquery._duckdb.rewrite.sources import Rows, Source
from nnquery._duckdb.rewrite.tokens import word_pairs
from nnquery._duckdb.session import Scope
from nnquery._duckdb.syntax import Node

_PROBED_ROWS = 256
# In the plan of a LazyFrame, which DuckDB runs anew for each reading.
_DRAWING_STEPS = re.compile(r"\.(shuffle|sample)\w*\(")


class _Reached(NamedTuple):
    """What some SQL uses, through any views and macros."""

    is_volatile: bool = False
    # A Python function is taken at its word, which by default is that it is not volatile.
    has_added_function: bool = False
    # TRY can hold neither a subquery nor `error`.
    can_be_tried: bool = True


def draw_ctes(sql: str, scope: Scope, functions: Functions) -> None:
    """Put its rows in the place of each volatile CTE that some SQL reads."""
    if scope.levels:
        for word in dict.fromkeys(word.strip("\"'") for word, _ in word_pairs(sql)):
            _draw_cte(word, scope, functions)


def drawn_once(source: Source, functions: Functions) -> Source:
    """A source whose tables give the same rows to every query."""

    def kept(rows: Rows) -> Rows:
        if not _reached(rows.sql, source.scope, functions).is_volatile:
            return rows
        return replace(rows, sql=source.scope.drawn(f"FROM {rows.sql}"))

    recipients = source.recipients and kept(source.recipients)
    return replace(source, rows=kept(source.rows), recipients=recipients)


def varies(node: Node, source: Source, functions: Functions) -> bool:
    """Whether a call or a correlated subquery can give one row two values."""
    scope, name = source.scope, syntax.function_name(node)
    if syntax.OUTER not in node and (name is None or node["is_operator"] or name in _built_in()):
        return name in names.VOLATILE
    sql = scope.session.print_expression(node)
    reached = _reached(sql, scope, functions)
    columns = [part for part in syntax.walk(node) if part["class"] == "COLUMN_REF"]
    stands_alone = reached.can_be_tried and all(map(names.source_name, columns))
    if reached.is_volatile or not (reached.has_added_function and stands_alone):
        return reached.is_volatile
    present = [f"{identifier(name)} IS NOT NULL" for name in names.columns_read(node)]
    head = scope.relation(
        f"SELECT {', '.join(['0', *map(identifier, names.columns_read(node))])} "
        f"FROM {source.rows.sql} WHERE {' AND '.join(present) or 'true'} LIMIT {_PROBED_ROWS}"
    )
    table = scope.session.hold(head.materialize())
    query = f"SELECT sum(hash(TRY({sql}), {names.SOURCE})) FROM {table} AS {names.SOURCE}"
    return bool(scope.relation(query).fetchall() != scope.relation(query).fetchall())


def _draw_cte(name: str, scope: Scope, functions: Functions) -> None:
    if (cte := scope.cte(name)) is None or syntax.STAGE in cte or "is_drawn" in cte:
        return
    cte["is_drawn"] = True
    session, before = scope.session, scope.before(cte)
    sql = session.print(cte["value"]["query_node"])
    draw_ctes(sql, before, functions)
    if _reached(sql, before, functions).is_volatile:
        table = before.inside([cte]).relation(f"FROM {identifier(cte['key'])}").materialize()
        cte["value"]["query_node"] = session.template(f"FROM {session.hold(table)}")


def _reached(sql: str, scope: Scope, functions: Functions) -> _Reached:
    session, seen, pending = scope.session, set(), [sql]
    is_volatile = has_added_function = False
    while pending:
        pairs = list(word_pairs(pending.pop()))
        for (before, _), (written, after) in zip([("", ""), *pairs], pairs, strict=False):
            word, is_call = written.strip("\"'"), after == "(" and before != ")"
            is_call &= before != "as" or word in names.VOLATILE
            is_volatile |= written == "tablesample" or (written, after) == ("using", "sample")
            if (word, is_call) in seen:
                continue
            seen.add((word, is_call))
            pending += session.definitions(word)
            for frame in session.variables_called(word, pl.LazyFrame):
                is_volatile |= bool(_DRAWING_STEPS.search(frame.explain(optimized=False)))
            if is_call and word.isidentifier() and word not in _built_in():
                pending += functions.macro_bodies(word)
                has_added_function |= word in functions.scalars
                is_volatile |= functions.scalars.get(word) == "VOLATILE"
            is_volatile |= is_call and word in names.VOLATILE
    can_be_tried = not any(word in ("select", "from", "error") for word, _ in seen)
    return _Reached(is_volatile, has_added_function, can_be_tried)


@cache
def _built_in() -> frozenset[str]:
    """DuckDB's own functions and keywords. Listing a connection's takes longer than a rewrite."""
    with duckdb.connect(config={"threads": 1}) as fresh:
        query = """SELECT function_name FROM duckdb_functions()
            UNION SELECT keyword_name FROM duckdb_keywords()"""
        return frozenset(name for (name,) in fresh.execute(query).fetchall())
