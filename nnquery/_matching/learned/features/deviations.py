"""A number's distance from its key's mean, such as a price's from its article's, as a covariate.

Neither column tells anything alone, so a fit never finds the slope and the levels' means that would
cancel it. This is Mundlak's device for panels.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from nnquery._arrays import Floats, ratio, sum_by
from nnquery._learning.grids import Column, position_in
from nnquery._matching.learned.features.keys import Keyed
from nnquery._thresholds import WITHIN_KEY

_MOST_TRIED, _TREND = 10, 0.7


@dataclass(frozen=True, eq=False)
class Deviation:
    """A `number` less its mean at each of a `key`'s sorted `levels`; or their logarithms."""

    key: str
    number: str
    levels: Column
    means: Floats
    is_relative: bool

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"{self.number} {'over' if self.is_relative else 'less'} its mean by {self.key}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return self.key, self.number

    def read(self, key: Column, number: Column) -> Column:
        """Its values. A row of a new level is at that level's mean."""
        position = position_in(self.levels, key)
        found = _scaled(number, self.is_relative) - self.means.take(position, mode="clip")
        return np.where(position < len(self.levels), found, 0).astype(np.float32).astype(np.float64)


def mostly_between(columns: Mapping[str, Column], keyed: Keyed) -> list[Deviation]:
    """Those of the numbers that vary within a key's levels, but least beside their whole spread."""
    found = (pair for number in keyed.numbers for pair in _within(number, columns, keyed))
    best: dict[str, Deviation] = {}
    for _, each in sorted(found, key=lambda pair: np.float32(pair[0])):
        best.setdefault(each.number, each)
    return list(best.values())[:_MOST_TRIED]


def _within(
    number: str, columns: Mapping[str, Column], keyed: Keyed
) -> Iterator[tuple[float, Deviation]]:
    """A number's deviations that keep little of its spread, each with that share."""
    is_known = ~np.isnan(columns[number])
    known = columns[number][is_known]
    for is_relative in (False, True)[: 1 + (known.min() > 0)] if keyed.keys else ():
        values = _scaled(known, is_relative)
        spread = _spread(values - values.mean(), len(values) - 1)
        for key, codes in (each for each in keyed.keys.items() if each[0] != number):
            counts = sum_by(level := codes[is_known], None, 0)
            means, seen = ratio(sum_by(level, values, 0), counts), np.flatnonzero(counts)
            within = _spread(values - means[level], len(values) - len(seen))
            if WITHIN_KEY[0] * spread < within < WITHIN_KEY[1] * spread:
                levels = cast(Column, np.unique(columns[key])[seen])
                # Means that rise or fall with a numeric key are left to its curve.
                if levels.dtype.kind != "f" or abs(np.corrcoef(level, values)[0, 1]) < _TREND:
                    yield within / spread, Deviation(key, number, levels, means[seen], is_relative)


def _scaled(number: Column, is_relative: bool) -> Floats:
    values = np.asarray(number, np.float64)
    return np.log(np.where(values > 0, values, np.nan)) if is_relative else values


def _spread(steps: Floats, freedom: int) -> float:
    """About their mean size, allowing for the means that were taken from them."""
    return float(np.abs(steps).sum() / np.sqrt(len(steps) * max(freedom, 1)))
