"""Slopes that rest on how a recipient's own columns go together."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import nnquery
from nnquery._aggregates.regression import Model
from tests.learning.tables import hidden

MODEL = pl.col("has") == "yes", ["age", pl.col("y") == "0"]


def insured(seed=0, rows=4_000):
    """The uninsured, and the old, more often lack `y`, which several other columns tell."""
    random = np.random.default_rng(seed)
    age, *others = random.normal(size=(6, rows))
    level = np.digitize(others + random.normal(size=(5, rows)), [0]).argmax(axis=0)
    has = random.random(rows) < expit(1.5 + 0.6 * age)
    table = pl.DataFrame(np.transpose(others)).with_columns(
        age=age, has=np.where(has, "yes", "no"), y=level.astype(str)
    )
    return table, hidden(table, 0.4 * age + 2.0 * ~has - 1.2, random)[0]


@pytest.mark.parametrize("exact", [None, "has"])
def test_without_a_correction_its_bias_is_told(exact):
    query = insured()[1].nnw.all_rows("y", on="*", exact=exact)
    with pytest.warns(nnquery.ReliabilityWarning, match="`age`.* to bias the estimate"):
        query.regress(*MODEL)


@pytest.mark.parametrize("exact", [None, "has"])
@pytest.mark.parametrize("options", [{"scale": "learned"}, {"debias": True}])
def test_a_complete_predictors_slope_is_that_of_the_full_table(options, exact):
    full, table = insured()
    query = table.nnw.all_rows("y", on="*", exact=exact, **options)
    found = query.regress(*MODEL).row(1, named=True)
    x = np.c_[np.ones(full.height), full["age"], full["y"] == "0"]
    expected = np.linalg.lstsq(x, (full["has"] == "yes").to_numpy() * 1.0)[0][1]
    assert found["estimate"] == pytest.approx(expected, abs=found["se"] / 4)


def test_separation_is_told_even_where_the_correction_gives_negative_weights():
    x, weights = np.arange(8.0), np.array([1, 1, -0.1, 1, 1, 1, 1, 1])
    model = Model.of("logistic", ["y", "x"], values := [pl.Series(x > 3), pl.Series(x)])
    with pytest.raises(nnquery.InputError, match="separation"):
        model.fit(model.read(values), weights)
