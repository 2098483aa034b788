"""A basis with the products of flags, for outputs that read a donor's whole row.

A slope rests on how the rows' own columns go together. Donors stand in for recipients in those too,
and a plain basis has the products of numbers alone.
"""

from collections.abc import Collection
from itertools import combinations

import numpy as np

from nnquery._arrays import Floats
from nnquery._correction.basis import Basis
from nnquery._matching.axes import Points
from nnquery._thresholds import BASIS_CLIP, MOST_FLAG_PRODUCTS


class CrossedBasis(Basis):
    """Another basis, and then products of a flag, level or stratum with another covariate.

    Args:
        factors: a basis whose linear columns are multiplied.
        read: the covariates that the output reads, with None for the strata. Each product has
            one of them, and those with two come first.
    """

    def __init__(self, inner: Basis, factors: Basis, read: Collection[str | None]) -> None:
        self._inner, self._factors = inner, factors
        ranked = [
            (-(name in read) - (other in read), first, second)
            for (first, (name, is_flag)), (second, (other, is_other_flag)) in combinations(
                enumerate(factors.sources, start=1), 2
            )
            if name != other and (is_flag or is_other_flag) and (name in read or other in read)
        ]
        self._pairs = [pair for _, *pair in sorted(ranked)[:MOST_FLAG_PRODUCTS]]
        self.covariates, self.linear = inner.covariates, inner.linear
        self.width = inner.width + len(self._pairs)

    def tolerates(self, gaps: Floats, recipients: float) -> bool:
        return self._inner.tolerates(gaps, recipients)

    def of(self, points: Points) -> Floats:
        inner = self._inner.of(points)
        factors = inner if self._factors is self._inner else self._factors.of(points)
        clipped = np.clip(factors[:, : self._factors.linear], -BASIS_CLIP, BASIS_CLIP)
        return np.column_stack([inner, *(clipped[:, pair].prod(axis=1) for pair in self._pairs)])
