"""Whether a kept match knows enough of its new rows' postcodes, articles or other values.

A one-shot query would have fitted another model for such rows. A kept one can only warn.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, ratio
from nnquery._learning.basis import Rows
from nnquery._matching.learned.axes import Covariates, Learned
from nnquery._matching.learned.level_odds import Names, ValueCounts, values_of
from nnquery._matching.learned.thin_effects import (
    lost_variances,
    new_values,
    thin_effects,
    with_like_donors,
)
from nnquery._table.batches import add_each
from nnquery._thresholds import LOST_SHIFT, LOST_VARIANCE_EVIDENCE


@dataclass(frozen=True)
class ValueTally:
    """What a model lacks for some recipients.

    Attributes:
        lost: their `lost_variances`; and `new`, their `new_values`.
        unseen: for each column with odds, how many have a value that the fitted table lacks.
        shifts: by deviation, the sum and squares of what they lose by joining their keys' means.
    """

    lost: Floats
    new: list[ValueCounts]
    unseen: Ints
    shifts: Floats

    @classmethod
    def of(cls, learned: Learned, recipients: pl.DataFrame) -> "ValueTally":
        """That of one batch."""
        covariates = learned.covariates
        rows = covariates.rows(recipients) if learned.effects else Rows((), [])
        unseen = [
            odds.unseen(values_of(covariates.reader, recipients, names))
            for names, odds in covariates.odds.items()
        ]
        shifts = [_lost_shift(covariates, name, recipients) for name in covariates.deviations]
        found = lost_variances(learned, rows), new_values(learned, rows)
        return cls(*found, np.array(unseen), np.array(shifts))

    def __add__(self, other: "ValueTally") -> "ValueTally":
        new = add_each(self.new, other.new)
        return ValueTally(
            self.lost + other.lost, new, self.unseen + other.unseen, self.shifts + other.shifts
        )

    def too_little_known(self, learned: Learned, recipients: int) -> set[Names]:
        """The covariates whose values too few of the fitted rows share with so many new ones."""
        found = thin_effects(learned, self.lost) - with_like_donors(learned, self.new, recipients)
        # A value's number of rows can stand in for its effect, and takes new ones for rare.
        for (names, odds), unseen in zip(learned.covariates.odds.items(), self.unseen, strict=True):
            if odds.are_too_many(unseen, recipients):
                found.add(names)
        # Keys with few rows hide part of a shift that the new rows share.
        for name, (total, squares) in zip(learned.covariates.deviations, self.shifts, strict=True):
            if abs(total) > max(LOST_SHIFT * recipients, LOST_VARIANCE_EVIDENCE * squares**0.5):
                found.add((name,))
        return found


def _lost_shift(covariates: Covariates, name: str, rows: pl.DataFrame) -> tuple[float, float]:
    reader, deviation = covariates.reader, covariates.deviations[name]
    _, counts = deviation.known.at(reader.read(rows, deviation.key))
    lost = np.nan_to_num(ratio(np.asarray(reader.read(rows, name), np.float64), counts))
    return float(lost.sum()), float(lost @ lost)
