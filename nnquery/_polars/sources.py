"""The tables that a query reads, with its options."""

import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, cast

import polars as pl

from nnquery._errors import InputError
from nnquery._planning.options import Options, read_onto_options
from nnquery._planning.plan import Field, Plan
from nnquery._polars.files import Files, as_files
from nnquery._polars.table import FrameTable
from nnquery._polars.terms import column, is_missing

if TYPE_CHECKING:
    from nnquery._execution.engine import Result, Table

Frame = pl.DataFrame | pl.LazyFrame
Origin = Frame | Files


def to_frame(table: object) -> Frame:
    """A Polars, pandas or Arrow table as a Polars frame. A pandas index is left out."""
    if isinstance(table, Frame):
        return table
    pandas = sys.modules.get("pandas")
    try:
        if pandas is not None and isinstance(table, pandas.DataFrame):
            return pl.from_pandas(table)
        if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pl.Series):
            return pl.DataFrame(cast(Any, table))
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"Polars cannot read this {type(table).__name__}: {error}. Give each column one type "
            "and its own name, or leave out those that the query does not use."
        ) from error
    raise InputError(
        f"Expected a Polars, pandas or Arrow table, not {type(table).__name__}. For a file, use "
        "`pl.scan_parquet` or `pl.scan_csv`."
    )


def opened(table: object) -> tuple[Frame, Origin]:
    """A table or some Parquet files as a frame, and what that is read from."""
    if (files := as_files(table)) is not None:
        return files.scan(), files
    frame = to_frame(table)
    return frame, frame


@dataclass(frozen=True)
class Source:
    """One table.

    Attributes:
        origins: what the user gave for each table.
        client: the Dask client that runs the query, if any.
    """

    frame: Frame
    schema: pl.Schema
    options: Options
    origins: tuple[Origin, ...] = field(default=(), kw_only=True)
    client: object = field(default=None, kw_only=True)

    def placed(self, origins: tuple[Origin, ...], client: object) -> Self:
        """This source, knowing where its rows come from and where it runs."""
        if client is not None:
            from nnquery._cluster import check_client

            check_client(client)
            if any(isinstance(origin, pl.LazyFrame) for origin in origins):
                raise InputError(
                    "A LazyFrame cannot be divided among workers. With `client`, give the paths of "
                    "Parquet files, which `sink_parquet` can write, or a DataFrame."
                )
        return replace(self, origins=origins, client=client)

    @property
    def is_lazy(self) -> bool:
        """Whether results are LazyFrames."""
        return any(isinstance(origin, pl.LazyFrame) for origin in self.origins)

    @property
    def rows(self) -> int | None:
        """The number of rows, if it is known without reading."""
        return self.frame.height if isinstance(self.frame, pl.DataFrame) else None

    def is_settled(self, columns: Collection[str]) -> bool:
        """Whether it is known, without reading, which of these columns are missing ones."""
        return True

    def settle(self, columns: Collection[str]) -> "Source":
        """This source, having read what `is_settled` needs."""
        return self

    def table(self) -> "Table":
        """The table that the executor scans. Every query and `weights` get theirs here."""
        whole = self._table(self.frame, streams=self.rows is None)
        if self.client is None:
            return whole
        from nnquery._cluster import ClusterTable

        return ClusterTable(self.client, whole, self._partitions)

    def execute(self, plan: Plan) -> "Result":
        """Run a plan on the table."""
        from nnquery._execution import execute

        if self.client is None:
            return execute(plan, self.table())
        from nnquery import _cluster

        return _cluster.execute(plan, cast(_cluster.ClusterTable, self.table()))

    def explain(self, plan: Plan) -> str:
        """A plan as text, with where it would run."""
        from nnquery._execution import explain

        if self.client is None:
            return explain(plan, self.rows)
        from nnquery._cluster import describe

        return f"{explain(plan, self.rows)}\n{'cluster':<10} {describe(plan)}"

    def empty_table(self) -> "Table":
        """The same with no rows, which gives the types of a result."""
        return self._table(pl.DataFrame(schema=self.frame.collect_schema()))

    def _table(self, frame: Frame, *, streams: bool = False) -> FrameTable:
        missing = frozenset(self.options.columns)
        return FrameTable(frame, missing, marker_name(self.schema), streams)

    def _partitions(self, fields: Collection[Field], most: int) -> list[tuple["Table", int]]:
        read = self._table(self.frame).columns_for(fields)
        return [
            (self._table(self._as_whole(position, piece)), rows)
            for position, origin in enumerate(self.origins)
            for piece, rows in _pieces(origin, read, most)
        ] or [(self.empty_table(), 0)]

    def _as_whole(self, position: int, piece: Frame) -> Frame:
        """A piece of one of the origins, laid out as `frame` is."""
        return piece


@dataclass(frozen=True)
class TwoTables(Source):
    """The tables of `onto`, stacked. `frame` has the columns of `schema`, and then a marker.

    It is lazy even if both tables are eager, so that only the columns in use are ever stacked.

    Attributes:
        unsettled: unmatched columns of both tables, which are missing if the second has no value.
    """

    donors: Frame
    recipients: Frame
    unsettled: frozenset[str]

    @property
    def rows(self) -> int | None:
        if isinstance(self.donors, pl.DataFrame) and isinstance(self.recipients, pl.DataFrame):
            return self.donors.height + self.recipients.height
        return None

    def is_settled(self, columns: Collection[str]) -> bool:
        return self.unsettled.isdisjoint(columns)

    def settle(self, columns: Collection[str]) -> "TwoTables":
        names = sorted(self.unsettled.intersection(columns))
        empty = _empty_columns(self.recipients, names) if names else []
        for name in set(names).difference(empty):
            _check_types(name, self.donors, self.recipients)
        options = self.options.with_empty_columns(empty)
        frame = _stack(self.donors, self.recipients, self.schema, options)
        return replace(self, frame=frame, options=options, unsettled=self.unsettled - {*names})

    def _as_whole(self, position: int, piece: Frame) -> Frame:
        return _conformed(piece, self.schema, self.options, is_recipient=position == 1)


def two_tables(donors: Frame, recipients: Frame, given: Mapping[str, object]) -> TwoTables:
    """The source of `onto`."""
    first, second = donors.collect_schema(), recipients.collect_schema()
    options = read_onto_options(given, first, second)
    used = [name for name in (*options.on, *options.exact, options.weight) if name is not None]
    shared = [name for name in first if name in second]
    for name in set(used).intersection(shared):
        _check_types(name, donors, recipients)
    unsettled = [name for name in shared if name not in used]
    is_eager = isinstance(recipients, pl.DataFrame)
    empty = _empty_columns(recipients, unsettled) if is_eager and unsettled else []
    options = options.with_empty_columns(empty)

    dtypes = {**first, **{name: second[name] for name in second if name not in first}}
    for name in shared:
        if name not in empty:
            dtypes[name] = _common_type(first[name], second[name]) or first[name]
    schema = pl.Schema(dtypes)
    frame = _stack(donors, recipients, schema, options)
    still_open = frozenset(unsettled) - {*empty}
    tables = (donors, recipients)
    return TwoTables(frame, schema, options, *tables, still_open, origins=tables)


def marker_name(schema: Collection[str]) -> str:
    """A name for the column that tells two stacked tables apart, which no other column has."""
    name = "is_recipient"
    while name in schema:
        name += "_"
    return name


def _pieces(origin: Origin, read: Collection[str], most: int) -> Iterator[tuple[Frame, int]]:
    """Consecutive frames of at most so many rows, with at least the columns that are read."""
    if isinstance(origin, Files):
        return origin.partitions(most)
    assert isinstance(origin, pl.DataFrame)
    narrow = origin[[name for name in origin.columns if name in read]]
    return ((piece, piece.height) for piece in narrow.iter_slices(most))


def _stack(donors: Frame, recipients: Frame, schema: pl.Schema, options: Options) -> pl.LazyFrame:
    first = _conformed(donors, schema, options, is_recipient=False)
    return pl.concat([first, _conformed(recipients, schema, options, is_recipient=True)])


def _conformed(
    frame: Frame, schema: pl.Schema, options: Options, *, is_recipient: bool
) -> pl.LazyFrame:
    own = frame.collect_schema()

    def values(name: str, dtype: pl.DataType) -> pl.Expr:
        is_used = name in own and not (is_recipient and name in options.columns)
        # A column whose types clash is an error if it is read, and until then is left out.
        if is_used and _common_type(dtype, own[name]) is not None:
            return column(name, own).cast(dtype)
        return pl.lit(1 if name == options.weight else None).cast(dtype).alias(name)

    marker = pl.lit(is_recipient).alias(marker_name(schema))
    added = frame.lazy().with_columns(*(values(*item) for item in schema.items()), marker)
    names = added.collect_schema()
    return added.select(column(name, names) for name in (*schema, marker_name(schema)))


def _empty_columns(frame: Frame, names: list[str]) -> list[str]:
    schema = frame.collect_schema()
    tests = (is_missing(name, schema).all() for name in names)
    is_empty = frame.lazy().select(tests).collect().row(0)
    return [name for name, empty in zip(names, is_empty, strict=True) if empty]


def _check_types(name: str, donors: Frame, recipients: Frame) -> None:
    first, second = donors.collect_schema()[name], recipients.collect_schema()[name]
    if _common_type(first, second) is None:
        raise InputError(
            f"{name!r} is {first} in the donors' table and {second} in the recipients'. Cast it "
            "to one type in both."
        )


def _common_type(first: pl.DataType, second: pl.DataType) -> pl.DataType | None:
    """The type that holds the values of both with their meaning kept, if there is one."""
    if first == second or second == pl.Null:
        return first
    if first == pl.Null:
        return second
    kinds = {_kind(first), _kind(second)}
    if len(kinds) > 1:
        return None
    if kinds == {"text"}:
        return pl.String()
    both = [pl.LazyFrame(schema={"value": dtype}) for dtype in (first, second)]
    try:
        return pl.concat(both, how="vertical_relaxed").collect_schema()["value"]
    except pl.exceptions.PolarsError:
        return None


def _kind(dtype: pl.DataType) -> object:
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "number"
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return "text"
    if isinstance(dtype, pl.Date | pl.Datetime):
        return ("instant", getattr(dtype, "time_zone", None))
    return dtype.base_type()
