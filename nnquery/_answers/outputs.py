"""Computes a plan's outputs."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import polars as pl

from nnquery import _progress
from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import Summary, with_nulls
from nnquery._aggregates.weighted_rows import WeightedRows
from nnquery._answers.overcorrection import correction_findings
from nnquery._answers.own_factors import unlike_factors
from nnquery._answers.regression import estimate_model
from nnquery._answers.unmatched_expressions import unmatched_expressions
from nnquery._arrays import Bools
from nnquery._execution.groups import Grouping
from nnquery._execution.own import OwnRows
from nnquery._execution.result import Estimate, Result
from nnquery._execution.run import Run, local_runner, run_matches
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._findings import Finding, Findings
from nnquery._findings.intervals import said_once
from nnquery._findings.meaning import Cancellation
from nnquery._inference.intervals import with_interval
from nnquery._inference.summarised import Summarised
from nnquery._planning.pitfalls import pitfalls
from nnquery._planning.plan import Part, Plan, PlannedCall, PlannedMatch, PlannedOutput
from nnquery._table.batches import add_each
from nnquery._table.interface import Table
from nnquery._thresholds import CANCELLED, CANCELLED_DIFFERENCE

Summaries = dict[Part, Summary]


def execute(plan: Plan, table: Table) -> Result:
    """Run a plan on a table, with its donors in this process."""
    with _progress.watched():
        return result_of(run_matches(local_runner(plan, table), table))


def result_of(run: Run) -> Result:
    """The outputs of a run's plan."""
    plan, sets, findings = run.plan, run.groups.sets, Findings(run.findings())
    estimates = [
        _stacked(list(_estimates(run, output, own, findings)))
        for output, own in _with_own_summaries(run, plan.outputs)
    ]
    numbers = np.repeat(np.arange(len(sets)), [grouping.size for grouping in sets])
    keys = [pl.concat(parts) for parts in zip(*(grouping.keys for grouping in sets), strict=True)]
    has_recipients = bool(run.cells.patterns.is_recipient(run.cells.pattern).any())
    findings.extend(unmatched_expressions(run))
    findings.extend(pitfalls(plan, has_recipients=has_recipients))
    return Result(pl.Series(numbers), keys, estimates, Findings(said_once(findings)))


def findings_of(run: Run, outputs: Sequence[PlannedOutput]) -> list[Finding]:
    """What the user must be told of some outputs that share a match, apart from that match."""
    findings = Findings()
    for output, own in _with_own_summaries(run, outputs):
        list(_estimates(run, output, own, findings))
    return list(findings)


def _with_own_summaries(
    run: Run, outputs: Sequence[PlannedOutput]
) -> Iterator[tuple[PlannedOutput, Summaries]]:
    """Those of a match take one pass. They can be large, so each is let go after its last use."""
    by_match: dict[PlannedMatch | None, Summaries] = {}
    parts = [[p for call in o.all_calls() for p in call.parts if p.is_own] for o in outputs]
    last = {(o.match, part): o for o, own in zip(outputs, parts, strict=True) for part in own}
    for output, own in zip(outputs, parts, strict=True):
        if own and output.match not in by_match:
            calls = [call for o in outputs if o.match == output.match for call in o.all_calls()]
            by_match[output.match] = OwnRows(run, output.match).summarise(calls)
        yield output, {part: by_match[output.match][part] for part in own}
        for part in own:
            if last[output.match, part] is output:
                by_match[output.match].pop(part, None)


def _estimates(
    run: Run, output: PlannedOutput, own: Summaries, findings: Findings
) -> Iterator[Estimate]:
    """An output's values in each grouping set."""
    weighting, parts, totals = None, dict(own), dict[PlannedCall, Summary]()
    if output.match is not None:
        cells = run.cells.selected_by(output.borrowed_parts())
        weighting = Weighting(output.match, run.groups, cells)
    for call in dict.fromkeys(output.all_calls()):
        if weighting and (borrowed := [part for part in call.parts if not part.is_own]):
            nested = {inner: totals[inner].value() for inner in call.inner}
            task = partial(_borrowed_summaries, weighting, borrowed, nested)
            parts.update(zip(borrowed, run.runner.over_shards(task, add_each), strict=True))
        totals[call] = reduce(operator.add, (_counted(part, parts[part]) for part in call.parts))
        _progress.pulse()
    if weighting is not None:
        for call in output.calls:
            is_unknown = partial(_is_unknown, run, weighting.match, call=call)
            findings.extend(unlike_factors(run, weighting, call, parts, is_unknown))
    for grouping in run.groups.sets:
        _progress.pulse()
        gathered = [grouping.gather(totals[call]) for call in output.calls]
        values = [summary.value() for summary in gathered]
        if weighting is not None:
            unknown = [_is_unknown(run, weighting.match, grouping, call) for call in output.calls]
            values = list(map(with_nulls, values, unknown))
            for call in output.calls:
                findings.extend(_cancellations(grouping, call, parts))
            if run.plan.options.debias:
                judge = partial(correction_findings, weighting, grouping, output, gathered, values)
                findings.extend(run.runner.over_shards(judge))
        estimate = Estimate(values)
        if isinstance(rows := gathered[0], WeightedRows):
            where = run, output.calls[0], weighting, grouping
            estimate = estimate_model(*where, rows, values[0].is_not_null().to_numpy(), findings)
        elif output.output.interval:
            summarised = Summarised(run, weighting, grouping, output, gathered)
            estimate = with_interval(summarised, values, findings)
        yield estimate


def _borrowed_summaries(
    weighting: Weighting,
    parts: Sequence[Part],
    nested: Mapping[PlannedCall, pl.Series],
    shard: Shard,
) -> list[Summary]:
    table = weighting.on(shard)
    return [table.summarise(part, nested) for part in parts]


def _counted(part: Part, summary: Summary) -> Summary:
    """What a part adds to its aggregate."""
    if part.counts_rows:
        return summary
    assert isinstance(summary, Moments)
    return summary.without_rows()


def _cancellations(grouping: Grouping, call: PlannedCall, parts: Summaries) -> Iterator[Finding]:
    if all(part.counts_rows for part in call.parts):
        return
    gathered = (grouping.gather(parts[part]) for part in call.parts)
    terms = np.array([each.total() for each in gathered if isinstance(each, Moments)])
    sizes, least = np.abs(terms), CANCELLED if call.may_cancel else CANCELLED_DIFFERENCE
    with np.errstate(invalid="ignore"):
        # Whole numbers that a float holds cancel exactly. So may a plain difference of fractions.
        is_rounded = (sizes > 2**53) | (call.may_cancel and terms % 1 != 0)
        lost = (np.abs(terms.sum(axis=0)) < least * sizes.sum(axis=0)) & is_rounded.any(axis=0)
        # Equal timestamps have a difference of exactly 0.
        lost &= call.may_cancel or terms.sum(axis=0) != 0
    if lost.any():
        yield Cancellation(call.call.text, grouping.named(lost))


def _is_unknown(run: Run, match: PlannedMatch, grouping: Grouping, call: PlannedCall) -> Bools:
    """The rows in which an aggregate would need an unmatched recipient's value."""
    unknown = (run.coverage[match].unmatched > 0) & (run.plan.options.unmatched == "null")
    return grouping.sharing_own_keys(unknown & run.cells.read_by(call.borrowed_parts()))


def _stacked(parts: Sequence[Estimate]) -> Estimate:
    def stack(series: Sequence[pl.Series | None]) -> pl.Series | None:
        return None if series[0] is None else pl.concat([s for s in series if s is not None])

    calls = [pl.concat(series) for series in zip(*(part.calls for part in parts), strict=True)]
    bounds = zip(*((part.se, part.low, part.high) for part in parts), strict=True)
    return Estimate(calls, *map(stack, bounds))
