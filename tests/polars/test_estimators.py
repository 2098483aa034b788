"""Estimators written as aggregates, against the same sums worked without nnquery."""

import math

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.polars.tables import SMALL, x, y


def test_textbook_formula_for_the_mean_of_log_y_where_x_is_below_one():
    table = pl.DataFrame(
        {
            "x": [0.0, 0.8, 1.1, 3.0, 0.1, 0.7, 0.9, 0.98, 1.2, 2.9],
            "y": [2.0, 5.0, 7.0, 11.0, *[None] * 6],
        }
    )
    mean_log = y.log().filter(x < 1).mean()
    # The donors' weights are 1, 2, 2 and 1, and the first two donors have x < 1.
    by_donor = table.nnw.missing("y", on="x", keys="donor").select(mean_log).item()
    assert by_donor == pytest.approx((math.log(2) + 2 * math.log(5)) / 3, rel=1e-12)
    # By its own x, the recipient at 0.98 is in too, and it borrows from the donor at 1.1.
    by_own = table.nnw.missing("y", on="x").select(mean_log).item()
    assert by_own == pytest.approx((math.log(2) + 2 * math.log(5) + math.log(7)) / 4, rel=1e-12)


def test_a_what_if_scales_only_the_borrowed_values():
    scaled = pl.when(y.is_null()).then(0.9 * y).otherwise(y)
    assert SMALL.nnw.all_rows("y", on="x").select(scaled.sum()).item() == pytest.approx(170)


@pytest.fixture(scope="module")
def curve():
    """A query, and its recipients' own x and borrowed y, found by comparing every pair."""
    rng = np.random.default_rng(3)
    xs = rng.uniform(0, 3, 600)
    ys = np.sin(xs) + rng.normal(0, 0.1, 600)
    lacks = rng.random(600) < 0.2 + 0.1 * xs
    nearest = np.abs(xs[lacks, None] - xs[~lacks]).argmin(axis=1)
    table = pl.DataFrame({"x": xs, "y": np.where(lacks, np.nan, ys)})
    return table.nnw.missing("y", on="x"), xs[lacks], ys[~lacks][nearest]


def kernel(values, centre):
    return math.e ** (-(((values - centre) / 0.25) ** 2) / 2)


def test_kernel_smoother(curve):
    query, xs, ys = curve
    centres = [0.5, 1.5, 2.5]
    fits = [((kernel(x, c) * y).sum() / kernel(x, c).sum()).alias(str(c)) for c in centres]
    expected = [np.average(ys, weights=kernel(xs, c)) for c in centres]
    assert query.select(fits).row(0) == pytest.approx(expected, rel=1e-10)
    assert expected == pytest.approx(np.sin(centres), abs=0.1)


def test_local_linear_fit(curve):
    query, xs, ys = curve
    k, d = kernel(x, 1.0), x - 1.0
    s0, s1, s2 = k.sum(), (k * d).sum(), (k * d * d).sum()
    t0, t1 = (k * y).sum(), (k * d * y).sum()
    determinant = s0 * s2 - s1 * s1
    fit = query.select(
        slope=(s0 * t1 - s1 * t0) / determinant, level=(s2 * t0 - s1 * t1) / determinant
    )
    expected = np.polyfit(xs - 1.0, ys, 1, w=np.sqrt(kernel(xs, 1.0)))
    assert fit.row(0) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("mean", [0, 0.22, 0.25], ids=["at zero", "on a step", "on a jump"])
def test_a_rounded_result_has_no_interval(mean):
    frame = pl.DataFrame({"x": range(200)}).with_columns(
        y=pl.when(pl.col("x") % 3 > 0).then(pl.col("x").sin())
    )
    y = pl.col("y")
    shift = mean - frame.nnw.missing("y", on="x").select(y.mean()).item()
    query = frame.with_columns(y + shift).nnw.missing("y", on="x").with_intervals()
    with pytest.warns(nnquery.ReliabilityWarning, match="only in jumps"):
        assert query.select((y.mean() + 5).round(1))["y_se"].item() is None


@pytest.mark.parametrize(
    "coarsened",
    [lambda mean: mean.cast(pl.Float32), lambda mean: mean.round(6)],
    ids=["32 bits", "six decimals"],
)
def test_a_result_that_loses_only_its_last_digits_keeps_its_interval(coarsened):
    x, mean = pl.col("x"), pl.col("y").mean()
    frame = pl.DataFrame({"x": range(3_000)}).with_columns(
        y=pl.when(x % 3 > 0).then(100 + x.sin()), g=x % 7
    )
    query = frame.nnw.missing("y", on="x", k=4).with_intervals().group_by("g")
    found = query.agg(fine=mean, coarse=coarsened(mean))
    assert found["coarse_se"].to_list() == pytest.approx(found["fine_se"].to_list(), rel=1e-3)
