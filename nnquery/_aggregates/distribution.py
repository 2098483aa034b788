"""Aggregates that need the weight of every value: quantiles, modes, histograms and such."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._aggregates import Call
from nnquery._aggregates.summary import (
    Moves,
    Sample,
    Summary,
    as_floats,
    by_group,
    in_units_of,
    snap_to_whole,
    with_nulls,
)
from nnquery._arrays import Floats, Ints, Members, expand_runs, offsets_of, ratio, sum_by, times

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Distribution(Summary):
    """`entries` has a `group`, a `value`, a `weight` and a `count`; a pair may come many times."""

    entries: pl.DataFrame

    @classmethod
    def of(cls, call: Call, sample: Sample, size: int) -> Self:
        ones = np.ones(len(sample.group))
        entries = pl.DataFrame(
            {
                "group": sample.group,
                "value": sample.values[0],
                "weight": times(ones, sample.weight),
                "count": times(ones, sample.headcount),
            }
        )
        return cls(call, size, sample.values[0].dtype, entries)

    def regroup(self, moves: Moves, size: int) -> Self:
        entries = merged(self.entries)
        members = Members(entries["group"].to_numpy(), self.size)
        _check_size(self.call, int(members.sizes[moves.source].sum()), bytes_each=150)
        move, entry = members.of(moves.source)
        moved = entries[entry].with_columns(
            pl.Series("group", moves.target[move]),
            *(
                pl.col(name) * pl.Series(factors[move])
                for name, factors in (("weight", moves.weight), ("count", moves.headcount))
                if factors is not None
            ),
        )
        return replace(self, size=size, entries=moved)

    def __add__(self, other: Self) -> Self:
        entries = merged(pl.concat([self.entries, other.entries]))
        _check_size(self.call, entries.height, bytes_each=60)
        return replace(self, entries=entries)

    def value(self) -> pl.Series:
        if self.call.function == "count_distinct":
            return pl.Series(np.bincount(self.steps["group"].to_numpy(), minlength=self.size))
        if self.call.function == "mode":
            return self._mode()
        if self.call.function == "histogram":
            return self._histogram()
        levels = self.parameters["quantile"]
        if not isinstance(levels, tuple):
            return self.quantile(levels)
        listed = pl.DataFrame({str(i): each for i, each in enumerate(self.quantiles(levels))})
        return listed.select(
            pl.when(pl.Series(self.rows > 0)).then(pl.concat_list("*"))
        ).to_series()

    @cached_property
    def steps(self) -> pl.DataFrame:
        """The entries, each pair once and in order, with the `share` of weight up to each."""
        reached = pl.col("weight").cum_sum()
        # A corrected distribution can fall. Its running maximum does not.
        share = (reached.cum_max() / reached.last()).clip(0, 1).over("group")
        return merged(self.entries).sort("group", "value").with_columns(share=share)

    @cached_property
    def weights(self) -> Floats:
        """The total weight of each group."""
        return sum_by(self._groups, self.steps["weight"].to_numpy(), self.size)

    @cached_property
    def rows(self) -> Floats:
        """The number of rows that each group represents; 0 if its weight is not positive."""
        counts = sum_by(self._groups, self.steps["count"].to_numpy(), self.size)
        return snap_to_whole(counts) * (self.weights > 0)

    def quantiles(self, levels: Sequence[Any], method: str | None = None) -> list[pl.Series]:
        """Each group's `quantile` at each of some levels."""
        return [self.quantile(level, method) for level in levels]

    def quantile(self, level: Any, method: str | None = None) -> pl.Series:
        """Each group's quantile, by the call's rank rule unless another is named."""
        method = method or self.parameters["method"]
        rows = self.rows
        rank = np.maximum(rows - 1, 0) * level
        if method == "linear":
            return self._typed(self._window_mean(rank, np.minimum(rank + 1, rows)))
        if method == "midpoint":
            low, high = (self._numbers[self.step_past(r)] for r in (np.floor(rank), np.ceil(rank)))
            with np.errstate(invalid="ignore"):
                return self._typed(np.where(low == high, low, (low + high) / 2))
        if method in ("equiprobable", "cumulative"):
            # Polars takes the product as it rounds: 0.07 of 100 rows is past the seventh.
            step = self._reaching(rows * level, forgiving=method == "cumulative")
        elif method == "exceeding":  # "cumulative", counted from the top.
            step = self.step_past(rows * level + _TOLERANCE * np.minimum(rows, 1e3))
        else:
            rounded = {
                "lower": np.floor(rank),
                "higher": np.ceil(rank),
                "nearest": np.floor(rank + 0.5),
            }
            step = self.step_past(rounded[method])
        values = self.steps["value"].extend_constant(None, 1)
        return values.gather(np.where(rows > 0, step, self.steps.height))

    def cut_near(self, level: float) -> tuple[Floats, Floats]:
        """Each group's value whose share is nearest to `level` but under 1, and that share."""
        shares = np.append(self.steps["share"].to_numpy(), 1.0)
        step = self._reaching(self.rows * level, forgiving=True)
        before = np.maximum(step - 1, self._bounds[:-1])
        too_far = (shares[step] - level > level - shares[before]) | (shares[step] >= 1)
        step = np.where(too_far, before, step)
        return self._numbers[step], shares[step]

    @cached_property
    def _groups(self) -> Ints:
        return self.steps["group"].to_numpy()

    @cached_property
    def _bounds(self) -> Ints:
        return offsets_of(np.bincount(self._groups, minlength=self.size))

    @cached_property
    def _numbers(self) -> Floats:
        """The values, and one more, to which empty groups point."""
        return np.append(as_floats(self.call, self.steps["value"]), np.nan)

    @cached_property
    def _reached(self) -> Floats:
        """The cumulative weight at each step, rescaled to total the rows represented."""
        shares = np.nan_to_num(self.steps["share"].to_numpy())
        return snap_to_whole(shares * self.rows[self._groups])

    def _search(self, targets: Floats, side: Any) -> Ints:
        # Complex numbers sort by their real part first, so one search serves every group.
        keys = self._groups + 1j * self._reached
        found = np.searchsorted(keys, np.arange(self.size) + 1j * targets, side=side)
        return np.clip(
            found, self._bounds[:-1], np.maximum(self._bounds[1:] - 1, self._bounds[:-1])
        )

    def step_past(self, ranks: Floats) -> Ints:
        """The first step whose cumulative weight exceeds each group's rank."""
        return self._search(ranks, "right")

    def _reaching(self, targets: Floats, *, forgiving: bool) -> Ints:
        """The first step whose cumulative weight reaches each group's target."""
        fractional = sum_by(self._groups, self._reached % 1, self.size) > 0
        allowance = _TOLERANCE * np.minimum(self.rows, 1e3) * (fractional | forgiving)
        return self._search(np.maximum(targets - allowance, np.finfo(float).tiny), "left")

    def _window_mean(self, start: Floats, end: Floats) -> Floats:
        """The mean of the sorted values between two cumulative weights."""
        first, last = self.step_past(start), self._search(end, "left")
        group, step = expand_runs(first, np.maximum(last - first + 1, 1) * (self.rows > 0))
        before = np.where(step > self._bounds[group], self._reached[step - 1], 0)
        overlap = np.minimum(self._reached[step], end[group]) - np.maximum(before, start[group])
        lowest = self._numbers[first]
        with np.errstate(invalid="ignore"):
            # Measured from the lowest, so that a window on one value gives exactly that value.
            base = np.where(np.isfinite(lowest), lowest, 0)
            rises = np.where(overlap > 0, overlap * (self._numbers[step] - base[group]), 0)
            return base + ratio(sum_by(group, rises, self.size), end - start)

    def _typed(self, numbers: Floats) -> pl.Series:
        return in_units_of(self.dtype, with_nulls(numbers, self.rows <= 0))

    def _histogram(self) -> pl.Series:
        counts = pl.Series("count", snap_to_whole(self.steps["weight"].to_numpy()))
        bars = self.steps.with_columns(counts).filter(pl.col("count") != 0)
        return by_group(bars.group_by("group").agg(pl.struct("value", "count")), self.size)

    def _mode(self) -> pl.Series:
        weight, value = pl.col("weight"), pl.col("value")
        heaviest = self.steps.filter(weight >= weight.max().over("group") * (1 - _TOLERANCE))
        pick = {"least": value.first(), "greatest": value.last(), "all": value}
        picked = heaviest.group_by("group").agg(pick[self.parameters["pick"]])
        modes = by_group(picked, self.size)
        return modes.fill_null([]) if self.parameters["pick"] == "all" else modes


def merged(entries: pl.DataFrame) -> pl.DataFrame:
    """Each pair of a group and a value once."""
    return entries.group_by("group", "value").agg(pl.col("weight", "count").sum())


def _check_size(call: Call, entries: int, *, bytes_each: int) -> None:
    _limits.check_limit(
        entries,
        _limits.WEIGHTED_ROWS,
        "rows in the weighted table",
        f"`{call.text}` needs one for each group and value. Use fewer groups, or round the values.",
        bytes_each=bytes_each,
    )
