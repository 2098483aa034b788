"""Known values in the forms that only Polars has. `tests/engines` has the others."""

import datetime as dt

import polars as pl
import pytest

from tests.polars.shop import (
    age,
    assert_means_what_polars_does,
    channel,
    price,
    region,
    size,
)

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


@pytest.mark.parametrize("rows", ["all", "missing"])
@pytest.mark.parametrize(
    "value",
    [
        pl.when(size > 4).then(price),
        pl.when(size > 4).then(price).otherwise(0.0),
        pl.when(age > 40).then(price * size),
        price * size,
        price + pl.when(size > 3).then(size),
        pl.when(price > 12).then(price) - size,
        pl.when(pl.lit(True)).then(price * size),
    ],
    ids=range(7),
)
def test_a_null_test_of_an_expression_reads_its_value(value, rows):
    def compare(steps):
        assert_means_what_polars_does(
            lambda q: steps(q.with_columns(w=value)), rows=rows, auto_exact=False
        )

    w = pl.col("w")
    compare(lambda q: q.drop_nulls("w").select(pl.len(), w.mean(), size.sum()))
    compare(lambda q: q.group_by(absent=w.is_null()).agg(pl.len(), size.sum()))
    compare(lambda q: q.select(pl.when(w.is_null()).then(-1).otherwise(w).sum()))


@pytest.mark.parametrize("ignore_nulls", [True, False])
@pytest.mark.parametrize(
    "terms",
    [(price, size), (size, 40 - price / 2, pl.when(size > 3).then(size), price)],
    ids=range(2),
)
def test_a_rows_mean_keeps_its_own_values(terms, ignore_nulls):
    mean = pl.mean_horizontal(terms, ignore_nulls=ignore_nulls)
    assert_means_what_polars_does(lambda q: q.select(mean.mean(), n=mean.count()), auto_exact=False)


def test_a_rows_mean_keeps_the_items_that_it_has():
    items = pl.DataFrame({"x": [0, 9, 1], "a": [1, 5, 2], "b": [3, 7, None]})
    query = items.nnw.missing(["a", "b"], on="x")
    assert query.select(pl.mean_horizontal("a", "b").mean()).item() == (2 + 3) / 2


def test_a_short_lag_between_many_instants_keeps_its_digits():
    row, start, end = pl.int_range(20_000, eager=True), pl.col("start"), pl.col("end")
    table = pl.DataFrame({"start": 1_700_000_000 * 10**6 + row // 2 * 10**7})
    table = table.with_columns(end=pl.when(row % 2 == 0).then(start + 5_000)).cast(
        pl.Datetime("us")
    )
    lag = table.nnw.all_rows("end", on="start").select((end - start).dt.total_microseconds().mean())
    assert lag.item() == pytest.approx(5_000, abs=1)


def test_a_duration_over_a_borrowed_zero_is_null():
    table = pl.DataFrame({"hours": [6] * 4, "x": [1, 1, 2, 2], "y": [0, None, 3, None]})
    query = table.with_columns(hours=pl.duration(hours="hours")).nnw.all_rows(
        "y", on=["x", "hours"]
    )
    assert query.select((pl.col("hours") / pl.col("y")).mean().dt.total_hours()).item() == 2
