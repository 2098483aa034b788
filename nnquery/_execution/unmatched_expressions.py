"""Finds the filters and keys that read a matched column, but in which donors are not near.

Such an expression is no stratum, and one that runs in cycles, as the hour of a time does, is not
kept close either. Its groups then all come out alike, whatever their true differences.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, ratio, sum_by
from nnquery._distinct import factorize
from nnquery._execution.outcome_levels import is_in_bands
from nnquery._execution.runner import Runner
from nnquery._execution.shard import Shard
from nnquery._findings.matching import UnmatchedExpression
from nnquery._matching.columns import is_measurable
from nnquery._planning.plan import Field, scan_name
from nnquery._planning.query import Term
from nnquery._table.columns import is_true, nan_as_null
from nnquery._thresholds import CHANCE, UNMATCHED_LINKS, UNMATCHED_SHARE


def unmatched_expressions(runner: Runner) -> Iterator[UnmatchedExpression]:
    """An interval has a doubt of its own, which estimates the bias."""
    plan = runner.plan
    for field in () if plan.query.intervals else plan.boundaries:
        if isinstance(field.source, Term) and len(field.reads) == 1:
            apart, by_chance, links = runner.over_shards(partial(_gaps, field))
            if links >= UNMATCHED_LINKS and apart > max(UNMATCHED_SHARE * by_chance, 0):
                yield UnmatchedExpression(field.text, min(field.reads))


def _gaps(field: Field, shard: Shard) -> Floats:
    """The total gap in an expression, that with donors picked at random, and the links.

    The first is 0 where the gap does no harm.
    """
    plan, cells, donors = shard.plan, shard.cells, shard.donors
    column, theirs = donors[scan_name(min(field.reads))], donors[plan.names[field]]
    found = np.zeros(3)
    # Where an earlier filter fails, it may not have been computed.
    is_known = theirs.is_not_null().to_numpy()
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()) or not is_known.any():
        return found
    if field in plan.selectors:
        ours, theirs = pl.repeat(True, cells.size, eager=True), pl.Series(is_true(theirs))
    else:
        ours = cells.column(field)
    values, codes = factorize(nan_as_null(pl.concat([ours, theirs])))
    of_cell, of_donor = codes[: cells.size], codes[cells.size :]
    shares = sum_by(of_donor, is_known / is_known.sum(), len(values))
    for block, totals in zip(shard.blocks, shard.totals, strict=True):
        flows, pools = totals.flows, block.matcher.pools
        # The donors of a site agree in every matched column, so one of them serves.
        donor = block.rows_of(pools.examples[flows.pool % max(pools.sites, 1)])
        own, lent = of_cell[flows.cell], of_donor[donor]
        if values.dtype.is_numeric():
            # By rank, so that the next hour is nearly as good as the same.
            mean = shares @ (ranks := np.arange(len(values)))
            gaps = (own - lent) ** 2, (own - mean) ** 2 + shares @ (ranks - mean) ** 2
        else:
            gaps = own != lent, 1 - shares[own]
        rows = flows.headcount * is_known[donor]
        found += np.append(np.array(gaps) @ rows, np.count_nonzero(rows))
    if found[0] > UNMATCHED_SHARE * found[1]:
        borrowed = (donors[scan_name(name)].filter(is_known) for name in plan.missing_columns)
        is_banded = is_in_bands(theirs.filter(is_known), column.filter(is_known))
        found[0] *= not is_banded and any(_differs(y, of_donor[is_known]) for y in borrowed)
    return found


def _differs(values: pl.Series, groups: Ints) -> bool:
    """Whether the ranks of some values differ by group, by more than chance."""
    from scipy.special import chdtrc

    is_known = (values := nan_as_null(values)).is_not_null().to_numpy()
    if not is_measurable(values.dtype) or not is_known.any():
        return False
    ranks, groups = factorize(values)[1][is_known], groups[is_known]
    rows, totals = sum_by(groups, None, 0), sum_by(groups, ranks - ranks.mean(), 0)
    between = ratio(ratio(totals**2, rows).sum(), ranks.var())
    return bool(chdtrc(np.count_nonzero(rows) - 1, between) < CHANCE)
