"""Recipients in runs: an outage in a series, or whole households in a list of people.

The error of borrowing is the sum of `w e` over the table's rows, with `e` a row's noise, and `w`
its weight as a donor or -1 for a recipient. Intervals take the `e` as independent. If `w` and `e`
are both correlated along the table, the variance grows by twice the sum, over lags, of the products
of their autocorrelations. Either alone does no harm.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, ratio, sum_by, times
from nnquery._execution.blocks import Block, factor_values
from nnquery._execution.linking import LinkTotals
from nnquery._execution.run import Run
from nnquery._execution.runner import LocalRunner
from nnquery._execution.shard import Shard
from nnquery._inference.donor_influences import LinkedBlock, contrasts
from nnquery._inference.linearised import Linearisation, Linearised
from nnquery._inference.neighbours import Neighbourhood
from nnquery._table.batches import ROW, keep_rows, leading_rows, weights_of
from nnquery._thresholds import RUN_EVIDENCE, RUN_LAGS, RUN_NEIGHBOURS, SORTED_SHARE


class _Runs(NamedTuple):
    """One block's leading rows, whose recipients come in runs.

    Attributes:
        donors: among the matcher's, with their numbers in the table as `rows`.
        of_weights: the autocorrelations of `w`.
    """

    recipients: pl.DataFrame
    cells: Ints
    donors: Ints
    rows: Ints
    neighbourhood: Neighbourhood
    of_weights: Floats


@np.errstate(all="ignore")
def added_by_runs(run: Run, linearisation: Linearisation) -> Floats:
    """For each result row, the share by which runs would raise its variance for the table."""
    grouping, added = linearisation.grouping, np.zeros(linearisation.grouping.size)
    # Donors that are split among workers have lost their order.
    if run.leading.is_empty() or not isinstance(run.runner, LocalRunner):
        return added
    shard, linearised = run.runner.shard, linearisation.on(run.runner.shard)
    table, keys = linearised.table, int(grouping.own.max(initial=0)) + 1
    recipients = np.zeros(grouping.size)
    for block, totals in table.blocks if linearised.uncertain else ():
        counted = shard.cells.rows * block.cells * linearised.cells
        own = sum_by(grouping.own_of_cell, counted, keys)[grouping.own]
        recipients += own
        runs = shard.remember((_Runs, block), partial(_runs, shard, block, totals, run.leading))
        if runs is not None:
            correction = table.corrections.get(block)
            linked = LinkedBlock(block, totals.flows, runs.neighbourhood, correction)
            for layer in linearised.layers():
                added += own * _added_in_layer(linearised, linked, runs, layer)
    return ratio(added, recipients)


def _runs(shard: Shard, block: Block, totals: LinkTotals, leading: pl.DataFrame) -> _Runs | None:
    matcher, cells = block.matcher, shard.cells.of_rows(leading)
    is_matched = block.cells[cells]
    if matcher.strata is not None:
        is_matched &= matcher.strata.find(block.stratum_values(leading), leading.height) >= 0
    places = leading[ROW].to_numpy()[is_matched]
    numbers = shard.donors[ROW].to_numpy()
    numbers = numbers if block.donors is None else numbers[block.donors]
    rows = numbers[: np.searchsorted(numbers, leading_rows(shard.plan))].astype(np.int64)
    # Recipients that were put before or after all the donors tell nothing of their neighbours.
    are_inside = np.searchsorted(rows, places) % max(len(rows), 1) > 0
    if 2 * np.count_nonzero(are_inside) <= len(places):
        return None
    weights = np.zeros(max(rows[-1], places[-1]) + 1)
    weights[rows] = matcher.pools.spread(totals.flows.pool, totals.flows.headcount)[: len(rows)]
    weights[places] = -1
    of_weights = _lagged_products(weights) / (weights @ weights)
    if not _added(of_weights, np.ones(len(of_weights)), len(rows)):
        return None
    # Too few neighbours would follow a series' slow waves, which the match itself smooths over.
    donors, count = np.arange(len(rows)), int(np.clip(2 * block.k, *RUN_NEIGHBOURS))
    neighbourhood = Neighbourhood(block, matcher.pools.sites_of(donors), count)
    recipients = keep_rows(leading, is_matched)
    return _Runs(recipients, cells[is_matched], donors, rows, neighbourhood, of_weights)


def _added_in_layer(
    linearised: Linearised, linked: LinkedBlock, runs: _Runs, layer: Ints
) -> Floats:
    """The noise is judged as the largest class reads it, at all the donors."""
    size, classes = linearised.grouping.size, linearised.class_of_cell[runs.cells]
    counts = (layer[classes] >= 0) & linearised.cells[runs.cells]
    if not counts.any():
        return np.zeros(size)
    largest = np.full(len(runs.donors), np.bincount(classes[counts]).argmax())
    found = contrasts(linearised, linked, layer, largest, runs.donors)
    noise = found[chosen := found.std(axis=1).argmax()]
    donors = linked.block.rows_of(runs.donors)
    values = linearised.at(linearised.components[chosen].uncertain, layer, largest, donors)
    added = _added(runs.of_weights, _autocorrelations(noise, runs.rows), len(noise))
    if not added or _is_sorted(values, runs.rows):
        return np.zeros(size)
    # A run harms a result row only as far as successive recipients move it the same way.
    low, high = (donors[np.abs(values - end).argmin()] for end in _usual_ends(values))
    rows, moves = np.maximum(layer[classes], 0), np.zeros(len(classes))
    counted = keep_rows(runs.recipients, counts)
    moves[counts] = _moves(linearised, layer, counted, classes[counts], (low, high))
    together = sum_by(rows[1:], (rows[1:] == rows[:-1]) * moves[1:] * moves[:-1], size)
    return np.asarray(added * np.maximum(ratio(together, sum_by(rows, moves**2, size)), 0))


def _usual_ends(values: Floats) -> Floats:
    """A low and a high value, which are outliers only if nearly all the others are equal."""
    low, high = np.quantile(values, [0.1, 0.9])
    return np.array([low, high] if low < high else [values.min(), values.max()])


def _moves(
    linearised: Linearised,
    layer: Ints,
    recipients: pl.DataFrame,
    classes: Ints,
    donors: tuple[int, int],
) -> Floats:
    """How far each recipient would move its result row, with the one donor for the other."""
    plan, moves = linearised.plan, np.zeros(len(classes))
    for factor, _, terms, _ in linearised.components:
        low, high = (linearised.at(terms, layer, classes, 0 * classes + each) for each in donors)
        own = (
            None if factor is None else factor_values(recipients[plan.names[plan.factors[factor]]])
        )
        moves += times(high - low, own)
    return times(moves, weights_of(plan.options, recipients))


def _is_sorted(values: Floats, rows: Ints) -> bool:
    """Whether the table seems sorted by groups and then by the value, which puts its nulls in runs.

    The value then moves one way between adjacent donors, and falls back across the runs.
    """
    steps, is_adjacent = np.sign(np.diff(values)), np.diff(rows) == 1
    within, across = steps[is_adjacent], steps[~is_adjacent]
    return bool(-np.sign(across.sum()) * within.sum() > SORTED_SHARE * np.abs(within).sum())


def _added(of_weights: Floats, of_noise: Floats, donors: int) -> float:
    """The greatest growth, up to any of some lags, that chance cannot explain."""
    ends = np.array(RUN_LAGS) - 1
    added = 2 * np.cumsum(of_weights * of_noise)[ends]
    errors = 2 * np.sqrt(np.cumsum(of_weights**2 + of_noise**2)[ends] / donors)
    return float(added[added > RUN_EVIDENCE * errors].max(initial=0))


def _autocorrelations(values: Floats, rows: Ints) -> Floats:
    """Those of a series that is known at only some `rows`."""
    series = np.zeros((2, rows[-1] + 1))
    series[0, rows], series[1, rows] = (values - values.mean()) / values.std(), 1
    products, pairs = map(_lagged_products, series)
    return ratio(products, pairs.round())


def _lagged_products(series: Floats) -> Floats:
    """The sum of the products of values so many rows apart, from 1 to the longest lag."""
    size = 1 << (len(series) + RUN_LAGS[-1]).bit_length()
    return np.fft.irfft(np.abs(np.fft.rfft(series, size)) ** 2)[1 : RUN_LAGS[-1] + 1]
