"""Parquet files named by their paths."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnquery
from tests.engines.comparing import ignore_match_warnings
from tests.scale.clusters import write_parts
from tests.scale.tables import people, y

PEOPLE = people()
pytestmark = ignore_match_warnings


@pytest.fixture(params=["here", "cluster"])
def where(request, small_batches):
    return {"client": request.getfixturevalue("client")} if request.param == "cluster" else {}


def mean_by_sex(table, **options):
    query = nnquery.missing(table, "y", on="x", **options)
    return query.group_by("sex").agg(y.mean(), pl.len())


def test_each_way_to_name_files(tmp_path, monkeypatch, where):
    pattern = write_parts(PEOPLE, tmp_path / "people")
    PEOPLE.write_parquet(tmp_path / "one.parquet", row_group_size=500)
    monkeypatch.chdir(tmp_path)
    listed = sorted((tmp_path / "people").iterdir())
    for files in (pattern, tmp_path / "people", listed, "one.parquet"):
        assert_frame_equal(mean_by_sex(files, **where), mean_by_sex(PEOPLE))
    twice = mean_by_sex(pl.concat([PEOPLE, PEOPLE]))
    assert_frame_equal(mean_by_sex(["one.parquet"] * 2, **where), twice)


def test_directories_that_hold_a_column(tmp_path, where):
    # Alone, the directory `code=1` would give a number.
    frame = PEOPLE.with_columns(code=pl.when("part_time").then(pl.lit("1")).otherwise(pl.lit("a")))
    for (code,), part in frame.partition_by("code", as_dict=True, include_key=False).items():
        write_parts(part, tmp_path / f"code={code}")
    assert_frame_equal(
        mean_by_sex(tmp_path, exact="code", **where), mean_by_sex(frame, exact="code")
    )


def test_a_directory_under_a_partition_whose_files_differ_in_type(tmp_path, where):
    folder = tmp_path / "year=2020" / "people[1]"
    folder.mkdir(parents=True)
    whole = PEOPLE.with_columns(pl.col("x").round().cast(pl.Int64))
    write_parts(whole, folder / "wave=1")
    write_parts(PEOPLE, folder / "wave=2")
    parts = [whole.with_columns(wave=1), PEOPLE.with_columns(wave=2)]
    frame = pl.concat(parts, how="vertical_relaxed").cast({"wave": pl.Int64})
    options = {"on": "x", "exact": "wave"}
    actual = nnquery.weights(folder, "y", **options, **where)
    assert_frame_equal(actual, frame.nnw.weights("y", **options))


def test_directories_that_repeat_a_stored_column(tmp_path, where):
    PEOPLE.write_parquet(tmp_path, partition_by="age")
    assert_frame_equal(
        mean_by_sex(tmp_path, exact="age", **where), mean_by_sex(PEOPLE, exact="age")
    )


@pytest.mark.parametrize("exact", [None, "shop"])
def test_weights(exact, tmp_path, where):
    options = {"on": "age", "exact": exact, "weight": "w", "k": 2, "rows": "all"}
    actual = nnquery.weights(write_parts(PEOPLE, tmp_path), "y", **options, **where)
    assert_frame_equal(actual, PEOPLE.nnw.weights("y", **options))


@pytest.mark.sweep
@pytest.mark.parametrize("exact", [None, "shop"])
@pytest.mark.parametrize("donors_in_memory", [False, True])
def test_onto(exact, donors_in_memory, tmp_path, where):
    donors = PEOPLE.drop_nulls("y").drop("w", "job")
    recipients = people(seed=1).with_columns(
        pl.lit(None, pl.Float64).alias("y"), pl.col("age") * 1.0
    )

    def ask(*tables, **more):
        query = nnquery.onto(*tables, on=["x", "age"], exact=exact, weight="w", **more)
        return query.group_by("job").agg(y.mean(), pl.len())

    first = donors if donors_in_memory else write_parts(donors, tmp_path / "donors")
    actual = ask(first, write_parts(recipients, tmp_path / "recipients"), **where)
    assert_frame_equal(actual, ask(donors, recipients))


@pytest.mark.parametrize("exact", [None, "shop"])
@pytest.mark.parametrize(
    "frame", [PEOPLE.clear(), PEOPLE.drop_nulls("y")], ids=["empty", "complete"]
)
def test_no_recipients(frame, exact, tmp_path, where):
    files = write_parts(frame, tmp_path)
    actual = nnquery.all_rows(files, "y", on="x", exact=exact, **where).select(y.mean(), pl.len())
    assert_frame_equal(actual, frame.select(y.mean(), pl.len()))


def test_files_whose_columns_differ(tmp_path, where):
    PEOPLE.write_parquet(tmp_path / "a.parquet")
    PEOPLE.with_columns(pl.col("x").cast(pl.String)).write_parquet(tmp_path / "b.parquet")
    with pytest.raises(pl.exceptions.SchemaError, match=r"\bx\b"):
        mean_by_sex(tmp_path, **where)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("absent.parquet", "absent.parquet"),
        ("*.pq", r"No Parquet file can be read at .*\*\.pq"),
        ("notes.txt", "scan_csv"),
        ("people.csv", "scan_csv"),
        ([], "list of files is empty"),
    ],
)
def test_what_is_no_parquet_file(files, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("x,y\n1,2\n3,4\n5,6\n")
    with pytest.raises(nnquery.InputError, match=message):
        mean_by_sex(files)
