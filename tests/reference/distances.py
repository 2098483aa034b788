"""Exact squared distances between rows."""

import math
import statistics
from fractions import Fraction
from itertools import compress


def encode(values, sets_scale):
    """One covariate as blocks of coordinates. Each block is scaled as a whole."""
    present = [value for value in compress(values, sets_scale) if value is not None]
    if not present:
        return []
    if isinstance(present[0], str):
        return [[[int(value == level) for value in values] for level in dict.fromkeys(values)]]
    median = statistics.median(map(Fraction, present))
    filled = [median if value is None else Fraction(value) for value in values]
    if None not in values:
        return [[filled]]
    return [[filled], [[int(value is None) for value in values]]]


def covariance(first, second, weights):
    """Weighted, with the factor N / (N - 1). Rows of weight 0 are not counted."""
    count = sum(map(bool, weights))
    if count < 2:
        return 0
    total = sum(weights)
    first_mean, second_mean, product_mean = (
        sum(w * value for w, value in zip(weights, values, strict=True)) / total
        for values in (first, second, [a * b for a, b in zip(first, second, strict=True)])
    )
    return (product_mean - first_mean * second_mean) * Fraction(count, count - 1)


def squared_distance(rows, covariates, scale):
    """A function of two row numbers."""
    axes = []
    if scale == "mahalanobis":
        axes = _uncorrelated_axes(rows, covariates)
    else:
        for name in covariates:
            axes += _scaled_axes(rows, name, scale)
    # Whole numbers over one denominator are as exact as fractions, and ten times as quick.
    whole = [_as_integers(axis) for axis, _ in axes]
    factors, denominator = _as_integers(
        [
            1 / Fraction(variance * unit**2)
            for (_, variance), (_, unit) in zip(axes, whole, strict=True)
        ]
    )
    terms = [(factor, axis) for factor, (axis, _) in zip(factors, whole, strict=True)]
    return lambda i, j: Fraction(
        sum(f * (axis[i] - axis[j]) ** 2 for f, axis in terms), denominator
    )


def _as_integers(values):
    """Their numerators over a common denominator, and that denominator."""
    denominator = math.lcm(*(value.denominator for value in values))
    return [int(value * denominator) for value in values], denominator


def _scaled_axes(rows, name, scale):
    # A missing column that serves as a covariate is scaled over the rows that have it.
    numbers = [
        i for i, row in enumerate(rows.values) if name not in rows.missing or row[name] is not None
    ]
    weights = [rows.weights[i] * rows.sets_scale[i] for i in numbers]
    variance = 0
    for block in encode([rows.values[i][name] for i in numbers], weights):
        # In a number that varies, a gap that only new rows have is 1 from every fitted row.
        variance = sum(covariance(axis, axis, weights) for axis in block) or int(bool(variance))
        if not variance:
            continue
        if scale == "none":
            # Two levels are 1 apart, as the two values of a boolean are.
            variance = 1 if len(block) == 1 else Fraction(2)
        for axis in block:
            by_row = dict(zip(numbers, axis, strict=True))
            yield [by_row.get(i, 0) for i in range(len(rows))], variance


def _uncorrelated_axes(rows, covariates):
    """Gram-Schmidt. To drop the axes that have no variance left is to use the pseudo-inverse.

    That holds between the rows that set the scale.
    """
    weights = [
        weight * counts for weight, counts in zip(rows.weights, rows.sets_scale, strict=True)
    ]
    axes = []
    for name in covariates:
        for block in encode([row[name] for row in rows.values], rows.sets_scale):
            for axis in block:
                for earlier, variance in axes:
                    slope = covariance(axis, earlier, weights) / variance
                    axis = [a - slope * b for a, b in zip(axis, earlier, strict=True)]
                if variance := covariance(axis, axis, weights):
                    axes.append((axis, variance))
    return axes
