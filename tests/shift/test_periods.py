"""Which keys of `by` are later periods, and which are segments that have no labels."""

import warnings
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import nnquery
from nnquery import MatchWarning, shift
from tests.shift.monitored import LABELS, MAE, MODEL, NEW, VALID, with_labels

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")


def scores(ours, theirs, **options):
    valid, target = with_labels(VALID, **ours), with_labels(NEW, **theirs)
    return shift.estimate_score(MODEL, valid, LABELS, target, by=list(theirs), **options)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"SaleYear": [2025], "SaleMonth": [1, 12]}, {"SaleYear": [2026], "SaleMonth": [1]}),
        ({"year": [2025], "month": ["Jan", "Dec"]}, {"year": [2026], "month": ["Jan"]}),
        ({"month": ["May", "June"]}, {"month": ["August"]}),
        ({"when": ["Nov 2025", "Dec 2025"]}, {"when": ["Jan 2026"]}),
        ({"when": ["11/2025", "12/2025", "unknown"]}, {"when": ["01/2026"]}),
        ({"when": ["Q3 2025", "Q4 2025"]}, {"when": ["Q1 2026"]}),
        ({"week": ["W8", "W9"]}, {"week": ["W10"]}),
        ({"yyyymm": [202511, 202512]}, {"yyyymm": [202601]}),
        ({"week_of_year": [1, 2]}, {"week_of_year": [3]}),
        ({"day": [1, 7]}, {"day": [8]}),
        ({"day": ["2026-01-01", "2026-01-02"]}, {"day": ["2026-01-03"]}),
    ],
    ids=str,
)
def test_a_later_period_is_known_as_people_write_it(ours, theirs):
    assert scores(ours, theirs).equals(scores({}, theirs))


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("day", [0, 1, 2, 3, 4], 5),
        ("day_of_week", [1, 2, 3, 4, 5], 7),
        ("hour_of_day", [9, 17], 23),
        ("hours_per_week", [20, 40], 60),
        ("date", ["01/02/2026", "02/01/2026"], "03/01/2026"),
        ("month", ["2025-12"], "unknown"),
        ("shop", ["Market 2001", "Marina 2002"], "Mayfair 2003"),
        ("shop", ["1-2001", "2-2002"], "3-2005"),
        ("week", ["W10", "W11"], "W9"),
    ],
)
def test_what_may_be_no_later_period_is_a_new_segment(name, ours, theirs):
    with pytest.warns(MatchWarning, match=f"have that '{name}', or none"):
        scores({name: ours}, {name: [theirs]}, on="prediction")


def test_dates_and_timestamps_of_two_tables_are_one_key():
    def monitor(of_valid):
        valid = VALID.with_columns(start=pl.Series([of_valid(2025, m, 1) for m in (11, 12)] * 300))
        starts = [datetime(2025, 12, 1), datetime(2026, 1, 1)]
        target = NEW.with_columns(start=pl.Series(starts * 225))
        return shift.estimate_score(MODEL, valid, LABELS, target, by="start")

    assert monitor(date).equals(monitor(datetime))


@pytest.mark.parametrize("unit", ["W", "M", "Y"])
def test_numpys_periods_are_labelled_by_their_first_days(unit):
    by = np.resize([0, 1], NEW.height).astype(f"datetime64[{unit}]")
    found = shift.estimate_score(MODEL, VALID, LABELS, NEW, by=by, on="prediction")
    second = {"W": date(1970, 1, 8), "M": date(1970, 2, 1), "Y": date(1971, 1, 1)}[unit]
    assert found["group"].to_list() == [date(1970, 1, 1), second]


def test_later_periods_of_pandas_are_no_new_segments():
    valid, new = VALID.to_pandas(), NEW.to_pandas()
    valid["p"], new["p"] = pd.Period("2025-12"), pd.Period("2026-01")
    if not isinstance(pl.from_pandas(new)["p"].dtype, pl.Extension):
        pytest.skip("Polars 1 reads a period as a plain integer.")
    found = shift.estimate_score(MODEL, valid, LABELS, new, by="p", on="prediction")
    assert found.to_pandas()["p"].tolist() == [pd.Period("2026-01")]


@pytest.mark.parametrize("options", [{}, {"on": "prediction"}, {"scale": "learned"}])
@pytest.mark.parametrize(("ours", "theirs"), [([1, 2], [3, 4]), (["2025-12"], ["2026-01"])])
def test_a_later_period_is_scored_as_if_the_labelled_rows_had_none(ours, theirs, options):
    target, options = with_labels(NEW, month=theirs), {"by": "month", **options}
    found, expected = (
        shift.estimate_score(MODEL, valid, LABELS, target, **options)
        for valid in (with_labels(VALID, month=ours), VALID)
    )
    assert found.equals(expected)


@pytest.mark.parametrize("options", [{}, {"on": "prediction"}], ids=str)
def test_next_years_month_borrows_from_every_month(options):
    valid = with_labels(VALID, year=[2025], month=range(1, 13))
    target, by = with_labels(NEW, year=[2026], month=[1, 2]), ["year", "month"]
    found, expected = (
        shift.estimate_score(MODEL, each, LABELS, target, by=by, **options)
        for each in (valid, VALID)
    )
    assert found.equals(expected)


def test_a_week_that_has_labels_borrows_from_those_and_leaves_the_later_ones_alone():
    valid, target = with_labels(VALID, week=[1, 2]), with_labels(NEW, week=[2, 3])
    found = shift.estimate_score(MODEL, valid, LABELS, target, by="week")
    later = shift.estimate_score(MODEL, VALID, LABELS, target.filter(week=3), by="week")
    assert found[1].equals(later)
    assert found["effective_sample_size"][0] < 0.8 * found["effective_sample_size"][1]


def test_a_month_between_the_labelled_ones_borrows_from_near_months_and_says_so():
    valid, target = with_labels(VALID, month=[1, 2, 3, 7, 9]), with_labels(NEW, month=[8])
    errors = np.resize([1, 2, 3, 7, 9], 600)
    model = LinearRegression().fit(VALID, np.zeros(600))
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = shift.estimate_score(model, valid, errors, target, by="month", scoring=MAE)
    assert found[MAE].item() == pytest.approx(-8, abs=0.5)
    assert any("borrowed from other segments" in str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("key", "values"),
    [("birth_year", [1960, 1990]), ("day", ["Mon", "Sat"]), ("day", [1, 6]), ("day", [None, 1])],
)
def test_a_later_month_still_borrows_within_another_key_like_a_time(key, values):
    valid = with_labels(VALID, month=[1, 2, 3]).with_columns(pl.Series(key, values * 300))
    target = with_labels(NEW, month=[4]).with_columns(pl.Series(key, values * 225))
    model, errors = LinearRegression().fit(VALID, np.zeros(600)), np.resize([5, 1], 600)
    found = shift.estimate_score(
        model, valid, errors, target, by=["month", key], on="a", scoring=MAE
    )
    assert dict(found[key, MAE].rows()) == pytest.approx({values[0]: -5, values[1]: -1})


def test_a_null_key_of_a_later_period_takes_no_labelled_row_away():
    valid = with_labels(VALID, year=[2025]).with_columns(month=pl.Series([1, None] * 300))
    target = with_labels(NEW, year=[2026]).with_columns(month=pl.lit(None, pl.Int64))
    found, expected = (
        shift.estimate_score(MODEL, each, LABELS, target, by=["year", "month"])
        for each in (valid, VALID)
    )
    assert found.equals(expected)


def test_a_later_period_that_the_model_takes_is_an_extrapolation():
    valid, target = with_labels(VALID, year=[1, 2]), with_labels(NEW, year=[5])
    with pytest.warns(MatchWarning, match="range of 'year'"):
        shift.estimate_score(
            LogisticRegression().fit(valid, LABELS), valid, LABELS, target, by="year"
        )


def test_periods_that_are_text_come_in_the_calendars_order():
    months = ["Dec 2025", "Jan 2026", "Feb 2026", "Apr 2026", "unknown"]
    found = shift.estimate_score(MODEL, VALID, LABELS, with_labels(NEW, when=months), by="when")
    assert found["when"].to_list() == months


def test_a_period_without_donors_is_named():
    target = with_labels(NEW, month=[1, 2]).with_columns(pl.col("a") + 99 * (pl.col("month") - 1))
    with pytest.raises(nnquery.InputError, match=r"no donor(.|\n)*group month = 2"):
        shift.estimate_score(MODEL, VALID, LABELS, target, by="month", max_distance=9)


def test_a_key_is_kept_from_an_adapted_model_and_from_an_arrow_table():
    adapted = shift.ShiftAdapter(LogisticRegression(), blend=1).fit(VALID, LABELS, X_target=NEW)
    valid, target = (with_labels(table, kind=["p", "q"]) for table in (VALID, NEW))
    expected = shift.estimate_score(MODEL, valid, LABELS, target, by="kind")["score"]
    for model, table in ((adapted, valid), (MODEL, valid.to_arrow())):
        assert shift.estimate_score(model, table, LABELS, target, by="kind")["score"].equals(
            expected
        )


def test_a_chart_of_scores_takes_only_the_periods_for_keys():
    found = shift.estimate_score(MODEL, VALID, LABELS, with_labels(NEW, m=range(6)), by="m")
    drawn, named = nnquery.plot_intervals(found), nnquery.plot_intervals(found, by="m")
    assert drawn.to_dict() == named.to_dict()
