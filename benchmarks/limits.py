"""Jobs that need over 2 GB, and the peak at which they are refused. Name some to run those.

Each has a process of its own, with a cap as from `ulimit -m`. Linux does not enforce that one, so
the process ends itself if it passes it.
"""

import os
import re
import resource
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import polars as pl
from shapes import ITEMS, postcodes, questionnaire
from timing import show
from workloads import WORKLOADS

import nnquery

CAP_MB = 2_000
ONE, TIES, y = WORKLOADS["one"], WORKLOADS["ties"], pl.col("y")


def tied(groups, **options):
    return TIES.query(TIES.table(groups=groups), **options)


def many_recipients(rows, groups):
    """A lazy table with 100,000 donors, which is made as it is read."""
    row = pl.int_range(1_000_000)
    parts = (
        pl.LazyFrame().select(
            x0=row.hash(n) / 2**64,
            group=row.hash(n + 1_000) % groups,
            y=pl.when(row < 100_000 * (n == 0)).then(row),
        )
        for n in range(rows // 1_000_000)
    )
    return pl.concat(parts, parallel=False)


def tied_links():
    table = postcodes(500_000, np.random.default_rng(0))
    return table.nnw.missing("y", on=["postcode", "age"], k=10).select(y.mean())


def links_of_groups(*, with_intervals):
    table = postcodes(300_000, np.random.default_rng(0))
    query = table.nnw.missing("y", on=["postcode", "age"])
    return (query.with_intervals() if with_intervals else query).group_by("postcode").agg(y.std())


def whitened():
    table = postcodes(500_000, np.random.default_rng(0))
    table = table.with_columns(pl.col("postcode").str.tail(3), x=pl.int_range(pl.len()))
    few = table.filter(pl.col("postcode") < "9")
    return few.nnw.missing("y", on=["postcode", "x"], scale="mahalanobis").select(y.mean())


def cluster_pairs():
    table = TIES.table(groups=1_000).with_columns(home=pl.int_range(pl.len()) // 3).head(200_000)
    query = table.nnw.all_rows("y", on="age", auto_exact=False, design={"psu": "home"})
    return query.with_intervals().group_by("group").agg(y.mean())


def patterns():
    table = questionnaire(50_000, np.random.default_rng(0))
    query = table.nnw.all_rows(ITEMS, on="age").with_intervals()
    return query.select(pl.sum_horizontal(ITEMS).std())


def levels():
    table = postcodes(500_000, np.random.default_rng(0))
    return table.nnw.missing("y", on=["postcode", "age"], scale="mahalanobis").select(y.mean())


def flows():
    query = ONE.query(many_recipients(12_000_000, 100_000), k=10)
    return query.group_by("group").agg(y.mean()).collect()


def interval_pairs():
    table = TIES.table(groups=2_000).with_columns(pl.col("age") // 30)
    query = TIES.query(table).with_intervals().group_by("group", high=y > 50)
    return query.agg(y.mean())


JOBS = {
    "links, by k": lambda: ONE.grouped_mean(ONE.table(), k=1_000),
    "links, by a lower k": lambda: ONE.grouped_mean(ONE.table(), k=200),
    "links across levels": tied_links,
    "links of many groups": lambda: links_of_groups(with_intervals=False),
    "links of many groups, for intervals": lambda: links_of_groups(with_intervals=True),
    "indexes for patterns of gaps": patterns,
    "levels for Mahalanobis": levels,
    "coordinates for Mahalanobis": whitened,
    "weighted table, by groups and donors": flows,
    "weighted table, by a borrowed key": lambda: tied(5_000).group_by("group", y).agg(pl.len()),
    "weighted table, by values": lambda: tied(5_000).group_by("group").agg(y.mode().min()),
    "weighted table, by a nested aggregate": lambda: (
        tied(5_000).group_by("group").agg((y - y.mean()).abs().mean())
    ),
    "weighted table, by `debias`": lambda: (
        tied(100, debias=True).group_by("group").agg((y - y.mean()).abs().mean())
    ),
    "pairs for intervals": interval_pairs,
    "pairs of a group and a cluster": cluster_pairs,
    "listed pairs, by ties": lambda: nnquery.pairs(TIES.table(), "y", on=TIES.on),
    "listed pairs, by recipients": lambda: nnquery.pairs(
        many_recipients(60_000_000, 10), "y", on="x0"
    ).collect(),
    "rows of a regression": lambda: tied(5_000).group_by("group").regress("y", ["age", "grade"]),
}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def report(outcome):
    print(f"{peak_megabytes():,.0f}", outcome, sep="\n", flush=True)
    os._exit(0)


def watch():
    while peak_megabytes() < CAP_MB:
        time.sleep(0.01)
    report("passed the cap")


def run(name):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_RSS, (CAP_MB * 10**6,) * 2)
    threading.Thread(target=watch, daemon=True).start()
    try:
        JOBS[name]()
    except nnquery.LimitError as error:
        report(re.split(", and th", str(error))[0])
    report("ran to its end")


def measure(name):
    command = [sys.executable, "-c", "import sys, limits; limits.run(sys.argv[1])", name]
    peak, outcome = subprocess.check_output(command, cwd=sys.path[0], text=True).splitlines()[:2]
    return {"job": name, "peak, MB": peak, "outcome": outcome}


if __name__ == "__main__":
    show(map(measure, sys.argv[1:] or JOBS))
