"""The tables that the speed benchmarks share. Each has the missing column `y` and a `group`."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import nnquery

MISSING_SHARE, SHIFT, GROUPS = 0.3, 0.5, 10


@dataclass(frozen=True)
class Workload:
    title: str
    rows: int
    covariates: int = 0
    strata: int = 0

    @property
    def on(self):
        return [f"x{n}" for n in range(self.covariates)] or ["age", "grade", "region"]

    @property
    def exact(self):
        return ["stratum"] if self.strata else []

    def table(self, rows=None, seed=0, groups=GROUPS):
        rows = rows or self.rows
        random = np.random.default_rng(seed)
        absent = random.random(rows) < MISSING_SHARE
        if self.covariates:
            columns = {name: random.normal(size=rows) + SHIFT * absent for name in self.on}
        else:
            age = np.clip(45 + 12 * (random.normal(size=rows) + SHIFT * absent), 18, 90)
            columns = {
                "age": age.round().astype(np.int64),
                "grade": random.integers(6, size=rows),
                "region": random.integers(12, size=rows),
            }
        y = sum(columns.values()) + random.normal(size=rows)
        if self.strata:
            columns["stratum"] = random.integers(self.strata, size=rows)
        columns["group"] = random.integers(groups, size=rows)
        return pl.DataFrame(columns).with_columns(y=pl.Series(y).set(pl.Series(absent), None))

    def query(self, table, **options):
        """The peers borrow across groups, so `auto_exact` is off: all do the same work."""
        return nnquery.missing(
            table, "y", on=self.on, exact=self.exact, auto_exact=False, **options
        )

    def grouped_mean(self, table, **options):
        return self.query(table, **options).group_by("group").agg(pl.col("y").mean())

    def sql_arguments(self, table):
        return f"'{table}', 'y', {self.on}" + (f", exact := {self.exact}" if self.exact else "")


def check_agreement(ours, theirs, tolerance=1e-9):
    """Fail unless two tables of grouped means are the same."""
    ours, theirs = ours.sort("group"), theirs.sort("group")
    assert_frame_equal(ours, theirs, rel_tol=0, abs_tol=tolerance)


def load_compiled_kernels():
    """Once loaded, they are chosen wherever they win."""
    with nnquery.configure(kernel="compiled"):
        for name in ("one", "three"):
            WORKLOADS[name].grouped_mean(WORKLOADS[name].table(1_000))


# The setting that gives each install's kernels, where the extra `fast` is installed.
INSTALLS = {"default": "uncompiled", "fast": "auto"}
WORKLOADS = {
    "one": Workload("1 covariate", 1_000_000, 1),
    "three": Workload("3 covariates", 1_000_000, 3),
    "eight": Workload("8 covariates", 200_000, 8),
    "wide": Workload("24 covariates", 20_000, 24),
    "ties": Workload("heavy ties", 1_000_000),
    "strata": Workload("30,000 strata", 1_000_000, 2, strata=30_000),
}
