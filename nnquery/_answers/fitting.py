"""Fits a match that is kept."""

from functools import partial

from nnquery import _progress
from nnquery._execution.run import Run, run_matches
from nnquery._execution.runner import LocalRunner
from nnquery._execution.shard import Shard
from nnquery._matching.fitted import Cache
from nnquery._planning.plan import Plan
from nnquery._settings import current
from nnquery._table.batches import ScannedBatches
from nnquery._table.interface import Table


def fit_match(plan: Plan, table: Table, *, is_detailed: bool = False) -> tuple[Run, Shard]:
    """Scale a table that is in memory, index its donors, and link the recipients of a bare plan.

    The run's `fitted` keeps all three, for any `KeptTable` that has the same rows.
    """
    threads, cache = current().threads or table.threads, Cache()
    runner = LocalRunner(plan, ScannedBatches(plan, table, whole=True), threads)
    with _progress.watched():
        fit = partial(run_matches, runner, table, is_detailed=is_detailed, cache=cache)
        run = _progress.interruptible(fit)
    cache.pin()
    return run, runner.shard
