"""Sums over the real rows, from which a population's variance and its degrees of freedom follow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nnquery._arrays import Floats, sum_by
from nnquery._execution.groups import Grouping
from nnquery._inference.influence import Influence, by_aggregate
from nnquery._inference.row_influences import RowInfluences


@dataclass(frozen=True)
class RowSums:
    """Each array has the sums and then the sums of squares, and last the axis of result rows.

    Attributes:
        influences: of the rows' `R`.
        read: for each aggregate, of the weights of the rows whose own values it reads.
        counted: likewise, of the weights of all the rows that it counts.
        counted_influences: likewise, of those rows' `R`.
    """

    influences: Floats
    read: Floats
    counted: Floats
    counted_influences: Floats

    @classmethod
    def of(
        cls, grouping: Grouping, influences: Sequence[Influence], found: Iterable[RowInfluences]
    ) -> "RowSums":
        """Add up some rows."""
        size = grouping.size
        sums = cls(np.zeros((2, size)), *np.zeros((3, 2, len(by_aggregate(influences)), size)))
        for each in found:
            a = np.ones(len(each.rows)) if each.weights is None else each.weights
            parts = [(sums.influences, each.R)]
            for n, (read, counted) in enumerate(zip(each.is_read, each.is_counted, strict=True)):
                parts += [(sums.read[:, n], read * a), (sums.counted[:, n], counted * a)]
                parts += [(sums.counted_influences[:, n], each.R * counted)]
            for total, values in parts:
                total += [sum_by(each.rows, v, size) for v in (values, values**2)]
        return sums

    def __add__(self, other: "RowSums") -> "RowSums":
        return RowSums(*(value + getattr(other, name) for name, value in vars(self).items()))
