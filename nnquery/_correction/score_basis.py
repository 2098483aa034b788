"""What the correction balances under a learned distance."""

from dataclasses import replace

import numpy as np

from nnquery._arrays import Floats
from nnquery._correction.basis import Basis
from nnquery._matching.axes import Points
from nnquery._matching.learned.axes import LearnedAxes
from nnquery._matching.margins import Margins
from nnquery._thresholds import BASIS_CLIP

# With more scores than this, as for the levels of a text outcome, only their means are balanced.
_MOST_BENT = 3
_MOST_PAIRS = 60


class ScoreBasis(Basis):
    """A constant, the left-out scores, the close columns and the strata. Then what bends.

    That is ramps along each score, which keep the spread and the tails right; and the products of
    the close columns with each other and the scores, on which a slope or a correlation rests.
    """

    def __init__(self, axes: LearnedAxes, margins: Margins, strata: Floats | None) -> None:
        self._first, self._used = axes.scores, axes.learned.used
        numbers = {name: getattr(margins, name)[axes.scores :] for name in _BY_NUMBER}
        self._close = close = Basis(axes.close, replace(margins, **numbers), strata)
        self._bends = strata is not None and len(self._used) <= _MOST_BENT
        scores = len(self._used)
        self.covariates, self.linear = close.covariates + scores, close.linear + scores
        self.width = close.width + scores
        self._crossed = [p for p, axis in enumerate(axes.close.numbers) if not axis.is_binary]
        self._crossed = self._crossed if len(self._crossed) <= _MOST_BENT else []
        self._axes = axes.close
        if self._bends:
            self.width += sum(len(each.knots) + len(self._crossed) for each in self._used)
        self._pairs = [] if strata is None else _with_flags(close, scores)
        self.width += len(self._pairs)
        if axes.learned.is_fallback and strata is not None:
            self.covariates = self.linear = self.width = 1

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
        for pair in self._pairs:
            first_column, second = (np.clip(columns[n], -BASIS_CLIP, BASIS_CLIP) for n in pair)
            columns.append(first_column * second)
        return np.array(columns[: self.width]).T


def _with_flags(close: Basis, scores: int) -> list[tuple[int, int]]:
    """Pairs of columns: each flag, level or stratum, with each score and other close column."""
    sources = dict(enumerate(close.sources, start=1 + scores))
    flags = [column for column in sources if column - 1 - scores not in close.curved]
    pairs = [
        (flag, other)
        for flag in flags
        for other in range(1, close.linear + scores)
        if sources.get(other) != sources[flag] and (other < flag or other not in flags)
    ]
    return pairs if close.covariates > 1 and len(pairs) <= _MOST_PAIRS else []


_BY_NUMBER = ("least", "most", "above", "values")
