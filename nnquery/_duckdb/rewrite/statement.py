"""Runs SQL that may hold sources of ours."""

import sys
from collections.abc import Mapping
from typing import Any

import duckdb
import pyarrow as pa

from nnquery._answers import explain
from nnquery._duckdb import compat
from nnquery._duckdb.files import ReaderOptions
from nnquery._duckdb.files.frames import with_enums
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS
from nnquery._duckdb.rewrite.rewriter import STRAY_INTERVAL, Rewriter, has_file, has_source
from nnquery._duckdb.rewrite.sources import TABLE_FUNCTIONS
from nnquery._duckdb.rewrite.tokens import (
    functions_called,
    names_a_file,
    split_around_query,
    split_statements,
    with_numbered_parameters,
    with_pivot_lists,
    word_pairs,
)
from nnquery._duckdb.session import Params, Session, parameter_values, run_as_caller
from nnquery._duckdb.udf.macros import COMPANIONS, define_companions
from nnquery._duckdb.udf.tables import TABLE_MACROS
from nnquery._errors import InputError, UnsupportedQueryError, warn


def sql(
    query: str, connection: duckdb.DuckDBPyConnection | None = None, params: Params = None
) -> duckdb.DuckDBPyRelation:
    """Run DuckDB SQL that aggregates over rows whose value is missing.

    The sources `nnw_missing(table, column, on)`, `nnw_all_rows(table, column, on)` and
    `nnw_onto(donors, recipients, on)` stand in FROM, and every aggregate over them is weighted.
    `nnw_weights`, `nnw_pairs` and `nnw_diagnose` are ordinary tables, and so are `nnw_regress` and
    `nnw_describe` of a source. Options follow as `name := value`. A statement with none of these
    goes to DuckDB unchanged.

    The data is read and matched during this call, which also gives any warning. The relation
    holds the results, so fetching it again matches nothing again.

    Args:
        query: the SQL. Of several statements, the last gives the result.
        connection: where to run it; by default, DuckDB's own default connection.
        params: a list for `?` or a dict for `$name`, for the last statement.

    Returns:
        A relation on that connection, with the column names that DuckDB would give.

    Raises:
        UnsupportedQueryError: an aggregate could not be weighted.
        InputError: a table, column or option cannot be used.
        LimitError: the job is past one of the stated limits.

    Examples:
        >>> import polars as pl
        >>> people = pl.DataFrame({"age": [20, 60, 25], "income": [10.0, 30.0, None]})
        >>> sql("SELECT avg(income) FROM nnw_missing('people', 'income', ['age'])").fetchall()
        [(10.0,)]
    """
    caller = sys._getframe(1)
    namespace = {**caller.f_globals, **caller.f_locals}
    if connection is None:
        connection = duckdb.default_connection()
    return run_statement(query, connection, params, namespace=namespace)


def run_statement(
    query: str,
    connection: duckdb.DuckDBPyConnection,
    params: Params,
    *,
    namespace: Mapping[str, Any],
    reader_options: ReaderOptions | None = None,
) -> duckdb.DuckDBPyRelation:
    """`sql`, given the caller's variables, among which are its data frames, and how to read CSV."""
    if not isinstance(query, str):
        raise InputError(f"The query must be SQL text, not {type(query).__name__}.")
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise InputError(
            f"`connection` must come from duckdb.connect(), not be {type(connection).__name__}. "
            "Values for the query go in `params`."
        )
    is_ours = reader_options is not None or functions_called(query)
    if is_ours or not compat.HAS_PARSE_TREE:
        compat.require_rewriter(Session(connection, {}, {}).values)
    statements = split_statements(query, connection) if is_ours else []
    if not statements:
        return run_as_caller(connection, query, params, namespace)
    *earlier, last = statements
    for statement in earlier:
        _run_one(statement, connection, None, namespace, reader_options)
    return _run_one(last, connection, params, namespace, reader_options)


def _run_one(
    statement: duckdb.Statement,
    connection: duckdb.DuckDBPyConnection,
    params: Params,
    namespace: Mapping[str, Any],
    reader_options: ReaderOptions | None,
) -> duckdb.DuckDBPyRelation:
    query = statement.query
    called = functions_called(query)
    if called & INTERVAL_FUNCTIONS.keys() and not called & TABLE_FUNCTIONS:
        raise UnsupportedQueryError(STRAY_INTERVAL)
    if called & COMPANIONS.keys():
        define_companions(connection)
    if not called & TABLE_FUNCTIONS and reader_options is None:
        return run_as_caller(connection, query, params, namespace)
    namespace = with_enums(connection, namespace, query)
    if (marked := with_numbered_parameters(with_pivot_lists(query))) != query:
        (statement,) = connection.extract_statements(marked)
    session = Session(connection, parameter_values(statement, params), namespace)
    is_explain = statement.type == duckdb.StatementType.EXPLAIN
    head, select, tail = split_around_query(statement)
    if is_explain and next(word_pairs(select))[0] in ("create", "insert", "copy"):
        select = split_around_query(connection.extract_statements(select)[0]).query
    tree = session.parse(select)
    if tree is None and _needs_rewriting(called & TABLE_FUNCTIONS, session):
        raise UnsupportedQueryError(
            "A source can stand only in a SELECT: alone, or in a plain EXPLAIN, CREATE TABLE name "
            "AS, INSERT or COPY (...) TO. Save the result in a table that way, and use the table. "
            "After nnquery.register, nnw_weights and nnw_pairs work in any statement."
        )
    if tree is None and reader_options not in (None, ReaderOptions()) and names_a_file(query):
        message = (
            "The flags for CSV files hold only in a SELECT, alone or in CREATE TABLE name AS, "
            "INSERT or COPY (...) TO, so a file in another statement was read without them. Load "
            "it into a table first."
        )
        warn([message], UserWarning)
    if tree is None or not (has_source(tree) or (reader_options is not None and has_file(tree))):
        return run_as_caller(connection, query, params, namespace)
    rewriter = Rewriter(session, reader_options, is_run=not is_explain)
    with session.snapshot():
        rewritten = rewriter.rewrite(tree)
    if is_explain and not rewriter.plans:
        return session.relation(f"EXPLAIN {rewritten}")
    if is_explain:
        session.relation(rewritten)
        return _explanation(session, rewriter, rewritten)
    # First, so that nothing is written if warnings are errors.
    rewriter.findings.warn()
    return session.relation(f"{head} {rewritten} {tail}")


def _needs_rewriting(sources: set[str], session: Session) -> bool:
    """After `register`, some sources are macros too, which work in any statement."""
    if not sources <= TABLE_MACROS.keys():
        return True
    return any(compat.lacks(session.plan(f"FROM {name}()"), name) for name in sources)


def _explanation(session: Session, rewriter: Rewriter, rewritten: str) -> duckdb.DuckDBPyRelation:
    keys = ["nnquery_plan"] * len(rewriter.plans) + ["rewritten_sql"]
    texts = [*map(explain, rewriter.plans), rewritten]
    table = session.hold(pa.table({"explain_key": keys, "explain_value": texts}))
    return session.relation(f"FROM {table}")
