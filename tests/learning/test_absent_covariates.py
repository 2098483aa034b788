"""Covariates that many recipients lack, and hardly any donor."""

from functools import partial

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LinearRegression

import nnquery
from nnquery import shift
from nnquery._matching.learned.fitting import Learning
from tests.learning.tables import Y, learned

OUTPUTS = {"mean": Y.mean(), "std": Y.std()}
LACKS_X = pl.col("x").is_null()


def examined(seed=0, rows=1_500):
    """Some skip the examination, and lack `x` and `y`. Others withhold `y` if `x` is high."""
    random = np.random.default_rng(seed)
    age = random.normal(size=rows)
    x = 0.5 * age + random.normal(size=rows)
    full = pl.DataFrame({"age": age, "x": x, "y": age + 2 * x + random.normal(size=rows)})
    skips = pl.Series(random.logistic(size=rows) < 0.5 * age - 2)
    lacks = skips | pl.Series(random.logistic(size=rows) < 0.8 * x - 1)
    table = full.with_columns(pl.when(~skips).then("x"), pl.when(~lacks).then(Y))
    return table, full.with_columns(both=skips).filter(lacks)


def errors(query, truth):
    """Those of each output, in standard errors."""
    found = query.with_intervals().select(**OUTPUTS).row(0, named=True)
    expected = truth.select(**OUTPUTS).row(0, named=True)
    return [(found[name] - expected[name]) / found[f"{name}_se"] for name in OUTPUTS]


@pytest.mark.parametrize("both", [False, True])
def test_those_who_have_it_are_matched_on_it_and_the_others_without_it(both):
    draws = map(examined, range(6))
    found = [errors(learned(t).filter(both == LACKS_X), y.filter(both=both)) for t, y in draws]
    assert np.abs(np.mean(found, axis=0)).max() < 1.2


def test_it_is_as_if_it_were_listed():
    table = examined()[0]
    listed = learned(table, ["y", "x"]).filter(Y.is_null()).with_intervals().select(**OUTPUTS)
    assert_frame_equal(learned(table).with_intervals().select(**OUTPUTS), listed, rel_tol=1e-6)


def test_every_route_divides_alike(monkeypatch):
    table = examined()[0]
    expected = pytest.approx(learned(table).select(Y.mean()).item(), rel=1e-7)
    options = {"on": ["age", "x"], "scale": "learned"}
    match, recipients = table.nnw.fit("y", **options), table.filter(Y.is_null()).drop("y")
    assert match.missing().select(Y.mean()).item() == expected
    assert match.onto(recipients).select(Y.mean()).item() == expected
    weights = table.nnw.weights("y", **options)
    assert np.average(weights["y"], weights=weights["nnw_weight"]) == expected
    statement = "SELECT avg(y) FROM nnw_missing('t', 'y', ['*'], scale := 'learned')"
    with duckdb.connect() as connection:
        connection.register("t", table)
        assert nnquery.sql(statement, connection=connection).fetchall()[0][0] == expected
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 2_000)
    assert learned(table.reverse().lazy()).select(Y.mean()).collect().item() == expected


def test_a_new_rows_model_does_not_depend_on_the_other_new_rows():
    table = examined()[0]
    match = table.nnw.fit("y", on="*", scale="learned", debias=False)
    new = table.filter(Y.is_null()).drop("y")
    together = match.onto(new).filter(LACKS_X.not_()).select(Y.mean())
    assert_frame_equal(match.onto(new.drop_nulls()).select(Y.mean()), together)


def test_a_gap_that_may_mean_none_is_told_of():
    """A house without a garage has no garage's area, and sells for less."""
    random = np.random.default_rng(0)
    size, area = random.normal(size=(2, 3_000))
    lacks = random.uniform(size=3_000) < 0.3
    has_none = random.uniform(size=3_000) < np.where(lacks, 0.4, 0.02)
    y = 2 * size + np.where(has_none, -2, area) + random.normal(size=3_000)
    columns = {"x": np.where(has_none, np.nan, area), "y": np.where(lacks, np.nan, y)}
    table = pl.DataFrame({"size": size, **columns}).fill_nan(None)
    with pytest.warns(nnquery.MatchWarning, match="lack 'x' are matched as if that were mere"):
        learned(table).select(Y.mean())
    filled = table.with_columns(pl.col("x").fill_null(0), has_none=LACKS_X)
    assert learned(filled).select(Y.mean()).item() == pytest.approx(y[lacks].mean(), abs=0.2)


def five_causes(random, rows=3_000):
    """Five covariates that each raise `y`, and the log odds of lacking it."""
    causes = random.normal(size=(rows, 5))
    y = causes.sum(axis=1) + random.normal(size=rows)
    full = pl.DataFrame(causes, list("abcde")).with_columns(y=y, age=random.normal(size=rows))
    return full, random.logistic(size=rows) < 0.4 * causes.sum(axis=1) - 1.2


def without(full, **gaps):
    return full.with_columns(pl.when(pl.Series(~each)).then(name) for name, each in gaps.items())


def test_a_block_that_is_skipped_together_is_as_if_it_were_listed():
    full, withholds = five_causes(random := np.random.default_rng(0))
    skips = random.uniform(size=full.height) < 0.15
    table = without(full, y=skips | withholds, **dict.fromkeys("abcde", skips))
    listed = learned(table, ["y", *"abcde"]).filter(Y.is_null()).select(Y.mean()).item()
    assert learned(table).select(Y.mean()).item() == pytest.approx(listed, abs=0.01)


def skipping_in_two_ways(rows, rate):
    """Some skip `a` and `b`. Others lack only `a`, at some rate where `b` is high."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))
    full = pl.DataFrame(X, list("abc")).with_columns(y=X @ [1, 2, 1] + random.normal(size=rows))
    skips = random.uniform(size=rows) < 0.12
    only = ~skips & (random.uniform(size=rows) < rate * (X[:, 1] > 0.5))
    lacks = skips | only | (random.uniform(size=rows) < 0.25)
    return without(full, y=lacks, a=skips | only, b=skips), full.filter(lacks), full.filter(only)


LACKS_ONLY_A = pl.col("a").is_null() & pl.col("b").is_not_null()


def test_under_a_tenth_of_a_large_table_get_a_model_with_what_they_have():
    table, truth, only = skipping_in_two_ways(12_000, 0.1)
    assert np.abs(errors(learned(table), truth)).max() < 2.5
    found = learned(table).filter(LACKS_ONLY_A).select(Y.mean()).item()
    assert found == pytest.approx(only["y"].mean(), abs=0.3)


def test_too_few_for_that_are_told_of_only_where_they_count():
    table, truth, only = skipping_in_two_ways(6_000, 0.015)
    assert np.abs(errors(learned(table), truth)).max() < 2.5
    told = partial(pytest.warns, nnquery.MatchWarning, match=f"^{only.height} recipients have 'b'")
    with told():
        learned(table).group_by(LACKS_ONLY_A).agg(Y.mean())
    with told():
        learned(table, on=["a", "b"]).filter(LACKS_ONLY_A).select(Y.mean())
    with told():
        query = learned(table.with_columns(z=-Y), ["y", "z"]).filter(LACKS_ONLY_A)
        query.select(pl.col("y", "z").mean())


def test_new_rows_are_told_that_they_lose_a_covariate_only_if_it_matters():
    full, withholds = five_causes(random := np.random.default_rng(0))
    skips = random.uniform(size=full.height) < 0.15
    table = without(full, y=skips | withholds, a=skips, age=skips, b=skips)
    match = table.nnw.fit("y", on="*", scale="learned")
    new, is_gap = full.drop("y").head(900), np.arange(900) < 300
    match.onto(without(new, a=is_gap, b=is_gap)).select(Y.mean())
    with pytest.warns(nnquery.MatchWarning, match="^300 recipients have 'b', .* without a kept"):
        match.onto(without(new, a=is_gap)).select(Y.mean())


def test_new_rows_with_many_patterns_of_gaps_get_the_fitted_rows_models():
    full, lacks = five_causes(random := np.random.default_rng(0))
    gaps = {name: lacks & (random.uniform(size=full.height) < 0.35) for name in "abc"}
    table = without(full, y=lacks, **gaps)
    match = table.nnw.fit("y", on="*", scale="learned", debias=False)
    found = match.onto(table.filter(lacks).drop("y")).select(Y.mean())
    assert_frame_equal(found, match.missing().select(Y.mean()))


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
def test_new_rows_with_scattered_gaps_do_not_each_cost_a_fit(monkeypatch):
    full, lacks = five_causes(random := np.random.default_rng(0))
    left = random.integers(0, 6, full.height)
    table = without(full, y=lacks, **{name: lacks & (left > n) for n, name in enumerate("abcde")})
    match, fits, learn = table.nnw.fit("y", on="*", scale="learned"), [], Learning._learn
    monkeypatch.setattr(Learning, "_learn", lambda *given: fits.append(1) or learn(*given))
    gaps = {name: random.uniform(size=full.height) < 0.3 for name in "abcde"}
    match.onto(without(full.drop("y"), **gaps)).select(Y.mean())
    assert len(fits) <= 7  # The fitted rows' six patterns, and one model for the other 26.


def test_scattered_gaps_in_too_many_covariates_do_not_lose_those_for_all():
    full, lacks = five_causes(random := np.random.default_rng(0))
    gaps = {name: lacks & (random.uniform(size=full.height) < 0.15) for name in "abcde"}
    with pytest.warns(nnquery.MatchWarning):
        found = learned(without(full, y=lacks, **gaps)).select(Y.mean()).item()
    truth = full["y"].filter(lacks).mean()
    assert found == pytest.approx(truth, rel=0.3)


def test_it_is_told_if_most_rows_are_matched_without_it():
    table = examined()[0]
    match = table.nnw.fit("y", on="*", scale="learned")
    broken = table.head(200).select("age", x=pl.lit(None, pl.Float64))
    with pytest.warns(nnquery.MatchWarning, match="'x' is absent in 100% .* matched without it"):
        match.onto(broken).select(Y.mean())


def test_a_second_tables_rows_that_lack_it_are_like_its_others():
    random = np.random.default_rng(0)
    donors, new = (
        pl.DataFrame({"x": random.normal(m, 1, n)}) for m, n in ((0, 6_000), (0.6, 1_000))
    )
    donors = donors.with_columns(y=pl.col("x") + random.normal(size=6_000))
    donors, new = (t.with_columns(age=random.normal(size=t.height)) for t in (donors, new))
    donors = donors.with_columns(Y + pl.col("age"))
    query = donors.nnw.onto(without(new, x=np.arange(1_000) < 300), on="*", scale="learned")
    assert query.select(Y.mean()).item() == pytest.approx((new["x"] + new["age"]).mean(), abs=0.08)


def test_a_report_says_who_is_matched_without_it_and_compares_only_the_others():
    table, truth = examined()
    report = learned(table).diagnose()
    assert f"that such rows lack: 'x' ({truth['both'].sum()})" in " ".join(str(report).split())
    assert report.balance.filter(pl.col("level").is_null())["smd_after"].abs().max() < 0.3


def test_every_column_of_a_block_is_treated_alike():
    full, withholds = five_causes(random := np.random.default_rng(0))
    skips = random.uniform(size=full.height) < 0.15
    table = without(full, y=skips | withholds, **dict.fromkeys("abcde", skips))
    outputs = {name: pl.cov(name, "y") for name in "ae"}
    expected = full.filter(skips | withholds).select(**outputs).row(0)
    assert learned(table).select(**outputs).row(0) == pytest.approx(expected, abs=0.25)


def test_a_correlation_with_it_is_right():
    table, truth = examined(rows=4_000)
    found = learned(table).select(pl.cov("x", "y")).item()
    assert found == pytest.approx(truth.select(pl.cov("x", "y")).item(), rel=0.12)


def test_one_that_hardly_any_recipient_has_is_left_out_with_a_warning():
    table, truth = examined()
    table = table.with_columns(echo=pl.when(Y.is_not_null() | (pl.col("age") > 2)).then(-Y * 0.1))
    with pytest.warns(nnquery.MatchWarning, match="'echo' is absent in 100% of the") as caught:
        found = learned(table).select(Y.mean()).item()
    assert len(caught[0].message.findings) == 1
    assert found == pytest.approx(truth["y"].mean(), abs=0.3)


def test_a_models_score_is_estimated_on_rows_of_which_some_lack_a_feature():
    random = np.random.default_rng(0)
    X, new = (pl.DataFrame(random.normal(m, 1, (1_000, 2)), ["a", "x"]) for m in (0, [0, 0.5]))
    model = LinearRegression().fit(X[["a"]], X["a"])
    y = X["a"] + 5 + X["x"]
    new = new.with_columns(pl.when(pl.int_range(1_000) < 700).then("x"))
    found = shift.estimate_score(
        model, X, y, new, scoring="neg_mean_absolute_error", scale="learned"
    )
    assert found.value == pytest.approx(-(5 + 0.7 * 0.5), abs=0.16)


@pytest.mark.parametrize("signal", [0.2, 1])
def test_a_lone_recipient_has_the_standard_error_of_one_value(signal):
    for seed in range(4):
        random = np.random.default_rng(seed)
        columns = random.normal(size=(1_000, 8))
        y = pl.Series(signal * columns[:, :4].sum(axis=1) / 2 + random.normal(size=1_000))
        query = learned(pl.DataFrame(columns).with_columns(y=y.scatter(0, None)))
        with pytest.warns(nnquery.ReliabilityWarning):
            assert 0.4 < query.with_intervals().select(Y.mean())["y_se"][0] < 1.8
