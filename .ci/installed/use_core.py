"""Runs a Polars query, a SQL query and the command, where nnquery is installed with no extra."""

import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import polars as pl

import nnquery

warnings.simplefilter("error")
assert Path(nnquery.__file__).is_relative_to(sys.prefix), "this is not the installed package"
assert not any(map(find_spec, ["altair", "dask", "numba", "pandas", "sklearn"]))

# The recipients borrow 10, 20, 20 and 50.
people = pl.DataFrame({"age": [20, 30, 70, 21, 29, 32, 60], "income": [10, 20, 50, *[None] * 4]})
people.write_csv("people.csv")
SQL = "SELECT avg(income) AS mean FROM nnw_missing('{}', 'income', ['age'])"

query = people.nnw.missing("income", on="age")
assert query.select(pl.col("income").mean()).item() == 25
assert "age" in str(query.diagnose())
with warnings.catch_warnings(action="ignore", category=nnquery.ReliabilityWarning):
    assert query.with_intervals().select(pl.col("income").mean())["income_se"].item() > 0

assert nnquery.sql(SQL.format("people")).fetchall() == [(25,)]

command = ["nnquery", "--format", "csv", SQL.format("people.csv")]
assert subprocess.check_output(command, text=True).split() == ["mean", "25.0"]
