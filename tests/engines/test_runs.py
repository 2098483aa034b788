"""Adjacent rows that are alike and go missing together make an interval too narrow."""

import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery._table import batches
from tests.engines.test_doubts import doubts
from tests.reference.expressions import columns
from tests.reference.questions import all_rows, missing

x, y, g = columns("x y g")
KIND, SIZE, ROWS = "recipients_in_runs", 6, 6_000


def households(*, alike=True, together=True, seed=0):
    """Homes of six, whose members share half of the noise, and of which a fifth do not answer."""
    random, home = np.random.default_rng(seed), np.arange(ROWS) // SIZE
    own, shared = random.normal(size=(2, ROWS))
    covariate, absence = random.normal(size=ROWS), random.random(ROWS)
    truth = covariate + own + (shared[home] if alike else shared)
    lacks = (absence[home] if together else absence) < 0.2
    table = {"x": covariate, "y": np.where(lacks, np.nan, truth), "truth": truth, "home": home}
    return pl.DataFrame(table | {"g": np.arange(ROWS) % SIZE}, nan_to_null=True)


@pytest.mark.parametrize("options", [{}, {"k": 5, "debias": True}, {"scale": "learned"}])
def test_households_that_go_missing_whole(engine, options):
    assert KIND in doubts(engine, households(), missing("y", on="x", **options))


def test_the_factor_that_is_told_is_near_the_true_one():
    errors, told = [], []
    for seed in range(60):
        frame = households(seed=seed)
        with pytest.warns(nnquery.ReliabilityWarning, match="`psu`") as caught:
            found = frame.nnw.missing("y", on="x", k=10).with_intervals().select(pl.mean("y"))
        truth = frame.filter(pl.col("y").is_null())["truth"].mean()
        errors.append((found["y"].item() - truth) / found["y_se"].item())
        told += [each.figures["factor"] for each in caught[0].message.findings if each.kind == KIND]
    assert np.mean(told) == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=0.2)


@pytest.mark.parametrize("unlike", [{"alike": False}, {"together": False}])
def test_either_cause_alone_does_no_harm(engine, unlike):
    assert doubts(engine, households(**unlike), missing("y", on="x")) == {}


def test_one_block_of_gaps_among_independent_rows_is_seldom_blamed(engine):
    blamed = 0
    for seed in range(40):
        covariate, noise = np.random.default_rng(seed).normal(size=(2, 1_000))
        values = np.where(np.arange(1_000) // 200 == 2, np.nan, covariate + noise)
        frame = pl.DataFrame({"x": covariate, "y": values})
        blamed += KIND in doubts(engine, frame, missing("y", on="x"), m=y.mean(), q=y.median())
    assert blamed <= 1


def test_the_remedy_ends_it():
    query = households().nnw.missing("y", on="x", design=nnquery.Design(psu="home"))
    clustered = query.with_intervals(target="table").select(pl.mean("y"))
    with pytest.warns(nnquery.ReliabilityWarning, match="runs"):
        plain = households().nnw.missing("y", on="x").with_intervals().select(pl.mean("y"))
    assert clustered["y_se"].item() > 1.3 * plain["y_se"].item()


@pytest.mark.parametrize(
    ("output", "is_harmed"),
    [
        (y.median(), True),
        ((y * x.abs()).sum(), True),
        # A home has one member of each kind, and its members' covariates are unrelated.
        (y.mean().where(g < 1), False),
        (y.mean().where(g < 1) - y.mean().where(g > 4), False),
        ((y * x).sum(), False),
    ],
)
def test_only_outputs_that_a_run_moves_one_way(engine, output, is_harmed):
    assert (KIND in doubts(engine, households(), missing("y", on="x", k=10), m=output)) == is_harmed


def test_another_output_changes_nothing(engine):
    outputs = {"all": y.mean(), "first": y.mean().where(g < 1)}
    assert doubts(engine, households(), missing("y", on="x"), **outputs)[KIND].outputs == ("all",)


def test_groups_that_split_the_runs_are_spared(engine):
    question = missing("y", on="x", k=10)
    assert KIND not in doubts(engine, households(), question.by("g"))
    halves = households().with_columns(g=pl.col("home") % 2)
    assert KIND in doubts(engine, halves, question.by("g"))


def sensors(*harmed):
    """A series for each, in turn. Only some have outages of readings that are alike."""
    parts = [households(alike=each, together=each, seed=n) for n, each in enumerate(harmed)]
    return pl.concat(part.with_columns(g=n).with_row_index() for n, part in enumerate(parts))


@pytest.mark.parametrize("order", ["g", "index"])
def test_each_large_group_is_judged_as_its_own_series(engine, order):
    frame = sensors(False, True, False, False).sort(order, maintain_order=True)
    found = doubts(engine, frame, missing("y", on="x", k=10).by("g"))[KIND]
    assert "1 group (g = 1)" in str(found)


def test_the_window_follows_a_filter_and_stands_for_later_groups(engine, monkeypatch):
    monkeypatch.setattr(batches, "RUN_ROWS", ROWS - 500)
    question = missing("y", on="x", k=10)
    assert KIND in doubts(engine, sensors(False, False, True), question.where(g > 1))
    assert "3 groups" in str(doubts(engine, sensors(True, True, True), question.by("g"))[KIND])


def test_the_window_is_not_held_back_by_a_stray_gap(engine, monkeypatch):
    monkeypatch.setattr(batches, "RUN_ROWS", ROWS)
    complete = households(seed=1).with_columns(y=pl.when(pl.col("home") != 1).then("truth"))
    frame = pl.concat([complete, households(seed=2).with_columns(y="truth"), households()])
    assert KIND in doubts(engine, frame, missing("y", on="x", k=10))


def test_one_outage_is_not_taken_for_a_sorted_table(engine):
    """The readings happen to be low before it, and high after it."""
    random, time = np.random.default_rng(0), np.arange(ROWS)
    reading = np.where(abs(time - 3_000) < 150, np.nan, np.sin((time - 3_000) / 100))
    noise = random.normal(size=(2, ROWS))
    frame = pl.DataFrame({"x": noise[0], "y": reading + 0.2 * noise[1]})
    assert KIND in doubts(engine, frame, missing("y", on="x"))


def test_a_last_outage_does_not_hide_the_others(engine):
    frame = households().with_columns(pl.when(pl.col("home") < 750).then("y"))
    assert KIND in doubts(engine, frame, missing("y", on="x"))


def test_strata_alone_do_not_allow_for_runs():
    query = households().nnw.missing("y", on="x", k=10, design=nnquery.Design(strata="g"))
    with pytest.warns(nnquery.ReliabilityWarning, match="runs"):
        query.with_intervals(target="table").select(pl.mean("y"))


def test_a_filter_that_splits_the_runs(engine):
    assert doubts(engine, households(), missing("y", on="x").where(g < 1)) == {}


def test_all_rows_of_a_table(engine):
    assert KIND in doubts(engine, households(), all_rows("y", on="x"))


@pytest.mark.parametrize("keys", [["y"], ["g", "y"], ["g", "high"]])
@pytest.mark.parametrize("nulls_last", [False, True])
def test_sorting_by_the_value_is_no_cause(engine, keys, nulls_last):
    frame = households(alike=False, together=False).with_columns(high=pl.col("y") > 0)
    frame = frame.sort(keys, nulls_last=nulls_last, maintain_order=True)
    frame = frame.with_columns(y=pl.col(keys[-1]).cast(pl.Float64))
    assert KIND not in doubts(engine, frame, missing("y", on="x"), m=y.mean(), v=y.var())


def test_nor_is_putting_the_recipients_last(engine):
    frame = households(together=False).sort(pl.col("y").is_null(), maintain_order=True)
    assert doubts(engine, frame, missing("y", on="x")) == {}


def test_nor_are_runs_that_have_no_donor(engine):
    frame = households(together=False).with_columns(g=pl.col("home") // 100)
    frame = frame.with_columns(y=pl.when(pl.col("g") != 5).then("y"))
    assert doubts(engine, frame, missing("y", on="x", exact="g", unmatched="drop")) == {}


def test_it_does_not_depend_on_batches(engine, monkeypatch):
    whole = doubts(engine, households(), missing("y", on="x"))[KIND].figures["factor"]
    monkeypatch.setattr(batches, "BATCH_VALUES", 3_500)
    parts = doubts(engine, households(), missing("y", on="x"))[KIND].figures["factor"]
    assert parts == pytest.approx(whole)
