"""The signs that the matching makes an interval doubtful."""

from dataclasses import dataclass

from nnquery._findings.intervals import DoubtfulInterval


@dataclass(frozen=True)
class FewDonors(DoubtfulInterval):
    """An interval rests on few effective donors."""

    kind = "few_donors"
    _worst = min
    _reason = "it rests on fewer than 30 effective donors. Use larger groups, or a higher `k`"

    effective: float


@dataclass(frozen=True)
class PoorOverlap(DoubtfulInterval):
    """The recipients' mean density ratio is high."""

    kind = "poor_overlap"
    _rank = 3
    _reason = (
        "the recipients crowd where donors are scarce. Look at `diagnose()`, and filter to where "
        "both are found"
    )

    density_ratio: float


@dataclass(frozen=True)
class PossibleBias(DoubtfulInterval):
    """The imbalance could cause a bias of so many standard errors."""

    kind = "possible_bias"
    _rank = 3
    _reason = (
        "the donors' covariates differ from the recipients' by enough to bias the estimate. Use "
        "`debias`, or match on fewer covariates"
    )

    errors: float


class Unbalanced(DoubtfulInterval):
    """Raking did not converge."""

    kind = "unbalanced"
    _rank = 3
    _reason = (
        "raking could not balance the covariates, so the correction is only partial. Match on "
        "fewer covariates, or filter to where there are donors"
    )


class LargeCorrection(DoubtfulInterval):
    """The estimate rests on the correction."""

    kind = "large_correction"
    _reason = (
        "the correction moves the estimate by several standard errors, so it rests on the "
        "regression more than on the match. Match on fewer covariates, or use a lower `k`"
    )


class UnsteadyCorrection(DoubtfulInterval):
    """The estimate depends on the form of the correction."""

    kind = "unsteady_correction"
    _reason = (
        "the estimate moves by a standard error or more with the form of the correction. Transform "
        "skewed covariates, or match on fewer"
    )
