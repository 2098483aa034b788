"""Refuses an expression that gives a row another value each time, such as a random draw.

A query evaluates an expression several times, as a filter, a stratum and a guard. If those
differed, its counts and sums would describe different rows.
"""

import re

import polars as pl

from nnquery._errors import UnsupportedQueryError
from nnquery._polars.nodes import Node

# How Polars prints Python functions, plugins and random operations.
_SUSPECT = re.compile(r"python_udf|\.\(|\.(so|pyd|dll|dylib):|sample|shuffle|rank")
_ROWS_TRIED = 200


def check_repeatable(node: Node, rows: pl.DataFrame) -> None:
    """Try each suspect part of an expression twice, on some of the rows that it is about to get."""
    if node.is_tried or rows.is_empty():
        return
    if _suspects(node):
        sample = rows[[position % rows.height for position in range(_ROWS_TRIED)]]
        for part in node.walk():
            is_cause = _suspects(part) > sum(map(_suspects, part.children))
            if is_cause and part.column is None and _varies(part.expr, sample):
                raise UnsupportedQueryError(
                    f"`{part.text}` gives a row another value each time that it is computed, and "
                    "a query computes it more than once. Draw it once: add it to the table as a "
                    "column before the query, and collect the table if it is lazy."
                )
    node.is_tried = True


def _suspects(node: Node) -> int:
    return len(_SUSPECT.findall(node.text))


def _varies(expr: pl.Expr, rows: pl.DataFrame) -> bool:
    from polars.testing import assert_series_equal

    try:
        first = rows.with_columns(value=expr)["value"]
        # In another order, which also shows up a generator that is seeded anew for each batch.
        second = rows.reverse().with_columns(value=expr)["value"].reverse()
    except Exception:  # Out of its `when`, a part may fail on rows that it would never get.
        return False
    try:
        # With a tolerance, since the rounding of a model's prediction may depend on its row.
        assert_series_equal(first, second)
    except AssertionError:
        return first.dtype != pl.Object
    return False
