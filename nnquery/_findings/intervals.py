"""What users are told of an interval."""

from dataclasses import dataclass

from nnquery._errors import ReliabilityWarning
from nnquery._findings import Finding
from nnquery._findings.groups import Keys


@dataclass(frozen=True)
class NoInterval(Finding):
    """An output has no interval in some groups."""

    kind = "no_interval"
    _category = ReliabilityWarning
    _rank = 1

    output: str
    groups: Keys
    reason: str

    def __str__(self) -> str:
        return f"There is no interval for `{self.output}`{self.groups.in_groups}: {self.reason}."


@dataclass(frozen=True)
class DoubtfulInterval(Finding):
    """An output's interval probably covers less often than it claims, in some groups."""

    kind = "doubtful_interval"
    _category = ReliabilityWarning

    output: str
    groups: Keys
    reason: str

    def __str__(self) -> str:
        return (
            f"The interval for `{self.output}`{self.groups.in_groups} is doubtful: {self.reason}."
        )
