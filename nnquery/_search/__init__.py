"""Exact nearest-neighbour search: the kernels, and the choice between them."""

from nnquery import _settings
from nnquery._arrays import Floats, Ints
from nnquery._search import choice
from nnquery._search.interface import Candidates, Index
from nnquery._search.magnitude import Rescaled
from nnquery._search.scan import ScanIndex

__all__ = ["Candidates", "Index", "build_index", "describe_kernel"]


def build_index(
    points: Floats,
    strata: Ints | None,
    *,
    expected_queries: int,
    threads: int,
    has_gaps: bool = False,
) -> Index:
    """Prepare points for searching.

    Args:
        points: finite coordinates, of shape (points, dimensions), with at least one of each. The
            index may keep the array, which must then stay as it is.
        strata: each point's stratum, as a small number from 0 up; or None.
        expected_queries: about how many queries the index will answer. Only speed rests on it.
        threads: the host engine's limit, which the setting `threads` overrides.
        has_gaps: whether a query's coordinate may be NaN, and then count for nothing. Such an
            index takes coordinates of up to 1e140.
    """
    threads = max(1, _settings.current().threads or threads)
    if has_gaps:
        return ScanIndex(points, strata, threads)

    def build(rescaled: Floats) -> Index:
        builder = choice.builder_for(rescaled, strata, expected_queries, threads)
        return builder(rescaled, strata, threads)

    return Rescaled(points, build)


def describe_kernel(dimensions: int, rows: int | None, stratified: bool) -> str:
    """One line that names the kernel that would run, on so many rows if they are known."""
    return choice.describe(dimensions, rows, stratified)
