"""Quantiles of groups that share pools of tied donors, without a row for each group and value.

The sorted values are cut into buckets. One product of sparse matrices gives each group's weight in
each bucket, and only the buckets at a wanted rank are then listed value by value. Groups
are taken a few at a time, which bounds the memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from nnquery import _limits
from nnquery._aggregates.distribution import Distribution, merged
from nnquery._aggregates.summary import Moves, Summary, snap_to_whole
from nnquery._arrays import Bools, Floats, Ints, expand_runs, split_by, sum_by, times

# Listing fewer pairs than this is quicker. Each group costs about so many buckets' worth of them.
LEAST_PAIRS, BUCKETS_PER_GROUP = 1_000_000, 8
# So many pairs are held at once; or twice the entries, which are held anyway.
PAIRS_AT_ONCE = 1_500_000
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
    return bool(sizes[moves.source].sum() > min(least, _at_once(entries)))


def _at_once(entries: pl.DataFrame) -> int:
    return max(PAIRS_AT_ONCE, 2 * entries.height)


class _Buckets(NamedTuple):
    """Entries in order of value, with where each bucket `starts`, and whether its values differ.

    Attributes:
        weights: by pool and bucket.
    """

    entries: pl.DataFrame
    starts: Ints
    is_mixed: Bools
    weights: csr_array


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
        return np.asarray(self._handed[0] @ self._of_pools("weight"))

    @cached_property
    def rows(self) -> Floats:
        return snap_to_whole(self._handed[1] @ self._of_pools("count")) * (self.weights > 0)

    def quantile(self, level: Any, method: str | None = None) -> pl.Series:
        return self.quantiles([level], method)[0]

    def quantiles(self, levels: Sequence[Any], method: str | None = None) -> list[pl.Series]:
        by_run = []
        for run in self._runs:
            near, own = self._near(run), (np.broadcast_to(q, self.size)[run] for q in levels)
            by_run.append([near(each).quantile(each, method) for each in own])
        order = np.argsort(np.concatenate(self._runs))
        return [pl.concat(each).gather(order) for each in zip(*by_run, strict=True)]

    def cut_near(self, level: float) -> tuple[Floats, Floats]:
        found = np.zeros((2, self.size))
        for run in self._runs:
            found[:, run] = self._near(run)(level).cut_near(level)
        return found[0], found[1]

    def _listed(self) -> Distribution:
        pools = Distribution(self.call, self._pools, self.dtype, self.entries)
        return pools.regroup(self.moves, self.size)

    def _of_pools(self, amount: str | None) -> Floats:
        amounts = None if amount is None else self.entries[amount].to_numpy()
        return sum_by(self.entries["group"].to_numpy(), amounts, self._pools)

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
        pool, amounts = entries["group"].to_numpy(), entries["weight"].to_numpy()
        weights = csr_array((amounts, pool, starts), (len(starts) - 1, self._pools)).T.tocsr()
        weights.sum_duplicates()
        return _Buckets(entries, starts, rank[starts[:-1]] != rank[starts[1:] - 1], weights)

    @cached_property
    def _work(self) -> Floats:
        """For each group, the pairs that it takes to list all its values, and to use buckets."""
        listed = self._handed[0].astype(np.bool_) @ self._of_pools(None)
        return np.array([listed, work_in_buckets(self.entries.height, self.rows)])

    @cached_property
    def _runs(self) -> list[Ints]:
        """The groups, in runs of bounded work. All those of a run go the same way."""
        way, work = self._work.argmin(axis=0), self._work.min(axis=0)
        _limits.check_limit(
            int(work.sum()),
            _limits.QUANTILE_PAIRS,
            "pairs of a group and a tied value",
            f"`{self.call.text}` visits them all. Use fewer groups, or round the values.",
        )
        order = np.argsort(way, kind="stable")
        run = np.cumsum(work[order]) // _at_once(self.entries) + way[order]
        return split_by(order, run)

    def _near(self, run: Ints) -> Callable[[Any], Distribution]:
        """For a run of groups: given their levels, a distribution that is true near those."""
        weights, counts = (each[run] for each in self._handed)
        if self._work[:, run[0]].argmin():
            return partial(self._around, self._coarse(weights, self.rows[run]), weights)
        group, pool = (each.astype(np.int64) for each in weights.tocoo().coords)
        pools = Distribution(self.call, self._pools, self.dtype, self.entries)
        listed = pools.regroup(Moves(pool, group, weights.data, counts.data), len(run))
        return lambda _: listed

    def _coarse(self, weights: csr_array, rows: Floats) -> Distribution:
        """The distribution of the buckets' numbers. Counts are right only in each group's total."""
        found = (weights @ self._buckets.weights).tocoo()
        group, bucket = found.row.astype(np.int64), found.col.astype(np.int64)
        count = np.where(np.diff(group, prepend=-1) > 0, rows[group], 0)
        coarse = {"group": group, "value": bucket, "weight": found.data, "count": count}
        return Distribution(self.call, len(rows), pl.Int64(), pl.DataFrame(coarse))

    def _around(self, coarse: Distribution, weights: csr_array, level: Any) -> Distribution:
        """For some groups, with their `weights` on the pools, only the buckets near the level."""
        rows, (entries, starts, is_mixed, _) = coarse.rows, self._buckets
        group, bucket, weight, count = (coarse.steps[name].to_numpy() for name in entries.columns)
        # The bucket before is listed too, since a cut may be the value before the quantile.
        first, last = (coarse.step_past(rows * level + side) for side in (-_REACH, _REACH))
        step = np.arange(len(group))
        is_listed = (step >= first[group] - 1) & (step <= last[group]) & is_mixed[bucket]
        asked, listed = group[is_listed], bucket[is_listed]
        which, entry = expand_runs(starts[listed], np.diff(starts)[listed])
        pool, amounts = (entries[name].to_numpy()[entry] for name in ("group", "weight"))
        if len(entry):
            amounts = amounts * weights[asked[which], pool]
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
        return Distribution(self.call, len(rows), self.dtype, pl.DataFrame(near))


def work_in_buckets(entries: int, rows: Floats) -> Floats:
    """In pairs, for groups of so many rows. Much of a small one is within reach of its rank."""
    reach = np.minimum((2 * _REACH + 1) / np.maximum(rows, 1), 1)
    return np.asarray(BUCKETS_PER_GROUP * math.isqrt(entries) + reach * entries)


def _multiples(moves: Moves) -> list[Floats]:
    return [times(np.ones(len(moves.source)), each) for each in (moves.weight, moves.headcount)]
