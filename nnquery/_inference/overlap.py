"""Overlap: how much denser the recipients are than the donors, where the recipients lie."""

from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats, ratio, sum_by
from nnquery._execution.blocks import Block
from nnquery._matching.flows import Flows

# Voronoi cells differ in size, so even with no shift more recipients share a donor than equal
# cells would give: by these factors, in so many dimensions.
_DIMENSIONS, _CELL_FACTORS = (1, 2, 3, 5), (1.5, 1.32, 1.2, 1.15)


def shared_donors(block: Block, flows: Flows, everyone: Flows, size: int) -> Floats:
    """A row for each cell of `flows`: the pairs that one of its recipients forms with any other by
    sharing a donor, and the number expected if recipients were spread as the donors are.
    """
    matcher = block.matcher
    pools, strata = matcher.pools, matcher.sites.strata
    site = pools.site_of_pool(flows.pool)
    loads = sum_by(pools.site_of_pool(everyone.pool), everyone.headcount, pools.sites)
    sizes, repeats = pools.sizes[site], flows.squares[2]
    pairs = (flows.headcount * loads[site] - repeats) / sizes
    pressure: Floats | float = block.recipients_per_donor
    if strata is not None:
        # A stratum in which more is missing is not one in which overlap is worse.
        in_stratum = sum_by(strata, loads, 0) / matcher.stratum_sizes
        pressure = np.maximum(in_stratum, block.recipients_per_donor)[strata[site]]
    unevenness = np.interp(matcher.metric.dimensions, _DIMENSIONS, _CELL_FACTORS) - 1
    expected = (flows.headcount + unevenness * repeats / sizes) * pressure
    return np.column_stack([sum_by(flows.cell, each, size) for each in (pairs, expected)])


class Overlap(NamedTuple):
    """The recipients' mean density ratio, which is `exp` of the Renyi-2 divergence.

    Attributes:
        at_least: the estimate, less what chance could add to a small count.
    """

    estimate: Floats
    at_least: Floats

    @classmethod
    def of(cls, counts: Floats) -> "Overlap":
        """For each row of `shared_donors`, or sum of them."""
        pairs, expected = np.maximum(counts[:, 0], 0), counts[:, 1]
        return cls(ratio(pairs, expected), ratio(pairs - 2 * np.sqrt(2 * pairs), expected))
