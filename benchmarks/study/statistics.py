"""The statistics of the study: as queries, and by hand for the truth and the peers."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from benchmarks.study.designs import DESIGNS

POPULATION_ROWS = 4_000_000
PROMISED = ("mean", "total", "proportion", "median")


@dataclass(frozen=True)
class Statistics:
    """Of the recipients: the mean, median, variance and correlation with the first covariate.

    Of all rows: the total, the proportion above `cut`, and the difference in the mean between the
    rows whose first covariate is above `split` and the others.
    """

    covariate: str
    cut: float
    split: float

    def outputs(self):
        y, x = pl.col("y"), pl.col(self.covariate)
        borrowed = y.filter(y.is_null())
        return {
            "mean": borrowed.mean(),
            "total": y.sum(),
            "proportion": (y > self.cut).mean(),
            "median": borrowed.median(),
            "difference": y.filter(x > self.split).mean() - y.filter(x <= self.split).mean(),
            "variance": borrowed.var(),
            "correlation": pl.corr(borrowed, x.filter(y.is_null())),
        }

    def by_hand(self, table):
        """From a table in which every row has its `truth` and a weight `w`."""
        y, x, w, lacks = (table[c].to_numpy() for c in ("truth", self.covariate, "w", "lacks"))
        high = x > self.split
        moments = np.cov(y[lacks], x[lacks], aweights=w[lacks], ddof=0)
        return {
            "mean": np.average(y[lacks], weights=w[lacks]),
            "total": w @ y,
            "proportion": np.average(y > self.cut, weights=w),
            "median": np.quantile(y[lacks], 0.5, weights=w[lacks], method="inverted_cdf"),
            "difference": np.average(y, weights=w * high) - np.average(y, weights=w * ~high),
            "variance": moments[0, 0] * lacks.sum() / (lacks.sum() - 1),
            "correlation": moments[0, 1] / np.sqrt(moments[0, 0] * moments[1, 1]),
        }


def scored_rows(design, table):
    """The rows that the statistics describe, each with a weight."""
    table = table if "w" in table.columns else table.with_columns(w=pl.lit(1.0))
    return table if design.group is None else table.filter(design.group)


@cache
def population_of(name):
    """A design's statistics, and their values in its population."""
    design = DESIGNS[name]
    if design.population is None:
        table = design.draw(np.random.default_rng(0), POPULATION_ROWS)
        size = table.height
    else:
        # Each row appears as a recipient and as a donor, weighted by the chance of being one.
        whole, chance = design.population(), pl.col("chance")
        halves = (
            whole.with_columns(lacks=True, w=chance),
            whole.with_columns(lacks=False, w=1 - chance),
        )
        table, size = pl.concat(halves), whole.height
    table = scored_rows(design, table)
    covariate = design.on[0]
    statistics = Statistics(covariate, table["truth"].quantile(0.8), table[covariate].median())
    values = statistics.by_hand(table)
    return statistics, values | {"total": values["total"] * design.rows / size}
