"""The bias from picking donors without regard to their survey weights.

A recipient stands for the population at its covariates, where heavy rows count for more. Its
nearest donor stands for the sample there. The two differ by cov(z, a | x) / E(a | x), for a value
`z` and a weight `a`. The covariance is estimated from donors' contrasts with their neighbours.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from nnquery._arrays import (
    Bools,
    Floats,
    Ints,
    Members,
    ratio,
    renumber,
    stratum_codes,
    sum_by,
    times_or_zero,
)
from nnquery._execution.blocks import Block
from nnquery._inference.donor_influences import LinkedBlock, contrasts
from nnquery._inference.linearised import Linearised
from nnquery._inference.neighbours import Neighbourhood
from nnquery._table.batches import weights_of
from nnquery._thresholds import WEIGHT_EVIDENCE, WEIGHT_NEIGHBOURS, WEIGHT_PAIRS, WEIGHT_TIES

_MANY = 30


def bias_of_weights(linearised: Linearised, blocks: Sequence[LinkedBlock]) -> Floats:
    """For each result row, that bias and the variance of its estimate."""
    options, found = linearised.plan.options, np.zeros((2, linearised.grouping.size))
    is_matched = options.weight in (*options.on, *options.sampling_covariates)
    if options.weight is None or is_matched or not linearised.uncertain:
        return found
    weights = weights_of(options, linearised.table.shard.donors)
    assert weights is not None
    for linked in blocks:
        found += _of_block(linearised, linked, weights, WEIGHT_PAIRS / len(blocks))
    return found


@np.errstate(all="ignore")
def evident_bias(sums: Floats, se: Floats) -> Floats:
    """Each bias in standard errors if it stands out from chance, allowing for their number; or 0.

    A row whose own donors are too few to tell takes the mean of all rows, if that stands out.
    """
    is_judged = np.isfinite(sums).all(axis=0) & (se > 0)
    biases, noises = np.where(is_judged, [sums[0] / se, np.sqrt(sums[1]) / se], 0)
    count = max(int(np.count_nonzero(noises)), 1)
    critical = -ndtri(ndtr(-WEIGHT_EVIDENCE) / count)
    common = biases.sum() / max(int(is_judged.sum()), 1)
    is_common = abs(biases.sum()) > WEIGHT_EVIDENCE * np.linalg.norm(noises)
    is_alike = is_judged & (np.abs(biases - common) < critical * np.sqrt(noises @ noises / count))
    found = np.where(np.abs(biases) > critical * noises, biases, common * is_common * is_alike)
    return np.asarray(np.abs(found))


def _of_block(linearised: Linearised, linked: LinkedBlock, weights: Floats, most: float) -> Floats:
    """All the donors of a class's strata serve, used or not, or so many as make `most` pairs."""
    block, flows, matcher = linked.block, linked.flows, linked.block.matcher
    pools, sizes, size = matcher.pools, matcher.stratum_sizes, linearised.grouping.size
    strata, found = matcher.sites.strata, np.zeros((2, size))
    strata = stratum_codes(strata, pools.sites)
    in_equal_parts, site = pools.sharing_and_site(flows.pool)
    codes, domain = renumber(
        flows.cell * len(sizes) + strata[site], linearised.classes * len(sizes)
    )
    classes, stratum = np.divmod(codes, len(sizes))

    # Donors that share by weight leave of the bias about one part in their effective number.
    everyone = np.arange(int(sizes.sum()))
    parts = sum_by(pools.sites_of(everyone), pools.part_of(everyone) ** 2, pools.sites)
    left = np.where(in_equal_parts, 1, parts[site])
    if block.metric.axes.shares_by_weight:
        left *= ratio(flows.squares[2], flows.headcount)
    handed = [flows.times(each.factor).weight * left for each in linearised.components]
    fraction = min(most / (sizes[stratum].sum() * max(linearised.depth, 1)), 1)
    is_few = pools.sizes <= max(block.k, WEIGHT_TIES)
    assert pools.masses is not None
    mass = fraction * sum_by(strata, pools.masses * is_few, len(sizes))[stratum]
    scales = ratio(np.array([sum_by(domain, each, len(codes)) for each in handed]), mass)

    sites = _sample(block, is_few, fraction)
    if not len(sites):
        return found
    _, donors = pools.donors_at(sites)
    neighbourhood = Neighbourhood(block, sites, WEIGHT_NEIGHBOURS)
    excess = neighbourhood.contrasts_of(weights, donors)
    domain, position = Members(strata[pools.sites_of(donors)], len(sizes)).of(stratum)
    units = linked.neighbourhood.clusters(donors)
    width, sampled = int(units.max()) + 1, linked._replace(neighbourhood=neighbourhood)
    for layer in linearised.layers():
        kept = np.flatnonzero(layer[classes[domain]] >= 0)
        of, at = domain[kept], position[kept]
        d = contrasts(linearised, sampled, layer, classes[of], donors[at])
        terms = -times_or_zero(scales[:, of], d).sum(axis=0) * excess[at]
        pairs, pair = renumber(layer[classes[of]] * width + units[at], size * width)
        totals = sum_by(pair, terms, len(pairs))
        found += [sum_by(pairs // width, each, size) for each in (totals, totals**2)]
    return found


def _sample(block: Block, is_few: Bools, fraction: float) -> Ints:
    """Some of those sites. One beside many tied donors would cost a visit to them all."""
    sites = np.flatnonzero(is_few & (np.random.default_rng(0).random(len(is_few)) < fraction))
    near = block.matcher.neighbours(sites, WEIGHT_NEIGHBOURS)
    is_dear = (block.matcher.pools.sizes[near.site] > _MANY) & (near.site != sites[near.query])
    return np.delete(sites, near.query[is_dear])
