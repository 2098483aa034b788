"""The functions of the covariates whose means a bias correction balances."""

from collections.abc import Collection

import numpy as np

from nnquery._arrays import Floats, Ints
from nnquery._matching.axes import Axes, Points
from nnquery._matching.margins import Margins, fewest_of_common_level
from nnquery._thresholds import (
    BASIS_CLIP,
    BIAS_CROSSED,
    LONG_REACH,
    MOST_BASIS_COLUMNS,
    RANGE_MARGIN,
)

# Among the `sources`, the name of a learned score.
SCORE = ""


class Basis:
    """A constant, the covariates, the strata, then squares and products of the numeric ones.

    Attributes:
        covariates: the number of columns up to the last covariate.
        linear: the number up to the last stratum.
        leading: the number that few donors are raked on, as far as they go.
        plain: the number before any products of flags.
        width: the number in all.
    """

    def __init__(
        self, axes: Axes, margins: Margins, strata: Floats | None, read: Collection[str] = ()
    ) -> None:
        """Choose the columns from the donors.

        Args:
            strata: the number of donors in each. If None, as when the basis only serves to
                estimate a bias, it has no strata, and products only if they are few.
            read: the covariates on whose tails and rare values a slope rests.
        """
        self._axes, donors = axes, margins.donors

        def common(counts: Floats, name: str | None = None) -> Ints:
            return common_levels(counts, fewest_of_common_level(counts, is_read=name in read))

        self._curved: list[int] = []
        self._numbers: list[int] = []
        for position, (axis, above) in enumerate(zip(axes.numbers, margins.above, strict=True)):
            if not axis.is_binary:
                self._curved.append(len(self._numbers))
                self._numbers.append(position)
            elif len(common(np.array([donors - above, above]), axis.name)):
                self._numbers.append(position)
        self._levels = list(map(common, margins.levels, (axis.name for axis in axes.levels)))
        self._strata = common(np.zeros(0) if strata is None else strata)
        self.covariates = 1 + len(self._numbers) + sum(map(len, self._levels))
        self.linear = self.covariates + len(self._strata)
        curved = len(self._curved)
        crosses = strata is not None or curved <= BIAS_CROSSED
        self._partners = curved if crosses else 1
        self.width = self.linear + (curved * (curved + 1) // 2 if crosses else curved)
        if self.width > MOST_BASIS_COLUMNS:
            self._curved, self.width = [], self.linear
        self.leading, self.plain = self.linear, self.width
        self._ranges = {
            column: (np.array([margins.least[n], margins.most[n]]) - axis.mean) / axis.deviation
            for column, n in enumerate(self._numbers, start=1)
            if (axis := axes.numbers[n]).name in read
        }

    @property
    def sources(self) -> list[tuple[str | None, bool]]:
        """Each linear column after the constant: its covariate, and whether it has two values.

        A stratum's covariate is None.
        """
        numbers = (self._axes.numbers[position] for position in self._numbers)
        levels = zip(self._axes.levels, self._levels, strict=True)
        return [
            *((axis.name, axis.is_binary) for axis in numbers),
            *((axis.name, True) for axis, common in levels for _ in common),
            *((None, True) for _ in self._strata),
        ]

    def tolerates(self, gaps: Floats, recipients: float) -> bool:
        """Whether the gaps in its means that a partial raking leaves are of no account."""
        return False

    def bounds(self, column: int, *, from_reach: float = 0) -> Floats:
        """Where a linear column is clipped as a factor of products.

        One that a slope rests on is bounded by its donors' range, if that passes some reach.
        """
        if np.abs(whole := self._ranges.get(column, np.zeros(2))).max() > from_reach:
            return np.asarray(RANGE_MARGIN * whole)
        return np.array([-BASIS_CLIP, BASIS_CLIP])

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
        clipped = [
            np.clip(matrix[:, 1 + column], *self.bounds(1 + column, from_reach=LONG_REACH))
            for column in self._curved
        ]
        for position, first in enumerate(clipped):
            for second in clipped[position : position + self._partners]:
                np.multiply(first, second, out=next(columns))
        return matrix


def common_levels(counts: Floats, enough: float) -> Ints:
    """The levels that enough donors have, and enough lack."""
    is_common = (counts >= enough) & (counts.sum() - counts >= enough)
    if len(counts) and counts[~is_common].sum() < enough:
        # Indicators of all the other levels would single out the rare ones after all.
        is_common[np.argmax(counts)] = False
    return np.flatnonzero(is_common)
