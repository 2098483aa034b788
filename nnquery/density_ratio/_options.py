"""From KLIEP's options to the feature maps and ridges to try."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from nnquery._arrays import Floats
from nnquery._errors import InputError, suggest
from nnquery._limits import check_limit
from nnquery._thresholds import KLIEP_RIDGES, KLIEP_WIDTHS
from nnquery.density_ratio._features import Custom, FeatureMap, Linear, Quadratic, Radial, Scaling
from nnquery.density_ratio._input import read_table, require_complete
from nnquery.density_ratio._missingness import Sample
from nnquery.density_ratio._ratio import Ratio

# Each Newton step solves a system in the features, and reads all of the denominator's.
_MOST_FEATURES = 2_000
_MOST_CELLS = 500_000_000


def check_whole(value: Any, name: str, least: int) -> int:
    """Refuse an option that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def candidate_ridges(model: Ratio) -> Sequence[float]:
    """The ridges to choose from."""
    if isinstance(model.ridge, str) and model.ridge in ("auto", "cv"):
        return KLIEP_RIDGES if model.ridge == "cv" or model.features == "rbf" else [0.0]
    return _numbers(model.ridge, "ridge", "'auto', 'cv', a number that is not negative", least=0)


def candidate_maps(
    model: Ratio, numerator: Sample, denominator: Sample, random: np.random.RandomState
) -> list[FeatureMap]:
    """The feature maps to choose from: one, or one for each kernel width."""
    if not isinstance(model.standardize, bool | np.bool_):
        raise InputError(f"standardize must be True or False, not {model.standardize!r}.")
    features: FeatureMap
    if callable(model.features):
        features = Custom(model.features, numerator, denominator, standardize=model.standardize)
    elif isinstance(model.features, str) and model.features in ("linear", "quadratic", "rbf"):
        scaling = Scaling.of(numerator, denominator, standardize=model.standardize)
        if model.features == "rbf":
            centers = _centers(model, numerator, denominator, random)
            _check_size(len(centers), len(denominator))
            return [Radial(scaling, centers, width) for width in _widths(model, scaling(centers))]
        features = Linear(scaling) if model.features == "linear" else Quadratic(scaling)
    else:
        raise InputError(
            f"features must be a function or the name of a map, not {model.features!r}. "
            + suggest(str(model.features), ["linear", "quadratic", "rbf"])
        )
    _check_size(features.size, len(denominator))
    return [features]


def _check_size(features: int, rows: int) -> None:
    remedy = "Use fewer columns or centers"
    check_limit(features, _MOST_FEATURES, "features", f"{remedy}.")
    check_limit(
        features * rows,
        _MOST_CELLS,
        "feature values",
        f"{remedy}, or sample the rows.",
        bytes_each=4,
    )


def _centers(
    model: Ratio, numerator: Sample, denominator: Sample, random: np.random.RandomState
) -> Floats:
    given: Any = model.centers
    if np.isscalar(given) or given is None:
        # Half from each sample: the log ratio must be able to fall as well as rise.
        count = check_whole(given, "centers", 1)
        shares = (numerator, count - count // 2), (denominator, count // 2)
        drawn = [sample.rows[random.permutation(len(sample))[:share]] for sample, share in shares]
        return np.unique(np.vstack(drawn), axis=0)
    centers = read_table(model, given, "centers", reset=False, flat=True)
    require_complete(centers, "centers", "Give complete rows.")
    return centers.copy()


def _widths(model: Ratio, centers: Floats) -> Sequence[float]:
    if isinstance(model.width, str) and model.width == "cv":
        distances = pdist(centers)
        typical = float(np.median(distances[distances > 0])) if distances.any() else 1.0
        return [typical * multiple for multiple in KLIEP_WIDTHS]
    return _numbers(model.width, "width", "'cv', a positive number", least=1e-150)


def _numbers(value: Any, name: str, allowed: str, least: float) -> list[float]:
    items = list(value) if isinstance(value, list | tuple) or np.ndim(value) == 1 else [value]
    if not items or not all(
        isinstance(item, int | float | np.integer | np.floating) and least <= float(item) < np.inf
        for item in items
    ):
        raise InputError(f"{name} must be {allowed}, or a list of such numbers, not {value!r}.")
    return sorted({float(item) for item in items}, reverse=True)
