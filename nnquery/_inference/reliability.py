"""The signs that an interval covers less often than it claims."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnquery._arrays import Floats, ratio, sum_by, sum_rows_by
from nnquery._correction.regression import Correction
from nnquery._execution.blocks import Block
from nnquery._execution.linking import LinkTotals
from nnquery._execution.shard import imbalance
from nnquery._findings import reliability as told
from nnquery._findings.intervals import Remark
from nnquery._inference.donor_influences import LinkedBlock
from nnquery._inference.linearised import Linearised
from nnquery._matching.flows import Flows
from nnquery._matching.metric import whiten
from nnquery._table.batches import add_each

LEAST_EFFECTIVE_DONORS = 30
MOST_BIAS = 0.5
# In standard errors: how far the correction's form may move an estimate, and the correction itself.
MOST_SHIFT, MOST_CORRECTION = 1.0, 3.0
MOST_RENYI, MOST_RENYI_DEBIASED = 3.0, 5.0
# Voronoi cells differ in size, so even with no shift more recipients share a donor than equal
# cells would give: by these factors, in so many dimensions.
_DIMENSIONS, _CELL_FACTORS = (1, 2, 3, 5), (1.5, 1.32, 1.2, 1.15)
_COVARIANCE_SITES = 1 << 16


@dataclass(frozen=True)
class Evidence:
    """What the doubts rest on. All of it is a sum over the donors.

    Attributes:
        is_raked: with `debias`, whether raking converged in every block that is borrowed from.
        moved: for each result row, how far the corrections move it, and their linear forms.
        crowding: for each result row, the two counts of `crowding`.
        gaps: without `debias`, for each block, uncertain influence and result row, its weight and
            then its imbalance; with the block's `basis_products`.
    """

    borrows: bool
    is_raked: bool
    moved: Floats | None
    crowding: Floats
    gaps: list[Floats]
    products: list[Floats]

    @classmethod
    def of(cls, linearised: Linearised, blocks: Sequence[LinkedBlock]) -> "Evidence":
        """Gather it from the donors at hand."""
        linked = dict(linearised.table.blocks)
        counts = np.zeros((linearised.classes, 2))
        for block, flows, _, _ in blocks:
            counts += np.transpose(crowding(block, flows, linked[block].flows, linearised.classes))
        unbalanced = {} if linearised.table.corrections else linked
        corrections = {each.block: each.correction for each in blocks if each.correction}
        # The bends of a learned correction are there to move the spread and the tails.
        bends = linearised.table.shard.plan.options.scale == "learned"
        linear = {block: c if bends else c.linear for block, c in corrections.items()}
        return cls(
            bool(blocks),
            all(correction.converged for correction in corrections.values()),
            np.array([_moved(linearised, c) for c in (corrections, linear)]) if linear else None,
            _by_row(linearised, counts),
            [_gaps(linearised, block, totals) for block, totals in unbalanced.items()],
            [basis_products(block) for block in unbalanced],
        )

    def __add__(self, other: "Evidence") -> "Evidence":
        """Donors are never split under a correction."""
        return replace(
            self,
            borrows=self.borrows or other.borrows,
            crowding=self.crowding + other.crowding,
            gaps=add_each(self.gaps, other.gaps),
            products=add_each(self.products, other.products),
        )


def doubts(
    evidence: Evidence, effective: Floats, donors: Floats, se: Floats, table_se: Floats
) -> Iterator[Remark]:
    """Result rows on which the matching casts doubt.

    Args:
        effective: Kish's number of rows for the query's target, with its `se`.
        donors: that number for the table target, with its `table_se`.
    """
    yield Remark(effective < LEAST_EFFECTIVE_DONORS, told.FewDonors, (effective,))
    if not evidence.borrows:
        return
    limit = MOST_RENYI if evidence.moved is None else MOST_RENYI_DEBIASED
    renyi = crowding_beyond_chance(*evidence.crowding.T)
    yield Remark(renyi >= limit, told.PoorOverlap, (renyi,))
    if evidence.moved is None:
        bias = np.sqrt(donors) * _imbalance(evidence)
        yield Remark(bias >= MOST_BIAS, told.PossibleBias, (bias,))
        return
    yield Remark(np.full(len(se), not evidence.is_raked), told.Unbalanced)
    moved, linear = evidence.moved
    yield Remark(np.abs(moved) > MOST_CORRECTION * table_se, told.LargeCorrection)
    yield Remark(np.abs(moved - linear) > MOST_SHIFT * table_se, told.UnsteadyCorrection)


def crowding(block: Block, flows: Flows, everyone: Flows, size: int) -> tuple[Floats, Floats]:
    """For each cell of `flows`: the pairs that one of its recipients forms with any other by
    sharing a donor, and the number expected if recipients were spread as the donors are.

    Their ratio is the recipients' mean density ratio, `exp` of the Renyi-2 divergence.
    """
    matcher = block.matcher
    pools, strata = matcher.pools, matcher.sites.strata
    site = flows.pool % pools.sites
    loads = sum_by(everyone.pool % pools.sites, everyone.headcount, pools.sites)
    sizes, repeats = pools.sizes[site], flows.squares[2]
    pairs = sum_by(flows.cell, (flows.headcount * loads[site] - repeats) / sizes, size)
    pressure: Floats | float = block.recipients_per_donor
    if strata is not None:
        # A stratum in which more is missing is not one in which overlap is worse.
        in_stratum = sum_by(strata, loads, 0) / matcher.stratum_sizes
        pressure = np.maximum(in_stratum, block.recipients_per_donor)[strata[site]]
    unevenness = np.interp(matcher.metric.dimensions, _DIMENSIONS, _CELL_FACTORS) - 1
    return pairs, sum_by(
        flows.cell, (flows.headcount + unevenness * repeats / sizes) * pressure, size
    )


def crowding_beyond_chance(pairs: Floats, expected: Floats) -> Floats:
    """The ratio of what `crowding` counts, less what chance could add to a small count."""
    return ratio(pairs - 2 * np.sqrt(2 * np.maximum(pairs, 0)), expected)


def _by_row(linearised: Linearised, amounts: Floats) -> Floats:
    """Amounts for each class, totalled for each result row with its own keys."""
    own = linearised.grouping.own
    size = max(linearised.own_keys.max(initial=0), own.max(initial=0)) + 1
    return sum_rows_by(linearised.own_keys, amounts, int(size))[own]


def _gaps(linearised: Linearised, block: Block, totals: LinkTotals) -> Floats:
    """Each row's weight, and its recipients' total of the covariates less its donors'."""
    found = imbalance(block, totals, linearised.cells)
    weights = sum_by(found.flows.cell, found.flows.weight, len(linearised.cells))
    amounts = linearised.by_class(np.column_stack([weights, found.gaps[:, 1:]]))
    by_term = [
        _by_row(linearised, amounts * linearised.selected[t][:, None]) for t in linearised.uncertain
    ]
    return np.array(by_term).reshape(len(by_term), linearised.grouping.size, amounts.shape[1])


def _imbalance(evidence: Evidence) -> Floats:
    """The Mahalanobis distance from the recipients' mean covariates to their donors'."""
    lengths, weights = np.zeros((2, *evidence.gaps[0].shape[:2]))
    for gaps, products in zip(evidence.gaps, evidence.products, strict=True):
        if gaps[..., 0].any():
            weights += gaps[..., 0]
            lengths += np.linalg.norm(gaps[..., 1:] @ _whitening(products), axis=-1)
    return np.asarray(ratio(lengths, weights).max(axis=0, initial=0))


def basis_products(block: Block) -> Floats:
    """The products of the basis' columns, summed over the donors."""
    sites, sizes = block.matcher.sites, block.matcher.pools.sizes
    products = np.zeros((block.basis.width, block.basis.width))
    for start in range(0, sites.size, _COVARIANCE_SITES):
        piece = np.arange(start, min(start + _COVARIANCE_SITES, sites.size))
        basis = block.basis.of(sites.take(piece))
        products += (basis.T * sizes[piece]) @ basis
    return products


def whitening(block: Block) -> Floats:
    """Whitens the basis, less its constant, over the donors."""
    return _whitening(basis_products(block))


def _whitening(products: Floats) -> Floats:
    means = products / products[0, 0]
    return whiten(means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:]))


def _moved(linearised: Linearised, corrections: Mapping[Block, Correction]) -> Floats:
    """How far some corrections move the estimate."""
    return np.asarray(sum(linearised.moved_by(*pair) for pair in corrections.items()))
