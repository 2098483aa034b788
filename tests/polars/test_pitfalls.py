"""Queries with a clear answer that is probably not the one meant, and their innocent neighbours."""

import polars as pl
import pytest

import nnquery
from tests.polars.shop import ORDERS, age, price, size, start


def kinds(caught):
    return [finding.kind for warning in caught for finding in warning.message.findings]


@pytest.mark.parametrize(
    ("steps", "kind"),
    [
        (
            lambda q: q.cast({"price": pl.Float32}).drop_nulls("price").select(pl.len()),
            "never_null",
        ),
        (lambda q: q.select(price.is_nan().sum()), "never_null"),
        (lambda q: q.filter(price.is_not_nan()).select(price.mean()), "never_null"),
        (lambda q: q.select((price / 100).is_null().sum()), "never_null"),
        (lambda q: q.select(price.cast(pl.Float32).fill_null(0).mean()), "nothing_to_fill"),
        (lambda q: q.select(price.len() - price.count()), "counts_recipients"),
    ],
)
def test_a_test_for_nulls_that_cannot_find_any_is_told(steps, kind):
    with pytest.warns(nnquery.MatchWarning, match="'price'") as caught:
        steps(start())
    assert kinds(caught) == [kind]


@pytest.mark.parametrize(
    "steps",
    [
        lambda q: q.with_columns(double=price * 2).drop_nulls(["price", "double"]).select(pl.len()),
        lambda q: q.select(pl.when(price > 9).then(price).is_null().sum()),
        lambda q: q.select((price.is_null() | price.is_nan()).sum()),
        lambda q: q.select((price / price).is_nan().sum(), size.is_nan().sum()),
        lambda q: q.select(price.fill_nan(None).mean(), dropped=price.drop_nans().mean()),
        lambda q: q.select((price + age).fill_null(0).count(), age.is_null().sum()),
        lambda q: q.select((price * 2).fill_nan(None).mean(), n=price.drop_nulls().len()),
    ],
)
def test_one_that_can_is_quiet(steps):
    assert steps(start(on=["size", "age"])).height == 1


def test_a_kept_match_says_which_of_its_columns_the_new_rows_do_not_borrow():
    match = nnquery.fit(ORDERS, ["price", "age"], on="size")
    new = match.onto(ORDERS.drop("price"))
    assert new.select(price.mean(), size.mean()).height == 1
    with pytest.warns(nnquery.MatchWarning, match="values of 'age'") as caught:
        new.select(price.mean(), age.mean())
    assert kinds(caught) == ["nothing_borrowed"]
