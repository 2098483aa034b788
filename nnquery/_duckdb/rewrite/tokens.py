"""What DuckDB's tokens say of a statement. It gives a tree for nothing but a SELECT."""

import itertools
from collections.abc import Iterator

import duckdb

from nnquery._duckdb.files import is_file
from nnquery._duckdb.syntax import fold
from nnquery._errors import InputError

_BEFORE_TABLE = {"create", "or", "replace", "temp", "temporary", "local"}


def split_statements(query: str, connection: duckdb.DuckDBPyConnection) -> list[duckdb.Statement]:
    """The statements, with advice on the one syntax error that the Python functions invite."""
    try:
        return connection.extract_statements(query)
    except duckdb.ParserException:
        if any(a == "on" and b.startswith((":=", "=")) for a, b in _word_pairs(query)):
            raise InputError(
                "`on` is a reserved word in SQL, so give it by position, as a source's third "
                "argument: nnw_missing('table', 'column', ['x', 'z'])."
            ) from None
        raise


def functions_called(query: str) -> set[str]:
    """Our names that stand before a bracket. This only says which statements to parse."""
    if "nnw_" not in fold(query):
        return set()
    called = (word.strip('"') for word, after in _word_pairs(query) if after.startswith("("))
    return {name for name in called if name.startswith("nnw_")}


def names_a_file(query: str) -> bool:
    """Whether a file stands where a table is read."""
    return any(
        before in ("from", "join", "pivot") and is_file(word.strip("'\""))
        for before, word in _word_pairs(query)
    )


def split_head(statement: duckdb.Statement) -> tuple[str, str]:
    """`EXPLAIN` or `CREATE TABLE name AS`, if the statement starts so, and the rest of it."""
    text = statement.query.encode()
    if statement.type == duckdb.StatementType.EXPLAIN:
        _, (start, _), *_ = _words(statement.query)
        return text[:start].decode(), text[start:].decode()
    if statement.type == duckdb.StatementType.CREATE:
        words = list(_words(statement.query))
        if next(word for _, word in words if word not in _BEFORE_TABLE) == "table":
            for (_, word), (start, _) in itertools.pairwise(words):
                if word == "as":
                    return text[:start].decode(), text[start:].decode()
    return "", statement.query


def _words(query: str) -> Iterator[tuple[int, str]]:
    """Each token but comments, folded, with its place in bytes."""
    encoded = query.encode()
    tokens = [*duckdb.tokenize(query), (len(encoded), duckdb.token_type.comment)]
    for (start, kind), (end, _) in itertools.pairwise(tokens):
        if kind != duckdb.token_type.comment:
            yield start, fold(encoded[start:end].decode().strip())


def _word_pairs(query: str) -> Iterator[tuple[str, str]]:
    return itertools.pairwise(word for _, word in _words(query))
