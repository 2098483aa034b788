"""Standard errors and intervals, against worked values and the edge-by-edge reference."""

import math
import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy import stats

import nnquery
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.engines.tables import BY_X, covariate_names, public, simulated, table
from tests.reference.aggregates import discrete_quantile
from tests.reference.answers import Answer
from tests.reference.expressions import ROWS, columns, when
from tests.reference.intervals import degrees_of_freedom, variances
from tests.reference.questions import all_rows, missing, onto

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]

g, x, x1, x2, y, z = columns("g x x1 x2 y z")
TARGETS = ["table", "population"]
PLANE = ["x1", "x2"]
VECTORS = table([(0, 1), (2, 3), (5, 4), (9, 10)], [1, 4, 6])
EVERY_ROW = all_rows("y", on=["x"])


def interval(engine, frame, question, output, **settings):
    row = engine.row(frame, question.with_intervals(**settings).select(it=output))
    return row["it"], row["it_se"], row["it_low"], row["it_high"]


@pytest.mark.parametrize(("target", "variance"), [("population", 1.619048), ("table", 0.576531)])
def test_worked_variances(engine, target, variance):
    mean, error, _, _ = interval(engine, VECTORS, EVERY_ROW, y.mean(), target=target)
    assert engine.weights(VECTORS, EVERY_ROW) == [1.5, 1.5, 3, 1]
    assert mean == pytest.approx(4)
    assert error**2 == pytest.approx(variance, abs=1e-6)


@pytest.mark.parametrize(("donors", "recipients"), [(5, 3), (40_000, 60_000)])
def test_when_every_row_ties_the_variance_is_that_of_a_simple_sample(engine, donors, recipients):
    observed = np.random.default_rng(0).normal(size=donors)
    frame = table([(1, value) for value in observed], [1] * recipients)
    of_mean, rows = observed.var(ddof=1) / donors, donors + recipients
    for target, known in [("table", donors), ("population", 1)]:
        error = interval(engine, frame, EVERY_ROW, y.mean(), target=target)[1]
        assert error**2 == pytest.approx(of_mean * (1 - known / rows), rel=1e-9)


OUTPUTS = {
    "sum": y.sum(),
    "mean": y.mean(),
    "count": y.count().where(y > 1),
    "own filter": y.mean().where(x1 < 0.5),
    "what-if": when(y.is_null(), 0.5 * y, y).mean(),
    "ratio": (y * x1).sum() / (y * y).sum(),
    "difference": y.mean().where(g.eq("a")) - y.mean().where(g.eq("b")),
    "log": (y * y).mean().log(),
    "var": y.var_pop(),
    "std": y.std_pop(),
    "cov": y.cov_pop(x1),
    "corr": y.corr(x1),
    "slope": y.slope(x1),
}
# Each has a known value beside the borrowed one.
KNOWN = {
    "product": (y * x1).sum(),
    "terms": ((y + x1) * (y - x2) / (x1 * x1 + 1)).mean(),
    "change": (y - x1).mean(),
    "product of sums": ((y + x1) * (y - x2)).mean(),
    "own divisor": (y * x1).sum() / (x1 * x1).sum(),
    "own value, borrowed filter": x1.mean().where(y > 1),
    "branches": when(x1 < 0, y * x2, when(x2 > 0, 2 * y, x1)).mean(),
    "variance of a branch": when(x1 < 0.5, y).var_pop(),
    "whole row": y.cov_pop(x1) / x1.var_pop(),
}
TWO = {name: OUTPUTS[name] for name in ("sum", "mean")}
SMOOTH = simulated(48, 2, seed=11)
TIED = SMOOTH.with_columns(pl.col(PLANE).round(0))
LARGER = simulated(130, 2, seed=4, shift=0.3)
ASKED = LARGER.head(70).with_columns(asked=pl.col("w") > 1)
FOLLOW_UP = {"mean": y.mean(), "of all": y.coalesce(0).mean(), "per row": y.sum() / ROWS}
DESIGNS = {
    "known values": (SMOOTH, missing("y", on=PLANE).select(**KNOWN)),
    "known values, tied": (TIED, all_rows("y", on=PLANE, k=3, weight="w").select(**KNOWN)),
    "known values, corrected": (
        LARGER.head(60).with_columns(pl.col(PLANE).round(1)),
        all_rows("y", on=PLANE, k=2, weight="w", debias=True).select(**KNOWN),
    ),
    "known values, onto": (
        (SMOOTH.drop_nulls("y"), SMOOTH.filter(pl.col("y").is_null())),
        onto(on=PLANE, k=2).select(**KNOWN),
    ),
    "known values, borrowed key": (
        TIED,
        all_rows("y", on=PLANE).by(high=y > 1).select(own=x1.mean(), product=(y * x1).sum()),
    ),
    "a branch's stratum": (
        SMOOTH,
        all_rows("y", on=PLANE).select(it=when(g.eq("a"), y * x1, 1).mean()),
    ),
    "a known listed column": (
        SMOOTH.with_columns(
            z=pl.when(pl.col("w") > 1).then(pl.col("truth").round(1) + pl.col("w"))
        ),
        all_rows(["y", "z"], on=PLANE).select(product=(y * z).mean()),
    ),
    "never asked": (ASKED, all_rows("y", on=PLANE, applies="asked").select(**FOLLOW_UP)),
    "never asked, corrected": (
        ASKED,
        all_rows("y", on=PLANE, applies="asked", k=2, debias=True).select(**FOLLOW_UP),
    ),
    "missing rows": (SMOOTH, missing("y", on=PLANE).select(**OUTPUTS)),
    "ties and weights": (TIED, all_rows("y", on=PLANE, k=3, weight="w").select(**OUTPUTS)),
    "ties": (TIED, all_rows("y", on=PLANE).select(**TWO)),
    "k": (SMOOTH, missing("y", on=PLANE, k=4, scale="mahalanobis").select(**TWO)),
    "exact alone": (SMOOTH, all_rows("y", exact=["g"], weight="w").select(**TWO)),
    "levels": (TIED, missing("y", on=["x1", "g"]).select(**TWO)),
    "added strata": (TIED, all_rows("y", on=PLANE).by("g").select(**TWO)),
    "own key": (TIED, missing("y", on=PLANE, k=2).by(left=x1 < 0).select(**TWO)),
    "selecting key": (TIED, all_rows("y", on=PLANE, auto_exact=False).by("g").select(**TWO)),
    "borrowed key": (TIED, all_rows("y", on=PLANE).by(high=y > 1).select(rows=ROWS, **TWO)),
    "borrowed filter": (SMOOTH, missing("y", on=PLANE).where(y > 0).by("g").select(**TWO)),
    "donor keys": (SMOOTH, missing("y", on=PLANE, keys="donor").by("g").select(**TWO)),
    "onto": (
        (SMOOTH.drop_nulls("y"), SMOOTH.filter(pl.col("y").is_null())),
        onto(on=PLANE).select(**TWO),
    ),
    "linear debias": (SMOOTH, missing("y", on=PLANE, debias=True).select(**TWO)),
    "debias": (LARGER, missing("y", on=PLANE, k=2, debias=True).select(var=y.var_pop(), **TWO)),
    "debias in groups": (
        LARGER.with_columns(pl.col(PLANE).round(1)),
        all_rows("y", on=PLANE, k=2, weight="w", debias=True).by(left=x1 < 0).select(**TWO),
    ),
}


@cache
def reference_variances(design):
    answer = Answer(*DESIGNS[design])
    return {
        (group, name): variances(answer, name, group)
        for name, groups in answer.pairs.items()
        for group in groups
    }


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("design", DESIGNS)
def test_standard_errors_follow_the_reference(engine, design, target):
    frame, question = DESIGNS[design]
    groups = engine.groups(frame, question.with_intervals(target=target))
    expected = {key: math.sqrt(both[target]) for key, both in reference_variances(design).items()}
    actual = {(group, name): groups[group][f"{name}_se"] for group, name in expected}
    assert actual == pytest.approx(expected, rel=1e-6)


@pytest.mark.sweep
@pytest.mark.parametrize("level", [0.5, 0.95])
@pytest.mark.parametrize(
    "frame",
    [SMOOTH.head(12), SMOOTH, LARGER.with_columns(pl.col("y").exp())],
    ids=["few donors", "even noise", "skewed"],
)
def test_the_critical_value_is_students(engine, frame, level):
    question = missing("y", on=PLANE).select(mean=y.mean())
    freedom = degrees_of_freedom(Answer(frame, question), "mean", "table")
    critical = stats.t.ppf((1 + level) / 2, freedom)
    mean, error, low, high = interval(engine, frame, question, y.mean(), level=level)
    assert (low, high) == pytest.approx((mean - critical * error, mean + critical * error))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("level", [0.3, 0.5])
def test_a_quantiles_interval_inverts_that_of_its_rank(engine, target, level):
    quantile = y.discrete_quantile(level)
    question = missing("y", on=PLANE).select(it=quantile)
    answer = Answer(LARGER, question)
    critical = stats.t.ppf(0.975, degrees_of_freedom(answer, "it", target))
    reach = critical * math.sqrt(variances(answer, "it")[target])
    sample = answer.sample(quantile, "it", ())
    expected = [float(discrete_quantile(sample, level + side * reach)) for side in (-1, 1)]
    assert interval(engine, LARGER, question, quantile, target=target)[2:] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("size", [1, 2, 4])
def test_the_share_of_a_few_recipients_may_be_none_or_all(engine, size):
    random, rows = np.random.default_rng(0), 3_000
    full = pl.DataFrame({"x": random.normal(size=rows), "y": random.random(rows) < 0.4})
    full = full.with_columns(g=pl.int_range(rows) // size, hidden=pl.int_range(rows) < 800)
    frame = full.with_columns(y=pl.when(~pl.col("hidden")).then(pl.col("y") * 1.0))
    question = missing("y", on=["x"], k=30, auto_exact=False).with_intervals().by("g")
    found = engine.groups(frame, question.select(share=y.mean()))
    truths = full.filter("hidden").group_by("g").agg(pl.mean("y")).rows()
    covers = [
        found[key,]["share_low"] <= share <= found[key,]["share_high"] for key, share in truths
    ]
    assert np.mean(covers) > 0.93


def test_the_interval_of_a_variance_stays_positive(engine):
    for output in (y.var(), y.std()):
        value, _, low, high = interval(engine, VECTORS, BY_X, output, target="population")
        assert 0 < low < value < high


def test_the_target_is_the_population_only_with_survey_weights(engine):
    for options, default in [({}, "table"), ({"weight": "w"}, "population")]:
        question = all_rows("y", on=PLANE, **options)
        named = interval(engine, SMOOTH, question, y.mean(), target=default)
        assert interval(engine, SMOOTH, question, y.mean()) == pytest.approx(named)


def test_an_error_that_is_only_rounding_gives_no_ratio_of_bias():
    random = np.random.default_rng(0)
    lacks = random.random(1_000) < 0.3
    a = np.clip(45 + 12 * (random.normal(size=1_000) + 0.5 * lacks), 18, 90).round()
    b, c = random.integers(6, size=1_000), random.integers(12, size=1_000)
    y = np.where(lacks, np.nan, a + b + c + random.normal(size=1_000))
    people = pl.DataFrame(
        {"a": a, "b": b, "c": c, "y": y, "group": random.integers(50, size=1_000)}
    )
    query = people.nnw.missing("y", on=["a", "b", "c"], auto_exact=False).with_intervals()
    with pytest.warns(nnquery.ReliabilityWarning, match="its width is 0") as caught:
        query.group_by("group").agg(pl.median("y"))
    assert not re.search(r"\d{4}\.\d standard errors", str(caught[-1].message))


def test_an_exact_output_has_no_width_for_the_table(engine):
    question = all_rows("y", on=PLANE)
    complete = SMOOTH.with_columns(y="truth")
    for frame, output in [
        (SMOOTH, ROWS),
        (SMOOTH, x1.mean()),
        (SMOOTH, x1.max()),
        (SMOOTH, y.mean().where(y.is_not_null())),
        (complete, y.mean()),
        (complete, y.median()),
    ]:
        value, error, low, high = interval(engine, frame, question, output)
        assert (error, low, high) == (0, value, value)


def test_an_exact_mean_has_the_usual_error_for_the_population(engine):
    error = interval(engine, SMOOTH, all_rows("y", on=PLANE), x1.mean(), target="population")[1]
    assert error == pytest.approx(SMOOTH["x1"].std(ddof=0) / math.sqrt(len(SMOOTH)))


@pytest.mark.parametrize(("output", "name"), [(y.max(), "max"), (y.min() + y.mean(), "min")])
def test_an_extreme_has_no_interval_and_says_so(engine, output, name):
    question = missing("y", on=PLANE).with_intervals().select(it=output, mean=y.mean())
    with pytest.warns(nnquery.ReliabilityWarning, match=name):
        row = engine.row(SMOOTH, question)
    assert [row["it_se"], row["it_low"], row["it_high"]] == [None] * 3
    assert row["it"] is not None
    assert row["mean_se"] > 0


def test_a_stratum_with_one_donor_nulls_only_its_own_interval(engine):
    frame = table([(0, 1), (1, 2), (2, 4), (0, 7)], [0, 1, 0], g=list("aaabaab"))
    question = BY_X.using(exact=["g"]).with_intervals().select(mean=y.mean())
    with pytest.warns(nnquery.ReliabilityWarning, match=r"(one|1|single) donor"):
        groups = engine.groups(frame, question.by("g"))
    assert groups["b",] == {"mean": 7, "mean_se": None, "mean_low": None, "mean_high": None}
    assert groups["a",]["mean_se"] > 0
    assert engine.row(frame, question)["mean_se"] is None


def test_a_result_that_is_null_has_a_null_interval(engine):
    frame = table([(0, 1), (1, 2), (2, 4)], [0, 1], g=list("aaaab"))
    assert interval(engine, frame, BY_X.using(exact=["g"]), y.mean()) == (None,) * 4
    assert interval(engine, frame, BY_X.where(x > 9), y.mean()) == (None,) * 4


def reliability_warnings(engine, frame, question):
    question = question.with_intervals().select(mean=y.mean(), sum=y.sum())
    return engine.outcome(frame, question).messages(nnquery.ReliabilityWarning)


def test_a_biased_match_warns_and_points_to_debias(engine):
    frame, question = simulated(2_000, 5, seed=0), missing("y", on=covariate_names(5))
    (message,) = reliability_warnings(engine, frame, question)
    assert "debias" in message
    assert not engine.outcome(frame, question.select(mean=y.mean())).warnings


def test_a_correction_of_many_standard_errors_warns(engine):
    frame = simulated(4_000, 10, seed=0)
    question = missing("y", on=covariate_names(10), debias=True)
    (message,) = reliability_warnings(engine, frame, question)
    assert "rests on the regression" in message


def test_the_warning_names_the_doubtful_group_alone(engine):
    frame = simulated(2_000, 1, seed=0, shift=0.3).with_columns(
        g=pl.when(pl.int_range(pl.len()) < 8).then(pl.lit("hamlet")).otherwise(pl.lit("capital"))
    )
    (message,) = reliability_warnings(engine, frame, missing("y", on=["x1"]).by("g"))
    assert "hamlet" in message
    assert "capital" not in message


@pytest.mark.parametrize(("covariates", "debias"), [(1, False), (2, True)])
def test_sound_problems_give_no_reliability_warning(engine, covariates, debias):
    question = missing("y", on=covariate_names(covariates), debias=debias)
    frames = [simulated(1_500, covariates, seed, shift=0.5) for seed in range(5)]
    assert [reliability_warnings(engine, frame, question) for frame in frames] == [[]] * 5


def test_a_rare_level_raises_no_doubt(engine):
    """56 of these workers have no education recorded; their imbalance cannot move the mean."""
    workers = public("stevedata", "gss_wages").rename({"realrinc": "y"})
    workers = workers.filter(pl.col("wrkstat").is_in(["Full-Time", "Part-Time"]))
    assert reliability_warnings(engine, workers, missing("y", on=["age", "educcat"])) == []


@pytest.mark.parametrize("target", TARGETS)
def test_intervals_cover_when_donors_are_reused(engine, target):
    """Each stratum is one repetition, in which 60 donors serve 240 recipients.

    Without the term for shared donors the intervals would cover about 60%.
    """
    repetitions, size = 400, 300
    generator = np.random.default_rng(0)
    position = generator.uniform(size=repetitions * size)
    frame = pl.DataFrame(
        {"x": position, "truth": position + generator.normal(size=len(position))}
    ).with_columns(
        run=pl.int_range(pl.len()) // size,
        y=pl.when(pl.int_range(pl.len()) % 5 == 0).then("truth"),
    )
    question = all_rows("y", on=["x"], exact=["run"]).with_intervals(target=target)
    result = engine.frame(frame, question.by("run").select(mean=y.mean())).sort("run")
    truth = frame.group_by("run").agg(pl.col("truth").mean()).sort("run")["truth"]
    if target == "population":
        truth = 0.5
    covered = (result["mean_low"] <= truth) & (result["mean_high"] >= truth)
    assert 0.92 <= covered.mean() <= 0.98


@pytest.mark.parametrize("target", TARGETS)
def test_intervals_cover_a_product_with_an_own_factor(engine, target):
    """The factor changes sign between rows that share a donor, so their errors partly cancel."""
    repetitions, size = 400, 300
    generator = np.random.default_rng(1)
    position = generator.uniform(size=repetitions * size)
    frame = pl.DataFrame(
        {"x": position, "truth": position + generator.normal(size=len(position))}
    ).with_columns(
        run=pl.int_range(pl.len()) // size,
        y=pl.when(pl.int_range(pl.len()) % 5 == 0).then("truth"),
        # Of mean 1, and so slight a covariate that it hardly bears on the match.
        x2=pl.Series(generator.choice([-2e-9, 4e-9], size=len(position))),
    )
    question = all_rows("y", on=["x", "x2"], scale="none", exact=["run"]).by("run")
    question = question.with_intervals(target=target).select(mean=(x2 * 1e9 * y).mean())
    result = engine.frame(frame, question).sort("run")
    product = (pl.col("x2") * 1e9 * pl.col("truth")).mean()
    truth = frame.group_by("run").agg(product).sort("run")["x2"] if target == "table" else 0.5
    covered = (result["mean_low"] <= truth) & (result["mean_high"] >= truth)
    assert 0.92 <= covered.mean() <= 0.98
