"""Diagnoses a match: what `query.diagnose()` and `nnw_diagnose` return."""

from functools import partial

import polars as pl

from nnquery import _progress
from nnquery._diagnostics.diagnosis import diagnoses
from nnquery._diagnostics.report import Report
from nnquery._planning.plan import Plan
from nnquery._table.interface import Table

__all__ = ["Report", "diagnose", "summary_table"]


def diagnose(plan: Plan, table: Table) -> Report:
    """Carry out a plan's matches and examine them. What a query would warn of is in the verdict."""
    with _progress.watched():
        return Report(_progress.interruptible(partial(diagnoses, plan, table)))


def summary_table(plan: Plan, table: Table) -> pl.DataFrame:
    """The report's main figures and its verdict."""
    return diagnose(plan, table).summary
