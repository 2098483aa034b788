"""Queries of the kinds in Polars' user guide, each equal to Polars' own on the filled table."""

import datetime as dt

import polars as pl
import polars.selectors as cs
import pytest

import nnquery
from tests.polars.shop import (
    REGIONS,
    age,
    assert_means_what_polars_does,
    channel,
    day,
    item,
    price,
    quietly,
    region,
    size,
    start,
    units,
)

month = day.dt.month()
zone = region.replace_strict({"south": "warm", "north": "cold"}, default=None)


def with_revenue(frame, rate):
    return frame.with_columns(revenue=price * rate)


def mean_in(name):
    return price.filter(channel == name).mean().alias(name)


# Each query, and its strata.
QUERIES = {
    # Expressions and contexts
    "summary": (lambda q: q.select(price.mean(), n=pl.len(), sd=price.std()), []),
    "standardised": (lambda q: q.select(((price - price.mean()) / price.std()).max()), []),
    "range": (lambda q: q.select(price.max() - price.min()), []),
    "quartiles": (lambda q: q.select(price.quantile(p).alias(str(p)) for p in (0.25, 0.75)), []),
    "selectors": (lambda q: q.select(cs.numeric().mean().name.suffix("_mean")), []),
    "between": (
        lambda q: q.filter(day.is_between(dt.date(2024, 2, 1), dt.date(2024, 3, 1))).select(
            price.sum()
        ),
        [month.is_in([2]) | (day == dt.date(2024, 3, 1))],
    ),
    "text": (
        lambda q: (
            q.filter(item.str.contains("o")).group_by(item.str.to_uppercase()).agg(price.mean())
        ),
        [item],
    ),
    "bands": (
        lambda q: q.group_by(
            band=pl.when(price > 15).then(pl.lit("dear")).otherwise(pl.lit("cheap"))
        ).len(),
        [],
    ),
    "decades": (
        lambda q: q.group_by(decade=age // 40 * 40).agg(pl.len(), price.median()),
        [age // 40],
    ),
    "all columns": (lambda q: q.select("size", "price", "item").mean(), []),
    # Columns
    "rename": (
        lambda q: q.rename({"price": "size", "size": "price"}).select(size.sum(), price.sum()),
        [],
    ),
    "rename all": (
        lambda q: q.rename(str.upper).group_by("REGION").agg(pl.col("PRICE").mean()),
        [region],
    ),
    "drop": (lambda q: q.drop("day", "item", "channel").group_by("region").mean(), [region]),
    "drop selector": (lambda q: q.drop(cs.string() | cs.temporal()).sum(), []),
    "drop nulls": (lambda q: q.drop_nulls("age").select(price.mean(), pl.len()), [age.is_null()]),
    "cast": (
        lambda q: q.cast({"price": pl.Int32, cs.by_name("units"): pl.Float32}).select(
            price.max(), units.sum()
        ),
        [],
    ),
    "pipe": (lambda q: q.pipe(with_revenue, rate=1.2).select(pl.col("revenue").sum()), []),
    "row-wise select": (
        lambda q: q.select("region", log=price.abs().log1p()).group_by("region").median(),
        [region],
    ),
    "fill nulls": (
        lambda q: q.with_columns(age.fill_null(age.median())).select(age.mean(), price.mean()),
        [],
    ),
    # Aggregation
    "len": (lambda q: q.group_by("region", "channel").len(name="orders"), []),
    "sum": (lambda q: q.select("item", "units", "price").group_by("item").sum(), [item]),
    "max": (lambda q: q.select("item", "day", "price").group_by("item").max(), [item]),
    "quantile": (
        lambda q: q.select("item", "price").group_by("item").quantile(0.9, "linear"),
        [item],
    ),
    "top groups": (
        lambda q: (
            q.group_by("item")
            .agg(pl.len(), "region", day.first(), price.mean())
            .sort("len", "item")
            .head(3)
        ),
        [item],
    ),
    "conditionals": (
        lambda q: q.group_by("region").agg(dear=(price > 20).sum(), web=(channel == "web").sum()),
        [region],
    ),
    "filtered groups": (
        lambda q: q.group_by("region").agg(mean_in("web"), mean_in("shop")),
        [region, channel],
    ),
    "having": (
        lambda q: q.group_by("item").having(price.mean() > 14.5, pl.len() > 3).agg(price.max()),
        [item],
    ),
    "sorted first": (
        lambda q: (
            q.sort("size", descending=True)
            .group_by("region")
            .agg(price.mean(), largest=item.first(), smallest=item.last())
        ),
        [region],
    ),
    "sort by": (
        lambda q: q.group_by("region").agg(
            item.sort_by("size").last(), units.top_k(2).sum(), price.sum()
        ),
        [region],
    ),
    "distinct": (
        lambda q: q.group_by("channel").agg(item.unique().sort(), day.n_unique(), price.mean()),
        [channel],
    ),
    "mode": (lambda q: q.group_by("channel").agg(price.mode().min()), [channel]),
    "correlation": (lambda q: q.select(pl.corr("price", price**2)), []),
    "value counts": (lambda q: q.select((price // 10).value_counts()).unnest("price"), []),
    "shares": (
        lambda q: q.group_by("region").agg((price > 12).value_counts(normalize=True).sort()),
        [region],
    ),
    "histogram": (
        lambda q: q.select(price.hist([5, 10, 20], include_category=True)).unnest("price"),
        [],
    ),
    # Window functions
    "above average": (lambda q: q.filter(size > size.mean()).select(price.mean()), []),
    "share of group": (
        lambda q: (
            q.with_columns(share=units / units.sum().over("region"))
            .group_by("item")
            .agg(pl.col("share").sum(), price.mean())
        ),
        [item],
    ),
    "top by rank": (
        lambda q: q.filter(size.rank("dense", descending=True) <= 20).select(price.sum()),
        [],
    ),
    "qcut": (lambda q: q.group_by(size.qcut(4)).agg(price.mean(), pl.len()), []),
    "gaps": (
        lambda q: q.with_columns(gap=day.diff().over("region")).select(
            pl.col("gap").max(), price.mean()
        ),
        [],
    ),
    # Joins
    "inner join": (
        lambda q: q.join(REGIONS, on="region").group_by("zone").agg(price.mean()),
        [zone],
    ),
    "left join": (
        lambda q: (
            q.join(REGIONS, on="region", how="left")
            .group_by("zone")
            .agg(price.sum(), pl.col("tax").mean())
        ),
        [zone],
    ),
    "semi join": (
        lambda q: q.join(REGIONS, on="region", how="semi").select(price.mean()),
        [zone.is_null()],
    ),
    "anti join": (
        lambda q: q.join(REGIONS, on="region", how="anti").select(price.mean()),
        [zone.is_null()],
    ),
    # Pivots and time series
    "pivot": (
        lambda q: q.pivot("channel", index="region", values="price", aggregate_function="mean"),
        [region, channel],
    ),
    "pivot by expression": (
        lambda q: q.pivot(
            "region",
            index="channel",
            values=["price", "units"],
            aggregate_function=pl.element().abs().log1p().sum(),
        ),
        [region, channel],
    ),
    "months": (lambda q: q.group_by(day.dt.truncate("1mo")).agg(price.mean()), [month]),
    "dynamic": (
        lambda q: q.group_by_dynamic("day", every="1mo").agg(price.mean(), pl.len()),
        [month],
    ),
    "dynamic groups": (
        lambda q: q.group_by_dynamic(
            "day", every="1mo", group_by="channel", include_boundaries=True
        ).agg(price.sum()),
        [month, channel],
    ),
    "running total": (
        lambda q: (
            q.group_by("region").agg(price.sum()).sort("region").with_columns(price.cum_sum())
        ),
        [region],
    ),
}


@pytest.mark.parametrize("rows", ["all", "missing"])
@pytest.mark.parametrize("name", QUERIES)
def test_a_query_means_what_it_does_in_polars(name, rows):
    assert_means_what_polars_does(*QUERIES[name], rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in QUERIES if "pivot" not in name])
def test_a_lazy_query_has_the_same_result(name):
    assert_means_what_polars_does(*QUERIES[name], "missing", lazy=True)


@pytest.mark.parametrize(
    "steps",
    [
        lambda q: q.with_columns(price.rank().over("region")),
        lambda q: q.filter(price > price.mean()),
        lambda q: q.group_by("region").agg(item.sort_by("price").last()),
        lambda q: q.sort("price"),
    ],
)
def test_what_needs_the_order_of_borrowed_values_is_refused(steps):
    with pytest.raises(nnquery.UnsupportedQueryError, match="price"):
        quietly(lambda: steps(start()))
