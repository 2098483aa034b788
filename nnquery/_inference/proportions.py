"""Proportions: which outputs are one, and Korn and Graubard's limits, which stay inside [0, 1]."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import betaincinv

from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import Summary
from nnquery._arrays import Floats, ratio, sum_by
from nnquery._execution.groups import Grouping
from nnquery._execution.own import OwnRows, RealRows
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._inference.formula import Formula
from nnquery._inference.influence import Polynomial
from nnquery._inference.linearised import Linearisation
from nnquery._inference.summarised import Summarised
from nnquery._inference.totals import borrowed_total
from nnquery._inference.variance import Variance, critical_value
from nnquery._planning.plan import Part, PlannedCall, PlannedOutput
from nnquery._planning.query import Call
from nnquery._thresholds import CANCELLED

# A share that is rounded to whole percents is still one.
_ROUNDED = 0.005


class Proportion(NamedTuple):
    """An output that is `scale` times the share of some rows that have an event.

    Attributes:
        events: with `trials`, a position among its calls. For a mean they are the same.
    """

    events: int
    trials: int
    scale: float


def proportion_of(summarised: Summarised) -> Proportion | None:
    """Recognise the mean of values that are all 0 or 1, or a count over that of more rows."""
    run, weighting, grouping, output, summaries = summarised
    calls = [planned.call for planned in output.calls]
    if [call.function for call in calls] == ["mean"] and not calls[0].parameters:
        candidates = [(0, 0)]
    else:
        pairs = [(0, 1), (1, 0)] if len(calls) == 2 else []
        candidates = [(e, t) for e, t in pairs if _counts_some_of(calls[e], calls[t])]
    for events, trials in candidates:
        if (scale := _scale(output, grouping, events, trials)) is not None:
            call, summary = output.calls[events], summaries[events]
            if call.call.function == "count" or _is_indicator(run, weighting, call, summary):
                return Proportion(events, trials, scale)
    return None


def without_events(proportion: Proportion, output: PlannedOutput, size: int) -> list[Polynomial]:
    """Influences of 0, by which a count of events rests on all the trials and their donors."""
    if proportion.events == proportion.trials:
        return []
    events, trials = (output.calls[position] for position in proportion[:2])
    shared = {condition for part in trials.parts for condition in part.conditions}
    parts = [
        replace(part, conditions=tuple(each for each in part.conditions if each in shared))
        for part in events.borrowed_parts()
    ]
    selections = {part.selectors for part in parts}
    parts += [replace(p, call=events.call) for p in trials.parts if p.selectors not in selections]
    return [Polynomial(part, {(0, 0): np.zeros(size)}, []) for part in parts if part.counts_rows]


@np.errstate(all="ignore")
def proportion_limits(
    summarised: Summarised, proportion: Proportion, estimate: Floats, variance: Variance
) -> Floats:
    """For the table the observed rows are certain, so the limits are of the borrowed part."""
    run, weighting, grouping, output, summaries = summarised
    (events, trials, scale), calls = proportion, output.calls
    summary, intervals = summaries[trials], run.plan.query.intervals
    assert isinstance(summary, Moments)
    assert intervals is not None
    for_table = intervals.target == "table"
    p = borrowed = estimate / scale
    part = np.ones(len(p))
    if for_table and weighting is not None:
        where = run, weighting, grouping
        weight = _borrowed_totals(*where, calls[trials], of_rows=True)
        if events != trials and any(each.is_own for each in calls[trials].parts):
            # In `count(y > 3) / count(*)` the trials are own, but they are still recipients.
            weight = np.fmax(weight, _recipients(*where, calls[events]))
        borrowed = ratio(_borrowed_totals(*where, calls[events], of_rows=False), weight)
        part = weight / summary.weight
    rows = summary.rows * part
    if not for_table:
        # Each donor is a trial, though the error is known no better than the rows show it.
        rows = np.fmax(rows, variance.effective)
    se = ratio(variance.se / scale, part)
    limits = _korn_graubard(borrowed, se, rows, variance, intervals.level)
    limits = _with_none_and_all(limits, rows) if for_table else limits
    # For the table, a share that no donor bears on is exact.
    part = part * (variance.borrows | (not for_table))
    low, high = p + part * (limits - borrowed)
    return np.asarray(scale * np.clip([np.minimum(low, p), np.maximum(high, p)], 0, 1))


def _recipients(run: Run, weighting: Weighting, grouping: Grouping, call: PlannedCall) -> Floats:
    """The weight of the matched recipients that pass an aggregate's own filters."""
    cells, own, coverage = run.cells, grouping.own, run.coverage[weighting.match]
    chosen = coverage.borrows & cells.selected_by(call.borrowed_parts())
    weights = chosen * cells.weight * (1 - coverage.unmatched / cells.rows)
    return sum_by(grouping.own_of_cell, weights, own.max(initial=0) + 1)[own]


def _borrowed_totals(
    run: Run, weighting: Weighting, grouping: Grouping, call: PlannedCall, *, of_rows: bool
) -> Floats:
    """The recipients' part of a call's total; or of its weight, `of_rows`."""
    ones, count = np.ones(grouping.size), of_rows or call.call.function == "count"
    powers = {(0, 0): ones} if count else {(0, 0): 0 * ones, (1, 0): ones}
    parts = [p for p in call.parts if not p.is_own and (p.counts_rows or not count)]
    if not parts:
        return 0 * ones
    total = Linearisation(weighting, grouping, [Polynomial(part, powers, []) for part in parts])
    return run.runner.over_shards(partial(borrowed_total, total))


@np.errstate(all="ignore")
def _korn_graubard(p: Floats, se: Floats, rows: Floats, variance: Variance, level: float) -> Floats:
    """The limits of a proportion: Clopper and Pearson's, for its effective number of trials."""
    p = np.where(p < 1e-12, 0, np.where(p > 1 - 1e-12, 1, p))
    # A few rows with many donors have more degrees of freedom than rows, which adds no trials.
    widening = np.fmin(critical_value(rows - 1, level) / variance.critical_value(level), 1)
    trials = np.where((p > 0) & (p < 1), p * (1 - p) * (widening / se) ** 2, np.inf)
    trials = np.fmin(trials, np.maximum(variance.effective, 1))
    events, tail = trials * p, (1 - level) / 2
    low = np.where(p > 0, betaincinv(events, trials - events + 1, tail), 0)
    return np.array([low, np.where(p < 1, betaincinv(events + 1, trials - events, 1 - tail), 1)])


def _with_none_and_all(limits: Floats, rows: Floats) -> Floats:
    """Limits within half a row of 0 or 1 take it in, as the share of a few rows often is that."""
    ends = np.array([[-CANCELLED], [1 + CANCELLED]])  # Or rounding could leave it just outside.
    return np.where(np.abs(limits - ends) * rows < 0.5, ends, limits)


def _counts_some_of(events: Call, trials: Call) -> bool:
    """Whether every row that one call counts is in another's count."""
    if trials.function != "count" or events.function not in ("count", "sum"):
        return False
    read = {name for term in events.terms() for name in term.reads}
    is_bare = all(getattr(term, "column", None) in read for term in trials.arguments)
    has_all = is_bare or set(trials.arguments) <= set(events.arguments)
    return has_all and set(trials.filters) <= set(events.filters)


def _scale(output: PlannedOutput, grouping: Grouping, events: int, trials: int) -> float | None:
    """The positive constant by which the output multiplies the share, if it does only that."""
    if (formula := Formula.of(output, grouping)) is None:
        return 1.0
    if not grouping.size:
        return None
    probes = np.array([[0.0, 3, 11, 13], [5, 7, 23, 13]])[..., None].repeat(grouping.size, axis=2)
    shares = probes[0] / probes[1]
    results = formula.at([shares] if events == trials else [probes[events], probes[trials]])
    scale = float(results[-1, -1])
    is_share = 0 < scale < np.inf and np.allclose(results / scale, shares, 0, _ROUNDED)
    return scale if is_share else None


def _is_indicator(
    run: Run, weighting: Weighting | None, call: PlannedCall, summary: Summary
) -> bool:
    if not all(part.counts_rows for part in call.parts):
        return False
    if summary.dtype == pl.Boolean:
        return True
    values = summary.value().cast(pl.Float64)
    if call.call.function == "mean" and not values.is_between(-0.5, 1.5).all():
        return False  # This spares a pass.
    own, borrowed = ([p for p in call.parts if p.is_own == side] for side in (True, False))
    if borrowed and run.runner.over_shards(partial(_other_borrowed_values, borrowed)) > 0:
        return False
    rows = OwnRows(run, None if weighting is None else weighting.match)
    return not (own and rows.total(partial(_other_own_values, own)) > 0)


def _other_borrowed_values(parts: Sequence[Part], shard: Shard) -> int:
    readings = map(shard.values.read, parts)
    return sum(_other_values(values[0].filter(counts)) for counts, values in readings)


def _other_own_values(parts: Sequence[Part], rows: RealRows) -> int:
    return sum(_other_values(rows.read(part, {})[1][0]) for part in parts)


def _other_values(values: pl.Series) -> int:
    numbers = values.cast(pl.Float64).to_numpy()
    return int(np.count_nonzero((numbers != 0) & (numbers != 1)))
