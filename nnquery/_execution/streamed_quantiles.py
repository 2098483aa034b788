"""Exact quantiles of the real rows, where those have too many different values to be held.

Passes of histograms close in on the values around the wanted rank. A last pass lists just those,
and lumps together all that lie below them and all that lie above.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nnquery._aggregates import Call
from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.summary import Moves, Sample, Summary, as_floats
from nnquery._arrays import BOTH_WAYS, Floats, Ints, sum_by
from nnquery._table.batches import add_each

# The most pairs of a group and a value that are held, and about the most buckets in a pass.
HELD_VALUES = 500_000
# No rank rule looks further than this many rows from its quantile.
_REACH = 3
_SIGN = np.uint64(1 << 63)

Keys = NDArray[np.uint64]
# A pass gives its task the rows of each batch, of which a sampler makes a sample.
Pass = Callable[..., Any]
Sampler = Callable[[Any], Sample]


def is_too_long(summary: Summary) -> bool:
    """Whether a summary is a quantile's, of numbers, and should be found by passes instead."""
    return (
        isinstance(summary, Distribution)
        and summary.call.function == "quantile"
        and summary.entries.height > HELD_VALUES
        and (summary.dtype.is_numeric() or summary.dtype.is_temporal())
    )


@dataclass(frozen=True)
class StreamedDistribution(Distribution):
    """A distribution whose `entries` have only each group's totals. A quantile reads the table.

    Attributes:
        group_of: the group here of each group in the `sampler`'s samples.
    """

    total: Pass
    sampler: Sampler
    group_of: Ints

    @classmethod
    def read(cls, call: Call, size: int, total: Pass, sampler: Sampler) -> Self:
        """Total each group, in one pass."""
        totals: Distribution = total(partial(_totals, call, size, sampler))
        return cls(call, size, totals.dtype, totals.entries, total, sampler, np.arange(size))

    def regroup(self, moves: Moves, size: int) -> Self:
        target = np.zeros(self.size, dtype=np.int64)
        target[moves.source] = moves.target
        return replace(super().regroup(moves, size), group_of=target[self.group_of])

    def quantile(self, level: Any, method: str | None = None) -> pl.Series:
        return self._around(level).quantile(level, method)

    def cut_near(self, level: float) -> tuple[Floats, Floats]:
        return self._around(level).cut_near(level)

    def _around(self, level: Any) -> Distribution:
        """A distribution that is the true one near each group's `level`."""
        sampler = partial(_regrouped, self.sampler, self.group_of)
        reach = _REACH / np.maximum(self.rows, 1) * BOTH_WAYS
        # For each end of each group's window: the weight below it, and the keys that it lies in.
        wanted = np.clip(level + reach, 0, 1) * self.weights
        starts, bits = np.zeros((2, self.size), dtype=np.uint64), 64
        step = min(max(HELD_VALUES // self.size, 16).bit_length() - 1, 16)
        while bits:
            width = min(step, bits)
            bits -= width
            task = partial(_histograms, self.call, sampler, starts, bits, width)
            weights, rows = self.total(task, add_each, "ranking")
            bucket, wanted = _bucket_at(weights, wanted)
            starts = starts + (bucket.astype(np.uint64) << np.uint64(bits))
            if np.take_along_axis(rows, bucket[..., None], 2).sum() <= HELD_VALUES + 8 * self.size:
                break
        least, most = starts[0], starts[1] + np.uint64((1 << bits) - 1)
        window = partial(_window, self.call, self.size, sampler, least, most)
        found: Distribution = self.total(window, label="ranking")
        return found


def _regrouped(sampler: Sampler, group_of: Ints, batch: object) -> Sample:
    sample = sampler(batch)
    return sample._replace(group=group_of[sample.group])


def _keys(call: Call, sample: Sample) -> Keys:
    """Integers that never put two values in the wrong order. NaN is greatest."""
    values = as_floats(call, sample.values[0])
    bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _histograms(
    call: Call, sampler: Sampler, starts: Keys, bits: int, width: int, batch: object
) -> list[Floats]:
    """The weight and the rows in `2**width` buckets of `2**bits` keys, from each of `starts`."""
    sample, buckets = sampler(batch), 1 << width
    keys, (weights, rows) = _keys(call, sample), np.zeros((2, 2, starts.shape[1] * buckets))
    for end, start in enumerate(starts):
        # A key below the start wraps around, to beyond the last bucket.
        bucket = (keys - start[sample.group]) >> np.uint64(bits)
        inside = np.flatnonzero(bucket < buckets)
        codes = sample.group[inside] * buckets + bucket[inside].astype(np.int64)
        weights[end] = rows[end] = sum_by(codes, None, rows.shape[1])
        if sample.weight is not None:
            weights[end] = sum_by(codes, sample.weight[inside], rows.shape[1])
    return [amounts.reshape(2, -1, buckets) for amounts in (weights, rows)]


def _bucket_at(weights: Floats, wanted: Floats) -> tuple[Ints, Floats]:
    """The first bucket with weight that reaches each wanted total, and what is left to reach."""
    reached = np.cumsum(weights, axis=2)
    wanted = np.minimum(wanted, reached[..., -1])
    bucket = ((reached >= wanted[..., None]) & (weights > 0)).argmax(axis=2)
    return bucket, wanted - np.take_along_axis(reached - weights, bucket[..., None], 2)[..., 0]


def _totals(call: Call, size: int, sampler: Sampler, batch: object) -> Distribution:
    rows = Distribution.of(call, sampler(batch), size)
    totals = rows.entries.group_by("group").agg(pl.col("weight", "count").sum())
    nulls = pl.lit(None, rows.dtype).alias("value")
    return replace(rows, entries=totals.select("group", nulls, "weight", "count"))


def _window(
    call: Call, size: int, sampler: Sampler, least: Keys, most: Keys, batch: object
) -> Distribution:
    """The values between two keys. The others have the value of the one that is nearest."""
    sample = sampler(batch)
    keys, rows = _keys(call, sample), Distribution.of(call, sample, size)
    below, above = keys < least[sample.group], keys > most[sample.group]
    value, amounts = pl.col("value"), pl.col("weight", "count").sum()
    lumps = [
        rows.entries.filter(below).group_by("group").agg(value.max(), amounts),
        rows.entries.filter(~(below | above)).group_by("group", "value").agg(amounts),
        rows.entries.filter(above).group_by("group").agg(value.min(), amounts),
    ]
    return replace(rows, entries=pl.concat(lumps))
