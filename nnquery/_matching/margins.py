"""The donors, described one covariate at a time, in a form that shards of them can add up."""

from dataclasses import dataclass

import numpy as np

from nnquery._arrays import Floats, sum_by
from nnquery._matching.axes import Axes, Points
from nnquery._thresholds import COMMON_ROWS, COMMON_SHARE, MOST_READ_LEVELS

# The values themselves are kept only of fewer donors than this.
FEW_VALUES = 100


@dataclass(frozen=True)
class Margins:
    """Counts of donors, and their range.

    Attributes:
        least: for each numeric axis, with `most`.
        above: for each numeric axis of two values, the number above its mean.
        values: a row for each numeric axis, with every donor's value if they are very few.
        levels: for each level axis, the number at each level.
    """

    donors: float
    least: Floats
    most: Floats
    above: Floats
    values: Floats
    levels: list[Floats]

    @classmethod
    def of(cls, axes: Axes, sites: Points, sizes: Floats) -> "Margins":
        """Those of sites with so many donors each."""
        donors, numbers = float(sizes.sum()), sites.numbers
        values = np.zeros((len(numbers), 0))
        if numbers and donors < FEW_VALUES:
            values = np.repeat(numbers, sizes.astype(np.int64), axis=1)
        pairs = zip(axes.numbers, numbers, strict=True)
        return cls(
            donors,
            np.array([v.min(initial=np.inf) for v in numbers]),
            np.array([v.max(initial=-np.inf) for v in numbers]),
            np.array([sizes[v > axis.mean].sum() if axis.is_binary else 0 for axis, v in pairs]),
            values,
            [
                sum_by(codes, sizes, len(axis.values))
                for axis, codes in zip(axes.levels, sites.levels, strict=True)
            ],
        )

    def __add__(self, other: "Margins") -> "Margins":
        return Margins(
            self.donors + other.donors,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
            self.above + other.above,
            np.hstack([self.values, other.values])[:, :FEW_VALUES],
            [ours + theirs for ours, theirs in zip(self.levels, other.levels, strict=True)],
        )


def fewest_of_common_level(donors: Floats, *, is_read: bool) -> float:
    """The donors that a level needs for raking to balance it: fewer if a slope rests on it."""
    share = 0 if is_read and len(donors) <= MOST_READ_LEVELS else COMMON_SHARE
    return max(COMMON_ROWS, share * float(donors.sum()))
