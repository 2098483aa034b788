"""On messy tables and queries, Polars, SQL and the brute force agree."""

import warnings

import pytest
from hypothesis import given, note, settings

import nnquery
from tests.engines import strategies
from tests.engines.adapters import PolarsEngine, SqlEngine
from tests.engines.comparing import assert_agrees_with_reference
from tests.reference.answers import Answer, Refused, donor_weights

ENGINES = (PolarsEngine(), SqlEngine())


def assert_all_agree(table, question):
    try:
        answer = Answer(table, question)
    except Refused as refusal:
        for engine in ENGINES:
            with pytest.raises(nnquery.UnsupportedQueryError, match=rf"\b{refusal.args[0]}\b"):
                engine.frame(table, question)
        return
    for engine in ENGINES:
        note(f"on {engine.host}")
        assert_agrees_with_reference(engine, table, question, answer)


@pytest.mark.slow
@given(strategies.matches())
def test_donor_weights(case):
    expected, unmatched = donor_weights(*case)
    for engine in ENGINES:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", nnquery.MatchWarning)
            weights = engine.weights(*case)
        assert weights == pytest.approx(list(map(float, expected)), abs=1e-12), engine.host
        assert caught or not unmatched


@pytest.mark.slow
@given(strategies.queries())
def test_queries_with_one_missing_column(case):
    assert_all_agree(*case)


@pytest.mark.slow
@given(strategies.queries_on_two_columns())
def test_queries_with_two_missing_columns(case):
    assert_all_agree(*case)


@pytest.mark.slow
@given(strategies.queries_onto())
def test_queries_onto_another_table(case):
    assert_all_agree(*case)


@settings(max_examples=30)
@given(strategies.queries() | strategies.queries_on_two_columns() | strategies.queries_onto())
def test_a_few_queries_of_each_sort(case):
    assert_all_agree(*case)
