"""`describe`, against a table worked by hand and the queries that it stands in for."""

import datetime as dt

import polars as pl
import pytest

import nnquery
from tests.models.tables import people

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
# The recipients borrow from the rows at 1, 1 and 9.
SMALL = pl.DataFrame(
    {
        "x": [1, 5, 9, 1, 2, 8],
        "y": [10, 20, 60, None, None, None],
        "kind": ["a", "b", "b", None, None, None],
        "w": [1, 1, 2, 1, 1, 2],
    }
)
FIGURES = ("observed", "borrowed", "observed_only", "estimate")


def figures(table, **where):
    return table.filter(**where)[FIGURES].row(0)


def test_a_table_worked_by_hand():
    found = SMALL.nnw.all_rows(["y", "kind"], on="x").describe()
    assert found["column"].unique(maintain_order=True).to_list() == ["y", "kind", "x"]
    assert figures(found, column="y", statistic="mean") == pytest.approx((3, 3, 30, 170 / 6))
    assert figures(found, column="y", statistic="median") == (3, 3, 20, 15)
    assert figures(found, level="a") == pytest.approx((3, 3, 1 / 3, 1 / 2))
    assert figures(found, column="x", statistic="mean") == pytest.approx((6, 0, 26 / 6, 26 / 6))


def test_the_missing_rows_are_set_beside_the_observed_ones_and_counts_are_unweighted():
    found = SMALL.nnw.missing("y", on="x", weight="w").describe("y")
    assert figures(found, statistic="mean") == (3, 3, 150 / 4, 140 / 4)


def test_new_rows_are_set_beside_their_donors():
    donors, new = SMALL.head(3), SMALL.tail(3).select("x")
    for query in (donors.nnw.onto(new, on="x"), donors.nnw.fit("y", on="x").onto(new)):
        found = query.describe(["y", "kind", "x"])
        assert figures(found, column="y", statistic="mean") == pytest.approx((3, 3, 30, 80 / 3))
        assert figures(found, level="b") == pytest.approx((3, 3, 2 / 3, 1 / 3))


def test_groups_have_the_figures_of_the_queries():
    table, y = people(), pl.col("y")
    query = table.nnw.all_rows("y", on="x", weight="w").filter(pl.col("x") > -1)
    found = query.describe(["y", "event"], by="side")
    expected = query.with_intervals().group_by("level").agg(y.std(), pl.col("event").mean())
    for name, where in (("y", {"statistic": "std"}), ("event", {"level": "true"})):
        lines = query.describe(name, by=pl.col("level").alias("key")).filter(**where)
        columns = ["level", name, f"{name}_se", f"{name}_low", f"{name}_high"]
        assert lines["key", "estimate", "se", "low", "high"].rows() == [
            pytest.approx(row) for row in expected[columns].rows()
        ]
    assert found.height == 2 * 7


def test_the_default_skips_what_a_name_would_have_refused():
    table = people().with_columns(
        day=dt.date(2020, 1, 1), name=pl.row_index().cast(pl.String) + "n"
    )
    query = table.nnw.all_rows("y", on=["x", "day", "name"])
    assert set(query.describe()["column"]) == {"y", "x"}
    with pytest.raises(nnquery.InputError, match="'day' has type Date"):
        query.describe("day")
    with pytest.raises(nnquery.LimitError, match="400 levels of 'name'"):
        query.describe("name")


def test_columns_that_share_a_name_keep_their_own_figures():
    query = SMALL.nnw.all_rows(["y", "kind"], on="x")
    for columns in (["y", "x"], ["kind", pl.col("x") > 4]):
        alike = [(pl.col(c) if isinstance(c, str) else c).alias("it") for c in columns]
        assert query.describe(alike).drop("column").equals(query.describe(columns).drop("column"))


@pytest.mark.parametrize("debias", [False, True])
def test_a_level_that_only_the_borrowing_rows_have_is_listed(debias):
    y, table = pl.col("y"), people()
    band = pl.when(y.is_null() & (y > 1)).then(pl.lit("high")).otherwise(pl.lit("rest"))
    query = table.nnw.all_rows("y", on="x", debias=debias)
    found = query.describe(band.alias("band"), by="side")
    expected = query.group_by("side").agg(high=(band == "high").mean())["high"]
    assert found["level"].to_list() == ["high", "high", "rest", "rest"]
    assert found["estimate"].to_list() == pytest.approx([*expected, *(1 - expected)])
    assert found["observed_only"].to_list() == [0, 0, 1, 1]


def test_a_row_that_was_never_asked_borrows_nothing():
    table = pl.DataFrame(
        {"x": [1, 2, 3, 4, 5], "y": [2.0, 4.0, None, None, None], "asked": [1, 1, 1, 0, 0]}
    ).cast({"asked": pl.Boolean})
    query = table.nnw.all_rows("y", on="x", applies="asked")
    found = query.describe([pl.col("y").fill_null(0), "y"]).filter(statistic="mean")
    assert found.select(FIGURES).rows() == [(4, 1, 1.5, 2), (2, 1, 3, pytest.approx(10 / 3))]
