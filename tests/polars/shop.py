"""A table of orders with no ties, and what Polars gives once its missing prices are filled in."""

import datetime as dt
import warnings

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import nnquery

size, price, units, region, channel, day, item, age = map(
    pl.col, ["size", "price", "units", "region", "channel", "day", "item", "age"]
)


def _orders(rows=160):
    draw = np.random.default_rng(7)
    sizes = draw.uniform(1, 9, rows)
    return pl.DataFrame(
        {
            "day": [
                dt.date(2024, 1, 1) + dt.timedelta(int(n))
                for n in np.sort(draw.integers(0, 120, rows))
            ],
            "region": draw.choice(["north", "south", "west"], rows),
            "channel": draw.choice(["web", "shop"], rows),
            "item": draw.choice(["nut", "bolt", "gear", "cog"], rows),
            "size": sizes,
            "units": draw.integers(1, 6, rows),
            "age": pl.Series(draw.integers(18, 80, rows)).scatter([3, 50, 51, 120], None),
            "price": np.where(
                draw.random(rows) < 0.4, np.nan, (3 * sizes + draw.normal(0, 2, rows)).round()
            ),
        }
    ).with_columns(price.fill_nan(None))


ORDERS = _orders()
REGIONS = pl.DataFrame(
    {"region": ["south", "north", "east"], "zone": ["warm", "cold", "cold"], "tax": [0.1, 0.2, 0.3]}
)


def filled(table=ORDERS, strata=(), rows="all"):
    """Each missing price replaced by that of the nearest order by size in its stratum.

    Args:
        strata: expressions, on all the table's rows.
    """
    cells = table.with_columns(
        cell=pl.struct(e.alias(str(i)) for i, e in enumerate([pl.lit(0), *strata]))
    )
    records = cells.rows(named=True)
    donors = [row for row in records if row["price"] is not None]

    def borrowed(row):
        pool = [donor for donor in donors if donor["cell"] == row["cell"]]
        nearest = min(pool, key=lambda donor: abs(donor["size"] - row["size"]), default=None)
        return nearest and nearest["price"]

    prices = [borrowed(row) if row["price"] is None else row["price"] for row in records]
    whole = table.with_columns(price=pl.Series(prices, dtype=pl.Float64))
    return whole if rows == "all" else whole.filter(table["price"].is_null())


def start(table=ORDERS, rows="all", **options):
    source = nnquery.all_rows if rows == "all" else nnquery.missing
    return source(table, "price", **{"on": "size", **options})


def quietly(run):
    """Small strata are rightly warned about, and Polars 2 has new names for `cut` and `qcut`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nnquery.MatchWarning)
        warnings.filterwarnings("ignore", "`q?cut` is deprecated")
        result = run()
        return result.collect() if isinstance(result, pl.LazyFrame) else result


def assert_same(result, expected, *, in_order=False):
    if not in_order:
        result, expected = (_sorted(frame) for frame in (result, expected))
    assert_frame_equal(result, expected, check_dtypes=False, rel_tol=1e-9, categorical_as_str=True)


def _sorted(frame):
    flat = [name for name, dtype in frame.schema.items() if dtype != pl.List]
    return frame.sort(flat) if flat else frame


def assert_means_what_polars_does(
    steps, strata=(), rows="all", *, lazy=False, in_order=False, **options
):
    """The steps give on a query what they give on the table filled under its strata."""
    table = ORDERS.lazy() if lazy else ORDERS
    result = quietly(lambda: steps(start(table, rows, **options)))
    expected = quietly(lambda: steps(filled(ORDERS, strata, rows)))
    assert result.height
    assert_same(result, expected, in_order=in_order)
