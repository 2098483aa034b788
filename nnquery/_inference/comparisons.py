"""A formula whose aggregates count different rows is known no better than its smallest side."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.moments import Moments
from nnquery._arrays import BOTH_WAYS, Bools, Floats
from nnquery._findings import intervals as told
from nnquery._findings.intervals import Remark
from nnquery._findings.reliability import MostlyZero
from nnquery._inference.formula import Formula
from nnquery._inference.summarised import Summarised
from nnquery._inference.variance import Variance, is_for_population, welch
from nnquery._thresholds import FEW_DECIDING_UNITS, NONZERO_PART


@np.errstate(all="ignore")
def compared(
    summarised: Summarised,
    whole: Variance,
    of_call: Callable[[int], Variance],
    slopes: Sequence[Floats],
) -> Variance:
    """A formula's variance, with no more degrees of freedom than those of its aggregates give."""
    run, _, _, output, summaries = summarised
    sides = [frozenset(part.selectors for part in call.parts) for call in output.calls]
    if len(set(sides)) == 1:
        return whole
    kinds = {(call.call.function, call.call.arguments) for call in output.calls}
    is_alike = len(kinds) == 1 and is_for_population(run) and not output.calls[0].call.is_total
    if not any(design.psu or design.method for design in run.plan.designs):
        rows = [each.rows for each in summaries if isinstance(each, Moments | Distribution)]
        if not (is_alike and rows):
            return whole
        freedom = _expected_freedom(np.array(rows), slopes)
        return replace(whole, freedom=np.fmin(whole.freedom, freedom))
    parts = list(map(of_call, range(len(sides))))
    errors, freedoms = np.array([(part.se, part.freedom) for part in parts]).swapaxes(0, 1)
    shares = np.fmin((errors * slopes / whole.se) ** 2, 1) * (errors > 0)
    freedom = welch(np.maximum(freedoms, 1) / shares**2, shares.sum(axis=0))
    if is_alike:
        # A side that was taken whole has no error, however few its clusters.
        freedom = np.fmin(freedom, _expected_freedom(freedoms + 1, list(slopes * (errors > 0))))
    # One cluster's total varies with whether it is drawn. Its mean, or a ratio of totals, does not.
    remarks = [
        Remark(remark.rows & (slope != 0), told.OneDecidingCluster)
        for call, side, part, slope in zip(output.calls, sides, parts, slopes, strict=True)
        if not call.call.is_total or Counter(sides)[side] > 1
        for remark in part.remarks
        if remark.finding is told.OneCluster
    ]
    return replace(
        whole, freedom=np.fmin(whole.freedom, freedom), remarks=[*remarks, *whole.remarks]
    )


@np.errstate(all="ignore")
def where_zeros_matter(
    whole: Variance, of_call: Callable[[int], Variance], slopes: Sequence[Floats]
) -> Variance:
    """A formula's variance, with no doubt about a mostly zero aggregate that adds little to it."""
    if not any(each.finding is MostlyZero and each.rows.any() for each in whole.remarks):
        return whole
    remarks = [each for each in whole.remarks if each.finding is not MostlyZero]
    for position, slope in enumerate(slopes):
        part = of_call(position)
        matters = np.abs(slope) * part.se > NONZERO_PART * whole.se
        remarks += [each.within(matters) for each in part.remarks if each.finding is MostlyZero]
    return replace(whole, remarks=remarks)


def _expected_freedom(units: Floats, slopes: Sequence[Floats]) -> Floats:
    """Welch's, were every side's rows or clusters to vary alike; if some side has few.

    Two or three that happen to agree would otherwise pass for a side that adds little error.
    """
    parts = np.square(slopes) / units
    freedom = parts.sum(axis=0) ** 2 / (parts**2 / np.maximum(units - 1, 1)).sum(axis=0)
    return np.where(freedom < FEW_DECIDING_UNITS, freedom, np.inf)


class Lopsided(NamedTuple):
    """An aggregate whose standard error says little of its own `limits` in some result `rows`.

    Such are a share of hardly any events, and a quantile of whole numbers.
    """

    rows: Bools
    se: Floats
    limits: Floats


@np.errstate(all="ignore")
def with_lopsided(
    formula: Formula,
    values: Sequence[Floats],
    slopes: Sequence[Floats],
    sides: Sequence[Lopsided | None],
    limits: Floats,
    critical: Floats,
) -> Floats:
    """A formula's limits, widened by Zou and Donner's recovery of variances from limits."""
    further, estimate = np.zeros(limits.shape), limits.mean(axis=0)
    for position, (side, slope) in enumerate(zip(sides, slopes, strict=True)):
        if side is not None and side.rows.any():
            *ends, middle = formula.moving(
                values, position, np.array([*side.limits, values[position]])
            )
            moves = np.where(np.isfinite(ends), ends - middle, 0)
            moves = np.array([np.fmin(moves.min(axis=0), 0), np.fmax(moves.max(axis=0), 0)])
            excess = np.fmax(moves**2 - (critical * slope * side.se) ** 2, 0)
            further += np.where(side.rows, excess, 0)
    widened = estimate + BOTH_WAYS * np.sqrt((limits - estimate) ** 2 + further)
    return np.where(further > 0, widened, limits)
