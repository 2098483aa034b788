"""Every pair of a recipient and one of its donors: the one place where ties are spelt out."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from nnquery import _limits, _progress
from nnquery._answers.weights import match_findings
from nnquery._arrays import Floats, expand_runs, offsets_of, ratio, sum_by, times
from nnquery._execution.blocks import Block
from nnquery._execution.cells import Cells
from nnquery._execution.run import Run, run_locally
from nnquery._execution.shard import Shard
from nnquery._findings import Findings
from nnquery._matching.matcher import Links, Matcher
from nnquery._planning.options import Options
from nnquery._planning.plan import Plan, PlannedMatch
from nnquery._table.batches import ROW, Batch, keep_rows, weights_of
from nnquery._table.interface import Table

# The columns that `pairs` adds to a table, in their order.
WEIGHT, RECIPIENT, DONOR, DISTANCE = "nnw_weight", "nnw_row", "nnw_donor", "nnw_distance"
SCHEMA = pl.Schema({WEIGHT: pl.Float64, RECIPIENT: pl.Int64, DONOR: pl.Int64, DISTANCE: pl.Float64})
SHARE = "share"


def find_pairs(plan: Plan, table: Table) -> tuple[pl.DataFrame, Findings]:
    """The pairs of a plan's only match, by their rows' numbers in the table, in order."""

    def find() -> tuple[pl.DataFrame, Findings]:
        run, shard = run_locally(plan, table)
        findings, (match,) = match_findings(run, shard), plan.matches
        found = list_pairs(run, shard, match).drop(SHARE)
        if plan.options.rows == "all":
            found = pl.concat([found, _own_pairs(shard, match)]).sort(
                RECIPIENT, maintain_order=True
            )
        return found, findings

    with _progress.watched():
        return _progress.interruptible(find)


def list_pairs(run: Run, shard: Shard, match: PlannedMatch) -> pl.DataFrame:
    """A match's pairs, each with the donor's `SHARE` of the recipient too."""
    blocks, donor_rows = [block for block, _ in shard.linked(match)], shard.donors[ROW]
    raw, corrected = (shard.block_weights(match, corrected=each) for each in (False, True))
    # A correction changes a donor's weight, which is the same as scaling all its pairs.
    task = partial(_list_batch, blocks, list(map(ratio, corrected, raw)), run.cells)
    offset, count = 0, 0
    parts = [pl.DataFrame(schema={**SCHEMA, SHARE: pl.Float64})]
    for scanned, listed in run.runner.batches.map(task, "listing"):
        parts += [part.with_columns(pl.col(RECIPIENT) + offset) for part in listed]
        offset, count = offset + scanned, count + sum(part.height for part in listed)
        check_pairs(count)
    pairs = pl.concat(parts)
    donors = donor_rows.cast(pl.Int64).gather(pairs[DONOR]).alias(DONOR)
    return pairs.with_columns(donors).sort(RECIPIENT, DISTANCE, DONOR)


def count_pairs(matcher: Matcher, links: Links) -> int:
    """The number of pairs in some links, counted site by site."""
    sizes = matcher.pools.sizes[matcher.pools.site_of_pool(links.pool)]
    if links.query_of is not None:
        sizes = sizes * sum_by(links.query_of, None, links.queries.size)[links.query]
    return int(sizes.sum())


def check_pairs(count: int) -> None:
    """Refuse a list that is too long."""
    _limits.check_limit(
        count,
        _limits.LISTED_PAIRS,
        "pairs of a recipient and a donor",
        "Each recipient is listed with every donor that ties for it. Filter to the recipients "
        "that you want to see, add a covariate that tells donors apart, or use `weights`.",
        bytes_each=100,
    )


def lists_every_recipient(options: Options) -> bool:
    """Whether the recipients alone can show that there are too many pairs, before any is held."""
    return options.unmatched != "drop" and options.weight is None


def _list_batch(
    blocks: Sequence[Block], scales: Sequence[Floats], cells: Cells, batch: Batch
) -> tuple[int, list[pl.DataFrame]]:
    check_pairs(sum(count_pairs(b.matcher, b.links(cells, batch).links) for b in blocks))
    return batch.scanned, [
        _list_block(block, scale, cells, batch) for block, scale in zip(blocks, scales, strict=True)
    ]


def _list_block(block: Block, scales: Floats, cells: Cells, batch: Batch) -> pl.DataFrame:
    _progress.pulse()
    linked, matcher = block.links(cells, batch), block.matcher
    links = linked.links
    query = np.arange(links.queries.size) if links.query_of is None else links.query_of
    lengths = np.bincount(links.query, minlength=links.queries.size)
    recipient, link = expand_runs(offsets_of(lengths)[query], lengths[query])
    position, donor, part = matcher.pools.expand(links.pool[link])
    recipient, link = recipient[position], link[position]
    share = links.share[link] * part
    weights = None if linked.weights is None else linked.weights[recipient]
    return pl.DataFrame(
        {
            WEIGHT: times(share * scales[donor], weights),
            RECIPIENT: batch.covered[ROW].to_numpy()[linked.chosen][recipient].astype(np.int64),
            DONOR: block.rows_of(donor).astype(np.int64),
            DISTANCE: matcher.distances(links)[link],
            SHARE: share,
        }
    )


def _own_pairs(shard: Shard, match: PlannedMatch) -> pl.DataFrame:
    """Each donor, paired with itself."""
    donors = keep_rows(shard.donors, shard.is_donor(match))
    weights = times(np.ones(donors.height), weights_of(shard.plan.options, donors))
    rows = donors[ROW].cast(pl.Int64)
    return pl.DataFrame(
        {WEIGHT: weights, RECIPIENT: rows, DONOR: rows, DISTANCE: np.zeros(donors.height)}
    )
