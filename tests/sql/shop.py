"""A shop's tables, and its orders with their gaps filled by brute force, in plain SQL."""

import math
import re
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl

import nnquery

SOURCES = {
    "missing": "nnw_missing('orders', 'amount', ['basket']{})",
    "all_rows": "nnw_all_rows('orders', 'amount', ['basket']{})",
    "onto": "nnw_onto('billed', 'unbilled', ['basket']{})",
}


def open_shop(*, with_ties=False):
    """With ties, every basket is billed at most twice, and the others lie at or midway between."""
    random, rows = np.random.default_rng(1), 600
    basket = random.uniform(1, 60, rows)
    is_missing = random.random(rows) < 0.3
    if with_ties:
        basket[~is_missing] = random.permutation(np.arange((~is_missing).sum()) // 2 * 2)
        basket[is_missing] = random.integers(0, 400, is_missing.sum())
    amount = np.round(5 + 3 * basket + random.gamma(2, 15, rows), 2)
    frame = pl.DataFrame(  # noqa: F841
        {
            "order_id": np.arange(rows),
            "customer_id": random.integers(1, 13, rows),
            "product_id": random.integers(1, 7, rows),
            "channel": random.choice(["web", "shop", "phone"], rows),
            "minute": random.choice(180 * 1440, rows, replace=False),
            "basket": basket,
            "amount": np.where(is_missing, np.nan, amount),
        }
    ).fill_nan(None)
    con = duckdb.connect()
    con.sql("""
        CREATE TABLE orders AS
        SELECT * EXCLUDE (minute), TIMESTAMP '2024-01-01' + to_minutes(minute) AS placed FROM frame
    """)
    con.execute("""
        CREATE TABLE billed AS FROM orders WHERE amount IS NOT NULL;
        CREATE TABLE unbilled AS SELECT * EXCLUDE (amount) FROM orders WHERE amount IS NULL;
        -- Customers 11 and 12 are unknown.
        CREATE TABLE customers AS SELECT i AS customer_id, 'c' || i AS name, i % 3 AS region_id,
            if(i % 2, 'trade', 'retail') AS segment FROM range(1, 11) t(i);
        CREATE TABLE regions AS FROM (VALUES (0, 'north'), (1, 'south'), (2, 'west'), (3, 'east'))
            v(region_id, region);
        CREATE TABLE products AS SELECT i AS product_id,
            ['tea', 'jam', 'oil'][i % 3 + 1] AS category,
            ['new', 'sale', 'gift'][i % 2 + 1:i % 3 + 1] AS labels FROM range(1, 7) t(i);
        CREATE TABLE product_tags AS FROM (VALUES (1, 1), (1, 2), (2, 1), (3, 2), (3, 3), (4, 3))
            v(product_id, tag_id);
        CREATE TABLE tags AS FROM (VALUES (1, 'new'), (2, 'sale'), (3, 'gift')) v(tag_id, tag);
        CREATE TABLE fees AS FROM (VALUES ('web', 2023, 0.01), ('web', 2024, 0.02),
            ('shop', 2023, 0.03), ('shop', 2024, 0.05)) v(channel, year, fee);
        CREATE TABLE bands AS FROM (VALUES ('small', 0, 80), ('medium', 80, 150),
            ('large', 150, 9999)) v(band, low, high);
        CREATE TABLE rates AS FROM (VALUES (DATE '2024-02-01', 1.1), (DATE '2024-04-15', 1.3))
            v(since, rate);
    """)
    return con


def fill(con, source, strata=(), copies=1):
    """Make `filled`. Each order is there `copies` times, divided among its nearest donors."""
    keys = ", ".join(["0", *(f"({stratum})" for stratum in strata)])
    con.execute(f"""
        CREATE OR REPLACE TEMP TABLE filled AS
        WITH keyed AS (SELECT *, row({keys}) AS stratum FROM orders o),
        nearest AS (
            SELECT r.* REPLACE (d.amount AS amount) FROM keyed r JOIN keyed d USING (stratum)
            WHERE r.amount IS NULL AND d.amount IS NOT NULL
            QUALIFY rank() OVER (PARTITION BY r.order_id ORDER BY abs(r.basket - d.basket)) = 1
            UNION ALL FROM keyed WHERE amount IS NOT NULL AND {source == "all_rows"}),
        shared AS (SELECT *, {copies} / count(*) OVER (PARTITION BY order_id) AS n FROM nearest)
        SELECT * EXCLUDE (stratum, n, copy)
        FROM shared, unnest(range(if(n % 1 = 0, n::INT, error('unequal shares')))) c(copy)
    """)


def check(con, query, strata=(), *, source="all_rows", options="", params=None, copies=1):
    """A query over SOURCE gives DuckDB's answer on the filled table. COPIES scales its totals."""
    fill(con, source, strata, copies)
    call = SOURCES[source].format(options)
    ours = nnquery.sql(query.replace("SOURCE", call).replace("COPIES", "1"), con, params)
    plain = re.sub(r"\bSOURCE\b", "filled", query).replace("COPIES", str(copies))
    native = con.sql(plain, params=params)
    assert copies > 1 or ours.columns == native.columns
    got, expected = ours.fetchall(), native.fetchall()
    assert expected
    assert same(got, expected), (got, expected)


def same(ours, native):
    if isinstance(native, dict):
        return ours.keys() == native.keys() and same(list(ours.values()), list(native.values()))
    if isinstance(native, list | tuple):
        return len(ours) == len(native) and all(map(same, ours, native))
    if isinstance(native, int | float | Decimal) and ours is not None:
        both_nan = math.isnan(ours) and math.isnan(native)
        return both_nan or math.isclose(ours, native, rel_tol=1e-9, abs_tol=1e-9)
    return ours == native
