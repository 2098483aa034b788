"""What users are told of a density ratio."""

from dataclasses import dataclass
from typing import Literal

from nnquery._errors import ReliabilityWarning, counted, listing
from nnquery._findings import Finding


@dataclass(frozen=True)
class FewEffectiveRows(Finding):
    """Weighting, not the sample's size, leaves a ratio resting on a few rows.

    Attributes:
        where: the column, for a ratio that is fitted column by column, as ` in column 'age'`.
    """

    kind = "few_effective_rows"
    _category = ReliabilityWarning

    sample: Literal["numerator", "denominator"]
    effective_rows: float
    rows: int
    where: str = ""

    def __str__(self) -> str:
        cause = "the samples barely overlap, or a few weights are huge"
        if self.sample == "numerator":
            cause = "some probabilities of going missing are near 1"
        return (
            f"The ratio{self.where} rests on about {self.effective_rows:.1f} of the "
            f"{self.sample}'s {self.rows:,} observed rows, so its size is unreliable: {cause}."
        )


@dataclass(frozen=True)
class StrayValues(Finding):
    """A few far values set the slope of a log ratio. The others run from `least` to `most`."""

    kind = "stray_values"
    _category = ReliabilityWarning
    _rank = 1

    where: str
    values: tuple[float, ...]
    rows: int
    least: float
    most: float

    def __str__(self) -> str:
        values = listing((f"{value:.12g}" for value in self.values), most=3)
        return (
            f"The value{self.where} is {values} in {counted(self.rows, 'row')}, and otherwise runs "
            f"from {self.least:.6g} to {self.most:.6g}. That can set the ratio's slope for all the "
            "others. If it is real, fit on a logarithm or a rank. If it is a placeholder, treat it "
            "as missing."
        )


@dataclass(frozen=True)
class ImplausibleMissingness(Finding):
    """A missingness function does not account for the number of rows that are missing."""

    kind = "implausible_missingness"
    _category = ReliabilityWarning

    sample: str
    expected: float
    missing: int

    def __str__(self) -> str:
        return (
            f"The missingness function of {self.sample} accounts for about {self.expected:,.0f} "
            f"missing rows, but there are {self.missing:,}. Either it is wrong, or some values go "
            "missing with probability at or near 1, which no weight can make up for."
        )


@dataclass(frozen=True)
class NoMissingRows(Finding):
    """A `sample` that is scored has no missing row, and may never have had any."""

    kind = "no_missing_rows"
    _category = ReliabilityWarning

    sample: str
    expected: float

    def __str__(self) -> str:
        return (
            f"No row of {self.sample} is missing here, so the score takes it that about "
            f"{self.expected:,.0f} were dropped, and weights the others for them. If so, leave "
            "them in. If none went missing, use accuracy_score(y, model.predict(X))."
        )
