"""Exact squared distances between rows."""

import statistics
from fractions import Fraction


def encode(values):
    """One covariate as blocks of coordinates. Each block is scaled as a whole."""
    present = [value for value in values if value is not None]
    if not present:
        return []
    if isinstance(present[0], str):
        return [[[int(value == level) for value in values] for level in dict.fromkeys(values)]]
    median = statistics.median(map(Fraction, present))
    filled = [median if value is None else Fraction(value) for value in values]
    if len(present) == len(values):
        return [[filled]]
    return [[filled], [[int(value is None) for value in values]]]


def covariance(first, second, weights):
    """Weighted, with the factor N / (N - 1)."""
    if len(weights) < 2:
        return 0
    total = sum(weights)
    first_mean, second_mean, product_mean = (
        sum(w * value for w, value in zip(weights, values, strict=True)) / total
        for values in (first, second, [a * b for a, b in zip(first, second, strict=True)])
    )
    return (product_mean - first_mean * second_mean) * Fraction(len(weights), len(weights) - 1)


def squared_distance(rows, covariates, scale):
    """A function of two row numbers."""
    axes = []
    if scale == "mahalanobis":
        axes = _uncorrelated_axes(rows, covariates)
    else:
        for name in covariates:
            axes += _scaled_axes(rows, name, scale)
    return lambda i, j: sum((axis[i] - axis[j]) ** 2 / variance for axis, variance in axes)


def _scaled_axes(rows, name, scale):
    # A missing column that serves as a covariate is scaled over the rows that have it.
    numbers = [
        i for i, row in enumerate(rows.values) if name not in rows.missing or row[name] is not None
    ]
    weights = [rows.weights[i] for i in numbers]
    for block in encode([rows.values[i][name] for i in numbers]):
        variance = sum(covariance(axis, axis, weights) for axis in block)
        if not variance:
            continue
        if scale == "none":
            # Two levels are 1 apart, as the two values of a boolean are.
            variance = 1 if len(block) == 1 else Fraction(2)
        for axis in block:
            yield dict(zip(numbers, axis, strict=True)), variance


def _uncorrelated_axes(rows, covariates):
    """Gram-Schmidt. To drop the axes that have no variance left is to use the pseudo-inverse."""
    axes = []
    for name in covariates:
        for block in encode([row[name] for row in rows.values]):
            for axis in block:
                for earlier, variance in axes:
                    slope = covariance(axis, earlier, rows.weights) / variance
                    axis = [a - slope * b for a, b in zip(axis, earlier, strict=True)]
                if variance := covariance(axis, axis, rows.weights):
                    axes.append((axis, variance))
    return axes
