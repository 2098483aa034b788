"""Finds the filters and keys that read a matched column, but in which donors are not near.

Such an expression is no stratum, and one that runs in cycles, as the hour of a time does, is not
kept close either. Its groups then come out too much alike, unless other columns carry the cycle.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc

from nnquery._arrays import Floats, Ints, ratio, scattered, sum_by, sum_rows_by
from nnquery._distinct import factorize
from nnquery._execution.blocks import Block
from nnquery._execution.learned_levels import is_in_bands
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._findings.matching import UnmatchedExpression
from nnquery._matching.columns import is_measurable
from nnquery._matching.flows import Flows
from nnquery._planning.plan import Field, PlannedMatch, scan_name
from nnquery._planning.query import Term
from nnquery._table.columns import is_true, nan_as_null
from nnquery._thresholds import (
    CHANCE,
    UNMATCHED_ERRORS,
    UNMATCHED_LINKS,
    UNMATCHED_LOSS,
    UNMATCHED_SHARE,
)

_MOST_DONORS = 20_000


def unmatched_expressions(run: Run) -> Iterator[UnmatchedExpression]:
    """The first for each column. An interval has a doubt of its own, which estimates the bias."""
    plan, told = run.plan, set[frozenset[str]]()
    functions = [f for f in plan.boundaries if isinstance(f.source, Term) and len(f.reads) == 1]
    for field in () if plan.query.intervals else functions:
        is_shared = field in (*plan.selectors, *plan.keys)
        matches = (
            output.match
            for output in plan.outputs
            if is_shared or any(field in part.selectors for part in output.borrowed_parts())
        )
        tasks = (partial(_is_unmatched, field, each) for each in dict.fromkeys(matches) if each)
        if field.reads not in told and any(map(run.runner.over_shards, tasks)):
            told.add(field.reads)
            yield UnmatchedExpression(field.text, min(field.reads))


class _Links(NamedTuple):
    """For each flow: an expression's code in its recipients and its `donors`, and its `rows`."""

    own: Ints
    lent: Ints
    donors: Ints
    rows: Floats

    @classmethod
    def of(cls, block: Block, flows: Flows, of_cell: Ints, of_donor: Ints) -> "_Links":
        pools = block.matcher.pools
        # The donors of a site agree in every matched column, so one of them serves.
        donors = block.rows_of(pools.examples[pools.site_of_pool(flows.pool)])
        donors = donors[known := of_donor[donors] >= 0]
        return cls(of_cell[flows.cell[known]], of_donor[donors], donors, flows.headcount[known])

    def are_far(self, shares: Floats, *, is_ordered: bool) -> bool:
        """Whether their gaps are much like those to donors picked at random, by these shares."""
        own, lent, _, rows = self
        if is_ordered:
            # By rank, so that the next hour is nearly as good as the same.
            mean = shares @ (ranks := np.arange(len(shares)))
            gaps = (own - lent) ** 2, (own - mean) ** 2 + shares @ (ranks - mean) ** 2
        else:
            gaps = own != lent, 1 - shares[own]
        apart, by_chance = np.array(gaps) @ rows
        return bool(len(own) >= UNMATCHED_LINKS and apart > max(UNMATCHED_SHARE * by_chance, 0))


def _is_unmatched(field: Field, match: PlannedMatch, shard: Shard) -> bool:
    """The cheaper tests come first."""
    plan, cells, donors = shard.plan, shard.cells, shard.donors
    column, theirs = donors[scan_name(min(field.reads))], donors[plan.names[field]]
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        return False
    is_filter = field in plan.selectors
    ours = pl.repeat(True, cells.size, eager=True) if is_filter else cells.column(field)
    # Where an earlier filter fails, it may not have been computed. But null may be a group.
    is_known = theirs.is_not_null().to_numpy() | (not field.guards or ours.has_nulls())
    if not is_known.any():
        return False
    theirs = pl.Series(is_true(theirs)) if is_filter else theirs
    values, codes = factorize(nan_as_null(pl.concat([ours, theirs])))
    of_cell, of_donor = codes[: cells.size], np.where(is_known, codes[cells.size :], -1)
    shares = sum_by(of_donor[is_known], None, len(values)) / is_known.sum()
    linked = ((b, _Links.of(b, t.flows, of_cell, of_donor)) for b, t in shard.linked(match))
    far = [pair for pair in linked if pair[1].are_far(shares, is_ordered=values.dtype.is_numeric())]
    if not far or is_in_bands(theirs.filter(is_known), column.filter(is_known)):
        return False
    borrowed = [donors[scan_name(name)] for name in match.columns]
    measurable = (each for each in borrowed if is_measurable(each.dtype))
    return any(_loses(each, *pair, of_donor, len(values)) for each in measurable for pair in far)


def _loses(column: pl.Series, block: Block, links: _Links, of_donor: Ints, size: int) -> bool:
    """Whether links miss much of how a column's ranks differ by group.

    The matched numbers must not explain that, by an analysis of covariance; and the borrowed ranks
    must indeed differ less than the donors' own.
    """
    pools = block.matcher.pools
    donors = np.flatnonzero(of_donor[block.rows] >= 0)
    donors = donors[scattered(len(donors), _MOST_DONORS)]
    rows, points = block.rows_of(donors), block.matcher.sites.take(pools.sites_of(donors))
    ranks = factorize(nan_as_null(column))[1].astype(np.float64)
    ranks = ratio(ranks - ranks[rows].mean(), ranks[rows].std())
    both, groups = np.column_stack([ranks[rows], *points.numbers]), of_donor[rows]
    both = np.nan_to_num(ratio(both - both.mean(axis=0), both.std(axis=0)))
    counts = sum_by(groups, None, size)
    means = ratio(sum_rows_by(groups, both, size), counts[:, None])
    within = both - means[groups]
    slopes = np.linalg.lstsq(within[:, 1:], within[:, 0])[0]
    effects, noise = means[:, 0] - means[:, 1:] @ slopes, within[:, 0] - within[:, 1:] @ slopes
    if not chdtrc(np.count_nonzero(counts) - 1, ratio(counts @ effects**2, noise.var())) < CHANCE:
        return False
    recipients = sum_by(links.own, links.rows, size) * (counts > 0)
    lost = effects - ratio(sum_by(links.own, links.rows * effects[links.lent], size), recipients)
    chance = recipients @ ratio(noise.var(), counts)
    if not recipients @ lost**2 - chance > UNMATCHED_LOSS**2 * (recipients @ means[:, 0] ** 2):
        return False
    borrowed = ratio(sum_by(links.own, links.rows * ranks[links.donors], size), recipients)
    # A filter's one group is compared with all the donors, and several groups with each other.
    centre = recipients @ means[:, 0] / recipients.sum() * (np.count_nonzero(recipients) > 1)
    own = means[:, 0] - centre
    loads = recipients * own
    # The ranks have a variance of 1, which a recipient's own and its donor's each add.
    error = np.sqrt(loads**2 @ ratio(2 * counts + recipients, counts * recipients))
    return bool(
        loads @ (own - borrowed) > max(UNMATCHED_LOSS * loads @ own, UNMATCHED_ERRORS * error)
    )
