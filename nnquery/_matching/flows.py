"""Flows: the weight that each cell's recipients hand to each pool of donors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from nnquery import _limits
from nnquery._arrays import Bools, Floats, Ints, renumber, sum_by

# The positions of some own factors, ascending. One may come twice.
Factors = tuple[int, ...]


@dataclass(frozen=True)
class Flows:
    """Sums over links, of survey weight `a` and share `s`. A pair may come more than once.

    Attributes:
        weight: of `a s`.
        headcount: of `s`. With no survey weights it is the same array.
        squares: if intervals need them, of `a a s`, of `a a s s` and of `s s`.
        factored: of `a f s`, for each own factor `f`.
        crossed: if intervals need them, of `a a` times one or two factors, times a power of `s`.
    """

    cell: Ints
    pool: Ints
    weight: Floats
    headcount: Floats
    squares: tuple[Floats, ...]
    factored: tuple[Floats, ...] = ()
    crossed: Mapping[tuple[Factors, int], Floats] = field(default_factory=dict)

    def squared(self, first: int | None, second: int | None, power: int) -> Floats:
        """The sums of `a a` times two factors, of which None is 1, times `s` or `s s`."""
        factors = tuple(sorted(factor for factor in (first, second) if factor is not None))
        return self.crossed[factors, power] if factors else self.squares[power - 1]

    def times(self, factor: int | None) -> "Flows":
        """The flows, with the recipients' weights multiplied by one of the factors."""
        if factor is None:
            return self
        return Flows(self.cell, self.pool, self.factored[factor], self.headcount, ())

    def within(self, cells: Bools) -> "Flows":
        """The flows of some of the cells."""
        return self if cells.all() else self.where(cells[self.cell])

    def where(self, kept: Bools) -> "Flows":
        """Some of the flows."""
        if kept.all():
            return self
        return _combined([self], self.cell[kept], self.pool[kept], lambda amounts: amounts[kept])

    def __add__(self, other: "Flows") -> "Flows":
        """Merging takes a sort, which can wait while there are no more flows than pools."""
        if len(self.pool) + len(other.pool) > other.pool.max(initial=0):
            return self.merged(other)
        cell, pool = np.append(self.cell, other.cell), np.append(self.pool, other.pool)
        return _combined([self, other], cell, pool, np.append)

    def merged(self, *others: "Flows") -> "Flows":
        """These and more, each pair once and in order."""
        parts = (self, *others)
        pools = max(int(part.pool.max(initial=0)) for part in parts) + 1
        size = (max(int(part.cell.max(initial=0)) for part in parts) + 1) * pools
        if size <= min(sum(len(part.pool) for part in parts), _limits.WEIGHTED_ROWS):
            return _merged_in_table(parts, pools, size)
        what = "rows in the weighted table"
        remedy = "Each group has one for each of its donors. Use fewer groups, or a lower `k`."
        sums = 1 + len(self.squares) + len(self.factored) + len(self.crossed)
        _limits.check_memory(sum(len(part.pool) for part in parts), 48 + 8 * sums, what, remedy)
        cell = np.concatenate([part.cell for part in parts])
        pool = np.concatenate([part.pool for part in parts])
        pairs, pair = renumber(cell * pools + pool, size)
        del cell, pool
        _limits.check_limit(len(pairs), _limits.WEIGHTED_ROWS, what, remedy)

        def total(*amounts: Floats) -> Floats:
            return sum_by(pair, np.concatenate(amounts), len(pairs))

        return _combined(parts, pairs // pools, pairs % pools, total)


def _combined(
    parts: Sequence[Flows], cell: Ints, pool: Ints, combine: Callable[..., Floats]
) -> Flows:
    """Flows whose every sum is `combine` of the parts'."""
    weight = count = combine(*(part.headcount for part in parts))
    if any(part.headcount is not part.weight for part in parts):
        weight = combine(*(part.weight for part in parts))
    squares = tuple(map(combine, *(part.squares for part in parts)))
    with np.errstate(invalid="ignore"):  # A factor may be infinite.
        factored = tuple(map(combine, *(part.factored for part in parts)))
        crossed = {key: combine(*(p.crossed[key] for p in parts)) for key in parts[0].crossed}
    return Flows(cell, pool, weight, count, squares, factored, crossed)


def _merged_in_table(parts: Sequence[Flows], pools: int, size: int) -> Flows:
    """Where there are more flows than possible pairs, sum them in a slot for each pair."""
    slots = [part.cell * pools + part.pool for part in parts]
    is_used = np.zeros(size, dtype=np.bool_)
    for used in slots:
        is_used[used] = True
    pairs = np.flatnonzero(is_used)

    def total(*amounts: Floats) -> Floats:
        sums: Floats = reduce(np.add, map(partial(sum_by, size=size), slots, amounts))
        return sums[pairs]

    cell = pairs // pools
    return _combined(parts, cell, pairs - cell * pools, total)
