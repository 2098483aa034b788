"""Compare grouped results."""

import math
from fractions import Fraction

import polars.selectors as cs
import pytest
from hypothesis import note

import nnquery
from tests.reference.answers import Answer, Refused
from tests.reference.pairs import pairs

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


def assert_all_agree(engines, table, question):
    """Each engine gives the reference's answer, or refuses the column that the reference does."""
    __tracebackhide__ = True
    try:
        answer = Answer(table, question)
    except Refused as refusal:
        for engine in engines:
            with pytest.raises(
                nnquery.UnsupportedQueryError, match=rf"\b({'|'.join(refusal.args)})\b"
            ):
                engine.frame(table, question)
        return
    for engine in engines:
        note(f"on {engine.host}")
        assert_agrees_with_reference(engine, table, question, answer)


def assert_lists_the_reference_pairs(engine, table, question):
    __tracebackhide__ = True
    note(f"on {type(engine).__name__}")
    expected = pairs(table, question)
    listed = engine.pairs_frame(table, question)
    names = next(iter(expected.values()), {})
    actual = {
        (row["nnw_row"], row["nnw_donor"]): {name: row[name] for name in names}
        for row in listed.iter_rows(named=True)
    }
    assert len(actual) == len(listed), "a pair is repeated"
    # The reference reads a Float32 as the decimal that it prints as.
    assert_same(actual, expected, tolerance=1e-6)
    recipients = table[1] if question.source == "onto" else table
    own = recipients.drop(question.column, strict=False).select(cs.numeric() | cs.string())
    assert listed.select(own.columns).rows() == own[listed["nnw_row"]].rows()


def _plain(groups):
    return {
        tuple(map(_plain_value, group)): {name: _plain_value(cell) for name, cell in row.items()}
        for group, row in groups.items()
    }


def _plain_value(value):
    if isinstance(value, Fraction):
        return float(value)
    return None if isinstance(value, float) and math.isnan(value) else value
