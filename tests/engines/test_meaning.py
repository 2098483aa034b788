"""What filters and keys mean: strata, unmatched recipients, several columns and `onto`."""

import polars as pl
import pytest

import nnquery
from tests.engines.comparing import assert_same, ignore_match_warnings
from tests.engines.tables import BY_X, T, simulated, table
from tests.reference.expressions import ROWS, columns, when
from tests.reference.questions import all_rows, missing, onto

pytestmark = ignore_match_warnings

g, job, q, u, v, x, x1, y = columns("g job q u v x x1 y")

# Each recipient's nearest donor has the other kind of job.
WAGES = table([(0, 100), (10, 40)], [1, 9], job=["full", "part", "part", "full"])
# The last recipient has no donor in its stratum.
STRANDED = table([(0, 10), (4, 30)], [1, 3, 2], g=["a", "a", "a", "a", "b"])
WITHIN_G = BY_X.using(exact=["g"])


def test_an_unmatched_key_or_filter_becomes_a_stratum(engine):
    assert engine.values(WAGES, BY_X.by("job"), y.mean()) == {"full": 100, "part": 40}
    assert engine.value(WAGES, BY_X.where(job.eq("part")), y.mean()) == 40
    assert engine.value(WAGES, BY_X, y.mean().where(job.eq("part"))) == 40


def test_without_auto_exact_a_key_only_selects(engine):
    question = BY_X.using(auto_exact=False).by("job")
    assert engine.values(WAGES, question, y.mean()) == {"full": 40, "part": 100}


def test_the_stratum_is_the_expressions_value_and_not_the_columns(engine):
    frame = table([(0, 1), (5, 2), (9, 3)], [0], q=[0, 7, 8, 8])
    assert engine.value(frame, BY_X.where(q > 1), y.mean()) == 2


def test_beside_a_recipient_test_the_column_is_the_stratum(engine):
    frame = table([(0, 1), (5, 2), (9, 3)], [0], q=[0, 7, 8, 8])
    assert engine.value(frame, BY_X.where(y.is_not_null() | (q > 1)), y.mean()) == 3


def test_filters_are_split_at_their_ands(engine):
    frame = table([(0, 1), (5, 2), (9, 3)], [4], q=[1, 1, 0, 1])
    assert engine.value(frame, BY_X.where((x < 4.5) & (q > 0) & (y > 0)), y.mean()) == 2


def test_one_output_shares_its_strata_and_separate_outputs_do_not(engine):
    frame = WAGES.head(3).vstack(WAGES[2])
    part_time = y.sum().where(job.eq("part"))
    question = BY_X.select(share=part_time / y.sum(), part=part_time, whole=y.sum())
    assert engine.row(frame, question) == {"share": 1, "part": 80, "whole": 200}


def test_the_scale_is_taken_before_any_filter(engine):
    frame = pl.DataFrame(
        {"u": [3, 0, 0, 1_000], "v": [0, 1, 0, 0], "q": [1, 1, 1, 0], "y": [10, 20, None, None]}
    )
    assert engine.value(frame, missing("y", on=["u", "v"]).where(q > 0), y.mean()) == 10


def test_recipient_tests_split_all_rows_into_observed_and_borrowed(engine):
    question = all_rows("y", on=["x"]).by(lacks=y.is_null()).select(rows=ROWS, sum=y.sum())
    assert engine.groups(T, question) == {
        (False,): {"rows": 3, "sum": 80},
        (True,): {"rows": 4, "sum": 100},
    }


def test_an_own_output_under_a_borrowed_filter_keeps_its_values(engine):
    assert engine.value(T, BY_X.where(y > 15), x.sum()) == pytest.approx(0.9 + 1.2 + 4)
    with pytest.raises(nnquery.UnsupportedQueryError, match=r"\bq\b"):
        engine.value(T.with_columns(q=1), BY_X.where(y > 15), q.sum())


def test_donor_keys_change_nothing_without_an_own_filter_or_key(engine):
    frame = simulated(100, 2, seed=0)
    question = all_rows("y", on=["x1", "x2"], k=2).where(y > 0).by(high=y > 2)
    question = question.select(rows=ROWS, mean=y.mean(), cov=y.cov(x1))
    assert_same(engine.groups(frame, question.using(keys="donor")), engine.groups(frame, question))


def test_an_unmatched_recipient_counts_and_nulls_what_is_borrowed(engine):
    question = WITHIN_G.select(rows=ROWS, x=x.sum(), count=y.count(), sum=y.sum(), max=y.max())
    with pytest.warns(nnquery.MatchWarning, match=r"(?s)33(\.3)?%.*drop"):
        row = engine.row(STRANDED, question)
    assert row == {"rows": 3, "x": 6, "count": None, "sum": None, "max": None}


def test_an_unmatched_recipient_nulls_every_group_that_it_might_have_joined(engine):
    question = WITHIN_G.by(near=x < 1.5, high=y > 20).select(rows=ROWS)
    groups = engine.groups(STRANDED, question)
    assert groups[True, False] == {"rows": 1}
    assert groups[False, True] == {"rows": None}


def test_a_dropped_recipient_leaves_the_own_outputs_too(engine):
    question = WITHIN_G.using(unmatched="drop").select(rows=ROWS, x=x.sum(), sum=y.sum())
    with pytest.warns(nnquery.MatchWarning):
        assert engine.row(STRANDED, question) == {"rows": 2, "x": 4, "sum": 40}


def test_a_dropped_recipient_stays_in_the_outputs_that_match_it(engine):
    question = BY_X.using(unmatched="drop")
    question = question.select(rows=ROWS, count=y.count(), b=y.count().where(g.eq("b")))
    assert engine.row(STRANDED, question) == {"rows": 2, "count": 3, "b": 0}


@pytest.mark.parametrize("unmatched", ["null", "drop", "raise"])
def test_an_unmatched_recipient_that_the_filters_remove_does_not_matter(engine, unmatched):
    question = WITHIN_G.using(unmatched=unmatched).where(g.eq("a")).select(mean=y.mean())
    outcome = engine.outcome(STRANDED, question)
    assert outcome.groups == {(): {"mean": 20}}
    assert not outcome.warnings


def test_an_unmatched_recipient_can_be_an_error(engine):
    with pytest.raises(nnquery.NNQueryError, match=r"\b1 (row|recipient|of)"):
        engine.value(STRANDED, WITHIN_G.using(unmatched="raise"), y.mean())


def test_weights_refuse_a_shortfall_unless_asked_to_drop_it(engine):
    with pytest.raises(nnquery.NNQueryError, match="drop"):
        engine.weights(STRANDED, WITHIN_G)
    with pytest.warns(nnquery.MatchWarning):
        assert engine.weights(STRANDED, WITHIN_G.using(unmatched="drop")) == [1, 1]


TWO_COLUMNS = pl.DataFrame(
    {"x": [0, 10, 1, 2, 9], "u": [1, 2, 7, None, None], "v": [10, 20, None, 70, None]}
)


def test_each_output_borrows_only_the_columns_that_it_reads(engine):
    question = missing(["u", "v"], on=["x"]).select(rows=ROWS, u=u.sum(), v=v.sum())
    assert engine.row(TWO_COLUMNS, question) == {"rows": 3, "u": 7 + 7 + 2, "v": 40 + 70 + 20}


def test_weights_treat_every_listed_column_as_read(engine):
    donors = engine.weights_frame(TWO_COLUMNS, missing(["u", "v"], on=["x"]))
    assert donors.select("x", "nnw_weight").rows() == [(0, 2), (10, 1)]


def test_onto_takes_every_row_of_the_second_table_as_a_recipient(engine):
    labelled, unlabelled = T[:3], T[3:]
    question = onto(on=["x"]).select(rows=ROWS, mean=y.mean(), x=x.sum())
    for recipients in (unlabelled, unlabelled.drop("y")):
        assert engine.row((labelled, recipients), question) == pytest.approx(
            {"rows": 4, "mean": 25, "x": 6.2}
        )


def test_onto_leaves_out_a_donor_only_where_it_lacks_the_value(engine):
    donors = pl.DataFrame({"x": [0, 5], "u": [None, 1], "v": [2, 3]})
    question = onto(on=["x"]).select(rows=ROWS, u=u.mean(), v=v.mean())
    assert engine.row((donors, pl.DataFrame({"x": [0]})), question) == {"rows": 1, "u": 1, "v": 2}


def test_onto_selects_by_a_column_that_only_the_recipients_have(engine):
    recipients = T[3:].select("x", g=pl.Series(["a", "a", "b", "b"]))
    assert engine.values((T[:3], recipients), onto(on=["x"]).by("g"), y.mean()) == {
        "a": 15,
        "b": 35,
    }


def test_onto_matches_columns_of_different_types_by_value(engine):
    donors = pl.DataFrame(
        {"x": [0, 1], "g": pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])), "y": [10, 20]}
    )
    recipients = pl.DataFrame({"x": [0.6], "g": ["a"]})
    assert engine.value((donors, recipients), onto(on=["x"]), y.mean()) == 20
    assert engine.value((donors, recipients), onto(on=["x"], exact=["g"]), y.mean()) == 10


def test_onto_takes_a_weight_that_only_the_recipients_have(engine):
    recipients = T[3:].select("x", w=pl.Series([3, 1, 1, 1]))
    assert engine.value((T[:3], recipients), onto(on=["x"], weight="w"), y.sum()) == pytest.approx(
        120
    )


def test_the_unit_of_the_recipients_weight_does_not_move_a_mean(engine):
    frame = simulated(200, 2, seed=5)
    donors = frame.drop_nulls("y").drop("w")
    recipients = frame.filter(pl.col("y").is_null()).with_columns(pl.col("x1") / 5)
    question = onto(on=["x1", "x2"], weight="w")
    mean = engine.value((donors, recipients), question, y.mean())
    in_thousands = recipients.with_columns(pl.col("w") * 1_000)
    assert engine.value((donors, in_thousands), question, y.mean()) == pytest.approx(
        mean, rel=1e-12
    )


def test_a_what_if_finds_the_shift_at_which_a_conclusion_tips(engine):
    """Group a leads by 5. It lacks half its values and b a quarter, so -20 ties them."""
    frame = pl.DataFrame(
        {
            "g": ["a"] * 4 + ["b"] * 4,
            "x": [0, 1, 0, 1, 0, 1, 2, 1],
            "y": [20, 30, None, None, 10, 20, 30, None],
        }
    )

    def lead(shift):
        adjusted = when(y.is_null(), y + shift, y).mean()
        return adjusted.where(g.eq("a")) - adjusted.where(g.eq("b"))

    shifts = range(0, -31, -5)
    question = all_rows("y", on=["x"]).select(**{f"at {shift}": lead(shift) for shift in shifts})
    leads = list(engine.row(frame, question).values())
    assert leads == pytest.approx([5 + shift / 4 for shift in shifts])
    assert next(shift for shift, lead in zip(shifts, leads, strict=True) if lead < 1e-9) == -20


def test_a_dropped_group_is_not_revived_by_an_output_that_filters_it_out(engine):
    frame = table([(0, 5), (0, 1)], [0, 0], g=list("aaab"))
    question = BY_X.using(unmatched="drop").by("g")
    question = question.select(mean=y.mean(), sum=y.sum().where(g.eq("a")))
    assert engine.groups(frame, question) == {("a",): {"mean": 3, "sum": 3}}


def test_onto_warns_when_the_second_table_has_the_column_that_is_averaged(engine):
    second = table([(0, 7), (1, 9)], [4])
    outcome = engine.outcome((T.drop_nulls(), second), onto(on=["x"]).select(mean=y.mean()))
    assert outcome.groups[()]["mean"] == 8
    (message,) = outcome.messages(nnquery.MatchWarning)
    assert "Nothing is borrowed" in message
    assert "'y'" in message


def test_a_filter_on_one_aggregate_does_not_blur_the_strata_of_another(engine):
    """Each recipient is nearest to the donor with the other `u`, and must pass it over."""
    frame = table(
        [(0, 1), (9, 2), (0, 10), (9, 20)], [8, 1, 1], g=list("aabbabb"), u=[1, 0, 1, 0, 1, 0, 0]
    )
    share = y.sum().where(g.eq("a") & (u > 0)) / y.sum()
    assert engine.value(frame, BY_X, share) == pytest.approx(1 / (1 + 20 + 20))


def test_a_filter_guards_the_next_in_an_own_output(engine):
    frame = table([(0, 1)], [1, 2, 5], code=["1", "n/a", "1", "7"])
    if engine.host == "polars":
        code, own = pl.col("code"), pl.col("x")
        share = own.filter(code != "n/a", code.cast(pl.Int8) > 1).sum() / own.sum()
        result = frame.nnw.missing("y", on="x").select(share)
    else:
        result = engine.sql(f"""
            SELECT sum(x) FILTER (code <> 'n/a' AND code::INT > 1) / sum(x)
            FROM nnw_missing('{engine.load(frame, "t")}', 'y', ['x'])""")
    assert result.item() == 5 / 8
