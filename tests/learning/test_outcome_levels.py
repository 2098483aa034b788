"""Counts by level of a missing code, or of an expression, that its mean does not tell."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.engines.tables import public
from tests.learning.tables import Y, hidden, learned

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")


def coded(rows=3_000, seed=0):
    """`side` tells 1 from 3. `middle` tells 2 from both, and so nothing of the mean.

    The gaps go far more with `idle`, which leaves the odds of absence little of `middle`.
    """
    random = np.random.default_rng(seed)
    side, middle, idle, noise = random.normal(size=(4, rows))
    y = np.where(middle + 0.3 * noise > 0.3, 2, np.where(side > 0, 3, 1))
    table = pl.DataFrame({"side": side, "middle": middle, "idle": idle, "y": y})
    return hidden(table, 1.2 * idle + 0.3 * middle - 0.7, random)


def seasons(rows=3_000, seed=0):
    """Days of ten years. `warmth` and `rain` tell the month, and nothing tells the year."""
    random = np.random.default_rng(seed)
    day = random.integers(0, 3_652, rows)
    angle, noise = 2 * np.pi * day / 365.25, random.normal(0, 0.1, (2, rows))
    columns = {"warmth": -np.cos(angle) + noise[0], "rain": np.sin(angle) + noise[1]}
    table = pl.DataFrame({**columns, "idle": random.normal(size=rows), "y": day})
    table = table.with_columns(y=pl.lit(date(2010, 1, 1)) + pl.duration(days=Y))
    return hidden(table, table["idle"].to_numpy() - 0.7, random)


def counts(query, key=Y):
    return query.group_by(key=key).agg(n=pl.len()).sort("key")


TABLE, TRUTH = coded()


@pytest.mark.parametrize("codes", [3, 13, 51])
@pytest.mark.parametrize("is_flag", [True, False])
def test_a_flag_or_a_price_list_of_a_code_that_its_mean_does_not_tell(codes, is_flag):
    random, middle = np.random.default_rng(0), codes // 2
    (z, noise), others = random.normal(size=(2, 2_000)), np.delete(np.arange(codes), middle)
    y = np.where(z + 0.3 * noise > 0.3, middle, random.choice(others, len(z)))
    table = pl.DataFrame({"z": z, "y": y})
    prices = {code: 0.9 if code == middle else code % 25 / 250 for code in range(codes)}
    output = (Y.eq(middle) if is_flag else Y.replace_strict(prices)).mean()
    new = table[1_000:].filter(pl.col("z") > 0)
    query = table[:1_000].nnw.fit("y", on="z", scale="learned").onto(new.drop("y"))
    assert query.select(output).item() == pytest.approx(new.select(output).item(), abs=0.05)


@pytest.mark.parametrize(("make", "key"), [(coded, Y), (seasons, Y.dt.quarter())])
def test_counts_by_level_are_as_exact_as_those_of_text(make, key):
    table, truth = make(seed=1)
    found = counts(learned(table).with_intervals(), key)
    as_text = counts(learned(table.with_columns(key.cast(pl.String))).with_intervals())
    errors = found["n"] - counts(truth, key)["n"]
    assert (errors.abs() < 3 * found["n_se"]).all()
    assert found["n_se"].to_list() == pytest.approx(as_text["n_se"].to_list(), rel=0.25)


def test_a_code_gives_the_same_counts_as_a_key_a_flag_and_a_filter_in_both_engines():
    query = learned(TABLE)
    by_key = counts(query)["n"].to_list()
    flags = query.select(Y.eq(level).sum().alias(str(level)) for level in (1, 2, 3))
    assert list(flags.row(0)) == pytest.approx(by_key)
    assert query.filter(Y == 2).select(pl.len()).item() == pytest.approx(by_key[1])
    counted = query.select(Y.value_counts()).unnest("y").sort("y")
    assert counted["count"].to_list() == pytest.approx(by_key)
    assert sum(by_key) == pytest.approx(TRUTH.height)
    text = "SELECT count(*) FROM nnw_missing('TABLE', 'y', ['*'], scale := 'learned') GROUP BY y"
    in_sql = nnquery.sql(f"{text} ORDER BY y").fetchall()
    assert [row[0] for row in in_sql] == pytest.approx(by_key)


def test_a_mean_is_the_same_beside_a_count_by_level():
    alone = learned(TABLE).select(Y.mean()).item()
    assert learned(TABLE).select(Y.mean(), n=(Y == 2).sum())["y"].item() == alone


def test_bands_of_a_number_that_its_score_tells_keep_the_match_of_that_score():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 2_000))
    table, _ = hidden(pl.DataFrame({"x": x, "y": x + 0.3 * noise}), x - 0.7, random)
    by_key = counts(learned(table), Y > 0)["n"][1]
    assert by_key == pytest.approx(learned(table).select((Y > 0).sum()).item())


def test_shares_of_an_amounts_bands_add_up():
    table = TABLE.with_columns(y=Y + pl.col("idle") / 10)
    bands = (Y.is_between(low, low + 1, "left").mean().alias(str(low)) for low in range(4))
    assert sum(learned(table).select(bands).row(0)) == pytest.approx(1)


def test_a_kept_match_follows_an_expression_whose_values_change():
    table, shift = seasons()[0], [0]
    key = Y.map_batches(
        lambda days: (days.dt.month() + shift[0]) % 12 // 4, pl.Int8, is_elementwise=True
    )
    match = table.nnw.fit("y", on="*", scale="learned")
    for shift[0] in (0, 2):
        once = counts(learned(table), key)["n"].to_list()
        assert counts(match.missing(), key)["n"].to_list() == pytest.approx(once)


def test_a_weekday_that_other_columns_all_but_decide_has_no_absurd_error():
    table = public("modeldata", "hotel_rates").drop("rownames", "arrival_date_num")
    weekday = pl.col("arrival_date").str.to_date().dt.weekday().cast(pl.String)
    table = table.sample(5_000, seed=4).with_columns(y=weekday).drop("arrival_date")
    rank = table["stays_in_weekend_nights"].rank().to_numpy()
    log_odds = 0.9 * (rank - rank.mean()) / rank.std() - 0.8
    table, truth = hidden(table, log_odds, np.random.default_rng(4))
    found = counts(learned(table).with_intervals())
    # Guessing each row's day would err by about the root of the count.
    assert (found["n_se"] < counts(truth)["n"].sqrt()).all()
