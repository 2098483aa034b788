"""A basis with the products of flags, for outputs that read a donor's whole row.

A slope rests on how the rows' own columns go together. Donors stand in for recipients in those too,
and a plain basis has the products of numbers alone. A slope also multiplies the outcome by a
number, so an outcome that bends along that number needs its cube.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import combinations

import numpy as np
import polars as pl

from nnquery._arrays import Floats, sum_by
from nnquery._correction.basis import SCORE, Basis, common_levels
from nnquery._correction.score_basis import MOST_BENT
from nnquery._distinct import factorize
from nnquery._matching.axes import Points
from nnquery._thresholds import BASIS_CLIP, COMMON_ROWS, MOST_FLAG_PRODUCTS


class CrossedBasis(Basis):
    """Another basis, and then products of a flag, level or stratum with another covariate.

    The products of learned scores with the columns that are read come right after the linear
    columns, since few donors can afford no more.

    Args:
        factors: a basis whose linear columns are multiplied.
        read: the covariates that the output reads. Each product has one of them, and those with
            two come first.
        exact: for those of them that are in `exact`, each stratum's value.
        strata: the number of donors in each.
        cubes: whether the cubes of the numbers that it reads come before the products.
    """

    def __init__(
        self,
        inner: Basis,
        factors: Basis,
        read: Collection[str],
        exact: Mapping[str, pl.Series],
        strata: Floats,
        *,
        cubes: bool,
    ) -> None:
        self._inner, self._factors = inner, factors
        tables = [(n, t) for n, values in exact.items() for t in _functions_of(values, strata)]
        self._by_stratum = [table for _, table in tables]
        sources = [*factors.sources, *((name, True) for name, _ in tables)]
        scores = [n for n, (name, _) in enumerate(sources) if name == SCORE]
        # A slope along a column rests on its product with the outcome, for which a score stands.
        slopes = [(s, n) for n, (name, _) in enumerate(sources) if name in read for s in scores]
        self._slopes = slopes[:MOST_FLAG_PRODUCTS]
        # With those exact, a spread that only ramps follow would bias a correlation.
        self._squared = scores if slopes and len(scores) <= MOST_BENT else []
        are_slopes = set(slopes)
        ranked = [
            (-(name in read) - (other in read), first, second)
            for (first, (name, is_flag)), (second, (other, is_other_flag)) in combinations(
                enumerate(sources), 2
            )
            if name != other and (is_flag or is_other_flag) and (name in read or other in read)
            if (first, second) not in are_slopes
            # A stratum times one of its own keys is nothing new.
            if None not in (name, other) or exact.keys().isdisjoint((name, other))
        ]
        self._pairs = [pair for _, *pair in sorted(ranked)[:MOST_FLAG_PRODUCTS]]
        self._cubed = [
            n for n, (name, is_flag) in enumerate(sources) if cubes and name in read and not is_flag
        ]
        self.covariates, self.linear = inner.covariates, inner.linear
        self.leading = self.linear + (len(tables) + len(self._slopes) if self._slopes else 0)
        self.plain = inner.width + len(tables) + len(self._slopes) + len(self._squared)
        self.width = self.plain + len(self._cubed) + len(self._pairs)

    def tolerates(self, gaps: Floats, recipients: float) -> bool:
        return self._inner.tolerates(gaps, recipients)

    def of(self, points: Points) -> Floats:
        inner = self._inner.of(points)
        linear = inner if self._factors is self._inner else self._factors.of(points)
        # The strata may each be too small to balance, and then raking would unbalance their keys.
        keys = [table[points.strata] for table in self._by_stratum]
        columns = range(1, self._factors.linear)
        factors = [*(np.clip(linear[:, n], *self._factors.bounds(n)) for n in columns), *keys]
        cubes = (factors[n] * np.minimum(factors[n] ** 2, BASIS_CLIP**2) for n in self._cubed)
        products = (factors[a] * factors[b] for a, b in self._pairs)
        slopes = (linear[:, 1 + score] * factors[n] for score, n in self._slopes)
        squares = (linear[:, 1 + score] ** 2 for score in self._squared)
        first, rest = np.hsplit(inner, [self.linear])
        return np.column_stack([first, *keys, *slopes, *squares, rest, *cubes, *products])


def _functions_of(values: pl.Series, donors: Floats) -> Iterator[Floats]:
    """For each stratum, one of its keys as a standardised number, or as flags of its levels."""
    if not values.dtype.is_numeric():
        _, codes = factorize(values)
        for level in common_levels(sum_by(codes, donors, 0), COMMON_ROWS):
            yield (codes == level).astype(np.float64)
    elif (is_finite := np.isfinite(numbers := values.cast(pl.Float64).to_numpy())).any():
        shares = donors * is_finite / donors[is_finite].sum()
        centred = np.where(is_finite, numbers - shares[is_finite] @ numbers[is_finite], 0)
        if deviation := np.sqrt(shares @ centred**2):
            yield centred / deviation
