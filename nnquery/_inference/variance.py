"""Turns unsquared influences into variances, for rows that are independent.

table       sum of t² + sum of a² w d²
population  sum of R² - (sum of R)² / N + sum of t² - sum of (a w d)² + 2 sum of t a d
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import stdtrit

from nnquery._aggregates import AGGREGATES
from nnquery._arrays import Bools, Floats, effective_size, ratio, sum_by
from nnquery._execution.groups import Grouping
from nnquery._execution.own import OwnRows, RealRows
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._findings.intervals import LonelyDonor, Remark
from nnquery._inference import row_influences
from nnquery._inference.donor_influences import (
    DonorInfluences,
    bounded_layers,
    linked_blocks,
)
from nnquery._inference.donor_sums import DonorSums
from nnquery._inference.fit_error import errors_of_fit
from nnquery._inference.influence import Influence
from nnquery._inference.linearised import Linearisation, uncertain_terms
from nnquery._inference.reliability import Evidence, doubts
from nnquery._inference.row_influences import Recipients
from nnquery._inference.row_sums import RowSums
from nnquery._inference.tied_sites import TiedSites, tied_sites
from nnquery._planning.plan import Part, PlannedMatch
from nnquery._table.batches import Batch, add_each
from nnquery._thresholds import EXACT_CORRECTED_PAIRS, LEAST_CARRIERS

# The degrees of freedom take fourth powers, which leave a float's range not far beyond this.
_EXTREME = 1e60


@dataclass(frozen=True)
class Variance:
    """The uncertainty of a sum of influences, in each result row.

    Attributes:
        freedom: its degrees of freedom.
        effective: Kish's number of the rows behind it; for the table target, of the donors.
        borrows: whether it depends on any recipient's donor.
        remarks: where there is no interval, or a doubtful one, and why.
        deviations: under replicate weights, how far each moves the sum. Otherwise it has no column.
        unreplicated: the part of the variance that replicates do not give.
        known_share: how much a finite population removes of the variance of `effective` rows.
    """

    se: Floats
    freedom: Floats
    effective: Floats
    borrows: Bools
    remarks: list[Remark]
    deviations: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    unreplicated: Floats | float = 0
    known_share: Floats | float = 0

    def critical_value(self, level: float) -> Floats:
        """Student's t, which widens an interval whose standard error is itself uncertain."""
        return critical_value(self.freedom, level)


def critical_value(freedom: Floats, level: float) -> Floats:
    """Student's t, with at least one degree of freedom."""
    return np.asarray(stdtrit(np.maximum(freedom, 1), (1 + level) / 2), np.float64)


def variance_of(
    run: Run, weighting: Weighting | None, grouping: Grouping, influences: Sequence[Influence]
) -> Variance:
    """The variance of a sum of influences. An own output has no weighted table."""
    if weighting is None or all(influence.part.is_own for influence in influences):
        return _own(run, weighting, grouping, influences)
    found = _borrowed(run, Linearisation(weighting, grouping, influences))
    extreme = np.isfinite(found.se) & (found.se > 0)
    extreme &= (found.se > _EXTREME) | (found.se < 1 / _EXTREME)
    if not extreme.any():
        return found
    scaled = [influence.scaled(1 / np.where(extreme, found.se, 1)) for influence in influences]
    return replace(_borrowed(run, Linearisation(weighting, grouping, scaled)), se=found.se)


def borrowing_rows(
    run: Run, match: PlannedMatch, grouping: Grouping, parts: Sequence[Part]
) -> Bools:
    """The result rows to which a matched recipient may count in any of some parts."""
    return grouping.sharing_own_keys(run.coverage[match].borrows & run.cells.selected_by(parts))


def _own(
    run: Run, weighting: Weighting | None, grouping: Grouping, influences: Sequence[Influence]
) -> Variance:
    sums = OwnRows.beside(run, weighting).total(partial(_own_batch, grouping, influences))
    return of_own_rows(_as_if_real(run, sums) * is_for_population(run), sums)


def of_own_rows(variance: Floats, rows: RowSums) -> Variance:
    """The variance of an output that borrows nothing."""
    effective, se = _least_effective(*rows.counted), np.sqrt(np.maximum(variance, 0))
    return Variance(se, effective - 1, effective, np.zeros(len(se), dtype=np.bool_), [])


@np.errstate(invalid="ignore", over="ignore")
def _borrowed(run: Run, linearisation: Linearisation) -> Variance:
    influences, for_population, runner = (
        linearisation.influences,
        is_for_population(run),
        run.runner,
    )
    sums, evidence = runner.over_shards(
        partial(_donor_sums, linearisation, for_population), add_each
    )
    least = sums.donors / 2
    for change in errors_of_fit(run, linearisation):
        sums.donors[change.rows] += (change.added * (2 * change.before + change.added)).sum(axis=1)
    sums.donors = np.maximum(sums.donors, least)
    variance = table = sums.donors + sums.recipients
    rows = None
    if for_population:
        rows = runner.over_shards(partial(_complete_rows, linearisation))
        if evidence.borrows or any(influence.part.is_own for influence in influences):
            rows = rows + runner.over_batches(partial(_recipients, linearisation))
        variance = _as_if_real(run, rows) + sums.donors - sums.repeats + sums.own_rows
    return judged(run, linearisation, (variance, table), sums, rows, evidence)


@np.errstate(invalid="ignore", over="ignore")
def judged(
    run: Run,
    linearisation: Linearisation,
    variances: tuple[Floats, Floats],
    sums: DonorSums,
    rows: RowSums | None,
    evidence: Evidence,
) -> Variance:
    """A borrowed output's variance, with its degrees of freedom and the doubts about it.

    Args:
        variances: for the query's target, and for the table.
        rows: given if the target is the population.
    """
    grouping, influences = linearisation.grouping, linearisation.influences
    se, table_se = np.sqrt(np.maximum(variances, 0))
    effective = _least_effective(sums.loads, sums.load_squares)
    freedom = _carriers(se, sums.fourths, influences)
    if rows is not None:
        loads, squares = rows.read
        squares = sums.load_squares + 2 * sums.own_loads + squares
        effective = _least_effective(sums.loads + loads, squares)
        freedom = np.fmin(freedom, _freedom_of_rows(run, rows, se**2))
    uncertain = [influences[t].part for t in uncertain_terms(run.plan, grouping, influences)]
    borrows = borrowing_rows(run, linearisation.weighting.match, grouping, uncertain)
    if run.plan.options.applies and grouping.borrowed_of_key.any():
        # Nothing can be borrowed into the group of those who were never asked.
        borrows &= run.runner.over_shards(partial(_donors_with_keys, linearisation)) > 0
    remarks = [Remark(sums.lonely > 0, LonelyDonor)]
    remarks += [
        each.within(borrows)
        for each in doubts(run, linearisation, evidence, effective, (se, table_se))
    ]
    return Variance(se, np.fmin(freedom, effective - 1), effective, borrows, remarks)


def _donors_with_keys(linearisation: Linearisation, shard: Shard) -> Floats:
    """For each result row, how many rows that a recipient could borrow have its borrowed keys."""
    table, grouping = linearisation.on(shard).table, linearisation.grouping
    values, cells = table.values, table.cells
    assert values.key_of is not None
    borrows = ~cells.patterns.is_complete(cells.pattern, table.match.columns)
    is_read = np.isin(np.arange(values.variants), values.variant_of_cell[borrows])
    keys = values.key_of[np.outer(is_read, shard.is_donor(table.match)).ravel()]
    codes = grouping.borrowed_of_key
    return sum_by(codes[keys], None, len(codes))[grouping.borrowed]


def is_for_population(run: Run) -> bool:
    """Whether that is the target of the intervals."""
    assert run.plan.query.intervals is not None
    return run.plan.query.intervals.target == "population"


@np.errstate(invalid="ignore", over="ignore")
def _as_if_real(run: Run, sums: RowSums) -> Floats:
    """The variance of the total of `R`, over the sample whose rows enter the query by chance."""
    counts = run.counts
    size = counts.by_pattern.total()
    if run.plan.options.source == "onto":
        size = counts.rows(run.cells.patterns.is_recipient(counts.patterns))
    total, squares = sums.influences
    return np.asarray(squares - total**2 / max(size, 1))


def _least_effective(loads: Floats, squares: Floats) -> Floats:
    """Kish's effective size for the aggregate that has least, of those that count anything."""
    sizes = np.where(squares > 0, effective_size(loads, squares), np.inf).min(axis=0)
    return np.where(np.isinf(sizes), 0, sizes)


@np.errstate(all="ignore")
def _freedom_of_rows(run: Run, sums: RowSums, variance: Floats) -> Floats:
    """Welch's, of the part of a variance that each aggregate's real rows carry."""
    squares = sums.counted_influences[1]
    shares = ratio(np.fmin(squares, _as_if_real(run, sums)), variance)
    of_each = freedom_of_part(effective_size(*sums.counted), shares)
    return welch(of_each, squares.sum(axis=0) / sums.influences[1])


def welch(of_each: Floats, repeats: Floats) -> Floats:
    """Combine degrees of freedom. Parts that hold the variance several times over share rows."""
    return np.asarray(np.fmin(np.fmax(repeats, 1) / (1 / of_each).sum(axis=0), of_each.min(axis=0)))


@np.errstate(all="ignore")
def freedom_of_part(units: Floats, share: Floats) -> Floats:
    """Satterthwaite's degrees of freedom, were only the `share` that some units carry uncertain.

    A few rows or clusters show little of how such units differ, however many donors they have.
    """
    return np.where(units > 0, np.maximum(units - 1, 1) / np.minimum(share, 1) ** 2, np.inf)


@np.errstate(all="ignore")
def _carriers(se: Floats, fourths: Floats, influences: Sequence[Influence]) -> Floats:
    """Satterthwaite's count of the donors that carry a variance, as degrees of freedom.

    A few extreme donors carry it when the outcome is skewed, the more so the higher the moment.
    """
    order = max(max(AGGREGATES[i.part.call.function].order for i in influences), 1)
    carriers = np.where(np.isfinite(fourths), se**4 / fourths, np.nan)
    return np.maximum(carriers / order, LEAST_CARRIERS)


@np.errstate(all="ignore")
def _donor_sums(
    linearisation: Linearisation, for_population: bool, shard: Shard
) -> tuple[DonorSums, Evidence]:
    linearised = linearisation.on(shard)
    blocks = linked_blocks(linearised)
    evidence = Evidence.of(linearised, blocks)
    sums, at_tied = DonorSums.zeros(linearised.grouping.size, len(linearised.aggregates)), None
    if (tied := tied_sites(linearised, blocks)) is not None:
        at_tied = TiedSites(linearised, blocks[0], tied).add_to(sums, for_population=for_population)
        flows, pools = blocks[0].flows, blocks[0].block.matcher.pools
        blocks = [blocks[0]._replace(flows=flows.where(~tied[pools.site_of_pool(flows.pool)]))]
    exact = [tied is None and each.corrected_pairs <= EXACT_CORRECTED_PAIRS for each in blocks]
    for layer in bounded_layers(linearised, blocks) if blocks else ():
        pairs = [
            DonorInfluences(linearised, linked, layer, everywhere=everywhere)
            for linked, everywhere in zip(blocks, exact, strict=True)
        ]
        sums.add(pairs, for_population=for_population)
        for each in pairs:
            if each.linked.correction is not None and not each.everywhere:
                sums.add_unpaired(each, at_tied)
    return sums, evidence


@np.errstate(all="ignore")
def _own_batch(grouping: Grouping, influences: Sequence[Influence], rows: RealRows) -> RowSums:
    return RowSums.of(
        grouping, influences, [row_influences.of_own_output(grouping, influences, rows)]
    )


@np.errstate(all="ignore")
def _complete_rows(linearisation: Linearisation, shard: Shard) -> RowSums:
    linearised = linearisation.on(shard)
    found = (row_influences.of_complete_rows(linearised, layer) for layer in linearised.layers())
    return RowSums.of(linearised.grouping, linearised.influences, found)


@np.errstate(all="ignore")
def _recipients(linearisation: Linearisation, shard: Shard, batch: Batch) -> RowSums:
    linearised = linearisation.on(shard)
    blocks = [Recipients(linearised, linked, batch) for linked in linked_blocks(linearised)]
    found = row_influences.of_recipients(linearised, blocks, batch)
    return RowSums.of(linearised.grouping, linearised.influences, found)
