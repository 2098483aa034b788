"""The table that a query reads, with its options."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self, cast

import polars as pl

from nnquery._errors import InputError
from nnquery._frames import Frame, to_frame
from nnquery._planning.options import Options
from nnquery._planning.plan import Field, Plan
from nnquery._polars import compat
from nnquery._polars.files import Files, as_files
from nnquery._polars.table import FrameTable

if TYPE_CHECKING:
    from nnquery._execution.result import Result
    from nnquery._matching.fitted import FittedMatch
    from nnquery._table.interface import Table

Origin = Frame | Files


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
        kept: the match, if it was fitted beforehand.
    """

    frame: Frame
    schema: pl.Schema
    options: Options
    origins: tuple[Origin, ...] = field(default=(), kw_only=True)
    client: object = field(default=None, kw_only=True)
    kept: "FittedMatch | None" = field(default=None, kw_only=True)

    def placed(self, origins: tuple[Origin, ...], client: object) -> Self:
        """This source, knowing where its rows come from and where it runs."""
        if client is not None:
            from nnquery._distributed import check_client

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

    def local_table(self) -> FrameTable:
        """The table, as this process reads it."""
        return self._table(self.frame, streams=self.rows is None)

    def table(self) -> "Table":
        """The table that the executor scans. Every query and `weights` get theirs here."""
        whole = self.local_table()
        if self.kept is not None:
            from nnquery._execution.run import KeptTable

            return KeptTable(whole, self.kept, has_new_rows=self.options.source == "onto")
        if self.client is None:
            return whole
        from nnquery._distributed import ClusterTable

        return ClusterTable(self.client, whole, self._partitions)

    def execute(self, plan: Plan) -> "Result":
        """Run a plan on the table."""
        from nnquery._answers import execute

        if self.client is None:
            return execute(plan, self.table())
        from nnquery import _distributed

        return _distributed.execute(plan, cast(_distributed.ClusterTable, self.table()))

    def explain(self, plan: Plan) -> str:
        """A plan as text, with where it would run."""
        from nnquery._answers import explain

        if self.client is None:
            return explain(plan, self.rows)
        from nnquery._distributed import describe

        return f"{explain(plan, self.rows)}\n{'cluster':<10} {describe(plan)}"

    def empty_table(self) -> "Table":
        """The same with no rows, which gives the types of a result."""
        return self._table(pl.DataFrame(schema=self.frame.collect_schema()))

    def _table(self, frame: Frame, *, streams: bool = False) -> FrameTable:
        missing = frozenset(self.options.columns)
        return FrameTable(
            frame, missing, marker_name(self.schema), streams, self.options.asked_where
        )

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


def marker_name(schema: Collection[str]) -> str:
    """A name for the column that tells two stacked tables apart, which no other column has."""
    return compat.unused("is_recipient", schema)


def _pieces(origin: Origin, read: Collection[str], most: int) -> Iterator[tuple[Frame, int]]:
    """Consecutive frames of at most so many rows, with at least the columns that are read."""
    if isinstance(origin, Files):
        return origin.partitions(most)
    assert isinstance(origin, pl.DataFrame)
    narrow = origin[[name for name in origin.columns if name in read]]
    return ((piece, piece.height) for piece in narrow.iter_slices(most))
