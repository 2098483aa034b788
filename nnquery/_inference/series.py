"""A block's rows as series in the table's order, and those of them that have runs of recipients."""

from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, ratio
from nnquery._execution.blocks import Block
from nnquery._execution.shard import Shard
from nnquery._inference.neighbours import Neighbourhood
from nnquery._matching.columns import is_measurable
from nnquery._matching.flows import Flows
from nnquery._planning.plan import Plan, scan_name
from nnquery._table.batches import ROW, leading_rows
from nnquery._thresholds import (
    RUN_DONORS,
    RUN_EVIDENCE,
    RUN_LAGS,
    RUN_NEIGHBOURS,
    RUN_SERIES,
    SORTED_JUMP,
)


class Series(NamedTuple):
    """The rows of one large group, or of all the small ones in turn.

    Attributes:
        of_weights: the autocorrelations of the rows' weights, and then the variances of those.
        donors: the first of its donors, among the matcher's, with their `places` in the series.
        neighbours: how many of those the `neighbourhood` gives each.
    """

    recipients: pl.DataFrame
    cells: Ints
    of_weights: Floats
    donors: Ints
    places: Ints
    neighbourhood: Neighbourhood
    neighbours: int


def series_with_runs(
    shard: Shard, block: Block, flows: Flows, leading: pl.DataFrame, key_of_cell: Ints
) -> list[Series]:
    """Those in the `window` around the block's first recipient."""
    matcher, cells = block.matcher, shard.cells.of_rows(leading)
    strata = np.zeros(leading.height, dtype=np.int64)
    if matcher.strata is not None:
        strata = matcher.strata.find(block.stratum_values(leading), leading.height)
    recipients, gaps = np.flatnonzero(block.cells[cells] & (strata >= 0)), leading[ROW].to_numpy()
    if not len(recipients):
        return []
    span, numbers = window(shard.plan, int(gaps[recipients[0]])), shard.donors[ROW].to_numpy()
    numbers = numbers if block.donors is None else numbers[block.donors]
    recipients = recipients[gaps[recipients] < span.stop]
    donors = np.arange(*np.searchsorted(numbers, [span.start, span.stop]))
    # For each run with donors on both sides, the position of the one after it.
    after = np.unique(np.searchsorted(numbers[donors], gaps[recipients]))
    if not len(after := after[(after > 0) & (after < len(donors))]):
        return []

    keys = _keys(block, donors, strata[recipients], key_of_cell[cells[recipients]])
    order = np.lexsort([np.append(numbers[donors], gaps[recipients]), keys])
    weights = matcher.pools.spread(flows.pool, flows.headcount)[donors]
    weights, found = np.append(weights, np.full(len(recipients), -1)), []
    for rows in _split(order[keys[order] >= 0], keys):
        own = weights[rows] / np.linalg.norm(weights[rows])
        of_weights = np.array([_lagged_products(own), _lagged_products(own**2)])
        if added_variance(of_weights, np.ones(RUN_LAGS[-1]), len(rows)):
            found.append((rows, of_weights))
    if not found or _is_sorted(shard, block, donors, after):
        return []

    def series(rows: Ints, of_weights: Floats) -> Series:
        places = np.flatnonzero(rows < len(donors))[: RUN_DONORS // min(len(found), 8)]
        own, first = recipients[rows[rows >= len(donors)] - len(donors)], donors[rows[places]]
        # Too few neighbours would follow the slow waves that the match itself smooths over.
        count = int(np.clip(2 * block.k, *RUN_NEIGHBOURS))
        near = Neighbourhood(block, matcher.pools.sites_of(first), count)
        return Series(leading[own], cells[own], of_weights, first, places, near, count)

    return [series(*each) for each in found if (each[0] < len(donors)).any()]


def window(plan: Plan, first: int) -> range:
    """The rows that are searched, from a little before the `first` recipient."""
    start = max(first - leading_rows(plan) // 4, 0)
    return range(start, start + leading_rows(plan))


def _keys(block: Block, donors: Ints, strata: Ints, keys: Ints) -> Ints:
    """The own key of each donor, or -1, and then of each recipient; all 0 if keys share strata."""
    of_sites = block.matcher.sites.strata
    key_of_stratum = np.full(len(block.matcher.stratum_sizes), -1)
    key_of_stratum[strata] = keys
    if of_sites is None or (key_of_stratum[strata] != keys).any():
        return np.zeros(len(donors) + len(keys), dtype=np.int64)
    return np.append(key_of_stratum[of_sites[block.matcher.pools.sites_of(donors)]], keys)


def _split(rows: Ints, keys: Ints) -> list[Ints]:
    """The rows of each of the largest keys, and then those of all the others."""
    (most, least), sizes = RUN_SERIES, np.bincount(own := keys[rows])
    large = [key for key in np.argsort(-sizes, kind="stable")[:most] if sizes[key] >= least]
    parts = [*(rows[own == key] for key in large), rows[~np.isin(own, large)]]
    return [part for part in parts if len(part)]


def _is_sorted(shard: Shard, block: Block, donors: Ints, after: Ints) -> bool:
    """Whether a value's rank leaps one way across the runs. Sorting by groups and then by the value
    does that, and puts its nulls in runs.
    """
    for name in block.match.columns:
        if is_measurable((values := shard.donors[scan_name(name)]).dtype):
            ranks = values[block.rows_of(donors)].to_physical().rank().to_numpy()
            if abs(np.mean(ranks[after] - ranks[after - 1])) > SORTED_JUMP * np.ptp(ranks):
                return True
    return False


def added_variance(of_weights: Floats, of_noise: Floats, donors: int) -> float:
    """The greatest growth, up to any of some lags, that chance cannot explain."""
    ends, (correlations, variances) = np.array(RUN_LAGS) - 1, of_weights
    added = 2 * np.cumsum(correlations * of_noise)[ends]
    errors = 2 * np.sqrt(np.cumsum(correlations**2 / donors + variances * of_noise**2)[ends])
    return float(added[added > RUN_EVIDENCE * errors].max(initial=0))


def autocorrelations(values: Floats, places: Ints) -> Floats:
    """Those of a series that is known at only some `places`."""
    series = np.zeros((2, places[-1] + 1))
    series[0, places], series[1, places] = (values - values.mean()) / values.std(), 1
    products, pairs = map(_lagged_products, series)
    return ratio(products, pairs.round())


def _lagged_products(series: Floats) -> Floats:
    """The sum of the products of values so many rows apart, from 1 to the longest lag."""
    size = 1 << (len(series) + RUN_LAGS[-1]).bit_length()
    return np.fft.irfft(np.abs(np.fft.rfft(series, size)) ** 2)[1 : RUN_LAGS[-1] + 1]
