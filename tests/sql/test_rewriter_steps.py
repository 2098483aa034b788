"""Joins, subqueries, row-wise SELECTs and PIVOT between a source and its aggregate."""

# ruff: noqa: E501

import duckdb
import polars as pl
import pytest

import nnquery
from tests.sql.shop import SOURCES, check, fill, open_shop, same

ALL_ROWS = SOURCES["all_rows"].format("")
# With no strata, one filled table answers every query.
NO_STRATA = ", auto_exact := false"
TOTALS = "count(*) / COPIES, sum(amount) / COPIES, avg(amount), var_pop(amount), quantile_disc(amount, 0.37), max(amount)"


@pytest.fixture(scope="module")
def con():
    with open_shop() as connection:
        yield connection


@pytest.fixture(scope="module")
def tied():
    with open_shop(with_ties=True) as connection:
        yield connection


JOINS = [
    "SELECT segment, TOTALS FROM SOURCE JOIN customers USING (customer_id) GROUP BY 1 ORDER BY 1",
    "SELECT c.customer_id, TOTALS FROM SOURCE o LEFT JOIN customers c ON c.customer_id = o.customer_id AND segment = 'trade' GROUP BY ALL ORDER BY 1",
    "SELECT customer_id, TOTALS FROM customers RIGHT JOIN SOURCE USING (customer_id) WHERE name IS NULL GROUP BY 1 ORDER BY 1",
    "SELECT TOTALS FROM SOURCE NATURAL JOIN products GROUP BY category ORDER BY category",
    "SELECT region, grouping(region), TOTALS FROM SOURCE LEFT JOIN (customers JOIN regions USING (region_id)) USING (customer_id) GROUP BY ROLLUP (region) ORDER BY 1, 2",
    "SELECT fee, TOTALS FROM SOURCE JOIN fees USING (channel) WHERE year = 2024 GROUP BY 1 ORDER BY 1",
    "SELECT fee, TOTALS FROM SOURCE o JOIN fees f ON f.channel = o.channel AND f.year = year(placed) AND amount > 90 GROUP BY 1 ORDER BY 1",
    "SELECT fee, TOTALS FROM SOURCE LEFT JOIN fees USING (channel) WHERE year IS DISTINCT FROM 2023 GROUP BY 1 ORDER BY 1",
    "SELECT band, TOTALS, sum(amount - low) / COPIES FROM SOURCE LEFT JOIN bands ON amount BETWEEN low AND low + 50 GROUP BY 1 ORDER BY 1",
    "SELECT rate, TOTALS FROM SOURCE ASOF LEFT JOIN rates ON placed >= since GROUP BY 1 ORDER BY 1",
    "SELECT TOTALS FROM SOURCE SEMI JOIN product_tags USING (product_id)",
    "SELECT TOTALS FROM SOURCE o ANTI JOIN fees f ON f.channel = o.channel AND fee > 0.04",
    "SELECT avg(amount / middle), TOTALS FROM SOURCE, (SELECT median(basket) AS middle FROM orders) WHERE basket > middle",
    "SELECT n, TOTALS FROM SOURCE o, LATERAL (SELECT count(*) AS n FROM product_tags WHERE product_id = o.product_id) GROUP BY n ORDER BY n",
    "SELECT p.* EXCLUDE (labels, p.product_id), TOTALS FROM SOURCE o JOIN main.products p ON o.product_id = p.product_id GROUP BY ALL ORDER BY 1",
    "SELECT main.products.category, TOTALS FROM SOURCE JOIN main.products USING (product_id) GROUP BY 1 ORDER BY 1",
    "WITH top AS (SELECT customer_id FROM customers ORDER BY name LIMIT 4) SELECT TOTALS FROM top JOIN SOURCE USING (customer_id)",
    "SELECT avg(basket), sum(due) / COPIES, TOTALS FROM SOURCE, LATERAL (SELECT basket < 20 AS small, amount * basket AS due) WHERE small",
    "SELECT avg(t.b), sum(c) / COPIES FROM SOURCE o LEFT JOIN LATERAL (SELECT o.amount - basket AS a, a * 2, 3) t(a, b, c) ON true WHERE a IS NOT NULL",
    "SELECT avg(basket), sum(a) / COPIES FROM SOURCE JOIN LATERAL (SELECT amount * 2 AS a, basket < 25 AS b WHERE basket > 9) t ON b",
    # Each of these has a row in several groups.
    "SELECT tag, TOTALS FROM SOURCE JOIN product_tags USING (product_id) JOIN tags USING (tag_id) GROUP BY tag ORDER BY tag",
    "SELECT tag_id, channel, TOTALS FROM SOURCE LEFT JOIN product_tags USING (product_id) WHERE amount > 60 GROUP BY tag_id, ROLLUP (channel) ORDER BY 1, 2",
    "SELECT label, TOTALS FROM SOURCE JOIN products USING (product_id), unnest(labels) t(label) GROUP BY 1 ORDER BY 1",
    "SELECT low, TOTALS FROM SOURCE JOIN bands ON amount > low GROUP BY low ORDER BY low",
    "SELECT year, sum(amount * year) / COPIES, list(DISTINCT channel ORDER BY channel) FROM SOURCE, (VALUES (1), (2)) t(year) GROUP BY year ORDER BY year",
]  # fmt: skip
SUBQUERIES = [
    "SELECT TOTALS FROM SOURCE o WHERE NOT EXISTS (FROM customers WHERE customer_id = o.customer_id)",
    "SELECT TOTALS FROM SOURCE WHERE EXISTS (FROM bands WHERE band = 'medium' AND amount BETWEEN low AND high)",
    "SELECT TOTALS FROM SOURCE o WHERE 2 IN (SELECT tag_id FROM product_tags t WHERE t.product_id = o.product_id)",
    "SELECT TOTALS FROM SOURCE WHERE customer_id NOT IN (SELECT customer_id FROM customers WHERE region_id = 1)",
    "SELECT (SELECT band FROM bands WHERE amount >= low AND amount < high) AS size, TOTALS FROM SOURCE GROUP BY size ORDER BY size",
    "SELECT TOTALS FROM SOURCE o WHERE EXISTS (FROM customers c JOIN regions r ON r.region_id = c.region_id AND c.customer_id = o.customer_id WHERE EXISTS (FROM tags WHERE tag_id = r.region_id AND basket > 9))",
    "SELECT TOTALS FROM SOURCE WHERE EXISTS (WITH b AS (SELECT high AS basket FROM bands) FROM (SELECT amount) a, b WHERE a.amount > basket)",
    "SELECT TOTALS FROM SOURCE WHERE EXISTS (SELECT low AS basket FROM bands WHERE basket > 100 AND amount > basket UNION SELECT 1 WHERE amount < 30)",
    "SELECT avg((SELECT amount + 1)) FROM SOURCE",
]  # fmt: skip
STAGES = [
    "WITH orders AS (FROM SOURCE) SELECT TOTALS FROM orders",
    "WITH a(id, who) AS (FROM SOURCE WHERE basket > 9), b AS (FROM a WHERE amount > 70 ORDER BY id) SELECT TOTALS FROM b c(n) GROUP BY who % 2 ORDER BY 2",
    "SELECT TOTALS FROM (SELECT amount / 2 AS half, half + 1 AS amount, channel AS way FROM SOURCE WHERE half > 20) GROUP BY way ORDER BY way",
    "SELECT TOTALS FROM (SELECT * EXCLUDE (basket) REPLACE (ln(amount) AS amount) RENAME (channel AS way) FROM SOURCE) WHERE way = 'web'",
    "SELECT coalesce(kind, 'all'), TOTALS FROM (SELECT 'order' AS kind, amount FROM SOURCE) GROUP BY ROLLUP (kind) ORDER BY 1",
    "SELECT s.way.name, TOTALS FROM (SELECT {'name': channel} AS way, amount FROM SOURCE) s GROUP BY 1 ORDER BY 1",
    "WITH wide AS (WITH c AS (FROM customers WHERE region_id > 0) SELECT o.*, c.segment FROM SOURCE o JOIN c USING (customer_id)) SELECT segment, category, TOTALS FROM wide JOIN products USING (product_id) GROUP BY ALL ORDER BY 1, 2",
    "WITH s AS (SELECT amount, channel FROM SOURCE) SELECT TOTALS FROM s WHERE amount > (SELECT avg(amount) FROM s WHERE channel = 'web')",
    "WITH unused AS (FROM SOURCE), s AS MATERIALIZED (FROM SOURCE) SELECT channel, avg(amount) AS amount FROM s GROUP BY 1 HAVING amount > 0 ORDER BY 1",
    "SELECT avg(b), count(*) / COPIES FROM (SELECT basket, amount FROM SOURCE) t(a, b) WHERE EXISTS (FROM bands WHERE low > a AND high > b)",
]  # fmt: skip
PIVOTS = [
    "PIVOT SOURCE ON channel IN ('web', 'post' AS mail) USING count(*) / COPIES, round(avg(amount), 2) AS mean GROUP BY product_id ORDER BY 1",
    "PIVOT (SELECT customer_id, channel, amount FROM SOURCE) ON customer_id USING coalesce(max(amount), 0) ORDER BY 1",
    "PIVOT (SELECT channel, amount, basket > 20 AS big FROM SOURCE) ON channel, big USING avg(amount)",
    "PIVOT SOURCE JOIN customers USING (customer_id) ON segment || '!', region_id IN (0, 1) USING avg(amount) GROUP BY channel ORDER BY 1",
    "WITH means AS (SELECT channel, product_id, avg(amount) AS mean FROM SOURCE GROUP BY ALL) PIVOT means ON channel USING first(mean) ORDER BY 1",
    "FROM (PIVOT SOURCE ON amount > 100 USING min(amount) GROUP BY channel) p JOIN fees USING (channel) ORDER BY ALL",
]  # fmt: skip
OWN_AGGREGATES = [
    "SELECT list(order_id ORDER BY order_id), mad(basket), sum(DISTINCT product_id), min(order_id, 2) FROM SOURCE",
    "SELECT channel, product_id, arg_min(order_id, basket), avg(amount) FROM SOURCE GROUP BY GROUPING SETS ((channel), (channel), (product_id), ()) ORDER BY ALL",
    "SELECT channel, sum(amount) / len(list(DISTINCT customer_id)) FROM SOURCE WHERE basket > 30 GROUP BY 1 HAVING bit_or(product_id) > 0 ORDER BY arg_max(order_id, basket)",
    "SELECT count(DISTINCT (channel, product_id)), max([basket]), histogram(channel), arg_max(order_id, basket) FILTER (channel = 'web'), sum(amount) FROM SOURCE",
    "SELECT 7 AS seven, segment, mode(channel ORDER BY order_id) IS NULL, sum(amount) FROM SOURCE LEFT JOIN customers USING (customer_id) GROUP BY 1, 2 ORDER BY 2",
    "SELECT list(channel), count(*), sum(amount) FROM SOURCE WHERE basket < 0",
    "SELECT histogram(amount > 99), histogram(amount::DECIMAL(9, 0)), histogram_exact(amount // 50, [1, 2, 77]), histogram(amount::VARCHAR, ['2', '5']), histogram(amount) FILTER (amount < 0) FROM SOURCE",
]  # fmt: skip
WINDOWS = [
    "SELECT quartile, avg(amount) FROM (SELECT amount, ntile(4) OVER (ORDER BY basket) AS quartile, rank() OVER (ORDER BY amount) FROM SOURCE) GROUP BY 1 ORDER BY 1",
    "WITH latest AS (FROM SOURCE QUALIFY row_number() OVER (PARTITION BY customer_id ORDER BY placed DESC) <= 5) SELECT segment, sum(amount) FROM latest JOIN customers USING (customer_id) GROUP BY 1 ORDER BY 1",
    "SELECT avg(amount) FROM (SELECT *, basket - avg(basket) OVER w AS gap FROM SOURCE LEFT JOIN customers USING (customer_id) WINDOW w AS (PARTITION BY segment)) WHERE gap > 0",
]  # fmt: skip
FORMS = [query.replace("TOTALS", TOTALS) for query in (*JOINS, *SUBQUERIES, *STAGES, *PIVOTS)]


@pytest.mark.sweep
@pytest.mark.parametrize("query", FORMS)
def test_a_form_gives_the_brute_forces_answer_with_ties(tied, query):
    check(tied, query, options=NO_STRATA, copies=4)


@pytest.mark.parametrize("source", ["missing", "onto"])
@pytest.mark.sweep
@pytest.mark.parametrize("query", FORMS[::5])
def test_a_form_gives_the_native_answer_and_names(con, query, source):
    check(con, query, options=NO_STRATA, source=source)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.sweep
@pytest.mark.parametrize("query", OWN_AGGREGATES)
def test_any_aggregate_of_own_columns_is_duckdbs(con, query, source):
    check(con, query, options=NO_STRATA, source=source)


@pytest.mark.parametrize("query", WINDOWS)
def test_a_window_over_own_columns_of_all_rows(con, query):
    check(con, query, options=NO_STRATA)


@pytest.mark.parametrize(
    ("rows", "column"),
    [
        (ALL_ROWS, "amount"),
        (f"{ALL_ROWS} WHERE channel = 'web'", "basket"),
        (f"{ALL_ROWS} JOIN customers USING (customer_id)", "basket"),
        (f"{ALL_ROWS} LEFT JOIN product_tags USING (product_id)", "basket"),
        (SOURCES["all_rows"].format(", weight := 'product_id'"), "basket"),
        (SOURCES["missing"].format(""), "basket"),
    ],
)
def test_any_other_window_over_the_rows_is_refused(con, rows, column):
    staged = f"SELECT amount, ntile(2) OVER (ORDER BY {column}) AS half FROM {rows}"
    with pytest.raises(nnquery.UnsupportedQueryError, match="is a window over the source's rows"):
        nnquery.sql(f"SELECT avg(amount) FROM ({staged}) GROUP BY half", con)


def test_a_row_in_several_groups_borrows_within_each(con):
    query = "SELECT avg(amount), count(*) FROM {} JOIN product_tags USING (product_id) {}"
    ours = nnquery.sql(query.format(ALL_ROWS, "GROUP BY tag_id ORDER BY tag_id"), con).fetchall()
    for tag, products, row in zip([1, 2, 3], [(1, 2), (1, 3), (3, 4)], ours, strict=True):
        fill(con, "all_rows", [f"product_id IN {products}"])
        assert same([row], con.sql(query.format("filled", f"WHERE tag_id = {tag}")).fetchall())


def test_a_joined_column_is_matched_if_its_key_is(con):
    query = "SELECT segment, sum(amount * region_id) FROM SOURCE JOIN customers USING (customer_id) GROUP BY 1 ORDER BY 1"
    check(con, query, ["customer_id"], options=", exact := ['customer_id']")


def test_a_join_leaves_the_scale_and_the_interval_as_its_expression_would(con):
    source = (
        "nnw_all_rows('orders', 'amount', ['basket', 'placed'], k := 3, weight := 'product_id')"
    )
    query = "SELECT avg(amount), nnw_se(avg(amount)) FROM {} {}"
    joined = query.format(
        source, "JOIN customers USING (customer_id) GROUP BY region_id ORDER BY region_id"
    )
    written = query.format(
        source, "WHERE customer_id < 11 GROUP BY customer_id % 3 ORDER BY customer_id % 3"
    )
    assert same(nnquery.sql(joined, con).fetchall(), nnquery.sql(written, con).fetchall())


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FILTER (is_filled) FROM (SELECT amount IS NULL AS is_filled FROM SOURCE WHERE amount > 0)",
        "SELECT count(*) FROM (SELECT amount AS paid FROM SOURCE) WHERE paid IS NULL",
        "SELECT count(*) FROM SOURCE WHERE EXISTS (FROM bands WHERE amount IS NULL AND amount > low)",
        "SELECT len(list(order_id) FILTER (amount IS NULL)) FROM SOURCE",
    ],
)  # fmt: skip
def test_a_null_test_still_marks_the_recipients(con, query):
    expected = con.sql("SELECT count(*) FROM unbilled").fetchall()
    assert nnquery.sql(query.replace("SOURCE", ALL_ROWS), con).fetchall() == expected


def test_a_join_reads_data_frames_and_parameters_and_never_sees_a_nan():
    rows = pl.DataFrame({"x": [1, 2, 9], "y": [1.0, float("nan"), 2.0]})  # noqa: F841
    codes = pl.LazyFrame({"code": [1, 2], "label": ["one", "two"]})  # noqa: F841
    query = """SELECT label, count(*) FROM nnw_all_rows('rows', 'y', ['x'])
        JOIN codes ON code = y::INT AND label <> ? GROUP BY label"""
    assert nnquery.sql(query, duckdb.connect(), ["two"]).fetchall() == [("one", 2)]


def test_own_aggregates_leave_out_rows_of_no_weight_and_refuse_dropped_ones():
    rows = pl.DataFrame({"x": [1, 2, 3, 9], "y": [1.0, None, None, None], "w": [1, 2, 3, 0]})  # noqa: F841
    query = "SELECT arg_max(w, x), list(DISTINCT x ORDER BY x), sum(y) FROM nnw_missing('rows', 'y', ['x'], {})"
    con = duckdb.connect()
    assert nnquery.sql(query.format("weight := 'w'"), con).fetchall() == [(3, [2, 3], 5)]
    dropping = "unmatched := 'drop', scale := 'none', max_distance := 4"
    with pytest.raises(nnquery.UnsupportedQueryError, match="cannot leave out the unmatched"):
        nnquery.sql(query.format(dropping), con)


def test_a_histogram_has_the_weights_that_counts_have(con):
    source = SOURCES["all_rows"].format(", k := 3, weight := 'product_id', debias := true")
    counted = "count(*) FILTER (amount <= 99), count(*) FILTER (amount > 99), count(*) FILTER (channel = 'web')"
    listed = (
        "histogram(amount, [99])[99], histogram(amount, [99])['inf'], histogram(channel)['web']"
    )
    (row,) = nnquery.sql(f"SELECT {counted}, {listed} FROM {source}", con).fetchall()
    assert same(row[3:], row[:3])


def test_a_pivot_takes_intervals_and_counts_by_default(con):
    pivoted = nnquery.sql(
        f"PIVOT (SELECT channel, amount FROM {ALL_ROWS}) ON channel USING nnw_se(avg(amount))", con
    )
    grouped = nnquery.sql(
        f"SELECT nnw_se(avg(amount)) FROM {ALL_ROWS} GROUP BY channel ORDER BY channel", con
    )
    assert same(pivoted.fetchall()[0], [se for (se,) in grouped.fetchall()])
    check(con, "PIVOT SOURCE ON product_id GROUP BY channel ORDER BY channel")


def test_explain_shows_the_side_of_a_joined_column(con):
    query = f"""EXPLAIN PIVOT {ALL_ROWS} JOIN customers USING (customer_id) JOIN bands ON amount >= low AND amount < high
        ON band USING sum(amount) GROUP BY segment"""
    plan = dict(nnquery.sql(query, con).fetchall())["nnquery_plan"]
    assert "customers.segment: own, a stratum" in plan
    assert "bands.band: borrowed" in plan


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO saved SELECT channel, sum(amount) FROM SOURCE WHERE basket > ? GROUP BY 1;",
        "INSERT OR REPLACE INTO main.saved (total, channel) (FROM SOURCE SELECT sum(amount), channel WHERE basket > ? GROUP BY 2)",
        "WITH s AS (FROM SOURCE WHERE basket > ?) INSERT INTO saved BY NAME SELECT sum(amount) AS total, channel FROM s GROUP BY ALL; -- done",
        "INSERT INTO saved SELECT channel, sum(amount) FROM SOURCE WHERE basket > ? GROUP BY 1 ON CONFLICT DO UPDATE SET total = ? RETURNING *",
        "COPY (SELECT channel, sum(amount) FROM SOURCE WHERE basket > ? GROUP BY 1) TO 'saved.parquet' (FORMAT parquet)",
    ],
)  # fmt: skip
def test_a_result_can_be_inserted_or_copied(con, statement, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    con.execute("CREATE OR REPLACE TEMP TABLE saved (channel VARCHAR PRIMARY KEY, total DOUBLE)")
    nnquery.sql(statement.replace("SOURCE", ALL_ROWS), con, [10, 0][: statement.count("?")])
    fill(con, "all_rows", ["channel"])
    expected = con.sql(
        "SELECT channel, sum(amount) FROM filled WHERE basket > 10 GROUP BY 1 ORDER BY 1"
    )
    saved = "'saved.parquet'" if statement.startswith("COPY") else "saved"
    assert same(con.sql(f"FROM {saved} ORDER BY 1").fetchall(), expected.fetchall())


def test_nothing_is_written_if_a_warning_is_an_error(con):
    source = SOURCES["missing"].format(", max_distance := 0")
    with pytest.raises(nnquery.MatchWarning):
        nnquery.sql(f"CREATE TABLE never AS SELECT avg(amount) FROM {source}", con)
    assert ("never",) not in con.sql("SHOW TABLES").fetchall()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("nnw_missing('rows', 'y', ['x']", [([2], [2], 1)]),
        ("nnw_all_rows('rows', 'y', ['x']", [([1, 2, 3, 4], [2], 2)]),
        ("nnw_onto('rows', (SELECT x, asked FROM rows WHERE x > 1), ['x']", [([2, 3, 4], [2], 1)]),
    ],
)
def test_a_value_that_was_never_asked_joins_to_nothing_and_marks_no_recipient(source, expected):
    rows = pl.DataFrame(  # noqa: F841
        {"x": [1, 2, 3, 4], "y": [7, None, None, 7], "asked": [True, True, False, False]}
    )
    source, con = f"{source}, applies := 'asked')", duckdb.connect()
    (listed,) = nnquery.sql(
        f"SELECT list(x ORDER BY x), list(x) FILTER (y IS NULL) FROM {source}", con
    ).fetchall()
    (joined,) = nnquery.sql(
        f"SELECT count(code) FROM {source} LEFT JOIN (VALUES (7)) v(code) ON code = y", con
    ).fetchall()
    assert [listed + joined] == expected


@pytest.mark.parametrize(
    "factor", ["rate", "(SELECT max(rate) FROM rates WHERE false)", "nullif(1, 1)"]
)
def test_a_factor_that_reads_no_column_may_still_be_null(con, factor):
    totals = f"avg(basket * amount * {factor}), count(basket * amount + {factor}), sum(amount * {factor})"
    check(con, f"SELECT {totals} FROM SOURCE LEFT JOIN rates ON rate > 9")


# By age, the row aged 28 borrows 50 from the one aged 31.
FOUR = """WITH p(age, pay, hours) AS (VALUES (20, 10, 1), (28, NULL, 2), (31, 50, 3), (60, 70, 4)),
    people AS (FROM nnw_all_rows('p', 'pay', ['age'])),
    bands(low, name, line) AS (VALUES (20, 'young', 30), (30, 'mid', 30), (60, 'old', 30))"""


@pytest.mark.parametrize("condition", ["low = age // 10 * 10", "age BETWEEN low AND low + 9"])
def test_a_filter_on_the_joined_table_leaves_donors_their_partners(condition):
    rows = f"people JOIN bands ON {condition} WHERE name IN ('young', 'old')"
    assert nnquery.sql(f"{FOUR} SELECT count(pay > line) FROM {rows}").fetchall() == [(3,)]


@pytest.mark.parametrize("key", ["code", "code::INT"])
def test_a_filter_on_the_joined_table_keeps_its_key_from_failing_to_convert(key):
    codes = "(VALUES ('1', true), ('2', true), ('n/a', false)) c(code, is_valid)"
    query = f"{FOUR} SELECT count(*) FROM people JOIN {codes} ON hours = {key} WHERE is_valid"
    assert nnquery.sql(query).fetchall() == [(2,)]


def test_a_window_over_everything_is_a_constant_and_a_running_count_is_not():
    query = f"{FOUR} SELECT sum(pay * n) FROM (SELECT pay, {{}} AS n FROM people)"
    assert nnquery.sql(query.format("sum(hours) OVER ()")).fetchall() == [(1_800,)]
    with pytest.raises(nnquery.UnsupportedQueryError, match="not matched"):
        nnquery.sql(query.format("count(*) OVER (ROWS UNBOUNDED PRECEDING)"))
