"""Which outputs are a proportion."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._aggregates.summary import Summary
from nnquery._arrays import Bools
from nnquery._execution.groups import Grouping
from nnquery._execution.own import OwnRows, RealRows
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._inference.formula import Formula
from nnquery._inference.influence import Polynomial
from nnquery._inference.summarised import Summarised
from nnquery._planning.plan import Part, PlannedCall, PlannedOutput
from nnquery._planning.query import Call
from nnquery._table.batches import add_each
from nnquery._thresholds import DONORS_OF_CODE

# A share that is rounded to whole percents is still one.
_ROUNDED = 0.005
_INDICATOR = 0.0, 1.0


class Proportion(NamedTuple):
    """An output that is `origin` plus `scale` times the share of some rows that have an event.

    Attributes:
        events: with `trials`, a position among its calls. For a mean they are the same.
        values: those that a mean takes of a row without the event, and of one with it.
    """

    events: int
    trials: int
    origin: float
    scale: float
    values: tuple[float, float] = _INDICATOR


def proportion_of(summarised: Summarised) -> Proportion | None:
    """Recognise the mean of values that are all one of two, or a count over that of more rows."""
    run, weighting, grouping, output, summaries = summarised
    calls, values = [planned.call for planned in output.calls], _INDICATOR
    if [call.function for call in calls] == ["mean"] and not calls[0].parameters:
        candidates, values = [(0, 0)], _ends(run, output.calls[0])
    else:
        pairs = [(0, 1), (1, 0)] if len(calls) == 2 else []
        candidates = [(e, t) for e, t in pairs if _counts_some_of(calls[e], calls[t])]
    for events, trials in candidates:
        if (line := _line(output, grouping, events, trials, values)) is not None:
            call, summary = output.calls[events], summaries[events]
            counts_rows = call.call.function == "count"
            terms = _terms(call)
            is_plain = not terms or (values == _INDICATOR and _is_known_or_borrowed(terms))
            counts = counts_rows or (
                is_plain and _is_indicator(run, weighting, call, summary, values)
            )
            if counts and not _has_events_outside(run, weighting, call, output.calls[trials]):
                return Proportion(events, trials, *line, values)
    return None


def greatest_of_events(summarised: Summarised) -> float:
    """The most that an output's only aggregate can be, if it reads only 0s and 1s."""
    [call] = summarised.output.calls
    return 1 if call.call.function == "mean" and not _is_sum(_terms(call)) else np.inf


def is_of_events(summarised: Summarised) -> bool:
    """Whether an output's only aggregate is a count, or reads only 0s and 1s."""
    run, weighting, _, output, (summary,) = summarised
    is_count = summary.call.function == "count"
    return is_count or _is_indicator(run, weighting, output.calls[0], summary)


def without_events(proportion: Proportion, output: PlannedOutput, size: int) -> list[Polynomial]:
    """Influences of 0, by which a count of events rests on all the trials and their donors."""
    if proportion.events == proportion.trials:
        return []
    events, trials = (output.calls[position] for position in proportion[:2])
    shared = {condition for part in trials.parts for condition in part.conditions}
    # An argument that is null without the event would leave only the events' donors.
    needed = {argument for part in trials.parts for argument in part.arguments}
    parts = [
        replace(
            part,
            arguments=tuple(filter(needed.__contains__, part.arguments)),
            conditions=tuple(filter(shared.__contains__, part.conditions)),
        )
        for part in events.borrowed_parts()
    ]
    selections = {part.selectors for part in parts}
    parts += [replace(p, call=events.call) for p in trials.parts if p.selectors not in selections]
    return [Polynomial(part, {(0, 0): np.zeros(size)}, []) for part in parts if part.counts_rows]


def _counts_some_of(events: Call, trials: Call) -> bool:
    """Whether, by their form, one call counts some of the rows that another does."""
    if trials.function != "count" or events.function not in ("count", "sum"):
        return False
    read = {name for term in events.terms() for name in term.reads}
    is_bare = all(getattr(term, "column", None) in read for term in trials.arguments)
    has_all = is_bare or set(trials.arguments) <= set(events.arguments)
    return has_all and set(trials.filters) <= set(events.filters)


def _line(
    output: PlannedOutput, grouping: Grouping, events: int, trials: int, values: tuple[float, float]
) -> tuple[float, float] | None:
    """The output at a share of 0, and its slope, if it is straight and the same in every group."""
    low, step = values[0], values[1] - values[0]
    if (formula := Formula.of(output, grouping)) is None:
        return low, step
    if not grouping.size:
        return None
    probes = np.array([[0.0, 3, 11, 13], [5, 7, 23, 13]])[..., None].repeat(grouping.size, axis=2)
    shares = probes[0] / probes[1]
    means = [low + step * shares]
    results = formula.at(means if events == trials else [probes[events], probes[trials]])
    origin, scale = float(results[0, -1]), float(results[-1, -1]) - float(results[0, -1])
    is_share = 0 < abs(scale) < np.inf and np.allclose(
        (results - origin) / scale, shares, 0, _ROUNDED
    )
    return (origin, scale) if is_share else None


def _ends(run: Run, call: PlannedCall) -> tuple[float, float]:
    """The two values that a mean may be a share of: the donors' extremes, if many have each."""
    found = Counter[float]()
    if parts := call.borrowed_parts():
        found = run.runner.over_shards(partial(_extremes, parts))
    if len(found) != 2 or min(found.values()) < DONORS_OF_CODE:
        return _INDICATOR
    return min(found), max(found)


def _extremes(parts: Sequence[Part], shard: Shard) -> Counter[float]:
    """How many donors have each part's least and greatest value."""
    found = Counter[float]()
    for counts, values in map(shard.values.read, parts):
        numbers = values[0].filter(counts).cast(pl.Float64).to_numpy()
        ends = {numbers.min(), numbers.max()} if len(numbers) else ()
        found.update({float(end): int((numbers == end).sum()) for end in ends if np.isfinite(end)})
    return found


def _is_indicator(
    run: Run,
    weighting: Weighting | None,
    call: PlannedCall,
    summary: Summary,
    values: tuple[float, float] = _INDICATOR,
) -> bool:
    """Whether every value that an aggregate reads is one of two."""
    if summary.dtype == pl.Boolean:
        return True
    shares = (summary.value().cast(pl.Float64) - values[0]) / (values[1] - values[0])
    if call.call.function == "mean" and not shares.is_between(-0.5, 1.5).all():
        return False  # This spares a pass.
    own, borrowed = ([p for p in call.parts if p.is_own == side] for side in (True, False))
    if borrowed and run.runner.over_shards(partial(_other_borrowed_values, borrowed, values)) > 0:
        return False
    rows, own = OwnRows.beside(run, weighting), own + [p for p in borrowed if p.factor]
    return not (own and rows.total(partial(_other_own_values, own, values)) > 0)


def _is_known_or_borrowed(terms: Sequence[Part]) -> bool:
    """Whether terms are one column's: no row has two, and some rows borrow theirs whole.

    A share of values that are all known is far surer than one of as many trials.
    """
    return not _is_sum(terms) and any(not (part.is_own or part.factor) for part in terms)


def _terms(call: PlannedCall) -> list[Part]:
    return [part for part in call.parts if not part.counts_rows]


def _is_sum(terms: Sequence[Part]) -> bool:
    return any(a.presence.meets(b.presence) for a, b in combinations(terms, 2))


def _has_events_outside(
    run: Run, weighting: Weighting | None, events: PlannedCall, trials: PlannedCall
) -> bool:
    """`count(v)` leaves out the rows without `v`, in which an event such as `v IS NULL` holds."""
    if set(trials.call.arguments) <= set(events.call.arguments):
        return False
    outside, borrows_event = 0, np.zeros(run.cells.size, dtype=np.bool_)
    if events.borrowed_parts():
        task = partial(_borrowed_events, events, trials)
        outside, borrows_event = run.runner.over_shards(task, add_each)
    rows = OwnRows.beside(run, weighting)
    return outside > 0 or rows.total(partial(_rows_outside, events, trials, borrows_event)) > 0


def _borrowed_events(events: PlannedCall, trials: PlannedCall, shard: Shard) -> tuple[int, Bools]:
    """How many donors' events are outside the borrowed trials; and which cells may borrow one."""
    values, cells = shard.values, np.zeros(shard.cells.size, dtype=np.bool_)
    counted = [values.read(part)[0] for part in trials.borrowed_parts()]
    outside = 0
    for part in events.borrowed_parts():
        counts, arguments = values.read(part)
        happens = counts & _is_event(part, arguments)
        outside += int(np.count_nonzero(happens & ~np.any(counted, axis=0))) if counted else 0
        in_variant = np.asarray(happens.reshape(values.variants, values.donors).any(axis=1))
        cells |= shard.cells.selected_by([part]) & in_variant[values.variant_of_cell]
    return outside, cells


def _rows_outside(
    events: PlannedCall, trials: PlannedCall, borrows_event: Bools, rows: RealRows
) -> int:
    happens = borrows_event[rows.cell]
    for part in (each for each in events.parts if each.is_own):
        counts, values = rows.read(part, {})
        happens[counts] |= _is_event(part, values)
    for part in trials.parts:
        happens &= ~(
            rows.read(part, {})[0] if part.is_own else rows.cells.selected_by([part])[rows.cell]
        )
    return int(np.count_nonzero(happens))


def _is_event(part: Part, values: Sequence[pl.Series]) -> Bools | bool:
    return part.call.function == "count" or values[0].cast(pl.Float64).to_numpy() != 0


def _other_borrowed_values(parts: Sequence[Part], pair: tuple[float, float], shard: Shard) -> int:
    readings = map(shard.values.read, parts)
    return sum(_other_values(values[0].filter(counts), pair) for counts, values in readings)


def _other_own_values(parts: Sequence[Part], pair: tuple[float, float], rows: RealRows) -> int:
    def read(part: Part) -> pl.Series:
        if part.factor is None:
            return rows.read(part, {})[1][0]
        factor = rows.frame[rows.batch.plan.names[part.factor]]
        return factor.filter(rows.cells.selected_by([part])[rows.cell])

    return sum(_other_values(read(part), pair) for part in parts)


def _other_values(values: pl.Series, pair: tuple[float, float]) -> int:
    numbers = values.cast(pl.Float64).to_numpy()
    return int(np.count_nonzero((numbers != pair[0]) & (numbers != pair[1])))
