"""The bias that the covariates' imbalance gives an output.

It is the donors' total of a basis less their recipients', times the regression of the output's
linearised value on that basis. So an imbalance in what the output does not depend on is no bias.
A correction removes that bias, and leaves the like for whatever its regression fails to fit.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nnquery._arrays import Floats, Ints, ratio, renumber, stratum_codes, sum_by
from nnquery._correction.regression import sparse_product
from nnquery._execution.blocks import Block
from nnquery._execution.linking import LinkTotals
from nnquery._execution.shard import imbalance
from nnquery._inference.donor_influences import LinkedBlock
from nnquery._inference.linearised import Linearised
from nnquery._inference.score import Score
from nnquery._thresholds import (
    BIAS_BLOCKS,
    BIAS_DONORS,
    BIAS_DONORS_PER_RECIPIENT,
    BIAS_FEWEST,
    BIAS_RIDGE,
    BIAS_VISITED,
    BIAS_VISITS,
    CANCELLED,
)

MOST_VALUES, _CACHED_ROWS, _SMALL_STRATUM = 8_000_000, 8_192, 50


class CentredBasis:
    """A block's basis at some donors, centred within strata, in the form that a correction has."""

    def __init__(self, block: Block, donors: Ints) -> None:
        pools, sites, self.width = block.matcher.pools, block.matcher.sites, block.basis.width
        self.donors = donors
        self.weights = np.ones(len(self.donors))
        used, self.slots = renumber(pools.sites_of(self.donors), pools.sites)
        sizes = sum_by(self.slots, None, len(used))
        strata = stratum_codes(sites.strata, pools.sites)[used]
        pieces = [slice(n, n + _CACHED_ROWS) for n in range(0, len(used), _CACHED_ROWS)]
        self.basis = np.empty((len(used), self.width))
        for piece in pieces:
            self.basis[piece] = block.basis.of(sites.take(used[piece]))
        rows = sum_by(strata, sizes, 0)
        totals = sparse_product(strata, np.arange(len(used)), sizes, len(rows), self.basis)
        means, self.products = ratio(totals, rows[:, None]), np.zeros((self.width, self.width))
        for piece in pieces:
            self.basis[piece] -= means[strata[piece]]
            self.products += (self.basis[piece].T * sizes[piece]) @ self.basis[piece]


def _at_some_donors(block: Block, most: int, seed: int) -> CentredBasis:
    """All serve, used or not, since the few that one group uses would give noisy slopes.

    But `most` must do for a large table. A small stratum is drawn whole: a donor that is alone in
    one tells nothing of slopes.
    """
    matcher, sizes = block.matcher, block.matcher.stratum_sizes
    donors = np.arange(int(sizes.sum()))
    if len(donors) <= most:
        return CentredBasis(block, donors)
    draws = np.random.default_rng(seed).random(len(donors) + len(sizes))
    if matcher.sites.strata is not None:
        stratum = matcher.sites.strata[matcher.pools.sites_of(donors)]
        donors = np.where(sizes[stratum] <= _SMALL_STRATUM, len(donors) + stratum, donors)
    return CentredBasis(block, np.flatnonzero(draws[donors] < most / len(donors)))


def _most_donors(linearised: Linearised, block: Block) -> int:
    table = linearised.table
    recipients = int(table.cells.rows[block.cells].sum())
    wanted = min(BIAS_DONORS_PER_RECIPIENT * recipients, MOST_VALUES // block.basis.width)
    least = min(max(BIAS_BLOCKS * BIAS_DONORS // len(table.blocks), BIAS_FEWEST), BIAS_DONORS)
    most = max(wanted, least)
    if any(isinstance(each, Score) for each in linearised.influences):
        most = min(most, max(BIAS_VISITS // max(linearised.grouping.size, 1), BIAS_VISITED))
    return most


@dataclass(frozen=True)
class BiasSums:
    """One block's sums over the donors.

    Attributes:
        rows: for each layer and class, its result row or -1.
        gaps: by component and class, the basis' total over the recipients less their donors'.
        totals: by layer, component and class, the total of `z` times the centred basis.
        products: those of the centred basis' columns, over so many `donors`.
    """

    rows: Ints
    gaps: Floats
    totals: Floats
    products: Floats
    donors: int

    @classmethod
    def of(cls, linearised: Linearised, block: Block, totals: LinkTotals) -> "BiasSums":
        """Gather them from the donors at hand."""
        shard, layers = linearised.table.shard, list(linearised.layers())
        most = _most_donors(linearised, block)
        # Each block draws other donors, so that their errors average out.
        seed = [each for each, _ in linearised.table.blocks].index(block)
        build = partial(_at_some_donors, block, most, seed)
        regressors = shard.remember((CentredBasis, block, most), build)
        correction = linearised.table.corrections.get(block)
        cells = linearised.cells
        left = correction.gaps_left if correction else imbalance(block, totals, cells).gaps_under
        gaps = [linearised.by_class(left(each.factor)) for each in linearised.components]
        projected = [linearised.projected(layer, block, regressors) for layer in layers]
        sums = np.array(gaps), np.array(projected), regressors.products
        return cls(np.array(layers), *sums, len(regressors.donors))

    def __add__(self, other: "BiasSums") -> "BiasSums":
        sums = self.gaps + other.gaps, self.totals + other.totals, self.products + other.products
        return BiasSums(self.rows, *sums, self.donors + other.donors)

    def bias(self, size: int) -> Floats:
        """The bias in each result row."""
        by_class = np.einsum("cij,lcij->li", self.gaps @ self.inverse, self.totals)
        return -sum_by(self.rows[self.rows >= 0], by_class[self.rows >= 0], size)

    @cached_property
    def inverse(self) -> Floats:
        """That of the `products`. A ridge keeps few donors from giving wild slopes."""
        spreads = np.sqrt(np.diag(self.products) / max(self.donors, 1))
        # The basis is standardised, so a column with less spread is constant within the strata.
        scales = ratio(np.where(spreads > 1e-9, 1.0, 0.0), spreads)
        ridge = np.eye(len(scales)) * BIAS_RIDGE * max(int(np.count_nonzero(scales)), 1)
        inverse = np.linalg.inv(self.products * np.outer(scales, scales) + ridge)
        return np.asarray(inverse * np.outer(scales, scales))


def lack_of_fit(linearised: Linearised, linked: LinkedBlock) -> float:
    """The spread of the signal that a correction's regression misses, over that which it fits.

    Residuals that are pure noise vary as much between near donors as overall, so any excess of the
    second is signal. It is taken less a standard error, and for the worst of the values read.
    """
    block, _, neighbourhood, correction = linked
    assert correction is not None
    found, step = [0.0], -(-len(correction.donors) // BIAS_DONORS)
    donors, weights = correction.donors[::step], correction.weights[::step]
    shares = weights / weights.sum()
    for term in linearised.uncertain:
        counts, arguments = linearised.read(term, 0, np.arange(linearised.table.values.donors))
        if isinstance(influence := linearised.influences[term], Score):
            arguments[1:] = influence.model.matrix(arguments).T[1:]
        for values in (
            np.where(counts, each, 0) for each in arguments or [counts.astype(np.float64)]
        ):
            totals = correction.weights * values[block.rows_of(correction.donors)]
            beta = sum_by(correction.slots, totals, 0) @ correction.basis @ correction.inverse
            fitted = (correction.basis @ beta)[correction.slots[::step]]
            d = neighbourhood.contrasts_of(values, donors)
            explained = neighbourhood.basis_contrasts[:, : correction.width] @ beta
            d -= explained[neighbourhood.slots(donors)]
            excess = (values[block.rows_of(donors)] - fitted) ** 2 - d**2
            missed = shares @ excess - np.linalg.norm(shares * (excess - shares @ excess))
            # A regression on the constant alone has only rounding for a spread.
            if np.ptp(fitted) > CANCELLED * np.abs(fitted).max():
                found.append(float(missed / (shares @ (fitted - shares @ fitted) ** 2)))
    return float(np.sqrt(np.nanmax(found)))
