"""Work cut into short batches, so that it spreads over threads and Ctrl-C lands quickly."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from nnquery import _progress

# A batch grows until it takes about this long.
_SECONDS = 0.04
# Work that ends sooner is a preparation, whose end must not fill the progress bar.
_SECONDS_TO_COUNT = 0.2
# Starting a thread takes as long as cheap work on about half so many items.
_WORTH_A_THREAD = 100_000


def in_batches(
    work: Callable[[int, int], int | None], size: int, threads: int, *, first: int, most: int
) -> None:
    """Call `work(start, stop)` on ranges that cover `range(size)`, on up to `threads` threads.

    The cost of an item is not known ahead, so batches start at `first` items and follow the
    clock, up to `most`. After an error or an interrupt, only the running calls finish. A call
    may stop short and return where, and is then called again on the rest.
    """
    lock = threading.Lock()
    taken, entered = 0, time.perf_counter()
    abandoned = threading.Event()

    def drain() -> None:
        nonlocal taken
        length = min(first, most)
        try:
            while not abandoned.is_set():
                with lock:
                    # Batches shrink towards the end, so that the threads finish together.
                    share = max(first, (size - taken) // threads)
                    start = taken
                    stop = taken = min(size, start + min(length, share))
                if start == stop:
                    return
                began = time.perf_counter()
                reached: int | None = start
                while reached is not None and reached < stop and not abandoned.is_set():
                    reached = work(reached, stop)
                    counts = time.perf_counter() - entered > _SECONDS_TO_COUNT
                    _progress.pulse(taken / size if counts else 0)
                growth = _SECONDS / max(time.perf_counter() - began, _SECONDS / 8)
                length = min(most, max(first, int(length * growth)))
        except BaseException:
            abandoned.set()
            raise

    others = min(threads, size // min(first, most)) - 1
    if others < 1:
        drain()
        return
    with ThreadPoolExecutor(others, thread_name_prefix="nnquery") as pool:
        try:
            running = [pool.submit(drain) for _ in range(others)]
            drain()
            for future in running:
                future.result()
        finally:
            abandoned.set()


def in_blocks(work: Callable[[int, int], None], size: int, threads: int) -> None:
    """`in_batches` for cheap work on each item, in blocks that stay in the processor's cache."""
    in_batches(work, size, min(threads, 1 + size // _WORTH_A_THREAD), first=1 << 15, most=1 << 15)


def for_each(work: Callable[[int], None], size: int, threads: int) -> None:
    """`in_batches` for a few large tasks."""
    in_batches(lambda task, _: work(task), size, threads, first=1, most=1)
