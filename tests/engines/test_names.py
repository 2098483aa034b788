"""A column's name is only a name."""

import polars as pl
import pytest

import nnquery
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import BY_X, T
from tests.reference.expressions import Column, columns
from tests.reference.questions import missing

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]

(y,) = columns("y")
AWKWARD = [
    "two words",
    'say "when"',
    "it's",
    "a; DROP TABLE people; --",
    "sub-total",
    "Solar.R",
    "größe €",
    "select",
    "50%{}$1?",
    "0",
    "weight",
    "nnw_weight",
    "len",
    "literal",
    "value_se",
]
ROLES = ["x", "y", "g", "s", "w"]
FRAME = T.with_columns(g=pl.lit("a"), s=True, w=pl.Series([1, 1, 1, 3, 1, 1, 1]))


@pytest.mark.parametrize("first", range(len(AWKWARD)), ids=AWKWARD)
def test_any_name_serves_in_any_role(engine, first):
    names = dict(zip(ROLES, (AWKWARD * 2)[first:], strict=False))
    x, y, g, s, w = names.values()
    question = missing(y, on=[x], exact=[s], weight=w).where(Column(x) < 3).by(g)
    question = question.select(**{y: Column(y).sum(), x: Column(x).max()})
    assert engine.groups(FRAME.rename(names), question) == {("a",): {y: 70, x: 1.2}}


def test_names_survive_intervals_and_weights(engine):
    x, y = AWKWARD[1:3]
    frame = T.rename({"x": x, "y": y})
    question = missing(y, on=[x])
    result = engine.frame(frame, question.with_intervals().select(**{x: Column(y).mean()}))
    assert result.columns == [x, f"{x}_se", f"{x}_low", f"{x}_high"]
    assert engine.weights_frame(frame, question).columns == [x, y, "nnw_weight"]


def test_a_column_called_nnw_weight_is_never_taken_for_ours(engine):
    frame = T.with_columns(nnw_weight=100)
    assert engine.value(frame, BY_X, y.sum()) == 100
    with pytest.raises(nnquery.NNQueryError, match="nnw_weight"):
        engine.weights(frame, BY_X)
