"""How hard a set of points is for a tree, which the number of coordinates alone does not tell.

Twenty indicators or correlated columns may be as easy as three independent ones.
"""

import numpy as np

from nnquery._arrays import Floats

_PROBES = 16
_NEIGHBOURS = 4
_MOST_COORDINATES = 1 << 19


def doubling(points: Floats, sample_size: int) -> float:
    """How many times more points lie near a point, when the reach of its neighbours is doubled."""
    from scipy.spatial.distance import cdist

    sample_size = min(sample_size, _MOST_COORDINATES // points.shape[1])
    sample = points[:: -(-len(points) // sample_size)]
    counts = []
    for squares in cdist(sample[:: -(-len(sample) // _PROBES)], sample, "sqeuclidean"):
        others = squares[squares > 0]
        if len(others) > _NEIGHBOURS:
            reach = np.partition(others, _NEIGHBOURS - 1)[_NEIGHBOURS - 1]
            counts.append(np.count_nonzero(others <= 4 * reach) / np.count_nonzero(others <= reach))
    return float(np.mean(counts)) if counts else 1.0
