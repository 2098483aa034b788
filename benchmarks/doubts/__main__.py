"""Count the false alarms and the misses of the warning about bias, on real tables.

    python -m benchmarks.doubts [--draws 24] [--rows 2000] [--held-out] [--debias]

A query's true bias is its mean error over the draws, in its mean standard errors. It exits with
status 1 if the warning comes too often where that is small, or too seldom where it is large.
"""

import argparse

import polars as pl
from tqdm import tqdm

import nnquery
from benchmarks.accuracy.protocol import DEVELOPMENT, HELD_OUT, load
from benchmarks.doubts import trials
from benchmarks.doubts.designs import WIDTHS, designs
from benchmarks.timing import show

SMALL, LARGE = 0.5, 2.0
MOST_FALSE_ALARMS, LEAST_CAUGHT = 20, 80
OF_BIAS = ["possible_bias", "large_correction", "unsteady_correction", "poor_fit", "unbalanced"]
OF_BIAS += ["partial_correction", "shared_correction"]
SIZES = [f"under {SMALL}", f"{SMALL} to {LARGE:g}", f"over {LARGE:g}"]


def measure(tables, rows, draws, **options):
    records = [
        record
        for design in tqdm([each for name in tables for each in designs(name)], disable=None)
        for number in range(draws)
        for record in trials.trial(design, rows, number, **options)
    ]
    return pl.DataFrame(records, trials.SCHEMA, orient="row", infer_schema_length=None)


def judged(results):
    """The results, each with the size of its query's true bias, and what it was warned of."""
    bias = (pl.mean("error") / pl.mean("se")).abs().over(trials.QUERY)
    size = (bias >= SMALL).cast(pl.UInt8) + (bias > LARGE).cast(pl.UInt8)
    is_narrow = pl.col("covariates").is_in(WIDTHS)
    return results.with_columns(
        bias=size.replace_strict(range(3), SIZES, return_dtype=pl.Enum(SIZES)),
        width=pl.when(is_narrow).then(pl.lit("2 to 5")).otherwise(pl.lit("all")),
        of_bias=pl.col("kinds").list.set_intersection(OF_BIAS).list.len() > 0,
        of_interval=pl.col("kinds").list.len() > 0,
    ).drop_nulls("bias")


def summarise(results, *keys):
    """Shares of the runs, in percent."""
    return (
        results.group_by(*keys)
        .agg(
            queries=pl.struct(trials.QUERY).n_unique(),
            warned_of_bias=100 * pl.mean("of_bias"),
            doubted=100 * pl.mean("of_interval"),
            covers=100 * pl.mean("covers"),
            covers_if_quiet=100 * pl.col("covers").filter(~pl.col("of_interval")).mean(),
        )
        .sort(*keys)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=24)
    parser.add_argument("--rows", type=int, default=2_000)
    parser.add_argument("--held-out", action="store_true", help="tables that set no threshold")
    parser.add_argument("--debias", action="store_true")
    options = parser.parse_args()
    nnquery.configure(progress=False)
    rows = options.rows
    tables = [n for n in (HELD_OUT if options.held_out else DEVELOPMENT) if len(load(n)) >= rows]
    results = judged(measure(tables, rows, options.draws, debias=options.debias))
    for keys in (["bias"], ["bias", "width"], ["bias", "query"], ["width"]):
        show(summarise(results, *keys).rows(named=True))
    rates = dict(summarise(results, "bias").select("bias", "warned_of_bias").rows())
    return int(rates[SIZES[0]] >= MOST_FALSE_ALARMS or rates[SIZES[-1]] < LEAST_CAUGHT)


if __name__ == "__main__":
    raise SystemExit(main())
