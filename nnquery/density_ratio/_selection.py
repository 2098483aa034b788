"""The choice of kernel width and ridge, by the KLIEP objective on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError, counted
from nnquery._newton import NoMaximumError
from nnquery._thresholds import PAST_THE_PEAK, VALIDATION_ROWS
from nnquery.density_ratio._features import FeatureMap
from nnquery.density_ratio._missingness import Sample
from nnquery.density_ratio._solver import fit_coefficients


@dataclass(frozen=True)
class Trial:
    """How one candidate did on the held-out rows."""

    features: FeatureMap
    ridge: float
    objective: float
    standard_error: float
    separates: bool


def cross_validate(
    maps: Sequence[FeatureMap],
    ridges: Sequence[float],
    numerator: Sample,
    denominator: Sample,
    folds: int,
    random: np.random.RandomState,
) -> list[Trial]:
    """Try each map, from the largest ridge down."""
    fewest = min(len(numerator), len(denominator))
    if fewest < folds:
        raise InputError(
            f"Cross-validation with cv={folds} needs {folds} observed rows in each sample, and one "
            f"has {counted(fewest, 'row')}. Lower cv, or give one number for width and for ridge."
        )
    numerator, denominator = (
        sample.take(random.permutation(len(sample))[:VALIDATION_ROWS])
        for sample in (numerator, denominator)
    )
    return [
        trial
        for features in maps
        for trial in _ridge_path(features, ridges, numerator, denominator, folds)
    ]


def _ridge_path(
    features: FeatureMap, ridges: Sequence[float], numerator: Sample, denominator: Sample, cv: int
) -> list[Trial]:
    above = Sample(features.matrix(numerator.rows).astype(float, copy=False), numerator.weights)
    below = Sample(features.matrix(denominator.rows).astype(float, copy=False), denominator.weights)
    fold_above: Ints = np.arange(len(above)) % cv
    fold_below: Ints = np.arange(len(below)) % cv
    starts: list[Floats | None] = [None] * cv
    trials: list[Trial] = []
    for ridge in sorted(ridges, reverse=True):
        # Held-out scores are pooled: one fold is too few rows for the mean of exp(score).
        log_above, log_below = np.empty(len(above)), np.empty(len(below))
        for fold in range(cv):
            held_above, held_below = fold_above == fold, fold_below == fold
            kept = np.where(held_above, 0, above.weights)
            target, train = kept @ above.rows / kept.sum(), below.take(~held_below)
            try:
                found = fit_coefficients(target, train.rows, train.weights, ridge, starts[fold])
            except NoMaximumError:
                return trials
            starts[fold] = found.theta
            log_above[held_above] = above.rows[held_above] @ found.theta - found.normaliser
            log_below[held_below] = below.rows[held_below] @ found.theta - found.normaliser
        gain, loss = float(above.weights @ log_above), float(logsumexp(log_below, b=below.weights))
        objective = gain - loss
        error = np.hypot(
            np.linalg.norm(above.weights * (log_above - gain)),
            np.linalg.norm(below.weights * np.expm1(log_below - loss)),
        )
        separates = gain > log_below.max() + 1e-9
        trials.append(Trial(features, ridge, objective, float(error), separates))
        if objective < max(trial.objective for trial in trials) - PAST_THE_PEAK:
            break
    return trials
