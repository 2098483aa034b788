"""The bias correction: raking, its fallback, and what it leaves alone."""

import warnings
from functools import cache

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnquery
from tests.engines.comparing import assert_same, ignore_match_warnings
from tests.engines.tables import BY_X, covariate_names, public, simulated, table
from tests.reference.answers import Answer
from tests.reference.expressions import ROWS, Column, columns, when
from tests.reference.pairs import donor_weights
from tests.reference.questions import all_rows, missing
from tests.reference.raking import basis

x1, x2, y = columns("x1 x2 y")
PLANE = ["x1", "x2"]
CORRECTED = missing("y", on=PLANE, debias=True)
SMALL = simulated(130, 2, seed=4, shift=0.3)
LARGE = simulated(2_000, 3, seed=1)
# The recipients' mean lies beyond every donor, so no positive weights can reach it.
BEYOND = table([(step, 2 * step + step % 2) for step in range(6)], [3, 4, 5, 8, 9, 10])

OUTPUTS = {"rows": ROWS, "count": y.count(), "sum": y.sum(), "var": y.var_pop(), "min": y.min()}
DESIGNS = {
    "linear basis": (SMALL.head(50), CORRECTED),
    "second order": (SMALL, CORRECTED.using(k=2)),
    "all rows": (SMALL, all_rows("y", on=PLANE, debias=True, k=2, weight="w")),
    "ties": (SMALL.with_columns(pl.col(PLANE).round(0)), CORRECTED),
    "strata": (SMALL, CORRECTED.using(k=2, exact=["g"]).by("g")),
    "own key": (SMALL, CORRECTED.using(k=2).by(left=x1 < 0)),
    "own filter": (SMALL, CORRECTED.using(k=2).where(x1 < 0.5)),
    "borrowed key": (SMALL, CORRECTED.using(k=2).by(high=y > 1)),
}


@cache
def reference_groups(design):
    frame, question = DESIGNS[design]
    return Answer(frame, question.select(**OUTPUTS)).table("sql")


@ignore_match_warnings
@pytest.mark.parametrize("design", DESIGNS)
def test_estimates_follow_the_reference(engine, design):
    frame, question = DESIGNS[design]
    groups = engine.groups(frame, question.select(**OUTPUTS))
    assert_same(groups, reference_groups(design), tolerance=1e-7)


@ignore_match_warnings
@pytest.mark.parametrize("design", ["linear basis", "all rows", "ties", "own key", "borrowed key"])
def test_known_values_follow_the_reference(engine, design):
    frame, question = DESIGNS[design]
    question = question.select(
        product=(y * x1).sum() / (x1 * x1).sum(),
        terms=(y / (x2 * x2 + 1) + x1).mean(),
        branch=when(x2 < 0.5, y, 0).mean(),
        own=x2.sum().where(y > 0),
    )
    expected = Answer(frame, question).table(engine.host)
    assert_same(engine.groups(frame, question), expected, tolerance=1e-7)


def test_a_product_with_a_linear_outcome_is_recovered_exactly(engine):
    frame = LARGE.with_columns(truth=5 + 2 * pl.col("x1") - pl.col("x2"))
    frame = frame.with_columns(y=pl.when(pl.col("y").is_not_null()).then("truth"))
    question = all_rows("y", on=covariate_names(3), debias=True)
    truth = frame["truth"].dot(frame["x1"].exp())
    assert engine.value(frame, question, (y * x1.exp()).sum()) == pytest.approx(truth, rel=1e-7)


@ignore_match_warnings
@pytest.mark.parametrize("design", ["linear basis", "second order", "all rows", "ties"])
def test_weights_follow_the_reference(engine, design):
    expected, _ = donor_weights(*DESIGNS[design])
    assert engine.weights(*DESIGNS[design]) == pytest.approx(list(map(float, expected)), abs=1e-7)


@pytest.mark.parametrize("options", [{}, {"k": 3, "weight": "w"}], ids=str)
def test_the_weights_are_positive_and_balance_the_moments(engine, options):
    names = covariate_names(3)
    survey = LARGE["w"].to_numpy() if options else np.ones(len(LARGE))
    moments = basis(LARGE.select(names).to_numpy(), survey)
    lacks = LARGE["y"].is_null().to_numpy()
    weights = np.array(engine.weights(LARGE, missing("y", on=names, debias=True, **options)))
    assert weights.min() >= 0
    assert weights @ moments[~lacks] == pytest.approx(survey[lacks] @ moments[lacks], rel=1e-6)


def test_a_linear_outcome_is_recovered_exactly_in_every_group(engine):
    frame = LARGE.with_columns(truth=5 + 2 * pl.col("x1") - pl.col("x2") + 0.5 * pl.col("x3"))
    frame = frame.with_columns(y=pl.when(pl.col("y").is_not_null()).then("truth"))
    question = missing("y", on=covariate_names(3)).by(left=x1 < 0)
    recipients = frame.filter(pl.col("y").is_null())
    truth = dict(recipients.group_by(pl.col("x1") < 0).agg(pl.col("truth").mean()).rows())
    assert engine.values(frame, question.using(debias=True), y.mean()) == pytest.approx(
        truth, rel=1e-7
    )
    assert engine.values(frame, question, y.mean()) != pytest.approx(truth, rel=1e-3)


def test_groups_add_up_and_their_counts_stay_exact(engine):
    question = missing("y", on=covariate_names(3), debias=True)
    outputs = {"rows": ROWS, "count": y.count(), "sum": y.sum()}
    groups = engine.groups(LARGE, question.by(left=x1 < 0).select(**outputs)).values()
    assert [row["count"] for row in groups] == pytest.approx(
        [row["rows"] for row in groups], rel=1e-9
    )
    whole = engine.value(LARGE, question, y.sum())
    assert sum(row["sum"] for row in groups) == pytest.approx(whole, rel=1e-9)
    donors = engine.weights_frame(LARGE, question)
    assert donors["y"].dot(donors["nnw_weight"]) == pytest.approx(whole, rel=1e-9)


def test_extremes_use_the_uncorrected_weights(engine):
    question = missing("y", on=covariate_names(3)).by(left=x1 < 0)
    question = question.select(min=y.min(), max=y.max(), any=(y > 6).any(), all=(y < 6).all())
    assert engine.groups(LARGE, question.using(debias=True)) == engine.groups(LARGE, question)


@ignore_match_warnings
def test_quantiles_use_the_running_maximum_of_the_corrected_distribution(engine):
    levels = [0.1, 0.3, 0.5, 0.7, 0.9]
    question = CORRECTED.using(k=2).by(left=x1 < 0)
    question = question.select(**{str(level): y.quantile(level) for level in levels})
    answer = Answer(SMALL, question)
    assert any(weight < 0 for _, weight in answer.sample(y.median(), "0.5", (True,)).distribution())
    assert_same(engine.groups(SMALL, question), answer.table(engine.host), tolerance=1e-6)


def test_where_raking_has_no_solution_a_bounded_tilt_takes_over_and_warns(engine):
    question = BY_X.using(debias=True).select(mean=y.mean())
    answer = Answer(BEYOND, question)
    assert not answer.correction("mean").converged
    outcome = engine.outcome(BEYOND, question)
    assert_same(outcome.groups, answer.table(engine.host))
    uncorrected = (7 + 8 + 4 * 11) / 6
    assert uncorrected < outcome.groups[()]["mean"] <= BEYOND["y"].max()
    messages = " ".join(str(warning.message) for warning in outcome.warnings).lower()
    assert "raking" in messages


def test_a_fallback_makes_an_interval_doubtful(engine):
    question = BY_X.using(debias=True).with_intervals().select(mean=y.mean())
    outcome = engine.outcome(BEYOND, question)
    assert len(outcome.messages(nnquery.ReliabilityWarning)) == 1


def test_a_perfect_match_needs_no_correction(engine):
    frame = simulated(400, 1, seed=2).with_columns((pl.col("x1") > 0).cast(pl.Int8))
    for question in (missing("y", on=["x1", "g"]), missing("y", exact=["g"])):
        expected = engine.weights(frame, question)
        assert engine.weights(frame, question.using(debias=True)) == pytest.approx(expected)


def test_rare_gaps_and_levels_do_not_stop_raking(engine):
    wages = public("stevedata", "gss_wages")
    workers = wages.filter(pl.col("wrkstat").is_in(["Full-Time", "Part-Time"]))
    question = missing("realrinc", on=["age", "educcat", "prestg10", "wrkstat"]).by("gender")
    question = question.select(mean=Column("realrinc").mean())
    outcome = engine.outcome(workers, question.using(debias=True))
    assert not outcome.warnings
    assert_same(outcome.groups, engine.groups(workers, question), tolerance=0.05)


@pytest.mark.parametrize("output", [y.mean(), y.sum(), y.std()], ids=["mean", "sum", "std"])
def test_a_group_that_the_others_swamp_is_named(engine, output):
    even = simulated(600, 2, seed=4, shift=0.3)
    uneven = even.with_columns(pl.col("y") * pl.when(g="b").then(1000).otherwise(1))
    question = CORRECTED.by(g=Column("g")).select(value=output)
    assert engine.outcome(even, question).warnings == []
    outcome = engine.outcome(uneven, question)
    assert outcome.groups["a",]["value"] != pytest.approx(
        engine.groups(even, question)["a",]["value"], rel=0.5
    )
    (message,) = outcome.messages(nnquery.MatchWarning)
    assert "'a'" in message
    assert "'b'" not in message
    assert engine.outcome(uneven, question.where(Column("g").eq("a"))).warnings == []


def test_a_corrected_mean_may_pass_its_own_donor_but_not_those_of_all_groups(engine):
    """The value is `x`, so the correction gives each lone recipient its own `x`."""
    line, recipients = [(step, step) for step in range(101)], [*np.arange(10, 90, 2) + 0.3, 100.3]
    frame = table(line, recipients).with_columns(g=pl.int_range(pl.len()))
    question = missing("y", on=["x"], debias=True, auto_exact=False).by("g").select(m=y.mean())
    outcome = engine.outcome(frame, question)
    means = sorted(row["m"] for row in outcome.groups.values())
    assert means == pytest.approx(recipients, abs=0.05)
    found = [f for each in outcome.warnings for f in each.message.findings]
    assert [(f.kind, f.figures["groups"].rows) for f in found] == [("overcorrected", ((141,),))]


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
@pytest.mark.parametrize("rest", ["GROUP BY ROLLUP (g, floor(y))", "GROUP BY CUBE (g, floor(y))"])
def test_subtotals_over_a_borrowed_key_are_those_without_it(rest):
    con = duckdb.connect()
    con.register("people", LARGE.head(600).with_columns(g=pl.int_range(600) % 30))
    source = "nnw_missing('people', 'y', ['x1', 'x2', 'x3'], debias := true, auto_exact := false)"
    query = f"SELECT g, count(*)::DOUBLE AS n, sum(y), var_pop(y), max(y) FROM {source}"
    found, plain = (
        nnquery.sql(f"{query} {each} ORDER BY g", con).pl()
        for each in (f"{rest} HAVING grouping(floor(y)) = 1", "GROUP BY ROLLUP (g)")
    )
    assert_frame_equal(found, plain, rel_tol=1e-9)
    shown, rows = (
        nnquery.sql(
            f"SELECT g, floor(y) AS f, count(*) FROM {source} {each} ORDER BY g, f", con
        ).pl()
        for each in (f"{rest} HAVING grouping(g, floor(y)) = 0", "GROUP BY g, floor(y)")
    )
    assert_frame_equal(shown, rows, rel_tol=1e-9)


def test_every_impossible_corrected_value_is_named():
    frame = LARGE.with_columns(g=pl.int_range(pl.len()) % 200)
    query = frame.nnw.missing("y", on=["x1", "x2", "x3"], debias=True, auto_exact=False)
    high = pl.col("y").filter(pl.col("y") > (cut := frame["y"].quantile(0.8)))
    for output, least in ((high.mean(), cut), ((pl.col("y") > cut).sum(), 0)):
        with pytest.warns(nnquery.MatchWarning) as caught:
            impossible = query.group_by("g").agg(it=output).filter(pl.col("it") < least)
        found = [f for f in caught[0].message.findings if f.kind == "overcorrected"]
        named = sum(f.figures["groups"].count for f in found if f.figures["how"] != "undefined")
        assert named >= impossible.height > 0


@pytest.mark.parametrize("scale", ["standard", "learned"])
def test_an_infinite_value_spoils_only_the_groups_that_borrow_it(scale):
    frame = LARGE.with_columns(g=pl.int_range(pl.len()) % 2)
    kept = frame.nnw.fit("y", on=PLANE, exact="g", debias=True, scale=scale)
    donor = frame[kept.pairs().filter(pl.col("nnw_row") % 2 == 0)["nnw_donor"][0], "y"]
    plain, odd = pl.col("y") + 1_000, pl.col("y").replace(donor, np.inf) + 1_000
    found = kept.missing().group_by("g").agg(odd=odd.sum(), plain=plain.sum()).sort("g")
    assert not np.isfinite(found["odd"][0])
    assert found["odd"][1] == pytest.approx(found["plain"][1], abs=3)


def test_a_negative_share_is_named_where_some_rows_have_the_value():
    random = np.random.default_rng(0)
    x = random.normal(size=1_500)
    gaps = random.random((2, 1_500)) < 0.3
    values = np.where(gaps, np.nan, x + random.normal(size=(2, 1_500)) / 2)
    frame = pl.DataFrame({"x": x, "y": values[0], "z": values[1], "g": np.arange(1_500) % 50})
    query = frame.fill_nan(None).nnw.missing(["y", "z"], on="x", debias=True, auto_exact=False)
    with pytest.warns(nnquery.MatchWarning) as caught:
        shares = query.group_by("g", low=pl.col("y") < 0).agg(it=(pl.col("z") > 1).mean())
    found = [f for f in caught[0].message.findings if f.kind == "overcorrected"]
    assert sum(f.figures["groups"].count for f in found) >= (shares["it"] < 0).sum() > 0


def test_a_difference_that_is_negative_without_the_correction_is_not():
    random = np.random.default_rng(0)
    x, noise, chance = random.normal(size=(3, 1_000))
    values = np.where(chance > 0.5, np.nan, np.maximum(x + noise - 1, 0))
    frame = pl.DataFrame({"x": x, "y": values, "b": 5 + x, "g": np.floor(x)}).fill_nan(None)
    query = frame.nnw.all_rows("y", on="x", debias=True, k=3, auto_exact=False).group_by("g")
    with warnings.catch_warnings(record=True, action="always") as caught:
        query.agg(gap=(pl.col("y") - pl.col("b")).mean())
    assert all(f.kind != "overcorrected" for each in caught for f in each.message.findings)
