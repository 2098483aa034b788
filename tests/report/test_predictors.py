"""What the covariates explain, which of them matter, and which columns the match leaves out."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import nnquery
from nnquery._table import batches
from tests.report.tables import figures


def people(size=3_000, seed=0):
    """`y` is 2 a + b + cause + both + noise, so its variance is 8. `absent` and `both` hide it."""
    random = np.random.default_rng(seed)
    names = ["a", "b", "idle", "cause", "absent", "both", "noise"]
    table = pl.DataFrame(random.normal(size=(size, len(names))), names)
    y = table.select(2 * pl.col("a") + pl.sum_horizontal("b", "cause", "both", "noise")).to_series()
    hidden = random.random(size) < expit(table["absent"] + 0.5 * table["both"] - 0.5).to_numpy()
    return table.drop("noise").with_columns(y=y.set(pl.Series(hidden), None))


PEOPLE = people()
ON = ["idle", "b", "a"]


def test_the_share_explained_and_the_covariates_that_matter():
    report = PEOPLE.nnw.missing("y", on=ON).diagnose()
    assert figures(report)["explained"] == pytest.approx(5 / 8, abs=0.04)
    assert report.importance["covariate"].to_list() == ["a", "b", "idle"]
    assert report.importance["importance"].to_list() == pytest.approx([0.8, 0.2, 0], abs=0.04)


@pytest.mark.parametrize("scale", ["standard", "learned"])
def test_only_a_column_that_predicts_the_value_and_its_absence_is_named(scale):
    report = PEOPLE.nnw.missing("y", on=ON, scale=scale).diagnose()
    assert report.omitted["unused"].to_list() == ["both"]
    assert report.omitted["value"].item() == pytest.approx(1 / 3, abs=0.06)
    assert "leaves out 'both'" in report.verdict
    assert "no sign of trouble." not in report.verdict
    assert ('scale="learned"' in report.verdict) == (scale == "standard")
    assert PEOPLE.nnw.missing("y", on=[*ON, "both"], scale=scale).diagnose().omitted.is_empty()


@pytest.mark.parametrize("scale", ["standard", "learned"])
def test_a_designs_strata_are_left_out_like_any_other_column(scale):
    table = PEOPLE.with_columns(both=(pl.col("both") > 0).cast(pl.String))
    query = table.nnw.missing("y", on=ON, scale=scale, design={"strata": "both"})
    assert query.diagnose().omitted["unused"].to_list() == ["both"]


def test_a_key_is_matched_on_and_so_is_not_left_out():
    table = PEOPLE.with_columns(both=(pl.col("both") > 0).cast(pl.String))
    query = table.nnw.missing("y", on=ON)
    assert query.diagnose().omitted["unused"].to_list() == ["both"]
    assert query.group_by("both").diagnose().omitted.is_empty()


def test_columns_that_cannot_help_are_not_named():
    """A copy of a covariate, a column that goes missing with `y`, an id, and noise."""
    random = np.random.default_rng(1)
    table = PEOPLE.with_columns(
        *pl.DataFrame(random.normal(size=(PEOPLE.height, 40))),
        copy=pl.col("both") * 2,
        taxed=pl.col("y") * 0.3,
        name=pl.format("person {}", pl.int_range(pl.len())),
        nested=pl.concat_list("both", "a"),
    )
    assert table.nnw.missing("y", on=[*ON, "both"]).diagnose().omitted.is_empty()


def test_a_text_value_and_one_that_nothing_predicts():
    table = PEOPLE.with_columns(y=(pl.col("y") > 0).cast(pl.String))
    report = table.nnw.missing("y", on=ON).diagnose()
    assert report.importance["covariate"][0] == "a"
    assert report.omitted["unused"].to_list() == ["both"]
    assert figures(PEOPLE.nnw.missing("y", on="idle").diagnose())["explained"] < 0.01


def test_a_streamed_table_and_sql_find_the_same(monkeypatch):
    table = people(11_000)
    whole = table.nnw.missing("y", on=ON).diagnose()
    found = nnquery.sql("FROM nnw_diagnose('table', 'y', ['idle', 'b', 'a'])").pl()
    assert_frame_equal(found, whole.summary)
    monkeypatch.setattr(batches, "BATCH_VALUES", 20_000)
    streamed = table.lazy().nnw.missing("y", on=ON).diagnose()
    assert_frame_equal(streamed.importance, whole.importance)
    assert_frame_equal(streamed.omitted, whole.omitted)


def test_unused_columns_of_any_type_or_name_do_no_harm():
    a = pl.col("a")
    table = PEOPLE.with_columns(
        pl.Series("object", [object()] * PEOPLE.height, pl.Object),
        a.cast(pl.Int64).alias("^a$"),
        struct=pl.struct(a),
        nothing=None,
        infinite=a / 0,
        decimal=a.cast(pl.Decimal(10, 2)),
        date=a.cast(pl.Int32).cast(pl.Date),
    )
    assert table.nnw.missing("y", on=ON).diagnose().omitted["unused"].to_list() == ["both"]


def test_an_unused_column_that_cannot_be_read_leaves_the_rest_of_the_report(tmp_path):
    code = pl.when(pl.int_range(pl.len()) < 2_000).then(pl.lit("1")).otherwise(pl.lit("x"))
    PEOPLE.with_columns(code=code).write_csv(path := tmp_path / "people.csv")
    summary = figures(pl.scan_csv(path).nnw.missing("y", on=ON).diagnose())
    assert summary["explained"] == pytest.approx(5 / 8, abs=0.04)
    assert summary["omitted"] is None


@pytest.mark.parametrize("condition", [pl.col("both").is_not_null(), pl.col("both") > -1])
def test_a_filter_does_not_match_on_the_column_that_it_reads(condition):
    report = PEOPLE.nnw.missing("y", on=ON).filter(condition).diagnose()
    assert report.omitted["unused"].to_list() == ["both"]


def test_a_rare_level_that_is_easy_to_predict_does_not_speak_for_the_others():
    """`a` decides a level of 7% of the rows, and `both` the two others."""
    level = pl.when(pl.col("a") > 1.5).then(pl.lit("rare")).otherwise(pl.col("both") > 0)
    table = PEOPLE.with_columns(y=pl.when(pl.col("y").is_not_null()).then(level))
    report = table.nnw.missing("y", on="a").diagnose()
    # Of the three levels' variances, 0.062 + 2 * 0.249, `a` explains 0.062 + 2 * 0.016.
    assert figures(report)["explained"] == pytest.approx(0.17, abs=0.03)
    assert report.omitted["unused"].to_list() == ["both"]
    assert table.nnw.missing("y", on=["a", "both"]).diagnose().importance["covariate"][0] == "both"


def test_another_listed_column_is_left_out_unless_it_informs_the_match():
    table = PEOPLE.with_columns(pl.when(pl.int_range(pl.len()) % 50 > 0).then("both"))
    for scale, unused in ("standard", ["both"]), ("learned", []):
        report = table.nnw.missing(["y", "both"], on=ON, scale=scale).diagnose(pl.col("y").mean())
        assert report.omitted["unused"].to_list() == unused
    named = table.nnw.missing(["y", "both"], on=[*ON, "both"]).diagnose(pl.col("y").mean())
    assert named.omitted.is_empty()
    assert "both" in named.importance["covariate"]
    assert table.nnw.missing(["y", "both"], on=ON).diagnose().omitted.is_empty()


def test_a_column_that_some_recipients_lack_is_judged_where_it_is_known():
    is_known = pl.col("y").is_not_null() | (pl.int_range(pl.len()) % 5 > 0)
    table = PEOPLE.with_columns(pl.when(is_known).then(pl.col(name)) for name in ("both", "cause"))
    assert table.nnw.missing("y", on=ON).diagnose().omitted["unused"].to_list() == ["both"]


def test_gaps_count_against_a_column_only_if_they_tell_of_the_value():
    row, lacks_y = pl.int_range(pl.len()), pl.col("y").is_null()
    is_gap = (row % 20 == 0) | (lacks_y & (row % 10 > 6))
    table = PEOPLE.with_columns(
        pl.when(~is_gap).then("cause"), flag=pl.when(pl.col("both") < 0).then(row % 3)
    )
    report = table.drop("both").nnw.missing("y", on=ON).diagnose()
    assert report.omitted["unused"].to_list() == ["flag"]


@pytest.mark.parametrize("of_aggregate", [False, True])
def test_a_filter_that_is_a_stratum_leaves_only_its_own_donors(of_aggregate):
    others = people(seed=1).with_columns(pl.col("a") + 5, y=9 * pl.col("y").shuffle(0))
    table = pl.concat([PEOPLE.with_columns(keep=True), others.with_columns(keep=False)])
    query, y = table.nnw.missing("y", on=ON, scale="none"), pl.col("y")
    found = (
        query.diagnose(y.filter("keep").mean()) if of_aggregate else query.filter("keep").diagnose()
    )
    expected = PEOPLE.nnw.missing("y", on=ON, scale="none").diagnose()
    assert figures(found)["donors"] == PEOPLE["y"].count()
    for name in ("balance", "importance", "omitted"):
        assert_frame_equal(getattr(found, name), getattr(expected, name), abs_tol=0.02)
