"""Turns the clusters' sums of influences into variances.

population  sum over strata of (1 - F) n / (n - 1) sum of (U - mean U)²  +  sum of F T
table       sum of T,  where  T = (1 - tau / sigma²) I + tau M²
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnquery._arrays import Floats, Ints, ratio, renumber, sum_by
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._findings import intervals as told
from nnquery._findings.intervals import Remark
from nnquery._inference import variance as independent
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
from nnquery._inference.design.influences import gather, outside_blocks
from nnquery._inference.influence import Influence
from nnquery._inference.linearised import Linearisation
from nnquery._inference.reliability import Evidence
from nnquery._inference.variance import Variance
from nnquery._planning.design import multipliers, replicates_of
from nnquery._table.samples import Samples
from nnquery._thresholds import (
    DRAWN_FREEDOM,
    FEW_CARRYING_CLUSTERS,
    FEW_LARGE_CLUSTERS,
    REPLICATE_VARIANCES,
)


def variance_of(
    run: Run,
    weighting: Weighting | None,
    grouping: Grouping,
    influences: Sequence[Influence],
    slopes: Ints | int = 0,
) -> Variance:
    """The variance of a sum of influences, under the query's design if it has one.

    A model's `slopes` come off the design's degrees of freedom.
    """
    if (samples := run.samples) is None:
        return independent.variance_of(run, weighting, grouping, influences)
    size, for_population = grouping.size, independent.is_for_population(run)
    has_floor = for_population and samples.has_certain_rows and weighting is not None
    is_finite = for_population and bool(samples.F.any())
    with_table = not for_population or has_floor or is_finite
    request = Request(samples, size, True, with_table, with_replicates=for_population)
    clusters, rows, donors, linearisation = gather(run, weighting, grouping, influences, request)
    with np.errstate(all="ignore"):
        row, unit, sums = clusters.by_unit()
        ranks = {each.sample: each.ranks() for each in clusters.replicates}
        freedom = _freedom(request, ranks, row, unit, sums) - slopes
        deviations = clusters.deviations()
        table = _table_parts(clusters, row, unit, sums) if with_table else np.zeros(len(row))
        if for_population:
            variance, carriers = _between_clusters(request, row, unit, sums)
            fractions, between = samples.F[samples.stratum[unit]], variance
            variance = between + sum_by(row, fractions * table, size)
            if not deviations.size and not (is_drawn := fractions < 1).all():
                # Strata that were taken whole show nothing of how the others' clusters differ.
                drawn = _freedom(request, ranks, row[is_drawn], unit[is_drawn], sums[:, is_drawn])
                drawn = np.maximum(drawn - slopes, 1) * (variance / between) ** 2
                freedom = np.where(drawn < DRAWN_FREEDOM * freedom, drawn, freedom)
            remarks = _too_few_clusters(request, row, unit, sums[WEIGHT], carriers)
            own = (each for each in clusters.replicates if each.sample == 0)
            remarks += [Remark(each.in_one_cluster(ranks[0]), told.OneCluster) for each in own]
            least, most = REPLICATE_VARIANCES
            remarks += [
                Remark(np.full(size, not least < each < most), told.ReplicatesOffScale, (each,))
                for each in samples.row_variances
            ]
            if donors is not None:
                freedom = np.fmin(freedom, _freedom_of_own_clusters(request, row, unit, sums))
        else:
            variance = sum_by(row, table, size)
            freedom = np.where(samples.is_cluster.any(), freedom, np.inf)
            is_blind = any(design.method and not design.psu for design in samples.designs)
            remarks = [Remark(is_blind & (variance > 0), told.UnknownClusters)]
        whole = replicated_se(run, deviations, variance) ** 2 if deviations.size else variance
        if has_floor:
            # The noise of borrowing may all lie in those rows, of which replicates show none.
            lacking = np.fmax(sum_by(row, table, size) - whole, 0)
            whole, variance = whole + lacking, variance + lacking
    if donors is None or linearisation is None:
        found, borrowed = independent.of_own_rows(whole, rows), np.zeros(size)
    else:
        evidence = run.runner.over_shards(partial(_evidence, samples, linearisation))
        of_table = donors.donors + donors.recipients if for_population else whole
        known = rows if for_population else None
        found = independent.judged(run, linearisation, (whole, of_table), donors, known, evidence)
        borrowed = ratio(donors.loads, donors.loads + rows.read[0]).max(axis=0).clip(0, 1)
        if samples.designs[-1].psu is not None:
            remarks.append(Remark(donors.lonely > 0, told.NoOtherCluster))
    return replace(
        found,
        freedom=np.where(found.borrows, np.fmin(freedom, found.freedom), freedom),
        remarks=[*remarks, *found.remarks],
        deviations=deviations,
        unreplicated=variance,
        known_share=_known_share(samples, row, unit, borrowed) if is_finite else 0,
    )


def _known_share(samples: Samples, row: Ints, unit: Ints, borrowed: Floats) -> Floats:
    """The share of an endless population's variance that a finite one removes at least.

    It removes none of a `borrowed` row's noise, nor of its donor's.
    """
    # A lonely cluster may only be called certain, and replicates give all rows one fraction.
    is_called = (samples.n == 1) & any(each.lonely == "certainty" for each in samples.designs)
    fractions = samples.F * ~is_called * (not samples.has_certain_rows)
    least = np.where(sum_by(row, None, len(borrowed)) > 0, 1, fractions.min(initial=1))
    np.minimum.at(least, row, fractions[samples.stratum[unit]])
    return np.asarray(least * (1 - borrowed) / (1 + borrowed))


@np.errstate(all="ignore")
def replicated_se(run: Run, deviations: Floats, unreplicated: Floats | float) -> Floats:
    """A standard error, from each replicate's deviation. As in R, undefined ones are left out."""
    variance, start = np.zeros(len(deviations)) + unreplicated, 0
    for design in (each for each in run.plan.designs if each.method):
        factors = np.array(multipliers(design))
        own, start = deviations[:, start : start + len(factors)], start + len(factors)
        counts = np.isfinite(own) & (factors > 0)
        own = np.where(counts, own, 0)
        if not design.mse:
            own = counts * (own - (own.sum(axis=1) / counts.sum(axis=1))[:, None])
        variance += np.where(counts.any(axis=1), own**2 @ factors, np.nan)
    return np.sqrt(variance)


def _evidence(samples: Samples, linearisation: Linearisation, shard: Shard) -> Evidence:
    linearised = linearisation.on(shard)
    with np.errstate(all="ignore"):
        return Evidence.of(linearised, outside_blocks(samples, linearised))


def _between_clusters(
    request: Request, row: Ints, unit: Ints, sums: Floats
) -> tuple[Floats, Floats]:
    """The sampling variance of the designs without replicates, and how many clusters carry it."""
    samples, size, strata = request.samples, request.size, len(request.samples.n)
    codes, pair = renumber(row * strata + samples.stratum[unit], size * strata)
    pair_row, stratum = np.divmod(codes, max(strata, 1))
    n, fraction, is_cluster = samples.n[stratum], samples.F[stratum], samples.is_cluster[unit]
    mean = np.where(n > 1, sum_by(pair, sums[U], len(codes)) / n, 0)
    centre = mean[pair]
    rows_of_stratum = sums[SQUARES] - 2 * centre * sums[U]
    squares = np.where(is_cluster, (sums[U] - centre) ** 2, rows_of_stratum)
    # The clusters in which a result row has nothing are at 0.
    others = n - sum_by(pair, 1.0 * is_cluster, len(codes))
    scale = (1 - fraction) * np.where(n > 1, n / (n - 1), 1)
    is_used = sum_by(pair, 1.0 * ((sums[ROWS] > 0) | (sums[U] != 0)), len(codes)) > 0
    is_replicated = np.zeros(len(codes), dtype=np.bool_)
    for position, design in enumerate(samples.designs):
        is_its = samples.sample[stratum] == position
        is_replicated[is_its] = design.method is not None
        if design.lonely == "average" and design.method is None:
            shows = is_its & is_used & ((n > 1) | (fraction == 1))
            used, showing = (
                sum_by(pair_row, 1.0 * each, size) for each in (is_its & is_used, shows)
            )
            # With only lonely strata there is no variance to average, and so no interval.
            scale[is_its] *= (shows * np.where(used > 0, used / showing, 0)[pair_row])[is_its]
    parts, absent = scale[pair] * squares, scale * mean**2
    by_stratum = np.maximum(sum_by(pair, parts, len(codes)) + others * absent, 0)
    total = sum_by(pair_row, by_stratum, size)
    fourths = sum_by(row, is_cluster * (parts / total[row]) ** 2, size)
    fourths += sum_by(pair_row, others * (absent / total[pair_row]) ** 2, size)
    has_clusters = sum_by(row, is_cluster * parts, size) > 0
    variance = sum_by(pair_row, np.where(is_replicated, 0, by_stratum), size)
    return variance, np.where(has_clusters, 1 / fourths, np.nan)


def _table_parts(clusters: ClusterSums, row: Ints, unit: Ints, sums: Floats) -> Floats:
    """Each unit's `T`. With several components, `tau` is their covariance within clusters."""
    size, is_cluster = clusters.request.size, clusters.request.samples.is_cluster[unit]
    unmatched, e, donors = (sums[COMPONENTS + n :: 3] for n in range(3))
    if not len(e) or not clusters.request.samples.designs[-1].psu:
        return np.asarray(np.maximum(sums[NOISE], 0))
    squares, counts, loads = clusters.products
    tau, both = np.zeros(squares.shape), list(np.ndindex(len(e), len(e)))
    for first, second in both:
        products, pairs = (sum_by(row, each[first] * each[second], size) for each in (e, donors))
        tau[first, second] = ratio(products - squares[first, second], pairs - counts[first, second])
    own = np.arange(len(e))
    sigma2 = ratio(squares, counts)[own, own]
    within = np.clip(tau[own, own], 0, sigma2)
    most = np.sqrt(within[:, None] * within)
    tau = np.clip(tau, -most, most)
    tau[own, own] = within
    share = ratio((within * loads[own, own]).sum(axis=0), (sigma2 * loads[own, own]).sum(axis=0))
    shared = sum(
        tau[first, second][row] * unmatched[first] * unmatched[second] for first, second in both
    )
    noise = np.maximum(sums[NOISE], 0)
    return np.asarray(np.where(is_cluster, (1 - share[row]) * noise + np.maximum(shared, 0), noise))


def _freedom(
    request: Request, ranks: Mapping[int, Floats], row: Ints, unit: Ints, sums: Floats
) -> Floats:
    """Clusters less strata where a result row has rows, or its replicates' rank less 1."""
    samples, size = request.samples, request.size
    freedom, stratum, strata = np.full(size, np.nan), samples.stratum[unit], len(samples.n)
    for position, design in enumerate(samples.designs):
        kept = np.flatnonzero((sums[ROWS] > 0) & (samples.sample[stratum] == position))
        found = sum_by(row[kept], np.where(samples.is_cluster[unit], 1, sums[ROWS])[kept], size)
        if position in ranks:
            own = np.minimum(found, ranks[position]) - 1
            whole = float(len(replicates_of(design)) - 1)
        else:
            pairs = renumber(row[kept] * strata + stratum[kept], size * strata)[0]
            own = found - sum_by(pairs // max(strata, 1), None, size)
            whole = (samples.n - 1)[samples.sample == position].sum()
        # A count of 0 has no rows, and takes the whole design's.
        freedom = np.fmin(freedom, np.where(found > 0, own, whole))
    return freedom


def _freedom_of_own_clusters(request: Request, row: Ints, unit: Ints, sums: Floats) -> Floats:
    """That of the clusters in which a result row has rows, and not only donors."""
    is_cluster = request.samples.is_cluster[unit]
    squares = np.where(is_cluster, sums[U] ** 2, sums[SQUARES])
    is_own = 1.0 * (is_cluster & (sums[WEIGHT] > 0))
    count, own, whole = (sum_by(row, x, request.size) for x in (is_own, is_own * squares, squares))
    return independent.freedom_of_part(count, own / whole)


def _too_few_clusters(
    request: Request, row: Ints, unit: Ints, weights: Floats, carriers: Floats
) -> list[Remark]:
    """Result rows that lie in one cluster, or whose variance a few clusters carry."""
    samples, size = request.samples, request.size
    chance = samples.is_cluster[unit] * (1 - samples.F[samples.stratum[unit]])
    units, drawn = (sum_by(row[each > 0], None, size) for each in (weights, weights * chance))
    # A cluster's part of the variance grows as the square of its size.
    parts = chance * ratio(weights, sum_by(row, weights, size)[row]) ** 2
    large = sum_by(row, parts, size) ** 2 / sum_by(row, parts**2, size)
    signs = (large, FEW_LARGE_CLUSTERS), (carriers, FEW_CARRYING_CLUSTERS)
    # In `onto`, only the donors may have clusters.
    usual = np.where(drawn > 0, drawn, sum_by(row[chance > 0], None, size))
    few = [np.where(n < np.minimum(most, share * usual), n, np.inf) for n, (most, share) in signs]
    least = np.where(np.isnan(carriers), np.inf, np.minimum(*few))
    return [
        Remark((units == 1) & (drawn == 1), told.OneCluster),
        Remark(least < np.inf, told.FewClusters, (least,)),
    ]
