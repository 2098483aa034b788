"""A cluster for tests, and the comparison of its answers with those of one process."""

import logging
import os
import time
import warnings
from contextlib import contextmanager, suppress

import dask
from distributed import Client, LocalCluster, WorkerPlugin
from polars.testing import assert_frame_equal

import nnquery
from nnquery._execution import streamed_quantiles

# On a busy machine a new worker can take over Dask's 30 seconds to answer, and is then given up.
# With no worker left a task must fail, or it would wait for ever.
# Some seconds after a death, the cluster closes that worker for good if another test has it down.
_PATIENCE = {
    "distributed.deploy.lost-worker-timeout": "1h",
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
    "distributed.scheduler.no-workers-timeout": "300s",
}


@contextmanager
def local_client():
    """Two worker processes. Dask's defaults would listen on every interface."""
    with (
        dask.config.set(_PATIENCE),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class KillOnce(WorkerPlugin):
    """Ends the first worker that has finished two tasks of some kind. Its nanny starts another."""

    def __init__(self, kind, marker):
        self.prefix, self.marker, self.finished = f"nnquery-{kind}", marker, 0

    def transition(self, key, start, finish, **_):
        if (start, finish) == ("executing", "memory") and key.startswith(self.prefix):
            self.finished += 1
            if self.finished == 2:
                with suppress(FileExistsError):  # The other worker came first.
                    self.marker.touch(exist_ok=False)
                    os._exit(1)


class Arrivals(WorkerPlugin):
    """Notes each donor index that a worker comes to hold."""

    name = "arrivals"

    def __init__(self):
        self.seen = []

    def transition(self, key, start, finish, **_):
        if finish == "memory" and key.startswith("nnquery-index"):
            self.seen.append(key)


class ShardSizes(Arrivals):
    """Notes the number of donors in each shard that a worker indexes."""

    def setup(self, worker):
        self.worker = worker

    def transition(self, key, start, finish, **_):
        if (start, finish) == ("executing", "memory") and key.startswith("nnquery-preparing"):
            self.seen.append(self.worker.data[key].donors.height)


def arrivals(dask_worker):
    return dask_worker.plugins[Arrivals.name].seen


@contextmanager
def plugged_in(client, plugin):
    client.register_plugin(plugin, name=Arrivals.name)
    try:
        yield
    finally:
        client.wait_for_workers(2, timeout=300)
        client.unregister_worker_plugin(Arrivals.name)


def _hold(values):
    previous, streamed_quantiles.HELD_VALUES = streamed_quantiles.HELD_VALUES, values
    return previous


@contextmanager
def holding_few_values(client):
    """Have the workers give up an own quantile's values, as they would in a large table."""
    previous = max(client.run(_hold, 40).values())
    try:
        yield
    finally:
        client.run(_hold, previous)


def becomes_idle(client):
    """Whether the scheduler soon has no task left."""
    deadline = time.monotonic() + 20
    while client.cluster.scheduler.tasks and time.monotonic() < deadline:
        time.sleep(0.05)
    return not client.cluster.scheduler.tasks


def outcome(compute):
    """A result, and the text of nnquery's warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nnquery.MatchWarning)
        warnings.simplefilter("always", nnquery.ReliabilityWarning)
        return compute(), [str(each.message) for each in caught]


def assert_same_outcome(actual, expected):
    __tracebackhide__ = True
    assert_frame_equal(actual[0], expected[0], rel_tol=1e-9, abs_tol=1e-9)
    assert actual[1] == expected[1]


def write_parts(frame, directory, cuts=(0.1, 0.1, 0.15, 0.8)):
    """Write a table as files of unequal sizes, of which one is empty, and give their glob."""
    directory.mkdir(exist_ok=True)
    ends = [0, *(int(cut * frame.height) for cut in cuts), frame.height]
    for number in range(len(ends) - 1):
        frame[ends[number] : ends[number + 1]].write_parquet(directory / f"{number}.parquet")
    return str(directory / "*.parquet")
