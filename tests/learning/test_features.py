"""What tells of the value only through two columns: a difference, a deviation or a place."""

import warnings

import duckdb
import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery._learning.residuals import Residuals, tells
from nnquery._matching.learned.features.differences import Difference, nearly_equal
from nnquery._matching.learned.features.equalities import Equality, often_equal
from nnquery._matching.learned.features.map_cells import coordinates
from tests.learning.tables import Y, hidden, learned

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")


def trips(rows=3_000):
    random = np.random.default_rng(0)
    start, seconds = random.integers(0, 365 * 86_400, rows), random.gamma(4, 300, rows).round()
    table = pl.DataFrame({"start": start, "end": start + seconds.astype(int)})
    table = table.select(pl.from_epoch("start"), pl.from_epoch("end"))
    table = table.with_columns(y=3 + seconds / 100 + random.normal(size=rows))
    return hidden(table, seconds / 1_200 - 1.8, random)


def test_a_fare_follows_a_trips_length_in_both_engines_and_on_a_kept_match():
    table, truth = trips()
    mean, error = learned(table).with_intervals().select(Y.mean()).row(0)[:2]
    assert abs(mean - truth["y"].mean()) < 3 * error < 0.3
    statement = "SELECT avg(y) FROM nnw_missing('table', 'y', ['end', 'start'], scale := 'learned')"
    assert nnquery.sql(statement, duckdb.connect()).fetchall()[0][0] == pytest.approx(
        mean, abs=error / 2
    )
    long = truth.filter(Y > 20)
    new = table.nnw.fit("y", on="*", scale="learned").onto(long.drop("y")).select(Y.mean())
    assert new.item() == pytest.approx(long["y"].mean(), abs=0.5)


def test_the_report_credits_both_columns():
    importance = learned(trips()[0]).diagnose().importance
    assert importance["importance"].to_list() == pytest.approx([0.5, 0.5], abs=0.02)


def test_a_pair_is_found_despite_gaps_placeholders_and_many_stamps_of_one_event():
    random = np.random.default_rng(1)
    start, length, far = random.normal(size=(3, 1_000)) * [[300], [1], [300]]
    end = start + length
    end[::10], end[1::25] = np.nan, 1e9
    assert nearly_equal({"a": start, "b": end, "far": start + far}) == [Difference("a", "b")]
    stamps = {f"t{n}": start + random.normal(0, 0.01, 1_000) for n in range(9)}
    found = nearly_equal({"end": end, **stamps})
    assert len(found) == 20
    assert found[8].first == "end"
    steps = start + np.arange(4)[:, None] * np.abs(length)
    assert Difference("a", "d") in nearly_equal(dict(zip("abcd", steps, strict=True)))


def test_a_weak_difference_counts_only_if_it_tells_of_absence_too():
    values, *noises = np.random.default_rng(2).normal(size=(3, 8_000))
    rows = np.arange(8_000)
    outcome, absence = (Residuals(rows, values / 10 + noises[n], bool(n)) for n in (0, 1))
    assert tells(values, [outcome, absence], 1)
    assert not tells(values, [outcome], 1)
    assert not tells(values, [absence], 1)


def test_coordinates_are_paired_by_their_names():
    names = ["pickup_lat", "pickup_lng", "dropLatitude", "dropLongitude", "latency", "long_term"]
    found = coordinates(dict.fromkeys(names, np.zeros(1)))
    assert set(found) == {("pickup_lat", "pickup_lng"), ("dropLatitude", "dropLongitude")}


def test_neighbourhoods_that_no_curve_could_follow():
    random = np.random.default_rng(3)
    north, east = random.uniform(0, 8, (2, 4_000))
    level = random.normal(size=(16, 16))[(2 * north).astype(int), (2 * east).astype(int)]
    full = pl.DataFrame(
        {"lat": 1.1 * north, "lon": 1.1 * east, "y": 2 * level + random.normal(size=4_000)}
    )
    table, truth = hidden(full, level / 2 - 0.8, random)
    # Curves and products alone leave it 0.73 too low.
    assert abs(truth["y"].mean() - learned(table).select(Y.mean()).item()) < 0.73 / 2


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64])
def test_goods_that_are_shipped_to_another_country(dtype):
    random = np.random.default_rng(4)
    billed, other = random.integers(0, 60, (2, 3_000))
    shipped = np.where(random.random(3_000) < 0.6, other, billed)
    full = pl.DataFrame({"billed": billed, "shipped": shipped}).cast(dtype)
    full = full.with_columns(y=2 * (billed != shipped) + random.normal(size=3_000))
    table, truth = hidden(full, 1.5 * (billed != shipped) - 1.5, random)
    mean, error = learned(table).with_intervals().select(Y.mean()).row(0)[:2]
    assert abs(mean - truth["y"].mean()) < 3 * error < 0.15


def test_flags_copies_and_common_gaps_are_no_equalities():
    a, b, flag, other = np.random.default_rng(5).integers(0, [[9], [9], [2], [2]], (4, 500)) * 1.0
    columns = {"a": a, "b": b, "flag": flag, "other": other, "gaps": np.full(500, np.nan)}
    assert often_equal(columns) == [Equality("a", "b")]
    assert often_equal({"a": a, "copy": a, "text": a.astype(np.int64)}) == []


def test_a_mismatch_may_be_rare():
    billed = np.arange(5_000) % 50 + 1
    shipped = np.where(np.arange(5_000) < 4_990, billed, 0 * billed + 77)
    assert often_equal({"a": billed, "b": shipped}) == [Equality("a", "b")]


def test_rare_patterns_of_gaps_get_features_too():
    random = np.random.default_rng(6)
    billed, other = random.integers(0, 40, (2, 3_000))
    differs = (random.random(3_000) < 0.35) & (billed != other)
    full = pl.DataFrame({"billed": billed, "shipped": np.where(differs, other, billed)}).cast(str)
    full = full.with_columns(y=2 * differs + random.normal(size=3_000))
    table, truth = hidden(full, 1.9 * differs - 1.7, random)
    items = {f"item{n}": np.where(random.random(3_000) < 0.2, np.nan, 0.001 * n) for n in range(7)}
    query = table.with_columns(**items).nnw.missing(["y", *items], on="*", scale="learned")
    found = query.filter(Y.is_null()).select(pl.sum_horizontal("y", *items).mean()).item()
    assert found == pytest.approx(truth["y"].mean() + 0.021, abs=0.2)


@pytest.mark.parametrize("is_relative", [False, True])
def test_sales_follow_a_price_against_its_articles_usual_one(is_relative):
    random = np.random.default_rng(7)
    article, (change, noise) = random.integers(0, 300, 3_000), random.normal(size=(2, 3_000))
    usual = random.lognormal(4, 1, 300)[article]
    price = usual * np.exp(change / 10) if is_relative else usual + change
    full = pl.DataFrame({"article": article.astype(str), "price": price, "y": change + noise})
    table, truth = hidden(full, change - 1, random)
    mean, error = learned(table).with_intervals().select(Y.mean()).row(0)[:2]
    assert abs(mean - truth["y"].mean()) < 3 * error < 0.25
    new = truth.drop("y").with_columns(article=pl.lit("new"))
    kept = table.nnw.fit("y", on="*", scale="learned")
    with warnings.catch_warnings(action="ignore"):
        assert abs(kept.onto(new).select(Y.mean()).item()) < 0.3


def sales(change, articles, random):
    """Rows whose prices differ from their articles' usual ones by tenths of `change`."""
    article = random.integers(0, articles, len(change))
    price = np.random.default_rng(0).lognormal(4, 1, articles)[article] * np.exp(change / 10)
    y = 2 * change + random.normal(size=len(change))
    return pl.DataFrame({"article": article.astype(str), "price": price, "y": y})


def test_an_articles_usual_price_is_that_of_the_table_and_not_of_a_sample(monkeypatch):
    monkeypatch.setattr("nnquery._matching.learned.fitting.SAMPLED_FOR_ABSENCE", 500)
    random = np.random.default_rng(8)
    change = random.normal(size=10_000)
    table, truth = hidden(sales(change, 1_000, random), change / 2, random)
    mean, error = learned(table).with_intervals().select(Y.mean()).row(0)[:2]
    assert abs(mean - truth["y"].mean()) < 2.5 * error < 0.1
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 5_000)
    assert learned(table.reverse().lazy()).select(Y.mean()).collect().item() == pytest.approx(mean)


def test_a_match_kept_on_a_table_without_gaps_knows_a_discount():
    random = np.random.default_rng(9)
    table, new = (sales(random.normal(mean, 1, 4_000), 100, random) for mean in (0, -0.5))
    found = table.nnw.fit("y", on="*", scale="learned").onto(new.drop("y")).select(Y.mean())
    assert found.item() == pytest.approx(new["y"].mean(), abs=0.1)


def test_its_new_rows_lie_no_further_from_their_articles_means_than_the_tables():
    random = np.random.default_rng(0)
    table, new = (
        sales(change, 1_000, random).with_columns(Y + change**2)
        for change in random.normal(size=(2, 6_000))
    )
    kept = table.nnw.fit("y", on="*", scale="learned")
    assert kept.onto(new.drop("y")).select(Y.mean()).item() == pytest.approx(
        new["y"].mean(), abs=0.12
    )
    # So few rows of each article hide a seventh of a discount on all of them.
    with pytest.warns(nnquery.MatchWarning, match="'article', 'price'.* without a kept match"):
        kept.onto(new.select("article", pl.col("price") * 0.97)).select(Y.mean())


def test_one_that_knows_discounts_as_rare_prices_warns_of_new_ones():
    random = np.random.default_rng(9)
    table, new = (sales(random.choice([0, 0, 0, -2], 4_000), 100, random) for _ in range(2))
    kept = table.nnw.fit("y", on="*", scale="learned")
    found = kept.onto(new.drop("y")).select(Y.mean())
    assert found.item() == pytest.approx(new["y"].mean(), abs=0.1)
    with pytest.warns(nnquery.MatchWarning, match="the values of 'price'"):
        kept.onto(new.select("article", pl.col("price") * 1.01)).select(Y.mean())
    kept.onto(new.head(1).select("article", pl.col("price") * 1.01)).select(Y.mean())


def test_long_account_numbers_are_equal_as_short_ones_are():
    random = np.random.default_rng(10)
    payer, other = random.integers(0, 5_000, (2, 3_000)) + np.array([[1_000], [0]])
    payee = np.where(is_own := random.random(3_000) < 0.4, payer, other)
    full = pl.DataFrame({"payer": payer, "payee": payee, "y": random.normal(3 * is_own)})
    table, truth = hidden(full.with_columns(pl.exclude("y") + 4 * 10**15), 2 * is_own - 1.5, random)
    assert learned(table).select(Y.mean()).item() == pytest.approx(truth["y"].mean(), abs=0.15)


def test_times_as_text_need_no_seconds():
    table = trips(600)[0].with_columns(pl.exclude("y").dt.truncate("1m"))
    as_text = table.with_columns(pl.exclude("y").dt.to_string("%Y-%m-%d %H:%M"))
    assert learned(as_text).select(Y.mean()).equals(learned(table).select(Y.mean()))
