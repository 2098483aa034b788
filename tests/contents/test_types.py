"""Types that must survive the way in: ordered categories, and the finer of two types."""

from datetime import timedelta

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nnquery
from nnquery._orders import merged_order

GRADES = ["poor", "fair", "good", "very good", "excellent"]
HEALTH = pd.DataFrame(
    {
        "x": [1, 2, 3, 4, 4],
        "y": pd.Categorical(["poor", "good", "fair", "excellent", None], GRADES, ordered=True),
    }
)
y = pl.col("y")


@pytest.fixture(params=["pandas", "arrow", "stream", "backed by arrow", "file", "files", "enum"])
def health(request, tmp_path):
    arrow = pa.Table.from_pandas(HEALTH)
    match request.param:
        case "pandas":
            return HEALTH
        case "arrow":
            return arrow
        case "stream":
            return arrow.to_reader(2)
        case "backed by arrow":
            return arrow.to_pandas(types_mapper=pd.ArrowDtype)
        case "file":
            HEALTH.to_parquet(tmp_path / "a.parquet", row_group_size=2)
        case "files":
            HEALTH[:2].to_parquet(tmp_path / "a.parquet")
            HEALTH[2:].to_parquet(tmp_path / "b.parquet")
        case "enum":
            frame = pl.from_arrow(arrow).cast({"y": pl.String}).cast({"y": pl.Enum(GRADES)})
            frame.write_parquet(tmp_path / "a.parquet")
    return str(tmp_path / "*.parquet")


def test_an_ordered_categorical_is_an_enum_in_polars(health):
    query = nnquery.all_rows(health, "y", on="x")
    result = query.select(well=(y >= "good").mean(), least=y.min(), most=y.max())
    assert result.row(0) == (pytest.approx(0.6), "poor", "excellent")
    assert result.schema["most"] == pl.Enum(GRADES)


def test_an_ordered_categorical_is_an_enum_in_sql(health):
    name = health if isinstance(health, str) else "health"
    query = f"SELECT min(y), median(y), max(y) FROM nnw_all_rows('{name}', 'y', ['x'])"
    with duckdb.connect() as connection:
        assert nnquery.sql(query, connection).fetchall() == [("poor", "good", "excellent")]


@pytest.mark.parametrize("scale", ["standard", "learned"])
def test_a_categorical_of_named_categories_is_text(scale):
    towns = [("west", "east", "north")[n % 3] for n in range(120)]
    values = [None if n % 4 == 0 else len(town) + n % 5 / 10 for n, town in enumerate(towns)]
    table = pl.DataFrame({"town": towns, "x": [n % 7 for n in range(120)], "y": values})
    found, expected = (
        each.nnw.missing("y", on="*", scale=scale).group_by("town").agg(y.mean()).rows()
        for each in (table.cast({"town": pl.Categorical(pl.Categories("towns"))}), table)
    )
    assert found == expected


def test_categories_keep_their_order_or_their_lack_of_one():
    bands = pd.cut([5, 50, 500], [0, 9, 99, 999])
    table = pd.DataFrame({"x": [1, 2, 3], "y": bands, "town": pd.Categorical(list("bac"))})
    schema = nnquery.weights(table, "y", on="x").schema
    assert schema["y"] == pl.Enum(["(0, 9]", "(9, 99]", "(99, 999]"])
    assert schema["town"] == pl.Categorical


@pytest.mark.parametrize("other", [HEALTH.y.cat.reorder_categories(GRADES[::-1]), "unknown"])
def test_files_that_disagree_on_an_order_are_told(tmp_path, other):
    HEALTH.to_parquet(tmp_path / "a.parquet")
    HEALTH.assign(y=other).to_parquet(tmp_path / "b.parquet")
    with pytest.warns(UserWarning, match="'y' is ordered"):
        assert nnquery.all_rows(tmp_path, "y", on="x").select(y.count()).item() == 10


@pytest.mark.parametrize(
    ("orders", "merged"),
    [(["ac", "cba"], None), (["ab", "ac"], None), (["ca", "cba"], "cba"), (["cb", "ba"], "cba")],
)
def test_orders_are_merged_only_beyond_doubt(orders, merged):
    assert merged_order(orders) == (merged and list(merged))


@pytest.mark.parametrize("kind", [pl.Datetime, pl.Duration])
def test_onto_keeps_the_finer_unit(kind):
    def times(nanoseconds, unit):
        return pl.Series(nanoseconds).cast(kind("ns")).cast(kind(unit))

    millisecond = timedelta(milliseconds=1) // timedelta(microseconds=1) * 1000
    coarse = pl.DataFrame({"at": times([0, millisecond], "ms"), "y": [10, 20]})
    fine = pl.DataFrame({"at": times([900_000], "ns")})
    assert coarse.nnw.onto(fine, on="at").select(y.mean()).item() == 20
    fine = pl.DataFrame({"at": times([-1, 0, 900_000], "ns"), "y": [0, 10, 20]})
    assert fine.nnw.onto(coarse.drop("y")[:1], on="at").select(y.mean()).item() == 10


@pytest.mark.parametrize("types", [(pl.Float32, pl.Float64), (pl.Float64, pl.Float32)])
def test_onto_keeps_what_was_typed_in_floats_of_two_sizes(types):
    donors = pl.DataFrame({"x": [0.1, 0.3], "y": [10, 20]}).cast({"x": types[0]})
    recipients = pl.DataFrame({"x": [0.2]}).cast({"x": types[1]})
    assert donors.nnw.onto(recipients, on="x").select(y.mean()).item() == 15
    same = donors.select(pl.col("x").cast(str).cast(types[1]))
    assert donors.nnw.onto(same, exact="x").select(y.sum()).item() == 30


def test_onto_keeps_the_order_of_two_enums():
    donors = pl.DataFrame({"g": pl.Series(["poor", "good"], dtype=pl.Enum(GRADES)), "y": [1, 2]})
    recipients = donors.select(pl.col("g").cast(str).cast(pl.Enum(["poor", "good"])))
    query = donors.nnw.onto(recipients, exact="g")
    assert query.filter(pl.col("g") >= "good").select(y.sum()).item() == 2
