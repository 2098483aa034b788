"""Effects of dates, also as a month and a day, and rows that go missing by whole dates."""

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.learning.tables import Y, hidden, learned

OUTPUTS = {"mean": Y.mean(), "std": Y.std()}


def days(seed=0, rows=3_000):
    """Each day of a year has an effect. Gives the table, and that and a chance number by row."""
    random = np.random.default_rng(seed)
    month, day = random.integers(12, size=rows), random.integers(28, size=rows)
    effect, chance = random.normal(size=(2, 12, 28))[:, month, day]
    x, noise = random.normal(size=(2, rows))
    table = pl.DataFrame({"month": month, "day": day, "x": x, "y": 2 * effect + x / 2 + noise})
    return table, effect, chance


def test_scattered_gaps_borrow_from_days_like_their_own():
    full, *_ = days()
    table, truth = hidden(full, full["x"].to_numpy() - 0.7, np.random.default_rng(1))
    found = learned(table).with_intervals().select(**OUTPUTS).row(0, named=True)
    assert found["mean_low"] < truth["y"].mean() < found["mean_high"]
    assert found["std"] == pytest.approx(truth["y"].std(), rel=0.05)
    # Without the days the noise would be 2.2, and this 0.12.
    assert found["mean_se"] < 0.08


def test_the_answer_ignores_row_order_and_batches(monkeypatch):
    full, effect, _ = days()
    table, _ = hidden(full, effect / 2 - 0.7, np.random.default_rng(1))
    expected = learned(table).select(**OUTPUTS).row(0)
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 5_000)
    found = learned(table.reverse().lazy()).select(**OUTPUTS).collect().row(0)
    assert found == pytest.approx(expected, rel=1e-7)


def test_days_that_decide_both_the_value_and_its_absence():
    full, effect, _ = days(rows=6_000)
    table, truth = hidden(full, effect - 0.7, np.random.default_rng(1))
    assert truth["y"].mean() - table["y"].mean() > 1.5
    assert learned(table).select(Y.mean()).item() == pytest.approx(truth["y"].mean(), abs=0.15)


def test_late_days_whose_rows_are_missing_one_by_one_are_no_clusters():
    random = np.random.default_rng(0)
    day, (x, noise) = random.integers(0, 300, 3_000), random.normal(size=(2, 3_000))
    full = pl.DataFrame({"day": day, "x": x, "y": x + 2 * random.normal(size=300)[day] + noise / 2})
    table, truth = hidden(full, (day - 200) / 40, random)
    _, _, low, high = learned(table).with_intervals().select(Y.mean()).row(0)
    assert low < truth["y"].mean() < high


def test_whole_days_missing_keep_the_spread_and_only_intervals_without_clusters_are_doubted():
    full, _, chance = days()
    table, truth = hidden(full, np.where(chance > 0.5, 50, -50), np.random.default_rng(1))
    assert learned(table).select(Y.std()).item() == pytest.approx(truth["y"].std(), rel=0.1)
    with pytest.warns(nnquery.ReliabilityWarning, match="go missing together") as caught:
        plain = learned(table).with_intervals().select(Y.mean())
    assert set(caught[0].message.findings[0].columns) == {"month", "day"}
    dated = table.with_columns(date=100 * pl.col("month") + pl.col("day"))
    query = dated.nnw.missing("y", on="*", scale="learned", design={"psu": "date"})
    assert query.with_intervals(target="table").select(Y.mean())["y_se"][0] > 1.5 * plain["y_se"][0]


def test_a_kept_match_tells_of_new_rows_whose_days_it_has_not_seen():
    full, _, chance = days()
    match = nnquery.fit(full.filter(chance < 0.5), "y", on="*", scale="learned")
    with pytest.warns(nnquery.MatchWarning, match="vary too little"):
        match.onto(full.filter(chance > 0.5).drop("y")).select(Y.std())
    seen = full.filter(chance < 0.5).with_columns(pl.col("x").reverse())
    found = match.onto(seen.drop("y")).select(Y.std()).item()
    assert found == pytest.approx(seen["y"].std(), rel=0.05)


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64])
def test_one_column_of_dates_that_mostly_go_missing_together_keeps_the_spread(dtype):
    full, _, chance = days()
    date = (100 * pl.col("month") + pl.col("day")).cast(dtype).alias("date")
    table, truth = hidden(
        full.select("y", date), np.where(chance > 0.5, 1.5, -2), np.random.default_rng(1)
    )
    assert learned(table).select(Y.std()).item() == pytest.approx(truth["y"].std(), rel=0.07)


def test_clusters_that_go_missing_keep_the_spread_though_two_columns_tell_them_apart():
    random = np.random.default_rng(0)
    place = np.repeat(np.arange(200), 10)
    north, east, effect, chance = random.normal(size=(4, 200))[:, place]
    x, noise = random.normal(size=(2, 2_000))
    full = pl.DataFrame({"north": north, "east": east, "x": x, "y": x + effect + noise / 2})
    table, truth = hidden(full, np.where(chance > 0.5, 50, -50), random)
    with pytest.warns(nnquery.MatchWarning, match="of a sort that no donor is"):
        found = learned(table).select(Y.std()).item()
    assert found == pytest.approx(truth["y"].std(), rel=0.12)


@pytest.mark.parametrize("dependence", [0, 0.7])
def test_rare_levels_that_differ_from_common_ones_are_not_judged_by_their_odds(dependence):
    errors = []
    for seed in range(3):
        random, rows = np.random.default_rng(seed), 14_000
        is_rare = random.random(rows) < 0.25
        code = np.where(is_rare, random.integers(700, 4_200, rows), random.integers(700, size=rows))
        effect, (x, noise) = random.normal(size=4_200)[code], random.normal(size=(2, rows))
        y = effect + 1.5 * is_rare + (x + noise) / 2
        full = pl.DataFrame({"code": code.astype(str), "x": x, "y": y})
        table, truth = hidden(full, dependence * effect - 0.6, random)
        errors.append(learned(table).select(Y.mean()).item() - truth["y"].mean())
    assert abs(np.mean(errors)) < 0.025


def test_recipients_that_come_in_copies_find_the_donors_that_one_copy_would():
    """The copies agree in being recipients, as if each value had an effect on its absence."""
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 4_000)) + 0.5 * (lacks := np.arange(4_000) < 2_000)
    y = np.where(lacks, np.nan, x[0] + random.normal(size=4_000))
    once = pl.DataFrame({"a": x[0], "b": x[1], "y": y})
    single, double = (
        learned(table).with_intervals().select(Y.mean()).row(0)
        for table in (once, pl.concat([once, once.filter(lacks)]))
    )
    assert double[0] == pytest.approx(single[0], abs=single[1] / 2)
    assert double[1] < single[1]


@pytest.mark.parametrize("copied", [600, 2_000])
def test_donors_that_come_in_copies_do_not_have_their_values_learned_by_heart(copied):
    random = np.random.default_rng(0)
    x = random.normal(size=(6, 2_000))
    once = pl.DataFrame(x.T).with_columns(y=x[0] + random.normal(size=2_000))
    lacks, rows = random.random(2_000) < 0.3, np.append(np.arange(2_000), np.arange(copied))
    table = once.with_columns(y=pl.when(~pl.Series(lacks)).then(Y))[rows]
    with pytest.warns(nnquery.ReliabilityWarning, match="mere copies"):
        found = learned(table).with_intervals().select(**OUTPUTS).row(0, named=True)
    assert found["std"] == pytest.approx(once[rows].filter(lacks[rows])["y"].std(), rel=0.06)
    assert found["mean_se"] > 0.02


def test_ages_at_which_the_value_is_always_0_are_no_clusters():
    random = np.random.default_rng(0)
    age, (x, noise) = random.integers(18, 86, 6_000), random.normal(size=(2, 6_000))
    full = pl.DataFrame({"age": age, "x": x, "y": (age >= 65) * (20 + 2 * x + 3 * noise)})
    table, truth = hidden(full, np.full(6_000, -0.85), np.random.default_rng(1))
    found = learned(table).with_intervals().select(Y.mean()).row(0, named=True)
    assert found["y_low"] < truth["y"].mean() < found["y_high"]


def test_one_special_day_does_not_put_new_days_in_doubt():
    random = np.random.default_rng(0)
    day, (x, noise) = random.integers(0, 400, 6_000), random.normal(size=(2, 6_000))
    table = pl.DataFrame({"day": day, "x": x, "y": x + 8 * (day == 100) + noise})
    fitted, new = table.filter(day % 5 < 4), table.filter(day % 5 == 4)
    kept = fitted.nnw.fit("y", on=["day", "x"], scale="learned")
    _, _, low, high = kept.onto(new.drop("y")).with_intervals().select(Y.mean()).row(0)
    assert low < new["y"].mean() < high
