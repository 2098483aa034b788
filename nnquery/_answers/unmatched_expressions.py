"""Finds the filters and keys that read a matched column, but in which donors are not near.

Such an expression is no stratum, and one that runs in cycles, as the hour of a time does, is not
kept close either. Its groups then come out too much alike, unless other columns carry the cycle.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, ratio, scattered, sum_by
from nnquery._distinct import factorize
from nnquery._execution.blocks import Block
from nnquery._execution.learned_levels import is_in_bands
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._findings.matching import UnmatchedExpression
from nnquery._inference.neighbours import Neighbourhood
from nnquery._matching.columns import is_measurable
from nnquery._planning.plan import Field, scan_name
from nnquery._planning.query import Term
from nnquery._table.columns import is_true, nan_as_null
from nnquery._thresholds import CHANCE, UNMATCHED_LINKS, UNMATCHED_LOSS, UNMATCHED_SHARE

_MOST_DONORS = 20_000


def unmatched_expressions(run: Run) -> Iterator[UnmatchedExpression]:
    """The first for each column. An interval has a doubt of its own, which estimates the bias."""
    told = set[frozenset[str]]()
    for field in () if run.plan.query.intervals else run.plan.boundaries:
        if not isinstance(field.source, Term) or len(field.reads) != 1 or field.reads in told:
            continue
        if run.runner.over_shards(partial(_is_unmatched, field)):
            told.add(field.reads)
            yield UnmatchedExpression(field.text, min(field.reads))


def _is_unmatched(field: Field, shard: Shard) -> bool:
    """The cheaper tests come first."""
    plan, cells, donors = shard.plan, shard.cells, shard.donors
    column, theirs = donors[scan_name(min(field.reads))], donors[plan.names[field]]
    # Where an earlier filter fails, it may not have been computed.
    is_known = theirs.is_not_null().to_numpy()
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()) or not is_known.any():
        return False
    if field in plan.selectors:
        ours, theirs = pl.repeat(True, cells.size, eager=True), pl.Series(is_true(theirs))
    else:
        ours = cells.column(field)
    values, codes = factorize(nan_as_null(pl.concat([ours, theirs])))
    of_cell, of_donor = codes[: cells.size], np.where(is_known, codes[cells.size :], -1)
    return (
        _are_far(shard, of_cell, of_donor, is_ordered=values.dtype.is_numeric())
        and not is_in_bands(theirs.filter(is_known), column.filter(is_known))
        and any(_loses_differences(shard, block, of_donor) for block in shard.blocks)
    )


def _are_far(shard: Shard, of_cell: Ints, of_donor: Ints, *, is_ordered: bool) -> bool:
    """Whether the links' gaps in some codes are much like those to donors picked at random."""
    shares = sum_by(of_donor[of_donor >= 0], None, of_cell.max(initial=0) + 1)
    shares /= shares.sum()
    found = np.zeros(3)
    for block, totals in zip(shard.blocks, shard.totals, strict=True):
        flows, pools = totals.flows, block.matcher.pools
        # The donors of a site agree in every matched column, so one of them serves.
        donor = block.rows_of(pools.examples[flows.pool % max(pools.sites, 1)])
        own, lent = of_cell[flows.cell], of_donor[donor]
        if is_ordered:
            # By rank, so that the next hour is nearly as good as the same.
            mean = shares @ (ranks := np.arange(len(shares)))
            gaps = (own - lent) ** 2, (own - mean) ** 2 + shares @ (ranks - mean) ** 2
        else:
            gaps = own != lent, 1 - shares[own]
        rows = flows.headcount * (lent >= 0)
        found += np.append(np.array(gaps) @ rows, np.count_nonzero(rows))
    apart, by_chance, links = found
    return bool(links >= UNMATCHED_LINKS and apart > max(UNMATCHED_SHARE * by_chance, 0))


def _loses_differences(shard: Shard, block: Block, of_donor: Ints) -> bool:
    """Whether the donors' own neighbours miss much of how a borrowed column differs by group."""
    from scipy.special import chdtrc

    pools = block.matcher.pools
    donors = np.flatnonzero(of_donor[block.rows_of(np.arange(int(pools.sizes.sum())))] >= 0)
    if len(donors := donors[scattered(len(donors), _MOST_DONORS)]) < UNMATCHED_LINKS:
        return False
    near, rows = Neighbourhood(block, pools.sites_of(donors), 1), block.rows_of(donors)
    groups = of_donor[rows]
    freedom = len(np.unique(groups)) - 1
    for column in (shard.donors[scan_name(name)] for name in block.match.columns):
        if not is_measurable(column.dtype):
            continue
        ranks = factorize(nan_as_null(column))[1].astype(np.float64)
        # A contrast with one neighbour is scaled by the root of a half.
        missed = 2**0.5 * near.contrasts_of(ranks, donors)
        lost, whole = _between(missed, groups), _between(ranks[rows], groups)
        is_real = chdtrc(freedom, ratio(lost, missed.var())) < CHANCE
        if is_real and lost - freedom * missed.var() > UNMATCHED_LOSS**2 * whole:
            return True
    return False


def _between(values: Floats, groups: Ints) -> Floats:
    """The sum of squares between groups."""
    totals = sum_by(groups, values - values.mean(), 0)
    return np.asarray(ratio(totals**2, sum_by(groups, None, 0)).sum())
