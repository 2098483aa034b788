"""Ordered categoricals as ENUMs. DuckDB reads those of Polars and Arrow as plain text."""

import re
from collections.abc import Mapping
from typing import Any

import duckdb
import polars as pl

from nnquery._duckdb.quoting import identifier, literal
from nnquery._duckdb.session import run_as_caller
from nnquery._frames import Frame, is_ordered_arrow, to_frame


def as_enum(value: str, levels: list[str]) -> str:
    """SQL for some text as an ENUM."""
    return f"CAST({value} AS ENUM({', '.join(map(literal, levels))}))"


def with_enums(
    connection: duckdb.DuckDBPyConnection, namespace: Mapping[str, Any], query: str
) -> dict[str, Any]:
    """The caller's variables, with a relation for each ordered frame that a query may name."""
    variables = dict(namespace)
    for name in set(re.findall(r"\w+", query)).intersection(namespace):
        table = namespace[name]
        if isinstance(table, Frame) or is_ordered_arrow(table):
            variables[name] = frame = to_frame(table)
            if enums := ", ".join(
                f"{as_enum(identifier(column), dtype.categories.to_list())} AS {identifier(column)}"
                for column, dtype in frame.collect_schema().items()
                if isinstance(dtype, pl.Enum) and len(dtype.categories)
            ):
                cast = f"SELECT * REPLACE ({enums}) FROM __nnw_frame"
                variables[name] = run_as_caller(connection, cast, None, {"__nnw_frame": frame})
    return variables
