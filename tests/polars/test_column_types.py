"""Decimals and narrow integers give what the same numbers give as floats."""

import numpy as np
import polars as pl
import pytest

import nnquery

Y, G = pl.col("y"), pl.col("g")


def table(dtype, rows=500):
    random, g = np.random.default_rng(0), np.arange(rows) % 2
    x, noise = random.normal(size=(2, rows))
    frame = pl.DataFrame({"x": x, "g": g, "y": np.round(60 + 10 * x + 10 * g + 5 * noise)})
    return frame.with_columns(pl.when(pl.Series(random.random(rows) > 0.3)).then(Y).cast(dtype))


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.UInt64, pl.Decimal(38, 0)])
def test_an_interval_of_quantiles_neither_wraps_nor_rounds(dtype):
    outputs = {
        "ratio": Y.quantile(0.9) / Y.quantile(0.1),
        "gap": Y.filter(G == 0).quantile(0.5) - Y.filter(G == 1).quantile(0.5),
        "middle": (Y.quantile(0.25) + Y.quantile(0.75)) / 2,
    }
    found, expected = (
        table(each).nnw.all_rows("y", on="x", exact="g").with_intervals().select(**outputs).row(0)
        for each in (dtype, pl.Float64)
    )
    assert found == pytest.approx(expected)


def test_a_ratio_that_decimals_round_coarsely_has_no_interval():
    def share(dtype):
        fee, amount = (pl.col("x") * 10 + 50).round().cast(dtype), pl.lit(4_000).cast(dtype)
        rows = table(pl.Float64).with_columns(fee=fee, amount=amount).nnw.all_rows("y", on="x")
        ratio = pl.col("fee").sum() / pl.col("amount").sum()
        return rows.with_intervals(target="population").select(ratio).cast(pl.Float64).row(0)

    assert share(pl.Decimal(20, 8)) == pytest.approx(share(pl.Float64), rel=1e-4)
    with pytest.warns(nnquery.ReliabilityWarning, match="jumps"):
        assert share(pl.Decimal(10, 2)) == (0.01, None, None, None)


def test_corrected_means_of_money_are_not_said_to_be_out_of_range():
    found, expected = (
        table(each).nnw.all_rows("y", on="x", debias=True).group_by("g").agg(Y.mean()).sort("g")
        for each in (pl.Decimal(10, 2), pl.Float64)
    )
    assert found["y"].to_list() == pytest.approx(expected["y"].to_list())


def test_whole_decimals_are_identifiers_and_keep_their_last_digits_as_integers_do():
    def mean(dtype):
        far = ((pl.col("x") * 20).cast(pl.Int64) + 10**18).cast(dtype)
        rows = table(pl.Float64).with_columns(x=far, order=pl.int_range(pl.len()).cast(dtype))
        return rows.nnw.missing("y", on="*", scale="learned").select(Y.mean()).item()

    assert mean(pl.Decimal(38, 0)) == pytest.approx(mean(pl.Int64))


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("cut", [50, 64])
def test_the_median_of_a_flag_has_the_interval_of_zeros_and_ones(cut):
    flags = table(pl.Float64).with_columns(Y.gt(cut))
    found, expected = (
        flags.cast({"y": each}).nnw.missing("y", on="x").with_intervals().select(Y.median()).row(0)
        for each in (pl.Boolean, pl.Float64)
    )
    assert found == expected
    assert None not in found
