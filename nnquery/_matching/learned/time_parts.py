"""The time of day, the weekday, the date and other parts of a time, as further covariates.

A curve over a time follows its trend, but has far too few knots for a cycle or for each day's
weather. A part is added only if a fit lacks it: an idle one would separate rows near in time.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats, Ints
from nnquery._learning.grids import NULL, Column
from nnquery._learning.residuals import further_explained
from nnquery._thresholds import TIME_PART_OF_ABSENCE, TIME_PART_OF_OUTCOME, TIME_PART_REPEATS

SECONDS_A_DAY = 86_400
# The days after which each unit recurs.
_PERIODS = {"time of day": 1, "hour": 1, "date": 1, "weekday": 7, "day of year": 365}
_BINS = 12


class TimePart(NamedTuple):
    """One part of a `column` of dates or times. A time with a zone is taken in UTC."""

    column: str
    unit: str

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"{self.unit} of {self.column}"

    def read(self, seconds: Column) -> Column:
        """Its values at some times. Hours and weekdays are levels."""
        days, of_day = np.divmod(np.asarray(seconds, np.float64), SECONDS_A_DAY)
        if self.unit in ("date", "time of day"):
            return np.asarray(days if self.unit == "date" else of_day)
        if self.unit == "day of year":
            years = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[Y]")
            return np.asarray(days - years.astype("datetime64[D]").astype(np.int64))
        level = of_day // 3_600 if self.unit == "hour" else days % 7
        return np.where(np.isnan(days), NULL, 1 + level).astype(np.int64)


class Residuals(NamedTuple):
    """Those of a fit, at some `rows`."""

    rows: Ints
    values: Floats
    is_of_absence: bool = False


def lacking_parts(
    columns: Mapping[str, Column], instants: Collection[str], fits: Sequence[Residuals]
) -> dict[str, TimePart]:
    """By name, the parts of the `instants` among some columns that explain much of a fit's rest."""
    offered = (
        TimePart(name, unit)
        for name in filter(instants.__contains__, columns)
        for unit in _recurring(columns[name])
        # The hours are for steps that the curve has left, as those of a shift or a tariff.
        if unit != "hour" or TimePart(name, "time of day").name in columns
    )
    new = (part for part in offered if part.name not in columns)
    return {part.name: part for part in new if _tells(part, columns[part.column], fits)}


def _recurring(seconds: Column) -> list[str]:
    """The units whose periods some times span often enough, a few stray ones apart."""
    known = seconds[~np.isnan(seconds)]
    days = np.ptp(np.quantile(known, [0.01, 0.99])) / SECONDS_A_DAY if len(known) else 0
    return [unit for unit, period in _PERIODS.items() if days >= TIME_PART_REPEATS * period]


def _tells(part: TimePart, seconds: Column, fits: Sequence[Residuals]) -> bool:
    values, bins, tried = part.read(seconds), _BINS, len(_PERIODS) * len(fits)
    if part.unit == "date" or values.dtype.kind != "f":
        levels, values = np.unique(values, return_inverse=True)
        bins = len(levels)
    if part.unit == "date":
        if bins >= len(np.unique(seconds)):
            return False  # The column is one of dates already.
        fits = [each for each in fits if not each.is_of_absence]  # That is only an outage.
    return any(
        further_explained(values[rows], rest, tried, bins)
        >= (TIME_PART_OF_ABSENCE if is_of_absence else TIME_PART_OF_OUTCOME)
        for rows, rest, is_of_absence in fits
    )
