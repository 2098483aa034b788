"""The table of pairs, by hand, against the brute force, and against the queries."""

import polars as pl
import pytest
from hypothesis import given

import nnquery
from tests.engines import strategies
from tests.engines.adapters import MatchEngine, PolarsEngine, SqlEngine
from tests.engines.comparing import assert_lists_the_reference_pairs, ignore_match_warnings
from tests.engines.tables import BY_X, T, simulated, table
from tests.reference.expressions import columns
from tests.reference.questions import all_rows, missing

pytestmark = ignore_match_warnings

ENGINES = (PolarsEngine(), SqlEngine(), MatchEngine())
ADDED = ["nnw_weight", "nnw_row", "nnw_donor", "nnw_distance"]
x1, y = columns("x1 y")


def listed(engine, frame, question, *names):
    return engine.pairs_frame(frame, question).sort("nnw_row", "nnw_donor").select(names).rows()


def test_a_pair_has_the_recipients_columns_and_the_donors_value(engine):
    frame = table([(0, 10), (2, 30)], [1, 5], name=list("abcd"), w=[1, 3, 8, 2])
    question = BY_X.using(scale="none", weight="w")
    assert engine.pairs_frame(frame, question).drop(ADDED).schema == frame.schema
    assert listed(engine, frame, question, "name", "x", "y", *ADDED) == [
        ("c", 1, 10, 2, 2, 0, 1),
        ("c", 1, 30, 6, 2, 1, 1),
        ("d", 5, 30, 2, 3, 1, 3),
    ]


def test_among_all_rows_each_donor_is_there_once_for_itself(engine):
    twins = table([(0, 10), (0, 30)], [0])
    assert listed(engine, twins, all_rows("y", on=["x"]), "y", *ADDED) == [
        (10, 1, 0, 0, 0),
        (30, 1, 1, 1, 0),
        (10, 0.5, 2, 0, 0),
        (30, 0.5, 2, 1, 0),
    ]


def test_a_known_listed_column_is_kept(engine):
    health = pl.DataFrame({"x": [50, 50, 50], "u": [20, 32, 31], "v": [4.0, 7.0, None]})
    assert listed(engine, health, missing(["u", "v"], on=["x"]), "u", "v") == [(31, 7)]


def test_a_table_with_no_recipient_has_no_pairs(engine):
    empty = engine.pairs_frame(T[:3], BY_X)
    assert empty.is_empty()
    assert empty.schema == engine.pairs_frame(T, BY_X).schema


def test_a_shortfall_is_refused_unless_it_is_to_be_dropped(engine):
    stranded = table([(0, 10)], [1, 2], g=list("aab"))
    with pytest.raises(nnquery.NNQueryError, match="drop"):
        engine.pairs_frame(stranded, BY_X.using(exact=["g"]))
    with pytest.warns(nnquery.MatchWarning):
        assert listed(engine, stranded, BY_X.using(exact=["g"], unmatched="drop"), "x") == [(1,)]


def test_ten_billion_tied_pairs_are_refused(engine):
    with pytest.raises(nnquery.LimitError, match="pairs"):
        engine.pairs_frame(table([(1, 10)], [1.2])[[0, 1] * 100_000], BY_X)


def test_corrected_pairs_add_up_to_the_corrected_weights(engine):
    frame, question = simulated(300, 2, seed=2), missing("y", on=["x1", "x2"], debias=True)
    pairs = engine.pairs_frame(frame, question)
    total = pairs["nnw_weight"].dot(pairs["y"])
    assert total == pytest.approx(engine.value(frame, question, y.sum()))
    assert total != pytest.approx(engine.value(frame, question.using(debias=False), y.sum()))


@pytest.mark.parametrize("source", [missing, all_rows])
def test_sums_over_the_pairs_are_the_weights_and_the_query(engine, source):
    frame = simulated(300, 2, seed=2).with_columns(pl.col("x1", "x2").round(0))
    question = source("y", on=["x1", "x2"], k=3, weight="w")
    pairs = engine.pairs_frame(frame, question)
    by_donor = pairs.group_by("nnw_donor").agg(pl.col("nnw_weight").sum()).sort("nnw_donor")
    used = [weight for weight in engine.weights(frame, question) if weight]
    assert by_donor["nnw_weight"].to_list() == pytest.approx(used)
    total = pairs["nnw_weight"].dot(pairs["y"] * pairs["x1"])
    assert total == pytest.approx(engine.value(frame, question, (y * x1).sum()))


@pytest.mark.slow
@given(strategies.matches_for_pairs())
def test_pairs_follow_the_reference(case):
    for engine in ENGINES:
        assert_lists_the_reference_pairs(engine, *case)
