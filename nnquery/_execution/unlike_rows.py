"""Judges the recipients of a learned match on the covariates that matter.

Past the donors' range, or in a gap that no donor has, a prediction stays flat, so it would not show
that they are unlike the donors. Nor did the score of being a recipient see a kept match's new rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap

import numpy as np
import polars as pl

from nnquery._arrays import Ints
from nnquery._execution.blocks import PlannedBlock
from nnquery._execution.cells import Cells
from nnquery._execution.distances import TableInHand
from nnquery._execution.dividing import lacked_by_most
from nnquery._execution.first_pass import RowCounts
from nnquery._execution.unseen_times import unseen_times
from nnquery._execution.unused_covariates import unused_covariates
from nnquery._findings import Finding
from nnquery._findings.learning import (
    AbsentCovariate,
    RecipientsInClusters,
    UnknownValues,
    UnusedCovariates,
)
from nnquery._learning.grids import gaps_in
from nnquery._matching.learned.absent_covariates import absent_covariates, leaned_on
from nnquery._matching.learned.axes import Learned, LearnedAxes
from nnquery._matching.learned.columns import Reader
from nnquery._matching.learned.level_odds import Names
from nnquery._matching.learned.thin_effects import shared_errors
from nnquery._matching.learned.unknown_values import ValueTally
from nnquery._matching.margins import Margins
from nnquery._matching.support import Exposure, Support
from nnquery._planning.plan import Plan
from nnquery._table.batches import Batch, keep_rows
from nnquery._thresholds import LEAST_IMPORTANCE, MOST_JUDGED


@dataclass(frozen=True)
class _Tally:
    """One block's recipients: their values, their exposure and their gaps."""

    values: ValueTally
    exposure: Exposure | None
    gaps: Ints

    def __add__(self, other: "_Tally") -> "_Tally":
        exposure = self.exposure and other.exposure and self.exposure + other.exposure
        return _Tally(self.values + other.values, exposure, self.gaps + other.gaps)


def unlike_rows(
    plan: Plan, blocks: Sequence[PlannedBlock], counts: RowCounts, cells: Cells, table: TableInHand
) -> Iterator[Finding]:
    """How they differ from the donors in covariates that are not in the distance themselves."""
    are_new = table.fitted.new_rows is not None
    told = lacked_by_most(plan, counts.patterns, counts.sizes, cells)
    for block in blocks:
        if not isinstance(axes := block.metric.axes, LearnedAxes) or table.donors is None:
            continue
        learned, recipients = axes.learned, int(cells.rows[block.cells].sum())
        told += (each for each in learned.findings if isinstance(each, AbsentCovariate))
        if are_new:
            yield from unseen_times(learned.covariates, block, cells, table)
        reads_effects = are_new or (bool(learned.effects) and plan.takes_rows_as_independent)
        donors, shares = _that_matter(axes, block, cells, table)
        if not (names := list(shares)) and not reads_effects:
            continue
        support = None
        if are_new and names:
            plain = table.fitted.axes(tuple(names[:MOST_JUDGED]))
            support = Support(plain, Margins.of(plain, plain.encode(donors), np.ones(len(donors))))
        tally = table.batches.total(partial(_tally, learned, support, names, block, cells))
        thin, reader = set[Names](), learned.covariates.reader
        if are_new:
            thin = tally.values.too_little_known(learned, recipients)
            yield from map(UnknownValues, sorted(set(starmap(reader.sources, thin))))
        if plan.takes_rows_as_independent and not learned.doubts:
            lenders = counts.rows(cells.patterns.is_donor(counts.patterns, block.match.columns))
            of_donors = min(1 / plan.options.k + recipients / max(lenders, 1), 1)
            shared = shared_errors(learned, tally.values.new, recipients, of_donors) - thin
            # A value of `exact` that no donor has leaves its rows unmatched.
            borrowed = (each for each in shared if not set(each) <= set(plan.options.exact))
            yield from map(RecipientsInClusters, sorted(starmap(reader.shown, borrowed)))
        outside = list(support.findings(tally.exposure)) if support and tally.exposure else []
        yield from outside
        lacking = _gaps(reader, names, donors) / max(donors.height, 1)
        gaps = zip(names, tally.gaps.tolist(), lacking, strict=True)
        absent = absent_covariates(gaps, recipients)
        untold = [each for each in absent if all(o.column != each.column for o in outside)]
        leaned = leaned_on(untold, recipients, learned, shares)
        told += (replace(each, is_of_pattern=len(blocks) > 1) for each in leaned)
    if unused := unused_covariates(plan, blocks, cells, table):
        yield UnusedCovariates(tuple(unused), min(unused.values()), are_new)
    yield from AbsentCovariate.each_once(each for each in told if each.column not in unused)


def _that_matter(
    axes: LearnedAxes, block: PlannedBlock, cells: Cells, table: TableInHand
) -> tuple[pl.DataFrame, dict[str, float]]:
    """A block's donors, and the importance of each covariate that is worth judging."""
    assert table.donors is not None
    scaling, learned = table.fitted.scaling, axes.learned
    on = set(learned.often_absent if table.fitted.new_rows is None else scaling.options.on)
    if not (on := on - axes.close_names):
        return table.donors.clear(), {}
    donors = table.donors_of(cells.patterns, block.match.columns, block.pattern)
    shares = scaling.learning.importances(learned, donors).items()
    found = {n: share for n, share in shares if share >= LEAST_IMPORTANCE and n in on}
    # Nothing was learned of a constant, so it may matter wherever it changes.
    return donors, found | {n: 0.0 for n in sorted(on) if scaling.profile(n).is_constant}


def _tally(
    learned: Learned,
    support: Support | None,
    names: Sequence[str],
    block: PlannedBlock,
    cells: Cells,
    batch: Batch,
) -> _Tally:
    recipients = keep_rows(batch.covered, block.cells[cells.of(batch)])
    return _Tally(
        ValueTally.of(learned, recipients),
        support.exposure(support.axes.encode(recipients)) if support else None,
        _gaps(learned.covariates.reader, names, recipients),
    )


def _gaps(reader: Reader, names: Sequence[str], frame: pl.DataFrame) -> Ints:
    return np.array([gaps_in(reader.read(frame, name)).sum() for name in names])
