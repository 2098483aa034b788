"""The doubts that skewed values cast on an interval.

Student's t allows for few donors, but not for the long tail that so few seldom show.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nnquery._aggregates import AGGREGATES
from nnquery._arrays import Bools, Floats, Ints, ratio
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._findings import reliability as told
from nnquery._findings.intervals import Remark
from nnquery._inference.influence import Polynomial
from nnquery._inference.linearised import Linearisation, Linearised
from nnquery._thresholds import (
    COCHRAN_DONORS,
    DONORS_FOR_SQUARES,
    DONORS_PER_SKEWNESS,
    DONORS_TO_SHOW_TAIL,
    LONG_TAIL,
    NEEDED_DONORS,
)

# Each group that is judged by its own donors costs a pass over the flows.
_MOST_JUDGED_APART = 100


def tail_doubts(run: Run, linearisation: Linearisation, effective: Floats) -> list[Remark]:
    """The result rows whose `effective` donors are too few for the values that an output reads."""
    least, most = NEEDED_DONORS
    needed = [least]
    if ((effective >= least) & (effective < most)).any():
        by_shard = run.runner.over_shards(partial(_moments, linearisation))
        for order, rows, means, squares, cubes in np.transpose(by_shard, (1, 2, 0)):
            steps = means - ratio(rows @ means, rows.sum())
            second = ratio((squares + rows * steps**2).sum(), rows.sum())
            third = ratio((cubes + 3 * steps * squares + rows * steps**3).sum(), rows.sum())
            needed.append(DONORS_PER_SKEWNESS * order[0] * ratio(third**2, second**3))
    are_few = effective < min(np.nanmax(needed), most)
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


def _values(linearised: Linearised, donors: Ints) -> Iterator[tuple[int, bool, Floats]]:
    """Each value whose moments an output takes, after their order and whether it is alone."""
    for term in linearised.uncertain:
        if isinstance(influence := linearised.influences[term], Polynomial):
            counts, arguments = linearised.read(term, 0, donors)
            order = AGGREGATES[influence.part.call.function].order or 1
            for values in (each[counts] for each in arguments):
                # The interval of a share allows for its skew.
                is_share = ((values == 0) | (values == 1)).all()
                yield order, len(arguments) == 1, values[:0] if is_share else values


@np.errstate(all="ignore")
def _moments(linearisation: Linearisation, shard: Shard) -> list[Floats]:
    """For each of `_values`: that order, and its own moments up to the third."""
    found = []
    for order, _, values in _values(linearisation.on(shard), np.arange(shard.donors.height)):
        steps = values - (mean := values.sum() / max(len(values), 1))
        found.append((order, len(values), mean, steps @ steps, steps**2 @ steps))
    return [np.array(found).reshape(-1, 5)]


def _skewnesses(linearisation: Linearisation, shard: Shard) -> Floats:
    """The `_greatest_skewnesses` for each own key. One with few donors takes those of all."""
    linearised, grouping = linearisation.on(shard), linearisation.grouping
    keys = int(grouping.own.max(initial=0)) + 1
    pooled = _greatest_skewnesses(linearised, _donors_used(linearised, linearised.cells))
    found = np.repeat(pooled[:, None], keys, axis=1)
    for key in range(keys) if 1 < keys <= _MOST_JUDGED_APART else ():
        donors = _donors_used(linearised, linearised.cells & (grouping.own_of_cell == key))
        if len(donors) >= DONORS_TO_SHOW_TAIL:
            found[:, key] = _greatest_skewnesses(linearised, donors)
    return found


@np.errstate(all="ignore")
def _greatest_skewnesses(linearised: Linearised, donors: Ints) -> Floats:
    """That of any value, and that of the squared deviations of any whose spread is taken."""
    of_values, of_squares = [0.0], [0.0]
    for order, is_alone, values in _values(linearised, donors):
        # Two values, such as 0 and 100, have no far end to miss.
        if len(values) and ((values > values.min()) & (values < values.max())).any():
            standardised = _standardised(values)
            of_values.append(abs(float(standardised**2 @ standardised)) / len(values))
            if order > 1 and is_alone:
                squares = _standardised(standardised**2)
                of_squares.append(float(squares**2 @ squares) / len(values))
    return np.array([np.nanmax(of_values), np.nanmax(of_squares)])


def _standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / values.std())


def _donors_used(linearised: Linearised, cells: Bools) -> Ints:
    """The shard's donors from which some cells borrow."""
    is_used = np.zeros(linearised.table.shard.donors.height, dtype=np.bool_)
    for block, totals in linearised.table.blocks:
        pools = block.matcher.pools
        sites = np.flatnonzero(np.bincount(totals.flows.within(cells).pool % pools.sites))
        is_used[block.rows_of(pools.donors_at(sites)[1])] = True
    return np.flatnonzero(is_used)
