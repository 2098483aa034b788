"""What users are told about a learned distance."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from nnquery._errors import ReliabilityWarning, counted, listing
from nnquery._findings import Finding
from nnquery._findings.matching import Extrapolation


@dataclass(frozen=True)
class NothingLearned(Finding):
    """There were too few `donors` to learn some `columns` from, or those cannot be predicted.

    Attributes:
        skipped: if any, it holds only for the rows to which these columns do not apply.
        has_rare_levels: whether the cause is that they are text with no common value.
    """

    kind = "nothing_learned"
    _rank = 4

    columns: tuple[str, ...]
    donors: int
    needed: int
    skipped: tuple[str, ...] = ()
    has_rare_levels: bool = False

    def __str__(self) -> str:
        names = listing(map(repr, self.columns))
        cause = "the query reads no missing column"
        if self.donors < self.needed:
            cause = (
                f"{counted(self.donors, 'donor')} are too few to learn from: it needs {self.needed}"
            )
            cause = cause.replace("donor are", "donor is")
        elif self.has_rare_levels:
            cause = f"no value of {names} is common enough to predict"
        elif self.columns:
            cause = f"it can predict only numbers, dates, booleans and text, not {names}"
        skipped = listing(map(repr, self.skipped))
        rows = f" for just the rows that were not asked for {skipped}" * bool(self.skipped)
        return (
            f'scale="learned" fell back on "standard"{rows}, with no correction, since {cause}. '
            "Every covariate then counts alike, so keep in `on` only the few that matter most."
        )


@dataclass(frozen=True)
class AbsentCovariate(Finding):
    """`recipients` lack a covariate far more often than `donors`.

    Attributes:
        fate: whether the distance leaves it out for all, or only for those that lack it
            (`"dividing"`), or still reads it.
        is_of_pattern: whether that holds only of the recipients with one pattern of gaps.
        others: more such covariates. The shares are then the nearest to each other of any.
    """

    kind = "absent_covariate"
    _rank = 6

    column: str
    recipients: float
    donors: float
    fate: Literal["left out", "dividing", "read"] = "left out"
    is_of_pattern: bool = False
    others: tuple[str, ...] = ()

    @classmethod
    def each_once(cls, found: Iterable["AbsentCovariate"]) -> list["AbsentCovariate"]:
        """One finding for each fate, and one fate for each covariate: that of the most rows."""
        by_column: dict[str, AbsentCovariate] = {}
        for each in sorted(found, key=lambda each: each.is_of_pattern):
            by_column.setdefault(each.column, each)
        by_fate: dict[tuple[str, bool], list[AbsentCovariate]] = {}
        for each in by_column.values():
            by_fate.setdefault((each.fate, each.is_of_pattern), []).append(each)
        return [
            replace(
                alike[0],
                recipients=min(each.recipients for each in alike),
                donors=max(each.donors for each in alike),
                others=tuple(each.column for each in alike[1:]),
            )
            for alike in by_fate.values()
        ]

    def __str__(self) -> str:
        names, them = listing(map(repr, (self.column, *self.others)), 12), "it"
        verb, least, most = "is", "", ""
        if self.others:
            them, verb = "them", "are each"
            least, most = "at least " * (self.recipients < 1), "at most " * (self.donors > 0)
        outcome = {
            "left out": f"so the learned distance leaves {them} out",
            "dividing": f"so those rows are matched without {them}",
            "read": f"and the prediction leans on {them}, so a gap counts as an average value",
        }[self.fate]
        remedy = f"Take {them} out of `on`"
        relist = _listing_remedy(them)
        if self.fate == "dividing":
            remedy = "That takes the absent values to be like similar rows'. If you accept that, "
            remedy += relist
        elif self.recipients < 1:
            remedy = f"To use {them} where known, {relist}. Or take {them} out of `on`"
        digits = int(self.fate == "read")
        which = " with one pattern of gaps," * self.is_of_pattern
        return (
            f"{names} {verb} absent in {least}{self.recipients:.{digits}%} of the "
            f"recipients{which} but {most}{self.donors:.1%} of the donors, {outcome}. {remedy}."
        )


@dataclass(frozen=True)
class UnusedCovariates(Finding):
    """At least so many `recipients` have each of some `columns`, which their model does without."""

    kind = "unused_covariates"
    _rank = 3

    columns: tuple[str, ...]
    recipients: int
    are_new: bool

    def __str__(self) -> str:
        has_many = len(self.columns) > 1
        them, rows = "them" if has_many else "it", "fitted rows" if self.are_new else "many rows"
        remedy = "use `onto` without a kept match" if self.are_new else _listing_remedy(them)
        return (
            f"{'At least ' * has_many}{self.recipients:,} recipients have "
            f"{listing(map(repr, self.columns), 12)}, which would help to predict their values, "
            f"but share a model with {rows} that lack {them}. "
            f"To match on {them}, {remedy}."
        )


@dataclass(frozen=True)
class TellingGaps(Finding):
    """Recipients are matched without some `columns`, whose gaps in the donors tell of the value."""

    kind = "telling_gaps"
    _rank = 5

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Recipients that lack {listing(map(repr, self.columns), 12)} are matched as if that "
            "were mere chance. But the donors with such gaps have unusual values. If a null "
            'means the same in the recipients, such as "none", fill it and add a column to say so.'
        )


@dataclass(frozen=True)
class CovariatesApart(Finding):
    """Recipients have some `columns` beside covariates that donors seldom have with them."""

    kind = "covariates_apart"
    _rank = 6

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"The learned distance leaves out {listing(map(repr, self.columns), 12)}. Recipients "
            "have those beside related columns, but hardly any donor does, so a model would count "
            "twice what they share. If the gaps depend on them, match on them and not the others."
        )


@dataclass(frozen=True)
class RecipientsInClusters(Finding):
    """Rows that agree in some `columns` are alike, and go missing together."""

    kind = "recipients_in_clusters"
    _category = ReliabilityWarning
    _rank = 3

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Rows with the same {listing(map(repr, self.columns))} have like values, and tend to "
            "go missing together. The intervals take rows as independent, so they are too narrow. "
            "Name a column that tells such groups apart as the `psu` of a `design`, or drop rows "
            "that are mere copies."
        )


@dataclass(frozen=True)
class UnknownValues(Finding):
    """Few donors share the new rows' values of some `columns` that have effects of their own."""

    kind = "unknown_values"
    _rank = 3

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"The match has learned effects for the values of {listing(map(repr, self.columns))}"
            ", but many new rows have one that few donors have, or none. Their borrowed values "
            "will vary too little, and intervals will be too narrow. Use `onto` without a kept "
            "match, or take such a column out of `on`."
        )


@dataclass(frozen=True)
class ScoreExtrapolation(Extrapolation):
    """Some recipients lie beyond the donors on a score.

    The `column` is the one that is predicted or, if `is_absence`, the one that parts them most.
    """

    is_absence: bool = False

    @property
    def _what(self) -> str:
        if self.is_absence:
            return f"are of a sort that no donor is, above all in {self.column!r}"
        return f"have a predicted {self.column!r} outside the donors' range"


def _listing_remedy(them: str) -> str:
    return f"list {them} among the missing columns, and filter on the rows that lack the value"
