"""Sums over a site's donors on either side of a cut, for many pairs of a site and a cut at once."""

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, ratio, renumber, sum_by


class CutSums:
    """Donors, each with a `home` site and a value; and pairs of one of `sites` and one of `cuts`.

    The cuts divide a site's donors into runs, and a pair's sum is a difference of running totals.
    """

    def __init__(self, home: Ints, values: Floats, sites: Ints, cuts: Floats) -> None:
        distinct = np.unique(cuts[~np.isnan(cuts)])
        self._sites, width = sites, len(distinct) + 1
        self._size = int(home.max(initial=0)) + 1
        codes = home * width + np.searchsorted(distinct, values)
        runs, self._run = renumber(codes, self._size * width)
        reached = np.where(np.isnan(cuts), 0, np.searchsorted(distinct, cuts, "right"))
        self._edges = np.searchsorted(runs, [sites * width + at for at in (0, reached, width)])
        self._site_of_run = runs // width

    def of(self, amounts: Floats) -> Floats:
        """For each pair, the total of the donors at or below its cut, and that of the others."""
        totals = sum_by(self._run, amounts, len(self._site_of_run))
        # In these units, no site's total is lost in the rounding of those before it.
        units = sum_by(self._site_of_run, np.abs(totals), self._size)
        running = np.append(0, np.cumsum(ratio(totals, units[self._site_of_run])))
        return np.asarray(np.diff(running[self._edges], axis=0) * units[self._sites])

    def is_below(self, donors: Ints, pairs: Ints) -> Bools:
        """Whether each of some donors is at or below the cut of a pair of its own site."""
        return np.asarray(self._run[donors] < self._edges[1, pairs])
