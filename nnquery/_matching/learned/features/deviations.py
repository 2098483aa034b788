"""A number's distance from its key's mean, such as a price's from its article's, as a covariate.

Neither column tells anything alone, so a fit never finds the slope and the levels' means that would
cancel it. This is Mundlak's device for panels.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from nnquery._arrays import Bools, Floats, ratio, sum_by
from nnquery._learning.grids import Column, position_in
from nnquery._matching.learned.features.keys import Keyed
from nnquery._thresholds import WITHIN_KEY

_MOST_TRIED, _TREND, _STEPS = 10, 0.7, 2**20


@dataclass(frozen=True, eq=False)
class KeyTotals:
    """The `totals` and `counts` of a number at each of a key's sorted `levels`."""

    levels: Column
    totals: Floats
    counts: Floats

    @classmethod
    def of(cls, key: Column, totals: Floats, counts: Floats) -> "KeyTotals":
        """From those of some rows, whose keys may repeat."""
        levels, level = np.unique(key, return_inverse=True)
        return cls(cast(Column, levels), *(sum_by(level, x, len(levels)) for x in (totals, counts)))

    def __add__(self, other: "KeyTotals") -> "KeyTotals":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return KeyTotals.of(*map(np.concatenate, pairs))

    def at(self, key: Column) -> tuple[Floats, Floats]:
        """The total and the count of each row's level, or 0."""
        position = position_in(self.levels, key)
        return np.append(self.totals, 0)[position], np.append(self.counts, 0)[position]


class Deviation(NamedTuple):
    """A `number` less its mean at its level of a `key`, in some `unit`; or their logarithms.

    It is tried on the sample's means, and joins with the whole table's: a sampled row would lie
    nearer to the sample's than any other row does.
    """

    key: str
    number: str
    is_relative: bool
    unit: float
    known: KeyTotals

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"{self.number} {'over' if self.is_relative else 'less'} its mean by {self.key}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return self.key, self.number

    def totals(self, key: Column, number: Column) -> KeyTotals:
        """Those of some rows."""
        return _totals(key, _scaled(number, self.is_relative))

    def read(self, key: Column, number: Column, *, is_new: Bools | bool = False) -> Column:
        """Its values, which are 0 where a level has no mean.

        A new row joins its level's mean, or it would lie further from that than the table's do.
        """
        total, count = self.known.at(key)
        found = ratio(count * _scaled(number, self.is_relative) - total, count + is_new) / self.unit
        # Rounding hides the order in which the totals were added.
        return np.where(count > 0, np.round(found.clip(-1e30, 1e30) * _STEPS) / _STEPS, 0)


def mostly_between(columns: Mapping[str, Column], keyed: Keyed) -> list[Deviation]:
    """Those of the numbers that vary within a key's levels, but least beside their whole spread."""
    if not keyed.keys:
        return []
    found = (each for number in keyed.numbers for each in _within(number, columns, keyed))
    best: dict[str, _Candidate] = {}
    for each in sorted(found, key=lambda each: np.float32(each.share)):
        best.setdefault(each.number, each)
    return [each.built(columns) for each in list(best.values())[:_MOST_TRIED]]


class _Candidate(NamedTuple):
    """A deviation's spread `within` the levels, and the `share` that this is of the whole."""

    key: str
    number: str
    is_relative: bool
    within: float
    share: float

    def built(self, columns: Mapping[str, Column]) -> Deviation:
        known = _totals(columns[self.key], _scaled(columns[self.number], self.is_relative))
        return Deviation(self.key, self.number, self.is_relative, self.within, known)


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


def _totals(key: Column, values: Floats) -> KeyTotals:
    is_known = ~np.isnan(values)
    return KeyTotals.of(key[is_known], values[is_known], np.ones(is_known.sum()))


def _scaled(number: Column, is_relative: bool) -> Floats:
    values = np.asarray(number, np.float64)
    return np.log(np.where(values > 0, values, np.nan)) if is_relative else values


def _spread(steps: Floats, freedom: int) -> float:
    """About their mean size, allowing for the means that were taken from them."""
    return float(np.abs(steps).sum() / np.sqrt(len(steps) * max(freedom, 1)))
