"""Items that go together, of which each person answers only some."""

import warnings

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.learning.tables import Y, learned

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


def test_listed_items_that_most_recipients_lack_are_not_read():
    check(NO_ITEM, ITEMS)


def test_one_set_is_read_of_listed_items_that_donors_have_only_apart():
    with pytest.warns(nnquery.MatchWarning, match="count twice what they share"):
        check(THREE_FORMS, ITEMS)


def test_the_same_holds_of_covariates():
    with pytest.warns(nnquery.MatchWarning, match="those rows are matched without them"):
        check(NO_ITEM, "item_0")
    with pytest.warns(nnquery.MatchWarning) as caught:
        check(THREE_FORMS, "item_0")
    kinds = {each.kind for each in caught[0].message.findings}
    assert kinds == {"absent_covariate", "covariates_apart"}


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


def error_of(columns, gaps, listed):
    """That of the recipients' mean of `y`. Each column is null where its `gaps` say."""
    table = pl.DataFrame({n: np.where(gaps.get(n, False), np.nan, v) for n, v in columns.items()})
    with warnings.catch_warnings(action="ignore"):
        found = learned(table, listed).filter(Y.is_null()).select(Y.mean()).item()
    return found - columns["y"][gaps["y"]].mean()


@pytest.mark.parametrize("is_listed", [True, False])
def test_causes_of_the_gaps_that_most_recipients_have_are_read(is_listed):
    random = np.random.default_rng(0)
    x, a, b, *idle = random.normal(size=(6, ROWS))
    lacks = random.logistic(size=ROWS) < a + b - 1.5
    columns = {"x": x, "a": a, "b": b, "y": a + b, **dict(zip("uvw", idle, strict=True))}
    gaps = {name: random.uniform(size=ROWS) < np.where(lacks, 0.3, 0.1) for name in "uvw"}
    gaps["a"] = gaps["b"] = random.uniform(size=ROWS) < np.where(lacks, 0.12, 0.012)
    listed = list("yabuvw") if is_listed else "y"
    assert abs(error_of(columns, gaps | {"y": lacks}, listed)) < 0.3  # Without them, 1.4.


def test_unrelated_causes_that_donors_have_only_apart_are_both_read():
    random = np.random.default_rng(0)
    x, a, b = random.normal(size=(3, ROWS))
    lacks, has_a = random.logistic(size=ROWS) < a + b - 1.5, random.uniform(size=ROWS) < 0.5
    gaps = {"y": lacks, "a": ~lacks & ~has_a, "b": ~lacks & has_a}
    columns = {"x": x, "a": a, "b": b, "y": a + b}
    without_b = {name: values for name, values in columns.items() if name != "b"}
    assert abs(error_of(columns, gaps, list("yab"))) < 0.7 * abs(
        error_of(without_b, gaps, ["y", "a"])
    )
