"""A block's rows as series in the table's order, and those of them that have runs of recipients."""

from collections.abc import Iterator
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
    SORTED_RUNS,
)


class Correlations(NamedTuple):
    """The autocorrelations of some weights from lag 1, and what chance gives them as variances."""

    values: Floats
    variances: Floats

    @classmethod
    def of(cls, weights: Floats) -> "Correlations":
        """Those about 0."""
        scaled = weights / np.linalg.norm(weights)
        return cls(_lagged_products(scaled), _lagged_products(scaled**2))

    def added_variance(self, of_noise: Floats, error: float = 0) -> float:
        """The greatest growth, up to any of some lags, that chance in neither factor explains.

        Args:
            error: the variance that chance gives each of the noise's autocorrelations.
        """
        terms = self.values * of_noise, self.variances * of_noise**2, self.values**2 * error
        added, *variances = (np.cumsum(each)[np.array(RUN_LAGS) - 1] for each in terms)
        by_weights, by_noise = 2 * np.sqrt(variances) * np.array(RUN_EVIDENCE)[:, None]
        # Chance in the noise scales the variance, so its tail is that of a logarithm's.
        is_evident = (2 * added > by_weights) & (2 * added > np.expm1(by_noise))
        return float(2 * added[is_evident].max(initial=0))


class Series(NamedTuple):
    """The rows of one large group, or of all the small ones in turn.

    Attributes:
        donors: the first of its donors, among the matcher's, with their `places` in the series.
        neighbours: how many of those the `neighbourhood` gives each.
    """

    recipients: pl.DataFrame
    cells: Ints
    of_weights: Correlations
    donors: Ints
    places: Ints
    neighbourhood: Neighbourhood
    neighbours: int


def series_with_runs(
    shard: Shard, block: Block, flows: Flows, leading: pl.DataFrame, key_of_cell: Ints
) -> tuple[list[Series], Ints]:
    """Those in the `_window` of a block's recipients, and the own keys of the recipients there."""
    matcher, cells = block.matcher, shard.cells.of_rows(leading)
    strata = np.zeros(leading.height, dtype=np.int64)
    if matcher.strata is not None:
        strata = matcher.strata.find(block.stratum_values(leading), leading.height)
    recipients, gaps = np.flatnonzero(block.cells[cells] & (strata >= 0)), leading[ROW].to_numpy()
    if not len(recipients):
        return [], recipients
    span, numbers = _window(shard.plan, gaps[recipients]), shard.donors[ROW].to_numpy()
    numbers = numbers[block.rows]
    recipients = recipients[slice(*np.searchsorted(gaps[recipients], span))]
    donors, seen = np.arange(*np.searchsorted(numbers, span)), key_of_cell[cells[recipients]]
    # For each run with donors on both sides, the position of the one after it.
    after = np.unique(np.searchsorted(numbers[donors], gaps[recipients]))
    if not len(after := after[(after > 0) & (after < len(donors))]):
        return [], seen

    # From here on, a row is its position among those donors and then those recipients.
    keys = _keys(block, donors, strata[recipients], seen)
    order = np.lexsort([np.append(numbers[donors], gaps[recipients]), keys])
    found = list(_with_runs(block, flows, donors, _split(order[keys[order] >= 0], keys)))
    if not found or _is_sorted(shard, block, donors, after):
        return [], seen

    def series(rows: Ints, of_weights: Correlations) -> Series:
        places = np.flatnonzero(rows < len(donors))[: RUN_DONORS // min(len(found), 8)]
        own, first = recipients[rows[rows >= len(donors)] - len(donors)], donors[rows[places]]
        # Too few neighbours would follow the slow waves that the match itself smooths over.
        count = int(np.clip(2 * block.k, *RUN_NEIGHBOURS))
        near = Neighbourhood(block, matcher.pools.sites_of(first), count)
        return Series(leading[own], cells[own], of_weights, first, places, near, count)

    return [series(*each) for each in found], seen


def _window(plan: Plan, recipients: Ints) -> tuple[int, int]:
    """The first row that is searched, and the one past the last: where the recipients are most."""
    width, numbers = leading_rows(plan), recipients.astype(np.int64)
    within = np.searchsorted(numbers, numbers + width * 3 // 4) - np.arange(len(numbers))
    start = max(int(numbers[within.argmax()]) - width // 4, 0)
    return start, start + width


def _with_runs(
    block: Block, flows: Flows, donors: Ints, parts: list[Ints]
) -> Iterator[tuple[Ints, Correlations]]:
    """The series whose gaps come in runs that the donors' weights do not make up for."""
    loads, worst_noise = None, np.ones(RUN_LAGS[-1])
    for rows in parts:
        is_gap = rows >= len(donors)
        if not Correlations.of(is_gap - is_gap.mean()).added_variance(worst_noise):
            continue
        if loads is None:
            loads = np.append(block.matcher.pools.spread(flows.pool, flows.headcount)[donors], -1)
        of_weights = Correlations.of(loads[np.minimum(rows, len(donors))])
        if of_weights.added_variance(worst_noise):
            yield rows, of_weights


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
    """Whether a value's rank leaps one way across the runs, as it does in a table that was sorted
    by groups and then by the value. A few such leaps may be chance, unless it creeps back between.
    """
    for name in block.match.columns:
        if is_measurable((values := shard.donors[scan_name(name)]).dtype):
            ranks = values[block.rows_of(donors)].to_physical().rank().to_numpy()
            steps = np.diff(ranks) / np.ptp(ranks)
            between = np.sign(np.delete(steps, after - 1))
            creeps = 2 * abs(between.sum()) > np.abs(between).sum() - 1
            if abs(steps[after - 1].mean()) > SORTED_JUMP and (creeps or len(after) >= SORTED_RUNS):
                return True
    return False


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
