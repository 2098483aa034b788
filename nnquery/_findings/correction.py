"""What users are told of the bias correction."""

from dataclasses import dataclass

from nnquery._findings import Finding


@dataclass(frozen=True)
class PartialCorrection(Finding):
    """Raking could not give the donors the recipients' covariate moments.

    Attributes:
        remaining: the share of the covariates' imbalance that the correction left.
    """

    kind = "partial_correction"
    _rank = 3

    remaining: float

    def __str__(self) -> str:
        removed = 1 - self.remaining
        done = "The result is as good as uncorrected"
        if removed >= 0.01:
            done = (
                f"A bounded tilt of the weights removed {min(removed, 0.99):.0%} of the imbalance, "
                "so some bias may remain"
            )
        return (
            "`debias` could not balance the covariates by raking, since the recipients lie beyond "
            f"the donors that they use. {done}. Match on fewer covariates, use a higher `k`, or "
            "filter to where there are donors."
        )
