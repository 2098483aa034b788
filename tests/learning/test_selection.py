"""What `on="*"` and selectors take."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest

import nnquery

ROWS = 200
RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "number": RANDOM.permutation(5 * ROWS)[:ROWS],
        "PersonID": np.arange(ROWS) * 10**6 // 1_500_000,
        "email": [f"{n}@example.org" for n in range(ROWS)],
        "tags": [[n] for n in range(ROWS)],
        "shop_id": RANDOM.integers(0, 8, ROWS),
        "paid": RANDOM.integers(0, 10**7, ROWS),
        "age": RANDOM.normal(size=ROWS),
        "day": [datetime.date(2020, 1, 1) + datetime.timedelta(n) for n in range(ROWS)],
        "zone": RANDOM.choice(["a", "b"], ROWS),
        "sex": RANDOM.choice([True, False], ROWS),
        "w": RANDOM.uniform(1, 2, ROWS),
        "y": np.where(RANDOM.uniform(size=ROWS) < 0.3, np.nan, RANDOM.normal(size=ROWS)),
    }
)
TAKEN = ["shop_id", "paid", "age", "day", "zone"]
MEAN = pl.col("y").mean()


def lines(query):
    return {line[:10].strip(): line[11:] for line in query.explain(MEAN).splitlines()}


@pytest.mark.parametrize("table", [TABLE, TABLE.reverse().lazy()], ids=["eager", "lazy"])
def test_everything_leaves_out_other_roles_odd_types_and_identifiers(table):
    said = lines(table.nnw.missing("y", on="*", exact="sex", weight="w"))
    assert said["on"] == f"{', '.join(TAKEN)} (scale: standard)"
    assert said["left out"] == (
        "number (an identifier), PersonID (an identifier), email (an identifier), "
        "tags (of a type with no distance)"
    )


@pytest.mark.parametrize(
    "text",
    [
        pl.col("day").cast(pl.String),
        pl.col("day").dt.strftime("%d/%m/%Y"),
        pl.col("day").dt.strftime("%Y-%m-%dT06:00:00Z"),
        pl.col("age").cast(pl.String),
        pl.format("{}%", "age"),
        pl.format("{} kg", "age"),
        pl.format("(USD {})", "age"),
        pl.format("{}.184,47", pl.int_range(pl.len())),
        pl.format("$1,{}", pl.int_range(pl.len()) + 100_000),
        pl.format("{} days 02:48:05", pl.int_range(pl.len())),
        (pl.int_range(pl.len()) * 10**9).cast(pl.Time).cast(pl.String),
    ],
)
def test_times_and_amounts_held_as_text_are_no_identifiers(text):
    table = TABLE.select("y", "zone", text=text, row_id=text)
    said = lines(table.nnw.missing("y", on="*"))
    assert said["on"] == "zone, text (scale: standard)"
    assert said["left out"] == "row_id (an identifier)"


@pytest.mark.parametrize(
    "form",
    [
        *("%m/%d/%Y, %I:%M:%S %p", "%b %d %Y %I:%M%p", "%d-%b-%y %I.%M.%S %p", "%Y%m%dT%H%M%SZ"),
        *("%a, %d %b %Y %T GMT", "%d/%b/%Y:%T +0000", "%j:%M:%S", "PT%HH%MM%SS", "%Hh %Mm %Ss"),
        *(
            "USD 1%H,%j.%S",
            "KWD 1%M%S.%j",
            "1%H,%j.%S USD",
            "1%j%M.%Skg",
            "R$ 1%j%M.%S",
            "1%j%M.%S-",
        ),
    ],
)
def test_what_a_star_takes_as_a_time_or_an_amount_is_warned_of_as_text(form):
    times = (pl.int_range(pl.len()) * 100_003_000).cast(pl.Datetime("ms"))
    table = TABLE.select("y", text=times.dt.strftime(form))
    with pytest.warns(nnquery.MatchWarning, match="'text' is text, but holds"):
        table.nnw.missing("y", on="*").select(MEAN)


@pytest.mark.parametrize("form", ["192.168.1%M.%j", "555.%j.%M%S", "INV 2023.%j%S"])
def test_addresses_and_numbers_with_points_are_identifiers(form):
    times = (pl.int_range(pl.len()) * 100_003_000).cast(pl.Datetime("ms"))
    table = TABLE.select("y", "zone", text=times.dt.strftime(form))
    assert lines(table.nnw.missing("y", on="*"))["left out"] == "text (an identifier)"


@pytest.mark.parametrize("name", ["Year", "t", "age_years", "startTime", "week 1"])
def test_the_time_of_a_series_is_no_identifier(name):
    counted = {each: pl.row_index() + 1900 for each in (name, "page", "time_id")}
    said = lines(TABLE.select("y", "zone", **counted).nnw.missing("y", on="*"))
    assert said["left out"] == "page (an identifier), time_id (an identifier)"


def test_a_diagnosis_names_a_measure_that_was_left_out_for_never_repeating():
    random, depth = np.random.default_rng(0), np.arange(400)
    y = np.where(random.random(400) < depth / 500, np.nan, depth / 100 + random.normal(size=400))
    table = pl.DataFrame({"depth": depth, "x": random.normal(size=400), "y": y})
    assert "depth" in str(table.nnw.missing("y", on="*", scale="learned").diagnose())


def test_the_index_that_pandas_saved_is_an_identifier():
    table = TABLE.select("y", "zone", __index_level_0__=pl.int_range(pl.len()) ** 3)
    assert lines(table.nnw.missing("y", on="*"))["left out"] == "__index_level_0__ (an identifier)"


@pytest.mark.parametrize("scale", ["standard", "none", "mahalanobis", "learned"])
def test_a_pandas_period_is_matched_as_its_number(scale):
    months = np.random.default_rng(0).integers(60, size=TABLE.height)
    table = TABLE.select(y=pl.col("y") + months, month=months).to_pandas()
    periods = table.assign(month=pd.PeriodIndex.from_ordinals(months, freq="M"))
    found, expected = (
        nnquery.missing(each, "y", on="*", scale=scale).select(MEAN).item()
        for each in (periods, table)
    )
    assert found == pytest.approx(expected)
    # An older Polars reads a period as its number.
    is_period = isinstance(pl.from_pandas(periods)["month"].dtype, pl.Extension)
    report = str(nnquery.missing(periods, "y", on="*", scale=scale).diagnose())
    assert (" 197" in report) == is_period


def test_sql_takes_the_same_columns():
    found = nnquery.sql(
        "SELECT avg(y) FROM nnw_missing('TABLE', 'y', ['*'], exact := 'sex', weight := 'w')"
    )
    expected = TABLE.nnw.missing("y", on=TAKEN, exact="sex", weight="w").select(MEAN).item()
    assert found.pl().item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("on", "taken"),
    [
        (cs.float(), "age, w"),
        (cs.numeric() - cs.by_name("w", "paid"), "shop_id, age"),
        (["email", cs.temporal(), cs.boolean()], "email, day, sex"),
    ],
)
def test_selectors_are_sifted_and_names_are_not(on, taken):
    assert lines(TABLE.nnw.missing("y", on=on))["on"] == f"{taken} (scale: standard)"


def test_onto_takes_what_both_tables_have_values_of():
    donors = TABLE.drop_nans("y")
    recipients = TABLE.select("age", "zone", other=pl.col("w"), y=pl.lit(None, pl.Float64))
    expected = nnquery.onto(donors, recipients, on=["age", "zone"]).select(MEAN).item()
    assert nnquery.onto(donors, recipients, on="*").select(MEAN).item() == expected
    found = nnquery.sql("SELECT avg(y) FROM nnw_onto('donors', 'recipients', ['*'])")
    assert found.pl().item() == pytest.approx(expected)


def test_a_column_that_is_named_by_a_star_is_still_that_column():
    table = TABLE["age", "w", "y"].rename({"age": "*"})
    assert lines(table.nnw.missing("y", on="*"))["on"] == "* (scale: standard)"


def test_a_selection_that_leaves_nothing_is_refused():
    with pytest.raises(nnquery.InputError, match=r"selects no column .* 'email' is an identifier"):
        TABLE["email", "y"].nnw.missing("y", on="*")


def test_all_the_numbers_that_were_read_as_text_are_named_at_once():
    marked = pl.when(pl.row_index() > 0).then(pl.row_index() % 7).cast(pl.String).fill_null(".")
    table = TABLE.select("y", "zone", a=marked, b=marked, c=marked)
    with pytest.raises(nnquery.InputError, match=r"^'a' is text.* too: 'b', 'c'\.$"):
        table.nnw.missing("y", on="*").select(pl.mean("y"))


@pytest.mark.parametrize("on", [pl.exclude("paid", "w"), pl.all().exclude("paid", "w")])
def test_an_expression_that_only_selects_columns_is_a_selector(on):
    assert lines(TABLE.nnw.missing("y", on=on)) == lines(
        TABLE.nnw.missing("y", on=cs.exclude("paid", "w"))
    )
