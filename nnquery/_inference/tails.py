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
from nnquery._inference.donor_influences import linked_blocks
from nnquery._inference.influence import Polynomial, Step
from nnquery._inference.linearised import Linearisation, Linearised, is_filtered, uncertain_terms
from nnquery._planning.plan import Part, Plan
from nnquery._thresholds import (
    COCHRAN_DONORS,
    DONORS_FOR_MEAN,
    DONORS_FOR_SQUARES,
    DONORS_PAST_QUANTILE,
    DONORS_PER_SKEWNESS,
    DONORS_TO_SHOW_SKEWNESS,
    DONORS_TO_SHOW_TAIL,
    LONG_TAIL,
    MILD_CONTRASTS,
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
    # A formula of means may be a variance; and few donors may be yet fewer clusters.
    is_plain = len({each.part.call for each in terms}) == 1 and not plan.options.designs
    past = [_past_quantile(each) for each in terms if isinstance(each, Step)]
    if is_plain and past:
        return max(past)
    is_mean = is_plain and all(_is_plain_mean(plan, grouping, each.part) for each in terms)
    needed, least = max([usual, *past]), DONORS_FOR_MEAN if is_mean else usual
    if not ((effective >= least) & (effective < most)).any():
        return needed
    squared = _squared_skewness(run, linearisation)
    if is_mean and squared < MILD_SKEWNESS**2 and (effective < usual).any():
        return least if _has_mild_noise(run, linearisation) else usual
    return max(needed, min(DONORS_PER_SKEWNESS * squared, most))


def _past_quantile(step: Step) -> float:
    level = cast(float, dict(step.part.call.parameters)["quantile"])
    return DONORS_PAST_QUANTILE / min(level, 1 - level)


def _is_plain_mean(plan: Plan, grouping: Grouping, part: Part) -> bool:
    """Where chance decides how many rows count, or how much, that is skewed too."""
    assert plan.query.intervals is not None
    means = ("mean", "sum") if plan.query.intervals.target == "table" else ("mean",)
    varies = part.conditions or part.factor or part.blends or is_filtered(plan, grouping)
    return part.call.function in means and not varies


def _squared_skewness(run: Run, linearisation: Linearisation) -> float:
    """The greatest squared skewness of an output's values, each times its order."""
    found = [0.0]
    by_shard = run.runner.over_shards(partial(_moments, linearisation))
    for order, rows, means, squares, cubes in np.transpose(by_shard, (1, 2, 0)):
        steps = means - ratio(rows @ means, rows.sum())
        second = ratio((squares + rows * steps**2).sum(), rows.sum())
        third = ratio((cubes + 3 * steps * squares + rows * steps**3).sum(), rows.sum())
        found.append(order[0] * ratio(third**2, second**3))
    return float(np.nanmax(found))


def _has_mild_noise(run: Run, linearisation: Linearisation) -> bool:
    """Whether donors differ from their neighbours about as normal values do.

    The values' own skewness can hide that within groups behind the differences between them.
    """
    donors, *sums = run.runner.over_shards(partial(_noise_sums, linearisation))
    second, third, fourth = np.divide(sums, max(donors, 1))
    skewness, kurtosis = MILD_CONTRASTS
    is_mild = abs(third) < skewness * second**1.5 and fourth < kurtosis * second**2
    return bool(is_mild and donors >= DONORS_TO_SHOW_SKEWNESS)


@np.errstate(all="ignore")
def _noise_sums(linearisation: Linearisation, shard: Shard) -> Floats:
    """The number of the donors' contrasts, and the totals of their powers from 2 to 4."""
    linearised, sums = linearisation.on(shard), np.zeros(4)
    for each in _values(linearised, np.arange(shard.donors.height)):
        # A small group often has only one of two values, and then shows no noise at all.
        if not _has_third_value(each.values):
            continue
        values = np.full(shard.donors.height, np.nan)
        values[each.donors] = each.values
        for block, flows, neighbourhood, _ in linked_blocks(linearised):
            used = np.flatnonzero(block.matcher.pools.spread(flows.pool, flows.weight))
            found = neighbourhood.contrasts_of(values, used)
            found = found[~np.isnan(found)]
            sums += [(found**power).sum() for power in (0, 2, 3, 4)]
    return sums


def _has_third_value(values: Floats) -> bool:
    return bool(len(values) and ((values > values.min()) & (values < values.max())).any())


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
        if _has_third_value(values):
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
        loads[block.rows] += block.matcher.pools.spread(flows.pool, flows.weight)
    return loads
