"""Recipients in runs: an outage in a series, or whole households in a list of people.

The error of borrowing is the sum of `w e` over the table's rows, with `e` a row's noise, and `w`
the number of recipients that it stands for, or -1 if it is one. Intervals take the `e` as
independent. If `w` and `e` are both correlated along the table, the variance grows by twice the
sum, over lags, of the products of their autocorrelations. Either alone does no harm.
"""

from functools import partial

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, ratio, sum_by, times
from nnquery._execution.blocks import factor_values
from nnquery._execution.run import Run
from nnquery._execution.runner import LocalRunner
from nnquery._inference.donor_influences import LinkedBlock, contrasts
from nnquery._inference.linearised import Linearisation, Linearised
from nnquery._inference.series import Series, autocorrelations, series_with_runs
from nnquery._table.batches import keep_rows, weights_of


@np.errstate(all="ignore")
def added_by_runs(run: Run, linearisation: Linearisation) -> Floats:
    """For each result row, the share by which runs would raise its variance for the table."""
    grouping = linearisation.grouping
    added, recipients = np.zeros((2, grouping.size))
    # Donors that are split among workers have lost their order.
    if run.leading.is_empty() or not isinstance(run.runner, LocalRunner):
        return added
    shard, key_of_cell = run.runner.shard, grouping.own_of_cell
    linearised, keys = linearisation.on(shard), int(grouping.own.max(initial=0)) + 1
    for block, totals in linearised.table.blocks if linearised.uncertain else ():
        counted = shard.cells.rows * block.cells * linearised.cells
        recipients += (own := sum_by(key_of_cell, counted, keys)[grouping.own])
        find = partial(series_with_runs, shard, block, totals.flows, run.leading, key_of_cell)
        found, seen = shard.remember((Series, block, key_of_cell.tobytes()), find)
        of_block, correction = np.zeros(grouping.size), linearised.table.corrections.get(block)
        for series in found:
            linked = LinkedBlock(block, totals.flows, series.neighbourhood, correction)
            for layer in linearised.layers():
                of_block += _added_in_layer(linearised, linked, series, layer)
        if of_block.any():
            # The groups outside the window are taken to be like those within it.
            is_seen = np.isin(grouping.own, seen)
            added += own * np.where(is_seen, of_block, of_block[is_seen].mean())
    return ratio(added, recipients)


def _added_in_layer(
    linearised: Linearised, linked: LinkedBlock, series: Series, layer: Ints
) -> Floats:
    """The noise is judged as the series' largest class reads it."""
    size, classes = linearised.grouping.size, linearised.class_of_cell[series.cells]
    counts = (layer[classes] >= 0) & linearised.cells[series.cells]
    if not counts.any():
        return np.zeros(size)
    largest = np.full(len(series.donors), np.bincount(classes[counts]).argmax())
    noises = contrasts(linearised, linked, layer, largest, series.donors)
    widest = noises.std(axis=1).argmax()
    # The neighbours' noise is in each contrast too, and dilutes its correlations.
    of_noise = autocorrelations(noises[widest], series.places) * (1 + 1 / series.neighbours)
    if not (added := series.of_weights.added_variance(of_noise, 1 / len(largest))):
        return np.zeros(size)
    # A run harms a result row only as far as successive recipients move it the same way.
    donors = linked.block.rows_of(series.donors)
    values = linearised.at(linearised.components[widest].uncertain, layer, largest, donors)
    low, high = (donors[np.abs(values - end).argmin()] for end in _usual_ends(values))
    rows, moves = np.maximum(layer[classes], 0), np.zeros(len(classes))
    counted = keep_rows(series.recipients, counts)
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
        own = None if factor is None else recipients[plan.names[plan.factors[factor]]]
        moves += times(high - low, None if own is None else factor_values(own))
    return times(moves, weights_of(plan.options, recipients))
