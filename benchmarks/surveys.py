"""What a survey's design adds to a query with intervals; and R's `survey` with mice beside it.

Name cases to run only those. `r` needs Rscript, with those two packages.
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import against, in_turns, milliseconds, show, timed
from workloads import INSTALLS, WORKLOADS, load_compiled_kernels

import nnquery

CLUSTERS, REPLICATES, R_ROWS = 2_000, 80, 100_000
# Each case's workload, and whether its groups are match strata.
CASES = {"three": ("three", True), "ties": ("ties", True), "shared": ("ties", False)}
CLUSTERED = nnquery.Design(psu="psu", strata="design_stratum")
REPLICATED = nnquery.Design(replicates=r"^r\d+$", method="successive_difference")
R_SCRIPT = """
suppressMessages({library(survey); library(mice)})
people <- read.csv(commandArgs(TRUE)[1])
seconds <- system.time({
  predictors <- make.predictorMatrix(people)
  predictors[, !startsWith(names(people), "x")] <- 0
  set.seed(1)
  imputed <- mice(people, m = 5, maxit = 1, predictorMatrix = predictors, printFlag = FALSE)
  fits <- lapply(complete(imputed, "all"), function(each) {
    design <- svydesign(~psu, strata = ~design_stratum, weights = ~w, data = each, nest = TRUE)
    svyby(~y, ~group, design, svymean)
  })
  pooled <- pool.scalar(sapply(fits, coef)[1, ], sapply(fits, SE)[1, ]^2)
})[["elapsed"]]
cat(seconds, pooled$qbar, sqrt(pooled$t))
"""


def sampled(workload, rows=None, replicates=REPLICATES):
    """A workload's table, in strata of two clusters that move `y`, with replicate weights."""
    table, random = workload.table(rows), np.random.default_rng(1)
    cluster, w = random.integers(CLUSTERS, size=table.height), random.uniform(1, 3, table.height)
    factors = random.choice([0.5, 1.5], size=(replicates, CLUSTERS))
    return table.with_columns(
        y=pl.col("y") + random.normal(size=CLUSTERS)[cluster] / 2,
        w=w,
        design_stratum=cluster // 2,
        psu=cluster % 2,
        **{f"r{n}": w * each[cluster] for n, each in enumerate(factors)},
    )


def grouped_mean(workload, table, design, auto_exact=True):
    query = nnquery.all_rows(
        table, "y", workload.on, weight="w", auto_exact=auto_exact, design=design
    )
    return query.with_intervals().group_by("group").agg(pl.col("y").mean())


def measure(case):
    name, auto_exact = CASES[case]
    workload = WORKLOADS[name]
    table = sampled(workload)
    for install, kernel in INSTALLS.items():
        tasks = [
            partial(grouped_mean, workload, table, d, auto_exact)
            for d in (None, CLUSTERED, REPLICATED)
        ]
        with nnquery.configure(kernel=kernel):
            (plain, ours), (clustered, first), (replicated, second) = in_turns(*tasks)
        assert ours["y"].equals(first["y"])
        assert (ours["y"] - second["y"]).abs().max() < 1e-9
        yield {
            "workload": workload.title + ", groups share donors" * (not auto_exact),
            "install": install,
            "no design, ms": milliseconds(plain),
            "clusters and strata": against(clustered / plain, most=1.5),
            f"{REPLICATES} replicates": against(replicated / plain, most=2),
        }


def beside_r():
    """Five imputations, each of one sweep, which is all that one missing column needs."""
    workload = WORKLOADS["three"]
    table = sampled(workload, R_ROWS, replicates=0)
    with nnquery.configure(kernel=INSTALLS["default"]):
        seconds, ours = timed(partial(grouped_mean, workload, table, CLUSTERED))
    with tempfile.TemporaryDirectory() as folder:
        table.write_csv(path := Path(folder) / "people.csv")
        (script := Path(folder) / "peer.R").write_text(R_SCRIPT)
        output = subprocess.run(["Rscript", script, path], capture_output=True, check=True).stdout
    results = {
        "nnquery": (seconds, *ours.row(0)[1:3]),
        "survey with mice": map(float, output.split()),
    }
    for tool, (taken, mean, error) in results.items():
        figures = {"first group's mean": f"{mean:.3f}", "its standard error": f"{error:.4f}"}
        yield {f"{R_ROWS:,} rows": tool, "ms": milliseconds(taken), **figures}


if __name__ == "__main__":
    load_compiled_kernels()
    cases = sys.argv[1:] or [*CASES, *["r"] * bool(shutil.which("Rscript"))]
    show(row for case in cases if case != "r" for row in measure(case))
    show(beside_r() if "r" in cases else ())
