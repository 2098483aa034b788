"""What DuckDB's tokens say of a statement. It gives a tree for nothing but a SELECT."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import duckdb

from nnquery._duckdb.files import is_file
from nnquery._duckdb.syntax import fold
from nnquery._errors import InputError

# Stands in the IN list of a PIVOT that has none, since DuckDB gives no tree without one.
EVERY_VALUE = "__nnw_every_value"

_BEFORE_TABLE = {"create", "or", "replace", "temp", "temporary", "local"}
_QUERY_STARTS = {"select", "from", "with", "values", "table", "pivot", "pivot_wider", "unpivot"}
_AFTER_PIVOT_COLUMNS = {"using", "group", "order", "limit", "offset"}
_AFTER_PIVOT = {"union", "except", "intersect", "returning", "conflict", ";"}


class _Word(NamedTuple):
    """A token, folded, with its place in bytes and the number of brackets around it."""

    text: str
    start: int
    end: int
    depth: int


class Parts(NamedTuple):
    """A statement's query, and the text on each side of it."""

    head: str
    query: str
    tail: str = ""


def split_statements(query: str, connection: duckdb.DuckDBPyConnection) -> list[duckdb.Statement]:
    """The statements, with advice on the one syntax error that the Python functions invite."""
    try:
        return connection.extract_statements(query)
    except duckdb.ParserException:
        if any(a == "on" and b.startswith((":=", "=")) for a, b in word_pairs(query)):
            raise InputError(
                "`on` is a reserved word in SQL, so give it by position, as a source's third "
                "argument: nnw_missing('table', 'column', ['x', 'z'])."
            ) from None
        raise


def word_pairs(query: str) -> Iterator[tuple[str, str]]:
    """Each token but comments, folded, with the one after it."""
    return itertools.pairwise([*(word.text for word in _words(query)), ""])


def functions_called(query: str) -> set[str]:
    """Our names that stand before a bracket. This only says which statements to parse."""
    if "nnw_" not in fold(query):
        return set()
    called = (word.strip('"') for word, after in word_pairs(query) if after.startswith("("))
    return {name for name in called if name.startswith("nnw_")}


def names_a_file(query: str) -> bool:
    """Whether a file stands where a table is read."""
    return any(
        before in ("from", "join", "pivot") and is_file(word.strip("'\""))
        for before, word in word_pairs(query)
    )


def split_around_query(statement: duckdb.Statement) -> Parts:
    """The query in EXPLAIN, CREATE TABLE AS, INSERT or COPY. Any other statement is left whole."""
    text, words = statement.query.encode(), _words(statement.query)
    outer = [word for word in words if not word.depth]
    if statement.type == duckdb.StatementType.EXPLAIN:
        return _cut(text, words[1].start, len(text))
    if statement.type == duckdb.StatementType.CREATE:
        is_table = next(word.text for word in words if word.text not in _BEFORE_TABLE) == "table"
        start = next((word.end for word in outer if word.text == "as"), None)
        if is_table and start is not None:
            return _cut(text, start, len(text))
    if statement.type == duckdb.StatementType.COPY and words[1].text == "(":
        return _cut(text, outer[1].end, outer[2].start)
    if statement.type == duckdb.StatementType.INSERT:
        return _insert_parts(text, words)
    return Parts("", statement.query)


def with_numbered_parameters(query: str) -> str:
    """With `$1` for the first `?`, and so on, so that each part of a statement keeps its own."""
    marks = (word for word in _words(query) if word.text == "?")
    return _edited(query, [(w.start, w.end, f" ${n} ") for n, w in enumerate(marks, 1)])


def with_pivot_lists(query: str) -> str:
    """With `IN (EVERY_VALUE)` after each column of a PIVOT that lists no values.

    A query that is to give them comes second in that list.
    """
    words, edits = _words(query), []
    for position, word in enumerate(words):
        if word.text in ("pivot", "pivot_wider"):
            for column in _pivot_columns(words[position + 1 :], word.depth):
                if column and "in" not in (part.text for part in column):
                    start, end = column[0].start, column[-1].end
                    edits += [(start, start, " ("), (end, end, f") IN ('{EVERY_VALUE}') ")]
                elif column[2:] and words[words.index(column[-2]) + 1].text in _QUERY_STARTS:
                    start, end = column[-2].start, column[-1].end
                    edits += [(start, start, f"('{EVERY_VALUE}', "), (end, end, ")")]
    return _edited(query, edits)


def _pivot_columns(following: list[_Word], depth: int) -> list[list[_Word]]:
    """The words of each item after ON, less those in brackets."""
    inside = list(itertools.takewhile(lambda word: word.depth >= depth, following))
    bracket = itertools.takewhile(lambda word: word.depth > depth, inside[1:])
    if any(word.text == "for" and word.depth == depth + 1 for word in bracket):
        # The standard form, which always has a list.
        return []
    own = (word for word in inside if word.depth == depth)
    words = list(itertools.takewhile(lambda word: word.text not in _AFTER_PIVOT, own))
    # Any earlier ON is a join's.
    start = max((i for i, word in enumerate(words[:-1]) if word.text == "on"), default=len(words))
    listed = itertools.takewhile(lambda w: w.text not in _AFTER_PIVOT_COLUMNS, words[start + 1 :])
    items = itertools.groupby(listed, lambda word: word.text == ",")
    return [list(item) for is_comma, item in items if not is_comma]


def _insert_parts(text: bytes, words: list[_Word]) -> Parts:
    insert = next(i for i, word in enumerate(words) if word.text == "insert" and not word.depth)
    rest = words[insert:]
    first = next((i for i, word in enumerate(rest) if word.text in _QUERY_STARTS), None)
    if first is None:
        return Parts("", text.decode())
    start = rest[first - rest[first].depth].start
    ends = (
        word.start
        for word, after in itertools.pairwise(rest[first:])
        if not word.depth
        and (word.text == "returning" or (word.text, after.text) == ("on", "conflict"))
    )
    head, query, tail = _cut(text, start, next(ends, len(text)))
    if insert:
        # The CTEs before INSERT become the query's.
        ctes, head, _ = _cut(text, rest[0].start, start)
        inner = _edited(query, [(w.start, w.end, "") for w in _words(query) if w.text == ";"])
        query = f"{ctes} FROM ({inner}\n)"
    return Parts(head, query, tail)


def _cut(text: bytes, start: int, end: int) -> Parts:
    return Parts(text[:start].decode(), text[start:end].decode(), text[end:].decode())


def _edited(query: str, edits: list[tuple[int, int, str]]) -> str:
    text = bytearray(query.encode())
    for start, end, new in sorted(edits, reverse=True):
        text[start:end] = new.encode()
    return text.decode()


def _words(query: str) -> list[_Word]:
    encoded, words, depth = query.encode(), [], 0
    tokens = [*duckdb.tokenize(query), (len(encoded), duckdb.token_type.comment)]
    for (start, token_type), (end, _) in itertools.pairwise(tokens):
        if token_type != duckdb.token_type.comment:
            written = encoded[start:end].rstrip()
            text = fold(written.decode())
            depth -= text in (")", "]", "}")
            words.append(_Word(text, start, start + len(written), depth))
            depth += text in ("(", "[", "{")
    return words
