"""The first pass: checks the input, counts its rows and cells, and collects the donors."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints
from nnquery._errors import InputError, counted, listing
from nnquery._execution.cells import Cells, count_cells, moved_by
from nnquery._execution.dividing import GapCounts
from nnquery._matching.scaling import TableProfile
from nnquery._planning.plan import Field, Marker, Plan, scan_name
from nnquery._table.batches import (
    PATTERN,
    ROW,
    Batch,
    add_each,
    is_covered,
    keep_rows,
    leading_rows,
    passes_all,
)
from nnquery._table.patterns import Patterns
from nnquery._table.samples import SampleCounts


@dataclass(frozen=True)
class RowCounts:
    """The table's rows, unfiltered. Those of weight 0 count only in `scanned` and `samples`."""

    scanned: int
    by_pattern: Counter[int]
    samples: tuple[SampleCounts, ...] = ()

    def __add__(self, other: "RowCounts") -> "RowCounts":
        samples = tuple(add_each(self.samples, other.samples))
        return RowCounts(self.scanned + other.scanned, self.by_pattern + other.by_pattern, samples)

    @property
    def patterns(self) -> Ints:
        """The patterns that occur."""
        return np.array(list(self.by_pattern), dtype=np.int64)

    @property
    def sizes(self) -> Floats:
        """The number of rows that have each of `patterns`."""
        return np.array(list(self.by_pattern.values()), dtype=np.float64)

    def rows(self, chosen: Bools) -> int:
        """The number of rows that have some of `patterns`."""
        return int(self.sizes[chosen].sum())


@dataclass(frozen=True)
class FirstPass:
    """What some consecutive batches hold. Row numbers count from the first of those.

    Attributes:
        gaps: empty if the dividing covariates are settled already.
        profile: None if a kept match has it already.
        donors: the rows that some match reads, in frames, each with the number of its first row.
        leading: the first recipients, up to `leading_rows`.
    """

    counts: RowCounts
    gaps: GapCounts
    profile: TableProfile | None
    cells: pl.DataFrame
    donors: list[tuple[int, pl.DataFrame]]
    leading: pl.DataFrame

    @classmethod
    def of(cls, batch: Batch, *, profiled: bool, with_gaps: bool, threads: int) -> "FirstPass":
        """Read one batch."""
        plan, profile = batch.plan, None
        if profiled:
            profile = TableProfile.of(plan.options, plan.missing_columns, batch.asked, threads)
        counts = RowCounts(batch.scanned, _count_patterns(batch), SampleCounts.of(batch))
        gaps, donors = GapCounts.of(batch) if with_gaps else GapCounts(), [(0, donors_of(batch))]
        return cls(counts, gaps, profile, count_cells(batch), donors, _leading_recipients(batch))

    def all_donors(self) -> pl.DataFrame:
        """The donors as one frame, each with its row number in the table."""
        starts, frames = zip(*self.donors, strict=True)
        if len(frames) == 1:
            return self.donors[0][1].rechunk()
        whole = pl.concat(frames, how="vertical_relaxed", rechunk=False)
        columns = {column.name: _in_one_piece(column) for column in whole.drop(ROW)}
        rows = np.repeat(np.array(starts, dtype=np.int64), [frame.height for frame in frames])
        rows += np.concatenate([frame[ROW].to_numpy() for frame in frames])
        return pl.DataFrame({ROW: rows} | columns)


def _in_one_piece(column: pl.Series) -> pl.Series:
    """NumPy gets its memory in large pages, which makes this several times quicker."""
    if column.dtype not in (pl.Float64, pl.Int64, pl.Int32) or column.has_nulls():
        return column.rechunk()
    return pl.Series(column.name, np.concatenate([part.to_numpy() for part in column.get_chunks()]))


def joined(plan: Plan, first: FirstPass, second: FirstPass) -> FirstPass:
    """The pass over two runs of batches, of which the second follows the first."""
    offset, leading = first.counts.scanned, first.leading
    if (room := leading_rows(plan) - leading.height) > 0:
        more = second.leading.head(room).with_columns(pl.col(ROW).cast(pl.Int64) + offset)
        leading = pl.concat([leading, more], how="vertical_relaxed")
    return FirstPass(
        first.counts + second.counts,
        first.gaps + second.gaps,
        first.profile and second.profile and first.profile + second.profile,
        Cells(plan, [first.cells, moved_by(second.cells, offset)]).counts(),
        first.donors + [(offset + start, rows) for start, rows in second.donors if rows.height],
        leading,
    )


def _leading_recipients(batch: Batch) -> pl.DataFrame:
    if not (most := leading_rows(batch.plan)):
        return pl.DataFrame()
    covered = batch.covered
    recipients = Patterns(batch.plan).is_recipient(covered[PATTERN].to_numpy())
    # A gather copies, where a slice would keep the whole batch alive.
    return covered[np.flatnonzero(recipients)[:most]]


def has_complete_rows(plan: Plan) -> bool:
    """Whether a covered row can have nothing to borrow, and so be read for itself."""
    options = plan.options
    if options.source == "onto":
        return bool(options.applies)
    return options.source == "all_rows" or len(options.columns) > 1


def is_kept(plan: Plan, frame: pl.DataFrame) -> Bools:
    """Whether some match reads each row: as a donor, or for itself where it was never asked."""
    patterns, pattern = Patterns(plan), frame[PATTERN].to_numpy()
    kept = np.zeros(frame.height, dtype=np.bool_)
    for match in plan.matches:
        kept |= patterns.is_donor(pattern, match.columns)
        if plan.options.applies:
            kept |= patterns.is_complete(pattern, match.columns) & is_covered(plan, frame)
    return kept & passes_all(plan, plan.donor_filters, frame)


def donors_of(batch: Batch) -> pl.DataFrame:
    """A batch's kept rows, with the columns that later steps read from them."""
    plan, frame = batch.plan, batch.frame
    fields = [
        *(stratum for match in plan.matches for stratum in match.strata),
        *plan.donor_fields,
        *plan.compared_fields,
        *plan.boundaries,
        *[Field(Marker.IS_RECIPIENT)] * (len(plan.designs) > 1),
        *plan.factors,
        *((*plan.selectors, *plan.cell_fields) if has_complete_rows(plan) else ()),
    ]
    names = [*map(scan_name, plan.match_columns), *(plan.names[field] for field in fields)]
    names += [name for name in map(scan_name, plan.design_columns) if name in frame]
    return keep_rows(frame[[ROW, PATTERN, *dict.fromkeys(names)]], is_kept(plan, frame))


def require_donors(plan: Plan, counts: RowCounts) -> None:
    """Refuse a table that has recipients and no donor at all."""
    needed = [match.columns for match in plan.matches]
    if not needed and len(plan.missing_columns) <= 1:
        needed = [plan.missing_columns]
    patterns, rows = Patterns(plan), counts.by_pattern.total()
    for columns in needed:
        recipients = counts.rows(~patterns.is_complete(counts.patterns, columns))
        if recipients and not patterns.is_donor(counts.patterns, columns).any():
            what = "all of " * (len(columns) > 1) + listing(map(repr, columns))
            cause = f"No row has {what}" if columns else "The donors' table is empty"
            cause += " where it applies" * bool(columns and plan.options.applies)
            cause += " with a weight above 0" * (rows < counts.scanned)
            remedy = (
                "Check that the table holds the observed rows too: filter after the source, not "
                "before it."
            )
            has_each = (patterns.is_donor(counts.patterns, (name,)).any() for name in columns)
            if len(columns) > 1 and all(has_each):
                remedy = "Nothing shows how they go together. Ask for each in an output of its own."
            raise InputError(
                f"{cause}, so there is no donor for {counted(recipients, 'row')}. {remedy}"
            )


def _count_patterns(batch: Batch) -> Counter[int]:
    if batch.pattern.max(initial=0) <= 1:
        lacking = int(np.count_nonzero(batch.pattern))
        return +Counter({0: len(batch.pattern) - lacking, 1: lacking})
    return Counter(dict(batch.frame[PATTERN].value_counts().iter_rows()))
