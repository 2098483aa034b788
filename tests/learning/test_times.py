"""Dates and times as covariates, whose cycles and days a curve cannot follow."""

import duckdb
import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery._execution import distances
from nnquery._learning.residuals import Residuals
from nnquery._matching.learned.features.time_parts import TimePart, lacking_parts
from tests.engines.tables import public
from tests.learning.tables import Y, hidden, learned

TIME = pl.col("time")


def readings(outcome, log_odds, rows=3_000, days=200, seed=0):
    """`outcome` and `log_odds` are functions of the hour and the day."""
    random = np.random.default_rng(seed)
    day, hour = np.divmod(minutes := random.integers(0, days * 1_440, rows), 1_440)
    hour, (x, noise) = hour / 60, random.normal(size=(2, rows))
    table = pl.DataFrame({"x": x, "y": x + outcome(hour, day) + noise / 2})
    table = table.with_columns(
        time=pl.datetime(2024, 1, 1) + pl.duration(minutes=pl.Series(minutes))
    )
    return hidden(table, log_odds(hour, day), random)


def mean_and_error(table, **options):
    return learned(table, **options).with_intervals().select(Y.mean()).row(0)[:2]


def test_the_parts_are_those_of_the_calendar():
    times = pl.Series(["1960-12-31 23:30", "2024-03-01 06:00", "2024-03-08 00:00", None])
    seconds = times.str.to_datetime("%F %R").dt.epoch("s").cast(pl.Float64).to_numpy()
    expected = {
        "time of day": [84_600, 21_600, 0, np.nan],
        "day of month": [30, 0, 7, np.nan],
        "day of year": [365, 60, 67, np.nan],
        "date": [-3_288, 19_783, 19_790, np.nan],
        "hour": [24, 7, 1, 0],
        "weekday": [6, 5, 5, 0],
    }
    for unit, values in expected.items():
        np.testing.assert_array_equal(TimePart("t", unit).read(seconds), values)


def test_a_zone_is_read_by_its_clock_in_winter_and_in_summer():
    times = pl.Series(["2024-01-15 17:30", "2024-07-15 17:30"]).str.to_datetime()
    seconds = times.dt.replace_time_zone("America/New_York").dt.epoch("s").to_numpy()
    assert TimePart("t", "time of day", "America/New_York").read(seconds).tolist() == [63_000] * 2
    table, _ = readings(lambda _, day: 3 * (day % 7 >= 5), lambda _, day: (day % 7 >= 5) - 1.0)
    zoned = table.with_columns(TIME.dt.replace_time_zone("Australia/Brisbane"))
    assert mean_and_error(zoned) == pytest.approx(mean_and_error(table), rel=1e-4)
    connection = duckdb.connect().execute("SET TimeZone = 'Australia/Brisbane'")
    statement = "SELECT avg(y) FROM nnw_missing('zoned', 'y', ['*'], scale := 'learned')"
    found = nnquery.sql(statement, connection).fetchall()[0][0]
    assert found == pytest.approx(mean_and_error(zoned)[0])


@pytest.mark.parametrize(
    "is_high",
    [lambda hour, _: hour >= 17, lambda _, day: day % 7 >= 5, lambda _, day: day % 365.25 < 60],
    ids=["evening", "weekend", "winter"],
)
def test_a_cycle_of_both_the_value_and_its_absence_leaves_no_bias(is_high):
    table, truth = readings(
        lambda *time: 3 * is_high(*time), lambda *time: 2 * is_high(*time) - 2, days=12_000
    )
    found, error = mean_and_error(table)
    assert error < 0.06
    assert found == pytest.approx(truth["y"].mean(), abs=2.5 * error)


def test_births_that_are_missing_more_at_weekends():
    births = public("mosaicData", "Births").select("date", y="births").gather_every(3)
    is_weekend = (births["date"].str.to_date().dt.weekday() > 5).to_numpy()
    table, truth = hidden(births, 2 * is_weekend - 2, np.random.default_rng(0))
    assert mean_and_error(table, on="date")[0] == pytest.approx(truth["y"].mean(), rel=0.01)


def test_each_day_of_a_time_has_its_own_weather():
    weather = np.random.default_rng(1).normal(0, 2, 200)
    table, _ = readings(lambda _, day: weather[day], lambda hour, _: 0 * hour - 1)
    assert mean_and_error(table)[1] < 1.1 * mean_and_error(table.with_columns(TIME.dt.date()))[1]


def test_a_time_without_cycles_is_read_as_a_number():
    table, _ = readings(lambda _, day: day / 100, lambda _, day: day / 200 - 1)
    as_number = table.with_columns(TIME.dt.epoch("s"))
    assert mean_and_error(table) == pytest.approx(mean_and_error(as_number, on=["x", "time"]))


def test_hours_that_no_donor_has_are_told():
    table, _ = readings(
        lambda hour, _: 3 * (hour >= 18), lambda hour, _: np.where(hour >= 18, 30, -2)
    )
    with pytest.warns(nnquery.MatchWarning, match="above all in 'time of day of time'"):
        learned(table).select(Y.mean())


@pytest.mark.parametrize("as_date", [False, True])
def test_days_that_go_missing_whole_get_no_odds_from_their_sizes(as_date):
    """Busy days are warm, so among donors the odds would go with the day's effect."""
    random = np.random.default_rng(0)
    warmth = random.normal(size=300)
    day = np.repeat(np.arange(300), np.rint(12 + 3 * warmth).astype(int))
    seconds = pl.Series(86_400 * day + random.integers(0, 86_400, len(day)))
    full = pl.DataFrame({"y": warmth[day] + random.normal(size=len(day)) / 2})
    full = full.with_columns(time=pl.from_epoch(seconds).cast(pl.Date if as_date else pl.Datetime))
    table, truth = hidden(full, np.where(day % 5, -30, 30), random)
    with pytest.warns((nnquery.MatchWarning, nnquery.ReliabilityWarning)) as caught:
        found, _ = mean_and_error(table)
    assert found == pytest.approx(truth["y"].mean(), abs=0.4)
    assert any("go missing together" in str(each.message) for each in caught)


def test_the_engines_a_kept_match_and_any_row_order_agree_and_the_report_names_the_column():
    table, truth = readings(lambda hour, _: 3 * (hour >= 17), lambda hour, _: hour / 24 - 1)
    match = table.nnw.fit("y", on="*", scale="learned")
    statement = "SELECT avg(y) FROM nnw_missing('table', 'y', ['*'], scale := 'learned')"
    queries = match.missing(), match.onto(truth.drop("y")), learned(table.reverse())
    found = [each.select(Y.mean()).item() for each in queries]
    assert found == pytest.approx([nnquery.sql(statement).pl().item()] * 3)
    assert learned(table).diagnose().importance["covariate"].to_list() == ["time", "x"]


def evenings():
    return readings(lambda hour, _: 3 * (hour >= 17), lambda hour, _: 2 * (hour >= 17) - 2)


@pytest.mark.parametrize("name", ["date of time", "hour of time"])
def test_a_missing_column_may_be_named_as_a_part_is(name):
    table, truth = readings(lambda hour, day: day % 11 + (hour >= 17), lambda hour, _: 0 * hour - 1)
    found = learned(table.rename({"y": name}), name).select(pl.mean(name)).item()
    assert found == pytest.approx(truth["y"].mean(), abs=0.2)


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
def test_rare_patterns_of_gaps_get_the_parts_too(monkeypatch):
    monkeypatch.setattr(distances, "LEARNED_PATTERNS", 1)
    (table, truth), row = evenings(), pl.int_range(pl.len())
    table = table.with_columns(z=pl.when(Y.is_null() | (row % 2 == 0)).then(row % 5))
    total = (Y + 0 * pl.col("z")).filter(Y.is_null()).mean()
    found = table.nnw.all_rows(["y", "z"], on="*", scale="learned").select(total).item()
    assert found == pytest.approx(truth["y"].mean(), abs=0.15)


def test_the_weekday_of_a_monthly_date_is_mere_chance():
    table, _ = readings(lambda hour, _: 0 * hour, lambda hour, _: 0 * hour - 30, days=366)
    table = table.with_columns(TIME.dt.month_start().dt.date())
    is_june = TIME.dt.month() == 6  # No other month of 2024 starts on a Saturday.
    match = table.filter(~is_june).nnw.fit("y", on="*", scale="learned")
    found = match.onto(table.filter(is_june).drop("y")).select(Y.mean()).item()
    assert found == pytest.approx(table.filter(is_june)["y"].mean(), abs=0.1)


@pytest.mark.parametrize("strays", [0, 4])
def test_a_kept_match_tells_of_new_rows_on_weekdays_that_hardly_a_donor_has(strays):
    table, weekends = readings(lambda hour, _: 0 * hour, lambda _, day: 60 * (day % 7 >= 5) - 30)
    donors = pl.concat([table.drop_nulls()[100:], weekends[:strays]])
    match = donors.nnw.fit("y", on="*", scale="learned")
    with pytest.warns(nnquery.MatchWarning, match="'weekday of time' .* .'Sat', 'Sun'"):
        match.onto(weekends.drop("y")).select(Y.mean())
    assert match.onto(table.drop_nulls()[:100].drop("y")).select(Y.count()).item() == 100


def test_a_few_days_that_differ_make_no_weekday():
    weather = np.random.default_rng(3).normal(0, 2, 40)
    table, _ = readings(lambda _, day: weather[day], lambda hour, _: 0 * hour - 1, days=40)
    seconds = table["time"].dt.epoch("s").cast(pl.Float64).to_numpy()
    days = (seconds - seconds.min()).astype(int) // 86_400
    fit = Residuals(np.arange(len(days)), weather[days])
    assert lacking_parts({"t": seconds}, {"t": None}, [fit]) == [TimePart("t", "date")]


def test_the_ends_of_months_that_differ_in_the_value_and_in_its_absence():
    def is_late(day):
        return pl.Series(day + 19_723).cast(pl.Date).dt.day().to_numpy() >= 27

    table, truth = readings(
        lambda _, d: 1.5 * is_late(d), lambda _, d: 2 * is_late(d) - 1.4, days=1_095
    )
    mean, error = mean_and_error(table)
    assert abs(mean - truth["y"].mean()) < 3 * error < 0.1
