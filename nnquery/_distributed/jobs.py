"""The few ways in which a run uses a Dask client."""

import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import uuid4
from weakref import WeakSet

from nnquery import _progress
from nnquery._distributed.packing import Packer, unpack
from nnquery._errors import InputError
from nnquery._extras import require
from nnquery._matching.matcher import Matcher

# Dask is an extra, so its types are not named.
Client = Any
Future = Any
# Starts a task on the cluster. Futures among the arguments reach the task as their values.
Job = Callable[..., Future]


def check_client(client: object) -> None:
    """Refuse what is not a Dask client that can be waited for."""
    require("distributed", "dask")
    import distributed

    if not isinstance(client, distributed.Client):
        raise InputError(
            f"`client` must be a dask.distributed.Client, not {type(client).__name__}. For a "
            "cluster or its address, use `Client(cluster)`."
        )
    if client.asynchronous:
        raise InputError("`client` is asynchronous. Make one without `asynchronous=True`.")


class Cluster:
    """One run's use of a client. What it has put on the workers goes when it does."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.packer = Packer()
        self._matchers: dict[Matcher, Future] = {}
        self._tasks: WeakSet[Future] = WeakSet()

    def job(self, name: str, task: Callable[..., object]) -> Job:
        """Send a task once, to be started many times. A donor index in it is sent once in a run."""
        matchers: dict[Matcher, int] = {}

        def refer(part: object) -> int | None:
            return matchers.setdefault(part, len(matchers)) if isinstance(part, Matcher) else None

        packed = self.start("task", bytes, self.packer.pack(task, refer))
        for matcher in matchers.keys() - self._matchers.keys():
            self._matchers[matcher] = self._submit("index", pickle.loads, pickle.dumps(matcher))
        shared = [self._matchers[matcher] for matcher in matchers]
        return lambda *arguments: self.start(name, _call, packed, shared, *arguments)

    def start(self, name: str, function: Callable[..., object], *arguments: object) -> Future:
        """Start a function that holds nothing of the query."""
        future = self._submit(name, function, *arguments)
        self._tasks.add(future)
        return future

    def follow(self, label: str, tasks: Iterable[tuple[Future, int]]) -> None:
        """Wait for tasks, each over so many rows, and let go of each as it ends."""
        from distributed import as_completed

        rows = {}
        finishing: Any = as_completed(loop=self._client.loop)  # type: ignore[no-untyped-call]
        for future, count in tasks:
            rows[future.key] = count
            finishing.add(future)
            del future
        _progress.begin(label, sum(rows.values()) or None)
        for future in finishing:
            if future.status != "finished" and future.done():
                future.result()  # Raises what the task did.
            _progress.advance(rows[future.key])
        _progress.begin("computing")

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        """The values of futures."""
        return list(self._client.gather(list(futures)))

    def total(self, label: str, tasks: Iterable[tuple[Future, int]], add: Job) -> Any:
        """The sum of tasks' values."""
        total = Sum(add)
        self.follow(label, ((total.including(future), rows) for future, rows in tasks))
        return total.whole().result()

    @contextmanager
    def cancelling(self) -> Iterator[None]:
        """Cancel the tasks after an error or a Ctrl-C, whose traceback would keep them going."""
        try:
            yield
        except BaseException as error:
            _release(self._tasks)
            # A Ctrl-C inside `submit` leaves a future that only the traceback's frames hold.
            if isinstance(error, KeyboardInterrupt):
                traceback.clear_frames(error.__traceback__)
            raise

    def close(self) -> None:
        """Take all that the run has put on the workers off them now."""
        _release([*self._tasks, *self._matchers.values()])

    def _submit(self, name: str, function: Callable[..., object], *arguments: object) -> Future:
        import dask

        # Large values go as arguments, which Dask advises against. But the scheduler keeps those,
        # and can send them again, whereas scattered data is lost with the workers that hold it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            key = f"nnquery-{name}-{uuid4().hex}"
            return self._client.submit(function, *arguments, key=key, fifo_timeout="0 ms")


class Sum:
    """Adds values on the workers, in pairs. The brackets depend only on the number of values."""

    def __init__(self, add: Job) -> None:
        self._add = add
        self._partial: list[tuple[int, Future]] = []

    def including(self, future: Future) -> Future:
        """Add the next value, and give it back."""
        count, total = 1, future
        while self._partial and self._partial[-1][0] == count:
            count, total = 2 * count, self._add(self._partial.pop()[1], total)
        self._partial.append((count, total))
        return future

    def whole(self) -> Future:
        """The sum of all the values, of which there is at least one."""
        _, total = self._partial.pop()
        while self._partial:
            total = self._add(self._partial.pop()[1], total)
        return total


def _release(futures: Iterable[Future]) -> None:
    """Dask stops what nobody wants. `Client.cancel` breaks on the sums that nobody holds."""
    for future in list(futures):
        future.release()


def _call(packed: bytes, matchers: Sequence[Matcher], *arguments: object) -> object:
    return unpack(packed, matchers.__getitem__)(*arguments)
