"""The report's own pass over the table, for what linking does not keep of the recipients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from nnquery._answers.pairs import count_pairs
from nnquery._arrays import Floats, sum_by
from nnquery._diagnostics.balance import Covariate, sums_of
from nnquery._diagnostics.distances import Distances
from nnquery._distinct import Distinct
from nnquery._execution.blocks import Block
from nnquery._execution.cells import Cells
from nnquery._execution.run import Run
from nnquery._table.batches import Batch, add_each, keep_rows


@dataclass(frozen=True)
class Recipients:
    """One block's recipients.

    Attributes:
        strata: the strata that they are in, then the number of `recipients` and `unmatched`.
        sums: for each covariate, over the matched ones.
        pairs: the number of pairs of a recipient and one of its donors.
    """

    strata: pl.DataFrame
    sums: list[Floats]
    distances: Distances
    pairs: int

    def __add__(self, other: "Recipients") -> "Recipients":
        joined = pl.concat([self.strata, other.strata])
        keys = joined.columns[:-2]
        return Recipients(
            joined.group_by(keys).sum() if keys else joined.sum(),
            add_each(self.sums, other.sums),
            self.distances + other.distances,
            self.pairs + other.pairs,
        )


def describe_recipients(
    run: Run, blocks: Sequence[tuple[Block, list[Covariate]]]
) -> list[Recipients]:
    """Describe the recipients of each block."""
    if not blocks:
        return []
    return run.runner.batches.total(
        partial(_describe_batch, blocks, run.cells), add_each, "diagnosing"
    )


def _describe_batch(
    blocks: Sequence[tuple[Block, list[Covariate]]], cells: Cells, batch: Batch
) -> list[Recipients]:
    return [_describe(block, covariates, cells, batch) for block, covariates in blocks]


def _describe(block: Block, covariates: list[Covariate], cells: Cells, batch: Batch) -> Recipients:
    linked, matcher = block.links(cells, batch), block.matcher
    rows, links, unmatched = (
        keep_rows(batch.covered, linked.chosen),
        linked.links,
        linked.is_unmatched,
    )
    strata = Distinct(block.stratum_values(rows), rows.height)
    counts = [
        pl.Series("recipients", sum_by(strata.codes, None, strata.size)),
        pl.Series("unmatched", sum_by(strata.codes[unmatched], None, strata.size)),
    ]
    matched = keep_rows(rows, ~unmatched)
    weights = np.ones(matched.height) if linked.weights is None else linked.weights[~unmatched]
    queries, served = links.queries.size, linked.is_served
    at_query = np.ones(queries) if links.query_of is None else sum_by(links.query_of, None, queries)
    distances = sum_by(links.query, matcher.distances(links) * links.share, queries)
    return Recipients(
        pl.DataFrame([*strata.columns, *counts]),
        [sums_of(covariate, matched, [weights]) for covariate in covariates],
        Distances.of(distances[served], at_query[served]),
        count_pairs(matcher, links),
    )
