"""A number's distance from its key's mean, such as a price's from its article's, as a covariate.

Neither column tells anything alone, so a fit never finds the slope and the levels' means that would
cancel it. This is Mundlak's device for panels.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from nnquery._arrays import Floats, Ints, ratio, sum_by
from nnquery._learning.grids import Column, position_in
from nnquery._learning.sampling import hash_rows
from nnquery._matching.learned.features.keys import Keyed
from nnquery._thresholds import WITHIN_KEY

_MOST_TRIED, _TREND, _FOLDS = 10, 0.7, 8


@dataclass(frozen=True, eq=False)
class Deviation:
    """A `number` less its mean at each of a `key`'s sorted `levels`; or their logarithms.

    A sampled row would lie nearer its own mean than any other row does. So a row's number puts it
    in a fold, and each level has for each fold the `means` of the others. A last row of NaN stands
    for any other level.
    """

    key: str
    number: str
    levels: Column
    means: Floats
    is_relative: bool
    unit: float

    @classmethod
    def of(
        cls, key: str, number: str, columns: Mapping[str, Column], is_relative: bool, unit: float
    ) -> "Deviation":
        """From a sample."""
        is_known = ~np.isnan(columns[number])
        levels, level = np.unique(columns[key][is_known], return_inverse=True)
        cell = level * _FOLDS + _fold(known := columns[number][is_known])
        totals, counts = (
            sum_by(cell, each, len(levels) * _FOLDS).reshape(-1, _FOLDS)
            for each in (_scaled(known, is_relative), None)
        )
        others, count = (each.sum(axis=1, keepdims=True) - each for each in (totals, counts))
        means = np.vstack([np.where(count > 0, ratio(others, count), np.nan), [np.nan] * _FOLDS])
        return cls(key, number, cast(Column, levels), means, is_relative, unit)

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"{self.number} {'over' if self.is_relative else 'less'} its mean by {self.key}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return self.key, self.number

    def read(self, key: Column, number: Column) -> Column:
        """Its values, in single precision. They are 0 where a level has no mean."""
        mean = self.means[position_in(self.levels, key), _fold(number)]
        found = (_scaled(number, self.is_relative) - mean) / self.unit
        found = np.where(np.isnan(mean), 0, found.clip(-1e30, 1e30))
        return found.astype(np.float32).astype(np.float64)


def mostly_between(columns: Mapping[str, Column], keyed: Keyed) -> list[Deviation]:
    """Those of the numbers that vary within a key's levels, but least beside their whole spread."""
    if not keyed.keys:
        return []
    found = (each for number in keyed.numbers for each in _within(number, columns, keyed))
    best: dict[str, _Candidate] = {}
    for each in sorted(found, key=lambda each: np.float32(each.share)):
        best.setdefault(each.number, each)
    return [
        Deviation.of(each.key, each.number, columns, each.is_relative, each.within)
        for each in list(best.values())[:_MOST_TRIED]
    ]


class _Candidate(NamedTuple):
    """A deviation's spread `within` the levels, and the `share` that this is of the whole."""

    key: str
    number: str
    is_relative: bool
    within: float
    share: float


def _within(number: str, columns: Mapping[str, Column], keyed: Keyed) -> Iterator[_Candidate]:
    """A number's deviations that keep little of its spread."""
    is_known = ~np.isnan(columns[number])
    known = columns[number][is_known]
    for is_relative in (False, True) if known.min() > 0 else (False,):
        values = _scaled(known, is_relative)
        spread = _spread(values - values.mean(), len(values) - 1)
        for key, codes in (each for each in keyed.keys.items() if each[0] != number):
            counts = sum_by(level := codes[is_known], None, 0)
            means = ratio(sum_by(level, values, 0), counts)
            within = _spread(values - means[level], len(values) - int((counts > 0).sum()))
            if not WITHIN_KEY[0] * spread < within < WITHIN_KEY[1] * spread:
                continue
            # Means that rise or fall with a numeric key are left to its curve.
            is_text = columns[key].dtype.kind != "f"
            if is_text or abs(np.corrcoef(level, values / spread)[0, 1]) < _TREND:
                yield _Candidate(key, number, is_relative, within, within / spread)


def _fold(number: Column) -> Ints:
    return (hash_rows([number], len(number)) % _FOLDS).astype(np.int64)


def _scaled(number: Column, is_relative: bool) -> Floats:
    values = np.asarray(number, np.float64)
    return np.log(np.where(values > 0, values, np.nan)) if is_relative else values


def _spread(steps: Floats, freedom: int) -> float:
    """About their mean size, allowing for the means that were taken from them."""
    return float(np.abs(steps).sum() / np.sqrt(len(steps) * max(freedom, 1)))
