"""Builds the metric of a match, with the further passes that medians and covariances need."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from nnquery import _limits
from nnquery._arrays import Floats
from nnquery._matching.axes import Axes, LevelAxis, NumberAxis, level_axes, number_axes
from nnquery._matching.columns import offsets_from
from nnquery._matching.metric import MahalanobisMetric, Metric, ScaledMetric
from nnquery._matching.profiles import LevelProfile, NumberProfile, Profile, profile_of
from nnquery._planning.plan import Plan
from nnquery._table.batches import (
    Batch,
    Batches,
    Patterns,
    add_each,
    keep_rows,
    scaling_weights,
)

# What one batch may report of a column while its median is sought.
_BUCKETS = 2048
_MATRIX_VALUES = 2_000_000


class Scaling:
    """The metrics of one query: one for each set of missing columns that recipients have.

    Attributes:
        metrics: those that have been asked for.
    """

    def __init__(self, plan: Plan, batches: Batches, profiles: dict[str, Profile]) -> None:
        self._plan, self._batches, self._profiles = plan, batches, dict(profiles)
        self._medians: dict[str, float | None] = {}
        self.metrics: dict[tuple[str, ...], Metric] = {}

    def metric(self, known: tuple[str, ...]) -> Metric:
        """The distance over `on`, and over the missing columns that are `known`."""
        if known not in self.metrics:
            axes, scale = self._axes(known), self._plan.options.scale
            if scale == "mahalanobis":
                self.metrics[known] = MahalanobisMetric(axes, self._covariance(axes, known))
            else:
                self.metrics[known] = ScaledMetric(axes, standardise=scale == "standard")
        return self.metrics[known]

    def _axes(self, known: tuple[str, ...]) -> Axes:
        numbers: list[NumberAxis] = []
        levels: list[LevelAxis] = []
        for name in (*self._plan.options.on, *known):
            profile, column = self._profile(name), self._plan.column(name)
            if isinstance(profile, LevelProfile):
                levels += level_axes(
                    name, column, profile.without_null() if name in known else profile
                )
            else:
                median = None if name in known else self._median(name, profile)
                numbers += number_axes(name, column, profile, median)
        return Axes(tuple(numbers), tuple(levels))

    def _profile(self, name: str) -> Profile:
        if name not in self._profiles:
            profile = self._batches.total(partial(_profile_batch, name), label="scaling")
            if isinstance(profile, NumberProfile):
                profile.check(name)
            self._profiles[name] = profile
        return self._profiles[name]

    def _median(self, name: str, profile: NumberProfile) -> float | None:
        """The exact median of a column with gaps. Each pass narrows the range that holds it."""
        if name in self._medians or not (profile.gaps and profile.rows):
            return self._medians.get(name)
        ranks = np.array([(profile.rows + 1) // 2, profile.rows // 2 + 1])
        if self._batches.is_single:
            median = float(np.nanmedian(next(self._batches.map(partial(_values, name, profile)))))
        else:
            least, most, is_exact = -np.inf, np.inf, False
            while not is_exact:
                parts = list(
                    self._batches.map(partial(_sketch, name, profile, least, most), "scaling")
                )
                inside = ranks - sum(part.below for part in parts)
                least = _at_rank(((part.lows, part.counts) for part in parts), inside[0])
                most = _at_rank(((part.highs, part.counts) for part in parts), inside[1])
                is_exact = all(np.array_equal(part.lows, part.highs) for part in parts)
            median = (least + most) / 2
        self._medians[name] = median
        return median

    def _covariance(self, axes: Axes, known: tuple[str, ...]) -> Floats:
        _limits.check_limit(
            axes.width,
            _limits.MAHALANOBIS_COORDINATES,
            'numbers and levels for scale="mahalanobis"',
            'Move text covariates with many levels to `exact`, or use scale="standard".',
        )
        task = partial(_cross_products, axes, known)
        rows, products = self._batches.total(task, add_each, "scaling")
        moments = products / (products[0, 0] or 1)
        covariance: Floats = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:])
        # A column that is constant over these rows has only rounding for a variance.
        varies = np.diag(covariance) > 1e-13 * np.diag(moments)[1:]
        return np.asarray(covariance * np.outer(varies, varies) * (rows / max(rows - 1, 1)))


class _Sketch(NamedTuple):
    """The values of a range in buckets, and how many lie below the range."""

    below: int
    lows: Floats
    highs: Floats
    counts: Floats


def _profile_batch(name: str, batch: Batch) -> Profile:
    return profile_of(
        name, batch.frame[batch.plan.column(name)], scaling_weights(batch.plan, batch.frame)
    )


def _values(name: str, profile: NumberProfile, batch: Batch) -> Floats:
    column = batch.frame[batch.plan.column(name)]
    return offsets_from(column, profile.origin, profile.magnitude)[0]


def _sketch(name: str, profile: NumberProfile, least: float, most: float, batch: Batch) -> _Sketch:
    values = _values(name, profile, batch)
    below = int(np.count_nonzero(values < least))
    distinct, counts = np.unique(values[(values >= least) & (values <= most)], return_counts=True)
    if len(distinct) <= _BUCKETS:
        return _Sketch(below, distinct, distinct, counts.astype(np.float64))
    # A bucket never spans two of these equal parts of the rows, and a heavy value is on its own.
    part = np.cumsum(counts) * _BUCKETS // counts.sum()
    crosses = np.diff(part, prepend=-1) > 0
    starts = np.flatnonzero(crosses | np.append(True, crosses[:-1]))
    ends = np.append(starts[1:], len(distinct)) - 1
    totals = np.add.reduceat(counts, starts).astype(np.float64)
    return _Sketch(below, distinct[starts], distinct[ends], totals)


def _at_rank(parts: Iterable[tuple[Floats, Floats]], rank: int) -> float:
    values, counts = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(counts[order]), rank)]])


def _cross_products(axes: Axes, known: tuple[str, ...], batch: Batch) -> tuple[int, Floats]:
    """Weighted products of 1 and the standardised columns, over the rows that have `known`."""
    frame = batch.frame
    if known:
        frame = keep_rows(frame, (batch.pattern & Patterns(batch.plan).mask(known)) == 0)
    products = np.zeros((axes.width + 1, axes.width + 1))
    for piece in frame.iter_slices(_MATRIX_VALUES // (axes.width + 1)):
        matrix = np.column_stack([np.ones(piece.height), axes.standardised(axes.encode(piece))])
        weights = scaling_weights(batch.plan, piece)
        products += matrix.T @ (matrix if weights is None else matrix * weights[:, None])
    return frame.height, products
