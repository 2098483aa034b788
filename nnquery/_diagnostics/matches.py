"""Every pair of a recipient and one of its donors: the one place where ties are spelt out."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import expand_runs, offsets_of
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.distances import link_distances
from nnquery._execution.cells import Cells
from nnquery._execution.linking import Block
from nnquery._planning.plan import Field, Marker
from nnquery._table.batches import ROW, Batch

_SCHEMA = {"recipient": pl.Int64, "donor": pl.Int64, "share": pl.Float64, "distance": pl.Float64}


def check_pairs(diagnoses: Sequence[Diagnosis]) -> None:
    """Refuse a list that is too long. The pairs were counted site by site."""
    _limits.check_limit(
        sum(diagnosis.pairs for diagnosis in diagnoses),
        _limits.LISTED_PAIRS,
        "pairs of a recipient and a donor",
        "Each recipient is listed with every donor that ties for it. Filter the query to the "
        "recipients that you want to see, or read `report.donors`.",
    )


def list_matches(diagnosis: Diagnosis) -> pl.DataFrame:
    """The pairs, by their rows' numbers."""
    run = diagnosis.run
    offset, parts = -_rows_before_recipients(diagnosis), [pl.DataFrame(schema=_SCHEMA)]
    for scanned, pairs in run.batches.map(
        partial(_list_batch, diagnosis.blocks, run.cells), "listing"
    ):
        parts += [part.with_columns(pl.col("recipient") + offset) for part in pairs]
        offset += scanned
    listed = pl.concat(parts)
    donors = diagnosis.donors[ROW].cast(pl.Int64).gather(listed["donor"])
    return listed.with_columns(donor=donors).sort("recipient", "distance", "donor")


def _rows_before_recipients(diagnosis: Diagnosis) -> int:
    """For `onto`, the height of the first table, so that each table's rows count from 0."""
    if diagnosis.plan.options.source != "onto":
        return 0
    batches = diagnosis.table.scan({"marker": Field(Marker.IS_RECIPIENT)})
    return sum(batch.height - int(batch["marker"].sum()) for batch in batches)


def _list_batch(
    blocks: Sequence[Block], cells: Cells, batch: Batch
) -> tuple[int, list[pl.DataFrame]]:
    return batch.scanned, [_list_block(block, cells, batch) for block in blocks]


def _list_block(block: Block, cells: Cells, batch: Batch) -> pl.DataFrame:
    route, matcher = block.route(cells, batch), block.matcher
    links = route.links
    query = np.arange(links.queries.size) if links.query_of is None else links.query_of
    lengths = np.bincount(links.query, minlength=links.queries.size)
    recipient, link = expand_runs(offsets_of(lengths)[query], lengths[query])
    position, donor, part = matcher.pools.expand(links.pool[link])
    link = link[position]
    columns = (
        batch.covered[ROW].to_numpy()[route.chosen][recipient[position]],
        donor,
        links.share[link] * part,
        link_distances(matcher, links)[link],
    )
    return pl.DataFrame(dict(zip(_SCHEMA, columns, strict=True)), schema=_SCHEMA)
