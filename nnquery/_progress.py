"""Long runs: the progress bar, and Ctrl-C on threads that Python does not tell of it.

A run is a series of steps, which share one bar. Outside `watched`, reports are ignored.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

import polars as pl

from nnquery import _settings

T = TypeVar("T")

# A run that ends sooner shows nothing.
QUIET_SECONDS = 2.0
_PULSE_SECONDS = 0.1

_thread = threading.local()


class _Watch:
    """One run's progress. The bar is made only when there is something to show."""

    def __init__(self, check: Callable[[], None] | None) -> None:
        self.check = check
        self._started = self._pulsed = time.monotonic()
        self._bar: Any = None
        self.begin("computing", None)

    def begin(self, label: str, total: int | None) -> None:
        self.close()
        self._label, self._total, self._shown = label, total, 0
        self.done = self.in_hand = 0

    def pulse(self, share: float) -> None:
        now = time.monotonic()
        if now - self._pulsed < _PULSE_SECONDS:
            return
        self._pulsed = now
        if self.check is not None:
            self.check()
        if threading.current_thread() is not threading.main_thread():
            pl.LazyFrame().collect(engine="in-memory")  # Raises if Polars has seen a Ctrl-C.
        if now - self._started >= QUIET_SECONDS and _has_audience():
            # A batch may be searched several times, and the bar must not run backwards.
            self._shown = max(self._shown, self.done + int(share * self.in_hand))
            self._draw()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _draw(self) -> None:
        if self._bar is None:
            from tqdm import tqdm

            counts_rows = bool(self._total or self._shown or self.in_hand)
            self._bar = tqdm(
                desc=f"nnquery: {self._label}",
                total=self._total,
                initial=self._shown,
                unit=" rows",
                unit_scale=True,
                bar_format=None if counts_rows else "{desc} [{elapsed}]",
                leave=False,
                miniters=0,
                dynamic_ncols=True,
            )
        self._bar.update(self._shown - self._bar.n)


def _has_audience() -> bool:
    """Whether a bar is wanted, and standard error is a terminal or a notebook."""
    if not _settings.current().progress or sys.stderr is None:
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel.")


def current() -> _Watch | None:
    """The run that this thread is in, if any."""
    return getattr(_thread, "watch", None)


@contextmanager
def watched(check: Callable[[], None] | None = None) -> Iterator[None]:
    """Follow a run on this thread, unless one is being followed. Its bar is cleared at the end.

    Args:
        check: called now and then, to raise if the run must stop.
    """
    if current() is not None:
        yield
        return
    _thread.watch = watch = _Watch(check)
    try:
        yield
    finally:
        _thread.watch = None
        watch.close()


def begin(label: str, rows: int | None = None) -> None:
    """Start a step, over so many rows if that is known."""
    if watch := current():
        watch.begin(label, rows)


def take_up(rows: int) -> None:
    """Start on so many rows. Those taken up before are done."""
    if watch := current():
        watch.done, watch.in_hand = watch.done + watch.in_hand, rows
        watch.pulse(0)


def advance(rows: int) -> None:
    """Count so many rows as done."""
    if watch := current():
        watch.done += rows
        watch.pulse(0)


def pulse(share: float = 0) -> None:
    """Redraw, with this share of the rows in hand done, and stop here after a Ctrl-C."""
    if watch := current():
        watch.pulse(share)


def interruptible(work: Callable[[], T]) -> T:
    """Call `work` so that Ctrl-C stops it at a `pulse`, also on another thread than the main one.

    Python tells only the main thread, but Polars tells any thread inside one of its queries.
    """
    if threading.current_thread() is threading.main_thread():
        return work()
    # Older versions of Polars would wrap an error in one of their own.
    outcome: Future[T] = Future()

    def as_query() -> pl.DataFrame:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        return pl.DataFrame(schema={"nothing": pl.Null})

    pl.defer(as_query, schema={"nothing": pl.Null}).collect(engine="in-memory")
    return outcome.result()
