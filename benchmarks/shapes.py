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

ITEMS, TIES = [f"q{number}" for number in range(20)], WORKLOADS["ties"]


def postcodes(rows, random):
    """A postcode for every five rows, and an age."""
    age = random.integers(18, 90, rows)
    y = np.where(random.random(rows) < 0.3, np.nan, age + random.normal(size=rows))
    table = pl.DataFrame({"age": age, "y": y, "postcode": random.integers(rows // 5, size=rows)})
    return table.with_columns(postcode=pl.format("P{}", "postcode"))


def postcode_intervals(rows, random):
    """The same, with intervals."""
    return postcodes(rows, random)


def questionnaire(rows, random):
    """20 items on a scale of 1 to 5, each 5% missing, and their total."""
    answers = (3 + 0.8 * random.normal(size=rows) + random.normal(size=(20, rows))).round()
    answers = np.where(random.random((20, rows)) < 0.05, np.nan, answers.clip(1, 5))
    items = dict(zip(ITEMS, answers, strict=True))
    return pl.DataFrame(items | {"age": random.integers(18, 90, rows)}, nan_to_null=True)


def medians(rows, _):
    """Medians with intervals in 50 groups, under heavy ties."""
    return TIES.table(rows, groups=50)


def placeholder(rows, random):
    """Every recipient has 9999999999 in one of two covariates."""
    lacks = random.random(rows) < 0.3
    x, z = np.where(lacks, 9999999999, random.integers(2, size=rows)), random.normal(size=rows)
    return pl.DataFrame({"x": x, "z": z, "y": np.where(lacks, np.nan, z)})


def columns(rows, random):
    """20 columns, each 10% missing, and the mean of each."""
    values = np.where(random.random((20, rows)) < 0.1, np.nan, random.normal(size=(20, rows)))
    x, z = random.normal(size=(2, rows))
    return pl.DataFrame(dict(zip(ITEMS, values, strict=True)) | {"x": x, "z": z})


def shops(rows, random):
    """Medians in groups of 100 rows, which share tied donors."""
    table = postcodes(rows, random).with_columns(x=random.normal(size=rows))
    shop = pl.Series(random.permutation(rows) // 100)
    return table.with_columns(shop=shop, state=pl.format("S{}", shop % 50))


def models(rows, random):
    """A regression in each such group."""
    return shops(rows, random)


def terms(rows, random):
    """One regression of 52 terms."""
    return shops(rows, random)


SHAPES = {
    "postcodes": 500_000,
    "postcode_intervals": 500_000,
    "questionnaire": 50_000,
    "medians": 1_000_000,
    "placeholder": 150_000,
    **dict.fromkeys(["columns", "shops", "models", "terms"], 200_000),
}
QUERIES = {
    "postcodes": lambda t: t.nnw.missing("y", on=["postcode", "age"]).select(pl.mean("y")),
    "postcode_intervals": lambda t: (
        t.nnw.missing("y", on=["postcode", "age"]).with_intervals().select(pl.mean("y"))
    ),
    "questionnaire": lambda t: t.nnw.all_rows(ITEMS, on="age").select(
        pl.sum_horizontal(ITEMS).std()
    ),
    "medians": lambda t: TIES.query(t).with_intervals().group_by("group").agg(pl.median("y")),
    "placeholder": lambda t: t.nnw.missing("y", on=["x", "z"], scale="none").select(pl.mean("y")),
    "columns": lambda t: t.nnw.all_rows(ITEMS, on=["x", "z"]).select(pl.col(ITEMS).mean()),
    "shops": lambda t: (
        t.nnw.all_rows("y", on="age", auto_exact=False).group_by("shop").agg(pl.median("y"))
    ),
    "models": lambda t: (
        t.nnw.all_rows("y", on=["age", "x"]).group_by("shop").regress("y", ["age", "x"])
    ),
    "terms": lambda t: t.nnw.all_rows("y", on=["age", "x"]).regress("y", ["age", "x", "state"]),
}


def run(name, rows):
    """Print the seconds of one query, and the peak megabytes of the process."""
    warnings.simplefilter("ignore", nnquery.MatchWarning)
    warnings.simplefilter("ignore", nnquery.ReliabilityWarning)
    for size in (1_000, rows):
        table = globals()[name](size, np.random.default_rng(0))
        start = time.perf_counter()
        QUERIES[name](table)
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
