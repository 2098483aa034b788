"""The list of kernels, each with an estimate of its time. A new kernel is declared here."""

import importlib
from collections.abc import Callable
from typing import NamedTuple, cast

from nnquery._arrays import Floats, Ints
from nnquery._search.interface import Index

Builder = Callable[[Floats, Ints | None, int], Index]


class Job(NamedTuple):
    """The shape of a search."""

    points: float
    dimensions: int
    queries: float
    strata: float
    # The size of the stratum that a typical point is in.
    stratum_size: float
    # See `doubling`. None stands for that of independent normal coordinates, the usual worst case.
    doubling: float | None = None
    threads: int = 2

    def visited(self, per_neighbour: float) -> float:
        """How many points a kernel measures for one query."""
        doubling = self.doubling or 1.9 ** min(self.dimensions, 40)
        return min(self.stratum_size, per_neighbour * doubling)


class Kernel(NamedTuple):
    """A kernel, whose file is imported only when it is used."""

    description: str
    module: str
    name: str
    nanoseconds: Callable[[Job], float]

    def seconds(self, job: Job) -> float:
        """A rough time, fitted on two cores."""
        return 2e-9 * self.nanoseconds(job) / job.threads

    def load(self) -> Builder:
        """The class of its indexes, which takes the points, their strata, and the threads."""
        return cast(Builder, getattr(importlib.import_module(self.module), self.name))


def _tree(job: Job) -> float:
    return 120 * job.points + job.queries * (350 + (4 + 0.5 * job.dimensions) * job.visited(13))


def _products(job: Job) -> float:
    each = 1500 + 0.025 * job.stratum_size + (0.2 + 0.015 * job.dimensions) * job.visited(40)
    return 1.5e6 * job.strata + 40 * job.dimensions * job.points + job.queries * each


def _compiled_tree(job: Job) -> float:
    return 25 * job.points + job.queries * (80 + (0.5 + 0.15 * job.dimensions) * job.visited(13))


TREE = Kernel("SciPy's KD-tree", "nnquery._search.tree", "TreeIndex", _tree)
SORTED = Kernel(
    "sorted search",
    "nnquery._search.line",
    "SortedIndex",
    lambda job: 40 * job.points + 80 * job.queries,
)
PRODUCTS = Kernel("blocked matrix products", "nnquery._search.products", "ProductIndex", _products)
COMPILED_TREE = Kernel(
    "compiled tree (Numba)", "nnquery._search.compiled.tree", "CompiledTreeIndex", _compiled_tree
)
COMPILED_SORTED = Kernel(
    "compiled sorted search (Numba)",
    "nnquery._search.compiled.line",
    "CompiledLineIndex",
    lambda job: 15 * job.points + 25 * job.queries,
)
