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
    DIVIDING_ROOTS,
    DIVIDING_SHARES,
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


def enough_to_divide(recipients: float) -> float:
    """How many of them must need a model of their own. Fewer would hardly bias a mean of all."""
    least, most = (share * recipients for share in DIVIDING_SHARES)
    return float(max(np.clip(DIVIDING_ROOTS * recipients**0.5, least, most), 1))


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

    def matters(found: AbsentCovariate) -> bool:
        variance = explained * min(importances.get(found.column, 0), 1)
        return could_bias(found.recipients, recipients, variance, 1 - explained)

    return [replace(each, fate="read") for each in absent if matters(each)]


def could_bias(
    shares: Floats | float, recipients: Floats | float, variance: float, noise: float
) -> bool:
    """Whether any group's mean would stray, if a share of it lost a term with some variance."""
    errors = np.sqrt(noise * 2 / np.maximum(recipients, 1))
    return bool(np.any(shares * SHIFT_OF_ABSENT * max(variance, 0) ** 0.5 > MOST_BIAS * errors))
