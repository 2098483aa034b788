"""Diagnoses a match: what `query.diagnose()` and `nnw_diagnose` return."""

from functools import partial

import polars as pl

from nnquery import _progress
from nnquery._execution.engine import Table
from nnquery._planning.plan import Plan
from nnquery._report.diagnosis import diagnoses
from nnquery._report.report import Report

__all__ = ["Report", "diagnose", "summary_table"]


def diagnose(plan: Plan, table: Table) -> Report:
    """Carry out a plan's matches and examine them. What a query would warn of is in the verdict."""
    with _progress.watched():
        return Report(_progress.interruptible(partial(diagnoses, plan, table)))


def summary_table(plan: Plan, table: Table) -> pl.DataFrame:
    """The report's main figures and its verdict."""
    return diagnose(plan, table).summary
