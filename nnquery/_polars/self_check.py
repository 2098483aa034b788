"""Tries what `compat` assumes of Polars, so that a version that breaks it gives no wrong number."""

from collections.abc import Iterator
from functools import cache

import polars as pl

from nnquery._errors import UnsupportedQueryError
from nnquery._polars import compat

TESTED_VERSIONS = "polars>=1.44.1,<2.3"


@cache
def self_check() -> None:
    """Refuse a Polars whose expressions cannot be read. A pass is remembered."""
    try:
        failed = [ability for ability, holds in _checks() if not holds]
    except (Exception, pl.exceptions.PanicException) as error:
        failed = [f"inspect an expression ({error})"]
    if failed:
        raise UnsupportedQueryError(
            f"nnquery cannot read the expressions of Polars {pl.__version__}: it fails to "
            f"{failed[0]}. Upgrade nnquery, or install a Polars that it was tested with: "
            f"`pip install '{TESTED_VERSIONS}'`."
        )


def _checks() -> Iterator[tuple[str, bool]]:
    a, b = pl.col("a"), pl.col("b")
    schema = {"a": pl.Float64(), "b": pl.Float64()}

    def same(first: list[pl.Expr], *second: pl.Expr) -> bool:
        return len(first) == len(second) and all(map(lambda x, y: x.meta.eq(y), first, second))

    def names(expr: pl.Expr) -> list[str]:
        return pl.LazyFrame(schema=schema).select(expr).collect_schema().names()

    yield "name a column", same([compat.column("a")], a)
    yield "tell two expressions apart", not a.var(0).meta.eq(a.var(1))
    yield "list operands in order", same(compat.operands(a - b), a, b)
    choice = pl.when(a > b).then(a).otherwise(b)
    yield "list the parts of `when`", same(compat.operands(choice), a, b, a > b)
    endless = pl.lit(float("inf"))
    swapped = compat.with_operands(a.clip(a, a + b), [b, endless, a])
    yield "replace operands", same([swapped], b.clip(endless, a))
    yield "expand a selector", same(compat.expand(pl.all().abs(), names), a.abs(), b.abs())
    yield "read a function's settings", compat.function(a.hist(bin_count=3))[1]["bin_count"] == 3
    yield "recognise what is row-wise", compat.is_row_wise((a - b).abs(), schema)
    across_rows = ((a.rank() + b).abs(), a - a.mean(), a.drop_nulls())
    yield "see work across rows", not any(compat.is_row_wise(e, schema) for e in across_rows)
    yield "recognise an aggregate", compat.is_scalar(a.sum() + 1, schema)
    yield "tell rows from an aggregate", not compat.is_scalar(a + a.sum(), schema)
