"""The first pass: checks the input, describes its columns, and collects the donors."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from nnquery._arrays import Bools
from nnquery._errors import InputError, counted, listing
from nnquery._execution.cells import Cells, census_of, moved_by
from nnquery._findings import Finding
from nnquery._matching.profiles import NumberProfile, Profile, profile_of
from nnquery._planning.plan import Match, Plan
from nnquery._table.batches import (
    PATTERN,
    ROW,
    Batch,
    Batches,
    Patterns,
    keep_rows,
    scaling_weights,
)
from nnquery._table.columns import is_true
from nnquery._table.contents import Contents, Role


@dataclass
class Survey:
    """What the first pass found. Rows of weight 0 count only in `scanned`.

    Attributes:
        patterns: the number of rows with each pattern of missing columns, before any filter.
        donors: the rows that some match can use, each with its row number in the table.
    """

    scanned: int
    patterns: Counter[int]
    profiles: dict[str, Profile]
    cells: Cells
    donors: pl.DataFrame
    findings: list[Finding]

    def rows_lacking(self, mask: int) -> int:
        """The number of rows whose pattern has any of these bits."""
        return sum(rows for pattern, rows in self.patterns.items() if pattern & mask)


@dataclass(frozen=True)
class Part:
    """The survey of some consecutive batches. Row numbers count from the first of those."""

    scanned: int
    patterns: Counter[int]
    profiles: dict[str, Profile]
    contents: dict[str, Contents]
    cells: pl.DataFrame
    donors: list[tuple[int, pl.DataFrame]]


def survey(plan: Plan, batches: Batches) -> Survey:
    """Read the table once, and refuse it if no answer could be trusted."""
    return concluded(plan, batches.total(survey_batch, partial(joined, plan), "reading"))


def survey_batch(batch: Batch) -> Part:
    """Survey one batch."""
    plan, frame = batch.plan, batch.frame
    weights = scaling_weights(plan, frame)
    columns = {name: frame[plan.column(name)] for name in (*plan.options.on, *plan.missing_columns)}

    def role(name: str) -> Role:
        if name in plan.missing_columns:
            return "missing"
        return "unscaled" if plan.options.scale == "none" else "scaled"

    return Part(
        batch.scanned,
        _count_patterns(batch),
        {name: profile_of(name, columns[name], weights) for name in plan.options.on},
        {name: Contents.of(column, role(name)) for name, column in columns.items()},
        census_of(batch),
        [(0, donors_of(batch))],
    )


def joined(plan: Plan, first: Part, second: Part) -> Part:
    """The survey of two parts, of which the second follows the first."""
    offset = first.scanned
    return Part(
        offset + second.scanned,
        first.patterns + second.patterns,
        {name: ours + second.profiles[name] for name, ours in first.profiles.items()},  # type: ignore[operator]
        {name: ours + second.contents[name] for name, ours in first.contents.items()},
        Cells(plan, [first.cells, moved_by(second.cells, offset)]).census(),
        first.donors + [(offset + start, rows) for start, rows in second.donors if rows.height],
    )


def concluded(plan: Plan, whole: Part) -> Survey:
    """The survey of the whole table, checked."""
    findings = [found for name, held in whole.contents.items() for found in held.findings(name)]
    for name in plan.options.on:
        if isinstance(profile := whole.profiles[name], NumberProfile):
            profile.check(name)
    donors = [
        rows.with_columns(pl.col(ROW) + pl.lit(start, pl.Int64)) if start else rows
        for start, rows in whole.donors
    ]
    found = Survey(
        whole.scanned,
        whole.patterns,
        whole.profiles,
        Cells(plan, [whole.cells]),
        pl.concat(donors, how="vertical_relaxed", rechunk=True),
        findings,
    )
    _check_donors(plan, found)
    return found


def is_donor(plan: Plan, match: Match, frame: pl.DataFrame) -> Bools:
    """Whether each row has all of a match's columns."""
    return np.asarray(np.equal(frame[PATTERN].to_numpy() & Patterns(plan).mask(match.columns), 0))


def has_own_rows(plan: Plan) -> bool:
    """Whether a covered row can be a donor, and so stand for itself."""
    source = plan.options.source
    return source == "all_rows" or (source != "onto" and len(plan.options.columns) > 1)


def _count_patterns(batch: Batch) -> Counter[int]:
    if batch.pattern.max(initial=0) <= 1:
        lacking = int(np.count_nonzero(batch.pattern))
        return +Counter({0: len(batch.pattern) - lacking, 1: lacking})
    return Counter(dict(batch.frame[PATTERN].value_counts().iter_rows()))


def is_usable(plan: Plan, frame: pl.DataFrame) -> Bools:
    """Whether each row is a donor that some match can use."""
    usable = np.zeros(frame.height, dtype=np.bool_)
    for match in plan.matches:
        usable |= is_donor(plan, match, frame)
    for condition in plan.donor_filters:
        usable &= is_true(frame[plan.names[condition]])
    return usable


def donors_of(batch: Batch) -> pl.DataFrame:
    """A batch's usable donors, with the columns that later steps read from donors."""
    plan, frame, options = batch.plan, batch.frame, batch.plan.options
    weight = [] if options.weight is None else [options.weight]
    fields = [
        *(stratum for match in plan.matches for stratum in match.strata),
        *plan.lent_fields,
        *((*plan.selectors, *plan.cell_fields) if has_own_rows(plan) else ()),
    ]
    names = [
        *map(plan.column, (*plan.missing_columns, *options.on, *options.exact, *weight)),
        *(plan.names[field] for field in fields),
    ]
    return keep_rows(frame[[ROW, PATTERN, *dict.fromkeys(names)]], is_usable(plan, frame))


def _check_donors(plan: Plan, found: Survey) -> None:
    needed = [match.columns for match in plan.matches]
    if not needed and len(plan.missing_columns) <= 1:
        needed = [plan.missing_columns]
    patterns, rows = Patterns(plan), found.patterns.total()
    recipients = any(patterns.is_recipient(np.array(list(found.patterns), dtype=np.int64)))
    for columns in needed:
        if recipients and found.rows_lacking(patterns.mask(columns)) == rows:
            what = "all of " * (len(columns) > 1) + listing(map(repr, columns))
            cause = f"No row has {what}" if columns else "The donors' table is empty"
            weighted = " with a weight above 0" if rows < found.scanned else ""
            raise InputError(
                f"{cause}{weighted}, so there is no donor for {counted(rows, 'row')}. Check that "
                "the table holds the observed rows too: filter after the source, not before it."
            )
