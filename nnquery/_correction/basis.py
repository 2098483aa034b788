"""The functions of the covariates whose means a bias correction balances."""

import numpy as np

from nnquery._arrays import Floats, Ints, sum_by
from nnquery._matching.axes import Axes, Points

# Unclipped squares extrapolate wildly on skewed columns.
_CLIP = 2.5
# Raking cannot reach a mean that rests on a few donors, so rare gaps and levels are left out.
_COMMON_ROWS, _COMMON_SHARE = 20, 0.025
_MOST_COLUMNS = 350


class Basis:
    """A constant, the covariates, the strata, then squares and products of the numeric ones.

    Attributes:
        covariates: the number of columns up to the last covariate.
        linear: the number up to the last stratum.
        width: the number in all.
    """

    def __init__(self, axes: Axes, sites: Points, sizes: Floats, *, extended: bool) -> None:
        """Choose the columns from the donors. Unless `extended`, they end with the covariates."""
        self._axes = axes
        donors = float(sizes.sum())
        enough = max(_COMMON_ROWS, _COMMON_SHARE * donors)

        def common(codes: Ints) -> Ints:
            counts = sum_by(codes, sizes, 1)
            is_common = (counts >= enough) & (donors - counts >= enough)
            if counts[~is_common].sum() < enough:
                # Indicators of all the other levels would single out the rare ones after all.
                is_common[np.argmax(counts)] = False
            return np.flatnonzero(is_common)

        self._curved: list[int] = []
        self._numbers: list[int] = []
        for position, (axis, values) in enumerate(zip(axes.numbers, sites.numbers, strict=True)):
            profile = axis.profile
            if not axis.marks_gaps and not (profile.whole and profile.most - profile.least == 1):
                self._curved.append(len(self._numbers))
                self._numbers.append(position)
            elif len(common((values > axis.mean).astype(np.int64))):
                self._numbers.append(position)
        self._levels = [common(codes) for codes in sites.levels]
        self._strata = np.zeros(0, dtype=np.int64)
        if extended and sites.strata is not None:
            self._strata = common(sites.strata)
        self.covariates = 1 + len(self._numbers) + sum(map(len, self._levels))
        self.linear = self.covariates + len(self._strata)
        curved = len(self._curved)
        self.width = self.linear + curved * (curved + 1) // 2
        if not extended or self.width > _MOST_COLUMNS:
            self._curved, self.width = [], self.linear

    def of(self, points: Points) -> Floats:
        """A row for each point."""
        matrix = np.empty((points.size, self.width), order="F")
        columns = iter(matrix.T)
        next(columns)[:] = 1
        for position in self._numbers:
            axis = self._axes.numbers[position]
            next(columns)[:] = (points.numbers[position] - axis.mean) / axis.deviation
        for codes, levels in (
            *zip(points.levels, self._levels, strict=True),
            (points.strata, self._strata),
        ):
            for level in levels:
                next(columns)[:] = codes == level
        clipped = [np.clip(matrix[:, 1 + column], -_CLIP, _CLIP) for column in self._curved]
        for position, first in enumerate(clipped):
            for second in clipped[position:]:
                np.multiply(first, second, out=next(columns))
        return matrix
