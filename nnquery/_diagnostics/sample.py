"""A sample of one match's donors and recipients, with the table's other columns too."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from nnquery import _progress
from nnquery._execution.run import Run
from nnquery._planning.plan import Field, PlannedMatch, scan_name
from nnquery._table.batches import PATTERN, ROW, Batch, is_covered, passes_all, scanned_fields
from nnquery._table.interface import Table
from nnquery._thresholds import SAMPLED_FOR_REPORT

_PRIORITY = "priority"


def draw_sample(
    run: Run, match: PlannedMatch, table: Table, others: Sequence[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Scanned rows of donors, and of recipients that the query keeps. It is a pass of its own."""
    plan, patterns, generator = run.plan, run.cells.patterns, np.random.default_rng(0)
    fields = scanned_fields(plan) | {scan_name(name): Field(name) for name in others}
    filters = plan.donor_filters_of(match)
    samples: list[list[pl.DataFrame]] = [[], []]
    for scanned in table.scan(fields):
        _progress.pulse()
        # One stream of draws, so that the sample does not depend on the batches.
        priorities, frame = generator.random(scanned.height), Batch(plan, scanned).frame
        frame = frame.with_columns(pl.Series(_PRIORITY, priorities).gather(frame[ROW]))
        pattern = frame[PATTERN].to_numpy()
        borrows = is_covered(plan, frame) & ~patterns.is_complete(pattern, match.columns)
        passes = passes_all(plan, filters, frame)
        sides = patterns.is_donor(pattern, match.columns) & passes, borrows & passes
        for held, rows in zip(samples, sides, strict=True):
            joined = pl.concat([*held, frame.filter(rows)], how="vertical_relaxed")
            held[:] = [joined.bottom_k(SAMPLED_FOR_REPORT, by=_PRIORITY)]
    (donors,), (recipients,) = samples
    return donors, recipients
