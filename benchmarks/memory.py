"""Peak memory beyond the imports, the table included. Linux only. Name workloads to run only those.

Each reading takes a process of its own, in which the imports include a run on 1,000 rows.
"""

import multiprocessing
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl
from timing import against, show
from workloads import INSTALLS, WORKLOADS, load_compiled_kernels

import nnquery

GROWN = ["one", "three", "ties"]


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_of(name, install, path):
    workload = WORKLOADS[name]
    if install == "fast":
        load_compiled_kernels()
    nnquery.configure(kernel=INSTALLS[install])
    few = path.with_name("few.arrow")
    replace(workload, strata=min(workload.strata, 10)).table(1_000).write_ipc(few)
    workload.grouped_mean(pl.read_ipc(few))
    imports = resident_bytes("VmRSS")
    workload.grouped_mean(pl.read_ipc(path))
    return resident_bytes("VmHWM") - imports


def readings(name, rows):
    """The size of the columns that the query reads, and each install's peak."""
    table = WORKLOADS[name].table(rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.arrow")
        table.write_ipc(path, record_batch_size=rows)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peaks = {install: pool.apply(peak_of, (name, install, path)) for install in INSTALLS}
    return table.estimated_size(), peaks


def measure(name):
    workload = WORKLOADS[name]
    columns, peaks = readings(name, workload.rows)
    grown = readings(name, 10 * workload.rows)[1] if name in GROWN else None
    row = {"workload": workload.title, "columns, MB": round(columns / 1e6)}
    for install, peak in peaks.items():
        row[f"{install}: peak over columns"] = against(peak / columns, most=6)
        row[f"{install}: growth"] = against(grown[install] / peak, most=11) if grown else ""
    return row


if __name__ == "__main__":
    show(map(measure, sys.argv[1:] or WORKLOADS))
