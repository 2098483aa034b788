"""Unsquared influences, summed for each result row and cluster, and under each replicate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import Floats, Ints, renumber, sum_by
from nnquery._inference.design.replicate_sums import ReplicateSums
from nnquery._table.batches import add_each
from nnquery._table.samples import Samples

# A unit's sums: of `u` and its square; of the rows behind the result, and the weight of those that
# are its own; and of their part `I` of the table variance. Then come three for each component: `M`,
# and the donors' `e` and their number.
U, SQUARES, ROWS, WEIGHT, NOISE, COMPONENTS = range(6)


class Request(NamedTuple):
    """What is to be summed, for so many result rows.

    Attributes:
        with_variance: whether anything is needed but the replicates' totals.
        with_table: whether the table variance is, cluster by cluster.
    """

    samples: Samples
    size: int
    with_variance: bool = False
    with_table: bool = False
    with_replicates: bool = True


class ClusterSums:
    """Sums that add over shards and batches.

    Attributes:
        products: for each pair of components and each result row, the sums over donors of the
            product of their `e`; of 1; and of the product of their `L`.
        replicates: for each design that has any.
    """

    def __init__(self, request: Request, components: int) -> None:
        self.request, self._width = request, COMPONENTS + 3 * components * request.with_table
        self._parts = [(np.zeros(0, dtype=np.int64), np.zeros((self._width, 0)))]
        self.products = np.zeros((3, components, components, request.size * request.with_table))
        self.replicates = [
            ReplicateSums(request.samples, sample, request.size, with_rank=request.with_variance)
            for sample, design in enumerate(request.samples.designs)
            if design.method and request.with_replicates
        ]

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        total = ClusterSums(self.request, self.products.shape[1])
        total._parts = [self._merged([*self._parts, *other._parts])]
        total.products = self.products + other.products
        total.replicates = add_each(self.replicates, other.replicates)
        return total

    def by_unit(self) -> tuple[Ints, Ints, Floats]:
        """Pairs of a result row and a unit, each once, and their sums."""
        codes, sums = self._merged(self._parts)
        return *np.divmod(codes, max(self.request.samples.units, 1)), sums

    def deviations(self) -> Floats:
        """How far each replicate moves each result row. Those of the first design come first."""
        found = (each.deviations() for each in self.replicates)
        return np.hstack([np.zeros((self.request.size, 0)), *found])

    def add(
        self,
        frame: pl.DataFrame,
        units: Ints,
        positions: Ints,
        rows: Ints,
        amounts: Mapping[int, Floats],
    ) -> None:
        """Add to some of the sums, for some rows of a frame whose `units` are known."""
        samples, unit = self.request.samples, units[positions]
        for each in self.replicates:
            each.add(frame, unit, positions, rows, amounts[U], amounts.get(ROWS))
        if not self.request.with_variance:
            return
        if not all(design.psu or design.method for design in samples.designs):
            amounts = {SQUARES: amounts[U] ** 2, **amounts}
        codes, merged = renumber(rows * samples.units + unit, self.request.size * samples.units)
        sums = np.zeros((self._width, len(codes)))
        for position, amount in amounts.items():
            sums[position] = sum_by(merged, amount, len(codes))
        self._parts.append((codes, sums))
        self._check_room(self._parts)

    def _check_room(self, parts: Sequence[tuple[Ints, Floats]]) -> None:
        """For merging them, which takes more than they do."""
        _limits.check_memory(
            sum(len(codes) for codes, _ in parts),
            48 + 16 * self._width,
            "pairs of a group and a cluster for the intervals",
            "Many groups share the same tied donors. Use fewer groups, or add the key to `exact`.",
        )

    def _merged(self, parts: Sequence[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
        self._check_room(parts)
        codes, sums = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        codes, merged = renumber(codes, self.request.size * self.request.samples.units)
        return codes, np.array([sum_by(merged, amounts, len(codes)) for amounts in sums])
