"""Time at ten times the rows. Name workloads to run only those."""

import os
import sys
from functools import partial

from timing import against, best_time, milliseconds, show
from workloads import INSTALLS, WORKLOADS, load_compiled_kernels

import nnquery


def measure(name):
    workload = WORKLOADS[name]
    small, large = workload.table(), workload.table(10 * workload.rows)
    row = {"workload": workload.title}
    for install, kernel in INSTALLS.items():
        with nnquery.configure(kernel=kernel):
            before = best_time(partial(workload.grouped_mean, small))
            start = os.times()
            after = best_time(partial(workload.grouped_mean, large), budget=12, most=3)
            end = os.times()
        user, system = end.user - start.user, end.system - start.system
        row[f"{install}: 10M rows, ms"] = milliseconds(after)
        row[f"{install}: growth"] = against(after / before, most=14)
        row[f"{install}: system time"] = f"{system / (user + system):.0%}"
    return row


if __name__ == "__main__":
    load_compiled_kernels()
    show(map(measure, sys.argv[1:] or ["one", "three", "ties"]))
