"""Parquet files as one frame, and in partitions for a cluster."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from nnquery._errors import InputError
from nnquery._orders import Orders, parquet_orders
from nnquery._polars.compat import column
from nnquery._polars.stacking import common_type
from nnquery._table.paths import find_files, is_url

_OTHER_FORMATS = {".csv": "csv", ".tsv": "csv", ".arrow": "ipc", ".ipc": "ipc", ".ndjson": "ndjson"}
_PATH = "__nnw_path"


@dataclass(frozen=True, eq=False)
class Files:
    """Some Parquet files, and all that is needed to read any few of them as the whole is read.

    Attributes:
        stored: each column's type, widened where the files differ and one holds them all.
        are_alike: whether every file has those very types.
        keys: the columns that their folders give, with a row for each file.
    """

    paths: list[str]
    stored: pl.Schema
    are_alike: bool
    orders: Orders
    keys: list[pl.Series]

    def scan(self, files: slice = slice(None)) -> pl.LazyFrame:
        """The rows of some consecutive files, or of all."""
        paths = self.paths[files]
        frame = _scan(
            paths,
            schema=self.stored,
            extra_columns="ignore",  # As in SQL, the first file names the columns.
            cast_options=None if self.are_alike else _widening(),
            include_file_paths=_PATH if self.keys else None,
        )
        # A file may be listed twice.
        places = list({path: place for place, path in enumerate(paths)}.values())
        distinct = [paths[place] for place in places]
        return frame.with_columns(
            *(column(name).cast(pl.Enum(order)) for name, order in self.orders.items()),
            *(
                pl.col(_PATH).replace_strict(distinct, key[files].gather(places)).alias(key.name)
                for key in self.keys
            ),
        ).drop(_PATH, strict=False)

    def partitions(self, most: int) -> Iterator[tuple[pl.LazyFrame, int]]:
        """Frames of at most so many rows, each of which opens only its own files; and the rows."""
        counts = pl.collect_all(_scan([path]).select(pl.len()) for path in self.paths)
        for files, rows in _bundles([count.item() for count in counts], most):
            frame, count = self.scan(files), -(-rows // most)
            for start, stop in ((rows * i // count, rows * (i + 1) // count) for i in range(count)):
                yield frame.slice(start, stop - start), stop - start


def as_files(table: object) -> Files | None:
    """The files that a path, a folder, a glob or a list of them names; None for anything else."""
    listed: Sequence[Any] = table if isinstance(table, list | tuple) else [table]
    if not all(isinstance(item, str | os.PathLike) for item in listed):
        return None
    if not listed:
        raise InputError("The list of files is empty. Check the pattern that made it.")
    names = [os.fspath(item) for item in listed]
    for name in names:
        if reader := _OTHER_FORMATS.get(os.path.splitext(name)[1].lower()):
            raise InputError(
                f"Only Parquet files can be named by their path. For {name!r}, pass "
                f"`pl.scan_{reader}(path)`."
            )
    found = find_files(names, _remote_files)
    # A worker has another working directory.
    paths = [path if is_url(path) else os.path.join(os.getcwd(), path) for path in found.paths]
    local = [path for path in paths if not is_url(path)]
    first, *others = [_schema(path) for path in paths if path == paths[0] or not is_url(path)]
    stored = pl.Schema(first)
    for name, dtype in {item: None for schema in others for item in schema.items()}:
        # Columns that differ in another way are Polars' to refuse, if they are read.
        if name in stored and not isinstance(stored[name], pl.Enum):
            stored[name] = common_type(stored[name], dtype) or stored[name]
    orders = parquet_orders(local) if pl.Categorical in first.dtypes() else {}
    keys = [key for key in found.keys if key.name not in stored]
    return Files(paths, stored, all(schema == first for schema in others), orders, keys)


def _scan(paths: list[str], **options: Any) -> pl.LazyFrame:
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False, **options)


def _widening() -> pl.ScanCastOptions:
    return pl.ScanCastOptions(
        integer_cast=["upcast", "allow-float"],
        float_cast="upcast",
        datetime_cast="upcast",
        categorical_to_string="allow",
    )


def _schema(path: str) -> pl.Schema:
    try:
        return _scan([path]).collect_schema()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise _unreadable(path, str(error).partition("\n")[0]) from error


def _remote_files(name: str) -> list[str]:
    """The files with rows that a URL names. No column is read."""
    if not is_url(name):
        raise _unreadable(name, "there is none")
    frame = pl.scan_parquet(name, hive_partitioning=False, include_file_paths=_PATH)
    try:
        return frame.select(_PATH).unique(maintain_order=True).collect()[_PATH].to_list() or [name]
    except (OSError, pl.exceptions.PolarsError) as error:
        raise _unreadable(name, str(error).partition("\n")[0]) from error


def _unreadable(name: str, reason: str) -> InputError:
    return InputError(
        f"No Parquet file can be read at {name!r}: {reason}. Check the path; or, for another "
        "format, pass a frame such as `pl.scan_csv(path)`."
    )


def _bundles(rows: Sequence[int], most: int) -> Iterator[tuple[slice, int]]:
    """Consecutive files with at most so many rows together, or one file that has more."""
    start = total = 0
    for place, count in enumerate(rows):
        if total and total + count > most:
            yield slice(start, place), total
            start, total = place, 0
        total += count
    yield slice(start, None), total
