"""Bound the type I error when the null class is missing not at random.

    python examples/density_ratio_neyman_pearson.py [--repetitions 2000]

Class 0 is N(0, 1), and goes missing with probability 0.6 above 0.5. Class 1 is N(1.118, 1). The
script counts the runs whose exact type I error is above alpha, and draws those errors.
"""

import argparse
from pathlib import Path

import altair as alt
import numpy as np
import polars as pl
from scipy.special import ndtr

from nnquery.density_ratio import NeymanPearsonClassifier

ALPHA = DELTA = 0.1
SHIFT = 1.118
MOST_MISSING = 0.6
OUTPUT = Path(__file__).parent / "output" / "density_ratio_neyman_pearson.html"


def missingness(rows):
    return MOST_MISSING * (rows[:, 0] > 0.5)


def simulate(rows, repetitions):
    """Each run's type I error and power, at `rows` rows a class. Half of class 0 calibrates."""
    random = np.random.default_rng(0)
    y = np.repeat([0, 1], rows)
    runs = []
    for seed in range(repetitions):
        whole = random.normal(SHIFT * y)[:, None]
        absent = (y == 0) & (random.uniform(size=len(y)) < missingness(whole))
        observed = np.where(absent[:, None], np.nan, whole)
        for method, X, options in [
            ("nothing missing", whole, {}),
            ("thinning", observed, {"missing": {0: missingness}, "max_missing": MOST_MISSING}),
            ("complete cases", observed, {"missing": "complete_cases"}),
        ]:
            model = NeymanPearsonClassifier(alpha=ALPHA, delta=DELTA, random_state=seed, **options)
            at_zero, at_one = model.fit(X, y).decision_function([[0], [1]])
            cut = at_zero / (at_zero - at_one)
            runs.append((method, ndtr(-cut), ndtr(SHIFT - cut)))
    return pl.DataFrame(runs, ["method", "type_one", "power"], orient="row")


def summarise(runs):
    """The share of each method's runs that break alpha, and its mean power."""
    return runs.group_by("method", maintain_order=True).agg(
        above_alpha=(pl.col("type_one") > ALPHA).mean(), power=pl.col("power").mean()
    )


def histograms(runs):
    """Each method's type I errors, beside alpha."""
    counts = runs.group_by("method", low=(pl.col("type_one") * 200).floor() / 200).len("runs")
    bars = alt.Chart().mark_rect()
    bars = bars.encode(
        alt.X("low:Q", title="Type I error (the line is alpha)"),
        alt.X2("high:Q"),
        alt.Y("runs:Q", title="Runs"),
        alt.Y2(datum=0),
    )
    limit = alt.Chart().mark_rule(strokeWidth=2).encode(x=alt.datum(ALPHA))
    panel = alt.layer(bars, limit, data=counts.with_columns(high=pl.col("low") + 1 / 200))
    order = runs["method"].unique(maintain_order=True).to_list()
    return panel.properties(width=480, height=110).facet(
        row=alt.Row("method:N", sort=order, title=None),
        title=f"At most {DELTA:.0%} of runs should fall right of the line",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repetitions", type=int, default=2_000)
    repetitions = parser.parse_args().repetitions
    error = np.sqrt(DELTA * (1 - DELTA) / repetitions)
    print(f"alpha = {ALPHA}, delta = {DELTA}. The Monte Carlo error of a share is {error:.4f}.")
    runs = {rows: simulate(rows, repetitions) for rows in (1_000, 10_000)}
    for rows, table in runs.items():
        print(f"\n{rows:,} rows a class, {repetitions:,} repetitions")
        with pl.Config(float_precision=4, tbl_hide_dataframe_shape=True):
            print(summarise(table))
    OUTPUT.parent.mkdir(exist_ok=True)
    histograms(runs[1_000]).save(OUTPUT)
    print(f"Saved {OUTPUT}")


if __name__ == "__main__":
    main()
