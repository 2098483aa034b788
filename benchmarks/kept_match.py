"""A further question to a kept match, over the first: `fit` and a grouped mean."""

import polars as pl
from timing import best_time, milliseconds, show
from workloads import Workload

import nnquery

WORKLOAD = Workload("8 covariates", 200_000, covariates=8)
y, x0, x1 = pl.col("y"), pl.col("x0"), pl.col("x1")
QUESTIONS = {
    "mean by a matched key": lambda match: match.missing().group_by(x0 > 0).agg(y.mean()),
    "sum over all rows": lambda match: match.all_rows().select(y.sum()),
    "median under a filter": lambda match: match.missing().filter(x1 > 0).select(y.median()),
    "sum of a product": lambda match: match.missing().select((x0 * y).sum()),
}


def measure(table):
    def fit():
        return nnquery.fit(table, "y", on=WORKLOAD.on)

    first = best_time(lambda: QUESTIONS["mean by a matched key"](fit()), budget=6, most=3)
    match = fit()
    for name, ask in QUESTIONS.items():
        later = best_time(lambda ask=ask: ask(match))
        yield {
            "question": name,
            "first, ms": milliseconds(first),
            "later, ms": milliseconds(later),
            "first over later": f"{first / later:.0f}x",
        }


if __name__ == "__main__":
    show(measure(WORKLOAD.table()))
