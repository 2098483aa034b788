"""Gives each block its distance, where that depends on more than the columns that it lacks.

Other missing columns may inform those, where they are known. And a learned distance depends on
the query: see `loose_strata.py`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints, sum_by
from nnquery._execution.cells import Cells
from nnquery._execution.dividing import worth_dividing
from nnquery._execution.first_pass import RowCounts
from nnquery._execution.loose_strata import Kept, LooseStrata
from nnquery._matching.fitted import FittedMatch, digest
from nnquery._matching.learned.absent_covariates import is_seldom_known
from nnquery._matching.learned.fitting import Question
from nnquery._matching.learned.predictions import Levels
from nnquery._matching.metric import Metric
from nnquery._planning.plan import Field, Plan, PlannedMatch
from nnquery._table.batches import PATTERN, Batches, keep_rows
from nnquery._table.patterns import Patterns
from nnquery._thresholds import INFORMING_SPLITS, LEARNED_PATTERNS, NEW_ROWS_COVARIATES

# For so few recipients, a scan of the donors is quicker than building an index. With so many known
# values, no index would prune.
_FEW_RECIPIENTS, _MANY_KNOWN = 200, 12


class Distance(NamedTuple):
    """How a block is matched. `strata` are the scanned columns on which rows must agree."""

    metric: Metric
    strata: list[str]
    k: int


class TableInHand(NamedTuple):
    """A table after its first pass. `donors` are its kept rows, unless a cluster holds them."""

    fitted: FittedMatch
    batches: Batches
    donors: pl.DataFrame | None

    def donors_of(
        self, patterns: Patterns, columns: tuple[str, ...], like: int | None = None
    ) -> pl.DataFrame:
        """The donors of some columns, or those that skipped the same questions as a pattern."""
        assert self.donors is not None
        pattern = self.donors[PATTERN].to_numpy()
        if like is None:
            return keep_rows(self.donors, patterns.is_donor(pattern, columns))
        return keep_rows(self.donors, patterns.lends_to(pattern, columns, like))


class Distances:
    """The distances of one match's blocks.

    Attributes:
        bits: those of a row's pattern that decide its block.
    """

    def __init__(
        self, plan: Plan, match: PlannedMatch, counts: RowCounts, cells: Cells, table: TableInHand
    ) -> None:
        self._plan, self._options, self._match = plan, plan.options, match
        self._counts, self._cells, self._table = counts, cells, table
        listed, patterns = self._informing(), cells.patterns
        both = (*match.columns, *listed)
        bits = patterns.mask(both) | patterns.skips(both)
        dividing = self._dividing(bits)
        self._others = (*listed, *dividing)
        self.bits = bits | sum(map(patterns.unknown, dividing))
        self._gap_bits = self.bits & sum(patterns.gaps.values())
        donors = partial(table.donors_of, patterns, match.columns)
        self._loose = LooseStrata(plan, match, cells, table.batches, donors)

    def of(self, pattern: int, needed: Bools) -> Distance:
        """The distance for one pattern. `needed` are the cells of all the match's recipients."""
        match, options, fitted = self._match, self._options, self._table.fitted
        patterns = self._cells.patterns
        known, others = (patterns.known(pattern, each) for each in (match.columns, self._others))
        if options.scale != "learned":
            metric = fitted.metric(known, (*options.on, *others), options.scale)
            return Distance(metric, self._plan.strata_names(match.strata), options.k)
        skipped = pattern & patterns.skips(match.columns)
        asked = patterns.known(skipped, match.columns)
        has_others = options.source != "onto" and len(options.columns) > 1
        question = Question(
            match.columns,
            asked,
            lacked=tuple(name for name in asked if name not in known),
            listed=options.columns if has_others else (),
            known=(*known, *others),
            unknown=tuple(n for n in (*match.columns, *self._others) if n not in (*asked, *others)),
            sampling=options.sampling_covariates,
            is_shared=self._is_rare(pattern),
            levels=tuple(self._levels(f) for f in match.levels if not f.reads & {*known}),
        )
        donors = partial(self._table.donors_of, patterns, match.columns, pattern)
        learned = fitted.learned(question, donors)
        if learned.is_fallback:
            kept = Kept(match.firm_strata(0), options.on)
            k = 1 if options.has_default_k else options.k
        else:
            # Those who lack a dividing covariate cannot be near in it, and decide for themselves.
            alike = needed & (self._cells.pattern & self._gap_bits == pattern & self._gap_bits)
            kept, k = self._loose.kept(alike, learned, donors), options.k
        metric = fitted.with_scores(
            learned, fitted.metric(known, kept.close, "standard"), kept.axes
        )
        return Distance(metric, self._plan.strata_names(kept.strata), k)

    def shared(self, patterns: Ints, recipients: Floats) -> list[tuple[Ints, Distance]]:
        """Those of some patterns that an index of their own would not repay, and one distance for
        them all, if there is one."""
        match, options = self._match, self._options
        known = len(match.columns) - np.array([int(each).bit_count() for each in patterns])
        shares = (recipients <= _FEW_RECIPIENTS) | (known >= _MANY_KNOWN)
        shares &= patterns & self._cells.patterns.skips(match.columns) == 0
        if shares.sum() < 2 or options.informing or options.scale == "learned":
            return []
        if (metric := self._table.fitted.scaling.gapped_metric(match.columns)) is None:
            return []
        return [
            (patterns[shares], Distance(metric, self._plan.strata_names(match.strata), options.k))
        ]

    def _informing(self) -> tuple[str, ...]:
        """The other missing columns by whose presence the recipients are divided."""
        options, match, patterns = self._options, self._match, self._cells.patterns
        if options.scale != "learned" or options.source == "onto":
            return tuple(name for name in options.informing if name not in match.columns)
        counts, found = self._counts, {}
        is_donor = patterns.is_donor(counts.patterns, match.columns)
        borrows = ~patterns.is_complete(counts.patterns, match.columns)
        for name in (name for name in options.columns if name not in match.columns):
            lacks = (counts.patterns & patterns.unknown(name)) != 0
            found[name] = [
                counts.rows(lacks & rows) / max(counts.rows(rows), 1)
                for rows in (borrows, is_donor)
            ]
        mixed = [name for name, (ours, _) in found.items() if 0 < ours < 1]
        mixed.sort(key=lambda name: found[name][1] - found[name][0])
        chosen = [name for name in found if name not in mixed[INFORMING_SPLITS:]]
        # A model can take the rest as covariates with gaps, if donors have such gaps too. If not,
        # they divide recipients too while the patterns stay few, as they do for a panel's waves.
        for name in (name for name in mixed[INFORMING_SPLITS:] if is_seldom_known(*found[name])):
            both = (*match.columns, *chosen, name)
            bits = patterns.mask(both) | patterns.skips(both)
            if len(np.unique(counts.patterns[borrows] & bits)) <= LEARNED_PATTERNS:
                chosen.append(name)
        return tuple(name for name in found if name in chosen)

    def _dividing(self, bits: int) -> tuple[str, ...]:
        """The covariates whose gaps divide the recipients further than some bits do."""
        columns, counts, patterns = self._match.columns, self._counts, self._cells.patterns
        own = (each for each in self._options.dividing if each.column in (None, *columns))
        gaps = {each.covariate: patterns.gaps[each.covariate] for each in own}
        if not gaps:
            return ()
        parts = (counts.patterns & bits) * self._fitted_borrowers()
        is_donor = patterns.is_donor(counts.patterns, columns)
        chosen = worth_dividing(list(gaps.values()), counts.patterns, counts.sizes, is_donor, parts)
        return tuple(name for name, bit in gaps.items() if bit & chosen)

    def _fitted_borrowers(self) -> Bools:
        """The table's patterns that borrow. New rows are divided as the fitted ones were, whatever
        rows come with them, so theirs do not count."""
        occurring, patterns = self._counts.patterns, self._cells.patterns
        borrows = ~patterns.is_complete(occurring, self._match.columns)
        if self._table.fitted.new_rows is not None:
            borrows &= ~patterns.is_recipient(occurring)
        return borrows

    def _is_rare(self, pattern: int) -> bool:
        counts, borrows = self._counts, self._fitted_borrowers()
        if self._table.fitted.new_rows is not None:
            bits = self._gap_bits
            is_unseen = pattern & bits not in [0, *counts.patterns[borrows] & bits]
            return is_unseen and bits.bit_count() > NEW_ROWS_COVARIATES
        blocks, block = np.unique(counts.patterns[borrows] & self.bits, return_inverse=True)
        sizes = sum_by(block, counts.sizes[borrows], len(blocks))
        return pattern not in blocks[np.argsort(-sizes, kind="stable")[:LEARNED_PATTERNS]]

    def _levels(self, field: Field) -> Levels:
        (column,), scanned = field.reads, self._plan.names[field]
        if isinstance(field.source, str):
            return Levels(column, scanned, column)
        donors = self._table.donors_of(self._cells.patterns, self._match.columns)
        return Levels(column, scanned, field.text, digest(donors, [donors[scanned]]))
