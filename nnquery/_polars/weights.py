"""The donors of a table with their weights, and its pairs of a recipient and a donor."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nnquery._answers import pairs
from nnquery._answers.weights import DonorWeights, bare_plan, weigh_donors
from nnquery._errors import InputError
from nnquery._frames import Frame
from nnquery._planning.plan import Field
from nnquery._polars.deferring import deferred
from nnquery._polars.sources import Source
from nnquery._polars.table import FrameTable
from nnquery._table.columns import is_absent
from nnquery._table.rereading import read_rows_again


def weighted_donors(source: Source) -> Frame:
    """The donors in input order, with their weights in a last column."""
    require_unused(source.schema, [pairs.WEIGHT])
    plan, table = bare_plan(source.options), source.local_table()

    def run() -> pl.DataFrame:
        if isinstance(source.frame, pl.DataFrame):
            found = weigh_donors(plan, source.table())
            return with_weights(table.masked(source.frame[found.rows]), found)
        if source.client is not None:
            found = weigh_donors(plan, source.table())
            wanted = {name: Field(name) for name in source.schema}
            rows = read_rows_again(table, wanted, pl.Series(found.rows), found.columns)
            return with_weights(rows, found)
        collecting = _CollectingTable(table)
        found = weigh_donors(plan, collecting)
        return with_weights(collecting.rows(found.rows), found)

    schema = pl.Schema({**source.schema, pairs.WEIGHT: pl.Float64()})
    return deferred(run, schema) if source.is_lazy else run()


def with_weights(donors: pl.DataFrame, found: DonorWeights) -> pl.DataFrame:
    """Add the weights to the donors' rows, and give the warnings."""
    found.findings.warn()
    return donors.hstack([pl.Series(pairs.WEIGHT, found.weights)])


def paired_rows(source: Source) -> Frame:
    """A row for each recipient and donor, in input order."""
    require_unused(source.schema, pairs.SCHEMA)

    def run() -> pl.DataFrame:
        # The result has every recipient, so nothing is saved by reading a lazy table twice.
        table, parts, recipients = source.local_table(), [], 0
        for part in table.read(table.frame):
            parts.append(part)
            if source.is_lazy and pairs.lists_every_recipient(source.options):
                recipients += int(table.lacks(part, table.missing).sum())
                pairs.check_pairs(recipients)
        frame = pl.concat(parts)
        in_memory = replace(source, frame=frame)
        found, findings = pairs.find_pairs(bare_plan(source.options), in_memory.table())
        findings.warn()
        frame = in_memory.local_table().masked(frame)
        return with_borrowed(frame, frame, found, source.options.columns)

    return deferred(run, pl.Schema({**source.schema, **pairs.SCHEMA})) if source.is_lazy else run()


def with_borrowed(
    recipients: pl.DataFrame, donors: pl.DataFrame, found: pl.DataFrame, missing: Sequence[str]
) -> pl.DataFrame:
    """Each pair's recipient, with its donor's values where it has none."""
    # A series's methods would take a name such as `^y$` for a pattern.
    columns = {column.name: column.alias("") for column in recipients[found[pairs.RECIPIENT]]}
    for name in missing:
        borrowed = donors[name].alias("")[found[pairs.DONOR]]
        if name in columns and not (lacks := is_absent(columns[name])).all():
            borrowed = borrowed.zip_with(pl.Series(lacks), columns[name])
        columns[name] = borrowed
    return pl.DataFrame(columns).hstack(found)


def require_unused(schema: Iterable[str], added: Iterable[str]) -> None:
    """Refuse a table that has a column of the name of one that is to be added."""
    if taken := sorted(set(schema).intersection(added)):
        raise InputError(f"The table already has a column {taken[0]!r}. Rename or drop it first.")


class _CollectingTable:
    """Keeps the donors' whole rows as they are first read: a lazy frame may change its order."""

    def __init__(self, table: FrameTable) -> None:
        self._table, self.threads = table, table.threads
        self._kept: list[tuple[np.ndarray, pl.DataFrame]] = []

    def scan(self, fields: Mapping[str, Field]) -> Iterator[pl.DataFrame]:
        if self._kept:
            yield from self._table.scan(fields)
            return
        table, start = self._table, 0
        for batch in table.read(table.frame):
            has_all = np.flatnonzero(~table.lacks(batch, table.missing).to_numpy())
            self._kept.append((has_all + start, table.masked(batch[has_all])))
            start += batch.height
            yield table.evaluate(batch, fields)

    def rows(self, numbers: np.ndarray) -> pl.DataFrame:
        """Some of the kept rows, by their numbers in the table."""
        kept = np.concatenate([rows for rows, _ in self._kept])
        return pl.concat(frame for _, frame in self._kept)[np.searchsorted(kept, numbers)]
