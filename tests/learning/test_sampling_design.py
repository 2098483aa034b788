"""Survey weights and design strata that tell of the value, under a learned distance."""

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.learning.tables import Y, hidden, learned


def survey(rows=3_000):
    """Three rows in ten weigh 5, and have values 2 higher. Ignoring that costs about 0.75."""
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, rows))
    is_heavy = random.uniform(size=rows) < 0.3
    full = pl.DataFrame({"x": x, "w": 1.0 + 4 * is_heavy, "y": x + 2 * is_heavy + noise / 2})
    return hidden(full, 0 * x - 1, random)


TABLE, TRUTH = survey()
MEAN = np.average(TRUTH["y"], weights=TRUTH["w"])
DONORS, RECIPIENTS = TABLE.drop_nulls(), TRUTH.drop("y")


@pytest.mark.parametrize("on", ["*", "x"])
def test_the_model_reads_the_weight(on):
    query = learned(TABLE, on=on, weight="w")
    assert query.select(Y.mean()).item() == pytest.approx(MEAN, abs=0.06)
    assert "also read  w:" in query.explain(Y.mean())


def test_a_weight_that_tells_only_of_the_spread():
    random = np.random.default_rng(2)
    x, noise = random.normal(size=(2, 4_000))
    is_heavy = random.uniform(size=4_000) < 0.2
    y = x + noise * np.where(is_heavy, 3, 0.5)
    table, truth = hidden(pl.DataFrame({"x": x, "w": 1 + 9 * is_heavy, "y": y}), 0 * x - 1, random)
    found = learned(table, weight="w").select(Y.std()).item()
    assert found == pytest.approx(np.cov(truth["y"], aweights=truth["w"]) ** 0.5, rel=0.12)


def test_households_that_share_a_weight_and_go_missing_together_are_no_extrapolation():
    random = np.random.default_rng(3)
    home = np.repeat(np.arange(400), 5)
    w, effect, chance = random.uniform(1, 3, size=(3, 400))[:, home]
    x, noise = random.normal(size=(2, 2_000))
    full = pl.DataFrame({"x": x, "w": w, "y": x + 2 * effect + noise})
    table, truth = hidden(full, np.where(chance > 2.4, 50, -50), random)
    found = learned(table, weight="w").select(Y.mean()).item()
    assert found == pytest.approx(np.average(truth["y"], weights=truth["w"]), abs=0.3)


def oversampled(seed, weight):
    """A small domain has other slopes than the rest, whose rows each have some `weight`."""
    random = np.random.default_rng(seed)
    small, X = np.arange(2_500) < 500, random.normal(size=(2_500, 6))
    y = np.where(small, X[:, 2] + X[:, 3], X[:, 0] + X[:, 1]) + 0.7 * random.normal(size=2_500)
    full = pl.DataFrame(X).with_columns(small=small, w=np.where(small, 1, weight), y=y)
    return hidden(full, 0.7 * np.where(small, X[:, 2], X[:, 0]) - 0.5, random)


def test_a_lightly_weighted_domain_keeps_its_own_slopes():
    errors = [
        learned(table, exact="small", weight="w").filter("small").select(Y.mean()).item()
        - truth.filter("small")["y"].mean()
        for table, truth in (oversampled(seed, 40) for seed in range(6))
    ]
    assert abs(np.mean(errors)) < 0.07


def test_sql_reads_it_too():
    found = nnquery.sql(
        "SELECT avg(y) FROM nnw_missing('TABLE', 'y', ['x'], weight := 'w', scale := 'learned')"
    )
    expected = learned(TABLE, on="x", weight="w").select(Y.mean()).item()
    assert found.pl().item() == pytest.approx(expected)


def test_equal_weights_are_as_none():
    found = learned(TABLE.with_columns(w=7), on="x", weight="w").select(Y.mean()).item()
    assert found == pytest.approx(learned(TABLE, on="x").select(Y.mean()).item())


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("new", [RECIPIENTS.with_columns(w=1_000.0), RECIPIENTS.drop("w")])
def test_onto_borrows_from_the_weighted_donors_whatever_the_other_tables_weights(is_kept, new):
    options = {"on": "x", "weight": "w", "scale": "learned"}
    query = TABLE.nnw.fit("y", **options).onto(new) if is_kept else DONORS.nnw.onto(new, **options)
    expected = RECIPIENTS["x"].mean() + 2 * 1.5 / 2.2
    assert query.select(Y.mean()).item() == pytest.approx(expected, abs=0.16)


def test_donors_of_onto_share_by_weight_and_tied_ones_as_many_as_are_wanted():
    """The recipient takes the 4 donors at 0, and 6 of the 12 at 1: so half of their weight."""
    x = np.repeat([0.0, 1.0, 3.0], [4, 12, 60])
    w = np.append([1, 2, 3, 4, *[1, 9] * 6], np.ones(60))
    donors = pl.DataFrame({"x": x, "w": w, "y": x * 10})
    query = donors.nnw.onto(
        pl.DataFrame({"x": [0.0]}), on="x", weight="w", scale="learned", debias=False
    )
    assert query.select(Y.mean()).item() == pytest.approx(10 * 30 / (10 + 30))


def test_a_design_leaves_the_estimate_of_a_star_alone_though_its_strata_tell():
    random = np.random.default_rng(1)
    x, noise = random.normal(size=(2, 2_000))
    stratum = random.integers(10, size=2_000)
    full = pl.DataFrame({"x": x, "stratum": stratum, "y": x + 0.3 * stratum + noise})
    table, truth = hidden(full, 0.3 * stratum - 2, random)
    found = learned(table, design={"strata": "stratum"}).select(Y.mean()).item()
    assert found == pytest.approx(learned(table).select(Y.mean()).item())
    assert found == pytest.approx(truth["y"].mean(), abs=0.15)
    match = table.nnw.fit("y", on="*", scale="learned", design={"strata": "stratum"})
    new = truth.drop("y")
    for rows in (match.weights(), match.pairs(), match.weights(onto=new), match.pairs(onto=new)):
        assert np.average(rows["y"], weights=rows["nnw_weight"]) == pytest.approx(found)
    assert match.onto(new).select(Y.mean()).item() == pytest.approx(found)
    onto = table.drop_nulls().nnw.onto(new, on="*", scale="learned", design={"strata": "stratum"})
    assert onto.select(Y.mean()).item() == pytest.approx(found)
    named = learned(table, on="x", design={"strata": "stratum"}).select(Y.mean()).item()
    assert named == learned(table, on="x").select(Y.mean()).item()
