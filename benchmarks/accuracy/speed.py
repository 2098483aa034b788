"""The time and memory of a learned distance, beside three standard covariates and miceforest.

python -m benchmarks.accuracy.speed
"""

import resource

import numpy as np
import polars as pl
from scipy.special import expit

import nnquery
from benchmarks.accuracy import peers
from benchmarks.accuracy.protocol import Draw
from benchmarks.timing import best_time, warm_time

COVARIATES = [f"x{number}" for number in range(24)]


def simulated(rows):
    """Half the covariates matter, two of them together. A third of the outcomes are hidden."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(len(COVARIATES), rows))
    truth = (
        x[:12].sum(axis=0) / 3 + np.sin(2 * x[0]) + x[1] * x[2] / 2 + generator.normal(size=rows)
    )
    hidden = generator.uniform(size=rows) < expit(-0.9 + 0.5 * x[0] + 0.4 * x[3])
    table = pl.DataFrame(dict(zip(COVARIATES, x, strict=True))).with_columns(
        zone=generator.integers(0, 10, rows),
        outcome=pl.Series(truth).scatter(hidden.nonzero()[0], None),
    )
    return Draw(table, truth, hidden, 0.0)


def grouped_mean(table, **options):
    query = nnquery.missing(table, "outcome", **options)
    return lambda: query.group_by("zone").agg(pl.col("outcome").mean())


def main():
    table = simulated(1_000_000).table
    standard = warm_time(grouped_mean(table, on=COVARIATES[:3]))
    learned = best_time(grouped_mean(table, on=COVARIATES, scale="learned"), budget=8)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"1,000,000 rows: {learned:.2f} s, {learned / standard:.1f} times 3 standard covariates")
    print(f"Peak memory of the process, with the table: {peak:.2f} GB")
    draw = simulated(100_000)
    learned = best_time(grouped_mean(draw.table, on=COVARIATES, scale="learned"), budget=4)
    forest = best_time(lambda: peers.forest(draw), most=1)
    print(f"100,000 rows: {learned:.2f} s, {forest / learned:.1f} times faster than miceforest")


if __name__ == "__main__":
    main()
