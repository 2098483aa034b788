"""Each recipient's donors and their shares, found by looking at every donor."""

from fractions import Fraction
from functools import cache

from tests.reference.distances import squared_distance
from tests.reference.expressions import Column, evaluate


class NoDonors(Exception):
    """There are recipients, and no row has what they need."""


def nearest_shares(distances, k, weights):
    """From {donor: squared distance} to {donor: share}."""
    if not distances:
        return {}
    k = min(k, len(distances))
    # Rounding keeps the order, so floats can rule out the far donors, and quickly.
    reach = sorted(map(float, distances.values()))[k - 1]
    distances = {j: distance for j, distance in distances.items() if float(distance) <= reach}
    kth = sorted(distances.values())[k - 1]
    shares = {j: Fraction(1, k) for j, distance in distances.items() if distance < kth}
    tied = [j for j, distance in distances.items() if distance == kth]
    share_per_weight = Fraction(k - len(shares), k) / sum(weights[j] for j in tied)
    return shares | {j: share_per_weight * weights[j] for j in tied}


class Match:
    """The matching for the missing columns `needed`, within `exact` and the added strata."""

    def __init__(self, rows, options, needed, strata):
        self.rows, self.options, self.needed = rows, options, sorted(needed)
        strata = [*map(Column, options.get("exact", [])), *strata]
        self.stratum = [tuple(evaluate(part, row) for part in strata) for row in rows.values]
        self.donors = [
            j for j in range(len(rows)) if rows.may_donate[j] and self.known(j) == self.needed
        ]
        self.recipients = [
            i for i in range(len(rows)) if rows.in_query[i] and rows.lacks[i] & set(needed)
        ]
        if self.recipients and not self.donors:
            raise NoDonors
        self._metrics = {}
        self.neighbours_of_donor = cache(self._neighbours_of_donor)
        self.edges = {i: {i: Fraction(1)} for i in range(len(rows)) if rows.in_query[i]}
        self.edges |= {i: self._donors_of(i) for i in self.recipients}

    def _neighbours_of_donor(self, j, count, also_on=()):
        """These estimate noise, of which a heavier donor tells no more: ties share equally."""
        distances = self.distances_from(j, also_on)
        del distances[j]
        return nearest_shares(distances, count, dict.fromkeys(distances, 1))

    def squared_distances(self, i):
        """From a recipient to each donor of its stratum."""
        return self.distances_from(i, also_on=self.known(i))

    def _donors_of(self, i):
        distances = self.squared_distances(i)
        if (limit := self.options.get("max_distance")) is not None:
            distances = {j: d for j, d in distances.items() if d <= Fraction(repr(limit)) ** 2}
        return nearest_shares(distances, self.options.get("k", 1), self.rows.weights)

    def distances_from(self, i, also_on):
        covariates = (*self.options.get("on", []), *also_on)
        if covariates not in self._metrics:
            scale = self.options.get("scale", "standard")
            self._metrics[covariates] = squared_distance(self.rows, covariates, scale)
        metric = self._metrics[covariates]
        return {j: metric(i, j) for j in self.donors if self.stratum[j] == self.stratum[i]}

    def known(self, i):
        """The needed columns that a row has."""
        return [name for name in self.needed if self.rows.values[i][name] is not None]
