"""A plan's matches, carried out on a table: what every sort of answer starts from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, runtime_checkable

import polars as pl

from nnquery import _progress, _settings
from nnquery._distinct import Distinct
from nnquery._errors import InputError
from nnquery._execution.blocks import PlannedBlock, index_blocks, plan_blocks
from nnquery._execution.cells import Cells
from nnquery._execution.copied_rows import copied_rows
from nnquery._execution.coverage import Coverage
from nnquery._execution.derived_covariates import derived_covariates
from nnquery._execution.distances import TableInHand
from nnquery._execution.entries import reach
from nnquery._execution.first_pass import FirstPass, RowCounts, require_donors
from nnquery._execution.groups import Groups
from nnquery._execution.learned_levels import with_levels
from nnquery._execution.linking import Outcome
from nnquery._execution.runner import LocalRunner, Runner
from nnquery._execution.shard import Shard
from nnquery._execution.unlike_rows import unlike_rows
from nnquery._findings import Finding
from nnquery._findings.matching import Unmatched
from nnquery._matching.fitted import KEPT, Cache, FittedMatch, Indexer
from nnquery._matching.learned.axes import still_standing
from nnquery._matching.margins import Margins
from nnquery._matching.scaling import Scaling
from nnquery._matching.support import Support
from nnquery._planning.plan import Field, Plan, PlannedMatch
from nnquery._table.batches import Batches, ScannedBatches, add_each
from nnquery._table.interface import Table
from nnquery._table.samples import Samples


@dataclass(frozen=True)
class KeptTable:
    """A table with a kept match.

    Attributes:
        has_new_rows: whether more rows follow the fitted ones, as in `onto`.
    """

    table: Table
    fitted: FittedMatch
    has_new_rows: bool = False

    @property
    def threads(self) -> int:
        """The table's thread limit."""
        return self.table.threads

    def scan(self, fields: Mapping[str, Field]) -> Iterable[pl.DataFrame]:
        """The table's rows."""
        return self.table.scan(fields)


@runtime_checkable
class Partitioned(Protocol):
    """A table that runs passes itself, where its rows are."""

    def batches(self, plan: Plan) -> Batches:
        """Its batches."""
        ...


@dataclass(frozen=True)
class Run:
    """What is known of the whole table once its recipients are linked. The runner has the donors.

    Attributes:
        fitted: the match, apart from this plan.
        leading: the first recipients, if intervals take rows as independent.
        found: what is suspect in the rows that this plan reads.
        samples: the clusters and design strata, if the plan has a design.
    """

    plan: Plan
    runner: Runner
    fitted: FittedMatch
    counts: RowCounts
    cells: Cells
    coverage: dict[PlannedMatch, Coverage]
    leading: pl.DataFrame
    found: Sequence[Finding]
    samples: Samples | None = None

    @cached_property
    def groups(self) -> Groups:
        """The rows of the result."""
        plan, runner, keys = self.plan, self.runner, Distinct([], 1)
        if plan.borrowed_keys:
            columns = runner.over_shards(_borrowed_keys, _appended)
            keys = Distinct(columns, len(columns[0]))
            keys.take_codes()
        is_by_donor = plan.borrowed_keys or plan.conditions
        reached = runner.over_shards(partial(reach, keys)) if is_by_donor else None
        return Groups(plan, self.cells, keys, self.coverage, reached)

    def findings(self) -> list[Finding]:
        """What the user must be told of the table and its matches.

        Raises:
            InputError: some recipients are unmatched, and that was to be an error.
        """
        found = [f for coverage in self.coverage.values() for f in coverage.findings(self.plan)]
        for finding in found:
            if isinstance(finding, Unmatched) and finding.policy == "raise":
                raise InputError(str(finding))
        return [*self.table_findings(), *found]

    def table_findings(self) -> list[Finding]:
        """What is suspect in the table's columns."""
        axes = [block.metric.axes for each in self.coverage.values() for block, *_ in each.blocks]
        is_idle = self.plan.options.scale == "learned" and not axes
        return still_standing([*self.fitted.findings, *self.found], axes, is_idle=is_idle)


def local_runner(plan: Plan, table: Table) -> LocalRunner:
    """A runner that holds the donors in this process."""
    threads = _settings.current().threads or table.threads
    if isinstance(table, Partitioned):
        return LocalRunner(plan, table.batches(plan), threads)
    # A fitted table is in memory, and its links are kept for it as a whole.
    is_fitted = isinstance(table, KeptTable) and not table.has_new_rows
    return LocalRunner(plan, ScannedBatches(plan, table, whole=is_fitted), threads)


def run_locally(plan: Plan, table: Table, *, is_detailed: bool = False) -> tuple[Run, Shard]:
    """Carry out a plan's matches, and give the donors too."""
    runner = local_runner(plan, table)
    return run_matches(runner, table, is_detailed=is_detailed), runner.shard


def run_matches(
    runner: Runner, table: Table, *, is_detailed: bool = False, cache: Cache | None = None
) -> Run:
    """Read the table, and link the recipients of each of the runner's plan's matches.

    Args:
        is_detailed: keep the sums by which a match is judged. Intervals always do.
        cache: that of a match which is being fitted to be kept.
    """
    kept = table if isinstance(table, KeptTable) else None
    if kept is not None and runner.plan.options.joined:
        kept = None  # A regression's further columns make it another match.
    with _progress.watched():
        first, plan = _first_pass(runner, kept), runner.plan
        samples = Samples(plan, first.counts.samples) if plan.designs else None
        if kept is not None:
            fitted = kept.fitted.with_new_rows(first.profile) if first.profile else kept.fitted
        else:
            assert first.profile is not None
            scaling = Scaling(plan.options, runner.batches, first.profile)
            indexer = Indexer(plan.options, runner.threads, cache)
            fitted = FittedMatch(scaling, indexer, first.profile.checked())
        require_donors(plan, first.counts)
        cells = Cells(plan, [first.cells])
        is_detailed |= plan.query.intervals is not None
        donors = runner.donors if isinstance(runner, LocalRunner) else None
        in_hand = TableInHand(fitted, runner.batches, donors)
        if donors is not None and plan.options.scale == "learned":
            # The batches keep their plan, which scans the same fields.
            plan = runner.plan = with_levels(plan, partial(in_hand.donors_of, cells.patterns))
        blocks = list(plan_blocks(plan, first.counts, cells, in_hand, is_detailed=is_detailed))
        unlike = unlike_rows(plan, blocks, first.counts, cells, in_hand)
        copied = () if donors is None else copied_rows(plan, first.leading, donors)
        derived = derived_covariates(plan, in_hand)
        found = [*derived, *unlike, *copied]
        cache = fitted.indexer.cache
        indexer = replace(fitted.indexer, options=plan.options)
        keeps_links = cache is not None and fitted.new_rows is None
        runner.index(partial(_indexed, plan, cells, blocks, indexer, keeps_links))
        margins = runner.over_shards(_margins, add_each)
        runner.update(partial(Shard.with_margins, margins=margins))
        runner.link()
        outcomes = runner.over_shards(_outcomes, add_each)
    if cache is not None:
        # Each block has an index and its links.
        cache.trim(2 * max(KEPT, len(blocks)))
    coverage = {match: Coverage(cells, []) for match in plan.matches}
    for block, margin, outcome in zip(blocks, margins, outcomes, strict=True):
        coverage[block.match].blocks.append((block, Support(block.metric.axes, margin), outcome))
    return Run(plan, runner, fitted, first.counts, cells, coverage, first.leading, found, samples)


def _first_pass(runner: Runner, kept: KeptTable | None) -> FirstPass:
    """It is made again if it finds covariates whose gaps are to divide the recipients."""

    def read(*, profiled: bool, with_gaps: bool = False) -> FirstPass:
        task = partial(FirstPass.of, profiled=profiled, with_gaps=with_gaps, threads=runner.threads)
        return runner.read(task)

    if kept is not None:
        if dividing := kept.fitted.indexer.options.dividing:
            runner.divide_by(dividing)
        return read(profiled=kept.has_new_rows)
    first = read(profiled=True, with_gaps=True)
    if dividing := first.gaps.candidates(runner.plan, first.counts.patterns, first.counts.sizes):
        runner.divide_by(dividing)
        return replace(read(profiled=False), profile=first.profile)
    return first


def _indexed(
    plan: Plan,
    cells: Cells,
    blocks: Sequence[PlannedBlock],
    indexer: Indexer,
    keeps_links: bool,
    donors: pl.DataFrame,
) -> Shard:
    indexed = index_blocks(blocks, cells, indexer, donors, keeps_links=keeps_links)
    return Shard(plan, cells, donors, list(indexed))


def _margins(shard: Shard) -> list[Margins]:
    return [block.margins for block in shard.blocks]


def _outcomes(shard: Shard) -> list[Outcome]:
    return [totals.outcome for totals in shard.totals]


def _borrowed_keys(shard: Shard) -> list[pl.Series]:
    return shard.values.keys.columns


def _appended(ours: list[pl.Series], theirs: list[pl.Series]) -> list[pl.Series]:
    return [pl.concat(pair) for pair in zip(ours, theirs, strict=True)]
