"""Computes a plan's outputs."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from nnquery import _progress
from nnquery._aggregates.summary import Summary
from nnquery._arrays import Bools
from nnquery._execution.findings import unborrowed_findings
from nnquery._execution.groups import Grouping
from nnquery._execution.overcorrection import overcorrections
from nnquery._execution.result import Estimate, Result
from nnquery._execution.run import RAKING_FAILED, Run
from nnquery._execution.weighted import WeightedTable
from nnquery._inference.intervals import with_interval
from nnquery._planning.plan import Plan, PlannedCall, PlannedOutput
from nnquery._table.interface import Table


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
                    run.findings.match += overcorrections(run.plan, table, grouping, *found)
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


def _stacked(parts: Sequence[Estimate]) -> Estimate:
    def stack(series: Sequence[pl.Series | None]) -> pl.Series | None:
        return None if series[0] is None else pl.concat([s for s in series if s is not None])

    calls = [pl.concat(series) for series in zip(*(part.calls for part in parts), strict=True)]
    bounds = zip(*((part.se, part.low, part.high) for part in parts), strict=True)
    return Estimate(calls, *map(stack, bounds))
