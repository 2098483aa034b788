"""Computes a plan's outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nnquery import _progress
from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import Summary
from nnquery._arrays import Bools
from nnquery._execution.engine import Estimate, Result, Table
from nnquery._execution.findings import name_groups, unborrowed_findings
from nnquery._execution.groups import Grouping
from nnquery._execution.run import RAKING_FAILED, Run
from nnquery._execution.uncertainty.intervals import with_interval
from nnquery._execution.weighted import WeightedTable
from nnquery._planning.plan import Plan, PlannedCall, PlannedOutput
from nnquery._planning.query import Call


def execute(plan: Plan, table: Table) -> Result:
    """Run a plan on a table."""
    with _progress.watched():
        return result_of(Run(plan, table))


def result_of(run: Run) -> Result:
    """The outputs of a run's plan."""
    plan = run.plan
    own_calls = [call for o in plan.outputs if o.match is None for call in o.all_calls()]
    own = run.own_rows.summarise(own_calls, run.batches) if own_calls else {}
    sets = run.groups.sets
    estimates = [_stacked(list(_estimates(run, output, own))) for output in plan.outputs]
    numbers = np.repeat(np.arange(len(sets)), [grouping.size for grouping in sets])
    keys = [pl.concat(parts) for parts in zip(*(grouping.keys for grouping in sets), strict=True)]
    run.findings.match += unborrowed_findings(run.plan)
    return Result(pl.Series(numbers), keys, estimates, run.findings)


def _estimates(
    run: Run, output: PlannedOutput, own: dict[PlannedCall, Summary]
) -> Iterator[Estimate]:
    """An output's values in each grouping set."""
    table, summaries = None, own
    if output.match is not None:
        table, summaries = (
            run.weighted_table(output.match, run.cells.selected_by(output.all_calls())),
            {},
        )
        for call in dict.fromkeys(output.all_calls()):
            nested = {c: summaries[c].value() for blend in call.blends for c in blend.calls}
            summaries[call] = table.summarise(call, nested)
            _progress.pulse()
        if not output.output.interval and not all(c.converged for c in table.corrections):
            run.findings.match.append(RAKING_FAILED)
    for grouping in run.groups.sets:
        _progress.pulse()
        gathered = [grouping.gather(summaries[call]) for call in output.calls]
        values = [summary.value() for summary in gathered]
        if table is not None:
            unknown = [_is_unknown(run, table, grouping, call) for call in output.calls]
            values = list(map(_nulled, values, unknown))
            if table.corrections:
                for found in zip(output.calls, gathered, values, strict=True):
                    run.findings.match += _overcorrections(run, table, grouping, *found)
        estimate = Estimate(values)
        if output.output.interval:
            estimate = with_interval(run, output, table, grouping, gathered, values)
        yield estimate


def _is_unknown(run: Run, table: WeightedTable, grouping: Grouping, call: PlannedCall) -> Bools:
    """The rows in which an aggregate would need an unmatched recipient's value."""
    stranded = (table.borrowing.unmatched > 0) & (run.plan.options.unmatched == "null")
    return grouping.sharing_own_keys(stranded & run.cells.selected_by(call.with_nested()))


def _nulled(values: pl.Series, null: Bools) -> pl.Series:
    return (
        values.gather(pl.Series(np.arange(len(null))).scatter(np.flatnonzero(null), None))
        if null.any()
        else values
    )


def _overcorrections(
    run: Run,
    table: WeightedTable,
    grouping: Grouping,
    call: PlannedCall,
    summary: Summary,
    values: pl.Series,
) -> Iterator[str]:
    """Where a correction has led to a value that the donors' values could not give."""
    if not isinstance(summary, Moments):
        return
    wrong, what = summary.is_impossible(), "null, as its variance or total weight is negative"
    if AGGREGATES[call.call.function].result == "count":
        wrong, what = (values < 0).fill_null(False).to_numpy(), "negative"
    elif call.call.function == "mean" and not (call.blends or wrong.any() or table.is_raked(call)):
        argument = int(summary.parameters.get("argument", 0))
        least, most = (
            grouping.gather(table.summarise(_extreme(call, name, argument), {})).value()
            for name in ("min", "max")
        )
        low, high = (s.to_physical().cast(pl.Float64).to_numpy() for s in (least, most))
        with np.errstate(all="ignore"):
            mean, margin = summary.mean(argument), 1e-9 * (np.abs(low) + np.abs(high) + 1e-3)
            wrong = (
                (mean < low - margin) | (mean > high + margin)
            ) & values.is_not_null().to_numpy()
        what = "outside the range of its donors' values"
    if wrong.any():
        groups = name_groups(run.plan, grouping.keys, wrong)
        yield (
            f"With `debias`, `{call.call.text}` is {what}{groups}. The correction extrapolates "
            "there: compare with `debias` off, or use larger groups."
        )


def _extreme(call: PlannedCall, function: str, argument: int) -> PlannedCall:
    arguments = (call.arguments[argument], *call.arguments)
    return replace(call, call=Call(function, call.call.text), arguments=arguments)


def _stacked(parts: Sequence[Estimate]) -> Estimate:
    def stack(series: Sequence[pl.Series | None]) -> pl.Series | None:
        return None if series[0] is None else pl.concat([s for s in series if s is not None])

    calls = [pl.concat(series) for series in zip(*(part.calls for part in parts), strict=True)]
    bounds = zip(*((part.se, part.low, part.high) for part in parts), strict=True)
    return Estimate(calls, *map(stack, bounds))
