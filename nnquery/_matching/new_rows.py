"""A fitted table's metric, for rows that it did not have.

Their scale and medians stay the fitted ones. But they may come in another type, or with gaps and
levels that the fitted table lacks, and the axes must be able to read those.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl

from nnquery._distinct import look_up
from nnquery._matching.axes import Axes, LevelAxis, NumberAxis
from nnquery._matching.columns import WHOLE_FLOATS, tick_size
from nnquery._matching.metric import MahalanobisMetric, Metric, ScaledMetric
from nnquery._matching.profiles import LevelProfile, NumberProfile
from nnquery._matching.scaling import Scaling, TableProfile

Remember = Callable[[Hashable, Callable[[], Metric]], Metric]
_SECONDS_A_DAY = 86_400


def metric_for_new_rows(scaling: Scaling, table: TableProfile, remember: Remember) -> Metric:
    """The metric for a table that has the fitted rows and more. If it can be, it is the same."""
    fitted = scaling.metric(())
    numbers, gaps, levels = [], [], []
    for axis in fitted.axes.numbers:
        profile = table.profiles[axis.name]
        assert isinstance(profile, NumberProfile)
        if profile.gaps and not axis.profile.gaps:
            axis = replace(axis, fill=scaling.median(axis.name, axis.profile))
            # A gap is equally far from every donor. It is marked so that it can be reported.
            gaps.append(NumberAxis(axis.name, axis.column, profile, 0, 1, marks_gaps=True))
        numbers.append(_in_type_of(axis, profile))
    for level in fitted.axes.levels:
        profile = table.profiles[level.name]
        assert isinstance(profile, LevelProfile)
        levels.append(_with_levels_of(level, profile))
    pairs = zip((*numbers, *levels), (*fitted.axes.numbers, *fitted.axes.levels), strict=True)
    if all(new is old for new, old in pairs):
        return fitted
    axes = Axes((*numbers, *gaps), tuple(levels))

    def build() -> Metric:
        if scaling.options.scale != "mahalanobis":
            return ScaledMetric(axes, standardise=scaling.options.scale == "standard")
        # What the fitted table lacks does not vary in it, and so adds no distance.
        is_old = [np.arange(len(axes.numbers)) < len(numbers)]
        for new, old in zip(levels, fitted.axes.levels, strict=True):
            is_old.append(np.arange(len(new.values)) < len(old.values))
        kept, covariance = np.concatenate(is_old), np.zeros((axes.width, axes.width))
        covariance[np.ix_(kept, kept)] = scaling.covariance(fitted.axes, ())
        return MahalanobisMetric(axes, covariance)

    readings = [(a.name, a.profile.dtype, a.profile.origin, a.is_exact, a.fill) for a in numbers]
    return remember((*readings, *((a.values.dtype, *a.values) for a in levels)), build)


def _in_type_of(axis: NumberAxis, profile: NumberProfile) -> NumberAxis:
    old = axis.profile
    is_as_large = (old.magnitude < WHOLE_FLOATS / 2) == (profile.magnitude < WHOLE_FLOATS / 2)
    if axis.marks_gaps or (old.dtype, old.whole, True) == (
        profile.dtype,
        profile.whole,
        is_as_large,
    ):
        return axis
    ticks = _tick(old.dtype) / _tick(profile.dtype)

    def moved(offset: float) -> float:
        return float((old.origin + Fraction(offset)) * ticks - profile.origin)

    fill = None if axis.fill is None else moved(axis.fill)
    deviation = axis.deviation * float(ticks)
    return replace(axis, profile=profile, mean=moved(axis.mean), deviation=deviation, fill=fill)


def _tick(dtype: pl.DataType) -> Fraction:
    return Fraction(_SECONDS_A_DAY) if dtype == pl.Date else Fraction(str(tick_size(dtype)))


def _with_levels_of(axis: LevelAxis, profile: LevelProfile) -> LevelAxis:
    values = axis.values.cast(profile.values.dtype)
    unseen = profile.values.filter(look_up(profile.values, values) < 0)
    if unseen.is_empty() and values.dtype == axis.values.dtype:
        return axis
    return replace(axis, values=pl.concat([values, unseen]))
