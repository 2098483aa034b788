"""The keys and the numbers that may tell only together, as a store and a date do."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Ints
from nnquery._learning.grids import Column
from nnquery._thresholds import NEW_LEVELS

# A key has at least so many levels, and so many rows for each; a number, so many values.
_FEWEST_LEVELS, _ROWS_PER_LEVEL, _FEWEST_VALUES = 10, 3, 5
_MOST_KEYS, _MOST_NUMBERS = 16, 24


class Keyed(NamedTuple):
    """By name, some `keys`, each with its rows' dense codes; and some `numbers`."""

    keys: dict[str, Ints]
    numbers: list[str]

    @classmethod
    def of(cls, columns: Mapping[str, Column], donors: Ints) -> "Keyed":
        """Of too many, text comes first, and then those with the most values."""
        sizes = {name: len(np.unique(columns[name])) for name in sorted(columns)}
        names = sorted(sizes, key=lambda name: (columns[name].dtype.kind == "f", -sizes[name]))
        keys = [n for n in names if _FEWEST_LEVELS <= sizes[n] <= len(columns[n]) / _ROWS_PER_LEVEL]
        # A fraction is no code.
        keys = [
            n for n in keys if not (columns[n] % 1 > 0).any() and are_shared(columns[n], donors)
        ]
        numbers = [n for n in names if columns[n].dtype.kind == "f" and sizes[n] >= _FEWEST_VALUES]
        codes = {n: np.unique(columns[n], return_inverse=True)[1] for n in keys[:_MOST_KEYS]}
        return cls(codes, numbers[:_MOST_NUMBERS])


def are_shared(levels: Column, donors: Ints) -> bool:
    """Whether the other rows' levels have donors, as the late years of dropouts do not."""
    seen, counts = np.unique(levels[donors], return_counts=True)
    is_new = ~np.isin(np.delete(levels, donors), seen)
    return bool(is_new.sum() <= (NEW_LEVELS + (counts == 1).sum() / len(donors)) * len(is_new))
