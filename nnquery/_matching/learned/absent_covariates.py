"""Covariates that recipients lack far more often than donors, so that no model knows their gaps."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from nnquery._arrays import Bools, Floats
from nnquery._findings.learning import AbsentCovariate
from nnquery._matching.learned.axes import Learned
from nnquery._thresholds import (
    ABSENT_ODDS,
    ABSENT_RATIO,
    ABSENT_SHARE,
    FEWEST_ABSENT,
    MOST_BIAS,
    SHIFT_OF_ABSENT,
)


def absent_covariates(
    gaps: Iterable[tuple[str, int, float]], recipients: int
) -> list[AbsentCovariate]:
    """From each one's name, its gaps among so many recipients, and their share among donors."""
    return [
        AbsentCovariate(name, count / recipients, float(of_donors))
        for name, count, of_donors in gaps
        if count >= FEWEST_ABSENT and count >= ABSENT_RATIO * of_donors * recipients
    ]


def is_too_absent(of_recipients: Floats | float, of_donors: float) -> Bools:
    """Whether one model serves ill, with or without a covariate that these shares lack."""
    return np.asarray(of_recipients >= max(ABSENT_SHARE, ABSENT_RATIO * of_donors))


def is_seldom_known(of_recipients: float, of_donors: float) -> bool:
    """The same for another missing column, whose gaps are no covariate and so are sooner let go."""
    has_odds = of_recipients * (1 - of_donors) >= ABSENT_ODDS * of_donors * (1 - of_recipients)
    return of_recipients >= ABSENT_SHARE and has_odds


def leaned_on(
    absent: Iterable[AbsentCovariate],
    recipients: int,
    learned: Learned,
    importances: Mapping[str, float],
) -> list[AbsentCovariate]:
    """Those whose gaps could bias a mean, since a prediction takes them for average values."""
    explained = max((each.score.explained for each in learned.used), default=0)
    error = ((1 - explained) * 2 / max(recipients, 1)) ** 0.5

    def bias(found: AbsentCovariate) -> float:
        variance = explained * min(importances.get(found.column, 0), 1)
        return float(found.recipients * SHIFT_OF_ABSENT * variance**0.5)

    return [replace(each, fate="read") for each in absent if bias(each) > MOST_BIAS * error]
