"""The choice of a kernel, by the setting and the shape of the job. Only speed rests on it."""

import math

import numpy as np

from nnquery import _settings
from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError, warn
from nnquery._extras import require
from nnquery._search.candidates import stratum_sizes
from nnquery._search.doubling import doubling
from nnquery._search.kernels import (
    COMPILED_SORTED,
    COMPILED_TREE,
    PRODUCTS,
    SORTED,
    TREE,
    Builder,
    Job,
    Kernel,
)
from nnquery._search.loading import Loading

# A job that would finish sooner than this is not worth a closer look at its points.
_SECONDS_WORTH_PROBING = 0.02
_LOADING = {
    COMPILED_TREE: Loading(COMPILED_TREE.module, "tree_search.search"),
    COMPILED_SORTED: Loading(COMPILED_SORTED.module, "line._search"),
}

_numba_failed = False


def builder_for(points: Floats, strata: Ints | None, queries: int, threads: int) -> Builder:
    """The class of index for these points and about so many queries."""
    global _numba_failed
    sizes = stratum_sizes(strata, len(points))
    typical = float(np.square(sizes).sum() / len(points))
    job = Job(len(points), points.shape[1], queries, int(np.count_nonzero(sizes)), typical)
    job = job._replace(threads=threads)
    if _worth_probing(job):
        job = job._replace(doubling=doubling(points, min(max(queries, 2_000), 50_000)))
    kernel, compiled = _choose(job), _compiled(job)
    if _settings.current().kernel == "auto":
        if kernel is not compiled:
            _LOADING[compiled].forgo(_saving(job))
            return kernel.load()
        try:
            return kernel.load()
        except ImportError as error:  # Often a Numba that another package left, or an older one.
            _numba_failed = True
            warn([f"Numba cannot be used, so searches are slower: {error}"], RuntimeWarning)
    return _choose(job).load()


def describe(dimensions: int, rows: int | None, stratified: bool) -> str:
    """The kernel for a typical job of so many rows, or each one that the data may call for."""
    if dimensions == 0:
        return "none needed"
    jobs = []
    for size in [1e3, 1e5, 1e7] if rows is None else [max(rows, 2)]:
        points = 0.7 * size
        for strata in [1, math.ceil(points / 30)] if stratified else [1]:
            job = Job(points, dimensions, size - points, strata, points / strata)
            jobs += [job, job._replace(doubling=1)] if _worth_probing(job) else [job]
    names = list(dict.fromkeys(_choose(job).description for job in jobs))
    return names[0] if len(names) == 1 else f"{' or '.join(names)}, by the shape of the data"


def _worth_probing(job: Job) -> bool:
    """Whether the choice would be a costly mistake if the points turned out to be easy."""
    if job.dimensions == 1 or _settings.current().kernel not in ("auto", "uncompiled"):
        return False
    if _uncompiled(job) is PRODUCTS:
        return PRODUCTS.seconds(job) > _SECONDS_WORTH_PROBING
    return _choose(job) is COMPILED_TREE and _choose(job._replace(doubling=1)) is TREE


def _choose(job: Job) -> Kernel:
    setting = _settings.current().kernel
    if setting == "sorted" and job.dimensions > 1:
        raise InputError(
            f"The kernel 'sorted' searches one coordinate, and this match has {job.dimensions}. "
            "Choose another, or let nnquery choose, with nnquery.configure(kernel='auto')."
        )
    if setting == "compiled":
        require("numba", "fast")
    compiled, plain = _compiled(job), _uncompiled(job)
    if setting != "auto":
        pinned = {"tree": TREE, "sorted": SORTED, "products": PRODUCTS, "compiled": compiled}
        return pinned.get(setting, plain)
    return compiled if not _numba_failed and _LOADING[compiled].repays(_saving(job)) else plain


def _saving(job: Job) -> float:
    return _uncompiled(job).seconds(job) - _compiled(job).seconds(job)


def _uncompiled(job: Job) -> Kernel:
    if job.dimensions == 1:
        return SORTED
    return min(TREE, PRODUCTS, key=lambda kernel: kernel.seconds(job))


def _compiled(job: Job) -> Kernel:
    return COMPILED_SORTED if job.dimensions == 1 else COMPILED_TREE
