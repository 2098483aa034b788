"""What the intervals make of a match. The report has no tests of its own, so the two agree."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nnquery._answers.outputs import findings_of
from nnquery._arrays import Floats
from nnquery._errors import LimitError
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._findings import Finding, intervals
from nnquery._findings.reliability import PossibleBias
from nnquery._frames import is_text
from nnquery._inference.design.replicates import variance_of_moments
from nnquery._inference.variance import Variance
from nnquery._planning.plan import (
    Field,
    Part,
    PlannedCall,
    PlannedMatch,
    PlannedOutput,
    Presence,
    scan_name,
)
from nnquery._planning.query import Call, Output

# An output that can have no interval, whatever the match, says nothing of this one.
_UNJUDGED = (
    intervals.NestedAggregate,
    intervals.ListOfQuantiles,
    intervals.SingleValues,
    intervals.NotANumber,
)


@dataclass(frozen=True)
class Judgement:
    """The intervals of one match.

    Attributes:
        findings: what the query's outputs would be warned of; with none, the columns' means.
        judged: the names of those outputs. Empty if nothing could be judged.
        bias: that of the means, in standard errors: the worst column's, in each cell's group.
        overall: each column's variance, over all the groups.
        design_effects: with a design, each of those over what independent rows would give.
    """

    findings: list[Finding]
    judged: list[str]
    bias: Floats
    overall: list[Variance]
    design_effects: tuple[float, ...] = ()

    @classmethod
    def of(cls, run: Run, shard: Shard, match: PlannedMatch) -> "Judgement":
        """Take the intervals. Past their limits, nothing is judged."""
        unknown = np.full(run.cells.size, np.nan)
        if not run.coverage[match].borrows.any():
            return cls([], [], unknown, [])
        given = run.plan.outputs_of(match)
        run, shard, means = _with_means(run, shard, match)
        try:
            findings = findings_of(run, given)
            unjudged = {n for f in findings if isinstance(f, _UNJUDGED) for n in f.outputs}
            if not (judged := [each for each in given if each.output.name not in unjudged]):
                judged, findings = means, [*findings, *findings_of(run, means)]
            groups, whole = _groupings(run)
            overall = [_variance(run, shard, mean, whole) for mean in means]
            independent, effects = replace(run, samples=None), []
            for mean, variance in zip(means, overall, strict=True) if run.samples else ():
                plain = _variance(independent, shard, mean, whole).se[0]
                is_absent = any(each.is_absence and each.rows[0] for each in variance.remarks)
                effects.append(np.nan if is_absent or not plain else (variance.se[0] / plain) ** 2)
            grouped = overall
            if groups.size > 1:
                grouped = [_variance(run, shard, mean, groups) for mean in means]
        except LimitError:
            return cls([], [], unknown, [])
        by_own = np.full(groups.own_of_cell.max(initial=0) + 1, np.nan)
        by_own[groups.own] = worst_bias(grouped, groups.size)
        findings = intervals.said_once(f for f in findings if not isinstance(f, _UNJUDGED))
        names = [each.output.name for each in judged]
        return cls(findings, names, by_own[groups.own_of_cell], overall, tuple(effects))


def worst_bias(variances: list[Variance], size: int) -> Floats:
    """In standard errors, for each result row; NaN if it is not estimated, as under `debias`."""
    worst = np.full(size, np.nan)
    for variance in variances:
        for remark in variance.remarks:
            if remark.finding is PossibleBias:
                worst = np.fmax(worst, np.where(variance.borrows, remark.figures[0], np.nan))
    return worst


def _with_means(
    run: Run, shard: Shard, match: PlannedMatch
) -> tuple[Run, Shard, list[PlannedOutput]]:
    """The same match, with further outputs: the mean of each missing column, as a number."""
    plan, means, columns = run.plan, [], []
    for name in match.columns:
        if (values := _as_number(shard.donors[scan_name(name)])) is not None:
            label = name if values.name == scan_name(name) else f"{name} = {values.name}"
            field, call = Field(f"\0{name}"), Call("mean", label)
            lacks = frozenset([name] if len(match.columns) > 1 else [])
            part = Part(call, (field,), (), (), Presence(lacks), is_own=False)
            output = Output(label, (call,), interval=True)
            means.append(PlannedOutput(output, (PlannedCall(call, (part,)),), match))
            columns.append(values.alias(scan_name(field.text)))
    plan = replace(plan, outputs=(*plan.outputs, *means))
    shard = Shard(plan, shard.cells, shard.donors.hstack(columns), shard.blocks, shard.totals)
    runner = copy.copy(run.runner)
    runner.update(lambda _: shard)
    return replace(run, plan=plan, runner=runner), shard, means


def _as_number(column: pl.Series) -> pl.Series | None:
    """A number or a time as it is. Text is 1 at its commonest level, for which it is then named."""
    dtype = column.dtype
    if dtype.is_numeric() or dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if dtype.is_temporal():
        return column.to_physical().cast(pl.Float64)
    if is_text(dtype):
        text = column.cast(pl.String).alias("text")
        if len(levels := text.drop_nulls().mode().sort()):
            is_commonest: pl.Series = text == levels[0]
            return is_commonest.cast(pl.Float64).alias(repr(levels[0]))
    return None


def _groupings(run: Run) -> list[Grouping]:
    """By the own keys, and by none."""
    plan = run.plan
    own = tuple(key for key in range(len(plan.keys)) if key not in plan.borrowed_keys)
    query = replace(plan.query, grouping_sets=(own, ()))
    return replace(run, plan=replace(plan, query=query)).groups.sets


def _variance(run: Run, shard: Shard, mean: PlannedOutput, grouping: Grouping) -> Variance:
    assert mean.match is not None
    (call,) = mean.calls
    weighting = Weighting(mean.match, run.groups, run.cells.selected_by(call.parts))
    summary = grouping.gather(weighting.on(shard).summarise(call.parts[0], {}))
    return variance_of_moments(run, weighting, grouping, call, summary)
