"""The steps of a query, and the names and shapes of its results."""

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import nnquery
from tests.polars.tables import SMALL, x, y

QUERY = SMALL.nnw.missing("y", on="x")
ALL_ROWS = SMALL.nnw.all_rows("y", on="x")


def test_a_step_leaves_its_query_unchanged():
    narrowed = QUERY.filter(x < 0.95)
    QUERY.with_columns(y * 2).with_intervals().group_by("x")
    assert narrowed.select(y.mean()).item() == 15
    assert QUERY.select(y.mean()).item() == 25


def test_filters_in_each_of_their_forms():
    both = (x < 3) & (y > 15)
    for query in (QUERY.filter(both), QUERY.filter(x < 3, y > 15), QUERY.filter([x < 3], y=20)):
        assert query.select(y.sum()).item() == 40


def test_remove_leaves_out_recipients_and_keeps_their_donors():
    assert QUERY.remove(x >= 0.95).select(y.mean()).item() == 15
    assert QUERY.remove(x < 3, y=20).select(y.sum()).item() == 60
    assert ALL_ROWS.remove(y.is_not_null()).select(y.mean()).item() == 25


def test_remove_keeps_the_rows_whose_condition_is_null():
    assert QUERY.remove(pl.when(x < 0.95).then(True)).select(y.mean()).item() == 35
    with pytest.raises(nnquery.InputError, match="at least one condition"):
        QUERY.remove()


def test_a_filter_is_split_at_its_ands():
    # On the donors' x, the first half would keep one recipient.
    both = (x < 0.95) & (y > 0)
    assert QUERY.filter(both).select(y.mean()).item() == 15
    assert QUERY.select(y.filter(both).mean()).item() == 15
    assert QUERY.with_columns(keep=both).filter("keep").select(y.mean()).item() == 15


def test_a_filter_guards_the_casts_after_it():
    code = pl.col("code")
    table = SMALL.with_columns(code=pl.Series(["1", "1", "?", "1", "1", "1", "?"]))
    query = table.nnw.missing("y", on="x", exact="code")
    number = code.cast(pl.Int64)
    guarded = query.filter(code != "?").filter(number > 0)
    assert guarded.select(number.sum(), y.sum()).row(0) == (3, 50)
    assert query.select(number.filter(code != "?").sum()).item() == 3


def test_nan_is_missing_in_tests_and_casts():
    table = SMALL.with_columns(y.cast(pl.Float64).fill_null(float("nan")))
    query = table.nnw.all_rows("y", on="x")
    result = query.select(y.cast(pl.Int64).sum(), gaps=y.is_null().sum())
    assert result.row(0) == (180, 4)


def test_added_columns_build_on_each_other():
    query = QUERY.with_columns(z=y + 1).with_columns(pl.col("z") * 2, old=pl.col("z"))
    assert query.select(pl.col("z", "old").mean()).row(0) == (52, 26)


def test_replacing_a_column_changes_neither_the_match_nor_an_earlier_filter():
    query = QUERY.filter(x < 0.95).with_columns(x=-x * 100, y=y / 10)
    assert query.select(y.mean(), x.sum()).row(0) == pytest.approx((1.5, -100))


def test_an_added_constant_has_a_value_in_every_row():
    query = QUERY.with_columns(one=1, label=pl.lit("all"))
    result = query.group_by("label").agg(pl.col("one").sum(), (y * pl.col("one")).sum())
    assert result.row(0) == ("all", 4, 100)
    assert result.schema["one"] == pl.Int32


def test_an_added_column_keeps_its_name_inside_a_struct():
    field = pl.struct("z", "x").struct.field("z")
    assert QUERY.with_columns(z=y * 2).select(field.mean()).item() == 50


def test_recipient_tests_through_added_columns():
    query = ALL_ROWS.with_columns(copy=y).with_columns(borrows=pl.col("copy").is_null())
    result = query.group_by("borrows").agg(pl.len(), y.sum())
    assert result.rows() == [(False, 3, 80), (True, 4, 100)]
    assert ALL_ROWS.filter(y.is_not_null()).select(y.sum()).item() == 80


@pytest.mark.parametrize(
    "outputs",
    [
        [cs.numeric().mean()],
        [pl.col("x", "y").max().name.suffix("_max"), pl.len()],
        [pl.all().exclude("q").sum().name.map(str.upper)],
        [pl.col("^[xy]$").min().name.prefix("least_"), pl.nth(2).median()],
        [(2 * y.mean()).name.keep(), pl.lit("tag")],
        [pl.sum_horizontal(cs.by_name("y", "x")).mean()],
    ],
)
def test_outputs_are_named_as_in_polars(outputs):
    assert QUERY.select(outputs).columns == SMALL.select(outputs).columns


def test_selectors_skip_the_keys_and_each_column_has_its_own_side():
    table = SMALL.with_columns(g=pl.lit(7))
    result = table.nnw.missing("y", on="x", exact="g").group_by("g").agg(cs.numeric().sum())
    assert_frame_equal(
        result, pl.DataFrame({"g": 7, "x": 6.2, "y": 100.0, "q": 22}), check_dtypes=False
    )


def test_keys_may_be_expressions_selectors_and_keywords():
    result = QUERY.group_by(x > 1, big=y > 15).agg(n=pl.len())
    assert result.columns == ["x", "big", "n"]
    assert result.rows() == [(False, False, 1), (False, True, 1), (True, True, 2)]
    assert QUERY.group_by(cs.float()).agg(y.sum()).height == 4


def test_groups_are_sorted_unless_their_order_is_to_be_kept():
    key = (x * -1).ceil()
    assert QUERY.group_by(key).agg(y.mean())["y"].to_list() == [50, 20, 15]
    assert QUERY.group_by(key, maintain_order=True).agg(y.mean())["y"].to_list() == [15, 20, 50]


def test_keys_alone_and_constants():
    assert QUERY.group_by("y").agg()["y"].to_list() == [10, 20, 50]
    result = QUERY.group_by(x > 1).agg(y.mean(), tag=pl.lit("a"))
    assert result.rows() == [(False, 15, "a"), (True, 35, "a")]


def test_modes_are_rows_in_select_and_lists_in_agg():
    query = QUERY.filter(x < 0.95)
    assert query.select(y.mode(), pl.len()).rows() == [(10, 2), (20, 2)]
    assert query.group_by(x < 1).agg(y.mode()).rows() == [(True, [10, 20])]


def test_no_rows():
    nothing = QUERY.filter(x > 99)
    assert nothing.select(pl.len(), y.mean(), total=y.sum()).row(0) == (0, None, 0)
    assert nothing.select(y.mode()).height == 0
    assert nothing.group_by("x").agg(y.mean()).schema == {"x": pl.Float64, "y": pl.Float64}


@pytest.mark.parametrize("name", ["value", "call_0", "term_0", "field_0", "Len", "is_recipient"])
def test_a_column_may_have_a_name_that_nnquery_uses(name):
    values = pl.col(name)
    table = SMALL.rename({"y": name})
    expr = (values - values.mean()).abs().sum() / pl.len()
    assert table.nnw.missing(name, on="x").select(expr).item() == 12.5
    assert table[:3].nnw.onto(table[3:], on="x").select(expr).item() == 12.5


def test_explain_shows_strata_and_sides():
    assert "no added strata" in QUERY.explain()
    lines = QUERY.filter(pl.col("q") > 1).group_by("x").explain(y.mean(), n=pl.len()).splitlines()
    assert any('col("q")' in line and "a stratum" in line for line in lines)
    assert any("mean()" in line and "borrowed" in line for line in lines)
    assert any("n from len()" in line and "own" in line for line in lines)


def test_a_frame_method_that_a_query_lacks_names_the_next_step():
    with pytest.raises(AttributeError, match=r"no 'collect'.*`select\(...\)`"):
        QUERY.collect()
    with pytest.raises(AttributeError, match=r"no 'head'.*`agg\(pl.len\(\)\)`"):
        QUERY.group_by("x").head()


def test_a_pivot_follows_a_sort():
    table = pl.DataFrame({"x": [3, 2, 1], "y": [30, None, 20], "row": [*"abc"], "at": [*"uvw"]})
    query = table.nnw.all_rows("y", on="x", auto_exact=False).sort("x")
    result = query.pivot("at", index="row", values="y", aggregate_function="max")
    assert result.columns == ["row", "w", "v", "u"]
    assert result.rows() == [("c", 20, None, None), ("b", None, 30, None), ("a", None, None, 30)]


def test_a_lazy_select_takes_an_own_histogram_beside_a_borrowed_one():
    query = pl.LazyFrame({"x": [1, 2, 9], "y": [1, None, 9]}).nnw.all_rows("y", on="x")
    result = query.select(pl.col("y").hist([0, 5, 10]), pl.col("x").hist([0, 1, 10]))
    assert result.collect().rows() == [(2, 1), (1, 2)]


def test_pairs_take_a_column_whose_name_is_a_pattern():
    pairs = pl.DataFrame({"x": [1, 2, 9], "^y$": [1, None, 9]}).nnw.pairs("^y$", on="x", rows="all")
    assert pairs["^y$"].to_list() == [1, 1, 9]
