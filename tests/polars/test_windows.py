"""Own expressions that work across rows: windows, bins, and aggregates with no weighted form."""

import warnings

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.polars.shop import (
    ORDERS,
    age,
    assert_means_what_polars_does,
    assert_same,
    channel,
    day,
    filled,
    item,
    price,
    quietly,
    region,
    size,
    start,
    units,
)

value = pl.col("value")
both_sources = pytest.mark.parametrize("rows", ["all", "missing"])
NEW_BINS = hasattr(size, "bin_quantiles")

WINDOWS = {
    "centred": lambda: size - size.mean(),
    "by group": lambda: (size - size.mean()).over("region", "channel"),
    "null keys": lambda: pl.len().over(age // 30),
    "rank": lambda: units.rank("ordinal").over("item"),
    "ordered": lambda: units.cum_sum().over("region", order_by="size"),
    "shift": lambda: age.shift(2).fill_null(age.max()),
    "rolling": lambda: size.rolling_mean(3),
    "forward": lambda: age.fill_null(strategy="forward"),
    "position": lambda: pl.int_range(pl.len()),
    "null test": lambda: price.is_null().any().over("day") | True,
    "among": lambda: units.is_in(units.filter(size > 8.5).implode()),
    "qcut": lambda: age.qcut([0.2, 0.7]).cast(pl.String),
    "qcut left": lambda: units.qcut(3, labels=["a", "b", "c"], left_closed=True).cast(pl.String),
    "qcut repeats": lambda: units.qcut(9, allow_duplicates=True).cast(pl.String),
    "qcut breaks": lambda: size.qcut(3, include_breaks=True).struct.field("breakpoint"),
    "qcut nan": lambda: (size - 3).sqrt().qcut(3).cast(pl.String),
    "qcut by group": lambda: size.qcut(2, labels=["a", "b"]).over("region").cast(pl.String),
    "over bins": lambda: units.sum().over(size.qcut(3)),
    **(
        {
            "quantile bins": lambda: age.bin_quantiles(4, labels=False),
            "closed bins": lambda: units.bin_quantiles(7, labels=False, right_closed=True),
            "nan bins": lambda: (size - 3).sqrt().bin_quantiles(3, labels=False),
            "even bins": lambda: size.bin_intervals(3, labels=["a", "b", "c"]).cast(pl.String),
            "rank bins": lambda: units.bin_ranks(4, labels=False),
        }
        if NEW_BINS
        else {}
    ),
}


@both_sources
@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_has_the_values_that_polars_gives_the_kept_rows(name, rows):
    def steps(frame):
        kept = frame.filter(size > 1.5).with_columns(value=WINDOWS[name]())
        return kept.filter(size < 8).select(value.implode(), price.sum())

    assert_means_what_polars_does(steps, rows=rows)


def test_bins_of_an_unmatched_column_are_strata_with_the_same_edges_for_donors():
    recipients = ORDERS.filter(price.is_null())
    low, high = (recipients["age"].quantile(level, "linear") for level in (1 / 3, 2 / 3))
    assert_means_what_polars_does(
        lambda q: q.group_by(age.qcut(3)).agg(price.mean()), [age > low, age > high], "missing"
    )


def test_a_comparison_with_an_own_aggregate_is_a_stratum():
    middle = ORDERS.filter(price.is_null())["units"].mean()
    assert_means_what_polars_does(
        lambda q: q.filter(units > units.mean()).select(price.mean()), [units > middle], "missing"
    )


def test_a_rank_is_a_stratum_if_donors_have_one_and_else_its_columns_are():
    def steps(frame):
        return frame.filter(size.rank().over("region") <= 12).select(price.sum())

    assert_means_what_polars_does(steps, [size.rank().over("region") <= 12], "all")
    assert_means_what_polars_does(steps, [region], "missing")


@both_sources
def test_a_window_inside_a_borrowed_aggregate_works_within_each_group(rows):
    def steps(frame):
        return frame.group_by("region").agg(top=price.filter(size.rank() <= 5).mean())

    assert_means_what_polars_does(steps, [region], rows)


@both_sources
def test_an_own_aggregate_inside_a_borrowed_one_is_of_the_real_rows(rows):
    large = size > size.mean()
    outputs = {
        "filtered": price.filter(large, price > 0).mean(),
        "shares": (price * size / size.sum()).sum(),
        "branch": pl.when(large).then(price).sum(),
        "pair": pl.cov(price.filter(large), (price**2).filter(large)),
    }
    assert_means_what_polars_does(lambda q: q.select(**outputs), rows=rows)
    assert_means_what_polars_does(
        lambda q: q.group_by("region").agg(**outputs), [region], rows, exact="region"
    )


def test_a_filter_on_one_aggregate_means_what_the_querys_does():
    query = start(rows="missing")
    inside = quietly(lambda: query.group_by("region").agg(price.filter(units > units.mean()).sum()))
    kept = query.filter(units > units.mean().over("region"))
    assert_same(inside, quietly(lambda: kept.group_by("region").agg(price.sum())))


def test_having_may_test_a_key():
    assert_means_what_polars_does(
        lambda q: q.group_by("region").having(region.first() != "west").agg(price.sum()), [region]
    )


def test_a_window_that_donors_lack_is_not_read_on_their_rows():
    query = start(rows="missing").with_columns(value=size.rank())
    with pytest.raises(nnquery.UnsupportedQueryError, match=r"rank.*donors' rows"):
        query.select(pl.corr(price, value))


@both_sources
def test_a_window_is_an_own_factor(rows):
    def steps(frame):
        numbered = frame.with_columns(value=pl.int_range(pl.len()), rank=size.rank())
        return numbered.select(
            by_position=(price * value).sum(),
            by_rank=(price / pl.col("rank")).mean(),
            inline=(price * size.shift()).sum(),
            above_first=(price - size.first()).median(),
        )

    assert_means_what_polars_does(steps, rows=rows)


def test_a_kept_match_answers_queries_with_windows():
    match = nnquery.fit(ORDERS, "price", on="size")
    for window in (units.rank("ordinal"), units.rank("ordinal", descending=True)):
        result = quietly(lambda: match.all_rows().group_by(window > 80).agg(price.mean()))  # noqa: B023
        assert_same(result, filled(strata=[window > 80]).group_by(window > 80).agg(price.mean()))


def test_rows_that_were_never_asked_are_no_recipients_of_a_window():
    asked = ORDERS.with_columns(asked=channel == "web")
    result = start(asked, "missing", applies="asked").select(size.first(), units.implode())
    assert result.equals(
        asked.filter("asked", price.is_null()).select(size.first(), units.implode())
    )


def test_a_random_window_is_drawn_once():
    query = start().with_columns(value=pl.int_range(pl.len()).shuffle()).filter(value < 40)
    result = quietly(lambda: query.select(pl.len(), value.max(), ones=(price * 0 + 1).sum()))
    assert result.row(0) == pytest.approx((40, 39, 40))


def test_a_lazy_table_in_no_fixed_order_is_read_once():
    def shuffled():
        return ORDERS.sample(fraction=1, shuffle=True)

    query = start(pl.defer(shuffled, schema=ORDERS.schema))
    result = quietly(lambda: query.filter(size.rank() <= 30).select(price.sum(), size.max()))
    assert_same(result, filled().filter(size.rank() <= 30).select(price.sum(), size.max()))


def test_windows_of_onto_are_over_the_second_table():
    donors, recipients = ORDERS.drop_nulls("price"), ORDERS.filter(price.is_null()).drop("price")

    def steps(frame):
        kept = frame.filter(size.rank() > 9, size < size.quantile(0.9))
        return kept.select(price.mean(), item.first(), units.sum())

    for second in (recipients, recipients.lazy()):
        result = quietly(lambda: steps(nnquery.onto(donors, second, on="size")))  # noqa: B023
        assert_same(result, steps(filled(rows="missing")))


def test_under_survey_weights_an_aggregate_in_a_step_is_weighted():
    query = start(weight="units")
    means = {
        name: np.average(rows["size"], weights=rows["units"])
        for (name,), rows in ORDERS.group_by("region")
    }
    result = query.filter(size > size.mean().over("region")).select(size.min(), pl.len())
    kept = ORDERS.filter(size > region.replace_strict(means))
    assert result.row(0) == pytest.approx((kept["size"].min(), kept["units"].sum()))
    whole = np.average(ORDERS["size"], weights=ORDERS["units"])
    lazy = start(ORDERS.lazy(), weight="units").with_columns(value=size.mean()).select(value.max())
    assert lazy.collect().item() == pytest.approx(whole)


OWN = {
    "first": day.first(),
    "list": item.filter(units > 4),
    "nested": size.rank().mean() + units.unique().len(),
    "arg_max": size.arg_max(),
    "max_by": item.max_by("size"),
    "product": (units / 3).product(),
    "join": item.unique().sort().str.join("+"),
    "spearman": pl.corr(size, units, method="spearman"),
    "counts": channel.value_counts().sort(),
    "function": size.map_batches(lambda s: s.max() - s.min(), pl.Float64, returns_scalar=True),
    "mixed": price.mean() / size.last() - units.first(),
    "key": region.first().str.to_uppercase(),
}


@both_sources
@pytest.mark.parametrize("lazy", [False, True])
def test_any_own_aggregate_stands_beside_borrowed_ones(rows, lazy):
    assert_means_what_polars_does(
        lambda q: q.filter(size > 2).group_by("region").agg(price.mean(), **OWN),
        [region],
        rows,
        lazy=lazy,
    )


@pytest.mark.parametrize(
    "keys",
    [
        [((size - 4).sqrt().round() * (units - 3).sign()).cast(pl.Float32)],
        [age // 30, pl.when(units > 2).then(channel)],
        [item.cast(pl.Categorical), channel.cast(pl.Enum(["web", "shop"]))],
        [(size // 3).cast(pl.Decimal(4, 1)), day.dt.truncate("1q").cast(pl.Datetime("ns", "UTC"))],
        [pl.struct(age // 30, "channel")],
        [pl.concat_list(units // 2, age // 50)],
        [pl.lit(1), pl.lit(None).alias("nothing")],
    ],
    ids=["nan and zeros", "nulls", "categories", "decimal and time", "struct", "list", "constant"],
)
def test_an_own_aggregate_finds_its_group_by_any_key(keys):
    assert_means_what_polars_does(lambda q: q.group_by(keys).agg(first=size.first(), n=pl.len()))


def test_own_aggregates_in_select_keep_their_types():
    outputs = [item.unique().sort(), day.last(), (units / 3).product(), pl.len()]
    result = start(rows="missing").select(outputs)
    assert result.equals(ORDERS.filter(price.is_null()).select(outputs))


def test_groups_follow_a_sort():
    def steps(frame):
        ordered = frame.sort("units", "size", descending=[True, False]).sort(age, nulls_last=True)
        return ordered.group_by("item", maintain_order=True).agg(price.mean(), size.first())

    result = quietly(lambda: steps(start()))
    ordered = filled(strata=[item]).sort(
        "age", "units", "size", descending=[False, True, False], nulls_last=True
    )
    expected = ordered.group_by("item", maintain_order=True).agg(price.mean(), size.first())
    assert_same(result, expected, in_order=True)


def test_intervals_take_an_own_part_as_known():
    query = start().with_intervals()
    result = query.select(price.mean(), scaled=price.mean() / units.first(), first=units.first())
    assert result["scaled_se"].item() == pytest.approx(
        result["price_se"].item() / ORDERS["units"][0]
    )
    assert result["first_se"].item() is None
    population = start().with_intervals(target="population").filter(size > size.median())
    with pytest.warns(nnquery.ReliabilityWarning, match=r"median\(\)` as fixed"):
        quietly(lambda: population.select(price.mean()))


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (lambda: start(weight="units").group_by("region").agg(item), "survey weights"),
        (lambda: start(weight="units").select(size.product()), "survey weights"),
        (lambda: start(weight="units").group_by(size.rank()), "survey weights"),
        (lambda: start().filter(price > 9).select(size.first()), "share of each row"),
        (lambda: start().group_by("price").agg(size.first()), "share of each row"),
        (lambda: start().filter(price > 9).filter(size > size.mean()), "share of each row"),
        (lambda: start(unmatched="drop").select(size.first()), 'unmatched="null"'),
        (lambda: start(keys="donor").filter(size > size.mean()), "works across rows"),
        (lambda: start().group_by("region").having(size > 1), "before `group_by`"),
        (lambda: start().with_columns(size.unique().head(3)).select(size.sum()), "Polars cannot"),
    ],
)
def test_refusals(run, reason):
    with pytest.raises(nnquery.NNQueryError, match=reason):
        run()


def test_selectors_and_messages_do_not_show_hidden_columns():
    query = start().with_columns(value=size.rank()).select("value", "price")
    assert query.max().columns == ["value", "price"]
    assert '[(col("size").rank()) > (3' in query.filter(value > 3).explain()


@both_sources
@pytest.mark.parametrize(
    ("keys", "strata"), [([region], [region]), ([size > 5], []), ([channel, size > 5], [channel])]
)
def test_an_own_aggregate_inside_a_borrowed_one_is_of_the_real_rows_of_its_group(
    keys, strata, rows
):
    large = size > size.median()
    outputs = {
        "shares": (price * size / size.sum()).sum(),
        "filtered": price.filter(large).mean(),
        "branch": pl.when(large).then(price).median(),
        "scaled": (price / units.mean()).mean(),
    }
    if not strata or len(keys) > 1:  # A donor may then be of another group.
        del outputs["scaled"]
    assert_means_what_polars_does(lambda q: q.group_by(keys).agg(**outputs), strata, rows)


def test_a_when_with_an_own_aggregate_of_an_unmatched_column_is_a_stratum():
    older = age > age.median()
    assert_means_what_polars_does(lambda q: q.select(pl.when(older).then(price).std()), [older])


def test_an_output_that_needs_the_donors_row_takes_nested_aggregates_there_too():
    query = start(rows="missing").group_by(size > 5)
    centred = pl.max_horizontal(size - size.mean(), price * 0 - 99)
    assert quietly(lambda: query.agg(zero=centred.sum()))["zero"].to_list() == pytest.approx(
        [0, 0], abs=1e-9
    )


@both_sources
def test_a_date_that_is_read_from_text_is_a_stratum_like_any_other(rows):
    def steps(frame):
        texts = frame.filter(size > 2).with_columns(day.cast(pl.String))
        return texts.group_by(day.str.to_date().dt.month()).agg(price.mean())

    assert_means_what_polars_does(steps, [day.dt.month()], rows)


def test_the_first_rows_after_a_sort_are_a_stratum_if_its_key_is_unmatched():
    def steps(frame):
        first = frame.sort("units", maintain_order=True).filter(pl.int_range(pl.len()) < 60)
        return first.select(price.mean())

    assert_means_what_polars_does(steps, [units.rank("ordinal") <= 60])


@pytest.mark.parametrize("series", [ORDERS["units"] > 2, (size > 0) & (ORDERS["units"] > 2)])
def test_a_series_is_no_column_to_filter_by(series):
    with pytest.raises(nnquery.UnsupportedQueryError, match="not in the table"):
        start().filter(series).select(price.mean())


def test_a_groups_first_value_is_not_read_in_a_donors_group():
    with pytest.raises(nnquery.UnsupportedQueryError, match="may be of another group"):
        start().group_by(size // 2).agg((price - size.first()).max())
    assert_means_what_polars_does(
        lambda q: q.group_by("region").agg((price - size.first()).max()), [region]
    )


def test_a_groups_total_is_of_its_real_rows_under_a_key_that_only_selects():
    assert_means_what_polars_does(
        lambda q: q.group_by("region").agg((price * size / size.sum()).sum()), auto_exact=False
    )


def test_a_filtered_value_may_be_divided_by_a_total():
    assert_means_what_polars_does(lambda q: q.select((price.filter(size > 4) / size.sum()).sum()))


def test_an_own_aggregate_inside_a_borrowed_one_leaves_out_dropped_rows():
    x, y = pl.col("x"), pl.col("y")
    table = pl.DataFrame({"x": [1, 5, 2, 4, 6, 50], "y": [10, 50, None, None, None, None]})
    query = table.nnw.missing("y", on="x", scale="none", max_distance=1, unmatched="drop")
    outputs = {
        "mean": (y / pl.len()).sum(),
        "weighted": (y * x / x.sum()).sum(),
        "centred": (y * (x - x.mean())).sum(),
        "above": y.filter(x > x.mean()).sum(),
    }
    assert quietly(lambda: query.select(**outputs)).row(0) == pytest.approx(
        (110 / 3, 520 / 12, 80, 50)
    )
    with pytest.raises(nnquery.UnsupportedQueryError, match="only once they are matched"):
        query.select(y.filter(x.rank() > 1).sum())


def test_a_running_count_after_a_sort_is_a_stratum_as_a_rows_number_is():
    query = start().sort("channel")
    by_number = query.filter(pl.int_range(pl.len()) < 60).select(price.mean())
    assert_same(query.filter(size.cum_count() <= 60).select(price.mean()), by_number)


@pytest.mark.parametrize("rows", ["all", "missing"])
def test_a_series_is_found_inside_a_condition(rows):
    kept = ORDERS if rows == "all" else ORDERS.filter(price.is_null())
    with pytest.raises(nnquery.UnsupportedQueryError, match="Series"):
        start(rows=rows).filter((pl.lit(kept["units"]) > 2) & (size > 0)).select(price.mean())


def test_a_series_to_look_values_up_in_may_be_as_long_as_the_rows():
    table = pl.DataFrame({"size": [1, 5, 2, 4], "price": [10, 50, None, None]})
    bands = start(table, "missing").with_columns(band=pl.lit(pl.Series([0, 3])).search_sorted(size))
    assert bands.select((price * pl.col("band")).sum()).item() == 110


def test_a_dates_format_is_guessed_from_the_kept_rows_in_any_order():
    written = ["2024-01-05", "05/01/2024", "05/02/2024", "05/02/2024"]
    table = pl.DataFrame({"size": [1, 2, 3, 5], "price": [1, 2, 3, None], "day": written})
    query = start(table).filter(size > 1).sort("size")
    february = query.filter(day.str.to_date(strict=False).dt.month() == 2)
    assert quietly(lambda: february.select(price.sum())).item() == 6


def test_whole_numbers_are_conditions_and_not_bits():
    both = pl.all_horizontal("units", units + 1, size > size.min())
    assert_means_what_polars_does(lambda q: q.select(price.filter(both).sum()), auto_exact=False)


def test_terms_keep_their_names_after_a_window():
    terms = [units.cast(pl.String), (size**2).alias("size")]
    query = start(on=["size", "units"])
    with warnings.catch_warnings(action="ignore"):
        plain, windowed = (
            q.regress("price", terms) for q in (query, query.filter(size >= size.min()))
        )
    assert windowed["term"].equals(plain["term"])
