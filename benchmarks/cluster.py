"""What each part of a query costs on a Dask cluster, and what a billion rows would then take.

    python benchmarks/cluster.py DIRECTORY [--millions 16]

The cluster is two worker processes of one thread each, on 127.0.0.1.
"""

import argparse
import time
from collections import Counter

import polars as pl
from distributed import Client, LocalCluster
from large_files import COVARIATES, large_files
from timing import show

import nnquery
from nnquery._distributed import sharding

DONORS = 1_000_000
WORKERS = 2


def mean(files, **options):
    return nnquery.missing(files, "y", on=COVARIATES, **options).select(pl.col("y").mean()).item()


def task_seconds(scheduler):
    """The time that the workers have spent on each kind of task."""
    prefixes = scheduler.task_prefixes.items()
    return Counter({name: prefix.all_durations["compute"] for name, prefix in prefixes})


def measure(client, files, **options):
    before, own, started = task_seconds(client.cluster.scheduler), time.process_time(), time.time()
    answer = mean(files, client=client, **options)
    seconds, own = time.time() - started, time.process_time() - own
    spent = task_seconds(client.cluster.scheduler) - before
    matching = spent["nnquery-matching"]
    return {
        "seconds": seconds,
        "workers: matching": matching,
        "workers: the rest": spent.total() - matching,
        "client and scheduler": own,
        "answer": f"{answer:.9f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--millions", type=int, default=16)
    arguments = parser.parse_args()
    files = large_files(arguments.directory, DONORS, arguments.millions * 1_000_000)
    # So that a million donors make several shards, as a larger table's would.
    sharding.SHARD_DONORS = DONORS // 4
    with (
        # Dask's defaults would listen on every interface.
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        mean(files[:2], client=client)  # Loads the libraries in each worker.
        rows = [
            {"donors": "gathered", **measure(client, files)},
            {"donors": "split", **measure(client, files, exact="region")},
        ]
    show(rows)
    for row in rows:
        each = (row["workers: matching"] + row["workers: the rest"]) / arguments.millions
        print(f"{row['donors']}: about {1000 * each:,.0f} thread-seconds for a billion recipients")


if __name__ == "__main__":
    main()
