"""The report against brute force, against the query, and however the table is read."""

import pickle
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import nnquery
from nnquery._table import batches
from tests.engines import strategies
from tests.reference.distances import squared_distance
from tests.reference.matching import Match
from tests.reference.questions import missing
from tests.reference.rows import read
from tests.report.tables import figures, mixed

PARTS = ("summary", "strata", "groups", "balance", "distances")


def kish(weights):
    return sum(weights) ** 2 / sum(weight**2 for weight in weights)


@st.composite
def cases(draw):
    columns = draw(st.sampled_from([["y"], ["y"], ["y", "z"]]))
    scales = ("standard", "none", *["mahalanobis"] * (len(columns) == 1))
    options = draw(strategies.match_options(scales=scales, most=2))
    return draw(strategies.tables(options["on"][1:])), columns, options


@settings(max_examples=40)
@given(cases())
def test_pairs_weights_and_balance(case):
    table, columns, options = case
    table = table.with_row_index("number")
    rows = read(table, missing(columns, **options))
    match = Match(rows, options, columns, [])
    number = [row["number"] for row in rows.values]
    pairs, loads, by_group = {}, Counter(), {}
    for i in match.recipients:
        known = [name for name in columns if rows.values[i][name] is not None]
        distance = squared_distance(rows, [*options["on"], *known], options["scale"])
        for j, share in match.edges[i].items():
            pairs[number[i], number[j]] = float(share), float(distance(i, j)) ** 0.5
            loads[j] += share * rows.weights[i]
            by_group.setdefault(rows.values[i]["x"] > 2, Counter())[j] += share * rows.weights[i]
    matched = [i for i in match.recipients if match.edges[i]]

    report = nnquery.missing(table, columns, **options).group_by(pl.col("x") > 2).diagnose()
    listed = report.matches()
    assert listed.height == len(pairs)
    for recipient, donor, *rest in listed.rows():
        assert rest == pytest.approx(pairs[recipient, donor], abs=1e-7)
    weights = dict(report.donors["row", "weight"].rows())
    assert weights == pytest.approx({number[j]: float(load) for j, load in loads.items()})
    summary = figures(report)
    assert summary["recipients"] == len(match.recipients)
    assert summary["unmatched"] == len(match.recipients) - len(matched)
    assert (summary["donors"], summary["donors_used"]) == (len(match.donors), len(loads))
    effective = {row[0]: row[3] for row in report.groups.drop_nulls("effective_donors").rows()}
    assert effective == pytest.approx({g: float(kish(w.values())) for g, w in by_group.items()})
    if not matched:
        return

    assert summary["effective_donors"] == pytest.approx(float(kish(loads.values())))
    means = listed.group_by("recipient").agg(pl.col("distance").dot("share"))["distance"]
    quantiles = np.quantile(means, report.distances["quantile"], method="inverted_cdf")
    assert report.distances["distance"].to_list() == pytest.approx(quantiles, rel=5.1e-3, abs=1e-7)
    weightings = [
        {i: rows.weights[i] for i in matched},
        {j: rows.weights[j] for j in match.donors},
        loads,
    ]
    for name, level, *found in report.balance.filter(pl.col("covariate").is_in(["x", "s"])).rows():
        values = [
            row[name] if level is None else (row[name] or "null") == level for row in rows.values
        ]
        expected = [
            float(sum(w * values[i] for i, w in weighting.items()) / sum(weighting.values()))
            for weighting in weightings
        ]
        assert found[:3] == pytest.approx(expected, abs=1e-9)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
@pytest.mark.parametrize("columns", [["y"], ["y", "z"]])
@pytest.mark.parametrize("options", [{}, {"k": 3, "weight": "w", "exact": "s"}])
def test_corrected_weights_are_the_querys(columns, options):
    table = mixed(400).with_row_index("row").with_columns(pl.col("row").cast(pl.Int64))
    options = {"on": ["x", "kind"], "debias": True, **options}
    report = table.nnw.missing(columns, **options).group_by("kind").diagnose()
    expected = table.nnw.weights(columns, **options).filter(pl.col("nnw_weight") != 0)
    assert_frame_equal(
        report.donors["row", "weight"].sort("row"), expected.select("row", weight="nnw_weight")
    )
    assert figures(report)["effective_donors"] == pytest.approx(kish(expected["nnw_weight"]))
    balance = report.balance.filter(pl.col("covariate") != "y", pl.col("covariate") != "z")
    assert balance["smd_after"].abs().max() > 1e-4
    assert balance["smd_debiased"].abs().max() < 1e-8

    # No two donors have the same `y`, so to count each value lists each group's corrected weights.
    key = pl.sum_horizontal(columns)
    counts = {str(row): (key == value).sum() for row, value in expected.select("row", key).rows()}
    weights = table.nnw.missing(columns, **options).group_by("kind").agg(**counts).drop("kind")
    assert report.groups["effective_donors"].to_list() == pytest.approx(
        list(map(kish, weights.rows()))
    )


@pytest.mark.sweep
@pytest.mark.parametrize("source", ["missing", "all_rows", "onto"])
@pytest.mark.parametrize("debias", [False, True])
def test_a_streamed_table_gives_the_same_report(source, debias, monkeypatch):
    options = {"on": ["x", "age", "kind"], "exact": "s", "k": 2, "weight": "w", "debias": debias}

    def diagnose(table):
        if source == "onto":
            query = table.nnw.onto(mixed(300, seed=1).drop("y", "z"), **options)
        else:
            query = getattr(table.nnw, source)(["y", "z"], **options)
        grouped = query.filter(pl.col("x") > -1).group_by("kind")
        return grouped.diagnose((pl.col("y") * pl.col("z")).mean())

    whole = diagnose(mixed())
    monkeypatch.setattr(batches, "BATCH_VALUES", 2_000)
    streamed = diagnose(mixed().lazy())
    for part in PARTS:
        assert_frame_equal(getattr(streamed, part), getattr(whole, part), abs_tol=1e-8)
    assert_frame_equal(streamed.donors.sort("row"), whole.donors.sort("row"))
    order = "recipient", "donor"
    assert_frame_equal(streamed.matches().sort(order), whole.matches().sort(order))


def test_every_pass_can_run_in_another_process(monkeypatch):
    query = mixed().nnw.missing("y", on=["x", "kind"], exact="s")
    expected, run_here = query.diagnose(), batches.ScannedBatches.map

    def run_a_copy(self, task, *more):
        return run_here(self, pickle.loads(pickle.dumps(task)), *more)

    pairs = expected.matches()
    monkeypatch.setattr(batches.ScannedBatches, "map", run_a_copy)
    report = query.diagnose()
    assert_frame_equal(report.summary, expected.summary)
    assert_frame_equal(report.matches(), pairs)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("", {}),
        (", exact := ['s'], k := 2, weight := 'w'", {"exact": "s", "k": 2, "weight": "w"}),
        (", debias := true, max_distance := 0.1", {"debias": True, "max_distance": 0.1}),
    ],
)
def test_sql_gives_the_same_summary(text, options):
    people = mixed()
    found = nnquery.sql(f"FROM nnw_diagnose('people', 'y', ['x', 'kind']{text})").pl()
    assert_frame_equal(
        found, people.nnw.missing("y", on=["x", "kind"], **options).diagnose().summary
    )
