"""Finds the groups in which the bias correction has done more harm than good."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal

import numpy as np
import polars as pl

from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.moments import SQUARES, Moments
from nnquery._aggregates.summary import Moves, Summary
from nnquery._arrays import Bools, Floats
from nnquery._correction.regression import Correction
from nnquery._execution.groups import Grouping
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import WeightedTable, Weighting
from nnquery._findings import Finding
from nnquery._findings.correction import Overcorrected, RakingFailed, Swamped
from nnquery._planning.plan import Part, PlannedCall, PlannedOutput
from nnquery._planning.query import Call
from nnquery._thresholds import (
    CANCELLED,
    PAST_OWN_DONORS,
    SWAMPING_ERRORS,
    SWAMPING_ROWS,
    SWAMPING_SPREAD,
)


def raking_findings(corrections: Iterable[Correction]) -> list[Finding]:
    """What the user must be told of how some corrections were made."""
    remaining = [correction.remaining for correction in corrections if not correction.converged]
    return [RakingFailed(max(remaining))] if remaining else []


def correction_findings(
    weighting: Weighting,
    grouping: Grouping,
    output: PlannedOutput,
    summaries: Sequence[Summary],
    values: Sequence[pl.Series],
    shard: Shard,
) -> list[Finding]:
    """Each way in which a corrected output is not to be trusted. One shard has all the donors."""
    table = weighting.on(shard)
    # An interval has a doubt of its own about raking.
    findings = [] if output.output.interval else raking_findings(table.corrections.values())
    for call, summary, value in zip(output.calls, summaries, values, strict=True):
        if table.corrections and isinstance(summary, Moments) and call.borrowed_parts():
            findings += _overcorrections(table, grouping, call, summary, value)
    return findings


def _overcorrections(
    table: WeightedTable, grouping: Grouping, call: PlannedCall, summary: Moments, values: pl.Series
) -> Iterator[Finding]:
    has_value = values.is_not_null().to_numpy()
    # Whether its rows are the donors' alone, whose range and spread then say what to expect.
    is_plain = all(part.counts_rows and not (part.is_own or part.blends) for part in call.parts)
    is_raked = len(call.parts) == 1 and table.is_raked(call.parts[0])
    function, odd = call.call.function, np.zeros(grouping.size, dtype=np.bool_)
    is_count = AGGREGATES[function].result == "count"
    undefined = summary.is_impossible() & (not is_count)
    how: Literal["negative", "range"] = "negative"
    if is_count:
        odd = _numbers(values) < 0
    elif function == "sum" and is_plain and (is_negative := _numbers(values) < 0).any():
        odd = is_negative & (np.nanmin(_extremes(table, grouping, call, "min", 0), initial=0) >= 0)
    elif function == "mean" and is_plain and not is_raked:
        odd, how = _is_out_of_range(table, grouping, call, summary) & has_value, "range"
    elif not is_plain and (is_negative := _numbers(values) < 0).any():
        odd = is_negative & _has_lost_its_sign(table, grouping, call, summary)
    if undefined.any():
        yield Overcorrected(call.call.text, "undefined", grouping.named(undefined))
    if odd.any():
        yield Overcorrected(call.call.text, how, grouping.named(odd))
    if grouping.size > 1 and is_plain and not table.shard.plan.borrowed_keys:
        swamped = _is_swamped(table, grouping, call, summary) & has_value & ~undefined & ~odd
        if swamped.any():
            yield Swamped(call.call.text, grouping.named(swamped))


def _summary(table: WeightedTable, grouping: Grouping, parts: Iterable[Part]) -> Summary:
    return grouping.gather(reduce(operator.add, (table.summarise(part, {}) for part in parts)))


def _numbers(values: pl.Series) -> Floats:
    # A decimal is stored in its smallest unit, but its mean is not counted in that.
    return (
        (values if values.dtype.is_decimal() else values.to_physical()).cast(pl.Float64).to_numpy()
    )


def _extremes(
    table: WeightedTable, grouping: Grouping, call: PlannedCall, function: str, argument: int
) -> Floats:
    """The least or the greatest value of each result row's donors."""
    parts = (_extreme(part, function, argument) for part in call.parts)
    return _numbers(_summary(table, grouping, parts).value())


def _has_lost_its_sign(
    table: WeightedTable, grouping: Grouping, call: PlannedCall, corrected: Moments
) -> Bools:
    """Where the correction made a term's total negative, as its value is in no donor.

    It counts only if the whole total was not below 0 before.
    """
    lost, moved = np.zeros(grouping.size, dtype=np.bool_), np.zeros(grouping.size)
    for part in (each for each in call.parts if not (each.is_own or each.blends)):
        after, before = (_summary(each, grouping, [part]) for each in (table, table.uncorrected()))
        assert isinstance(after, Moments)
        assert isinstance(before, Moments)
        theirs = _extreme(part.on_donors_rows(part), "min", 0)
        least = np.nanmin(_numbers(_summary(table, grouping, [theirs]).value()), initial=0)
        lost |= (after.total() < 0) & (before.total() >= 0) & (least >= 0)
        with np.errstate(invalid="ignore"):  # Another group's total may be infinite.
            moved += after.total() - before.total()
    if lost.any():
        lost &= corrected.total() - moved >= -CANCELLED * np.abs(moved)
    return lost


def _is_out_of_range(
    table: WeightedTable, grouping: Grouping, call: PlannedCall, summary: Moments
) -> Bools:
    argument = int(summary.parameters.get("argument", 0))
    low, high = (_extremes(table, grouping, call, name, argument) for name in ("min", "max"))
    with np.errstate(all="ignore"):
        mean, margin = summary.mean(argument), 1e-9 * (np.abs(low) + np.abs(high) + 1e-3)
        # A small group's few donors often lie to one side of it, and a correction is right to pass
        # them. It is odd only if it goes far, or past the donors of all groups.
        bottom, top = np.nanmin(low, initial=np.inf), np.nanmax(high, initial=-np.inf)
        reach = PAST_OWN_DONORS * (top - bottom)
        low, high = np.maximum(low - reach, bottom), np.minimum(high + reach, top)
        return np.asarray((mean < low - margin) | (mean > high + margin))


@np.errstate(all="ignore")
def _is_swamped(
    table: WeightedTable, grouping: Grouping, call: PlannedCall, corrected: Moments
) -> Bools:
    swamped = np.zeros(grouping.size, dtype=np.bool_)
    order = AGGREGATES[call.call.function].order
    if not order:
        return swamped
    uncorrected = table.uncorrected()
    squares = replace(call.call, function="cov")
    plain = _summary(uncorrected, grouping, (replace(part, call=squares) for part in call.parts))
    assert isinstance(plain, Moments)
    whole = plain.regroup(Moves(np.arange(plain.size), np.zeros(plain.size, dtype=np.int64)), 1)
    for argument, square in enumerate(SQUARES[: len(call.call.arguments)]):
        mean, variance = plain.mean(argument), plain.central(*square)
        moved = np.abs(corrected.mean(argument) - mean) - 1e-9 * np.abs(mean)
        errors = moved / np.sqrt(variance / plain.rows)
        others = np.nansum(variance * plain.weight) / whole.weight
        if order > 1:
            # Squares are about the group's own mean, so they also feel how far off the others lie.
            others = whole.central(*square)
            growth = corrected.central(*square) / variance - 1
            errors = np.fmax(errors, np.abs(growth) / np.sqrt(2 / plain.rows))
        swamped |= (others > SWAMPING_SPREAD**2 * variance) & (errors > SWAMPING_ERRORS)
    return swamped & (plain.rows >= SWAMPING_ROWS)


def _extreme(part: Part, function: str, argument: int) -> Part:
    arguments = (part.arguments[argument], *part.arguments)
    return replace(part, call=Call(function, part.call.text), arguments=arguments)
