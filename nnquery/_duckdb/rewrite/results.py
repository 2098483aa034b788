"""The table of results that takes the place of a source, with the types that DuckDB expects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
from duckdb.sqltypes import BIGINT, DOUBLE, DuckDBPyType

from nnquery._aggregates import AGGREGATES
from nnquery._duckdb import values
from nnquery._duckdb.names import ROW
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS
from nnquery._duckdb.rewrite.grouped import GROUPING_SET, Draft
from nnquery._duckdb.rewrite.sources import Source
from nnquery._execution.result import Result
from nnquery._planning.query import Call

# Where these are undefined, as for a constant, DuckDB gives NULL and not NaN.
_NULL_IF_UNDEFINED = ("intercept", "r2", "skewness", "kurtosis")


@dataclass(frozen=True)
class Column:
    """A column of the results."""

    name: str
    sql_type: DuckDBPyType
    is_interpolated: bool = False
    is_null_if_undefined: bool = False

    @property
    def item(self) -> str:
        """Its entry in the select list that reads the Arrow table."""
        name = identifier(self.name)
        sql = values.inbound(name, self.sql_type, interpolated=self.is_interpolated)
        if self.is_null_if_undefined:
            sql = f"CASE WHEN NOT isnan({sql}) THEN {sql} END"
        return f"{sql} AS {name}"


def call_column(name: str, call: Call, native: DuckDBPyType, *, is_weighted: bool) -> Column:
    """A call's column. Weights split rows, so a weighted count, sum or median is a DOUBLE."""
    is_list = native.id == "list"
    kind = (values.children(native)["child"] if is_list else native).id
    is_interpolated = dict(call.parameters).get("method") == "linear" and kind in values.NUMBERS
    is_sum = AGGREGATES[call.function].result in ("count", "total")
    if is_weighted and (is_sum or is_interpolated) and call.function != "count_distinct":
        return Column(name, DuckDBPyType("DOUBLE[]") if is_list else DOUBLE)
    return Column(
        name, native, is_interpolated and kind == "decimal", call.function in _NULL_IF_UNDEFINED
    )


class ResultTable:
    """The results of one SELECT. It is empty until it is filled, and can be bound already."""

    def __init__(
        self,
        source: Source,
        keys: Sequence[Column],
        outputs: Sequence[tuple[Draft, Sequence[Column]]],
    ) -> None:
        self._session = source.scope.session
        self._drafts = [draft for draft, _ in outputs]
        self._columns = [Column(GROUPING_SET, BIGINT), *keys]
        for draft, calls in outputs:
            self._columns += calls
            if draft.interval:
                self._columns += [
                    Column(draft.column(p), DOUBLE) for p in INTERVAL_FUNCTIONS.values()
                ]
        self._name = self._session.hold(pa.table({c.name: pa.nulls(0) for c in self._columns}))
        self.sql = _typed(self._columns, self._name, source.alias)

    def fill(self, result: Result) -> None:
        """Put the core's result in."""
        series = [result.grouping_set, *result.keys]
        for draft, estimate in zip(self._drafts, result.outputs, strict=True):
            series += estimate.calls
            if draft.interval:
                series += [getattr(estimate, part) for part in INTERVAL_FUNCTIONS.values()]
        self._session.hold(_arrow(self._columns, series), self._name)


def formula(
    source: Source, draft: Draft, keys: Sequence[Column]
) -> Callable[[Sequence[pl.Series]], pl.Series]:
    """The expression around an output's aggregates, as a function that DuckDB evaluates."""
    session = source.scope.session
    calls = [Column(draft.column(position), DOUBLE) for position in range(len(draft.calls))]
    columns = [*keys, *calls, Column(ROW, BIGINT)]
    expression = draft.formula
    name = draft.column("formula")

    def evaluate(series: Sequence[pl.Series]) -> pl.Series:
        assert expression is not None
        rows = pl.int_range(len(series[0]), eager=True)
        session.hold(_arrow(columns, [*series, rows]), name)
        value = f"CAST({session.print_expression(expression)} AS DOUBLE)"
        query = f"SELECT {value} FROM {_typed(columns, name, source.alias)} ORDER BY {ROW} ASC"
        return pl.Series(session.relation(query).to_arrow_table().column(0))

    return evaluate


def _typed(columns: Sequence[Column], table: str, alias: str) -> str:
    return f"(SELECT {', '.join(c.item for c in columns)} FROM {table}) AS {identifier(alias)}"


def _arrow(columns: Sequence[Column], series: Sequence[pl.Series]) -> pa.Table:
    named: Mapping[str, pl.Series] = {c.name: s for c, s in zip(columns, series, strict=True)}
    return pa.table({name: values.to_arrow(part) for name, part in named.items()})
