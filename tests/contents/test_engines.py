"""What the guard finds reaches the user of either engine, and changes no answer."""

import polars as pl
import pytest

from nnquery import MatchWarning
from tests.engines.adapters import PolarsEngine, SqlEngine
from tests.reference.expressions import Aggregate, Column
from tests.reference.questions import all_rows

CLEAN = pl.DataFrame(
    {"x": range(20, 60), "z": [0, 0, 1, 1] * 10, "y": [None if i == 7 else i for i in range(40)]}
)
COUNT = all_rows("y", on=["x", "z"]).select(n=Aggregate("count", (Column("y"),)))
x, y = pl.col("x"), pl.col("y")


@pytest.mark.parametrize("engine", [PolarsEngine, SqlEngine])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (x.replace(59, 99_999), "'x' is 99999 in 1 row, and otherwise runs from 20 to 58"),
        ((x / 10).cast(str).replace("2.0", "<2.1"), "such as '<2.1'"),
        (x.cast(pl.Date).cast(str), "'x' is text, but holds dates"),
        (y.fill_null(-999), "No 'y' is missing, but it is -999 in 1 row"),
        (y.replace_strict({3: ""}, default="yes"), "'y' is blank text in 1 row"),
    ],
)
def test_the_warning_names_the_column(engine, change, message):
    outcome = engine().outcome(CLEAN.with_columns(change), COUNT)
    assert outcome.groups == {(): {"n": 40}}
    [warning] = outcome.messages(MatchWarning)
    assert message in warning
