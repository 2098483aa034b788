"""Diagnoses a match: what `query.diagnose()` and `nnw_diagnose` return."""

from functools import partial

from nnquery import _progress
from nnquery._diagnostics.diagnosis import diagnoses
from nnquery._diagnostics.predictors import Schema
from nnquery._diagnostics.report import Report
from nnquery._planning.plan import Plan
from nnquery._table.interface import Table

__all__ = ["Report", "diagnose"]


def diagnose(plan: Plan, table: Table, schema: Schema) -> Report:
    """Carry out a plan's matches and examine them. What a query would warn of is in the verdict."""
    with _progress.watched():
        return Report(_progress.interruptible(partial(diagnoses, plan, table, schema)))
