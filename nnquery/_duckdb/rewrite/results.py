"""The table of results that takes the place of a source, with the types that DuckDB expects."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import duckdb
import polars as pl
import pyarrow as pa
from duckdb.sqltypes import BIGINT, DOUBLE, DuckDBPyType

from nnquery._aggregates import AGGREGATES
from nnquery._duckdb import values
from nnquery._duckdb.names import ROW
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.session import Session
from nnquery._duckdb.syntax import Node
from nnquery._execution.result import Result
from nnquery._planning.query import Call

RESULTS, GROUPING_SET = "__nnw_results", "__nnw_grouping_set"

# Where these are undefined, as for a constant, DuckDB gives NULL and not NaN.
_NULL_IF_UNDEFINED = ("intercept", "r2", "skewness", "kurtosis")


def key_column(position: int) -> str:
    """The name of a key in the results."""
    return f"__nnw_key_{position}"


@dataclass(frozen=True)
class Column:
    """A column of the results."""

    name: str
    sql_type: DuckDBPyType
    is_interpolated: bool = False
    is_null_if_undefined: bool = False

    @property
    def value(self) -> str:
        """The SQL that reads it from the Arrow table."""
        sql = values.inbound(self.name, self.sql_type, interpolated=self.is_interpolated)
        return f"CASE WHEN NOT isnan({sql}) THEN {sql} END" if self.is_null_if_undefined else sql


def call_column(name: str, call: Call, native: DuckDBPyType, *, is_weighted: bool) -> Column:
    """A call's column. Weights split rows, so a weighted count, sum or median is a DOUBLE."""
    if call.function == "histogram":
        return Column(name, duckdb.map_type(values.children(native)["key"], DOUBLE))
    is_list = native.id == "list"
    type_id = (values.children(native)["child"] if is_list else native).id
    is_interpolated = dict(call.parameters).get("method") == "linear" and type_id in values.NUMBERS
    is_sum = AGGREGATES[call.function].result in ("count", "total")
    if is_weighted and (is_sum or is_interpolated) and call.function != "count_distinct":
        return Column(name, DuckDBPyType("DOUBLE[]") if is_list else DOUBLE)
    return Column(
        name, native, is_interpolated and type_id == "decimal", call.function in _NULL_IF_UNDEFINED
    )


class ResultTable:
    """The results of one SELECT. It is empty until it is filled, and can be bound already.

    Args:
        session: the one that holds it.
        keys: the keys' columns.
        outputs: each output's columns: those of its calls, and then those of any interval.
        key_names: further names for some of the keys.
    """

    def __init__(
        self,
        session: Session,
        keys: Sequence[Column],
        outputs: Sequence[Sequence[Column]],
        key_names: Mapping[str, int],
    ) -> None:
        self._session, self._outputs = session, outputs
        self._columns = [Column(GROUPING_SET, BIGINT), *keys, *itertools.chain(*outputs)]
        self._columns.append(Column(ROW, BIGINT))
        self._name = session.hold(pa.table({c.name: pa.nulls(0) for c in self._columns}))
        named = (f"{keys[i].value} AS {identifier(name)}" for name, i in key_names.items())
        self.sql = _typed(self._columns, self._name, named)

    def fill(self, results: Sequence[Result]) -> None:
        """Put the core's results in, one after another."""
        series = [pl.concat(parts) for parts in zip(*map(self._series, results), strict=True)]
        self._session.hold(_arrow(self._columns, series), self._name)

    def _series(self, result: Result) -> list[pl.Series]:
        series = [result.grouping_set, *result.keys]
        for columns, estimate in zip(self._outputs, result.outputs, strict=True):
            interval = [
                part for part in (estimate.se, estimate.low, estimate.high) if part is not None
            ]
            series += [*estimate.calls, *interval][: len(columns)]
        return series


def formula(
    session: Session, expression: Node, columns: Sequence[Column]
) -> Callable[[Sequence[pl.Series]], pl.Series]:
    """The expression around an output's aggregates, as a function of its keys and its calls."""
    columns = [*columns, Column(ROW, BIGINT)]

    def evaluate(series: Sequence[pl.Series]) -> pl.Series:
        table = session.hold(_arrow(columns, series), "__nnw_formula")
        value = f"CAST({session.print_expression(expression)} AS DOUBLE)"
        rest = f"FROM {_typed(columns, table)} ORDER BY {ROW} ASC"
        try:
            # An interval tries other values than the estimate, which a cast may refuse.
            relation = session.relation(f"SELECT TRY({value}) {rest}")
        except duckdb.BinderException:  # TRY takes no volatile function, such as `error`.
            relation = session.relation(f"SELECT {value} {rest}")
        return pl.Series(relation.to_arrow_table().column(0))

    return evaluate


def _typed(columns: Sequence[Column], table: str, more: Iterable[str] = ()) -> str:
    items = [*(f"{column.value} AS {column.name}" for column in columns), *more]
    return f"(SELECT {', '.join(items)} FROM {table}) AS {RESULTS}"


def _arrow(columns: Sequence[Column], series: Sequence[pl.Series]) -> pa.Table:
    """The last column numbers the rows."""
    named = zip(columns, [*series, pl.int_range(len(series[0]), eager=True)], strict=True)
    return pa.table({column.name: values.to_arrow(part) for column, part in named})
