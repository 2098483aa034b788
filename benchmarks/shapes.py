"""Ordinary shapes that are hard on memory, each in a new process. Name some to run only those."""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import polars as pl
from timing import against, show
from workloads import WORKLOADS

import nnquery


def postcodes(rows, random):
    """A postcode for every five rows, and an age."""
    age = random.integers(18, 90, rows)
    y = np.where(random.random(rows) < 0.3, np.nan, age + random.normal(size=rows))
    table = pl.DataFrame({"age": age, "y": y, "postcode": random.integers(rows // 5, size=rows)})
    table = table.with_columns(postcode=pl.format("P{}", "postcode"))
    return table.nnw.missing("y", on=["postcode", "age"]), pl.col("y").mean()


def questionnaire(rows, random):
    """20 items on a scale of 1 to 5, each 5% missing, and their total."""
    answers = (3 + 0.8 * random.normal(size=rows) + random.normal(size=(20, rows))).round()
    answers = np.where(random.random((20, rows)) < 0.05, np.nan, answers.clip(1, 5))
    items = {f"q{number}": column for number, column in enumerate(answers)}
    table = pl.DataFrame(items | {"age": random.integers(18, 90, rows)}, nan_to_null=True)
    return table.nnw.all_rows(list(items), on="age"), pl.sum_horizontal(*items).std()


def placeholder(rows, random):
    """Every recipient has 9999999999 in one of two covariates."""
    lacks = random.random(rows) < 0.3
    x, z = np.where(lacks, 9999999999, random.integers(2, size=rows)), random.normal(size=rows)
    table = pl.DataFrame({"x": x, "z": z, "y": np.where(lacks, np.nan, z)})
    return table.nnw.missing("y", on=["x", "z"], scale="none"), pl.col("y").mean()


def medians(rows, _):
    """Medians with intervals in 50 groups, under heavy ties."""
    query = WORKLOADS["ties"].query(WORKLOADS["ties"].table(rows, groups=50))
    return query.with_intervals().group_by("group"), pl.col("y").median()


SHAPES = {
    "postcodes": 500_000,
    "questionnaire": 50_000,
    "medians": 1_000_000,
    "placeholder": 150_000,
}


def run(name, rows):
    """Print the seconds of one query, and the peak megabytes of the process."""
    warnings.simplefilter("ignore", nnquery.MatchWarning)
    for size in (1_000, rows):
        query, output = globals()[name](size, np.random.default_rng(0))
        start = time.perf_counter()
        query.agg(output) if name == "medians" else query.select(output)
    print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def measure(name):
    command = [
        sys.executable,
        "-c",
        "import sys, shapes; shapes.run(sys.argv[1], int(sys.argv[2]))",
    ]
    (before, _), (after, peak) = (
        map(float, subprocess.check_output([*command, name, str(rows)], cwd=sys.path[0]).split())
        for rows in (SHAPES[name] // 10, SHAPES[name])
    )
    return {
        "shape": globals()[name].__doc__.rstrip("."),
        "rows": f"{SHAPES[name]:,}",
        "seconds": f"{after:.1f}",
        "peak, MB": f"{peak:,.0f}",
        "over a tenth of the rows": against(after / before),
    }


if __name__ == "__main__":
    show(map(measure, sys.argv[1:] or SHAPES))
