"""The first half of a counting sort on several threads."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from nnquery._arrays import Ints, offsets_of
from nnquery._search.batches import for_each

_SMALLEST_PART = 50_000
# One call scatters a part, and cannot be interrupted.
_LARGEST_PART = 1 << 23


def count_and_place(
    count: Callable[[slice, Ints], None], size: int, buckets: int, threads: int
) -> tuple[list[slice], Ints]:
    """Cut `range(size)` into parts, and find where each part's first item of each bucket belongs.

    `count(part, counts)` adds up how many of a part's items go to each bucket.
    """
    tasks = max(1, min(threads, size // max(_SMALLEST_PART, buckets)), -(-size // _LARGEST_PART))
    parts = [slice(*ends) for ends in pairwise(size * task // tasks for task in range(tasks + 1))]
    counts = np.zeros((tasks, buckets), dtype=np.int64)
    for_each(lambda task: count(parts[task], counts[task]), tasks, threads)
    return parts, offsets_of(counts.T.reshape(-1))[:-1].reshape(buckets, tasks).T.copy()
