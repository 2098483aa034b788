"""Peak memory of queries over Parquet files, as the recipients grow in number.

    python benchmarks/streaming.py DIRECTORY [--millions 8 32] [--queries mean] [--engines polars]

Each query runs in a process of its own, on two threads. The files take 25 MB for each million rows.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time

from large_files import COVARIATES, large_files
from timing import show

DONORS = 1_000_000
DUCKDB_LIMIT = "200MB"
# Each query's options, its key, and the target of its interval.
QUERIES = {
    "mean": ({}, None, None),
    "grouped": ({}, "region", None),
    "interval": ({}, None, "population"),
    "debias": ({"debias": True}, None, None),
    "debias and interval": ({"debias": True}, None, "table"),
    "design": ({"design": {"psu": "psu", "strata": "region"}}, None, "population"),
    "learned and interval": ({"scale": "learned"}, None, "table"),
}


def in_polars(files, options, key, target):
    import polars as pl

    import nnquery

    query = nnquery.missing(pl.scan_parquet(files), "y", on=COVARIATES, **options)
    query = query.with_intervals(target=target) if target else query
    mean = pl.col("y").mean()
    return (query.group_by(key).agg(mean) if key else query.select(mean)).collect()["y"][0]


def in_duckdb(files, options, key, target):
    import duckdb

    import nnquery

    connection = duckdb.connect(config={"threads": 2, "memory_limit": DUCKDB_LIMIT})
    connection.read_parquet(files).create_view("people")
    named = "".join(f", {name} := {value!r}" for name, value in options.items())
    named += f", target := '{target}'" if target else ""
    interval = ", nnw_se(avg(y))" if target else ""
    groups = f"GROUP BY {key} ORDER BY {key}" if key else ""
    query = f"SELECT avg(y){interval} FROM nnw_missing('people', 'y', {COVARIATES}{named}) {groups}"
    return nnquery.sql(query, connection).fetchall()[0][0]


ENGINES = {"polars": in_polars, "duckdb": in_duckdb}


def measure(engine, query, files):
    """Run one query in a new process."""
    output = subprocess.check_output(
        [sys.executable, __file__, "--child", engine, query, *files],
        env=os.environ | {"POLARS_MAX_THREADS": "2"},
    )
    return json.loads(output)


def child(engine, query, *files):
    started = time.perf_counter()
    answer = ENGINES[engine](list(files), *QUERIES[query])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    seconds = time.perf_counter() - started
    print(json.dumps({"peak MB": round(megabytes), "seconds": seconds, "answer": f"{answer:.9f}"}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--millions", type=int, nargs="+", default=[8, 32, 100])
    parser.add_argument("--queries", nargs="+", choices=QUERIES, default=list(QUERIES))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    arguments = parser.parse_args()
    for engine in arguments.engines:
        rows = []
        for query in arguments.queries:
            for millions in arguments.millions:
                files = large_files(arguments.directory, DONORS, millions * 1_000_000)
                case = {"engine": engine, "query": query, "recipients (M)": millions}
                rows.append(case | measure(engine, query, files))
        show(rows)


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
