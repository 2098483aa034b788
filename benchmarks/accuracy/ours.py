"""Our estimates of one draw, and whether their intervals hold the truth."""

import warnings

import polars as pl

import nnquery
from benchmarks.accuracy.protocol import STATISTICS, statistics

OUTCOME = pl.col("outcome")


def asked(ask):
    """A result, and the kinds of the findings that came with it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = ask()
    return result, sorted(
        {f.kind for each in caught for f in getattr(each.message, "findings", ())}
    )


def group_key(table):
    """The first column of 2 to 8 values, none of them rare."""
    for column in table.drop("outcome"):
        counts = column.value_counts(name="rows of it")["rows of it"]
        if 2 <= len(counts) <= 8 and counts.min() >= table.height / 25:
            return column.name
    return None


def learned(draw):
    """The statistics, with their errors in standard errors, their coverage and their warnings."""
    match, _ = asked(lambda: nnquery.fit(draw.table, "outcome", on="*", scale="learned"))
    query = match.missing().with_intervals()
    truth = statistics(draw.truth[draw.hidden], draw.cut)
    outputs = OUTCOME.mean(), OUTCOME.std(), OUTCOME.median(), OUTCOME.gt(draw.cut).mean()
    found = {"covers": {}, "warns": {}, "z": {}}
    for name, output in zip(STATISTICS, outputs, strict=True):
        result, found["warns"][name] = asked(lambda output=output: query.select(it=output))
        row = result.row(0, named=True)
        found[name], found["covers"][name] = row["it"], [covers(row, truth[name])]
        found["z"][name] = (row["it"] - truth[name]) / (row["it_se"] or float("nan"))
    if key := group_key(draw.table):
        hidden = draw.table.select(key, truth=draw.truth).filter(draw.hidden)
        result, found["warns"]["groups"] = asked(lambda: query.group_by(key).agg(it=OUTCOME.mean()))
        truths = hidden.group_by(key).agg(pl.col("truth").mean())
        rows = result.join(truths, on=key, nulls_equal=True).iter_rows(named=True)
        found["covers"]["groups"] = [covers(row, row["truth"]) for row in rows]
    return found


def covers(row, truth):
    return row["it_low"] is not None and row["it_low"] <= truth <= row["it_high"]


def standard(draw):
    """The default scale on the same columns, for comparison."""
    query = nnquery.missing(draw.table, "outcome", on="*")
    outputs = OUTCOME.mean(), OUTCOME.std(), OUTCOME.median(), OUTCOME.gt(draw.cut).mean()
    result, _ = asked(lambda: query.select(**dict(zip(STATISTICS, outputs, strict=True))))
    return result.row(0, named=True)
