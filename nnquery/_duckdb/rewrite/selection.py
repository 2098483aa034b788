"""Finds which of the columns that `['*']` offers are no covariates."""

from collections.abc import Iterator, Sequence

import polars as pl
from duckdb.sqltypes import DuckDBPyType

from nnquery._duckdb import values
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.sources import Rows
from nnquery._duckdb.session import Scope
from nnquery._matching.selection import unusable

_BATCH_ROWS = 250_000


def unusable_columns(
    scope: Scope, rows: Rows, recipients: Rows | None, names: Sequence[str]
) -> dict[str, str]:
    """Those of some columns that cannot be matched on, each with the reason."""
    schema = {name: judged_as(rows.types[name]) for name in names}

    def scan(wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        items = (
            f"CAST({identifier(name)} AS {'VARCHAR' if schema[name] == pl.String else 'DOUBLE'})"
            f" AS c{position}"
            for position, name in enumerate(wanted)
        )
        relation = scope.relation(f"SELECT {', '.join(items)} FROM {rows.sql}")
        with relation.to_arrow_reader(_BATCH_ROWS) as stream:
            for batch in stream:
                columns = zip(wanted, pl.DataFrame(batch), strict=True)
                yield pl.DataFrame(
                    {n: series.cast(schema[n] or pl.Null, strict=False) for n, series in columns}
                )

    reasons = unusable(schema, scan)
    if recipients is not None:
        empty, _ = recipients.empty_columns(scope, names)
        reasons |= dict.fromkeys(empty, "empty in the second table")
    return reasons


def judged_as(sql_type: DuckDBPyType) -> pl.DataType | None:
    """A type that is judged as this one is."""
    if sql_type.id in values.TEXTS:
        return pl.String()
    if sql_type.id in values.FLOATS | {"decimal"}:
        return pl.Float64()
    if sql_type.id in values.NUMBERS:
        return pl.Int128()
    return pl.Boolean() if sql_type.id in values.CARRIED - {"blob"} else None
