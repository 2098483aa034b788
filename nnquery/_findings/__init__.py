"""What users are told of an answer, as typed values. All their wording is in this folder."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from nnquery._errors import MatchWarning, warn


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


def by_category(findings: Iterable[Finding]) -> dict[type[Warning], list[Finding]]:
    """The findings of each warning, the worst first."""
    # A doubt about the match comes before any about the intervals that rest on it.
    found: dict[type[Warning], list[Finding]] = {MatchWarning: []}
    for finding in sorted(findings, key=lambda finding: finding._rank):
        found.setdefault(finding._category, []).append(finding)
    return found


def report(*findings: Finding) -> None:
    """Give one warning of each category, with each finding once."""
    for category, found in by_category(findings).items():
        warn(found, category)


class Findings:
    """What the user must be told, gathered so that a statement warns once."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._findings = list(findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._findings)

    def add(self, finding: Finding) -> None:
        """Add one finding."""
        self._findings.append(finding)

    def extend(self, findings: Iterable[Finding]) -> None:
        """Add several."""
        self._findings.extend(findings)

    def warn(self) -> None:
        """Give the warnings."""
        report(*self._findings)
