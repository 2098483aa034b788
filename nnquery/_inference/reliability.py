"""The signs that an interval covers less often than it claims."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnquery._arrays import Bools, Floats, ratio, sum_by, sum_rows_by
from nnquery._execution.correction import Correction, Imbalance
from nnquery._execution.flows import Flows
from nnquery._execution.linking import Block, Tally
from nnquery._inference.linearised import Linearised
from nnquery._inference.noise import Lender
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
        corrections: those of the blocks that lend, with `debias`.
        crowding: for each kind, the two counts of `crowding`.
        gaps: without `debias`, for each block and kind, its weight and then its imbalance; with
            the block's `basis_products`.
    """

    lends: bool
    corrections: list[Correction]
    crowding: Floats
    gaps: list[Floats]
    products: list[Floats]

    @classmethod
    def of(cls, linearised: Linearised, lenders: Sequence[Lender]) -> "Evidence":
        """Gather it from the donors at hand."""
        tallies = dict(linearised.table.borrowing.blocks)
        counts = np.zeros((linearised.kinds, 2))
        for block, flows, _, _ in lenders:
            counts += np.transpose(crowding(block, flows, tallies[block].flows, linearised.kinds))
        unbalanced = {} if linearised.table.corrections else tallies
        return cls(
            bool(lenders),
            [lender.correction for lender in lenders if lender.correction is not None],
            counts,
            [_gaps(linearised, block, tally) for block, tally in unbalanced.items()],
            [basis_products(block) for block in unbalanced],
        )

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.lends or other.lends,
            self.corrections + other.corrections,
            self.crowding + other.crowding,
            add_each(self.gaps, other.gaps),
            add_each(self.products, other.products),
        )


def doubts(
    linearised: Linearised, evidence: Evidence, effective: Floats, table_se: Floats
) -> Iterator[tuple[Bools, str]]:
    """Result rows on which the matching casts doubt, each time with the cause and a remedy."""
    corrections = evidence.corrections
    limit = MOST_RENYI_DEBIASED if corrections else MOST_RENYI
    yield (
        crowding_beyond_chance(*_by_row(linearised, evidence.crowding).T) >= limit,
        "the recipients crowd where donors are scarce. Look at `diagnose()`, and filter to where "
        "both are found",
    )
    if not corrections:
        yield (
            np.sqrt(effective) * _imbalance(linearised, evidence) >= MOST_BIAS,
            "the donors' covariates differ from the recipients' by enough to bias the estimate. "
            "Use `debias`, or match on fewer covariates",
        )
        return
    yield (
        np.full(len(table_se), not all(correction.converged for correction in corrections)),
        "raking could not balance the covariates, so the correction extrapolates. Match on fewer "
        "covariates, or filter to where there are donors",
    )
    moved = _moved(linearised, corrections)
    yield (
        np.abs(moved) > MOST_CORRECTION * table_se,
        "the correction moves the estimate by several standard errors, so it rests on the "
        "regression more than on the match. Match on fewer covariates, or use a lower `k`",
    )
    yield (
        np.abs(moved - _moved(linearised, [c.linear for c in corrections])) > MOST_SHIFT * table_se,
        "the estimate moves by a standard error or more with the form of the correction. Transform "
        "skewed covariates, or match on fewer",
    )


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
    pressure: Floats | float = block.pressure
    if strata is not None:
        # A stratum in which more is missing is not one in which overlap is worse.
        in_stratum = sum_by(strata, loads, 0) / matcher.stratum_sizes
        pressure = np.maximum(in_stratum, block.pressure)[strata[site]]
    unevenness = np.interp(matcher.metric.dimensions, _DIMENSIONS, _CELL_FACTORS) - 1
    return pairs, sum_by(
        flows.cell, (flows.headcount + unevenness * repeats / sizes) * pressure, size
    )


def crowding_beyond_chance(pairs: Floats, expected: Floats) -> Floats:
    """The ratio of what `crowding` counts, less what chance could add to a small count."""
    return ratio(pairs - 2 * np.sqrt(2 * np.maximum(pairs, 0)), expected)


def _by_row(linearised: Linearised, amounts: Floats) -> Floats:
    """Amounts for each kind, totalled for each result row with its own keys."""
    own = linearised.grouping.own
    size = max(linearised.own.max(initial=0), own.max(initial=0)) + 1
    return sum_rows_by(linearised.own, amounts, int(size))[own]


def _gaps(linearised: Linearised, block: Block, tally: Tally) -> Floats:
    """Each kind's weight, and its recipients' total of the covariates less its donors'."""
    imbalance = Imbalance(block, tally, linearised.cells)
    weights = sum_by(imbalance.flows.cell, imbalance.flows.weight, len(linearised.cells))
    amounts = np.column_stack([weights, imbalance.gaps[:, 1:]])
    return linearised.by_kind(amounts)


def _imbalance(linearised: Linearised, evidence: Evidence) -> Floats:
    """The Mahalanobis distance from the recipients' mean covariates to their donors'."""
    terms = linearised.uncertain
    lengths, weights = np.zeros((2, len(terms), linearised.grouping.size))
    for gaps, products in zip(evidence.gaps, evidence.products, strict=True):
        if not gaps[:, 0].any():
            continue
        amounts = np.column_stack([gaps[:, 0], gaps[:, 1:] @ _whitening(products)])
        for position, term in enumerate(terms):
            totals = _by_row(linearised, amounts * linearised.selected[term][:, None])
            weights[position] += totals[:, 0]
            lengths[position] += np.linalg.norm(totals[:, 1:], axis=1)
    return np.asarray(ratio(lengths, weights).max(axis=0, initial=0))


def basis_products(block: Block) -> Floats:
    """The products of the basis' columns, summed over the donors."""
    assert block.basis is not None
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


def _moved(linearised: Linearised, corrections: Sequence[Correction]) -> Floats:
    """How far some corrections move the estimate."""
    total = np.zeros(linearised.grouping.size)
    for correction in corrections:
        gaps = linearised.by_kind(correction.gaps)
        for layer in linearised.layers():
            moved = (gaps * linearised.slopes(layer, correction)).sum(axis=1)
            total += sum_by(layer[layer >= 0], moved[layer >= 0], len(total))
    return total
