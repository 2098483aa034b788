"""Finds the groups in which it misleads to keep a row's own factor.

In `gdp / population` a row keeps its population and borrows a GDP. That is sound if its donors have
a like population, and then their own ratios give a like result. If a small country must borrow from
larger ones, the two part. Where the ratio varies less than the GDP, the donors' is the nearer.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import Moves, Summary
from nnquery._arrays import Bools
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._findings import Finding
from nnquery._findings.matching import UnlikeFactor
from nnquery._planning.plan import Part, PlannedCall
from nnquery._thresholds import FACTOR_ERRORS, FACTOR_ROWS, FACTOR_SHARE, FACTOR_SPREADS


def unlike_factors(
    run: Run,
    weighting: Weighting,
    grouping: Grouping,
    call: PlannedCall,
    summaries: Mapping[Part, Summary],
) -> Iterator[Finding]:
    """The finding about one aggregate, if it holds. `summaries` are those of its parts."""

    def of_donors(part: Part) -> Moments:
        found = grouping.gather(run.runner.over_shards(partial(_with_spread, weighting, part)))
        assert isinstance(found, Moments)
        return found

    is_unlike, columns = np.zeros(grouping.size, dtype=np.bool_), set[str]()
    for part in call.parts if AGGREGATES[call.call.function].order else ():
        if (factor := part.factor) and factor.reads and not (factor.tests or part.blends):
            bare, ours = replace(part, factor=None), grouping.gather(summaries[part])
            assert isinstance(ours, Moments)
            theirs = of_donors(replace(bare, donors_factor=factor))
            differs = _differs(ours, theirs)
            if differs.any() and _variation(theirs) < _variation(of_donors(bare)):
                is_unlike, columns = is_unlike | differs, columns | factor.reads
    if columns:
        yield UnlikeFactor(call.call.text, tuple(sorted(columns)), grouping.named(is_unlike))


def _with_spread(weighting: Weighting, part: Part, shard: Shard) -> Summary:
    """Uncorrected, so that no variance is negative."""
    squared = replace(part, call=replace(part.call, function="var"))
    return weighting._replace(corrected=None).on(shard).summarise(squared, {})


def _pooled(moments: Moments) -> Moments:
    return moments.regroup(Moves(np.arange(moments.size), np.zeros(moments.size, np.int64)), 1)


@np.errstate(all="ignore")
def _variation(moments: Moments) -> float:
    """The coefficient of variation over all groups."""
    whole = _pooled(moments)
    return float((np.sqrt(whole.central(2)) / np.abs(whole.mean()))[0])


@np.errstate(all="ignore")
def _differs(ours: Moments, theirs: Moments) -> Bools:
    whole = _pooled(theirs)
    spread = np.sqrt(np.fmax(theirs.central(2), whole.central(2)))
    gap = np.abs(ours.total() - theirs.total()) / theirs.weight
    least = spread * np.maximum(FACTOR_ERRORS * np.sqrt(2 / theirs.rows), FACTOR_SPREADS)
    # Where many donors have no factor, the two are not of the same rows.
    is_comparable = (theirs.rows >= 0.9 * ours.rows) & (whole.rows >= FACTOR_ROWS)
    return np.asarray(
        is_comparable & (gap > np.maximum(least, FACTOR_SHARE * np.abs(theirs.mean())))
    )
