"""A DuckDB table, as the core reads it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import duckdb
import polars as pl
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from nnquery import _progress
from nnquery._duckdb import syntax, values
from nnquery._duckdb.names import SOURCE, null_test, source_column
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.session import Scope
from nnquery._duckdb.syntax import Node
from nnquery._errors import InputError, UnsupportedQueryError
from nnquery._planning.options import Options
from nnquery._planning.plan import Field, Marker
from nnquery._planning.query import Term

T = TypeVar("T")

IS_RECIPIENT = "__nnw_is_recipient"

_BATCH_ROWS = 1 << 18
_PATIENCE = 0.1
# Each is true only under a collation: of case, accents, Unicode forms, or a language.
_COLLATION_PROBES = (("a", "= 'A'"), ("e", "= 'é'"), ("\u00e9", "= 'e\u0301'"), ("a", "< 'B'"))


class DuckTable:
    """The `Table` of the core. DuckDB computes the fields, and streams them in Arrow batches.

    Args:
        scope: where the table is named.
        source: the SQL that follows FROM.
        types: the type of each of its columns.
        options: those of the match.
        order: a column to sort the rows by, where their positions matter.
    """

    def __init__(
        self,
        scope: Scope,
        source: str,
        types: Mapping[str, DuckDBPyType],
        options: Options,
        order: str | None = None,
    ) -> None:
        self._scope = scope
        self._types = types
        self._options = options
        self._order = "" if order is None else f" ORDER BY {identifier(order)} ASC"
        self._stream: pa.RecordBatchReader | None = None
        # No expression sees a NaN in a missing column: a cast of it would fail.
        read = {
            n: f"nullif({identifier(n)}, 'NaN')"
            for n in options.columns
            if types[n].id in values.FLOATS
        }
        # The core refuses a condition that is no Boolean.
        self._asked = {n: c for n, c in options.asked_where.items() if types[c].id == "boolean"}
        for name, asked in self._asked.items():
            read[name] = (
                f"CASE WHEN {identifier(asked)} THEN {read.get(name, identifier(name))} END"
            )
        if replaced := ", ".join(f"{sql} AS {identifier(name)}" for name, sql in read.items()):
            source = f"(SELECT * REPLACE ({replaced}) FROM {source})"
        # FROM, with the table as its expressions see it.
        self.from_clause = f"FROM {source} AS {SOURCE}"
        # Read now: no other query can run while a scan is open.
        self.threads = scope.session.threads

    def require_comparable(self, fields: Iterable[Field]) -> None:
        """Refuse fields, or columns of the match, that the core would compare unlike DuckDB."""
        options = self._options
        weight = [] if options.weight is None else [options.weight]
        wanted = list(dict.fromkeys([*map(Field, (*options.on, *options.exact, *weight)), *fields]))
        types = self._types_of(wanted)
        for field, sql_type in zip(wanted, types, strict=True):
            if sql_type.id not in values.CARRIED:
                raise UnsupportedQueryError(
                    f"`{field.text}` has the type {sql_type}, which cannot be matched, grouped or "
                    "aggregated here. Take out the part that you need, or cast it to VARCHAR."
                )
        texts = [field for field, found in zip(wanted, types, strict=True) if found.id == "varchar"]
        for field in self._collated(texts):
            raise UnsupportedQueryError(
                f"`{field.text}` has a collation, and matching compares text byte by byte. Use "
                f"`lower({field.text}) COLLATE C` to ignore case, or `{field.text} COLLATE C` to "
                "keep it; for a column of `on` or `exact`, do so in a CTE."
            )

    def scan(self, fields: Mapping[str, Field]) -> Iterator[pl.DataFrame]:
        """The fields of every row, in batches."""
        self.close()
        types = dict(zip(fields, self._types_of(list(fields.values())), strict=True))
        items = ", ".join(
            f"{values.outbound(self._sql(field), types[name], field.text)} AS {identifier(name)}"
            for name, field in fields.items()
        )
        instants = {
            name
            for name, field in fields.items()
            if types[name].id in values.INSTANTS and field.source in self._options.on
        }
        for batch in self._batches(f"SELECT {items} {self.from_clause}{self._order}"):
            frame = pl.DataFrame([values.arrived(part, types[part.name]) for part in batch])
            for name in instants:
                values.require_finite(fields[name].text, frame[name].to_physical())
            yield frame

    def close(self) -> None:
        """End a scan that was left midway, which frees the connection."""
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def _batches(self, query: str) -> Iterator[pl.DataFrame]:
        try:
            relation = self._scope.relation(query)
            with ThreadPoolExecutor(1, thread_name_prefix="nnquery") as reader:
                opening = reader.submit(relation.to_arrow_reader, _BATCH_ROWS)
                self._stream = stream = self._awaited(opening)
                with stream:
                    is_empty = True
                    while (batch := self._awaited(reader.submit(next, stream, None))) is not None:
                        is_empty = False
                        yield values.to_frame(batch)
                    if is_empty:
                        yield values.to_frame(stream.schema.empty_table())
        except (duckdb.Error, OSError) as error:
            _, is_ours, reason = str(error).partition(values.REFUSAL)
            if is_ours:
                raise InputError(reason.splitlines()[0]) from None
            if isinstance(error, OSError):
                # Arrow's stream turns DuckDB's errors into these.
                raise duckdb.Error(str(error)) from None
            raise

    def _awaited(self, reading: Future[T]) -> T:
        """A thread that reads Arrow's stream hears no Ctrl-C, so this one passes it on."""
        try:
            while not wait([reading], _PATIENCE).done:
                _progress.pulse()
        except BaseException:
            while not reading.done():
                self._scope.session.connection.interrupt()
                wait([reading], _PATIENCE)
            raise
        return reading.result()

    def _types_of(self, fields: Sequence[Field]) -> list[DuckDBPyType]:
        known = {Field(name): sql_type for name, sql_type in self._types.items()}
        if computed := [field for field in fields if field not in known]:
            query = f"SELECT {', '.join(map(self._sql, computed))} {self.from_clause}"
            known.update(zip(computed, self._scope.relation(query).types, strict=True))
        return [known[field] for field in fields]

    def _collated(self, texts: Sequence[Field]) -> list[Field]:
        """No type shows its collation, but a constant that is merged with a value takes it on."""
        if not texts:
            return []
        probes = ", ".join(
            " OR ".join(
                f"coalesce(first(CAST({self._sql(field)} AS VARCHAR)), '{left}') {comparison}"
                for left, comparison in _COLLATION_PROBES
            )
            for field in texts
        )
        answers = self._scope.relation(
            f"SELECT {probes} {self.from_clause} WHERE false"
        ).fetchall()[0]
        return [field for field, is_collated in zip(texts, answers, strict=True) if is_collated]

    def _sql(self, field: Field) -> str:
        if isinstance(field.source, Term):
            sql = self._term_sql(field.source, field.absent)
        else:
            name = IS_RECIPIENT if isinstance(field.source, Marker) else field.source
            sql = f"{SOURCE}.{identifier(name)}"
        # Nested, since DuckDB may reorder the sides of an AND.
        for guard in reversed(field.guards):
            sql = f"CASE WHEN {self._term_sql(guard, field.absent)} THEN {sql} END"
        return f"({sql})"

    def _term_sql(self, term: Term, absent: frozenset[str] | None) -> str:
        return self._scope.session.print_expression(self.settled(term.native, absent))

    def settled(self, node: Node, absent: frozenset[str] | None = None) -> Node:
        """An expression with its recipient tests in plain SQL. `absent` is as for a `Field`."""
        test = null_test(node)
        if test is not None and test.column in self._options.columns:
            asked = self._asked.get(test.column)
            if absent is None and asked and test.is_null:
                return self._scope.session.expression("a AND b", a=node, b=source_column(asked))
            # A donor that was never asked has no value, whatever its recipient lacks.
            if absent is not None and (test.is_null or not asked or test.column in absent):
                holds = (test.column in absent) == test.is_null
                return syntax.cast(syntax.constant(int(holds)), "BOOLEAN")
        return syntax.mapped(node, lambda operand: self.settled(operand, absent))
