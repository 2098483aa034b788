"""The doubts that skewed values cast on an interval.

Student's t allows for few donors, but not for the long tail that so few seldom show.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from nnquery._aggregates import AGGREGATES
from nnquery._arrays import Bools, Floats, Ints, ratio
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._findings import reliability as told
from nnquery._findings.intervals import Remark
from nnquery._inference.influence import Influence, Polynomial, Step
from nnquery._inference.linearised import Linearisation, Linearised, is_filtered, uncertain_terms
from nnquery._planning.plan import Plan
from nnquery._thresholds import (
    COCHRAN_DONORS,
    DONORS_FOR_MEAN,
    DONORS_FOR_SQUARES,
    DONORS_PAST_QUANTILE,
    DONORS_PER_SKEWNESS,
    DONORS_TO_SHOW_SKEWNESS,
    DONORS_TO_SHOW_TAIL,
    LONG_TAIL,
    MILD_SKEWNESS,
    NEEDED_DONORS,
    ROWS_FOR_SPREAD,
)

# Each group that is judged by its own donors costs a pass over all of them.
_MOST_JUDGED_APART = 100


def tail_doubts(run: Run, linearisation: Linearisation, effective: Floats) -> list[Remark]:
    """The result rows whose `effective` donors are too few for the values that an output reads."""
    are_few = effective < _needed_donors(run, linearisation, effective)
    found = [Remark(are_few, told.FewDonors, (effective,))]
    if run.plan.options.scale == "learned":
        # A learned match has one shard.
        by_key = run.runner.over_shards(partial(_skewnesses, linearisation))
        of_values, of_squares = by_key[:, linearisation.grouping.own]
        is_long = (of_values > LONG_TAIL) & (effective < COCHRAN_DONORS * of_values**2)
        is_wide = (of_squares > LONG_TAIL) & (effective < DONORS_FOR_SQUARES * of_squares**2)
        found.append(Remark(is_long & ~are_few, told.LongTail, (of_values,)))
        found.append(Remark(is_wide & ~is_long & ~are_few, told.UnsteadySpread, (of_squares,)))
    return found


def _needed_donors(run: Run, linearisation: Linearisation, effective: Floats) -> float:
    """The most that any of an output's aggregates needs. The values are read only if they tell."""
    plan, grouping, influences = run.plan, linearisation.grouping, linearisation.influences
    terms = [influences[term] for term in uncertain_terms(plan, grouping, influences)]
    usual, most = NEEDED_DONORS
    needed = max((_least_donors(plan, grouping, each) for each in terms), default=usual)
    if ((effective >= needed) & (effective < most)).any():
        by_shard = run.runner.over_shards(partial(_moments, linearisation))
        for order, rows, means, squares, cubes in np.transpose(by_shard, (1, 2, 0)):
            steps = means - ratio(rows @ means, rows.sum())
            second = ratio((squares + rows * steps**2).sum(), rows.sum())
            third = ratio((cubes + 3 * steps * squares + rows * steps**3).sum(), rows.sum())
            squared_skewness = ratio(third**2, second**3)
            if not (squared_skewness < MILD_SKEWNESS**2 and rows.sum() >= DONORS_TO_SHOW_SKEWNESS):
                by_skewness = DONORS_PER_SKEWNESS * order[0] * squared_skewness
                needed = max(needed, usual, min(np.nan_to_num(by_skewness), most))
    return needed


def _least_donors(plan: Plan, grouping: Grouping, influence: Influence) -> float:
    """The effective donors that an aggregate needs even if its values are not skewed."""
    part, usual = influence.part, NEEDED_DONORS[0]
    if isinstance(influence, Step):
        level = cast(float, dict(part.call.parameters)["quantile"])
        return max(DONORS_PAST_QUANTILE / min(level, 1 - level), usual * bool(plan.options.designs))
    # Where chance decides how many rows or clusters count, or how much, that is skewed too.
    is_fixed = not (part.conditions or part.factor or part.blends or is_filtered(plan, grouping))
    assert plan.query.intervals is not None
    means = ("mean", "sum") if plan.query.intervals.target == "table" else ("mean",)
    is_mean = part.call.function in means and not plan.options.designs
    return DONORS_FOR_MEAN if is_fixed and is_mean else usual


def few_rows(rows: Floats, others: Sequence[Remark]) -> Remark:
    """The result rows with too few `rows` for a spread or a slope, unless `others` say as much."""
    are_few = rows.round() < ROWS_FOR_SPREAD
    for each in others:
        are_few &= ~(each.rows & (each.finding in (told.FewDonors, told.FewRows)))
    return Remark(are_few, told.FewRows, (rows,))


class _Value(NamedTuple):
    """A value whose moments an output takes, up to some `order`, at the `donors` that count."""

    order: int
    is_alone: bool
    donors: Ints
    values: Floats


def _values(linearised: Linearised, donors: Ints) -> Iterator[_Value]:
    for term in linearised.uncertain:
        if isinstance(influence := linearised.influences[term], Polynomial):
            counts, arguments = linearised.read(term, 0, donors)
            order = AGGREGATES[influence.part.call.function].order or 1
            for values in arguments:
                yield _Value(order, len(arguments) == 1, donors[counts], values[counts])


@np.errstate(all="ignore")
def _moments(linearisation: Linearisation, shard: Shard) -> list[Floats]:
    """For each of `_values`: its order, and its own moments up to the third."""
    found = []
    for each in _values(linearisation.on(shard), np.arange(shard.donors.height)):
        # The interval of a share allows for its skew.
        values = each.values[: 0 if ((each.values == 0) | (each.values == 1)).all() else None]
        steps = values - (mean := values.sum() / max(len(values), 1))
        found.append((each.order, len(values), mean, steps @ steps, steps**2 @ steps))
    return [np.array(found).reshape(-1, 5)]


def _skewnesses(linearisation: Linearisation, shard: Shard) -> Floats:
    """The `_greatest_skewnesses` for each own key. One with few donors takes those of all."""
    linearised, grouping = linearisation.on(shard), linearisation.grouping
    keys = int(grouping.own.max(initial=0)) + 1
    pooled = _greatest_skewnesses(linearised, _loads(linearised, linearised.cells))
    found = np.repeat(pooled[:, None], keys, axis=1)
    for key in range(keys) if 1 < keys <= _MOST_JUDGED_APART else ():
        loads = _loads(linearised, linearised.cells & (grouping.own_of_cell == key))
        if np.count_nonzero(loads) >= DONORS_TO_SHOW_TAIL:
            found[:, key] = _greatest_skewnesses(linearised, loads)
    return found


@np.errstate(all="ignore")
def _greatest_skewnesses(linearised: Linearised, loads: Floats) -> Floats:
    """That of any value, and that of the squared deviations of any whose spread is taken."""
    of_values, of_squares = [0.0], [0.0]
    for order, is_alone, donors, values in _values(linearised, np.flatnonzero(loads)):
        # Two values, such as 0 and 100, have no far end to miss.
        if len(values) and ((values > values.min()) & (values < values.max())).any():
            of_values.append(abs(_skewness(values)))
            if order > 1 and is_alone:
                steps = values - np.average(values, weights=loads[donors])
                of_squares.append(_skewness((steps / values.std()) ** 2))
    return np.array([np.nanmax(of_values), np.nanmax(of_squares)])


def _skewness(values: Floats) -> float:
    standardised = (values - values.mean()) / values.std()
    return float(standardised**2 @ standardised) / len(values)


def _loads(linearised: Linearised, cells: Bools) -> Floats:
    """The weight that some cells hand to each of the shard's donors."""
    loads = np.zeros(linearised.table.shard.donors.height)
    for block, totals in linearised.table.blocks:
        flows = totals.flows.within(cells)
        own = block.matcher.pools.spread(flows.pool, flows.weight)
        loads[block.rows_of(np.arange(len(own)))] += own
    return loads
