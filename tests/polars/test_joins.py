"""A join looks each row up in another table, and never changes how many rows there are."""

import datetime as dt

import polars as pl
import pytest

import nnquery
from tests.polars.shop import (
    ORDERS,
    REGIONS,
    age,
    assert_means_what_polars_does,
    assert_same,
    channel,
    filled,
    price,
    quietly,
    region,
    size,
    start,
    units,
)

tax, rate = pl.col("tax"), pl.col("rate")
RATES = pl.DataFrame(
    {"region": ["north", "north", "west"], "channel": ["web", "shop", "web"], "rate": [1, 2, 3]}
)
AGES = pl.DataFrame({"age": [None, *range(18, 50)], "rate": range(33)}).cast({"age": pl.Int16})
KINDS = REGIONS.with_columns(
    grade=pl.Series(["b", "a", "b"], dtype=pl.Enum(["b", "a"])),
    kind=pl.Series(["u", "v", "u"], dtype=pl.Categorical),
    opened=pl.Series([dt.date(2020, 1, n) for n in (1, 2, 3)]),
    towns=pl.Series([["a"], [], ["b", "c"]]),
    size=pl.Series([7, 8, 9]),
)


@pytest.mark.parametrize(
    ("steps", "strata"),
    [
        (
            lambda q: (
                q.join(RATES, on=["region", "channel"], how="left")
                .group_by("rate")
                .agg(price.sum())
            ),
            [
                pl.when(region == "north")
                .then(channel)
                .otherwise((region == "west") & (channel == "web"))
            ],
        ),
        (lambda q: q.join(AGES, on="age").select(rate.sum(), pl.len()), []),
        (lambda q: q.join(AGES, on="age", nulls_equal=True).select(rate.sum(), pl.len()), []),
        (lambda q: q.join(AGES, on="age", how="anti").select(pl.len(), age.null_count()), []),
        (
            lambda q: q.join(AGES, left_on=(size * 5).cast(pl.Int16), right_on="age").select(
                price.sum(), pl.col("age_right").sum(), rate.max()
            ),
            [],
        ),
        (
            lambda q: (
                q.join(KINDS, on="region", how="left", suffix="2", coalesce=False)
                .group_by("grade", "kind", "opened", "region2")
                .agg(price.mean(), pl.col("size2").sum(), pl.col("towns").list.len().max())
            ),
            [region],
        ),
        (
            lambda q: (
                q.join(REGIONS, on="region")
                .join(pl.DataFrame({"zone": ["cold"], "rate": [2]}), on="zone", how="left")
                .group_by("rate")
                .agg(price.mean())
            ),
            [region],
        ),
        (
            lambda q: q.join(REGIONS.clear(), on="region", how="left").select(
                price.sum(), tax.count()
            ),
            [],
        ),
    ],
    ids=["two keys", "null keys", "equal nulls", "anti", "expression", "types", "chain", "empty"],
)
@pytest.mark.parametrize("rows", ["all", "missing"])
def test_as_in_polars(steps, strata, rows):
    assert_means_what_polars_does(steps, strata, rows)


def test_a_column_joined_on_a_matched_key_is_matched():
    def steps(frame):
        return frame.join(REGIONS, on="region").select((price * tax).sum())

    assert_means_what_polars_does(steps, [region], exact="region")
    with pytest.raises(nnquery.UnsupportedQueryError, match="'region'"):
        steps(start())


def test_a_column_joined_on_the_missing_one_is_borrowed():
    bands = pl.DataFrame(
        {"price": [float(n) for n in range(25)], "band": [n // 10 for n in range(25)]}
    )
    for how in ("inner", "left"):
        assert_means_what_polars_does(
            lambda q, how=how: (
                q.join(bands, on="price", how=how).group_by("band").agg(pl.len(), price.sum())
            )
        )


def test_a_join_keeps_the_order_of_the_rows():
    result = start().join(REGIONS, on="region").select(units.implode()).item()
    assert result.to_list() == ORDERS.filter(region != "west")["units"].to_list()


def test_a_join_that_would_multiply_rows_is_refused():
    twice = pl.concat([REGIONS, REGIONS.filter(region == "north")])
    for how in ("inner", "left"):
        with pytest.raises(nnquery.InputError, match=r"multiply rows.*'north'"):
            start().join(twice, on="region", how=how).select(price.mean())
    prices = pl.DataFrame({"price": [10.0, 10.0]})
    with pytest.raises(nnquery.InputError, match="multiply rows"):
        start(rows="missing").join(prices, on="price").select(pl.len())


def test_repeated_keys_that_multiply_nothing_are_allowed():
    east = pl.concat([REGIONS, REGIONS.filter(region == "east")])
    assert_means_what_polars_does(lambda q: q.join(east, on="region").select(tax.sum()))
    twice = pl.concat([REGIONS, REGIONS])
    assert_means_what_polars_does(lambda q: q.join(twice, on="region", how="semi").select(pl.len()))
    with pytest.raises(nnquery.InputError, match="multiply rows"):
        start().join(east, on="region", validate="m:1").select(tax.sum())


def test_a_lazy_join_reads_the_other_table_when_collected():
    versions = [REGIONS.clear()]
    other = pl.defer(lambda: versions[-1], schema=REGIONS.schema)
    result = start(ORDERS.lazy()).join(other, on="region").group_by("zone").agg(price.mean())
    versions.append(REGIONS)
    expected = filled(strata=[region]).join(REGIONS, on="region").group_by("zone").agg(price.mean())
    assert_same(quietly(result.collect), expected)


def test_explain_names_the_joined_column():
    plan = start().join(REGIONS, on="region").group_by("zone").explain(price.mean())
    assert "zone: own, a stratum" in plan


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"on": "region", "how": "full"}, "before the query"),
        ({"on": "region", "validate": "1:1"}, "before the query"),
        ({"on": "regoin"}, "Did you mean 'region'"),
        ({"left_on": "region", "right_on": "zoen"}, "Did you mean 'zone'"),
        ({"left_on": "region"}, "both `left_on` and `right_on`"),
        ({"left_on": "units", "right_on": "zone"}, "Polars cannot"),
        ({"left_on": ["region", "item"], "right_on": "zone"}, "Polars cannot"),
    ],
)
def test_bad_joins(arguments, message):
    with pytest.raises(nnquery.NNQueryError, match=message):
        start().join(REGIONS, **arguments)


def test_a_key_that_is_named_as_a_suffixed_column_does_not_replace_it():
    other = REGIONS.select(units_right="region", units="tax")
    assert_means_what_polars_does(
        lambda q: q.join(other, left_on="region", right_on="units_right").select(
            pl.sum("units_right")
        )
    )


def test_a_column_that_is_named_as_the_suffixed_key_keeps_its_values():
    other = REGIONS.select(region_right="zone", region="region")
    assert_means_what_polars_does(
        lambda q: q.join(other, on="region").group_by("region_right").agg(price.sum()), [region]
    )
