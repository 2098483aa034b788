"""A result that is computed when it is collected."""

from collections.abc import Callable, Iterator

import polars as pl
from polars.io.plugins import register_io_source


def deferred(
    compute: Callable[[], pl.DataFrame], schema: pl.Schema | Callable[[], pl.Schema]
) -> pl.LazyFrame:
    """As `pl.defer`, but computed on the thread that collects, where Ctrl-C reaches it."""

    # Polars calls this on the user's thread, but would run a generator's body on one of its own.
    def source(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        frame = compute()
        frame = frame if columns is None else frame[columns]
        frame = frame if rows is None else frame.head(rows)
        return iter([frame if predicate is None else frame.filter(predicate)])

    return register_io_source(source, schema=schema, validate_schema=True)
