"""Comparisons of an ENUM with a string, which DuckDB makes as text although it sorts by level."""

from collections.abc import Iterable, Iterator

from duckdb.sqltypes import DuckDBPyType

from nnquery._duckdb import names, syntax, values
from nnquery._duckdb.quoting import literal
from nnquery._duckdb.rewrite.sources import Rows, Source
from nnquery._duckdb.syntax import Node
from nnquery._findings.sql import ComparedAsText

_ORDERINGS = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN")
_KEEPING_LEVELS = ("min", "max", "mode", "median", "quantile", "quantile_disc")


def in_frames_order(node: Node, source: Source) -> Node:
    """An expression in which a frame's or a file's ordered column is compared in its order."""
    session = source.scope.session
    tables = [each for each in (source.rows, source.recipients) if each and each.is_foreign]
    if not tables:
        return node

    def ordered(part: Node) -> Node:
        part = syntax.mapped(part, ordered)
        for side, _, sql_type in _compared_levels(part, source, tables):
            part[side] = session.expression(f"CAST(a AS {sql_type})", a=part[side])
        return part

    return ordered(node)


def compared_as_text(nodes: Iterable[Node], source: Source) -> Iterator[ComparedAsText]:
    """The comparisons that the order of the levels would settle differently."""
    tables = [each for each in (source.rows, source.recipients) if each]
    for part in syntax.walk(*nodes):
        for _, level, sql_type in _compared_levels(part, source, tables):
            levels = values.children(sql_type)["values"]
            lower = levels[: levels.index(level)]
            if set(lower) != {each for each in levels if each < level}:
                text = names.display(source.scope.session, part)
                yield ComparedAsText(text, f"{literal(level)}::{sql_type}")


def _compared_levels(
    node: Node, source: Source, tables: list[Rows]
) -> list[tuple[str, str, DuckDBPyType]]:
    """Each side of a comparison that is a string, and a level of the ENUM on the other side."""
    if node["class"] == "BETWEEN":
        pairs = [("input", "lower"), ("input", "upper")]
    elif node["class"] == "COMPARISON" and node["type"].startswith(_ORDERINGS):
        pairs = [("left", "right"), ("right", "left")]
    else:
        return []
    found = []
    for side, other in pairs:
        column, level = node[side], source.scope.session.string(node[other])
        if syntax.function_name(column) in _KEEPING_LEVELS and column["arguments"]:
            column = syntax.arguments(column)[0]
        name = names.source_name(column) or ""
        sql_type = next((each.types[name] for each in tables if name in each.types), None)
        if level is None or sql_type is None or sql_type.id != "enum":
            continue
        if level in values.children(sql_type)["values"]:
            found.append((other, level, sql_type))
    return found
