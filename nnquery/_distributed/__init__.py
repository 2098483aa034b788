"""Runs a plan on a Dask cluster. Dask does all the scheduling, retrying and moving of data.

There are two ways. Either this process gathers the donors and sends their index to each worker
(`table`), or the donors are split by stratum, and never meet (`split`).
"""

from contextlib import closing

from nnquery import _progress
from nnquery._answers.outputs import result_of
from nnquery._distributed import sharding
from nnquery._distributed.jobs import check_client
from nnquery._distributed.split import DaskRunner
from nnquery._distributed.table import ClusterTable
from nnquery._errors import listing
from nnquery._execution.result import Result
from nnquery._execution.run import local_runner, run_matches
from nnquery._planning.plan import Plan

__all__ = ["ClusterTable", "check_client", "describe", "execute"]


def execute(plan: Plan, table: ClusterTable) -> Result:
    """Run a plan on the table's cluster."""
    with _progress.watched(), closing(table.cluster), table.cluster.cancelling():
        runner = local_runner(plan, table) if _obstacle(plan) else DaskRunner(plan, table)
        return result_of(run_matches(runner, table))


def describe(plan: Plan) -> str:
    """Where the donors are held."""
    if (obstacle := _obstacle(plan)) is None:
        return (
            f"donors are split by {listing(plan.options.exact)}, into shards of whole strata and "
            f"about {sharding.SHARD_DONORS:,} donors"
        )
    return f"donors are gathered here and sent to each worker, so they must fit in each: {obstacle}"


def _obstacle(plan: Plan) -> str | None:
    """Why the donors cannot be split."""
    if not plan.options.exact:
        return "there is no `exact` to split them by"
    if plan.options.scale == "learned":
        return "one model is learned from all the strata"
    if plan.options.debias:
        return "`debias` balances all the strata at once"
    if any(match.crossed for match in plan.matches):
        return "a regression's bias is judged on all the strata at once"
    return None
