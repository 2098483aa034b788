"""Formulas of aggregates whose standard errors say little of their limits."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.reference.expressions import ROWS, columns, when
from tests.reference.questions import all_rows, missing

g, x, y = columns("g x y")
POPULATION = all_rows("y", on=["x"]).with_intervals(target="population")


def answer(engine, values, output, flagged=0):
    row = np.arange(len(values))
    frame = pl.DataFrame({"x": 1.0 + row % 7, "y": np.array(values, float), "g": row < flagged})
    found = engine.outcome(frame, POPULATION.select(it=output))
    kinds = {finding.kind for each in found.warnings for finding in each.message.findings}
    return found.groups[()], kinds


def test_a_share_of_no_events_is_not_known_to_be_0(engine):
    values = [0] * 50 + [1] * 19 + [0] * 931
    row, kinds = answer(engine, values, y.mean().where(g) - y.mean().where(~g), 50)
    of_rest = stats.t.ppf(0.975, 49) * np.sqrt(0.02 * 0.98 / 950)
    clopper_pearson = 1 - 0.025 ** (1 / 50)
    assert row["it_high"] == pytest.approx(-0.02 + np.hypot(of_rest, clopper_pearson), abs=1e-3)
    assert row["it_low"] == pytest.approx(-0.02 - of_rest, abs=1e-3)
    assert not kinds


def test_medians_of_whole_numbers_that_may_be_equal_are_not_told_apart(engine):
    values = [2] * 245 + [3] * 255 + [2] * 255 + [3] * 245
    row, _ = answer(engine, values, y.median().where(g) - y.median().where(~g), 500)
    assert row["it"] == 1
    assert row["it_low"] == pytest.approx(1 - np.sqrt(2), abs=0.01)


def test_an_extreme_quantile_of_complete_rows_is_doubted(engine):
    assert answer(engine, range(100), y.quantile(0.99))[1] == {"past_the_extremes"}
    assert not answer(engine, range(100), y.quantile(0.9))[1]


@pytest.mark.parametrize("aggregate", [y.mean(), y.sum()])
def test_a_denominator_that_may_be_0_is_doubted(engine, aggregate):
    noise = np.tile([-1, 1], 50)
    assert answer(engine, noise + 0.05, x.mean() / aggregate)[1] == {"denominator_near_zero"}
    assert not answer(engine, noise + 0.25, x.mean() / aggregate)[1]
    assert not answer(engine, noise + 0.05, aggregate / x.mean())[1]


def test_a_ratio_of_shares_moves_as_its_sides_limits_would_move_it(engine):
    """4 events in 200 may be as few as 1.1 or as many as 10.1, so the ratio has room only above."""
    values = [1] * 20 + [0] * 180 + [1] * 4 + [0] * 196
    row, _ = answer(engine, values, y.mean().where(g) / y.mean().where(~g), 200)
    assert row["it_low"] == pytest.approx(5 - 1.97 * row["it_se"], abs=0.02)
    assert row["it_high"] > 20 / 1.1


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("output", [(y > 0).sum(), y.count().where(y > 0)], ids=["sum", "count"])
def test_the_lower_limit_of_a_count_is_not_negative(engine, output):
    row, _ = answer(engine, [0] * 98 + [5, 5], output)
    assert (row["it"], row["it_low"]) == (2, 0)
    assert row["it_se"] == pytest.approx(np.sqrt(100 * 0.02 * 0.98), rel=0.01)


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("output", [(y > 0).sum(), y.count().where(y > 0)], ids=["sum", "count"])
def test_the_table_has_no_fewer_events_than_were_observed(engine, output):
    values = [5.0 if row % 20 == 0 else 0.0 for row in range(100)]
    frame = pl.DataFrame({"x": [*range(100), 0, 0, 50], "y": [*values, None, None, None]})
    row = engine.row(frame, all_rows("y", on=["x"]).with_intervals().select(it=output))
    assert row["it"] - 2 * row["it_se"] < 4
    assert (row["it"], row["it_low"]) == pytest.approx((7, 5))


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_a_known_flags_share_in_a_borrowed_group_stays_between_0_and_1(engine):
    row = np.arange(100)
    frame = pl.DataFrame({"x": row % 10, "g": 1 * (row < 2), "y": row % 2})
    frame = frame.with_columns(pl.when(pl.Series(row % 3 < 2)).then("y"))
    question = POPULATION.using(on=["x", "g"]).by(odd=y > 0)
    outputs = {"few": g.mean(), "most": (1 - g).mean()}
    for found in engine.outcome(frame, question.select(**outputs)).groups.values():
        assert found["few"] < 2 * found["few_se"]
        assert (found["few_low"], found["most_high"]) == (0, 1)


@pytest.mark.parametrize("events", [when(y > 0, 1).count(), when(y > 0, 1).sum()])
def test_a_share_has_one_interval_if_its_events_are_the_values_that_are_not_null(engine, events):
    values = [None if row % 3 == 0 else float(row % 50 == 1) for row in range(600)]
    frame = pl.DataFrame({"x": range(600), "y": values})
    question = missing("y", on=["x"]).with_intervals()
    row = engine.row(frame, question.select(it=events / ROWS, plain=y.mean()))
    for end in ("", "_low", "_high"):
        assert row[f"it{end}"] == pytest.approx(row[f"plain{end}"])


@pytest.mark.parametrize("scale", [1, 100])
def test_the_rest_of_a_share_has_clopper_and_pearsons_limits(engine, scale):
    row, _ = answer(engine, [0] * 2 + [1] * 238, scale * (1 - y.mean()))
    expected = scale * np.array([stats.beta.ppf(0.025, 2, 239), stats.beta.ppf(0.975, 3, 238)])
    assert [row["it_low"], row["it_high"]] == pytest.approx(expected, rel=0.02)


def test_a_share_under_a_filter_on_another_missing_column_keeps_a_shares_limits(engine):
    """Every row passes the filter, and rows that lack only `z` keep their own `y`."""
    row, (z,) = np.arange(600), columns("z")
    frame = pl.DataFrame({"x": row / 600, "y": 1.0 * (row % 150 == 1), "z": row % 7})
    frame = frame.with_columns(
        y=pl.when(pl.Series(row % 3 > 0)).then("y"), z=pl.when(pl.Series(row % 10 > 0)).then("z")
    )
    asked = all_rows(["y", "z"], on=["x"]).with_intervals().where(z >= 0)
    found = engine.outcome(frame, asked.select(it=y.mean(), total=(y + z).mean())).groups[()]
    assert found["it"] - 2 * found["it_se"] < 4 / 600 <= found["it_low"] + 1e-9  # 4 are known.
    assert found["it_high"] - found["it"] > 2.5 * found["it_se"]
    assert found["total_low"] + found["total_high"] == pytest.approx(2 * found["total"], abs=0.01)
