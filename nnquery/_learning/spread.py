"""How far an outcome strays from its prediction, where that depends on what is known of the row.

A row whose postcode no donor has, or which lacks a strong covariate, gets a middling prediction.
So does one that is known to be middling, but to borrow from that would lose the spread. With the
error's standard deviation as a coordinate beside the prediction, the distance between two rows is
Wasserstein's between their normal distributions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnquery._arrays import Bools, Floats
from nnquery._learning.basis import Rows, rounded
from nnquery._learning.effects import Effect
from nnquery._learning.grids import gaps_in
from nnquery._learning.model import Model
from nnquery._learning.small_levels import SmallLevels

# A cause of greater errors counts from this z statistic, and so many causes at most. Together they
# must move the error's deviation by these shares of the prediction's, and of its own mean.
_LEAST_EVIDENCE, _MOST_CAUSES, _LEAST_RANGE, _LEAST_RELATIVE_RANGE = 4.0, 5, 0.25, 0.4
_DEVIATION_OVER_MEAN_SIZE = (np.pi / 2) ** 0.5

Cause = Callable[[Rows], Bools]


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
    """The spread of a model's errors, unless gaps and unknown effects leave it about the same."""
    found: list[tuple[Cause, Bools]] = [
        (effect.is_new, own.is_alone) for effect, own in zip(model.effects, levels, strict=True)
    ]
    for column in sorted({factor.column for term in model.terms for factor in term}):
        for cause in (partial(_lacks, column), partial(_is_zero, column)):
            if (values := cause(rows)).any():
                found.append((cause, values))
    if not found:
        return None
    # Errors that only grow with the prediction need no coordinate of their own.
    known = np.column_stack([np.ones(rows.size), scores])
    both = np.column_stack([np.abs(errors), *(values for _, values in found)])
    both -= known @ np.linalg.lstsq(known, both)[0]
    products = both[:, :1] * both[:, 1:]
    evidence = rounded(np.abs(products.sum(axis=0)) / (np.linalg.norm(products, axis=0) + 1e-9))
    best = np.argsort(-evidence, kind="stable")[:_MOST_CAUSES]
    if not len(best := best[evidence[best] > _LEAST_EVIDENCE]):
        return None
    slopes = np.linalg.lstsq(both[:, best + 1], both[:, 0], rcond=1e-3)[0]
    slopes = rounded(slopes * _DEVIATION_OVER_MEAN_SIZE)
    causes, fitted = [found[n][0] for n in best], _total(slopes, [found[n][1] for n in best])
    least = max(_LEAST_RANGE, _LEAST_RELATIVE_RANGE * float(errors.std()))
    lone = [(model.effects[n], levels[n].is_alone) for n in best if n < len(levels)]
    return Spread(causes, slopes, fitted, lone) if np.ptp(fitted) >= least else None


def _lacks(column: int, rows: Rows) -> Bools:
    return gaps_in(rows.columns[column])


def _is_zero(column: int, rows: Rows) -> Bools:
    """Among many other numbers, 0 often stands for a gap."""
    grid = rows.grids[column]
    return np.asarray((rows.columns[column] == 0) & (not grid.is_text and not grid.is_complete))


def _total(slopes: Floats, values: Sequence[Bools]) -> Floats:
    """Not a matrix product, which may round equal rows differently."""
    return np.asarray(sum(slope * each for slope, each in zip(slopes, values, strict=True)))
