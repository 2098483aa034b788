"""Our estimates of one draw, and whether their intervals hold the truth."""

import warnings

import polars as pl

import nnquery
from benchmarks.accuracy.protocol import STATISTICS, statistics

OUTCOME = pl.col("outcome")


def asked(ask):
    """A result, and the findings that came with it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = ask()
    return result, [found for each in caught for found in getattr(each.message, "findings", ())]


def outputs(cut):
    expressions = OUTCOME.mean(), OUTCOME.std(), OUTCOME.median(), OUTCOME.gt(cut).mean()
    return dict(zip(STATISTICS, expressions, strict=True))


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
    result, findings = asked(lambda: query.select(**outputs(draw.cut)))
    row, found = result.row(0, named=True), {"covers": {}, "warns": {}, "z": {}}
    for name, truth in statistics(draw.truth[draw.hidden], draw.cut).items():
        found[name], found["covers"][name] = row[name], [covers(row, name, truth)]
        found["z"][name] = (row[name] - truth) / (row[f"{name}_se"] or float("nan"))
        found["warns"][name] = [each.kind for each in findings if doubts(each, name)]
    if key := group_key(draw.table):
        hidden = draw.table.select(key, truth=draw.truth).filter(draw.hidden)
        result, findings = asked(lambda: query.group_by(key).agg(mean=OUTCOME.mean()))
        truths = hidden.group_by(key).agg(pl.col("truth").mean())
        rows = result.join(truths, on=key, nulls_equal=True).iter_rows(named=True)
        found["covers"]["groups"] = [covers(row, "mean", row["truth"]) for row in rows]
        found["warns"]["groups"] = [each.kind for each in findings if doubts(each, "mean")]
    return found


def covers(row, name, truth):
    return row[f"{name}_low"] is not None and row[f"{name}_low"] <= truth <= row[f"{name}_high"]


def doubts(finding, name):
    """Whether a finding is about one output, or about the match that all of them rest on."""
    return f"`{name}`" in str(finding) or finding.kind in (
        "extrapolation",
        "recipients_in_clusters",
    )


def standard(draw):
    """The default scale on the same columns, for comparison."""
    query = nnquery.missing(draw.table, "outcome", on="*")
    return asked(lambda: query.select(**outputs(draw.cut)))[0].row(0, named=True)
