"""Passes over a tall matrix, in blocks of rows that stay in cache and spread over threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import polars as pl
from threadpoolctl import ThreadpoolController

from nnquery._search.batches import for_each
from nnquery._settings import current

Part = TypeVar("Part")

_BLOCK_CELLS = 1 << 20
# Fewer blocks than this do not repay starting a thread.
_BLOCKS_PER_THREAD = 2

_lock, _limit, _fits = threading.Lock(), ExitStack(), 0


def blocks(rows: int, width: int) -> list[slice]:
    """Runs of rows. They depend on the shape alone, so the thread count changes no result."""
    size = max(_BLOCK_CELLS // max(width, 1), 512)
    return [slice(start, start + size) for start in range(0, rows, size)]


def map_blocks(
    work: Callable[[slice], Part], rows: int, width: int, *, threaded: bool = True
) -> list[Part]:
    """What `work` returns for each block, in order."""
    runs = blocks(rows, width)
    threads = min(current().threads or pl.thread_pool_size(), len(runs) // _BLOCKS_PER_THREAD)
    if threads < 2 or not threaded:
        return [work(run) for run in runs]
    parts: dict[int, Part] = {}

    def keep(index: int) -> None:
        parts[index] = work(runs[index])

    for_each(keep, len(runs), threads)
    return [parts[index] for index in range(len(runs))]


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS's own threads spin between products, on the cores that the blocks need."""
    # The limit is the process's, so of overlapping fits the first sets it and the last lifts it.
    global _fits
    with _lock:
        if not _fits:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _fits += 1
    try:
        yield
    finally:
        with _lock:
            _fits -= 1
            if not _fits:
                _limit.close()


@cache
def _controller() -> Any:
    return ThreadpoolController()
