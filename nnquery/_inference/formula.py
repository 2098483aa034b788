"""The expression around an output's aggregates, at other values than the estimates."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Floats
from nnquery._execution.groups import Grouping
from nnquery._planning.plan import PlannedOutput

# Shares of the way from one limit to the other. The outer pairs show a turn close to a limit.
_BETWEEN_LIMITS = np.array([0, 1e-4, *np.arange(1, 8) / 8, 1 - 1e-4, 1])[:, None]


class Formula(NamedTuple):
    """A `function` that only its engine can run, with the `keys` of the result rows."""

    function: Callable[[Sequence[Any]], Any]
    keys: Sequence[pl.Series]

    @classmethod
    def of(cls, output: PlannedOutput, grouping: Grouping) -> "Formula | None":
        """None if the output is its only aggregate."""
        function = output.output.formula
        return None if function is None else cls(function, grouping.keys)

    def at(self, values: Sequence[Floats]) -> Floats:
        """Its results, in one call of the engine. NaN in a trial that the engine refuses.

        Each aggregate has a column for each result row, and a row for each trial or one for all.
        """
        values = np.broadcast_arrays(*map(np.atleast_2d, values))
        trials, size = values[0].shape
        keys = [key.gather(np.tile(np.arange(size), trials)) for key in self.keys]
        inputs = [pl.Series(each.ravel(), nan_to_null=True) for each in values]
        try:
            results = pl.Series(self.function([*keys, *inputs]))
        except pl.exceptions.InvalidOperationError:
            # The estimates passed, but a trial may take a root below 0, which a cast then refuses.
            if trials == 1:
                return np.full((1, size), np.nan)
            return np.concatenate([self.at(trial) for trial in zip(*values, strict=True)])
        return results.cast(pl.Float64).to_numpy().reshape(trials, size)

    def moving(self, values: Sequence[Floats], position: int, trials: Floats) -> Floats:
        """Its results with one aggregate at some trial values, and the others as they are."""
        return self.at([trials if n == position else each for n, each in enumerate(values)])

    @np.errstate(invalid="ignore")
    def at_limits(self, limits: Floats, otherwise: Floats) -> Floats:
        """Its limits from those of its only aggregate, where it rises or falls between them."""
        results = self.at([limits[0] + _BETWEEN_LIMITS * (limits[1] - limits[0])])
        steps = np.diff(results, axis=0)
        is_monotone = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
        return np.where(is_monotone, np.sort(results[[0, -1]], axis=0), otherwise)
