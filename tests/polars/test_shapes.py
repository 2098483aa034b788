"""Windows of time, pivots, histograms and `having`, without ties and with them."""

import datetime as dt
import math

import polars as pl
import pytest

import nnquery
from tests.polars.shop import (
    ORDERS,
    REGIONS,
    assert_means_what_polars_does,
    assert_same,
    channel,
    day,
    filled,
    price,
    quietly,
    region,
    size,
    start,
    units,
)

# Times that read only the matched column, and so add no strata. Many fall on a boundary.
HOURS = (size * 40).cast(pl.Int64) * 6
TIMES = {
    "date": pl.date(2024, 1, 1) + pl.duration(days=HOURS // 24),
    "us": pl.datetime(2024, 1, 1) + pl.duration(hours=HOURS),
    "ns": (pl.datetime(2023, 1, 1) + pl.duration(hours=HOURS * 9)).dt.cast_time_unit("ns"),
    "zoned": (
        pl.datetime(2024, 2, 1, time_zone="UTC") + pl.duration(hours=HOURS)
    ).dt.convert_time_zone("Europe/Paris"),
    "integer": HOURS,
}


@pytest.mark.parametrize(
    ("time", "layout"),
    [
        ("date", {"every": "1w"}),
        ("date", {"every": "1mo", "closed": "right", "label": "right"}),
        ("date", {"every": "2w", "start_by": "thursday", "include_boundaries": True}),
        ("us", {"every": dt.timedelta(days=5), "offset": "6h", "closed": "none"}),
        ("us", {"every": "10d", "period": "3d", "label": "datapoint"}),
        ("us", {"every": "1w", "period": "17d", "include_boundaries": True}),
        ("us", {"every": "9d", "start_by": "datapoint", "group_by": "region"}),
        ("ns", {"every": "2mo", "closed": "both"}),
        ("zoned", {"every": "1w", "group_by": ["region", "channel"]}),
        ("integer", {"every": "300i", "period": "600i", "offset": "-60i", "group_by": "region"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", ["all", "missing"])
def test_windows_of_time_are_those_of_polars(time, layout, rows):
    def steps(frame):
        timed = frame.with_columns(time=TIMES[time]).sort("size")
        return timed.group_by_dynamic("time", **layout).agg(price.sum(), pl.len(), units.last())

    keys = layout.get("group_by", [])
    assert_means_what_polars_does(steps, [pl.struct(keys)] if keys else [], rows)


def test_the_first_row_of_a_window_is_its_earliest():
    table = ORDERS.with_columns(day=dt.date(2024, 1, 1) + pl.duration(days=pl.int_range(pl.len())))
    outputs = units.first(), size.last()
    result = start(table.reverse()).group_by_dynamic("day", every="1mo").agg(outputs)
    assert result.equals(table.group_by_dynamic("day", every="1mo").agg(outputs))


def test_overlapping_windows_each_borrow_within_themselves():
    layout = {"every": "1mo", "period": "2mo", "include_boundaries": True}
    result = quietly(lambda: start().group_by_dynamic("day", **layout).agg(price.mean()))
    assert result["day"].to_list() == [dt.date(2024, month, 1) for month in (1, 2, 3, 4)]
    for lower, upper, _, mean in result.rows():
        inside = day.is_between(lower, upper, closed="left")
        assert mean == pytest.approx(filled(strata=[inside]).filter(inside)["price"].mean())


def test_windows_of_a_borrowed_index():
    def steps(frame):
        ordered = frame.sort("price") if isinstance(frame, pl.DataFrame) else frame
        groups = ordered.with_columns(price.cast(pl.Int64)).group_by_dynamic("price", every="5i")
        return groups.having(pl.len() > 5).agg(pl.len())

    assert_means_what_polars_does(steps, rows="missing", in_order=True)


@pytest.mark.parametrize(
    ("index", "layout", "message"),
    [
        ("item", {"every": "1d"}, "Polars cannot"),
        ("age", {"every": "5i"}, "null"),
        ("day", {"every": "1d", "period": "1y"}, "windows that hold one row"),
        (price.cast(pl.Int64), {"every": "5i", "label": "datapoint"}, "first row"),
    ],
)
def test_bad_windows_of_time(index, layout, message):
    with pytest.raises(nnquery.NNQueryError, match=message):
        start(
            ORDERS.with_columns(day=day + pl.duration(days=pl.int_range(pl.len())))
        ).group_by_dynamic(index, **layout).agg(pl.len())


@pytest.mark.parametrize(
    "arguments",
    [
        {"on": "channel", "index": "region", "aggregate_function": "median"},
        {"on": ["region", "channel"], "index": "band", "aggregate_function": "sum"},
        {"on": "band", "index": ["region", "channel"], "aggregate_function": "len"},
        {
            "on": "band",
            "index": ["channel", "region"],
            "aggregate_function": "max",
            "sort_columns": True,
        },
        {
            "on": "channel",
            "on_columns": ["web", "post"],
            "index": "region",
            "aggregate_function": "sum",
        },
        {"on": "channel", "aggregate_function": "mean"},
    ],
    ids=str,
)
def test_pivots_are_those_of_polars(arguments):
    def steps(frame):
        # Some cells have no rows.
        narrow = frame.select("region", "channel", "price", band=(size * 3).cast(pl.Int8))
        return narrow.pivot(values="price", **arguments)

    assert_means_what_polars_does(steps, [region, channel], in_order=True)


def test_a_lazy_pivot_needs_its_columns():
    arguments = {"index": "region", "values": "price", "aggregate_function": "mean"}
    query = start(ORDERS.lazy())
    result = quietly(lambda: query.pivot("channel", ["web", "shop"], **arguments))
    assert_same(
        result, filled(strata=[region, channel]).pivot("channel", ["web", "shop"], **arguments)
    )
    with pytest.raises(nnquery.InputError, match="on_columns"):
        query.pivot("channel", **arguments)
    with pytest.raises(nnquery.UnsupportedQueryError, match="aggregate_function"):
        start().pivot("channel", index="region", values="price")


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_a_pivot_has_the_intervals_of_its_cells():
    query = start().with_intervals()
    wide = quietly(
        lambda: query.pivot("channel", index="region", values="price", aggregate_function="mean")
    )
    long = quietly(lambda: query.group_by("region", "channel").agg(price.mean()))
    assert wide.sort("region")["price_se_web"].to_list() == pytest.approx(
        long.filter(channel="web")["price_se"].to_list()
    )


gappy = pl.when(price % 3 != 0).then(price // 8)


@pytest.mark.parametrize(
    "expr",
    [
        gappy.value_counts(name="n").sort(),
        (price > 9).value_counts(sort=True).head(1),
        price.filter(price > 99).value_counts(),
        price.filter(size > 4).cast(pl.Int8).cast(pl.String).value_counts().sort(),
        price.hist(),
        price.hist(bin_count=3, include_breakpoint=True, include_category=True),
        price.cast(pl.Int16).hist([8, 12, 13, 20]),
        gappy.hist([0, 1, 2], include_breakpoint=True),
        (price - 9).sqrt().hist([0, 1, 9]),
        price.hist([100, 200]),
        units.hist(bin_count=2),
    ],
    ids=str,
)
def test_histograms_are_those_of_polars(expr):
    assert_same(quietly(lambda: start().select(expr)), filled().select(expr), in_order=True)
    result = quietly(lambda: start(ORDERS.lazy(), "missing").group_by("region").agg(expr))
    groups = filled(strata=[region], rows="missing").sort("region").partition_by("region")
    expected = pl.concat(each.select(region.first(), expr.implode()) for each in groups)
    assert_same(result, expected, in_order=True)


def test_a_histogram_of_unmatched_rows_is_unknown():
    query = start(max_distance=1e-9)
    assert quietly(lambda: query.select(price.value_counts().implode())).item() is None


def test_own_counts_are_weighted_under_survey_weights():
    result = start(weight="units").select(channel.value_counts().struct.unnest())
    assert_same(result, ORDERS.group_by("channel").agg(count=units.sum()))


# Whole sizes, so that every recipient is split among several donors.
TIED = ORDERS.with_columns(size=size // 3, band=(size // 3).rank("dense"))[:60]


def pairs(strata):
    """Each row with each of its nearest donors' prices, and the share that this pair has."""
    records = TIED.with_columns(cell=pl.struct(pl.lit(0).alias("0"), *strata)).rows(named=True)
    found = []
    for row in records:
        pool = [
            each for each in records if each["price"] is not None and each["cell"] == row["cell"]
        ]
        least = min(abs(each["size"] - row["size"]) for each in pool)
        donors = [each for each in pool if math.isclose(abs(each["size"] - row["size"]), least)]
        donors = donors if row["price"] is None else [row]
        found += [{**row, "price": each["price"], "share": 1 / len(donors)} for each in donors]
    return pl.DataFrame(found).drop("cell")


share = pl.col("share")
total = (price * share).sum()


@pytest.mark.parametrize(
    ("steps", "by_pairs", "strata"),
    [
        (
            lambda q: q.join(REGIONS, on="region").group_by("zone").agg(price.sum(), pl.len()),
            lambda p: p.join(REGIONS, on="region").group_by("zone").agg(total, len=share.sum()),
            [region],
        ),
        (
            lambda q: q.select(price.value_counts()).unnest("price"),
            lambda p: p.group_by("price").agg(count=share.sum()),
            [],
        ),
        (
            lambda q: q.select(price.hist([-9, 10, 99], include_breakpoint=True)).unnest("price"),
            lambda p: p.group_by(breakpoint=pl.when(price > 10).then(99).otherwise(10)).agg(
                count=share.sum()
            ),
            [],
        ),
        (
            lambda q: q.group_by("price").having(pl.len() > 2.6).len(),
            lambda p: p.group_by("price").agg(len=share.sum()).filter(pl.col("len") > 2.6),
            [],
        ),
        (
            lambda q: q.group_by_dynamic("day", every="1mo").agg(price.sum()),
            lambda p: p.group_by_dynamic("day", every="1mo").agg(total),
            [day.dt.month()],
        ),
        (
            lambda q: q.pivot("channel", index="size", values="price", aggregate_function="sum"),
            lambda p: p.with_columns(price * share).pivot(
                "channel", index="size", values="price", aggregate_function="sum"
            ),
            [channel],
        ),
        (
            lambda q: q.group_by(band=size.rank("dense")).agg(price.mean(), units.first()),
            lambda p: p.group_by("band").agg(total / share.sum(), units.first()),
            [],
        ),
    ],
    ids=["join", "value_counts", "hist", "having", "dynamic", "pivot", "window"],
)
def test_tied_donors_share(steps, by_pairs, strata):
    truth = pairs(strata)
    assert truth.height > 2 * TIED.height
    assert_same(quietly(lambda: steps(start(TIED))), by_pairs(truth))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": price * 2}, "with_columns"),
        ({"index": size > 5}, "with_columns"),
        ({"on": day.dt.month()}, "with_columns"),
        ({"on": ["channel", "item"], "on_columns": ["web"]}, "must be a DataFrame"),
    ],
)
def test_a_pivot_takes_only_columns(arguments, message):
    given = {"on": "channel", "index": "region", "values": "price"} | arguments
    with pytest.raises(nnquery.InputError, match=message):
        start().pivot(**given, aggregate_function="sum")


def test_a_window_of_time_has_one_index_and_begins_with_its_earliest_row_after_a_sort():
    months = start().sort("units").group_by_dynamic("day", every="1mo").agg(first=day.first())
    assert_same(months, ORDERS.group_by_dynamic("day", every="1mo").agg(first=day.min()))
    with pytest.raises(nnquery.InputError, match="one index column"):
        start().group_by_dynamic(["day", "units"], every="1mo")
