"""How long a query takes to stop after Ctrl-C, which comes at several points of its run.

python benchmarks/stopping.py DIRECTORY
"""

import os
import signal
import sys
import threading
import time

import duckdb
from large_files import COVARIATES, large_files
from streaming import DONORS, in_duckdb, in_polars
from timing import show

import nnquery

DELAYS = (0.3, 0.9, 1.5)


def seconds_to_stop(job, delay):
    timer = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT])
    started = time.perf_counter()
    timer.start()
    try:
        try:
            job()
        except (KeyboardInterrupt, RuntimeError, duckdb.Error):
            time.sleep(0.001)  # Polars leaves a second interrupt pending.
        else:
            timer.cancel()
            raise SystemExit("A job ended before its interrupt.")
    except KeyboardInterrupt:
        pass
    return time.perf_counter() - started - delay


def main():
    files = large_files(sys.argv[1], DONORS, 8_000_000)
    connection = duckdb.connect()
    connection.read_parquet(files).create_view("people")
    nnquery.register(connection)
    weights = f"SELECT sum(nnw_weight) FROM nnw_weights('people', 'y', {COVARIATES})"
    jobs = {
        "Polars, lazy": lambda: in_polars(files, {}, None, "population"),
        "nnquery.sql": lambda: in_duckdb(files, {}, None, "population"),
        "UDF layer": lambda: connection.sql(weights).fetchall(),
    }
    in_polars(files[:2], {}, None, None)  # Loads the kernels.
    show(
        [
            {"query": name} | {f"at {delay} s": seconds_to_stop(job, delay) for delay in DELAYS}
            for name, job in jobs.items()
        ]
    )


if __name__ == "__main__":
    main()
