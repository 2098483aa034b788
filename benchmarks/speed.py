"""From table to grouped mean, against the hand-written recipe. Name workloads to run only those."""

import sys
from functools import partial

from peers import TREES, floor, recipe
from timing import best_time, show, warm_time
from workloads import WORKLOADS

import nnquery


def measure(workload):
    table = workload.table()
    peers = {
        name: best_time(partial(recipe, table, workload.on, workload.exact, nearest), budget=1.5)
        for name, nearest in TREES.items()
    }
    with nnquery.configure(kernel="uncompiled"):
        default = warm_time(partial(workload.grouped_mean, table), budget=1.5)
    with nnquery.configure(kernel="compiled"):
        workload.grouped_mean(table)  # once loaded, the compiled kernels are chosen where they win
    fast = warm_time(partial(workload.grouped_mean, table), budget=1.5)
    fastest = min(peers, key=peers.get)
    return {
        "workload": workload.title,
        "rows": f"{workload.rows:,}",
        "default, ms": round(1e3 * default),
        "SciPy recipe over default": peers["SciPy"] / default,
        "fast, ms": round(1e3 * fast),
        "fastest peer": fastest,
        "peer over fast": peers[fastest] / fast,
        "fast over floor": fast / warm_time(partial(floor, table, workload.on), budget=0.3),
    }


if __name__ == "__main__":
    warm_up = WORKLOADS["three"].table(1_000)
    for nearest in TREES.values():
        recipe(warm_up, WORKLOADS["three"].on, [], nearest)
    show([measure(WORKLOADS[name]) for name in sys.argv[1:] or WORKLOADS])
