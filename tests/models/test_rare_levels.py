"""A coefficient or a difference that one or a few rows or clusters decide."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy import stats

import nnquery

g, y = pl.col("g"), pl.col("y")
DIFFERENCE = y.filter(g).mean() - y.filter(~g).mean()


def query(flagged, *, clustered=False, missing=0.0, seed=0):
    """400 rows in 20 clusters, of which the first few have a flag that has no effect."""
    random, row = np.random.default_rng(seed), np.arange(400)
    value = random.normal(size=400) + clustered * np.repeat(random.normal(size=20), 20)
    value[(random.random(400) < missing) & (row > 0)] = np.nan
    table = pl.DataFrame(
        {"x": random.normal(size=400), "y": value, "psu": row // 20, "g": row < flagged}
    )
    design = nnquery.Design(psu="psu") if clustered else None
    return table.nnw.all_rows("y", on="x", design=design).with_intervals(target="population")


def slope(query):
    return query.regress("y", ["g"]).row(1)[1:5]


def difference(query):
    return query.select(DIFFERENCE).row(0)


@pytest.mark.parametrize("missing", [0, 0.25])
@pytest.mark.parametrize("contrast", [slope, difference])
@pytest.mark.parametrize(("flagged", "unit"), [(1, "row"), (20, "cluster")])
def test_one_row_or_cluster_against_the_rest_has_no_interval(flagged, unit, contrast, missing):
    with pytest.warns(nnquery.ReliabilityWarning, match=f"no interval .* one {unit}"):
        estimate, *interval = contrast(query(flagged, clustered=unit == "cluster", missing=missing))
    assert np.isfinite(estimate)
    assert interval == [None] * 3


def test_nor_has_a_ratio_of_one_clusters_totals_but_its_part_of_a_total_has():
    clustered = query(20, clustered=True)
    with pytest.warns(nnquery.ReliabilityWarning, match="one cluster"):
        result = clustered.select(y.filter(g).sum() / y.filter(g).count() - y.mean())
    assert result["y_se"][0] is None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert clustered.select((y**2).filter(g).sum() / (y**2).sum())["y_se"][0] > 0


def test_a_first_level_of_one_row_leaves_only_the_other_slopes_their_intervals():
    level = pl.when(g).then(pl.lit("a")).otherwise(pl.col("psu") % 2 + 1).replace("a", "0")
    with pytest.warns(nnquery.ReliabilityWarning, match="all but decides"):
        model = query(1).regress("y", [level.alias("level"), "x"])
    assert model.drop_nulls("se")["term"].to_list() == ["x"]


def test_the_degrees_of_freedom_of_a_level_of_four_rows():
    """Each of its rows has the leverage 1 / 4², and each of the others 1 / 396²."""
    estimate, se, _, high = slope(query(4))
    effective = (1 / 4 + 1 / 396) ** 2 / (1 / 4**3 + 1 / 396**3)
    assert (high - estimate) / se == pytest.approx(stats.t.ppf(0.975, effective - 1))


@pytest.mark.parametrize("contrast", [slope, difference])
@pytest.mark.parametrize(("flagged", "clustered"), [(2, False), (40, True)])
def test_two_rows_or_clusters_against_the_rest_are_covered(flagged, clustered, contrast):
    found = [contrast(query(flagged, clustered=clustered, seed=seed)) for seed in range(40)]
    assert np.mean([low <= 0 <= high for *_, low, high in found]) >= 0.9


@pytest.mark.parametrize("target", ["table", "population"])
@pytest.mark.parametrize("options", [{}, {"k": 5, "debias": True}])
@pytest.mark.parametrize("digits", [0, 9])
def test_the_recipients_of_one_donor_are_no_further_rows(digits, options, target):
    random, row = np.random.default_rng(0), np.arange(400)
    table = pl.DataFrame({"x": random.normal(size=400), "y": random.normal(size=400), "g": row < 4})
    table = table.with_columns(y * pl.when(pl.Series(row % 4 == 0) | ~g).then(1))
    table = table.with_columns(pl.col("x").round(digits))
    rows = table.nnw.all_rows("y", on="x", **options).with_intervals(target=target)
    with pytest.warns(nnquery.ReliabilityWarning, match="one row or donor"):
        assert slope(rows)[1] is None


def test_a_term_for_each_cluster_leaves_only_the_slope_within_them_an_interval():
    with pytest.warns(nnquery.ReliabilityWarning, match="one cluster"):
        model = query(0, clustered=True).regress("y", ["x", pl.col("psu").cast(pl.String)])
    assert model.drop_nulls("se")["term"].to_list() == ["x"]


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_model_of_few_events_is_doubted(family):
    def fit(events):
        table = pl.DataFrame({"x": np.arange(400) % 7, "y": 1.0 * (np.arange(400) < events)})
        return table.nnw.all_rows("y", on="x").regress("y", ["x"], family=family)

    assert fit(10)["se"].is_not_null().all()
    with pytest.warns(nnquery.ReliabilityWarning, match="there are only 9"):
        fit(9)


def test_a_table_of_counts_has_many_events_in_few_rows():
    table = pl.DataFrame({"x": np.arange(9), "y": [18, 17, 15, 20, 10, 20, 25, 13, 12]})
    model = table.nnw.all_rows("y", on="x").regress("y", ["x"], family="poisson")
    assert model["se"].is_not_null().all()


@pytest.mark.parametrize("names", ["abcde", "caebd"])
def test_the_doubt_about_a_corrections_fit_does_not_rest_on_the_levels_names(names):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 4_000))
    is_seen = pl.Series(random.random(4_000) > 1 / (1 + np.exp(1 - 0.8 * x.sum(axis=0))))
    band = np.digitize(x[0] + 0.2 * random.normal(size=4_000), [-1, -0.3, 0.3, 1])
    values = {"y": x.sum(axis=0) + random.normal(size=4_000) / 2, "b": np.array([*names])[band]}
    table = pl.DataFrame(dict(zip("pqr", x, strict=True)) | values)
    table = table.with_columns(pl.when(is_seen).then(pl.col("y", "b")))
    query = table.nnw.all_rows(["y", "b"], on=[*"pqr"], debias=True)
    with pytest.warns(nnquery.ReliabilityWarning) as caught:
        query.regress("y", ["b", "q"])
    assert "poor_fit" in {finding.kind for finding in caught[0].message.findings}
