"""Some target rows, matched to the labelled ones: their weights, and intervals of means."""

import numpy as np
import polars as pl

from nnquery._answers import bare_plan, execute
from nnquery._answers.fitting import fit_match
from nnquery._answers.weights import weights_in
from nnquery._arrays import Floats
from nnquery._errors import ReliabilityWarning
from nnquery._execution.run import KeptTable, run_locally
from nnquery._findings import by_category
from nnquery._findings.reliability import CopiedRows
from nnquery._findings.shift import PoorOverlap, not_yet_said
from nnquery._inference.overlap import Overlap, shared_donors
from nnquery._matching.fitted import FittedMatch
from nnquery._planning.options import Intervals
from nnquery._polars.scope import Scope
from nnquery._polars.steps import Steps
from nnquery._thresholds import POOR_OVERLAP, POOR_OVERLAP_OF_WEIGHTS
from nnquery.shift._pairing import Pairing


def fit_source(pairing: Pairing, outcome: Floats | None) -> FittedMatch:
    """A match whose scale is the labelled rows' alone, for any number of sets of target rows."""
    tables = pairing.tables(pairing.recipients.clear(), outcome)
    return fit_match(bare_plan(tables.options), tables.table())[0].fitted


class Matched:
    """One match, on one index.

    Args:
        outcome: for each labelled row, what a learned distance is to predict.
        kept: what `fit_source` gave. Without it the scale is that of both tables.

    Attributes:
        counts: how many of the target rows each labelled row carries.
        findings: what the user must be told. `interval` adds to it.
    """

    def __init__(
        self,
        pairing: Pairing,
        recipients: pl.DataFrame,
        outcome: Floats | None,
        kept: FittedMatch | None = None,
    ) -> None:
        self._pairing, self._recipients, self._has_new_rows = pairing, recipients, kept is not None
        tables = pairing.tables(recipients, outcome)
        plan, table = bare_plan(tables.options, tables.options.columns), tables.table()
        if kept is None:
            run, shard = fit_match(plan, table, is_detailed=True)
        else:
            run, shard = run_locally(plan, KeptTable(table, kept, True), is_detailed=True)
        self._fitted = kept or run.fitted
        self.counts, self.findings = pairing.counts_in(weights_in(run, shard))
        self.findings += pairing.judge_size(self.counts)
        linked = zip(shard.blocks, shard.totals, strict=True)
        shared = [shared_donors(b, t.flows, t.flows, run.cells.size) for b, t in linked]
        self._overlap = Overlap.of(np.sum(shared, axis=(0, 1))[None])

    def judge_overlap(self, *, has_interval: bool) -> None:
        """The bar is lower if no interval judges the bias, and no correction removes it."""
        is_guarded = has_interval or self._pairing.options.debias
        if self._overlap.at_least[0] >= (POOR_OVERLAP if is_guarded else POOR_OVERLAP_OF_WEIGHTS):
            density = float(self._overlap.estimate[0])
            self.findings.append(PoorOverlap(self._pairing.source_name, density))

    def interval(
        self, name: str, values: Floats, intervals: Intervals, widening: float
    ) -> list[float]:
        """The standard error and the limits of the target's mean of some values. NaN if none.

        A bias is no cause for doubt if it is well within the `widening` that the limits will get.
        """
        tables = self._pairing.tables(self._recipients, values)
        steps = Steps(tables, Scope(tables.schema), intervals=intervals)
        steps = steps.aggregate([pl.col(self._pairing.outcome).mean().alias(name)]).settled()
        table = KeptTable(tables.table(), self._fitted, self._has_new_rows)
        result = execute(steps.plan(), table)
        (mean,) = result.outputs
        found = [np.nan if s is None else s.to_numpy()[0] for s in (mean.se, mean.low, mean.high)]
        doubts = (
            doubt
            for doubt in by_category(result.findings).get(ReliabilityWarning, [])
            if not doubt.figures.get("errors", np.nan) * found[0] < widening / 2
            and not (
                isinstance(doubt, CopiedRows) and self._pairing.is_on_prediction(doubt.columns)
            )
        )
        self.findings += not_yet_said(doubts, self.findings)
        return found
