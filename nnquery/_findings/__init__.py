"""What users are told of an answer, as typed values. All their wording is in this folder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from nnquery._errors import MatchWarning, ReliabilityWarning, warn


@dataclass(frozen=True)
class Finding(ABC):
    """One thing that a warning reports. `str(finding)` is its sentence.

    Attributes:
        kind: a name for what was found, such as `"unmatched"`, which no release changes.
    """

    kind: ClassVar[str]
    _category: ClassVar[type[Warning]] = MatchWarning
    # Findings are told in this order: 0 if an answer is probably wrong, up to 9 for a remark.
    _rank: ClassVar[int] = 5

    @property
    def figures(self) -> dict[str, Any]:
        """The names and numbers that its sentence gives."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @abstractmethod
    def __str__(self) -> str: ...


def report(*findings: Finding) -> None:
    """Warn of some findings at once."""
    for category in dict.fromkeys(finding._category for finding in findings):
        warn([str(finding) for finding in findings if finding._category is category], category)


@dataclass
class Findings:
    """What the user must be told, gathered so that a statement warns once of each kind."""

    match: list[str] = field(default_factory=list)
    reliability: list[str] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        """Add one finding."""
        is_of_match = finding._category is MatchWarning
        (self.match if is_of_match else self.reliability).append(str(finding))

    def extend(self, other: "Findings") -> None:
        """Add another aggregation's findings."""
        self.match += other.match
        self.reliability += other.reliability

    def warn(self) -> None:
        """Give the warnings."""
        warn(self.match, MatchWarning)
        warn(self.reliability, ReliabilityWarning)
