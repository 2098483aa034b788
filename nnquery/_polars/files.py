"""Parquet files, named by paths or globs, and their partitions for a cluster."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from nnquery._errors import InputError

_OTHER_FORMATS = {".csv": "csv", ".tsv": "csv", ".arrow": "ipc", ".ipc": "ipc", ".ndjson": "ndjson"}


@dataclass(frozen=True)
class Files:
    """What `pl.scan_parquet` is given.

    Attributes:
        has_hive_columns: whether `key=value` directories give columns. As in Polars, they do if
            the files are named by their directory.
    """

    sources: tuple[str, ...]
    has_hive_columns: bool

    def scan(self) -> pl.LazyFrame:
        """All the files' rows."""
        frame = pl.scan_parquet(list(self.sources), hive_partitioning=self.has_hive_columns)
        try:
            frame.collect_schema()
        except (OSError, pl.exceptions.PolarsError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"No Parquet file can be read at {self.sources[0]!r}: {reason}. Check the path; "
                "or, for another format, pass a frame such as `pl.scan_csv(path)`."
            ) from error
        return frame

    def partitions(self, most: int) -> Iterator[tuple[pl.LazyFrame, int]]:
        """Frames of at most so many rows, each of which opens only its own files; and the rows."""
        schema = self.scan().collect_schema()
        files = self._listed(schema)
        stored = pl.scan_parquet(files[0][0], glob=False).collect_schema() if files else schema
        # One directory's name cannot show the type that all the names have.
        hive = {name: dtype for name, dtype in schema.items() if name not in stored}
        for paths, rows in _bundles(files, most):
            frame = pl.scan_parquet(
                paths,
                glob=False,
                schema={name: schema[name] for name in stored},
                hive_partitioning=bool(hive),
                hive_schema=hive or None,
            )
            count = -(-rows // most)
            for start, stop in ((rows * i // count, rows * (i + 1) // count) for i in range(count)):
                yield frame.slice(start, stop - start), stop - start

    def _listed(self, schema: pl.Schema) -> list[tuple[str, int]]:
        """Each file that has rows, and their number. No column is read."""
        name = "_" * (1 + max(map(len, schema)))
        scans = [
            pl.scan_parquet(source, include_file_paths=name).select(pl.col(name).rle())
            for source in self.sources
        ]
        runs = (run for frame in pl.collect_all(scans) for run in frame[name])
        return [(run["value"], run["len"]) for run in runs]


def as_files(table: object) -> Files | None:
    """The files that a path, a glob or a list of them names; None for anything else."""
    listed: Sequence[Any] = table if isinstance(table, list | tuple) else [table]
    if not all(isinstance(item, str | os.PathLike) for item in listed):
        return None
    if not listed:
        raise InputError("The list of files is empty. Check the pattern that made it.")
    sources = tuple(_located(os.fspath(item)) for item in listed)
    for source in sources:
        if reader := _OTHER_FORMATS.get(os.path.splitext(source)[1].lower()):
            raise InputError(
                f"Only Parquet files can be named by their path. For {source!r}, pass "
                f"`pl.scan_{reader}(path)`."
            )
    is_directory = len(sources) == 1 and (os.path.isdir(sources[0]) or sources[0].endswith("/"))
    return Files(sources, is_directory)


def _located(source: str) -> str:
    """A path that means the same in a worker, which has another working directory."""
    return source if "://" in source else os.path.abspath(os.path.expanduser(source))


def _bundles(files: Sequence[tuple[str, int]], most: int) -> Iterator[tuple[list[str], int]]:
    """Consecutive files with at most so many rows together, or one file that has more."""
    paths: list[str] = []
    total = 0
    for path, rows in files:
        if paths and total + rows > most:
            yield paths, total
            paths, total = [], 0
        paths.append(path)
        total += rows
    if paths:
        yield paths, total
