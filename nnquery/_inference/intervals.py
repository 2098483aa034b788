"""An output's interval: on which scale it is built, and when there is none."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import with_nulls
from nnquery._arrays import BOTH_WAYS, Bools, Floats, ratio
from nnquery._execution.groups import Grouping
from nnquery._execution.result import Estimate
from nnquery._findings import Findings, reliability
from nnquery._findings import intervals as told
from nnquery._findings.intervals import Remark
from nnquery._inference.comparisons import Lopsided, compared, where_zeros_matter, with_lopsided
from nnquery._inference.design.replicates import Replication
from nnquery._inference.design.variance import replicated_se, variance_of
from nnquery._inference.excess import without_excess
from nnquery._inference.formula import Formula
from nnquery._inference.gradient import denominator_near_zero, gradient
from nnquery._inference.influence import Influence, Step, of_moments
from nnquery._inference.proportion_limits import proportion_limits, within_range
from nnquery._inference.proportions import Proportion, proportion_of, without_events
from nnquery._inference.summarised import Summarised
from nnquery._inference.tails import few_rows
from nnquery._inference.variance import Variance, borrowing_rows
from nnquery._planning.plan import PlannedOutput
from nnquery._remembering import Remembering
from nnquery._thresholds import EVENTS_FOR_SYMMETRY, MOST_ROUGHNESS, NOISY_RESULT

# A standard error below this share of the estimate is rounding.
_NOTHING = 1e-14
_IN_STANDARD_ERRORS = (
    reliability.PossibleBias,
    reliability.BeyondDonors,
    reliability.BorrowsAcross,
    reliability.InformativeWeight,
    reliability.LargeCorrection,
    reliability.UnsteadyCorrection,
    reliability.PartialCorrection,
    reliability.PoorFit,
    reliability.SharedCorrection,
    reliability.RecipientsInRuns,
    reliability.MostlyZero,
)


class _Interval(NamedTuple):
    se: Floats
    limits: Floats
    remarks: list[Remark]


def with_interval(summarised: Summarised, values: list[pl.Series], findings: Findings) -> Estimate:
    """An output's aggregates with its interval, in one grouping set. Adds to the findings."""
    run, weighting, grouping, output, _ = summarised
    assert run.plan.query.intervals is not None
    formula, everywhere = output.output.formula, np.ones(grouping.size, dtype=np.bool_)
    result = values[0] if formula is None else pl.Series(formula([*grouping.keys, *values]))
    estimate = _numbers(result)
    exact = everywhere & (run.plan.query.intervals.target == "table")
    if weighting is not None:
        exact &= ~borrowing_rows(run, weighting.match, grouping, output.borrowed_parts())
    interval = _Interval(np.full(grouping.size, np.nan), np.full((2, grouping.size), np.nan), [])
    if obstacle := _obstacle(output, values, result):
        interval.remarks.append(Remark(everywhere, obstacle))
    elif not exact.all():
        interval = _Builder(summarised, values).build(estimate)
    null = result.is_null().to_numpy() | (np.isnan(estimate) & _is_numeric(result))
    remarks = [*interval.remarks, Remark(~np.isfinite(interval.se), told.InfiniteVariance)]
    remarks = [each.within(~exact) for each in remarks]
    null = add_findings(remarks, null, output.output.name, grouping, findings)
    se = with_nulls(np.where(exact, 0, interval.se), null)
    if not _is_numeric(result):
        bound = with_nulls(result, null)
        return Estimate(values, se, bound, bound)
    low, high = (with_nulls(np.where(exact, estimate, limit), null) for limit in interval.limits)
    return Estimate(values, se, low, high)


def add_findings(
    remarks: Sequence[Remark], null: Bools, name: str, grouping: Grouping, findings: Findings
) -> Bools:
    """Add an output's findings, for rows not `null`. Gives the rows that have no interval."""
    for remark in sorted(remarks, key=lambda remark: not remark.is_absence):
        if (remark := remark.within(~null)).rows.any():
            findings.add(remark.about(name, grouping.named(remark.rows)))
            null = null | (remark.rows & remark.is_absence)
    return null


def _remarks(variance: Variance, se: Floats) -> list[Remark]:
    """Those of a variance. Where its error was only rounding, nothing is measured against that."""
    return [
        each.within(se != 0) if each.finding in _IN_STANDARD_ERRORS else each
        for each in variance.remarks
    ]


def _is_numeric(series: pl.Series) -> bool:
    return series.dtype.is_numeric() or series.dtype == pl.Null


def _numbers(series: pl.Series) -> Floats:
    return (
        series.cast(pl.Float64).to_numpy() if _is_numeric(series) else np.full(len(series), np.nan)
    )


def _obstacle(
    output: PlannedOutput, values: Sequence[pl.Series], result: pl.Series
) -> type[told.NoInterval] | None:
    """Why an output can have no interval, whatever the data."""
    for call in output.calls:
        level = dict(call.call.parameters).get("quantile")
        if call.inner:
            return told.NestedAggregate
        if isinstance(level, tuple):
            return told.ListOfQuantiles
        if level in (0, 1) or (
            level is None and AGGREGATES[call.call.function].family != "moments"
        ):
            return told.SingleValues
    return None if all(map(_is_numeric, (*values, result))) else told.NotANumber


class _Builder(Remembering):
    def __init__(self, summarised: Summarised, values: Sequence[pl.Series]) -> None:
        super().__init__()
        self._summarised, intervals = summarised, summarised.run.plan.query.intervals
        assert intervals is not None
        self._run, self._weighting, self._grouping, self._output, self._summaries = summarised
        self._values = list(map(_numbers, values))
        self._level, self._for_table = intervals.level, intervals.target == "table"

    def build(self, estimate: Floats) -> _Interval:
        formula, first = Formula.of(self._output, self._grouping), self._summaries[0]
        interval = self._of_only_aggregate() if formula is None else self._smooth(estimate, formula)
        is_skewed = isinstance(first, Distribution) or first.declaration.interval_scale != "linear"
        if formula is not None and len(self._summaries) == 1 and is_skewed:
            limits = formula.at_limits(self._of_only_aggregate().limits, interval.limits)
            interval = interval._replace(limits=limits)
        for call, summary in zip(self._output.calls, self._summaries, strict=True):
            needs_rows = not (self._for_table or call.call.is_total)
            if needs_rows and isinstance(summary, Moments | Distribution):
                interval.remarks.append(Remark(summary.rows <= 1, told.OneRow))
            # The intervals of a skewness or a kurtosis are wide enough.
            if (
                isinstance(summary, Moments)
                and summary.declaration.order == 2
                and call.borrowed_parts()
            ):
                interval.remarks.append(few_rows(summary.rows, interval.remarks))
        return interval

    def _of_only_aggregate(self) -> _Interval:
        if isinstance(self._summaries[0], Distribution):
            return self._quantile(0)[0]
        return self._smooth(self._values[0], None)

    def _smooth(self, estimate: Floats, formula: Formula | None) -> _Interval:
        """By the delta method."""
        remarks: list[Remark] = []
        of_calls = [self._influences(position, remarks) for position in range(len(self._values))]
        proportion = proportion_of(self._summarised)

        def of_call(position: int) -> Variance:
            return self.remember(position, partial(self._variance, of_calls[position]))

        def error_of(position: int) -> Floats:
            return of_call(position).se

        influences, (broken, is_rough) = of_calls[0], np.zeros((2, len(estimate)), dtype=np.bool_)
        if formula is not None:
            slopes, is_rough, roughness = gradient(formula, self._values, error_of)
            broken = np.asarray(~np.isfinite(slopes).all(axis=0))
            pairs = zip(of_calls, slopes, strict=True)
            influences = [i.scaled(np.where(broken, 0, s)) for each, s in pairs for i in each]
        if proportion is not None:
            influences = [*influences, *without_events(proportion, self._output, len(estimate))]
        is_bare = formula is None and proportion is None
        variance = of_call(0) if is_bare else self._variance(influences)
        se = variance.se
        if formula is not None:
            # The estimate's own types may round it where floats would not, as decimals do a ratio.
            (unrounded,) = formula.at(self._values)
            is_same = np.isclose(unrounded, estimate, rtol=1e-6, atol=0)
            roughness = np.fmax(roughness, np.where(is_same, 0, np.abs(unrounded - estimate)))
            remarks.append(Remark(roughness > MOST_ROUGHNESS * se, told.MovesInJumps))
            if proportion is None:
                variance = compared(self._summarised, variance, of_call, slopes)
                variance = where_zeros_matter(variance, of_call, slopes)
        if variance.deviations.size:
            moved = self._replicated(formula, of_calls, variance) - estimate[:, None]
            # A replicate moves a result so little that its rounding would pass for error.
            moved = np.where(is_rough[:, None], variance.deviations, moved)
            se = replicated_se(self._run, moved, variance.unreplicated)
        se = np.where(se <= _NOTHING * np.abs(estimate), 0, se)
        se[broken | np.isinf(estimate)] = np.nan
        variance = replace(variance, se=se)
        if proportion is not None:
            found = self._of_proportion(proportion, estimate, variance)
            return found._replace(remarks=[*found.remarks, *remarks])
        if formula is None:
            scale = self._summaries[0].declaration.interval_scale
            limits = _symmetric(estimate, variance.critical_value(self._level) * se, scale)
            limits = within_range(self._summarised, limits, estimate)
        else:
            limits = self._limits_of_formula(formula, estimate, slopes, variance)
            if (is_noisy := se > NOISY_RESULT * np.abs(estimate)).any():
                doubt = denominator_near_zero(formula, self._output, self._values, error_of, slopes)
                remarks.append(doubt.within(is_noisy))
        limits = self._allowing_for_excess(formula, limits, estimate, variance)
        remarks.append(Remark(variance.borrows & (se == 0), told.NoNoise))
        return _Interval(se, limits, [*_remarks(variance, se), *remarks])

    def _of_proportion(
        self, proportion: Proportion, estimate: Floats, variance: Variance
    ) -> _Interval:
        limits = proportion_limits(self._summarised, proportion, estimate, variance)
        # Those limits take each effective donor as one trial at most, however few there are.
        allowed = reliability.FewDonors, reliability.MostlyZero
        doubts = [each for each in _remarks(variance, variance.se) if each.finding not in allowed]
        return _Interval(variance.se, limits, doubts)

    def _limits_of_formula(
        self, formula: Formula, estimate: Floats, slopes: Sequence[Floats], variance: Variance
    ) -> Floats:
        critical = variance.critical_value(self._level)
        limits = _symmetric(estimate, critical * variance.se, "linear")
        if len(self._values) == 1:
            return limits
        sides = list(map(self._lopsided, range(len(self._values))))
        return with_lopsided(formula, self._values, slopes, sides, limits, critical)

    @np.errstate(all="ignore")
    def _allowing_for_excess(
        self, formula: Formula | None, limits: Floats, estimate: Floats, variance: Variance
    ) -> Floats:
        """Limits that also hold those of the output without its spreads' excess."""
        factors = without_excess(self._run.plan, self._output, self._summaries, variance.effective)
        if factors is None:
            return limits
        values = factors * self._values
        if formula is None and self._summaries[0].declaration.interval_scale == "log":
            moved = limits * factors[0]
        else:
            moved = limits + (values if formula is None else formula.at(list(values))) - estimate
        return np.array([np.fmin(limits[0], moved[0]), np.fmax(limits[1], moved[1])])

    def _replicated(
        self, formula: Formula | None, of_calls: Sequence[Sequence[Influence]], variance: Variance
    ) -> Floats:
        """The output in each result row, computed again under each replicate."""
        replication = Replication(self._run, self._weighting, self._grouping)
        known = variance.deviations if formula is None else None
        calls = zip(self._output.calls, self._summaries, self._values, of_calls, strict=True)
        values = [replication.values(*call, known) for call in calls]
        return values[0] if formula is None else formula.at([v.T for v in values]).T

    def _variance(self, influences: Sequence[Influence]) -> Variance:
        return variance_of(self._run, self._weighting, self._grouping, influences)

    def _influences(self, position: int, remarks: list[Remark]) -> Sequence[Influence]:
        """An influence for each part of an aggregate. Adds what a quantile's interval shows."""
        if isinstance(summary := self._summaries[position], Distribution):
            interval, steps = self._quantile(position)
            remarks += [each for each in interval.remarks if each.finding is told.PastTheExtremes]
            return steps
        return of_moments(self._output.calls[position], summary)

    def _lopsided(self, position: int) -> Lopsided | None:
        """An aggregate's own limits, where they lie far more on one side of it than the other."""
        summary, value = self._summaries[position], self._values[position]
        if isinstance(summary, Distribution):
            se, limits, _ = self._quantile(position)[0]
            return Lopsided((limits == value).any(axis=0), se, limits)
        if not isinstance(summary, Moments) or summary.call.function != "mean":
            return None
        events = summary.rows * np.minimum(value, 1 - value)
        if not (are_few := (events > -0.5) & (events.round() < EVENTS_FOR_SYMMETRY)).any():
            return None
        if proportion_of(alone := self._summarised.only(position)) is None:
            return None
        se, limits, _ = _Builder(alone, [pl.Series(value)])._of_only_aggregate()
        return Lopsided(are_few, se, limits)

    def _quantile(self, position: int) -> tuple[_Interval, list[Step]]:
        return self.remember((Distribution, position), partial(self._woodruff, position))

    def _woodruff(self, position: int) -> tuple[_Interval, list[Step]]:
        """Woodruff's interval: the quantiles at the ends of an interval for the share below."""
        distribution, estimate = self._summaries[position], self._values[position]
        assert isinstance(distribution, Distribution)
        steps = [Step.of(part, distribution) for part in self._output.calls[position].parts]
        variance = self._variance(steps)
        critical = variance.critical_value(self._level)
        spread = np.where(variance.se > _NOTHING, np.nan_to_num(variance.se), 0)
        levels = distribution.parameters["quantile"] + critical * spread * BOTH_WAYS
        ends = distribution.quantiles(list(levels.clip(0, 1)), "cumulative")
        low, high = (each.cast(pl.Float64).to_numpy() for each in ends)
        low, high = np.minimum(low, estimate), np.maximum(high, estimate)
        with np.errstate(invalid="ignore"):
            se = np.where(np.isfinite(variance.se), (high - low) / (2 * critical), np.nan)
        is_cut = (levels[0] < 0) | (levels[1] > 1)
        remarks = [
            *_remarks(variance, spread),
            Remark(is_cut & (variance.borrows | (not self._for_table)), told.PastTheExtremes),
            Remark(variance.borrows & (spread == 0), told.NoNoise),
        ]
        scaled = [step.scaled(-ratio(se, spread)) for step in steps]
        return _Interval(se, np.array([low, high]), remarks), scaled


@np.errstate(all="ignore")
def _symmetric(estimate: Floats, half_width: Floats, scale: str) -> Floats:
    half = half_width * BOTH_WAYS
    if scale == "log":
        return estimate * np.exp(ratio(half, estimate))
    if scale == "fisher":
        bounded = np.clip(estimate, -1, 1)
        return np.asarray(np.tanh(np.arctanh(bounded) + ratio(half, 1 - bounded**2)))
    return np.asarray(estimate + half)
