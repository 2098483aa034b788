"""The difference of two nearly equal columns, such as a trip's end and start, as a covariate.

A ridge would need two huge coefficients for it, and so settles on none. Nor could it bend along it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats
from nnquery._learning.grids import Column
from nnquery._learning.residuals import Residuals, further_explained
from nnquery._thresholds import DERIVED_OF_OUTCOME, NEARLY_EQUAL

# Pairs are compared on so many rows, and so many of the nearest are tried.
_ROWS, _MOST_TRIED = 500, 10


class Difference(NamedTuple):
    """One number or time less another."""

    first: str
    second: str

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"{self.first} - {self.second}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return self.first, self.second

    def read(self, first: Column, second: Column) -> Column:
        """Its values, in single precision, so that rounding does not part equal ones."""
        with np.errstate(over="ignore"):
            found = (first - second).astype(np.float32).astype(np.float64)
        return np.where(np.isinf(found), first - second, found)


def lacking_differences(
    columns: Mapping[str, Column], fits: Sequence[Residuals]
) -> list[Difference]:
    """The differences of nearly equal columns that explain much of any outcome's residuals."""
    # By name, so that the order of `on` does not decide a sign.
    names = sorted(name for name, column in columns.items() if column.dtype.kind == "f")
    if len(names) < 2:
        return []
    apart = _apart(np.array([columns[name][:_ROWS] for name in names]))
    pairs = np.argwhere(np.triu(apart < NEARLY_EQUAL, 1))
    nearest = pairs[np.argsort(apart[tuple(pairs.T)], kind="stable")[:_MOST_TRIED]]
    fits = [each for each in fits if not each.is_of_absence]

    def tells(difference: Difference) -> bool:
        values, tried = (
            difference.read(*map(columns.__getitem__, difference)),
            len(nearest) * len(fits),
        )
        shares = (further_explained(values[each.rows], each.values, tried) for each in fits)
        return any(share >= DERIVED_OF_OUTCOME for share in shares)

    return list(filter(tells, (Difference(names[a], names[b]) for a, b in nearest)))


@np.errstate(all="ignore")
def _apart(values: Floats) -> Floats:
    """For each two rows: the deviation of their difference, over the lesser of their own."""
    present = (~np.isnan(values)).astype(np.float64)
    # A few placeholders would hide that the others are nearly equal.
    places = (present.sum(axis=1, keepdims=True) * [0.05, 0.5, 0.95]).astype(np.int64)
    low, middle, high = np.take_along_axis(np.sort(values), places, axis=1).T[..., None]
    values = np.nan_to_num(values.clip(low, high) - middle)
    rows = present @ present.T
    means, squares = values @ present.T / rows, values**2 @ present.T / rows
    variances = squares - means**2
    covariances = values @ values.T / rows - means * means.T
    shares = (variances + variances.T - 2 * covariances) / np.minimum(variances, variances.T)
    return np.asarray(np.sqrt(np.abs(shares)).astype(np.float32), np.float64)
