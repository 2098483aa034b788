"""A search that runs only while DuckDB keeps asking for it.

DuckDB cannot interrupt a Python function, nor tell it of an interrupt. So the search has a thread
of its own, and the query waits for it in short calls. When those cease, the search stops.
DuckDB misses a Ctrl-C while only its workers are busy, so the search also asks Polars for one.
"""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from nnquery import _progress
from nnquery._duckdb.udf.spool import Spool
from nnquery._errors import InputError

_SECONDS_PER_CALL, _PATIENCE = 0.1, 0.3
# A query that was stopped leaves its rows on disk, until a job opens so much later.
_SECONDS_KEPT = 3600.0

_jobs: dict[int, "Job"] = {}
_numbers = itertools.count()


class _AbandonedError(Exception):
    """Nobody waits for the search any more."""


class Job:
    """One run of `nnw_weights` or `nnw_pairs`, which the query knows by its `number`."""

    def __init__(self) -> None:
        for stale in list(_jobs.values()):
            if stale._is_unwanted(_SECONDS_KEPT):
                stale._close()
        self.number, self.rows = next(_numbers), Spool()
        self._asked, self._is_awaited, self._patience = time.monotonic(), False, _PATIENCE
        self._outcome: Future[Any] | None = None
        self._lock = threading.Lock()
        _jobs[self.number] = self

    @staticmethod
    def numbered(number: int) -> "Job":
        """The job that a query has opened."""
        if (job := _jobs.get(number)) is None:
            raise InputError("The query has stood still for over an hour. Run it again.")
        job._asked = time.monotonic()
        return job

    def start(self, work: Callable[[], Any]) -> None:
        """Set it going."""
        self._work = work
        self.is_done(0)

    def is_done(self, seconds: float | None = _SECONDS_PER_CALL) -> bool:
        """Wait a moment for it. One that gave up on a query that was only slow starts again."""
        with self._lock:
            self._is_awaited = True
            if self._outcome is None:
                self._outcome = Future()
                threading.Thread(target=self._run, args=[self._outcome], name="nnquery").start()
            outcome = self._outcome
        try:
            return bool(wait([outcome], seconds).done)
        finally:
            self._asked, self._is_awaited = time.monotonic(), False

    def result(self) -> Any:
        """What the work gave or raised. That ends the job."""
        try:
            self.is_done(None)
            assert self._outcome is not None
            return self._outcome.result()
        finally:
            self._close()

    def _run(self, outcome: Future[Any]) -> None:
        while True:
            try:
                with _progress.watched(self._check):
                    outcome.set_result(_progress.interruptible(self._work))
                return
            except _AbandonedError:
                with self._lock:
                    self._patience *= 2
                    if not self._is_awaited:
                        self._outcome = None
                        self.rows.write()
                        return
            except BaseException as error:
                outcome.set_exception(error)
                return

    def _check(self) -> None:
        if self._is_unwanted(self._patience):
            raise _AbandonedError

    def _is_unwanted(self, seconds: float) -> bool:
        return not self._is_awaited and time.monotonic() - self._asked > seconds

    def _close(self) -> None:
        _jobs.pop(self.number, None)
        self.rows.close()
