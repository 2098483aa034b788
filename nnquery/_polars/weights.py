"""The donors of a table, with their weights."""

from dataclasses import replace

import numpy as np
import polars as pl

from nnquery._answers.weights import DonorWeights, weigh_donors
from nnquery._errors import InputError
from nnquery._frames import Frame
from nnquery._polars.deferring import deferred
from nnquery._polars.sources import Source
from nnquery._polars.terms import column, is_missing
from nnquery._table.batches import CHANGED

WEIGHT = "nnw_weight"


def weighted_donors(source: Source) -> Frame:
    """The donors in input order, with their weights in a last column."""
    if WEIGHT in source.schema:
        raise InputError(f"The table already has a column {WEIGHT!r}. Rename or drop it first.")
    frame = source.frame
    if isinstance(frame, pl.DataFrame):
        return _with_weights(frame, source)
    lacks = pl.any_horizontal(is_missing(name, source.schema) for name in source.options.columns)
    if not source.is_lazy:
        return _from_files(frame.filter(~lacks), source)

    def run() -> pl.DataFrame:
        # A LazyFrame need not give its rows in the same order twice. So the donors are read once
        # and put first, where their weights can be found, and only the recipients are streamed.
        donors = frame.filter(~lacks).collect()
        ordered = pl.concat([donors.lazy(), frame.filter(lacks)])
        return _with_weights(donors, replace(source, frame=ordered))

    return deferred(run, pl.Schema({**source.schema, WEIGHT: pl.Float64()}))


def _with_weights(first_rows: pl.DataFrame, source: Source) -> pl.DataFrame:
    found = weigh_donors(source.options, source.table())
    is_donor = np.zeros(first_rows.height, dtype=np.bool_)
    is_donor[found.rows] = True
    return _finished(first_rows.filter(is_donor), found)


def _from_files(complete_rows: pl.LazyFrame, source: Source) -> pl.DataFrame:
    """Files keep their order, so the donors that are read again line up with their weights."""
    found = weigh_donors(source.options, source.table())
    if (name := source.options.weight) is not None:
        complete_rows = complete_rows.filter(column(name, source.schema).cast(pl.Float64) > 0)
    donors = complete_rows.collect()
    if donors.height != len(found.rows):
        raise InputError(CHANGED)
    return _finished(donors, found)


def _finished(donors: pl.DataFrame, found: DonorWeights) -> pl.DataFrame:
    found.findings.warn()
    return donors.with_columns(pl.Series(WEIGHT, found.weights))
