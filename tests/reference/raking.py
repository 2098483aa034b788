"""The bias correction, as a dense matrix with one cell for each row and donor.

It covers numeric covariates without gaps, and strata. K is the donors' match counts, b the basis,
q the regression weights, and G the sum of q b b' over the donors.
"""

from collections import Counter
from itertools import combinations_with_replacement

import numpy as np
from scipy import optimize

CLIP = 2.5
MATCHED_DONORS_PER_COLUMN = 5
COMMON_DONORS = 20


def basis(covariates, weights, second_order=True):
    """A constant, the standardised columns, and the products of their clipped values."""
    centred = covariates - np.average(covariates, axis=0, weights=weights)
    count = np.count_nonzero(weights)
    variance = np.average(centred**2, axis=0, weights=weights) * count / (count - 1)
    standard = centred / np.sqrt(variance)
    pairs = combinations_with_replacement(standard.clip(-CLIP, CLIP).T, 2) if second_order else []
    return np.column_stack([np.ones(len(weights)), standard, *(a * b for a, b in pairs)])


def raking_exponents(b, counts, target, ridge):
    """The u for which K exp(u) gives the target's totals less the ridge's part, or None."""

    def shortfall(coefficients):
        weights = counts * np.exp(np.minimum(b @ coefficients, 50))
        return b.T @ weights + ridge @ coefficients - target, (b.T * weights) @ b + ridge

    fit = optimize.root(shortfall, np.zeros(b.shape[1]), jac=True, method="lm", tol=1e-14)
    exponents = b @ fit.x
    solved = np.abs(fit.fun).max() < 1e-8 * target[0]
    return exponents if solved and exponents.max() <= 10 and np.abs(fit.x).max() <= 1000 else None


def common_strata(match):
    """An indicator for each stratum that enough donors are in, and enough are not."""
    sizes = Counter(match.stratum[j] for j in match.donors)
    common = [s for s, size in sizes.items() if min(size, sizes.total() - size) >= COMMON_DONORS]
    return [[stratum == chosen for stratum in match.stratum] for chosen in common]


def share_matrix(edges, size):
    shares = np.zeros((size, size))
    for i, donors in edges.items():
        for j, share in donors.items():
            shares[i, j] = share
    return shares


class Correction:
    def __init__(self, match, recipients):
        """Balance the covariates of some of the match's recipients."""
        rows = match.rows
        a = np.array(rows.weights, dtype=float)
        x = np.array([[row[name] for name in match.options["on"]] for row in rows.values], float)
        shares = share_matrix(match.edges, len(rows))
        borrows = np.isin(np.arange(len(rows)), recipients) & shares.any(axis=1)
        counts = (a * borrows) @ shares
        used, scaled_by = counts > 0, a * rows.sets_scale

        b = np.column_stack([basis(x, scaled_by), *common_strata(match)])
        self.second_order = used.sum() >= MATCHED_DONORS_PER_COLUMN * b.shape[1]
        b = np.column_stack([basis(x, scaled_by, self.second_order), *common_strata(match)])

        q = counts.copy()
        for penalty in [0, *(0.03 * 3**step for step in range(20))]:
            ridge = np.diag([0] + [penalty * counts.sum()] * (b.shape[1] - 1))
            u = raking_exponents(b[used], counts[used], (a * borrows) @ b, ridge)
            if u is not None and (
                not penalty or np.average(np.expm1(u) ** 2, weights=counts[used]) <= 1
            ):
                break
        self.converged = not penalty
        q[used] *= np.divide(np.expm1(u), u, out=np.ones_like(u), where=u != 0)

        self.basis = b
        self.gaps = borrows[:, None] * (b - shares @ b)
        # Times any function of the donors, this gives the coefficients of its regression on b.
        self.regression = np.linalg.pinv((b.T * q) @ b + ridge, hermitian=True) @ (b.T * q)
        self.adjustment = self.gaps @ self.regression
        corrected = shares + self.adjustment
        self.edges = {
            i: {j: float(share) for j, share in enumerate(corrected[i]) if share}
            for i in match.edges
        }
