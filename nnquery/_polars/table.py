"""A Polars frame as the executor reads it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from nnquery._planning.plan import Field, Marker
from nnquery._planning.query import Term
from nnquery._polars.terms import column, is_missing, resolve_tests
from nnquery._polars.volatile import check_repeatable


@dataclass(frozen=True)
class FrameTable:
    """A frame, as one batch or as a stream of them.

    Attributes:
        missing: the missing columns.
        marker: for `onto`, the column that is true in the rows of the second table.
    """

    frame: pl.DataFrame | pl.LazyFrame
    missing: frozenset[str]
    marker: str
    streams: bool

    @property
    def threads(self) -> int:
        """Polars' thread limit."""
        return pl.thread_pool_size()

    def scan(self, fields: Mapping[str, Field]) -> Iterator[pl.DataFrame]:
        """The fields of every row, in the table's order. No other column is read."""
        schema = self.frame.collect_schema()
        read = self.columns_for(fields.values())
        needed = self.frame.select(column(name, schema) for name in schema if name in read)
        for batch in self._batches(needed):
            yield self.evaluate(batch, fields)

    def columns_for(self, fields: Iterable[Field]) -> set[str]:
        """The table's columns that some fields are computed from."""
        return {name for field in fields for name in self._columns(field)}

    def evaluate(self, batch: pl.DataFrame, fields: Mapping[str, Field]) -> pl.DataFrame:
        """The fields of one batch of the table's rows."""
        return pl.DataFrame([self._field(batch, field).alias(n) for n, field in fields.items()])

    def _batches(self, frame: pl.DataFrame | pl.LazyFrame) -> Iterator[pl.DataFrame]:
        if isinstance(frame, pl.DataFrame):
            yield frame
        elif not self.streams:
            yield frame.collect(engine="in-memory")
        else:
            is_empty = True
            for batch in frame.collect_batches():
                is_empty = False
                yield batch
            if is_empty:
                yield pl.DataFrame(schema=frame.collect_schema())

    def _columns(self, field: Field) -> Iterator[str]:
        for part in (field.source, *field.guards):
            if isinstance(part, Term):
                yield from part.native.columns
            else:
                yield self._name(part)

    def _name(self, source: str | Marker) -> str:
        return self.marker if isinstance(source, Marker) else source

    def _field(self, batch: pl.DataFrame, field: Field) -> pl.Series:
        if not isinstance(field.source, Term):
            return batch.get_column(self._name(field.source))
        read = set(self._columns(field))
        # With no column at all, a frame would forget its height.
        rows = _Rows(batch[[name for name in batch.columns if name in read] or batch.columns[:1]])
        for guard in field.guards:
            rows.keep(self._term(rows, guard, field.absent))
        values = self._term(rows, field.source, field.absent)
        return rows.spread(values)

    def _term(self, rows: "_Rows", term: Term, absent: frozenset[str] | None) -> pl.Series:
        """A term's values, after dropping the rows that lack a value that it reads.

        Those rows borrow its value, and a cast or a Python function may fail on their gaps.
        """
        schema = rows.frame.schema
        if lent := term.reads & self.missing:
            lacks = pl.any_horizontal(is_missing(name, schema) for name in lent)
            rows.keep(rows.frame.select(has=~lacks).to_series())
        check_repeatable(term.native, rows.frame)
        expr = resolve_tests(term, schema, absent)
        # Unlike `select`, this repeats a constant for every row.
        return rows.frame.with_columns(expr.alias("value")).get_column("value")


class _Rows:
    """The rows of a batch that have passed some conditions."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self._masks: list[pl.Series] = []

    def keep(self, condition: pl.Series) -> None:
        mask = condition.cast(pl.Boolean).fill_null(False)
        if not mask.all():
            self.frame = self.frame.filter(mask)
            self._masks.append(mask)

    def spread(self, values: pl.Series) -> pl.Series:
        """Values of the rows that are left, in their places in the batch. The rest are null."""
        kept = pl.first()
        for mask in reversed(self._masks):
            positions = mask.to_frame().select(pl.when(kept).then(kept.cum_sum() - 1))
            values = values.gather(positions.to_series())
        return values
