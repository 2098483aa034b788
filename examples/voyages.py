"""How many people were forced aboard the recorded voyages of the transatlantic slave trade?

    python examples/voyages.py voyages.csv --plot voyages.html

For three voyages in four, no record survives of how many enslaved Africans were embarked. The
people on those voyages are missing from the count, though not from the history. This script
estimates their number from the voyages nearest in year and in the number of people who arrived,
as "Weak consistency of the 1-nearest neighbor measure with applications to missing data" does.

The total is for the voyages in the table. It leaves out voyages of which no trace is known, and
everyone who died in capture, on the way to the coast, or while held there.

The table is not distributed with nnquery. It comes from the Trans-Atlantic Slave Trade Database
(SlaveVoyages, 2010), whose terms of use apply. It is a CSV or Parquet file with a row for each
voyage, and these columns:

    yearam      the year of arrival
    slaarriv    the number of people who arrived; empty if unknown
    tslavesd    the number of people embarked; empty if unknown

A column `tslavesd_recon`, which adds inferred numbers to `tslavesd`, is used instead if present.
"""

import argparse
import textwrap
import warnings
from pathlib import Path

import polars as pl

import nnquery

MATCHED = ["yearam", "slaarriv"]
EMBARKED = ["tslavesd_recon", "tslavesd"]
PAPER_TOTAL = 10_644_376
HEAVIEST = 5
READING = (
    "The interval allows for chance, and not for errors in the records. It assumes that a voyage "
    "with no count was like the counted ones that resemble it, which the records cannot show. The "
    "paper used another extract of the database, and broke ties between equally near voyages at "
    "random; here they share."
)


def read_voyages(path):
    """The columns `yearam`, `slaarriv` and `embarked`."""
    if path.suffix.lower() == ".parquet":
        table = pl.read_parquet(path)
    else:
        table = pl.read_csv(path, infer_schema_length=None, null_values=["NA", " "])
    embarked = next((name for name in EMBARKED if name in table.columns), EMBARKED[-1])
    if absent := [name for name in (*MATCHED, embarked) if name not in table.columns]:
        raise SystemExit(f"{path} has no column {', '.join(absent)}. See --help for the columns.")
    return table.select(*MATCHED, embarked=pl.col(embarked))


def estimate_total(voyages, *, debias):
    """The total and its interval, then what nnquery warned of."""
    query = nnquery.all_rows(voyages, "embarked", on=MATCHED, debias=debias).with_intervals()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nnquery.MatchWarning)
        warnings.simplefilter("always", nnquery.ReliabilityWarning)
        total, _, low, high = query.select(pl.col("embarked").sum()).row(0)
    interval = "no interval" if low is None else f"95% interval {low:,.0f} to {high:,.0f}"
    return total, interval, [line for each in caught for line in str(each.message).splitlines()]


def describe(voyages, report):
    """The lines that the script prints."""
    estimates = {
        "nearest voyages": estimate_total(voyages, debias=False),
        "nearest voyages, debiased": estimate_total(voyages, debias=True),
    }
    counts = voyages["embarked"].cast(pl.Float64).drop_nans().drop_nulls()
    yield f"{voyages.height:,} voyages. For {len(counts):,}, the table gives the number embarked:"
    yield f"{counts.sum():,.0f} people in all."
    yield "\nPeople embarked on all the voyages, estimated from"
    yield f"  {'the mean of the counted ones':30}{counts.mean() * voyages.height:>12,.0f}"
    for method, (total, interval, _) in estimates.items():
        yield f"  {method:30}{total:>12,.0f}   {interval}"
    yield f"  {'nearest voyages, in the paper':30}{PAPER_TOTAL:>12,}"
    heaviest = report.donors.head(HEAVIEST)
    years = ", ".join(str(year) for year in heaviest["yearam"].unique().sort())
    yield (
        f"\nThe {heaviest.height} most-used voyages (of {years}) stand for "
        f"{heaviest['weight'].sum():,.0f} uncounted ones."
    )
    for method, (_, _, cautions) in estimates.items():
        if cautions:
            yield f"\nCautions for {method}:"
        for caution in cautions:
            yield textwrap.fill(caution, 92, initial_indent="- ", subsequent_indent="  ")
    yield "\n" + textwrap.fill(READING, 92)


def draw(report):
    """The counted voyages by year, each sized by how many uncounted ones it stands for."""
    chart = report.plot.weights("yearam", "embarked").properties(width=720)
    chart.title.text = "Voyages with a count of the people embarked"
    chart.title.subtitle.insert(0, "A circle's area shows how many uncounted voyages it stands for")
    chart.encoding.x = chart.encoding.x.title("year of arrival")
    chart.encoding.y = chart.encoding.y.title("people embarked")
    chart.encoding.size = chart.encoding.size.legend(title="stands for")
    return chart


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path, help="the voyages, as CSV or Parquet")
    parser.add_argument(
        "--plot",
        type=Path,
        default=Path(__file__).parent / "output" / "voyages.html",
        help="where to save the plot (default: examples/output/voyages.html). "
        "PNG and SVG need vl-convert-python",
    )
    options = parser.parse_args(arguments)
    try:
        voyages = read_voyages(options.table)
        report = nnquery.missing(voyages, "embarked", on=MATCHED).diagnose()
        print(*describe(voyages, report), sep="\n")
        chart = draw(report)
        options.plot.parent.mkdir(parents=True, exist_ok=True)
        chart.save(options.plot)
    except (OSError, pl.exceptions.PolarsError, nnquery.NNQueryError) as error:
        raise SystemExit(str(error)) from None
    print(f"\nThe plot is in {options.plot}")


if __name__ == "__main__":
    main()
