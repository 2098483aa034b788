"""The bias that a correction leaves in a group whose own slopes differ from the shared ones.

It is the group's imbalance, times the regression of the correction's residuals on the basis, among
the donors that the group uses.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nnquery._arrays import Bools, Floats, ratio, scattered, sum_by
from nnquery._correction.regression import Correction
from nnquery._execution.blocks import Block
from nnquery._inference.bias import MOST_VALUES, BiasSums, CentredBasis
from nnquery._inference.linearised import Linearised
from nnquery._thresholds import BIAS_DONORS, SLOPE_GROUPS, SLOPE_RECIPIENTS


@np.errstate(all="ignore")
def bias_of_shared_slopes(
    linearised: Linearised, corrections: Sequence[tuple[Block, Correction]]
) -> Floats:
    """For each result row that bias, and its own variance over the estimate's for the table."""
    grouping, shard = linearised.grouping, linearised.table.shard
    bias, noise, whole = np.zeros((3, grouping.size))
    parts = _largest_groups(linearised, corrections) if linearised.uncertain else []
    layers = list(linearised.layers()) if parts else []
    for block, correction in corrections:
        if not (keys := [key for of, key in parts if of is block]):
            continue
        imbalance, width = correction.imbalance, block.basis.width
        gaps = np.array(
            [linearised.by_class(imbalance.gaps_under(c.factor)) for c in linearised.components]
        )
        slopes = np.array([linearised.slopes(layer, block, correction) for layer in layers])
        most = min(BIAS_DONORS, MOST_VALUES // (width * len(parts)))
        for key in keys:
            cells, is_own = grouping.own_of_cell == key, linearised.own_keys == key
            build = partial(_used_by, block, correction, cells, most)
            basis, squares = shard.remember((_used_by, correction, cells.tobytes(), most), build)
            rows = np.where(is_own, layers, -1)
            totals = np.array([linearised.projected(layer, block, basis) for layer in rows])
            totals -= slopes @ basis.products[: correction.width]
            sums = BiasSums(rows, gaps, totals, basis.products, len(basis.donors))
            move = imbalance.gaps[cells].sum(axis=0) @ sums.inverse
            bias += sums.bias(grouping.size)
            noise[grouping.own == key] += move @ basis.products @ move
            whole[grouping.own == key] += squares
    return np.array([bias, ratio(noise, whole)])


def _largest_groups(
    linearised: Linearised, corrections: Sequence[tuple[Block, Correction]]
) -> list[tuple[Block, int]]:
    """Blocks and codes of own keys with many recipients, where others share the correction."""
    found = []
    for block, correction in corrections:
        flows = correction.imbalance.flows
        sizes = sum_by(linearised.grouping.own_of_cell[flows.cell], flows.headcount, 0)
        if np.count_nonzero(sizes) > 1:
            found += [(sizes[key], block, key) for key in np.flatnonzero(sizes >= SLOPE_RECIPIENTS)]
    found.sort(key=lambda each: -each[0])
    return [(block, int(key)) for _, block, key in found[:SLOPE_GROUPS]]


def _used_by(
    block: Block, correction: Correction, cells: Bools, most: int
) -> tuple[CentredBasis, float]:
    """The basis at so many of some cells' donors, and the total of all their squared weights."""
    flows = correction.imbalance.flows.within(cells)
    loads = block.matcher.pools.spread(flows.pool, flows.weight)
    donors = np.flatnonzero(loads)
    return CentredBasis(block, donors[scattered(len(donors), most)]), float(loads @ loads)
