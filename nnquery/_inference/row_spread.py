"""For the population target: the variance that the rows would give if every value were real."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnquery._arrays import Floats, Ints, renumber, sum_by, times
from nnquery._correction.regression import paired_dots
from nnquery._execution.groups import Grouping
from nnquery._execution.own import OwnRows, RealRows
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._inference.crowds import pool_means
from nnquery._inference.influence import Influence
from nnquery._inference.linearised import Linearisation
from nnquery._table.batches import Batch

_RECIPIENTS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Spread:
    """Sums for each result row.

    Attributes:
        totals: of the real rows' weighted linearised values, and of their squares.
        loads: for each influence, of the weights of the rows that stand for themselves, and of
            their squares.
    """

    totals: Floats
    loads: Floats

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(self.totals + other.totals, self.loads + other.loads)

    def variance(self, rows: int) -> Floats:
        """The variance of the total, for a table of so many independent rows."""
        return np.asarray(self.totals[1] - self.totals[0] ** 2 / max(rows, 1))


def own_spread(own: OwnRows, grouping: Grouping, influences: Sequence[Influence]) -> Spread:
    """The spread of an own output, in one pass."""
    return own.total(partial(_own_batch, grouping, influences))


def borrowed_spread(run: Run, linearisation: Linearisation, *, lends: bool) -> Spread:
    """The spread of a borrowed output. The recipients' part, if any donor lends, takes one pass."""
    own = run.runner.over_shards(partial(_own_donors, linearisation))
    if not lends:
        return own
    borrowed = run.runner.over_batches(partial(_recipients_batch, linearisation))
    return Spread(own.totals + borrowed, own.loads)


def _own_donors(linearisation: Linearisation, shard: Shard) -> Spread:
    linearised = linearisation.on(shard)
    complete, rows = linearised.complete, linearised.grouping.size
    totals, loads = np.zeros((2, rows)), np.zeros((len(linearised.influences), 2, rows))
    own_kinds = linearised.kind_of_cell[complete.cells]
    for layer in linearised.layers():
        chosen = np.flatnonzero(layer[own_kinds] >= 0)
        kind, donor = own_kinds[chosen], complete.donors[chosen]
        weights = None if complete.weights is None else complete.weights[chosen]
        totals += _sums(layer[kind], times(linearised.at(layer, kind, donor), weights), rows)
        for term, load in enumerate(loads):
            load += _sums(
                layer[kind],
                times(linearised.counts(term, layer, kind, donor).astype(np.float64), weights),
                rows,
            )
    return Spread(totals, loads)


def _sums(rows: Ints, values: Floats, size: int) -> Floats:
    return np.array([sum_by(rows, values, size), sum_by(rows, values**2, size)])


def _own_batch(grouping: Grouping, influences: Sequence[Influence], rows: RealRows) -> Spread:
    row, weights = grouping.row_of[rows.group], rows.weights
    values, loads = np.zeros(len(row)), []
    for influence in influences:
        counts, arguments = rows.read(influence.part, {})
        with np.errstate(all="ignore"):
            values[counts] += influence.at(row[counts], influence.read(arguments))
        loads.append(_sums(row, times(counts.astype(np.float64), weights), grouping.size))
    return Spread(_sums(row, times(values, weights), grouping.size), np.array(loads))


def _recipients_batch(linearisation: Linearisation, shard: Shard, batch: Batch) -> Floats:
    linearised = linearisation.on(shard)
    rows = linearised.grouping.size
    totals = np.zeros((2, rows))
    for block, linked in linearised.table.blocks:
        if not linearised.cells[linked.flows.cell].any():
            continue
        correction = linearised.table.corrections.get(block)
        route, pools = block.links(linearised.table.cells, batch), block.matcher.pools
        demands = route.merged()
        kind = linearised.kind_of_cell[demands.cell]
        for layer in linearised.layers():
            link = np.flatnonzero(layer[kind[demands.recipient]] >= 0)
            demand = demands.recipient[link]
            codes, pair = renumber(
                kind[demand] * pools.count + demands.pool[link], linearised.kinds * pools.count
            )
            pair_kind, pool = np.divmod(codes, pools.count)
            means = pool_means(linearised, block, layer, pair_kind, pool)
            chosen = np.flatnonzero((layer[kind] >= 0) & route.is_served[demands.query])
            if correction is not None:
                slopes = linearised.slopes(layer, block, correction)
                slots = np.searchsorted(correction.sites, pool % pools.sites)
                means -= paired_dots(correction.basis, slots, slopes, pair_kind)
            value = sum_by(demand, demands.share[link] * means[pair], len(kind))[chosen]
            if correction is not None:
                for start in range(0, len(chosen), _RECIPIENTS_AT_ONCE):
                    piece = slice(start, start + _RECIPIENTS_AT_ONCE)
                    basis = block.basis.of(route.links.queries.take(demands.query[chosen[piece]]))
                    value[piece] += np.einsum(
                        "ij,ij->i", basis[:, : correction.width], slopes[kind[chosen[piece]]]
                    )
            for total, amounts, power in zip(
                totals, (demands.weight, demands.square), (1, 2), strict=True
            ):
                weights = None if amounts is None else amounts[chosen]
                total += sum_by(layer[kind[chosen]], times(value**power, weights), rows)
    return totals
