"""Run the study and print its tables. Finished pieces are kept, so a stopped run resumes."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl
from tqdm import tqdm

from benchmarks.study import tables, trials
from benchmarks.study.designs import DESIGNS

REPETITIONS = 1_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", help=f"all by default: {', '.join(DESIGNS)}")
    parser.add_argument("--repetitions", type=int, default=REPETITIONS)
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("benchmarks/output/study"),
        help="where the pieces are kept; empty it after a change to the code",
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    pieces = [
        (arguments.folder, name, start)
        for start in range(0, arguments.repetitions, trials.PIECE)
        for name in arguments.designs or DESIGNS
    ]
    # The tables are small, so a process for each core beats threads.
    for variable in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(trials.store, *p) for p in pieces if not trials.paths(*p)[-1].exists()]
        for job in tqdm(jobs, disable=None):
            job.result()
    files = zip(*(trials.paths(*piece) for piece in pieces), strict=True)
    print(tables.report(*(pl.read_parquet(list(paths)) for paths in files)))


if __name__ == "__main__":
    main()
