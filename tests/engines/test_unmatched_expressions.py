"""Filters and keys that run in cycles along a matched column."""

import numpy as np
import polars as pl
import pytest

import nnquery

Y, TIME = pl.col("y"), pl.col("time")
HOUR = TIME % 24


def evenings(days):
    """The value is 3 higher from 18 o'clock. Over many days, near rows are hours or days apart."""
    random = np.random.default_rng(0)
    time, (x, noise) = random.integers(0, 24 * days, 3_000), random.normal(size=(2, 3_000))
    y = np.where(random.random(3_000) < 0.3, np.nan, x + 3 * (time % 24 >= 18) + noise)
    return pl.DataFrame({"time": time, "x": x, "y": y})


def step(query, key=HOUR >= 18):
    return query.group_by(key=key).agg(Y.mean()).sort("key")["y"].diff()[-1]


def test_flattened_groups_are_told_and_both_remedies_work():
    table = evenings(days=1_000)
    with pytest.warns(nnquery.MatchWarning, match="near their recipients in 'time', but not in"):
        assert abs(step(table.nnw.missing("y", on="*"))) < 0.5
    as_column = table.with_columns(key=HOUR >= 18).nnw.missing("y", on="*", exact="key")
    assert step(as_column, "key") == pytest.approx(3, abs=0.3)
    assert step(table.nnw.missing("y", on="*", scale="learned")) == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(
    "clause", ["GROUP BY time % 24", "WHERE time % 24 >= 18", "GROUP BY (time % 24)::TEXT"]
)
def test_sql_tells_of_a_key_or_a_filter(clause):
    table = evenings(days=1_000)  # noqa: F841
    with pytest.warns(nnquery.MatchWarning) as caught:
        nnquery.sql(f"SELECT avg(y) FROM nnw_missing('table', 'y', ['*']) {clause}").fetchall()
    assert [found.kind for found in caught[0].message.findings] == ["unmatched_expression"]


def test_nothing_is_told_where_donors_are_of_the_same_or_the_next_hour():
    assert step(evenings(days=100).nnw.missing("y", on="time")) == pytest.approx(3, abs=0.5)


def test_nor_of_a_narrow_band():
    table = evenings(days=1_000)
    found = table.nnw.missing("y", on="*").filter(pl.col("x").is_between(0, 0.2)).select(Y.mean())
    assert found.item() == pytest.approx(0.85, abs=0.5)


def test_nor_of_a_cycle_that_the_value_does_not_follow():
    assert abs(step(evenings(days=1_000).nnw.missing("y", on="*"), TIME % 5 == 0)) < 0.4


def test_nor_where_another_matched_column_carries_the_cycle():
    table = evenings(days=1_000).with_columns(x=pl.col("x") + 3 * (HOUR >= 18))
    assert step(table.nnw.missing("y", on="*"), HOUR // 6) == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize("copies", [1, 3])
def test_whole_days_that_borrow_from_midnight_are_told(copies):
    hours = pl.select(time=pl.int_range(24 * 200))
    y = pl.when(TIME // 24 % 5 != 2).then((TIME * np.pi / 12).sin() + TIME.sin() / 5)
    query = pl.concat([hours.with_columns(y=y)] * copies).nnw.missing("y", on="time")
    for key in (HOUR // 6, pl.when(HOUR.is_between(3, 9)).then(pl.lit("morning"))):
        with pytest.warns(nnquery.MatchWarning, match="near their recipients in 'time', but not"):
            query.filter(TIME > 5).group_by(key=key).agg(Y.mean())


def test_a_condition_of_an_own_output_is_not_told():
    table, late = evenings(days=1_000), pl.col("x").filter(HOUR >= 18).mean()
    found = table.nnw.missing("y", on="*").select(Y.mean(), late)
    assert found["x"].item() == pytest.approx(table.filter(Y.is_nan()).select(late).item())


@pytest.mark.parametrize("exact", [[], ["busy"]])
def test_nor_where_a_text_column_carries_the_cycle(exact):
    random, table = np.random.default_rng(1), evenings(days=1_000)
    is_busy = pl.Series(random.random(3_000)) < 0.3 + 0.4 * (HOUR >= 18)
    table = table.with_columns(y=Y - 3 * (HOUR >= 18) + 4 * is_busy, busy=is_busy.cast(pl.String))
    assert step(table.nnw.missing("y", on="*", exact=exact)) == pytest.approx(1.6, abs=0.5)
