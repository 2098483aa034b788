"""Whether two columns are equal, such as the country billed and the one shipped to, as a covariate.

Products of their flags would need a term for each level, and few levels have the rows for one.
"""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from nnquery._learning.grids import Column, gaps_in
from nnquery._matching.learned.features.pairs import Pair

# So many columns are compared, on so many rows, and so many pairs are tried.
_MOST_COMPARED, _ROWS, _MOST_TRIED = 100, 500, 10
# Two columns must be equal at so many different values, and unequal in so many rows.
_FEWEST = 5


class Equality(Pair):
    """Whether a row has one value in two columns."""

    sign = "="

    def read(self, first: Column, second: Column) -> Column:
        """1 where they are equal. Two gaps are not."""
        return np.asarray((first == second) & ~gaps_in(first), np.float64)


def often_equal(columns: Mapping[str, Column]) -> list[Equality]:
    """The pairs of text columns, or of numbers, that are equal at the most different values."""
    shared: dict[Equality, int] = {}
    for kind in "if":
        names = sorted(name for name, each in columns.items() if each.dtype.kind == kind)
        values = np.array([columns[name][:_ROWS] for name in names[:_MOST_COMPARED]])
        for first, row in enumerate(values):
            are_equal = (values[:first] == row) & ~gaps_in(row)
            for second in np.flatnonzero(are_equal.sum(axis=1) >= _FEWEST):
                pair = Equality(names[second], names[first])
                shared[pair] = len(np.unique(row[are_equal[second]]))
    most = sorted((pair for pair in shared if shared[pair] >= _FEWEST), key=lambda p: -shared[p])
    differing = (pair for pair in most if _differ(*map(columns.__getitem__, pair.columns)))
    return list(islice(differing, _MOST_TRIED))


def _differ(first: Column, second: Column) -> bool:
    """All the rows are read, since a mismatch may be rare."""
    return bool(((first != second) & ~gaps_in(first) & ~gaps_in(second)).sum() >= _FEWEST)
