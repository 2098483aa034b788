"""The time of day, the weekday, the date and other parts of a time, as further covariates.

A curve over a time follows its trend, but has far too few knots for a cycle or for each day's
weather. A part is added only if a fit lacks it: an idle one would separate rows near in time.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints
from nnquery._learning.grids import NULL, Column
from nnquery._learning.residuals import BINS, Residuals, further_explained
from nnquery._matching.columns import SECONDS_A_DAY
from nnquery._thresholds import FEATURE_OF_ABSENCE, FEATURE_OF_OUTCOME, TIME_PART_REPEATS

# The days after which each unit recurs.
_PERIODS = {
    "time of day": 1,
    "hour": 1,
    "date": 1,
    "weekday": 7,
    "day of month": 31,
    "day of year": 365,
}
# The levels of those that are no numbers. Their codes count from 1.
LEVELS = {"hour": tuple(range(24)), "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")}
# Seconds from 1970, within which a zone's offset is looked up.
_FURTHEST = 1e11

# The columns of dates or times, each with its time zone.
Instants = Mapping[str, str | None]


class TimePart(NamedTuple):
    """One part of a `column` of dates or times, by the clock of its `zone`."""

    column: str
    unit: str
    zone: str | None = None

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"{self.unit} of {self.column}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return (self.column,)

    def read(self, seconds: Column) -> Column:
        """Its values at some times."""
        days, of_day = np.divmod(self._local(np.asarray(seconds, np.float64)), SECONDS_A_DAY)
        if self.unit in ("date", "time of day"):
            return np.asarray(days if self.unit == "date" else of_day)
        if whole := {"day of month": "datetime64[M]", "day of year": "datetime64[Y]"}.get(
            self.unit
        ):
            starts = np.nan_to_num(days).astype("datetime64[D]").astype(whole)
            return np.asarray(days - starts.astype("datetime64[D]").astype(np.int64))
        level = of_day // 3_600 if self.unit == "hour" else (days + 3) % 7  # From Monday.
        return np.where(np.isnan(days), NULL, 1 + level).astype(np.int64)

    def _local(self, seconds: Floats) -> Floats:
        if self.zone in (None, "UTC"):
            return seconds
        stamps = pl.Series(1_000 * np.nan_to_num(seconds).clip(-_FURTHEST, _FURTHEST))
        times = stamps.cast(pl.Int64).cast(pl.Datetime("ms", self.zone))
        offsets = times.dt.base_utc_offset() + times.dt.dst_offset()
        return np.asarray(seconds + offsets.dt.total_seconds().to_numpy())


def lacking_parts(
    columns: Mapping[str, Column], instants: Instants, fits: Sequence[Residuals]
) -> list[TimePart]:
    """The parts of some columns' `instants` that explain much of any fit's residuals."""
    offered = (
        TimePart(name, unit, instants[name])
        for name in filter(instants.__contains__, columns)
        for unit in recurring_units(columns[name])
        # The hours are for steps that the curve has left, as those of a shift or a tariff.
        if unit != "hour" or TimePart(name, "time of day").name in columns
    )
    new = (part for part in offered if part.name not in columns)
    return [part for part in new if _tells(part, columns[part.column], fits)]


def recurring_units(seconds: Column) -> list[str]:
    """The units whose periods some times span often enough, a few stray ones apart."""
    known = seconds[~np.isnan(seconds)]
    days = np.ptp(np.quantile(known, [0.01, 0.99])) / SECONDS_A_DAY if len(known) else 0
    return [unit for unit, period in _PERIODS.items() if days >= TIME_PART_REPEATS * period]


def _tells(part: TimePart, seconds: Column, fits: Sequence[Residuals]) -> bool:
    values, bins, tried = part.read(seconds), BINS, len(_PERIODS) * len(fits)
    if part.unit in ("date", "day of month", *LEVELS):
        levels, values = np.unique(values, return_inverse=True)
        bins = len(levels)
    if part.unit == "date" and bins >= len(np.unique(seconds)):
        return False  # The column is one of dates already.
    if part.unit not in ("time of day", "weekday"):
        # The others would only mark outages, or hours that a curve can bridge.
        fits = [each for each in fits if not each.is_of_absence]

    def explains(rows: Ints, rest: Floats, is_of_absence: bool) -> bool:
        least = FEATURE_OF_ABSENCE if is_of_absence else FEATURE_OF_OUTCOME
        if further_explained(values[rows], rest, tried, bins) < least:
            return False
        if _PERIODS[part.unit] == 1:
            return True
        # A day's rows are alike, so what is the same all day must show in the days' means.
        days = part._replace(unit="date").read(seconds[rows])
        _, first, day = np.unique(days, return_index=True, return_inverse=True)
        means = np.bincount(day, rest) / np.bincount(day)
        return further_explained(values[rows[first]], means, 1, bins) > 0

    return any(explains(*each) for each in fits)
