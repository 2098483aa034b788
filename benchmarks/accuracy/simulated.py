"""Bias and coverage on the designs of the coverage study, and on tables that mislead a score.

python -m benchmarks.accuracy.simulated [--repetitions 200] [DESIGN ...]
"""

import argparse
import zlib

import numpy as np
import polars as pl
from scipy.special import expit

import nnquery
from benchmarks.accuracy.ours import asked, covers, doubts
from benchmarks.study.designs import DESIGNS, Design, names


def table_of(generator, x, signal, log_odds):
    rows = len(signal)
    return pl.DataFrame(dict(zip(names(len(x)), x, strict=True))).with_columns(
        truth=signal + generator.normal(size=rows),
        lacks=generator.uniform(size=rows) < expit(log_odds),
    )


def cells(generator, rows):
    x = generator.integers(0, [[3], [2], [2]], (3, rows))
    return table_of(generator, x, (x[0] + x[1] * x[2]) / 2, 0.5 * x.sum(axis=0) - 1.7)


def no_signal(generator, rows):
    x = generator.normal(size=(5, rows))
    return table_of(generator, x, np.zeros(rows), 0.7 * x[0] - 0.7)


def step(generator, rows):
    x = generator.normal(size=(2, rows))
    return table_of(generator, x, 2.0 * (x[0] > 0), 0.7 * x[0] - 0.7)


def idle(generator, rows):
    x = generator.normal(size=(102, rows))
    return table_of(generator, x, x[0] + x[1], 0.5 * (x[0] + x[1]) - 0.7)


TRAPS = {
    "cells": Design("12 cells", cells, names(3)),
    "no_signal": Design("no signal", no_signal, names(5)),
    "step": Design("a step and a noise column", step, names(2)),
    "idle": Design("100 noise columns", idle, names(102)),
}


def trial(name, design, repetition):
    """For the hidden rows' mean and deviation: the error, its standard error, coverage, warning."""
    generator = np.random.default_rng([zlib.crc32(name.encode()), repetition])
    table = design.draw(generator, design.rows)
    table = table.with_columns(y=pl.when(~pl.col("lacks")).then("truth"))
    scope = pl.col("lacks") if design.group is None else pl.col("lacks") & design.group
    source = nnquery.missing(
        table, list(design.columns), design.on, scale="learned", **design.options
    )
    query = source.filter(pl.col("y").is_null()).with_intervals(target="table")
    query = query if design.group is None else query.filter(design.group)
    result, findings = asked(lambda: query.select(mean=pl.col("y").mean(), std=pl.col("y").std()))
    hidden, row = table.filter(scope), result.row(0, named=True)
    weights = hidden["w"] if "w" in hidden.columns else None
    values = hidden["truth"].to_numpy()
    truths = np.average(values, weights=weights), np.sqrt(np.cov(values, aweights=weights))
    return [
        (
            row[n] - truth,
            row[f"{n}_se"],
            covers(row, n, truth),
            any(doubts(f, n) for f in findings),
            row[n] / truth,
        )
        for n, truth in zip(("mean", "std"), truths, strict=True)
    ]


def main():
    designs = TRAPS | DESIGNS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(designs))
    parser.add_argument("--repetitions", type=int, default=200)
    arguments = parser.parse_args()
    print(
        "| Design | Bias of the mean, in SEs | Covers | Warns | Deviation over the truth | Covers |"
    )
    print("| --- " * 6 + "|")
    for name in arguments.designs:
        trials = [trial(name, designs[name], n) for n in range(arguments.repetitions)]
        mean, std = np.array(trials, dtype=float).mean(axis=0)
        print(
            f"| {designs[name].title} | {mean[0] / mean[1]:+.1f} | {mean[2]:.0%} | {mean[3]:.0%} "
            f"| {std[4]:.2f} | {std[2]:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
