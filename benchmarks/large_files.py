"""The Parquet files that the benchmarks of scale read. Each is written once, and kept."""

from pathlib import Path

import numpy as np
import polars as pl

COVARIATES = ["x0", "x1", "x2"]
FILE_ROWS = 4_000_000
REGIONS, PSUS = 10, 2_000


def large_files(directory, donors, recipients):
    """The paths of a file of donors, and of enough files of recipients."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    paths = [_written(directory / f"donors-{donors}.parquet", donors, 0, has_value=True)]
    for number, start in enumerate(range(0, recipients, FILE_ROWS), 1):
        rows = min(FILE_ROWS, recipients - start)
        path = directory / f"recipients-{number}-{rows}.parquet"
        paths.append(_written(path, rows, number, has_value=False))
    return paths


def _written(path, rows, seed, has_value):
    if not path.exists():
        rng = np.random.default_rng(seed)
        x = rng.normal(0 if has_value else 0.2, size=(len(COVARIATES), rows))
        y = x.sum(axis=0) + rng.normal(size=rows) if has_value else pl.lit(None, pl.Float64)
        frame = pl.DataFrame(dict(zip(COVARIATES, x, strict=True)))
        psu = rng.integers(PSUS, size=rows)
        frame = frame.with_columns(y=y, psu=psu, region=psu % REGIONS)
        unfinished = path.with_suffix(".part")
        frame.write_parquet(unfinished, compression="snappy")
        unfinished.rename(path)
    return str(path)
