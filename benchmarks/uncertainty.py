"""The cost of intervals and of `debias`, over the point estimate. Name cases to run only those.

Each case also runs on a quarter of the rows. Linear work grows 4 times, and quadratic work 16.
"""

import sys
from functools import partial

import polars as pl
from timing import against, in_turns, milliseconds, show
from workloads import INSTALLS, WORKLOADS, load_compiled_kernels

import nnquery

# Each case's title, workload and number of groups.
CASES = {
    "three": ("3 covariates", "three", 10),
    "ties": ("heavy ties", "ties", 10),
    "groups": ("3 covariates, 1,000 groups", "three", 1_000),
    "tied-groups": ("heavy ties, 1,000 groups", "ties", 1_000),
}


def with_intervals(workload, table):
    return workload.query(table).with_intervals().group_by("group").agg(pl.col("y").mean())


def times(workload, table):
    (point, plain), (intervals, bounded), (debias, corrected) = in_turns(
        partial(workload.grouped_mean, table),
        partial(with_intervals, workload, table),
        partial(workload.grouped_mean, table, debias=True),
        budget=1,
    )
    assert (bounded["y"] - plain["y"]).abs().max() < 1e-9
    assert (bounded["y_se"] > 0).sum() == corrected["y"].count() == plain.height
    return point, intervals, debias


def measure(case):
    title, name, groups = CASES[case]
    workload = WORKLOADS[name]
    table = workload.table(groups=groups)
    targets = (6, 3) if case == "three" else (None, None)
    for install, kernel in INSTALLS.items():
        with nnquery.configure(kernel=kernel):
            point, intervals, debias = times(workload, table)
            _, *fewer = times(workload, table.head(table.height // 4))
        yield {
            "workload": title,
            "install": install,
            "estimate, ms": milliseconds(point),
            "with intervals": against(intervals / point, most=targets[0]),
            "with `debias`": against(debias / point, most=targets[1]),
            "growth of intervals": against(intervals / fewer[0]),
            "growth of `debias`": against(debias / fewer[1]),
        }


if __name__ == "__main__":
    load_compiled_kernels()
    show(row for case in sys.argv[1:] or CASES for row in measure(case))
