"""The rule by which a recipient's weight is divided among nearby sites."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Bools, Floats, Ints, ratio, sum_by

Measure = Callable[[Ints, Ints], tuple[Floats, Floats]]
# Pairs are measured in pieces, since a measure may need a row of coordinates for each.
_PIECE = 1 << 16


class Pairs(NamedTuple):
    """Queries and the sites that may serve them, sorted by query."""

    query: Ints
    site: Ints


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
    queries: int,
    sizes: Floats,
    masses: Floats | None,
    k: int,
    max_distance: float | None,
    measure: Measure,
) -> Shares:
    """Give 1/k to each donor closer than the k-th, and the rest to those at its distance.

    Args:
        sizes: the number of donors at each pair's site.
        masses: their survey weight, in proportion to which the last donors share.
    """
    query, site = pairs
    at_edge = np.ones(len(query), dtype=np.bool_)
    offered = np.bincount(query, minlength=queries)
    if max_distance is None and offered.max(initial=0) <= 1:
        return Shares(query, site, np.ones(len(query)), at_edge)
    donors = sum_by(query, sizes, queries)
    share = sizes / donors[query]
    # Where every candidate is needed, distances decide nothing.
    contested = (offered > 1) & ((donors > k) | (masses is not None)) | (max_distance is not None)
    chosen = np.flatnonzero(contested[query])
    squared, doubt = measure_in_pieces(measure, query[chosen], site[chosen])
    if max_distance is not None:
        within = squared <= max_distance**2 * (1 + 1e-12) + doubt
        share[chosen[~within]] = 0
        chosen, squared, doubt = chosen[within], squared[within], doubt[within]
    if len(chosen):
        mass = (sizes if masses is None else masses)[chosen]
        share[chosen], at_edge[chosen] = _contest(
            query[chosen], squared, doubt, sizes[chosen], mass, k
        )
    kept = share > 0
    if kept.all():
        return Shares(query, site, share, at_edge)
    return Shares(query[kept], site[kept], share[kept], at_edge[kept])


def measure_in_pieces(measure: Measure, query: Ints, site: Ints) -> tuple[Floats, Floats]:
    """Squared distances and their doubts, within a bounded working memory."""
    squared, doubt = np.empty(len(query)), np.empty(len(query))
    for start in range(0, len(query), _PIECE):
        piece = slice(start, start + _PIECE)
        squared[piece], doubt[piece] = measure(query[piece], site[piece])
    return squared, doubt


def kth_distance(
    query: Ints, squared: Floats, sizes: Floats, k: int
) -> tuple[Ints, Floats, Floats]:
    """Each pair's run of equal queries; each run's donors up to k, and the last one's distance."""
    is_first = np.append(True, query[1:] != query[:-1])
    starts, run = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    wanted = np.minimum(np.add.reduceat(sizes, starts), k)
    if k == 1:
        return run, wanted, np.minimum.reduceat(squared, starts)
    order = np.lexsort((squared, run))
    reached = np.cumsum(sizes[order])
    before = reached[starts] - sizes[order[starts]]
    return run, wanted, squared[order[np.searchsorted(reached, before + wanted)]]


def _contest(
    query: Ints, squared: Floats, doubt: Floats, sizes: Floats, masses: Floats, k: int
) -> tuple[Floats, Bools]:
    run, wanted, edge = kth_distance(query, squared, sizes, k)
    beyond = squared - edge[run]
    at_edge = np.abs(beyond) <= doubt
    closer = sizes * ((beyond < 0) & ~at_edge)
    left = wanted - sum_by(run, closer, len(wanted))
    edge_mass = masses * at_edge
    per_mass = ratio(left, sum_by(run, edge_mass, len(wanted)))
    return (closer + edge_mass * per_mass[run]) / wanted[run], at_edge
