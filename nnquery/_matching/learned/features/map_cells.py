"""Squares of the map as a covariate, for columns that are named as a latitude and a longitude.

Curves and a few products cannot follow prices from one neighbourhood to the next, but the squares'
shrunken means can. Among all pairs of columns, such a search would cost too much.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._learning.crossing import left_out_gain
from nnquery._learning.effects import combined
from nnquery._learning.grids import NULL, Column
from nnquery._learning.residuals import Residuals, best_of
from nnquery._matching.selection import in_words

_NORTH, _EAST = ("lat", "latitude", "northing"), ("lon", "long", "lng", "longitude", "easting")
# How many squares may lie between two quantiles of the rows.
_ACROSS, _ENDS = (8, 16, 32, 64, 128), ((0.05, 0.95), (0.25, 0.75))


class MapCell(NamedTuple):
    """The square, with sides of some `size`, in which two coordinates put a row."""

    north: str
    east: str
    size: float

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"squares of {self.size:g} in {self.north} and {self.east}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return self.north, self.east

    def read(self, north: Column, east: Column) -> Column:
        """Its levels."""
        codes = combined([np.floor(north / self.size), np.floor(east / self.size)])
        return np.where(np.isnan(north + east), NULL, codes).astype(np.int64)


def coordinates(columns: Mapping[str, Column]) -> Iterator[tuple[str, str]]:
    """The pairs of numbers whose names differ only as `pickup_lat` and `pickup_lon` do."""

    def by_rest(words: Sequence[str]) -> dict[tuple[str, ...], str]:
        found = {}
        for name in sorted(name for name, column in columns.items() if column.dtype.kind == "f"):
            parts = re.findall(r"[a-z]+|\d+", in_words(name))
            if len(rest := tuple(part for part in parts if part not in words)) < len(parts):
                found[rest] = name
        return found

    east = by_rest(_EAST)
    return ((name, east[rest]) for rest, name in by_rest(_NORTH).items() if rest in east)


def best_cell(
    north: str, east: str, columns: Mapping[str, Column], fits: Sequence[Residuals]
) -> list[MapCell]:
    """The size of square that predicts the most of any fit's residuals, if that is much."""
    both = np.array([columns[north], columns[east]])
    both = both[:, ~np.isnan(both).any(axis=0)]
    if not both.size:
        return []
    # The quartiles are for a table with a second city, or with placeholders at 0.
    spans = (np.ptp(np.quantile(both, ends, axis=1), axis=0).max() for ends in _ENDS)
    # Powers of two keep the squares in place, whichever rows were drawn.
    sizes = {2.0 ** round(np.log2(span / n)) for span in spans if span for n in _ACROSS}
    gains = []
    for cell in (MapCell(north, east, size) for size in sorted(sizes)):
        levels = cell.read(columns[north], columns[east])
        for each in fits:
            position = np.unique(levels[each.rows], return_inverse=True)[1]
            gains.append((cell, left_out_gain(position, each.values, np.ones(len(position)))))
    return best_of(gains)
