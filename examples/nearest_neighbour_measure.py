"""Reproduce Table 1 of the 1NN paper, and draw the weights against the true density ratio.

    python examples/nearest_neighbour_measure.py [--repetitions 20]

The paper is "Weak consistency of the 1-nearest neighbor measure with applications to missing
data". Each example draws donors from one distribution, and estimates a mean under another.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import altair as alt
import numpy as np
import polars as pl
from scipy import stats

from nnquery import MatchWarning, shift

SIZES = (100, 1_000, 10_000, 100_000)
OUTPUT = Path(__file__).parent / "output" / "nearest_neighbour_measure.html"


class FatCantor:
    """The uniform distribution on what is left of [0, 1] after step l cuts 4^-l from the middle
    of each interval."""

    def __init__(self, steps):
        self.starts, self.width = np.zeros(1), 1.0
        for step in range(1, steps + 1):
            half = (self.width - 4.0**-step) / 2
            self.starts = np.sort([*self.starts, *(self.starts + self.width - half)])
            self.width = half

    def contains(self, x):
        return x - self.starts[np.searchsorted(self.starts, x, side="right") - 1] <= self.width

    def pdf(self, x):
        return self.contains(x) / (self.width * len(self.starts))

    def ppf(self, level):
        interval, within = np.divmod(level * len(self.starts), 1)
        return self.starts[interval.astype(int)] + within * self.width


class Example(NamedTuple):
    """`ranges` hold the central 95% of 1,000 runs (300 at the largest size) in which the weights
    were the exact masses of the donors' Voronoi cells."""

    donors: object
    recipients: object
    function: Callable
    limit: float
    paper: tuple
    ranges: tuple


CANTOR = FatCantor(steps=5)
EXAMPLES = {
    "Beta": Example(
        stats.beta(1.25, 1),
        stats.beta(0.75, 1),
        lambda x: x**-0.25,
        limit=1.5,
        paper=(1.472, 1.483, 1.492, 1.493),
        ranges=((1.3662, 1.5452), (1.4472, 1.5137), (1.4796, 1.5048), (1.4914, 1.5014)),
    ),
    "Gaussian": Example(
        stats.norm(),
        stats.norm(scale=2.1**0.5),
        np.square,
        limit=2.1,
        paper=(1.774, 1.991, 2.063, 2.083),
        ranges=((1.4906, 1.9696), (1.9044, 2.0574), (2.0402, 2.0852), (2.0799, 2.0952)),
    ),
    "Cantor": Example(
        stats.uniform(),
        CANTOR,
        lambda x: 2.0 * CANTOR.contains(x),
        limit=2.0,
        paper=(1.587, 1.842, 1.970, 1.997),
        ranges=((1.5115, 1.8967), (1.9164, 1.9687), (1.9912, 1.9962), (1.9991, 1.9997)),
    ),
}


def weighted_draws(example, size, repetitions):
    """Samples of donors, each with its weights."""
    # The paper knows the recipients' distribution. A fine grid of its quantiles stands for it.
    points = max(10 * size, 50_000)
    recipients = example.recipients.ppf((np.arange(points) + 0.5) / points)
    for seed in range(repetitions):
        donors = example.donors.rvs(size, random_state=np.random.default_rng(seed))
        with warnings.catch_warnings():
            # Small samples leave the tails uncovered. That is the bias which the table shows.
            warnings.simplefilter("ignore", MatchWarning)
            weights = shift.weights(donors, recipients)
        yield donors, weights


def table(sizes, repetitions):
    """The mean and spread of each example's estimates, beside the reference and the paper."""
    rows = []
    for name, example in EXAMPLES.items():
        for size in sizes:
            draws = weighted_draws(example, size, repetitions)
            estimates = [np.mean(weights * example.function(x)) for x, weights in draws]
            position = SIZES.index(size)
            summary = np.mean(estimates), np.std(estimates, ddof=1)
            reference = *example.ranges[position], example.paper[position]
            rows.append((name, example.limit, size, *summary, *reference))
    columns = ["example", "limit", "donors", "mean", "sd", "low", "high", "paper"]
    return pl.DataFrame(rows, columns, orient="row").with_columns(
        ours_inside=pl.col("mean").is_between("low", "high"),
        paper_inside=pl.col("paper").is_between("low", "high"),
    )


def panel(name, size=1_000, neighbours=40):
    """One sample's weights, their local means, and the density ratio."""
    example = EXAMPLES[name]
    ((x, weights),) = weighted_draws(example, size, 1)
    ratio = example.recipients.pdf(x) / example.donors.pdf(x)
    donors = pl.DataFrame({"x": x, "weight": weights, "ratio": ratio}).sort("x")
    means = donors.group_by(run=pl.int_range(size) // neighbours).mean()

    def layer(data, column, label):
        scale = alt.Scale(type="symlog")
        axis = alt.Axis(values=[0, 1, 2, 5, 10, 20, 50])
        return alt.Chart(data).encode(
            alt.X("x:Q"),
            alt.Y(f"{column}:Q", title="Weight", scale=scale, axis=axis),
            color=alt.datum(label),
        )

    return alt.layer(
        layer(donors, "weight", "A donor's weight").mark_circle(size=12, opacity=0.4),
        layer(donors, "ratio", "True density ratio").mark_line(strokeWidth=1.5),
        layer(means, "weight", f"Mean of {neighbours} neighbours").mark_square(size=30, opacity=1),
    ).properties(title=name, width=280, height=240)


def picture():
    title = "Single weights scatter around the density ratio, and their local means follow it"
    return alt.hconcat(*map(panel, EXAMPLES), title=title)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repetitions", type=int, default=20)
    results = table(SIZES, parser.parse_args().repetitions)
    with pl.Config(float_precision=4, tbl_rows=-1, tbl_cols=-1, tbl_width_chars=120):
        print(results)
    print("low and high bound the central 95% of runs with exact Voronoi masses.")
    astray = results.filter(~pl.col("paper_inside")).group_by("example").agg("donors")
    for name, sizes in astray.iter_rows():
        print(f"The paper's {name} row does not reproduce at {sizes} donors.")
    OUTPUT.parent.mkdir(exist_ok=True)
    picture().save(OUTPUT)
    print(f"Saved {OUTPUT}")


if __name__ == "__main__":
    main()
