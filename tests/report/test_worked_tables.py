"""Each part of the report, on tables small enough to work by hand."""

import datetime as dt
import statistics
import tracemalloc
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.report.tables import T, figures

x, y = pl.col("x"), pl.col("y")


def near(rows):
    return [pytest.approx(row) for row in rows]


@pytest.mark.parametrize("source", [nnquery.missing, nnquery.all_rows])
@pytest.mark.parametrize("table", [T, T.lazy(), T.to_pandas()], ids=["eager", "lazy", "pandas"])
def test_every_part(source, table):
    report = source(table, "y", on="x", scale="none").diagnose()
    assert isinstance(report, nnquery.Report)
    assert report.strata.rows() == near([(3, 4, 0, 3, 16 / 6)])
    assert report.donors.rows() == [(1, 2, 0.5, 20, 1), (0, 1, 0.25, 10, 0), (2, 1, 0.25, 50, 5)]
    pairs = [(3, 0, 1, 0.1), (4, 1, 1, 0.1), (5, 1, 1, 0.2), (6, 2, 1, 1)]
    assert report.matches().rows() == near(pairs)
    assert report.distances["distance"].to_list() == [0.1, 0.1, 0.1, 0.2, 1, 1, 1]

    donors, recipients = statistics.pvariance([0, 1, 5]), statistics.pvariance([0.1, 0.9, 1.2, 4])
    deviation = ((donors + recipients) / 2) ** 0.5
    balance = ("x", None, 1.55, 2, 1.75, -0.45 / deviation, -0.2 / deviation)
    assert report.balance.rows() == near([balance])
    # The bias is the imbalance in `x` and its square, times the slopes of a ridge of 1.
    basis = (T["x"] - T["x"].mean()).to_numpy()[:, None] ** [1, 2]
    basis = (basis - basis[:3].mean(axis=0)) / basis[:3].std(axis=0)
    slopes = np.linalg.solve(basis[:3].T @ basis[:3] + np.eye(2), basis[:3].T @ [10, 20, 50])
    bias = (basis[[0, 1, 1, 2]] - basis[3:]).mean(axis=0) @ slopes
    with pytest.warns(nnquery.ReliabilityWarning):
        se = T.nnw.missing("y", on="x").with_intervals().select(y.mean())["y_se"].item()
    assert figures(report) == pytest.approx(
        {
            "recipients": 4,
            "unmatched": 0,
            "donors": 3,
            "donors_used": 3,
            "effective_donors": 16 / 6,
            "largest_share": 0.5,
            "smd_before": 0.45 / deviation,
            "smd_after": 0.2 / deviation,
            "bias": bias / se,
            # Two ordered pairs share a donor; 1.5 * 4 * 4 / 3 would by chance.
            "renyi2": 2 / 8,
            "median_distance": 0.1,
            "largest_distance": 1,
            "explained": None,
            "omitted": None,
            "concerns": 1,
        }
    )


def test_distances_are_in_scaled_units():
    report = T.nnw.missing("y", on="x").diagnose()
    assert report.matches()["distance"][-1] == pytest.approx(1 / T["x"].std())


def test_a_filter_on_a_matched_column_keeps_every_donor():
    report = T.nnw.missing("y", on="x").filter(x < 0.95).diagnose()
    assert report.strata.rows() == [(3, 2, 0, 2, 2)]
    assert report.matches()["recipient", "donor"].rows() == [(3, 0), (4, 1)]


def test_a_filter_on_another_column_narrows_the_donors_too():
    table = T.with_columns(q=pl.Series([1, 0, 1, 1, 1, 0, 1]))
    report = table.nnw.missing("y", on="x").filter(pl.col("q") > 0).diagnose()
    assert report.strata.rows() == near([(2, 3, 0, 2, 9 / 5)])
    assert report.matches()["recipient", "donor"].rows() == [(3, 0), (4, 0), (6, 2)]


def test_rows_of_weight_0_keep_their_numbers():
    table = pl.concat([T.head(1), T]).with_columns(w=pl.Series([0, 1, 1, 2, 3, 1, 0, 1]))
    report = table.nnw.missing("y", on="x", weight="w").diagnose()
    assert report.donors["row", "weight"].rows() == [(1, 3), (2, 1), (3, 1)]
    assert report.matches()["recipient", "donor"].rows() == [(4, 1), (5, 2), (7, 3)]
    means = report.balance["recipients", "donors", "matched"].row(0)
    assert means == pytest.approx((5.2 / 5, 11 / 4, 6 / 5))


@pytest.mark.parametrize("lazy", [False, True])
def test_onto_numbers_each_table_from_0(lazy):
    donors = pl.DataFrame({"x": [0, 3, 1, 5], "y": [10, None, 20, 50]})
    recipients = pl.DataFrame({"x": [0.0, 2.9, 4.0], "w": [0, 2, 1]})
    query = nnquery.onto(donors.lazy() if lazy else donors, recipients, on="x", weight="w")
    for report in (query.diagnose(), query.diagnose(y.mean()), query.diagnose(pl.len())):
        assert report.matches()["recipient", "donor"].rows() == [(1, 2), (2, 3)]
        assert report.donors["row", "weight", "y"].rows() == [(2, 2, 20), (3, 1, 50)]


@pytest.mark.parametrize("unmatched", ["null", "drop", "raise"])
def test_strata_show_the_unmatched_whatever_the_query_would_do(unmatched):
    table = pl.DataFrame(
        {"s": ["a", "a", "b", None, None, "c"], "x": range(6), "y": [1, None, None, 2, None, 3]}
    )
    report = table.nnw.missing("y", on="x", exact="s", unmatched=unmatched).diagnose()
    assert report.strata.rows() == [
        ("a", 1, 1, 0, 1, 1),
        ("b", 0, 1, 1, 0, 0),
        ("c", 1, 0, 0, 0, 0),
        (None, 1, 1, 0, 1, 1),
    ]
    consequence = {"null": "are null", "drop": "left out", "raise": "would be an error"}
    assert "s = 'b'" in report.concerns[0]
    assert consequence[unmatched] in report.concerns[0]
    assert report.matches()["recipient"].to_list() == [1, 4]


def test_levels_and_gaps_have_a_row_each():
    table = pl.DataFrame(
        {
            "age": [20, 40, None, 20, 20, None],
            "kind": ["a", "b", "b", "a", "a", "b"],
            "y": [1, 2, 3, None, None, None],
        }
    )
    balance = table.nnw.missing("y", on=["age", "kind"]).diagnose().balance
    assert balance[:, :5].rows() == near(
        [
            ("age", None, 20, 30, 20),
            ("age", "null", 1 / 3, 1 / 3, 1 / 3),
            ("kind", "a", 2 / 3, 1 / 3, 2 / 3),
            ("kind", "b", 1 / 3, 2 / 3, 1 / 3),
        ]
    )
    assert balance["smd_after"].to_list() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("convert", "means"),
    [
        (lambda n: dt.date(1970, 1, 1) + dt.timedelta(100 + n), (101, 105)),
        (lambda n: dt.timedelta(minutes=n), (60, 300)),
        (lambda n: Decimal(n) / 100, (0.01, 0.05)),
        (lambda n: 2**62 + n, (2**62, 2**62)),
        (lambda n: 1e9 + n, (1e9 + 1, 1e9 + 5)),
    ],
)
def test_balance_is_the_same_in_any_type_and_far_from_0(convert, means):
    table = pl.DataFrame({"x": list(map(convert, [0, 10, 1])), "y": [1, 2, None]})
    balance = table.nnw.missing("y", on="x").diagnose().balance
    assert balance["recipients", "donors"].row(0) == pytest.approx(means)
    assert balance["smd_before", "smd_after"].row(0) == pytest.approx((-4 / 12.5**0.5, 12.5**-0.5))


def test_aggregates_of_different_columns_have_a_match_each():
    table = pl.DataFrame({"x": [0, 0, 0, 1], "u": [1, 9, 8, None], "v": [10, 90, None, 5]})
    query = table.nnw.missing(["u", "v"], on="x")
    u, v = pl.col("u"), pl.col("v")
    report = query.diagnose(v.mean(), both=(u * v).mean())
    assert report.matches()["match", "recipient", "donor", "share"].rows() == [
        ("v", 2, 0, 0.5),
        ("v", 2, 1, 0.5),
        ("u, v", 2, 1, 1),
        ("u, v", 3, 0, 1),
    ]
    # Only the recipient that has `u` is compared on it.
    row = report.balance.filter(match="u, v", covariate="u")
    assert row["recipients", "donors", "matched"].rows() == near([(8, 5, 9)])
    assert [line.split(":")[0] for line in report.verdict.splitlines()] == ["For v", "For u, v"]
    assert query.diagnose().matches()["recipient", "donor"].rows() == [(2, 1), (3, 0)]


def test_a_filtered_aggregate_is_diagnosed_for_its_own_recipients():
    report = T.nnw.missing("y", on="x").diagnose(y.filter(x < 0.95).mean())
    assert report.matches()["recipient"].to_list() == [3, 4]
    assert report.groups["recipients", "effective_donors"].rows() == [(2, 2)]


@pytest.mark.parametrize("table", [T.head(3), T.clear()], ids=["complete", "empty"])
def test_a_table_with_no_recipients(table):
    report = table.nnw.all_rows("y", on="x").group_by(x > 0).diagnose()
    assert figures(report)["donors"] == table.height
    assert figures(report)["effective_donors"] is None
    assert report.concerns == []
    assert "nothing is borrowed" in str(report)
    assert report.matches().is_empty()
    assert report.donors.is_empty()
    assert report.groups["recipients"].sum() == 0


@pytest.mark.parametrize("debias", [False, True])
def test_no_recipient_is_matched(debias):
    report = T.nnw.missing("y", on="x", max_distance=0, debias=debias).group_by(x > 1).diagnose()
    assert report.groups.rows() == [(False, 2, 2, None, None, None), (True, 2, 2, None, None, None)]
    assert report.distances["distance"].is_null().all()
    assert report.matches().is_empty()
    assert "max_distance" in str(report)


def test_users_columns_may_have_the_reports_names():
    table = T.rename({"x": "row", "y": "weight"}).with_columns(donors=1, share=pl.lit("a"))
    query = table.nnw.missing("weight", on="row", exact=["donors", "share"])
    report = query.group_by(recipients="donors").diagnose()
    assert report.donors["row", "weight", "share", "row_", "weight_"].row(0) == (1, 2, 0.5, 1, 20)
    assert report.strata["donors_", "donors"].rows() == [(1, 3)]


def test_tied_rows_are_counted_but_never_listed():
    size = 100_000
    table = pl.DataFrame(
        {"x": np.repeat([1, 2, 1.2], size), "y": np.repeat([10, 30, np.nan], size)}
    ).with_columns(g=pl.int_range(pl.len()) % 1000)
    report = table.nnw.missing("y", on="x", auto_exact=False).group_by("g").diagnose()
    assert figures(report)["effective_donors"] == pytest.approx(size)
    assert report.groups["effective_donors"].to_list() == pytest.approx([size] * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(nnquery.LimitError, match=r"10,000,000,000 pairs.*20,000,000.*Filter"):
            report.matches()
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
