"""How long `import nnquery` takes once Polars is loaded. The target is under 150 ms.

Usage: python benchmarks/import_time.py
"""

import statistics
import subprocess
import sys

from timing import show

TARGET_MS = 150
RUNS = 9
SCRIPT = """
from time import perf_counter
start = perf_counter()
import polars
middle = perf_counter()
import nnquery
print(middle - start, perf_counter() - middle)
"""


def milliseconds():
    """The time of each import, in a new process."""
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    return [1e3 * float(seconds) for seconds in printed.split()]


if __name__ == "__main__":
    milliseconds()  # writes the bytecode
    polars, added = map(statistics.median, zip(*(milliseconds() for _ in range(RUNS)), strict=True))
    show([{"polars, ms": polars, "nnquery adds, ms": added, "ratio": added / polars}])
    if added >= TARGET_MS:
        sys.exit(f"The target is under {TARGET_MS} ms.")
