"""Queries as a pipeline has them: null keys, macros, and sorted or numbered steps."""

# ruff: noqa: E501

import pytest

import nnquery
from tests.sql.shop import SOURCES, check, open_shop

ALL_ROWS = SOURCES["all_rows"].format("")
NO_STRATA = ", auto_exact := false"
COUPON = "(SELECT *, ['A', 'B', NULL, 'Z'][order_id % 4 + 1] AS coupon FROM SOURCE)"


@pytest.fixture(scope="module")
def con():
    with open_shop() as connection:
        connection.execute("""
            CREATE TABLE coupons AS FROM (VALUES ('A', 0.1), ('B', 0.2), (NULL, 0)) v(coupon, pct);
            CREATE TABLE tiers AS FROM (VALUES (1, 'gold', DATE '2023-01-01', DATE '2024-03-01'),
                (1, 'silver', DATE '2024-03-01', NULL), (2, 'gold', DATE '2023-01-01', NULL))
                v(customer_id, tier, since, until);
            CREATE MACRO net(gross) AS gross / 1.2;
            CREATE MACRO revenue(units, price) AS net(units * price);
            CREATE MACRO typed(a DOUBLE, b DOUBLE) AS a + 0 * b;
            CREATE MACRO of_segment(s) AS TABLE FROM customers WHERE segment = s;
        """)
        yield connection


QUERIES = [
    # A known value is kept through a macro and through TRY_CAST.
    "SELECT sum(net(amount * basket)), avg(revenue(basket, amount)), sum(TRY_CAST(amount * basket AS DOUBLE)), sum(typed(amount, basket)) FROM SOURCE",
    "SELECT revenue(1, amount) > 99 AS big, count(*) FROM SOURCE GROUP BY revenue(1, amount) > 99 ORDER BY 1",
    # A donor outside a group of a join that repeats rows is read with that group's values.
    "SELECT c, min(c * amount), median(amount / c), sum(amount / c) FROM SOURCE JOIN range(1, 60, 9) t(c) ON basket > c GROUP BY 1 ORDER BY 1",
    "SELECT label, max(amount - c), count(*) FILTER (amount > 4 * c) FROM SOURCE JOIN (SELECT 'over ' || c AS label, c FROM range(4, 60, 9) t(c)) ON basket > c GROUP BY 1 ORDER BY 1",
    "SELECT name, sum(amount) FROM SOURCE JOIN of_segment('retail') USING (customer_id) GROUP BY 1 ORDER BY 1",
    f"SELECT pct, count(*), sum(amount) FROM {COUPON} JOIN coupons USING (coupon) GROUP BY 1 ORDER BY 1",
    f"SELECT pct, sum(amount) FROM {COUPON} o JOIN coupons c ON o.coupon IS NOT DISTINCT FROM c.coupon GROUP BY 1 ORDER BY 1",
    f"SELECT c.coupon, o.coupon, count(pct), sum(amount) FROM {COUPON} o LEFT JOIN coupons c USING (coupon) GROUP BY ALL ORDER BY ALL",
    f"SELECT coupon NOT IN (SELECT coupon FROM coupons), count(*), sum(amount) FROM {COUPON} GROUP BY 1 ORDER BY 1",
    "SELECT tier, sum(amount) FROM SOURCE o JOIN tiers t ON t.customer_id = o.customer_id AND placed >= since AND placed < coalesce(until, DATE '9999-01-01') GROUP BY 1 ORDER BY 1",
    "WITH s AS (FROM SOURCE), cap AS (SELECT quantile_cont(amount, 0.9) AS top FROM s) SELECT avg(least(amount, top)) FROM s CROSS JOIN cap",
    "PIVOT SOURCE ON channel IN (SELECT DISTINCT channel FROM fees ORDER BY 1 DESC) USING sum(amount) GROUP BY product_id ORDER BY 1",
    "SELECT histogram(amount, (SELECT list(high) FROM bands)) FROM SOURCE",
    "SELECT first(channel ORDER BY placed), sum(amount) FROM (FROM SOURCE ORDER BY basket)",
    "SELECT count(*) FILTER (nullif(amount // 100, 1)::INT IS NULL), count(*) FILTER (TRY_CAST(amount AS TINYINT) IS NULL), count(amount::VARCHAR), sum(if(if(basket > 9, amount, NULL)::INT IS NULL, 1, 0)) FROM SOURCE",
    "SELECT sum(amount / n) FROM (SELECT amount, count(*) OVER () AS n FROM SOURCE)",
]  # fmt: skip


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_gives_the_filled_tables_answer(con, query):
    check(con, query, options=NO_STRATA)


@pytest.mark.parametrize("value", ["amount::DECIMAL(9, 2)", "amount / 100", "amount::INT::VARCHAR"])
def test_a_null_test_of_what_a_step_computed_is_told(con, value):
    query = f"SELECT count(*) FILTER (paid IS NULL) FROM (SELECT {value} AS paid FROM {ALL_ROWS})"
    with pytest.warns(nnquery.MatchWarning, match="finds no null.*`amount IS NULL`"):
        assert nnquery.sql(query, con).fetchall() == [(0,)]


@pytest.mark.parametrize(
    "query",
    ["SELECT count(1) - count(amount) FROM {}", "SELECT 1 FROM {} HAVING count(amount) < count(*)"],
)
def test_a_count_of_the_missing_column_beside_that_of_all_rows_is_told(con, query):
    with pytest.warns(nnquery.MatchWarning, match="counts the rows that borrow 'amount' too"):
        nnquery.sql(query.format(ALL_ROWS), con)


def test_a_search_for_nan_in_the_missing_column_is_told(con):
    with pytest.warns(nnquery.MatchWarning, match="isnan.*finds no null.*`amount IS NULL`"):
        nnquery.sql(f"SELECT count(*) FILTER (isnan(amount)) FROM {ALL_ROWS}", con)


@pytest.mark.parametrize(
    "test", ["amount IS NULL OR isnan(amount)", "isnan(amount / amount)", "isnan(basket)"]
)
def test_a_search_for_nan_that_can_find_something_is_quiet(con, test):
    query = f"SELECT count(*) FILTER ({test}), avg(amount) FROM {ALL_ROWS}"
    assert len(nnquery.sql(query, con).fetchall()) == 1


def test_a_rows_position_is_its_own(con):
    numbered = f"(SELECT *, row_number() OVER () - 1 AS n FROM {ALL_ROWS})"
    by_position = f"SELECT sum(amount) FROM {numbered} WHERE n < 300"
    by_column = f"SELECT sum(amount) FROM {ALL_ROWS} WHERE order_id < 300"
    assert nnquery.sql(by_position, con).fetchall() == nnquery.sql(by_column, con).fetchall()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT first(channel), sum(amount) FROM (FROM SOURCE ORDER BY placed)", "would not follow the ORDER BY"),
        ("WITH a AS (FROM SOURCE ORDER BY placed), b AS (FROM a WHERE basket > 1) SELECT list(order_id) FROM b", "would not follow"),
        ("SELECT sum(amount) FROM (FROM (FROM SOURCE ORDER BY placed) QUALIFY row_number() OVER () < 9)", "would not follow"),
        ("SELECT median(n * amount) FROM (SELECT *, row_number() OVER () AS n FROM SOURCE)", "not matched"),
        ("SELECT sum(amount) FROM SOURCE JOIN products USING (product_id) JOIN product_tags USING (product_id)", "since product_tags repeats its key"),
        ("SELECT name, sum(amount) FROM customers LEFT JOIN SOURCE USING (customer_id) GROUP BY 1", "group the source by the join's key"),
        ("SELECT count(DISTINCT customer_id) FROM SOURCE WHERE amount > 200", "no borrowed filter"),
        ("SELECT sum(amount) FROM SOURCE JOIN (FROM orders) USING (order_id)", "an alias after each subquery"),
        ("FROM SOURCE LIMIT 5", "read nnw_pairs"),
        ("SELECT sum(amount) FROM nnw_all_rows('orders/**', amount, [basket])", "ends in its format"),
    ],
)  # fmt: skip
def test_a_refusal_gives_the_way_round(con, query, message):
    with pytest.raises(nnquery.NNQueryError, match=message):
        nnquery.sql(query.replace("SOURCE", ALL_ROWS), con)
