"""Puts the parts of a variance together, for the table or for the population."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from nnquery._aggregates import AGGREGATES
from nnquery._arrays import Bools, Floats, ratio
from nnquery._execution.groups import Grouping
from nnquery._execution.own import OwnRows
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._inference import fit_error
from nnquery._inference.donor_noise import donor_noise
from nnquery._inference.influence import Influence
from nnquery._inference.linearised import Linearisation, Linearised, uncertain_terms
from nnquery._inference.neighbours import Neighbourhood
from nnquery._inference.noise import Lender, Noise
from nnquery._inference.reliability import LEAST_EFFECTIVE_DONORS, Evidence, doubts
from nnquery._inference.row_spread import borrowed_spread, own_spread
from nnquery._planning.plan import Part, PlannedMatch
from nnquery._table.batches import add_each

Remark = tuple[Bools, str]
# One outlier would otherwise make an interval several times wider than it needs to be.
_LEAST_STEADINESS = 4
# The degrees of freedom take fourth powers, which leave a float's range not far beyond this.
_EXTREME = 1e60


@dataclass(frozen=True)
class Variance:
    """The uncertainty of a sum of influences, in each result row.

    Attributes:
        freedom: its degrees of freedom.
        borrows: whether it depends on any recipient's donor.
        absences: where there is no interval, and why.
        doubts: where it is doubtful, and why.
    """

    se: Floats
    freedom: Floats
    borrows: Bools
    absences: list[Remark]
    doubts: list[Remark]

    def critical_value(self, level: float) -> Floats:
        """Student's t, which widens an interval whose standard error is itself uncertain."""
        return np.asarray(stdtrit(np.maximum(self.freedom, 1), (1 + level) / 2), np.float64)


def variance_of(
    run: Run, weighting: Weighting | None, grouping: Grouping, influences: Sequence[Influence]
) -> Variance:
    """The variance of an own output, which has no weighted table, or of a borrowed one."""
    if weighting is not None:
        found = _borrowed(run, Linearisation(weighting, grouping, influences))
        extreme = np.isfinite(found.se) & (found.se > 0)
        extreme &= (found.se > _EXTREME) | (found.se < 1 / _EXTREME)
        if not extreme.any():
            return found
        unit = np.where(extreme, found.se, 1)
        scaled = [influence.scaled(1 / unit) for influence in influences]
        return replace(_borrowed(run, Linearisation(weighting, grouping, scaled)), se=found.se)
    spread = own_spread(OwnRows(run, None), grouping, influences)
    se = np.sqrt(np.maximum(spread.variance(_independent_rows(run)), 0))
    effective = _effective(spread.loads[:, 0], spread.loads[:, 1])
    alone = (effective < 1 + 1e-9) & any(
        i.part.call.function not in ("count", "sum") for i in influences
    )
    absences = [(alone, "one row shows no spread. Use larger groups")]
    return Variance(se, effective - 1, np.zeros(grouping.size, dtype=np.bool_), absences, [])


def _borrowed(run: Run, linearised: Linearisation) -> Variance:
    assert run.plan.query.intervals is not None
    for_population = run.plan.query.intervals.target == "population"
    sums = partial(_donor_sums, linearised, with_own_rows=for_population)
    noise, evidence = run.runner.over_shards(sums, add_each)
    if run.plan.options.scale == "learned":
        noise.donors = np.maximum(noise.donors + _error_of_fit(run, linearised), noise.donors / 2)
    table_se = np.sqrt(noise.donors + noise.recipients)
    se = table_se
    lent = effective = _effective(noise.loads, noise.load_squares)
    grouping, influences = linearised.grouping, linearised.influences
    uncertain = [influences[t].part for t in uncertain_terms(run.plan, grouping, influences)]
    borrows = borrowing_rows(run, linearised.weighting.match, grouping, uncertain)
    if for_population:
        spread = borrowed_spread(run, linearised, lends=evidence.lends)
        shared = noise.donors - noise.repeats + noise.own_rows
        se = np.sqrt(np.maximum(spread.variance(_independent_rows(run)) + shared, 0))
        squares = noise.load_squares + 2 * noise.own_loads + spread.loads[:, 1]
        effective = _effective(noise.loads + spread.loads[:, 0], squares)
    absences = [
        (
            noise.lonely > 0,
            "a stratum has only one donor, whose noise cannot be estimated. Use coarser strata",
        )
    ]
    few = f"it rests on fewer than {LEAST_EFFECTIVE_DONORS} effective donors"
    found = [(effective < LEAST_EFFECTIVE_DONORS, f"{few}. Use larger groups, or a higher `k`")]
    if evidence.lends:
        found += doubts(evidence, lent, table_se)
    freedom = np.fmin(effective - 1, _steadiness(se, noise.fourths, linearised.influences))
    return Variance(se, freedom, borrows, absences, [(rows & borrows, why) for rows, why in found])


def _error_of_fit(run: Run, linearisation: Linearisation) -> Floats:
    """What the error of a learned model adds to the donors' variance."""
    linearised = run.runner.over_shards(linearisation.on)
    table, added = linearised.table, np.zeros(linearisation.grouping.size)
    for block, totals in table.blocks:
        columns = [column for column, _ in fit_error.predictions_of(block)]
        if not columns or (correction := table.corrections.get(block)) is None:
            continue
        for layer in linearised.layers():
            along = linearised.slopes(layer, block, correction.linear)[linearised.kind_of_cell]
            cells = np.flatnonzero((row := layer[linearised.kind_of_cell]) >= 0)
            shape = len(added), len(row)
            slopes = [csr_array((along[cells, n], (row[cells], cells)), shape) for n in columns]
            for change in fit_error.changes(run, block, totals, correction, slopes):
                added[change.rows] += (change.added * (2 * change.before + change.added)).sum(
                    axis=1
                )
    return added


def _steadiness(se: Floats, fourths: Floats, influences: Sequence[Influence]) -> Floats:
    """Satterthwaite's count of the donors that carry a variance, as degrees of freedom.

    A few extreme donors carry it when the outcome is skewed, the more so the higher the moment.
    """
    order = max(max(AGGREGATES[i.part.call.function].order for i in influences), 1)
    with np.errstate(all="ignore"):
        carriers = np.where(np.isfinite(fourths), se**4 / fourths, np.nan)
    return np.maximum(carriers / order, _LEAST_STEADINESS)


def _donor_sums(
    linearisation: Linearisation, shard: Shard, *, with_own_rows: bool
) -> tuple[Noise, Evidence]:
    """All that is read from one shard's donors."""
    linearised = linearisation.on(shard)
    lenders = _lenders(linearised)
    noise = donor_noise(linearised, lenders, with_own_rows=with_own_rows)
    return noise, Evidence.of(linearised, lenders)


def borrowing_rows(
    run: Run, match: PlannedMatch, grouping: Grouping, parts: Sequence[Part]
) -> Bools:
    """The result rows to which a matched recipient may count in any of some parts."""
    return grouping.sharing_own_keys(run.coverage[match].borrows & run.cells.selected_by(parts))


def _lenders(linearised: Linearised) -> list[Lender]:
    table, lenders = linearised.table, []
    for block, totals in table.blocks:
        flows = totals.flows.within(linearised.cells)
        if len(flows.cell):
            neighbourhood = table.shard.remember(
                (Neighbourhood, block), partial(Neighbourhood, block, totals)
            )
            by_kind = replace(flows, cell=linearised.kind_of_cell[flows.cell])
            lenders.append(Lender(block, by_kind, neighbourhood, table.corrections.get(block)))
    return lenders


def _effective(loads: Floats, squares: Floats) -> Floats:
    """Kish's effective size for the aggregate that has least, of those that count anything."""
    sizes = np.where(squares > 0, ratio(loads**2, squares), np.inf).min(axis=0)
    return np.where(np.isinf(sizes), 0, sizes)


def _independent_rows(run: Run) -> int:
    """The size of the sample whose rows fall into the query or out of it by chance."""
    if run.plan.options.source == "onto":
        return run.counts.rows(run.cells.patterns.is_recipient(run.counts.patterns))
    return run.counts.by_pattern.total()
