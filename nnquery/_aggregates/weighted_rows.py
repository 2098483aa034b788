"""The weighted rows themselves, which a regression needs, since no sums can replace them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._aggregates import Call
from nnquery._aggregates.summary import Moves, Sample, Summary
from nnquery._arrays import Floats, Ints, Members, examples_of, renumber, sum_by, times


@dataclass(frozen=True)
class WeightedRows(Summary):
    """Rows, each with its group, its weight, the rows that it represents, and its `values`.

    Attributes:
        donors: as in a `Sample`. They mean something only within one shard.
    """

    group: Ints
    weight: Floats
    headcount: Floats
    values: list[pl.Series]
    donors: Ints

    @classmethod
    def of(cls, call: Call, sample: Sample, size: int) -> Self:
        ones, values = np.ones(len(sample.group)), list(sample.values)
        amounts = times(ones, sample.weight), times(ones, sample.headcount)
        donors = np.arange(len(ones)) if sample.donors is None else sample.donors
        return cls(call, size, values[0].dtype, sample.group, *amounts, values, donors)

    def by_donor(self) -> Self:
        """With one row for each donor in a group, which is then one reading of the outcome."""
        width = int(self.donors.max(initial=0)) + 1
        codes, merged = renumber(self.group * width + self.donors, self.size * width)
        example = examples_of(merged, len(codes))
        weight, headcount = (sum_by(merged, x, len(codes)) for x in (self.weight, self.headcount))
        return self._taken(example, self.size, self.group[example], weight, headcount)

    def regroup(self, moves: Moves, size: int) -> Self:
        members = Members(self.group, self.size)
        check_values(int(members.sizes[moves.source].sum()) * len(self.values))
        move, row = members.of(moves.source)
        weight, headcount = (
            ours[row] if factors is None else ours[row] * factors[move]
            for ours, factors in ((self.weight, moves.weight), (self.headcount, moves.headcount))
        )
        return self._taken(row, size, moves.target[move], weight, headcount)

    def _taken(self, rows: Ints, size: int, group: Ints, weight: Floats, headcount: Floats) -> Self:
        values = [each[rows] for each in self.values]
        return type(self)(
            self.call, size, self.dtype, group, weight, headcount, values, self.donors[rows]
        )

    def __add__(self, other: Self) -> Self:
        check_values((len(self.group) + len(other.group)) * len(self.values))
        return replace(
            self,
            group=np.append(self.group, other.group),
            weight=np.append(self.weight, other.weight),
            headcount=np.append(self.headcount, other.headcount),
            donors=np.append(self.donors, other.donors),
            values=[pl.concat(pair) for pair in zip(self.values, other.values, strict=True)],
        )

    def value(self) -> pl.Series:
        """The number of rows that each group represents."""
        return pl.Series(sum_by(self.group, self.headcount, self.size))


def check_values(count: int) -> None:
    """Refuse a regression whose rows would not fit in memory."""
    _limits.check_limit(
        count,
        _limits.MODEL_VALUES,
        "values in the rows of a regression",
        "Use fewer groups, predictors or levels, or fit it on a sample.",
        bytes_each=50,
    )
