"""Limits that stay inside what a share or a count can be: Korn and Graubard's, or cut ones."""

from functools import partial

import numpy as np
from scipy.special import betaincinv

from nnquery._aggregates.moments import Moments
from nnquery._arrays import Floats, ratio, sum_by
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.weighted import Weighting
from nnquery._inference.influence import Polynomial
from nnquery._inference.linearised import Linearisation
from nnquery._inference.proportions import Proportion, greatest_of_events, is_of_events
from nnquery._inference.summarised import Summarised
from nnquery._inference.totals import borrowed_total
from nnquery._inference.variance import Variance, critical_value
from nnquery._planning.plan import PlannedCall
from nnquery._thresholds import CANCELLED


@np.errstate(all="ignore")
def proportion_limits(
    summarised: Summarised, proportion: Proportion, estimate: Floats, variance: Variance
) -> Floats:
    """For the table the observed rows are certain, so the limits are of the borrowed part."""
    run, weighting, grouping, output, summaries = summarised
    (events, trials, origin, scale, (without, with_event)), calls = proportion, output.calls
    summary, intervals = summaries[trials], run.plan.query.intervals
    assert isinstance(summary, Moments)
    assert intervals is not None
    for_table = intervals.target == "table"
    p = borrowed = (estimate - origin) / scale
    part = np.ones(len(p))
    if for_table and weighting is not None:
        where = run, weighting, grouping
        weight = _borrowed_totals(*where, calls[trials], of_rows=True)
        if events != trials and any(each.is_own for each in calls[trials].parts):
            # In `count(y > 3) / count(*)` the trials are own, but they are still recipients.
            weight = np.fmax(weight, _recipients(*where, calls[events]))
        borrowed = ratio(_borrowed_totals(*where, calls[events], of_rows=False), weight)
        borrowed = (borrowed - without) / (with_event - without)
        part = weight / summary.weight
    rows = summary.rows * part
    if not for_table:
        # Each donor is a trial, though the error is known no better than the rows show it.
        rows = np.fmax(rows, variance.effective)
    se = ratio(variance.se / abs(scale), part)
    limits = _korn_graubard(borrowed, se, rows, variance, intervals.level)
    limits = _with_none_and_all(limits, rows) if for_table else limits
    # For the table, a share that no donor bears on is exact.
    part = part * (variance.borrows | (not for_table))
    low, high = p + part * (limits - borrowed)
    ends = origin + scale * np.clip([np.minimum(low, p), np.maximum(high, p)], 0, 1)
    return np.asarray(ends if scale > 0 else ends[::-1])


def within_range(summarised: Summarised, limits: Floats, estimate: Floats) -> Floats:
    """Symmetric limits of a count, or of a sum or mean of 0s and 1s, cut to what it can be."""
    run, weighting, grouping, output, _ = summarised
    [call], intervals = output.calls, run.plan.query.intervals
    assert intervals is not None
    function, least, most = call.call.function, np.zeros(1), greatest_of_events(summarised)
    has_floor = function in ("count", "sum") and intervals.target == "table"
    is_outside = function in ("count", "sum", "mean") and ((limits < 0) | (limits > most)).any()
    if not (has_floor or is_outside) or not is_of_events(summarised):
        return limits
    if has_floor and weighting is not None:
        # The table has at least the events that were observed.
        borrowed = _borrowed_totals(run, weighting, grouping, call, of_rows=False)
        least = np.fmax(estimate - borrowed * (1 + CANCELLED), 0)
    return np.asarray(np.clip(limits, np.minimum(estimate, least), np.maximum(estimate, most)))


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
    # Their cap ignores a finite population. That may double a variance, but no more.
    cap = np.maximum(variance.effective, 1)
    most = cap / np.minimum(2 * (1 - variance.known_share), 1)
    trials = np.fmin(trials, most)
    events, tail = trials * p, (1 - level) / 2
    low = np.where(p > 0, betaincinv(events, trials - events + 1, tail), 0)
    high = np.where(p < 1, betaincinv(events + 1, trials - events, 1 - tail), 1)
    # Short of a census, there is always room for one more event or one fewer.
    one = (most > cap) / cap
    return np.where(np.isinf(trials), p, [np.fmin(low, p - one), np.fmax(high, p + one)])


def _with_none_and_all(limits: Floats, rows: Floats) -> Floats:
    """Limits within half a row of 0 or 1 take it in, as the share of a few rows often is that."""
    ends = np.array([[-CANCELLED], [1 + CANCELLED]])  # Or rounding could leave it just outside.
    return np.where(np.abs(limits - ends) * rows < 0.5, ends, limits)
