"""What the correction balances under a learned distance."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from nnquery._arrays import Floats
from nnquery._correction.basis import SCORE, Basis
from nnquery._matching.axes import Points
from nnquery._matching.learned.axes import LearnedAxes
from nnquery._matching.margins import Margins

# With more scores than this, as for the levels of a text outcome, only their means are balanced.
MOST_BENT = 3


class ScoreBasis(Basis):
    """A constant, the left-out scores, the close columns and the strata. Then what bends.

    That is ramps along each score, which keep the spread and the tails right; the close columns'
    squares and products; and their products with the scores.
    """

    def __init__(
        self, axes: LearnedAxes, margins: Margins, strata: Floats | None, read: Collection[str] = ()
    ) -> None:
        self._first, self._used = axes.scores, axes.learned.used
        numbers = {name: getattr(margins, name)[axes.scores :] for name in _BY_NUMBER}
        self._close = close = Basis(axes.close, replace(margins, **numbers), strata, read)
        self._bends = strata is not None and len(self._used) <= MOST_BENT
        scores = len(self._used)
        self.covariates, self.linear = close.covariates + scores, close.linear + scores
        self.width = close.width + scores
        # `CrossedBasis` has the products with those that are read.
        close_numbers = enumerate(axes.close.numbers)
        self._crossed = [
            p for p, axis in close_numbers if not (axis.is_binary or axis.name in read)
        ]
        self._crossed = self._crossed if len(self._crossed) <= MOST_BENT else []
        self._axes = axes.close
        if self._bends:
            self.width += sum(len(each.knots) + len(self._crossed) for each in self._used)
        if axes.learned.is_fallback and strata is not None:
            self.covariates = self.linear = self.width = 1
        self.leading, self.plain = self.linear, self.width

    @property
    def sources(self) -> list[tuple[str | None, bool]]:
        return [*[(SCORE, False)] * len(self._used), *self._close.sources][: self.linear - 1]

    def ramps(self, score: int) -> range:
        """The columns in which a score bends, one for each of its knots; or none."""
        if not self._bends:
            return range(0)
        before = sum(len(each.knots) + len(self._crossed) for each in self._used[:score])
        start = self._close.width + len(self._used) + before
        return range(start, start + len(self._used[score].knots))

    def bounds(self, column: int, *, from_reach: float = 0) -> Floats:
        return self._close.bounds(column - len(self._used), from_reach=from_reach)

    def tolerates(self, gaps: Floats, recipients: float) -> bool:
        """Few recipients often lie past their donors, but by less than their own scores' noise."""
        return bool((np.abs(gaps[1 : 1 + len(self._used)]) <= recipients**-0.5).all())

    def of(self, points: Points) -> Floats:
        first = self._first
        own = replace(points, numbers=points.numbers[first:], residues=points.residues[first:])
        constant, *close = self._close.of(own).T
        scores = points.numbers[: len(self._used)]
        columns = [constant, *scores, *close]
        for each, score in zip(self._used, scores, strict=True) if self._bends else ():
            columns += [np.maximum(score - knot, 0) for knot in each.knots]
            for position in self._crossed:
                axis = self._axes.numbers[position]
                columns.append(
                    score * np.tanh((own.numbers[position] - axis.mean) / axis.deviation / 2)
                )
        return np.array(columns[: self.width]).T


_BY_NUMBER = ("least", "most", "above", "values")
