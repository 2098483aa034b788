"""Terms that the planner takes apart and builds keep their values, and the table can scan them."""

import operator

import duckdb
import polars as pl
import pytest
from polars.testing import assert_series_equal

from nnquery._duckdb.rewrite.algebra import DuckAlgebra
from nnquery._duckdb.rewrite.clauses import Resolver
from nnquery._duckdb.rewrite.functions import Functions
from nnquery._duckdb.rewrite.source_reader import SourceReader
from nnquery._duckdb.rewrite.terms import Terms
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.session import Scope, Session
from nnquery._planning.plan import Field

OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "same": operator.pos,
}


class Table:
    def __init__(self, connection):
        self.session = Session(connection, {}, {})
        call = self.session.table("nnw_all_rows('t', 'y', ['x'])")
        self.source = SourceReader(None).open(call, Scope(self.session))
        self.terms = Terms(self.source)
        self.algebra = DuckAlgebra(self.terms)

    def term(self, sql):
        select = self.session.template(f"SELECT {sql}")
        return self.terms.term(
            Resolver(WeightedRows.of(self.source), Functions(self.session)).read(select).items[0]
        )

    def scan(self, term, absent=None):
        return pl.concat(self.source.table().scan({"value": Field(term, (), absent)}))["value"]


@pytest.fixture(scope="module")
def table():
    with duckdb.connect() as connection:
        connection.execute("""
            SET TimeZone = 'Europe/Paris';
            CREATE TABLE t AS SELECT x, y::DOUBLE AS y, x / 4 AS z, (x / 4)::DECIMAL(6, 2) AS price,
                DATE '1969-12-01' + 40 * x AS day, to_hours(x) AS span,
                TIMESTAMP '2020-02-03 04:05:06' + to_minutes(1000 * x) AS moment
            FROM (VALUES (0, 1.5), (1, NULL), (2, -3), (3, 0)) v(x, y)
        """)
        yield Table(connection)


@pytest.mark.parametrize(
    ("sql", "shape", "operands"),
    [
        ("CASE WHEN x = 1 THEN y END", "case", ["x = 1", "y", "NULL"]),
        ("if(x, y, z)", "case", ["x", "y", "z"]),
        (
            "CASE x WHEN 0 THEN y WHEN 1 THEN z ELSE 4 END",
            "case",
            ["x = 0", "y", "CASE WHEN x = 1 THEN z ELSE 4 END"],
        ),
        ("x > 0 AND y > 0 AND z > 0", "and", ["x > 0", "y > 0", "z > 0"]),
        ("x OR y > 0", "or", ["x", "y > 0"]),
        ("NOT x", "not", ["x"]),
        ("ifnull(y, x)", "coalesce", ["y", "x"]),
        ("NULL::DOUBLE", "null", []),
        ("y IS NULL", "other", []),
        ("x IS NULL", "other", ["x"]),
        ("y", "other", []),
        ("y BETWEEN x AND z", "other", ["y", "x", "z"]),
        ("x IN (SELECT 1)", "other", ["x"]),
        ("list_transform([1], lambda e: e + x)[1]", "other", None),
        ("list_transform([y], lambda e: e + x)", "other", ["[y]"]),
    ],
)
def test_a_term_is_its_shape_and_its_operands(table, sql, shape, operands):
    term = table.term(sql)
    found = table.algebra.operands(term)
    assert table.algebra.shape(term) == shape
    if operands is not None:
        assert [part.text for part in found] == [table.term(part).text for part in operands]
    rebuilt = table.algebra.with_operands(term, found)
    assert (rebuilt.reads, rebuilt.tests) == (term.reads, term.tests)
    assert_series_equal(table.scan(rebuilt), table.scan(term))


@pytest.mark.parametrize(
    "sql",
    [
        *("x + y", "x - price", "-y", "multiply(x, y)", "y / x", "(x * y)::DOUBLE", "x::BIGINT"),
        *("(x > 1)::INTEGER", "price::DECIMAL(9, 3)", "span * z", "span / 4", "span - 2 * span"),
        *("day - DATE '2001-01-01'", "moment - day", "epoch(moment - day)"),
        *("date_diff('month', day, moment)", "datediff('hours', moment, day)"),
        *("extract(epoch FROM moment - day)", "(y - x) ** 2", "pow(y, 2)"),
    ],
)
def test_arithmetic_gives_the_value_from_its_operands(table, sql):
    def value(term):
        found = table.algebra.arithmetic(term)
        if found is None:
            return table.scan(table.algebra.number(term))
        return OPERATIONS[found.operator](*map(value, found.operands))

    term = table.term(sql)
    assert table.algebra.arithmetic(term) is not None
    assert_series_equal(value(term), table.scan(table.algebra.number(term)), rel_tol=1e-12)


@pytest.mark.parametrize(
    "sql",
    [
        *("x // 2", "x % 2", "y::INTEGER", "price::DECIMAL(9, 1)", "TRY_CAST(x AS TINYINT)"),
        *("day + x", "moment + span", "ln(y)", "date_diff('week', day, moment)", "epoch(moment)"),
        "moment::TIMESTAMPTZ - day::TIMESTAMPTZ",
    ],
)
def test_what_rounds_or_gives_no_number_is_not_arithmetic(table, sql):
    assert table.algebra.arithmetic(table.term(sql)) is None


def test_built_terms_have_their_values(table):
    algebra, x, y = table.algebra, table.term("x"), table.term("y")
    positive, span = table.term("y > 0"), table.term("span")
    for term, expected in [
        (algebra.product(algebra.number(x), y), [0.0, None, -6.0, 0.0]),
        (algebra.quotient(algebra.constant(3.0), y), [2.0, None, -1.0, float("inf")]),
        (algebra.is_true(positive), [True, False, False, False]),
        (algebra.is_true(positive, negated=True), [False, True, True, True]),
        (algebra.constant(True), [True] * 4),
        (algebra.number(algebra.zero_like(span)), [0.0] * 4),
        (algebra.number(span), [0.0, 3.6e9, 7.2e9, 10.8e9]),
    ]:
        assert table.scan(term).to_list() == expected
    price = table.term("price")
    assert not algebra.zero_like(price).reads
    for term in (algebra.zero_like(price), algebra.cast_like(x, price)):
        assert table.scan(term).dtype == pl.Decimal(6, 2)


def test_only_a_written_null_test_is_about_the_row(table):
    algebra, y = table.algebra, table.term("y")
    assert algebra.is_recipient("y") == table.term("y IS NULL")
    assert (algebra.is_recipient("y").reads, algebra.is_recipient("y").tests) == (set(), {"y"})
    unwrapped = algebra.with_operands(table.term("abs(y) IS NOT NULL"), [y])
    for term in (algebra.has_value(y), unwrapped):
        assert (term.reads, term.tests) == ({"y"}, set())
        assert table.scan(term, frozenset({"y"})).to_list() == [True, False, True, True]
