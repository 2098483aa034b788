"""Rows that DuckDB hands over once, kept in a temporary file so that each pass can read them."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from nnquery._arrays import Ints
from nnquery._duckdb.names import ROW

_ROWS_AT_ONCE = 1 << 18


class Spool:
    """Tables of one schema, from any thread. Their column `ROW` is kept apart, as runs.

    The file has no name, so nothing is left of it once the spool or the process is gone.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._written: list[tuple[int, int]] = []
        self._held: list[pa.Table] = []
        self._runs: list[Ints] = []
        self._rows = self._rows_held = 0

    def add(self, rows: pa.Table, *, may_write: bool = True) -> None:
        """Take more rows."""
        with self._lock:
            self._held.append(rows)
            self._rows_held += rows.num_rows
            if may_write and self._rows_held >= _ROWS_AT_ONCE:
                self.write()

    def write(self) -> None:
        """Move the rows that are in memory to the file."""
        if self._held:
            if (file := self._file) is None:
                self._file = file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, file.close)
            start, rows = file.seek(0, 2), self._settled().combine_chunks()
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as stream:
                stream.write_table(rows)
            self._written.append((start, file.write(sink.getvalue())))
            self._held, self._rows_held = [], 0

    def __iter__(self) -> Iterator[pa.Table]:
        for start, size in self._written:
            assert self._file is not None
            self._file.seek(start)
            yield pa.ipc.open_stream(self._file.read(size)).read_all()
        if self._held:
            yield self._settled()

    def numbers(self, positions: Ints) -> Ints:
        """The `ROW` of the rows at some positions, once all have been read."""
        starts, steps = np.hstack(self._runs)
        if (steps == 0).all():
            return positions.astype(np.int64)
        return np.asarray(positions + steps[np.searchsorted(starts, positions, "right") - 1])

    def _settled(self) -> pa.Table:
        """The rows in memory as one table, with their numbers noted."""
        rows = pa.concat_tables(self._held)
        if ROW in rows.column_names:
            steps = rows[ROW].to_numpy() - np.arange(self._rows, self._rows + rows.num_rows)
            starts = np.flatnonzero(np.append(True, steps[1:] != steps[:-1])[: len(steps)])
            self._runs.append(np.array([starts + self._rows, steps[starts]]))
            self._rows, rows = self._rows + rows.num_rows, rows.drop_columns(ROW)
        self._held = [rows]
        return rows

    def close(self) -> None:
        """Free the file."""
        if self._file is not None:
            self._file.close()
