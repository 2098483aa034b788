"""The rule by which a recipient's weight is divided among nearby sites."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, ratio, sort_with_order, sum_by
from nnquery._matching.metric import Between

# Pairs are measured in pieces, since a measure may need a row of coordinates for each.
_PIECE = 1 << 15
# Each comparison tells apart what is 16 digits finer than the last, and a float spans 620.
_COMPARISONS = 40


class Pairs(NamedTuple):
    """Queries and the sites that may serve them, sorted by query."""

    query: Ints
    site: Ints

    def where(self, kept: Bools | Ints | slice) -> "Pairs":
        """Some of the pairs."""
        return Pairs(self.query[kept], self.site[kept])


def union(parts: Sequence[Pairs], sites: int) -> Pairs:
    """Each pair once and in order, from parts in any order."""
    keys = np.concatenate([part.query * sites + part.site for part in parts])
    keys.sort()
    return Pairs(*np.divmod(keys[np.diff(keys, prepend=-1) > 0], sites))


class Ranking(NamedTuple):
    """Pairs against the k-th nearest donor of their query.

    Attributes:
        run: for each pair, the position of its query among those that have any.
        beyond: for each pair, negative if it is closer than the k-th, and 0 if it ties with it.
        wanted: for each run, its number of donors, up to k.
        edge: for each run, the pair that holds the k-th.
    """

    run: Ints
    beyond: Floats
    wanted: Floats
    edge: Ints


class Shares(NamedTuple):
    """What each query gives to each site, sorted by query.

    Attributes:
        at_edge: whether the site is at the k-th distance, where donors share what is left.
    """

    query: Ints
    site: Ints
    share: Floats
    at_edge: Bools


def divide(
    pairs: Pairs,
    sizes: Floats,
    masses: Floats | None,
    k: int,
    max_distance: float | None,
    between: Between,
    *,
    by_mass: bool = False,
) -> Shares:
    """Give 1/k to each donor closer than the k-th, and the rest to those at its distance.

    Args:
        sizes: the number of donors at each pair's site.
        masses: their survey weight, in proportion to which the last donors share.
        by_mass: whether all k do.
    """
    if max_distance is None and (pairs.query[1:] != pairs.query[:-1]).all():
        return Shares(*pairs, np.ones(len(sizes)), np.ones(len(sizes), dtype=np.bool_))
    share, at_edge = np.empty(len(sizes)), np.empty(len(sizes), dtype=np.bool_)
    cuts = np.unique(np.searchsorted(pairs.query, pairs.query[:: 4 * _PIECE]))
    for piece in itertools.starmap(slice, itertools.pairwise([*cuts, len(sizes)])):
        own = sizes[piece], None if masses is None else masses[piece]
        share[piece], at_edge[piece] = _shares(pairs.where(piece), *own, k, max_distance, between)
    if by_mass and masses is not None:
        # Tied sites share by mass already, so together they take the mean weight of their donors.
        tied = (sum_by(pairs.query, each * at_edge * (share > 0), 0) for each in (masses, sizes))
        share *= np.where(at_edge, ratio(*tied)[pairs.query], masses / sizes)
        share = ratio(share, sum_by(pairs.query, share, 0)[pairs.query])
    kept = share > 0
    if kept.all():
        return Shares(*pairs, share, at_edge)
    return Shares(*pairs.where(kept), share[kept], at_edge[kept])


def _shares(
    pairs: Pairs,
    sizes: Floats,
    masses: Floats | None,
    k: int,
    max_distance: float | None,
    between: Between,
) -> tuple[Floats, Bools]:
    query = pairs.query - pairs.query[0]
    donors = sum_by(query, sizes, 0)
    share, at_edge = sizes / donors[query], np.ones(len(query), dtype=np.bool_)
    # Where every candidate is needed, distances decide nothing.
    contested = (np.bincount(query) > 1) & ((donors > k) | (masses is not None))
    chosen = np.flatnonzero(contested[query] | (max_distance is not None))
    squared, doubt = measure_in_pieces(between.measure, *pairs.where(chosen))
    if max_distance is not None:
        within = squared <= max_distance**2 + 2 * doubt
        share[chosen[~within]] = 0
        chosen, squared, doubt = chosen[within], squared[within], doubt[within]
    if len(chosen):
        sizes = sizes[chosen]
        run, beyond, wanted, _ = rank(pairs.where(chosen), squared, doubt, sizes, k, between)
        at_edge[chosen] = beyond == 0
        closer = sizes * (beyond < 0)
        mass = (sizes if masses is None else masses[chosen]) * (beyond == 0)
        per_mass = ratio(wanted - sum_by(run, closer, 0), sum_by(run, mass, 0))
        share[chosen] = (closer + mass * per_mass[run]) / wanted[run]
    return share, at_edge


def measure_in_pieces(
    measure: Callable[..., tuple[Floats, Floats]], *rows: Ints
) -> tuple[Floats, Floats]:
    """One of a `Between`'s functions, within a bounded working memory."""
    amounts, doubt = np.empty(len(rows[0])), np.empty(len(rows[0]))
    for start in range(0, len(doubt), _PIECE):
        piece = slice(start, start + _PIECE)
        amounts[piece], doubt[piece] = measure(*(part[piece] for part in rows))
    return amounts, doubt


def rank(
    pairs: Pairs, squared: Floats, doubt: Floats, sizes: Floats, k: int, between: Between
) -> Ranking:
    """Rank at least one pair, given what `between.measure` says of them, and their donors."""
    run, beyond, wanted, edge = _by_amount(pairs.query, squared, sizes, k)
    unsure = np.flatnonzero(np.abs(beyond) <= doubt)
    np.copysign(np.inf, beyond, out=beyond)
    for _ in range(_COMPARISONS):
        beyond[unsure] = 0
        asked = unsure[unsure != edge[run[unsure]]]
        rivals = pairs.site[edge[run[asked]]]
        excess, tie = measure_in_pieces(between.compare, *pairs.where(asked), rivals)
        differs = np.abs(excess) > tie
        if not differs.any():
            break
        beyond[asked[differs]] = excess[differs]
        # If the rival was not the k-th after all, take the pair that now seems to be.
        closer, reached = (sum_by(run, sizes * side, 0) for side in (beyond < 0, beyond <= 0))
        is_wrong = (closer >= wanted) | (reached < wanted)
        if not is_wrong.any():
            break
        again = np.flatnonzero(is_wrong[run])
        better = _by_amount(run[again], beyond[again], sizes[again], k)
        beyond[again], edge[is_wrong] = better.beyond, again[better.edge]
        unsure = unsure[is_wrong[run[unsure]]]
    return Ranking(run, beyond, wanted, edge)


def _by_amount(query: Ints, amounts: Floats, sizes: Floats, k: int) -> Ranking:
    """The ranking that these amounts would give if they were exact."""
    is_first = np.append(True, query[1:] != query[:-1])
    starts, run = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    wanted = np.minimum(np.add.reduceat(sizes, starts), k)
    if k == 1:
        least = np.flatnonzero(amounts == np.minimum.reduceat(amounts, starts)[run])
        edge = np.empty(len(starts), dtype=np.int64)
        edge[run[least]] = least
    else:
        order = np.argsort(amounts)
        order = order[sort_with_order(run[order], len(starts))[1]]
        reached = np.cumsum(sizes[order])
        before = reached[starts] - sizes[order[starts]]
        edge = order[np.searchsorted(reached, before + wanted)]
    return Ranking(run, amounts - amounts[edge][run], wanted, edge)
