"""Variances under a survey's design, edge by edge, as dense matrices.

A design is given row by row: each one's stratum, its cluster, and its stratum's sampling fraction.
"""

from collections import Counter

import numpy as np

from tests.reference.intervals import linearised
from tests.reference.matching import nearest_shares
from tests.reference.raking import share_matrix

NEIGHBOURS = 8


class Influences:
    """`u` of every row, for one output and group."""

    def __init__(self, answer, name, group, cluster):
        match, size = answer.matches[name], len(answer.rows)
        self.cluster = np.unique(cluster, return_inverse=True)[1]
        self.members = np.eye(self.cluster.max() + 1)[self.cluster]
        a = np.array(answer.rows.weights, dtype=float)[:, None]
        w = share_matrix(answer.edges[name], size)
        z = residual = linearised(answer.question.outputs[name], answer, name, group)
        by_row, adjustment = (a * w * z).sum(axis=1), np.zeros((size, size))
        if answer.is_corrected(name):
            correction = answer.correction(name)
            coefficients = z @ correction.regression.T
            residual = z - coefficients @ correction.basis.T
            by_row += (a * correction.gaps * coefficients).sum(axis=1)
            adjustment = a * correction.adjustment
        e = np.zeros((size, size))
        for known in {tuple(match.known(i)) for i in match.recipients}:
            v = share_matrix({j: self._outside(match, j, known) for j in match.donors}, size)
            scale = np.sqrt(1 + ((v @ self.members) ** 2).sum(axis=1))
            alike = [i for i in match.recipients if tuple(match.known(i)) == known]
            e[alike] = ((residual - residual @ v.T) / scale)[alike]
        through = a * w * e
        self.u = by_row - through.sum(axis=1) + (through + adjustment * residual).sum(axis=0)
        # The recipients whose donors matter to this result, and what they hand over.
        counts = e.any(axis=1, keepdims=True)
        self._matched, self._corrected = counts * a * w, counts * (a * w + adjustment)
        self._e, self._a = e, a

    def _outside(self, match, j, known):
        distances = match.distances_from(j, known)
        others = {i: d for i, d in distances.items() if self.cluster[i] != self.cluster[j]}
        return nearest_shares(others, NEIGHBOURS, dict.fromkeys(others, 1))

    def table_parts(self):
        """Each cluster's T, for an output with no own factor."""
        matched, corrected, e = self._matched, self._corrected, self._e
        noise = (corrected * e).sum(axis=0) ** 2 + (self._a * matched * e**2).sum(axis=1)
        used = matched.sum(axis=0) > 0
        of_donor = (matched * e).sum(axis=0)[used] / matched.sum(axis=0)[used]
        together = self.members[used] @ self.members[used].T - np.eye(used.sum())
        sigma2 = (of_donor**2).mean()
        tau = np.clip(of_donor @ together @ of_donor / max(together.sum(), 1), 0, sigma2)
        excess = (corrected.sum(axis=0) - matched.sum(axis=1)) @ self.members
        return (1 - tau / sigma2) * (noise @ self.members) + tau * excess**2

    def population(self, stratum, fraction=None):
        totals, first = self.u @ self.members, self.members.argmax(axis=0)
        strata = np.asarray(stratum)[first]
        fractions = np.zeros(len(first)) if fraction is None else np.asarray(fraction)[first]
        variance = 0 if fraction is None else fractions @ self.table_parts()
        for name, n in Counter(strata).items():
            own = strata == name
            variance += (1 - fractions[own][0]) * n * totals[own].var(ddof=1)
        return variance
