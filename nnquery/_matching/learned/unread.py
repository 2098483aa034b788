"""The columns that a model does better without, since recipients and donors differ in their gaps.

A model takes a gap for an average value. That holds up only where donors have like gaps, also in
pairs of columns: two that no donor has together each get the whole of the effect that they share.
But a column that is left out may be the cause of the gaps, so the bar is high.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Bools, Floats, ratio
from nnquery._findings import Finding
from nnquery._findings.learning import AbsentCovariate, CovariatesApart, TellingGaps
from nnquery._learning.grids import gaps_in
from nnquery._matching.learned.absent_covariates import (
    absent_covariates,
    enough_to_divide,
    is_seldom_known,
)
from nnquery._matching.learned.axes import Learned, Prediction
from nnquery._matching.learned.level_odds import Names
from nnquery._matching.learned.sample import Sample
from nnquery._thresholds import (
    ABSENT_ODDS,
    ABSENT_RATIO,
    ABSENT_SHARE,
    FEWEST_ABSENT,
    FEWEST_IN_PAIRS,
    FEWEST_TELLING_GAPS,
    FEWEST_TO_LEARN,
    REPEATING_CORRELATION,
    TELLING_GAPS,
    TELLING_SPREADS,
)


class Unread(NamedTuple):
    """Such `columns`.

    Attributes:
        absent: the covariates among them that the recipients lack.
        apart: those that repeat others, with which donors seldom have them.
        often_absent: the covariates that are read, though recipients lack them far more often.
    """

    columns: set[str]
    absent: Names
    apart: Names
    often_absent: Names

    def findings(self, part: Sample, whole: Sample, learned: Learned) -> list[Finding]:
        """What is told of the covariates left out for a `part` of the `whole` of the recipients.

        One that enough recipients have is left to the query, which knows whom it covers.
        """
        found: list[Finding] = []
        rate, telling = whole.rows_per_recipient, []
        few = enough_to_divide(rate * whole.recipient_count) / rate
        for name in self.absent:
            ours, theirs = gaps_in(whole.recipients[name]), gaps_in(whole.donors[name])
            if np.count_nonzero(~ours) < few:
                found.append(AbsentCovariate(name, float(ours.mean()), float(theirs.mean())))
            tells = (_tell_of(each, theirs, whole) for each in learned.predictions)
            if part.recipient_count >= few and any(tells):
                telling.append(name)
        found += [TellingGaps(tuple(telling))] * bool(telling)
        return [*found, *[CovariatesApart(self.apart)] * bool(self.apart)]


def _tell_of(prediction: Prediction, gaps: Bools, sample: Sample) -> bool:
    """Whether the sampled donors that lack a covariate stray from what is predicted without it."""
    lacks, errors = gaps[np.isin(sample.positions, prediction.fitted)], prediction.score.residuals
    if (count := np.count_nonzero(lacks)) < FEWEST_TELLING_GAPS:
        return False
    least = max(TELLING_GAPS / count**0.5, TELLING_SPREADS) * max(errors[lacks].std(), errors.std())
    return bool(abs(errors[lacks].mean() - errors.mean()) > least)


def unread_columns(
    sample: Sample,
    on: Sequence[str],
    listed: Sequence[str],
    lacked: Collection[str],
    *,
    left_early: bool = False,
) -> Unread:
    """Those that the sample's recipients have `lacked`, and more of `on` and the `listed` ones.

    Args:
        left_early: whether they lack every column that divides the recipients. In a long panel,
            the waves that were too many to divide them are then lacked by some, and by no donor.
    """
    gaps = _Gaps(sample, [name for name in (*on, *listed) if name not in lacked])
    absent = absent_covariates((each for each in gaps.counts if each[0] in on), gaps.recipients)
    seldom = gaps.seldom_known()
    columns = {
        *lacked,
        *(each.column for each in absent if each.recipients >= 1 / 2),
        *gaps.lacked_together([name for name in seldom if name in on]),
        *set(seldom).intersection(listed),
    }
    if left_early:
        shares = ((n, count / max(gaps.recipients, 1), d) for n, count, d in gaps.counts)
        columns.update(n for n, ours, d in shares if n in listed and ours >= ABSENT_SHARE and not d)
    left_out = tuple(name for name in on if name in columns and name in sample.recipients)
    apart = tuple(gaps.known_apart([n for n, _, _ in gaps.counts if n not in columns], on))
    columns.update(apart)
    return Unread(
        columns, left_out, apart, tuple(a.column for a in absent if a.column not in columns)
    )


class _Gaps:
    """Where the recipients and the donors lack each of some columns, of those that any row does.

    Attributes:
        counts: each one's name, its gaps among the recipients, and their share among the donors.
    """

    def __init__(self, sample: Sample, names: Sequence[str]) -> None:
        sides = sample.recipients, sample.donors
        found = {name: [gaps_in(side[name]) for side in sides] for name in names}
        self._gaps = {name: pair for name, pair in found.items() if any(map(np.any, pair))}
        self.recipients, self._donors = sample.recipient_count, len(sample.positions)
        self.counts = [(n, int(a.sum()), float(b.mean())) for n, (a, b) in self._gaps.items()]
        self._values = sample.recipients

    def seldom_known(self) -> list[str]:
        """Those that most recipients lack. One is added, so that a few give no infinite odds."""
        return [
            name
            for name, count, theirs in self.counts
            if count >= max(FEWEST_ABSENT, self.recipients / 2)
            and is_seldom_known(count / (self.recipients + 1), theirs)
        ]

    def lacked_together(self, names: Sequence[str]) -> list[str]:
        """Those that most recipients lack along with another, as donors seldom do."""
        ours, theirs = self._in_both(names, are_known=False)
        clashes = ours >= max(FEWEST_IN_PAIRS, self.recipients / 2)
        clashes &= ours * self._donors > ABSENT_RATIO * theirs * self.recipients
        np.fill_diagonal(clashes, False)
        found = [name for name, row in zip(names, clashes, strict=True) if row.any()]
        # Enough donors that lack them all can stand for such rows, and their gaps may tell much.
        lack_all = np.all([self._gaps[name][1] for name in found], axis=0)
        return found if np.count_nonzero(lack_all) < FEWEST_TO_LEARN else []

    def known_apart(self, names: Sequence[str], on: Collection[str]) -> list[str]:
        """Those that repeat a column with which hardly any donor has them. `on` goes last."""
        names = sorted(names, key=lambda name: (name not in on, self._gaps[name][1].sum()))
        ours, theirs = self._in_both(names, are_known=True)
        # As shares of the rows that have the rarer of the two.
        overlaps = [ratio(n, np.minimum.outer(np.diag(n), np.diag(n))) for n in (ours, theirs)]
        clashes = (overlaps[0] > ABSENT_ODDS * overlaps[1]) & (theirs < FEWEST_TO_LEARN)
        clashes &= ours >= max(FEWEST_IN_PAIRS, ABSENT_SHARE * self.recipients)
        kept: list[int] = []
        for position, name in enumerate(names):
            if not any(clashes[position, n] and self._go_together(name, names[n]) for n in kept):
                kept.append(position)
        return [name for position, name in enumerate(names) if position not in kept]

    @np.errstate(all="ignore")
    def _go_together(self, *pair: str) -> bool:
        """Whether two numbers are correlated, among the recipients that have both."""
        if any(self._values[name].dtype.kind != "f" for name in pair):
            return False
        values = np.array([self._values[name] for name in pair])
        correlation = np.corrcoef(values[:, ~np.isnan(values).any(axis=0)])[0, 1]
        return bool(abs(correlation) > REPEATING_CORRELATION)

    def _in_both(self, names: Sequence[str], *, are_known: bool) -> list[Floats]:
        """For each pair, the recipients that have both, or lack both; and then the donors."""
        found = []
        for side, size in enumerate((self.recipients, self._donors)):
            flags = np.array([self._gaps[name][side] != are_known for name in names], np.float32)
            flags = flags.reshape(len(names), size)
            found.append((flags @ flags.T).astype(np.float64))
        return found
