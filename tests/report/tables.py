"""Tables and readers that the report's tests share."""

import numpy as np
import polars as pl

# The donors get the weights 1, 2 and 1.
T = pl.DataFrame(
    {"x": [0, 1, 5, 0.1, 0.9, 1.2, 4], "y": [10, 20, 50, None, None, None, None]},
    schema={"x": pl.Float64, "y": pl.Int64},
)


def figures(report):
    return dict(report.summary.select("measure", "value").rows())


def shifted(donors, recipients, shift, columns=1, seed=0):
    """Normal covariates, of which the recipients' first is shifted. The true Renyi-2 figure is
    `exp(shift ** 2)`."""
    random = np.random.default_rng(seed)
    size = donors + recipients
    lacks = random.permutation(size) < recipients
    x = random.normal(size=(columns, size))
    x[0] += shift * lacks
    y = np.where(lacks, np.nan, x.sum(axis=0) + random.normal(size=size))
    return pl.DataFrame({**{f"x{i}": values for i, values in enumerate(x)}, "y": y})


def mixed(size=600, seed=0):
    """Ties, gaps, levels, strata, weights of 0 and two missing columns."""
    random = np.random.default_rng(seed)
    x = random.normal(size=size).round(1)

    def with_gaps(values, share):
        return np.where(random.random(size) < share, np.nan, values)

    return pl.DataFrame(
        {
            "x": x,
            "age": with_gaps(random.integers(20, 26, size), 0.1),
            "kind": random.choice(["a", "b", "c"], size),
            "s": random.choice(["north", "south"], size),
            "w": random.choice([0, 0.5, 1, 3], size),
            "y": with_gaps(x + random.normal(size=size), 0.3 + 0.1 * (x > 0)),
            "z": with_gaps(random.integers(0, 4, size), 0.2),
        }
    )
