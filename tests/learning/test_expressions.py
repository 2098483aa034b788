"""Keys, filters and factors that are expressions of a covariate, in which near rows may differ."""

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.learning.tables import Y, findings, hidden, learned, people

TABLE, TRUTH = people()
HOUR = pl.col("time") % 24


def by_the_hour(rows=6_000):
    """`y` is high in the evening. The night has too few rows to be a stratum."""
    random = np.random.default_rng(0)
    hour = np.append([2] * 4, random.integers(6, 24, rows - 4))
    time, (x, noise) = 24 * random.integers(0, 365, rows) + hour, random.normal(size=(2, rows))
    full = pl.DataFrame({"time": time, "x": x, "y": x + 3 * (hour >= 18) + noise})
    return hidden(full, 0.5 * x - 1, random)


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
def test_one_thin_group_of_an_expression_does_not_flatten_the_others():
    (table, truth), hour = by_the_hour(), (pl.col("time") % 24).alias("hour")
    match = table.nnw.fit("y", on="*", scale="learned")
    expected = truth.group_by(hour).agg(truth=Y.mean()).filter(pl.col("hour") > 2)
    for query in (learned(table), match.missing(), match.onto(truth.drop("y"))):
        found = query.group_by(hour).agg(Y.mean()).join(expected, on="hour")
        assert (found["y"] - found["truth"]).abs().max() < 0.5
    statement = "SELECT avg(y) FROM nnw_missing('table', 'y', ['*'], scale := 'learned')"
    found = nnquery.sql(f"{statement} GROUP BY time % 24 ORDER BY time % 24").pl().to_series()
    assert found.to_list() == pytest.approx(learned(table).group_by(hour).agg(Y.mean())["y"])


@pytest.mark.parametrize("base", [0, 30])
def test_a_factor_that_near_rows_do_not_share_is_matched_if_learned_and_else_doubted(base):
    table, truth = (each.with_columns(Y + base) for each in by_the_hour())
    evening = (pl.col("time") % 24 >= 18).cast(pl.Float64)
    cost = (Y * evening).mean()
    expected = pytest.approx(truth.select(cost).item(), abs=0.04)
    assert learned(table).select(cost).item() == expected
    statement = """SELECT avg(y * CAST(time % 24 >= 18 AS DOUBLE))
        FROM nnw_missing('table', 'y', ['*'], scale := 'learned')"""
    assert nnquery.sql(statement).pl().item() == pytest.approx(learned(table).select(cost).item())
    with pytest.warns(nnquery.MatchWarning, match="near their recipients in 'time', but not in"):
        table.nnw.missing("y", on="*").select(cost)
    query = table.with_columns(evening=evening).nnw.missing("y", on="*")
    assert query.select((Y * pl.col("evening")).mean()).item() == expected


def test_a_group_whose_factor_is_zero_is_not_doubted():
    flag = (pl.col("zone") == "west").cast(pl.Float64)
    found = TABLE.nnw.missing("y", on="*").group_by("zone").agg((Y * flag).mean()).sort("zone")
    assert found["y"].to_list()[:2] == [0, 0]


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning", "ignore::nnquery.ReliabilityWarning")
def test_days_of_a_time_keep_their_own_means_though_some_have_few_donors():
    random = np.random.default_rng(0)
    hours, (x, noise) = random.permutation(24 * 200), random.normal(size=(2, 24 * 200))
    y = x + 0.3 * noise + random.normal(size=200)[hours // 24]
    time = pl.datetime(2024, 1, 1) + pl.duration(hours=pl.Series(hours))
    table, truth = hidden(pl.DataFrame({"x": x, "y": y}).with_columns(time=time), x - 0.5, random)
    day = pl.col("time").dt.date()
    found, expected = (each.group_by(day).agg(Y.mean()) for each in (learned(table), truth))
    both = found.join(expected, on="time")
    assert (both["y"] - both["y_right"]).pow(2).mean() ** 0.5 < 0.45


def test_a_factor_that_the_value_does_not_follow_is_not_doubted_for_a_loose_match():
    random = np.random.default_rng(0)
    X, items = random.normal(size=(20_000, 6)), random.poisson(4, 20_000) + 1
    full = pl.DataFrame(X).with_columns(items=items, y=np.exp(3 + 0.2 * X[:, 0]))
    table, truth = hidden(full, 0.4 * items - 3, random)
    total = (Y * pl.col("items").fill_null(0)).sum()
    found = table.nnw.missing("y", on="*").select(total).item()
    assert found == pytest.approx(truth.select(total).item(), rel=0.01)


def test_a_narrow_band_of_a_number_is_no_rare_level():
    band = pl.col("idle_0").is_between(0, 0.03)
    found = learned(TABLE).filter(band).select(Y.mean()).item()
    assert found == pytest.approx(TRUTH.filter(band)["y"].mean(), abs=2)


def test_a_common_level_is_not_called_rare_after_a_narrow_filter():
    table, truth = people(rows=4_000)
    narrow = pl.col("idle_0") > 2.3, pl.col("zone") == "west"
    found = learned(table).filter(*narrow).select(Y.mean()).item()
    assert found == pytest.approx(truth.filter(*narrow)["y"].mean(), abs=1)


@pytest.mark.parametrize("donors", [0, 3, 8])
def test_an_hour_with_many_recipients_and_hardly_a_donor_is_told(donors):
    table, is_late = by_the_hour()[0], pl.col("time") % 24 == 20
    table = table.with_columns(
        pl.when(~is_late | ((is_late & Y.is_not_null()).cum_sum() <= donors)).then(Y)
    )
    with pytest.warns(nnquery.MatchWarning) as caught:
        learned(table).filter(is_late).select(Y.mean())
    assert "extrapolation" in findings(caught)


def test_a_factor_that_tells_nothing_further_leaves_the_match_alone():
    digit = (pl.col("idle_0") * 1_000).round() % 10
    found, without_strata = (
        learned(TABLE, auto_exact=each).select((Y * digit).sum()).item() for each in (True, False)
    )
    assert found == without_strata


@pytest.mark.parametrize("rates", [(1.0, 1.0), (1.0, 2.0)])
def test_a_rate_that_no_donor_has_is_told_whatever_the_other_outputs(rates):
    table, hour = by_the_hour()[0], pl.col("time") % 24
    table = table.with_columns(pl.when(hour < 18).then(Y), z=pl.when(pl.col("x") < 1).then("x"))
    rate = pl.when(hour >= 18).then(3.0).when(hour < 9).then(rates[0]).otherwise(rates[1])
    query, found = learned(table, ["y", "z"], on=["time", "x"]), []
    for others in ([], [pl.col("z").mean()]):
        with pytest.warns(nnquery.MatchWarning, match="that almost no donor has .3.0"):
            found.append(query.select((Y * rate).sum(), *others)["y"].item())
    assert found[0] == found[1]


def test_a_tail_times_a_factor_that_tells_only_of_the_spread_is_as_under_a_filter():
    random = np.random.default_rng(0)
    time, (x, noise) = random.integers(0, 24 * 365, 3_000), random.normal(size=(2, 3_000))
    full = pl.DataFrame({"time": time, "x": x, "y": x + noise * np.where(time % 24 >= 17, 4, 1)})
    (table, truth), is_late = hidden(full, 0 * x - 1, random), pl.col("time") % 24 >= 17
    count = ((Y > 4).cast(pl.Int32) * is_late.cast(pl.Int32)).sum()
    found = learned(table).select(count).item()
    assert found == pytest.approx(truth.select(count).item(), rel=0.3)
    assert found == pytest.approx(
        learned(table).filter(is_late).select((Y > 4).sum()).item(), rel=0.1
    )


def test_a_factor_of_one_is_not_doubted_in_a_share():
    product = Y * (pl.col("age") * 0 + 1).sqrt()
    found, expected = (
        learned(TABLE).select(each.filter(pl.col("zone") == "west").sum() / each.sum()).item()
        for each in (product, Y)
    )
    assert found == pytest.approx(expected, rel=0.01)


def hourly(outcome, rows, odds=0.0):
    """`y` is a function of the hour and of `x`. The afternoon's hours are the rarer."""
    random = np.random.default_rng(0)
    hour, (x, noise) = random.integers(0, 24, rows), random.normal(size=(2, rows))
    hour -= 12 * ((hour >= 12) & (random.uniform(size=rows) < 0.3))
    time = 24 * random.integers(0, 300, rows) + hour
    full = pl.DataFrame({"time": time, "x": x, "y": 10 + x + outcome(hour, x) + noise})
    return hidden(full, odds * x - 1, random)


@pytest.mark.parametrize(
    ("outcome", "factor", "odds"),
    [
        (lambda hour, _: np.select([hour >= 18, hour >= 12], [3, -3]), HOUR, 0),
        (lambda hour, x: (hour % 12 >= 6) * (x + 0.32), 1 + 2 * (HOUR % 12 >= 6), 1.2),
        (lambda hour, _: 3 * (hour >= 12), (1 + 2 * (HOUR >= 12)) * (pl.col("time") // 360), 0),
    ],
    ids=["only its rarer values tell", "it changes only a slope", "it has over 31 values"],
)
def test_a_factor_is_matched_though(outcome, factor, odds):
    (table, truth), product = hourly(outcome, 6_000, odds), (Y * factor).mean()
    found, error, *_ = learned(table).with_intervals().select(product).row(0)
    assert found == pytest.approx(truth.select(product).item(), abs=2.5 * error)


def test_two_factors_are_taken_in_one_order_however_they_are_spelled():
    table, _ = hourly(lambda hour, _: 3 * (hour > 16), 900)
    weekend = pl.when(pl.col("time") // 24 % 7 > 4).then(2).otherwise(1)
    expected = learned(table).select((Y * HOUR + Y * weekend).sum()).item()
    for hour in ("(time % 24)", "abs(time % 24)", "least(time % 24, 24)"):
        statement = f"""SELECT sum(y * {hour} + y * CASE WHEN time // 24 % 7 > 4 THEN 2 ELSE 1 END)
            FROM nnw_missing('table', 'y', ['*'], scale := 'learned')"""
        assert nnquery.sql(statement).pl().item() == pytest.approx(expected)


def test_groups_that_only_select_are_told_if_the_score_does_not_follow_them():
    query = learned(hourly(lambda hour, _: 4 * (hour >= 12), 3_000)[0], auto_exact=False)
    with pytest.warns(nnquery.MatchWarning, match="near their recipients in 'time', but not in"):
        query.group_by(HOUR >= 12).agg(Y.mean())
    with pytest.warns(nnquery.ReliabilityWarning, match="other side of its filter or key"):
        query.with_intervals().group_by(HOUR >= 12).agg(Y.mean())
    assert query.with_intervals().group_by(pl.col("x") > 0).agg(Y.mean()).height == 2
