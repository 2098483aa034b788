"""How often each value of a postcode, a date or another many-valued column goes missing.

A value's effect is shrunk towards 0, and most where it has few donors: which is where the
recipients are. With these odds as a covariate, it is shrunk towards that of values like it. And it
is partly its donors' own noise, so recipients that were free to borrow from values that go missing
less often would pick those whose donors were lucky. The odds thus join the distance too.

Among donors, odds that count the row itself are low where a value is rare. So the model also reads
the value's number of rows, or it would take the odds for that, and misjudge the recipients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from nnquery._arrays import Floats, sum_by
from nnquery._learning.effects import Effect, combined
from nnquery._learning.grids import Column, position_in
from nnquery._matching.learned.columns import Reader
from nnquery._table.batches import Batch, keep_rows
from nnquery._table.patterns import Patterns
from nnquery._thresholds import (
    LEVEL_ODDS_EVIDENCE,
    LOST_VARIANCE,
    LOST_VARIANCE_EVIDENCE,
    MISSING_WHOLE,
    POOR_OVERLAP,
)

Names = tuple[str, ...]


@dataclass(frozen=True)
class ValueCounts:
    """The number of `rows` with each of some sorted `values`."""

    values: Column
    rows: Floats

    @classmethod
    def of(cls, column: Column) -> "ValueCounts":
        """Those of a column that was read. A number's gaps have a flag of their own."""
        values, rows = np.unique(column[column == column], return_counts=True)
        return cls(values, rows.astype(np.float64))

    def __add__(self, other: "ValueCounts") -> "ValueCounts":
        values, position = np.unique(np.append(self.values, other.values), return_inverse=True)
        return ValueCounts(
            cast(Column, values), sum_by(position, np.append(self.rows, other.rows), len(values))
        )


def values_of(reader: Reader, frame: pl.DataFrame, names: Names) -> Column:
    """The values of one column, or the combinations of several columns' values."""
    return combined([reader.read(frame, name) for name in names])


def count_values(
    reader: Reader, coded: Sequence[Names], asked: Names, batch: Batch
) -> list[ValueCounts]:
    """The counts of some `values_of`, in the rows that were `asked`, before any filter."""
    rows = keep_rows(batch.frame, Patterns(batch.plan).is_asked(batch.pattern, asked))
    return [ValueCounts.of(values_of(reader, rows, names)) for names in coded]


@dataclass(frozen=True)
class LevelOdds:
    """The log odds that a row is no donor: for each of the sorted `values`, then for others.

    Attributes:
        sizes: likewise, the logarithm of the number of rows.
        are_missing_whole: whether the other rows of a recipient's value are hardly ever donors.
    """

    values: Column
    odds: Floats
    sizes: Floats
    are_missing_whole: bool

    @classmethod
    def of(cls, table: ValueCounts, donors: Column) -> "LevelOdds":
        """From the table's rows with each value, and the donors' values."""
        rows = np.append(table.rows, 0)
        seen = np.bincount(position_in(table.values, donors), minlength=len(rows))
        seen[-1] = 0
        share, others = (seen.sum() + 1) / (rows.sum() + 2), np.maximum(rows - seen, 0)
        # The beta-binomial's moments say how many rows' worth of the overall share to add.
        spread = share * (1 - share)
        excess = ((seen - share * rows) ** 2 - spread * rows).sum()
        correlation = np.clip(excess / (spread * (rows * (rows - 1)).sum() + 1), 1e-3, 0.5)
        added = 1 / correlation - 1
        odds = np.log((others + added * (1 - share)) / (seen + added * share))
        beside_donors = others @ (seen / np.maximum(rows - 1, 1))
        are_whole = bool(beside_donors < MISSING_WHOLE * share * others[rows > 1].sum())
        return cls(table.values, odds, np.log(np.maximum(rows, 1)), are_whole)

    def read(self, column: Column) -> tuple[Floats, Floats]:
        """The odds of some rows, and their sizes."""
        position = position_in(self.values, column)
        return self.odds[position], self.sizes[position]

    def unseen(self, column: Column) -> int:
        """How many of some new rows have a value that the table lacks."""
        return int((position_in(self.values, column[column == column]) == len(self.values)).sum())

    def are_too_many(self, unseen: int, of: int) -> bool:
        """Whether so many new rows outnumber, beyond chance, what rows alone in a value serve."""
        rows = np.exp(self.sizes[:-1])
        allowed = max(LOST_VARIANCE, POOR_OVERLAP * (rows == 1).sum() / rows.sum())
        return bool(unseen > max(allowed * of, LOST_VARIANCE_EVIDENCE**2))

    def go_with(self, effect: Effect) -> bool:
        """Whether the values' effects rise or fall with their odds, by more than chance."""
        if self.are_missing_whole:
            return False  # The donors' odds are then only sizes, and recipients lie far past them.
        odds, amounts = self.read(effect.values)[0], effect.amounts[:-1]
        products = (odds - odds.mean()) * (amounts - amounts.mean())
        return bool(products.sum() ** 2 > LEVEL_ODDS_EVIDENCE**2 * (products**2).sum())
