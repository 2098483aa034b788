"""Small tables whose answers were worked by hand. Each is a way that such tools go wrong."""

import io
import itertools

import polars as pl
import pytest

import nnquery
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import BY_X, T, table
from tests.reference.expressions import ROWS, columns, when
from tests.reference.questions import all_rows, missing

q, u, v, x, y = columns("q u v x y")
COUNT_AND_MEAN = BY_X.select(count=y.count(), mean=y.mean())


def test_the_worked_table(engine):
    question = BY_X.select(
        rows=ROWS, count=y.count(), sum=y.sum(), mean=y.mean(), var=y.var(), var_pop=y.var_pop()
    )
    assert list(engine.row(T, question).values()) == pytest.approx([4, 4, 100, 25, 300, 225])
    assert engine.value(T, BY_X, y.median()) == 20
    assert engine.weights(T, BY_X) == [1, 2, 1]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_equally_near_donors_share_in_any_row_order(engine, order):
    tied = table([(0, 10), (2, 30)], [1])[list(order)]
    assert engine.weights(tied, BY_X) == [0.5, 0.5]
    question = BY_X.select(mean=y.mean(), median=y.median(), var=y.var())
    assert engine.row(tied, question) == {"mean": 20, "median": 20, "var": None}


def test_a_text_outcome_is_shared_and_keeps_its_type(engine):
    tied = table([(0, "low"), (2, "high")], [1])
    frame = engine.frame(tied, BY_X.by("y").select(count=ROWS))
    assert sorted(frame.rows()) == [("high", 0.5), ("low", 0.5)]
    assert frame.schema == {"y": pl.String, "count": pl.Float64}


def test_ten_billion_tied_pairs_are_never_listed(engine):
    distinct = table([(1, 10), (2, 30)], [1.2])
    repeated = distinct[[0, 1, 2] * 100_000]
    question = BY_X.select(count=y.count(), mean=y.mean(), median=y.median())
    assert engine.row(repeated, question) == pytest.approx(
        {"count": 100_000, "mean": 10, "median": 10}
    )


def test_every_odd_year_splits_between_its_even_neighbours(engine):
    odd_years = range(1801, 2020, 2)
    years = table([(year, year) for year in range(1800, 2021, 2)], odd_years)
    groups = engine.groups(years, BY_X.by("x", "y").select(share=ROWS))
    assert groups == {(year, year + step): {"share": 0.5} for year in odd_years for step in (-1, 1)}


def test_a_filter_on_a_covariate_leaves_the_donors_whole(engine):
    assert engine.value(T, BY_X.where(x < 0.95), y.mean()) == 15


def test_a_filter_on_the_missing_column_reads_the_borrowed_value(engine):
    assert engine.row(T, COUNT_AND_MEAN.where(y > 15)) == {"count": 3, "mean": 30}
    assert engine.value(T, BY_X.where(y > 15), ROWS) == 3


def test_a_filter_that_keeps_nothing(engine):
    assert engine.row(T, COUNT_AND_MEAN.where(x > 99)) == {"count": 0, "mean": None}


def test_a_null_argument_leaves_both_the_sum_and_the_count(engine):
    assert engine.value(T, BY_X, when(y.eq(10), None, y).mean()) == 30


def test_a_product_with_an_unmatched_column_needs_donor_keys(engine):
    with_q = T.with_columns(q=pl.Series([1, 2, 3, 9, 9, 9, 9]))
    with pytest.raises(nnquery.UnsupportedQueryError, match=r"\bq\b") as refusal:
        engine.value(with_q, BY_X, (y * q).sum())
    assert all(remedy in str(refusal.value) for remedy in ("exact", "on", "donor"))
    assert engine.value(with_q, BY_X.using(keys="donor"), (y * q).sum()) == 10 + 2 * 40 + 150


def test_donor_keys_filter_on_the_donors_row(engine):
    question = COUNT_AND_MEAN.using(keys="donor").where(x < 0.95)
    assert engine.row(T, question) == {"count": 1, "mean": 10}
    assert engine.value(T, question, ROWS) == 1


def test_the_borrowed_values_alone_can_be_scaled(engine):
    what_if = when(y.is_null(), 0.9 * y, y).sum()
    assert engine.value(T, all_rows("y", on=["x"]), what_if) == pytest.approx(170)


def test_recipients_beyond_every_donor_warn(engine):
    far = T.with_columns(x=pl.col("x") + 100 * pl.col("y").is_null())
    with pytest.warns(nnquery.MatchWarning, match=r"\bx\b"):
        assert engine.value(far, BY_X, y.mean()) == 50


def test_a_known_column_picks_the_donor(engine):
    partly_known = pl.DataFrame({"x": [0, 0, 0], "u": [1, 9, 8], "v": [10, 90, None]})
    question = missing(["u", "v"], on=["x"]).select(ratio=(v / u).mean(), product=(u * v).mean())
    assert engine.row(partly_known, question) == pytest.approx({"ratio": 90 / 8, "product": 720})


def test_a_large_offset_does_not_cancel_the_variance(engine):
    assert engine.value(T.with_columns(pl.col("y") + 1e9), BY_X, y.var()) == pytest.approx(
        300, rel=1e-9
    )


@pytest.mark.parametrize("row", [0, 6], ids=["donor", "recipient"])
@pytest.mark.parametrize("infinity", [float("inf"), float("-inf")])
def test_an_infinite_covariate_is_an_error(engine, row, infinity):
    broken = T.with_columns(T["x"].clone().scatter(row, infinity))
    with pytest.raises(nnquery.NNQueryError, match=r"\bx\b") as error:
        engine.value(broken, BY_X, y.mean())
    assert "1 row" in str(error.value)


@pytest.mark.parametrize(
    "unused",
    [
        pl.lit(None).alias("empty"),
        pl.lit(None, pl.Float64).alias("empty"),
        pl.int_range(7).alias("w"),
        pl.int_range(7).alias("weight"),
    ],
    ids=["untyped nulls", "float nulls", "w", "weight"],
)
def test_an_unused_column_changes_nothing(engine, unused):
    assert engine.value(T.with_columns(unused), BY_X, y.mean()) == 25


def test_nan_is_missing(engine):
    with_nan = T.with_columns(pl.col("y").cast(pl.Float64).fill_null(float("nan")))
    assert engine.row(with_nan, COUNT_AND_MEAN) == {"count": 4, "mean": 25}
    assert engine.value(with_nan, all_rows("y", on=["x"]).where(y.is_null()), ROWS) == 4


def test_recipients_hand_over_their_survey_weights(engine):
    weighted = T.with_columns(w=pl.Series([1, 1, 1, 3, 1, 1, 1]))
    question = BY_X.using(weight="w").select(sum=y.sum(), mean=y.mean())
    assert engine.row(weighted, question) == pytest.approx({"sum": 120, "mean": 20})


@pytest.mark.parametrize(
    ("frame", "question", "message"),
    [
        (T.with_columns(y=pl.lit(None, pl.Float64)), BY_X, r"\by\b"),
        (T.with_columns(y=None), BY_X, r"\by\b"),
        (T, missing("y", on=["x", "y"]), r"\by\b"),
        (T, missing("y", on=["x"], exact=["y"]), r"\by\b"),
        (T, missing("y"), r"\bon\b.*\bexact\b"),
    ],
    ids=["no donor", "no donor and no type", "y in on", "y in exact", "nothing to match on"],
)
def test_a_match_that_cannot_be_made_is_an_error(engine, frame, question, message):
    with pytest.raises(nnquery.NNQueryError, match=message):
        engine.value(frame, question, y.mean())


def test_a_stratum_with_no_donor(engine):
    strata = table([(0, 10)], [1, 1], g=["a", "a", "b"])
    question = BY_X.using(exact=["g"])
    with pytest.warns(nnquery.MatchWarning, match=r"""['"]b['"]|= ?b\b"""):
        groups = engine.groups(strata, question.by("g").select(mean=y.mean(), count=ROWS))
    assert groups == {("a",): {"mean": 10, "count": 1}, ("b",): {"mean": None, "count": 1}}
    with pytest.warns(nnquery.MatchWarning):
        assert engine.value(strata, question.using(unmatched="drop"), y.mean()) == 10


@pytest.mark.parametrize(
    ("text", "column", "cause", "reader_option"),
    [
        ("x;y\n0;10\nNA;20\n5;50\n4;\n", "x", "NA", "null_values|nullstr"),
        ("x;y\n0;10\n1;20\n5;50\n4;NA\n", "y", "NA", "null_values|nullstr"),
        ("x;y\n0,5;10\n1,5;20\n5;50\n4,25;\n", "x", "comma", "decimal_(comma|separator)"),
        ("x;y\n0;10,5\n1;20,5\n5;50\n4;\n", "y", "comma", "decimal_(comma|separator)"),
    ],
    ids=["NA in x", "NA in y", "commas in x", "commas in y"],
)
def test_numbers_read_as_text_are_an_error(engine, text, column, cause, reader_option):
    misread = pl.read_csv(io.StringIO(text), separator=";")
    with pytest.raises(nnquery.NNQueryError, match=rf"\b{column}\b") as error:
        engine.value(misread, BY_X, y.count())
    error.match(cause)
    error.match(reader_option)


def test_na_among_words_is_a_level(engine):
    countries = table([("NA", 1), ("ZA", 2), ("BW", 3)], ["NA", "NA", "BW"])
    assert engine.weights(countries, BY_X) == [2, 0, 1]


@ignore_reliability_warnings
def test_more_recipients_do_not_make_three_donors_precise(engine):
    question = BY_X.with_intervals().select(mean=y.mean())
    few = engine.row(T, question)
    many = engine.row(pl.concat([T[:3], *[T[3:]] * 1_000]), question)
    assert few["mean"] == pytest.approx(many["mean"]) == 25
    assert few["mean_se"] > many["mean_se"] > few["mean_se"] / 2


@ignore_match_warnings
def test_one_donor_gives_an_estimate_and_no_interval(engine):
    question = BY_X.with_intervals().select(mean=y.mean())
    with pytest.warns(nnquery.ReliabilityWarning, match=r"(one|1|single) donor"):
        row = engine.row(table([(0, 10)], [0, 0]), question)
    assert row == {"mean": 10, "mean_se": None, "mean_low": None, "mean_high": None}
