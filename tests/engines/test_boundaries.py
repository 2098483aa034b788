"""A filter or key on a covariate is no stratum, so its rows borrow across its boundary."""

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.reference.expressions import columns
from tests.reference.questions import all_rows, missing

age, old, y = columns("age old y")
KIND, ON = "borrows_across", ["age", "a", "b"]


def people(value, rows=6_000):
    """The table with 30% of the values hidden, and the old recipients' true mean."""
    random = np.random.default_rng(0)
    years, (a, b, noise) = random.integers(18, 86, rows), random.normal(size=(3, rows))
    truth, hidden = value(years) + noise, random.random(rows) < 0.3
    columns = {"age": years, "a": a, "b": b, "old": years >= 65}
    frame = pl.DataFrame(columns | {"y": np.where(hidden, np.nan, truth)})
    return frame, truth[hidden & (years >= 65)].mean()


def pension(years):
    return 20 * (years >= 65)


def asked(engine, frame, question):
    found = engine.outcome(frame, question.with_intervals())
    return found.groups, {f.kind: f for each in found.warnings for f in each.message.findings}


@pytest.mark.parametrize("options", [{}, {"k": 5, "debias": True}])
def test_the_bias_that_is_told_is_the_true_one(engine, options):
    frame, truth = people(pension)
    question = missing("y", on=ON, **options).where(age >= 65).select(m=y.mean())
    groups, findings = asked(engine, frame, question)
    told = findings[KIND].figures["errors"] * groups[()]["m_se"]
    assert told == pytest.approx(truth - groups[()]["m"], rel=0.3)


@pytest.mark.parametrize("source", [missing, all_rows])
def test_a_key_and_an_aggregates_filter_draw_a_boundary_too(engine, source):
    frame, rows = people(pension)[0], source("y", on=ON)
    assert KIND in asked(engine, frame, rows.by(g=age >= 65).select(m=y.mean()))[1]
    both = rows.select(part=y.mean().where(age >= 65), whole=y.mean())
    assert asked(engine, frame, both)[1][KIND].outputs == ("part",)


def test_groups_that_borrow_nearly_all_from_others_are_told_of():
    """Rows that are near in a time are not near in its hour."""
    random = np.random.default_rng(0)
    hour, (a, b, noise) = random.integers(0, 24, 20_000), random.normal(size=(3, 20_000))
    values = np.where(random.random(20_000) < 0.3, np.nan, 0.5 * (-1) ** hour + noise)
    time = 24 * random.integers(0, 365, 20_000) + hour
    query = pl.DataFrame({"time": time, "a": a, "b": b, "y": values}).nnw.missing("y", on="*")
    with pytest.warns(nnquery.ReliabilityWarning, match=r"in \d\d groups .* on the other side"):
        query.with_intervals().group_by(pl.col("time") % 24).agg(pl.col("y").mean())


def test_the_remedy_ends_it(engine):
    question = missing("y", on=ON, exact=["old"]).where(age >= 65).select(m=y.mean())
    assert KIND not in asked(engine, people(pension)[0], question)[1]


@pytest.mark.parametrize("value", [lambda years: 0 * years, lambda years: years**2 / 20])
def test_a_value_with_no_step_is_no_cause_however_steep(engine, value):
    question = missing("y", on=ON).by(g=age >= 65).select(m=y.mean())
    assert KIND not in asked(engine, people(value)[0], question)[1]


@pytest.mark.parametrize("design", [{}, {"design": {"psu": "town"}}])
def test_tied_donors_show_the_step_in_any_order(engine, design):
    frame = people(pension)[0].with_columns(
        pl.col("a", "b").mul(2).round(), town=pl.int_range(pl.len()) % 300
    )
    question = missing("y", on=ON, **design).where(age >= 65).select(m=y.mean())
    first, second = (asked(engine, each, question)[1][KIND] for each in (frame, frame.reverse()))
    assert first.figures["errors"] == pytest.approx(second.figures["errors"])


def test_an_aggregates_filter_may_read_other_columns_too(engine):
    frame = people(pension)[0].with_columns(old=pl.int_range(pl.len()) % 3 > 0)
    question = missing("y", on=ON).select(m=y.mean().where((age >= 65) & old))
    assert KIND in asked(engine, frame, question)[1]


@pytest.mark.parametrize("rows", [500, 600, 700])
def test_a_few_donors_that_fit_a_step_by_chance_are_no_cause(engine, rows):
    question = missing("y", on=ON).by("age").select(m=y.mean(), rare=(y > 1.5).sum())
    assert KIND not in asked(engine, people(lambda years: 0 * years, rows)[0], question)[1]
