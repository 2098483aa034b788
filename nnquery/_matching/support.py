"""Whether recipients lie where the donors are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaln, stdtrit

from nnquery._arrays import Floats, Ints, sum_by
from nnquery._findings.matching import Extrapolation
from nnquery._matching.axes import Axes, Points
from nnquery._matching.margins import FEW_VALUES, Margins
from nnquery._thresholds import CHANCE, NEARLY_ALL, NOTABLE_SHARE, RARITY, RECIPIENTS_PER_DONOR


@dataclass(frozen=True)
class Exposure:
    """Counts of recipients.

    Attributes:
        outside: for each numeric axis, those outside the donors' range, and those far outside it.
            For the mark of a gap, those without and with the gap.
        levels: for each level axis, those with each level.
    """

    recipients: int
    outside: Floats
    levels: list[Floats]

    def __add__(self, other: "Exposure") -> "Exposure":
        levels = [ours + theirs for ours, theirs in zip(self.levels, other.levels, strict=True)]
        return Exposure(self.recipients + other.recipients, self.outside + other.outside, levels)


class Support:
    """Judges recipients against the donors' range on each numeric axis, and their levels."""

    def __init__(self, axes: Axes, margins: Margins) -> None:
        self.axes, self.margins, self._donors = axes, margins, int(margins.donors)
        self._reaches = [self._prediction_interval(axis) for axis in range(len(axes.numbers))]

    def exposure(self, recipients: Points) -> Exposure:
        """Count one batch of recipients."""
        margins, outside = self.margins, np.zeros((len(self.axes.numbers), 2))
        for position, values in enumerate(recipients.numbers):
            if self.axes.numbers[position].marks_gaps:
                outside[position] = len(values) - values.sum(), values.sum()
                continue
            low, high = self._reaches[position]
            beyond = values[(values < margins.least[position]) | (values > margins.most[position])]
            outside[position] = len(beyond), np.count_nonzero((beyond < low) | (beyond > high))
        levels = [
            sum_by(codes + 1, None, len(counts) + 1)[1:]  # A gap in a missing column is -1.
            for codes, counts in zip(recipients.levels, margins.levels, strict=True)
        ]
        return Exposure(recipients.size, outside, levels)

    def findings(self, exposure: Exposure) -> Iterator[Extrapolation]:
        """One for each covariate on which the answer is an extrapolation."""
        total, margins = exposure.recipients, self.margins
        if not total or not self._donors:
            return
        for axis, counts, gaps in zip(
            self.axes.numbers, exposure.outside, margins.above, strict=True
        ):
            if axis.marks_gaps:
                if len(rare := self._rare(np.array([self._donors - gaps, gaps]), counts)):
                    count = int(counts[rare].sum())
                    yield Extrapolation(axis.name, "gap" if rare[0] else "value", count, total)
            elif self._is_notable(counts[0], total, 2) or counts[1] > NEARLY_ALL * total:
                yield Extrapolation(axis.name, "range", int(counts[0]), total)
        for level, donors, counts in zip(
            self.axes.levels, margins.levels, exposure.levels, strict=True
        ):
            rare = self._rare(donors, counts)
            if level.is_of_query:
                # All the recipients pass a filter, so their share in its level tells nothing.
                rare = rare[np.maximum(donors[rare], 1) * RECIPIENTS_PER_DONOR <= counts[rare]]
            if len(rare):
                names = tuple(level.values.gather(rare))
                yield Extrapolation(level.name, "levels", int(counts[rare].sum()), total, names)

    def _prediction_interval(self, axis: int) -> tuple[float, float]:
        """Where further donors would fall. Ranks alone cannot convict when donors are very few."""
        donors, margins = self._donors, self.margins
        if not 1 < donors < FEW_VALUES or margins.least[axis] == margins.most[axis]:
            return -np.inf, np.inf
        values = margins.values[axis]
        spread = float(values.std(ddof=1)) * (1 + 1 / donors) ** 0.5
        margin = float(stdtrit(donors - 1, 1 - CHANCE)) * spread
        return values.mean() - margin, values.mean() + margin

    def _rare(self, donors: Floats, recipients: Floats) -> Ints:
        """The levels that donors lack, if more recipients have them than chance would give."""
        total = recipients.sum()
        # Among few recipients, any level that one of them happens to have would look rare.
        could_be_rare = donors * total * RARITY <= np.maximum(recipients, 1) * self._donors
        for chosen in (could_be_rare, donors == 0):
            # Levels seen once tell how often a new row has a level never seen (Good and Turing).
            expected = 1 + np.count_nonzero(donors == 1) + donors[chosen].sum()
            if self._is_notable(recipients[chosen].sum(), total, expected):
                return np.flatnonzero(chosen & (recipients > 0))
        # One level may be too common among them all the same, even as the worst of so many.
        common = np.flatnonzero(could_be_rare & (recipients > max(NOTABLE_SHARE * total, 1)))
        tests = (self._is_notable(recipients[n], total, donors[n] + 1, len(donors)) for n in common)
        return common[np.fromiter(tests, dtype=np.bool_)]

    def _is_notable(self, count: float, total: float, slots: float, tried: int = 1) -> bool:
        """Whether too many recipients fall in `slots` of the gaps between and beyond the donors."""
        if count <= NOTABLE_SHARE * total or slots > self._donors:
            return False
        chance = CHANCE / (len(self.axes.numbers) + len(self.axes.levels)) / tried
        return beta_binomial_tail(count, total, slots, self._donors + 1 - slots) < chance


def beta_binomial_tail(count: float, total: float, a: float, b: float) -> float:
    """The chance of at least `count` of `total`. `scipy.stats` is too slow to import for this."""
    if total > 100_000:
        return float(betainc(b, a, 1 - count / total))
    hits = np.arange(count, total + 1)
    ways = -np.log1p(total) - betaln(hits + 1, total - hits + 1)
    return float(np.exp(ways + betaln(hits + a, total - hits + b) - betaln(a, b)).sum())
