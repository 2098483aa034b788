"""A design gives the same figures however the table is held and the query is put."""

import pickle
from dataclasses import replace

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import nnquery
from nnquery import Design
from nnquery._cli.command import main
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.surveys.tables import CLUSTERED, REPLICATED, REPLICATES, clustered

pytestmark = [ignore_match_warnings, ignore_reliability_warnings]
SAMPLE, x, y = clustered(), pl.col("x"), pl.col("y")
OUTPUTS = {"mean": y.mean(), "median": y.median(), "std": y.std(), "ratio": y.sum() / x.abs().sum()}
DESIGNS = {
    "clusters": replace(CLUSTERED, fpc="clusters"),
    "strata": Design(strata="stratum"),
    "replicates": REPLICATED,
}
each_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def asked(query, **settings):
    return query.with_intervals(**settings).group_by("g").agg(**OUTPUTS).lazy().collect()


def source(table, design, **options):
    return nnquery.all_rows(table, "y", **{"on": "x", "weight": "w", "design": design} | options)


@each_design
def test_it_changes_no_estimate(design):
    found, plain = asked(source(SAMPLE, design)), asked(source(SAMPLE, None))
    assert_frame_equal(found[list(OUTPUTS)], plain[list(OUTPUTS)])
    assert (found["mean_se"] != plain["mean_se"]).all()


@each_design
@pytest.mark.parametrize("options", [{}, {"debias": True, "k": 3}], ids=str)
def test_streamed_and_kept_tables_agree(design, options, request):
    expected = asked(source(SAMPLE, design, **options))
    model = source(SAMPLE, design, **options).regress(y > 0, "x", "logistic")
    match = nnquery.fit(SAMPLE, "y", on="x", weight="w", design=design, **options)
    assert_frame_equal(asked(pickle.loads(pickle.dumps(match)).all_rows()), expected)
    assert match.weights().equals(SAMPLE.nnw.weights("y", on="x", weight="w", **options))
    request.getfixturevalue("small_batches")
    streamed = source(SAMPLE.reverse().lazy(), design, **options)
    assert_frame_equal(streamed.with_intervals().group_by("g").agg(**OUTPUTS).collect(), expected)
    assert_frame_equal(streamed.regress(y > 0, "x", "logistic").collect(), model)


@each_design
@pytest.mark.parametrize("exact", [None, "g"], ids=["gathered", "split"])
def test_a_dask_cluster_agrees(design, exact, client, small_batches):
    here, there = (source(SAMPLE, design, exact=exact, client=c) for c in (None, client))
    for target in ("table", "population"):
        assert_frame_equal(asked(there, target=target), asked(here, target=target))
    assert_frame_equal(there.regress("y", "x"), here.regress("y", "x"))


def test_a_kept_match_keeps_its_design_for_the_donors():
    new = clustered(300, seed=6).select("x", "g", "w", school="cluster")
    options = {"on": "x", "weight": "w", "scale": "none"}
    match = nnquery.fit(SAMPLE, "y", design=REPLICATED, **options)
    schools = Design(psu="school")
    expected = nnquery.onto(SAMPLE, new, design=schools, donor_design=REPLICATED, **options)
    assert_frame_equal(asked(match.onto(new, design=schools)), asked(expected))
    assert not asked(match.onto(new)).equals(asked(expected))
    assert set(expected.describe()["column"]) == {"x", "y", "z", "stratum", "psu", "clusters"}


@pytest.mark.parametrize("target", ["table", "population"])
def test_a_learned_distance_allows_for_the_clusters(target):
    sample = SAMPLE.with_columns(pl.when(pl.col("cluster") % 3 > 0).then(y))
    learned, plain, rows = (
        source(sample, design, on=["x", "z"], k=10, **options)
        .with_intervals(target=target)
        .select(y.mean())["y_se"]
        .item()
        for design, options in [
            (CLUSTERED, {"scale": "learned"}),
            (CLUSTERED, {"debias": True}),
            (None, {"scale": "learned"}),
        ]
    )
    assert learned == pytest.approx(plain, rel=0.15)
    assert learned > 2 * rows


def test_a_star_leaves_the_designs_columns_out():
    design = replace(REPLICATED, psu="psu", strata="stratum", replicates=cs.matches(r"r\d"))
    query = source(SAMPLE.drop("cluster", "clusters"), design, on="*")
    plan = query.explain(y.mean())
    assert "on         x, z, g (scale" in plan
    assert "design     psu=psu, strata=stratum, replicates=8, method=fay, rho=0.5" in plan


def test_the_population_is_the_default_target():
    query = source(SAMPLE, CLUSTERED, weight=None)
    assert_frame_equal(asked(query), asked(query, target="population"))


@pytest.mark.parametrize("dtype", [pl.Float32, pl.String, pl.Date])
def test_clusters_may_be_of_any_type(dtype):
    other = SAMPLE.cast({"psu": dtype, "stratum": pl.Categorical})
    assert_frame_equal(asked(source(other, CLUSTERED)), asked(source(SAMPLE, CLUSTERED)))


def test_a_weight_of_zero_is_a_domain_and_needs_no_design():
    inside = pl.col("cluster") > 2
    zeroed = SAMPLE.with_columns(pl.col("w") * inside)
    nulls = zeroed.head(3).with_columns(w=0.0, psu=None, stratum=None)
    found = source(pl.concat([zeroed, nulls], how="vertical_relaxed"), CLUSTERED)
    expected = source(SAMPLE, CLUSTERED).filter(inside)
    assert_frame_equal(*(q.with_intervals().select(x.sum()) for q in (found, expected)))


def test_a_model_under_replicates_is_near_its_linear_form():
    slight = SAMPLE.with_columns(pl.col(REPLICATES) * 0.01 + pl.col("w") * 0.99)
    query = source(slight, REPLICATED).with_intervals()
    slope = query.select(b=pl.cov(x, y) / x.var())["b_se"].item()
    assert query.regress("y", "x")["se"][1] == pytest.approx(slope, rel=2e-3)


def test_a_replicate_that_loses_a_level_still_counts():
    dropped = {name: pl.col("w") * (pl.col("cluster") != n) for n, name in enumerate(REPLICATES)}
    sample = SAMPLE.with_columns(first=pl.col("cluster") == 0, **dropped)
    query = source(sample, Design(replicates=REPLICATES, method="jk1"))
    found = query.regress(x > 0, ["first", "z"], "logistic")
    # One cluster decides that level's own coefficient.
    assert found["se"].is_null().to_list() == [False, True, False]
    assert found["se"].max() < 1


def test_the_command_takes_a_design_in_any_case(tmp_path, capsys):
    SAMPLE.write_parquet(path := tmp_path / "sample.parquet")
    statement = f"""
        SELECT nnw_se(avg(y)) AS se FROM nnw_all_rows('{path}', 'y', [x], weight := w,
            design := {{PSU: Cluster, replicates: '^r[0-9]$', method: 'fay', rho: 0.5}})"""
    assert main([statement, "--format", "csv"]) == 0
    expected = source(SAMPLE, REPLICATED).with_intervals().select(y.mean())["y_se"].item()
    assert float(capsys.readouterr().out.split()[1]) == pytest.approx(expected)


@pytest.mark.parametrize(("design", "freedom"), [(CLUSTERED, 24 - 6), (REPLICATED, 8 - 1)])
def test_the_report_has_the_design_effect_and_the_degrees_of_freedom(design, freedom):
    figures = dict(source(SAMPLE, design).diagnose().summary[:, :2].rows())
    ours, plain = (source(SAMPLE, d).with_intervals().select(y.mean()) for d in (design, None))
    effect = (ours["y_se"].item() / plain["y_se"].item()) ** 2
    assert figures["design_effect"] == pytest.approx(effect)
    assert figures["degrees_of_freedom"] == freedom


def test_the_report_in_sql_has_them_too():
    found = nnquery.sql("""
        SELECT value FROM nnw_diagnose('SAMPLE', 'y', ['x'], design := {psu: 'cluster'})
        WHERE measure = 'degrees_of_freedom'""")
    assert found.fetchall() == [(23,)]
