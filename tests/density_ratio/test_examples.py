"""Quick versions of the example scripts."""

import numpy as np
import pytest

from examples import density_ratio_boundaries as boundaries
from examples import density_ratio_neyman_pearson as neyman_pearson


@pytest.mark.slow
def test_weighting_removes_the_bias_of_complete_cases():
    table = boundaries.measure(5_000, repetitions=40)
    error = {(kind, method): value for kind, method, value, _ in table.rows()}
    assert error["step", "M-KLIEP"] <= 0.06
    assert error["step", "complete cases"] == pytest.approx(0.53, abs=0.02)
    assert error["logistic", "M-KLIEP, learned"] <= 0.1
    assert error["logistic", "complete cases"] == pytest.approx(0.41, abs=0.02)
    assert error["by column", "naive Bayes"] <= 0.06
    assert error["by column", "complete cases"] == pytest.approx(0.75, abs=0.03)
    best = boundaries.accuracy(boundaries.SLOPES, boundaries.INTERCEPT)
    assert best == pytest.approx(0.7119, abs=5e-5)


def test_the_drawn_boundary_follows_the_bayes_rule():
    chart = boundaries.boundaries()
    chart.to_dict(validate=True)
    ends = {rule: part["z1"].to_numpy() for (rule,), part in chart.layer[1].data.group_by("rule")}
    assert np.abs(ends["M-KLIEP"] - ends["Bayes rule"]).max() < 0.4
    assert np.abs(ends["Complete-case KLIEP"] - ends["Bayes rule"]).min() > 1


@pytest.mark.slow
def test_thinning_keeps_the_guarantee_that_complete_cases_break():
    repetitions, delta = 300, neyman_pearson.DELTA
    runs = neyman_pearson.simulate(1_000, repetitions)
    summary = neyman_pearson.summarise(runs).rows_by_key("method", named=True, unique=True)
    allowed = delta + 2 * np.sqrt(delta * (1 - delta) / repetitions)
    assert summary["nothing missing"]["above_alpha"] <= allowed
    assert summary["thinning"]["above_alpha"] <= allowed
    assert summary["thinning"]["power"] == pytest.approx(0.362, abs=0.02)
    assert summary["complete cases"]["above_alpha"] > 0.95
    neyman_pearson.histograms(runs).to_dict(validate=True)
