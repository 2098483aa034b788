"""The weighted totals of linearised values, where a variance would take their squares."""

import numpy as np

from nnquery._arrays import Floats, renumber, sum_by
from nnquery._execution.shard import Shard
from nnquery._inference.linearised import Linearisation
from nnquery._inference.row_influences import of_complete_rows
from nnquery._inference.tied_sites import pool_means


@np.errstate(all="ignore")
def observed_sums(linearisation: Linearisation, shard: Shard) -> Floats:
    """The number of rows that borrow nothing, and the sums of their influences and squares."""
    linearised = linearisation.on(shard)
    sums = np.zeros((3, size := linearised.grouping.size))
    for layer in linearised.layers():
        found = of_complete_rows(linearised, layer)
        sums += [sum_by(found.rows, values, size) for values in (None, found.R, found.R**2)]
    return sums


def borrowed_total(linearisation: Linearisation, shard: Shard) -> Floats:
    """For each result row, the total that its recipients borrow."""
    linearised = linearisation.on(shard)
    total = np.zeros(linearised.grouping.size)
    for block, totals in linearised.table.blocks:
        flows = totals.flows.within(linearised.cells)
        classes, pools = linearised.class_of_cell[flows.cell], block.matcher.pools
        for layer in linearised.layers():
            chosen = layer[classes] >= 0
            codes, pair = renumber(
                (classes * pools.count + flows.pool)[chosen], linearised.classes * pools.count
            )
            means = pool_means(linearised, block, layer, *np.divmod(codes, max(pools.count, 1)))
            for component, mean in zip(linearised.components, means, strict=True):
                amounts = flows.times(component.factor).weight[chosen] * mean[pair]
                total += sum_by(layer[classes[chosen]], amounts, len(total))
        if (correction := linearised.table.corrections.get(block)) is not None:
            total += linearised.moved_by(block, correction)
    return total
