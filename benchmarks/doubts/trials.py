"""One draw: hide the outcome, ask some ordinary queries, and note what each was warned of."""

from functools import partial

import polars as pl

import nnquery
from benchmarks.accuracy.ours import asked

y = pl.col("outcome")
QUERY = ["table", "covariates", "query", "group"]
SCHEMA = [*QUERY, "error", "se", "covers", "kinds"]


def statistics(design):
    """The outputs, by name. A table whose values are heaped has no median worth asking for."""
    outcome = design.table["outcome"]
    found = {"mean": y.mean()}
    if outcome.n_unique() > 2:
        found |= {"std": y.std(), "top": (y > outcome.quantile(0.8)).mean()}
    if outcome.value_counts()["count"].max() < len(outcome) / 10:
        found["median"] = y.median()
    return found


def trial(design, rows, number, **options):
    """A record for each result: of the hidden rows, of their groups, and of all the rows."""
    table = design.draw(rows, number)
    masked, hidden = table.with_columns(outcome=pl.when(~pl.col("hidden")).then(y)), table["hidden"]
    missing = nnquery.missing(masked, "outcome", on=design.on, **options)
    everyone = nnquery.all_rows(masked, "outcome", on=design.on, **options)
    questions = (
        (missing, table.filter(hidden), [], statistics(design)),
        (missing, table.filter(hidden), ["group"], {"group mean": y.mean()}),
        (everyone, table, [], {"mean of all": y.mean()}),
    )
    for query, truth, keys, outputs in questions:
        found, findings = asked(partial(_ask, query.with_intervals(), keys, outputs))
        for row, true in zip(found, _ask(truth, keys, outputs), strict=True):
            for name in outputs:
                low, high, group = row[f"{name}_low"], row[f"{name}_high"], row.get("group")
                kinds = [each.kind for each in findings if _is_about(each, name, group)]
                figures = row[name] - true[name], row[f"{name}_se"]
                covers = low is not None and low <= true[name] <= high
                yield design.name, len(design.on), name, group, *figures, covers, kinds


def _ask(query, keys, outputs):
    result = query.group_by(keys).agg(**outputs).sort(keys) if keys else query.select(**outputs)
    return result.rows(named=True)


def _is_about(finding, output, group):
    """Whether it is a doubt about this result's interval."""
    places = finding.figures.get("places", ())
    return any(name == output and (group is None or (group,) in keys.rows) for name, keys in places)
