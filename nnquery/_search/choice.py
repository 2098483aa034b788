"""The choice of a kernel, by the setting and the shape of the job. Only speed rests on it."""

import math
import sys
from importlib.util import find_spec

import numpy as np

from nnquery import _settings
from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError, warn
from nnquery._extras import require
from nnquery._search.candidates import stratum_sizes
from nnquery._search.crowding import crowding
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

# Loading Numba takes about half a second, once in a process. A job that saves this much repays it
# within a few dozen queries.
_SAVING_WORTH_LOADING = 0.02
# A job that matrix products would finish sooner than this is not worth a closer look.
_SECONDS_WORTH_PROBING = 0.02

_numba_failed = False


def builder_for(points: Floats, strata: Ints | None, queries: int) -> Builder:
    """The class of index for these points and about so many queries."""
    global _numba_failed
    sizes = stratum_sizes(strata, len(points))
    typical = float(np.square(sizes).sum() / len(points))
    job = Job(len(points), points.shape[1], queries, int(np.count_nonzero(sizes)), typical)
    if _worth_probing(job):
        job = job._replace(crowding=crowding(points, min(max(queries, 2_000), 50_000)))
    kernel = _choose(job)
    if _settings.current().kernel == "auto" and kernel is _compiled(job):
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
            jobs += [job, job._replace(crowding=1)] if _worth_probing(job) else [job]
    names = list(dict.fromkeys(_choose(job).description for job in jobs))
    return names[0] if len(names) == 1 else f"{' or '.join(names)}, by the shape of the data"


def _worth_probing(job: Job) -> bool:
    """Whether products suit the job's shape, though easy points would suit a tree far better."""
    return (
        _settings.current().kernel in ("auto", "uncompiled")
        and _uncompiled(job) is PRODUCTS
        and PRODUCTS.seconds(job) > _SECONDS_WORTH_PROBING
    )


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
    needed = 0 if compiled.module in sys.modules else _SAVING_WORTH_LOADING
    repays = plain.seconds(job) - compiled.seconds(job) > needed
    return compiled if repays and not _numba_failed and find_spec("numba") else plain


def _uncompiled(job: Job) -> Kernel:
    if job.dimensions == 1:
        return SORTED
    return min(TREE, PRODUCTS, key=lambda kernel: kernel.seconds(job))


def _compiled(job: Job) -> Kernel:
    return COMPILED_SORTED if job.dimensions == 1 else COMPILED_TREE
