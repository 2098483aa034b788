"""The donors' weights, as a bare array."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery import _progress
from nnquery._aggregates.summary import snap_to_whole
from nnquery._answers.overcorrection import raking_findings
from nnquery._arrays import Floats, Ints
from nnquery._execution.run import Run, run_locally
from nnquery._execution.shard import Shard
from nnquery._findings import Findings
from nnquery._planning.options import Options
from nnquery._planning.plan import Field, Plan, PlannedMatch, scan_name
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Query
from nnquery._table.batches import ROW, keep_rows, weights_of
from nnquery._table.interface import Table


class DonorWeights(NamedTuple):
    """The donors' row numbers in a table of `scanned` rows, and the weight that each carries.

    Attributes:
        columns: their values of the columns that the match read.
    """

    scanned: int
    rows: Ints
    weights: Floats
    columns: dict[Field, pl.Series]
    findings: Findings


def bare_plan(options: Options, columns: tuple[str, ...] | None = None) -> Plan:
    """The plan of a match alone, with no question asked of it.

    Args:
        columns: for `onto`, the missing columns that donors must have. It needs none unless told.
    """
    if options.source == "weights":
        options = replace(options, source="missing")
    plan = make_plan(Query(options))
    return plan if columns is None else replace(plan, matches=(PlannedMatch(columns, ()),))


def weigh_donors(plan: Plan, table: Table) -> DonorWeights:
    """The weights of the donors alone, which take no memory for the recipients."""
    with _progress.watched():
        return weights_in(*_progress.interruptible(partial(run_locally, plan, table)))


def weights_in(run: Run, shard: Shard) -> DonorWeights:
    """The weights of the donors of a run's only match."""
    options, (match,) = run.plan.options, run.plan.matches
    findings, weights = match_findings(run, shard), np.zeros(shard.donors.height)
    for block, amounts in zip(
        shard.blocks, shard.block_weights(match, corrected=True), strict=True
    ):
        weights[block.rows] += amounts
    if options.rows == "all":
        own = weights_of(options, shard.donors)
        weights += 1 if own is None else own
    is_donor = shard.is_donor(match)
    donors, weights = keep_rows(shard.donors, is_donor), weights[is_donor]
    return DonorWeights(
        run.counts.scanned,
        donors[ROW].to_numpy(),
        snap_to_whole(weights) if options.weight is None else weights,
        {Field(name): donors[scan_name(name)] for name in run.plan.match_columns},
        findings,
    )


def match_findings(run: Run, shard: Shard) -> Findings:
    """What the user must be told of a run's only match, corrected for all its recipients."""
    corrections = shard.corrections(run.plan.matches[0], np.ones(run.cells.size, dtype=np.bool_))
    return Findings([*run.findings(), *raking_findings(corrections.values())])
