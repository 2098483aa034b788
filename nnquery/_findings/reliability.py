"""The signs that the matching makes an interval doubtful. A figure is that of the worst group."""

from dataclasses import dataclass

from nnquery._errors import ReliabilityWarning, listing
from nnquery._findings import Finding
from nnquery._findings.intervals import DoubtfulInterval


@dataclass(frozen=True)
class PossibleBias(DoubtfulInterval):
    """The covariates' imbalance biases an output by about so many standard `errors`."""

    kind = "possible_bias"
    _rank = 2

    errors: float
    is_learned: bool

    @property
    def _reason(self) -> str:
        remedy = 'Use `debias` or scale="learned", or match on fewer covariates'
        return (
            "the donors' covariates differ from the recipients' by enough to bias the estimate, "
            f"by some {self.errors:.1f} standard errors. "
            + ("Leave `debias` on" if self.is_learned else remedy)
        )


@dataclass(frozen=True)
class InformativeWeight(DoubtfulInterval):
    """Picking donors whatever their weights biases an output by about so many standard `errors`."""

    kind = "informative_weight"
    _rank = 2

    errors: float
    is_onto: bool

    @property
    def _reason(self) -> str:
        remedy = 'Match on the weight too, or use scale="learned"'
        if self.is_onto:
            remedy = (
                'Use scale="learned" with a high `k`, or match on the weight if it means the same '
                "in both tables"
            )
        return (
            "among donors with like covariates, the value differs between heavy and light rows. "
            f"The estimate leans towards the light ones, by some {self.errors:.1f} standard "
            f"errors. {remedy}"
        )


@dataclass(frozen=True)
class BorrowsAcross(DoubtfulInterval):
    """The value steps at a filter's or key's boundary, for a bias of so many standard `errors`."""

    kind = "borrows_across"
    _rank = 2

    errors: float

    @property
    def _reason(self) -> str:
        return (
            "its rows borrow from donors on the other side of its filter or key, and the value "
            f"differs across it. That may bias it by {self.errors:.1f} standard errors. Compute "
            "the filter or key as a column of the table, and name that in `exact`"
        )


class Unbalanced(DoubtfulInterval):
    """Raking did not converge."""

    kind = "unbalanced"
    _rank = 2
    _reason = (
        "raking could not balance the covariates, so the correction is only partial. Match on "
        "fewer covariates, or filter to where there are donors"
    )


@dataclass(frozen=True)
class LargeCorrection(DoubtfulInterval):
    """The correction moves an estimate by so many standard `errors`."""

    kind = "large_correction"
    _rank = 3

    errors: float
    is_learned: bool

    @property
    def _reason(self) -> str:
        remedy = 'Use scale="learned", fewer covariates or a lower `k`'
        if self.is_learned:
            remedy = "If other columns determine the value, compute it from them; else lower `k`"
        return (
            f"the correction moves the estimate by {self.errors:,.1f} standard errors, so it "
            f"rests on the regression more than on the match. {remedy}"
        )


@dataclass(frozen=True)
class UnsteadyCorrection(DoubtfulInterval):
    """The squares and products in the correction move an estimate by so many standard `errors`."""

    kind = "unsteady_correction"
    _rank = 3

    errors: float

    @property
    def _reason(self) -> str:
        return (
            f"the estimate moves by {self.errors:.1f} standard errors with the form of the "
            'correction. Use scale="learned", transform skewed covariates, or match on fewer'
        )


@dataclass(frozen=True)
class PoorFit(DoubtfulInterval):
    """What the correction's regression misses may bias an output by so many standard `errors`."""

    kind = "poor_fit"
    _rank = 3

    errors: float

    @property
    def _reason(self) -> str:
        return (
            "the correction's regression misses much of how the value depends on the covariates, "
            f"which may leave a bias of {self.errors:.1f} standard errors or more. "
            'Use scale="learned"'
        )


@dataclass(frozen=True)
class SharedCorrection(DoubtfulInterval):
    """A group's own slopes would move its corrected output by so many standard `errors`."""

    kind = "shared_correction"
    _rank = 2

    errors: float

    @property
    def _reason(self) -> str:
        return (
            "the value depends on the covariates in another way than in the correction that all "
            f"groups share, which leaves a bias of about {self.errors:.1f} standard errors. Use "
            'scale="learned", or query the group under a filter, for a correction of its own'
        )


@dataclass(frozen=True)
class PartialCorrection(DoubtfulInterval):
    """The products that few donors cannot balance bias an output by so many standard `errors`."""

    kind = "partial_correction"
    _rank = 3

    errors: float
    is_learned: bool

    @property
    def _reason(self) -> str:
        return (
            "there are too few donors to balance the covariates' products, on which it rests. "
            f"That may leave a bias of {self.errors:.1f} standard errors. Use "
            + (
                "fewer columns in the output"
                if self.is_learned
                else 'scale="learned", or fewer covariates'
            )
        )


@dataclass(frozen=True)
class BeyondDonors(DoubtfulInterval):
    """Following a learned model's trends past the donors moves an output by so many `errors`."""

    kind = "beyond_donors"
    _rank = 2

    errors: float

    @property
    def _reason(self) -> str:
        return (
            "some recipients lie beyond the donors in what predicts the value. If its trend goes "
            f"on there, the estimate is off by {self.errors:,.1f} standard errors. Look at the "
            "recipients with the most extreme covariates, and correct them or filter them out"
        )


@dataclass(frozen=True)
class PoorOverlap(DoubtfulInterval):
    """The recipients' mean density ratio is high."""

    kind = "poor_overlap"
    _rank = 4

    density_ratio: float

    @property
    def _reason(self) -> str:
        return (
            f"the recipients lie where donors are scarce, some {self.density_ratio:.0f} times as "
            "densely. Filter to where both are found"
        )


@dataclass(frozen=True)
class RecipientsInRuns(DoubtfulInterval):
    """Adjacent rows are alike and go missing together, which widens the error by some `factor`."""

    kind = "recipients_in_runs"
    _rank = 3

    factor: float

    @property
    def _reason(self) -> str:
        return (
            "the recipients come in runs of adjacent rows, and adjacent rows have like values even "
            f"at like covariates. So the true error is {self.factor:.1f} times the stated one, or "
            "more. Name the households, or stretches of time twice as long as a run, as the `psu` "
            "of a `design`"
        )


@dataclass(frozen=True)
class CopiedRows(Finding):
    """Rows that agree in the matched `columns` have the same value, as copies do."""

    kind = "copied_rows"
    _category = ReliabilityWarning
    _rank = 2

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Many rows look like copies: those with the same {listing(map(repr, self.columns))} "
            "have the same value. The intervals count each as new evidence, so "
            "they are too narrow. Drop the copies, or name what they share as the `psu` of a "
            "`design`."
        )


@dataclass(frozen=True)
class FewDonors(DoubtfulInterval):
    """An interval rests on too few `effective` donors for a value as skewed as its own."""

    kind = "few_donors"
    _worst = min

    effective: float

    @property
    def _reason(self) -> str:
        return (
            f"it rests on too few effective donors ({max(self.effective, 1):.1f}) to show how "
            "widely the value varies. Use larger groups, a higher `k` with `debias`, or for a "
            "skewed value its median"
        )


@dataclass(frozen=True)
class FewRows(DoubtfulInterval):
    """A spread, a slope or the like is of too few `rows`, which no donors make up for."""

    kind = "few_rows"
    _worst = min

    rows: float

    @property
    def _reason(self) -> str:
        return (
            f"it is no plain mean, and on so few rows ({self.rows:.0f}) it varies more than its "
            "standard error shows. Use larger groups"
        )


@dataclass(frozen=True)
class FewEvents(DoubtfulInterval):
    """A logistic or Poisson model has too few `events` for its terms."""

    kind = "few_events"
    _worst = min

    events: float

    @property
    def _reason(self) -> str:
        return (
            f"it rests on the rows with the rarer outcome, and there are only {self.events:.0f}. "
            "Use fewer predictors, or larger groups"
        )


@dataclass(frozen=True)
class MostlyZero(DoubtfulInterval):
    """A value is 0 in all but so few `effective` rows."""

    kind = "mostly_zero"
    _worst = min

    effective: float

    @property
    def _reason(self) -> str:
        return (
            f"it rests on the few rows in which a value is not 0 (in effect {self.effective:.0f}), "
            "so the interval may stop short of the truth. Use larger groups, or ask for the share "
            "of rows that are not 0"
        )


@dataclass(frozen=True)
class LongTail(DoubtfulInterval):
    """A value has so great a `skewness` that its donors may have missed the far end."""

    kind = "long_tail"

    skewness: float

    @property
    def _reason(self) -> str:
        return (
            f"the value has so long a tail (skewness {self.skewness:.1f}) that its donors may have "
            "missed the far end, and the interval stop short on that side. A quantile, or the mean "
            "of its logarithm if it is positive, is safer"
        )


@dataclass(frozen=True)
class UnsteadySpread(DoubtfulInterval):
    """A value's squared deviations have so great a `skewness` that a few rows set its spread."""

    kind = "unsteady_spread"

    skewness: float

    @property
    def _reason(self) -> str:
        return (
            "a few far values set the spread (the squared deviations have a skewness of "
            f"{self.skewness:.1f}), so the recipients' may well be greater than their donors show. "
            "The distance between two quantiles, or the spread of the logarithm, is safer"
        )
