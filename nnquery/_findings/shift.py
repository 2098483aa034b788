"""What users of `shift` are told."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from nnquery._errors import ReliabilityWarning, counted, listing, warn
from nnquery._findings import Finding, by_category, reliability
from nnquery._findings.groups import Keys
from nnquery._findings.intervals import DoubtfulInterval, said_once
from nnquery._findings.matching import Extrapolation


class ShiftFinding(Finding):
    """A finding in the words of `shift`. All others speak of donors and recipients."""


def warn_of(findings: Iterable[Finding], source: str) -> None:
    """Give findings as warnings, with a key to the words of those that need one."""
    key = f"The donors are the rows of {source}, and the recipients those of X_target."
    for category, found in by_category(said_once(findings)).items():
        inner = (each.finding if isinstance(each, InGroups) else each for each in found)
        needs_key = not all(isinstance(each, ShiftFinding) for each in inner)
        warn([*found, *[key] * needs_key], category)


def not_yet_said(doubts: Iterable[Finding], said: Iterable[Finding]) -> list[Finding]:
    """The doubts about an interval that no finding about the match accounts for."""
    accounts_for: dict[type, tuple[type, ...]] = {
        Extrapolation: (DoubtfulInterval,),
        PoorOverlap: (reliability.PoorOverlap, reliability.FewDonors),
        FewEffectiveRows: (reliability.PoorOverlap, reliability.FewDonors, reliability.FewRows),
    }
    covered = tuple(accounts_for[t] for each in said for t in accounts_for if isinstance(each, t))
    # A row's part in a score is skewed by nature, and has no logarithm or quantile to turn to.
    return [each for each in doubts if not isinstance(each, (covered, reliability.LongTail))]


def subject(finding: Finding) -> Hashable:
    """Equal for findings that say the same thing, with other figures."""
    return finding.kind, *map(finding.figures.get, ("column", "places", "score", "beside"))


@dataclass(frozen=True)
class FewEffectiveRows(ShiftFinding):
    """The weights rest on few rows of the labelled `table`."""

    kind = "few_effective_rows"
    _rank = 3

    table: str
    effective_rows: float

    def __str__(self) -> str:
        return (
            f"The overlap is poor: the weights rest on {self.effective_rows:.1f} effective rows of "
            f"{self.table}. Use more rows, or a higher `k`."
        )


@dataclass(frozen=True)
class PoorOverlap(ShiftFinding):
    """The target's rows are dense where those of the labelled `table` are scarce."""

    kind = "poor_overlap"
    _rank = 3

    table: str
    density_ratio: float

    def __str__(self) -> str:
        return (
            "The overlap is poor: around a typical row of X_target, its rows are about "
            f"{self.density_ratio:.0f} times as dense as those of {self.table}, so few of those "
            "carry most of the weight. Label more rows like the target's."
        )


@dataclass(frozen=True)
class PairedByPosition(ShiftFinding):
    """Only one of the two tables has column names."""

    kind = "paired_by_position"
    _rank = 1

    named: str
    unnamed: str

    def __str__(self) -> str:
        return (
            f"{self.named} has column names and {self.unnamed} has none, so their columns are "
            "paired by position. If only one of them was transformed, as by the earlier steps of "
            "a pipeline, the match is wrong. Give both in the same form."
        )


@dataclass(frozen=True)
class UndefinedScore(ShiftFinding):
    """A `score` has no value on the rows that have weight."""

    kind = "undefined_score"
    _category = ReliabilityWarning
    _rank = 1

    score: str

    def __str__(self) -> str:
        return (
            f"`{self.score}` is undefined on the labelled rows that are near the target, as when "
            "they are all of one class. Use more rows, a higher `k`, or a mean loss."
        )


@dataclass(frozen=True)
class RareClass(ShiftFinding):
    """A `score` counts each class alike, and that of some `label` has few labelled rows or none."""

    kind = "rare_class"
    _category = ReliabilityWarning
    _rank = 1

    score: str
    label: Any
    effective_rows: float

    def __str__(self) -> str:
        harm = (
            f"it rests on only {self.effective_rows:.1f} effective labelled rows of it, too few "
            "for an interval to show its error"
            if self.effective_rows
            else "no labelled row is of it, so it is left out or counts as 0"
        )
        return (
            f"`{self.score}` counts the class {self.label!r} as much as any other, but {harm}. "
            "Label more rows of that class, or use a score that weighs classes by their size."
        )


@dataclass(frozen=True)
class NewSegment(ShiftFinding):
    """Too few rows of the labelled `table`, or none, have a group's value of the key `column`.

    Attributes:
        beside: if any, some do, but not with the group's values of these keys.
    """

    kind = "new_segment"
    _rank = 2

    column: str
    table: str
    beside: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.beside:
            keys = listing(map(repr, self.beside))
            return (
                f"No row of {self.table} has that {self.column!r} with that {keys}, so the scores "
                f"are borrowed from any {self.column!r}, in which the model may do better or "
                "worse. Label such rows, or put first in `by` the key that matters most."
            )
        return (
            f"Too few rows of {self.table} have that {self.column!r}, or none, so the scores are "
            "borrowed from other segments, in which the model may do better or worse. Label rows "
            "of it, and see that the column has one type in both tables. If it is a period or a "
            "measurement, give `by` its labels as an array."
        )


@dataclass(frozen=True)
class NotAdapted(ShiftFinding):
    """A model was fitted with no target."""

    kind = "not_adapted"

    def __str__(self) -> str:
        return "No X_target was given to `fit`, so the model is not adapted."


@dataclass(frozen=True)
class NoScore(ShiftFinding):
    """None of a group's rows was matched."""

    kind = "no_score"
    _rank = 1

    def __str__(self) -> str:
        return (
            "No row has both a match and a weight above 0, so the scores are null. Raise "
            "`max_distance`, or match exactly on fewer columns."
        )


@dataclass(frozen=True)
class InGroups(Finding):
    """A `finding` of the first of some `groups`, of which the others have the like."""

    finding: Finding
    groups: Keys

    def __post_init__(self) -> None:
        for name in ("kind", "_category", "_rank"):
            object.__setattr__(self, name, getattr(self.finding, name))

    @property
    def figures(self) -> dict[str, Any]:
        return {**self.finding.figures, "groups": self.groups}

    def __str__(self) -> str:
        first = ", with the figures of the first" * (self.groups.count > 1)
        return f"For {counted(self.groups.count, 'group')} ({self.groups}){first}: {self.finding}"
