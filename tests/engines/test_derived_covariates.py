"""A covariate that was computed from the missing column has its default in every recipient."""

import numpy as np
import polars as pl
import pytest

from nnquery._table import batches
from tests.reference.expressions import columns
from tests.reference.questions import all_rows, missing

x, y = columns("x y")
ROWS, pay = 1_000, pl.col("y")
BAND = (
    pl.when(pay > 40)
    .then(pl.lit("high"))
    .when(pay > 20)
    .then(pl.lit("mid"))
    .otherwise(pl.lit("low"))
)


def workers(derive=None, *, known=None):
    """With a column `d`, computed after a quarter of the pay was hidden, or `known` before that."""
    random = np.random.default_rng(0)
    covariate, noise = random.normal(size=(2, ROWS))
    table = pl.DataFrame({"x": covariate, "y": np.exp(3 + 0.3 * covariate + 0.5 * noise)})
    table = table if known is None else table.with_columns(d=known)
    table = table.with_columns(pl.when(pl.lit(random.random(ROWS) > 0.25)).then(pay))
    return table if derive is None else table.with_columns(d=derive)


def derived(engine, frame, question):
    caught = engine.outcome(frame, question.select(m=y.mean())).warnings
    found = (finding for each in caught for finding in each.message.findings)
    return [finding.figures for finding in found if finding.kind == "derived_covariate"]


@pytest.mark.parametrize(
    ("derive", "value"),
    [
        ((pay > 30).fill_null(False), False),
        (pl.when(pay.is_between(15, 25)).then(1).otherwise(0), 0),
        (BAND, "low"),
        ((pay - 25).clip(0).fill_null(0), 0),
        (pl.when(pay > 30).then(True), None),
    ],
)
@pytest.mark.parametrize("options", [{"on": ["x", "d"]}, {"on": ["*"], "scale": "learned"}])
def test_a_flag_or_a_band(engine, derive, value, options):
    found = derived(engine, workers(derive), missing("y", **options))
    assert found == [{"column": "d", "missing": "y", "value": value}]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_bands_whose_labels_are_in_no_order(engine, dtype):
    labels = dict(enumerate(["very low", "low", "middle", "fair", "high", "great", "top"]))
    band = (pay // 6 - 1).clip(0, 6).fill_null(0).cast(pl.Int8).replace_strict(labels).cast(dtype)
    (found,) = derived(engine, workers(band), missing("y", on=["x", "d"]))
    assert found["value"] == "very low"


def test_a_label_of_a_binary_value_and_a_flag_of_the_top_grade(engine):
    for grades, top in ((pay > 25, 1), ((pay // 10).clip(1, 4), 4)):
        frame = workers().with_columns(grades.cast(pl.Int8))
        frame = frame.with_columns(d=(pay == top).fill_null(False))
        assert derived(engine, frame, missing("y", on=["x", "d"]))


@pytest.mark.parametrize(
    ("value", "flag"),
    [
        (pl.when(pay < 20).then(0).otherwise(pay), pay > 0),
        (pay.clip(upper_bound=30), pay < 30),
        ((pay > 25).cast(pl.Int8), pay == 0),
    ],
    ids=["any", "under the cap", "not"],
)
def test_a_flag_whose_default_is_that_of_one_value(engine, value, flag):
    frame = workers().with_columns(y=value).with_columns(d=flag.fill_null(False))
    assert derived(engine, frame, missing("y", on=["x", "d"]))


def test_a_flag_beside_a_covariate_that_nearly_gives_the_value(engine):
    frame = workers().with_columns(y=pl.col("x") + 0.1 * pay.log())
    frame = frame.with_columns(d=(pay > 0.5).fill_null(False))
    assert derived(engine, frame, missing("y", on=["x", "d"]))


def test_outliers_that_were_set_to_null_afterwards(engine):
    frame = workers(BAND).with_columns(pl.when(pay < pay.top_k(3).min()).then(pay))
    assert derived(engine, frame, missing("y", on=["x", "d"]))


def test_new_rows_of_one_segment_are_sound():
    donors = workers(known=BAND).drop_nulls()
    segment = donors.filter(d="low").drop("y")
    assert donors.nnw.onto(segment, on="x", exact="d").select(pay.mean()).item() < 20


def test_in_exact_and_in_batches(engine, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_VALUES", 500)
    assert derived(engine, workers(BAND), all_rows("y", on="x", exact="d"))
    assert not derived(engine, workers(known=BAND), all_rows("y", on="x", exact="d"))


def test_a_band_that_recipients_told_is_sound_even_under_a_filter(engine):
    question, (d,) = missing("y", on=["x", "d"]), columns("d")
    assert not derived(engine, workers(known=BAND), question)
    assert not derived(engine, workers(known=(pay > 30).cast(pl.Int8)), question.where(d > 0))


def test_so_is_a_column_in_which_recipients_agree_if_it_does_not_give_the_value(engine):
    assert not derived(
        engine, workers(pay.is_null() | (pl.col("x") > 0)), missing("y", on=["x", "d"])
    )


def test_and_a_flag_of_those_who_have_any_pay(engine):
    frame = workers(pay.is_null() | (pl.col("x") > 0)).with_columns(pay * pl.col("d"))
    assert not derived(engine, frame, missing("y", on=["x", "d"]))


@pytest.mark.parametrize("own", [pay, pay * 0 + 10])
def test_and_a_group_whose_values_are_far_from_the_others(engine, own):
    frame = workers(pay.is_null() | (pl.col("x") > 0)).with_columns(own + 500 * pl.col("d"))
    assert not derived(engine, frame, missing("y", on=["x", "d"]))


@pytest.mark.parametrize("deviations", [2.5, 4, 6])
def test_and_a_group_that_predicts_the_value_well(engine, deviations):
    frame = workers(pay.is_null() | (pl.col("x") > 0))
    frame = frame.with_columns(pay.log() + 0.5 * deviations * pl.col("d"))
    assert not derived(engine, frame, missing("y", on=["x", "d"]))


def test_and_a_period_of_a_trend(engine):
    time = np.arange(ROWS)
    trend = np.where((time // 100 == 3) & (time % 2 == 0), np.nan, 2.0 * time)
    frame = pl.DataFrame({"x": time, "d": time // 100, "y": trend})
    assert not derived(engine, frame, missing("y", on=["x", "d"]))


def test_a_few_recipients_may_agree_by_chance(engine):
    frame = workers(BAND).filter(pay.is_not_null() | (pay.is_null().cum_sum() <= 4))
    assert not derived(engine, frame, missing("y", on=["x", "d"]))
