"""How often intervals hold the truth in cluster samples. Finished pieces are kept."""

import argparse
import warnings
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import nnquery
from benchmarks.study.populations import SURVEYS, indexed
from benchmarks.study.tables import COVERAGE, WARNED, markdown

PIECE, REPETITIONS, LEAST = 50, 400, 90
FOR_THE_TABLE = ("mean", "proportion", "median")
SCHEMA = ["survey", "target", "statistic", "covers", "warns"]
y = pl.col("y")


def by_hand(table, covariate, cut, split):
    """The statistics of a table that has every row's `truth`, and a weight `w`."""
    truth, x, w = (table[name].to_numpy() for name in ("truth", covariate, "w"))
    moments = np.cov(truth, x, aweights=w)
    return {
        "mean": np.average(truth, weights=w),
        "total": w @ truth,
        "proportion": np.average(truth > cut, weights=w),
        "domain": np.average(truth, weights=w * (x > split)),
        "median": np.quantile(truth, 0.5, weights=w, method="inverted_cdf"),
        "slope": moments[0, 1] / moments[1, 1],
    }


@cache
def population_of(name):
    """What defines the statistics, and their values in the population."""
    table, covariate = indexed(SURVEYS[name].population)[0], SURVEYS[name].on[0]
    definition = covariate, table["truth"].quantile(0.7), table[covariate].median()
    return definition, by_hand(table.with_columns(w=1.0), *definition)


def limits(query, covariate, cut, split, wanted):
    """Each statistic's interval, and whether a warning casts doubt on it."""
    outputs = {
        "mean": y.mean(),
        "total": y.sum(),
        "proportion": (y > cut).mean(),
        "domain": y.filter(pl.col(covariate) > split).mean(),
        "median": y.median(),
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        row = query.select(**{n: e for n, e in outputs.items() if n in wanted}).row(0, named=True)
        if "slope" in wanted:
            row["slope_low"], row["slope_high"] = query.regress(y, covariate)["low", "high"].row(1)
    findings = [finding for each in caught for finding in getattr(each.message, "findings", ())]
    for name in wanted:
        label = covariate if name == "slope" else name
        warns = any(label in getattr(finding, "outputs", [label]) for finding in findings)
        yield name, row[f"{name}_low"], row[f"{name}_high"], warns


def trial(name, repetition):
    survey, (definition, population) = SURVEYS[name], population_of(name)
    generator = np.random.default_rng([zlib.crc32(name.encode()), repetition])
    table = survey.draw(generator)
    observed = table.with_columns(y=pl.when(~pl.col("lacks")).then("truth"))
    new = survey.draw(generator) if survey.is_onto else None

    def source(design):
        options = {"on": survey.on, "weight": "w", "design": design, **survey.options}
        if new is None:
            return nnquery.all_rows(observed, "y", **options)
        return nnquery.onto(observed, new, donor_design=design, **options)

    runs = {
        "population": (source(survey.design).with_intervals(), population),
        "no design": (source(None).with_intervals(), {"mean": population["mean"]}),
    }
    if survey.design.psu is not None:
        truths = by_hand(table if new is None else new, *definition)
        truths = {statistic: truths[statistic] for statistic in FOR_THE_TABLE}
        runs["table"] = source(survey.design).with_intervals(target="table"), truths
    for target, (query, truths) in runs.items():
        for statistic, low, high, warns in limits(query, *definition, truths):
            covers = low is not None and bool(low <= truths[statistic] <= high)
            yield name, target, statistic, covers, warns


def piece(folder, name, start):
    if not (path := folder / f"{name}-{start}.parquet").exists():
        rows = [row for number in range(start, start + PIECE) for row in trial(name, number)]
        pl.DataFrame(rows, SCHEMA, orient="row").write_parquet(path)
    return pl.read_parquet(path)


def report(records):
    """The coverage for the population / for the table, and the share of the first that warned."""
    figures = {"coverage": COVERAGE, "warned": WARNED}
    cells = records.group_by("survey", "statistic", "target", maintain_order=True).agg(**figures)
    is_plain, coverage = pl.col("target") == "no design", pl.col("coverage")
    text = pl.format(
        "{} ({})",
        coverage.round().cast(int).cast(pl.String).str.join(" / "),
        pl.col("warned").first().round().cast(int),
    )
    designed = cells.filter(~is_plain)
    texts = designed.group_by("survey", "statistic", maintain_order=True).agg(text=text)
    plain = cells.filter(is_plain).select(
        "survey", coverage.round().cast(int).alias("mean, no design")
    )
    wide = texts.pivot("statistic", index="survey").join(plain, on="survey", maintain_order="left")
    yield markdown(
        wide.with_columns(pl.col("survey").replace({n: s.title for n, s in SURVEYS.items()}))
    )
    quiet = 100 * pl.col("covers").filter(~pl.col("warns")).mean()
    pooled = records.group_by("target", maintain_order=True).agg(**figures, if_quiet=quiet)
    for table in (pooled, designed.filter(coverage < LEAST)):
        yield markdown(table.with_columns(pl.col(pl.Float64).round(1).cast(pl.String)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", nargs="*", help=f"all by default: {', '.join(SURVEYS)}")
    parser.add_argument("--repetitions", type=int, default=REPETITIONS)
    parser.add_argument("--folder", type=Path, default=Path("benchmarks/output/surveys"))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    pieces = [
        piece(arguments.folder, name, start)
        for start in range(0, arguments.repetitions, PIECE)
        for name in arguments.surveys or SURVEYS
    ]
    print(*report(pl.concat(pieces)), sep="\n\n")


if __name__ == "__main__":
    main()
