"""The second pass: links every recipient that the query keeps to its donors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints, sum_by, sum_rows_by, times
from nnquery._correction.basis import Basis
from nnquery._execution.cells import Cells
from nnquery._execution.flows import Demands, Flows, Route, flows_of
from nnquery._execution.scaling import Scaling
from nnquery._execution.survey import Survey, has_own_rows, is_donor
from nnquery._matching.matcher import Matcher
from nnquery._matching.metric import Metric
from nnquery._matching.support import Exposure, Support
from nnquery._planning.plan import Match, Plan
from nnquery._table.batches import (
    Batch,
    Batches,
    Patterns,
    add_each,
    is_covered,
    keep_rows,
    weights_of,
)

FEW_DONORS = 5
RECIPIENTS = "recipients"
_BASIS_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class Block:
    """The recipients of one match that lack the same columns, and so share a metric.

    Attributes:
        cells: which cells they are in.
        donors: the matcher's donors as rows of the survey's; None if it has them all.
        basis: present if `debias` or intervals need the recipients' covariate moments.
        pressure: such recipients for each donor, in the whole table.
    """

    cells: Bools
    matcher: Matcher
    donors: Ints | None
    support: Support
    basis: Basis | None
    pressure: float

    def route(self, cells: Cells, batch: Batch) -> Route:
        """Match one batch."""

        def match() -> Route:
            cell = cells.of(batch)
            chosen = np.ones(len(cell), dtype=np.bool_) if self.cells.all() else self.cells[cell]
            recipients = keep_rows(batch.covered, chosen)
            points = self.matcher.encode(recipients)
            cell = cell if recipients.height == len(cell) else cell[chosen]
            weights = weights_of(batch.plan, recipients)
            return Route(chosen, cell, weights, points, self.matcher.link(points))

        return batch.remember(self, match)

    def rows_of(self, donors: Ints) -> Ints:
        """Some of the matcher's donors as rows of the survey's."""
        return donors if self.donors is None else self.donors[donors]


@dataclass(frozen=True)
class Tally:
    """What became of a block's recipients.

    Attributes:
        unmatched: the number without a donor, in each cell.
        stranded: the strata of those, each with its number of `RECIPIENTS`.
        thin: likewise, the strata with few donors, if the planner added any.
        moments: the weighted total of the basis over each cell's matched recipients.
    """

    flows: Flows
    unmatched: Floats
    stranded: pl.DataFrame
    thin: pl.DataFrame
    exposure: Exposure
    moments: Floats

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.flows + other.flows,
            self.unmatched + other.unmatched,
            _merge_strata(self.stranded, other.stranded),
            _merge_strata(self.thin, other.thin),
            self.exposure + other.exposure,
            self.moments + other.moments,
        )


@dataclass(frozen=True, eq=False)
class Borrowing:
    """One match, carried out.

    Attributes:
        own_donors: the covered rows that have all its columns, and so stand for themselves, as
            rows of the survey's donors; with their cells and weights.
        unmatched: the number of recipients without a donor, in each cell.
    """

    match: Match
    blocks: list[tuple[Block, Tally]]
    own_donors: Ints
    own_cells: Ints
    own_weights: Floats | None
    unmatched: Floats


Blocks = list[tuple[Match, Block]]
# Gives the metric for recipients that have some of the missing columns.
Metrics = Callable[[tuple[str, ...]], Metric]


def link(plan: Plan, batches: Batches, found: Survey, threads: int) -> dict[Match, Borrowing]:
    """Carry out all of a plan's matches, in one pass."""
    blocks = blocks_of(plan, found, Scaling(plan, batches, found.profiles).metric, threads)
    task = partial(tally_batch, blocks, found.cells)
    tallies = batches.total(task, add_each, "matching") if blocks else []
    return borrowings_of(plan, found, blocks, tallies)


def blocks_of(plan: Plan, found: Survey, metrics: Metrics, threads: int) -> Blocks:
    """The blocks of every match, with the survey's donors indexed."""
    return [
        (match, block)
        for match in plan.matches
        for block in _blocks(plan, match, found, metrics, threads)
    ]


def tally_batch(blocks: Blocks, cells: Cells, batch: Batch) -> list[Tally]:
    """Match one batch, in each block."""
    return [_tally(match, block, cells, batch) for match, block in blocks]


def borrowings_of(
    plan: Plan, found: Survey, blocks: Blocks, tallies: Sequence[Tally]
) -> dict[Match, Borrowing]:
    """Each match, with its blocks and their tallies."""
    return {
        match: _borrowing(
            plan,
            match,
            found,
            [(b, t) for (m, b), t in zip(blocks, tallies, strict=True) if m == match],
        )
        for match in plan.matches
    }


def dropped_rows(blocks: Sequence[Block], cells: Cells, batch: Batch) -> Bools:
    """Which of a batch's covered rows are unmatched in any of some blocks."""
    dropped = np.zeros(batch.covered.height, dtype=np.bool_)
    for block in blocks:
        route = block.route(cells, batch)
        dropped[route.chosen] |= route.is_unmatched
    return dropped


def _needed_cells(plan: Plan, match: Match, cells: Cells) -> Bools:
    """The cells that some aggregate reads. All decide which groups exist, if those are borrowed."""
    outputs = [output for output in plan.outputs if output.match == match]
    if plan.borrowed_keys or plan.conditions or not outputs:
        return np.ones(cells.size, dtype=np.bool_)
    return cells.selected_by(call for output in outputs for call in output.all_calls())


def _blocks(plan: Plan, match: Match, found: Survey, metrics: Metrics, threads: int) -> list[Block]:
    options, patterns, cells = plan.options, Patterns(plan), found.cells
    mask = patterns.mask(match.columns)
    lacked = (cells.pattern & mask) * _needed_cells(plan, match, cells)
    usable = is_donor(plan, match, found.donors)
    donors = keep_rows(found.donors, usable)
    strata = [*map(plan.column, options.exact), *(plan.names[field] for field in match.strata)]
    all_donors = found.patterns.total() - found.rows_lacking(mask)
    blocks = []
    for pattern in map(int, np.unique(lacked[lacked != 0])):
        known = tuple(name for name in match.columns if name not in patterns.lacked(pattern))
        matcher = Matcher(
            metrics(known),
            donors,
            list(dict.fromkeys(strata)),
            weights_of(plan, donors),
            k=options.k,
            max_distance=options.max_distance,
            expected_queries=int(cells.rows[lacked == pattern].sum()),
            threads=threads,
        )
        described = matcher.metric.axes, matcher.sites, matcher.pools.sizes
        needs_basis = options.debias or plan.query.intervals is not None
        recipients = sum(rows for bits, rows in found.patterns.items() if bits & mask == pattern)
        blocks.append(
            Block(
                lacked == pattern,
                matcher,
                None if usable.all() else np.flatnonzero(usable),
                Support(*described),
                Basis(*described, extended=options.debias) if needs_basis else None,
                recipients / all_donors,
            )
        )
    return blocks


def _borrowing(
    plan: Plan, match: Match, found: Survey, blocks: list[tuple[Block, Tally]]
) -> Borrowing:
    rows = cells = np.zeros(0, dtype=np.int64)
    weights = None
    if has_own_rows(plan):
        stands = is_covered(plan, found.donors) & is_donor(plan, match, found.donors)
        own = keep_rows(found.donors, stands)
        rows, cells, weights = (
            np.flatnonzero(stands),
            found.cells.of_rows(own),
            weights_of(plan, own),
        )
    unmatched = sum((tally.unmatched for _, tally in blocks), np.zeros(found.cells.size))
    return Borrowing(match, blocks, rows, cells, weights, unmatched)


def _tally(match: Match, block: Block, cells: Cells, batch: Batch) -> Tally:
    route, matcher = block.route(cells, batch), block.matcher
    demands, unmatched = route.demands(), route.is_unmatched
    thin = np.zeros(len(unmatched), dtype=np.bool_)
    if match.strata and route.points.strata is not None and matcher.sites.size:
        few = matcher.stratum_sizes < FEW_DONORS
        thin = few[route.points.strata] & ~unmatched if few.any() else thin

    def strata_of(rows: Bools) -> pl.DataFrame:
        picked = np.flatnonzero(route.chosen)[rows] if rows.any() else np.zeros(0, dtype=np.int64)
        columns = matcher.stratum_values(batch.covered[picked])
        return _merge_strata(pl.DataFrame([*columns, pl.Series(RECIPIENTS, np.ones(len(picked)))]))

    matched = route.points.take(np.flatnonzero(~unmatched)) if unmatched.any() else route.points
    return Tally(
        flows_of(demands, with_squares=batch.plan.query.intervals is not None),
        sum_by(route.cell[unmatched], None, cells.size),
        strata_of(unmatched),
        strata_of(thin),
        block.support.exposure(matched),
        _moments(block.basis, route, demands, cells.size),
    )


def _moments(basis: Basis | None, route: Route, demands: Demands, cells: int) -> Floats:
    if basis is None:
        return np.zeros((cells, 0))
    totals = np.zeros((cells, basis.width))
    weight = times(route.is_served[demands.query].astype(np.float64), demands.weight)
    step = _BASIS_VALUES // basis.width
    for start in range(0, len(weight), step):
        piece = slice(start, start + step)
        matrix = basis.of(route.links.queries.take(demands.query[piece]))
        totals += sum_rows_by(demands.cell[piece], matrix, cells, weight[piece])
    return totals


def _merge_strata(*parts: pl.DataFrame) -> pl.DataFrame:
    """Each stratum once, those with most recipients first."""
    joined = pl.concat(parts)
    keys = joined.columns[:-1]
    if joined.is_empty():
        return joined
    if not keys:
        return joined.sum()
    return (
        joined.group_by(keys).sum().sort(RECIPIENTS, *keys, descending=[True, *[False] * len(keys)])
    )
