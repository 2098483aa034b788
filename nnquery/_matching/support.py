"""Whether recipients lie where the donors are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnquery._arrays import Floats, Ints, sum_by
from nnquery._errors import listing
from nnquery._matching.axes import Axes, Points

_NOTABLE_SHARE, _NEARLY_ALL, _CHANCE = 0.05, 0.9, 1e-3
# A level is rare among donors if it is this many times commoner among recipients.
_RARITY = 50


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
    """The donors' range on each numeric axis, and their number at each level."""

    def __init__(self, axes: Axes, sites: Points, sizes: Floats) -> None:
        self._axes, self._donors = axes, int(sizes.sum())
        self._ranges = [(v.min(initial=np.inf), v.max(initial=-np.inf)) for v in sites.numbers]
        self._reaches = [self._prediction_interval(values, sizes) for values in sites.numbers]
        self._gaps = [
            float(values @ sizes) if axis.marks_gaps else 0.0
            for axis, values in zip(axes.numbers, sites.numbers, strict=True)
        ]
        self.levels = [
            sum_by(codes, sizes, len(axis.values))
            for axis, codes in zip(axes.levels, sites.levels, strict=True)
        ]

    def exposure(self, recipients: Points) -> Exposure:
        """Count one batch of recipients."""
        outside = np.zeros((len(self._ranges), 2))
        for position, values in enumerate(recipients.numbers):
            if self._axes.numbers[position].marks_gaps:
                outside[position] = len(values) - values.sum(), values.sum()
                continue
            (least, most), (low, high) = self._ranges[position], self._reaches[position]
            beyond = values[(values < least) | (values > most)]
            outside[position] = len(beyond), np.count_nonzero((beyond < low) | (beyond > high))
        levels = [
            sum_by(codes, None, len(counts))
            for codes, counts in zip(recipients.levels, self.levels, strict=True)
        ]
        return Exposure(recipients.size, outside, levels)

    def findings(self, exposure: Exposure) -> Iterator[str]:
        """A sentence for each covariate on which the answer is an extrapolation."""
        total = exposure.recipients
        if not total or not self._donors:
            return
        for axis, counts, gaps in zip(
            self._axes.numbers, exposure.outside, self._gaps, strict=True
        ):
            if axis.marks_gaps:
                rare = self._rare(np.array([self._donors - gaps, gaps]), counts)
                if len(rare):
                    verb = "lack" if rare[0] else "have"
                    what = f"{verb} {axis.name!r}, unlike almost every donor"
                    yield _extrapolation(counts[rare].sum(), total, what)
            elif self._is_notable(counts[0], total, 2) or counts[1] > _NEARLY_ALL * total:
                yield _extrapolation(
                    counts[0], total, f"lie outside the donors' range of {axis.name!r}"
                )
        for level, donors, counts in zip(
            self._axes.levels, self.levels, exposure.levels, strict=True
        ):
            if len(rare := self._rare(donors, counts)):
                names = listing(map(repr, level.values.gather(rare)))
                what = f"have a level of {level.name!r} that almost no donor has ({names})"
                yield _extrapolation(counts[rare].sum(), total, what)

    def _prediction_interval(self, values: Floats, sizes: Floats) -> tuple[float, float]:
        """Where further donors would fall. Ranks alone cannot convict when donors are very few."""
        donors = self._donors
        if not 1 < donors < 100 or values.min() == values.max():
            return -np.inf, np.inf
        from scipy.special import stdtrit

        mean = float(np.average(values, weights=sizes))
        variance = float(sizes @ (values - mean) ** 2) / (donors - 1)
        margin = float(stdtrit(donors - 1, 1 - _CHANCE)) * (variance * (1 + 1 / donors)) ** 0.5
        return mean - margin, mean + margin

    def _rare(self, donors: Floats, recipients: Floats) -> Ints:
        """The levels that donors lack, if more recipients have them than chance would give."""
        total = recipients.sum()
        rare = np.flatnonzero(
            (recipients > 0) & (donors * total * _RARITY <= recipients * self._donors)
        )
        # Levels seen once tell how often a new row has a level never seen (Good and Turing).
        expected = 1 + np.count_nonzero(donors == 1) + donors[rare].sum()
        return rare if self._is_notable(recipients[rare].sum(), total, expected) else rare[:0]

    def _is_notable(self, count: float, total: float, slots: float) -> bool:
        """Whether too many recipients fall in `slots` of the gaps between and beyond the donors."""
        if count <= _NOTABLE_SHARE * total or slots > self._donors:
            return False
        from scipy.stats import beta, betabinom

        others = self._donors + 1 - slots
        chance = _CHANCE / (len(self._axes.numbers) + len(self._axes.levels))
        if total > 100_000:
            return bool(beta.sf(count / total, slots, others) < chance)
        return bool(betabinom.sf(count - 1, int(total), slots, others) < chance)


def _extrapolation(count: float, total: int, what: str) -> str:
    return (
        f"{count / total:.0%} of the recipients ({count:,.0f} of {total:,}) {what}, so they borrow "
        "from donors unlike them. Filter those rows out, or treat the answer as an extrapolation."
    )
