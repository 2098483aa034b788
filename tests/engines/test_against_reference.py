"""On messy tables and queries, Polars, SQL and the brute force agree."""

import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnquery
from tests.engines import strategies
from tests.engines.adapters import PolarsEngine, SqlEngine
from tests.engines.comparing import assert_all_agree
from tests.reference.pairs import donor_weights

ENGINES = (PolarsEngine(), SqlEngine())
QUERIES = {
    "one missing column": strategies.queries(),
    "two missing columns": strategies.queries_on_two_columns(),
    "onto": strategies.queries_onto(),
    "known values": strategies.queries_with_known_values(),
    "never asked": strategies.queries_with_rows_never_asked(),
}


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
@pytest.mark.parametrize("sort", QUERIES)
@given(data=st.data())
def test_queries(sort, data):
    assert_all_agree(ENGINES, *data.draw(QUERIES[sort]))


@settings(max_examples=30)
@given(st.one_of(*QUERIES.values()))
def test_a_few_queries_of_any_sort(case):
    assert_all_agree(ENGINES, *case)
