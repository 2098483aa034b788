"""Donors stand in for recipients in a model's complete columns, so those must be balanced."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import nnquery
from nnquery import _limits
from nnquery._execution import blocks
from nnquery._inference.bias import BiasSums
from nnquery._matching.matcher import Matcher

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
NUMBERS = [f"x{number}" for number in range(5)]
CORRECTED = pytest.mark.parametrize("options", [{"debias": True}, {"scale": "learned"}], ids=str)


def people(rows, flag_odds=0.0, seed=0):
    """A flag that goes with `x0`, and a value that goes missing by both."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(5, rows))
    flag = random.random(rows) < expit(0.8 * x[0] + flag_odds)
    y = (x[1] + x[2]) / 2 + 0.3 * flag + random.normal(size=rows)
    further = {"flag": flag, "y": y, "stratum": random.integers(50, size=rows).astype(str)}
    full = pl.DataFrame(dict(zip(NUMBERS, x, strict=True)) | further)
    is_hidden = random.random(rows) < expit(0.8 * x[0] + 1.5 * flag - 1.2)
    return full, full.with_columns(pl.when(pl.Series(~is_hidden)).then("y"))


def least_squares(table, outcome, predictors):
    matrix = table.select(pl.lit(1.0), *predictors).cast(pl.Float64).to_numpy()
    return np.linalg.lstsq(matrix, table[outcome].cast(pl.Float64).to_numpy())[0]


@CORRECTED
@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8])
def test_a_column_in_exact_keeps_its_slope_among_many_small_strata(options, dtype):
    full, table = people(8_000)
    query = table.cast({"flag": dtype}).nnw.all_rows(
        "y", on=NUMBERS, exact=["flag", "stratum"], **options
    )
    found = query.regress("flag", ["x0", "y"])["estimate"]
    assert found[:2].to_list() == pytest.approx(
        least_squares(full, "flag", ["x0", "y"])[:2], abs=0.003
    )


@CORRECTED
def test_a_rare_flag_keeps_its_slope(options):
    full, table = people(12_000, flag_odds=-3.6, seed=1)
    assert table.drop_nulls()["flag"].mean() < 0.025
    found = table.nnw.all_rows("y", on=[*NUMBERS, "flag"], **options).regress("x0", ["flag", "y"])
    expected = least_squares(full, "x0", ["flag", "y"])[1]
    assert found["estimate"][1] == pytest.approx(expected, abs=0.01)


@CORRECTED
def test_a_skewed_predictor_keeps_its_slope(options):
    full, table = (t.with_columns(pl.col("x0").exp()) for t in people(10_000, -1.5, seed=2))
    found = table.nnw.all_rows("y", on=[*NUMBERS, "flag"], **options).regress("flag", ["x0", "y"])
    expected = least_squares(full, "flag", ["x0", "y"])[1]
    assert found["estimate"][1] == pytest.approx(expected, rel=0.02)


def test_one_far_recipient_does_not_bend_a_slope():
    _, table = people(3_000)
    donor, recipient = (table["y"].is_null().eq(lacks).arg_true()[0] for lacks in (False, True))
    x1, y = table["x1"].scatter([donor, recipient], [7, 30]), table["y"].scatter(donor, 3.5)
    query = table.with_columns(x1, y).nnw.all_rows("y", on=NUMBERS, scale="learned")
    with warnings.catch_warnings(action="ignore", category=nnquery.MatchWarning):
        assert query.regress("y", ["x1", "x2"])["se"][1] < 0.04


def test_few_donors_still_balance_the_products_of_numbers():
    """Those of the flags would take the basis past what the donors can carry."""
    random = np.random.default_rng(1)
    flags = {f"flag{number}": random.random(700) < 0.5 for number in range(8)}
    table = people(700)[1].with_columns(**flags)
    predictors = ["x1", *flags]
    query = table.nnw.all_rows("y", on=["x0", *predictors], debias=True)
    plain = table.nnw.weights("y", on=["x0", *predictors], debias=True, rows="all")
    rooted = plain.select(pl.lit(1.0), *predictors, "y").cast(pl.Float64).to_numpy()
    rooted = rooted * np.sqrt(plain["nnw_weight"].to_numpy())[:, None]
    expected = np.linalg.lstsq(rooted[:, :-1], rooted[:, -1])[0]
    assert query.regress("y", predictors)["estimate"].to_list() == pytest.approx(expected, abs=0.01)


def test_two_flags_that_only_recipients_have_together_do_not_fail_the_raking():
    _, table = people(4_000)
    is_both = pl.col("y").is_null() & (pl.int_range(4_000) < 20)
    table = table.with_columns(other=~pl.col("flag") & (pl.col("x3") > 0) | is_both)
    assert table.filter("flag", "other").height > 2
    query = nnquery.all_rows(table, "y", on=["x1", "flag", "other"], debias=True)
    with warnings.catch_warnings(action="error"):
        found = query.regress("y", ["x1", "flag", "other"])
    assert found["estimate"][1] == pytest.approx(0.5, abs=0.1)


def concave(seed):
    """Pay rises and then falls with age, and the old hide it more."""
    random = np.random.default_rng(seed)
    age, *others = random.uniform(-1.7, 1.7, (5, 6_000))
    flag = random.random(6_000) < 0.5
    y = 0.3 * age - age**2 + flag * age + 0.3 * random.normal(size=6_000)
    full = pl.DataFrame(dict(zip(NUMBERS, [age, *others], strict=True)) | {"flag": flag, "y": y})
    is_hidden = pl.Series(random.random(6_000) < expit(1.2 * age - 1))
    return full.filter(is_hidden), full.with_columns(pl.when(~is_hidden).then("y"))


def test_a_covariance_with_a_number_along_which_the_outcome_bends_is_corrected():
    errors = []
    for seed in range(6):
        hidden, table = concave(seed)
        query = table.nnw.missing("y", on=[*NUMBERS, "flag"], k=5, debias=True).with_intervals()
        found = query.select(c=pl.cov("x0", "y"))
        errors.append((found["c"] - hidden.select(pl.cov("x0", "y")).item()) / found["c_se"])
    assert abs(np.mean(errors)) < 1


def test_and_is_doubted_without_the_correction_which_takes_no_further_match():
    query = concave(0)[1].nnw.missing("y", on=[*NUMBERS, "flag"], k=5).with_intervals()
    with pytest.warns(nnquery.ReliabilityWarning, match="enough to bias"):
        query.select(pl.corr("x0", "y"))
    outputs = {"mean": pl.mean("y")} | {name: pl.corr(name, "y") for name in NUMBERS}
    plan = query.explain(**outputs)
    assert "match 1" in plan
    assert "match 2" not in plan


@pytest.mark.parametrize("first", [pl.mean("y"), pl.corr("x1", "y")])
def test_an_outputs_bias_is_judged_alike_beside_a_correlation(monkeypatch, first):
    query = concave(0)[1].nnw.missing("y", on=NUMBERS, k=20).with_intervals()
    biases, estimated = [], BiasSums.bias
    monkeypatch.setattr(BiasSums, "bias", lambda *a: biases.append(estimated(*a)) or biases[-1])
    query.select(first)
    query.select(first, r=pl.corr("x0", "y"))
    alone, beside, _ = biases
    assert beside == pytest.approx(alone)


def test_correlations_have_their_own_corrections_and_share_one_search(monkeypatch):
    query = concave(0)[1].nnw.missing("y", on=NUMBERS, debias=True)
    outputs = {"mean": pl.mean("y")} | {name: pl.corr(name, "y") for name in NUMBERS}
    alone = [query.select(each).item() for each in outputs.values()]
    searches, link = [], Matcher.link
    monkeypatch.setattr(Matcher, "link", lambda *given: searches.append(1) or link(*given))
    assert query.select(**outputs).row(0) == pytest.approx(alone, rel=1e-12)
    assert len(searches) == 1
    assert query.diagnose(**outputs).donors.equals(query.diagnose().donors)


def test_a_shared_index_counts_once_against_the_limit(monkeypatch):
    monkeypatch.setattr(blocks, "_FEW_PATTERNS", 2)
    monkeypatch.setattr(_limits, "INDEXED_VALUES", 10)
    query = concave(0)[1].nnw.missing("y", on=NUMBERS, debias=True)
    assert query.select(**{name: pl.corr(name, "y") for name in NUMBERS}).width == len(NUMBERS)


@pytest.mark.parametrize("k", [1, 5])
def test_every_spelling_of_a_slope_gives_the_same(k):
    table = concave(0)[1]
    source = f"nnw_missing('table', 'y', {[*NUMBERS, 'flag']}, k := {k}, debias := true)"
    slopes = "regr_slope(y, x0), regr_sxy(y, x0) / regr_sxx(y, x0), covar_pop(y, x0) / var_pop(x0)"
    model = table.nnw.missing("y", on=[*NUMBERS, "flag"], k=k, debias=True).regress("y", ["x0"])
    (found,) = nnquery.sql(f"SELECT {slopes} FROM {source}").fetchall()
    assert found == pytest.approx([model["estimate"][1]] * 3)


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
@pytest.mark.parametrize(
    ("rows", "predictors", "exact"),
    [(200, ["arm"], []), (200, ["arm"], ["arm"]), (800, NUMBERS, [])],
    ids=["flag", "flag in exact", "five numbers"],
)
def test_a_slope_survives_dropout_that_differs_along_its_column(rows, predictors, exact):
    errors = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        *x, interim, noise = random.normal(size=(7, rows))
        columns = dict(zip(NUMBERS, x, strict=True)) | {"arm": x[0] > 0}
        full = pl.DataFrame(columns).select(*predictors, interim=interim, y=interim + noise / 3)
        along = full[predictors[0]].cast(pl.Float64).to_numpy()
        is_hidden = random.random(rows) < expit(1.5 * along * interim - 0.5)
        table = full.with_columns(pl.when(pl.Series(~is_hidden)).then("y"))
        query = table.nnw.all_rows("y", on="*", exact=exact, scale="learned")
        found = query.regress("y", predictors)["estimate"][1]
        complete_cases = least_squares(table.drop_nulls(), "y", predictors)[1]
        errors.append(np.array([found, complete_cases]) - least_squares(full, "y", predictors)[1])
    ours, of_complete_cases = np.abs(np.mean(errors, axis=0))
    assert ours < 0.2 * of_complete_cases


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
@pytest.mark.parametrize(("rows", "is_told"), [(400, True), (2_000, False)])
def test_products_that_few_donors_cannot_balance_are_told(rows, is_told):
    random = np.random.default_rng(0)
    *x, interim, noise = random.normal(size=(7, rows))
    y = np.where(random.random(rows) < expit(x[0] * interim - 0.5), np.nan, interim + noise / 3)
    table = pl.DataFrame(dict(zip(NUMBERS, x, strict=True), interim=interim, y=y))
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        slope = (
            table.nnw.all_rows("y", on="*", debias=True).regress("y", NUMBERS).row(1, named=True)
        )
    found = [f for each in given for f in each.message.findings if f.kind == "partial_correction"]
    assert ("x0" in [name for each in found for name in each.outputs]) == is_told
    assert (slope["low"] < 0 < slope["high"]) != is_told


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
def test_the_errors_of_many_slopes_allow_for_the_corrections_fit_to_its_donors():
    errors = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        x = random.normal(size=(5, 250))
        full = pl.DataFrame(
            dict(zip(NUMBERS, x, strict=True), y=x.sum(0) + random.normal(size=250))
        )
        table = full.with_columns(pl.when(pl.Series(random.random(250) > 0.3)).then("y"))
        query = table.nnw.all_rows("y", on="*", scale="learned").with_intervals(target="table")
        found = query.regress("y", NUMBERS)
        errors += list((found["estimate"] - least_squares(full, "y", NUMBERS)) / found["se"])[1:]
    assert 0.75 < np.sqrt(np.mean(np.square(errors))) < 1.15
