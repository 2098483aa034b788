"""The first query of a new process, on 1M rows and 3 covariates."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import milliseconds, show

SCRIPT = """
import sys, time
start = time.perf_counter()
import nnquery
print(time.perf_counter() - start)
from workloads import WORKLOADS
nnquery.configure(kernel=sys.argv[1])
table = WORKLOADS["three"].table()
for _ in range(2):
    start = time.perf_counter()
    WORKLOADS["three"].grouped_mean(table)
    print(time.perf_counter() - start)
"""


def measure(title, kernel, cache):
    printed = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, kernel],
        cwd=Path(__file__).parent,
        env=os.environ | {"NUMBA_CACHE_DIR": cache},
    )
    times = map(milliseconds, map(float, printed.split()))
    columns = ["`import nnquery`, ms", "first call, ms", "second call, ms"]
    return {"install": title} | dict(zip(columns, times, strict=True))


if __name__ == "__main__":
    cases = {
        "default": "uncompiled",
        "`fast`, nothing compiled yet": "auto",
        "`fast`, compiled code cached": "auto",
    }
    with tempfile.TemporaryDirectory() as cache:
        show(measure(title, kernel, cache) for title, kernel in cases.items())
