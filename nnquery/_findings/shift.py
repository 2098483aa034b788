"""What users of `shift` are told."""

from dataclasses import dataclass

from nnquery._errors import ReliabilityWarning
from nnquery._findings import Finding


@dataclass(frozen=True)
class FewEffectiveRows(Finding):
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
class PoorOverlap(Finding):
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
class PairedByPosition(Finding):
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
class UndefinedScore(Finding):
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
class NotAdapted(Finding):
    """A model was fitted with no target."""

    kind = "not_adapted"

    def __str__(self) -> str:
        return "No X_target was given to `fit`, so the model is not adapted."
