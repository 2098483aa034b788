"""The list of kernels, and the choice between them. Only speed rests on it."""

import importlib
import math
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple, cast

from nnquery import _settings
from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError
from nnquery._extras import require
from nnquery._search.interface import Index

# What importing Numba and reading the cached code takes.
_LOADING_SECONDS = 0.4


class Job(NamedTuple):
    """The shape of a search."""

    points: float
    dimensions: int
    queries: float
    points_per_stratum: float


class Kernel(NamedTuple):
    """A kernel, whose file is imported only when it is used."""

    description: str
    module: str
    name: str
    seconds: Callable[[Job], float]

    def load(self) -> Callable[[Floats, Ints | None, int], Index]:
        """The class of its indexes, which takes the points, their strata, and the threads."""
        index = getattr(importlib.import_module(self.module), self.name)
        return cast(Callable[[Floats, Ints | None, int], Index], index)


# The estimates below are fitted to normal coordinates on two cores.


def _points_visited(job: Job) -> float:
    """How many points a tree measures for one query."""
    return min(job.points_per_stratum, 12 * math.pow(1.9, min(job.dimensions, 40)))


def _tree_seconds(job: Job) -> float:
    return 1e-9 * (100 * job.points + job.queries * (300 + 10 * _points_visited(job)))


def _products_seconds(job: Job) -> float:
    each = 1000 + job.points_per_stratum * (0.25 + 0.02 * job.dimensions)
    return 1e-9 * job.queries * each + 1e-4 * min(job.queries, job.points / job.points_per_stratum)


def _compiled_tree_seconds(job: Job) -> float:
    each = 50 + (1 + 0.1 * job.dimensions) * _points_visited(job)
    return 1e-9 * (20 * job.points + job.queries * each)


TREE = Kernel("SciPy's KD-tree", "nnquery._search.tree", "TreeIndex", _tree_seconds)
SORTED = Kernel(
    "sorted search",
    "nnquery._search.line",
    "SortedIndex",
    lambda job: 50e-9 * (job.points + job.queries),
)
PRODUCTS = Kernel(
    "blocked matrix products", "nnquery._search.products", "ProductIndex", _products_seconds
)
COMPILED_TREE = Kernel(
    "compiled tree (Numba)",
    "nnquery._search.compiled.tree",
    "CompiledTreeIndex",
    _compiled_tree_seconds,
)
COMPILED_SORTED = Kernel(
    "compiled sorted search (Numba)",
    "nnquery._search.compiled.line",
    "CompiledLineIndex",
    lambda job: 20e-9 * (job.points + job.queries),
)

# What compiled kernels would have saved on the searches so far. Many small jobs repay loading too.
_seconds_forgone = 0.0


def kernel_for(job: Job) -> Kernel:
    """The kernel for a job that is about to run."""
    global _seconds_forgone
    kernel = _choose(job)
    if _settings.current().kernel == "auto":
        _seconds_forgone += max(0, kernel.seconds(job) - _compiled(job).seconds(job))
    return kernel


def describe(dimensions: int, rows: int | None, stratified: bool) -> str:
    """The kernel for a typical job of so many rows, or each one that the table's shape may pick."""
    if dimensions == 0:
        return "none needed"
    kernels = [
        _choose(Job(0.7 * size, dimensions, 0.3 * size, max(1, min(0.7 * size, stratum))))
        for size in ([1e3, 1e5, 1e7] if rows is None else [rows])
        for stratum in ([math.inf, 30] if stratified else [math.inf])
    ]
    names = list(dict.fromkeys(kernel.description for kernel in kernels))
    if len(names) == 1:
        return names[0]
    return f"{' or '.join(names)}, by the size of the {'strata' if stratified else 'table'}"


def _choose(job: Job) -> Kernel:
    setting = _settings.current().kernel
    if setting == "tree":
        return TREE
    if setting == "products":
        return PRODUCTS
    if setting == "sorted":
        if job.dimensions > 1:
            raise InputError(
                f"The kernel 'sorted' searches one coordinate, and this match has {job.dimensions}."
                " Choose another with nnquery.configure(kernel='auto')."
            )
        return SORTED
    compiled = _compiled(job)
    if setting == "compiled":
        require("numba", "fast")
        return compiled
    plain = SORTED if job.dimensions == 1 else min(TREE, PRODUCTS, key=lambda k: k.seconds(job))
    saving = plain.seconds(job) - compiled.seconds(job)
    if setting == "uncompiled" or saving <= 0:
        return plain
    if compiled.module in sys.modules:
        return compiled
    repays = saving + _seconds_forgone >= _LOADING_SECONDS
    return compiled if repays and find_spec("numba") else plain


def _compiled(job: Job) -> Kernel:
    return COMPILED_SORTED if job.dimensions == 1 else COMPILED_TREE
