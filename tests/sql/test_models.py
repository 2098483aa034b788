"""`nnw_regress` and `nnw_describe` give the tables that Polars does."""

# ruff: noqa: E501

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnquery
from tests.sql.shop import SOURCES, open_shop

pytestmark = [
    pytest.mark.filterwarnings("ignore::nnquery.MatchWarning"),
    pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning"),
]

ALL_ROWS = SOURCES["all_rows"].format("")
amount, basket = pl.col("amount"), pl.col("basket")


@pytest.fixture(scope="module")
def con():
    with open_shop() as connection:
        yield connection


def in_polars(con, source, table="orders", **options):
    if source == "onto":
        donors, recipients = (con.sql(f"FROM {name}").pl() for name in ("billed", "unbilled"))
        return nnquery.onto(donors, recipients, on="basket", **options)
    return getattr(nnquery, source)(con.sql(f"FROM {table}").pl(), "amount", on="basket", **options)


def assert_same(con, call, expected, params=None, labels=()):
    found = nnquery.sql(f"FROM {call}", con, params).pl()
    assert_frame_equal(found.drop(labels), expected.drop(labels), rel_tol=1e-7, abs_tol=1e-9)


@pytest.mark.parametrize("source", SOURCES)
def test_a_regression(con, source):
    expected = in_polars(con, source).regress("amount", ["basket", "channel"])
    call = f"nnw_regress({SOURCES[source].format('')}, 'amount', ['basket', channel])"
    assert_same(con, call, expected)


def test_a_logistic_regression_of_expressions_by_groups_after_a_filter(con):
    query = in_polars(con, "all_rows", k=2, weight="product_id").filter(basket > 5)
    expected = query.group_by("channel").regress(amount > 120, [basket.log()], "logistic", 0.9)
    rows = f"(FROM {SOURCES['all_rows'].format(', k := 2, weight := product_id')} WHERE basket > ?)"
    call = f"nnw_regress({rows}, amount > 120, ['ln(basket)'], family := 'logistic', by := ?, level := 0.9)"
    assert_same(con, call, expected, [5, ["channel"]], labels=["term"])


def test_a_joined_predictor_is_matched_on_in_place_of_its_key(con):
    joined = "orders JOIN products USING (product_id)"
    expected = in_polars(con, "all_rows", joined).regress("amount", ["category"])
    staged = f"WITH wide AS (FROM {ALL_ROWS} JOIN products USING (product_id))"
    assert_same(con, f"({staged} FROM nnw_regress(wide, amount, [category]))", expected)


@pytest.mark.parametrize("source", SOURCES)
def test_a_description(con, source):
    call, query = SOURCES[source].format(""), in_polars(con, source)
    assert_same(con, f"nnw_describe({call})", query.describe())
    assert_same(
        con,
        f"nnw_describe({call}, columns := [amount, 'channel', amount > 99], by := product_id)",
        query.describe(
            ["amount", "channel", (amount > 99).alias("(amount > 99)")], by="product_id"
        ),
    )


def test_a_description_takes_the_columns_that_a_step_made_of_its_own(con):
    expected = in_polars(con, "all_rows").describe([(amount * 100).alias("cents"), "basket"])
    step = f"SELECT basket, amount * 100 AS cents, channel FROM {ALL_ROWS}"
    assert_same(con, f"nnw_describe(({step}))", expected)


@pytest.mark.parametrize("predictors", ["ARRAY[basket, channel]", "getvariable('predictors')"])
def test_other_ways_to_list_predictors(con, predictors):
    con.execute("SET VARIABLE predictors = ['basket', 'channel']")
    expected = in_polars(con, "all_rows").regress("amount", ["basket", "channel"])
    assert_same(con, f"nnw_regress({ALL_ROWS}, amount, {predictors})", expected)


def test_explain_shows_the_columns_that_a_model_adds_to_the_match(con):
    query = f"EXPLAIN FROM nnw_regress({ALL_ROWS}, amount, [channel]), nnw_describe({ALL_ROWS})"
    (_, model), (_, description), _ = nnquery.sql(query, con).fetchall()
    assert "amount ~ channel" in model
    assert "channel" not in description


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("nnw_regress('orders', amount, [basket])", "takes a source first"),
        ("nnw_describe()", "takes a source first"),
        ("nnw_regress(SOURCE, amount)", "list of predictors"),
        ("nnw_regress(SOURCE, [amount, basket], [])", "one outcome"),
        ("nnw_regress(SOURCE, amount, ['baskt'])", "Did you mean 'basket'"),
        ("nnw_regress(SOURCE, amount, ['1) FROM orders WHERE (true'])", "no column"),
        ("nnw_regress(SOURCE, amount, ['*'])", "no column"),
        ("nnw_regress(SOURCE, amount, [avg(basket)])", "aggregate"),
        ("nnw_regress(SOURCE, amount, [random()])", "would change"),
        ("nnw_regress(SOURCE, amount, [basket], family := 'probit')", "`family` cannot be"),
        ("nnw_regress(SOURCE, amount, [basket], famly := 'linear')", "Did you mean 'family'"),
        ("nnw_describe(SOURCE, [placed])", "takes numbers, text and Booleans"),
        ("nnw_describe((SELECT *, channel AS level FROM SOURCE), by := [level])", "has a column 'level'"),
    ],
)  # fmt: skip
def test_a_mistake_is_named(con, call, message):
    with pytest.raises(nnquery.NNQueryError, match=message):
        nnquery.sql(f"FROM {call.replace('SOURCE', ALL_ROWS)}", con)
