"""Tables that are read in batches: the answer, what is read, and what is held."""

import tracemalloc

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import nnquery
from tests.engines.comparing import ignore_match_warnings, ignore_reliability_warnings
from tests.scale.clusters import assert_same_outcome, outcome, write_parts
from tests.scale.tables import CASES, people, with_unreadable_column, x, y

PEOPLE = people()


@pytest.mark.parametrize("case", CASES)
def test_files_give_the_answer_of_a_frame(case, tmp_path, request):
    function, column, options, finish = CASES[case]

    def ask(table):
        return outcome(lambda: finish(getattr(nnquery, function)(table, column, **options)))

    expected = ask(PEOPLE)
    request.getfixturevalue("small_batches")
    assert_same_outcome(ask(write_parts(PEOPLE, tmp_path)), expected)


@ignore_match_warnings
def test_only_the_needed_columns_are_read(tmp_path, small_batches):
    path = with_unreadable_column(PEOPLE, "job", tmp_path / "people.parquet")
    expected = PEOPLE.nnw.missing("y", on="x").select(y.mean()).item()
    lazy = pl.scan_parquet(path).nnw.missing("y", on="x").select(y.mean())
    sql = f"SELECT avg(y) FROM nnw_missing('{path}', 'y', ['x'])"
    assert lazy.collect().item() == pytest.approx(expected)
    assert nnquery.missing(path, "y", on="x").select(y.mean()).item() == pytest.approx(expected)
    assert nnquery.sql(sql, duckdb.connect()).fetchall() == [(pytest.approx(expected),)]


def in_polars(frame, **options):
    query = frame.lazy().nnw.missing("y", on="x", **options).with_intervals(target="population")
    query.select(y.mean(), y.median().alias("median"), x.median()).collect()


def in_duckdb(frame):
    query = "SELECT avg(y), nnw_se(avg(y)) FROM nnw_missing('frame', 'y', ['x'], debias := true)"
    nnquery.sql(query, duckdb.connect()).fetchall()


def as_weights(frame):
    frame.lazy().nnw.weights("y", on="x").collect()


@pytest.mark.slow
@ignore_reliability_warnings
@pytest.mark.parametrize("ask", [in_polars, in_duckdb, as_weights])
def test_arrays_do_not_grow_with_the_recipients(ask, monkeypatch):
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 50_000)
    monkeypatch.setattr("nnquery._execution.streamed_quantiles.HELD_VALUES", 2_000)

    def peak(rows):
        values = np.random.default_rng(0).normal(size=rows)
        frame = pl.DataFrame({"x": values}).with_columns(y=pl.when(pl.row_index() < 500).then(x))
        tracemalloc.start()
        try:
            with nnquery.configure(kernel="uncompiled"):
                ask(frame)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(25_000)  # Loads what is needed.
    # Other threads, such as an earlier test's cluster, are traced too, and can only add.
    # The smaller table has enough batches for the peak to have levelled off.
    assert min(peak(600_000), peak(600_000)) < 1.2 * peak(100_000)


@pytest.fixture
def few_values_held(monkeypatch, small_batches):
    monkeypatch.setattr("nnquery._execution.streamed_quantiles.HELD_VALUES", 40)


def awkward_values(rows=1_500):
    rng = np.random.default_rng(1)
    normal = rng.normal(size=rows)
    return pl.DataFrame(
        {
            "y": [1.0] + [None] * (rows - 1),
            "x": 0,
            "group": rng.choice([0, 1, 2, 3], p=[0.7, 0.2, 0.098, 0.002], size=rows),
            "w": rng.exponential(size=rows),
            "normal": normal,
            "two_humps": normal + 1e12 * (np.arange(rows) % 2),
            "half_tied": np.where(normal < 0.3, rng.choice([0.0, -0.0], size=rows), normal),
            "extreme": np.where(normal > 1, rng.choice([np.nan, np.inf], size=rows), normal),
            "beyond_floats": 2**62 + rng.integers(3_000, size=rows),
            "time": pl.Series(2 * rng.integers(10**12, size=rows)).cast(pl.Datetime("ms")),
        }
    ).with_columns(gappy=pl.when(pl.col("group") != 1).then("normal"))


@pytest.mark.parametrize("column", awkward_values().columns[4:])
def test_own_quantiles_of_many_values_are_exact(column, few_values_held):
    frame = awkward_values()
    rules = [(0, "lower"), (0.07, "equiprobable"), (0.5, "linear"), (0.5, "nearest"), (1, "higher")]
    quantiles = [pl.col(column).quantile(q, rule).alias(rule) for q, rule in rules]
    actual = frame.nnw.all_rows("y", on="x", auto_exact=False).group_by("group").agg(quantiles)
    expected = frame.group_by("group").agg(quantiles).sort("group")
    assert_frame_equal(actual, expected, rel_tol=1e-14, abs_tol=0)


@ignore_reliability_warnings
def test_own_quantiles_with_weights_intervals_and_nesting(request):
    value = pl.col("normal")

    def ask():
        query = awkward_values().nnw.missing("y", on="x", weight="w", auto_exact=False)
        spread = (value - value.median()).abs().median().alias("spread")
        return query.with_intervals().group_by("group").agg(value.quantile(0.4), spread)

    expected = ask()
    request.getfixturevalue("few_values_held")
    assert_frame_equal(ask(), expected, rel_tol=1e-9)


def test_own_quantiles_in_grouping_sets(few_values_held):
    connection = duckdb.connect()
    connection.register("frame", awkward_values())
    query = """SELECT "group", median(normal), quantile_disc(normal, [0.1, 0.9])
        FROM {} GROUP BY ROLLUP ("group") ORDER BY 1"""
    actual = nnquery.sql(query.format("nnw_all_rows('frame', 'y', ['x'])"), connection)
    assert_frame_equal(actual.pl(), connection.sql(query.format("frame")).pl(), rel_tol=1e-14)


@pytest.mark.parametrize(
    "change", [y.fill_null(strategy="forward", limit=1), pl.col("x").reverse()]
)
def test_a_table_that_keeps_its_size_but_not_its_rows_is_refused(small_batches, change):
    draws = iter([PEOPLE, PEOPLE.with_columns(change)] * 9)
    lazy = register_io_source(
        lambda columns, *_: iter([next(draws).select(columns or pl.all())]), schema=PEOPLE.schema
    )
    with pytest.raises(nnquery.InputError, match="different rows"):
        lazy.nnw.missing("y", on="x").select(y.mean()).collect()
