"""The kinds of query in DuckDB's guide give its answer on the table filled under their strata."""

# ruff: noqa: E501

import pytest

from tests.sql.shop import check, open_shop

MONTH = "date_trunc('month', placed)"
SEGMENT = "(SELECT segment FROM customers WHERE customer_id = o.customer_id)"
REGION = "(SELECT region_id FROM customers WHERE customer_id = o.customer_id)"
CATEGORY = "(SELECT category FROM products WHERE product_id = o.product_id)"

QUERIES = {
    "totals": ("SELECT count(*), sum(amount), avg(amount), min(amount), max(amount) FROM SOURCE", []),
    "group by all": ("SELECT channel, round(avg(amount), 2) AS mean FROM SOURCE GROUP BY ALL ORDER BY ALL", ["channel"]),
    "from first": ("FROM SOURCE SELECT channel, median(amount) WHERE basket > 10 GROUP BY 1 ORDER BY 2 DESC", ["channel"]),
    "by month": (f"SELECT {MONTH} AS month, sum(amount) FROM SOURCE GROUP BY month ORDER BY month", [MONTH]),
    "time bucket": ("SELECT time_bucket(INTERVAL 3 MONTH, placed) AS quarter, avg(amount) FROM SOURCE GROUP BY ALL ORDER BY 1", ["quarter(placed)"]),
    "weekday": ("SELECT strftime(placed, '%a') AS day, count(*), stddev(amount) FROM SOURCE GROUP BY day ORDER BY day", ["dayofweek(placed)"]),
    "date range": ("SELECT sum(amount) FROM SOURCE WHERE placed BETWEEN '2024-02-01' AND '2024-04-01'", ["placed BETWEEN '2024-02-01' AND '2024-04-01'"]),
    "having": ("SELECT product_id, sum(amount) AS total FROM SOURCE GROUP BY product_id HAVING total > 12000 ORDER BY total", ["product_id"]),
    "top three": ("SELECT customer_id, sum(amount) FROM SOURCE GROUP BY 1 ORDER BY 2 DESC LIMIT 3", ["customer_id"]),
    "rollup": ("SELECT coalesce(channel, 'all') AS channel, sum(amount) FROM SOURCE GROUP BY ROLLUP (channel) ORDER BY 1", ["channel"]),
    "cube": ("SELECT channel, quarter(placed) AS q, grouping(channel), avg(amount), count(DISTINCT customer_id) FROM SOURCE GROUP BY CUBE (channel, q) ORDER BY ALL", ["channel", "quarter(placed)"]),
    "filter": ("SELECT count(*) FILTER (channel = 'web' AND amount > 100) AS big, sum(amount) FILTER (channel = 'web') AS web FROM SOURCE", ["channel = 'web'"]),
    "share of total": ("SELECT channel, sum(amount) / sum(sum(amount)) OVER () AS share FROM SOURCE GROUP BY channel ORDER BY channel", ["channel"]),
    "running total": (f"SELECT {MONTH} AS month, sum(sum(amount)) OVER (ORDER BY month) FROM SOURCE GROUP BY month ORDER BY month", [MONTH]),
    "moving average": (f"WITH monthly AS (SELECT {MONTH} AS month, sum(amount) AS total FROM SOURCE GROUP BY 1) SELECT month, avg(total) OVER (ORDER BY month ROWS 2 PRECEDING), total - lag(total) OVER (ORDER BY month) FROM monthly ORDER BY 1", [MONTH]),
    "qualify": ("SELECT channel, product_id, sum(amount) AS total FROM SOURCE GROUP BY channel, product_id QUALIFY rank() OVER (PARTITION BY channel ORDER BY total DESC) = 1 ORDER BY channel", ["channel", "product_id"]),
    "distinct on": ("SELECT DISTINCT ON (channel) channel, product_id, avg(amount) AS mean FROM SOURCE GROUP BY ALL ORDER BY channel, mean DESC", ["channel", "product_id"]),
    "quartiles": ("SELECT quantile_cont(amount, [0.25, 0.5, 0.75]), percentile_disc(0.9) WITHIN GROUP (ORDER BY amount) FROM SOURCE", []),
    "columns": ("SELECT avg(COLUMNS('basket|amount')) FROM SOURCE", []),
    "bands of the value": ("SELECT CASE WHEN amount < 100 THEN 'low' ELSE 'high' END AS size, count(*) FROM SOURCE GROUP BY size ORDER BY size", []),
    "histogram": ("SELECT histogram((amount / 50)::INT) FROM SOURCE", []),
    "histogram with bins": ("SELECT channel, histogram(amount, equi_width_bins(0, 200, 4, true)) FROM SOURCE GROUP BY 1 ORDER BY 1", ["channel"]),
    "string_agg": ("SELECT product_id, string_agg(DISTINCT channel, ', ' ORDER BY channel), avg(amount) FROM SOURCE GROUP BY 1 ORDER BY 1", ["product_id"]),
    "arg_max": ("SELECT customer_id, arg_max(product_id, placed) AS latest, sum(amount) FROM SOURCE GROUP BY 1 ORDER BY 1", ["customer_id"]),
    "list": ("SELECT channel, list(order_id ORDER BY placed)[:3] AS earliest, avg(amount) FROM SOURCE GROUP BY 1 ORDER BY 1", ["channel"]),
    "first and last": ("SELECT first(channel ORDER BY placed), last(channel ORDER BY placed), max(placed) - min(placed), sum(amount) FROM SOURCE", []),
    "any_value": ("SELECT customer_id, any_value(name), sum(amount) FROM SOURCE JOIN customers USING (customer_id) GROUP BY 1 ORDER BY 1", ["customer_id"]),
    "distinct customers": ("SELECT channel, count(DISTINCT customer_id), approx_count_distinct(product_id), sum(amount) FROM SOURCE GROUP BY 1 ORDER BY 1", ["channel"]),
    "inner join": ("SELECT c.segment, avg(o.amount) FROM SOURCE o JOIN customers c ON c.customer_id = o.customer_id GROUP BY c.segment ORDER BY 1", [SEGMENT]),
    "left join": ("SELECT coalesce(segment, 'unknown') AS segment, sum(amount) FROM SOURCE LEFT JOIN customers USING (customer_id) GROUP BY 1 ORDER BY 1", [SEGMENT]),
    "star schema": ("SELECT segment, category, sum(amount) FROM SOURCE JOIN customers USING (customer_id) JOIN products USING (product_id) GROUP BY ALL ORDER BY ALL", [SEGMENT, CATEGORY]),
    "snowflake": ("SELECT region, avg(amount) FROM regions JOIN customers USING (region_id) JOIN SOURCE USING (customer_id) GROUP BY region ORDER BY region", [REGION]),
    "comma join": ("SELECT category, count(*), sum(amount) FROM SOURCE o, products p WHERE o.product_id = p.product_id AND category <> 'oil' GROUP BY 1 ORDER BY 1", [CATEGORY]),
    "range join": ("SELECT band, count(*), avg(amount) FROM SOURCE JOIN bands ON amount >= low AND amount < high GROUP BY band ORDER BY min(low)", []),
    "asof join": ("SELECT rate, sum(amount) * rate FROM SOURCE ASOF JOIN rates ON placed >= since GROUP BY rate ORDER BY rate", ["placed >= '2024-02-01'", "placed >= '2024-04-15'"]),
    "anti join": ("SELECT count(*), sum(amount) FROM SOURCE ANTI JOIN customers USING (customer_id)", ["customer_id > 10"]),
    "exists": ("SELECT avg(amount) FROM SOURCE o WHERE EXISTS (SELECT 1 FROM customers c WHERE c.customer_id = o.customer_id AND segment = 'trade')", [f"{SEGMENT} = 'trade'"]),
    "in": ("SELECT avg(amount) FROM SOURCE WHERE product_id IN (SELECT product_id FROM products WHERE category = 'tea')", [f"{CATEGORY} = 'tea'"]),
    "above the mean": ("SELECT count(*) FROM SOURCE WHERE amount > (SELECT avg(amount) FROM SOURCE)", []),
    "thresholds": ("SELECT floor, avg((amount > floor)::INT) AS share FROM SOURCE CROSS JOIN (VALUES (50), (100), (150)) t(floor) GROUP BY floor ORDER BY floor", []),
    "staging": (f"WITH raw AS (SELECT * FROM SOURCE), clean AS (SELECT {MONTH} AS month, amount * 1.2 AS gross FROM raw WHERE basket > 5) SELECT month, sum(gross) FROM clean GROUP BY month ORDER BY month", [MONTH]),
    "subquery in from": ("SELECT kind, avg(net) FROM (SELECT upper(channel) AS kind, amount - 2 AS net FROM SOURCE) GROUP BY kind ORDER BY kind", ["channel"]),
    "aggregate of aggregates": ("SELECT avg(total), max(total) FROM (SELECT sum(amount) AS total FROM SOURCE GROUP BY customer_id)", ["customer_id"]),
    "every region": ("SELECT region, coalesce(total, 0) FROM regions LEFT JOIN (SELECT region_id, sum(amount) AS total FROM SOURCE JOIN customers USING (customer_id) GROUP BY 1) USING (region_id) ORDER BY 1", [REGION]),
    "union": ("SELECT channel, sum(amount) FROM SOURCE GROUP BY 1 UNION ALL BY NAME SELECT 'orders' AS channel, count(*) AS n FROM SOURCE ORDER BY ALL", ["channel"]),
    "pivot": ("PIVOT SOURCE ON channel USING sum(amount) GROUP BY product_id ORDER BY product_id", ["channel", "product_id"]),
    "standard pivot": ("FROM (SELECT channel, quarter(placed) AS q, amount FROM SOURCE) PIVOT (avg(amount) AS mean, count(*) AS n FOR q IN (1, 2, 3)) ORDER BY channel", ["channel", "quarter(placed)"]),
    "unpivot": ("UNPIVOT (SELECT avg(amount) AS mean, median(amount) AS middle FROM SOURCE) ON COLUMNS(*) INTO NAME statistic VALUE value", []),
    "struct and json": ("SELECT channel, {'mean': round(avg(amount), 3), 'top': max(amount)}.to_json() FROM SOURCE GROUP BY 1 ORDER BY 1", ["channel"]),
    "pattern": ("SELECT bool_or(amount > 250), count_if(amount > 100), geomean(amount) FROM SOURCE WHERE channel ILIKE '%o%'", ["channel = 'web'"]),
}  # fmt: skip


@pytest.fixture(scope="module")
def con():
    with open_shop() as connection:
        yield connection


@pytest.mark.sweep
@pytest.mark.parametrize("name", QUERIES)
def test_a_query_gives_the_filled_tables_answer(con, name):
    check(con, *QUERIES[name])
