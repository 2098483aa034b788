"""Values missing not at random: move the borrowed values, and find where a conclusion tips."""

import polars as pl
import pytest
from scipy.optimize import brentq

from tests.engines.comparing import ignore_match_warnings
from tests.engines.tables import simulated, table
from tests.reference.expressions import columns, when
from tests.reference.questions import all_rows

g, y = columns("g y")
# Group a: 10, 20 and a recipient that borrows 20. Group b: 4, 8 and two recipients that borrow 8.
TWO_GROUPS = table([(0, 10), (1, 20), (0, 4), (1, 8)], [1, 1, 1], g=list("aabbabb"))


@ignore_match_warnings
def test_the_gap_between_two_groups_closes_at_the_worked_factor(engine):
    def gap(factor):
        moved = when(y.is_null(), factor * y, y).mean()
        means = engine.values(TWO_GROUPS, all_rows("y", on=["x"]).by("g"), moved)
        return means["a"] - means["b"]

    # (30 + 20 f) / 3 = (12 + 16 f) / 4
    assert gap(1) == pytest.approx(50 / 3 - 7)
    assert brentq(gap, -5.0, 1.0) == pytest.approx(-21 / 8)


def test_a_shift_moves_the_interval_by_the_share_that_is_missing(engine):
    frame = simulated(1_500, 1, seed=0, shift=0.5)
    question = all_rows("y", on=["x1"]).with_intervals()
    row = engine.row(
        frame, question.select(base=y.mean(), moved=when(y.is_null(), y - 2, y).mean())
    )
    step = 2 * frame.select(pl.col("y").is_null().mean()).item()
    for bound in ("", "_low", "_high"):
        assert row[f"moved{bound}"] == pytest.approx(row[f"base{bound}"] - step)
