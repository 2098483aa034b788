"""The grouped mean from a DuckDB table, over our Polars time. Name workloads to run only those."""

import sys
from functools import partial

import duckdb
from timing import against, best_time, in_turns, milliseconds, show
from workloads import INSTALLS, WORKLOADS, check_agreement, load_compiled_kernels

import nnquery


def connection_holding(table):
    """A connection in which the frame is the native table `people`."""
    connection = duckdb.connect()
    connection.from_arrow(table.to_arrow()).create("people")
    return connection


def rewritten_mean(workload, connection):
    source = f"nnw_missing({workload.sql_arguments('people')}, auto_exact := false)"
    return nnquery.sql(f'SELECT "group", avg(y) AS y FROM {source} GROUP BY ALL', connection).pl()


def weighted_mean(workload, connection):
    """A table of weights does not know the recipients' groups, so this is the mean of them all."""
    source = f"nnw_weights({workload.sql_arguments('people')})"
    return connection.sql(f"SELECT nnw_avg(y, nnw_weight) FROM {source}").fetchall()[0][0]


def measure(name):
    workload = WORKLOADS[name]
    table = workload.table()
    sizes = table.filter(table["y"].is_null()).group_by("group").len()
    row = {"workload": workload.title}
    with connection_holding(table) as connection:
        nnquery.register(connection)
        export = best_time(lambda: connection.table("people").to_arrow_table(), budget=0.3)
        row["export to Arrow, ms"] = milliseconds(export)
        for install, kernel in INSTALLS.items():
            with nnquery.configure(kernel=kernel):
                (polars, expected), (sql, answer), (udf, mean) = in_turns(
                    partial(workload.grouped_mean, table),
                    partial(rewritten_mean, workload, connection),
                    partial(weighted_mean, workload, connection),
                    budget=2.5,
                )
            check_agreement(answer, expected)
            groups = expected.join(sizes, on="group")
            assert abs(mean - groups["y"].dot(groups["len"]) / groups["len"].sum()) < 1e-9
            row[f"{install}: Polars, ms"] = milliseconds(polars)
            row[f"{install}: `nnquery.sql`"] = against(sql / polars, most=1.4)
            row[f"{install}: UDF layer"] = against(udf / polars, most=2)
    return row


if __name__ == "__main__":
    load_compiled_kernels()
    show(map(measure, sys.argv[1:] or WORKLOADS))
