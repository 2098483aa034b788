"""The guard on what a column holds: what it tells, what it leaves alone, and in any batches."""

from datetime import date, timedelta
from decimal import Decimal
from functools import reduce
from operator import add

import numpy as np
import polars as pl
import pytest

from nnquery import InputError
from nnquery._table.contents import Contents, findings_of

RNG = np.random.default_rng(0)
AGES = RNG.integers(18, 81, 400).tolist()
SCORES = RNG.normal(100, 15, 400).round().astype(int).tolist()
LIKERT = RNG.integers(1, 6, 400).tolist()
LAB = [f"{value:.2f}" for value in RNG.lognormal(0, 0.5, 400)]
DAYS = [date(2024, 1, 1) + timedelta(int(day)) for day in RNG.integers(0, 365, 400)]
POSTCODES = [f"{code:05}" for code in RNG.integers(501, 99_950, 400)]


def texts(values, layout=""):
    return [format(value, layout) for value in values]


def found(values, role):
    """The findings, which must be the same in any order of rows and in any batches."""
    series = pl.Series(values)
    whole = findings_of({"c": Contents.of(series, role)})
    for rows in (len(series) // 2, len(series) // 7 + 1):
        batches = series.shuffle(seed=rows).to_frame().iter_slices(rows)
        parts = [
            Contents.of(batch.to_series(), role) for batch in (*batches, series[:0].to_frame())
        ]
        assert findings_of({"c": reduce(add, parts)}) == whole
    return whole


@pytest.mark.parametrize(
    ("values", "odd"),
    [
        ([".31", "-.08", "***", ".5"], ("***",)),
        ([*LAB, "<0.05", "<0.05"], ("<0.05",)),
        (LAB, ()),
        ([*texts(AGES), "refused"], ("refused",)),
        ([*texts(AGES), ">89", "90+"], ("90+", ">89")),
        ([*texts(range(1950, 2000)), "unknown"], ("unknown",)),
        ([*texts(range(5000, 5100)), "<5000"], ("<5000",)),
        (["$12.50", "$8", "$1,200"], ("$1,200", "$12.50", "$8")),
        (["12 kg", "8.5 kg", "30 kg"], ("12 kg", "30 kg", "8.5 kg")),
        (pl.Series([*LAB, "<0.05"], dtype=pl.Categorical), ("<0.05",)),
    ],
)
@pytest.mark.parametrize("role", ["scaled", "unscaled", "missing"])
def test_numbers_held_as_text(values, odd, role):
    [finding] = found(values, role)
    assert (finding.kind, finding.odd) == ("numbers_as_text", odd)


@pytest.mark.parametrize(
    "layout", ["%F", "%F %T", "%FT%TZ", "%FT%T+01:00", "%d/%m/%Y", "%d.%m.%y", "%d %b %Y"]
)
def test_dates_held_as_text(layout):
    values = [*texts(DAYS, layout), "unknown", None]
    assert [finding.kind for finding in found(values, "scaled")] == ["dates_as_text"]
    sorts_rightly = layout.startswith("%F")
    assert len(found(values, "missing")) == (not sorts_rightly)


@pytest.mark.parametrize(
    "values",
    [
        POSTCODES,
        [*POSTCODES, "unknown", "K1A 0B1", "12345-6789"],
        [*(code for code in POSTCODES if code > "1"), "unknown"],
        texts(range(1, 500)),
        [*texts(range(1, 500)), "136A"],
        ["1", "2", "3", "4+"] * 20,
        ["K", *texts(range(1, 13))] * 20,
        ["18-24", "25-34", "65+"],
        ["DE", "NA", "FR", ""],
        ["01.1", "01.2", "10.1"],
        pl.Series(["0.5", "1", "2"], dtype=pl.Categorical),
        pl.Series(["2024-01-01"], dtype=pl.Enum(["2024-01-01"])).extend_constant(None, 2),
        pl.Series([None, None], dtype=pl.String),
    ],
)
def test_codes_and_levels_are_left_alone(values):
    assert found(values, "scaled") == []


@pytest.mark.parametrize(
    ("values", "remedy"),
    [(["1", "NA", "2.5"], "null_values='NA'"), (["1,5", "2"], "decimal_comma")],
)
def test_numbers_that_a_reader_took_for_text_are_refused(values, remedy):
    with pytest.raises(InputError, match=remedy):
        found(values, "scaled")


def test_beside_nulls_only_a_negative_heap_is_a_code():
    ozone = [*map(float, range(1, 120)), *[None] * 30]
    [codes] = found([*ozone, *[-9] * 17], "missing")
    assert (codes.kind, codes.values, codes.rows) == ("missing_codes", (-9,), 17)
    assert found([*ozone, *[99] * 17], "missing") == []
    assert found([*ozone, *[-9] * 17, -0.5], "missing") == []


def test_blanks_and_marks_among_answers():
    [blanks] = found(["yes", "", "no", "  ", None], "missing")
    assert (blanks.kind, blanks.rows) == ("blank_answers", 2)
    [marks] = found(["yes", "NA", "no", "NA"], "missing")
    assert (marks.kind, marks.values, marks.rows) == ("missing_codes", ("NA",), 2)
    assert found(["DE", "NA", None], "missing") == []
    assert found(["some", "none"], "missing") == []


@pytest.mark.parametrize(
    ("others", "far"),
    [
        (AGES, [99_999]),
        (AGES, [-9999] * 12),
        (AGES, [-9999, 997, 998, 999, 999]),
        (AGES, [9_999_999_999]),
        (AGES, [5555]),
        (AGES * 30, [99_999]),
        (AGES * 30, [9999] * 3),
        ([*map(float, LAB)] * 100, [-9999.0]),
        (LIKERT, [-9] * 30),
        (LIKERT, [99] * 100),
        (list(range(1990, 2020)) * 5, [0, 0]),
        ([Decimal(value) for value in LAB], [Decimal("999.9")]),
        ([*map(float, LAB), np.nan, None], [1e30]),
    ],
)
def test_far_values_that_set_the_scale(others, far):
    [finding] = found(others + far, "scaled")
    assert finding.kind == "far_values"
    assert (finding.values, finding.rows) == (tuple(sorted({*map(float, far)})), len(far))
    real = [float(value) for value in others if value is not None]
    assert (finding.least, finding.most) == (np.nanmin(real), np.nanmax(real))
    assert found(others + far, "unscaled") == []


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("us", "Asia/Tokyo")])
@pytest.mark.parametrize("code", [date(1, 1, 1), date(1970, 1, 1), date(9999, 12, 31)])
def test_a_placeholder_date_in_the_missing_column_is_told_with_a_remedy_that_runs(code, dtype):
    values = pl.Series("c", [*DAYS, code, code, None]).cast(dtype)
    [finding] = found(values, "missing")
    assert (finding.kind, finding.rows) == ("missing_codes", 2)
    remedy = eval(str(finding).split("`")[1])
    assert values.to_frame().select(remedy).null_count().item() == 3


def test_births_heaped_at_1900_are_told_but_a_series_that_starts_there_is_not():
    births = [date(1925, 1, 1) + timedelta(int(day)) for day in RNG.integers(0, 30_000, 400)]
    assert found([*births, *[date(1900, 1, 1)] * 20], "missing")[0].values == ("1900-01-01",)
    for step in (1, 10):
        panel = [date(year, 1, 1) for year in range(1900, 2000, step)] * 30
        assert not found(panel, "missing")
    assert not found(
        pl.Series(RNG.integers(0, 3 * 86_400_000, 400)).cast(pl.Datetime("ms")), "missing"
    )
    assert not found([*DAYS, date(1987, 6, 5)], "missing")


def test_a_far_date_is_shown_as_a_date():
    [finding] = found([*DAYS, date(9999, 12, 31)], "scaled")
    assert (finding.values, finding.least) == (("9999-12-31",), str(min(DAYS)))


@pytest.mark.parametrize(
    "values",
    [
        RNG.lognormal(10, 1.5, 20_000),
        RNG.pareto(2, 20_000),
        np.minimum(RNG.lognormal(11, 1, 2000), 999_999),
        np.where(RNG.random(2000) < 0.95, 0, RNG.lognormal(8, 1, 2000)),
        [0] * 999 + [1],
        [-1, 0, 1] * 50,
        [92, 95, 99] * 50,
        AGES * 500 + [999],
        [0, 1, 5, 1000],
    ],
)
def test_long_tails_and_values_that_move_no_scale_are_left_alone(values):
    assert found(values, "scaled") == []


@pytest.mark.parametrize(
    ("others", "codes"),
    [
        ([10.5, 30.5], [-999.0] * 2),
        (AGES, [99] * 10),
        (AGES, [-9] * 10),
        (AGES, [-1] * 40),
        (AGES, [998] * 3 + [999] * 9),
        (list(range(99)) * 4, [99] * 40),
        (LIKERT, [8] * 9 + [9] * 30),
        ([score for score in SCORES if score != 99], [99] * 100),
    ],
)
def test_a_heap_at_a_code_where_nothing_is_missing(others, codes):
    [finding] = found(others + codes, "missing")
    assert (finding.values, finding.rows) == (tuple(sorted({*codes})), len(codes))
    assert f"--missing={codes[0]:g}" in str(finding)


def test_a_short_float_is_a_code_as_it_was_typed():
    [finding] = found(pl.Series([*map(float, AGES), None, 999.9], dtype=pl.Float32), "missing")
    assert finding.values == (999.9,)


def test_a_far_code_is_told_beside_real_gaps_too():
    [finding] = found([*AGES, None, -999], "missing")
    assert (finding.values, finding.has_gaps) == ((-999,), True)


@pytest.mark.parametrize(
    "values",
    [AGES, SCORES, LIKERT, list(range(100)) * 9, list(range(-9, 10)) * 9, [*AGES, 5555, None]],
)
def test_answers_that_are_real_are_left_alone(values):
    assert found(values, "missing") == []
