"""With values missing, standard errors are those of the edge-by-edge reference."""

import math
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.engines.test_intervals import DESIGNS as PROBLEMS
from tests.engines.test_intervals import LARGER, PLANE, TWO, y
from tests.reference.aggregates import discrete_quantile
from tests.reference.answers import Answer
from tests.reference.designs import Influences
from tests.reference.questions import all_rows, missing

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]
NESTED = {"psu": "psu", "strata": "stratum"}
REPLICATES = [f"r{n}" for n in range(5)]


def sampled(frame, psu=None):
    """Two strata of three clusters, each with an effect on `y`, and some replicate weights."""
    rng = np.random.default_rng(frame.height)
    cluster = rng.permutation(frame.height) % 6 if psu is None else frame.select(psu).to_series()
    frame = frame.with_columns(cluster=pl.Series(cluster).cast(pl.Int64))
    factors = {name: rng.uniform(0.3, 1.7, 6)[frame["cluster"]] for name in REPLICATES}
    cluster = pl.col("cluster")
    return frame.with_columns(
        y=pl.col("y") + (cluster % 4 - 1.5),
        stratum=cluster // 3,
        psu=cluster % 3,
        fraction=0.2 + 0.5 * (cluster // 3),
        row=pl.int_range(pl.len()),
        **factors,
    )


@cache
def problem(name):
    frames, question = PROBLEMS[name]
    if question.source != "onto":
        return sampled(frames), question
    return tuple(map(sampled, frames)), question


def column(frames, name):
    """For `onto` the donors' values come first, and the recipients' are set apart from them."""
    if isinstance(frames, pl.DataFrame):
        return frames[name].to_numpy()
    return np.append(frames[0][name], frames[1][name] + 1000 * (name != "fraction"))


@cache
def influences(name, cluster):
    frames, question = problem(name)
    answer = Answer(frames, question)
    return {
        (group, output): Influences(answer, output, group, column(frames, cluster))
        for output, groups in answer.pairs.items()
        for group in groups
    }


def errors(engine, name, design, wanted, **settings):
    frames, question = problem(name)
    designs = dict.fromkeys(["design", "donor_design"][: 1 + (question.source == "onto")], design)
    groups = engine.groups(frames, question.using(**designs).with_intervals(**settings))
    return {(group, output): groups[group][f"{output}_se"] for group, output in wanted}


@pytest.mark.sweep
@pytest.mark.parametrize("cluster", ["cluster", "row"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_population_target(engine, name, cluster):
    strata = column(problem(name)[0], "stratum")
    expected = {k: math.sqrt(u.population(strata)) for k, u in influences(name, cluster).items()}
    design = NESTED if cluster == "cluster" else {"strata": "stratum"}
    assert errors(engine, name, design, expected) == pytest.approx(expected, rel=1e-6)


@pytest.mark.sweep
@pytest.mark.parametrize("cluster", ["cluster", "row"])
@pytest.mark.parametrize(
    "name",
    ["ties", "k", "exact alone", "added strata", "onto", "linear debias", "debias in groups"],
)
def test_the_table_target_and_a_finite_population(engine, name, cluster):
    found, frames = influences(name, cluster), problem(name)[0]
    design = NESTED if cluster == "cluster" else {"strata": "stratum"}
    table = {key: math.sqrt(u.table_parts().sum()) for key, u in found.items()}
    assert errors(engine, name, design, table, target="table") == pytest.approx(table, rel=1e-6)
    known = column(frames, "stratum"), column(frames, "fraction")
    finite = {key: math.sqrt(u.population(*known)) for key, u in found.items()}
    assert errors(engine, name, design | {"fpc": "fraction"}, finite) == pytest.approx(finite)


def test_a_census_keeps_the_noise_of_borrowing(engine):
    frame, question = problem("ties")
    question = question.using(design=NESTED | {"fpc": "all"})
    census = engine.row(frame.with_columns(all=3), question.with_intervals())
    table = engine.row(frame.with_columns(all=3), question.with_intervals(target="table"))
    assert census["sum_se"] == pytest.approx(table["sum_se"])
    assert census["sum_se"] > 0


def test_an_own_factor_of_two_doubles_the_tables_error(engine):
    frame, question = problem("ties")
    two = type(y)("two")
    question = question.using(design=NESTED, on=[*PLANE, "two"]).with_intervals(target="table")
    outputs = {"once": y.sum(), "twice": (y * two).sum(), "thrice": (y * two).sum() + y.sum()}
    found = engine.row(frame.with_columns(two=2.0), question.select(**outputs))
    assert found["twice_se"] == pytest.approx(2 * found["once_se"])
    assert found["thrice_se"] == pytest.approx(3 * found["once_se"])


@pytest.mark.parametrize("rounded", [5, 1], ids=["distinct", "tied"])
def test_clusters_that_lie_apart_still_have_their_nearest_outsiders(engine, rounded):
    frame = pl.concat([LARGER, LARGER.with_columns(pl.col("x2") + 0.05, y=pl.col("y") / 2)])
    frame = sampled(frame, (pl.col("x1") > 0) + 3 * (pl.col("g") == "a"))
    frame = frame.with_columns(pl.col("x2").round(rounded), x1=pl.col("cluster") % 2 * 1.0)
    question = missing("y", on=["x1", "x2", "g"], scale="none").select(sum=y.sum())
    frame = frame.with_columns(pl.col("x2") / 16)
    u = Influences(Answer(frame, question), "sum", (), frame["cluster"])
    found = engine.row(frame, question.using(design=NESTED).with_intervals())
    assert found["sum_se"] ** 2 == pytest.approx(u.population(frame["stratum"]))


@pytest.mark.parametrize("psu", [{}, {"psu": "cluster"}], ids=["alone", "beside clusters"])
@pytest.mark.parametrize("name", ["ties", "k", "onto", "linear debias"])
def test_replicates_move_each_total_and_the_ratio_is_taken_again(engine, name, psu):
    frames, question = problem(name)
    answer, cluster = Answer(frames, question), column(frames, "cluster" if psu else "row")
    total = Influences(answer, "sum", (), cluster).u
    rows = np.array(answer.rows.in_query, dtype=float)
    point = engine.row(frames, question)
    sides = [rows > 0, rows == 0] if question.source == "onto" else [rows >= 0]
    variances = np.zeros(2)
    for side in sides:
        moves = side * (np.array([column(frames, r) % 1000 for r in REPLICATES]) - 1)
        sums = point["sum"] + moves @ total
        variances += np.var([sums, sums / (rows.sum() + moves @ rows)], axis=1) / 0.4**2
    design = psu | {"replicates": REPLICATES, "method": "fay", "rho": 0.6}
    found = errors(engine, name, design, [((), output) for output in TWO])
    assert list(found.values()) == pytest.approx(np.sqrt(variances), rel=1e-6)


def test_a_quantiles_interval_inverts_that_of_its_rank(engine):
    frame, median = sampled(LARGER), y.discrete_quantile(0.5)
    question = all_rows("y", on=PLANE).select(it=median)
    answer = Answer(frame, question)
    variance = Influences(answer, "it", (), frame["cluster"]).population(frame["stratum"])
    reach, sample = stats.t.ppf(0.9, 6 - 2) * math.sqrt(variance), answer.sample(median, "it", ())
    found = engine.row(frame, question.using(design=NESTED).with_intervals(level=0.8))
    expected = [float(discrete_quantile(sample, 0.5 + side * reach)) for side in (-1, 1)]
    assert [found["it_low"], found["it_high"]] == pytest.approx(expected)
