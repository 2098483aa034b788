"""An output's interval: on which scale it is built, and when there is none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import Summary, with_nulls
from nnquery._arrays import Floats, ratio
from nnquery._execution.groups import Grouping
from nnquery._execution.result import Estimate
from nnquery._execution.run import Run
from nnquery._execution.weighted import Weighting
from nnquery._findings import Findings
from nnquery._findings.intervals import DoubtfulInterval, NoInterval
from nnquery._inference.gradient import gradient
from nnquery._inference.influence import Influence, Polynomial, Step
from nnquery._inference.variance import Remark, Variance, borrowing_rows, variance_of
from nnquery._planning.plan import PlannedCall, PlannedOutput

# A standard error below this share of the estimate is rounding.
_NOTHING = 1e-14


class _Interval(NamedTuple):
    se: Floats
    low: Floats
    high: Floats
    absences: list[Remark]
    doubts: list[Remark]


def with_interval(
    run: Run,
    output: PlannedOutput,
    weighting: Weighting | None,
    grouping: Grouping,
    summaries: Sequence[Summary],
    values: list[pl.Series],
    findings: Findings,
) -> Estimate:
    """An output's aggregates with its interval, in one grouping set. Adds to the findings."""
    assert run.plan.query.intervals is not None
    formula = output.output.formula
    result = values[0] if formula is None else pl.Series(formula([*grouping.keys, *values]))
    estimate = _numbers(result)
    exact = np.full(grouping.size, run.plan.query.intervals.target == "table")
    if weighting is not None:
        exact &= ~borrowing_rows(run, weighting.match, grouping, output.borrowed_parts())
    nothing = np.full(grouping.size, np.nan)
    interval = _Interval(nothing, nothing, nothing, [], [])
    if reason := _obstacle(output, values, result):
        interval.absences.append((~exact, reason))
    elif not exact.all():
        interval = _Builder(run, weighting, grouping).build(output, summaries, values, estimate)
    has_value = result.is_not_null().to_numpy() & ~(np.isnan(estimate) & _is_numeric(result))
    null = ~has_value
    undefined = (
        ~np.isfinite(interval.se),
        "it has no finite derivative or variance. Check for infinite values and empty groups",
    )
    for rows, why in (*interval.absences, undefined):
        if (told := rows & ~null & ~exact).any():
            findings.add(NoInterval(output.output.name, grouping.named(told), why))
        null = null | (rows & ~exact)
    for rows, why in interval.doubts:
        if (told := rows & ~null & ~exact).any():
            findings.add(DoubtfulInterval(output.output.name, grouping.named(told), why))
    se = with_nulls(np.where(exact, 0, interval.se), null)
    if not _is_numeric(result):
        bound = result.gather(pl.Series(np.arange(len(null))).scatter(np.flatnonzero(null), None))
        return Estimate(values, se, bound, bound)
    low, high = (
        with_nulls(np.where(exact, estimate, b), null) for b in (interval.low, interval.high)
    )
    return Estimate(values, se, low, high)


def _is_numeric(series: pl.Series) -> bool:
    return series.dtype.is_numeric() or series.dtype == pl.Null


def _numbers(series: pl.Series) -> Floats:
    return (
        series.cast(pl.Float64).to_numpy() if _is_numeric(series) else np.full(len(series), np.nan)
    )


def _obstacle(output: PlannedOutput, values: Sequence[pl.Series], result: pl.Series) -> str | None:
    """Why an output can have no interval, whatever the data."""
    for call in output.calls:
        level = dict(call.call.parameters).get("quantile")
        if call.inner:
            return f"`{call.call.text}` holds an aggregate, whose own error cannot be allowed for"
        if isinstance(level, tuple):
            return "it is a list. Ask for each quantile separately"
        if level in (0, 1) or (
            level is None and AGGREGATES[call.call.function].family != "moments"
        ):
            return f"`{call.call.text}` rests on single values. Use a quantile or a share"
    if not all(map(_is_numeric, (*values, result))):
        return "it is not a number. Convert dates and durations to numbers before aggregating"
    return None


class _Builder:
    def __init__(self, run: Run, weighting: Weighting | None, grouping: Grouping) -> None:
        assert run.plan.query.intervals is not None
        self._run, self._weighting, self._grouping = run, weighting, grouping
        self._level = run.plan.query.intervals.level

    def build(
        self,
        output: PlannedOutput,
        summaries: Sequence[Summary],
        values: Sequence[pl.Series],
        estimate: Floats,
    ) -> _Interval:
        formula, first = output.output.formula, summaries[0]
        if formula is None and isinstance(first, Distribution):
            return self._quantile(output.calls[0], first, estimate)[0]
        numbers = list(map(_numbers, values))
        influences = list(map(self._influence, output.calls, summaries, numbers))
        if formula is None:
            return self._symmetric(influences[0], estimate, first.declaration.interval_scale)
        slopes, jumps = gradient(
            formula, self._grouping.keys, numbers, lambda n: self._variance(influences[n]).se
        )
        broken = ~np.isfinite(slopes).all(axis=0)
        pairs = zip(influences, slopes, strict=True)
        scaled = [i.scaled(np.where(broken, 0, slope)) for of_call, slope in pairs for i in of_call]
        interval = self._symmetric(scaled, estimate, "linear")
        interval.se[broken] = np.nan
        interval.absences.append(
            (jumps, "it moves only in jumps. Round or compare after taking the interval")
        )
        return interval

    def _variance(self, influences: Sequence[Influence]) -> Variance:
        return variance_of(self._run, self._weighting, self._grouping, influences)

    def _influence(self, call: PlannedCall, summary: Summary, value: Floats) -> Sequence[Influence]:
        """An influence for each part of an aggregate."""
        if isinstance(summary, Distribution):
            return self._quantile(call, summary, value)[1]
        if isinstance(summary, Moments):
            return [Polynomial.of(part, summary) for part in call.parts]
        total = {(0, 0): np.zeros(summary.size), (1, 0): np.ones(summary.size)}
        return [Polynomial(part, total, []) for part in call.parts]

    def _symmetric(
        self, influences: Sequence[Influence], estimate: Floats, scale: str
    ) -> _Interval:
        variance = self._variance(influences)
        se = np.where(variance.se <= _NOTHING * np.abs(estimate), 0, variance.se)
        half = variance.critical_value(self._level) * se * np.array([[-1], [1]])
        with np.errstate(all="ignore"):
            if scale == "log":
                low, high = estimate * np.exp(ratio(half, estimate))
            elif scale == "fisher":
                bounded = np.clip(estimate, -1, 1)
                low, high = np.tanh(np.arctanh(bounded) + ratio(half, 1 - bounded**2))
            else:
                low, high = estimate + half
        return _Interval(
            se, low, high, variance.absences, [*variance.doubts, _no_noise(variance, se)]
        )

    def _quantile(
        self, call: PlannedCall, distribution: Distribution, estimate: Floats
    ) -> tuple[_Interval, list[Step]]:
        """Woodruff's interval: the quantiles at the ends of an interval for the share below."""
        steps = [Step.of(part, distribution) for part in call.parts]
        variance = self._variance(steps)
        critical = variance.critical_value(self._level)
        spread = np.nan_to_num(variance.se)
        levels = distribution.parameters["quantile"] + critical * spread * np.array([[-1], [1]])
        low, high = (
            _numbers(distribution.quantile(q, "cumulative")) for q in np.clip(levels, 0, 1)
        )
        low, high = np.minimum(low, estimate), np.maximum(high, estimate)
        with np.errstate(invalid="ignore"):
            se = np.where(np.isfinite(variance.se), (high - low) / (2 * critical), np.nan)
        is_cut = variance.borrows & ((levels[0] < 0) | (levels[1] > 1))
        cut_short = (
            is_cut,
            "it would reach past the donors' extreme values. Ask for a more central quantile",
        )
        doubts = [*variance.doubts, cut_short, _no_noise(variance, spread)]
        scaled = [step.scaled(-ratio(se, spread)) for step in steps]
        return _Interval(se, low, high, variance.absences, doubts), scaled


def _no_noise(variance: Variance, se: Floats) -> Remark:
    return (
        variance.borrows & (se == 0),
        "near donors never differ in it, so its width is 0, though a rare value may have been "
        "missed. Use larger groups",
    )
