"""Finds the groups in which the bias correction has done more harm than good."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.moments import SQUARES, Moments
from nnquery._aggregates.summary import Moves, Summary
from nnquery._arrays import Bools
from nnquery._execution.findings import name_groups
from nnquery._execution.groups import Grouping
from nnquery._execution.weighted import WeightedTable
from nnquery._planning.plan import Plan, PlannedCall
from nnquery._planning.query import Call

# A group is swamped if the others spread this many times wider, and the correction moves it by
# this many of its own standard errors. Fewer rows than these cannot show their spread.
_WIDER, _ERRORS, _FEWEST_ROWS = 3, 2, 10


def overcorrections(
    plan: Plan,
    table: WeightedTable,
    grouping: Grouping,
    call: PlannedCall,
    summary: Summary,
    values: pl.Series,
) -> Iterator[str]:
    """A message for each way in which a corrected aggregate is not to be trusted."""
    if not isinstance(summary, Moments):
        return
    has_value = values.is_not_null().to_numpy()
    wrong, what = summary.is_impossible(), "null, as its variance or total weight is negative"
    if AGGREGATES[call.call.function].result == "count":
        wrong, what = (values < 0).fill_null(False).to_numpy(), "negative"
    elif call.call.function == "mean" and not (call.blends or wrong.any() or table.is_raked(call)):
        wrong = _is_out_of_range(table, grouping, call, summary) & has_value
        what = "outside the range of its donors' values"
    if wrong.any():
        groups = name_groups(plan, grouping.keys, wrong)
        yield (
            f"With `debias`, `{call.call.text}` is {what}{groups}. The correction extrapolates "
            "there: compare with `debias` off, or use larger groups."
        )
    if grouping.size > 1 and not (call.blends or plan.borrowed_keys):
        swamped = _is_swamped(table, grouping, call, summary) & has_value & ~wrong
        if swamped.any():
            yield (
                f"With `debias`, `{call.call.text}` is swamped"
                f"{name_groups(plan, grouping.keys, swamped)}. One correction serves all the "
                "groups, and the others' values spread far wider. Query such a group under a "
                "filter, which gives it a correction of its own."
            )


def _is_out_of_range(
    table: WeightedTable, grouping: Grouping, call: PlannedCall, summary: Moments
) -> Bools:
    argument = int(summary.parameters.get("argument", 0))
    least, most = (
        grouping.gather(table.summarise(_extreme(call, name, argument), {})).value()
        for name in ("min", "max")
    )
    low, high = (s.to_physical().cast(pl.Float64).to_numpy() for s in (least, most))
    with np.errstate(all="ignore"):
        mean, margin = summary.mean(argument), 1e-9 * (np.abs(low) + np.abs(high) + 1e-3)
        return np.asarray((mean < low - margin) | (mean > high + margin))


@np.errstate(all="ignore")
def _is_swamped(
    table: WeightedTable, grouping: Grouping, call: PlannedCall, corrected: Moments
) -> Bools:
    swamped = np.zeros(grouping.size, dtype=np.bool_)
    order = AGGREGATES[call.call.function].order
    if not order:
        return swamped
    uncorrected = WeightedTable(table.borrowing, (), table.cells, table.lent, table.groups)
    squares = replace(call, call=replace(call.call, function="cov"))
    plain = grouping.gather(uncorrected.summarise(squares, {}))
    assert isinstance(plain, Moments)
    whole = plain.regroup(Moves(np.arange(plain.size), np.zeros(plain.size, dtype=np.int64)), 1)
    for argument, square in enumerate(SQUARES[: len(call.arguments)]):
        mean, variance = plain.mean(argument), plain.central(*square)
        moved = np.abs(corrected.mean(argument) - mean) - 1e-9 * np.abs(mean)
        errors = moved / np.sqrt(variance / plain.rows)
        others = np.nansum(variance * plain.weight) / whole.weight
        if order > 1:
            # Squares are about the group's own mean, so they also feel how far off the others lie.
            others = whole.central(*square)
            growth = corrected.central(*square) / variance - 1
            errors = np.fmax(errors, np.abs(growth) / np.sqrt(2 / plain.rows))
        swamped |= (others > _WIDER**2 * variance) & (errors > _ERRORS)
    return swamped & (plain.rows >= _FEWEST_ROWS)


def _extreme(call: PlannedCall, function: str, argument: int) -> PlannedCall:
    arguments = (call.arguments[argument], *call.arguments)
    return replace(call, call=Call(function, call.call.text), arguments=arguments)
