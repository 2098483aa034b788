"""Blocks: the recipients of one match that lack the same columns, and so share a metric."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import Bools, Ints, sum_by
from nnquery._correction.basis import Basis
from nnquery._correction.crossed_basis import CrossedBasis
from nnquery._correction.score_basis import ScoreBasis
from nnquery._execution.batch_links import BatchLinks
from nnquery._execution.cells import Cells
from nnquery._execution.distances import Distances, TableInHand
from nnquery._execution.first_pass import RowCounts
from nnquery._matching.fitted import Indexer
from nnquery._matching.learned.axes import LearnedAxes
from nnquery._matching.margins import Margins
from nnquery._matching.matcher import Matcher
from nnquery._matching.metric import Metric
from nnquery._matching.support import Support
from nnquery._planning.plan import Plan, PlannedMatch, scan_name
from nnquery._table.batches import PATTERN, ROW, Batch, keep_rows, weights_of
from nnquery._table.columns import nan_as_null

# Up to so many patterns of gaps, each has its own index.
_FEW_PATTERNS = 16
_FEWER_PATTERNS = (
    "Read fewer missing columns in one output, and give `diagnose` the aggregates. Rare patterns "
    'share one index if no missing column is in `on`, under scale="standard" with no intervals or '
    "`debias`."
)


@dataclass(frozen=True, eq=False)
class PlannedBlock:
    """A block, apart from its donors.

    Attributes:
        cells: which cells its recipients are in.
        patterns: those that they have, within `bits`. Several only under a `GappedMetric`.
        strata: the scanned columns on which a donor must equal the recipient.
        recipients_per_donor: in the whole table.
        is_detailed: whether linking keeps the sums by which intervals and reports judge a match.
    """

    match: PlannedMatch
    cells: Bools
    bits: int
    patterns: Ints
    metric: Metric
    strata: list[str]
    k: int
    recipients_per_donor: float
    is_detailed: bool

    @property
    def pattern(self) -> int:
        """The bits that all its recipients have."""
        return int(np.bitwise_and.reduce(self.patterns))

    @property
    def search(self) -> Hashable:
        """Equal for blocks that have the same recipients and links."""
        return self.match.search, tuple(self.strata), self.cells.tobytes()

    def stratum_values(self, frame: pl.DataFrame) -> list[pl.Series]:
        """Each row's strata."""
        return [nan_as_null(frame[name]) for name in self.strata]


@dataclass(frozen=True, eq=False)
class Block(PlannedBlock):
    """A block, with its donors indexed.

    Attributes:
        donors: the matcher's donors as rows of the shard's; None if it has them all.
        margins: those of the donors of every shard.
        kept: the kept match's indexer, if the table is the fitted one, whose links are kept too.
    """

    matcher: Matcher
    donors: Ints | None
    margins: Margins
    is_corrected: bool
    kept: Indexer | None

    @cached_property
    def support(self) -> Support:
        """Where the donors lie."""
        return Support(self.metric.axes, self.margins)

    @cached_property
    def basis(self) -> Basis:
        """The covariates' functions that a correction balances, or a report compares."""
        axes, sizes = self.metric.axes, self.matcher.stratum_sizes
        kind: Any = ScoreBasis if isinstance(axes, LearnedAxes) else Basis
        read, strata = self.match.crossed, self.matcher.strata
        basis: Basis = kind(axes, self.margins, sizes if self.is_corrected else None, read)
        if not read:
            return basis
        factors = basis if self.is_corrected else kind(axes, self.margins, sizes, read)
        keys = dict(zip(self.strata, strata.columns if strata else (), strict=True))
        exact = {name: keys[scan_name(name)] for name in sorted(read) if scan_name(name) in keys}
        # The scores follow the outcome's bends already.
        return CrossedBasis(basis, factors, read, exact, sizes, cubes=kind is Basis)

    @property
    def rows(self) -> Ints | slice:
        """All the matcher's donors as rows of the shard's."""
        return slice(None) if self.donors is None else self.donors

    def rows_of(self, donors: Ints) -> Ints:
        """Some of the matcher's donors as rows of the shard's."""
        return donors if self.donors is None else self.donors[donors]

    def links(self, cells: Cells, batch: Batch) -> BatchLinks:
        """Match one batch."""
        return batch.remember(self.search, lambda: self._link(cells, batch))

    def _link(self, cells: Cells, batch: Batch) -> BatchLinks:
        cell = cells.of(batch)
        chosen = np.ones(len(cell), dtype=np.bool_) if self.cells.all() else self.cells[cell]
        recipients = keep_rows(batch.covered, chosen)
        if self.kept is None:
            points = self.matcher.encode(recipients, self.stratum_values(recipients))
            links = self.matcher.link(points)
        else:
            # All such recipients are linked, whichever of them this query keeps.
            everyone = keep_rows(batch.frame, np.isin(batch.pattern & self.bits, self.patterns))
            points, links = self.kept.links(self.matcher, everyone, self.stratum_values(everyone))
            if recipients.height < everyone.height:
                wanted = np.searchsorted(everyone[ROW].to_numpy(), recipients[ROW].to_numpy())
                points, links = points.take(wanted), links.take(wanted)
        return BatchLinks(
            chosen,
            cell if recipients.height == len(cell) else cell[chosen],
            weights_of(batch.plan.options, recipients),
            [factor_values(recipients[batch.plan.names[f]]) for f in batch.plan.factors],
            points,
            links,
            batch.plan.crossings,
        )


def factor_values(factor: pl.Series) -> np.ndarray:
    """An own factor. No aggregate that uses it counts the rows in which it is null."""
    return factor.fill_null(0).to_numpy()


def plan_blocks(
    plan: Plan, counts: RowCounts, cells: Cells, table: TableInHand, *, is_detailed: bool
) -> Iterator[PlannedBlock]:
    """The blocks of every match."""
    patterns = cells.patterns
    for match in plan.matches:
        distances = Distances(plan, match, counts, cells, table)
        bits = distances.bits
        borrows = ~patterns.is_complete(cells.pattern, match.columns)
        pattern_of_cell = (cells.pattern & bits) * (borrows & _needed_cells(plan, match, cells))
        donors = counts.rows(patterns.is_donor(counts.patterns, match.columns))
        needed, occurring = pattern_of_cell != 0, counts.patterns & bits
        present, block = np.unique(pattern_of_cell[needed], return_inverse=True)
        found = []
        if len(present) > _FEW_PATTERNS and not (is_detailed or plan.options.debias):
            found = distances.shared(present, sum_by(block, cells.rows[needed], 0))
        apart = np.setdiff1d(present, found[0][0]) if found else present
        if len(apart) > _FEW_PATTERNS:
            # Each block has a flag for every cell, and to judge or correct it a row of moments.
            moments = len(plan.options.on + match.columns) * (
                2 if is_detailed else plan.options.debias
            )
            what = "pairs of a pattern of gaps and a group of rows"
            _limits.check_memory(len(apart) * cells.size, 1 + 32 * moments, what, _FEWER_PATTERNS)
        found += [(own, distances.of(int(own[0]), needed)) for own in apart[:, None]]
        for own, distance in found:
            per_donor = counts.rows(np.isin(occurring, own)) / donors
            chosen = np.isin(pattern_of_cell, own)
            yield PlannedBlock(match, chosen, bits, own, *distance, per_donor, is_detailed)


def index_blocks(
    blocks: Sequence[PlannedBlock],
    cells: Cells,
    indexer: Indexer,
    donors: pl.DataFrame,
    *,
    keeps_links: bool,
) -> Iterator[Block]:
    """Index a shard's donors for each block."""
    patterns, pattern = cells.patterns, donors[PATTERN].to_numpy()
    chosen: dict[tuple[PlannedMatch, int], tuple[pl.DataFrame, Ints | None]] = {}
    matchers: dict[Hashable, Matcher] = {}
    values, searches = 0, len({block.search for block in blocks})
    for block in blocks:
        # Where a recipient was never asked one of several questions, neither were its donors.
        skips = patterns.skips(block.match.columns)
        if (key := (block.match.search, block.pattern & skips)) not in chosen:
            usable = patterns.lends_to(pattern, block.match.columns, block.pattern)
            # Each is a copy of every column, so only those of the match at hand are held.
            chosen = {other: held for other, held in chosen.items() if other[0] == key[0]}
            chosen[key] = keep_rows(donors, usable), None if usable.all() else usable.nonzero()[0]
        own, rows = chosen[key]
        if (matcher := matchers.get(block.search)) is None:
            recipients, strata = int(cells.rows[block.cells].sum()), block.stratum_values(own)
            matcher = indexer.index(block.metric, own, strata, block.k, recipients)
            matchers[block.search] = matcher
            values += matcher.sites.size * len(list(matcher.sites.arrays())) + own.height // 3
        if len(matchers) > _FEW_PATTERNS:
            _limits.check_limit(
                values * (searches - _FEW_PATTERNS) // len(matchers),
                _limits.INDEXED_VALUES,
                f"donors' values in {searches:,} indexes, one for each pattern of gaps",
                _FEWER_PATTERNS,
                bytes_each=40,
            )
        yield Block(
            **vars(block),
            matcher=matcher,
            donors=rows,
            margins=matcher.margins,
            is_corrected=indexer.options.debias,
            kept=indexer if keeps_links else None,
        )


def _needed_cells(plan: Plan, match: PlannedMatch, cells: Cells) -> Bools:
    """The cells that some aggregate reads. All decide which groups exist, if those are borrowed."""
    outputs = plan.outputs_of(match)
    if plan.borrowed_keys or plan.conditions or not outputs:
        return cells.may_pass(plan.conditions)
    return cells.read_by(part for output in outputs for part in output.borrowed_parts())
