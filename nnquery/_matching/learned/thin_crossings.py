"""Whether recipients have combinations of crossed columns that too few donors have.

The effect of such a combination is unknown. Its rows would borrow from donors whose effect is known
to be small, and so lose the variance between combinations.
"""

import numpy as np

from nnquery._arrays import Floats
from nnquery._learning.basis import Rows
from nnquery._matching.learned.axes import Learned
from nnquery._matching.learned.level_odds import Names
from nnquery._thresholds import LOST_VARIANCE, LOST_VARIANCE_EVIDENCE


def unforeseen_sums(learned: Learned, recipients: Rows) -> Floats:
    """For each score in use: the count, sum and squares of the share of variance that rows lose."""
    sums = np.zeros((len(learned.used), 3))
    for own, score in zip(sums, (each.score for each in learned.used), strict=True):
        if (crossing := score.crossing) is not None:
            lost = (1 - score.explained) * crossing.excess[crossing.locate(recipients)]
            own[:] = len(lost), lost.sum(), (lost**2).sum()
    return sums


def thin_crossings(learned: Learned, sums: Floats) -> set[Names]:
    """The crossings under which the recipients lose much variance, and more than by chance."""
    return {
        learned.covariates.names_of(each.score.crossing)
        for each, (rows, total, squares) in zip(learned.used, sums, strict=True)
        if each.score.crossing is not None
        and total > max(LOST_VARIANCE * rows, LOST_VARIANCE_EVIDENCE * squares**0.5)
    }
