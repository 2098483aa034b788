"""Time `shift.weights` against skada's nearest-neighbour weights.

    python -m benchmarks.shift [--rows 100000] [--columns 1 2 5] [--kernel auto]

It exits with status 1 if a target is missed. Run it on a machine that is otherwise idle.
"""

import argparse
import tracemalloc
import warnings

import numpy as np
from skada import NearestNeighborReweightAdapter

import nnquery
from benchmarks.timing import best_time, show, warm_time
from nnquery import shift

SPEED_TARGET = 3.0
# Four times the rows may take this many times the memory. Quadratic growth would take 16.
GROWTH_TARGET = 4.4


def draw(rows, columns):
    """A source from N(0, 1) and a target from N(0.5, 0.8^2), in each column."""
    random = np.random.default_rng(0)
    return random.normal(0, 1, (rows, columns)), random.normal(0.5, 0.8, (rows, columns))


def compare(rows, columns):
    source, target = draw(rows, columns)
    stacked, domains = np.vstack([source, target]), np.repeat([1, -1], rows)
    found = {}

    def peer():
        adapter = NearestNeighborReweightAdapter(n_jobs=-1).fit(stacked, sample_domain=domains)
        found["skada"] = adapter.compute_weights(stacked, sample_domain=domains)[:rows]

    def ours():
        # skada does not scale the columns, and the two should do the same job.
        found["nnquery"] = shift.weights(source, target, scale="none")

    theirs, mine = best_time(peer, budget=1.0), warm_time(ours, budget=0.4)
    return {
        "columns": columns,
        "skada, ms": 1e3 * theirs,
        "nnquery, ms": 1e3 * mine,
        "ratio": theirs / mine,
        "same weights": np.allclose(found["skada"], found["nnquery"]),
        "met": theirs / mine >= SPEED_TARGET,
    }


def peak_megabytes(rows):
    """What NumPy and Python allocate, which leaves out Polars' copy of the input."""
    tables = draw(rows, 5)
    tracemalloc.start()
    shift.weights(*tables)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000, help="in each table")
    parser.add_argument("--columns", type=int, nargs="+", default=[1, 2, 5])
    parser.add_argument("--kernel", default="auto", help='"uncompiled" is without the extra `fast`')
    options = parser.parse_args()
    nnquery.configure(kernel=options.kernel, progress=False)
    # skada makes each source row a class, which scikit-learn remarks on.
    warnings.filterwarnings("ignore", "The number of unique classes")
    results = [compare(options.rows, columns) for columns in options.columns]
    show(results)
    small, large = peak_megabytes(options.rows), peak_megabytes(4 * options.rows)
    print(f"Peak memory, 5 columns: {small:.0f} MB, and {large:.0f} MB at four times the rows")
    is_fast = all(row["met"] and row["same weights"] for row in results)
    return int(not (is_fast and large / small <= GROWTH_TARGET))


if __name__ == "__main__":
    raise SystemExit(main())
