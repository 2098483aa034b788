"""An index is the dear part of a match, so it is built once for all that is asked of it."""

from unittest.mock import Mock

import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import nnquery
from nnquery import shift
from nnquery._search import choice
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import simulated
from tests.shift.tables import curved, shifted

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]

PEOPLE = simulated(400, 2, seed=6)
PLANE = ["x1", "x2"]
x1, y = pl.col("x1"), pl.col("y")


@pytest.fixture
def built(monkeypatch):
    """Called once for each index that is built."""
    monkeypatch.setattr(choice, "builder_for", spy := Mock(wraps=choice.builder_for))
    return spy


@pytest.mark.parametrize("debias", [False, True])
def test_questions_that_add_no_stratum_share_the_fitted_index(built, debias):
    match = nnquery.fit(PEOPLE, "y", on=PLANE, debias=debias)
    match.missing().select(y.mean())
    match.all_rows().filter(x1 > 0).with_intervals().group_by(y > 1).agg(total=(x1 * y).sum())
    match.onto(PEOPLE.drop("y").head(50)).select(y.median())
    match.weights(rows="all")
    match.pairs()
    match.missing().diagnose()
    assert built.call_count == 1


def test_added_strata_are_searched_once(built):
    match = nnquery.fit(PEOPLE, "y", on=PLANE)
    match.missing().select(y.mean())
    match.missing().group_by("g").agg(y.mean())
    assert built.call_count == 2
    match.all_rows().with_intervals().group_by("g").agg(y.median())
    match.missing().select(y.sum())
    assert built.call_count == 2


def test_the_kept_strata_are_bounded(built):
    match = nnquery.fit(PEOPLE.head(100).with_row_index(), "y", on=PLANE)
    for first in [*range(10, 80), 10]:
        before = built.call_count
        match.missing().filter(pl.col("index") > first).select(y.mean())
    assert built.call_count == before + 1


@pytest.mark.parametrize("debias", [False, True])
def test_a_report_and_all_its_plots_build_one_index(built, debias):
    report = PEOPLE.nnw.missing("y", on=PLANE, debias=debias).diagnose()
    str(report), report.matches()
    report.plot.balance(), report.plot.distances(), report.plot.outcome()
    report.plot.weights("x1", "y")
    assert built.call_count == 1


@pytest.mark.parametrize("debias", [False, True])
def test_several_scores_under_shift_build_one_index(built, debias):
    source, target = shifted()
    model = LinearRegression().fit(source, curved(source))
    scores = ["neg_mean_squared_error", "neg_mean_absolute_error", "r2"]
    shift.estimate_score(model, source, curved(source), target, scoring=scores, debias=debias)
    assert built.call_count == 1
