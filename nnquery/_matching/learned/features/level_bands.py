"""Each level's bands of a number, such as a store's quarters, as a covariate.

Where many levels have each their own slope or trend, no few products could follow them.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats, Ints, ratio, renumber, sum_by
from nnquery._learning.crossing import left_out_gain
from nnquery._learning.effects import combined
from nnquery._learning.grids import Column
from nnquery._learning.residuals import Residuals, best_of
from nnquery._matching.learned.features.keys import Keyed, are_shared
from nnquery._thresholds import FEATURE_OF_OUTCOME

# So many rows are read, and a number is cut into so many bands.
_ROWS, _BANDS = 12_000, (2, 4, 8)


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
    columns: Mapping[str, Column], keyed: Keyed, fits: Sequence[Residuals]
) -> list[LevelBands]:
    """Those that predict the most of any fit's residuals, if that is much."""
    return best_of(
        (bands, gain)
        for fit in fits
        for bands, gain in _gains(columns, keyed, fit.rows[:_ROWS], fit.values[:_ROWS])
        if gain >= FEATURE_OF_OUTCOME
        and are_shared(bands.read(*map(columns.__getitem__, bands.columns)), fit.rows)
    )


def _gains(
    columns: Mapping[str, Column], keyed: Keyed, rows: Ints, residuals: Floats
) -> Iterator[tuple[LevelBands, float]]:
    """The share of the residuals' variance that each predicts, beyond its key's levels."""

    @cache
    def cut(number: str, count: int) -> tuple[tuple[float, ...], Ints]:
        return (cuts := _quantiles(columns[number], count)), _band(cuts, columns[number][rows])

    for key, codes in keyed.keys.items():
        level, size = codes[rows], int(codes.max()) + 1
        within = (
            residuals - ratio(*(sum_by(level, each, size) for each in (residuals, None)))[level]
        )
        share, ones = within.var() / residuals.var(), np.ones(len(level))
        for number in (each for each in keyed.numbers if each != key):
            for count in _BANDS:
                cuts, band = cut(number, count)
                cell = renumber(level * (count + 1) + band, size * (count + 1))[1]
                yield LevelBands(key, number, cuts), share * left_out_gain(cell, within, ones)


def _quantiles(number: Column, bands: int) -> tuple[float, ...]:
    cuts = np.nanquantile(number, np.arange(1, bands) / bands, method="lower")
    return tuple(np.unique(cuts).tolist())


def _band(cuts: Sequence[float], number: Column) -> Ints:
    """Gaps have the last."""
    return np.searchsorted([*cuts, np.inf], number)
