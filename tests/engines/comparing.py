"""Compare grouped results."""

import math
from fractions import Fraction

import pytest

import nnquery
from tests.reference.answers import Answer

# For tests of numbers, on tables so small or so odd that a warning is in order.
ignore_match_warnings = pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
ignore_reliability_warnings = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")


def assert_same(actual, expected, tolerance=1e-9):
    """The same groups, outputs and values. An undefined value may be NaN or null."""
    __tracebackhide__ = True
    actual, expected = _plain(actual), _plain(expected)
    assert actual.keys() == expected.keys()
    for group, row in expected.items():
        assert actual[group] == {
            name: None if value is None else pytest.approx(value, rel=tolerance, abs=tolerance)
            for name, value in row.items()
        }, f"in the group {group}"


def assert_agrees_with_reference(engine, table, question, answer=None):
    __tracebackhide__ = True
    answer = answer or Answer(table, question)
    outcome = engine.outcome(table, question)
    assert_same(outcome.groups, answer.table(engine.host))
    warnings = outcome.messages(nnquery.MatchWarning)
    assert len(warnings) in ((1,) if answer.any_unmatched else (0, 1))


def _plain(groups):
    return {
        tuple(map(_plain_value, group)): {name: _plain_value(cell) for name, cell in row.items()}
        for group, row in groups.items()
    }


def _plain_value(value):
    if isinstance(value, Fraction):
        return float(value)
    return None if isinstance(value, float) and math.isnan(value) else value
