"""The bias correction of one block, as a low-rank change of the donors' weights.

Cell `c` gives donor `j` the further weight `weights[j] * basis[site of j] @ coefficients[c]`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import coo_array

from nnquery._aggregates.moments import Power, means_by, monomial, shift
from nnquery._arrays import Bools, Floats, Ints, positions_in, sum_by
from nnquery._correction.basis import Basis
from nnquery._correction.raking import rake
from nnquery._matching.flows import Flows
from nnquery._matching.matcher import Matcher
from nnquery._thresholds import DONORS_PER_COLUMN, DONORS_PER_PRODUCT, FEWEST_CARRYING_PRODUCT


def sparse_product(rows: Ints, columns: Ints, amounts: Floats, size: int, matrix: Floats) -> Floats:
    """A sparse matrix of `size` rows, given by its entries, times a dense one."""
    sparse = coo_array((amounts, (rows, columns)), shape=(size, len(matrix)))
    return np.asarray(sparse @ matrix).reshape(size, matrix.shape[1])


def paired_dots(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints) -> Floats:
    """The dot products of pairs of rows, within a bounded working memory."""
    dots, step = np.empty(len(left_rows)), 1 << 14
    for start in range(0, len(dots), step):
        piece = slice(start, start + step)
        dots[piece] = np.einsum("ij,ij->i", left[left_rows[piece]], right[right_rows[piece]])
    return dots


class Imbalance:
    """How far some cells' recipients are from their donors, on a basis.

    Args:
        moments: the basis' total over each cell's recipients, under their weights, and then under
            those times each factor of the flows.

    Attributes:
        sites: the sites that they use, with the `basis` there and their total weight, `loads`.
        gaps: for each cell, the basis' total over its recipients less that over its donors.
    """

    def __init__(
        self, matcher: Matcher, basis: Basis, flows: Flows, moments: Floats, cells: Bools
    ) -> None:
        self.pools, self.columns, self.flows = matcher.pools, basis, flows.within(cells)
        site = self.pools.site_of_pool(self.flows.pool)
        loads = sum_by(site, self.flows.weight, self.pools.sites)
        self.sites = np.flatnonzero(loads)
        self.loads = loads[self.sites]
        self.basis = np.ascontiguousarray(basis.of(matcher.sites.take(self.sites)))
        self.target = moments[0][cells].sum(axis=0)
        self._moments, self._cells, self._slots = moments, cells, positions_in(self.sites, site)
        self.gaps = self._gaps(None)

    def gaps_under(self, factor: int | None) -> Floats:
        """The gaps, with the recipients' weights multiplied by one of the flows' factors."""
        return self.gaps if factor is None else self._gaps(factor)

    @np.errstate(invalid="ignore")  # An infinite factor gives NaN, as it does in any other total.
    def _gaps(self, factor: int | None) -> Floats:
        flows, cells = self.flows.times(factor), self._cells
        borrowed = sparse_product(flows.cell, self._slots, flows.weight, len(cells), self.basis)
        own = self._moments[0 if factor is None else 1 + factor]
        return np.where(cells[:, None], own, 0) - borrowed


class Correction:
    """The regression that closes an imbalance.

    Attributes:
        donors: the matcher's donors that take part, with their regression `weights`, and `slots`,
            the position of their sites in `sites` and `basis`.
        inverse: the pseudo-inverse of the basis' weighted products.
        coefficients: a row for each cell.
    """

    def __init__(self, imbalance: Imbalance, most: int | None = None) -> None:
        self.imbalance, self.sites = imbalance, imbalance.sites
        pools, columns = imbalance.pools, imbalance.columns
        loads = pools.spread(imbalance.flows.pool, imbalance.flows.weight)
        self.donors = np.flatnonzero(loads)
        self.slots = positions_in(self.sites, pools.sites_of(self.donors))
        self.width = max(min(columns.width, len(self.donors) // DONORS_PER_PRODUCT), columns.plain)
        if len(self.donors) < DONORS_PER_COLUMN * columns.plain:
            affordable = len(self.donors) // DONORS_PER_COLUMN
            self.width = max(min(columns.leading, affordable), columns.linear)
        self.width = min(self.width, most or self.width)
        self.basis = np.ascontiguousarray(imbalance.basis[:, : self.width])
        self.gaps, target = imbalance.gaps[:, : self.width], imbalance.target[: self.width]
        if self.width > columns.plain:
            is_kept = _is_supported(self.basis, sum_by(self.slots, None, 0), columns.plain)
            self.basis, self.gaps, target = (m * is_kept for m in (self.basis, self.gaps, target))
        raking = rake(self.basis, imbalance.loads, target)
        _, self.inverse, self.converged, self.remaining = raking
        self.weights = loads[self.donors] * (raking.weights / imbalance.loads)[self.slots]
        self.coefficients = self.gaps @ self.inverse
        if not self.converged:
            gap, recipients = self.gaps.sum(axis=0), float(imbalance.flows.headcount.sum())
            closed = (raking.weights * (self.basis @ (gap @ self.inverse))) @ self.basis
            self.converged = columns.tolerates((gap - closed) / imbalance.target[0], recipients)

    @cached_property
    def linear(self) -> "Correction":
        """The correction on the basis' linear columns alone."""
        return self._on_first(self.imbalance.columns.linear)

    @cached_property
    def plain(self) -> "Correction":
        """The correction without cubes, or products of flags."""
        return self._on_first(self.imbalance.columns.plain)

    @cached_property
    def leverages(self) -> Floats:
        """The weight of each of the matcher's donors in its own fitted value."""
        of_sites = np.einsum("ij,ij->i", self.basis @ self.inverse, self.basis)
        found = np.zeros(int(self.imbalance.pools.sizes.sum()))
        found[self.donors] = self.weights * of_sites[self.slots]
        return found

    def _on_first(self, columns: int) -> "Correction":
        return self if self.width <= columns else Correction(self.imbalance, columns)

    @np.errstate(invalid="ignore")
    def coefficients_under(self, factor: int | None) -> Floats:
        """The coefficients, with the recipients' weights multiplied by a factor."""
        if factor is None:
            return self.coefficients
        return self.imbalance.gaps_under(factor)[:, : self.width] @ self.inverse

    def gaps_left(self, factor: int | None) -> Floats:
        """Each cell's gaps after it, also in the columns that it had too few donors for."""
        weighted = self.basis.T * sum_by(self.slots, self.weights, len(self.sites))
        closed = self.coefficients_under(factor) @ (weighted @ self.imbalance.basis)
        return np.asarray(self.imbalance.gaps_under(factor) - closed)

    def additions(self, coefficients: Floats) -> Floats:
        """The further weight of each donor, in a row for each row of coefficients."""
        return (coefficients @ self.basis.T)[:, self.slots] * self.weights


def _is_supported(basis: Floats, donors: Floats, plain: int) -> Bools:
    """Whether each column is plain, or what it adds to those rests on more than a few donors.

    That of two flags which are seldom both true does not, and raking could not balance it.
    """
    known, products = basis[:, :plain], basis[:, plain:]
    weighted = known.T * donors
    squares = (products - known @ np.linalg.lstsq(weighted @ known, weighted @ products)[0]) ** 2
    total = donors @ squares
    is_carried = total**2 >= FEWEST_CARRYING_PRODUCT * (donors @ squares**2)
    return np.append(np.ones(plain, dtype=np.bool_), is_carried & (total > 1e-9 * donors.sum()))


class Regressors(Protocol):
    """The donors on which a value is regressed, as a `Correction` has them."""

    donors: Ints
    weights: Floats
    slots: Ints
    basis: Floats
    width: int


class Projection:
    """Totals, over the donors with each label, of weight times basis times functions of values.

    Args:
        donors: positions in `correction.donors`, each with a label and values.
    """

    def __init__(
        self,
        correction: Regressors,
        donors: Ints,
        labels: Ints,
        size: int,
        values: Sequence[Floats],
    ) -> None:
        self._correction, self._labels, self._size, self._values = correction, labels, size, values
        self._slots, self._weights = correction.slots[donors], correction.weights[donors]
        self._sums: dict[Power, Floats] = {}

    @np.errstate(all="ignore")  # An infinite value gives NaN, as it does in any other total.
    def powers(
        self, labels: Ints, powers: Sequence[Power], centres: Sequence[Floats]
    ) -> dict[Power, Floats]:
        """For each of some labels, the totals of powers about its centres, if it has any."""
        for power in powers:
            if power not in self._sums:
                values = self._values
                if centres:
                    pairs = zip(values, self._origins, strict=True)
                    values = [v - origin[self._labels] for v, origin in pairs]
                amounts = self._weights * monomial(values, power)
                basis = self._correction.basis
                self._sums[power] = sparse_product(
                    self._labels, self._slots, amounts, self._size, basis
                )
        steps = [(self._origins[n][labels] - centre)[:, None] for n, centre in enumerate(centres)]
        return shift({power: self._sums[power][labels] for power in powers}, steps)

    @property
    def width(self) -> int:
        """The number of columns of the basis."""
        return self._correction.width

    def total(self, label: int, function: Callable[[Sequence[Floats]], Floats]) -> Floats:
        """One label's total of any function of the values."""
        own, basis = self._labels == label, self._correction.basis
        kept = slice(None) if own.all() else np.flatnonzero(own)
        amounts = self._weights[kept] * function([values[kept] for values in self._values])
        if 2 * len(amounts) < len(basis):
            return np.asarray(amounts @ basis[self._slots[kept]])
        return np.asarray(sum_by(self._slots[kept], amounts, len(basis)) @ basis)

    def up_to(self, labels: Ints, limits: Floats) -> Floats:
        """For each of some labels, the total over the donors whose value is at most its limit."""
        keys, running = self._running
        ends = np.searchsorted(keys, _keys(labels, limits), side="right")
        return running[ends] - running[np.searchsorted(keys.real, labels)]

    @cached_property
    def _origins(self) -> list[Floats]:
        """Each label's mean. About a common one, a label far from the rest would swamp them."""
        return means_by(self._labels, self._values, self._weights, self._size)

    @cached_property
    def _running(self) -> tuple[np.ndarray, Floats]:
        keys = _keys(self._labels, self._values[0])
        order = np.argsort(keys)
        running = np.zeros((len(order) + 1, self._correction.width))
        terms = self._correction.basis[self._slots[order]] * self._weights[order, None]
        np.cumsum(terms, axis=0, out=running[1:])
        return keys[order], running


def _keys(labels: Ints, values: Floats) -> np.ndarray:
    """Pairs that sort by label and then by value."""
    keys = labels.astype(np.complex128)
    keys.imag = np.where(np.isnan(values), np.inf, values)
    return keys
