"""Lazy, pandas and Arrow input, `onto` and `weights`."""

import os
import subprocess
import sys
import warnings

import pandas as pd
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import nnquery
from tests.polars import shop
from tests.polars.tables import SMALL, x, y

DONORS, RECIPIENTS = SMALL[:3], SMALL[3:]


def watched(table, reads, reorder=False):
    """A LazyFrame that comes two rows at a time, and notes the columns of each read."""

    def source(columns, predicate, n_rows, batch_size):
        reads.append(set(columns or table.columns))
        rows = table.reverse() if reorder and len(reads) % 2 == 0 else table
        rows = rows.select(columns or table.columns)
        yield from (rows if predicate is None else rows.filter(predicate)).iter_slices(2)

    return register_io_source(source, schema=table.schema)


def test_a_lazy_query_reads_nothing_until_collected_and_then_only_its_columns():
    reads = []
    query = watched(SMALL, reads).nnw.missing("y", on="x").group_by(x > 1)
    result = query.agg(y.mean(), pl.len())
    query.explain(y.mean())
    assert result.collect_schema() == {"x": pl.Boolean, "y": pl.Float64, "len": pl.UInt32}
    assert not reads
    assert result.collect().rows() == [(False, 15, 2), (True, 35, 2)]
    assert set.union(*reads) == {"x", "y"}


def test_steps_after_a_lazy_result_apply_to_the_result():
    result = SMALL.lazy().nnw.missing("y", on="x").group_by("x").agg(y.mean())
    assert result.filter(x > 0.95).select("y").head(1).collect().item() == 20
    assert result.join(result, on="x").collect().height == 4


def test_a_lazy_result_reads_the_file_as_it_is_when_collected(tmp_path):
    path = tmp_path / "table.csv"
    SMALL.write_csv(path)
    result = pl.scan_csv(path).nnw.missing("y", on="x").select(y.mean())
    assert result.collect().item() == 25
    SMALL.with_columns(y * 2).write_csv(path)
    assert result.collect().item() == 50


def test_a_lazy_result_raises_and_warns_when_collected():
    no_donors = RECIPIENTS.lazy().nnw.missing("y", on="x").select(y.mean())
    with pytest.raises(nnquery.InputError):
        no_donors.collect()
    unmatched = SMALL.lazy().nnw.missing("y", on="x", exact="q").select(y.mean())
    with pytest.warns(nnquery.MatchWarning):
        assert unmatched.collect().item() is None


def test_an_empty_lazy_frame():
    result = SMALL.lazy().filter(x > 99).nnw.all_rows("y", on="x").select(pl.len(), y.mean())
    assert result.collect().row(0) == (0, None)


def test_lazy_results_inside_each_other_run_on_one_thread():
    script = """
import polars as pl, nnquery
table = pl.LazyFrame({"x": [0, 1, 9, 8], "y": [2, None, 4, None]})
donors = nnquery.weights(table, "y", on="x")
result = nnquery.onto(donors, table, on="x").select(pl.col("nnw_weight").sum())
print(pl.concat([result, result.select(pl.all() * 2)]).collect().to_series().to_list())
"""
    one_thread = {**os.environ, "POLARS_MAX_THREADS": "1"}
    command = [sys.executable, "-W", "ignore", "-c", script]
    printed = subprocess.check_output(command, env=one_thread, text=True, timeout=100)
    assert printed.strip() == "[4.0, 8.0]"


@pytest.mark.parametrize(
    "convert",
    [pl.DataFrame.to_pandas, pl.DataFrame.to_arrow, lambda df: df.to_arrow().to_reader()],
    ids=["pandas", "arrow", "arrow stream"],
)
def test_other_tables_give_a_polars_frame(convert):
    expected = pl.DataFrame({"y": 25.0})
    assert_frame_equal(nnquery.missing(convert(SMALL), "y", on="x").select(y.mean()), expected)
    onto = nnquery.onto(convert(DONORS), convert(RECIPIENTS), on="x")
    assert_frame_equal(onto.select(y.mean()), expected)
    assert nnquery.weights(convert(SMALL), "y", on="x")["nnw_weight"].to_list() == [1, 2, 1]


def test_a_pandas_column_of_mixed_types_is_named():
    table = pd.DataFrame({"x": [1, 2], "y": [1.0, None], "notes": [1, "a"]})
    with pytest.raises(nnquery.InputError, match="one type"):
        nnquery.missing(table, "y", on="x")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "gap",
    [None, pl.lit(None), pl.lit(None, pl.Int64), pl.lit(None, pl.String), pl.lit(float("nan"))],
    ids=["absent", "null type", "nulls", "text nulls", "nans"],
)
def test_onto_borrows_a_column_that_the_second_table_has_no_value_of(gap, lazy):
    recipients = RECIPIENTS.drop("y") if gap is None else RECIPIENTS.with_columns(y=gap)
    query = DONORS.nnw.onto(recipients.lazy() if lazy else recipients, on="x")
    result = query.select(y.mean(), pl.col("q").sum(), pl.len())
    assert isinstance(result, pl.LazyFrame) == lazy
    assert result.lazy().collect().row(0) == (25, 22, 4)


def test_a_lazy_onto_waits_to_learn_which_columns_are_missing():
    reads = []
    query = DONORS.nnw.onto(watched(RECIPIENTS, reads), on="x")
    answered, refused = query.select(y.count()), query.select((y * pl.col("q")).sum())
    assert not reads
    assert_frame_equal(answered.collect(), pl.DataFrame({"y": 4.0}))
    with pytest.raises(nnquery.UnsupportedQueryError, match="'q'"):
        refused.sort("y").collect()


def test_onto_reconciles_the_two_tables_types():
    donors = DONORS.with_columns(x.cast(pl.Int8), g=pl.lit("a", pl.Enum(["a"])))
    recipients = RECIPIENTS.with_columns(g=pl.lit("a", pl.Categorical), q=pl.lit("text"))
    query = donors.nnw.onto(recipients, on="x", exact="g")
    assert query.select(y.mean()).item() == 25
    with pytest.raises(nnquery.InputError, match="'q' is Int64 in the donors' table and String"):
        query.select(pl.col("q").max())


def test_onto_with_a_weight_and_a_key_that_only_the_recipients_have():
    recipients = RECIPIENTS.with_columns(w=pl.Series([3, 1, 1, 1]), g=pl.Series(list("aabb")))
    with pytest.warns(nnquery.MatchWarning, match="only through the matched columns"):
        result = (
            DONORS.nnw.onto(recipients, on="x", weight="w").group_by("g").agg(y.sum(), pl.len())
        )
    assert result.rows() == [("a", 50, 4), ("b", 70, 2)]


@pytest.mark.parametrize("lazy", [False, True])
def test_weights_are_the_donors_in_input_order(lazy):
    unused_and_weightless = pl.DataFrame({"x": [-9.0, 4.0], "y": [1, 2], "q": [1, 0]})
    table = pl.concat([SMALL.with_columns(q=pl.lit(1, pl.Int64)).reverse(), unused_and_weightless])
    source = table.lazy() if lazy else table
    result = source.nnw.weights("y", on="x", weight="q", rows="all")
    assert isinstance(result, pl.LazyFrame) == lazy
    expected = table[4:8].with_columns(nnw_weight=pl.Series([2.0, 3.0, 2.0, 1.0]))
    assert_frame_equal(result.lazy().collect(), expected)


def test_lazy_weights_stay_with_their_rows_if_each_read_has_another_order():
    reads = []
    table = pl.concat([SMALL, SMALL[3:4], SMALL[3:4]])
    result = watched(table, reads, reorder=True).nnw.weights("y", on="x")
    assert not reads
    assert result.collect().select("y", "nnw_weight").rows() == [(10, 3), (20, 2), (50, 1)]


def test_pandas_categories_that_are_numbers_are_levels():
    table = pd.DataFrame({"c": pd.Categorical([1, 2, 10, 3]), "y": [0, 30, 90, None]})
    assert nnquery.missing(table, "y", on="c").select(pl.col("y").mean()).item() == 40
    assert table["c"].cat.categories.tolist() == [1, 2, 3, 10]


def test_intervals_on_a_kept_match_do_not_depend_on_earlier_questions():
    match = nnquery.fit(shop.ORDERS, "price", on="size", k=2)
    for limit in (5, 3, 9, 4, 9):

        def ask(query, limit=limit):
            return query.with_intervals().filter(shop.size < limit).select(shop.price.mean())

        with warnings.catch_warnings(action="ignore"):
            shop.assert_same(ask(match.missing()), ask(shop.start(rows="missing", k=2)))


def test_a_lazy_onto_with_a_window_reads_the_file_at_each_collection(tmp_path):
    donors, x, path = pl.LazyFrame({"x": [1, 2, 3], "y": [10, 20, 40]}), pl.col("x"), tmp_path / "a"
    path.write_text("x,y\n1,\n2,\n3,\n")
    query = donors.nnw.onto(pl.scan_csv(path, schema_overrides={"y": pl.Int64}), on="x")
    total = query.filter(x >= x.min()).select(pl.col("y").sum())
    assert total.collect().item() == 70
    path.write_text("x,y\n1,\n")
    assert total.collect().item() == 10
