"""A Polars frame as the executor reads it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from nnquery._planning.plan import Field, Marker
from nnquery._planning.query import Term
from nnquery._polars.compat import column
from nnquery._polars.terms import check_donors_have, is_missing, resolve_tests
from nnquery._polars.volatile import check_repeatable


@dataclass(frozen=True)
class FrameTable:
    """A frame, as one batch or as a stream of them.

    Attributes:
        missing: the missing columns.
        marker: for `onto`, the column that is true in the rows of the second table.
        asked_where: see `Options`.
    """

    frame: pl.DataFrame | pl.LazyFrame
    missing: frozenset[str]
    marker: str
    streams: bool
    asked_where: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def threads(self) -> int:
        """Polars' thread limit."""
        return pl.thread_pool_size()

    @property
    def is_in_memory(self) -> bool:
        """Whether every scan reads the same columns."""
        return isinstance(self.frame, pl.DataFrame)

    def scan(self, fields: Mapping[str, Field]) -> Iterator[pl.DataFrame]:
        """The fields of every row, in the table's order. No other column is read."""
        frame, read = self.frame, self.columns_for(fields.values())
        needed: pl.DataFrame | pl.LazyFrame
        if isinstance(frame, pl.DataFrame):
            needed = pl.DataFrame([frame.get_column(n) for n in frame.columns if n in read])
        else:
            schema = frame.collect_schema()
            needed = frame.select(column(name) for name in schema if name in read)
        for batch in self.read(needed):
            yield self.evaluate(batch, fields)

    def columns_for(self, fields: Iterable[Field]) -> set[str]:
        """The table's columns that some fields are computed from."""
        read = {name for field in fields for name in self._columns(field)}
        return read | {self.asked_where[name] for name in read & self.asked_where.keys()}

    def masked(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Some rows, with each missing column null where it does not apply."""
        schema = batch.schema
        limited = [
            pl.when(asked).then(column(name)).alias(name)
            for name in self.asked_where
            if name in schema and (asked := self._is_asked(name, schema)) is not None
        ]
        return batch.with_columns(limited) if limited else batch

    def lacks(self, batch: pl.DataFrame, names: Iterable[str]) -> pl.Series:
        """Whether each row is a recipient of any of some missing columns."""
        tests = (self._lacks(name, batch.schema) for name in names)
        return batch.select(lacks=pl.any_horizontal(tests)).to_series()

    def evaluate(self, batch: pl.DataFrame, fields: Mapping[str, Field]) -> pl.DataFrame:
        """The fields of one batch of the table's rows."""
        batch = self.masked(batch)
        return pl.DataFrame([self._field(batch, field).alias(n) for n, field in fields.items()])

    def read(self, frame: pl.DataFrame | pl.LazyFrame) -> Iterator[pl.DataFrame]:
        """The rows of the frame, or of some of its columns."""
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
        read = self.columns_for([field])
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
        if borrowed := term.reads & self.missing:
            rows.keep(~self.lacks(rows.frame, borrowed))
        check_repeatable(term.native, rows.frame)
        if absent is not None:
            check_donors_have(term)

        def answer(name: str, wants_null: bool) -> pl.Expr:
            if absent is None and wants_null:
                return self._lacks(name, schema)
            if absent is None or (name in self.asked_where and not (wants_null or name in absent)):
                return ~is_missing(name, schema)
            return pl.lit((name in absent) == wants_null)

        expr = resolve_tests(term, answer)
        # Unlike `select`, this repeats a constant for every row.
        return rows.frame.with_columns(expr.alias("value")).get_column("value")

    def _lacks(self, name: str, schema: pl.Schema) -> pl.Expr:
        asked = self._is_asked(name, schema)
        return is_missing(name, schema) if asked is None else is_missing(name, schema) & asked

    def _is_asked(self, name: str, schema: pl.Schema) -> pl.Expr | None:
        """None if the column always applies. The core refuses a condition that is no Boolean."""
        condition = self.asked_where.get(name)
        if condition is None or schema[condition] != pl.Boolean:
            return None
        return column(condition).fill_null(False)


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
