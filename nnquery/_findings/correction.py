"""What users are told of the bias correction."""

from dataclasses import dataclass
from typing import Literal

from nnquery._findings import Finding
from nnquery._findings.groups import Keys


@dataclass(frozen=True)
class RakingFailed(Finding):
    """Raking could not give the donors the recipients' covariate moments.

    Attributes:
        remaining: the share of the covariates' imbalance that the correction left.
    """

    kind = "unbalanced"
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


@dataclass(frozen=True)
class Overcorrected(Finding):
    """A corrected aggregate is undefined, `negative`, or outside its donors' `range`."""

    kind = "overcorrected"
    _rank = 1

    expression: str
    how: Literal["undefined", "negative", "range"]
    groups: Keys

    def __str__(self) -> str:
        what = {
            "undefined": "null, as its variance or total weight is negative",
            "negative": "negative",
            "range": "outside the range of its donors' values",
        }[self.how]
        return (
            f"With `debias`, `{self.expression}` is {what}{self.groups.in_groups}. The correction "
            "extrapolates there: compare with `debias` off, or use larger groups."
        )


@dataclass(frozen=True)
class Swamped(Finding):
    """The correction that all the groups share moves some by far more than their own spread."""

    kind = "swamped"
    _rank = 2

    expression: str
    groups: Keys

    def __str__(self) -> str:
        return (
            f"With `debias`, `{self.expression}` is swamped{self.groups.in_groups}. One correction "
            "serves all the groups, and the others' values spread far wider. Query such a group "
            "under a filter, which gives it a correction of its own."
        )
