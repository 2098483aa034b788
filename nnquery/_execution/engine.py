"""What a front end gives to the executor, and what it gets back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from nnquery._errors import MatchWarning, ReliabilityWarning, warn
from nnquery._planning.plan import Field


class Table(Protocol):
    """A table in its host engine.

    For `onto` it is the two tables stacked by column name. A weight column that one of them
    lacks is 1 there.
    """

    @property
    def threads(self) -> int:
        """The engine's thread limit, which the search keeps to."""
        ...

    def scan(self, fields: Mapping[str, Field]) -> Iterable[pl.DataFrame]:
        """The fields of every row, in batches of any size; an empty table gives one empty batch.

        A table of more than a few million values is scanned several times. Equal values must mean
        "same group", and the order of values must be the engine's.
        """
        ...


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
class Findings:
    """What the user must be told, gathered so that a statement warns once of each kind."""

    match: list[str] = field(default_factory=list)
    reliability: list[str] = field(default_factory=list)

    def extend(self, other: "Findings") -> None:
        """Add another aggregation's findings."""
        self.match += other.match
        self.reliability += other.reliability

    def warn(self) -> None:
        """Give the warnings."""
        warn(self.match, MatchWarning)
        warn(self.reliability, ReliabilityWarning)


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
