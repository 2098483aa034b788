"""What users are told of an interval: why there is none, or why it is doubtful."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from nnquery._errors import ReliabilityWarning, listing
from nnquery._findings import Finding
from nnquery._findings.groups import Keys


@dataclass(frozen=True)
class IntervalFinding(Finding):
    """One reason, for all of a query's outputs that have it. Further fields are its figures.

    Attributes:
        places: pairs of an output's name and its groups.
    """

    _category = ReliabilityWarning
    # Picks the figure that is told, from those of several groups or outputs.
    _worst: ClassVar[Any] = max

    places: tuple[tuple[str, Keys], ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs."""
        return tuple(dict.fromkeys(name for name, _ in self.places))

    @property
    @abstractmethod
    def _reason(self) -> str:
        """The cause, and after a full stop the remedy."""

    @property
    def _where(self) -> str:
        by_groups: dict[Keys, list[str]] = {}
        for name, groups in self.places:
            by_groups.setdefault(groups, []).append(f"`{name}`")
        return " and ".join(listing(names, 8) + keys.in_groups for keys, names in by_groups.items())


class NoInterval(IntervalFinding):
    """The base of the reasons for which an output has no interval."""

    _rank = 1

    def __str__(self) -> str:
        return f"There is no interval for {self._where}: {self._reason}."


class DoubtfulInterval(IntervalFinding):
    """The base of the signs that an interval covers less often than it claims."""

    def __str__(self) -> str:
        is_of_many = len(self.figures) > 1 and sum(keys.count for _, keys in self.places) > 1
        worst = "at worst, " * is_of_many
        return f"The interval for {self._where} is doubtful: {worst}{self._reason}."


class Remark(NamedTuple):
    """A finding that holds for some result rows of an output.

    Attributes:
        figures: its further fields. Each is a constant, or an array with a value for every row.
    """

    rows: Any
    finding: type[IntervalFinding]
    figures: tuple[Any, ...] = ()

    @property
    def is_absence(self) -> bool:
        """Whether those rows have no interval."""
        return issubclass(self.finding, NoInterval)

    def within(self, rows: Any) -> "Remark":
        """The remark about only some rows."""
        return self._replace(rows=self.rows & rows)

    def about(self, output: str, groups: Keys) -> IntervalFinding:
        """The finding, with the worst of its rows' figures."""
        worst = self.finding._worst
        figures = (worst(f[self.rows].tolist()) if hasattr(f, "shape") else f for f in self.figures)
        return self.finding(((output, groups),), *figures)


def said_once(findings: Iterable[Finding]) -> list[Finding]:
    """The findings, with one for each reason about intervals."""
    merged: dict[object, Finding] = {}
    for position, finding in enumerate(findings):
        if not isinstance(finding, IntervalFinding):
            merged[position] = finding
        elif (first := merged.setdefault(type(finding), finding)) is not finding:
            ours, theirs = first.figures, finding.figures
            places = tuple(dict.fromkeys((*ours.pop("places"), *theirs["places"])))
            worst = {name: type(finding)._worst([ours[name], theirs[name]]) for name in ours}
            merged[type(finding)] = replace(finding, places=places, **worst)
    return list(merged.values())


class NestedAggregate(NoInterval):
    """An aggregate is inside another."""

    kind = "nested_aggregate"
    _reason = "an aggregate holds another, whose own error cannot be allowed for"


class ListOfQuantiles(NoInterval):
    """The output is a list."""

    kind = "list_of_quantiles"
    _reason = "it is a list. Ask for each quantile separately"


class SingleValues(NoInterval):
    """The output has an extreme, a mode or the like."""

    kind = "single_values"
    _reason = (
        "a minimum, maximum, mode or the like rests on single values. Use a quantile or a share"
    )


class NotANumber(NoInterval):
    """The output is a date, a duration or text."""

    kind = "not_a_number"
    _reason = "it is not a number. Convert dates and durations to numbers before aggregating"


class MovesInJumps(NoInterval):
    """The expression around the aggregates is a step function, with steps that matter."""

    kind = "moves_in_jumps"
    _reason = (
        "it moves only in jumps, which are not small beside its error. Keep more digits, or round "
        "or compare after taking the interval"
    )


class InfiniteVariance(NoInterval):
    """The variance could not be computed."""

    kind = "infinite_variance"
    _reason = "it has no finite derivative or variance. Check for infinite values and empty groups"


class OneRow(NoInterval):
    """A group of one row is asked about its population."""

    kind = "one_row"
    _reason = "one row shows no spread. Use larger groups"


class OneDecidingRow(NoInterval):
    """One row decides a coefficient, so the fit leaves it no residual."""

    kind = "one_deciding_row"
    _reason = (
        "one row or donor all but decides it, and shows no spread. Merge a level that is so rare "
        "(the first is set against every other), or look for an outlier among the predictors"
    )


class OneDecidingCluster(NoInterval):
    """One cluster decides a coefficient, or is one side of a comparison."""

    kind = "one_deciding_cluster"
    _reason = (
        "it sets one cluster against the rest, and one cluster shows no variance. Compare larger "
        "groups, or merge a level that only one cluster has"
    )


class LonelyDonor(NoInterval):
    """A donor has no other to be compared with."""

    kind = "lonely_donor"
    _reason = "a stratum has only one donor, whose noise cannot be estimated. Use coarser strata"


class NoOtherCluster(NoInterval):
    """A donor has none in another cluster to be compared with."""

    kind = "no_other_cluster"
    _reason = (
        "all the donors of a match stratum are in one cluster, whose effect cannot be told from "
        "their noise. Use coarser groups or `exact`, or auto_exact=False"
    )


class OneCluster(NoInterval):
    """A group within one cluster is asked about its population."""

    kind = "one_cluster"
    _reason = "its rows are all in one cluster, which shows no variance. Use larger groups"


@dataclass(frozen=True)
class FewClusters(DoubtfulInterval):
    """A few clusters carry the variance."""

    kind = "few_clusters"
    _rank = 3
    _worst = min

    clusters: float

    @property
    def _reason(self) -> str:
        return (
            f"in effect only {self.clusters:.1f} of the clusters carry its variance, so it may be "
            "too narrow. Look for clusters with very large weights or values, or use larger groups"
        )


@dataclass(frozen=True)
class ReplicatesOffScale(DoubtfulInterval):
    """Replicate weights vary by some `factor` more than their method takes them to."""

    kind = "replicates_off_scale"
    _rank = 1

    factor: float

    @property
    def _reason(self) -> str:
        rounded = float(f"{self.factor:.2g}")
        return (
            f"the replicate weights vary {rounded:g} times as much as their `method` "
            "implies, so every variance may be off by that factor. Check the method, and that "
            "`replicates` names them all. If they are right, as they may be for a finite "
            "population, give the method's usual factor as `scale`"
        )


class UnknownClusters(DoubtfulInterval):
    """The table target is asked of replicate weights alone."""

    kind = "unknown_clusters"
    _rank = 3
    _reason = (
        "for the table, replicate weights say nothing of the clusters, so rows are taken as "
        "independent. Give the design's `psu`"
    )


class PastTheExtremes(DoubtfulInterval):
    """A quantile's interval is cut short."""

    kind = "past_the_extremes"
    _rank = 4
    _reason = (
        "it would reach past the extreme values that were seen. Use larger groups, or a quantile "
        "nearer the median"
    )


class DenominatorNearZero(DoubtfulInterval):
    """A formula divides by something whose own interval holds 0."""

    kind = "denominator_near_zero"
    _rank = 2
    _reason = (
        "it divides by an estimate that cannot be told from 0, so any value is possible. Report "
        "the two sides of the ratio apart, or use larger groups"
    )


class NoNoise(DoubtfulInterval):
    """A borrowed output has an interval of no width."""

    kind = "no_noise"
    _rank = 2
    _reason = (
        "near donors never differ in it, so its width is 0, though a rare value may have been "
        "missed. Use larger groups"
    )
