"""The grouped mean at 20,000 rows, against scikit-learn's `KNNImputer`."""

from functools import partial

import polars as pl
from sklearn.impute import KNNImputer
from timing import against, milliseconds, show, timed
from workloads import WORKLOADS, check_agreement

import nnquery

ROWS = 20_000


def imputed_mean(table, on):
    scaled = table.select((pl.col(on) - pl.col(on).mean()) / pl.col(on).std(), "y")
    filled = KNNImputer(n_neighbors=1).fit_transform(scaled.to_numpy())[:, -1]
    recipients = table.with_columns(y=filled).filter(table["y"].is_null())
    return recipients.group_by("group").agg(pl.mean("y"))


def measure(name):
    workload = WORKLOADS[name]
    table = workload.table(ROWS)
    ours, answer = timed(partial(workload.grouped_mean, table))
    theirs, expected = timed(partial(imputed_mean, table, workload.on))
    check_agreement(answer, expected)
    return {
        "workload": workload.title,
        "default, ms": milliseconds(ours),
        "`KNNImputer`, ms": milliseconds(theirs),
        "faster by": against(theirs / ours),
    }


if __name__ == "__main__":
    nnquery.configure(kernel="uncompiled")
    show(map(measure, ["three", "wide"]))
