"""What a front end gets back."""

from dataclasses import dataclass

import polars as pl

from nnquery._findings import Findings


@dataclass
class Estimate:
    """One output: a series for each of its calls, and its interval if one was wanted.

    Counts and sums are floats, unless the plan says that the output keeps its native type. Then
    they are exact, in a wide type that the front end narrows.
    """

    calls: list[pl.Series]
    se: pl.Series | None = None
    low: pl.Series | None = None
    high: pl.Series | None = None


@dataclass
class Result:
    """One row for each group of each grouping set, sorted by set and then by key.

    Attributes:
        grouping_set: each row's position in the plan's grouping sets.
        keys: one series for each key; null where the row's grouping set lacks the key.
    """

    grouping_set: pl.Series
    keys: list[pl.Series]
    outputs: list[Estimate]
    findings: Findings
