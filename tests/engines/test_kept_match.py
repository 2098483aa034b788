"""`nnquery.fit`: a match that is made once and asked often."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import nnquery
from tests.engines import strategies
from tests.engines.adapters import MatchEngine, PolarsEngine
from tests.engines.comparing import (
    assert_all_agree,
    assert_lists_the_reference_pairs,
    assert_same,
    ignore_match_warnings,
    ignore_reliability_warnings,
)
from tests.engines.tables import T, simulated
from tests.reference.expressions import ROWS, columns, when
from tests.reference.questions import all_rows, missing

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]

g, w, x1, y = columns("g w x1 y")
MEAN = pl.col("y").mean()
PEOPLE = simulated(400, 2, seed=6, shift=0.4).with_columns(pl.col("x2").round(0))
OPTIONS = {
    "plain": {"on": ["x1", "x2"]},
    "weighted": {"on": ["x1", "x2"], "k": 3, "weight": "w", "scale": "mahalanobis"},
    "corrected": {"on": ["x1", "x2"], "exact": ["g"], "k": 2, "debias": True},
    "textbook": {"on": ["x2"], "keys": "donor"},
}


def questions(options):
    """They differ in what a match could wrongly keep: strata, corrected rows and intervals."""
    recipients, everyone = missing("y", **options), all_rows("y", **options)
    return [
        recipients.select(rows=ROWS, mean=y.mean()),
        recipients.where(x1 < 0).with_intervals().select(mean=y.mean()),
        recipients.where(x1 > 0).with_intervals().select(mean=y.mean()),
        everyone.by("g").with_intervals(target="population").select(median=y.median()),
        everyone.where(w > 1).select(sum=y.sum()),
        everyone.where(w > 2).select(sum=y.sum()),
        everyone.by(high=y > 1).with_intervals().select(it=when(g.eq("a"), y, 0).mean()),
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("name", OPTIONS)
def test_questions_in_any_order_equal_the_one_shot_ones(name):
    asked = questions(OPTIONS[name])
    expected = [PolarsEngine().outcome(PEOPLE, question) for question in asked]
    kept = MatchEngine(nnquery.fit(PEOPLE, "y", **OPTIONS[name]))
    cases = list(zip(asked, expected, strict=True))
    for question, one_shot in cases + cases[::-1]:
        outcome = kept.outcome(PEOPLE, question)
        assert_same(outcome.groups, one_shot.groups)
        assert [str(each.message) for each in outcome.warnings] == [
            str(each.message) for each in one_shot.warnings
        ]


@pytest.mark.parametrize("rows", ["missing", "all"])
@pytest.mark.parametrize("name", ["weighted", "corrected"])
def test_its_weights_equal_the_one_shot_ones(name, rows):
    expected = PEOPLE.nnw.weights("y", rows=rows, **OPTIONS[name])
    assert_frame_equal(PEOPLE.nnw.fit("y", **OPTIONS[name]).weights(rows=rows), expected)


@pytest.mark.slow
@given(st.one_of(strategies.queries_on_two_columns(), strategies.queries_with_rows_never_asked()))
def test_its_queries_follow_the_reference(case):
    assert_all_agree([MatchEngine()], *case)


@pytest.mark.slow
@given(strategies.queries_onto(fitted=True))
def test_onto_follows_the_reference(case):
    tables, question = case
    assert_all_agree([MatchEngine()], tables, question)
    assert_lists_the_reference_pairs(MatchEngine(), tables, question.using(unmatched="drop"))


def test_onto_uses_the_fitted_scale():
    """Among the donors `u` and `v` spread alike. The far row would make `u` count for nothing."""
    donors = pl.DataFrame({"u": [0, 3], "v": [0, 3], "y": [10, 20]})
    new = pl.DataFrame({"u": [0, 1_000], "v": [2, 0]})
    first = pl.col("y").filter(pl.col("u") == 0).mean()
    assert nnquery.fit(donors, "y", on=["u", "v"]).onto(new).select(first).item() == 10
    assert donors.nnw.onto(new, on=["u", "v"]).select(first).item() == 20


@pytest.mark.parametrize("scale", ["none", "standard", "mahalanobis", "learned"])
@pytest.mark.parametrize(("old", "new"), [(2023, 2030), ("north", "south"), (False, True)])
def test_new_values_of_what_was_constant_are_told_and_change_no_donor(scale, old, new):
    table = simulated(400, 1, seed=3).select("x1", "y")
    match = nnquery.fit(table.with_columns(c=pl.lit(old)), "y", on=["x1", "c"], scale=scale)
    rows = table.select("x1").head(100)
    with pytest.warns(nnquery.MatchWarning, match="100% of the recipients.*'c'"):
        found = match.onto(rows.with_columns(c=pl.lit(new))).select(MEAN).item()
    assert found == pytest.approx(match.onto(rows.with_columns(c=pl.lit(old))).select(MEAN).item())


def test_what_was_constant_counts_in_a_new_rows_distance():
    donors = pl.DataFrame({"x": [0, 1], "year": 2023, "y": [10, 20]})
    match = nnquery.fit(donors, "y", on=["x", "year"], scale="none")
    pairs = match.pairs(onto=pl.DataFrame({"x": [4], "year": 2027}))
    assert set(pairs["nnw_distance"]) == {5}


def test_onto_fills_a_gap_with_the_fitted_median():
    donors = pl.DataFrame({"x": [0, 1, 9], "y": [10, 20, 30]})
    new = pl.DataFrame({"x": [None, 9, 9, 9, 9]})
    weights = nnquery.fit(donors, "y", on="x").weights(onto=new)
    assert weights["nnw_weight"].to_list() == [0, 1, 4]


@pytest.mark.parametrize("scale", ["standard", "mahalanobis"])
def test_a_new_rows_donors_never_depend_on_the_other_new_rows(scale):
    match = nnquery.fit(PEOPLE, "y", on=["x1", "x2", "g"], k=2, scale=scale)
    january = simulated(30, 2, seed=7).drop("y").with_columns(month=1)
    # Another spread, gaps and a level that the fitted table never had.
    february = january.with_columns(
        x1=pl.col("x1") * 40, x2=pl.when(pl.col("w") > 1).then("x2"), g=pl.lit("0"), month=2
    )
    both = pl.concat([january, february])
    order = ["nnw_row", "nnw_donor"]
    alone = match.pairs(onto=january).sort(order)
    assert_frame_equal(match.pairs(onto=both).filter(month=1).sort(order), alone)
    by_month = dict(match.onto(both).group_by("month").agg(MEAN).rows())
    assert by_month[1] == pytest.approx(match.onto(january).select(MEAN).item())


def test_the_table_is_read_when_the_match_is_fitted(tmp_path):
    path = tmp_path / "people.parquet"
    T.write_parquet(path)
    match = nnquery.fit(pl.scan_parquet(path), "y", on="x")
    path.unlink()
    result = match.missing().filter(pl.col("x") < 0.95).select(MEAN)
    assert result.lazy().collect().item() == 15


def test_bad_input_is_refused_when_the_match_is_fitted():
    with pytest.raises(nnquery.NNQueryError, match="age"):
        nnquery.fit(T, "y", on="age")
    with pytest.raises(nnquery.NNQueryError, match=r"\bx\b"):
        nnquery.fit(T.with_columns(x=1 / pl.col("x")), "y", on="x")


def test_nothing_that_the_caller_holds_can_change_a_match():
    frame, on = T.clone(), ["x"]
    match = nnquery.fit(frame, "y", on=on)
    assert isinstance(match, nnquery.Match)
    frame[0, "y"] = 1_000
    on.append("y")
    match.weights()[0, "nnw_weight"] = 1_000
    match.onto(pl.DataFrame({"x": [5.0]})).select(MEAN)
    with pytest.raises(AttributeError):
        match.k = 3
    assert match.missing().select(MEAN).item() == 25
    assert match.weights()["nnw_weight"].to_list() == [1, 2, 1]


def test_threads_that_share_a_match_get_their_own_answers():
    asked = questions(OPTIONS["corrected"])
    expected = [PolarsEngine().groups(PEOPLE, question) for question in asked]
    kept = MatchEngine(nnquery.fit(PEOPLE, "y", **OPTIONS["corrected"]))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda question: kept.groups(PEOPLE, question), asked * 3))
    for answer, one_shot in zip(answers, expected * 3, strict=True):
        assert_same(answer, one_shot)


@pytest.mark.parametrize("used", [False, True])
def test_a_match_can_be_sent_to_a_worker(used):
    asked = questions(OPTIONS["weighted"])
    match = nnquery.fit(PEOPLE, "y", **OPTIONS["weighted"])
    if used:
        MatchEngine(match).groups(PEOPLE, asked[3])
    copy = pickle.loads(pickle.dumps(match))
    for question in asked:
        assert_same(
            MatchEngine(copy).groups(None, question), PolarsEngine().groups(PEOPLE, question)
        )
    new = PEOPLE.drop("y").head(20)
    assert_frame_equal(copy.weights(onto=new), match.weights(onto=new))


@pytest.mark.filterwarnings("error::nnquery.MatchWarning")
@pytest.mark.parametrize("options", [{"on": ["x1", "z"]}, {"on": "x1", "scale": "learned"}])
@pytest.mark.parametrize("form", [pl.DataFrame.clone, pl.DataFrame.lazy], ids=["eager", "lazy"])
def test_values_of_new_rows_that_would_inform_a_fitted_row_are_warned_of(options, form):
    table = PEOPLE.with_columns(z=pl.when(pl.int_range(pl.len()) % 7 > 0).then("x2"))
    match, new = table.nnw.fit(["y", "z"], **options), table.drop("y")
    for ask in (match.onto, lambda rows: match.weights(onto=rows)):
        with pytest.warns(nnquery.MatchWarning, match="have values of 'z', but are not matched"):
            ask(form(new))
    for silent in (new.drop("z"), new.with_columns(z=None)):
        match.onto(form(silent))
    table.nnw.fit(["y", "z"], on="x1").onto(form(new))
