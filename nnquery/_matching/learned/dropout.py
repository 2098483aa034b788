"""Donors' weights for recipients that lack a column on which other rows' gaps depend.

If people leave a panel because of their last answer, those who stay to the end are not like those
who left at the start, even at equal covariates. So each donor also stands for the rows that left
in between, by the inverse of its chance of staying (Robins, Rotnitzky and Zhao, 1995).
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats
from nnquery._learning.grids import gaps_in
from nnquery._learning.scores import Absence, Score, learn_absence
from nnquery._matching.learned.axes import Covariates
from nnquery._matching.learned.level_odds import Names
from nnquery._matching.learned.sample import Sample
from nnquery._matching.learned.unread import unread_columns
from nnquery._planning.plan import scan_name
from nnquery._remembering import Remembering
from nnquery._thresholds import DROPOUT_ROWS, DROPOUT_SHARE, SAMPLED_FOR_ABSENCE

# A pattern of gaps, by the columns that it has.
Known = frozenset[str]
Odds = Callable[[pl.DataFrame], Floats]


class Dropout(Remembering):
    """The patterns of gaps that one match's recipients have in some `columns`."""

    def __init__(self, sample: Sample, columns: Names, donors: int, *, is_onto: bool) -> None:
        super().__init__()
        self._sample, self._columns = sample, columns
        self._patterns = self._that_matter(donors)
        # The rows of a second table are like each other, so there a donor hardly stands for itself.
        self._for_itself = 1e-9 if is_onto else 1.0

    def weights(self, known: Collection[str], absent: Names, donors: pl.DataFrame) -> Floats | None:
        """The donors' weights for the recipients that have `known`. None if they would be equal.

        They are stabilised: divided by what they would be, did the odds not read the `columns`,
        nor the covariates that are `absent` with them. The match allows for the other covariates,
        so that part would only add noise.
        """
        stood_for: dict[Known, Floats] = {}
        for pattern in self._patterns:
            if pattern > set(known).intersection(self._columns):
                at_donors = partial(self._at_donors, pattern, absent, donors)
                odds = self.remember((pattern, pattern.union(absent)), at_donors)
                later = sum(rows for other, rows in stood_for.items() if other > pattern)
                stood_for[pattern] = odds * (1 + later)
        whole, plain = np.full((2, 1), self._for_itself) + sum(stood_for.values())
        return None if np.allclose(whole / plain, 1) else whole / plain

    def _that_matter(self, donors: int) -> list[Known]:
        """The patterns with enough rows beside so many donors, the fullest first."""
        sample = self._sample
        has = np.column_stack([~gaps_in(sample.recipients[name]) for name in self._columns])
        found, counts = np.unique(has, axis=0, return_counts=True)
        matter = counts * sample.rows_per_recipient >= DROPOUT_SHARE * donors
        found = found[matter & (counts >= DROPOUT_ROWS)]
        names = np.array(self._columns)
        return sorted((frozenset(names[each].tolist()) for each in found), key=len, reverse=True)

    def _at_donors(self, known: Known, absent: Names, donors: pl.DataFrame) -> Floats:
        """A pattern's odds at each donor; and in a second row, had it middling values."""
        odds_of = self.remember(known, partial(self._odds, known, donors.height))
        blanks = (donors[scan_name(name)].clear(donors.height) for name in {*known, *absent})
        gaps = [gaps_in(self._sample.reader.read(donors, name)) for name in known]
        odds = np.array([odds_of(each) for each in (donors, donors.with_columns(blanks))])
        return np.asarray(odds * ~np.any(gaps, axis=0))

    def _odds(self, known: Known, donors: int) -> Odds:
        """The rows that have just these columns, over those that have more."""
        sample, lacked = self._sample, [name for name in self._columns if name not in known]
        names = tuple(sample.recipients)
        unread = unread_columns(sample.of_pattern(known, lacked), (), names, lacked).columns
        read = tuple(name for name in names if name in known or name not in unread)
        covariates, rows = sample.pooled(read, {}, may_cross=False)
        position, sampled = np.arange(rows.size), len(sample.positions)
        is_recipient = position >= sampled
        has_all = self._have(known).all(axis=0) & (is_recipient | (position < SAMPLED_FOR_ABSENCE))
        stops = has_all & is_recipient & ~self._have(lacked).any(axis=0)
        if not (goes_on := has_all & ~stops).any():
            return partial(_constant_odds, 0)
        # The two sorts of row were sampled at different rates.
        per_donor = donors / min(sampled, SAMPLED_FOR_ABSENCE)
        stands_for = np.where(is_recipient, sample.rows_per_recipient, per_donor)
        usual = stands_for[goes_on].mean()
        weights = np.where(stops, 1, stands_for / usual)
        flags = stops[has_all].astype(np.float64)
        absence = learn_absence(rows.take(position[has_all]), flags, weights[has_all])
        rate = sample.rows_per_recipient / usual
        if absence is None:
            return partial(_constant_odds, rate * stops.sum() / goes_on.sum())
        return partial(_modelled_odds, rate, absence, covariates)

    def _have(self, names: Collection[str]) -> Bools:
        """For each of some columns, whether each sampled donor has it, and then each recipient."""
        sides = self._sample.donors, self._sample.recipients
        return np.array([np.concatenate([~gaps_in(side[n]) for side in sides]) for n in names])


def _constant_odds(odds: float, rows: pl.DataFrame) -> Floats:
    return np.full(rows.height, odds)


def _modelled_odds(rate: float, model: Absence, read: Covariates, rows: pl.DataFrame) -> Floats:
    return rate * model.odds(read.rows(rows))


def for_few_donors(weights: Floats, scores: Sequence[Score], k: int) -> Floats:
    """Shares among m donors follow weights too weakly, by one part in m. A power undoes that."""
    ties = np.array([len(weights)])
    if scores:
        _, ties = np.unique(scores[0].fitted, return_counts=True)
    return np.asarray(weights ** (1 + np.average(1 / np.maximum(ties, k), weights=ties)))
