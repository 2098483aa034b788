"""Each row's influence `u`, from the shards' donors and the batches' recipients, by cluster."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats, Ints, ratio, renumber, sum_by, times, times_or_zero
from nnquery._correction.regression import paired_dots
from nnquery._execution.blocks import Block
from nnquery._execution.groups import Grouping
from nnquery._execution.own import OwnRows, RealRows
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._inference import row_influences
from nnquery._inference.design.cluster_sums import (
    COMPONENTS,
    NOISE,
    ROWS,
    SQUARES,
    WEIGHT,
    ClusterSums,
    Request,
    U,
)
from nnquery._inference.design.neighbours import OutsideNeighbourhood
from nnquery._inference.donor_influences import (
    DonorInfluences,
    LinkedBlock,
    bounded_layers,
    by_donor,
    contrasts,
    linked_blocks,
)
from nnquery._inference.donor_sums import DonorSums
from nnquery._inference.fit_error import errors_of_fit
from nnquery._inference.influence import Influence
from nnquery._inference.linearised import Linearisation, Linearised
from nnquery._inference.neighbours import Neighbourhood
from nnquery._inference.row_influences import Recipients, RowInfluences
from nnquery._inference.row_sums import RowSums
from nnquery._table.batches import Batch, add_each
from nnquery._table.samples import Samples


class Gathered(NamedTuple):
    """An output's sums by cluster, and those that independent rows have too.

    Attributes:
        linearisation: like `donors`, None if nothing is borrowed.
    """

    clusters: ClusterSums
    rows: RowSums
    donors: DonorSums | None = None
    linearisation: Linearisation | None = None


def gather(
    run: Run,
    weighting: Weighting | None,
    grouping: Grouping,
    influences: Sequence[Influence],
    request: Request,
) -> Gathered:
    """Sum the influences of every row, in one pass."""
    if weighting is None or all(influence.part.is_own for influence in influences):
        own = OwnRows.beside(run, weighting)
        return Gathered(*own.total(partial(_own_batch, request, grouping, influences), add_each))
    linearisation, runner = Linearisation(weighting, grouping, influences), run.runner
    *of_donors, donors = runner.over_shards(partial(_donors, request, linearisation), add_each)
    of_recipients = runner.over_batches(partial(_recipients, request, linearisation), add_each)
    clusters, rows = add_each(of_donors, of_recipients)
    for change in errors_of_fit(run, linearisation):
        shard = runner.over_shards(linearisation.on).table.shard
        row, donor = (a.ravel() for a in np.meshgrid(change.rows, change.donors, indexing="ij"))
        squares = (change.added * (2 * change.before + change.added)).ravel()
        amounts = {U: change.added.ravel(), SQUARES: squares, NOISE: squares}
        clusters.add(shard.donors, _donors_units(request.samples, shard), donor, row, amounts)
    return Gathered(clusters, rows, donors, linearisation)


def outside_blocks(samples: Samples, linearised: Linearised) -> list[LinkedBlock]:
    """The blocks from which an output borrows, with neighbours from outside a donor's cluster."""

    def neighbourhood(block: Block, used: Ints) -> Neighbourhood:
        shard = linearised.table.shard
        units = np.arange(shard.donors.height)
        if samples.designs[-1].psu is not None:
            units = _donors_units(samples, shard)
        return OutsideNeighbourhood(block, used, units[block.rows])

    return linked_blocks(linearised, neighbourhood)


def _donors_units(samples: Samples, shard: Shard) -> Ints:
    return shard.remember(Samples, partial(samples.units_of, shard.donors))


def _amounts(found: RowInfluences) -> dict[int, Floats]:
    counted = np.asarray(np.logical_or.reduce(found.is_read), dtype=np.float64)
    return {U: found.R, ROWS: counted, WEIGHT: times(counted, found.weights)}


@np.errstate(all="ignore")
def _own_batch(
    request: Request, grouping: Grouping, influences: Sequence[Influence], real: RealRows
) -> tuple[ClusterSums, RowSums]:
    found, sums = row_influences.of_own_output(grouping, influences, real), ClusterSums(request, 0)
    units = request.samples.units_of(real.frame)
    sums.add(real.frame, units, found.positions, found.rows, _amounts(found))
    return sums, RowSums.of(grouping, influences, [found])


@np.errstate(all="ignore")
def _donors(
    request: Request, linearisation: Linearisation, shard: Shard
) -> tuple[ClusterSums, RowSums, DonorSums]:
    linearised, units = linearisation.on(shard), _donors_units(request.samples, shard)
    blocks, design = outside_blocks(request.samples, linearised), request.samples.designs[-1]
    sums = ClusterSums(request, len(linearised.components))
    donor_sums = DonorSums.zeros(request.size, len(linearised.aggregates))
    summed = partial(RowSums.of, linearised.grouping, linearised.influences)
    rows = summed([])
    for layer in bounded_layers(linearised, blocks, everywhere=True):
        own = row_influences.of_complete_rows(linearised, layer)
        parts = [(own.positions, own.rows, _amounts(own))]
        pairs = [DonorInfluences(linearised, each, layer, everywhere=True) for each in blocks]
        for each in pairs:
            linearised.kept_contrasts[each.linked.block] = layer, each.classes, each.members, each.d
        if request.with_variance:
            rows += summed([own])
        if pairs and request.with_variance:
            donor_sums.add(pairs, for_population=False)
            for each in pairs:
                donor_sums.add_own_rows(each, with_noise=False)
        if pairs:
            amounts = [_through_recipients(each, with_table=request.with_table) for each in pairs]
            row, donor, (u, loads, *table) = by_donor(pairs, amounts)
            found = {U: u, ROWS: (loads > 0).astype(np.float64)} | _table_amounts(sums, row, table)
            parts.append((donor, row, found))
            if not (design.psu or design.method):
                parts = [_joined(parts, request.size, len(units))]
        for part in parts:
            sums.add(shard.donors, units, *part)
    return sums, rows, donor_sums


def _joined(
    parts: Sequence[tuple[Ints, Ints, dict[int, Floats]]], size: int, width: int
) -> tuple[Ints, Ints, dict[int, Floats]]:
    """Where a donor is a cluster by itself, its two influences are added before any square."""
    codes = np.concatenate([row * width + donor for donor, row, _ in parts])
    codes, merged = renumber(codes, size * width)
    totals: dict[int, Floats] = {}
    for (_, _, amounts), place in zip(parts, np.split(merged, [len(parts[0][0])]), strict=True):
        for position, amount in amounts.items():
            totals[position] = totals.get(position, 0) + sum_by(place, amount, len(codes))
    return codes % width, codes // width, totals | {ROWS: np.minimum(totals[ROWS], 1)}


def _through_recipients(pairs: DonorInfluences, *, with_table: bool) -> list[Floats]:
    """`K e + (L - K) r` and whether it counts; for the table also `L e`, and each component's."""
    linearised, layer, correction = pairs.linearised, pairs.layer, pairs.linked.correction
    u = times_or_zero(pairs.K, pairs.d).sum(axis=0)
    if correction is not None:
        slots = correction.slots[np.searchsorted(correction.donors, pairs.members)]
        slopes = linearised.slopes(layer, pairs.linked.block, correction)
        for component, added, beta in zip(
            linearised.components, pairs.L - pairs.K, slopes, strict=True
        ):
            z = linearised.at(component.uncertain, layer, pairs.classes, pairs.donors)
            u += times_or_zero(added, z - paired_dots(correction.basis, slots, beta, pairs.classes))
    amounts = [u, pairs.matched * np.any(pairs.loads, axis=0)]
    if with_table:
        amounts.append(pairs.t)
        for component, weight, e in zip(linearised.components, pairs.L, pairs.d, strict=True):
            is_selected = component.selected[pairs.classes]
            matched = pairs.matched * is_selected
            amounts += [np.where(is_selected, weight, 0), times_or_zero(matched, e), matched]
    return amounts


def _table_amounts(sums: ClusterSums, rows: Ints, totals: Sequence[Floats]) -> dict[int, Floats]:
    """Each donor's `I`, and for each component its `L`, its `e`, and whether it has one."""
    if not totals:
        return {}
    t, weights, noises, matched = totals[0], totals[1::3], totals[2::3], totals[3::3]
    e = list(map(ratio, noises, matched))
    has_one = [(each > 0).astype(np.float64) for each in matched]
    for products, values in zip(sums.products, (e, has_one, weights), strict=True):
        for first, second in np.ndindex(len(e), len(e)):
            products[first, second] += sum_by(
                rows, values[first] * values[second], sums.request.size
            )
    by_component = (each for three in zip(weights, e, has_one, strict=True) for each in three)
    return dict(enumerate([t**2, *by_component], NOISE))


@np.errstate(all="ignore")
def _recipients(
    request: Request, linearisation: Linearisation, shard: Shard, batch: Batch
) -> tuple[ClusterSums, RowSums]:
    linearised, covered = linearisation.on(shard), batch.covered
    components, count = linearised.components, len(linearised.components)
    sums, units = (
        ClusterSums(request, count),
        batch.remember(Samples, partial(request.samples.units_of, covered)),
    )
    summed = partial(RowSums.of, linearised.grouping, linearised.influences)
    blocks = [Recipients(linearised, b, batch) for b in outside_blocks(request.samples, linearised)]
    influences, rows = row_influences.of_recipients(linearised, blocks, batch), summed([])
    for layer, found in zip(linearised.layers(), influences, strict=True):
        rows += summed([found])
        # For each covered row, the sums of `w f e`, of `w (f e)²`, and of each component's `w f`.
        noise = np.zeros((1 + (1 + count) * request.with_table, covered.height))
        for each in blocks if linearised.uncertain else ():
            of_pools = partial(_pool_noise, linearised, each.linked, layer, request.with_table)
            means, chosen = each.averaged(layer, of_pools), each.links.chosen
            noise[0, chosen] = each.times_factors(means[:count]).sum(axis=0)
            if request.with_table:
                squares = means[count:].reshape(count, count, -1)
                halfway = np.array([each.times_factors(row).sum(axis=0) for row in squares])
                noise[1, chosen] = each.times_factors(halfway).sum(axis=0)
                classes = linearised.class_of_cell[each.links.cell]
                is_read = [c.selected[classes] & ~each.links.is_unmatched for c in components]
                noise[2:, chosen] = each.times_factors(np.array(is_read, dtype=np.float64))
        e, *table = (times(each[found.positions], found.weights) for each in noise)
        ones = np.ones(len(e))
        amounts = {U: found.R - e, ROWS: ones, WEIGHT: times(ones, found.weights)}
        if table:
            amounts[NOISE] = times(table[0], found.weights)
            amounts |= {COMPONENTS + 3 * n: -weight for n, weight in enumerate(table[1:])}
        sums.add(covered, units, found.positions, found.rows, amounts)
    return sums, rows


def _pool_noise(
    linearised: Linearised,
    linked: LinkedBlock,
    layer: Ints,
    with_products: bool,
    classes: Ints,
    chosen: Ints,
) -> Floats:
    """Over the donors of some pools, the mean of each component's `e`; then of their products."""
    pools, count = linked.block.matcher.pools, len(linearised.components)
    means = np.zeros((count + count**2 * with_products, len(chosen)))
    for piece in pools.pieces(chosen):
        position, donors, part = pools.expand(chosen[piece])
        asked = layer, classes[piece][position], donors
        # With one batch and one layer, the donors' own step has just found these.
        kept = linearised.kept_contrasts.get(linked.block)
        is_kept = kept is not None and all(map(np.array_equal, asked, kept))
        e = kept[3] if kept and is_kept else contrasts(linearised, linked, *asked)
        values = [*e, *(first * second for first in e for second in e if with_products)]
        means[:, piece] = [sum_by(position, part * each, len(piece)) for each in values]
    return means
