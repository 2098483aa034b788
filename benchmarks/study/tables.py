"""The study's results as Markdown tables, and whether they meet the targets."""

import polars as pl

from benchmarks.study.designs import DESIGNS
from benchmarks.study.statistics import PROMISED

AVERAGE_WITH_DEBIAS, LEAST_WITH_DEBIAS, QUIET_WITHOUT_DEBIAS = 93.5, 91.5, 91
COVERAGE, WARNED = 100 * pl.col("covers").mean(), 100 * pl.col("warns").mean()


def markdown(table):
    rows = [table.columns, ["---"] * table.width, *table.rows()]
    return "\n".join(f"| {' | '.join(str(cell or '') for cell in row)} |" for row in rows)


def by_design(cells, across):
    """A row for each design, and a column of `text` for each value of `across`."""
    titles = {name: design.title for name, design in DESIGNS.items()}
    wide = cells.pivot(across, index="design", values="text")
    return markdown(wide.with_columns(pl.col("design").replace_strict(titles)))


def coverage_table(intervals):
    """Coverage for each target, and the share of runs that warned."""

    covered = [
        (100 * pl.col("covers").filter(target=target).mean()).round(1).cast(pl.String)
        for target in intervals["target"].unique(maintain_order=True)
    ]
    text = pl.format("{} ({})", pl.concat_str(covered, separator=" / "), WARNED.round().cast(int))
    cells = intervals.group_by("design", "statistic", maintain_order=True).agg(text=text)
    return by_design(cells, "statistic")


def error_table(errors):
    """Bias / root mean squared error, in units of the design's lowest such error, which is bold."""
    error, rmse = pl.col("error"), pl.col("rmse")
    cells = errors.group_by("design", "method", maintain_order=True).agg(
        bias=error.mean(), rmse=error.pow(2).mean().sqrt()
    )
    least = rmse.min().over("design")
    text = pl.format("{} / {}", (pl.col("bias") / least).round(1) + 0.0, (rmse / least).round(2))
    bold = pl.when(rmse == least).then(pl.format("**{}**", text)).otherwise(text)
    return by_design(cells.with_columns(text=bold), "method")


def verdicts(intervals):
    promised = pl.col("statistic").is_in(PROMISED)
    corrected, plain = intervals.filter("debias", promised), intervals.filter(~pl.col("debias"))
    cells = corrected.group_by("design", "target", "statistic", maintain_order=True).agg(
        coverage=COVERAGE, warned=WARNED
    )
    low = cells.filter(pl.col("coverage") < LEAST_WITH_DEBIAS)
    quiet = plain.filter(~pl.col("warns"))
    yield (
        f"With debias, means, totals, proportions and medians cover "
        f"{corrected.select(COVERAGE).item():.1f}% on average (target {AVERAGE_WITH_DEBIAS}%)."
    )
    yield (
        f"Of their {cells.height} cells, {low.height} are under {LEAST_WITH_DEBIAS}%; in "
        f"{low.filter(pl.col('warned') <= 50).height} of those, most runs do not warn (target 0)."
    )
    yield markdown(low.with_columns(pl.col("coverage", "warned").round(1).cast(pl.String)))
    yield (
        f"Without debias, the runs that did not warn cover {quiet.select(COVERAGE).item():.1f}% "
        f"(target {QUIET_WITHOUT_DEBIAS}%), and the others "
        f"{plain.filter('warns').select(COVERAGE).item() or 0:.1f}%."
    )
    pooled = intervals.filter("debias").group_by("statistic", maintain_order=True)
    quiet_coverage = 100 * pl.col("covers").filter(~pl.col("warns")).mean()
    figures = {"coverage": COVERAGE, "runs that warn": WARNED, "coverage if quiet": quiet_coverage}
    yield markdown(pooled.agg(e.round(1).cast(pl.String).alias(n) for n, e in figures.items()))


def report(intervals, errors):
    sections = ["## Targets", *verdicts(intervals)]
    for debias, title in ((True, "With debias"), (False, "Without debias")):
        sections += [f"## {title}", coverage_table(intervals.filter(debias=debias))]
    for (statistic,), part in errors.group_by("statistic", maintain_order=True):
        sections += [f"## Error of the {statistic}", error_table(part)]
    return "\n\n".join(sections)
