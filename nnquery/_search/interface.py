"""What every search kernel provides. Kernels know arrays and nothing else."""

from typing import NamedTuple, Protocol

from nnquery._arrays import Floats, Ints

# Wider than the matcher's tie tolerance, so that a kernel's rounding can hide no tie.
RELATIVE_SLACK = 1e-10
ALL = 2**62


class Candidates(NamedTuple):
    """Query `i` has the candidates `points[offsets[i]:offsets[i + 1]]`, in any order."""

    offsets: Ints
    points: Ints


class Index(Protocol):
    """Points that can be searched, many times, from several threads, and after pickling."""

    def search(
        self, queries: Floats, strata: Ints | None, k: int, slack: Floats, most: int = ALL
    ) -> Candidates:
        """Find each query's k nearest points in its own stratum, and all that may tie with them.

        With `d` the Euclidean distance to the k-th nearest point (or to the furthest, in a
        stratum of fewer), the candidates hold, once each, every point of the stratum within
        `d * (1 + RELATIVE_SLACK) + slack[i]`. A few further points of the stratum do no harm:
        the matcher measures again wherever it has a choice to make.

        Args:
            queries: finite coordinates, of shape (queries, dimensions).
            strata: each query's stratum, which holds at least one point; None if the index
                was built without strata.
            k: at least 1.
            slack: each query's allowance for the rounding of its coordinates.
            most: the kernel may give up on a query, and give it no candidate, if it may have
                more than so many, which is at least k. So a query that is far from every point,
                and to which they all look alike, stays cheap.

        Raises:
            LimitError: before storing more than `_limits.LINKS` candidates.
        """
        ...
