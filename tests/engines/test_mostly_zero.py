"""The interval of an amount that is nearly always 0 rests on the few other rows."""

import polars as pl
import pytest

from tests.reference.expressions import columns
from tests.reference.questions import all_rows, missing

x, y, z = columns("x y z")


def claims(every, recipients=400):
    """400 donors, one in `every` with a claim of 100; and recipients, each beside one of them."""
    values = [100.0 * (n % every == 0) for n in range(400)] + [None] * recipients
    return pl.DataFrame({"x": [*range(400), *range(recipients)], "y": values})


def told(engine, frame, question, **settings):
    found = engine.outcome(frame, question.with_intervals(**settings))
    findings = (f for each in found.warnings for f in each.message.findings)
    return next((f for f in findings if f.kind == "mostly_zero"), None)


@pytest.mark.parametrize("output", [y.mean(), y.sum(), y.std(), (y > 0).sum(), (y / -100).mean()])
def test_one_claim_is_too_few_for_the_table_and_four_are_enough(engine, output):
    question = missing("y", on="x").select(m=output)
    assert told(engine, claims(400), question).figures["effective"] == pytest.approx(1)
    assert told(engine, claims(100), question) is None


def test_the_observed_claims_count_for_the_population(engine):
    question = all_rows("y", on="x").select(m=y.mean())
    assert told(engine, claims(100, 1), question, target="population")
    assert told(engine, claims(20, 1), question, target="population") is None


def test_uneven_claims_need_more(engine):
    uneven = claims(100).with_columns(pl.col("y") * pl.col("x").eq(0).cast(int).mul(50).add(1))
    assert told(engine, uneven, missing("y", on="x").select(m=y.mean()))


def test_each_group_is_judged_by_its_own_claims(engine):
    frame = pl.concat([claims(n).with_columns(pl.col("y") * n, g=n) for n in (400, 10)])
    finding = told(engine, frame, missing("y", on="x").by("g").select(m=y.mean()))
    assert "in 1 group (g = 400)" in str(finding)


@pytest.mark.parametrize("output", [(y / 100).mean(), (y > 0).sum() / y.count()])
def test_the_limits_of_a_share_allow_for_few_events(engine, output):
    assert told(engine, claims(400), missing("y", on="x").select(m=output)) is None


def test_a_few_recipients_among_many_observed_rows_are_no_cause(engine):
    assert told(engine, claims(400, 5), all_rows("y", on="x").select(m=y.mean())) is None


def test_a_product_with_an_own_column_is_judged_too(engine):
    question = missing("y", on="x").select(m=(y * (x + 400)).mean())
    assert told(engine, claims(400), question).figures["effective"] == pytest.approx(1)
    assert told(engine, claims(100), question) is None


@pytest.mark.parametrize(("size", "is_told"), [(1, True), (10_000, False)])
def test_a_formula_is_doubted_if_the_claims_bring_its_error(engine, size, is_told):
    frame = claims(400).with_columns(z=0 * pl.col("y") + size * (1 + pl.col("x") % 3))
    question = missing(["y", "z"], on="x").select(m=y.mean() + z.mean())
    assert bool(told(engine, frame, question)) == is_told


def test_a_rare_flag_that_is_known_is_no_doubt_for_the_table(engine):
    frame = claims(2).with_columns(z=(pl.col("x") == 7).cast(int))
    assert told(engine, frame, missing("y", on=["x", "z"]).select(m=y.corr(z))) is None
