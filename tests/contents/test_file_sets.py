"""A name means the same table in Polars, in DuckDB, in the command and on a cluster."""

import os
from datetime import date, datetime
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnquery
from nnquery._cli.command import main
from nnquery._polars.files import as_files


def in_polars(name):
    return nnquery.weights(name, "y", on="x", rows="all").drop("nnw_weight")


def in_partitions(name):
    """As the workers of a cluster read it."""
    return pl.concat(part for part, _ in as_files(name).partitions(1)).collect()


def in_sql(name):
    query = "SELECT * EXCLUDE nnw_weight FROM nnw_weights($1, 'y', ['x'], rows := 'all')"
    with duckdb.connect() as connection:
        return nnquery.sql(query, connection, [name]).pl()


def in_the_command(name):
    assert main([f"FROM '{name}'", "-o", "result.parquet"]) == 0
    return pl.read_parquet("result.parquet")


@pytest.fixture(params=[in_polars, in_partitions, in_sql, in_the_command])
def read(request):
    return request.param


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder whose own name is a pattern and a partition."""
    (tmp_path / "run=1" / "work[1]").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "run=1" / "work[1]")


def write(path, y=1, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame = pl.DataFrame({"x": [1], "y": [y], **columns})
    with open(path, "wb") as file:
        frame.write_csv(file) if path.endswith(".csv") else frame.write_parquet(file)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("d[1].parquet", [1]),
        ("d[12].parquet", [2]),
        ("*.parquet", [2, 1]),
        ("e[1]/*.parquet", [3]),
        ("e[1]/", [3]),
        ("link/../d1.parquet", [5]),
        ("link/../*.parquet", [5]),
    ],
)
def test_a_path_that_exists_is_that_file(read, name, values):
    paths = ["d[1]", "d1", "e[1]/a", "e1/a", "deep/d1", "deep/er/a"]
    for y, path in enumerate(paths, start=1):
        write(f"{path}.parquet", y)
    os.symlink("deep/er", "link")
    assert read(name)["y"].to_list() == values


@pytest.mark.parametrize("name", ["t/", "./t", "t/**/*.parquet"])
def test_folders_give_columns_of_one_type(read, name):
    write("t/day=2024-01-31/zip=01234/rate=1/month=01/town=a%2Fb/ok=true/part.parquet")
    write("t/day=2024-02-01/zip=99999/rate=1.5/month=12/town=NULL/ok=false/part.parquet", 2)
    Path("t/_SUCCESS").touch()
    Path("t/.part.parquet.crc").write_text("checksum")
    expected = {
        "x": [1, 1],
        "y": [1, 2],
        "day": [date(2024, 1, 31), date(2024, 2, 1)],
        "zip": ["01234", "99999"],
        "rate": [1.0, 1.5],
        "month": [1, 12],
        "town": ["a/b", None],
        "ok": [True, False],
    }
    assert_frame_equal(read(name), pl.DataFrame(expected))


def test_versions_that_are_one_number_stay_apart(read):
    write("t/v=1.1/part.parquet")
    write("t/v=1.10/part.parquet")
    assert read("t/")["v"].to_list() == ["1.1", "1.10"]


def test_folders_above_a_named_folder_give_no_column(read):
    write("year=2020/t/part=__HIVE_DEFAULT_PARTITION__/a.parquet")
    write("year=2020/t/part=7/a.parquet")
    table = read(os.path.abspath("year=2020/t"))
    assert table.to_dict(as_series=False) == {"x": [1, 1], "y": [1, 1], "part": [7, None]}


@pytest.mark.parametrize("read", [in_polars, in_sql])
def test_a_source_takes_a_folders_bare_name(read):
    write("t/k=1/a.parquet")
    assert read("t").rows() == [(1, 1, 1)]


def test_a_files_own_column_holds(read):
    write("year=2020/a.parquet", year=[1999])
    assert read("year=2020/a.parquet").rows() == [(1, 1, 1999)]


@pytest.mark.parametrize("read", [in_sql, in_the_command])
def test_csv_files_under_folders(read):
    write("t/year=2020/k=a/d[1].csv", 1, year=[1999])
    write("t/year=2020/k=a/d1.csv", 2.5, year=[1998])
    assert read("t/year=2020/k=a/d[1].csv").rows() == [(1, 1, 1999, "a")]
    assert read("t/").rows() == [(1, 2.5, 1998, "a"), (1, 1, 1999, "a")]


def test_a_type_fits_every_file(read):
    fine = datetime(2024, 1, 1, microsecond=1)
    write("t/a.parquet", 2, z=[None], at=pl.Series([datetime(2024, 1, 1)], dtype=pl.Datetime("ms")))
    write("t/b.parquet", 2.4, z=["text"], at=[fine])
    assert read("t/*.parquet").rows() == [
        (1, 2, None, datetime(2024, 1, 1)),
        (1, 2.4, "text", fine),
    ]


@pytest.mark.parametrize("read", [in_polars, in_sql])
def test_a_column_that_only_a_later_file_has_is_left_out(read):
    write("t/a.parquet")
    write("t/b.parquet", z=[1])
    assert read("t/").shape == (2, 2)


def test_a_column_that_a_file_lacks_is_no_gap():
    write("t/a.parquet", z=[1])
    write("t/b.parquet")
    with pytest.raises(duckdb.Error, match="no column 'z'"):
        in_sql("t/")
    with pytest.raises(pl.exceptions.PolarsError, match="z"):
        in_polars("t/")


@pytest.mark.parametrize("read", [in_polars, in_sql])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("t/k=1/b.csv", "several formats"),
        ("t/result.parquet", "same key=value folders"),
        ("t/_delta_log/0.json", "Delta Lake"),
    ],
)
def test_a_folder_that_is_not_one_table(read, other, message):
    write("t/k=1/a.parquet")
    write(other)
    with pytest.raises(nnquery.InputError, match=message):
        read("t/")


@pytest.mark.parametrize("read", [in_polars, in_sql])
@pytest.mark.parametrize(
    "pattern", ["t/**/*.parquet", "t/k=1/*.parquet", "*/*/a.parquet", "t/k=1/"]
)
def test_a_pattern_in_a_table_with_a_log(read, pattern):
    write("t/k=1/a.parquet")
    write("t/_delta_log/0.json")
    with pytest.raises(nnquery.InputError, match="Delta Lake"):
        read(pattern)
    with pytest.raises(nnquery.InputError, match="Delta Lake"):
        read(f"file://{Path.cwd()}/{pattern}")
    write("u/a.parquet")
    assert read("t/../u/*.parquet").equals(read("u/a.parquet"))
    assert read("t/k=1/a.parquet").height


def test_a_connection_that_may_read_no_file_lists_none():
    write("t/a.parquet")
    connection = duckdb.connect(config={"enable_external_access": False})
    with connection, pytest.raises(duckdb.PermissionException):
        nnquery.sql("FROM nnw_weights('t/', 'y', ['x'])", connection)


def test_a_file_url_is_a_path(tmp_path):
    write(f"{tmp_path}/t/k=1/a.parquet")
    for read in (in_polars, in_partitions, in_sql):
        assert read(f"file://{tmp_path}/t/").rows() == [(1, 1, 1)]
