"""`nnquery.sql` against DuckDB's exact NEAREST join, on 3 covariates. Give sizes to run those."""

import sys
from functools import partial

from sql_speed import connection_holding, rewritten_mean
from timing import against, milliseconds, show, timed
from workloads import WORKLOADS, check_agreement

import nnquery

WORKLOAD = WORKLOADS["three"]
TARGETS = {20_000: None, 100_000: 100}


def joined_mean(connection):
    scaled = ", ".join(f"{x} / stddev({x}) OVER () AS {x}" for x in WORKLOAD.on)
    distance = " + ".join(f"(r.{x} - d.{x}) * (r.{x} - d.{x})" for x in WORKLOAD.on)
    return connection.sql(f"""
        WITH scaled AS MATERIALIZED (SELECT {scaled}, "group", y FROM people)
        SELECT r."group", avg(d.y) AS y
        FROM (FROM scaled WHERE y IS NULL) AS r
        JOIN (FROM scaled WHERE y IS NOT NULL) AS d EXACT NEAREST 1 BY DISTANCE {distance}
        GROUP BY ALL""").pl()


def measure(rows):
    with connection_holding(WORKLOAD.table(rows)) as connection:
        rewritten_mean(WORKLOAD, connection)  # The first call loads the libraries.
        ours, answer = timed(partial(rewritten_mean, WORKLOAD, connection))
        theirs, expected = timed(partial(joined_mean, connection))
    check_agreement(answer, expected)
    return {
        "rows": f"{rows:,}",
        "default, ms": milliseconds(ours),
        "`NEAREST` join, ms": milliseconds(theirs),
        "faster by": against(theirs / ours, least=TARGETS.get(rows)),
    }


if __name__ == "__main__":
    nnquery.configure(kernel="uncompiled")
    show(map(measure, list(map(int, sys.argv[1:])) or TARGETS))
