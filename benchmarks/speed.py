"""From table to grouped mean, against the hand-written recipe. Name workloads to run only those."""

import sys
from functools import partial

from peers import TREES, floor, recipe
from timing import against, in_turns, milliseconds, show, timed
from workloads import INSTALLS, WORKLOADS, check_agreement, load_compiled_kernels

import nnquery

# How many times faster than the SciPy recipe by default, and than the fastest peer with `fast`.
TARGETS = {
    "one": (4, 3),
    "three": (2, 3),
    "eight": (1.3, 3),
    "wide": (6, 8),
    "ties": (30, 3),
    "strata": (2, 3),
}
# A peer takes any one of the tied donors, so there its means differ from ours by chance.
TOLERANCES = {"ties": 0.1}


def measure(name):
    workload = WORKLOADS[name]
    table = workload.table()

    def ours(install):
        with nnquery.configure(kernel=INSTALLS[install]):
            return workload.grouped_mean(table)

    (default, answer), (fast, fast_answer), (least, _) = in_turns(
        partial(ours, "default"), partial(ours, "fast"), partial(floor, table, workload.on)
    )
    check_agreement(answer, fast_answer)
    peers = {}
    for peer, nearest in TREES.items():
        peers[peer], theirs = timed(partial(recipe, table, workload.on, workload.exact, nearest))
        check_agreement(answer, theirs, TOLERANCES.get(name, 1e-9))
    fastest = min(peers, key=peers.get)
    return {
        "workload": workload.title,
        "rows": f"{table.height:,}",
        "default, ms": milliseconds(default),
        "faster than SciPy recipe": against(peers["SciPy"] / default, least=TARGETS[name][0]),
        "`fast`, ms": milliseconds(fast),
        "fastest peer": fastest,
        "faster than it": against(peers[fastest] / fast, least=TARGETS[name][1]),
        "`fast` over floor": against(fast / least),
    }


if __name__ == "__main__":
    load_compiled_kernels()
    for nearest in TREES.values():
        recipe(WORKLOADS["three"].table(1_000), WORKLOADS["three"].on, [], nearest)
    show(map(measure, sys.argv[1:] or TARGETS))
