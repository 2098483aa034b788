"""Shapes that would take a link for every pair, or an index for every pattern of gaps."""

import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery import _limits, _memory
from nnquery._execution import blocks
from nnquery._execution.distances import Distances
from nnquery._matching import site_index
from tests.reference.pairs import donor_weights
from tests.reference.questions import missing

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")


def postcodes(rows, ages, seed=0):
    random = np.random.default_rng(seed)
    age, code = random.integers(ages, size=rows), random.integers(rows // 3, size=rows)
    y = np.where(random.random(rows) < 0.3, np.nan, random.normal(size=rows))
    columns = {"age": age, "code": np.where(np.arange(rows) % 9, code.astype(str), "city"), "y": y}
    return pl.DataFrame(columns | {"w": random.integers(1, 4, rows)}, nan_to_null=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"k": 3, "weight": "w"}, {"scale": "none"}, {"k": 2, "max_distance": 1.45}],
    ids=str,
)
def test_a_postcode_and_an_age_follow_the_reference(options):
    frame, on = postcodes(90, 4), ["code", "age"]
    expected, _ = donor_weights(frame, missing("y", on=on, unmatched="drop", **options))
    found = nnquery.weights(frame, "y", on=on, unmatched="drop", **options)["nnw_weight"]
    assert found.to_list() == pytest.approx(list(map(float, expected)))


def test_recipients_with_no_near_donor_of_their_postcode_share_their_links(monkeypatch):
    frame = postcodes(6_000, 5)
    monkeypatch.setattr(_limits, "TIED_LINKS", 6_000)
    weights = nnquery.weights(frame, "y", on=["code", "age"], debias=True)
    assert weights["nnw_weight"].sum() == pytest.approx(frame["y"].null_count())
    recipients = frame.filter(pl.col("y").is_null())
    in_city = weights.filter(code="city")["nnw_weight"].sum()
    assert in_city == pytest.approx(recipients.filter(code="city").height)
    with pytest.raises(nnquery.LimitError, match="tied donors"):
        nnquery.weights(frame, "y", on=["code", "age"], k=3)


@pytest.mark.parametrize("options", [{}, {"debias": True}, {"design": nnquery.Design(psu="town")}])
def test_a_sample_of_the_tied_postcodes_gives_the_noise_that_all_of_them_give(monkeypatch, options):
    frame = postcodes(4_000, 5).with_columns(town=pl.int_range(4_000) % 40)

    def error(table):
        query = table.nnw.missing("y", on=["code", "age"], **options)
        return query.with_intervals(target="table").select(pl.mean("y"))["y_se"].item()

    with monkeypatch.context() as patch:
        patch.setattr(site_index, "MANY_TIED_SITES", frame.height)
        of_all = error(frame)
        patch.setattr(_limits, "TIED_LINKS", 60_000)
        with pytest.raises(nnquery.LimitError, match="tied donors"):
            error(frame)
    monkeypatch.setattr(_limits, "TIED_LINKS", 60_000)
    assert error(frame) == pytest.approx(of_all, rel=0.03)
    assert error(frame.sample(fraction=1, shuffle=True, seed=0)) == pytest.approx(error(frame))


def questionnaire(rows=400):
    """Items of every type, each with its own gaps."""
    random = np.random.default_rng(0)
    answers = random.integers(5, size=(6, rows))
    items = {
        "whole": answers[0],
        "tenths": answers[1] / 10,
        "text": answers[2].astype(str),
        "flag": answers[3] > 1,
        "huge": answers[4] + 2**60 * (answers[4] > 2),
        "score": answers[5] + random.normal(size=rows).round(1),
    }
    frame = pl.DataFrame(items).select(
        pl.when(pl.Series(random.random(rows) > 0.2)).then(name).alias(name) for name in items
    )
    more = {"age": random.integers(3, size=rows), "w": random.integers(1, 4, rows)}
    more |= {"town": random.integers(40, size=rows).astype(str), "s": np.arange(rows) % 2}
    return frame.hstack(pl.DataFrame(more)), list(items)


@pytest.mark.parametrize(
    "options",
    [
        {"on": "age"},
        {"on": "age", "k": 3, "weight": "w", "exact": "s"},
        {"on": ["age", "town"], "k": 40, "scale": "none"},
        {"exact": "s", "max_distance": 1, "unmatched": "drop"},
    ],
    ids=str,
)
def test_one_index_for_many_patterns_of_gaps_gives_what_one_for_each_does(monkeypatch, options):
    frame, items = questionnaire()
    monkeypatch.setattr(_limits, "INDEXED_VALUES", 0)
    together = nnquery.pairs(frame, items, **options).sort("nnw_row", "nnw_donor")
    monkeypatch.setattr(blocks, "_FEW_PATTERNS", 64)
    apart = nnquery.pairs(frame, items, **options).sort("nnw_row", "nnw_donor")
    assert together["nnw_donor"].equals(apart["nnw_donor"])
    for name in ("nnw_weight", "nnw_distance"):
        assert together[name].to_numpy() == pytest.approx(apart[name].to_numpy())


def test_a_kept_match_serves_many_patterns():
    frame, items = questionnaire()
    total = pl.sum_horizontal("whole", "tenths", "score", "flag", pl.col("text") == "1").std()
    kept = nnquery.fit(frame, items, on="age").all_rows().filter(pl.col("age") > 0)
    once = nnquery.all_rows(frame, items, on="age").filter(pl.col("age") > 0)
    assert kept.select(total).item() == pytest.approx(once.select(total).item())


def test_patterns_that_would_not_fit_are_refused_before_their_distances_are_made(monkeypatch):
    values = np.random.default_rng(0).random((3_000, 40))
    frame = pl.DataFrame(np.where(values < 0.1, np.nan, values))
    monkeypatch.setattr(_memory, "room", lambda: 2e9)
    monkeypatch.delattr(Distances, "of")
    with pytest.raises(nnquery.LimitError, match="give `diagnose` the aggregates"):
        frame.with_columns(x=pl.row_index()).nnw.missing(frame.columns, on="x").diagnose()


def test_too_many_indexes_are_refused_early(monkeypatch):
    frame, items = questionnaire()
    monkeypatch.setattr(_limits, "INDEXED_VALUES", 5_000)
    with pytest.raises(nnquery.LimitError, match="pattern of gaps"):
        nnquery.weights(frame, items, on="age", debias=True)
