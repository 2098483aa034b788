"""Aggregates of weighted values. Where one has no value it is None."""

import math
from collections import Counter
from fractions import Fraction


class Sample:
    """Entries of (arguments, weight, rows represented). Those with a null argument are left out."""

    def __init__(self, entries):
        self.entries = [entry for entry in entries if None not in entry[0]]
        self.total = sum(weight for _, weight, _ in self.entries)
        self.n = sum(rows for _, _, rows in self.entries)

    def average(self, function):
        return sum(weight * function(*values) for values, weight, _ in self.entries) / self.total

    def mean(self, position=0):
        return self.average(lambda *values: values[position])

    def moment(self, *positions):
        """The mean product of the centred arguments at these positions."""
        means = {position: self.mean(position) for position in set(positions)}
        return self.average(lambda *values: math.prod(values[p] - means[p] for p in positions))

    def sample_moment(self, *positions):
        return self.moment(*positions) * self.n / (self.n - 1) if self.n > 1 else None

    def distribution(self):
        """Each value in order with its weight, the weights rescaled to total n."""
        weights = Counter()
        for (value,), weight, _ in self.entries:
            weights[value] += weight * self.n / self.total
        return sorted(weights.items())


# Over no rows, SQL gives null for these.
_EMPTY_IN_POLARS = {"sum": 0, "any": False, "all": True}


def aggregate_value(aggregate, sample, host):
    name = aggregate.function
    if name in ("rows", "count"):
        return sample.total
    if not sample.entries:
        return _EMPTY_IN_POLARS.get(name) if host == "polars" else None
    if aggregate.level is not None:
        return _QUANTILES[name](sample, Fraction(repr(aggregate.level)))
    return _OTHERS[name](sample)


def _continuous_quantile(sample, level):
    if sample.n < 1:
        return sample.mean()
    start = (sample.n - 1) * level
    result = cumulative = 0
    reached = start
    for value, weight in sample.distribution():
        cumulative += weight
        # Corrected weights can be negative, so only a new maximum counts.
        gain = max(0, min(cumulative, start + 1) - reached)
        result += value * gain
        reached += gain
    return result


def discrete_quantile(sample, level):
    """The smallest value whose weighted distribution function reaches the level."""
    below = 0
    for value, weight in sample.distribution():
        below += weight
        if below >= level * sample.n:
            return value
    return value


def _root(value):
    return None if value is None else math.sqrt(value)


def _correlation(sample):
    spread = sample.moment(0, 0) * sample.moment(1, 1)
    return sample.moment(0, 1) / math.sqrt(spread) if spread and sample.n > 1 else None


def _slope(sample):
    spread = sample.moment(1, 1)
    return sample.moment(0, 1) / spread if spread and sample.n > 1 else None


def _intercept(sample):
    slope = _slope(sample)
    return None if slope is None else sample.mean(0) - slope * sample.mean(1)


def _r2(sample):
    if _slope(sample) is None:
        return None
    return _correlation(sample) ** 2 if sample.moment(0, 0) else 1


def _skewness(sample):
    n, variance = sample.n, sample.moment(0, 0)
    if n <= 2 or not variance:
        return None
    return sample.moment(0, 0, 0) / variance**1.5 * math.sqrt(n * (n - 1)) / (n - 2)


def _kurtosis(sample):
    n, variance = sample.n, sample.moment(0, 0)
    if n <= 3 or not variance:
        return None
    excess = sample.moment(0, 0, 0, 0) / variance**2 - 3
    return ((n + 1) * excess + 6) * (n - 1) / ((n - 2) * (n - 3))


def _values(sample):
    return [value for value, _ in sample.distribution()]


_QUANTILES = {"quantile": _continuous_quantile, "discrete_quantile": discrete_quantile}
_OTHERS = {
    "sum": lambda sample: sum(weight * value for (value,), weight, _ in sample.entries),
    "mean": Sample.mean,
    "var": lambda sample: sample.sample_moment(0, 0),
    "var_pop": lambda sample: sample.moment(0, 0),
    "std": lambda sample: _root(sample.sample_moment(0, 0)),
    "std_pop": lambda sample: _root(sample.moment(0, 0)),
    "cov": lambda sample: sample.sample_moment(0, 1),
    "cov_pop": lambda sample: sample.moment(0, 1),
    "corr": _correlation,
    "slope": _slope,
    "intercept": _intercept,
    "r2": _r2,
    "skewness": _skewness,
    "kurtosis": _kurtosis,
    "median": lambda sample: _continuous_quantile(sample, Fraction(1, 2)),
    "min": lambda sample: min(_values(sample)),
    "max": lambda sample: max(_values(sample)),
    "any": lambda sample: any(_values(sample)),
    "all": lambda sample: all(_values(sample)),
    "mode": lambda sample: max(sample.distribution(), key=lambda entry: entry[1])[0],
}
