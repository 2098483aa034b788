"""Replicate weights that show less than the whole variance: for a census, a cluster or a domain."""

import numpy as np
import polars as pl
import pytest
from scipy.linalg import hadamard
from scipy.stats import t

from nnquery import Design, ReliabilityWarning

Y, REPLICATES = pl.col("y"), r"^r\d+$"
CLUSTER = np.repeat(np.arange(20), 30)


def query(table, target=None, **design):
    source = table.nnw.all_rows("y", on="x", weight="w", design=Design(**design))
    return source.with_intervals(target=target)


def jackknifed(random):
    columns = {f"r{n}": (n != CLUSTER) * 20 / 19 for n in range(20)}
    x, noise = random.normal(size=(2, 600))
    return pl.DataFrame({"cluster": CLUSTER, "x": x, "y": noise, "w": 1.0, **columns})


def test_a_near_census_keeps_the_noise_of_borrowing():
    table = jackknifed(np.random.default_rng(0))
    table = table.with_columns(pl.when(pl.int_range(600) % 5 > 1).then(Y))
    design = {"replicates": REPLICATES, "method": "jk1", "scale": 0.02 * 19 / 20}
    found = query(table, **design).select(Y.mean())["y_se"].item()
    of_table = table.nnw.all_rows("y", on="x").with_intervals().select(Y.mean())["y_se"].item()
    assert found == pytest.approx(of_table, rel=0.1)


def test_a_group_in_one_cluster_has_no_interval_though_no_column_names_it():
    asked = query(jackknifed(np.random.default_rng(1)), replicates=REPLICATES, method="jk1")
    with pytest.warns(ReliabilityWarning, match="one cluster"):
        assert asked.filter(cluster=3).select(Y.mean())["y_se"].item() is None


def test_a_half_sample_that_empties_a_domain_is_not_fitted():
    random, cluster = np.random.default_rng(95), np.repeat(np.arange(30), 20)
    w, signs = random.uniform(5, 15, 600).round(2), hadamard(16)[:, 1:]
    x, y = random.normal(size=600), random.normal(size=30)[cluster] + random.normal(size=600)
    halves = {
        f"r{n}": w * (1 + signs[n][cluster // 2] * (2 * (cluster % 2) - 1)) for n in range(16)
    }
    table = pl.DataFrame({"x": x, "y": y, "w": w, "kept": np.isin(cluster, [0, 2, 8]), **halves})
    for rows in (table, table.reverse()):
        asked = query(rows, replicates=REPLICATES, method="brr").filter("kept")
        assert asked.regress("y", ["x"])["se"][0] == pytest.approx(0.822, abs=0.001)


def test_one_large_cluster_of_donors_is_doubted_though_recipients_have_none():
    random = np.random.default_rng(0)
    cluster = np.append(np.zeros(1_200, int), np.repeat(np.arange(1, 41), 10))
    y = random.normal(size=41)[cluster] + random.normal(size=1_600) + 2 * (cluster == 0)
    donors = pl.DataFrame({"cluster": cluster, "x": random.normal(size=1_600), "y": y})
    new = pl.DataFrame({"x": random.normal(size=600)})
    fused = donors.nnw.onto(new, on="x", donor_design=Design(psu="cluster"))
    with pytest.warns(ReliabilityWarning, match="of the clusters carry"):
        fused.with_intervals().select(Y.mean())


@pytest.mark.parametrize("clusters", [1, 2, 4])
def test_calibration_adds_no_degrees_of_freedom(clusters):
    random = np.random.default_rng(2)
    table, cell = jackknifed(random), random.integers(0, 4, 600)
    weights = table.select("w", REPLICATES)
    table = table.with_columns(w * (150 / np.bincount(cell, w))[cell] for w in weights)
    asked = query(table, replicates=REPLICATES, method="jk1").filter(pl.col("cluster") < clusters)
    if clusters == 1:
        with pytest.warns(ReliabilityWarning, match="one cluster"):
            assert asked.select(Y.mean())["y_se"].item() is None
    else:
        mean, se, _, high = asked.select(Y.mean()).row(0)
        assert (high - mean) / se == pytest.approx(t.ppf(0.975, clusters - 1))


def test_one_cluster_decides_a_coefficient_though_no_column_names_it():
    table = jackknifed(np.random.default_rng(3)).with_columns(one=CLUSTER == 3, half=CLUSTER > 9)
    with pytest.warns(ReliabilityWarning, match="one cluster"):
        found = query(table, replicates=REPLICATES, method="jk1").regress("y", ["one", "half"])
    assert found["se"].is_null().to_list() == [False, True, False]


def test_replicates_for_half_the_population_agree_with_its_fpc():
    table = jackknifed(np.random.default_rng(4)).with_columns(fraction=0.5)
    table = table.with_columns(pl.when(pl.int_range(600) % 5 > 1).then(Y))
    scaled = {"replicates": REPLICATES, "method": "jk1", "scale": 0.5 * 19 / 20}
    found, expected = (
        query(table, psu="cluster", **design).select(Y.mean())["y_se"].item()
        for design in (scaled, {"fpc": "fraction"})
    )
    assert found == pytest.approx(expected, rel=0.01)


def test_light_clusters_are_not_taken_for_calibration():
    table = jackknifed(np.random.default_rng(5))
    table = table.with_columns(pl.col("w", REPLICATES) * pl.Series(np.where(CLUSTER, 1, 10)))
    asked = query(table, replicates=REPLICATES, method="jk1").filter(pl.col("cluster") < 4)
    mean, se, _, high = asked.select(Y.mean()).row(0)
    assert (high - mean) / se == pytest.approx(t.ppf(0.975, 3))
