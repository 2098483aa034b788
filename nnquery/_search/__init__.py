"""Exact nearest-neighbour search: the kernels, and the choice between them."""

from nnquery._arrays import Floats, Ints
from nnquery._search.interface import Candidates, Index

__all__ = ["Candidates", "Index", "build_index", "describe_kernel"]


def build_index(
    points: Floats, strata: Ints | None, *, expected_queries: int, threads: int
) -> Index:
    """Prepare points for searching."""
    from nnquery._search.tree import TreeIndex

    return TreeIndex(points, strata, threads)


def describe_kernel(dimensions: int, rows: int | None, stratified: bool) -> str:
    """One line that names the kernel that would run."""
    return "SciPy's KD-tree"
