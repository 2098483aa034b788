"""Copies of a row go missing together, and hide each other's noise."""

import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery._table import batches
from tests.engines.test_doubts import doubts
from tests.reference.expressions import columns
from tests.reference.questions import all_rows, missing

y, g = columns("y g")
KIND, ROWS = "copied_rows", 1_000


def people(seed=0):
    random = np.random.default_rng(seed)
    x, z, noise = random.normal(size=(3, ROWS))
    table = {"id": np.arange(ROWS), "x": x, "z": z, "y": x + noise}
    return pl.DataFrame(table).with_columns(pl.when(pl.lit(random.random(ROWS) > 0.3)).then("y"))


def joined(table):
    return table[np.repeat(np.arange(ROWS), np.random.default_rng(0).geometric(0.5, ROWS))]


@pytest.mark.parametrize("copy", [joined, lambda table: pl.concat([table, table])])
@pytest.mark.parametrize("value", [pl.col("y"), (pl.col("y") > 0).cast(pl.Int8)])
@pytest.mark.parametrize("source", [missing, all_rows])
def test_copies_are_told(engine, copy, value, source):
    found = doubts(engine, copy(people().with_columns(value)), source("y", on=["x", "z"]))
    assert found[KIND].figures["columns"] == ("x", "z")


def test_a_second_load_that_starts_after_the_rows_that_are_searched(engine, monkeypatch):
    monkeypatch.setattr(batches, "RUN_ROWS", 250)
    assert KIND in doubts(engine, pl.concat([people(), people()]), missing("y", on=["x", "z"]))


def test_donors_alone_may_be_copies():
    donors, new = people().drop_nulls(), people(1).drop("y")
    donors.nnw.onto(new, on="x").with_intervals().select(pl.mean("y"))
    with pytest.warns(nnquery.ReliabilityWarning, match="look like copies"):
        pl.concat([donors] * 3).nnw.onto(new, on="x").with_intervals().select(pl.mean("y"))


def test_the_remedy_gives_the_error_of_the_table_without_them():
    twice, design = pl.concat([people(), people()]), nnquery.Design(psu="id")
    once, mended = (
        query.with_intervals(target="table").select(pl.mean("y"))["y_se"].item()
        for query in (
            people().nnw.missing("y", on="x"),
            twice.nnw.missing("y", on="x", design=design),
        )
    )
    assert mended == pytest.approx(once, rel=0.1)


def test_copies_that_a_filter_leaves_no_donor(engine):
    frame = pl.concat([people(), people()]).with_columns(g=pl.col("y").is_null().cast(pl.Int8))
    question = missing("y", on="x").where(g > 0).with_intervals().select(m=y.mean())
    assert {each.category for each in engine.outcome(frame, question).warnings} == {
        nnquery.MatchWarning
    }


def test_an_estimate_alone_is_not_harmed(engine):
    question = missing("y", on="x").select(m=y.mean())
    assert engine.row(pl.concat([people(), people()]), question) == pytest.approx(
        engine.row(people(), question)
    )


def test_equal_covariates_are_not_copies(engine):
    frame = joined(people()).with_columns(pl.col("y") + pl.int_range(pl.len()).sin())
    assert KIND not in doubts(engine, frame, missing("y", on="x"))


def test_a_column_that_only_donors_have_makes_no_copies(engine):
    frame = people().with_columns(pl.col("x").round(1), twice=2 * pl.col("y").round())
    frame = frame.with_columns(pl.col("y").round())
    assert KIND not in doubts(engine, frame, missing("y", on=["x", "twice"], scale="learned"))


def test_nor_are_rows_of_a_coarse_grid_under_shift(engine):
    random = np.random.default_rng(0)
    digits = random.integers(10, size=(3, ROWS))
    values = np.where(random.random(ROWS) < digits[0] / 10, np.nan, digits.sum(axis=0))
    frame = pl.DataFrame(dict(zip("abc", digits, strict=True)) | {"y": values})
    assert KIND not in doubts(engine, frame, missing("y", on=["a", "b", "c"]))


def test_nor_is_a_value_that_the_covariates_decide(engine):
    """Each product has one price, and most rows of some products lack it."""
    random = np.random.default_rng(0)
    product = random.integers(100, size=3_000)
    price = np.where(random.random(3_000) < 0.2 + 0.5 * (product % 2), np.nan, product**2)
    assert KIND not in doubts(
        engine, pl.DataFrame({"x": product, "y": price}), missing("y", on="x")
    )


def test_a_column_in_both_on_and_exact_has_the_interval_that_it_has_in_exact():
    random = np.random.default_rng(0)
    y = np.where(random.uniform(size=600) < 0.3, np.nan, random.normal(size=600))
    frame = pl.DataFrame({"x": random.normal(size=600), "g": ["a", "b"] * 300, "y": y})
    both, once = (
        frame.nnw.missing("y", on=on, exact="g").with_intervals().select(pl.col("y").mean()).row(0)
        for on in (["x", "g"], "x")
    )
    assert both == pytest.approx(once)
