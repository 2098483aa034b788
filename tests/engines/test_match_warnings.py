"""A query that rests on little gives one MatchWarning, and a sound query gives none."""

import contextlib

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.engines.tables import BY_X, covariate_names, public, simulated, table
from tests.reference.expressions import ROWS, Column, columns
from tests.reference.questions import all_rows, missing

x, y = columns("x y")
LINE = [(step, step) for step in range(200)]


def match_warnings(engine, frame, question):
    if not question.outputs:
        question = question.select(mean=Column(question.column).mean())
    return engine.outcome(frame, question).messages(nnquery.MatchWarning)


def test_cancelled_flights_have_a_gap_that_no_donor_has(engine):
    flights = public("nycflights13", "flights").select("arr_delay", "dep_delay", "distance")
    question = missing("arr_delay", on=["dep_delay", "distance"])
    (message,) = match_warnings(engine, flights, question)
    assert "dep_delay" in message
    assert not match_warnings(engine, flights, question.using(on=["distance"]))


def test_no_young_child_has_a_cholesterol_reading(engine, shared_file):
    people = pl.read_parquet(shared_file("nhanes.parquet"))
    question = missing("TotChol", on=["Age", "Gender"], weight="WTMEC2YR")
    (message,) = match_warnings(engine, people, question)
    assert "Age" in message
    assert "Gender" not in message
    assert not match_warnings(engine, people, question.where(Column("Age") >= 20))


def test_the_wages_of_the_quickstart_are_sound(engine):
    wages = public("stevedata", "gss_wages")
    workers = wages.filter(pl.col("wrkstat").is_in(["Full-Time", "Part-Time"]))
    question = missing("realrinc", on=["age", "educcat", "prestg10", "wrkstat"]).by("gender")
    assert not match_warnings(engine, workers, question)


def count_warned(engine, tables, rows, covariates, shift):
    question = missing("y", on=covariate_names(covariates))
    frames = (simulated(rows, covariates, seed, shift) for seed in range(tables))
    return sum(bool(match_warnings(engine, frame, question)) for frame in frames)


@pytest.mark.parametrize(("rows", "covariates", "shift"), [(200, 2, 0.5), (2_000, 5, 0.8)])
def test_sound_simulated_tables_are_silent(engine, rows, covariates, shift):
    assert count_warned(engine, 5, rows, covariates, shift) == 0


@pytest.mark.sweep
@pytest.mark.parametrize(("rows", "covariates"), [(15, 1), (30, 3), (60, 10)])
def test_small_sound_tables_warn_only_by_rare_chance(engine, rows, covariates):
    """With so few donors, most such tables have over 5% of their recipients out of range."""
    assert count_warned(engine, 20, rows, covariates, shift=0) <= 1


@pytest.mark.parametrize(("beyond", "warnings"), [(2, 0), (30, 1)])
@pytest.mark.parametrize("far", [-500, 500])
def test_extrapolation_warns_when_it_is_common(engine, beyond, warnings, far):
    frame = table(LINE, [*range(200 - beyond), *range(far, far + beyond)])
    assert len(match_warnings(engine, frame, BY_X)) == warnings


def test_a_level_that_no_donor_has(engine):
    frame = table(LINE, range(100), colour=["red", "blue"] * 130 + ["green"] * 40)
    (message,) = match_warnings(engine, frame, missing("y", on=["x", "colour"]))
    assert "colour" in message


@pytest.mark.parametrize(("donors", "warnings"), [(4, 1), (5, 0)])
def test_an_added_stratum_with_few_donors(engine, donors, warnings):
    frame = table(
        LINE, [1, 50], g=["rare"] * donors + ["usual"] * (200 - donors) + ["rare", "usual"]
    )
    messages = match_warnings(engine, frame, BY_X.by("g"))
    assert len(messages) == warnings
    assert all("rare" in message for message in messages)
    assert not match_warnings(engine, frame, BY_X.using(exact=["g"]).by("g"))


def test_a_group_whose_level_has_no_donor_of_its_own(engine):
    frame = table(LINE, range(100), colour=["red", "blue"] * 149 + ["red", "green"])
    question = missing("y", on=["x", "colour"])
    assert not match_warnings(engine, frame, question)
    (message,) = match_warnings(engine, frame, question.by("colour"))
    assert "green" in message


def test_many_faults_and_outputs_give_one_warning(engine):
    frame = table(LINE, range(500, 560), g=["few"] * 2 + ["usual"] * 248 + ["few", "none"] * 5)
    question = all_rows("y", on=["x"]).by("g")
    question = question.select(rows=ROWS, mean=y.mean(), high=y.max().where(x > 5))
    (message,) = match_warnings(engine, frame, question)
    assert all(word in message for word in ("few", "none", "drop"))


@pytest.mark.parametrize(("others", "told"), [(400, None), (100, r"\(20 of 120\)")])
def test_extrapolation_is_counted_over_all_patterns_of_gaps(others, told):
    """20 rows lack `y` and lie past the donors. The others lack `z`, and lie among them."""
    x = np.r_[np.linspace(0, 1, 500), np.full(20, 5.0), np.linspace(0.1, 0.9, others)]
    rows = np.arange(len(x))
    y, z = np.where((rows >= 500) & (rows < 520), np.nan, x), np.where(rows >= 520, np.nan, x)
    query = pl.DataFrame({"x": x, "y": y, "z": z}).nnw.missing(["y", "z"], on="x")
    with pytest.warns(nnquery.MatchWarning, match=told) if told else contextlib.nullcontext():
        assert query.select((pl.col("y") * pl.col("z")).mean()).item() > 0
