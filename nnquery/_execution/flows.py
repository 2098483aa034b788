"""Flows: the weight that each cell's recipients hand to each pool of donors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from nnquery import _limits
from nnquery._arrays import Bools, Floats, Ints, expand_runs, offsets_of, renumber, sum_by
from nnquery._matching.axes import Points
from nnquery._matching.matcher import Links


@dataclass(frozen=True)
class Flows:
    """Sums over links, of survey weight `a` and share `s`. A pair may come more than once.

    Attributes:
        weight: of `a s`.
        headcount: of `s`. With no survey weights it is the same array.
        squares: if intervals need them, of `a a s`, of `a a s s` and of `s s`.
    """

    cell: Ints
    pool: Ints
    weight: Floats
    headcount: Floats
    squares: tuple[Floats, ...]

    def within(self, cells: Bools) -> "Flows":
        """The flows of some of the cells."""
        return self if cells.all() else self.where(cells[self.cell])

    def where(self, kept: Bools) -> "Flows":
        """Some of the flows."""
        if kept.all():
            return self
        weight = self.weight[kept]
        count = weight if self.headcount is self.weight else self.headcount[kept]
        squares = tuple(amounts[kept] for amounts in self.squares)
        return Flows(self.cell[kept], self.pool[kept], weight, count, squares)

    def __add__(self, other: "Flows") -> "Flows":
        """Merging takes a sort, which can wait while there are no more flows than pools."""
        if len(self.pool) + len(other.pool) > other.pool.max(initial=0):
            return self.merged(other)
        weight = np.append(self.weight, other.weight)
        same = self.headcount is self.weight and other.headcount is other.weight
        return Flows(
            np.append(self.cell, other.cell),
            np.append(self.pool, other.pool),
            weight,
            weight if same else np.append(self.headcount, other.headcount),
            tuple(map(np.append, self.squares, other.squares)),
        )

    def merged(self, *others: "Flows") -> "Flows":
        """These and more, each pair once and in order."""
        parts = (self, *others)
        pools = max(int(part.pool.max(initial=0)) for part in parts) + 1
        size = (max(int(part.cell.max(initial=0)) for part in parts) + 1) * pools
        if size <= min(sum(len(part.pool) for part in parts), _limits.WEIGHTED_ROWS):
            return _merged_in_table(parts, pools, size)
        cell = np.concatenate([part.cell for part in parts])
        pool = np.concatenate([part.pool for part in parts])
        pairs, pair = renumber(cell * pools + pool, size)
        del cell, pool
        _limits.check_limit(
            len(pairs),
            _limits.WEIGHTED_ROWS,
            "rows in the weighted table",
            "Each group has one for each of its donors. Use fewer groups, or a lower `k`.",
        )

        def total(*amounts: Floats) -> Floats:
            return sum_by(pair, np.concatenate(amounts), len(pairs))

        weight = total(*(part.weight for part in parts))
        same = all(part.headcount is part.weight for part in parts)
        count = weight if same else total(*(part.headcount for part in parts))
        squares = tuple(map(total, *(part.squares for part in parts)))
        return Flows(pairs // pools, pairs % pools, weight, count, squares)


def _merged_in_table(parts: Sequence[Flows], pools: int, size: int) -> Flows:
    """Where there are more flows than possible pairs, sum them in a slot for each pair."""
    slots = [part.cell * pools + part.pool for part in parts]

    def total(*amounts: Floats) -> Floats:
        return reduce(np.add, map(partial(sum_by, size=size), slots, amounts))

    count = total(*(part.headcount for part in parts))
    pairs = np.flatnonzero(count)  # No share is 0.
    weight = count = count[pairs]
    if any(part.headcount is not part.weight for part in parts):
        weight = total(*(part.weight for part in parts))[pairs]
    squares = tuple(sums[pairs] for sums in map(total, *(part.squares for part in parts)))
    cell = pairs // pools
    return Flows(cell, pairs - cell * pools, weight, count, squares)


class Demands(NamedTuple):
    """Recipients, those of one cell and site as one, and their links.

    Attributes:
        headcount: their number, with their total `weight` and its `square`. None is all ones.
        demand: with `pool` and `share`, one link.
    """

    cell: Ints
    query: Ints
    headcount: Floats | None
    weight: Floats | None
    square: Floats | None
    demand: Ints
    pool: Ints
    share: Floats


@dataclass(frozen=True)
class Route:
    """One batch's recipients, matched.

    Attributes:
        chosen: which of the batch's covered rows they are.
    """

    chosen: Bools
    cell: Ints
    weights: Floats | None
    points: Points
    links: Links

    @cached_property
    def is_served(self) -> Bools:
        """Whether each of the recipients' sites has a donor."""
        served = np.zeros(self.links.queries.size, dtype=np.bool_)
        served[self.links.query] = True
        return served

    @property
    def is_unmatched(self) -> Bools:
        """Whether each recipient has no donor."""
        query_of = self.links.query_of
        return ~self.is_served if query_of is None else ~self.is_served[query_of]

    def demands(self) -> Demands:
        """The recipients and their links, merged as far as they can be."""
        links, weight = self.links, self.weights
        square = None if weight is None else weight**2
        queries = links.queries.size
        if links.query_of is None:
            own_links = links.query, links.pool, links.share
            return Demands(self.cell, np.arange(queries), None, weight, square, *own_links)
        cells = int(self.cell.max(initial=0)) + 1
        pairs, pair = renumber(self.cell * queries + links.query_of, cells * queries)
        cell, query = np.divmod(pairs, queries)
        count = sum_by(pair, None, len(pairs))
        weight, square = (
            count if a is None else sum_by(pair, a, len(pairs)) for a in (weight, square)
        )
        lengths = np.bincount(links.query, minlength=queries)
        _limits.check_limit(
            int(lengths[query].sum()),
            _limits.LINKS,
            "links between groups and sites",
            "Use fewer groups or a lower `k`, or add a covariate that tells tied donors apart.",
        )
        demand, link = expand_runs(offsets_of(lengths)[query], lengths[query])
        return Demands(
            cell, query, count, weight, square, demand, links.pool[link], links.share[link]
        )


def flows_of(demands: Demands, *, with_squares: bool) -> Flows:
    """The flows of one batch."""
    share = demands.share

    def each_link(amounts: Floats | None) -> Floats:
        return share if amounts is None else amounts[demands.demand] * share

    count = each_link(demands.headcount)
    weight = count if demands.weight is demands.headcount else each_link(demands.weight)
    squares: tuple[Floats, ...] = ()
    if with_squares:
        square = each_link(demands.square)
        squares = square, square * share, count * share
    return Flows(demands.cell[demands.demand], demands.pool, weight, count, squares)
