"""Donors that are picked without regard to their survey weights stand for the sample."""

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.engines.test_doubts import doubts
from tests.reference.expressions import columns
from tests.reference.questions import all_rows, missing

(y,) = columns("y")
KIND = "informative_weight"


def survey(effect, rows=3_000, seed=0):
    """Half of the rows weigh 4, and their value is higher by `effect`, a function of the group.

    So a donor's value falls short of the weighted mean by 0.8 - 0.5 times that.
    """
    random = np.random.default_rng(seed)
    x, heavy, group = random.normal(size=rows), random.random(rows) < 0.5, np.arange(rows) % 2
    truth = x + effect(group) * heavy + random.normal(size=rows)
    values = np.where(random.random(rows) < 0.3, np.nan, truth)
    return pl.DataFrame({"x": x, "g": group, "w": 1 + 3 * heavy, "y": values})


@pytest.mark.parametrize("options", [{}, {"k": 5}, {"debias": True}])
def test_the_bias_that_is_told_is_the_true_one(engine, options):
    frame, question = survey(lambda _: 1), missing("y", on="x", weight="w", **options)
    with pytest.warns(nnquery.ReliabilityWarning, match="Match on the weight too"):
        row = engine.row(frame, question.with_intervals().select(m=y.mean()))
    told = doubts(engine, frame, question)[KIND].figures["errors"]
    assert told * row["m_se"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    "options", [{"on": ["x", "w"]}, {"on": "x", "exact": "w"}, {"on": "x", "scale": "learned"}]
)
def test_the_remedies_end_it(engine, options):
    assert doubts(engine, survey(lambda _: 1), missing("y", weight="w", **options)) == {}


def test_a_weight_that_tells_nothing_is_no_cause(engine):
    assert doubts(engine, survey(lambda _: 0), missing("y", on="x", weight="w")) == {}


def test_nor_is_one_that_the_covariates_tell(engine):
    frame = survey(lambda _: 0).with_columns(w=pl.col("x").exp())
    assert KIND not in doubts(engine, frame, missing("y", on="x", weight="w"))


def test_tied_donors_share_by_weight_and_need_no_warning(engine):
    frame = survey(lambda _: 1).with_columns(pl.col("x").round().clip(-2, 2))
    assert doubts(engine, frame, missing("y", on="x", weight="w")) == {}


def test_only_the_group_in_which_the_weight_tells_is_named(engine):
    question = missing("y", on="x", weight="w").with_intervals().by("g").select(m=y.mean())
    (caught,) = engine.outcome(survey(lambda group: 2 * group), question).warnings
    (finding,) = caught.message.findings
    assert (finding.kind, finding.figures["places"][0][1].rows) == (KIND, ((1,),))


def test_a_spread_is_judged_by_the_squares(engine):
    frame = survey(lambda _: 0).with_columns(pl.col("y") * pl.col("w").sqrt())
    found = doubts(engine, frame, all_rows("y", on="x", weight="w"), m=y.mean(), s=y.std())
    assert found[KIND].outputs == ("s",)


def test_chance_differences_between_clusters_are_no_cause():
    """Each cluster has one weight, and an effect that has nothing to do with it."""
    warned = {"design": 0, "none": 0}
    for seed in range(12):
        random, cluster = np.random.default_rng([1, seed]), np.arange(3_000) // 100
        effects, weights = random.normal(size=30), np.exp(random.normal(size=30) * 0.7)
        frame = survey(lambda _: 0, seed=seed).with_columns(
            pl.col("y") + effects[cluster], w=weights[cluster], psu=cluster
        )
        for name, design in ("design", {"psu": "psu"}), ("none", None):
            query = frame.nnw.missing("y", on="x", weight="w", design=design)
            warned[name] += KIND in {each.kind for each in query.diagnose().findings}
    assert warned["design"] == 0
    assert warned["none"] >= 3


def test_the_two_tables_of_onto_may_have_weights_in_different_units():
    frame = survey(lambda _: 1)
    donors, recipients = frame.drop_nans("y"), frame.filter(pl.col("y").is_nan()).drop("y")
    told = []
    for unit in 1, 1_000:
        query = donors.nnw.onto(recipients.with_columns(pl.col("w") * unit), on="x", weight="w")
        with pytest.warns(nnquery.ReliabilityWarning) as caught:
            row = query.with_intervals().select(pl.mean("y")).row(0, named=True)
        told.append(caught[0].message.findings[0].figures["errors"] * row["y_se"])
    assert told == pytest.approx([0.3, 0.3], abs=0.05)


def test_onto_under_a_learned_distance_tells_what_the_shares_leave():
    """Its model does not read the weight, and ten donors seldom hold their share of heavy rows."""
    frame = survey(lambda _: 0, rows=6_000).with_columns(
        pl.col("y") + 3 * (is_heavy := pl.int_range(pl.len()) % 7 == 0), w=1 + 19 * is_heavy
    )
    donors, recipients = frame.drop_nans("y"), frame.filter(pl.col("y").is_nan()).drop("y")
    options = {"on": "x", "weight": "w", "scale": "learned"}
    with pytest.warns(nnquery.ReliabilityWarning, match="with a high `k`") as caught:
        row = donors.nnw.onto(recipients, **options).with_intervals().select(pl.mean("y")).row(0)
    truth = np.average(
        recipients["x"] + 3 * (recipients["w"] > 1).to_numpy(), weights=recipients["w"]
    )
    told, bias = caught[0].message.findings[0].figures["errors"] * row[1], truth - row[0]
    assert 2 * row[1] < bias < told < 2 * bias


def test_thirty_tied_donors_leave_a_bias_that_many_rows_show():
    random, rows = np.random.default_rng(0), 100_000
    logs, lacks = random.normal(size=rows), random.random(rows) < 0.3
    values = np.where(lacks, np.nan, logs / 2 + random.normal(size=rows))
    frame = pl.DataFrame({"x": random.integers(2_300, size=rows), "w": np.exp(logs), "y": values})
    with pytest.warns(nnquery.ReliabilityWarning) as caught:
        row = (
            frame.nnw.missing("y", on="x", weight="w").with_intervals().select(pl.mean("y")).row(0)
        )
    told = caught[0].message.findings[0].figures["errors"]
    assert told == pytest.approx((0.5 - row[0]) / row[1], abs=2)


def test_groups_that_are_too_small_to_tell_are_judged_together():
    frame = survey(lambda _: 2, rows=20_000).with_columns(g=pl.int_range(pl.len()) % 200)
    query = frame.nnw.missing("y", on="x", weight="w").with_intervals()
    with pytest.warns(nnquery.ReliabilityWarning) as caught:
        query.group_by("g").agg(pl.mean("y"))
    (finding,) = (each for each in caught[-1].message.findings if each.kind == KIND)
    assert finding.figures["places"][0][1].count > 190
