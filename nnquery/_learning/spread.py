"""How far an outcome strays from its prediction, where that depends on what is known of the row.

A row whose postcode no donor has, or which lacks a strong covariate, gets a middling prediction.
So does one that is known to be middling, but to borrow from that would lose the spread. With the
error's standard deviation as a coordinate beside the prediction, the distance between two rows is
Wasserstein's between their normal distributions. The same keeps close a covariate that sets the
spread and not the mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnquery._arrays import Bools, Floats, Ints
from nnquery._learning.basis import Factor, Rows, rounded
from nnquery._learning.effects import Effect
from nnquery._learning.grids import gaps_in
from nnquery._learning.model import Model
from nnquery._learning.small_levels import SmallLevels

# A cause of greater errors counts from this z statistic, and so many causes at most. Together they
# must move the error's deviation by these shares of the prediction's, and of its own mean.
_LEAST_EVIDENCE, _MOST_CAUSES, _LEAST_RANGE, _LEAST_RELATIVE_RANGE = 4.0, 5, 0.25, 0.4
# The same shares for trends, whose standard deviation is judged; and the values read to find them.
_LEAST_TREND, _LEAST_RELATIVE_TREND, _MOST_VALUES = 0.1, 0.15, 1_000_000
_DEVIATION_OVER_MEAN_SIZE = (np.pi / 2) ** 0.5

Values = Bools | Floats
Cause = Callable[[Rows], Values]


@dataclass(frozen=True)
class Spread:
    """The error's standard deviation in units of the score, less a constant.

    Attributes:
        fitted: its values at the rows that the model was fitted to, left out of small levels.
        lone_donors: for each effect among the causes, which of those rows are alone in a level.
    """

    causes: Sequence[Cause]
    slopes: Floats
    fitted: Floats
    lone_donors: Sequence[tuple[Effect, Bools]]

    def of(self, rows: Rows) -> Floats:
        """Its values at other rows."""
        return _total(self.slopes, [cause(rows) for cause in self.causes])


def learn_spread(
    model: Model, rows: Rows, levels: Sequence[SmallLevels], scores: Floats, errors: Floats
) -> Spread | None:
    """The spread of a model's errors, unless it is about the same wherever the prediction is."""
    flags: list[tuple[Cause, Values]] = [
        (effect.is_new, own.is_alone) for effect, own in zip(model.effects, levels, strict=True)
    ]
    for column in sorted({factor.column for term in model.terms for factor in term}):
        for cause in (partial(_lacks, column), partial(_is_zero, column)):
            if (values := cause(rows)).any():
                flags.append((cause, values))
    # Errors that only grow with the prediction need no coordinate of their own.
    sizes, deviation = np.abs(errors), float(errors.std())
    known = np.column_stack([np.ones(rows.size), scores])
    best, slopes = _strongest([values for _, values in flags], sizes, known)
    chosen = [flags[n] for n in best]
    fitted = _total(slopes, [values for _, values in chosen])
    if np.ptp(fitted) < max(_LEAST_RANGE, _LEAST_RELATIVE_RANGE * deviation):
        best, chosen, slopes = best[:0], [], slopes[:0]
    lone = [(model.effects[n], levels[n].is_alone) for n in best if n < len(levels)]
    known = np.column_stack([known, scores**2, *(values for _, values in chosen)])
    trends, rises = _trends(rows, sizes, known, deviation)
    chosen += [(cause, cause(rows)) for cause in trends]
    if not chosen:
        return None
    slopes = np.append(slopes, rises)
    fitted = _total(slopes, [values for _, values in chosen])
    return Spread([cause for cause, _ in chosen], slopes, fitted, lone)


def _trends(
    rows: Rows, sizes: Floats, known: Floats, deviation: float
) -> tuple[list[Cause], Floats]:
    """The ranks of numbers and the flags of levels along which the errors grow, if they do much."""
    tables = (
        (n, g.steps() if g.is_text else g.trends()[:2][-1:]) for n, g in enumerate(rows.grids)
    )
    factors = [Factor(column, table) for column, each in tables for table in each]
    first = slice(_MOST_VALUES // max(len(factors), 1))
    values = list(map(rows.take(first).read, factors))
    best, slopes = _strongest(values, sizes[first], known[first])
    least = max(_LEAST_TREND, _LEAST_RELATIVE_TREND * deviation)
    if np.std(_total(slopes, [values[n] for n in best])) < least:
        return [], slopes[:0]
    return [partial(Rows.read, factor=factors[n]) for n in best], slopes


def _strongest(values: Sequence[Values], sizes: Floats, known: Floats) -> tuple[Ints, Floats]:
    """Which values tell most of the errors' sizes, beyond what is known; and the slopes."""
    both: Floats = np.column_stack([sizes, *values]).astype(np.float64, copy=False)
    both -= known @ np.linalg.lstsq(known, both)[0]
    products = both[:, :1] * both[:, 1:]
    evidence = rounded(np.abs(products.sum(axis=0)) / (np.linalg.norm(products, axis=0) + 1e-9))
    best = np.argsort(-evidence, kind="stable")[:_MOST_CAUSES]
    best = best[evidence[best] > _LEAST_EVIDENCE]
    slopes = np.linalg.lstsq(both[:, best + 1], both[:, 0], rcond=1e-3)[0]
    return best, rounded(slopes * _DEVIATION_OVER_MEAN_SIZE)


def _lacks(column: int, rows: Rows) -> Bools:
    return gaps_in(rows.columns[column])


def _is_zero(column: int, rows: Rows) -> Bools:
    """Among many other numbers, 0 often stands for a gap."""
    grid = rows.grids[column]
    return np.asarray((rows.columns[column] == 0) & (not grid.is_text and not grid.is_complete))


def _total(slopes: Floats, values: Sequence[Values]) -> Floats:
    """Not a matrix product, which may round equal rows differently."""
    return np.asarray(sum(slope * each for slope, each in zip(slopes, values, strict=True)))
