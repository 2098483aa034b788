"""Items that go together, of which each person answers only some."""

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.learning.tables import learned

ROWS, ITEMS = 3_000, [f"item_{number}" for number in range(9)]
FIRST = pl.col("item_0")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=ROWS)
ANSWERS = 0.5 * X + RANDOM.normal(size=ROWS) + 0.4 * RANDOM.normal(size=(len(ITEMS), ROWS))
NO_ITEM = (RANDOM.logistic(size=ROWS) < X - 1.5) | (RANDOM.uniform(size=ANSWERS.shape) < 0.08)
THREE_FORMS = RANDOM.integers(0, 3, ROWS) == np.arange(len(ITEMS))[:, None] % 3


def table_of(is_absent):
    return pl.DataFrame(np.where(is_absent, np.nan, ANSWERS), ITEMS, orient="col").with_columns(x=X)


def check(is_absent, columns):
    query = learned(table_of(is_absent), columns).filter(FIRST.is_null())
    found, truth = query.select(FIRST.mean(), std=FIRST.std()).row(0), ANSWERS[0, is_absent[0]]
    assert found == pytest.approx((truth.mean(), truth.std()), abs=0.08)


@pytest.mark.parametrize("is_absent", [NO_ITEM, THREE_FORMS], ids=["no item", "three forms"])
def test_listed_items_are_read_only_as_donors_have_them(is_absent):
    check(is_absent, ITEMS)


@pytest.mark.parametrize(
    ("is_absent", "kinds"),
    [(NO_ITEM, {"absent_covariate"}), (THREE_FORMS, {"absent_covariate", "covariates_apart"})],
    ids=["no item", "three forms"],
)
def test_so_are_covariates_and_it_says_so(is_absent, kinds):
    with pytest.warns(nnquery.MatchWarning) as caught:
        check(is_absent, "item_0")
    assert {each.kind for each in caught[0].message.findings} == kinds


def test_items_that_only_a_subsample_was_asked_still_inform():
    random = np.random.default_rng(1)
    is_absent = np.tile(random.uniform(size=ROWS) > 0.15, (len(ITEMS), 1))
    is_absent[0] = random.logistic(size=ROWS) < ANSWERS[1] - 1
    rows = FIRST.is_null() & pl.col("item_1").is_not_null()
    found = learned(table_of(is_absent), ITEMS).filter(rows).select(FIRST.mean()).item()
    assert found == pytest.approx(ANSWERS[0, is_absent[0] & ~is_absent[1]].mean(), abs=0.12)


def test_items_that_nobody_has_together_must_be_asked_for_apart():
    table = table_of(THREE_FORMS)
    with pytest.raises(nnquery.InputError, match="Ask for each in an output of its own"):
        learned(table, ITEMS).select(pl.sum_horizontal(ITEMS).mean())
