"""Quantiles of groups that share pools of tied donors, with no pair of a group and a value listed.

The sorted values are cut into buckets. One product of sparse matrices gives each group's weight in
each bucket, and only the buckets at a wanted rank are then listed value by value.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from nnquery._aggregates.distribution import Distribution, merged
from nnquery._aggregates.summary import Moves, Summary
from nnquery._arrays import Bools, Floats, Ints, expand_runs, sum_by, times

# Listing fewer pairs than this is quicker. Each group costs about so many buckets' worth of them.
LEAST_PAIRS, BUCKETS_PER_GROUP = 1_000_000, 8
# A rank rule reads no further than so many rows from its level.
_REACH = 2


def regrouped(summary: Summary, moves: Moves, size: int) -> Summary:
    """`summary.regroup`, for a summary of pools with no negative weight."""
    if type(summary) is Distribution and "quantile" in summary.parameters:
        entries = summary.entries
        if _are_many_pairs(entries, moves, size) and _are_many_pairs(
            entries := merged(entries), moves, size
        ):
            return PooledDistribution(summary.call, size, summary.dtype, entries, moves)
    return summary.regroup(moves, size)


def _are_many_pairs(entries: pl.DataFrame, moves: Moves, size: int) -> bool:
    sizes = np.bincount(entries["group"].to_numpy(), minlength=moves.source.max(initial=0) + 1)
    least = max(LEAST_PAIRS, BUCKETS_PER_GROUP * size * math.isqrt(entries.height))
    return bool(sizes[moves.source].sum() > least)


class _Buckets(NamedTuple):
    """Entries in order of value, with where each bucket `starts`, and whether its values differ."""

    entries: pl.DataFrame
    starts: Ints
    is_mixed: Bools


@dataclass(frozen=True)
class PooledDistribution(Distribution):
    """The `group` of an entry is a pool, of which `moves` hands multiples to the groups."""

    moves: Moves

    def regroup(self, moves: Moves, size: int) -> Any:
        if moves.weight is not None or not np.array_equal(moves.source, np.arange(self.size)):
            return self._listed().regroup(moves, size)
        joined = self.moves._replace(target=moves.target[self.moves.target])
        return PooledDistribution(self.call, size, self.dtype, self.entries, joined)

    def __add__(self, other: Distribution) -> Any:
        groups = np.arange(self.size)
        ours, theirs = self.moves, getattr(other, "moves", Moves(groups, groups))
        more = other.entries.with_columns(pl.col("group") + self._pools)
        both = Moves(
            np.append(ours.source, theirs.source + self._pools),
            np.append(ours.target, theirs.target),
            *map(np.append, _multiples(ours), _multiples(theirs)),
        )
        entries = pl.concat([self.entries, more])
        return PooledDistribution(self.call, self.size, self.dtype, entries, both)

    __radd__ = __add__

    @cached_property
    def steps(self) -> pl.DataFrame:
        return self._listed().steps

    @cached_property
    def weights(self) -> Floats:
        return self._coarse.weights

    @cached_property
    def rows(self) -> Floats:
        return self._coarse.rows

    def quantile(self, level: Any, method: str | None = None) -> pl.Series:
        return self._around(level).quantile(level, method)

    def cut_near(self, level: float) -> tuple[Floats, Floats]:
        return self._around(level).cut_near(level)

    def _listed(self) -> Distribution:
        pools = Distribution(self.call, self._pools, self.dtype, self.entries)
        return pools.regroup(self.moves, self.size)

    @cached_property
    def _pools(self) -> int:
        used = self.entries["group"].to_numpy(), self.moves.source
        return 1 + max(int(pools.max(initial=0)) for pools in used)

    @cached_property
    def _handed(self) -> list[csr_array]:
        """By group and pool, the multiple of each of the amounts."""
        places, shape = (self.moves.target, self.moves.source), (self.size, self._pools)
        return [csr_array((each, places), shape) for each in _multiples(self.moves)]

    @cached_property
    def _buckets(self) -> _Buckets:
        entries = self.entries.sort("value")
        rank, width = entries["value"].rle_id().to_numpy(), math.isqrt(entries.height)
        firsts = np.flatnonzero(np.append(True, rank[1:] != rank[:-1]))
        # A value of many entries is a bucket of its own, which is never listed.
        is_heavy = np.diff(firsts, append=len(rank)) > width
        is_start = is_heavy | (np.diff(firsts // width, prepend=-1) > 0)
        starts = np.append(firsts[is_start], len(rank))
        return _Buckets(entries, starts, rank[starts[:-1]] != rank[starts[1:] - 1])

    @cached_property
    def _coarse(self) -> Distribution:
        """The distribution of the buckets' numbers. Counts are right only in each group's total."""
        (entries, starts, _), (weights, counts) = self._buckets, self._handed
        pool, amounts = entries["group"].to_numpy(), entries["weight"].to_numpy()
        by_pool = csr_array((amounts, pool, starts), (len(starts) - 1, self._pools)).T.tocsr()
        by_pool.sum_duplicates()
        found = (weights @ by_pool).tocoo()
        group, bucket = found.row.astype(np.int64), found.col.astype(np.int64)
        rows = counts @ sum_by(pool, entries["count"].to_numpy(), self._pools)
        count = np.where(np.diff(group, prepend=-1) > 0, rows[group], 0)
        coarse = {"group": group, "value": bucket, "weight": found.data, "count": count}
        return Distribution(self.call, self.size, pl.Int64(), pl.DataFrame(coarse))

    def _around(self, level: Any) -> Distribution:
        """A distribution that is the true one near each group's `level`."""
        coarse, (entries, starts, is_mixed) = self._coarse, self._buckets
        group, bucket, weight, count = (coarse.steps[name].to_numpy() for name in entries.columns)
        # The bucket before is listed too, since a cut may be the value before the quantile.
        first, last = (coarse.step_past(self.rows * level + side) for side in (-_REACH, _REACH))
        step = np.arange(len(group))
        is_listed = (step >= first[group] - 1) & (step <= last[group]) & is_mixed[bucket]
        asked, listed = group[is_listed], bucket[is_listed]
        which, entry = expand_runs(starts[listed], np.diff(starts)[listed])
        pool, amounts = (entries[name].to_numpy()[entry] for name in ("group", "weight"))
        if len(entry):
            amounts = amounts * self._handed[0][asked[which], pool]
        used = np.flatnonzero(amounts)
        # Any of a bucket's values keeps its place in the order. Its count goes with the first.
        counts = np.zeros(len(used))
        counts[np.diff(which[used], prepend=-1) > 0] = count[is_listed]
        near = {
            "group": np.append(group[~is_listed], asked[which[used]]),
            "value": entries["value"][np.append(starts[bucket[~is_listed]], entry[used])],
            "weight": np.append(weight[~is_listed], amounts[used]),
            "count": np.append(count[~is_listed], counts),
        }
        return Distribution(self.call, self.size, self.dtype, pl.DataFrame(near))


def _multiples(moves: Moves) -> list[Floats]:
    return [times(np.ones(len(moves.source)), each) for each in (moves.weight, moves.headcount)]
