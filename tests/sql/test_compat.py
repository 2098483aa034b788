"""A version of DuckDB that the rewriter would misread is refused."""

import json

import duckdb
import pytest

import nnquery
from nnquery._duckdb import compat
from nnquery._duckdb.session import Session

QUERY = """WITH t(x, y) AS (VALUES (1, 2), (3, NULL))
    SELECT avg(y) FROM nnw_missing('t', 'y', ['x'])"""

needs_rewriter = pytest.mark.skipif(not compat.HAS_PARSE_TREE, reason="needs DuckDB 2.0")


@pytest.fixture
def reword(monkeypatch):
    """Stand in for a later DuckDB, whose trees and errors differ by some text."""
    real = Session.values

    def install(change):
        def values(self, expressions):
            wanted = list(expressions)
            answers = zip(wanted, real(self, wanted), strict=True)
            return [change(a) if sql.startswith("json_serialize") else a for sql, a in answers]

        monkeypatch.setattr(compat, "_added", {})
        monkeypatch.setattr(Session, "values", values)

    return install


def test_duckdb_1_is_told_the_version_that_it_needs(monkeypatch):
    monkeypatch.setattr(compat, "HAS_PARSE_TREE", False)
    with pytest.raises(nnquery.UnsupportedQueryError, match=r"need DuckDB 2\.0.*register"):
        nnquery.sql(QUERY, duckdb.connect())


@needs_rewriter
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"arguments"', '"children"'),
        ('"having"', '"having_clause"'),
        ("OPERATOR_IS_NULL", "OPERATOR_NULL_TEST"),
        ("FORCE_AGGREGATES", "GROUP_BY_ALL"),
        ("is a Macro Function", "is a macro"),
        ("BOUND_AGGREGATE", "AGGREGATE"),
    ],
)
def test_a_changed_form_fails_the_self_check(reword, old, new):
    reword(lambda answer: answer.replace(old, new))
    with pytest.raises(nnquery.UnsupportedQueryError, match="cannot safely rewrite"):
        nnquery.sql(QUERY, duckdb.connect())


@needs_rewriter
def test_a_new_clause_is_refused_only_where_it_is_used(reword):
    def with_new_clause(answer):
        value = json.dumps("used" if "marked" in answer else None)
        return answer.replace('"qualify":', f'"new_clause":{value},"qualify":')

    reword(with_new_clause)
    assert nnquery.sql(QUERY, duckdb.connect()).fetchall() == [(2.0,)]
    with pytest.raises(nnquery.UnsupportedQueryError, match="uses `new_clause`"):
        nnquery.sql(f"{QUERY} marked", duckdb.connect())
