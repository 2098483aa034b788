"""The donors of a table, with their weights."""

from dataclasses import replace

import polars as pl

from nnquery._errors import InputError
from nnquery._execution import donor_weights
from nnquery._polars.sources import Frame, Source
from nnquery._polars.terms import is_missing

WEIGHT = "nnw_weight"


def weighted_donors(source: Source) -> Frame:
    """The donors in input order, with their weights in a last column."""
    if WEIGHT in source.schema:
        raise InputError(f"The table already has a column {WEIGHT!r}. Rename or drop it first.")
    frame = source.frame
    if isinstance(frame, pl.DataFrame):
        return _with_weights(frame, source)

    def run() -> pl.DataFrame:
        # A LazyFrame need not give its rows in the same order twice. So the donors are read once
        # and put first, where their weights can be found, and only the recipients are streamed.
        lacks = pl.any_horizontal(is_missing(c, source.schema) for c in source.options.columns)
        donors = frame.filter(~lacks).collect()
        ordered = pl.concat([donors.lazy(), frame.filter(lacks)])
        return _with_weights(donors, replace(source, frame=ordered))

    return pl.defer(run, schema=pl.Schema({**source.schema, WEIGHT: pl.Float64()}))


def _with_weights(first_rows: pl.DataFrame, source: Source) -> pl.DataFrame:
    values, findings = donor_weights(source.options, source.table())
    weights = pl.Series(WEIGHT, values[: first_rows.height])
    donors = first_rows.with_columns(weights).filter(weights.is_not_nan())
    findings.warn()
    return donors
