"""Time an RBF KLIEP fit against skada's, at the same centres and width.

    python benchmarks/density_ratio.py [--rows 100000] [--columns 2 5 10] [--repeats 5]

It exits with status 1 if a target is missed. Run it on a machine that is otherwise idle.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
from skada import KLIEPReweightAdapter
from sklearn.metrics.pairwise import rbf_kernel

from nnquery.density_ratio import KLIEP

SPEED_TARGET = 5.0
# Four times the rows may take this many times the memory. Quadratic growth would take 16.
GROWTH_TARGET = 4.4
CENTERS = 100
# skada's fit searches nothing, so the fit that is compared with it has a fixed ridge.
RIDGE = 1e-3
# Long enough for the previous contender's BLAS threads to stop spinning.
PAUSE = 0.15


def draw(rows: int, columns: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A numerator from N(0.5, 0.8^2) and a denominator from N(0, 1), in each column."""
    random = np.random.default_rng(seed)
    return random.normal(0.5, 0.8, (rows, columns)), random.normal(0, 1, (rows, columns))


def median_seconds(tasks: list[Callable[[], object]], repeats: int) -> np.ndarray:
    """The tasks take turns, so that a change in the machine's speed affects them alike."""
    seconds = np.empty((repeats, len(tasks)))
    for repeat, task in np.ndindex(seconds.shape):
        time.sleep(PAUSE)
        began = time.perf_counter()
        tasks[task]()
        seconds[repeat, task] = time.perf_counter() - began
    return np.median(seconds, axis=0)


def peak_megabytes(task: Callable[[], object]) -> float:
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def objective(ratio: Callable[[np.ndarray], np.ndarray], numerator, denominator) -> float:
    """KLIEP's objective, with the ratio normalised on these rows. Higher is better."""
    return float(np.log(ratio(numerator)).mean() - np.log(ratio(denominator).mean()))


def compare(rows: int, columns: int, repeats: int) -> bool:
    numerator, denominator = draw(rows, columns, seed=0)
    stacked, domains = np.vstack([denominator, numerator]), np.repeat([1, -1], rows)
    width = columns**0.5
    peer = KLIEPReweightAdapter(gamma=1 / (2 * width**2), n_centers=CENTERS, random_state=0)
    peer.fit(stacked, sample_domain=domains)
    shared = {"centers": peer.centers_, "width": width, "standardize": False}
    ours = KLIEP("rbf", ridge=RIDGE, **shared).fit(numerator, denominator)
    searching = KLIEP("rbf", ridge="cv", **shared)
    fits = [
        lambda: peer.fit(stacked, sample_domain=domains),
        lambda: ours.fit(numerator, denominator),
    ]
    seconds = [
        *median_seconds(fits, repeats),
        *median_seconds([lambda: searching.fit(numerator, denominator)], 1),
    ]
    ratios = {
        "skada": lambda z: rbf_kernel(z, peer.centers_, gamma=peer.best_gamma_) @ peer.alpha_,
        f"nnquery, ridge={RIDGE}": ours.predict,
        "nnquery, ridge='cv'": searching.predict,
    }
    held_out = draw(rows, columns, seed=1)
    scores = [objective(ratio, *held_out) for ratio in ratios.values()]
    best = columns * (-np.log(0.8) + (0.8**2 + 0.5**2 - 1) / 2)
    print(f"\n{rows:,} rows a sample, {columns} columns; the true ratio's objective is {best:.3f}")
    for name, spent, score in zip(ratios, seconds, scores, strict=True):
        print(f"  {name:22}{spent:7.3f} s {seconds[0] / spent:5.1f}x   held out {score:.3f}")
    fast = verdict(f"{SPEED_TARGET:g}x faster", seconds[0] / seconds[1] >= SPEED_TARGET)
    return verdict("no worse held out", scores[1] >= scores[0]) and fast


def memory_is_linear(rows: int) -> bool:
    print("\nPeak memory of a fit, 5 columns")
    peaks = []
    for size in (rows, 4 * rows):
        samples = draw(size, 5, seed=0)
        model = KLIEP("rbf", centers=CENTERS, width=5**0.5, ridge=RIDGE)
        peaks.append(peak_megabytes(lambda: model.fit(*samples)))  # noqa: B023
        print(f"  {size:,} rows a sample: {peaks[-1]:.0f} MB")
    return verdict("linear in rows", peaks[1] / peaks[0] <= GROWTH_TARGET)


def verdict(target: str, met: bool) -> bool:
    print(f"  {target}: {'met' if met else 'MISSED'}")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000, help="in each sample")
    parser.add_argument("--columns", type=int, nargs="+", default=[2, 5, 10])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    met = [compare(options.rows, columns, options.repeats) for columns in options.columns]
    return int(not all([*met, memory_is_linear(options.rows)]))


if __name__ == "__main__":
    raise SystemExit(main())
