"""Shifted samples, and weights by brute force."""

import numpy as np
from scipy.spatial.distance import cdist


def shifted(rows=400, columns=2, by=0.4, seed=0):
    """A source, and a smaller and narrower target whose mean has moved."""
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, columns)), random.normal(by, 0.8, (rows * 3 // 4, columns))


def nearest(source, target, k=1):
    """Each target row's nearest source rows, in standard deviations of both tables."""
    deviations = np.vstack([source, target]).std(axis=0)
    return np.argsort(cdist(target / deviations, source / deviations), axis=1)[:, :k]


def brute_weights(source, target, k=1):
    counts = np.bincount(nearest(source, target, k).ravel(), minlength=len(source))
    return counts / counts.mean()


def curved(X, seed=1):
    """A positive outcome that a line fits badly."""
    return 5 + X[:, 0] ** 2 + np.random.default_rng(seed).uniform(-1, 1, len(X))


def classes_of(X, names, seed=1):
    noisy = X[:, 0] + np.random.default_rng(seed).normal(size=len(X))
    return np.array(names)[np.digitize(noisy, np.linspace(-1.5, 1.5, len(names) + 1)[1:-1])]
