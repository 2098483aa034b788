"""Each level's bands of a number, such as a store's quarters, as a covariate.

Where many levels have each their own slope or trend, no few products could follow them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats, Ints, renumber, sum_by
from nnquery._learning.crossing import left_out_gain
from nnquery._learning.effects import combined
from nnquery._learning.grids import Column
from nnquery._learning.residuals import Residuals
from nnquery._thresholds import FEATURE_OF_OUTCOME, NOISE_FOR_LEVEL_BANDS

# So many rows are read. A key has at least so many levels, and so many rows for each.
_ROWS, _FEWEST_LEVELS, _ROWS_PER_LEVEL = 8_000, 10, 4
# So many keys are tried with so many numbers, cut into so many bands. Each that joins costs a fit.
_MOST_KEYS, _MOST_NUMBERS, _BANDS, _MOST_JOINING = 4, 12, (2, 4, 8), 3


class LevelBands(NamedTuple):
    """A row's value of a `key`, together with the two `cuts` between which its `number` lies."""

    key: str
    number: str
    cuts: tuple[float, ...]

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"bands of {self.number} by {self.key}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return self.key, self.number

    def read(self, key: Column, number: Column) -> Column:
        """Its levels."""
        return combined([key, _band(self.cuts, number)])


def best_level_bands(
    columns: Mapping[str, Column], taken: Sequence[LevelBands], fits: Sequence[Residuals]
) -> Iterator[LevelBands]:
    """Those that predict the most of any fit's residuals, if that is much."""
    gains: dict[LevelBands, np.float32] = {}
    for rows, residuals, _ in fits if len(taken) < _MOST_JOINING else ():
        # What a nearly exact fit leaves is its own error, and small cells would only add to that.
        if residuals.var() > NOISE_FOR_LEVEL_BANDS:
            first = {name: columns[name][rows[:_ROWS]] for name in sorted(columns)}
            for bands, gain in _gains(first, residuals[:_ROWS]):
                gains[bands] = max(gains.get(bands, gain), gain)
    if gains and max(gains.values()) >= FEATURE_OF_OUTCOME:
        yield max(gains, key=gains.__getitem__)


def _gains(
    columns: Mapping[str, Column], residuals: Floats
) -> Iterator[tuple[LevelBands, np.float32]]:
    """The share of the residuals' variance that each predicts, beyond its key's levels."""
    sizes = {name: len(np.unique(column)) for name, column in columns.items()}
    names = sorted(columns, key=lambda name: (columns[name].dtype.kind == "f", -sizes[name]))
    keys = [n for n in names if _FEWEST_LEVELS <= sizes[n] <= len(residuals) / _ROWS_PER_LEVEL]
    numbers = [n for n in names if columns[n].dtype.kind == "f" and sizes[n] > _BANDS[1]]
    offered = [
        (name, cuts, _band(cuts, columns[name]))
        for name in (numbers[:_MOST_NUMBERS] if keys else ())
        for cuts in (_quantiles(columns[name], count) for count in _BANDS)
    ]
    for key in keys[:_MOST_KEYS]:
        level = np.unique(columns[key], return_inverse=True)[1]
        within = residuals - (sum_by(level, residuals, 0) / sum_by(level, None, 0))[level]
        share, ones = within.var() / residuals.var(), np.ones(len(level))
        for number, cuts, band in (each for each in offered if each[0] != key):
            count = len(cuts) + 2
            cell = renumber(level * count + band, sizes[key] * count)[1]
            yield (
                LevelBands(key, number, cuts),
                np.float32(share * left_out_gain(cell, within, ones)),
            )


def _quantiles(number: Column, bands: int) -> tuple[float, ...]:
    cuts = np.nanquantile(number, np.arange(1, bands) / bands, method="lower")
    return tuple(np.unique(cuts).tolist())


def _band(cuts: Sequence[float], number: Column) -> Ints:
    """Gaps have the last."""
    return np.searchsorted([*cuts, np.inf], number)
