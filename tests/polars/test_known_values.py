"""Known values in the forms that only Polars has. `tests/engines` has the others."""

import datetime as dt

import polars as pl
import pytest

from tests.polars.shop import assert_means_what_polars_does, channel, price, region, size

web = channel == "web"


@pytest.mark.parametrize("rows", ["all", "missing"])
@pytest.mark.parametrize(
    ("output", "strata"),
    [
        (pl.when(size.floor() == 4).then(price / price.sum()).sum(), []),
        ((pl.when(size.floor() == 4).then(price) / price.sum()).sum(), []),
        (pl.when(size > size.median()).then(price - price.mean()).otherwise(0).std(), []),
        (pl.when(web, price > 9).then(price.mean()).otherwise(price).median(), [web]),
    ],
    ids=["around", "beside", "own aggregate", "unmatched"],
)
def test_an_own_condition_beside_a_borrowed_aggregate_tests_the_real_row(output, strata, rows):
    assert_means_what_polars_does(lambda q: q.select(value=output), strata, rows)
    assert_means_what_polars_does(
        lambda q: q.group_by("region").agg(value=output), [region, *strata], rows
    )


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_a_borrowed_duration_is_added_to_the_rows_own_start(zone):
    start, wait = pl.col("start"), pl.col("wait")
    table = pl.DataFrame(
        {
            "start": [dt.datetime(2024, 1, day) for day in (1, 3, 20)],
            "wait": pl.Series([dt.timedelta(1), None, dt.timedelta(9)], dtype=pl.Duration("ms")),
        }
    ).with_columns(start.dt.replace_time_zone(zone))
    end = table.nnw.missing("wait", on="start").select((start + wait).mean()).item()
    assert end.replace(tzinfo=None) == dt.datetime(2024, 1, 4)
