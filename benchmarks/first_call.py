"""A script's only query, in a new process: with the extra `fast`, over the same without it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import against, milliseconds, show

TARGET, ROUNDS = 1.15, 3
JOBS = [("one", 1_000_000), ("three", 100_000), ("three", 1_000_000), ("eight", 200_000)]
JOBS += [("three", 10_000_000)]
SCRIPT = """
import sys, time
import nnquery
from workloads import WORKLOADS
nnquery.configure(kernel=sys.argv[1])
workload = WORKLOADS[sys.argv[2]]
table = workload.table(int(sys.argv[3]))
start = time.perf_counter()
workload.grouped_mean(table)
print(time.perf_counter() - start, workload.title, sep="\\n")
"""


def run(kernel, name, rows, cache):
    printed = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, kernel, name, str(rows)],
        cwd=Path(__file__).parent,
        env=os.environ | {"NUMBA_CACHE_DIR": cache},
        text=True,
    )
    seconds, title = printed.splitlines()
    return float(seconds), title


def measure(name, rows, filled):
    rounds = []
    for _ in range(ROUNDS if rows < 5_000_000 else 1):
        with tempfile.TemporaryDirectory() as empty:
            cases = [("uncompiled", empty), ("auto", empty), ("auto", filled)]
            rounds.append([run(kernel, name, rows, cache) for kernel, cache in cases])
    (default, title), (uncached, _), (cached, _) = map(min, zip(*rounds, strict=True))
    return {
        "workload": title,
        "rows": f"{rows:,}",
        "default, ms": milliseconds(default),
        "`fast`, nothing compiled yet": against(uncached / default, most=TARGET),
        "`fast`, compiled code cached": against(cached / default, most=TARGET),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as filled:
        for name in ("one", "three"):
            run("compiled", name, 1_000, filled)
        show(measure(name, rows, filled) for name, rows in JOBS)
