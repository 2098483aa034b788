"""Sets of files that differ from each other, and files whose last row or only column misleads."""

from datetime import timedelta
from decimal import Decimal

import duckdb
import polars as pl
import pytest

from nnquery import InputError
from nnquery._duckdb.files import ReaderOptions, file_source


@pytest.fixture
def read(tmp_path):
    def rows(*contents, columns="*", folders="ab", **options):
        for folder, content in zip(folders, contents, strict=False):
            (tmp_path / folder).mkdir()
            if isinstance(content, str):
                (tmp_path / folder / "t.csv").write_text(content)
            else:
                pl.DataFrame({"x": 1, "y": content}).write_parquet(tmp_path / folder / "t.parquet")
        source = file_source(con, f"{tmp_path}/", ReaderOptions(**options))
        return con.sql(f"SELECT {columns} FROM {source}").fetchall()

    with duckdb.connect() as con:
        yield rows


@pytest.mark.parametrize("titles", [("Report\n", ""), ("", "Report\n"), ("Report\n\nMay\n", "")])
def test_each_file_has_its_own_title(read, titles):
    first, second = titles
    found = read(first + "x,y\n1,10\n2,\n", second + "x,y\n8,1000\n9,\n")
    assert found == [(1, 10), (2, None), (8, 1000), (9, None)]


ROWS = "r,x,y\na,30,10\nb,40,20\nc,50,35\n"


@pytest.mark.parametrize(
    "ending", ["Total,1,2\n", "Sum,120,65\n", ",120,65\n", "Total,1,2\nSource: a survey,,\n"]
)
def test_a_total_that_one_file_is_refused_for_is_found_inside_a_set(read, ending):
    with pytest.raises(InputError, match=r"Row 7 .* a total"):
        read(ROWS, ROWS + ending, ROWS, folders="abc")


def test_a_sum_under_each_file_gives_a_warning(read):
    with pytest.warns(UserWarning, match="2 rows that look like totals"):
        read(*[f"{ROWS}Sum,120,65\n"] * 2)


def test_so_does_a_note_under_an_earlier_file(read):
    with pytest.warns(UserWarning, match=r"a/t\.csv' ends with 'Source: a survey'.* delete it\."):
        read(f"{ROWS}Source: a survey,,\n", ROWS)


def test_a_label_like_the_others_is_no_note(read):
    log = "time,x,y\n2024-01-01 10:00:00 UTC,1,2\n2024-01-01 11:00:00 UTC,,\n"
    assert read(log, log, columns="x") == [(1,), (None,)] * 2


def test_a_firm_called_total_does_not_excuse_a_sum(read):
    with pytest.raises(InputError, match=r"Row 7 .* a total"):
        read("r,x,y\na,1,2\nTotal,9,9\nz,1,1\n", f"{ROWS}Sum,120,65\n")


def test_a_file_above_the_first_row_is_not_judged(read):
    assert len(read(f"{ROWS}Sum,120,65\n", ROWS, first_row=5)) == 3


def test_a_lone_sum_under_a_column_is_refused(read):
    with pytest.raises(InputError, match="--last-row 4"):
        read("r,age,y\na,30,10\nb,40,\nc,50,30\nd,40,20\n,,60\n")


def test_a_total_that_adds_up_is_refused_at_the_end_of_any_file(read):
    with pytest.raises(InputError, match=r"Row 4 .* a total"):
        read("r,x,y\na,30,10\nb,40,20\nc,50,30\nTotal,40,60\n", "r,x,y\nd,70,\n")


def test_a_point_is_doubted_if_any_file_has_semicolons(read):
    with pytest.raises(duckdb.Error, match="--thousands"):
        read("x,y\n1,900\n2,\n", "x;y\n8;1.200\n9;\n")


@pytest.mark.parametrize("label", ["2024,Total", "2024,Sum", "All,", ","])
def test_a_last_row_of_sums_is_refused_whatever_its_label(read, label):
    with pytest.raises(InputError, match="--last-row 3"):
        read(f"year,region,x,y\n2024,a,30,10\n2024,b,40,20\n2024,c,50,35\n{label},120,65\n")


@pytest.mark.parametrize(
    "content",
    [
        "kind,x,y\na,30,10\nb,40,20\nc,50,35\nAll,100,7\n",
        "y,x\n10,1\n20,2\n30,4\n,7\n",
        "year,firm,rank\n2020,BP,1\n2020,Shell,2\n2020,Total,3\n",
    ],
)
def test_a_last_row_that_only_resembles_a_total_is_data(read, content):
    assert len(read(content)) == content.count("\n") - 1


def test_a_type_that_arrow_lacks_stops_no_other_column(read):
    assert read(*[pl.Series([1], dtype=pl.Int128)] * 2, columns="x") == [(1,), (1,)]


def test_the_empty_lines_of_a_file_of_one_column_are_missing_values(read):
    with pytest.warns(UserWarning, match="--skip-empty-rows"):
        assert read("x\n1\n\n\n9\n\n") == [(1,), (None,), (None,), (9,)]


def test_a_code_for_missing_holds_for_a_folders_key(read):
    found = read("x\n1\n", "x\n2\n", folders=["k=-9", "k=1"], missing=("-9",))
    assert found == [(1, None), (2, 1)]


@pytest.mark.parametrize(
    "columns",
    [
        ([Decimal(1)], [Decimal("0.45")]),
        [pl.Series([timedelta(minutes=1)], dtype=pl.Duration(unit)) for unit in ("us", "ns")],
    ],
)
def test_a_column_that_one_type_would_change_is_refused_if_read(read, tmp_path, columns):
    assert read(*columns, columns="x") == [(1,), (1,)]
    with pytest.raises(duckdb.Error, match="one type would change its values"):
        read()
