"""A cluster for tests, and the comparison of its answers with those of one process."""

import logging
import warnings
from contextlib import contextmanager

from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import nnquery


@contextmanager
def local_client():
    """Two worker processes. Dask's defaults would listen on every interface."""
    with (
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
