"""Estimators written as aggregates, against the same sums worked without nnquery."""

import datetime as dt
import math
import operator

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.polars.tables import SMALL, x, y


def test_textbook_formula_for_the_mean_of_log_y_where_x_is_below_one():
    table = pl.DataFrame(
        {
            "x": [0.0, 0.8, 1.1, 3.0, 0.1, 0.7, 0.9, 0.98, 1.2, 2.9],
            "y": [2.0, 5.0, 7.0, 11.0, *[None] * 6],
        }
    )
    mean_log = y.log().filter(x < 1).mean()
    # The donors' weights are 1, 2, 2 and 1, and the first two donors have x < 1.
    by_donor = table.nnw.missing("y", on="x", keys="donor").select(mean_log).item()
    assert by_donor == pytest.approx((math.log(2) + 2 * math.log(5)) / 3, rel=1e-12)
    # By its own x, the recipient at 0.98 is in too, and it borrows from the donor at 1.1.
    by_own = table.nnw.missing("y", on="x").select(mean_log).item()
    assert by_own == pytest.approx((math.log(2) + 2 * math.log(5) + math.log(7)) / 4, rel=1e-12)


def test_a_what_if_scales_only_the_borrowed_values():
    scaled = pl.when(y.is_null()).then(0.9 * y).otherwise(y)
    assert SMALL.nnw.all_rows("y", on="x").select(scaled.sum()).item() == pytest.approx(170)


@pytest.fixture(scope="module")
def curve():
    """A query, and its recipients' own x and borrowed y, found by comparing every pair."""
    rng = np.random.default_rng(3)
    xs = rng.uniform(0, 3, 600)
    ys = np.sin(xs) + rng.normal(0, 0.1, 600)
    lacks = rng.random(600) < 0.2 + 0.1 * xs
    nearest = np.abs(xs[lacks, None] - xs[~lacks]).argmin(axis=1)
    table = pl.DataFrame({"x": xs, "y": np.where(lacks, np.nan, ys)})
    return table.nnw.missing("y", on="x"), xs[lacks], ys[~lacks][nearest]


def kernel(values, centre):
    return math.e ** (-(((values - centre) / 0.25) ** 2) / 2)


def test_kernel_smoother(curve):
    query, xs, ys = curve
    centres = [0.5, 1.5, 2.5]
    fits = [((kernel(x, c) * y).sum() / kernel(x, c).sum()).alias(str(c)) for c in centres]
    expected = [np.average(ys, weights=kernel(xs, c)) for c in centres]
    assert query.select(fits).row(0) == pytest.approx(expected, rel=1e-10)
    assert expected == pytest.approx(np.sin(centres), abs=0.1)


def test_local_linear_fit(curve):
    query, xs, ys = curve
    k, d = kernel(x, 1.0), x - 1.0
    s0, s1, s2 = k.sum(), (k * d).sum(), (k * d * d).sum()
    t0, t1 = (k * y).sum(), (k * d * y).sum()
    determinant = s0 * s2 - s1 * s1
    fit = query.select(
        slope=(s0 * t1 - s1 * t0) / determinant, level=(s2 * t0 - s1 * t1) / determinant
    )
    expected = np.polyfit(xs - 1.0, ys, 1, w=np.sqrt(kernel(xs, 1.0)))
    assert fit.row(0) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("mean", [0, 0.22, 0.25], ids=["at zero", "on a step", "on a jump"])
def test_a_rounded_result_has_no_interval(mean):
    frame = pl.DataFrame({"x": range(200)}).with_columns(
        y=pl.when(pl.col("x") % 3 > 0).then(pl.col("x").sin())
    )
    y = pl.col("y")
    shift = mean - frame.nnw.missing("y", on="x").select(y.mean()).item()
    query = frame.with_columns(y + shift).nnw.missing("y", on="x").with_intervals()
    with pytest.warns(nnquery.ReliabilityWarning, match="only in jumps"):
        assert query.select((y.mean() + 5).round(1))["y_se"].item() is None


@pytest.mark.parametrize(
    "coarsened",
    [
        lambda mean: mean.cast(pl.Float32),
        lambda mean: mean.round(6),
        lambda mean: (mean - 90).sqrt().cast(pl.Decimal(18, 9)).cast(pl.Float64) ** 2,
    ],
    ids=["32 bits", "six decimals", "a cast that refuses far values"],
)
def test_a_result_that_loses_only_its_last_digits_keeps_its_interval(coarsened):
    x, mean = pl.col("x"), pl.col("y").mean()
    frame = pl.DataFrame({"x": range(3_000)}).with_columns(
        y=pl.when(x % 3 > 0).then(100 + x.sin()), g=x % 7
    )
    query = frame.nnw.missing("y", on="x", k=4).with_intervals().group_by("g")
    found = query.agg(fine=mean, coarse=coarsened(mean))
    assert found["coarse_se"].to_list() == pytest.approx(found["fine_se"].to_list(), rel=1e-3)


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("digits", [2, 3, 4, 6, 9, None])
def test_a_rounded_formula_has_the_whole_error_or_none(digits):
    random, y = np.random.default_rng(0), pl.col("y")
    x = random.normal(size=4_000)
    values = np.where(random.random(4_000) < 0.5, np.nan, 1_000 + x + random.normal(size=4_000))
    table = pl.DataFrame({"x": x, "y": values, "g": np.arange(4_000) % 20})
    query, p = table.nnw.missing("y", on="x").with_intervals().group_by("g"), (y > 1_000).mean()
    formulas = (
        y.mean() + 2 * y.var().sqrt(),
        y.mean() + p.log(),
        y.mean() + (p / (1 - p)).log(),
        (p / (1 - p)).log(),
        ((y * y).mean() - y.mean() ** 2).sqrt(),
    )
    for fine in formulas:
        coarse = fine.cast(pl.Float32) if digits is None else fine.round(digits)
        found = query.agg(fine=fine, coarse=coarse).drop_nulls("coarse_se")
        assert found["coarse_se"].to_list() == pytest.approx(found["fine_se"].to_list(), rel=0.06)
        assert digits != 9 or fine is formulas[-1] or found.height == 20


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_a_count_that_cancels_and_a_bound_nearby_are_no_jumps():
    random, y, x = np.random.default_rng(0), pl.col("y"), pl.col("x")
    values = random.normal(2_000, 1, (9_000, 2))
    values[random.random(9_000) < 0.5, 1] = np.nan
    table = pl.DataFrame(values, ["x", "y"]).with_columns(g=random.integers(0, 300, 9_000))
    found = (
        table.nnw.missing("y", on="x")
        .with_intervals()
        .group_by("g")
        .agg(
            plain=y.sum() / x.sum(),
            cancelled=(y.sum() / pl.len()) / (x.sum() / pl.len()),
            mean=y.mean(),
            greater=pl.max_horizontal(y.mean(), x.mean() - 3),
        )
    )
    for ours, simple in (("cancelled_se", "plain_se"), ("greater_se", "mean_se")):
        assert found[ours].to_list() == pytest.approx(found[simple].to_list(), rel=1e-4)


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("has_replicates", [False, True])
def test_rounding_that_is_small_beside_the_error_keeps_the_interval(has_replicates):
    random, y = np.random.default_rng(0), pl.col("y")
    values = np.where(random.random(4_000) < 0.3, np.nan, random.normal(50, 10, 4_000))
    table = pl.DataFrame(
        {"x": random.random(4_000), "y": values, "g": np.arange(4_000) % 50, "w": 1.0}
    )
    kept = {f"r{n}": (pl.int_range(4_000) // 100 != n) * 40 / 39 for n in range(40)}
    design = nnquery.Design(replicates=list(kept), method="jk1") if has_replicates else None
    query = table.with_columns(**kept).nnw.all_rows("y", on="x", weight="w", design=design)
    for fine, digits in (
        (y.mean(), 2),
        (100 * (y > 55).mean(), 1),
        (pl.when(pl.len() >= 40).then(y.mean()).otherwise(0), 2),
        (y.mean() + 1.96 * y.std() / pl.len().sqrt(), 2),
    ):
        found = query.with_intervals().group_by("g").agg(fine=fine, coarse=fine.round(digits))
        for end in ("low", "high"):
            gaps = (found[f"coarse_{end}"] - found[f"fine_{end}"]).abs()
            assert (gaps < (found["fine_high"] - found["fine_low"]) / 25).fill_null(False).all()


def skewed(rows):
    random = np.random.default_rng(0)
    x = random.normal(size=rows)
    values = 10 * np.exp(0.9 * x + 0.44 * random.normal(size=rows))
    return pl.DataFrame({"x": x, "y": np.where(np.arange(rows) % 5, values, np.nan)})


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("plain", [pl.quantile("y", 0.9), pl.var("y"), pl.corr("x", "y")], ids=str)
def test_a_function_of_one_aggregate_keeps_its_skewed_limits(plain):
    query = skewed(200).nnw.all_rows("y", on="x").with_intervals(target="population")
    row = query.select(a=plain, b=plain.round(3), c=1 - plain).row(0, named=True)
    assert (row["b_low"], row["b_high"]) == pytest.approx((row["a_low"], row["a_high"]), abs=6e-4)
    assert (row["c_low"], row["c_high"]) == pytest.approx((1 - row["a_high"], 1 - row["a_low"]))


def test_a_formula_of_quantiles_warns_that_they_pass_the_extremes():
    query = skewed(40).nnw.all_rows("y", on="x").with_intervals(target="population")
    with pytest.warns(nnquery.ReliabilityWarning) as caught:
        query.select(pl.quantile("y", 0.95) - pl.median("y"))
    assert "past_the_extremes" in {each.kind for each in caught[0].message.findings}


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("target", ["table", "population"])
@pytest.mark.parametrize("source", [nnquery.missing, nnquery.all_rows])
@pytest.mark.parametrize(
    "event", [pl.col("y") > 70, pl.col("y") > 1e6, pl.col("x") > 2], ids=["rare", "none", "own"]
)
def test_a_share_has_the_same_limits_as_a_count_over_all_rows(source, target, event):
    query = source(skewed(2_000), "y", on="x", auto_exact=False).with_intervals(target=target)
    counted = pl.col(event.meta.root_names()[0]).filter(event).count() / pl.len()
    row = query.select(a=event.mean(), b=counted).row(0, named=True)
    assert (row["b_low"], row["b_high"]) == pytest.approx((row["a_low"], row["a_high"]))


@pytest.mark.parametrize("target", ["table", "population"])
@pytest.mark.parametrize("on", [["x"], ["x", "v"]])
@pytest.mark.parametrize(
    "event",
    [
        pl.col("v").is_null(),
        pl.col("v").ne_missing(1),
        (pl.col("y") > 9) | (pl.col("v") > 0),
        pl.when(pl.col("v") > -9).then(0).otherwise(pl.col("y") > 9),
    ],
)
def test_events_outside_the_counted_rows_make_no_share(target, on, event):
    v = pl.when(pl.row_index() % 5 > 1).then(pl.row_index() % 3)
    query = nnquery.all_rows(skewed(2_000).with_columns(v=v), "y", on=on, auto_exact=False)
    odds = query.with_intervals(target=target).select(it=event.sum() / pl.col("v").count())
    estimate, se, low, high = odds.row(0)
    assert estimate - low == pytest.approx(high - estimate)
    assert 1.96 * se <= high - estimate <= 2.2 * se


def test_a_share_of_the_rows_that_have_a_column_is_its_mean():
    v = pl.when(pl.row_index() % 5 > 1).then(pl.row_index() % 300)
    query, event = nnquery.all_rows(skewed(2_000).with_columns(v=v), "y", on="x"), pl.col("v") < 4
    found = query.with_intervals(target="population").select(
        a=event.mean(), b=event.sum() / pl.col("v").count()
    )
    assert found.row(0)[:4] == pytest.approx(found.row(0)[4:])


@pytest.mark.parametrize("target", ["table", "population"])
@pytest.mark.parametrize("on", [["x"], ["x", "v"]])
def test_a_share_has_the_same_limits_under_and_as_under_a_filter(target, on):
    table = skewed(2_000).with_columns(v=pl.when(pl.row_index() % 7 > 1).then(pl.row_index() % 3))
    query, v = table.nnw.all_rows("y", on=on).with_intervals(target=target), pl.col("v")
    is_high = pl.col("y") > 130
    found = query.select(
        a=(is_high & (v > 0)).sum() / v.count(), b=is_high.filter(v > 0).sum() / v.count()
    ).row(0)
    assert 0 < found[2] < found[0]
    assert found[:4] == pytest.approx(found[4:], rel=0.1)


def test_a_tiny_difference_of_timestamps_is_told_and_its_remedy_works():
    start, row = pl.lit(dt.datetime(2024, 1, 1), pl.Datetime("ns")), pl.int_range(400)
    sent = start + pl.duration(milliseconds=row // 2, time_unit="ns")
    table = pl.select(
        sent=sent, got=pl.when(row % 2 == 0).then(sent + pl.duration(nanoseconds=8_000))
    )
    query, got, sent = table.nnw.all_rows("got", on="sent"), pl.col("got"), pl.col("sent")
    with pytest.warns(nnquery.MatchWarning, match="lost most of its digits"):
        query.select((got - sent).mean())
    assert (
        query.select(((got - start) - (sent - start)).mean()).to_series().cast(int).item() == 8_000
    )
    query.select((got + pl.duration(seconds=1) - sent).mean())
    table.with_columns(got=pl.when(got.is_not_null()).then(sent)).nnw.missing(
        "got", on="sent"
    ).select((got - sent).mean())


@pytest.mark.parametrize("operation", [operator.truediv, operator.mul])
def test_a_duration_is_null_where_an_own_factor_leaves_it_no_length(operation):
    days, n = [dt.timedelta(each) for each in (1, 2, 3)], [0.0, 2.0, np.nan]
    table = pl.DataFrame({"n": n * 2, "d": days + [None] * 3})
    value = operation(pl.col("d"), pl.col("n"))
    outputs = value.mean(), value.count().alias("count")
    expected = table.with_columns(d=pl.Series(days * 2)).select(outputs)
    assert table.nnw.all_rows("d", on="n").select(outputs).row(0) == expected.row(0)


def test_a_function_that_turns_just_inside_a_limit_reaches_its_turning_point():
    random, r = np.random.default_rng(20), pl.corr("x", "y")
    x = random.normal(size=200)
    values = np.where(np.arange(200) % 5, random.normal(size=200) + 0.1 * x, np.nan)
    query = pl.DataFrame({"x": x, "y": values}).nnw.all_rows("y", on="x")
    row = query.with_intervals(target="population").select(r=r, size=r.abs()).row(0, named=True)
    assert -0.02 < row["r_low"] < 0
    assert row["size_low"] <= 0
