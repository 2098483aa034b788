"""The donors' weights, as a bare array."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nnquery import _progress
from nnquery._aggregates.summary import snap_to_whole
from nnquery._arrays import Floats, Ints
from nnquery._execution.run import RAKING_FAILED, Run
from nnquery._findings import Findings
from nnquery._planning.options import Options
from nnquery._planning.plan import Match
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Query
from nnquery._table.batches import ROW, weights_of
from nnquery._table.interface import Table


class DonorWeights(NamedTuple):
    """The donors' row numbers in a table of `scanned` rows, and the weight that each stands for."""

    scanned: int
    rows: Ints
    weights: Floats
    findings: Findings


def donor_weights(options: Options, table: Table) -> tuple[Floats, Findings]:
    """For each row of the table, the weight that it stands for; NaN unless it is a donor."""
    found = weigh_donors(options, table)
    every_row = np.full(found.scanned, np.nan)
    every_row[found.rows] = found.weights
    return every_row, found.findings


def weigh_donors(options: Options, table: Table) -> DonorWeights:
    """The weights of the donors alone, which take no memory for the recipients."""
    with _progress.watched():
        return _progress.interruptible(partial(_weigh, options, table))


def _weigh(options: Options, table: Table) -> DonorWeights:
    if options.source == "weights":
        options = replace(options, source="missing")
    run = Run(make_plan(Query(options)), table)
    (match,) = run.borrowings
    weights = borrowed_weights(run, match)
    if not all(c.converged for c in run.corrections(match, np.ones(run.cells.size, np.bool_))):
        run.findings.match.append(RAKING_FAILED)
    donors = run.survey.donors
    if options.rows == "all":
        own = weights_of(run.plan, donors)
        weights += 1 if own is None else own
    weights = snap_to_whole(weights) if options.weight is None else weights
    return DonorWeights(run.survey.scanned, donors[ROW].to_numpy(), weights, run.findings)


def borrowed_weights(run: Run, match: Match, *, corrected: bool = True) -> Floats:
    """The weight that all recipients hand to each of the survey's donors."""
    weights = np.zeros(run.survey.donors.height)
    for block, tally in run.borrowings[match].blocks:
        rows = slice(None) if block.donors is None else block.donors
        weights[rows] += block.matcher.pools.spread(tally.flows.pool, tally.flows.weight)
    everyone = np.ones(run.cells.size, dtype=np.bool_)
    for correction in run.corrections(match, everyone) if corrected else ():
        added = correction.additions(correction.coefficients.sum(axis=0, keepdims=True))[0]
        weights[correction.block.rows_of(correction.donors)] += added
    return weights
