"""Count the false alarms and the misses of the warning about runs of recipients, on real tables.

    python -m benchmarks.doubts.runs [--draws 12] [--rows 2000]

A draw is a stretch of a table's rows, in the order in which it is stored. Outcomes are hidden row
by row, by the covariates, or in runs at random places. `mended` is the coverage with clusters twice
as long as a run, as the warning advises.
"""

import argparse
import zlib
from itertools import product

import numpy as np
import polars as pl
from tqdm import tqdm

import nnquery
from benchmarks.accuracy.ours import asked, covers
from benchmarks.accuracy.protocol import SOURCES, hide, load
from benchmarks.timing import show

LENGTHS, HIDDEN = (1, 5, 25), 0.2
SCALES = {"learned": {"scale": "learned"}, "debias": {"debias": True}}
QUERY = ["table", "scale", "length"]


def stretch(name, rows, length, number):
    """Some adjacent rows, and which of them are hidden."""
    generator = np.random.default_rng([zlib.crc32(name.encode()), length, number])
    table = load(name).slice(generator.integers(len(load(name)) - rows + 1), rows)
    if length == 1:
        return table, hide(table, generator, number).hidden
    starts = generator.random(rows) < HIDDEN / length
    return table, np.convolve(starts, np.ones(length))[:rows] > 0


def trial(name, scale, length, rows, number):
    """Whether the mean's interval covers, whether it warns of runs, and if it is then mended."""
    table, hidden = stretch(name, rows, length, number)
    truth = table["outcome"].filter(hidden).mean()
    numbers = [column.name for column in table.drop("outcome") if column.dtype.is_numeric()]
    on = "*" if scale == "learned" else numbers
    masked = table.with_columns(outcome=pl.when(pl.Series(~hidden)).then("outcome"))

    def ask(frame, **options):
        query = nnquery.missing(frame, "outcome", on=on, **SCALES[scale], **options)
        query = query.with_intervals(target="table")
        result, findings = asked(lambda: query.select(pl.mean("outcome")))
        is_warned = any(each.kind == "recipients_in_runs" for each in findings)
        return covers(result.row(0, named=True), "outcome", truth), is_warned

    found, mended = ask(masked), None
    if found[-1]:
        clustered = masked.with_columns(stretch=pl.int_range(rows) // (2 * length))
        mended = ask(clustered, design=nnquery.Design(psu="stretch"))[0]
    return *found, mended


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=12)
    parser.add_argument("--rows", type=int, default=2_000)
    options = parser.parse_args()
    nnquery.configure(progress=False)
    records = [
        (*query, *trial(*query, options.rows, number))
        for query in tqdm(list(product(SOURCES, SCALES, LENGTHS)), disable=None)
        for number in range(options.draws)
    ]
    columns = [*QUERY, "covers", "warned", "mended"]
    results = pl.DataFrame(records, columns, orient="row", infer_schema_length=None)
    coverage, warned = 100 * pl.col("covers"), pl.col("warned")
    summary = results.group_by("length", "scale").agg(
        warned=100 * warned.mean(),
        covers=coverage.mean(),
        covers_if_quiet=coverage.filter(~warned).mean(),
        covers_if_warned=coverage.filter(warned).mean(),
        mended=100 * pl.mean("mended"),
    )
    show(summary.sort("length", "scale").rows(named=True))


if __name__ == "__main__":
    main()
