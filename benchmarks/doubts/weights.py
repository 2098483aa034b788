"""Count the false alarms and the misses of the warning about survey weights, on real tables.

    python -m benchmarks.doubts.weights [--draws 24] [--rows 2000]

Rows are drawn with unequal chances, by a column that the match is not given, and weighted by their
inverse. A third of the outcomes are hidden at random. `mended` is the bias that is left when the
weight is matched on too, as the warning advises.
"""

import argparse
import zlib
from functools import partial

import numpy as np
import polars as pl
from tqdm import tqdm

import nnquery
from benchmarks.accuracy.ours import asked
from benchmarks.accuracy.protocol import SOURCES, load, standard_ranks
from benchmarks.doubts.__main__ import LARGE, LEAST_CAUGHT, MOST_FALSE_ALARMS, SIZES, SMALL
from benchmarks.timing import show

SURVEYS_OF_A_TABLE, COVARIATES = 4, 3


def surveys(name):
    """Populations with a `weight`, which has five values and is 9 times higher at one end."""
    generator, table = np.random.default_rng(zlib.crc32(name.encode())), load(name)
    columns = [column for column in table.drop("outcome") if column.n_unique() > 1]
    numbers = [column for column in columns if column.dtype.is_numeric()]
    for position in generator.permutation(len(numbers))[:SURVEYS_OF_A_TABLE]:
        by = numbers[position]
        others = [column.name for column in columns if column.name != by.name]
        on = generator.permutation(others)[:COVARIATES].tolist()
        weight = 3 ** (np.clip(np.round(1.5 * standard_ranks(by)), -2, 2) / 2)
        yield (name, by.name), table.select(*on, "outcome", survey_weight=weight), on


def trial(population, on, rows, number):
    """The mean's error in standard errors, whether it warned, and its error once mended."""
    generator, chances = np.random.default_rng(number), 1 / population["survey_weight"].to_numpy()
    rows = min(rows, population.height // 4)
    sample = population[generator.choice(len(chances), rows, False, chances / chances.sum())]
    hidden = pl.Series(generator.random(rows) < 1 / 3)
    truth = np.average(
        sample["outcome"].filter(hidden), weights=sample["survey_weight"].filter(hidden)
    )
    masked, found = sample.with_columns(outcome=pl.when(~hidden).then("outcome")), []
    for covariates in (on, [*on, "survey_weight"]):
        query = nnquery.missing(masked, "outcome", on=covariates, weight="survey_weight")
        result, findings = asked(partial(query.with_intervals().select, pl.mean("outcome")))
        (mean, se, *_), kinds = result.row(0), [each.kind for each in findings]
        found.append((mean - truth, se, "informative_weight" in kinds))
    return *found[0], found[1][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=24)
    parser.add_argument("--rows", type=int, default=2_000)
    options = parser.parse_args()
    nnquery.configure(progress=False)
    records = [
        (str(survey), *trial(population, on, options.rows, number))
        for name in tqdm(SOURCES, disable=None)
        for survey, population, on in surveys(name)
        for number in range(options.draws)
    ]
    results = pl.DataFrame(records, ["survey", "error", "se", "warned", "mended"], orient="row")
    bias = (pl.col("error", "mended") / pl.col("se")).abs()
    size = (pl.col("error") >= SMALL).cast(pl.UInt8) + (pl.col("error") > LARGE).cast(pl.UInt8)
    summary = (
        results.group_by("survey")
        .mean()
        .with_columns(bias)
        .group_by(bias=size.replace_strict(range(3), SIZES, return_dtype=pl.Enum(SIZES)))
        .agg(pl.mean("error", "mended"), surveys=pl.len(), warned=100 * pl.mean("warned"))
        .sort("bias")
    )
    show(summary.rows(named=True))
    rates = dict(summary.select("bias", "warned").rows())
    return int(rates[SIZES[0]] >= MOST_FALSE_ALARMS or rates[SIZES[-1]] < LEAST_CAUGHT)


if __name__ == "__main__":
    raise SystemExit(main())
