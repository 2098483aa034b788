"""A fitted table's metric, for rows that it did not have.

Their scale and medians stay the fitted ones. But they may come in another type, or with gaps and
levels that the fitted table lacks, and the axes must be able to read those.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from fractions import Fraction
from itertools import zip_longest

import numpy as np
import polars as pl

from nnquery._distinct import look_up
from nnquery._matching.axes import Axes, LevelAxis, NumberAxis, level_axes, number_axes
from nnquery._matching.columns import SECONDS_A_DAY, WHOLE_FLOATS, tick_size
from nnquery._matching.metric import MahalanobisMetric, Metric, ScaledMetric
from nnquery._matching.profiles import LevelProfile, NumberProfile
from nnquery._matching.scaling import Scaling, TableProfile
from nnquery._planning.plan import scan_name

Remember = Callable[[Hashable, Callable[[], Metric]], Metric]


def axes_for_new_rows(scaling: Scaling, fitted: Axes, table: TableProfile) -> Axes:
    """The fitted axes as they read a table with more rows, and then those that only it needs."""
    numbers, added, levels = [], [], []
    for axis in fitted.numbers:
        profile = table.profiles[axis.name]
        assert isinstance(profile, NumberProfile)
        if profile.gaps and not axis.profile.gaps:
            axis = replace(axis, fill=scaling.median(axis.name, axis.profile))
            # A gap is equally far from every donor. It is marked so that it can be reported.
            added.append(NumberAxis(axis.name, axis.column, profile, 0, 1, marks_gaps=True))
        numbers.append(_in_type_of(axis, profile))
    for level in fitted.levels:
        profile = table.profiles[level.name]
        assert isinstance(profile, LevelProfile)
        levels.append(_with_levels_of(level, profile))
    # What was constant has no scale, so it counts only in its own units, and in reports.
    for name in (name for name in scaling.options.on if scaling.profile(name).is_constant):
        old, new = scaling.profile(name), table.profiles[name]
        if isinstance(new, LevelProfile):
            levels += [replace(a, variance=np.inf) for a in level_axes(name, scan_name(name), new)]
        elif isinstance(old, NumberProfile) and old.rows:
            value = float(old.mean * _tick(old.dtype) / _tick(new.dtype) - new.origin)
            found = number_axes(name, scan_name(name), new, value if new.gaps else None)
            added += [replace(axis, deviation=np.inf) for axis in found if not axis.marks_gaps]
    return Axes((*numbers, *added), tuple(levels))


def metric_for_new_rows(scaling: Scaling, table: TableProfile, remember: Remember) -> Metric:
    """The metric for a table that has the fitted rows and more. If it can be, it is the same."""
    fitted = scaling.metric(())
    axes = axes_for_new_rows(scaling, fitted.axes, table)
    pairs = zip_longest((*axes.numbers, *axes.levels), (*fitted.axes.numbers, *fitted.axes.levels))
    if all(new is old for new, old in pairs):
        return fitted

    def build() -> Metric:
        if scaling.options.scale != "mahalanobis":
            return ScaledMetric(axes, standardise=scaling.options.scale == "standard")
        # What the fitted table lacks does not vary in it, and so adds no distance.
        sizes = {axis.name: len(axis.values) for axis in fitted.axes.levels}
        is_old = [np.arange(len(axes.numbers)) < len(fitted.axes.numbers)]
        is_old += [np.arange(len(axis.values)) < sizes.get(axis.name, 0) for axis in axes.levels]
        kept, covariance = np.concatenate(is_old), np.zeros((axes.width, axes.width))
        covariance[np.ix_(kept, kept)] = scaling.covariance(fitted.axes, ())
        return MahalanobisMetric(axes, covariance)

    return remember(_readings(axes), build)


def _readings(axes: Axes) -> Hashable:
    """Equal for axes that read and scale every value alike."""
    numbers = (
        (
            a.name,
            a.profile.dtype,
            a.profile.origin,
            _is_small(a.profile),
            a.is_exact,
            a.fill,
            a.deviation,
        )
        for a in axes.numbers
    )
    return *numbers, *((a.name, a.variance, a.values.dtype, *a.values) for a in axes.levels)


def _is_small(profile: NumberProfile) -> bool:
    return profile.magnitude < WHOLE_FLOATS / 2


def _in_type_of(axis: NumberAxis, profile: NumberProfile) -> NumberAxis:
    old = axis.profile
    ours, theirs = ((each.dtype, each.whole, _is_small(each)) for each in (old, profile))
    if axis.marks_gaps or ours == theirs:
        return axis
    ticks = _tick(old.dtype) / _tick(profile.dtype)

    def moved(offset: float) -> float:
        return float((old.origin + Fraction(offset)) * ticks - profile.origin)

    fill = None if axis.fill is None else moved(axis.fill)
    deviation = axis.deviation * float(ticks)
    return replace(axis, profile=profile, mean=moved(axis.mean), deviation=deviation, fill=fill)


def _tick(dtype: pl.DataType) -> Fraction:
    return Fraction(SECONDS_A_DAY) if dtype == pl.Date else Fraction(str(tick_size(dtype)))


def _with_levels_of(axis: LevelAxis, profile: LevelProfile) -> LevelAxis:
    values = axis.values.cast(profile.values.dtype)
    unseen = profile.values.filter(look_up(profile.values, values) < 0)
    if unseen.is_empty() and values.dtype == axis.values.dtype:
        return axis
    return replace(axis, values=pl.concat([values, unseen]))
