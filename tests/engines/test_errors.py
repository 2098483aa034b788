"""Bad input and input past a limit get an error that names the cause."""

import polars as pl
import pytest

import nnquery
from nnquery import _limits
from tests.engines.adapters import as_polars, as_sql
from tests.engines.comparing import ignore_match_warnings
from tests.engines.tables import BY_X, T, table
from tests.reference.expressions import ROWS, Aggregate, columns
from tests.reference.questions import missing, onto

x, y = columns("x y")
PEOPLE = T.rename({"x": "height", "y": "income"}).with_columns(region=pl.lit("a"), survey=1)


@pytest.mark.parametrize(
    ("question", "nearest"),
    [
        (missing("incme", on=["height"]), "income"),
        (missing("income", on=["hieght"]), "height"),
        (missing("income", exact=["regoin"]), "region"),
        (missing("income", on=["height"], weight="survy"), "survey"),
        (missing("income", on=["height"], scale="mahalanobi"), "mahalanobis"),
        (missing("income", on=["height"], unmatched="dorp"), "drop"),
        (missing("income", on=["height"], keys="donors"), "donor"),
        (missing("income", on=["height"], max_distanse=1), "max_distance"),
        (missing("income", on=["height"]).with_intervals(target="populaton"), "population"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_misspelling_gets_the_nearest_name(engine, question, nearest):
    with pytest.raises(nnquery.NNQueryError, match=f"Did you mean .{nearest}."):
        engine.value(PEOPLE, question, ROWS)


@pytest.mark.parametrize(
    ("option", "value"),
    [("k", 0), ("k", -1), ("k", 1.5), ("k", "two"), ("max_distance", -1), ("debias", "no")],
)
def test_an_option_out_of_range(engine, option, value):
    with pytest.raises(nnquery.InputError, match=rf"\b{option}\b"):
        engine.value(T, BY_X.using(**{option: value}), y.mean())


@pytest.mark.parametrize("level", [0, 1, 95, -0.5])
def test_a_confidence_level_out_of_range(engine, level):
    with pytest.raises(nnquery.InputError, match="level"):
        engine.value(T, BY_X.with_intervals(level=level), y.mean())


@pytest.mark.parametrize("bad", [None, float("nan"), -1.0, float("inf")])
@pytest.mark.parametrize("output", [y.mean(), ROWS], ids=["borrowed", "own"])
def test_a_survey_weight_that_is_not_a_weight(engine, bad, output):
    frame = T.with_columns(survey=pl.Series([1.0, bad, 1.0, 1.0, bad, 1.0, 1.0]))
    with pytest.raises(nnquery.InputError, match="survey") as error:
        engine.value(frame, BY_X.using(weight="survey"), output)
    error.match("2 rows")


def test_weighting_by_hand_is_told_that_it_is_done_already(engine):
    income, survey = columns("income survey")
    question = missing("income", on=["height"], weight="survey")
    with pytest.raises(nnquery.UnsupportedQueryError, match="uses already"):
        engine.value(PEOPLE, question, (income * survey).sum() / survey.sum())


@pytest.mark.parametrize("option", ["cluster", "strata"])
def test_a_field_of_a_design_points_to_the_design(engine, option):
    with pytest.raises(nnquery.InputError, match=r"nnquery\.Design"):
        engine.value(T, BY_X.using(**{option: "x"}), y.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": {"x": 2}}, "not a dictionary"),
        ({"on": pl.col("x")}, "add it to the table"),
        ({"weight": T["x"]}, "not an array of values"),
        ({"weight": T["x"].to_numpy()}, "not an array of values"),
        ({"debias": pl.col("x") > 0}, "true or false"),
        ({"auto_exact": T["x"] > 0}, "true or false"),
    ],
    ids=["dictionary", "expression", "series", "array", "flag expression", "flag series"],
)
def test_an_option_of_the_wrong_kind(options, message):
    with pytest.raises(nnquery.InputError, match=message):
        T.nnw.missing("y", **{"on": "x"} | options)


def test_a_flag_may_be_numpys():
    flag = (T["x"].to_numpy() >= 0).all()
    assert T.nnw.missing("y", on="x", auto_exact=flag).select(pl.col("y").mean()).item() == 25


def test_a_survey_weight_of_text(engine):
    with pytest.raises(nnquery.InputError, match="region"):
        engine.weights(PEOPLE, missing("income", on=["height"], weight="region"))


def test_donors_that_all_have_weight_zero_are_no_donors(engine):
    frame = T.with_columns(w=pl.col("y").is_null().cast(pl.Int8))
    with pytest.raises(nnquery.NNQueryError, match=r"\by\b"):
        engine.value(frame, BY_X.using(weight="w"), y.mean())


def test_a_covariate_that_has_no_distance(engine):
    with pytest.raises(nnquery.NNQueryError, match="nested"):
        engine.value(
            T.with_columns(nested=pl.concat_list("x")), missing("y", on=["nested"]), y.mean()
        )


@pytest.mark.parametrize(
    "options", [{"keys": "donor"}, {"auto_exact": False}, {"unmatched": "null"}], ids=str
)
def test_weights_refuse_the_options_of_a_query(engine, options):
    with pytest.raises(nnquery.NNQueryError, match=next(iter(options))):
        engine.weights(T, BY_X.using(**options))


def test_onto_needs_the_covariates_in_both_tables(engine):
    recipients = T[3:].select(other="x")
    with pytest.raises(nnquery.NNQueryError, match=r"\bx\b"):
        engine.value((T[:3], recipients), onto(on=["x"]), y.mean())


@pytest.mark.parametrize("name", ["first", "last", "product"])
def test_an_aggregate_with_no_weighted_form_is_refused(engine, name):
    with pytest.raises(nnquery.UnsupportedQueryError, match=name):
        engine.value(T, BY_X, Aggregate(name, (y,)))


@pytest.mark.parametrize("output", [y, y + 1, x], ids=as_sql)
def test_no_query_returns_a_filled_in_table(engine, output):
    with pytest.raises(nnquery.UnsupportedQueryError):
        engine.frame(T, BY_X.select(filled=output)).rows()  # In Polars, it is still a query.


@pytest.mark.parametrize(
    ("in_polars", "in_sql"),
    [
        (as_polars(y).n_unique(), "count(DISTINCT y)"),
        (as_polars(y).unique().sum(), "sum(DISTINCT y)"),
        (as_polars(y).implode(), "list(y)"),
        (as_polars(y).mean().over("x"), "avg(y) OVER (PARTITION BY x)"),
    ],
    ids=["distinct count", "distinct sum", "list", "window"],
)
def test_what_would_go_unweighted_is_refused(engine, in_polars, in_sql):
    def ask():
        if engine.host == "polars":
            return T.nnw.missing("y", on=["x"]).select(in_polars)
        return engine.sql(f"SELECT {in_sql} FROM nnw_missing('{engine.load(T, 't')}', 'y', ['x'])")

    with pytest.raises(nnquery.UnsupportedQueryError):
        ask()


def test_the_limit_on_k(engine):
    assert engine.value(T, BY_X.using(k=_limits.K), y.mean()) == pytest.approx(80 / 3)
    with pytest.raises(nnquery.LimitError, match=f"{_limits.K:,}"):
        engine.value(T, BY_X.using(k=_limits.K + 1), y.mean())


def test_the_limit_on_covariates(engine):
    names = [f"x{number}" for number in range(_limits.COVARIATES + 1)]
    wide = T.with_columns(**dict.fromkeys(names, "x"))
    with pytest.raises(nnquery.LimitError, match=f"{_limits.COVARIATES:,}"):
        engine.value(wide, missing("y", on=names), y.mean())


def test_the_limit_on_nesting(engine):
    def nested(depth):
        return y if depth == 0 else nested(depth - 1) + 1

    assert engine.value(T, BY_X, nested(50).mean()) == 75
    with pytest.raises(nnquery.LimitError, match=f"{_limits.EXPRESSION_DEPTH:,}"):
        engine.value(T, BY_X, nested(_limits.EXPRESSION_DEPTH + 1).mean())


@ignore_match_warnings
def test_a_result_of_billions_of_rows_is_refused_before_it_is_built(engine):
    size = 50_000
    frame = table([(0, value) for value in range(size)], [0] * size, id=range(2 * size))
    question = BY_X.using(auto_exact=False).by("id", "y").select(share=ROWS)
    with pytest.raises(nnquery.LimitError):
        engine.frame(frame, question)


def test_onto_does_not_guess_the_zone_of_a_time(engine):
    local = T.with_columns(pl.col("x").cast(pl.Int64).cast(pl.Datetime("us")))
    zoned = local.select(pl.col("x").dt.replace_time_zone("Asia/Tokyo"))
    with pytest.raises(nnquery.InputError, match="in the donors' table"):
        engine.value((local, zoned), onto(on=["x"]), y.mean())
