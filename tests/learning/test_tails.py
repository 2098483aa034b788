"""The doubts that long tails cast on the intervals of a learned distance."""

import warnings

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.learning.tables import Y, hidden, learned, people

TABLE, _ = people()


def doubts(ask):
    with pytest.warns(nnquery.ReliabilityWarning) as caught:
        ask()
    return {found.kind: found for each in caught for found in each.message.findings}


def used_values(table):
    return table["y"][table.nnw.pairs("y", on="*", scale="learned")["nnw_donor"].unique()]


def test_a_long_tail_is_doubted_but_not_its_logarithm_or_its_median():
    skewed = TABLE.with_columns(y=(2 * (Y - Y.mean()) / Y.std()).exp())
    query = learned(skewed).with_intervals()
    found = doubts(lambda: query.select(Y.mean()))["long_tail"]
    assert found.skewness == pytest.approx(used_values(skewed).skew())
    learned(TABLE).with_intervals().select(Y.mean())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        query.select(median=Y.median(), log=Y.log().mean())
    assert "long a tail" not in str([each.message for each in caught])


def test_one_recipient_far_beyond_the_donors_is_doubted_for_the_mean_of_its_group():
    random, row = np.random.default_rng(0), np.arange(1_000)
    x = np.append(300, random.normal(size=999))
    y = np.where(row % 4, 2 * x + random.normal(size=1_000), np.nan)
    table = pl.DataFrame({"x": x, "y": y, "g": row % 8 < 4})
    query = table.nnw.missing("y", on="x", exact="g", scale="learned").with_intervals()
    bounded = Y.median(), (Y > 0).mean().alias("share"), Y.filter(Y < 1).mean().alias("low")
    found = doubts(lambda: query.group_by("g").agg(*bounded, mean=(Y / 10).mean()))
    with warnings.catch_warnings(action="ignore"):
        mean, se, *_ = query.filter("g").select(Y.mean()).row(0)
    assert "for `mean` in 1 group (g = True) is" in str(found["beyond_donors"])
    assert found["beyond_donors"].errors == pytest.approx((2 * x[::8].mean() - mean) / se, rel=0.2)
    query.filter(~pl.col("g")).select(Y.mean())


@pytest.mark.parametrize("levels", [2, 5])
def test_a_far_recipient_is_no_doubt_where_the_value_has_reached_the_end_of_its_scale(levels):
    random = np.random.default_rng(0)
    x = np.append(300, random.normal(size=999))
    y = np.where(np.arange(1_000) % 4, (x + random.normal(size=1_000)).round(), np.nan)
    query = pl.DataFrame({"x": x, "y": y.clip(-1, levels - 2)}).nnw.missing(
        "y", on="x", scale="learned"
    )
    assert query.with_intervals().select(Y.mean())["y_se"].item() > 0


@pytest.mark.parametrize("as_text", [False, True])
def test_new_rows_keep_the_spread_that_a_covariate_gives_them(as_text):
    random = np.random.default_rng(0)
    x, z = random.uniform(-1.7, 1.7, (2, 4_000))
    table = pl.DataFrame({"x": x, "z": z, "y": x + np.exp(0.3 * z) * random.normal(size=4_000)})
    if as_text:
        table = table.with_columns(z=pl.format("band {}", pl.col("z").round()))
    is_new = pl.Series(random.random(4_000) < 0.4 + z / 5)
    old, new = table.filter(~is_new), table.filter(is_new)
    found = nnquery.fit(old, "y", on="*", scale="learned").onto(new.drop("y")).select(Y.std())
    assert abs(found.item() - new["y"].std()) < 0.4 * abs(old["y"].std() - new["y"].std())


def test_a_spread_is_doubted_for_tails_that_a_mean_can_bear():
    noise = np.random.default_rng(0).standard_t(3, TABLE.height)
    tailed = TABLE.with_columns(y=Y / Y.std() + 3 * pl.Series(noise))
    outputs = {"mean": Y.mean(), "std": Y.std(), "iqr": Y.quantile(0.75) - Y.quantile(0.25)}
    [found] = doubts(lambda: learned(tailed).with_intervals().select(**outputs)).values()
    used = used_values(tailed)
    assert (found.kind, found.outputs) == ("unsteady_spread", ("std",))
    centre = learned(tailed, debias=False).select(Y.mean()).item()
    assert found.skewness == pytest.approx(((used - centre) ** 2).skew())


@pytest.mark.parametrize("level", [5, 1_000])
def test_each_large_group_is_judged_by_its_own_tail(level):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 2_000))
    kind = np.tile(["long", "plain"], 1_000)
    y = np.where(kind == "long", np.exp(x / 2 + 1.7 * noise), level + x + noise)
    table, _ = hidden(pl.DataFrame({"x": x, "kind": kind, "y": y}), 0 * x - 1, random)
    groups = learned(table).with_intervals().group_by("kind")
    assert "1 group (kind = 'long')" in str(doubts(lambda: groups.agg(Y.mean()))["long_tail"])


def test_a_percentage_of_rare_events_has_no_tail():
    random = np.random.default_rng(0)
    x = random.normal(size=3_000)
    full = pl.DataFrame({"x": x, "y": 100.0 * (random.uniform(size=3_000) < 0.02)})
    table, truth = hidden(full, 0 * x - 1, random)
    assert table["y"].skew() > 6
    _, _, low, high = learned(table).with_intervals().select(Y.mean()).row(0)
    assert low < truth["y"].mean() < high


def test_a_correction_that_moves_small_groups_casts_doubt_on_their_spread_before_their_mean():
    random = np.random.default_rng(0)
    x = random.normal(size=3_000)
    y = np.where(random.random(3_000) < 0.35, np.nan, x + 0.12 * random.normal(size=3_000))
    table = pl.DataFrame({"x": x, "z": random.random(3_000), "y": y, "g": np.arange(3_000) % 30})
    groups = table.nnw.missing("y", on=["x", "z"], scale="learned").with_intervals().group_by("g")
    found = doubts(lambda: groups.agg(mean=Y.mean(), std=Y.std()))["large_correction"]
    assert found.outputs == ("std",)


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning", "ignore::nnquery.ReliabilityWarning")
def test_the_error_of_a_spread_includes_that_of_the_fit():
    """Kang and Schafer's table has little noise, so the model's error in the tails is the most."""
    errors = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        a, b, c, d, noise = random.normal(size=(5, 800))
        seen = np.exp(a / 2), b / (1 + np.exp(a)), (a * c / 25 + 0.6) ** 3, (b + d + 20) ** 2
        whole = pl.DataFrame(seen).with_columns(y=27.4 * a + 13.7 * (b + c + d) + noise)
        table, truth = hidden(whole, a - b / 2 + c / 4, random)
        found = learned(table).with_intervals().select(Y.std())
        errors.append((found["y"][0] - truth["y"].std(), found["y_se"][0]))
    actual, stated = np.sqrt(np.mean(np.square(errors), axis=0))
    assert 0.65 < actual / stated < 1.3
