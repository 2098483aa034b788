"""One batch's recipients with their links, and the flows that those make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnquery import _limits
from nnquery._arrays import Bools, Floats, Ints, expand_runs, offsets_of, renumber, sum_by, times
from nnquery._matching.axes import Points
from nnquery._matching.flows import Factors, Flows
from nnquery._matching.matcher import Links

_LINKS = (
    "links between groups and sites",
    "Use a lower `k` or fewer groups, or add a covariate that tells tied donors apart. If a key of "
    "many levels is in `on`, move it to `exact`.",
)


class MergedRecipients(NamedTuple):
    """Recipients, those of one cell and site as one, and their links.

    Attributes:
        headcount: their number, with their total `weight` and its `square`. None is all ones.
        factored: their total of weight times each own factor.
        crossed: their total of squared weight times some of those.
        recipient: with `pool` and `share`, one link.
        of_row: which of these each real recipient is in; None if none were merged.
    """

    cell: Ints
    query: Ints
    headcount: Floats | None
    weight: Floats | None
    square: Floats | None
    factored: list[Floats]
    crossed: dict[Factors, Floats]
    recipient: Ints
    pool: Ints
    share: Floats
    of_row: Ints | None = None

    def flows(self, *, with_squares: bool) -> Flows:
        """The weight that they hand to each pool."""
        share = self.share

        def each_link(amounts: Floats | None) -> Floats:
            return share if amounts is None else amounts[self.recipient] * share

        count = each_link(self.headcount)
        weight = count if self.weight is self.headcount else each_link(self.weight)
        squares: tuple[Floats, ...] = ()
        if with_squares:
            _limits.check_memory(len(share), 70, *_LINKS)
            square = each_link(self.square)
            squares = square, square * share, count * share
        factored = tuple(map(each_link, self.factored))
        crossed = {
            (factors, power): amounts[self.recipient] * share**power
            for factors, amounts in self.crossed.items()
            for power in (1, 2)
        }
        return Flows(
            self.cell[self.recipient], self.pool, weight, count, squares, factored, crossed
        )


@dataclass(frozen=True)
class BatchLinks:
    """One batch's recipients in one block, matched.

    Attributes:
        chosen: which of the batch's covered rows they are.
        factors: their values of each of the plan's own factors.
        crossings: the products of those that intervals need.
    """

    chosen: Bools
    cell: Ints
    weights: Floats | None
    factors: list[Floats]
    points: Points
    links: Links
    crossings: Sequence[Factors] = ()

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

    @np.errstate(invalid="ignore", over="ignore")  # A factor may be infinite.
    def merged(self) -> MergedRecipients:
        """The recipients and their links, merged as far as they can be."""
        links, weight = self.links, self.weights
        square = None if weight is None else weight**2
        factored = [times(factor, weight) for factor in self.factors]
        crossed = {
            some: times(np.asarray(math.prod(self.factors[n] for n in some)), square)
            for some in self.crossings
        }
        queries = links.queries.size
        if links.query_of is None:
            amounts = None, weight, square, factored, crossed
            own_links = links.query, links.pool, links.share
            return MergedRecipients(self.cell, np.arange(queries), *amounts, *own_links)
        cells = int(self.cell.max(initial=0)) + 1
        pairs, pair = renumber(self.cell * queries + links.query_of, cells * queries)
        cell, query = np.divmod(pairs, queries)
        count = sum_by(pair, None, len(pairs))
        weight, square = (
            count if a is None else sum_by(pair, a, len(pairs)) for a in (weight, square)
        )
        factored = [sum_by(pair, amounts, len(pairs)) for amounts in factored]
        crossed = {some: sum_by(pair, amounts, len(pairs)) for some, amounts in crossed.items()}
        lengths = np.bincount(links.query, minlength=queries)
        _limits.check_limit(int(lengths[query].sum()), _limits.LINKS, *_LINKS, bytes_each=40)
        recipient, link = expand_runs(offsets_of(lengths)[query], lengths[query])
        own_links = recipient, links.pool[link], links.share[link]
        totals = count, weight, square, factored, crossed
        return MergedRecipients(cell, query, *totals, *own_links, pair)
