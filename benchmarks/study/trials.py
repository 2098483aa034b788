"""One repetition: draw a table, hide the recipients' values, and ask every method."""

import warnings
import zlib

import numpy as np
import polars as pl

import nnquery
from benchmarks.study import rivals
from benchmarks.study.designs import DESIGNS
from benchmarks.study.statistics import population_of, scored_rows

SCOPE = "in_scope"
PIECE = 50


def draw(name, repetition):
    design = DESIGNS[name]
    generator = np.random.default_rng([zlib.crc32(name.encode()), repetition])
    table = design.draw(generator, design.rows)
    return table.with_columns(y=pl.when(~pl.col("lacks")).then("truth"))


def ask(design, query, outputs):
    """The row that is scored, and the outputs that a warning casts doubt on."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if design.group is None:
            result = query.select(**outputs)
        else:
            result = query.group_by(design.group.alias(SCOPE)).agg(**outputs).filter(SCOPE)
    doubted = set()
    for warning in caught:
        for line in str(warning.message).splitlines():
            if warning.category is nnquery.MatchWarning:
                doubted |= set(outputs)
            elif design.group is None or "= True" in line:
                doubted |= {name for name in outputs if f"`{name}`" in line}
    return result.row(0, named=True), doubted


def trial(name, repetition):
    """Records of each interval's success, and of each method's error."""
    design, table = DESIGNS[name], draw(name, repetition)
    statistics, population = population_of(name)
    truths = {"table": statistics.by_hand(scored_rows(design, table)), "population": population}
    weights = table["w"].to_numpy() if "w" in table.columns else np.ones(table.height)
    if design.group is not None:
        weights = weights * table.select(design.group).to_series().to_numpy()
    estimates = rivals.estimates(design, table, weights, statistics.cut)
    intervals = []
    for debias in (False, True):
        source = nnquery.all_rows(
            table, list(design.columns), on=design.on, debias=debias, **design.options
        )
        # Bias, which is what fails without the correction, weighs most against the table target.
        for target in truths if debias else ["table"]:
            row, doubted = ask(design, source.with_intervals(target=target), statistics.outputs())
            for output, value in truths[target].items():
                low, high = row[f"{output}_low"], row[f"{output}_high"]
                covers = low is not None and bool(low <= value <= high)
                intervals.append((name, debias, target, output, covers, output in doubted))
        method = "nnquery, debias" if debias else "nnquery"
        estimates[method] = {output: row[output] for output in estimates["complete cases"]}
    errors = [
        (name, method, output, None if value is None else float(value - population[output]))
        for method, values in estimates.items()
        for output, value in values.items()
    ]
    return intervals, errors


def paths(folder, name, start):
    return [folder / f"{name}-{start}.{kind}.parquet" for kind in ("intervals", "errors")]


def store(folder, name, start):
    """Run a piece of a design's repetitions, and write its records."""
    kinds = zip(*(trial(name, number) for number in range(start, start + PIECE)), strict=True)
    schemas = (
        ["design", "debias", "target", "statistic", "covers", "warns"],
        ["design", "method", "statistic", "error"],
    )
    for records, schema, path in zip(kinds, schemas, paths(folder, name, start), strict=True):
        rows = [row for repetition in records for row in repetition]
        pl.DataFrame(rows, schema, orient="row").write_parquet(path)
